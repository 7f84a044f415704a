"""A TFLite file's tables as plain records, with every index and size checked. The field numbers are schema.fbs's."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple, TypeVar

from tfckpt._graph.shapes import PartialShape
from tfckpt._readers.tflite.operators import BUILTINS, options_of
from tfckpt._readers.tflite.tables import FlatBuffer, FlatTable
from tfckpt._storage.io import limits
from tfckpt._storage.io.files import File
from tfckpt._storage.tensors.dtypes import BY_NAME, DType
from tfckpt._storage.tensors.quantized import Quantization
from tfckpt._storage.tensors.regions import Shape
from tfckpt.errors import UnsupportedError

T = TypeVar("T")

_TYPE_NAMES = (
    "float32 float16 int32 uint8 int64 string bool int16 complex64 int8 float64 complex128 uint64 resource variant "
    "uint32 uint16 int4 bfloat16 int2 uint4 float8_e4m3fn float8_e5m2"
)
_TYPES = [BY_NAME[name] for name in _TYPE_NAMES.split()]
_INDEX_TYPES = [BY_NAME[name] for name in ("int32", "int32", "uint16", "uint8")]
_VERSION = 3
#: A larger constant is not looked at, to see whether all its elements are equal.
_MOST_COMPARED = 1 << 20
#: What TensorFlow calls a traced function's nodes and results.
_CALLS = re.compile(r"(?:Stateful)?PartitionedCall(?:_\d+)?(?:/|(?::\d+)?\d*$)")


class ByteRange(NamedTuple):
    """Bytes of the file."""

    offset: int
    size: int


class Indices(NamedTuple):
    span: ByteRange
    dtype: DType


class SparseLevel(NamedTuple):
    """One axis of a sparse tensor. It has every position up to `size`, or else those that `indices` lists."""

    size: int
    segments: Indices | None = None
    indices: Indices | None = None


class Sparsity(NamedTuple):
    #: The axis of each level. Those past the tensor's own run within a block.
    order: tuple[int, ...]
    #: The axis that each of those cuts into blocks.
    blocked: tuple[int, ...]
    levels: tuple[SparseLevel, ...]


class LiteTensor(NamedTuple):
    name: str
    dtype: DType
    #: With 1 for a size that is free.
    shape: Shape
    free_shape: PartialShape
    #: A constant's bytes.
    span: ByteRange | None
    #: The bytes of its one value, if it has several elements and all are equal.
    filling: bytes | None
    quantization: Quantization | None
    sparsity: Sparsity | None
    #: Whether it is a recurrent operator's state.
    is_state: bool
    #: Why its values cannot be read, to follow its name in a sentence.
    unreadable: str | None

    @property
    def is_constant(self) -> bool:
        return self.span is not None or self.unreadable is not None

    @property
    def op_names(self) -> list[str]:
        """The TensorFlow ops that it stands for, as names that a node can have."""
        parts = (_CALLS.sub("", part).removesuffix(":0").replace(":", "_").strip("/^") for part in self.name.split(";"))
        return [part for part in parts if part]


class Operator(NamedTuple):
    #: A builtin's name, or a custom operator's own.
    kind: str
    #: Positions among the subgraph's tensors. None is an input that is left out.
    inputs: tuple[int | None, ...]
    outputs: tuple[int, ...]
    options: Mapping[str, Any]
    #: A custom operator's options. None for a builtin.
    custom: bytes | None


class LiteSubgraph(NamedTuple):
    name: str
    tensors: list[LiteTensor]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    operators: list[Operator]


class LiteSignature(NamedTuple):
    subgraph: int
    #: The author's name for each of the subgraph's ends.
    inputs: dict[int, str]
    outputs: dict[int, str]


class LiteModel(NamedTuple):
    subgraphs: list[LiteSubgraph]
    signatures: dict[str, LiteSignature]
    metadata: dict[str, ByteRange]


def lite_type(number: int) -> DType:
    """A type from a later TFLite is opaque."""
    return _TYPES[number] if 0 <= number < len(_TYPES) else DType(0, f"type{number}", 0, "opaque", "object")


class _Parser:
    def __init__(self, buffer: FlatBuffer) -> None:
        self.buffer, self.root = buffer, buffer.root
        self._filling_of = cache(self._filling)  # tensors may share a buffer
        if (version := self.root.number(0, "I")) != _VERSION:
            cause = f"is a TFLite model of version {version}, and only version {_VERSION} is in use; convert it again"
            raise UnsupportedError(cause, file=buffer.reader.file)
        self.kinds = [self._kind(code) for code in self.root.tables(1)]
        self.buffers = self.root.tables(4)
        self.subgraphs = self.root.tables(2)

    def _chosen(self, items: Sequence[T], index: int, what: str) -> T:
        if not 0 <= index < len(items):
            raise self.buffer.damage(f"it refers to {what} {index:,}, and has {len(items):,}")
        return items[index]

    def _kind(self, code: FlatTable) -> tuple[str, bool]:
        """And whether it is custom. The first field was too small for the later numbers."""
        number = max(code.number(0, "b"), code.number(3, "i"))
        name = BUILTINS[number] if 0 <= number < len(BUILTINS) else f"BUILTIN_{number}"
        return (code.content(1).decode(errors="replace"), True) if name == "CUSTOM" else (name, False)

    def _bytes(self, table: FlatTable, field: int, outside: int, what: str) -> ByteRange:
        """A model of over 2 GiB has its bytes after the flatbuffer, and their offset and size in two more fields."""
        offset = table.number(outside, "Q")
        span = ByteRange(offset, table.number(outside + 1, "Q")) if offset > 1 else ByteRange(*table.span(field))
        self.buffer.require(*span, what)
        return span

    def _span(self, index: int, what: str) -> ByteRange:
        return self._bytes(self._chosen(self.buffers, index, "buffer"), 0, 1, what) if index else ByteRange(0, 0)

    def _quantization(self, table: FlatTable | None, name: str, dtype: DType, shape: Shape) -> Quantization | None:
        if table is None or dtype.kind != "int" or not any(scales := table.numbers(2, "f")):
            return None
        zero_points = table.numbers(3, "q") or (0,)
        zero_points *= len(scales) if len(zero_points) == 1 else 1
        # Early converters gave a bias the axis of its kernel.
        axis = None if len(scales) == 1 else 0 if len(shape) == 1 else table.number(6, "i")
        fits = axis is None or (0 <= axis < len(shape) and shape[axis] == len(scales))
        if not fits or len(zero_points) != len(scales) or not all(0 <= scale < math.inf for scale in scales):
            raise self.buffer.damage(f"the scales of {name!r} do not fit it")
        if max(map(abs, zero_points)) >> min(8 * dtype.itemsize, 31):
            raise self.buffer.damage(f"the zero point of {name!r} is no {dtype.name}")
        return Quantization(scales, zero_points, axis)

    def _indices(self, level: FlatTable, field: int, name: str) -> Indices:
        dtype, vector = self._chosen(_INDEX_TYPES, level.number(field, "B"), "index type"), level.table(field + 1)
        offset, count = vector.span(0) if vector else (0, 0)
        self.buffer.require(offset, count * dtype.itemsize, f"the indices of {name!r}")
        return Indices(ByteRange(offset, count * dtype.itemsize), dtype)

    def _sparsity(self, table: FlatTable, name: str) -> Sparsity:
        levels = (
            SparseLevel(0, self._indices(level, 2, name), self._indices(level, 4, name))
            if level.number(0, "b")
            else SparseLevel(level.number(1, "i"))
            for level in table.tables(2)
        )
        return Sparsity(table.numbers(0, "i"), table.numbers(1, "i"), tuple(levels))

    def _filling(self, span: ByteRange, itemsize: int) -> bytes | None:
        if not 0 < itemsize < span.size <= _MOST_COMPARED or sum(span) > len(self.buffer.memory):
            return None
        first = b""
        for size in (min(span.size, 4 * itemsize), span.size):  # most differ at once
            content = self.buffer.read(span.offset, size)
            if content != (first := content[:itemsize]) * (size // itemsize):
                return None
        return first

    def _tensor(self, table: FlatTable) -> LiteTensor:
        name, dtype, shape = table.text(3), lite_type(table.number(1, "b")), table.numbers(0, "i")
        free = table.numbers(7, "i") or shape
        if max(len(shape), len(free)) > limits.RANK or len(name) > limits.NAME_BYTES:
            raise self.buffer.damage(f"the tensor {name[:100]!r} has too many axes or too long a name")
        shape = tuple(1 if size < 0 else size for size in shape)
        span, quantized, sparse = self._span(table.number(2, "I"), repr(name)), table.table(4), table.table(6)
        unreadable = None
        if table.number(10, "I"):
            unreadable = "lies in a file of weights beside the model, which tfckpt does not read"
        elif span.size and quantized and quantized.number(4, "B"):
            unreadable = "is quantized in blocks, or in a way of its own, which tfckpt does not read"
        is_state = table.number(5, "?")
        return LiteTensor(
            name,
            dtype,
            shape,
            tuple(None if size < 0 else size for size in free),
            span if span.size and not is_state else None,
            self._filling_of(span, dtype.itemsize),
            self._quantization(quantized, name, dtype, shape),
            sparse and self._sparsity(sparse, name),
            is_state,
            unreadable,
        )

    def _positions(self, table: FlatTable, field: int, tensors: range) -> tuple[int, ...]:
        return tuple(self._chosen(tensors, index, "tensor") for index in table.numbers(field, "i"))

    def _operator(self, table: FlatTable, tensors: range) -> Operator:
        kind, is_custom = self._chosen(self.kinds, table.number(0, "I"), "operator code")
        inputs = tuple(None if at == -1 else self._chosen(tensors, at, "tensor") for at in table.numbers(1, "i"))
        options = {} if is_custom else options_of(kind, table.table(4) or table.table(12))
        custom = self.buffer.read(*self._bytes(table, 5, 9, f"the options of {kind!r}")) if is_custom else None
        return Operator(kind, inputs, self._positions(table, 2, tensors), options, custom)

    def _subgraph(self, table: FlatTable) -> LiteSubgraph:
        tensors = [self._tensor(tensor) for tensor in table.tables(0)]
        known = range(len(tensors))
        operators = [self._operator(operator, known) for operator in table.tables(3)]
        inputs, outputs = (self._positions(table, field, known) for field in (1, 2))
        return LiteSubgraph(table.text(4), tensors, inputs, outputs, operators)

    def _signature(self, table: FlatTable) -> LiteSignature:
        subgraph = self._chosen(range(len(self.subgraphs)), table.number(4, "I"), "subgraph")
        inputs, outputs = ({end.number(1, "I"): end.text(0) for end in table.tables(side)} for side in (0, 1))
        return LiteSignature(subgraph, inputs, outputs)

    def model(self) -> LiteModel:
        self._chosen(self.subgraphs, 0, "subgraph")
        return LiteModel(
            [self._subgraph(table) for table in self.subgraphs],
            {table.text(2): self._signature(table) for table in self.root.tables(7)},
            {table.text(0): self._span(table.number(1, "I"), "its metadata") for table in self.root.tables(6)},
        )


def read_model(file: File) -> LiteModel:
    with file.open() as reader:
        return _Parser(FlatBuffer(reader)).model()
