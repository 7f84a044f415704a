"""The forward pass of a model: one pure function from its inputs to its outputs, with its weights as constants.

Every exporter starts from this. Calls are written out, control flow is If and While, shapes are inferred, and what does
not depend on the inputs is folded. A weight is a Const whose `Data` is still on disk, and whose `stored` has its key.
"""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence

from tfckpt import _names
from tfckpt._graph.graph import ARGUMENT, Graph, Node, Value, all_nodes
from tfckpt._graph.ops import Trait, has
from tfckpt._graph.ops.build import Builder
from tfckpt._graph.passes.constant_variables import constant_variables
from tfckpt._graph.passes.control_flow import rebuild_control_flow
from tfckpt._graph.passes.fold import simplified
from tfckpt._graph.passes.inline import inline_calls
from tfckpt._graph.passes.prune import prune, without_unused
from tfckpt._graph.passes.side_effects import without_side_effects
from tfckpt._graph.rewrite import Rewriter
from tfckpt._graph.shapes import PartialShape
from tfckpt._graph.storage import StoredAt
from tfckpt._graph.verifier import verify_signature
from tfckpt._model.program.opaque import ADVICE, advice_for, hiding, opaque_among, opaque_error
from tfckpt._model.program.program import Program, by_name, why_opaque
from tfckpt._model.program.state import SetupOp, identity
from tfckpt._storage.tensors.data import Data
from tfckpt._translate.tables import ENTRIES, TABLE_OPS, entries_of
from tfckpt.errors import UnsupportedError, UsageError


def _require_usable(node: Node) -> None:
    if node.op.startswith(("LookupTableInsert", "LookupTableRemove")):
        cause = f"({node.op}) changes a table, which an exported model cannot do; choose other outputs"
        raise UnsupportedError(cause, file=node.graph.file, tensor=node.name)
    verify_signature(node)


def _explain_opaque(program: Program, graph: Graph, arguments: Sequence[Value]) -> None:
    """An op without a dtype stops every pass. Any other opaque layer is refused later, with the ends that avoid it."""
    untyped = [value for value in arguments if value.dtype is None]
    if cause := hiding(untyped):
        remedy = "it leaves the dtype of an input unknown, so name a later tensor with --input"
        raise opaque_error(program, [cause], remedy)
    opaque = opaque_among(graph, {*graph.nodes.values()})
    others = (node for node in graph.nodes.values() if not why_opaque(node))
    if opaque and any(value.dtype is None for node in others for value in node.outputs):
        raise opaque_error(program, opaque, "cut it off with --input or --output")
    if advice := advice_for(program, opaque):
        for node in opaque:
            node.attrs = {**node.attrs, ADVICE: advice}


class _Cutter:
    def __init__(self, program: Program) -> None:
        self.program, self.state = program, program.state
        #: The variables whose first values are being worked out, to notice one that needs itself.
        self.starting: list[Node] = []

    def function(self, results: Sequence[Value], arguments: Sequence[Value]) -> Graph:
        """A variable that has no value stays, in case folding shows that it is not needed."""
        graph, originals = prune(self.program.graph, results, arguments), self.program.graph.nodes
        _explain_opaque(self.program, graph, arguments)
        graph = inline_calls(graph)
        for node in all_nodes(graph):
            _require_usable(node)
        contents = {}
        for node in graph.nodes.values():
            if node.op in TABLE_OPS:
                entries = entries_of(self.program, originals.get(node.name, node), self._computed)
                node.attrs = {**node.attrs, ENTRIES: entries}
            elif has(node, Trait.VARIABLE) and (found := self._contents(node, originals.get(node.name, node))):
                contents[node] = found
        graph, updated = constant_variables(graph, contents)
        if updated:
            names = _names.quoted(sorted(node.name for node in updated), 3)
            cause = f"left out the updates of {names}: every run starts from the stored values"
            warnings.warn(
                f"{cause}. A model that remembers earlier calls needs TensorFlow or a SavedModel", stacklevel=4
            )
        return without_side_effects(rebuild_control_flow(graph))

    def _contents(self, node: Node, variable: Node) -> Data | Value | None:
        """`node` is the copy of the program's `variable`. Cudnn's is put together from several stored tensors."""
        state = self.state
        if variable in state.stored:
            node.stored = StoredAt(state.stored[variable].key, state.stored[variable].slice)
            return state.data(variable)
        steps = [step for step in state.steps.get(identity(variable), ()) if has(step.op, Trait.ASSIGNS)]
        if not steps and variable in state.local and (initializer := state.initializer(variable)):
            steps = [SetupOp(initializer, {})]
        if not steps or variable in self.starting:
            return None
        self.starting.append(variable)
        start = self._computed(steps[-1], steps[-1].op.inputs[1:2])
        self.starting.pop()
        is_fixed = not any(has(each, Trait.RANDOM | Trait.PLACEHOLDER) for each in start.nodes.values())
        return start.results[0] if is_fixed else None

    def _computed(self, step: SetupOp, results: Sequence[Value]) -> Graph:
        """The graph, with no arguments, for values that a step of the model's set-up works out from the checkpoint."""
        graph = self.function(results, list(step.values))
        rewriter = Rewriter(graph)
        for argument, (key, part) in zip(graph.arguments, step.values.values(), strict=True):
            rewriter[argument] = Builder(rewriter.new).constant(self.state.piece(key, part), name=key)
            rewriter[argument].node.stored = StoredAt(key, part)
        for node in graph.order:
            if node.op != ARGUMENT:
                rewriter.copy(node)
        computed = rewriter.finish()
        computed.arguments = []
        return without_unused(computed)


def _require_fed(program: Program, graph: Graph, inputs: Sequence[Value], outputs: Sequence[Value]) -> None:
    waiting = [node for node in graph.nodes.values() if has(node, Trait.PLACEHOLDER | Trait.PIPELINE)]
    if waiting:
        nodes = {program.graph.nodes[name] for name in graph.nodes if name in program.graph.nodes}
        unfed = [program.describe_input(value) for value in program.unfed(nodes, outputs, inputs)]
        listed = ", ".join(unfed) or _names.quoted(node.name for node in waiting)
        cause = f"also needs {listed}. Name each with --input, or fix its value with --set NAME=VALUE"
        raise UsageError(cause, file=program.file)


def unfolded(program: Program, inputs: Sequence[Value], outputs: Sequence[Value]) -> Graph:
    """The first half of `forward`. What the graph works out from a tensor's shape can still be told from a constant."""
    graph = _Cutter(program).function(outputs, inputs)
    for argument in graph.arguments:
        argument.stated = argument.shape
    return graph


def finished(program: Program, graph: Graph, inputs: Sequence[Value], outputs: Sequence[Value]) -> Graph:
    """The second half."""
    graph = simplified(graph)
    _require_fed(program, graph, inputs, outputs)
    absent = (node for node in all_nodes(graph) if has(node, Trait.VARIABLE))
    program.require_stored(by_name(absent), "use the checkpoint that was saved with it, or `tfckpt assign` one")
    return graph


def forward(
    program: Program, inputs: Sequence[Value], outputs: Sequence[Value], shapes: Mapping[Value, PartialShape] = {}
) -> Graph:
    """Its arguments and results stand for these values of the program. `shapes` says more about some of the inputs."""
    graph = unfolded(program, inputs, outputs)
    for value, argument in zip(inputs, graph.arguments, strict=True):
        argument.shape = argument.stated = shapes.get(value, argument.shape)
    return finished(program, graph, inputs, outputs)
