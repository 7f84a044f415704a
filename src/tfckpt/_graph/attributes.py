"""The kinds of attribute that Python has no type for.

| In the file | Decoded |
| --- | --- |
| int, float, bool | The same |
| string | `str`. Bytes that are not UTF-8 survive, and `_names.encode` gives them back |
| type | `DType` |
| shape | `ShapeAttr` |
| tensor | `Data` |
| function | `Function` |
| placeholder | `Template` |
| list | A `tuple` of these |
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from tfckpt._graph.shapes import PartialShape
from tfckpt._storage.tensors.data import Data

if TYPE_CHECKING:
    from tfckpt._graph.graph import Graph


class ShapeAttr(NamedTuple):
    dims: PartialShape | None


class Function(NamedTuple):
    name: str
    #: None where the model has no function of that name, which may then be an op's.
    body: Graph | None
    attrs: Mapping[str, Any] = {}


class Template(NamedTuple):
    """In a TensorFlow 1 function: whatever the caller gives as its own attribute of this name."""

    name: str


def is_small(item: Any, most: int) -> bool:
    """Whether an attribute is a tensor that can be read, and has at most so many elements."""
    return isinstance(item, Data) and item.size <= most and item.dtype.kind != "opaque"
