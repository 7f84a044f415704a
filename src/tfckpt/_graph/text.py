"""A graph as a few lines of text, for tests and for debugging.

    graph(x: float32[?,3], flag: bool[]):
      w = Const(float32[3,4])
      y = MatMul(x, w, transpose_b=True)
      parts = Split(1, y, num_split=2) after w
      chosen = If(flag, parts:1)
        then_branch(a: float32):
          return a
        else_branch(a: float32):
          half = Mul(a, 0.5)
          return half
      return chosen

Small constants stand where they are used. An attribute is left out if it has its default, or follows from the inputs.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from tfckpt._graph.attributes import Function, ShapeAttr, is_small
from tfckpt._graph.graph import ARGUMENT, Graph, Node, Value
from tfckpt._graph.ops.signatures import signature_of
from tfckpt._graph.shapes import PartialShape, shape_text
from tfckpt._storage.tensors.data import Data
from tfckpt._storage.tensors.dtypes import DType

_MOST_ELEMENTS = 8
#: Plain numbers have these types. Any other is written out, as in `int64(3)`.
_PLAIN_TYPES = ("float32", "int32", "bool", "string")
#: Attributes that repeat what the outputs or the bodies say.
_REDUNDANT = ("Tout", "output_shapes", "_output_shapes")


def _name(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z_][\w./]*", name, re.ASCII) else ascii(name)


def _type(dtype: DType | None, shape: PartialShape | None) -> str:
    name = dtype.name if dtype else "unknown"
    return name if shape is None else name + shape_text(shape).replace(" ", "")


def _elements(array: Any) -> str:
    if not getattr(array, "ndim", 0):
        return str(array)
    return f"[{', '.join(map(_elements, array))}]"


def _literal(item: Any) -> str:
    if is_small(item, _MOST_ELEMENTS) and item.size:
        elements = _elements(item.load()[()])
        return elements if item.dtype.name in _PLAIN_TYPES else f"{item.dtype.name}({elements})"
    if isinstance(item, Data):
        return _type(item.dtype, item.shape)
    if isinstance(item, DType | Function):
        return _name(item.name)
    if isinstance(item, ShapeAttr):
        return shape_text(item.dims, "[...]").replace(" ", "")
    if type(item) is tuple:
        return f"({', '.join(map(_literal, item))})"
    return f"{item:.7}" if isinstance(item, float) else ascii(item)


def _is_inline(node: Node) -> bool:
    is_plain = node.op == "Const" and not (node.after or node.followers or node.stored)
    return is_plain and is_small(node.attrs.get("value"), _MOST_ELEMENTS) and node.outputs[0].is_used


def _operand(value: Value) -> str:
    if _is_inline(value.node):
        return _literal(value.node.attrs["value"])
    return _name(value.node.name) + (f":{value.number}" if value.number else "")


def _attributes(node: Node) -> Iterator[str]:
    if node.op == "Const":
        yield _literal(node.attrs.get("value"))
        return
    hidden, defaults = {*_REDUNDANT, *(name for name, _ in _bodies(node))}, {}
    if signature := signature_of(node.op):
        defaults = dict(signature.defaults)
        hidden.update(str(name) for argument in signature.inputs for name in (argument.type, argument.number))
    for name, item in sorted(node.attrs.items()):
        if name not in hidden and not (name in defaults and _literal(defaults[name]) == _literal(item)):
            yield f"{_name(name)}={_literal(item)}"


def _bodies(node: Node) -> Iterator[tuple[str, Graph]]:
    if node.op in node.graph.functions:
        yield "function", node.graph.functions[node.op]
    for name, item in node.attrs.items():
        for part in item if type(item) is tuple else [item]:
            if isinstance(part, Function) and part.body is not None:
                yield name, part.body


def _line(node: Node, shapes: bool) -> str:
    line = _name(node.name)
    if node.outputs and node.op != "Const" and (shapes or signature_of(node.op) is None):
        line += ": " + ", ".join(_type(value.dtype, value.shape if shapes else None) for value in node.outputs)
    line += f" = {_name(node.op)}({', '.join([*map(_operand, node.inputs), *_attributes(node)])})"
    if node.stored:
        line += f" stored {node.stored.key!a}"
    if node.after:
        line += " after " + ", ".join(_name(earlier.name) for earlier in node.after)
    return line


def _lines(title: str, graph: Graph, indent: str, shapes: bool, printed: set[Graph]) -> Iterator[str]:
    if graph in printed:  # a function may be called many times, or call itself
        yield f"{indent}{_name(title)}: {_name(graph.name)}, as above"
        return
    printed.add(graph)
    arguments = (f"{_operand(value)}: {_type(value.dtype, value.shape)}" for value in graph.arguments)
    yield f"{indent}{_name(title)}({', '.join(arguments)}):"
    for node in graph.order:
        if node.op != ARGUMENT and not _is_inline(node):
            yield f"{indent}  {_line(node, shapes)}"
            for attribute, body in _bodies(node):
                yield from _lines(attribute, body, indent + "    ", shapes, printed)
    if graph.effects:
        yield f"{indent}  run {', '.join(_name(node.name) for node in graph.effects)}"
    if graph.results:
        yield f"{indent}  return {', '.join(map(_operand, graph.results))}"


def graph_text(graph: Graph, shapes: bool = False) -> str:
    """With `shapes`, each node has the types and shapes of its outputs, as in `y: float32[?,4] = ...`."""
    return "\n".join(_lines("graph", graph, "", shapes, set()))
