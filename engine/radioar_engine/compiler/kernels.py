"""Writes a loop nest as an LLVM function. Each value is computed as far out as it can be."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from radioar_engine.compiler.buffers import Buffer
from radioar_engine.compiler.expressions import Expr, extent, walk
from radioar_engine.compiler.instructions import Instructions, literal
from radioar_engine.compiler.nests import Nest

# A table of the buffers' addresses, this thread's scratch memory, and the chunks to do.
PARAMETERS = "(ptr %buffers, ptr %scratch, i32 %first, i32 %last)"


@dataclass(frozen=True)
class Kernel:
    body: str
    declarations: frozenset[str]
    scratch: int  # bytes


@dataclass
class _Scope:
    """The body of one loop."""

    lines: list[str] = field(default_factory=list)
    known: dict[Any, str] = field(default_factory=dict)


def buffers_of(nest: Nest) -> list[Buffer]:
    accesses = (expr for expr in walk(nest.writes) if expr.op in ("read", "write"))
    return list(dict.fromkeys(expr.detail.buffer for expr in accesses))


def write(nest: Nest, order: Sequence[int], buffers: Sequence[Buffer]) -> Kernel:
    return _Writer(nest, buffers).kernel([nest.loops[axis] for axis in order])


class _Writer:
    def __init__(self, nest: Nest, buffers: Sequence[Buffer]) -> None:
        self._nest, self._buffers, self._names = nest, buffers, itertools.count()
        self._scopes, self._depths = [_Scope()], dict[Expr, int]()
        self._declared, self._scratch = set[str](), 0
        self._together: dict[Any, list[Expr]] = defaultdict(list)
        for expr in walk(nest.writes):
            if expr.op in ("reduce", "table"):
                self._together[expr.detail[0], expr.free].append(expr)

    def kernel(self, loops: list[Expr]) -> Kernel:
        shared, own = loops[: self._nest.shared], loops[self._nest.shared :]

        def inside(_: list[str]) -> list[str]:
            for each in self._nest.writes:
                self._value(each)
            return []

        def chunk(number: str, _: list[str]) -> list[str]:
            add = self._at(1).add
            for loop in reversed(shared):
                self._bind(loop, add(f"urem i32 {number}, {extent(loop)}"))
                number = add(f"udiv i32 {number}, {extent(loop)}")
            return self._nested(own, [], inside)

        self._loop("%first", "%last", [], chunk)
        body = "\n".join([*self._scopes[0].lines, "ret void"])
        return Kernel(body, frozenset(self._declared), self._scratch)

    def _name(self) -> str:
        return f"%v{next(self._names)}"

    def _at(self, depth: int) -> Instructions:
        scope = self._scopes[depth]

        def add(text: str) -> str:
            if text.startswith(("store", "call void")):
                scope.lines.append(text)
                return ""
            if text not in scope.known:
                scope.known[text] = self._name()
                scope.lines.append(f"{scope.known[text]} = {text}")
            return scope.known[text]

        return Instructions(self._nest.machine, add, self._declared)

    def _bind(self, loop: Expr, name: str) -> None:
        self._depths[loop], self._scopes[-1].known[loop] = len(self._scopes) - 1, name

    def _loop(
        self,
        first: str,
        last: str,
        carried: list[tuple[str, str]],
        body: Callable[[str, list[str]], list[str]],
    ) -> list[str]:
        """Runs at least once. `carried` values, as types and starts, pass from turn to turn."""
        turn, names = self._name(), [self._name() for _ in carried]
        self._scopes.append(_Scope())
        results, label = body(turn, names), turn[1:]
        inside = self._scopes.pop().lines
        passed = zip(
            [turn, *names], [("i32", first), *carried], [f"{turn}.n", *results], strict=True
        )
        self._scopes[-1].lines += [
            f"br label %{label}.in\n{label}.in:\nbr label %{label}.top\n{label}.top:",
            *(f"{n} = phi {t} [{a}, %{label}.in], [{b}, %{label}.end]" for n, (t, a), b in passed),
            *inside,
            f"br label %{label}.end\n{label}.end:\n{turn}.n = add nuw nsw i32 {turn}, 1",
            f"{turn}.more = icmp ne i32 {turn}.n, {last}",
            f"br i1 {turn}.more, label %{label}.top, label %{label}.out\n{label}.out:",
        ]
        return results

    def _nested(
        self,
        loops: Sequence[Expr],
        carried: list[tuple[str, str]],
        body: Callable[[list[str]], list[str]],
    ) -> list[str]:
        if not loops:
            return body([value for _, value in carried])

        def turn(number: str, values: list[str]) -> list[str]:
            self._bind(loops[0], number)
            types = [type_ for type_, _ in carried]
            return self._nested(loops[1:], list(zip(types, values, strict=True)), body)

        return self._loop("0", str(extent(loops[0])), carried, turn)

    def _depth(self, expr: Expr) -> int:
        return max([self._depths[loop] for loop in expr.free], default=0)

    def _value(self, expr: Expr, wide: bool = False) -> str:
        depth = len(self._scopes) - 1 if expr.op == "write" else self._depth(expr)
        known = self._scopes[depth].known
        if expr not in known:
            if expr.op in ("reduce", "table"):
                # Its loops go at `depth`, even if they are first wanted further in.
                self._scopes, deeper = self._scopes[: depth + 1], self._scopes[depth + 1 :]
                depths, group = dict(self._depths), self._together[expr.detail[0], expr.free]
                made = self._totals(group) if expr.op == "reduce" else self._tables(group)
                known.update(zip(group, made, strict=True))
                self._scopes, self._depths = self._scopes + deeper, depths
            else:
                known[expr] = self._compute(expr, self._at(depth))
        if not wide or expr.wide:
            return known[expr]
        if (expr, wide) not in known:
            known[expr, wide] = self._at(depth).splat(expr.kind, known[expr])
        return known[expr, wide]

    def _compute(self, expr: Expr, code: Instructions) -> str:
        match expr.op:
            case "constant":
                return literal(expr.detail, expr.kind)
            case "byte" | "part" | "within":
                return self._value(expr.args[0])
            case "index":
                return self._index(expr)
            case "across":
                return code.across(expr.detail, self._value(expr.args[0], wide=True))
            case "look_up":
                place = self._row(code, self._value(expr.args[0]), expr.args[1])
                return code.add(f"load {code.type(expr.kind)}, ptr {place}")
            case "read" | "write":
                return self._access(expr, code)
        values = [self._value(arg, expr.wide) for arg in expr.args]
        return code.operate(expr.op, expr.kind, expr.args[0].kind, expr.wide, values)

    def _index(self, expr: Expr) -> str:
        """Sums from the outermost term in, so that each loop adds only its own."""
        (factors, offsets), total, depth = expr.detail, "", 0
        type_ = self._at(0).type("i32", expr.wide)
        number = partial(self._at(0).numbers, wide=expr.wide)
        terms = sorted(zip(expr.args, factors, strict=True), key=lambda term: self._depth(term[0]))
        for term, factor in terms:
            part, add = self._value(term, expr.wide), self._at(depth := self._depth(term)).add
            part = part if factor == 1 else add(f"mul nsw {type_} {part}, {number([factor])}")
            total = add(f"add nsw {type_} {total}, {part}") if total else part
        if total and any(offsets):
            return self._at(depth).add(f"add nsw {type_} {total}, {number(offsets)}")
        return total or number(offsets)

    def _access(self, expr: Expr, code: Instructions) -> str:
        (buffer, dtype, offsets), index, top = expr.detail, expr.args[0], self._at(0)
        start = top.add(f"load ptr, ptr {top.step('ptr', '%buffers', self._buffers.index(buffer))}")
        if index.wide:
            moves = code.numbers(offsets)
            places = code.add(f"add {code.type('i32')} {self._value(index)}, {moves}")
            return code.gather(dtype, start, places)
        pointer = code.pointer(dtype, start, self._value(index))
        if expr.op == "read":
            return code.read(dtype, pointer, offsets)
        code.write(dtype, pointer, offsets, self._value(expr.args[1], wide=True))
        return ""

    def _row(self, code: Instructions, start: str, row: Expr) -> str:
        return code.step(code.type("i32"), start, self._value(row))

    def _totals(self, group: list[Expr]) -> list[str]:
        (loops, step), kind, wide = group[0].detail, group[0].kind, any(e.wide for e in group)
        size = 2 if step in ("fma", "dot") else 1
        # Each value of the more varied factor is used up at once, and so needs only one register.
        varied = max(range(size), key=lambda i: len({each.args[i] for each in group}))
        turns = list(dict.fromkeys(each.args[varied] for each in group))
        order = sorted(range(len(group)), key=lambda i: turns.index(group[i].args[varied]))

        def body(totals: list[str]) -> list[str]:
            code = self._at(len(self._scopes) - 1)
            for first, i in itertools.product(range(0, len(group[0].args), size), order):
                values = [self._value(arg, wide) for arg in group[i].args[first : first + size]]
                totals[i] = code.operate(step, kind, kind, wide, [*values, totals[i]])
            return totals

        code, start = self._at(0), literal(float("-inf") if step == "max" else 0, kind)
        start = code.splat(kind, start) if wide else start
        return self._nested(loops, [(code.type(kind, wide), start)] * len(group), body)

    def _tables(self, group: list[Expr]) -> list[str]:
        starts = []
        for each in group:
            _, size, over = each.detail
            if over:
                starts.append(self._value(over))
            else:
                starts.append(self._at(0).step("i8", "%scratch", self._scratch))
                # An odd size keeps neighbouring tables out of each other's cache sets.
                self._scratch += (size | 1) * 4 * self._nest.machine.lanes

        def body(_: list[str]) -> list[str]:
            code = self._at(len(self._scopes) - 1)
            for each, start in zip(group, starts, strict=True):
                count = len(each.args) // 2
                for row, value in zip(each.args[:count], each.args[count:], strict=True):
                    made, place = self._value(value, wide=True), self._row(code, start, row)
                    code.add(f"store {code.type(each.kind)} {made}, ptr {place}")
            return []

        self._nested(group[0].detail[0], [], body)
        return starts
