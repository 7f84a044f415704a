"""The TensorFlow engine. It checks what a run would do before TensorFlow does any of it."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress

from tfckpt import _names
from tfckpt._analysis.safety import is_url
from tfckpt._graph.graph import Node, Value, ancestors
from tfckpt._graph.ops import Trait, has
from tfckpt._graph.shapes import PartialShape
from tfckpt._lazy import Array
from tfckpt._model.program.names import Target, node_of
from tfckpt._model.program.opaque import opaque_among, opaque_error
from tfckpt._model.program.program import Program, RunPlan, by_name
from tfckpt._run.tensorflow.importing import add_collections, tensorflow
from tfckpt._run.tensorflow.session import Session, as_array
from tfckpt._storage.tensors import dtypes
from tfckpt._storage.tensors.dtypes import DType
from tfckpt.errors import NotFoundError, UnsupportedError, UsageError

_OPT_IN = (
    "If you trust this graph, pass --allow-unsafe (allow_unsafe=True), or feed the outputs of these nodes. "
    "A vocabulary is also found beside the graph"
)
_GO_ROUND = "feed its output, or fetch something else"
_MOST_LISTED = 10
#: TensorFlow's words for a node whose types do not fit. Such a node has no right answer in any engine.
_MALFORMED = re.compile(r"incompatible with expected|not in the list of allowed values")


class RefusedError(UnsupportedError):
    """The graph is unsafe or malformed, so no other engine is tried."""


def _kept(program: Program, targets: Sequence[Target]) -> set[Node]:
    state = program.state
    # `save` fills in every variable, whatever was fetched, and reads a table through the ops that export it.
    plan = program.plan([*targets, *(state.missing if program.init_missing else ())], (), main=state.main_ops)
    exports = (saved.value.node for saved in state.saved if saved.variable is None)
    return ancestors([*plan.nodes, *(node for node in exports if node.graph is program.graph)])


class TensorFlowEngine:
    """Variables are loaded, and tables filled, when a fetch first needs them."""

    def __init__(self, program: Program, outputs: Sequence[Target] | None, allow_unsafe: bool) -> None:
        self.program, self._allow_unsafe, self._complete = program, allow_unsafe, False
        self.keep = set(program.graph.nodes.values()) if outputs is None else _kept(program, outputs)
        #: Whether the variables or the tables may differ from the checkpoint by now.
        self.changed = False
        #: The names of the queues and iterators that the user has filled.
        self._filled: set[str] = set()
        #: The last run's feeds, which a missing variable's initializer may need.
        self._fed: Mapping[Value, Array] = {}
        self.session = Session(tensorflow(), program, self.keep, allow_unsafe)

    def _is_kept(self, node: Node) -> bool:
        return self.program.own(node) in self.keep

    def type_of(self, value: Value) -> tuple[DType | None, PartialShape | None]:
        if not self._is_kept(value.node):
            return value.dtype, value.shape
        element = self.session.element(self.program.own(value))
        if not hasattr(element, "dtype"):
            raise UsageError("is an op with no value, so it cannot be fed", tensor=value.node.name)
        shape = None if element.shape.rank is None else tuple(element.shape.as_list())
        return dtypes.from_enum(element.dtype.as_datatype_enum), shape

    def _main_ops(self) -> list[Node]:
        """A SavedModel's setup, less any that TensorFlow cannot run: what uses its result fails on its own."""
        broken = self.session.left_out.keys() - self.program.safety.hazards.keys()
        return [op for op in self.program.state.main_ops if not broken or broken.isdisjoint(ancestors([op]))]

    def _refuse_unsafe(self, program: Program, plan: RunPlan, feeds: Mapping[Value, Array]) -> None:
        safety = program.safety
        unsafe = [f"{node.name!r} is {safety.hazards[node]}" for node in by_name(plan.nodes & safety.hazards.keys())]
        for value, array in feeds.items():
            if value.node in safety.paths and array.dtype == object and any(map(is_url, array.flat)):
                unsafe.append(f"{value.name!r} is a path to read, and was fed a URL")
        if len(unsafe) > _MOST_LISTED:
            unsafe[_MOST_LISTED:] = [f"and {len(unsafe) - _MOST_LISTED} more"]
        if unsafe:
            raise RefusedError("\n".join(["refused to run:", *unsafe, _OPT_IN]), file=self.program.file)

    def _check_ops(self, plan: RunPlan, feeds: Mapping[Value, Array], form: Program | None = None) -> None:
        """The plan is one of `form`, if that is given. It can be carried out afterwards."""
        program = form or self.program
        if not self._allow_unsafe:
            self._refuse_unsafe(program, plan, feeds)
        left_out = self.session.take_in(program, plan.nodes | {value.node for value in feeds})
        if blocking := plan.nodes & left_out.keys():
            if opaque := opaque_among(program.graph, blocking):
                raise opaque_error(program, opaque, _GO_ROUND)
            node = by_name(blocking)[0]
            cause = f"{left_out[node]}; {_GO_ROUND}"
            kind = RefusedError if _MALFORMED.search(cause) else UnsupportedError
            raise kind(cause, file=self.program.file, tensor=node.name)

    def _is_filled(self, value: Value) -> bool:
        return bool(self._filled) and any(node.name in self._filled for node in ancestors([value.node]))

    def run(
        self, program: Program, targets: Sequence[Target], feeds: Mapping[Value, Array], keys: Mapping[str, Value]
    ) -> list[Array | None]:
        """Run a form of the engine's program. `keys` are the names by which to ask for a missing feed."""
        session = self.session
        if pruned := sorted({node.name for node in map(node_of, targets) if not self._is_kept(node)}):
            cause = f"the outputs given to restore do not use {_names.quoted(pruned, 2)}; restore it without them"
            raise UsageError(cause, file=program.file)
        feeds = {value: array for value, array in feeds.items() if self._is_kept(value.node)}
        plan = program.plan(targets, feeds, session.ready, map(program.own, self._main_ops()))
        missing = [value for value in program.unfed(plan.nodes, targets, feeds) if not self._is_filled(value)]
        # Whatever is wrong with a pipeline, feeding past it is the cure.
        if all(has(value.node, Trait.PLACEHOLDER) for value in missing):
            self._check_ops(plan, feeds, program)
        program.require_fed(missing, keys)
        program.require_stored(plan.absent, "pass --init-missing (init_missing=True) to use their initial values")
        fed = {session.element(value): array for value, array in feeds.items()}
        session.prepare(plan, fed)
        self._fed = {self.program.own(value): array for value, array in feeds.items()} if program.init_missing else {}
        results = session.run([session.fetch(target) for target in targets], fed)
        self._note_effects(plan, targets)
        return [None if result is None else as_array(result) for result in results]

    def _note_effects(self, plan: RunPlan, targets: Sequence[Target]) -> None:
        setup = {step.op for step in plan.steps}
        self.changed |= any(isinstance(target, Node) for target in targets)
        for node in plan.nodes - setup:
            inner = (part for body in node.bodies for part in body.nodes.values())
            self.changed |= any(has(n, Trait.CHANGES_VARIABLE) or "TableInsert" in n.op for n in (node, *inner))
            if node.op == "MakeIterator":
                self._filled.add(node.inputs[1].node.name)
            elif node.op.startswith("QueueEnqueue"):
                self._filled.add(node.inputs[0].node.name)

    def completed(self) -> Session:
        """What the user runs directly goes unseen, so everything has to be ready first."""
        program, session = self.program, self.session
        if not self._complete:
            plan = program.plan([], (), session.ready, self._main_ops())
            self._check_ops(plan, {})
            session.prepare(plan, {})
            stored = [node for node in program.state.stored if node in self.keep]
            session.prepare(program.plan(stored, (), session.ready), {})
            for holder in by_name(program.state.holders & self.keep):
                self._prepare_if_possible(holder)
            add_collections(program.network, session.graph)
            self._complete = self.changed = True
        return session

    def _prepare_if_possible(self, holder: Node) -> None:
        """A table whose file is gone stays empty, and TensorFlow says so if it is used."""
        plan = self.program.plan([holder], (), self.session.ready)
        if any(step.values for step in plan.steps):  # a saved table would be empty without a word
            self._check_ops(plan, {})
            self.session.prepare(plan, {})
        elif plan.steps and plan.nodes <= self.keep and plan.nodes.isdisjoint(self.session.left_out):
            with suppress(UsageError, NotFoundError, UnsupportedError):
                self.session.prepare(plan, {})

    def initialize_missing(self) -> None:
        """Give an initial value to each variable that the checkpoint lacks and that no fetch has needed."""
        program, session, targets = self.program, self.session, self.program.state.missing
        plan = program.plan(targets, self._fed, session.ready)
        if unfed := program.unfed(plan.nodes, targets, self._fed):
            listed = ", ".join(map(program.describe_input, unfed))
            cause = f"cannot fill in the missing variables, because their initial values need a feed: {listed}"
            raise UsageError(cause, file=program.file)
        self._check_ops(plan, self._fed)
        program.require_stored(plan.absent, "the graph gives them no initial value either")
        session.prepare(plan, {session.element(value): array for value, array in self._fed.items()})

    def close(self) -> None:
        self.session.session.close()
