"""TensorFlow's values that are not one tensor."""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

from tfckpt._lazy import Array
from tfckpt._storage.tensors.dtypes import DType
from tfckpt._translate.primitives.operand import Operand, Size


class Complex(NamedTuple):
    """The primitives have no arithmetic on complex numbers, so the two parts are kept apart."""

    real: Operand
    imaginary: Operand


class LookupTable(NamedTuple):
    keys: Array
    values: Array


class Stacked(NamedTuple):
    """A tensor list whose items are the rows of one tensor."""

    rows: Operand


class Reserved(NamedTuple):
    """A tensor list that nothing has been written to."""

    length: Size
    dtype: DType
    #: With -1 for a size that is not known.
    item_sizes: list[Size] | None


class Items(NamedTuple):
    """A tensor list as a sequence. Only this form can hold items of different shapes, and it is the slowest."""

    sequence: Operand


TensorList: TypeAlias = Stacked | Reserved | Items
Lowered: TypeAlias = Operand | Complex | LookupTable | TensorList
