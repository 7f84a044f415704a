"""TensorProto, the form of a graph's constants and of V1 values, to and from arrays."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from itertools import accumulate, pairwise

from tfckpt._lazy import Array, np
from tfckpt._storage import protobuf
from tfckpt._storage.io import limits
from tfckpt._storage.io.wire import read_varint
from tfckpt._storage.protobuf import Message
from tfckpt._storage.tensors import dtypes
from tfckpt._storage.tensors.data import Data, as_bytes, strings
from tfckpt._storage.tensors.dtypes import DType
from tfckpt._storage.tensors.regions import Region, Shape, checked_shape, slices, tiles
from tfckpt.errors import CorruptError, UnsupportedError

# The repeated field of each type, and the NumPy type of what is in it. Small integers share int_val.
_FIELDS = {
    "float32": ("float_val", "float32"),
    "float64": ("double_val", "float64"),
    "int64": ("int64_val", "int64"),
    "uint32": ("uint32_val", "uint32"),
    "uint64": ("uint64_val", "uint64"),
    "bool": ("bool_val", "bool"),
    "complex64": ("scomplex_val", "float32"),
    "complex128": ("dcomplex_val", "float64"),
    "float16": ("half_val", "uint16"),  # the bit pattern
    "bfloat16": ("half_val", "uint16"),
}


def listed_values(proto: Message, dtype: DType) -> Array:
    """The values in the typed field, flat. Raises ValueError where they make no whole number of elements."""
    if dtype.kind == "string":
        return strings(list(proto.string_val), (len(proto.string_val),))
    if dtype.name in _FIELDS:
        field, carrier = _FIELDS[dtype.name]
        wide = np.array(getattr(proto, field), dtype="int32" if field == "half_val" else carrier)
        return wide.astype(carrier, copy=False).view(dtype.numpy)
    if dtype.kind == "float":
        return np.frombuffer(proto.float8_val, dtype.numpy).copy()
    return np.array(proto.int_val, dtype=np.int32).astype(dtype.numpy)


def _packed_strings(content: bytes, count: int) -> Array:
    lengths, position = [], 0
    for _ in range(count):
        length, position = read_varint(content, position)
        lengths.append(length)
    if position + sum(lengths) != len(content):
        raise ValueError("lengths and contents disagree")
    bounds = pairwise(accumulate(lengths, initial=position))
    return strings([content[start:end] for start, end in bounds], (count,))


def set_shape(proto: Message, shape: Shape) -> None:
    """Overwrite a TensorShapeProto. A dimension of -1 is unknown."""
    proto.Clear()
    proto.SetInParent()
    for size in shape:
        proto.dim.add(size=size)


def from_array(array: Array, dtype: DType | None = None) -> Message:
    dtype = dtype or dtypes.from_numpy(array.dtype)
    proto = protobuf.new("TensorProto", dtype=dtype.enum)
    set_shape(proto.tensor_shape, array.shape)
    if dtype.kind == "string":
        proto.string_val.extend(array.flat)
    else:
        proto.tensor_content = bytes(as_bytes(np.ascontiguousarray(array, dtype.numpy)))
    return proto


class Constant(Data):
    """The value of a Const node."""

    def __init__(self, name: str, proto: Message, file: object) -> None:
        self.name, self.file = name, file
        self.dtype = dtypes.from_enum(proto.dtype)
        self.shape = checked_shape((dim.size for dim in proto.tensor_shape.dim), file, name)
        self.serialized: bytes = proto.SerializeToString()

    def proto(self) -> Message:
        return protobuf.parse("TensorProto", self.serialized, self.file, self.name)

    def view(self) -> Array:
        """The values, possibly as a read-only view that repeats one of them."""
        dtype, shape, count = self.dtype, self.shape, self.size
        if dtype.kind == "opaque":
            raise UnsupportedError(f"is a {dtype.name}, which has no NumPy form", file=self.file, tensor=self.name)
        proto, is_text = self.proto(), dtype.kind == "string"
        try:
            if content := proto.tensor_content:
                flat = _packed_strings(content, count) if is_text else np.frombuffer(content, dtype.numpy)
                return flat.reshape(shape)
            flat = listed_values(proto, dtype)
        except (ValueError, IndexError):
            raise CorruptError(f"has values that do not fill {list(shape)}", file=self.file, tensor=self.name) from None
        if len(flat) >= count:
            return flat[:count].reshape(shape)
        # A short list is padded with its last value, so a few bytes can stand for any size.
        if count * flat.itemsize > limits.MESSAGE_BYTES:
            cause = f"is a constant of {count:,} repeated values; the limit is {limits.MESSAGE_BYTES:,} bytes"
            raise UnsupportedError(cause, file=self.file, tensor=self.name)
        if not len(flat):
            flat = strings([b""], (1,)) if is_text else np.zeros(1, dtype.numpy)
        if len(flat) == 1:
            return np.broadcast_to(flat.reshape(()), shape)
        return np.concatenate([flat, np.repeat(flat[-1:], count - len(flat))]).reshape(shape)

    def read(self, region: Region) -> Array:
        return np.array(self.view()[slices(region)], order="C")

    def chunks(self) -> Iterator[Array]:
        values = self.view()
        for region in tiles(self.shape, self.chunk_elements):
            yield np.array(values[slices(region)], order="C").reshape(-1)

    def check(self, region: Region | None = None) -> None:
        """Graphs have no checksums, but the values must fill the shape."""
        self.view()

    @property
    def nbytes(self) -> int:
        return super().nbytes if self.dtype.itemsize else len(self.serialized)


def integers(data: Data) -> list[int]:
    """The values of a small int32 or int64 constant, flat. Avoids NumPy where it can, since shapes are read so."""
    if isinstance(data, Constant) and data.dtype.name in ("int32", "int64"):
        proto, wide = data.proto(), data.dtype.itemsize == 8
        if proto.tensor_content and len(proto.tensor_content) == data.nbytes:
            return list(struct.unpack(f"<{data.size}{'q' if wide else 'i'}", proto.tensor_content))
        listed = proto.int64_val if wide else proto.int_val
        if not proto.tensor_content and len(listed) == data.size:
            return list(listed)
    values: list[int] = data.load().reshape(-1).tolist()
    return values
