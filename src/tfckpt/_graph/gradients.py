"""The backward pass. Only names set it apart: the gradient of `a/MatMul` is in `gradients/a/MatMul_grad`."""

from __future__ import annotations

import re
from typing import NamedTuple

from tfckpt._graph.graph import Graph, Node
from tfckpt._graph.ops import Trait, has, variable_behind
from tfckpt._graph.walks import reach

#: `tf.gradients` opens the scope `gradients`, and a tape `gradient_tape`. Each op's gradient has a scope in it.
_GRADIENT_NAME = re.compile(
    r"(?P<scope>(?:.*?/)??(?:gradients(?:_\d+)?|gradient_tape))/(?:(?P<of>.+?)_grad(?:_\d+)?/)?"
    r"|(?P<bare>.*?[^/])_grad(?:_\d+)?/"
)


class GradientName(NamedTuple):
    #: The scope of the whole backward pass, or "" where its author gave it another name.
    scope: str
    #: The name of the forward node, or "" for a node that belongs to the pass as a whole.
    of: str


def gradient_name(name: str) -> GradientName | None:
    """What a node's name says of the backward pass that it lies in, or None if it lies in none."""
    match = _GRADIENT_NAME.match(name) if "grad" in name else None
    return GradientName(match["scope"] or "", match["of"] or match["bare"] or "") if match else None


def backward_nodes(graph: Graph) -> set[Node]:
    """The backward passes, and all that is computed from them."""
    named = {node: name for node in graph.nodes.values() if "grad" in node.name and (name := gradient_name(node.name))}
    # A layer may be called `slope_grad`. A real backward pass starts from a tensor of ones, or feeds an optimizer.
    real = any(name.scope or node.op == "Fill" for node, name in named.items())
    if not real and not (named and any(has(node, Trait.OPTIMIZES) for node in graph.nodes.values())):
        return set()
    # The backward pass gives a TF2 loop empty lists to fill, and that loop is still a forward node.
    return reach(filter(_computes, named), lambda node: [user for user in node.users if not user.op.endswith("While")])


def _computes(node: Node) -> bool:
    if node.op == "Const" or has(node, Trait.VARIABLE | Trait.PLACEHOLDER):
        return False
    return not (node.op in ("Identity", "ReadVariableOp") and node.outputs and variable_behind(node.outputs[0]))
