"""Generated building layouts and transmitter positions, for training, checks and examples."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from radioar.units import Floats, Mask

WALL_DEPTH = 2  # pixels that a transmitter may stand inside a building's outline


def _box(mask: Mask, centre: tuple[float, float], size: Floats, angle: float, fill: bool) -> None:
    reach = int(np.hypot(*size) / 2) + 2
    (x0, x1), (y0, y1) = (np.clip([int(c) - reach, int(c) + reach], 0, len(mask)) for c in centre)
    y, x = np.ogrid[y0:y1, x0:x1]
    dx, dy, cos, sin = x - centre[0], y - centre[1], np.cos(angle), np.sin(angle)
    inside = (abs(dx * cos + dy * sin) < size[0] / 2) & (abs(dy * cos - dx * sin) < size[1] / 2)
    mask[y0:y1, x0:x1][inside] = fill


def _angle(rng: Generator) -> float:
    return 0.0 if rng.random() < 0.4 else rng.uniform(0, np.pi)


def _scatter(
    count: tuple[int, int], sides: tuple[int, int], *, upright: bool = False
) -> Callable[[Mask, Generator], None]:
    def draw(mask: Mask, rng: Generator) -> None:
        for _ in range(rng.integers(*count)):
            x, y = rng.uniform(0.05, 0.95, 2) * len(mask)
            size = (rng.uniform(*sides, 2) * len(mask) / 256).astype(np.float32)
            _box(mask, (x, y), size, 0.0 if upright else _angle(rng), True)

    return draw


def _grid(pitches: tuple[int, int], hollow: float) -> Callable[[Mask, Generator], None]:
    def draw(mask: Mask, rng: Generator) -> None:
        pitch, angle = rng.uniform(*pitches, 2), _angle(rng)
        street, gaps = rng.uniform(0.15, 0.4) * pitch.min(), rng.uniform(0, 0.3)
        turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        origin, reach = rng.uniform(0.4, 0.6, 2) * len(mask), int(len(mask) / pitch.min()) + 1
        for cell in np.ndindex(2 * reach, 2 * reach):
            x, y = origin + turn @ ((np.array(cell) - reach) * pitch)
            size = (pitch - street) * rng.uniform(0.75, 1, 2)
            if rng.random() > gaps and max(abs(x - origin[0]), abs(y - origin[1])) < len(mask):
                _box(mask, (x, y), size, angle, True)
                if rng.random() < hollow:
                    _box(mask, (x, y), np.maximum(size - rng.uniform(12, 24), 0), angle, False)

    return draw


def _solid(mask: Mask, rng: Generator) -> None:
    mask[:] = True
    for _ in range(rng.integers(2, 7)):
        x, y = rng.uniform(0.1, 0.9, 2) * len(mask)
        size = np.array([rng.uniform(0.2, 1.5) * len(mask), rng.uniform(6, 30)], np.float32)
        _box(mask, (x, y), size, _angle(rng) + np.pi / 2 * rng.integers(2), False)


KINDS: dict[str, Callable[[Mask, Generator], None]] = {
    "blocks": _grid((18, 50), hollow=0),
    "courtyards": _grid((50, 95), hollow=0.8),
    "scattered": _scatter((6, 45), (8, 45)),
    "rectangles": _scatter((2, 20), (3, 80), upright=True),
    "single": _scatter((1, 2), (10, 110)),
    "large": _scatter((2, 6), (60, 150)),
    "solid": _solid,
}


def generate(kind: str, rng: Generator, size: int = 256) -> Mask:
    """A [size, size] layout of one of `KINDS`, or "empty". It always has open ground."""
    while True:
        mask = np.zeros((size, size), bool)
        if kind != "empty":
            KINDS[kind](mask, rng)
        if mask.mean() < 0.98:
            return mask


def place_transmitter(buildings: Mask, rng: Generator) -> tuple[int, int]:
    """A random (x, y): mostly central as in RadioMapSeer, but also at the edges and on walls."""
    height, width = buildings.shape
    y, x = np.ogrid[:height, :width]
    margin = np.minimum(np.minimum(x, width - 1 - x), np.minimum(y, height - 1 - y))
    shifts = [np.roll(buildings, step, axis) for step in (-1, 1) for axis in (0, 1)]
    regions = (
        ~buildings & (margin >= min(height, width) // 5),
        ~buildings,
        ~buildings & (margin < 2),
        buildings & ~np.all(shifts, axis=0) & (margin > 0),
    )
    region = regions[rng.choice(len(regions), p=(0.62, 0.3, 0.04, 0.04))]
    row, column = divmod(rng.choice(np.flatnonzero(region if region.any() else ~buildings)), width)
    return int(column), int(row)


def scenes(count: int, seed: int, size: int = 256) -> list[tuple[Mask, tuple[int, int]]]:
    """Layouts of each kind in turn, with a transmitter each."""
    rng, kinds = np.random.default_rng(seed), [*KINDS, "empty"]
    masks = [generate(kinds[i % len(kinds)], rng, size) for i in range(count)]
    return [(mask, place_transmitter(mask, rng)) for mask in masks]


def to_condition(buildings: Mask, tx: tuple[int, int]) -> Floats:
    """The model's [2,H,W] input: the building mask and a one-hot transmitter."""
    condition = np.zeros((2, *buildings.shape), np.float32)
    condition[0], condition[1, tx[1], tx[0]] = buildings, 1
    return condition
