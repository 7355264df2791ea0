"""Estimates a kernel's cycles for any order and tiling of its loops, from one turn of them."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from radioar_engine.compiler.expressions import Expr, extent, walk
from radioar_engine.compiler.instructions import windows
from radioar_engine.compiler.machine import LINE, Machine

Axes = frozenset[int]
Tile = Mapping[int, int]

_FREE = ("axis", "byte", "bits", "constant", "counter", "index", "part", "within")
_LOAD = 0.6
_CYCLES = {"across": 8, "div": 8, "sqrt": 10, "pack": 3, "look_up": _LOAD}
_GATHER = 30
_BYTES_A_CYCLE = 24  # from the outer caches
_FACTOR = 0.1  # a product's factors load while it multiplies, so they cost little
_FETCH = 4  # each instruction also has to be fetched, once


class Costs:
    def __init__(self, writes: Sequence[Expr], axes: Mapping[Expr, int], machine: Machine) -> None:
        self._counts = {axis: extent(loop) for loop, axis in axes.items()}
        self._machine = machine
        # By the axes that decide where it is computed, and those that tiling repeats it along.
        self._cycles: dict[tuple[Axes, Axes], float] = defaultdict(float)
        self._factors: dict[tuple[Axes, Axes], float] = defaultdict(float)
        self._code: dict[Axes, int] = defaultdict(int)
        # For each loop of products: its totals, first factors and second factors.
        self._held: dict[Expr, list[set[Expr]]] = defaultdict(lambda: [set(), set(), set()])
        self._axes, self.choices = axes, dict[int, int]()  # with their periods; 0 for none
        buffers, factors = set(), set[Expr]()
        loops: dict[Expr, tuple[Axes, float]] = {}  # where each inner loop runs, and its turns
        for expr in reversed(walk(writes)):
            own = self._own(expr)
            inner = [loops[loop] for loop in expr.free if loop in loops]
            home, turns = max(inner, key=lambda each: each[1], default=(own, 1))
            if expr.op in ("reduce", "table"):
                for loop in expr.detail[0]:
                    turns *= extent(loop)
                    loops[loop] = home, turns
                if expr.detail[1] in ("fma", "dot"):
                    held = zip(self._held[loop], (expr, *expr.args[:2]), strict=True)
                    for values, value in held:
                        values.add(value)
                    factors.update(expr.args)
            elif expr.op == "part":
                self.choices |= dict.fromkeys(own, expr.detail)
            elif expr.op in ("read", "write"):
                buffers.add(expr.detail.buffer)
            if expr.op not in _FREE:
                cycles = _cycles(expr, machine)
                if expr in factors and expr.op in ("read", "look_up"):
                    self._factors[home, own] += turns * _FACTOR * (1 + expr.wide)
                    cycles -= _LOAD
                self._cycles[home, own] += turns * cycles
                self._code[own] += 1
        self.memory = sum(buffer.nbytes for buffer in buffers) / _BYTES_A_CYCLE

    def _own(self, expr: Expr) -> Axes:
        return frozenset(self._axes[loop] for loop in expr.free if loop in self._axes)

    @property
    def has_products(self) -> bool:
        return bool(self._held)

    def cycles(self, order: Sequence[int], tile: Tile | None = None, shared: int = 0) -> float:
        """The first `shared` loops are merged into one, so nothing is hoisted between them.

        With no `tile`, it assumes one so good that the factors of products load for nothing.
        """
        parts = [*self._cycles.items(), *(() if tile is None else self._factors.items())]
        turns, total, tile = [1], 0.0, tile or {}
        for axis in order:
            turns.append(turns[-1] * -(-self._counts[axis] // tile.get(axis, 1)))
        for (home, own), cycles in parts:
            depth = max((order.index(axis) + 1 for axis in home), default=0)
            total += cycles * turns[depth and max(depth, shared)] * _copies(own, tile)
        return total + _FETCH * sum(size * _copies(own, tile) for own, size in self._code.items())

    def fits(self, tile: Tile) -> bool:
        """Whether each product's totals stay in registers, beside one factor's values."""
        spare = 2 if self._machine.vnni else 3
        for held in self._held.values():
            totals, *factors = (sum(_copies(self._own(e), tile) for e in each) for each in held)
            if totals + min(factors) + spare > self._machine.registers:
                return False
        return True


def _copies(axes: Axes, tile: Tile) -> int:
    return math.prod([tile.get(axis, 1) for axis in axes])


def _cycles(expr: Expr, machine: Machine) -> float:
    if expr.op == "reduce":
        return len(expr.args) / 2
    if expr.op not in ("read", "write"):
        return _CYCLES.get(expr.op, 0.5)
    (buffer, dtype, offsets), index = expr.detail, expr.args[0]
    size, cycles = np.dtype(dtype).itemsize, _LOAD
    if index.wide:
        cycles = _GATHER
    elif len(offsets) == 1:
        # A little more, so that vectors stay along the axis that the layer before had them on.
        cycles += 0.1 * (not buffer.content and buffer.in_plan is None)
    elif offsets != tuple(range(offsets[0], offsets[0] + machine.lanes)):
        runs = windows(offsets, size)
        cycles = 1.5 * len(runs) if runs and (expr.op == "read" or len(runs) == 1) else _GATHER
    strides = zip(index.args, index.detail[0], strict=True)
    if buffer.in_plan is not None and any(
        t.op == "counter" and n * size > LINE for t, n in strides
    ):
        cycles += 8  # a cache miss each turn
    return cycles
