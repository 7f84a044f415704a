"""The lowerings, in one file for each family of ops. Importing a file enters its ops in the table."""

from tfckpt._translate.primitives.lowerings import (  # noqa: F401
    arithmetic,
    control,
    convolution,
    fourier,
    gathering,
    images,
    layers,
    lists,
    matrices,
    recurrent,
    reductions,
    reshaping,
    slicing,
    sources,
    sparse,
    text,
)
