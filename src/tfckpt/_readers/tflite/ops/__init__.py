"""The translation of each operator, by family."""

from tfckpt._readers.tflite.ops import arithmetic, arrays, control, detection, flex, layers, recurrent  # noqa: F401
