"""The nodes that are hidden until asked for, and what each is for."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping

from tfckpt._analysis.parts import Parts, producers
from tfckpt._graph.gradients import gradient_name
from tfckpt._graph.graph import Node
from tfckpt._graph.ops import Trait, has
from tfckpt._graph.passes.bodies import CONTROL_FLOW_OPS
from tfckpt._graph.walks import reach

_INITIALIZER = re.compile(
    r"Assign(VariableOp)?|IsVariableInitialized|VarIsInitializedOp|InitializeTable\w*|LookupTableImport\w*|MakeIterator"
)
_PIPELINE = re.compile(r"Queue\w*|\w*Stage|\w+Dataset(V\d)?|IteratorToStringHandle")


def _purpose(node: Node, parts: Parts) -> str | None:
    if node in parts.saver:
        return "saver"
    if node in parts.training:
        return "optimizer"
    if node in parts.gradients or (parts.gradients and gradient_name(node.name)):
        return "gradients"
    if node not in parts.effects:
        return None
    if _INITIALIZER.fullmatch(node.op):
        return "initializers"
    if "Summary" in node.op:
        return "summaries"
    return "pipeline" if _PIPELINE.fullmatch(node.op) else "upkeep"


def _is_leftover(node: Node, parts: Parts) -> bool:
    """Whether a node that nothing reads is no result either."""
    # A cond or a loop also returns what its gradient would need.
    spare = node.op == "Identity" and any(source.op in CONTROL_FLOW_OPS for source in producers(node))
    return spare or parts.depth[node] > 0 or not (node in parts.fed or node in parts.learned)


def hidden_nodes(
    parts: Parts, ends: Collection[Node], inputs: Collection[Node], roles: Mapping[Node, str]
) -> dict[Node, str]:
    """`ends` are the inputs, outputs and losses, and `roles` is the role of each variable."""
    needed = reach([*ends, *parts.layers], lambda node: [] if node in inputs else producers(node))
    hidden = {node: why for node in parts.nodes if node not in needed and (why := _purpose(node, parts))}
    hidden |= {node: "optimizer" for node, role in roles.items() if role != "weight" and node not in needed}
    decided = needed | hidden.keys()
    undecided = [node for node in parts.graph.order if node not in decided and not has(node, Trait.VARIABLE)]
    # What only hidden nodes use is hidden with them, and so is what is computed from them alone.
    for node in reversed(undecided):
        users = parts.users[node]
        if users and all(user in hidden for user in users):
            hidden[node] = next((hidden[user] for user in users if hidden[user] != "upkeep"), "upkeep")
        elif users and all(user in hidden or user in inputs for user in users):
            hidden[node] = "pipeline"
        elif not users and needed and _is_leftover(node, parts):
            hidden[node] = "upkeep"
    for node in undecided:
        sources = [source for source in producers(node) if source.op != "Const"]
        if node not in hidden and sources and all(source in hidden for source in sources):
            hidden[node] = hidden[sources[0]]
    return hidden
