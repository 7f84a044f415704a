"""An embedding that its author split by hand: several variables are joined, and then looked up by id.

When the pieces grow, each id must keep its row. So rows move from one variable to another, and the slots' rows too.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from tfckpt._edit.resize.axes.relations import Partitions, Shards, Sum
from tfckpt._edit.resize.axes.trace import GATHERS, Trace, in_gradient
from tfckpt._edit.resize.axes.variables import Variables
from tfckpt._graph.graph import Node
from tfckpt._graph.ops import source_of, variable_behind


class TableShard(NamedTuple):
    """A key is number `position` of `keys`, which make one table when they are joined along `axis`."""

    relation: Shards
    keys: tuple[str, ...]
    position: int
    axis: int


def find_shards(trace: Trace, variables: Variables, owners: Mapping[str, str]) -> dict[str, TableShard]:
    """`owners` has the variable of each slot and average. The concatenations' relations become `Shards`."""
    gathers = [node for node, _, _ in trace.lookups if node.op in GATHERS and not in_gradient(node)]
    tables = {source_of(node.inputs[0]).node for node in gathers}
    looked_up = {dim.root for node, dim, _ in trace.lookups if node in gathers}
    found: dict[str, TableShard] = {}
    for number, relation in enumerate(trace.relations):
        joins = isinstance(relation, Sum) and not isinstance(relation, Partitions) and relation.node in tables
        if isinstance(relation, Sum) and joins and relation.total.root in looked_up:
            shards = Shards(relation.node, relation.total, relation.parts, relation.free)
            if members := _members(shards, variables, owners):
                trace.relations[number] = shards
                found |= members
    return found


def _members(relation: Shards, variables: Variables, owners: Mapping[str, str]) -> dict[str, TableShard]:
    """Nothing, unless every tensor that has a piece's axis has a counterpart in each of the other pieces."""
    key_of: dict[Node | None, str] = {own[0].variable: key for key, own in variables.pieces.items() if len(own) == 1}
    joined = relation.node.inputs[:-1] if relation.node.op == "ConcatV2" else relation.node.inputs[1:]
    keys = tuple(key_of.get(variable_behind(value), "") for value in joined)
    roots = [part.root for part in relation.parts]
    if len(set(keys)) != len(roots) or not all(key in variables.axes for key in keys):
        return {}
    axis = next((axis for axis, dim in enumerate(variables.axes[keys[0]]) if dim.root is roots[0]), 0)
    # A slot's key holds its variable's, as in `a/Adam` and `b/Adam`.
    groups = [keys]
    for slot in sorted(key for key, owner in owners.items() if owner == keys[0]):
        prefix, _, suffix = slot.partition(keys[0])
        groups.append(tuple(prefix + key + suffix for key in keys))
    members = {key: TableShard(relation, group, place, axis) for group in groups for place, key in enumerate(group)}
    having = {key for key, dims in variables.axes.items() if any(dim.root in roots for dim in dims)}
    used_alone = any(dim.root in roots for _, dims in variables.trace.contractions for dim in dims)
    used_alone |= any(dim.root in roots and not in_gradient(node) for node, dim, _ in variables.trace.lookups)
    return members if having == members.keys() and not used_alone else {}
