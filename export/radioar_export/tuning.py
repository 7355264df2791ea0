"""Exact rewrites of the unrolled FP32 graph, each for an operator that ONNX Runtime's CPU provider
runs far below the speed of its convolutions and matrix products.
"""

import numpy as np
import onnx
import onnx_ir as ir

from radioar_calibration.editing import Inserter, constant_of, tidy
from radioar_export.join import fold


def tune(model: ir.Model) -> ir.Model:
    rewrites = {
        "Concat": _drop_empty_parts,
        "Transpose": _move_without_transposing,
        "AveragePool": _pool_by_convolution,
        "GridSample": _sample_by_rows,
        "LayerNormalization": _modulate_in_the_norm,
    }
    model = with_shapes(model)
    for node in list(model.graph):
        if node.graph and node.op_type in rewrites:
            rewrites[node.op_type](Inserter(node), node)
    return with_shapes(fold(ir.to_proto(tidy(model))))


def with_shapes(model: ir.Model) -> ir.Model:
    """ONNX cannot infer through private operators. Ours keep the shape of their first input."""
    proto = ir.to_proto(model)
    for node in proto.graph.node:
        if node.domain:
            node.domain, node.op_type = "", "Identity"
            del node.input[1:], node.attribute[:]
    inferred = ir.from_proto(onnx.shape_inference.infer_shapes(proto, data_prop=True))
    for node, twin in zip(model.graph, inferred.graph, strict=True):
        for value, known in zip(node.outputs, twin.outputs, strict=True):
            value.type, value.shape = known.type, known.shape
    return model


def _shape(value: ir.Value | None) -> tuple[int, ...]:
    assert value is not None
    assert value.shape is not None
    return tuple(value.shape.numpy())


def _drop_empty_parts(edit: Inserter, node: ir.Node) -> None:
    """The first scale's past is empty."""
    parts = [part for part in node.inputs if part is not None and 0 not in _shape(part)]
    if len(parts) == 1:
        edit.replace(parts[0])


def _move_without_transposing(edit: Inserter, node: ir.Node) -> None:
    source, order = node.inputs[0], list(node.attributes["perm"].as_ints())
    shape = _shape(source)
    moved = [axis for axis in order if shape[axis] > 1]
    if moved == sorted(moved):  # with one map a batch, the cache's layout is the tokens' own
        edit.replace(edit.op("Reshape", source, edit.constant(np.array(_shape(node.outputs[0])))))
    elif order == [0, 1, 3, 5, 2, 4] and shape[:2] == (1, 1):  # pixel_unshuffle
        _, _, rows, patch, columns, _ = shape
        plane = edit.op("Reshape", source, edit.constant(np.array([1, 1, rows * patch, -1])))
        picks = edit.constant(np.eye(patch**2, dtype=np.float32).reshape(-1, 1, patch, patch))
        stacked = edit.op("Conv", plane, picks, strides=[patch, patch])
        edit.replace(
            edit.op(
                "Reshape", stacked, edit.constant(np.array([1, 1, patch, patch, rows, columns]))
            )
        )


def _pool_by_convolution(edit: Inserter, node: ir.Node) -> None:
    kernel = list(node.attributes["kernel_shape"].as_ints())
    mean = edit.constant(np.full((1, 1, *kernel), 1 / np.prod(kernel), np.float32))
    edit.replace(edit.op("Conv", node.inputs[0], mean, strides=kernel))


def _sample_by_rows(edit: Inserter, node: ir.Node) -> None:
    """Bilinear sampling with a clamped border, as four gathers of whole rows of channels."""
    image, grid = node.inputs
    (_, channels, height, width), (_, rows, columns, _) = _shape(image), _shape(grid)

    def values(*numbers: float) -> ir.Value:
        return edit.constant(np.array(numbers, np.float32)[:, None])

    def reshape(value: ir.Value | None, *shape: int) -> ir.Value:
        return edit.op("Reshape", value, edit.constant(np.array(shape)))

    at = edit.op("Mul", edit.op("Transpose", reshape(grid, -1, 2)), values(width / 2, height / 2))
    at = edit.op("Max", edit.op("Add", at, values(width / 2 - 0.5, height / 2 - 0.5)), values(0))
    at = edit.op("Min", at, values(width - 1, height - 1))
    cell = edit.op("Min", edit.op("Floor", at), values(width - 2, height - 2))
    first = edit.op("MatMul", edit.constant(np.array([[1, width]], np.float32)), cell)
    table = edit.op("Transpose", reshape(image, channels, -1))
    corners = edit.op(
        "Cast", edit.op("Add", first, values(0, 1, width, width + 1)), to=ir.DataType.INT32
    )
    samples = edit.op(
        "Transpose", reshape(edit.op("Gather", table, corners), 4, -1, channels), perm=[0, 2, 1]
    )
    share = edit.op("Sub", at, cell)
    across, down = (edit.op("Gather", share, edit.constant(np.array(axis))) for axis in (0, 1))
    a, b, c, d = (edit.op("Gather", samples, edit.constant(np.array(i))) for i in range(4))

    def mix(start: ir.Value, end: ir.Value, weight: ir.Value) -> ir.Value:
        return edit.op("Add", start, edit.op("Mul", edit.op("Sub", end, start), weight))

    edit.replace(
        reshape(mix(mix(a, b, across), mix(c, d, across), down), 1, channels, rows, columns)
    )


def _modulate_in_the_norm(edit: Inserter, node: ir.Node) -> None:
    """With one map a batch, AdaLN's scale and shift are the norm's own weight and bias."""
    (scale, *_), ones = node.outputs[0].consumers(), constant_of(node.inputs[1])
    if scale.op_type != "Mul" or ones is None:
        return
    (shift,) = scale.outputs[0].consumers()
    edit, flat = Inserter(shift), np.array([-1])
    weight, bias = (edit.op("Reshape", n.inputs[1], edit.constant(flat)) for n in (scale, shift))
    epsilon = node.attributes["epsilon"].as_float()
    edit.replace(edit.op("LayerNormalization", node.inputs[0], weight, bias, epsilon=epsilon))
