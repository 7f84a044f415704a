"""Strings and lookup tables."""

from __future__ import annotations

from tfckpt._graph.ops.description import describe
from tfckpt._graph.ops.rule import Op, Output, UnfollowedError
from tfckpt._graph.ops.symbols import Dim, sparse_tensors


@describe(
    "AsString StringToNumber StringToHashBucket StringToHashBucketFast StringToHashBucketStrong StringLower "
    "StringUpper StringStrip StringLength RegexReplace StaticRegexReplace RegexFullMatch StaticRegexFullMatch "
    "DecodeBase64 EncodeBase64 UnicodeScript UnicodeTranscode DecodeCompressed"
)
def _each_string(op: Op) -> Output:
    return op.inputs[0].shape


@describe("StringJoin")
def _join(op: Op) -> Output:
    """Scalars are repeated, and the other inputs have one shape."""
    shapes = [value.shape for value in op.inputs]
    return op.same(*filter(None, shapes)) or (None if None in shapes else ())


@describe("StringSplit StringSplitV2")
def _split(op: Op) -> list[Output]:
    return list(sparse_tensors(1, 2))


@describe("HashTable MutableHashTable MutableHashTableOfTensors MutableDenseHashTable")
@describe("HashTableV2 MutableHashTableV2 MutableHashTableOfTensorsV2 MutableDenseHashTableV2")
def _table(op: Op) -> Output:
    """An early handle is two strings: the table's container and its name."""
    op.stop_resize()
    return () if op.kind.endswith("V2") else (Dim(2),)


@describe("LookupTableFind LookupTableFindV2")
def _find(op: Op) -> Output:
    """A table with a scalar default holds scalars. A dense table's keys may be vectors, though."""
    table = op.node.inputs[0].node.op
    if not table.startswith("HashTable") and (table.startswith("MutableDense") or op.inputs[2].shape != ()):
        raise UnfollowedError
    return op.inputs[1].shape
