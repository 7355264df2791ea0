"""Attention, with a query in each lane. The scores of a few queries are all that is ever held."""

import math

from radioar_engine.compiler import functions
from radioar_engine.compiler.expressions import Expr, constant, counter, look_up, reduce, table
from radioar_engine.compiler.indices import Position, of
from radioar_engine.compiler.operators.base import Node, operator
from radioar_engine.compiler.operators.movement import reshape, transpose
from radioar_engine.compiler.tensors import REDUCTION, Tensor

_MANY_KEYS = 1024


@operator("MultiHeadAttention")
def _attention(node: Node) -> Tensor:
    node.require(unidirectional=(0, 0), scale=(0, 0))
    if len(node.inputs) != 3:
        raise node.unsupported("a bias, a mask or a past")
    heads, (batch, _, width) = node.attributes["num_heads"], node[0].shape
    size, count = width // heads, node[1].shape[1]
    q, k, v = (
        transpose(reshape(node[i], (batch, -1, heads, size)), (0, 2, 1, 3)) for i in range(3)
    )
    node[0].no_heavier()
    k, v = k.stored(), v.stored(lanes=2)
    # More keys at a time leave registers for fewer queries, whose scores then stay in the cache.
    group = min(count, node.machine.registers * (6 if count > _MANY_KEYS else 3) // 16)
    groups, scaling, along = counter(-(-count // group)), counter(size), counter(size)
    finding, raising, adding, mixing = (counter(count) for _ in range(4))
    first = (of(groups) * group).clamp(0, count - group)

    def rule(at: Position) -> Expr:
        *head, query, feature = at
        scaled = q.at([*head, query, of(scaling)]) * (math.log2(math.e) / size**0.5)
        part = look_up(table(scaling, {scaling: scaled}, size), along)
        rows = {
            (first + i).expr(): reduce(
                "fma", [along], [[part, k.at([*head, first + i, of(along)])]]
            )
            for i in range(group)
        }
        scores = table(groups, rows, count)
        top = reduce("max", [finding], [[look_up(scores, finding)]])
        share = functions.exp2(look_up(scores, raising) - top)
        shares = table(raising, {raising: share}, count, over=scores)
        total = reduce("add", [adding], [[look_up(shares, adding)]])
        term = [look_up(shares, mixing), v.at([*head, of(mixing), feature])]
        return reduce("fma", [mixing], [term]) * (constant(1) / total)

    mixed = Tensor(q.shape, "float", rule, [q, k, v], REDUCTION).stored(lanes=2)
    return reshape(transpose(mixed, (0, 2, 1, 3)), node[0].shape)
