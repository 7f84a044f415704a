"""The expansions, in one file for each family of primitives. Importing a file enters its ops in the table."""

from tfckpt._translate.onnx.expansions import arithmetic, curves, equations, layers, tensors  # noqa: F401
