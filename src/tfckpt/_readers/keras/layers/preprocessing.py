"""Preprocessing of numbers: scaling, normalising, binning, looking up and encoding."""

from __future__ import annotations

from typing import Any

from tfckpt._graph.graph import Value
from tfckpt._lazy import np
from tfckpt._readers.keras import builder
from tfckpt._readers.keras.builder import AmbiguousError, LayerBuilder, NotTranslatedError
from tfckpt._readers.keras.catalog import Is, LayerClass, Masks, WeightSpec
from tfckpt._readers.keras.layers.normalisation import axes_of, spread
from tfckpt._readers.keras.model import KerasLayer
from tfckpt._storage.tensors.dtypes import FLOAT32, INT32, INT64, STRING, DType

#: `keras.backend.epsilon()`
EPSILON = 1e-7
_STATISTICS = [WeightSpec(name, trained=False) for name in ("mean", "variance", "count")]
_VOCABULARY = 'max_tokens vocabulary output_mode="int" pad_to_max_tokens idf_weights sparse'
_LOOKUP = f"{_VOCABULARY} num_oov_indices! mask_token oov_token invert"
_RETIRED = "vocabulary_size has_input_vocabulary"

# These have no ops, but Keras 3 has them.
LayerClass("StringLookup", f"{_LOOKUP} encoding", [Is.LOOKUP], retired=_RETIRED).register()
LayerClass(
    "TextVectorization",
    f"{_VOCABULARY} standardize! split! ngrams output_sequence_length! encoding",
    [Is.LOOKUP],
    retired="vocabulary_size ragged",
).register()
LayerClass("HashedCrossing", "num_bins! output_mode! sparse").register()


def _with_mask_in_keras_3(build: LayerBuilder, y: Value, x: Value) -> Value:
    return build.masked(y, build.mask_of(x) if build.release.major == 3 else None)


@LayerClass("Rescaling", "scale! offset=0", [Masks.MAY_KEEP, Is.NOT_STANDALONE])
def rescaling(build: LayerBuilder, x: Value) -> Value:
    y, offset = build.op("Mul", build.cast(x), build.options["scale"]), build.options["offset"]
    return _with_mask_in_keras_3(build, build.op("AddV2", y, offset) if offset else y, x)


@LayerClass(
    "Normalization",
    "axis! mean variance invert",
    [Masks.MAY_KEEP, Is.OPTIONAL, Is.NOT_STANDALONE],
    lambda options: _STATISTICS if options.get("mean") is None else [],
)
def normalisation(build: LayerBuilder, x: Value) -> Value:
    options = build.options
    axes = [] if options["axis"] in (None, []) else axes_of(x, options["axis"])

    def statistic(name: str) -> Value:
        own = build.optional_weight(name) or build.constant(options[name], build.dtype, name)
        return spread(build, own, axes)

    mean, deviation = statistic("mean"), build.op("Maximum", build.op("Sqrt", statistic("variance")), EPSILON)
    if options.get("invert"):
        y = build.op("AddV2", build.op("Mul", build.cast(x), deviation), mean)
    else:
        y = build.op("RealDiv", build.op("Sub", build.cast(x), mean), deviation)
    return _with_mask_in_keras_3(build, y, x)


def _ends_in_one(build: LayerBuilder, x: Value) -> bool:
    """Whether a one-hot encoding replaces the last axis of the layer's input, which it does if that has size 1."""
    if build.release.major == 2 or builder.known_rank(x) < 2:
        return builder.known_rank(x) > 1  # Keras 2 refuses any other input with two axes
    shape = build.recorded_shape(x)
    if not shape:
        raise NotTranslatedError("needs the size of its input's last axis, which the file does not tell")
    return bool(shape[-1] == 1)


def _encode(build: LayerBuilder, x: Value, classes: Value, depth: int, weights: Value | None = None) -> Value:
    """Turn the class of each element of the input `x` into what the layer's `output_mode` asks for."""
    mode = build.options["output_mode"]
    if build.options.get("sparse"):
        raise NotTranslatedError("gives a sparse tensor")
    if mode == "tf_idf":
        raise NotTranslatedError("weighs its counts by TF-IDF, which tfckpt does not translate")
    if mode == "int":
        stated = builder.dtype_named(build.options.get("dtype"))
        return build.cast(classes, stated) if stated and stated.kind == "int" else classes
    if mode == "one_hot" and _ends_in_one(build, x):
        classes = build.op("Squeeze", classes, squeeze_dims=[-1])
    rows = build.op("OneHot", classes, depth, build.constant(1, build.dtype), 0)
    if mode == "one_hot":
        return rows
    if weights is not None:
        rows = build.op("Mul", rows, build.op("ExpandDims", build.cast(weights), -1))
    reduction = {"multi_hot": "Max", "binary": "Max", "count": "Sum"}[mode]
    return build.op(reduction, rows, min(1, builder.known_rank(classes) - 1))


@LayerClass("CategoryEncoding", 'num_tokens! output_mode="int"')
def category_encoding(build: LayerBuilder, x: Value, count_weights: Value | None = None) -> Value:
    (depth,) = builder.integers(build.options["num_tokens"])
    return _encode(build, x, x if x.dtype == INT64 else build.cast(x, INT32), depth, count_weights)


def boundaries_of(layer: KerasLayer) -> list[float]:
    """The least number of each bin but the first. In Keras 2.5, a number on a boundary is in the bin below."""
    stated = [float(number) for number in layer.options["bin_boundaries"] or ()]
    if layer.release.version[:2] != (2, 5):
        return stated
    least = float(np.finfo("float32").tiny)  # a runtime may take anything smaller for zero
    return [float(np.nextafter(np.float32(number), np.float32("inf"))) if number else least for number in stated]


def cuts_off_to(layer: KerasLayer) -> DType | None:
    """Keras 3.0 to 3.11 cast a Discretization's input to the dtype of its indices."""
    stated = builder.dtype_named(layer.options.get("dtype"))
    return stated if stated and stated.kind == "int" and (3,) <= layer.release.version < (3, 12) else None


@LayerClass("Discretization", 'bin_boundaries! epsilon output_mode="int"', retired="num_bins")
def discretisation(build: LayerBuilder, x: Value) -> Value:
    if build.options["bin_boundaries"] is None:
        raise AmbiguousError("has no bin boundaries in its config")
    boundaries = boundaries_of(build.layer)
    numbers = build.cast(build.cast(x, cuts_off_to(build.layer) or FLOAT32), FLOAT32)
    classes = build.op("Bucketize", numbers, boundaries=boundaries)
    if (2, 6) <= build.release.version < (2, 8):  # their config does not state the dtype of the indices
        classes = build.cast(classes, INT64)
    return _encode(build, x, classes, len(boundaries) + 1)


@LayerClass("Hashing", 'num_bins! salt! mask_value output_mode="int" sparse')
def hashing(build: LayerBuilder, x: Value) -> Value:
    """With a mask value, that has bin 0 to itself."""
    (bins,) = builder.integers(build.options["num_bins"])
    salt, mask_value = build.options["salt"], build.options.get("mask_value")
    reserved = int(mask_value is not None and bins > 1)
    text = x if x.dtype == STRING else build.op("AsString", build.cast(x, INT64))
    if salt is None:
        classes = build.op("StringToHashBucketFast", text, num_buckets=bins - reserved)
    else:
        classes = build.op(
            "StringToHashBucketStrong", text, num_buckets=bins - reserved, key=(builder.integers(salt) * 2)[:2]
        )
    if reserved:
        masked = build.op("Equal", x, mask_value.encode() if isinstance(mask_value, str) else mask_value)
        classes = build.op("SelectV2", masked, 0, build.op("AddV2", classes, 1))
    return _encode(build, x, classes, bins)


@LayerClass(
    "IntegerLookup", f'{_LOOKUP} oov_token=-1 vocabulary_dtype oov_method="floormod"', [Is.LOOKUP], retired=_RETIRED
)
def integer_lookup(build: LayerBuilder, x: Value) -> Value:
    """The indices are: the mask token's if the output is "int", those for unknown numbers, and the vocabulary's."""
    options: dict[str, Any] = build.options
    if not isinstance(options.get("vocabulary"), list) or options["oov_method"] != "floormod":
        raise NotTranslatedError("has a vocabulary that is not in the file, or hashes unknown numbers")
    mask_token, (unknown,) = options.get("mask_token"), builder.integers(options["num_oov_indices"])
    as_index = options["output_mode"] == "int"
    first_unknown = int(mask_token is not None and as_index)
    special = [mask_token] * first_unknown + [options["oov_token"]] * min(unknown, 1 << 20)
    words = options["vocabulary"]
    words = words[len(special) :] if words[: len(special)] == special else words
    numbers, size = build.cast(x, INT64), len(special) + len(words)
    if options.get("invert"):
        table = np.array([*special, *words, options["oov_token"]], "int64")
        inside = build.op("LogicalAnd", build.op("GreaterEqual", numbers, 0), build.op("Less", numbers, size))
        return build.op("GatherV2", table, build.op("SelectV2", inside, numbers, size), 0)
    hits = build.op("Equal", build.op("ExpandDims", numbers, -1), words)
    found = build.op("AddV2", build.op("ArgMax", build.cast(hits, INT32), -1), len(special))
    bucket: Any = build.op("AddV2", build.op("FloorMod", numbers, unknown), first_unknown) if unknown else -1
    classes = build.op("SelectV2", build.op("Any", hits, -1), found, bucket)
    if mask_token is not None:
        classes = build.op("SelectV2", build.op("Equal", numbers, mask_token), 0 if as_index else -1, classes)
    y = _encode(build, x, classes, options["max_tokens"] if options.get("pad_to_max_tokens") else size)
    return build.cast(y, INT64) if build.release.major == 3 else y
