"""`restore`: a saved graph with its weights, running on TensorFlow."""

from __future__ import annotations

import tempfile
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, Self

from tfckpt import _names
from tfckpt._checkpoint import Checkpoint
from tfckpt._formats.read import Path, Source, contents_of
from tfckpt._formats.write import save
from tfckpt._graph.flow import PLACEHOLDER_OPS
from tfckpt._graph.graph import CONTROL, Port
from tfckpt._graph.prune import needed
from tfckpt._lazy import Array
from tfckpt._run.assets import assets_of
from tfckpt._run.engine import Engine, as_array
from tfckpt._run.feeds import checked
from tfckpt._run.importing import add_collections, tensorflow
from tfckpt._run.lookup import choose_signature, graph_of, resolve
from tfckpt._run.program import Plan, Program, default_fetches, runnable
from tfckpt._run.safety import is_url
from tfckpt._run.saving import current_contents
from tfckpt.errors import NotFoundError, UnsupportedError, UsageError

_OPT_IN = "If you trust this graph, pass --allow-unsafe (allow_unsafe=True)"


class Model:
    """A restored graph. Variables are loaded, and tables filled, when a fetch first needs them."""

    def __init__(self, source: Source, outputs: Iterable[str] | None, allow_unsafe: bool, init_missing: bool) -> None:
        contents = contents_of(source)
        remote = contents.graph_source and contents.graph_source.file.remote and assets_of(graph_of(contents))
        self._scratch = tempfile.TemporaryDirectory(prefix="tfckpt-") if remote else None
        self._program = Program(
            contents, runnable(contents, self._scratch.name if self._scratch else None), init_missing
        )
        self._allow_unsafe, self._complete, self._closed = allow_unsafe, False, False
        #: The queues and iterators that the user has filled.
        self._filled: set[str] = set()
        #: The last run's feeds, which a missing variable's initializer may need.
        self._fed: dict[Port, Array] = {}
        self._keep = set(self._program.graph.nodes) if outputs is None else self._kept(outputs)
        self._engine = Engine(tensorflow(), self._program, self._keep, allow_unsafe)

    def _kept(self, outputs: Iterable[str]) -> set[str]:
        program = self._program
        targets = self._targets(_names.listed(outputs), None)
        if program.init_missing:  # `save` fills in every variable, whatever was fetched
            targets += [Port(name, CONTROL) for name in program.state.missing]
        plan = program.plan(targets, (), main=program.state.main_ops)
        # `save` reads a table through the ops that export it.
        exports = [saved.value.node for saved in program.state.saved if saved.variable is None]
        return program.graph.ancestors([*plan.nodes, *exports])

    def _targets(self, names: Iterable[Any], signature: str | None) -> list[Port]:
        program = self._program
        chosen = choose_signature(program.graph, program.signatures, signature)
        return [resolve(program.shapes, _name(name), chosen.outputs if chosen else None) for name in names]

    def _require_imported(self, nodes: Iterable[str]) -> None:
        if pruned := sorted(set(nodes) - self._keep):
            cause = f"the outputs given to restore do not use {_names.quoted(pruned, 2)}; restore it without them"
            raise UsageError(cause, file=self._program.graph.file)

    def _feeds(self, feeds: Mapping[Any, Any], keys: Mapping[str, Port], targets: list[Port]) -> dict[Port, Array]:
        flow, values, handles = self._program.flow, dict[Port, Array](), set[str]()
        for typed, value in feeds.items():
            tensors = [resolve(self._program.shapes, _name(typed), keys)]
            if flow.ops[name := tensors[0].node] == "VarHandleOp":  # only a handle, so feed what reads it
                tensors = [Port(user, 0) for user in flow.consumers[name] if flow.ops[user] == "ReadVariableOp"]
                handles.add(name)
            for tensor in tensors:
                if tensor in values:
                    raise UsageError("is fed twice, under different names", tensor=str(tensor))
                if tensor.node in self._keep:  # one that was pruned cannot matter
                    values[tensor] = checked(value, *self._engine.type_of(tensor), _name(typed))
        for name in handles and handles & needed(flow, targets, values):
            cause = "cannot be fed, as this fetch uses the variable's handle; change it with tfckpt.assign instead"
            raise UsageError(cause, file=self._program.graph.file, tensor=name)
        return values

    def _main_ops(self) -> list[str]:
        """A SavedModel's setup, less any that TensorFlow cannot run: what uses its result fails on its own."""
        program = self._program
        broken = self._engine.left_out.keys() - program.safety.hazards.keys()
        return [op for op in program.state.main_ops if not broken or broken.isdisjoint(program.graph.ancestors([op]))]

    def _check_ops(self, plan: Plan, values: Mapping[Port, Array]) -> None:
        safety, file, left_out = self._program.safety, self._program.graph.file, self._engine.left_out
        if not self._allow_unsafe:
            unsafe = [f"{name!r} is {safety.hazards[name]}" for name in sorted(plan.nodes & safety.hazards.keys())]
            paths = (t for t, value in values.items() if t.node in safety.paths and value.dtype == object)
            unsafe += [
                f"{str(t)!r} is a path to read, and was fed a URL" for t in paths if any(map(is_url, values[t].flat))
            ]
            if unsafe:
                listed = "\n".join([*unsafe[:10], *([f"and {len(unsafe) - 10} more"] if len(unsafe) > 10 else [])])
                raise UnsupportedError(
                    f"refused to run:\n{listed}\n{_OPT_IN}, or feed the outputs of these nodes", file=file
                )
        for name in sorted(plan.nodes & left_out.keys()):
            raise UnsupportedError(
                f"{left_out[name]}; feed its output, or fetch something else", file=file, tensor=name
            )

    def _check(self, plan: Plan, targets: list[Port], values: Mapping[Port, Array], keys: Mapping[str, Port]) -> None:
        program = self._program
        missing = [t for t in program.unfed(plan.nodes, targets, values) if not self._is_filled(t.node)]
        # Whatever is wrong with a pipeline, feeding past it is the cure.
        if all(program.flow.ops[tensor.node] in PLACEHOLDER_OPS for tensor in missing):
            self._check_ops(plan, values)
        if missing:
            listed = ", ".join(program.describe_input(tensor, keys.items()) for tensor in missing)
            raise UsageError(f"missing feed{'s' * (len(missing) > 1)}: {listed}", file=program.graph.file)
        program.require_stored(plan.absent, "pass --init-missing (init_missing=True) to use their initial values")

    def _is_filled(self, name: str) -> bool:
        return bool(self._filled) and not self._filled.isdisjoint(self._program.graph.ancestors([name]))

    def _run(self, names: list[Any], feeds: Mapping[Any, Any], signature: str | None) -> list[Array | None]:
        program, engine = self._program, self._open_engine()
        chosen = choose_signature(program.graph, program.signatures, signature)
        keys = chosen.inputs if chosen else {}
        targets = self._targets(names, signature)
        self._require_imported(target.node for target in targets)
        values = self._feeds(feeds, keys, targets)
        plan = program.plan(targets, values, engine.ready, self._main_ops())
        self._check(plan, targets, values, keys)
        fed = {engine.element(tensor): value for tensor, value in values.items()}
        engine.prepare(plan, fed)
        self._fed = values if program.init_missing else {}
        results = engine.run([engine.value(target) for target in targets], fed)
        for name in plan.nodes:
            if (op := program.flow.ops[name]).startswith(("MakeIterator", "QueueEnqueue")):
                self._filled.add(program.flow.sources(name)[op == "MakeIterator"])
        return [None if result is None else as_array(result) for result in results]

    def run(self, fetches: Any = None, feeds: Mapping[Any, Any] | None = None, *, signature: str | None = None) -> Any:
        """Compute tensors, or run ops. A name gives an array, a list a list and a dict a dict; an op gives None.

        A name is a signature's key, a tensor, a node, or a unique ending such as `logits/BiasAdd`. Without
        fetches, the result is a dict of the signature's outputs, or of the graph's likeliest output.
        """
        program = self._program
        if isinstance(fetches, str) and fetches in program.signatures and fetches not in program.graph.nodes:
            fetches, signature = None, fetches
        if fetches is None:
            fetches = {name: name for name in default_fetches(program, signature)}
        names: list[Any] = []
        _map(names.append, fetches)
        results = iter(self._run(names, feeds or {}, signature))
        return _map(lambda _: next(results), fetches)

    def _open_engine(self) -> Engine:
        if self._closed:
            raise UsageError("the model is closed; restore it again", file=self._program.contents.origin)
        return self._engine

    def _completed(self) -> Engine:
        """What the user runs directly goes unseen, so everything has to be ready first."""
        program, engine = self._program, self._open_engine()
        if not self._complete:
            self._check_ops(plan := program.plan([], (), engine.ready, self._main_ops()), {})
            engine.prepare(plan, {})
            state = program.state
            stored = [Port(name, CONTROL) for name in state.stored if name in self._keep]
            engine.prepare(program.plan(stored, (), engine.ready), {})
            for name in sorted(state.holders & self._keep):
                self._prepare_if_possible(name)
            add_collections(program.graph, engine.graph)
            self._complete = True
        return engine

    def _prepare_if_possible(self, name: str) -> None:
        """A table whose file is gone stays empty, and TensorFlow says so if it is used."""
        plan = self._program.plan([Port(name, CONTROL)], (), self._engine.ready)
        if any(step.values for step in plan.steps):  # a saved table would be empty without a word
            self._check_ops(plan, {})
            self._engine.prepare(plan, {})
        elif plan.steps and plan.nodes <= self._keep and plan.nodes.isdisjoint(self._engine.left_out):
            with suppress(UsageError, NotFoundError, UnsupportedError):
                self._engine.prepare(plan, {})

    @property
    def graph(self) -> Any:
        """The tf.Graph, with the saved names and collections."""
        return self._completed().graph

    @property
    def session(self) -> Any:
        """The tf.compat.v1.Session, with every stored variable loaded."""
        return self._completed().session

    def save(self, path: Path, *, overwrite: bool = False) -> str:
        """Write the whole checkpoint, with its graph and the variables' present values. Returns its path."""
        if self._program.init_missing:
            self._initialize_missing()
        return save(Checkpoint(current_contents(self._open_engine())), path, overwrite=overwrite)

    def _initialize_missing(self) -> None:
        """Give an initial value to each variable that the checkpoint lacks and that no fetch has needed."""
        program, engine = self._program, self._open_engine()
        targets = [Port(name, CONTROL) for name in program.state.missing]
        plan = program.plan(targets, self._fed, engine.ready)
        if unfed := program.unfed(plan.nodes, targets, self._fed):
            listed = ", ".join(program.describe_input(tensor) for tensor in unfed)
            cause = f"cannot fill in the missing variables, because their initial values need a feed: {listed}"
            raise UsageError(cause, file=program.graph.file)
        self._check_ops(plan, self._fed)
        program.require_stored(plan.absent, "the graph gives them no initial value either")
        engine.prepare(plan, {engine.element(tensor): value for tensor, value in self._fed.items()})

    def close(self) -> None:
        self._closed = True
        self._engine.session.close()
        if self._scratch:
            self._scratch.cleanup()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Model {str(self._program.contents.origin)!r}: {len(self._keep):,} nodes>"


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
    source: Source, *, outputs: Iterable[str] | None = None, allow_unsafe: bool = False, init_missing: bool = False
) -> Model:
    """Load a checkpoint's graph into TensorFlow. Close the model, or use it in a `with` block.

    `outputs` limits the import to what these tensors need. A fetch that would write files, use the network
    or call Python is refused without `allow_unsafe`. One that reads a variable which the checkpoint lacks
    is refused without `init_missing`, which gives such variables their initial values.
    """
    return Model(source, outputs, allow_unsafe, init_missing)
