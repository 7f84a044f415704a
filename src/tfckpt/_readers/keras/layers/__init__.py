"""The record of each of Keras's classes, with the ops that it stands for, one file for each family."""

from tfckpt._readers.keras.layers import (  # noqa: F401 - importing a family registers its classes
    activations,
    applications,
    attention,
    convolution,
    core,
    images,
    merging,
    normalisation,
    operations,
    pooling,
    preprocessing,
    recurrent,
    reshaping,
    wrappers,
)
