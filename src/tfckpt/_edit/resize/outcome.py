"""What a traced resize means for the checkpoint's tensors, and what the user should be told about it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Set

from tfckpt import _names
from tfckpt._edit.resize.axes.cautions import Cautions
from tfckpt._edit.resize.axes.guesses import NUMBER
from tfckpt._edit.resize.axes.layout import AxisLayout
from tfckpt._edit.resize.axes.resizing import Resizing
from tfckpt._edit.resize.axes.trace import Caution, Trace, in_gradient
from tfckpt._edit.resize.axes.variables import TableShard
from tfckpt._edit.resize.by_roles import TensorPlan
from tfckpt._edit.resize.tensors import readers
from tfckpt._edit.resize.tracing import Tracing
from tfckpt._graph.graph import Node
from tfckpt._graph.ops.symbols import Dim
from tfckpt._graph.shapes import shape_text
from tfckpt._model.checkpoint import Change
from tfckpt._storage.tensors.partitioned import Partitioned

#: Words in the ops that handle a variable without being its layer.
_MACHINERY = ("Assign", "Save", "Apply", "Initialized", "Summary", "Shape", "L2Loss", "Square", "Copy")


def plans_of(tracing: Tracing, resizing: Resizing) -> dict[str, TensorPlan]:
    """What becomes of each tensor that changes. Those that the checkpoint lacks are among them."""
    trace, solution, plans = tracing.trace, tracing.solution, {}
    contracted = {dim for node, dims in trace.contractions if not in_gradient(node) for dim in dims}
    for key, dims in tracing.variables.axes.items():
        axes = {axis: layout for axis, dim in enumerate(dims) if (layout := solution.layout(dim)).changed}
        table = None
        if (shard := tracing.shards.get(key)) and (rows := _moved_rows(tracing, shard)):
            axes[shard.axis], table = rows, (shard.keys, shard.axis)
        if not axes:
            continue
        data, variable = tracing.draft.old.data.get(key), tracing.variables.pieces[key][0].variable
        parts = data.parts if isinstance(data, Partitioned) else ()
        inputs = frozenset(axis for axis, dim in enumerate(trace.held_by(variable) or ()) if dim in contracted)
        produced = {root for axis in axes.keys() - inputs for root in solution.ingredients(dims[axis])}
        plans[key] = TensorPlan(
            axes,
            reason="" if key in tracing.wanted else _reason(tracing, key, variable),
            pieces=[resizing.extents(key, part.extents) for part in parts],
            variable=variable,
            inputs=inputs,
            recurrent=frozenset(axis for axis in inputs if produced & solution.ingredients(dims[axis])),
            table=table,
        )
    return plans


def _reason(tracing: Tracing, key: str, variable: Node) -> str:
    if key in tracing.owners:
        return f"{'average' if tracing.draft.old.binding(key).role == 'average' else 'slot'} of {tracing.owners[key]}"
    nodes = [use.node for use in readers(variable)]
    nodes.sort(key=lambda node: (in_gradient(node), any(word in node.op for word in _MACHINERY)))
    return f"meets the axis at {nodes[0].name} ({nodes[0].op})" if nodes else "tied in the graph"


def _moved_rows(tracing: Tracing, shard: TableShard) -> AxisLayout | None:
    """The positions, in the old table, of a piece's new rows. None if those are its own, in their places."""
    solution, parts = tracing.solution, shard.relation.parts
    if not solution.keeps_ids(shard.relation) or not all(key in tracing.draft.old.data for key in shard.keys):
        return None
    whole, part, earlier = solution.layout(shard.relation.total), parts[shard.position], parts[: shard.position]
    start = sum(map(solution.size, earlier))
    in_place = start == sum(dim.size or 0 for dim in earlier)
    if in_place and (not solution.layout(part).grows or part is parts[-1]) and whole.index is None:
        return None
    return AxisLayout(whole.old, solution.size(part), whole.sources(start, start + solution.size(part)))


def notes_on(tracing: Tracing, plans: Mapping[str, TensorPlan], zeroed: Mapping[str, Set[int]]) -> list[Change]:
    """`zeroed` has, by key, the axes whose new entries are zero."""
    cautions = []
    with tracing.refusing():
        if tracing.wanted:
            cautions += Cautions(tracing.network, tracing.solution, _zeroed_roots(tracing, zeroed)).about_weights()
        if tracing.inputs:
            cautions += Cautions(tracing.network, tracing.trial, {}).about_inputs(tracing.colours(tracing.solution))
            told = {caution.node for caution in cautions}
            cautions += [caution for caution in tracing.guesses if caution.node not in told and caution.why != NUMBER]
    notes = [*_one_for_each_axis(cautions, tracing.trace), *_about_inputs(tracing, plans)]
    if moved := [key for key, plan in plans.items() if plan.table and key not in tracing.owners]:
        notes.append((moved[0], "is a piece of one table; rows move between the pieces, so that each id keeps its row"))
    return [Change("note", name, detail) for name, detail in dict.fromkeys(notes)]


def _zeroed_roots(tracing: Tracing, zeroed: Mapping[str, Set[int]]) -> dict[Node, set[Dim]]:
    """A variable that the checkpoint lacks has no values that could do harm."""
    roots = {}
    for key, pieces in tracing.variables.pieces.items():
        absent = key not in tracing.draft.old.data
        for variable, _ in pieces:
            dims = enumerate(tracing.trace.held_by(variable) or ())
            roots[variable] = {dim.root for axis, dim in dims if absent or axis in zeroed.get(key, ())}
    return roots


def _one_for_each_axis(cautions: list[Caution], trace: Trace) -> Iterator[tuple[str, str]]:
    """Where several nodes do the same to one axis, the last of them stands for all."""
    groups: dict[tuple[Dim, str], dict[str, None]] = {}
    for node, dim, why in sorted(cautions, key=lambda caution: trace.rank(caution.node)):
        groups.setdefault((dim.root, why), {})[node.name] = None
    for (_, why), (*others, last) in groups.items():
        yield last, f"{why} (likewise {_names.quoted(others)})" if others else why


def _about_inputs(tracing: Tracing, plans: Mapping[str, TensorPlan]) -> Iterator[tuple[str, str]]:
    for value, shape in tracing.inputs.items():
        if all(value is not changed for changed, _, _ in tracing.input_axes()) and shape == value.stated:
            yield value.node.name, f"already has shape {shape_text(shape)}"
    for node, length, rows in tracing.trace.limits:
        if tracing.trial.size(length) != tracing.solution.size(length):
            yield node.name, f"has a row for each step, so the length can be {tracing.solution.size(rows)} at most"
    own, axes = {dim.root for _, dim, _ in tracing.input_axes()}, tracing.variables.axes
    if repeaters := tracing.trace.repeaters:
        yield repeaters[0].name, "repeats the grey channel for each colour, so the weights after it stay as they are"
    colours, solution = tracing.colours(tracing.solution), tracing.solution
    for key, plan in plans.items():
        if tracing.wanted or key in tracing.owners or key not in axes:
            continue
        recoloured = tracing.recoloured.get(key)
        is_reshaped = recoloured is not None and recoloured.data.shape != tracing.draft.old.data[key].shape
        changed = [] if is_reshaped else [axes[key][axis] for axis in plan.axes]
        changed = [dim for dim in changed if not solution.follows_only(dim, colours)]
        if tracing.follows_batch(key):
            yield key, "has values for each example of the batch; those of new examples are only filled in"
        elif any(dim.root not in own for dim in changed):
            yield key, "has weights for each position of the input, so it needs training at the new size"
        elif any(solution.layout(dim).loses for dim in changed):
            yield key, "loses its weights for the entries of the input that are left out, so its result changes"
