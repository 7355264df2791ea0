"""Computes an FP16 graph in half precision on a CPU.

ONNX Runtime's CPU provider would run a chain of FP16 nodes in FP32 throughout, and so hide overflow
and most rounding. Here every FP16 result is rounded to FP16 and products accumulate in FP32, as on
a tensor core. Fused GPU kernels round less often than this.
"""

import onnx_ir as ir
from onnx_ir.passes.common import ShapeInferencePass

from radioar_calibration.editing import Inserter, tidy

_HALF, _FULL = ir.DataType.FLOAT16, ir.DataType.FLOAT
_EXACT = {"Cast", "Shape", "Reshape", "Transpose", "Concat", "Slice", "Split", "Identity"}


def with_real_rounding(model: ir.Model) -> ir.Model:
    """Rewrites a graph of standard operators. Run it with the graph optimiser off."""
    model = ShapeInferencePass(check_type=True, strict_mode=False)(model).model
    for node in list(model.graph):
        if node.op_type in _EXACT:
            continue
        edit = Inserter(node)
        for i, value in enumerate(node.inputs):
            if value is not None and value.dtype == _HALF:
                node.replace_input_with(i, edit.op("Cast", value, to=_FULL))
        if node.outputs[0].dtype == _HALF:
            attributes = {name: attribute.value for name, attribute in node.attributes.items()}
            rounded = edit.op("Cast", edit.op(node.op_type, *node.inputs, **attributes), to=_HALF)
            # Or the provider would drop this cast together with the next one back to FP32.
            rounded = edit.op("Identity", rounded)
            rounded.dtype = _HALF
            edit.replace(rounded)
    return tidy(model)
