"""A tensor is a rule for the value at any position. Only some are ever stored."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from radioar_engine.compiler.buffers import Buffer, Halo, plain
from radioar_engine.compiler.expressions import Expr, Kind, constant
from radioar_engine.compiler.indices import ZERO, Position

Shape = tuple[int, ...]
Rule = Callable[[Position], Expr]

# What working out one value weighs, beside one addition.
SLOW = 20  # a gather, or an elementary function
REDUCTION = 1000
_WORTH_STORING = 6


@dataclass(eq=False)
class Tensor:
    shape: Shape
    kind: Kind
    rule: Rule
    sources: Sequence["Tensor"] = ()
    weight: float = 0
    top: int = 0  # if not 0, it holds whole numbers from 0 to this, in a byte, whatever its kind
    broadcasts: bool = False
    array: NDArray[Any] | None = None  # if it is a constant
    buffer: Buffer | None = None  # once it is stored
    coding: "Coding | None" = None  # if it is dequantised
    # What its readers ask of it.
    heaviest: float = math.inf  # it is stored if it weighs more
    halo: Halo = ()
    fill: int = 0
    lanes: int | None = None  # the axis that must lie along vectors
    fours: int | None = None  # the axis along which bytes are read four at a time

    def __post_init__(self) -> None:
        self.depth: int = max([source.depth + 1 for source in self.sources], default=0)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def at(self, position: Position) -> Expr:
        return self.buffer.read(position).to(self.kind) if self.buffer else self.rule(position)

    def broadcast(self, position: Position) -> Expr:
        """The value at a position in a larger tensor, by NumPy's rules."""
        own = position[len(position) - len(self.shape) :]
        return self.at([i if size > 1 else ZERO for i, size in zip(own, self.shape, strict=True)])

    def word(self, position: Position) -> Expr:
        assert self.buffer
        assert self.fours is not None
        return self.buffer.read_word(position, self.fours)

    def view(self, shape: Sequence[int], move: Callable[[Position], Position]) -> "Tensor":
        return Tensor(tuple(shape), self.kind, lambda at: self.at(move(at)), [self], top=self.top)

    def copy(self) -> "Tensor":
        return self.view(self.shape, lambda at: at)

    def no_heavier(self, weight: float = 0) -> "Tensor":
        """For a reader that takes each value many times, or in an order that cannot be tiled."""
        self.heaviest = min(self.heaviest, weight)
        return self

    def stored(
        self, *, halo: Halo = (), fill: int = 0, lanes: int | None = None, fours: int | None = None
    ) -> "Tensor":
        """This tensor, or a copy if it is stored otherwise already, laid out as a reader needs."""
        taken = self.heaviest < 0 and (self.fill, self.lanes, self.fours) != (fill, lanes, fours)
        made = self.copy() if taken or self.buffer or self.array is not None else self
        made.heaviest, made.fill, made.lanes, made.fours = -1, fill, lanes, fours
        if halo:
            both = zip(halo, made.halo or halo, strict=True)
            made.halo = tuple((max(a[0], b[0]), max(a[1], b[1])) for a, b in both)
        return made


@dataclass(frozen=True)
class Coding:
    """A value is (code - zero) * step. Both arrays broadcast against `codes`."""

    codes: Tensor
    step: NDArray[Any] = field(repr=False)
    zero: NDArray[Any] = field(repr=False)


def kind_of(dtype: Any) -> Kind:
    return "float" if np.dtype(dtype).kind == "f" else "i32"


def from_buffer(buffer: Buffer, array: NDArray[Any] | None = None) -> Tensor:
    kind, top = kind_of(buffer.dtype), 255 * (buffer.dtype == "uint8")
    shape = tuple(buffer.shape)
    return Tensor(shape, kind, buffer.read, top=top, array=array, buffer=buffer)


def from_array(array: NDArray[Any], *, literal: bool = True) -> Tensor:
    """A constant. It is kept in the narrowest type, and in the order that vectors read it.

    A single value is written into the code if it is `literal`. Otherwise layers that differ only
    in that value share their code.
    """
    kind, buffers = kind_of(array.dtype), {}
    values = array.clip(-(2**31), 2**31 - 1) if array.dtype == np.int64 else array

    def buffer(last: int) -> Buffer:
        dtype = "float32" if kind == "float" else "int32"
        if kind == "i32" and array.min() >= 0 and array.max() < 2**16:
            dtype = "uint16"
        turned = np.moveaxis(values, last, -1)
        return plain(turned.shape, dtype, content=lambda: np.ascontiguousarray(turned, dtype))

    def rule(at: Position) -> Expr:
        if array.size == 1 and literal:
            return constant(values.item(), kind)
        last = max([axis for axis, index in enumerate(at) if index.wide], default=len(at) - 1)
        if last not in buffers:
            buffers[last] = buffer(last)
        return buffers[last].read([*at[:last], *at[last + 1 :], at[last]])

    return Tensor(array.shape, kind, rule, array=array)


def to_store(outputs: Sequence[Tensor]) -> list[Tensor]:
    """The tensors that get a kernel, in an order that they can run in. The rest fuse into them."""
    order: list[Tensor] = []
    reads: dict[Tensor, float] = {}
    # Each output is written as early as it can be, so that what it copies is not held for long.
    pending = [(output, False) for output in sorted(outputs, key=lambda each: -each.depth)]
    while pending:  # a large model is too deep for recursion
        tensor, ready = pending.pop()
        if ready:
            order.append(tensor)
        elif tensor not in reads:
            reads[tensor] = 0
            pending += [(tensor, True), *((s, False) for s in reversed(tensor.sources))]
    for tensor in order:
        for source in {*tensor.sources}:  # most of a broadcast's repeats are hoisted out of loops
            share = min(tensor.size / source.size, 2 if tensor.broadcasts else 1)
            reads[source] += share if tensor.weight < SLOW else 1
    stored, weights = [], dict[Tensor, float]()
    for tensor in order:
        inherited = (weights[s] * min(s.size / tensor.size, 1) for s in {*tensor.sources})
        weights[tensor] = weight = tensor.weight + math.fsum(inherited)
        wanted = weight > tensor.heaviest or weight * (reads[tensor] - 1) > _WORTH_STORING
        if wanted or tensor in outputs:
            stored.append(tensor)
            weights[tensor] = 0
    return stored
