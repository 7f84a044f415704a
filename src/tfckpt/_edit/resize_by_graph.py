"""Which tensors follow a resize, found by tracing the graph, which then follows too."""

from __future__ import annotations

from collections.abc import Mapping

from tfckpt import _names
from tfckpt._analysis.axes.resizing import Resizing
from tfckpt._analysis.axes.solver import BlockedError, Solution
from tfckpt._analysis.axes.trace import Trace, in_gradient
from tfckpt._analysis.axes.tracer import trace_network
from tfckpt._analysis.axes.variables import Variables
from tfckpt._edit.draft import VARIABLES_ONLY, Draft
from tfckpt._edit.initial import readers
from tfckpt._edit.resize_by_roles import Axes, Plan, by_roles
from tfckpt._frontends.meta_graph import TensorFlowNetwork
from tfckpt._ir.graph import Node, split_name
from tfckpt._lazy import Array, np
from tfckpt._ops.symbols import Pin
from tfckpt._patch.editable import Editable
from tfckpt._patch.resize import full_name, write_sizes
from tfckpt._tensors.partitioned import Partitioned
from tfckpt.errors import EditError, NotFoundError


def _given_constants(trace: Trace, const: Mapping[str, object]) -> dict[Node, Array]:
    constants = {full_name(node): node for node in trace.order if node.op == "Const"} if const else {}
    found = {}
    for text, values in const.items():
        name, file = split_name(text)[0], trace.graph.file
        old = constants[name].outputs[0].constant() if name in constants else None
        if old is None:
            raise NotFoundError(f"has no Const node {name!r}{_names.suggest(name, constants)}", file=file)
        try:
            new = np.asarray(values).astype(old.dtype, casting="same_kind" if old.dtype.kind in "if" else "unsafe")
        except (TypeError, ValueError):
            raise EditError(f"the constant {name!r} holds {old.dtype} values, not {values!r}", file=file) from None
        found[constants[name]] = new.ravel()
    return found


def _refusal(key: str, pin: Pin) -> EditError:
    node = pin.node
    sources = [node, *(value.node for value in node.inputs)]
    for source in sources[1:]:  # a shape may be put together from constants; a concatenation ends with its axis
        pieces = {"Pack": source.inputs, "ConcatV2": source.inputs[:-1]}.get(source.op, [])
        sources += [piece.node for piece in pieces]
    offers = [
        f"--const {full_name(source)}={','.join(map(str, values.flat)) if values.size <= 16 else 'V,...'}"
        for source in dict.fromkeys(sources)
        if source.outputs and (values := source.outputs[0].constant()) is not None
        if values.dtype.kind == "i" or source is node
    ]
    ways = f"give new values in place of these: {' '.join(offers[:4])}\nor " if offers else ""
    cause = f"cannot be resized: node {full_name(node)!r} ({node.op}) {pin.why}. Nothing was written.\n"
    cause += f"{ways}{VARIABLES_ONLY}"
    if not offers:
        cause += "\n(--const NODE=V,... sets a constant, where one holds the size)"
    return EditError(cause, file=node.graph.file, tensor=key)


class _Tracing:
    def __init__(self, draft: Draft, network: TensorFlowNetwork) -> None:
        self.draft, self.network = draft, network
        self.trace = trace_network(network)
        self.variables = Variables(network, self.trace, {key: data.shape for key, data in draft.old.data.items()})
        axes = self.variables.axes
        for key, dims in axes.items():
            owner = draft.old.binding(key).owner if key in draft.old.data else None
            if owner in axes and owner in draft.old.data and draft.old.data[owner].shape == draft.old.data[key].shape:
                for dim, other in zip(dims, axes[owner], strict=True):
                    dim.merge(other)
        self.solution = Solution(self.trace)

    def solve(self, wanted: Mapping[str, Axes], given: Mapping[Node, Array]) -> None:
        for key, axes in wanted.items():
            if key not in self.variables.axes:
                raise EditError(f"has another shape in the graph; {VARIABLES_ONLY}", file=self.network.file, tensor=key)
            for axis, layout in axes.items():
                if not self.solution.ask(self.variables.axes[key][axis], layout):
                    cause = f"has axis {axis} tied to one that was given another size; give both the same"
                    raise EditError(cause, file=self.network.file, tensor=key)
        for node, values in given.items():
            cells = self.trace.symbolic(node.outputs[0]).cells or ()
            if len(cells) == len(values) and not all(map(self.solution.force, cells, map(int, values))):
                raise BlockedError(Pin(node, "is given a size other than that of the axis that it is tied to"))
        self.solution.solve()

    def check_named(self, wanted: Mapping[str, Axes]) -> None:
        """An axis that the user kept may be tied to one that they changed, as in a square recurrent kernel."""
        for key, axes in wanted.items():
            for axis, dim in enumerate(self.variables.axes[key]):
                if axis not in axes and self.solution.resized(dim):
                    shape = ",".join(str(self.solution.size(dim)) for dim in self.variables.axes[key])
                    cause = f"has axis {axis} tied to the resized one; ask for {shape}"
                    raise EditError(cause, file=self.network.file, tensor=key)

    def _reason(self, key: str, variable: Node) -> str:
        binding = self.draft.old.binding(key)
        if binding.owner:
            return f"{'average' if binding.role == 'average' else 'slot'} of {binding.owner}"
        machinery = ("Assign", "Save", "Apply", "Initialized", "Summary", "Shape", "L2Loss", "Square", "Copy")
        nodes = [use.node for use in readers(variable)]
        nodes.sort(key=lambda node: (in_gradient(node), any(word in node.op for word in machinery)))
        return f"meets the axis at {nodes[0].name} ({nodes[0].op})" if nodes else "tied in the graph"

    def plans(self, resizing: Resizing, wanted: Mapping[str, Axes]) -> dict[str, Plan]:
        plans = {}
        for key, dims in self.variables.axes.items():
            axes = {axis: layout for axis, dim in enumerate(dims) if (layout := self.solution.layout(dim)).changed}
            data, variable = self.draft.old.data.get(key), self.variables.pieces[key][0].variable
            if axes and data is None:
                self.draft.record("graph", variable.name, "variable resized", "it is tied, but not in the checkpoint")
            elif axes:
                parts = data.parts if isinstance(data, Partitioned) else ()
                pieces = [resizing.extents(key, part.extents) for part in parts]
                plans[key] = Plan(axes, "" if key in wanted else self._reason(key, variable), pieces, variable)
        return plans

    def check(self, result: TensorFlowNetwork) -> None:
        """An independent look at the result: no size may disagree that agreed before."""
        old = set(map(full_name, self.trace.conflicts))
        trace = trace_network(result)
        if fresh := [node for node in trace.conflicts if full_name(node) not in old]:
            raise BlockedError(Pin(min(fresh, key=trace.rank), "would be given sizes that disagree"))


def by_graph(
    draft: Draft, network: TensorFlowNetwork, wanted: Mapping[str, Axes], const: Mapping[str, object]
) -> dict[str, Plan]:
    tracing = _Tracing(draft, network)
    given = _given_constants(tracing.trace, const)
    traced = {key: axes for key, axes in wanted.items() if key in tracing.variables.pieces}
    plans = by_roles(draft, {key: axes for key, axes in wanted.items() if key not in traced})
    for key in wanted.keys() - traced.keys():
        draft.note(key, "is not a variable of the graph, so nothing in the graph follows it")
    try:
        tracing.solve(traced, given)
        tracing.check_named(traced)
        resizing, graph = Resizing(tracing.solution, tracing.variables, given), Editable(network)
        changes = write_sizes(graph, resizing)
        tracing.check(graph.result())
    except BlockedError as blocked:
        raise _refusal(next(iter(traced or wanted)), blocked.pin) from None
    plans |= tracing.plans(resizing, traced)
    # Slots that the checkpoint has and the graph does not.
    for key, reason in draft.followers(plans).items():
        owner = draft.old.binding(key).owner or ""
        if key not in tracing.variables.axes and draft.old.data[key].shape == draft.old.data[owner].shape:
            plans[key] = plans[owner]._replace(reason=reason, variable=None)
    draft.set_graph(graph)
    draft.changes += changes
    for pin in dict.fromkeys(pin for pin in tracing.solution.cautions() if not in_gradient(pin.node)):
        draft.note(full_name(pin.node), pin.why)
    return plans
