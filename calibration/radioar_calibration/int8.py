"""Writes INT8 into a graph as QuantizeLinear and DequantizeLinear pairs."""

import logging
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from numpy.typing import NDArray
from onnxruntime import quantization

from radioar.units import Floats
from radioar_calibration.editing import Inserter, constant_of, shape_of, tidy
from radioar_calibration.ranges import Scenes, products

# Without VNNI, x86 adds pairs of 8-bit products in 16 bits. Seven-bit weights cannot overflow that.
CPU_WEIGHT_LIMIT = 64
GPU_WEIGHT_LIMIT = 127


def symmetric(model: ir.Model, peaks: Floats, *, for_cpu: bool) -> ir.Model:
    """Zero-centred Q/DQ, the only kind that TensorRT takes, on the inputs of the large products.

    ONNX Runtime takes it too, but speeds up only matrix products this way, so `for_cpu` leaves
    convolutions alone.
    """
    for node, peak in zip(products(model), peaks, strict=True):
        if for_cpu and node.op_type == "Conv":
            continue
        edit, weight = Inserter(node), constant_of(node.inputs[1])
        assert weight is not None
        dtype, axis = weight.dtype.numpy(), 0 if node.op_type == "Conv" else 1
        step = edit.constant(np.array(max(peak / 127, 1e-4), dtype))
        zero = edit.constant(np.zeros((), np.int8))
        whole = edit.op("QuantizeLinear", node.inputs[0], step, zero)
        node.replace_input_with(0, edit.op("DequantizeLinear", whole, step, zero))

        others = tuple(other for other in range(len(weight.shape)) if other != axis)
        limit = CPU_WEIGHT_LIMIT if for_cpu else GPU_WEIGHT_LIMIT
        largest = abs(weight.numpy()).max(others, keepdims=True).astype(np.float32)
        steps = np.maximum(largest / limit, 1e-4).astype(dtype)  # no subnormal in FP16
        rounded = ir.LazyTensor(
            partial(_round, weight, steps, limit), ir.DataType.INT8, ir.Shape(weight.shape.numpy())
        )
        parts = (rounded, steps.ravel(), np.zeros(steps.size, np.int8))
        node.replace_input_with(
            1, edit.op("DequantizeLinear", *map(edit.constant, parts), axis=axis)
        )
    return tidy(model)


def _round(weight: ir.TensorProtocol, steps: NDArray[Any], limit: int) -> ir.TensorProtocol:
    whole = np.rint(weight.numpy().astype(np.float32) / steps)
    return ir.Tensor(whole.clip(-limit, limit).astype(np.int8))


class _Reader(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, scenes: Scenes) -> None:
        self._feeds = (
            {"buildings": buildings.astype(np.uint8)[None, None], "tx": np.array([tx], np.int32)}
            for buildings, tx in scenes
        )

    def get_next(self) -> dict[str, Any] | None:
        return next(self._feeds, None)


def _is_worth_it(node: ir.Node) -> bool:
    """Convolutions of one plane only rearrange it, and those of the coarse grid cost little."""
    if node.op_type != "Conv":
        return False
    (_, channels, kernel, _), (_, _, rows, _) = shape_of(node.inputs[1]), shape_of(node.inputs[0])
    return channels > 1 and (kernel > 1 or rows > 64)


def convolutions_for_cpu(unrolled: ir.Model, scenes: Scenes) -> ir.Model:
    """Unbroken runs of integer convolutions in an unrolled loop, by ONNX Runtime's own tool.

    Its fused convolutions need unsigned activations, which also give a ReLU's output one more bit.
    """
    chosen = {node for node in unrolled.graph if _is_worth_it(node)}
    for node in unrolled.graph:  # and what stands between them
        sources = [value.producer() for value in node.inputs if value is not None]
        if node.op_type in ("Relu", "Add") and not chosen.isdisjoint(sources):
            chosen.add(node)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "int8.onnx")
        logging.disable(logging.WARNING)  # it advises pre-processing, which unrolling has done
        try:
            quantization.quantize_static(
                ir.to_proto(unrolled),
                path,
                _Reader(scenes),
                per_channel=True,
                reduce_range=True,  # CPU_WEIGHT_LIMIT
                activation_type=quantization.QuantType.QUInt8,
                op_types_to_quantize=["Conv", "Relu", "Add"],
                nodes_to_quantize=[node.name for node in chosen] or ["none"],
            )
        finally:
            logging.disable(logging.NOTSET)
        return ir.from_proto(onnx.load(path))
