"""What is known about each op. An op is described once, in the file of its family."""

from __future__ import annotations

from collections.abc import Container
from functools import cache

from tfckpt._graph.graph import Node, Value
from tfckpt._graph.ops import (  # noqa: F401 - importing a family describes its ops
    arithmetic,
    control,
    convolution,
    images,
    indexing,
    layers,
    lists,
    matrices,
    nn,
    pieces,
    pipelines,
    reductions,
    shaping,
    slices,
    state,
)
from tfckpt._graph.ops.description import DESCRIPTIONS, OpDescription, Trait
from tfckpt._graph.ops.rule import Rule

__all__ = ["Trait", "description_of", "has", "ops_with", "rule_of", "source_of", "variable_behind"]

_TOWARDS_VARIABLE = Trait.READS | Trait.ROUTES


def description_of(op: str) -> OpDescription | None:
    return DESCRIPTIONS.get(op)


def rule_of(node: Node) -> Rule | None:
    """The node's axis rule. In TensorFlow 1, a function's name may serve as an op."""
    if node.op in node.graph.functions:
        return control.call
    description = DESCRIPTIONS.get(node.op)
    return description.axes if description else None


@cache
def ops_with(traits: Trait) -> frozenset[str]:
    """The ops that have any of the traits."""
    wanted = {own for own in {description.traits for description in DESCRIPTIONS.values()} if own & traits}
    return frozenset(op for op, description in DESCRIPTIONS.items() if description.traits in wanted)


def has(node: Node, traits: Trait) -> bool:
    """Whether the node's op has any of the traits."""
    return node.op in ops_with(traits)


def source_of(value: Value, also: Container[str] = ()) -> Value:
    """Where a value comes from, looking back through ops that only hand it on, and input 0 of the ops `also`."""
    passing, seen = ops_with(Trait.PASSES), set()
    while value not in seen:  # a damaged graph may loop
        seen.add(value)
        node = value.node
        if node.op in passing and value.number < len(node.inputs):
            value = node.inputs[value.number]
        elif node.op in also and node.inputs:
            value = node.inputs[0]
    return value


def variable_behind(value: Value) -> Node | None:
    """The variable that a value is the handle or the contents of, within the value's own graph."""
    node = source_of(value, ops_with(_TOWARDS_VARIABLE)).node
    return node if has(node, Trait.VARIABLE) else None
