"""Where a stored tensor's values lie in memory."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from radioar.errors import BackendError
from radioar_engine.compiler.expressions import Expr, Kind, make
from radioar_engine.compiler.indices import Index, Position, dense, flatten, moved
from radioar_engine.compiler.machine import LINE

Halo = tuple[tuple[int, int], ...]  # for each axis, the cells before and after


class Access(NamedTuple):
    """The detail of a "read" or "write": cells of `dtype`, at `offsets` from its argument."""

    buffer: "Buffer"
    dtype: str
    offsets: tuple[int, ...]


@dataclass(eq=False)
class Buffer:
    """With `words`, each cell is four bytes that are neighbours along that axis."""

    shape: Sequence[int]
    dtype: str
    strides: Sequence[int]
    cells: int
    halo: Halo = ()
    fill: int = 0  # each byte of the halo
    words: int | None = None
    # Any of these places it outside the program's own working memory.
    port: str | None = None  # the graph's input or output
    in_plan: int | None = None  # an offset
    content: Callable[[], NDArray[Any]] | None = field(default=None, repr=False)

    @property
    def nbytes(self) -> int:
        return self.cells * np.dtype(self.dtype).itemsize

    def locate(self, position: Position) -> Index:
        """Refuses a position that could lie outside, so that no graph can corrupt memory."""
        halo = self.halo or [(0, 0)] * len(self.shape)
        inside = self.nbytes < 2**31 and all(
            -before <= index.low and index.high < size + after
            for index, size, (before, after) in zip(position, self.shape, halo, strict=True)
        )
        if not inside:
            raise BackendError(f"The graph reaches outside a tensor of shape {self.shape}.")
        origin = sum(before * step for (before, _), step in zip(halo, self.strides, strict=True))
        return flatten(position, self.strides) + origin

    def _load(self, at: Index, dtype: str) -> Expr:
        kind: Kind = "float" if dtype == "float32" else "i32"
        detail = Access(self, dtype, at.offsets)
        return make("read", kind, at.expr(offset=False), detail=detail, wide=at.wide)

    def read(self, position: Position) -> Expr:
        if self.words is None:
            value = self._load(self.locate(position), self.dtype)
        else:
            index = position[self.words]
            word = self._load(self.locate(moved(position, self.words, index // 4)), "int32")
            value = word >> (index % 4 * 8).expr() & 255
        return value if self.dtype != "uint8" and self.words is None else make("byte", "i32", value)

    def read_word(self, position: Position, axis: int) -> Expr:
        """Four bytes along `axis`, where `position` counts in fours."""
        if self.words is None:
            first = self.locate(moved(position, axis, position[axis] * 4))
            return self._load(first // 4, "int32")
        return self._load(self.locate(position), "int32")

    def write(self, position: Position, value: Expr) -> Expr:
        at = self.locate(position)
        detail = Access(self, self.dtype, at.offsets)
        return make("write", value.kind, at.expr(offset=False), value, detail=detail)


def plain(shape: Sequence[int], dtype: str, **place: Any) -> Buffer:
    return Buffer(shape, dtype, dense(shape), math.prod(shape), **place)


def arranged(
    shape: Sequence[int], dtype: str, order: Sequence[int], halo: Halo, fill: int, fours: int | None
) -> Buffer:
    """A buffer whose axes lie in `order`, with the bytes along `fours` readable four at a time."""
    words = None if fours is None or fours == order[-1] else fours
    if words is not None:
        shape, dtype = [-(-n // 4) if a == words else n for a, n in enumerate(shape)], "int32"
    strides, cells, size = [0] * len(shape), 1, np.dtype(dtype).itemsize
    for axis in reversed(order):
        if cells * size % 1024 == 0 and shape[axis] > 1:  # such rows would evict each other
            cells += LINE // size
        strides[axis] = cells
        cells *= shape[axis] + (sum(halo[axis]) if halo else 0)
        cells += -cells % 4 if axis == fours and words is None else 0
    return Buffer(shape, dtype, strides, cells, halo, fill, words)
