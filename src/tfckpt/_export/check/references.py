"""What computes the original model's answers: Keras for a Keras file, and TensorFlow for any model."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterator, Mapping
from importlib.util import find_spec
from typing import Any, NamedTuple, TypeAlias

from tfckpt._graph.graph import OPAQUE, all_nodes
from tfckpt._lazy import Array, np
from tfckpt._model.program.program import Program
from tfckpt._model.program.signature import Ends
from tfckpt._readers.keras.entries import KERAS_PACKAGES, class_in
from tfckpt._readers.keras.source import KerasSource
from tfckpt._run.engines import has_tensorflow
from tfckpt._run.tensorflow.importing import quiet

Runner: TypeAlias = Callable[[Mapping[str, Array]], list[Array]]

#: The package that loads the files of each major release.
_LOADERS = {"2": "tf_keras", "3": "keras"}


class Reference(NamedTuple):
    name: str
    run: Runner


def _names_only_keras(config: Any) -> bool:
    """Keras imports the modules that a config names, and may run the code of a function in it."""
    pending = [config]
    while pending:
        item = pending.pop()
        if isinstance(item, dict):
            module = item.get("module")
            if module and (not isinstance(module, str) or module.partition(".")[0] not in KERAS_PACKAGES):
                return False
            if class_in(item) in ("Lambda", "__lambda__"):
                return False
        pending += item.values() if isinstance(item, dict) else item if isinstance(item, list) else ()
    return True


def keras_runner(package: str, path: str) -> Runner:
    """It takes the inputs, and gives the outputs, in the model's own order."""
    with quiet():
        keras: Any = importlib.import_module(package)
        model = keras.models.load_model(path, compile=False)

    if package == "keras":
        tree, structure = keras.tree, getattr(model, "_inputs_struct", None)
    else:
        tree, structure = importlib.import_module("tensorflow").nest, getattr(model, "_nested_inputs", None)

    def run(feeds: Mapping[str, Array]) -> list[Array]:
        arrays = list(feeds.values())
        inputs = arrays[0] if structure is None else tree.pack_sequence_as(structure, arrays)
        with quiet():
            return [np.asarray(result) for result in tree.flatten(model.predict_on_batch(inputs))]

    return run


def _keras(program: Program, ends: Ends) -> Reference | None:
    """Only the whole model, as its file has it, and only in the major release that wrote it."""
    contents, source, keys = program.contents, program.contents.source_as(KerasSource), program.keys()
    if source is None or contents.changes or program.network is not contents.network or not source.file.on_disk:
        return None
    whole = [list(side.values()) for side in keys] == [list(ends.inputs.values()), list(ends.outputs.values())]
    is_plain = not any(node.op.startswith(OPAQUE) for node in all_nodes(program.graph))
    package = None if source.saved.backend == "theano" else _LOADERS.get(source.saved.version.partition(".")[0])
    if not (whole and is_plain and package and find_spec(package) and _names_only_keras(source.json())):
        return None
    try:
        return Reference("Keras", keras_runner(package, source.file.path))
    except Exception:  # it has no backend, or the file is too old for it
        return None


def _tensorflow(program: Program, ends: Ends) -> Reference:
    from tfckpt._run.tensorflow.engine import TensorFlowEngine

    targets = list(ends.outputs.values())
    engine = TensorFlowEngine(program, targets, allow_unsafe=False)

    def run(feeds: Mapping[str, Array]) -> list[Array]:
        results = engine.run(program, targets, {ends.inputs[name]: array for name, array in feeds.items()}, ends.inputs)
        return [result for result in results if result is not None]

    return Reference("TensorFlow", run)


def references(program: Program, ends: Ends) -> Iterator[Callable[[], Reference | None]]:
    """Those that are installed, the most independent first. Making one may fail."""
    yield lambda: _keras(program, ends)
    if has_tensorflow():
        yield lambda: _tensorflow(program, ends)
