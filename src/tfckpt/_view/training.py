"""The ops that are hidden until asked for, and what each is for."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping

from tfckpt._graph.anatomy import Anatomy
from tfckpt._graph.graph import VARIABLE_OPS
from tfckpt._graph.walks import reach

_INITIALIZER = re.compile(
    r"Assign(VariableOp)?|IsVariableInitialized|VarIsInitializedOp|InitializeTable\w*|LookupTableImport\w*|MakeIterator"
)
_PIPELINE = re.compile(r"Queue\w*|\w*Stage|\w+Dataset(V\d)?|IteratorToStringHandle")
_BACKWARD_SCOPE = re.compile(r"(?:^|/)gradients(?:_\d+)?/")


def _purpose(name: str, anatomy: Anatomy) -> str | None:
    op = anatomy.ops[name]
    if name in anatomy.saver:
        return "saver"
    if name in anatomy.training:
        return "optimizer"
    if name in anatomy.gradients or (anatomy.gradients and _BACKWARD_SCOPE.search(name)):
        return "gradients"
    if name not in anatomy.effects:
        return None
    if _INITIALIZER.fullmatch(op):
        return "initializers"
    return "summaries" if "Summary" in op else "pipeline" if _PIPELINE.fullmatch(op) else "upkeep"


def _is_leftover(name: str, anatomy: Anatomy) -> bool:
    """Whether an op that nothing reads is no result either."""
    flow = anatomy.flow
    # A cond or a loop also returns what its gradient would need.
    spare = flow.ops[name] == "Identity" and any(flow.ops[s].endswith(("If", "While")) for s in flow.sources(name))
    return spare or flow.depth[name] > 0 or not (name in anatomy.fed or name in anatomy.learned)


def hidden_ops(
    anatomy: Anatomy, ends: Collection[str], inputs: Collection[str], roles: Mapping[str, str]
) -> dict[str, str]:
    """`ends` are the outputs and losses, and `roles` is the role of each variable node."""
    flow = anatomy.flow
    needed = reach([*ends, *inputs, *anatomy.layers], lambda name: [] if name in inputs else flow.sources(name))
    hidden = {name: why for name in flow.ops if name not in needed and (why := _purpose(name, anatomy))}
    hidden |= {name: "optimizer" for name, role in roles.items() if role != "weight" and name not in needed}
    # What only hidden ops use is hidden with them, and so is what is computed from them alone.
    for name in reversed(flow.order):
        if name in needed or name in hidden or flow.ops[name] in VARIABLE_OPS:
            continue
        users = flow.consumers[name]
        if users and all(user in hidden for user in users):
            hidden[name] = next((hidden[user] for user in users if hidden[user] != "upkeep"), "upkeep")
        elif users and all(user in hidden or user in inputs for user in users):
            hidden[name] = "pipeline"
        elif not users and needed and _is_leftover(name, anatomy):
            hidden[name] = "upkeep"
    for name in flow.order:
        if name not in needed and name not in hidden and flow.ops[name] not in VARIABLE_OPS:
            sources = [source for source in flow.sources(name) if flow.ops[source] != "Const"]
            if sources and all(source in hidden for source in sources):
                hidden[name] = hidden[sources[0]]
    return hidden
