"""Compiles an ONNX graph of fixed shapes into fused loops for this CPU, through LLVM.

It knows operators, and nothing of the model. docs/compiler.md describes it.
"""
