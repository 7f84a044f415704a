"""Which tensors follow a resize, and how: traced through the graph, or by their roles where there is none."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

from tfckpt import _names
from tfckpt._edit.draft import VARIABLES_ONLY, Draft
from tfckpt._edit.initial import readers
from tfckpt._graph.axes.dims import Pin, Value
from tfckpt._graph.axes.folded import in_gradient
from tfckpt._graph.axes.layout import Layout, balanced
from tfckpt._graph.axes.patch import Patch, new_extents
from tfckpt._graph.axes.solver import BlockedError, Solution
from tfckpt._graph.axes.tracer import trace_graph
from tfckpt._graph.axes.variables import Variables
from tfckpt._graph.graph import Graph, Port, port
from tfckpt._graph.objects import VALUE_SUFFIX
from tfckpt._lazy import Array, np
from tfckpt._tensors.partitioned import Extents, Partitioned
from tfckpt.errors import EditError, NotFoundError

#: The axes of a tensor that change.
Axes: TypeAlias = dict[int, Layout]


class Plan(NamedTuple):
    """What becomes of one tensor."""

    axes: Axes
    #: Empty for a tensor that the user named.
    reason: str = ""
    pieces: Sequence[Extents] = ()
    variable: str | None = None


def by_roles(draft: Draft, wanted: Mapping[str, Axes]) -> dict[str, Plan]:
    data = draft.old.data
    owners = {key: binding.owner for key in wanted if (binding := draft.old.binding(key)).owner}
    plans = {owner: Plan(wanted[key], f"{key} is its slot or average") for key, owner in owners.items()}
    plans |= {key: Plan(axes) for key, axes in wanted.items()}
    for key, reason in draft.followers(plans).items():
        owner = draft.old.binding(key).owner or ""
        if data[key].shape == data[owner].shape:
            plans[key] = Plan(plans[owner].axes, reason)
        else:
            draft.note(key, f"is a {reason} but has another shape, so it is left as it is")
    for key in wanted:
        _point_out_siblings(draft, key, plans)
    return {key: plan._replace(pieces=_rebalanced(draft, key, plan)) for key, plan in plans.items()}


def _point_out_siblings(draft: Draft, key: str, plans: Mapping[str, Plan]) -> None:
    def scopes(name: str) -> set[str]:
        own = draft.old.binding(name).variable
        return (
            {own.rpartition("/")[0]} - {""}
            if own and "/" in own
            else {name.removesuffix(VALUE_SUFFIX).rpartition("/")[0]}
        )

    sizes, home = {layout.old for layout in plans[key].axes.values()} - {1}, scopes(key)
    alike = [
        k
        for k, d in draft.old.data.items()
        if k not in plans and sizes & set(d.shape) and draft.old.binding(k).role == "weight"
    ]
    near = [k for k in alike if any(s == h or (h and s.startswith(h + "/")) for s in scopes(k) for h in home)]
    for sibling in near:
        draft.note(sibling, f"{list(draft.old.data[sibling].shape)} looks tied to {key}; name it too if it is")
    if others := [k for k in alike if k not in near]:
        draft.note(key, f"no graph says what else is tied to it; the same size is in {_names.quoted(others)}")


def _rebalanced(draft: Draft, key: str, plan: Plan) -> list[Extents]:
    """As many partitions as before. TF2 cuts tensors only to fit shards, so those are joined."""
    data = draft.old.data[key]
    if not isinstance(data, Partitioned) or key.endswith(VALUE_SUFFIX):
        return []
    pieces = [list(part.extents) for part in data.parts]
    for axis, layout in plan.axes.items():
        spans = sorted({region[axis] for region in data.regions})
        if sum(stop - start for start, stop in spans) != layout.old or layout.new < len(spans):
            return []
        sizes = balanced(layout.new, len(spans))
        for piece, region in zip(pieces, data.regions, strict=True):
            number = spans.index(region[axis])
            piece[axis] = (sum(sizes[:number]), sizes[number]) if piece[axis][1] >= 0 else piece[axis]
        if len(spans) > 1 and not plan.reason:
            draft.note(key, "keeps its rows in order; an embedding_lookup by the mod strategy would need the graph")
    return [tuple(piece) for piece in pieces]


def _overrides(graph: Graph, const: Mapping[str, object]) -> dict[str, Array]:
    found = {}
    for text, values in const.items():
        name = port(text).node
        old = graph.constant(name)
        if old is None:
            constants = [other for other, node in graph.nodes.items() if node.op == "Const"]
            raise NotFoundError(f"has no Const node {name!r}{_names.suggest(name, constants)}", file=graph.file)
        try:
            found[name] = (
                np.asarray(values)
                .astype(old.dtype, casting="same_kind" if old.dtype.kind in "if" else "unsafe")
                .ravel()
            )
        except (TypeError, ValueError):
            raise EditError(
                f"the constant {name!r} holds {old.dtype} values, not {values!r}", file=graph.file
            ) from None
    return found


def _refusal(graph: Graph, key: str, pin: Pin) -> EditError:
    node = pin.node
    sources = [node, *(source.node for source in graph.inputs(node))]
    for name in sources[1:]:  # a shape may be put together from constants; a concatenation ends with its axis
        pieces = {"Pack": graph.inputs(name), "ConcatV2": graph.inputs(name)[:-1]}.get(graph.op(name), [])
        sources += [piece.node for piece in pieces]
    offers = [
        f"--const {name}={','.join(map(str, values.flat)) if values.size <= 16 else 'V,...'}"
        for name in dict.fromkeys(sources)
        if (values := graph.constant(name)) is not None and (values.dtype.kind == "i" or name == node)
    ]
    ways = f"give new values in place of these: {' '.join(offers[:4])}\nor " if offers else ""
    cause = (
        f"cannot be resized: node {node!r} ({graph.op(node)}) {pin.why}. Nothing was written.\n{ways}{VARIABLES_ONLY}"
    )
    if not offers:
        cause += "\n(--const NODE=V,... sets a constant, where one holds the size)"
    return EditError(cause, file=graph.file, tensor=key)


class _Tracing:
    def __init__(self, draft: Draft, graph: Graph) -> None:
        self.draft, self.graph = draft, graph
        self.trace = trace_graph(graph)
        self.variables = Variables(self.trace, {key: data.shape for key, data in draft.old.data.items()})
        axes = self.variables.axes
        for key, dims in axes.items():
            owner = draft.old.binding(key).owner if key in draft.old.data else None
            if owner in axes and owner in draft.old.data and draft.old.data[owner].shape == draft.old.data[key].shape:
                for dim, other in zip(dims, axes[owner], strict=True):
                    dim.merge(other)
        self.solution = Solution(self.trace)

    def solve(self, wanted: Mapping[str, Axes], overrides: Mapping[str, Array]) -> None:
        for key, axes in wanted.items():
            if key not in self.variables.axes:
                raise EditError(f"has another shape in the graph; {VARIABLES_ONLY}", file=self.graph.file, tensor=key)
            for axis, layout in axes.items():
                if not self.solution.ask(self.variables.axes[key][axis], layout):
                    cause = f"has axis {axis} tied to one that was given another size; give both the same"
                    raise EditError(cause, file=self.graph.file, tensor=key)
        for name, values in overrides.items():
            cells = self.trace.values.get(Port(name, 0), Value()).cells or ()
            if len(cells) == len(values) and not all(map(self.solution.force, cells, map(int, values))):
                raise BlockedError(Pin(name, "is given a size other than that of the axis that it is tied to"))
        self.solution.solve()

    def check_named(self, wanted: Mapping[str, Axes]) -> None:
        """An axis that the user kept may be tied to one that they changed, as in a square recurrent kernel."""
        for key, axes in wanted.items():
            for axis, dim in enumerate(self.variables.axes[key]):
                if axis not in axes and self.solution.resized(dim):
                    shape = ",".join(str(self.solution.size(dim)) for dim in self.variables.axes[key])
                    cause = f"has axis {axis} tied to the resized one; ask for {shape}"
                    raise EditError(cause, file=self.graph.file, tensor=key)

    def _reason(self, key: str, variable: str) -> str:
        binding = self.draft.old.binding(key)
        if binding.owner:
            return f"{'average' if binding.role == 'average' else 'slot'} of {binding.owner}"
        machinery = ("Assign", "Save", "Apply", "Initialized", "Summary", "Shape", "L2Loss", "Square")
        nodes = [node for node, _ in readers(self.graph, variable)]
        nodes.sort(key=lambda node: (in_gradient(node), any(word in self.graph.op(node) for word in machinery)))
        return f"meets the axis at {nodes[0]} ({self.graph.op(nodes[0])})" if nodes else "tied in the graph"

    def plans(self, wanted: Mapping[str, Axes]) -> dict[str, Plan]:
        plans = {}
        for key, dims in self.variables.axes.items():
            axes = {axis: layout for axis, dim in enumerate(dims) if (layout := self.solution.layout(dim)).changed}
            data, variable = self.draft.old.data.get(key), self.variables.pieces[key][0].variable or ""
            if axes and data is None:
                self.draft.record("graph", variable, "variable resized", "it is tied, but not in the checkpoint")
            elif axes:
                parts = data.parts if isinstance(data, Partitioned) else ()
                pieces = [new_extents(self.solution, self.variables, key, part.extents) for part in parts]
                plans[key] = Plan(axes, "" if key in wanted else self._reason(key, variable), pieces, variable)
        return plans

    def patched(self, overrides: Mapping[str, Array]) -> Patch:
        patch = Patch(self.solution, self.variables, overrides)
        # An independent look at the result: no size may disagree that agreed before.
        if fresh := trace_graph(patch.graph).conflicts - self.trace.conflicts:
            first = next(name for name in self.trace.graph.nodes if name in fresh)
            raise BlockedError(Pin(first, "would be given sizes that disagree"))
        return patch


def by_graph(draft: Draft, graph: Graph, wanted: Mapping[str, Axes], const: Mapping[str, object]) -> dict[str, Plan]:
    tracing = _Tracing(draft, graph)
    overrides = _overrides(tracing.trace.graph, const)
    traced = {key: axes for key, axes in wanted.items() if key in tracing.variables.pieces}
    plans = by_roles(draft, {key: axes for key, axes in wanted.items() if key not in traced})
    for key in wanted.keys() - traced.keys():
        draft.note(key, "is not a variable of the graph, so nothing in the graph follows it")
    try:
        tracing.solve(traced, overrides)
        tracing.check_named(traced)
        patch = tracing.patched(overrides)
    except BlockedError as blocked:
        raise _refusal(tracing.trace.graph, next(iter(traced or wanted)), blocked.pin) from None
    plans |= tracing.plans(traced)
    # Slots that the checkpoint has and the graph does not.
    for key, reason in draft.followers(plans).items():
        owner = draft.old.binding(key).owner or ""
        if key not in tracing.variables.axes and draft.old.data[key].shape == draft.old.data[owner].shape:
            plans[key] = plans[owner]._replace(reason=reason, variable=None)
    draft.set_graph(patch.graph)
    draft.changes += patch.changes
    for pin in dict.fromkeys(pin for pin in tracing.solution.cautions() if not in_gradient(pin.node)):
        draft.note(pin.node, pin.why)
    return plans
