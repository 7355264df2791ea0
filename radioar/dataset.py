"""Reads and writes RadioMapSeer's folder layout.

png/buildings_complete/N.png, png/antennas/N_T.png and gain/METHOD/N_T.png, for city N and
transmitter T. A `split.json` in the folder replaces the standard split.
"""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from radioar.errors import InputError
from radioar.files import PathLike, atomic
from radioar.units import Floats, Mask

SPLITS = ("train", "val", "test", "all")


class Sample(NamedTuple):
    city: int
    site: int
    buildings: Mask  # [H,W]
    tx: tuple[int, int]  # x, y
    levels: Floats  # [H,W] in 0..1


def standard_split() -> dict[str, list[int]]:
    """RadioUNet's split of the cities, which the paper and its baselines use."""
    cities = (np.random.RandomState(42).permutation(700) + 1).tolist()
    return {"train": cities[:501], "val": cities[501:601], "test": cities[601:]}


class Folder:
    """A data folder in RadioMapSeer's layout."""

    def __init__(self, root: PathLike) -> None:
        self.root = Path(root)
        self.split_file = self.root / "split.json"
        self._buildings = self.root / "png" / "buildings_complete"

    def cities(self, split: str) -> list[int]:
        present = {int(p.stem) for p in self._buildings.glob("*.png") if p.stem.isdecimal()}
        if not present:
            raise InputError(
                f"{self.root} is not a RadioMapSeer folder: it has no "
                "png/buildings_complete/N.png. Give the folder that holds png/ and gain/."
            )
        if split == "all":
            return sorted(present)
        try:
            own = self.split_file.exists()
            splits = json.loads(self.split_file.read_bytes()) if own else standard_split()
            return sorted(present.intersection(splits.get(split, ())))
        except (ValueError, AttributeError, TypeError) as error:
            raise InputError(f"{self.split_file} must map split names to cities: {error}") from None

    def buildings(self, city: int) -> Mask:
        return _read(self._buildings / f"{city}.png") > 127

    def gain_path(self, method: str, city: int, site: int) -> Path:
        return self.root / "gain" / method / f"{city}_{site}.png"

    def sample(self, method: str, city: int, site: int) -> Sample:
        antenna = _read(self._antenna_path(city, site))
        if not antenna.any():
            raise InputError(f"{self._antenna_path(city, site)} marks no transmitter.")
        y, x = divmod(int(antenna.argmax()), antenna.shape[1])
        buildings, grey = self.buildings(city), _read(self.gain_path(method, city, site))
        if not buildings.shape == grey.shape == antenna.shape:
            raise InputError(f"The images of map {city}_{site} in {self.root} differ in size.")
        return Sample(city, site, buildings, (x, y), grey.astype(np.float32) / 255)

    def write_buildings(self, city: int, buildings: Mask) -> None:
        _write(self._buildings / f"{city}.png", buildings.astype(np.uint8) * 255)

    def write_map(
        self, method: str, city: int, site: int, tx: tuple[int, int], grey: NDArray[np.uint8]
    ) -> None:
        antenna = np.zeros_like(grey)
        antenna[tx[1], tx[0]] = 255
        _write(self._antenna_path(city, site), antenna)
        _write(self.gain_path(method, city, site), grey)  # last: it marks the map as complete

    def _antenna_path(self, city: int, site: int) -> Path:
        return self.root / "png" / "antennas" / f"{city}_{site}.png"


class Maps(Sequence[Sample]):
    """The maps of one method and split, read on demand. The default is IRT4, or the only method."""

    def __init__(self, root: PathLike, method: str | None = None, split: str = "all") -> None:
        self.folder = Folder(root)
        cities = set(self.folder.cities(split))
        gain = self.folder.root / "gain"
        methods = sorted(p.name for p in gain.glob("*") if p.is_dir())
        self.method = method or (methods[0] if len(methods) == 1 else "IRT4")
        if self.method not in methods:
            raise InputError(
                f"{gain} has no {self.method} maps. "
                f"Choose --method from what it has: {', '.join(methods) or 'nothing'}."
            )
        names = (re.fullmatch(r"(\d+)_(\d+)\.png", p.name) for p in (gain / self.method).iterdir())
        keys = ((int(name[1]), int(name[2])) for name in names if name)
        self.keys = sorted(key for key in keys if key[0] in cities)

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, index: int) -> Sample:  # type: ignore[override]
        return self.folder.sample(self.method, *self.keys[index])


def _read(path: Path) -> NDArray[np.uint8]:
    try:
        with Image.open(path) as image:
            return np.asarray(image.convert("L"))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from None


def _write(path: Path, grey: NDArray[np.uint8]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic(path, sync=False) as scratch:
        Image.fromarray(grey).save(scratch, compress_level=1)
