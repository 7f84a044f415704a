"""Each of Keras's layers as the ops that it stands for, one file for each family."""

from tfckpt._readers.keras.layers import (  # noqa: F401 - importing a family registers its translations
    activations,
    applications,
    attention,
    convolution,
    core,
    images,
    merging,
    normalisation,
    pooling,
    preprocessing,
    recurrent,
    reshaping,
    wrappers,
)
