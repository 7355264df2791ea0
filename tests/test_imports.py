"""Imports run one way, and the runtime is a quiet guest."""

import ast
import subprocess
import sys

import pytest

from support import ROOT

LAYERS = {
    "radioar": "radioar",
    "radioar_engine": "engine/radioar_engine",
    "radioar_calibration": "calibration/radioar_calibration",
    "radioar_export": "export/radioar_export",
}


def imported(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield (node.module or "").split(".")[0]


@pytest.mark.parametrize("package", LAYERS)
def test_a_package_imports_only_those_below_it(package):
    above, files = (
        [*LAYERS][[*LAYERS].index(package) + 1 :],
        [*(ROOT / LAYERS[package]).rglob("*.py")],
    )
    assert (ROOT / LAYERS[package] / "py.typed").exists()
    assert len(files) > 3
    assert not [(path.name, name) for path in files for name in imported(path) if name in above]


def test_the_runtime_loads_no_torch_prints_nothing_and_sets_no_handlers():
    script = """
import logging, signal, sys
handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
import numpy, radioar, radioar_engine
with radioar_engine.Engine(device="cpu") as engine:
    engine.predict(numpy.zeros((300, 40)), [(1, 2), (3, 280)]).sinr_db()
assert not {"torch", "onnx", "matplotlib", "scipy"} & set(sys.modules)
assert handlers == [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
assert not logging.getLogger().handlers
"""
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (ran.returncode, ran.stdout, ran.stderr) == (0, "", "")
