"""`restore`: a saved graph with its weights, ready to run."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from typing import Any, Self

from tfckpt import _names
from tfckpt._checkpoint import Checkpoint
from tfckpt._formats.read import Path, Source, contents_of
from tfckpt._ir.graph import Value, needed
from tfckpt._lazy import Array
from tfckpt._program.loading import runnable
from tfckpt._program.names import Target, network_of, resolve, resolve_value, with_tags
from tfckpt._program.program import Program, by_name
from tfckpt._run.feeds import checked
from tfckpt._run.tensorflow.engine import TensorFlowEngine
from tfckpt.errors import UsageError


class Model:
    """A restored model. Get one from `tfckpt.restore`."""

    def __init__(self, program: Program, outputs: list[str] | None, allow_unsafe: bool, cleanup: ExitStack) -> None:
        self._program, self._cleanup, self._closed = program, cleanup, False
        targets = None if outputs is None else self._targets(outputs, None)
        self._engine = TensorFlowEngine(program, targets, allow_unsafe)
        cleanup.callback(self._engine.close)

    def _targets(self, names: Iterable[Any], signature: str | None) -> list[Target]:
        keys = self._program.keys(signature).outputs
        return [resolve(self._program.graph, _name(name), keys) for name in names]

    def _fetches(self, fetches: Any, signature: str | None) -> tuple[Any, list[Target], str | None]:
        """The fetches with the defaults filled in, what they name, and the signature whose keys are meant."""
        program = self._program
        if isinstance(fetches, str) and fetches in program.network.signatures and fetches not in program.graph.nodes:
            fetches, signature = None, fetches
        if fetches is None:
            fetches = {name: name for name in program.default_outputs(signature)}
        names: list[Any] = []
        _map(names.append, fetches)
        return fetches, self._targets(names, signature), signature

    def _input(self, name: Any, named: Iterable[Any], fetches: Any, signature: str | None) -> tuple[str, Value]:
        """An input with its name. The name None stands for the only input that is not among those `named`."""
        program = self._program
        if name is not None:
            return _name(name), resolve_value(program.graph, _name(name), program.keys(signature).inputs)
        _, targets, signature = self._fetches(fetches, signature)
        keys = program.keys(signature).inputs
        fed = {resolve_value(program.graph, _name(other), keys) for other in named if other is not None}
        nodes = needed(targets, fed)
        defaulted = (node.outputs[0] for node in by_name(nodes) if node.op == "PlaceholderWithDefault")
        left = program.unfed(nodes, targets, fed) or [value for value in defaulted if value.shape != ()]
        if len(left) != 1:
            listed = ", ".join(program.describe_input(value, keys) for value in left) or "none"
            raise UsageError(
                f"a feed with no name needs exactly one input to go to; it has {listed}", file=program.file
            )
        return next((key for key, value in keys.items() if value is left[0]), left[0].short_name), left[0]

    def _feeds(self, feeds: Mapping[Any, Any], keys: Mapping[str, Value], targets: list[Target]) -> dict[Value, Array]:
        arrays, handles = dict[Value, Array](), set()
        for typed, given in feeds.items():
            values = [resolve_value(self._program.graph, _name(typed), keys)]
            if (node := values[0].node).op == "VarHandleOp":  # it is only a handle, so feed what reads it
                values = [user.outputs[0] for user in node.users if user.op == "ReadVariableOp"]
                handles.add(node)
            for value in values:
                if value in arrays:
                    raise UsageError("is fed twice, under different names", tensor=value.name)
                arrays[value] = checked(given, *self._engine.type_of(value), _name(typed))
        for node in handles and handles & needed(targets, arrays):
            cause = "cannot be fed, as this fetch uses the variable's handle; change it with tfckpt.assign instead"
            raise UsageError(cause, file=self._program.file, tensor=node.name)
        return arrays

    def run(self, fetches: Any = None, feeds: Any = None, *, signature: str | None = None) -> Any:
        """Compute tensors, or run ops. A name gives an array, a list a list and a dict a dict; an op gives None.

        A name is a signature's key, a tensor, a node, or a unique ending such as `logits/BiasAdd`. Without
        fetches, the result is a dict of the signature's outputs, or of the graph's likeliest output.
        `feeds` is a dict by name. If only one input is needed, its value alone will do.
        """
        engine = self._open_engine()
        fetches, targets, signature = self._fetches(fetches, signature)
        if feeds is not None and not isinstance(feeds, Mapping):
            feeds = {self._input(None, (), fetches, signature)[0]: feeds}
        keys = self._program.keys(signature).inputs
        results = iter(engine.run(targets, self._feeds(feeds or {}, keys, targets), keys))
        return _map(lambda _: next(results), fetches)

    def _open_engine(self) -> TensorFlowEngine:
        if self._closed:
            raise UsageError("the model is closed; restore it again", file=self._program.contents.origin)
        return self._engine

    @property
    def graph(self) -> Any:
        """The tf.Graph, with the saved names and collections."""
        return self._open_engine().completed().graph

    @property
    def session(self) -> Any:
        """The tf.compat.v1.Session, with every stored variable loaded."""
        return self._open_engine().completed().session

    def save(self, path: Path, *, overwrite: bool = False) -> str:
        """Write the whole checkpoint, with its graph and the variables' present values. Returns its path."""
        from tfckpt._formats.write import save
        from tfckpt._run.tensorflow.saving import current_contents

        engine = self._open_engine()
        if self._program.init_missing:
            engine.initialize_missing()
        return save(Checkpoint(current_contents(engine.session)), path, overwrite=overwrite)

    def close(self) -> None:
        self._closed = True
        self._cleanup.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Model {str(self._program.contents.origin)!r}: {len(self._program.graph.nodes):,} nodes>"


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
) -> Model:
    """Load a checkpoint's graph into TensorFlow. Close the model, or use it in a `with` block.

    `outputs` limits the import to what these tensors need. A fetch that would write files, use the network
    or call Python is refused without `allow_unsafe`. One that reads a variable which the checkpoint lacks
    is refused without `init_missing`, which gives such variables their initial values.
    """
    contents = with_tags(contents_of(source), tags)
    with ExitStack() as cleanup:
        scratch = None
        if network_of(contents).assets and contents.graph_source and not contents.graph_source.file.on_disk:
            from tempfile import TemporaryDirectory

            scratch = cleanup.enter_context(TemporaryDirectory(prefix="tfckpt-"))
        program = Program(contents, runnable(contents, scratch), init_missing)
        return Model(program, None if outputs is None else _names.listed(outputs), allow_unsafe, cleanup.pop_all())
