"""TensorFlow's values that are not one ONNX tensor."""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

from tfckpt._export.onnx.tensor import Size, Tensor
from tfckpt._lazy import Array
from tfckpt._tensors.dtypes import DType


class Complex(NamedTuple):
    """ONNX has no arithmetic on complex numbers, so the two parts are kept apart."""

    real: Tensor
    imaginary: Tensor


class Table(NamedTuple):
    keys: Array
    values: Array


class Stacked(NamedTuple):
    """A tensor list whose items are the rows of one tensor."""

    rows: Tensor


class Reserved(NamedTuple):
    """A tensor list that nothing has been written to."""

    length: Size
    dtype: DType
    #: With -1 for a size that is not known.
    item_sizes: list[Size] | None


class Items(NamedTuple):
    """A tensor list as an ONNX sequence. Only this form can hold items of different shapes, and it is the slowest."""

    sequence: Tensor


TensorList: TypeAlias = Stacked | Reserved | Items
Lowered: TypeAlias = Tensor | Complex | Table | TensorList
