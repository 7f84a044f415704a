"""The axes of each checkpoint key, as symbols of the trace. A partitioned key has several variables.

An author may also split an embedding by hand: several variables are joined, and then looked up by id. When those shards
grow, each id must keep its row. So rows move from one variable to another, and the slots' rows too.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from tfckpt._edit.resize.axes.relations import Partitions, Shards, Sum
from tfckpt._edit.resize.axes.trace import GATHERS, Trace, in_gradient
from tfckpt._graph.graph import Node, ancestors
from tfckpt._graph.network import Network
from tfckpt._graph.ops import Trait, has, source_of, variable_behind
from tfckpt._graph.ops.symbols import Dim, Dims, known
from tfckpt._graph.storage import Slice
from tfckpt._graph.walks import reach
from tfckpt._storage.tensors.partitioned import region_of
from tfckpt._storage.tensors.regions import Shape

#: What embedding_lookup does to ids on their way to a table or to its partitions.
_ID_OPS = frozenset(
    {"Identity", "StopGradient", "Cast", "Reshape", "ConcatV2", "Concat", "DynamicPartition"}
    | {"FloorDiv", "Div", "FloorMod", "Mod", "Sub", "Select", "SelectV2"}
)


class VariablePart(NamedTuple):
    """A variable that holds a key, or a slice of one."""

    variable: Node
    slice: Slice | None


def _pieces(network: Network) -> dict[str, list[VariablePart]]:
    """A variable that no saver writes counts too, unless another has its key."""
    pieces: dict[str, list[VariablePart]] = {}
    for saved in network.saved:
        if saved.variable:
            pieces.setdefault(saved.key, []).append(VariablePart(saved.variable, saved.slice))
    listed = {piece.variable for group in pieces.values() for piece in group}
    for node in network.graph.nodes.values():
        stored = node.stored if has(node, Trait.VARIABLE) and node not in listed else None
        if stored and (stored.slice or stored.key not in pieces):
            pieces.setdefault(stored.key, []).append(VariablePart(node, stored.slice))
    return pieces


class Variables:
    """`axes[key]` are the whole tensor's dims, and `pieces[key]` the variables that hold it."""

    def __init__(self, network: Network, trace: Trace, shapes: Mapping[str, Shape]) -> None:
        """`shapes` are the checkpoint's. A key that has another shape in the graph gets no axes."""
        self.trace, self.pieces = trace, _pieces(network)
        self.axes: dict[str, Dims] = {}
        self.partitions: dict[tuple[Dim, ...], Partitions] = {}
        for key, pieces in self.pieces.items():
            shape = pieces[0].slice.full_shape if pieces[0].slice else shapes.get(key)
            if shape is None:  # the checkpoint lacks it
                dims = trace.held_by(pieces[0].variable)
            else:
                dims = self._bind(shape, pieces) if shape == shapes.get(key, shape) else None
            if dims is not None:
                self.axes[key] = dims
        self._rejoin()
        self._follow_lookups()
        _link_samplers(trace, {part.root: cut.total for cut in self.partitions.values() for part in cut.parts})

    def _bind(self, shape: Shape, pieces: list[VariablePart]) -> Dims | None:
        """None where the graph and the checkpoint disagree."""
        dims = tuple(map(Dim, shape))
        cuts: list[dict[tuple[int, int], Dim]] = [{} for _ in shape]
        for piece in pieces:
            own = self.trace.held_by(piece.variable)
            region = region_of(piece.slice.extents if piece.slice else ((0, -1),) * len(shape), shape)
            if own is None or len(own) != len(shape):
                return None
            for axis, span in enumerate(region):
                if not cuts[axis].setdefault(span, Dim(span[1] - span[0])).merge(own[axis]):
                    return None
        for dim, spans in zip(dims, cuts, strict=True):
            parts = tuple(spans[span] for span in sorted(spans))
            if sum(known(parts) or ()) != dim.size:
                for part in (dim, *parts):
                    part.pin(pieces[0].variable, "is one of several partitions that form no grid")
            elif len(parts) == 1:
                dim.merge(parts[0])
            else:
                new = Partitions(pieces[0].variable, dim, parts, ())
                self.partitions.setdefault(tuple(part.root for part in parts), new).total.merge(dim)
        return dims

    def _rejoin(self) -> None:
        """A concatenation of all the partitions is the variable's own axis."""
        self.partitions = {tuple(p.root for p in cut.parts): cut for cut in self.partitions.values()}
        kept = []
        for relation in self.trace.relations:
            cut = self.partitions.get(tuple(p.root for p in relation.parts)) if isinstance(relation, Sum) else None
            if not (cut and isinstance(relation, Sum) and cut.total.merge(relation.total)):
                kept.append(relation)
        self.trace.relations[:] = [*self.partitions.values(), *kept]

    def _follow_lookups(self) -> None:
        """embedding_lookup finds an id's partition by `id % count`, or from a constant number of rows."""
        cut_of = {part.root: cut for cut in self.partitions.values() for part in cut.parts}
        for node, dim, ids in self.trace.lookups:
            cut, chooser = cut_of.get(dim.root), ids.node
            if cut is None or node.op not in GATHERS or not variable_behind(node.inputs[0]):
                continue
            if chooser.op != "DynamicPartition":
                cut.total.pin(node, "picks from one partition by ids that tfckpt cannot follow")
                continue
            for step in ("DynamicPartition", "Cast"):
                if chooser.op == step and chooser.inputs:
                    chooser = chooser.inputs[-1].node
            if chooser.op in ("FloorMod", "Mod"):
                cut.dealt = True
            else:
                self._tie_row_count(chooser, cut)

    def _tie_row_count(self, chooser: Node, cut: Partitions) -> None:
        beside = (node for node in ancestors([chooser]) if node.name.startswith(f"{chooser.scope}/"))
        constants = (node.outputs[0] for node in beside if node.op == "Const")
        divided = [value for value in constants if any(use.slot == 0 and "Div" in use.node.op for use in value.uses)]
        cells = [cell for value in divided for cell in self.trace.symbolic(value).cells or ()]
        if len(cells) != 1 or not cut.total.merge(cells[0]):
            cut.total.pin(chooser, "sends ids to partitions in a way that tfckpt cannot follow")


def _link_samplers(trace: Trace, wholes: Mapping[Dim, Dim]) -> None:
    """Tie each sampler of NCE or sampled softmax to the tables of its size that it picks from.

    `wholes` maps a partition's rows to all rows.
    """
    for sampler, attribute, _, classes in trace.counts:
        if attribute == "range_max":
            carriers = reach([sampler], lambda step: [user for user in step.users if user.op in _ID_OPS])
            for node, rows, ids in trace.lookups:
                table = wholes.get(rows.root, rows)
                if node.op in GATHERS and ids.node in carriers and table.size == classes.size:
                    table.merge(classes)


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
