"""Strict stand-ins for the CUDA driver and TensorRT, on which the real back-end code runs."""
