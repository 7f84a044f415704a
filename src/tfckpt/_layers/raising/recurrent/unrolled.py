"""Fused nodes in place of a cell whose steps were written out one after another.

A run of steps is one node, unless a step's input needs an earlier step's result, or the states between steps are used.
Then each step may be a node of its own. A cell is fused in all its steps or in none, so that its weights stay shared.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TypeAlias

from tfckpt._graph.graph import Graph, Node, Value, rank_of
from tfckpt._graph.ops.build import Builder
from tfckpt._graph.ops.inference import infer_shapes
from tfckpt._graph.passes.bodies import IF_OPS, is_well_formed
from tfckpt._graph.passes.prune import without_unused
from tfckpt._graph.rewrite import Rewriter, rewrite, with_bodies
from tfckpt._graph.walks import grouped_by, reach, sources_first
from tfckpt._layers.raising.layer_ops import is_float32
from tfckpt._layers.raising.recurrent.first_steps import with_first_steps
from tfckpt._layers.raising.recurrent.fused import CellWeights, NoFit, add_fused, cell_identity
from tfckpt._layers.raising.recurrent.runs import Run, runs_among
from tfckpt._layers.raising.recurrent.shortcuts import with_states_apart, without_shortcuts
from tfckpt._layers.raising.recurrent.stacks import with_whole_sequences
from tfckpt._layers.recognise import Layer, cells_in
from tfckpt._layers.recognise.weights import Weights

_Part: TypeAlias = Node | Run


def _is_one_row(value: Value) -> bool:
    return (value.shape or ())[:1] == (1,)


def _identity(layer: Layer) -> object:
    """The same for the steps of one cell. None for a step that no fused node computes."""
    cell = layer.cell
    if cell is None or cell.input is None or not cell.plain or cell.clip or not is_float32(layer.output):
        return None
    sides = [cell.input, *cell.states]
    is_broadcast = _is_one_row(cell.input) and not _is_one_row(layer.output)
    if rank_of(layer.output) != 2 or is_broadcast or any(rank_of(value) not in (None, 2) for value in sides):
        return None
    try:
        return cell_identity(layer)
    except NoFit:
        return None


class _Schedule:
    """The nodes that stay and the runs, each after all that it needs."""

    def __init__(self, graph: Graph, runs: Iterable[Run]) -> None:
        self.graph = graph
        self.givers = {value: run for run in runs for value in (*run.at_step, *run.at_end)}

    def _parts(self, values: Iterable[Value]) -> list[_Part]:
        return [self.givers.get(value, value.node) for value in values]

    def sources(self, part: _Part) -> list[_Part]:
        own = self._parts(part.needs) if isinstance(part, Run) else [*self._parts(part.inputs), *part.after]
        return own[::-1]

    def needs_itself(self, run: Run) -> bool:
        return len(run.steps) > 1 and run in reach(self.sources(run), self.sources)

    def order(self) -> list[_Part]:
        graph = self.graph
        return list(sources_first([*self._parts([*graph.arguments, *graph.results]), *graph.effects], self.sources))


def _one_by_one(runs: Iterable[Run]) -> list[Run]:
    return [Run([step]) for run in runs for step in run.steps]


def _schedule(graph: Graph, cells: dict[object, list[Run]], single_steps: bool) -> list[_Part]:
    """It leaves in `cells` those that can be fused."""
    while True:
        schedule = _Schedule(graph, (run for runs in cells.values() for run in runs))
        looping = ((key, run) for key, runs in cells.items() for run in runs if schedule.needs_itself(run))
        key, run = next(looping, (None, None))
        if run is not None:
            cells[key] = [*(other for other in cells[key] if other is not run), *_one_by_one([run])]
            continue
        order, before = schedule.order(), dict(cells)
        staying = set(order)
        for key, runs in before.items():
            are_single = all(len(run.steps) == 1 for run in runs)
            if all(weight.weight.node not in staying for weight in runs[0].steps[0].weights):
                if are_single and not single_steps:
                    del cells[key]
            elif are_single:
                del cells[key]
            else:
                cells[key] = _one_by_one(runs)
        if cells == before:
            return order


def _write(rewriter: Rewriter, run: Run, weights: CellWeights, known: Weights) -> None:
    first = run.steps[0].node
    build = Builder(rewriter.new, first.scope, first.origin)
    starts = zip("hc", run.cells[0].states, strict=False)
    optional = {name: rewriter[start] for name, start in starts if known.filling(start) != 0}
    for name, start in optional.items():
        if _is_one_row(start) and not _is_one_row(run.inputs[0]):
            sizes = build.vector([build.size(rewriter[run.inputs[0]], 0), run.cells[0].units])
            optional[name] = build.op("BroadcastTo", start, sizes)
    if run.has_lengths:
        optional["lengths"] = rewriter[run.tests[0].source]
    elif run.tests:
        mask = build.op("Pack", [rewriter[test.source] for test in run.tests])
        optional["mask"] = build.op("Squeeze", mask, squeeze_dims=[2]) if rank_of(mask) == 3 else mask
    x = build.op("Pack", [rewriter[value] for value in run.inputs])
    every, *lasts = add_fused(build, weights.of(run.steps[0]), x, optional).outputs
    rows = list(build.node("Unpack", every, num=len(run.steps)).outputs)
    rewriter.values.update({value: rows[step] for value, step in run.at_step.items()})
    rewriter.values.update({v: lasts[place] for v, place in run.at_end.items() if v not in run.at_step})


def _in_one_graph(graph: Graph, single_steps: bool, shared: CellWeights | None) -> Graph:
    flat = graph
    if any(node.op in IF_OPS for node in graph.nodes.values()):
        flat = without_shortcuts(graph)
        infer_shapes(flat)
    flat = with_states_apart(flat)
    kernels = [node.outputs[0] for node in flat.nodes.values() if node.op == "Const" and rank_of(node.outputs[0]) == 2]
    if not any(single_steps or len(kernel.uses) > 1 for kernel in kernels):
        return graph
    known = Weights(flat)
    steps: dict[object, list[Layer]] = grouped_by(cells_in(known), _identity)
    cells = {key: runs_among(with_first_steps(own, known), known) for key, own in steps.items() if key is not None}
    order: Sequence[_Part] = _schedule(flat, cells, single_steps) if cells else ()
    if not cells:
        return graph
    rewriter = Rewriter(flat)
    weights = CellWeights(rewriter.new, shared)
    for part in order:
        if isinstance(part, Run):
            _write(rewriter, part, weights, known)
        else:
            rewriter.copy(part)
    return with_whole_sequences(without_unused(rewriter.finish()))


def fuse_unrolled(graph: Graph, single_steps: bool, shared: CellWeights | None = None) -> Graph:
    """Without `single_steps`, a cell that has no run of several steps stays as it is."""
    shared = shared or CellWeights(graph)
    graph = _in_one_graph(graph, single_steps, shared)

    def visit(rewriter: Rewriter, node: Node) -> bool:
        if is_well_formed(node):
            rewriter.copy(node, attrs=with_bodies(node, lambda _, body: fuse_unrolled(body, single_steps, shared)))
        return is_well_formed(node)

    return rewrite(graph, visit) if any(map(is_well_formed, graph.nodes.values())) else graph
