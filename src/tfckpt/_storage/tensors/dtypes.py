"""TensorFlow's element types. Their names and sizes are known without importing NumPy."""

from __future__ import annotations

from functools import cache
from typing import Any, Literal, NamedTuple

from tfckpt._lazy import np
from tfckpt.errors import UnsupportedError

ElementKind = Literal["float", "int", "complex", "bool", "string", "opaque"]


class DType(NamedTuple):
    enum: int
    name: str
    itemsize: int  # 0 where elements vary in size
    kind: ElementKind
    numpy_name: str

    @property
    def numpy(self) -> np.dtype[Any]:
        return _numpy_dtype(self.numpy_name)

    @property
    def in_numpy(self) -> bool:
        """Whether NumPy has the type without ml_dtypes."""
        return not self.numpy_name.startswith("ml_dtypes.")

    @property
    def quantized(self) -> bool:
        return self.name.startswith("q")


@cache
def _numpy_dtype(name: str) -> np.dtype[Any]:
    if name.startswith("ml_dtypes."):
        name = name.removeprefix("ml_dtypes.")
        try:
            import ml_dtypes
        except ImportError as error:  # it has no wheels for musl, so it may have been left out there
            raise UnsupportedError(f"values of {name} need ml_dtypes. Run `pip install ml-dtypes`") from error
        scalar: type[np.generic] = getattr(ml_dtypes, name)
        return np.dtype(scalar)
    return np.dtype(name)


def _plain(enum: int, name: str, itemsize: int, kind: ElementKind) -> DType:
    return DType(enum, name, itemsize, kind, name)


def _exotic(enum: int, name: str, itemsize: int, kind: ElementKind) -> DType:
    return DType(enum, name, itemsize, kind, f"ml_dtypes.{name}")


_ALL = [
    _plain(1, "float32", 4, "float"),
    _plain(2, "float64", 8, "float"),
    _plain(3, "int32", 4, "int"),
    _plain(4, "uint8", 1, "int"),
    _plain(5, "int16", 2, "int"),
    _plain(6, "int8", 1, "int"),
    DType(7, "string", 0, "string", "object"),
    _plain(8, "complex64", 8, "complex"),
    _plain(9, "int64", 8, "int"),
    _plain(10, "bool", 1, "bool"),
    DType(11, "qint8", 1, "int", "int8"),
    DType(12, "quint8", 1, "int", "uint8"),
    DType(13, "qint32", 4, "int", "int32"),
    _exotic(14, "bfloat16", 2, "float"),
    DType(15, "qint16", 2, "int", "int16"),
    DType(16, "quint16", 2, "int", "uint16"),
    _plain(17, "uint16", 2, "int"),
    _plain(18, "complex128", 16, "complex"),
    _plain(19, "float16", 2, "float"),
    DType(20, "resource", 0, "opaque", "object"),
    DType(21, "variant", 0, "opaque", "object"),
    _plain(22, "uint32", 4, "int"),
    _plain(23, "uint64", 8, "int"),
    _exotic(24, "float8_e5m2", 1, "float"),
    _exotic(25, "float8_e4m3fn", 1, "float"),
    _exotic(26, "float8_e4m3fnuz", 1, "float"),
    _exotic(27, "float8_e4m3b11fnuz", 1, "float"),
    _exotic(28, "float8_e5m2fnuz", 1, "float"),
    _exotic(29, "int4", 1, "int"),
    _exotic(30, "uint4", 1, "int"),
    _exotic(31, "int2", 1, "int"),
    _exotic(32, "uint2", 1, "int"),
    _exotic(33, "float4_e2m1fn", 1, "float"),
]
BY_NAME = {dtype.name: dtype for dtype in _ALL}
_BY_ENUM = {dtype.enum: dtype for dtype in _ALL}
BOOL, STRING = BY_NAME["bool"], BY_NAME["string"]
INT32, INT64 = BY_NAME["int32"], BY_NAME["int64"]
FLOAT32, FLOAT64 = BY_NAME["float32"], BY_NAME["float64"]
_REF = 100  # a reference variable's type is its value's type plus this


def from_enum(enum: int) -> DType:
    """A type from a later TensorFlow is opaque: it is listed, but has no values."""
    return _BY_ENUM.get(enum) or _BY_ENUM.get(enum - _REF) or DType(enum, f"dtype{enum}", 0, "opaque", "object")


def from_numpy(dtype: np.dtype[Any], tensor: str | None = None) -> DType:
    if dtype.kind in "OSUT":
        return STRING
    if dtype.name not in BY_NAME:
        raise UnsupportedError(f"has dtype {dtype}, which TensorFlow lacks; convert it first", tensor=tensor)
    return BY_NAME[dtype.name]
