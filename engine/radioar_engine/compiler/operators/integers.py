"""Recognises a product of two dequantised factors, which can run on their bytes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from radioar_engine.compiler.operators.base import Node
from radioar_engine.compiler.operators.elementwise import combine, parameters
from radioar_engine.compiler.tensors import Tensor, from_array


@dataclass(frozen=True)
class Integers:
    """The value is the product of `codes` and `weights`, times `scale`, plus `offset`."""

    codes: Tensor
    zero: int
    weights: Tensor
    array: NDArray[np.int8]  # the weights
    scale: NDArray[Any]
    offset: NDArray[Any]

    def result(self, total: Tensor, bias: NDArray[Any] | float) -> Tensor:
        scale, offset = (parameters(a.astype("f4")) for a in (self.scale, self.offset + bias))
        return combine(lambda x, a, b: x.to("float") * a + b, total, scale, offset, kind="float")


def words(weights: NDArray[Any], axis: int) -> Tensor:
    """Signed bytes, four along `axis` to a word."""
    last = np.moveaxis(weights.astype(np.int8), axis, -1)
    last = np.pad(last, [(0, 0)] * (last.ndim - 1) + [(0, -last.shape[-1] % 4)])
    packed = np.ascontiguousarray(last).view(np.int32)
    return from_array(np.moveaxis(packed, -1, axis), literal=False)


def overflows(node: Node, top: int, pair: int) -> bool:
    """Without VNNI, products are added two at a time in 16 bits. `pair` is their weights' sum."""
    return not node.machine.vnni and top * pair >= 2**15


def integers_of(node: Node, inner: tuple[int, ...], summed: tuple[int, ...]) -> Integers | None:
    """`inner` and `summed` are the axes of the input and the weights that the product runs over."""
    x, w = node[0].coding, node[1].coding
    if not x or not w or (weights := w.codes.array) is None or weights.dtype != np.int8:
        return None
    varies = [x.step.shape[axis] for axis in inner] + [w.step.shape[axis] for axis in summed]
    if max(varies) > 1 or np.ptp(x.zero) or w.zero.any() or not x.codes.top:
        return None
    if overflows(node, x.codes.top, 2 * max(-int(weights.min()), int(weights.max()))):
        return None
    zero, sums = int(x.zero.flat[0]), weights.sum(summed, np.int32, keepdims=True)
    step, sums = (a.swapaxes(0, 1) if node.op == "Conv" else a for a in (w.step, sums))
    scale = x.step.astype(float) * step
    return Integers(x.codes, zero, w.codes, weights, scale, -zero * sums * scale)
