"""Decoding a node's attributes, each when it is first asked for. `_graph/attributes.py` lists what they become."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from tfckpt import _names
from tfckpt._graph.attributes import Function, ShapeAttr, Template
from tfckpt._graph.graph import Graph
from tfckpt._graph.shapes import PartialShape
from tfckpt._lazy import on_demand
from tfckpt._storage.protobuf import Message
from tfckpt._storage.tensors import dtypes
from tfckpt._storage.tensors.constants import Constant


def partial_shape(proto: Message) -> PartialShape | None:
    if proto.unknown_rank:
        return None
    return tuple([size if (size := dim.size) >= 0 else None for dim in proto.dim])


def decode(value: Message, graph: Graph, owner: str) -> Any:
    """An AttrValue of the node called `owner`."""
    kind = value.WhichOneof("value")
    if kind == "list":
        return tuple(
            _item(field.name, item, graph, owner) for field, items in value.list.ListFields() for item in items
        )
    return None if kind is None else _item(kind, getattr(value, kind), graph, owner)


def _item(kind: str, item: Any, graph: Graph, owner: str) -> Any:
    if kind == "type":
        return dtypes.from_enum(item)
    if kind == "s":
        return _names.decode(item)
    if kind == "shape":
        return ShapeAttr(partial_shape(item))
    if kind == "tensor":
        return Constant(owner, item, graph.file)
    if kind == "func":
        return Function(item.name, graph.functions.get(item.name), Attributes(item.attr, {}, graph, owner))
    return Template(item) if kind == "placeholder" else item


class Attributes(Mapping[str, Any]):
    def __init__(self, stated: Mapping[str, Message], defaults: Mapping[str, Any], graph: Graph, owner: str) -> None:
        #: The messages of the attributes that the file states.
        self.stated = stated
        self._defaults, self._graph, self._owner = defaults, graph, owner
        self._decoded: dict[str, Any] = {}

    def get(self, name: str, default: Any = None) -> Any:
        if name not in self._decoded:
            if name not in self.stated:  # indexing a message's map would add the attribute to it
                return self._defaults.get(name, default)
            self._decoded[name] = decode(self.stated[name], self._graph, self._owner)
        return self._decoded[name]

    def __getitem__(self, name: str) -> Any:
        if name not in self:
            raise KeyError(name)
        return self.get(name)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and (name in self.stated or name in self._defaults)

    def __iter__(self) -> Iterator[str]:
        return iter(sorted({*self.stated, *self._defaults}))

    def __len__(self) -> int:
        return len({*self.stated, *self._defaults})

    @on_demand
    def may_hold_functions(self) -> list[str]:
        """Their names, found without decoding the others. Every copy of the node asks for them."""
        names = {name for name, value in self.stated.items() if value.HasField("func") or value.list.func}
        return sorted(names.union(name for name, item in self._defaults.items() if isinstance(item, tuple)))
