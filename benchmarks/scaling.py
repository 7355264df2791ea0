"""Whole commands: start-up, a large scene with many sites, and a sweep at ten times the size."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np
from PIL import Image

from radioar import layouts
from radioar_engine import Engine
from radioar_engine.bench.timing import timed

_MEASURED = """
import sys
from radioar_engine import cli, memory
status = cli.main()
print(memory.peak_bytes() / 1e6)
sys.exit(status)
"""


def python(*args: str) -> tuple[float, str]:
    started = time.perf_counter()
    out = subprocess.run([sys.executable, *args], check=True, capture_output=True, text=True).stdout
    return time.perf_counter() - started, out


def command(line: str) -> tuple[float, float]:
    """Seconds, and peak megabytes."""
    seconds, out = python("-c", _MEASURED, *line.split())
    return seconds, float(out.split()[-1])


def start_up() -> None:
    lines = ("run -o map.npy", "run -o map.png")
    runs = [
        (
            python("-c", "import onnxruntime, numpy, PIL.Image")[0],
            *command(lines[0]),
            *command(lines[1]),
        )
        for _ in range(9)
    ]
    bare, array, megabytes, picture, _ = np.median(runs, axis=0)
    ratio = f"{array / bare:.1f}x the imports' {bare:.2f} s"
    print(f"{lines[0]}: {array:.2f} s, {ratio}; {megabytes:.0f} MB")
    print(f"{lines[1]}: {picture:.2f} s")
    with tempfile.TemporaryDirectory() as empty, patch.dict(os.environ, XDG_CACHE_HOME=empty):
        print("{} with an empty cache: {:.2f} s; {:.0f} MB".format(lines[0], *command(lines[0])))


def large_scene(side: int = 4000, count: int = 500) -> None:
    rng, tiles = np.random.default_rng(0), -(-side // 256)
    mask = np.block([[layouts.generate("blocks", rng) for _ in range(tiles)] for _ in range(tiles)])
    mask = mask[:side, :side]
    sites = [(x, y) for x, y in rng.integers(side, size=(9 * count, 2)) if not mask[y, x]][:count]
    Image.fromarray(mask).save("large.png")
    np.savetxt("large.csv", sites, "%d", ",", header="x,y", comments="")
    scenes = layouts.scenes(8, 5)
    with Engine() as engine:

        def singles() -> None:
            for i in range(count):
                engine.predict(*scenes[i % len(scenes)]).path_gain_db  # noqa: B018

        def whole() -> object:
            result = engine.predict(mask, sites)
            return result.best_server(), result.sinr_db()

        alone, together = np.median([(timed(singles), timed(whole)) for _ in range(3)], axis=0)
    outputs = "-o sinr=sinr.npy -o server=server.npy"
    seconds, megabytes = command(f"run --buildings large.png --sites large.csv {outputs}")
    print(
        f"{count} sites on {side} x {side}: {together:.1f} s, {together / alone:.2f}x {count} "
        f"single maps; as a command {seconds:.1f} s and {megabytes:.0f} MB"
    )


def sweeps(count: int = 100) -> None:
    rng, runs = np.random.default_rng(0), []
    for size in (count, 10 * count):
        (folder := Path(f"scenes{size}")).mkdir()
        for i, (mask, _) in enumerate(layouts.scenes(size, 5)):
            Image.fromarray(mask).save(folder / f"{i}.png")
            sites = [layouts.place_transmitter(mask, rng) for _ in range(2)]
            np.savetxt(folder / f"{i}.csv", sites, "%d", ",", header="x,y", comments="")
        runs.append(command(f"sweep {folder} -o out{size}"))
        print("sweep of {} scenes: {:.1f} s, {:.0f} MB".format(size, *runs[-1]))
    print(f"ten times the scenes: {runs[1][0] / runs[0][0]:.1f}x the time")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        for part in (start_up, large_scene, sweeps):
            part()
        os.chdir("/")
