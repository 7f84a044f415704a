"""The axes of each checkpoint key, as symbols of the trace. A partitioned key has several variables."""

from __future__ import annotations

from collections.abc import Mapping

from tfckpt._graph.axes.dims import Dim, Dims, known
from tfckpt._graph.axes.op import Trace
from tfckpt._graph.axes.relations import Partitions, Sum
from tfckpt._graph.axes.samplers import link_samplers
from tfckpt._graph.graph import Graph, Port
from tfckpt._graph.saver import Saved, saved_tensors, unsaved_variables, variable_behind
from tfckpt._tensors.partitioned import region_of
from tfckpt._tensors.regions import Shape

_GATHERS = ("Gather", "GatherV2", "ResourceGather")


def held_shape(trace: Trace, variable: str) -> Dims | None:
    value = trace.values.get(Port(variable, 0))
    return value.store.shapes.get(0) if value and value.store else None


class Variables:
    """`axes[key]` are the whole tensor's dims, and `pieces[key]` the variables that hold it."""

    def __init__(self, trace: Trace, shapes: Mapping[str, Shape]) -> None:
        self.trace = trace
        self.axes: dict[str, Dims] = {}
        self.pieces: dict[str, list[Saved]] = {}
        self.partitions: dict[tuple[Dim, ...], Partitions] = {}
        saved = saved_tensors(trace.graph)
        for piece in [*saved, *unsaved_variables(trace.graph, {piece.variable for piece in saved})]:
            if piece.variable and (piece.op or piece.key not in self.pieces or piece.slice):
                self.pieces.setdefault(piece.key, []).append(piece)
        for key, pieces in self.pieces.items():
            shape = pieces[0].slice.full_shape if pieces[0].slice else shapes.get(key)
            if shape is None and (own := held_shape(trace, pieces[0].variable or "")) is not None:
                self.axes[key] = own  # a variable that the checkpoint lacks
            if (
                shape is not None
                and shape == shapes.get(key, shape)
                and (dims := self._bind(shape, pieces)) is not None
            ):
                self.axes[key] = dims
        self._rejoin()
        self._follow_lookups(trace.graph)
        link_samplers(trace, {part.root: cut.total for cut in self.partitions.values() for part in cut.parts})

    def _bind(self, shape: Shape, pieces: list[Saved]) -> Dims | None:
        """None where the graph and the checkpoint disagree."""
        dims = tuple(map(Dim, shape))
        cuts: list[dict[tuple[int, int], Dim]] = [{} for _ in shape]
        for piece in pieces:
            own = held_shape(self.trace, piece.variable or "")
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
                    part.pin(pieces[0].variable or "", "is one of several partitions that form no grid")
            elif len(parts) == 1:
                dim.merge(parts[0])
            else:
                new = Partitions(pieces[0].variable or "", dim, parts, ())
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

    def _follow_lookups(self, graph: Graph) -> None:
        """embedding_lookup finds an id's partition by `id % count`, or from a constant number of rows."""
        cut_of = {part.root: cut for cut in self.partitions.values() for part in cut.parts}
        for name, dim in self.trace.lookups:
            inputs, cut = graph.inputs(name), cut_of.get(dim.root)
            if cut is None or graph.op(name) not in _GATHERS or not variable_behind(graph, inputs[0].node):
                continue
            chooser = inputs[1].node
            if graph.op(chooser) != "DynamicPartition":
                cut.total.pin(name, "picks from one partition by ids that tfckpt cannot follow")
                continue
            for step in ("DynamicPartition", "Cast"):
                if graph.op(chooser) == step and graph.inputs(chooser):
                    chooser = graph.inputs(chooser)[-1].node
            if graph.op(chooser) in ("FloorMod", "Mod"):
                cut.dealt = True
            else:
                self._tie_row_count(graph, chooser, cut)

    def _tie_row_count(self, graph: Graph, chooser: str, cut: Partitions) -> None:
        scope = chooser.rpartition("/")[0] + "/"
        constants = [n for n in graph.ancestors([chooser]) if n.startswith(scope) and graph.op(n) == "Const"]
        divided = [n for n in constants if any(u.slot == 0 and "Div" in graph.op(u.node) for u in graph.uses[n])]
        cells = [cell for name in divided for cell in self.trace.values[Port(name, 0)].cells or ()]
        if len(cells) != 1 or not cut.total.merge(cells[0]):
            cut.total.pin(chooser, "sends ids to partitions in a way that tfckpt cannot follow")
