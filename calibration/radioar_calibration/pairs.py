"""Writes INT8 into an unrolled loop as standard Q/DQ pairs, for the engine's own compiler.

A layer's sums stay in registers until its residual has been added, so only what a product reads,
or a sampler gathers from, is ever rounded.
"""

from collections import defaultdict
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from radioar.units import Doubles
from radioar_calibration.codes import Code, code_for, result_of, rounded
from radioar_calibration.editing import Inserter, constant_of, shape_of, tidy
from radioar_calibration.observed import Observed
from radioar_calibration.ranges import Scenes
from radioar_calibration.rounding import CPU_WEIGHT_LIMIT
from radioar_engine.compiler.winograd import FEWEST_CHANNELS

_MANY_TOKENS = 64


def _byte_inputs(node: ir.Node) -> list[ir.Value]:
    """Those that it reads as bytes. Products on a coarse grid cost little, and stay in FP32."""
    inputs = [value for value in node.inputs if value]
    fixed = all(map(constant_of, inputs[1:]))
    match node.op_type:
        case "MultiHeadAttention" if shape_of(inputs[0])[1] >= _MANY_TOKENS:
            return inputs
        case "Gemm" if shape_of(inputs[0])[0] < _MANY_TOKENS or node.attributes.get_int("transB"):
            return []
        case "Conv" | "Gemm" if fixed and len(inputs) == 3:
            return inputs[:1]
        case "MatMul" if fixed and [len(shape_of(x)) for x in inputs] == [4, 2]:
            return inputs[:1]  # it runs along the rows of each channel
        case "GridSample":
            return inputs[:1]
    return []


def _wants_seven_bits(node: ir.Node) -> bool:
    """Attention needs them. With them, a wide 3 x 3 convolution takes a third fewer products."""
    if node.op_type != "Conv":
        return node.op_type == "MultiHeadAttention"
    _, channels, rows, _ = shape_of(node.inputs[1])
    stride = node.attributes.get_ints("strides", [1])[0]
    return channels >= FEWEST_CHANNELS and rows == 3 and stride == 1


def _set_weights(node: ir.Node, whole: NDArray[Any], steps: Doubles, axis: int) -> None:
    edit = Inserter(node)
    parts: tuple[NDArray[Any], ...] = (
        whole.astype(np.int8),
        steps.astype(np.float32),
        np.zeros(len(steps), np.int8),
    )
    node.replace_input_with(1, edit.op("DequantizeLinear", *map(edit.constant, parts), axis=axis))


def _encode(value: ir.Value, code: Code, in_steps: bool) -> ir.Value:
    """The value's bytes. Every layer that read the value reads them instead."""
    users = [(use.node, use.idx) for use in value.uses()]
    assert value.graph is not None
    edit = Inserter(next(node for node in value.graph if value in node.inputs))
    source, maker = value, value.producer()
    if maker and maker.op_type == "Relu" and code.zero == 0:  # saturation does its work
        source = maker.inputs[0] or value
    operands = code.operands(edit, 1 if in_steps else code.steps)
    made = edit.op("QuantizeLinear", source, *operands, axis=1)
    if code.top < 255:
        made = edit.op("Clip", made, None, edit.constant(np.array(code.top, np.uint8)))
    copy = edit.op("DequantizeLinear", made, *code.operands(edit, code.steps), axis=1)
    for node, i in users:
        node.replace_input_with(i, copy)
    return made


def for_compiler(unrolled: ir.Model, scenes: Scenes, *, fine: bool = False) -> ir.Model:
    """A `fine` one is slower and closer: its codes keep eight bits, and attention stays FP32."""
    model = ir.from_proto(ir.to_proto(unrolled))
    nodes = [node for node in model.graph if not (fine and node.op_type == "MultiHeadAttention")]
    inputs = {node: values[0] for node in nodes if (values := _byte_inputs(node))}
    readers: dict[ir.Value, list[ir.Node]] = defaultdict(list)
    for node in inputs:
        for value in _byte_inputs(node):
            readers[value].append(node)
    layers = [node for node in inputs if node.op_type in ("Conv", "Gemm")]
    seen, codes = Observed(model, list(readers), layers, scenes), {}
    for x, users in readers.items():
        top = 127 if not fine and any(map(_wants_seven_bits, users)) else 255
        codes[x] = code_for(x, seen, {x} if len(shape_of(x)) == 4 else set(), top)
    direct = {node: result_of(node) for node in layers if result_of(node) in codes}

    for node in inputs:
        if node in layers:
            whole, bias, steps = rounded(node, codes[inputs[node]], seen)
            if node in direct:  # it gives its result in the next layer's steps
                steps = steps / codes[direct[node]].steps
            gemm = node.op_type == "Gemm"
            _set_weights(node, whole.T if gemm else whole, steps, axis=int(gemm))
            node.replace_input_with(2, Inserter(node).constant((bias * steps).astype(np.float32)))
        elif weights := constant_of(node.inputs[1]):
            steps = abs(weights.numpy()).max(0) / CPU_WEIGHT_LIMIT + 1e-12
            _set_weights(node, np.rint(weights.numpy() / steps), steps, axis=1)
    encoded = {x: _encode(x, code, x in direct.values()) for x, code in codes.items()}
    for node in layers:  # their weights hold the steps
        edit, x = Inserter(node), inputs[node]
        whole = edit.op("DequantizeLinear", encoded[x], *codes[x].operands(edit, 1))
        node.replace_input_with(0, whole)
    return tidy(model)
