"""Encoding attributes: the reverse of `_readers/tensorflow/attributes.py`."""

from __future__ import annotations

from collections.abc import Callable
from numbers import Integral, Real
from operator import attrgetter
from typing import Any

from tfckpt import _names
from tfckpt._graph.attributes import Function, ShapeAttr, Template
from tfckpt._graph.shapes import PartialShape
from tfckpt._storage import protobuf
from tfckpt._storage.protobuf import Message
from tfckpt._storage.tensors import constants
from tfckpt._storage.tensors.data import Data
from tfckpt._storage.tensors.dtypes import DType


def set_partial_shape(proto: Message, shape: PartialShape | None) -> None:
    """Overwrite a TensorShapeProto."""
    constants.set_shape(proto, tuple(-1 if size is None else size for size in shape or ()))
    proto.unknown_rank = shape is None


def listed_shapes(holder: Message, attribute: str = "_output_shapes") -> Message:
    """The shapes in an attribute, to change in place. Indexing the message's map would add the attribute to it."""
    return holder.attr[attribute].list.shape if attribute in holder.attr else []


def _field(item: Any, name_of: Callable[[Function], str]) -> tuple[str, Any]:
    """The field of an AttrValue that holds such an item, and what to put in it."""
    if isinstance(item, DType):
        return "type", item.enum
    if isinstance(item, (str, bytes)):
        return "s", _names.encode(item) if isinstance(item, str) else item
    if isinstance(item, Template):
        return "placeholder", item.name
    if isinstance(item, ShapeAttr):
        shape = protobuf.new("TensorShapeProto")
        set_partial_shape(shape, item.dims)
        return "shape", shape
    if isinstance(item, constants.Constant):
        return "tensor", item.proto()
    if isinstance(item, Data):
        return "tensor", constants.from_array(item.load(), item.dtype)
    if isinstance(item, Function):
        attrs = {name: encode(inner, name_of) for name, inner in item.attrs.items()}
        return "func", protobuf.new("NameAttrList", name=name_of(item), attr=attrs)
    if isinstance(item, Integral) and not isinstance(item, bool):
        return "i", int(item)
    if isinstance(item, Real) and not isinstance(item, bool):
        return "f", float(item)
    return "b", bool(item)


def encode(item: Any, name_of: Callable[[Function], str] = attrgetter("name")) -> Message:
    """An AttrValue. `name_of` gives the name under which a function is written."""
    value = protobuf.new("AttrValue")
    if type(item) in (tuple, list):
        value.list.SetInParent()
        for field, content in (_field(part, name_of) for part in item if part is not None):
            getattr(value.list, field).append(content)
    elif item is not None:
        field, content = _field(item, name_of)
        value.CopyFrom(protobuf.new("AttrValue", **{field: content}))
    return value
