"""A checkpoint and its graph as something to run: what one call needs, worked out before anything runs."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, TypeAlias, TypeVar, cast

from tfckpt import _names
from tfckpt._graph.graph import OPAQUE, OPAQUE_TFLITE, Graph, Node, Value, ancestors, inner_nodes, needed
from tfckpt._graph.network import Network
from tfckpt._graph.ops import Trait, has
from tfckpt._graph.ops.signatures import signature_of
from tfckpt._graph.shapes import shape_text
from tfckpt._lazy import Array
from tfckpt._model.checkpoint import Contents
from tfckpt._model.program.loading import OwnFiles, runnable
from tfckpt._model.program.names import Keys, Target, default_signature, name_of, node_of
from tfckpt._model.program.state import SetupOp, State, identity
from tfckpt.errors import NotFoundError, UsageError

if TYPE_CHECKING:
    from tfckpt._analysis.inputs_and_outputs import Finder
    from tfckpt._analysis.safety import Safety

#: The values that are supplied. A node among them is not waited for.
Fed: TypeAlias = Collection[Value | Node]
T = TypeVar("T", bound=Target)


@dataclass
class RunPlan:
    #: Every node that will run.
    nodes: set[Node] = field(default_factory=set)
    #: The variables to load, and then the initializers to run, in order.
    load: list[Node] = field(default_factory=list)
    steps: list[SetupOp] = field(default_factory=list)
    #: Variables and tables that are read, and that nothing gives a value.
    absent: list[Node] = field(default_factory=list)
    #: The variables and tables (by identity) and the setup ops (by name) that are ready afterwards.
    ready: set[object] = field(default_factory=set)


def by_name(nodes: Iterable[Node]) -> list[Node]:
    """In an order that is the same from run to run."""
    return sorted(nodes, key=lambda node: node.name)


class Program:
    def __init__(self, contents: Contents, network: Network | None = None, init_missing: bool = False) -> None:
        self.contents, self.init_missing = contents, init_missing
        self.network = runnable(contents) if network is None else network
        self.graph, self.file = self.network.graph, self.network.file
        self.state = State(contents, self.network)
        #: The values that `--set` and `--inference` have made constant, under each of their names.
        self.fixed: Mapping[str, Array] = {}
        self.inference = False
        #: The program as it was saved, if this is another form of it.
        self.saved = self
        #: Whether the graph may read any file. Other forms go by `saved`.
        self.allow_unsafe = False

    def with_graph(self, graph: Graph) -> Program:
        """The same program with a graph that has all its nodes, under the same names."""
        if graph is self.graph:
            return self
        twin = Program(self.contents, self.network.with_graph(graph), self.init_missing)
        twin.fixed, twin.inference, twin.saved = self.fixed, self.inference, self.saved
        return twin

    @cached_property
    def finder(self) -> Finder:
        from tfckpt._analysis.inputs_and_outputs import Finder  # late, since a run with given names needs no ranking

        finder = Finder(self.network, self.contents.data or None)
        finder.parts.infer_shapes()
        return finder

    def infer_shapes(self, values: Collection[Value] | None = None) -> None:
        """Fill in `Value.shape` where the file does not state it: for all values, or at least for these."""
        from tfckpt._graph.ops.inference import infer_shapes

        if values is None or values:
            infer_shapes(self.graph, values)

    @cached_property
    def files(self) -> OwnFiles:
        return OwnFiles(self.contents, self.saved.graph, self.fixed.values())

    @cached_property
    def safety(self) -> Safety:
        from tfckpt._analysis.safety import Safety

        restored = {saved.variable for saved in self.state.saved if saved.op and saved.variable}
        return Safety(self.graph, restored | self.state.stored.keys(), self.files.may_read)

    def keys(self, signature: str | None = None) -> Keys:
        """The keys of the named signature, or of the default one. They are empty where the model has no default."""
        signatures = self.network.signatures
        name = default_signature(self.network) if signature is None else signature
        if name is None:
            return Keys({}, {})
        if name not in signatures:
            choice = f"choose from {_names.quoted(signatures, 12)}" if signatures else "it has none"
            raise NotFoundError(f"is not a signature of this graph; {choice}", file=self.file, tensor=name)

        def values(names: Mapping[str, str]) -> dict[str, Value]:
            return {key: value for key, name in names.items() if (value := self.graph.value(name))}

        return Keys(values(signatures[name].inputs), values(signatures[name].outputs))

    def own(self, target: T) -> T:
        """This program's value or node, for one of the same name in another form of the program."""
        if node_of(target).graph is self.graph:
            return target
        found = self.graph.nodes.get(target.name) if isinstance(target, Node) else self.graph.value(target.name)
        if found is None:
            cause = (
                "lies in a branch that is not taken, because of --set or because training is switched off. "
                "Give the branch's switch another value, or pass --no-inference (inference=False)"
            )
            raise UsageError(cause, file=self.file, tensor=name_of(target))
        return cast("T", found)

    def present(self, values: Iterable[Value]) -> list[Value]:
        """As `own`, but without those that lie in a branch which this form lacks."""
        return [found for value in values if (found := self.graph.value(value.name))]

    def plan(
        self, targets: Iterable[Target], fed: Fed, ready: Iterable[object] = (), main: Iterable[Node] = ()
    ) -> RunPlan:
        """`ready` is what earlier plans prepared, and `main` the SavedModel's own setup."""
        plan = RunPlan(ready=set(ready))
        for op in main:
            self._add_step(plan, SetupOp(op, {}), fed)
        self._add_nodes(plan, needed(targets, fed), fed)
        return plan

    def _add_step(self, plan: RunPlan, step: SetupOp, fed: Fed) -> None:
        if step.op.name not in plan.ready:
            plan.ready.add(step.op.name)
            self._add_nodes(plan, needed([step.op], {*fed, *step.values}), fed)
            plan.steps.append(step)

    def _add_nodes(self, plan: RunPlan, nodes: set[Node], fed: Fed) -> None:
        plan.nodes |= nodes
        state = self.state
        for node in by_name(nodes & state.holders):
            shared = identity(node)
            if shared in plan.ready:
                continue
            plan.ready.add(shared)
            if node in state.stored:
                plan.load.append(node)
            elif shared in state.steps:
                for step in state.steps[shared]:
                    self._add_step(plan, step, fed)
            elif _is_read(node, nodes):
                initializer = state.initializer(node) if self.init_missing or node in state.local else None
                if initializer is None:
                    plan.absent.append(node)
                else:
                    self._add_step(plan, SetupOp(initializer, {}), fed)

    def unfed(self, nodes: set[Node], targets: Collection[Target], fed: Fed) -> list[Value]:
        """The inputs that the nodes would wait for in vain, as `describe` names them and in the file's order."""
        missing = {node.outputs[0] for node in nodes if has(node, Trait.PLACEHOLDER) and node.outputs}
        for source in (node for node in nodes if has(node, Trait.PIPELINE)):
            used = (v for v in source.outputs if v in targets or any(use.node in nodes for use in v.uses))
            missing.update(value for value in used if value not in fed)
        if wrappers := self._wrappers(nodes, missing):
            remaining = needed(targets, {*fed, *wrappers})
            missing = wrappers | {value for value in missing if value.node in remaining}
        # Feeding a pipeline's batches makes its iterator's handle needless.
        if batches := {value for value in missing if has(value.node, Trait.PIPELINE)}:
            remaining = needed(targets, {*fed, *wrappers, *batches})
            missing = wrappers | batches | {value for value in missing if value.node in remaining}
        position = {name: number for number, name in enumerate(self.saved.graph.nodes)} if len(missing) > 1 else {}
        return sorted(missing, key=lambda value: (position.get(value.node.name, -1), value.node.name, value.number))

    def _wrappers(self, nodes: set[Node], missing: set[Value]) -> set[Value]:
        """Where a placeholder defaults to the pipeline, it is the one to feed."""
        piped = {value.node for value in missing if has(value.node, Trait.PIPELINE)}
        defaulted = [node for node in nodes if node.op == "PlaceholderWithDefault"] if piped else []
        required = (node.outputs[0] for node in defaulted if node.outputs[0] in self.finder.parts.required)
        return {value for value in required if not piped.isdisjoint(ancestors([value.node]))}

    def describe_input(self, value: Value, keys: Mapping[str, Value] | None = None) -> str:
        """`'images' (float32 [?, 8, 8, 1])`."""
        found = self.finder.input(value)
        name = next((key for key, keyed in (keys or {}).items() if keyed is value), value.short_name)
        origin = "" if found.source == "placeholder" else f", in place of the {found.source}"
        return f"{name!r} ({found.dtype or 'unknown dtype'} {shape_text(found.shape)}{origin})"

    def require_fed(self, missing: list[Value], keys: Mapping[str, Value]) -> None:
        if missing:
            listed = ", ".join(self.describe_input(value, keys) for value in missing)
            raise UsageError(f"missing feed{'s' * (len(missing) > 1)}: {listed}", file=self.file)

    def require_stored(self, absent: list[Node], advice: str) -> None:
        if absent:
            cause = f"has no value for {_names.quoted(node.name for node in absent)}, which the graph needs; {advice}"
            raise NotFoundError(cause, file=self.contents.origin)


def _is_read(variable: Node, nodes: set[Node]) -> bool:
    users = [user for user in variable.users if user in nodes]
    return not users or not all(has(user, Trait.ASSIGNS) for user in users)


def ops_run_by(nodes: Collection[Node]) -> set[str]:
    """The ops of the nodes and of their bodies. A function that serves as an op is not among them."""
    return {node.op for node in (*nodes, *inner_nodes(nodes)) if node.op not in node.graph.functions}


def lacking_in_tensorflow_2(nodes: Collection[Node]) -> list[str]:
    """Most of these were in tf.contrib. The others come from an add-on library or from the author's own code."""

    def is_lacking(op: str) -> bool:
        signature = signature_of(op)
        return not op.startswith(("_", OPAQUE, OPAQUE_TFLITE)) if signature is None else signature.tf1_only

    return sorted(filter(is_lacking, ops_run_by(nodes)))


def why_opaque(node: Node) -> str | None:
    """For a layer or an operator whose code is not in the file: why it cannot run, to follow its name."""
    return (
        str(node.attrs["_reason"]) if node.op.startswith((OPAQUE, OPAQUE_TFLITE)) and "_reason" in node.attrs else None
    )
