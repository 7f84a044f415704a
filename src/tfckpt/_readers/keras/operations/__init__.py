"""The functions of TensorFlow and of `keras.ops` that an op layer can call, one file for each family."""

from tfckpt._readers.keras.operations import arithmetic, arrays, neural, resizing  # noqa: F401 - importing a family registers its functions
