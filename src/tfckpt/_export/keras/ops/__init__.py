"""TensorFlow ops as Keras 3's operations. They stand in for the op layers of Keras 2, and compute masks."""

from tfckpt._export.keras.ops import arithmetic, arrays  # noqa: F401 - importing a family registers its lowerings
