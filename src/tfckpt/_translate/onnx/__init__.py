"""Translating a model to ONNX."""
