"""Rewrites that every exported graph needs, or that make it portable."""

import numpy as np
import onnx_ir as ir
from numpy.typing import DTypeLike

from radioar_calibration.editing import Inserter, constant_of, tidy


def fold_transposes(model: ir.Model) -> ir.Model:
    """Store weights transposed. Each is turned only as it is written, to keep memory flat."""
    for node in list(model.graph):
        if node.op_type == "Transpose" and (weight := constant_of(node.inputs[0])) is not None:
            order = list(node.attributes["perm"].as_ints())

            def turn(
                weight: ir.TensorProtocol = weight, order: list[int] = order
            ) -> ir.TensorProtocol:
                return ir.Tensor(np.ascontiguousarray(weight.numpy().transpose(order)))

            shape = ir.Shape([weight.shape.numpy()[axis] for axis in order])
            edit = Inserter(node)
            edit.replace(edit.constant(ir.LazyTensor(turn, weight.dtype, shape)))
    return tidy(model)


def spell_out(model: ir.Model, head_size: int) -> ir.Model:
    """Replace ONNX Runtime's private operators by the standard ones that TensorRT fuses."""
    for node in list(model.graph):
        if node.op_type == "Clip" and node.outputs[0].dtype in (
            ir.DataType.INT32,
            ir.DataType.INT64,
        ):
            edit, (x, low, high) = Inserter(node), node.inputs  # TensorRT lists only floats for it
            edit.replace(edit.op("Min", edit.op("Max", x, low), high))
        elif node.domain:
            assert node.outputs[0].dtype is not None
            edit, dtype = Inserter(node), node.outputs[0].dtype.numpy()
            gelu = node.op_type == "Gelu"
            edit.replace(
                _gelu(edit, node, dtype) if gelu else _attention(edit, node, dtype, head_size)
            )
    return tidy(model)


def _gelu(edit: Inserter, node: ir.Node, dtype: DTypeLike) -> ir.Value:
    root, one, half = (edit.constant(np.array(value, dtype)) for value in (2**0.5, 1, 0.5))
    share = edit.op("Add", edit.op("Erf", edit.op("Div", node.inputs[0], root)), one)
    return edit.op("Mul", edit.op("Mul", node.inputs[0], share), half)


def _attention(edit: Inserter, node: ir.Node, dtype: DTypeLike, head_size: int) -> ir.Value:
    heads = node.attributes["num_heads"].as_int()
    split = edit.constant(np.array([0, 0, heads, head_size]))
    q, k, v = (
        edit.op("Transpose", edit.op("Reshape", x, split), perm=order)
        for x, order in zip(node.inputs, ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3]), strict=True)
    )
    # Scaled before the product, which could otherwise overflow in FP16.
    q = edit.op("Mul", q, edit.constant(np.array(head_size**-0.5, dtype)))
    mixed = edit.op("MatMul", edit.op("Softmax", edit.op("MatMul", q, k), axis=-1), v)
    merged = edit.constant(np.array([0, 0, heads * head_size]))
    return edit.op("Reshape", edit.op("Transpose", mixed, perm=[0, 2, 1, 3]), merged)
