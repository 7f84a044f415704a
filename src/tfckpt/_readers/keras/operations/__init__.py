"""The functions of TensorFlow and of `keras.ops` that an op layer or a Lambda can call, one file for each family."""

from tfckpt._readers.keras.operations import (  # noqa: F401 - importing a family registers its functions
    arithmetic,
    arrays,
    indexing,
    matrices,
    neural,
    pixels,
    reductions,
    resizing,
    signals,
    sources,
    windows,
)
