"""Fills a data folder with simulated maps, on all cores, resuming where it stopped."""

import json
import os
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from tqdm import tqdm

from radioar import layouts
from radioar.dataset import Folder
from radioar.errors import InputError
from radioar.files import PathLike, atomic
from radioar.simulator.simulator import Simulator

METHOD = "SIM"  # the folder under gain/: these maps must not pass for ray-traced ones
TURNS = 4  # with the trainer's mirror, quarter turns give all eight orientations of a city


def simulate(
    output: PathLike,
    simulator: Simulator,
    *,
    cities: PathLike | None = None,
    generated: int = 0,
    sites: int = 8,
    size: int = 256,
    seed: int = 0,
) -> int:
    """Write `sites` maps for each layout, and return how many maps the folder then holds.

    The layouts are the train-split cities of the RadioMapSeer folder `cities`, each in four turns,
    and `generated` new ones, of which one in twenty is set aside for validation.
    """
    folder, source = Folder(output), Folder(cities) if cities else None
    real = [source.buildings(city) for city in source.cities("train")] if source else []
    first = len(real) * TURNS
    numbers = range(first + generated)
    if not numbers:
        raise InputError("There is nothing to simulate: no train-split city and no --generated.")
    weights = b"".join(tensor.numpy().tobytes() for tensor in simulator.state_dict().values())
    recipe = {
        "cities": zlib.crc32(b"".join(np.packbits(mask).tobytes() for mask in real)),
        "simulator": zlib.crc32(weights),
        "size": size,
        "seed": seed,
    }
    val = numbers[first::20] if generated > 1 else range(0)
    _claim(folder, {"recipe": recipe, "val": [*val], "train": [n for n in numbers if n not in val]})

    def fill(number: int) -> None:
        missing = [s for s in range(sites) if not folder.gain_path(METHOD, number, s).exists()]
        if not missing:
            return
        if number < first:
            buildings = np.rot90(real[number // TURNS], number % TURNS).copy()
        else:
            kind = [*layouts.KINDS][(number - first) % len(layouts.KINDS)]
            buildings = layouts.generate(kind, np.random.default_rng([seed, number]), size)
        folder.write_buildings(number, buildings)
        layout = simulator.prepare(buildings)
        for site in missing:
            tx = layouts.place_transmitter(
                buildings, np.random.default_rng([seed, number, 1 + site])
            )
            grey = np.rint(255 * simulator.levels(layout, tx)).astype(np.uint8)
            folder.write_map(METHOD, number, site, tx, grey)

    # The tracer releases the GIL, so one thread a core fills the machine.
    pool = ThreadPoolExecutor(os.cpu_count(), initializer=torch.set_num_threads, initargs=(1,))
    try:
        for _ in tqdm(pool.map(fill, numbers), "layouts", len(numbers), mininterval=1):
            pass
    finally:
        pool.shutdown(cancel_futures=True)
    return len(numbers) * sites


def _claim(folder: Folder, split: dict[str, object]) -> None:
    """Write the split, unless the folder holds other data, which we would overwrite or mix in."""
    if folder.split_file.exists():
        earlier = json.loads(folder.split_file.read_bytes())
        if earlier.get("recipe") != split["recipe"]:
            raise InputError(
                f"{folder.root} holds maps from other cities, another simulator, size or seed. "
                "Repeat the first command to resume, or choose a new folder."
            )
        if len(str(earlier)) >= len(str(split)):
            return  # a smaller run must not drop the larger one's layouts from the split
    elif any(folder.root.glob("[!.]*")):
        raise InputError(f"{folder.root} is not empty. Simulate into a new folder.")
    folder.root.mkdir(parents=True, exist_ok=True)
    with atomic(folder.split_file) as scratch:
        scratch.write_text(json.dumps(split))
