"""`restore`: a saved graph with its weights, ready to run."""

from __future__ import annotations

import warnings
from collections.abc import Collection, Iterable, Mapping
from contextlib import ExitStack
from functools import cached_property, lru_cache
from typing import Any, Self

from tfckpt import _names
from tfckpt._graph.graph import Value, needed
from tfckpt._graph.passes.batch_statistics import were_never_updated
from tfckpt._lazy import Array, np
from tfckpt._model.checkpoint import Checkpoint
from tfckpt._model.files.read import Path, Source, contents_of
from tfckpt._model.program.feeds import checked
from tfckpt._model.program.loading import runnable, scratch_for
from tfckpt._model.program.modes import Form, Modes
from tfckpt._model.program.names import Target, resolve, resolve_value, with_tags
from tfckpt._model.program.program import Program, by_name
from tfckpt._model.program.signature import default_outputs
from tfckpt._model.program.state import identity
from tfckpt._run.engines import Engine, Engines
from tfckpt.errors import UsageError

#: Each choice of fetches and feeds may have a copy of the graph, with training switched off for it.
_KEPT_FORMS = 32


class Model:
    """A restored model. Get one from `tfckpt.restore`."""

    def __init__(
        self, modes: Modes, engine: str, outputs: list[str] | None, allow_unsafe: bool, cleanup: ExitStack
    ) -> None:
        self._modes, self._program, self._closed = modes, modes.program, False
        self._form = lru_cache(_KEPT_FORMS)(modes.form_for)
        self._notes_given: set[str] = set()
        targets = None if outputs is None else Query(self, outputs).targets
        if targets:
            targets += modes.statistics_for(targets)
        self._engines = Engines(self._program, engine, targets, allow_unsafe)
        self._cleanup = cleanup.pop_all()
        self._cleanup.callback(self._engines.close)

    def _is_fixed(self, name: str, given: Any) -> bool:
        """Feeding a fixed input is harmless if the value is the same."""
        fixed = self._program.fixed.get(name)
        if fixed is not None and not np.array_equal(fixed, given):
            cause = f"cannot be fed another value, because --set has fixed it at {fixed}"
            raise UsageError(cause, file=self._program.file, tensor=name)
        return fixed is not None

    def _fed(self, feeds: Mapping[Any, Any], keys: Mapping[str, Value], targets: list[Target]) -> dict[Value, Any]:
        """For each value that is fed, its key in `feeds`."""
        fed, handles = dict[Value, Any](), set()
        for typed, given in feeds.items():
            if self._is_fixed(_name(typed), given):
                continue
            values = [resolve_value(self._program.graph, _name(typed), keys)]
            if self._is_fixed(values[0].name, given):
                continue
            if (node := values[0].node).op == "VarHandleOp":  # it is only a handle, so feed what reads it
                values = [user.outputs[0] for user in node.users if user.op == "ReadVariableOp"]
                handles.add(node)
            for value in values:
                if value in fed:
                    raise UsageError("is fed twice, under different names", tensor=value.name)
                fed[value] = typed
        for node in handles and handles & needed(targets, fed):
            cause = "cannot be fed, as this fetch uses the variable's handle; change it with tfckpt.assign instead"
            raise UsageError(cause, file=self._program.file, tensor=node.name)
        return fed

    def _present_form(self, targets: tuple[Target, ...], fed: frozenset[Value]) -> Form:
        """Training may by now have updated statistics that the checkpoint had at their initial values."""
        form, engine = self._form(targets, fed), self._engines.tensorflow
        if engine is None or not engine.changed:
            return form
        variables = (self._program.graph.nodes[name] for name in form.initial)
        loaded = (node for node in variables if identity(node) in engine.session.ready)
        if updated := {node.name for node in loaded if not were_never_updated(engine.session.read(node))}:
            self._modes.updated |= updated
            self._form.cache_clear()
        return self._form(targets, fed)

    def run(self, fetches: Any = None, feeds: Any = None, *, signature: str | None = None) -> Any:
        """Compute tensors, or run ops. A name gives an array, a list a list and a dict a dict; an op gives None.

        A name is a signature's key, a tensor, a node, or a unique ending such as `logits/BiasAdd`. Without
        fetches, the result is a dict of the signature's outputs, or of the heads of the graph's forward pass.
        `feeds` is a dict by name. If only one input is needed, its value alone will do. Training is switched off,
        unless a train op is among the fetches or its switch is among the feeds.
        """
        engines, query = self._open_engines(), Query(self, fetches, signature)
        targets, signature = query.targets, query.signature
        if not isinstance(feeds, Mapping):
            feeds = {} if feeds is None else {query.input(None)[0]: feeds}
        keys = self._program.keys(signature).inputs
        fed = self._fed(feeds, keys, targets)

        form, notes, *_ = self._present_form(tuple(targets), frozenset(fed))
        for note in (note for note in notes if note not in self._notes_given):
            self._notes_given.add(note)
            warnings.warn(note, stacklevel=2)

        def arrays(engine: Engine) -> dict[Value, Array]:
            typed = {value: fed[self._program.own(value)] for value in form.present(fed)}
            return {value: checked(feeds[name], *engine.type_of(value), _name(name)) for value, name in typed.items()}

        key, own = (tuple(targets), tuple(fed)), [form.own(target) for target in targets]
        results = iter(engines.run(key, form, own, arrays, form.keys(signature).inputs))
        return _map(lambda _: next(results), query.fetches)

    def _open_engines(self) -> Engines:
        if self._closed:
            raise UsageError("the model is closed; restore it again", file=self._program.contents.origin)
        return self._engines

    @property
    def engine(self) -> str:
        """`tensorflow` or `onnx`: the one that did the last run, or else the one that will be tried first."""
        return self._engines.name

    @property
    def graph(self) -> Any:
        """The tf.Graph, with the saved names and collections."""
        return self._open_engines().require_tensorflow("model.graph").completed().graph

    @property
    def session(self) -> Any:
        """The tf.compat.v1.Session, with every stored variable loaded."""
        return self._open_engines().require_tensorflow("model.session").completed().session

    def save(self, path: Path, *, overwrite: bool = False) -> str:
        """Write the whole checkpoint, with its graph and the variables' present values. Returns its path."""
        from tfckpt._model.files.write import save
        from tfckpt._run.tensorflow.saving import current_contents

        engines, program = self._open_engines(), self._program
        if program.init_missing and program.state.missing:
            engines.require_tensorflow("filling in the missing variables").initialize_missing()
        # ONNX Runtime changes nothing.
        contents = current_contents(engines.tensorflow.session) if engines.tensorflow else program.contents
        return save(Checkpoint(contents), path, overwrite=overwrite)

    def close(self) -> None:
        self._closed = True
        self._cleanup.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Model {str(self._program.contents.origin)!r}: {len(self._program.graph.nodes):,} nodes>"


class Query:
    """Some fetches of a model. It tells what they name and which inputs they need, before they are run."""

    def __init__(self, model: Model, fetches: Any = None, signature: str | None = None) -> None:
        self.model, self.program = model, model._program
        network = self.program.network
        if isinstance(fetches, str) and fetches in network.signatures and fetches not in network.graph.nodes:
            fetches, signature = None, fetches
        #: The signature whose keys are meant.
        self.signature, self._given = signature, fetches

    @cached_property
    def fetches(self) -> Any:
        """As they were given, or else the model's own outputs."""
        if self._given is not None:
            return self._given
        return {name: name for name in default_outputs(self.program, self.signature)}

    @cached_property
    def targets(self) -> list[Target]:
        names: list[Any] = []
        _map(names.append, self.fetches)
        keys = self.program.keys(self.signature).outputs
        return [resolve(self.program.graph, _name(name), keys) for name in names]

    def form(self, fed: Iterable[Value], more: Iterable[Target] = ()) -> Form:
        """The form of the model that computes the fetches, and `more`, from these values."""
        return self.model._form((*self.targets, *more), frozenset(fed))

    def input(self, name: Any, named: Iterable[Any] = ()) -> tuple[str, Value]:
        """An input with its name. The name None stands for the only input that is not among those `named`."""
        program, keys = self.program, self.program.keys(self.signature).inputs
        if name is not None:
            return _name(name), resolve_value(program.graph, _name(name), keys)
        fed = {self.input(other)[1] for other in named if other is not None}
        left = [program.own(value) for value in self._unfed(fed)]
        if len(left) != 1:
            listed = ", ".join(program.describe_input(value, keys) for value in left) or "none"
            cause = f"a feed with no name needs exactly one input to go to; it has {listed}"
            raise UsageError(cause, file=program.file)
        return next((key for key, value in keys.items() if value is left[0]), left[0].short_name), left[0]

    def _unfed(self, fed: Collection[Value]) -> list[Value]:
        """The inputs that are still to be fed, or else those that could be."""
        form = self.form(fed).program
        targets, fed = [form.own(target) for target in self.targets], set(form.present(fed))
        nodes = needed(targets, fed)
        defaulted = (node.outputs[0] for node in by_name(nodes) if node.op == "PlaceholderWithDefault")
        return form.unfed(nodes, targets, fed) or [value for value in defaulted if value.shape != ()]

    def run(self, feeds: Mapping[str, Any]) -> Any:
        return self.model.run(self.fetches, feeds, signature=self.signature)

    def probe(self, values: Iterable[Value], feeds: Mapping[str, Any]) -> list[Array]:
        """Other values, in a run that the user did not ask for. Their own run is still to give its notes."""
        given = set(self.model._notes_given)
        with warnings.catch_warnings(action="ignore"):
            arrays = self.model.run([value.name for value in values], feeds, signature=self.signature)
        self.model._notes_given = given
        return list(arrays)


def _name(element: Any) -> Any:
    """A tensor or op of `model.graph` stands for its name."""
    return getattr(element, "name", element)


def _map(function: Any, fetches: Any) -> Any:
    if isinstance(fetches, Mapping) and not hasattr(fetches, "name"):
        return {key: _map(function, item) for key, item in fetches.items()}
    if isinstance(fetches, (list, tuple)):
        items = [_map(function, item) for item in fetches]
        return items if isinstance(fetches, list) else tuple(items)
    return function(fetches)


def restore(
    source: Source,
    *,
    outputs: Iterable[str] | None = None,
    allow_unsafe: bool = False,
    init_missing: bool = False,
    tags: str | Iterable[str] | None = None,
    engine: str = "auto",
    inference: bool = True,
    fixed: Mapping[str, Any] | None = None,
) -> Model:
    """Load a model, ready to run. Close it, or use it in a `with` block.

    `engine` is `tensorflow`, `onnx`, or `auto` for TensorFlow where it is installed and can do the job. With
    `inference=False`, every fetch runs on the graph as it was saved, with its dropout and its batch statistics.
    `fixed` gives inputs a constant value. `tags` choose among a SavedModel's graphs.

    `outputs` limits TensorFlow's import to what these tensors need. A fetch that would write files, use the network
    or call Python is refused without `allow_unsafe`. One that reads a variable which the checkpoint lacks
    is refused without `init_missing`, which gives such variables their initial values.
    """
    contents = with_tags(contents_of(source), tags)
    with ExitStack() as cleanup:
        network = runnable(contents, scratch_for(contents, cleanup), inference)
        modes = Modes(Program(contents, network, init_missing), fixed, inference)
        return Model(modes, engine, None if outputs is None else _names.listed(outputs), allow_unsafe, cleanup)
