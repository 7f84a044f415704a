"""Arithmetic that PyTorch has a function for."""

from __future__ import annotations

from tfckpt._graph.graph import Node, Value
from tfckpt._graph.patterns import Matcher, Name, op
from tfckpt._translate.torch.idioms.peephole import Peephole, idiom

_MATCHER, _X = Matcher(through=lambda value: value), Name()


@idiom("Mul")
def _silu(graph: Peephole, node: Node, *_: Value) -> Value | None:
    found = _MATCHER.match(_X * op("Sigmoid", _X), node.outputs[0])
    return graph.instead("Silu", found[_X]) if found else None
