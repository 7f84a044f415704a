"""Keras 1's classes and options, under the names that Keras 2 gave them."""

from __future__ import annotations

from typing import Any

from tfckpt._readers.keras.catalog import KERAS_1_NAMES
from tfckpt._readers.keras.model import dimensions

RENAMED = {
    "output_dim": "units",
    "nb_filter": "filters",
    "filter_length": "kernel_size",
    "border_mode": "padding",
    "subsample": "strides",
    "subsample_length": "strides",
    "stride": "strides",
    "pool_length": "pool_size",
    "atrous_rate": "dilation_rate",
    "length": "size",
    "bias": "use_bias",
    "p": "rate",
    "sigma": "stddev",
    "inner_activation": "recurrent_activation",
    "dropout_W": "dropout",
    "dropout_U": "recurrent_dropout",
    "input_dtype": "dtype",
    "W_regularizer": "kernel_regularizer",
    "U_regularizer": "recurrent_regularizer",
    "b_regularizer": "bias_regularizer",
    "W_constraint": "kernel_constraint",
    "b_constraint": "bias_constraint",
}
_EMBEDDING_RENAMED = {
    "input_dtype": "dtype",
    "W_regularizer": "embeddings_regularizer",
    "W_constraint": "embeddings_constraint",
}
_MERGES = {"sum": "Add", "mul": "Multiply", "ave": "Average", "max": "Maximum"}
_KERNEL_SIZES = (("nb_row", "nb_col"), ("kernel_dim1", "kernel_dim2", "kernel_dim3"))
#: These say how weights start, or repeat what the input's shape says.
_UNUSED = ("init", "inner_init", "forget_bias_init", "consume_less", "input_length")


def upgrade_merge(options: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """Keras 2 could still save `Merge`, until 2.2. With a function or `cos` as its mode, it stays unknown."""
    mode, name = options.get("mode"), {"name": options.get("name")}
    if mode == "concat":
        return "Concatenate", {**name, "axis": options["concat_axis"]}
    if mode == "dot":
        return "Dot", {**name, "axes": options["dot_axes"]}
    return (_MERGES[mode], name) if isinstance(mode, str) and mode in _MERGES else ("Merge", options)


def upgrade(kind: str, stored: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    kind = KERAS_1_NAMES.get(kind, kind)
    renamed = _EMBEDDING_RENAMED if kind == "Embedding" else RENAMED
    options = {renamed.get(name, name): value for name, value in stored.items() if name not in _UNUSED}
    options.pop("dropout" if kind == "Embedding" else "input_dim", None)
    if ordering := options.pop("dim_ordering", None):
        options["data_format"] = "channels_first" if ordering == "th" else "channels_last"
    for names in _KERNEL_SIZES:
        if names[0] in options:
            options["kernel_size"] = [options.pop(name) for name in names]
    if kind in ("LSTM", "GRU"):
        options["separate_gates"] = stored.get("consume_less") != "gpu"
    if kind.startswith("ZeroPadding"):
        options["padding"] = _padding(options["padding"], dimensions(kind))
    return kind, options


def _padding(padding: Any, rank: int) -> Any:
    if isinstance(padding, dict):
        sides = [("top_pad", "bottom_pad"), ("left_pad", "right_pad")][-rank:]
        padding = [padding.get(side, 0) for pair in sides for side in pair]
    return [padding[:2], padding[2:]] if rank == 2 and len(padding) == 4 else padding
