"""Keras 2's DenseFeatures, as preprocessing layers and operations. Its columns are joined in the config's order."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from tfckpt._export.keras.calls import KerasTensor, NotExportedError, layer, operations_named
from tfckpt._export.keras.conversion import Conversion
from tfckpt._graph.graph import Value
from tfckpt._lazy import np
from tfckpt._readers.keras.builder import LayerCall
from tfckpt._readers.keras.entries import Entry
from tfckpt._writers.graph_def import unused_name

#: The id of a value that the input lacks, which it shows by "" or -1. A word outside the vocabulary has -1.
_ABSENT = -2


class _Ids(NamedTuple):
    #: [batch, values]
    tensor: KerasTensor
    classes: int
    values: int


class _Columns:
    def __init__(self, to: Conversion, call: LayerCall) -> None:
        self.to, self.old, self.features = to, call.layer, call.args[0]
        self.apply = operations_named(self.old.name)
        self.columns = [Entry(stated) for stated in self.old.options["feature_columns"]]
        tables = [column for column in self.columns if column.kind == "EmbeddingColumn"]
        tables.sort(key=lambda column: not column.config.get("trainable", True))  # as the weights are listed
        if len(tables) != len(self.old.weights) or not isinstance(self.features, Mapping):
            raise NotExportedError("has feature columns whose inputs or weights tfckpt cannot follow")
        self.keys = dict(zip(tables, self.old.weights.values(), strict=True))

    def _feature(self, key: str) -> tuple[KerasTensor, int]:
        """The input, and how many values it has for each example."""
        value: Value = self.features[key]
        if not value.shape or None in value.shape[1:]:
            raise NotExportedError(f"has a column for {key!r}, whose number of values is not fixed")
        return self.to.argument(value), math.prod(size or 0 for size in value.shape[1:])

    def _is_text(self, key: str) -> bool:
        return bool(self.features[key].kind == "string")

    def _rows(self, x: KerasTensor, width: int, dtype: str) -> KerasTensor:
        return self.apply("Reshape", self.apply("Cast", x, dtype=dtype), newshape=[-1, width])

    def _numbers(self, column: Entry) -> tuple[KerasTensor, int]:
        if column.config.get("normalizer_fn"):
            raise NotExportedError("has a column with a function of your own")
        x, width = self._feature(column.config["key"])
        return self._rows(x, width, "float32"), width

    def _buckets(self, column: Entry) -> _Ids:
        (x, width), bounds = self._numbers(Entry(column.config["source_column"])), column.config["boundaries"]
        above = self.apply("GreaterEqual", self.apply("ExpandDims", x, axis=-1), np.array(bounds, "float32"))
        return _Ids(self.apply("Sum", self.apply("Cast", above, dtype="int32"), axis=-1), len(bounds) + 1, width)

    def _words(self, config: Mapping[str, Any]) -> _Ids:
        """StringLookup numbers the empty string first, then the unknown words, and then the vocabulary."""
        (x, width), listed, buckets = self._feature(config["key"]), config["vocabulary_list"], config["num_oov_buckets"]
        words = {word: place for place, word in enumerate(listed) if word}
        options = {"mask_token": "", "oov_token": unused_name("[UNK]", words), "num_oov_indices": buckets or 1}
        found = layer("StringLookup", f"{config['key']}_lookup", vocabulary=list(words), **options)(x)
        unknown = range(len(listed), len(listed) + buckets) if buckets else [config["default_value"]]
        table = np.array([_ABSENT, *unknown, *words.values()], "int32")
        return _Ids(self.apply("Take", table, self._rows(found, width, "int32"), axis=0), len(listed) + buckets, width)

    def _integers(self, column: Entry) -> _Ids:
        config, default = column.config, column.config.get("default_value")
        x, width = self._feature(config["key"])
        x = ids = self._rows(x, width, "int64")
        if column.kind == "IdentityCategoricalColumn":
            classes = config["number_buckets"]
            is_known = self.apply("LogicalAnd", self.apply("GreaterEqual", x, 0), self.apply("Less", x, classes))
        else:
            if config["num_oov_buckets"]:
                raise NotExportedError("hashes the numbers that are not in a column's vocabulary")
            classes, vocabulary = len(config["vocabulary_list"]), np.array(config["vocabulary_list"], "int64")
            hits = self.apply("Equal", self.apply("ExpandDims", x, axis=-1), vocabulary)
            ids = self.apply("Argmax", self.apply("Cast", hits, dtype="int32"), axis=-1)
            is_known = self.apply("Any", hits, axis=-1)
        ids = self.apply("Where", is_known, self.apply("Cast", ids, dtype="int32"), -1 if default is None else default)
        return _Ids(self.apply("Where", self.apply("Equal", x, -1), _ABSENT, ids), classes, width)

    def _hashed(self, key: str, classes: int) -> _Ids:
        x, width = self._feature(key)
        hashing = layer("Hashing", f"{key}_hashing", num_bins=classes + 1, mask_value="" if self._is_text(key) else -1)
        ids = self._rows(hashing(x), width, "int32")
        return _Ids(
            self.apply("Where", self.apply("Equal", ids, 0), _ABSENT, self.apply("Subtract", ids, 1)), classes, width
        )

    def _crossed(self, config: Mapping[str, Any]) -> _Ids:
        """A part is a column, or the key of an input whose own values are crossed."""
        classes, parts, columns = config["hash_bucket_size"], [], []
        for stated in config["keys"]:
            if isinstance(stated, str):
                (x, width), is_text = self._feature(stated), self._is_text(stated)
            else:
                (x, _, width), is_text = self._ids(Entry(stated)), False
                columns.append(x)
            if width != 1 or config.get("hash_key") is not None:
                raise NotExportedError("crosses columns that have several values, or has a hash key")
            parts.append(self.apply("Reshape", x, newshape=[-1, 1]) if is_text else self._rows(x, 1, "int64"))
        ids = self._rows(layer("HashedCrossing", f"{self.old.name}_crossing", num_bins=classes)(parts), 1, "int32")
        for part in columns:
            ids = self.apply("Where", self.apply("Equal", part, _ABSENT), _ABSENT, ids)
        return _Ids(ids, classes, 1)

    def _ids(self, column: Entry) -> _Ids:
        config = column.config
        if column.kind == "VocabularyListCategoricalColumn" and self._is_text(config["key"]):
            return self._words(config)
        if column.kind in ("VocabularyListCategoricalColumn", "IdentityCategoricalColumn"):
            return self._integers(column)
        if column.kind == "HashedCategoricalColumn":
            return self._hashed(config["key"], config["hash_bucket_size"])
        if column.kind == "CrossedColumn":
            return self._crossed(config)
        if column.kind == "BucketizedColumn" and (ids := self._buckets(column)).values == 1:
            return ids
        raise NotExportedError(f"has a {column.kind}, which tfckpt does not translate")

    def _one_hot(self, ids: _Ids) -> KerasTensor:
        equal = self.apply(
            "Equal", self.apply("ExpandDims", ids.tensor, axis=-1), np.arange(ids.classes, dtype="int32")
        )
        return self.apply("Cast", equal, dtype="float32")

    def _embedded(self, column: Entry) -> KerasTensor:
        config, table = column.config, self.to.data[self.keys[column]]
        categories = Entry(config["categorical_column"])
        ids, name = self._ids(categories), f"{categories.config.get('key', self.old.name)}_embedding"
        if config.get("max_norm") is not None or table.shape != (ids.classes, config["dimension"]):
            raise NotExportedError("has an embedding column with a max_norm, or with weights that do not fit it")
        trainable = self.old.trainable and config.get("trainable", True)
        embedding = layer("Embedding", name, input_dim=ids.classes, output_dim=table.shape[1], trainable=trainable)
        embedding.weights["vars/0"] = table
        embedding = self.to.once(self.old, lambda: embedding, self.keys[column])
        counts = self.apply("Cast", self.apply("GreaterEqual", ids.tensor, 0), dtype="float32")
        rows = embedding(self.apply("Maximum", ids.tensor, 0))
        total = self.apply("Sum", self.apply("Multiply", rows, self.apply("ExpandDims", counts, axis=-1)), axis=1)
        if config["combiner"] == "sum" or ids.values == 1:
            return total
        count = self.apply("Maximum", self.apply("Sum", counts, axis=1, keepdims=True), 1.0)
        return self.apply("Divide", total, count if config["combiner"] == "mean" else self.apply("Sqrt", count))

    def dense(self, column: Entry) -> KerasTensor:
        """[batch, width]"""
        if column.kind == "NumericColumn":
            return self._numbers(column)[0]
        if column.kind == "BucketizedColumn":
            ids = self._buckets(column)
            return self.apply("Reshape", self._one_hot(ids), newshape=[-1, ids.values * ids.classes])
        if column.kind == "IndicatorColumn":
            return self.apply("Sum", self._one_hot(self._ids(Entry(column.config["categorical_column"]))), axis=1)
        if column.kind == "EmbeddingColumn":
            return self._embedded(column)
        raise NotExportedError(f"has a {column.kind}, which tfckpt does not translate")


def dense_features(to: Conversion, call: LayerCall) -> KerasTensor:
    columns = _Columns(to, call)
    parts = [columns.dense(column) for column in columns.columns]
    joined = layer("Concatenate" if len(parts) > 1 else "Identity", call.layer.name)
    joined.is_original = True
    to.note(f"Keras 3 has no feature columns, so {call.layer.name!r} is now preprocessing layers and operations.")
    return joined(parts if len(parts) > 1 else parts[0])
