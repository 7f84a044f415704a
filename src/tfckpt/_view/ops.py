"""What the page knows of each op."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from tfckpt._graph.endpoints import small_constant
from tfckpt._graph.graph import Graph, attr, partial_shape
from tfckpt._proto import Message
from tfckpt._tensors import dtypes
from tfckpt._view.folding import stored_sources
from tfckpt._view.network import Network, Op

_LONGEST_TEXT, _MOST_ITEMS = 80, 8


def _clipped(text: str) -> str:
    return text if len(text) <= _LONGEST_TEXT else text[: _LONGEST_TEXT - 1] + "…"


def _item_text(kind: str, value: Any) -> str:
    if kind == "s":
        return str(value[: _LONGEST_TEXT * 4].decode("utf-8", "replace"))
    if kind == "type":
        return dtypes.from_enum(value).name
    if kind == "shape":
        shape = partial_shape(value)
        return "unknown" if shape is None else str(list(shape)).replace("None", "?")
    if kind == "tensor":
        return f"{_item_text('type', value.dtype)} {_item_text('shape', value.tensor_shape)}"
    return str(value.name) if kind == "func" else f"{value:.6g}" if kind == "f" else str(value)


def _attribute_text(value: Message) -> str:
    kind = value.WhichOneof("value")
    if kind != "list":
        return _clipped(_item_text(kind, getattr(value, kind))) if kind else ""
    for field, items in value.list.ListFields():
        texts = [_item_text(field.name, item) for item in items[:_MOST_ITEMS]]
        return _clipped(", ".join([*texts, "…"] if len(items) > _MOST_ITEMS else texts))
    return ""


def _constant_text(graph: Graph, name: str) -> str:
    value = attr(graph.nodes[name], "value")
    small = 0 <= math.prod(dim.size for dim in value.tensor.tensor_shape.dim) <= _MOST_ITEMS
    found = small_constant(graph, name) if small else None
    return _attribute_text(value) if found is None else _clipped(str(found))


def _attributes(graph: Graph, op: Op) -> dict[str, str]:
    if op.op == "Const":
        return {"value": _constant_text(graph, op.name)}
    node = graph.nodes[op.name]
    texts = {key: _attribute_text(node.attr[key]) for key in sorted(node.attr) if not key.startswith("_")}
    return {key: text for key, text in {**texts, "device": _clipped(node.device)}.items() if text}


def op_rows(network: Network, numbers: Mapping[str, int]) -> list[list[Any]]:
    """One row for each op, in the order that model.js unpacks. A variable's readings are looked through."""
    stored = stored_sources(network.ops)
    return [
        [
            op.name,
            op.op,
            [stored.get(source, source) for source, _ in op.inputs],
            op.shape(),
            _attributes(network.graph, op) if stored.get(number, number) == number else {},
            op.hidden,
            [numbers[key] for key in op.keys],
            op.mark,
        ]
        for number, op in enumerate(network.ops)
    ]
