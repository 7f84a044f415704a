"""What the page knows of each op."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tfckpt._analysis.inputs_and_outputs import small_constant
from tfckpt._graph.attributes import Function, ShapeAttr
from tfckpt._graph.shapes import shape_text
from tfckpt._storage.tensors.data import Data
from tfckpt._storage.tensors.dtypes import DType
from tfckpt._view.ops import DrawnOp, Port
from tfckpt._view.redaction import Redactor
from tfckpt.errors import Error

_LONGEST_TEXT, _MOST_ITEMS = 80, 8
_LONGEST_PATH = 4096


def _clipped(text: str) -> str:
    return text if len(text) <= _LONGEST_TEXT else text[: _LONGEST_TEXT - 1] + "…"


def _text(item: Any) -> str:
    if isinstance(item, (DType, Function)):
        return item.name
    if isinstance(item, ShapeAttr):
        return "unknown" if item.dims is None else shape_text(item.dims)
    if isinstance(item, Data):
        return f"{item.dtype.name} {shape_text(item.shape)}"
    if isinstance(item, tuple):
        return ", ".join(map(_text, item[:_MOST_ITEMS])) + ", …" * (len(item) > _MOST_ITEMS)
    if isinstance(item, float):
        return f"{item:.7g}"
    return "" if item is None else str(item)


def _attribute(op: DrawnOp, name: str, redactor: Redactor) -> str:
    try:
        small = small_constant(op.node) if name == "value" else None
        text = _text(op.node.attrs.get(name)) if small is None else str(small)
        return _clipped(redactor.text(text[:_LONGEST_PATH]))
    except Error:
        return "(damaged)"


def _attributes(op: DrawnOp, redactor: Redactor) -> dict[str, str]:
    # The attribute T is the dtype, which the outputs show.
    shown = (name for name in op.node.attrs if name != "T" and not name.startswith("_"))
    names = ["value"] if op.op == "Const" else sorted(shown)
    texts = {name: _attribute(op, name, redactor) for name in names} | {"device": _clipped(op.node.device)}
    return {name: text for name, text in texts.items() if text}


def port_row(port: Port) -> int | list[int]:
    """Most ports are an op's first output, which goes by the op's number alone."""
    return [port.op.number, port.number] if port.number else port.op.number


def op_rows(ops: list[DrawnOp], numbers: Mapping[str, int], redactor: Redactor) -> list[list[Any]]:
    """One row for each op, in the order that model.js unpacks."""
    return [
        [
            op.name,
            op.op,
            [port_row(port) for port in (*op.inputs, op.again) if port],
            [[value.dtype.name if value.dtype else 0, value.shape] for value in op.node.outputs],
            _attributes(op, redactor),
            op.hidden,
            numbers[op.key] if op.key else -1,
            op.mark,
            int(op.enclosed),
        ]
        for op in ops
    ]
