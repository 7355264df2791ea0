"""Attention, with a query in each lane. The scores of a few queries are all that is ever held.

Given seven-bit queries, keys and values, it works on bytes, and rounds its weights to seven bits.
"""

import math
from collections.abc import Sequence

from radioar_engine.compiler import functions
from radioar_engine.compiler.expressions import (
    Expr,
    constant,
    counter,
    look_up,
    pack,
    reduce,
    table,
)
from radioar_engine.compiler.indices import Position, of
from radioar_engine.compiler.operators.base import Node, operator
from radioar_engine.compiler.operators.movement import reshape, transpose
from radioar_engine.compiler.tensors import REDUCTION, Coding, Tensor

_MANY_KEYS = 1024
_TOP = 127
_ONES = 0x01010101


def _heads(x: Tensor, count: int) -> Tensor:
    return transpose(reshape(x, (*x.shape[:2], count, -1)), (0, 2, 1, 3))


class _Floats:
    """Queries, keys and values as [batch,heads,tokens,size], and how products read them."""

    step, at_once = "fma", 1

    def __init__(self, inputs: Sequence[Tensor], heads: int) -> None:
        q, k, v = (_heads(x, heads) for x in inputs)
        self.q, self.k, self.v = q.no_heavier(), k.stored(), v.stored(lanes=2)
        self.scale = constant(math.log2(math.e) / q.shape[3] ** 0.5)

    def read(self, x: Tensor, at: Position) -> Expr:
        return x.at(at)

    def weights(self, exponents: list[Expr]) -> Expr:
        return functions.exp2(*exponents)

    def total(self, loop: Expr, weights: Expr) -> Expr:
        return reduce("add", [loop], [[weights]])

    def result(self, mean: Expr) -> Expr:
        return mean


class _Bytes(_Floats):
    """The keys' zero adds the same to all of a query's scores, so it can be left in."""

    step, at_once = "dot", 4

    def __init__(self, codings: Sequence[Coding], heads: int) -> None:
        q, k, v = (_heads(coding.codes, heads) for coding in codings)
        self.q, self.k, self.v = q.stored(fours=3), k.stored(fours=3), v.stored(fours=2)
        *steps, self._step = (coding.step.item() for coding in codings)
        self._query_zero, _, self._zero = (coding.zero.item() for coding in codings)
        self.scale = constant(math.prod(steps) * math.log2(math.e) / q.shape[3] ** 0.5)

    def read(self, x: Tensor, at: Position) -> Expr:
        if x is not self.q:
            return x.word(at)
        return (x.word(at) + (128 - self._query_zero) * _ONES) ^ 128 * _ONES  # signed bytes

    def weights(self, exponents: list[Expr]) -> Expr:
        return pack(*(functions.rounded(functions.exp2(each) * _TOP) for each in exponents))

    def total(self, loop: Expr, weights: Expr) -> Expr:
        return reduce("dot", [loop], [[weights, constant(_ONES, "i32")]]).to("float")

    def result(self, mean: Expr) -> Expr:
        return mean * self._step - self._zero * self._step


def _operands(node: Node) -> _Floats:
    inputs, heads = [node[i] for i in range(3)], node.attributes["num_heads"]
    codings = [x.coding for x in inputs if x.coding]
    fit = [0 < c.codes.top <= _TOP and c.step.size == 1 and c.zero.item() <= _TOP for c in codings]
    _, keys, width = node[1].shape
    if sum(fit) == 3 and keys % 4 == 0 and width // heads % 4 == 0:
        return _Bytes(codings, heads)
    return _Floats(inputs, heads)


@operator("MultiHeadAttention")
def _attention(node: Node) -> Tensor:
    node.require(unidirectional=(0, 0), scale=(0, 0))
    if len(node.inputs) != 3:
        raise node.unsupported("a bias, a mask or a past")
    x = _operands(node)
    count, size = x.k.shape[2], x.k.shape[3] // x.at_once
    # More keys at a time leave registers for fewer queries, whose scores then stay in the cache.
    group = min(count, node.machine.registers * (6 if count > _MANY_KEYS else 3) // 16)
    groups, finding = counter(-(-count // group)), counter(count)
    copying, along = counter(size), counter(size)
    raising, adding, mixing = (counter(count // x.at_once) for _ in range(3))
    keys = [(of(groups) * group).clamp(0, count - group) + i for i in range(group)]

    def rule(at: Position) -> Expr:
        *head, query, feature = at
        own = look_up(
            table(copying, {copying: x.read(x.q, [*head, query, of(copying)])}, size), along
        )
        products = (
            reduce(x.step, [along], [[x.read(x.k, [*head, key, of(along)]), own]]) for key in keys
        )
        rows = {key.expr(): each.to("float") for key, each in zip(keys, products, strict=True)}
        scores = table(groups, rows, count)
        top = reduce("max", [finding], [[look_up(scores, finding)]])
        some = (look_up(scores, (of(raising) * x.at_once + i).expr()) for i in range(x.at_once))
        made = x.weights([(score - top) * x.scale for score in some])
        weights = table(raising, {raising: made}, count, over=scores)
        term = [look_up(weights, mixing), x.read(x.v, [*head, of(mixing), feature])]
        share = constant(1) / x.total(adding, look_up(weights, adding))
        return x.result(reduce(x.step, [mixing], [term]).to("float") * share)

    mixed = Tensor(x.q.shape, "float", rule, [x.q, x.k, x.v], REDUCTION).stored(lanes=2)
    return reshape(transpose(mixed, (0, 2, 1, 3)), node[0].shape)
