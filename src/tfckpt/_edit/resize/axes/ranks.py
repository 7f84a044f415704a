"""Letting an axis be followed after a Keras layer whose code is unknown.

An .h5 file does not say how many axes such a layer's output has. If everything after it works on the last axis
alone, as a head of Dense layers does, the number makes no difference.
"""

from __future__ import annotations

from tfckpt._graph.graph import OPAQUE, Graph, Node, Value
from tfckpt._graph.ops import Trait, has
from tfckpt._graph.walks import reach

_ON_THE_LAST_AXIS = ("BatchMatMulV2", "BiasAdd", "Softmax", "LogSoftmax", "Cast")


def assume_harmless_ranks(graph: Graph) -> None:
    """State that each such output is a matrix."""
    for node in graph.nodes.values():
        for value in node.outputs if node.op.startswith(OPAQUE) else ():
            if value.stated is None and all(map(_ignores_rank, _users(reach([value], _onward)))):
                value.stated = (None, None)


def _users(values: set[Value] | list[Value]) -> list[Node]:
    return [use.node for value in values for use in value.uses if not use.node.op.startswith(OPAQUE)]


def _onward(value: Value) -> list[Value]:
    """The outputs whose rank is unknown because this value's is."""
    return [output for user in _users([value]) for output in user.outputs if output.shape is None]


def _ignores_rank(node: Node) -> bool:
    return node.op in _ON_THE_LAST_AXIS or has(node, Trait.PASSES | Trait.ELEMENTWISE)
