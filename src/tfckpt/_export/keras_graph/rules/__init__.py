"""The rules, in one file for each family of primitives. Importing a file enters its ops in the table."""

from tfckpt._export.keras_graph.rules import (  # noqa: F401
    arithmetic,
    attention,
    control,
    indexing,
    layers,
    noise,
    pictures,
    recurrent,
    shapes,
    suppression,
    windows,
)
