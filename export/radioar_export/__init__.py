"""Checkpoint -> four ONNX graphs -> plan. `radioar_export.pipeline.export` does it from Python."""
