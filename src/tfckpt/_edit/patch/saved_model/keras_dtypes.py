"""Keeping a SavedModel loadable in Keras 2 when its variables get other dtypes.

Keras makes each layer from its config, and then restores the layer's weights without converting them. So a layer's
weights must all have the dtype that its config names.
"""

from __future__ import annotations

from tfckpt._edit.patch.saved_model.keras_metadata import METRIC, KerasMetadata, MetadataEntry
from tfckpt._readers.keras.entries import class_in, dicts_in
from tfckpt._storage.tensors.dtypes import DType

POLICIES = ("float16", "bfloat16", "float32", "float64")


def why_fixed(entry: MetadataEntry, dtype: DType) -> str | None:
    """Why Keras could not load the object with weights of this dtype."""
    if entry.identifier == METRIC:
        return "Keras makes its metrics with their own dtype"
    if class_in(entry.json) in ("BatchNormalization", "SyncBatchNormalization") and dtype.itemsize < 4:
        return "Keras makes the weights of a batch norm float32"
    return None


def set_layer_dtype(metadata: KerasMetadata, entry: MetadataEntry, dtype: DType) -> None:
    """Where Keras lacks the layer's class, it calls the saved functions. They take the old dtype, as by default."""
    entry.json["dtype"] = None
    for config in metadata.configs(entry):
        for inner in dicts_in(config):  # a wrapper holds the configs of its layers
            if "dtype" in inner and "trainable" in inner:
                inner["dtype"] = dtype.name
