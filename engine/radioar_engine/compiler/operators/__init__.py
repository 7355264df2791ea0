"""The ONNX operators that RadioAR's graphs use, each as a rule for one output value."""

from radioar_engine.compiler.operators import (  # noqa: F401 - each registers its own
    attention,
    convolution,
    elementwise,
    movement,
    products,
    reductions,
    sampling,
)
from radioar_engine.compiler.operators.base import OPERATORS, Node

__all__ = ["OPERATORS", "Node"]
