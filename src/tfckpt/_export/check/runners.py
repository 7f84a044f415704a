"""Loading an exported model as its users will, and the original in Keras or TensorFlow."""

from __future__ import annotations

import importlib.util
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from tfckpt._graph.graph import OPAQUE, all_nodes
from tfckpt._graph.shapes import PartialShape
from tfckpt._lazy import Array, extra, np
from tfckpt._model.program.program import Program
from tfckpt._model.program.signature import Ends
from tfckpt._readers.keras.entries import KERAS_PACKAGES, class_in
from tfckpt._readers.keras.source import KerasSource
from tfckpt._run.engines import has_tensorflow
from tfckpt._run.onnx_engine import OnnxSession
from tfckpt._run.restore import restore
from tfckpt._run.tensorflow.importing import quiet
from tfckpt.errors import CorruptError

#: For each format, the module that loads it. The others are loaded by either engine.
_LOADERS = {"onnx": "onnxruntime", "torch": "torch", "keras": "keras"}
#: The package that loads the files of each major release.
_KERAS_RELEASES = {"2": "tf_keras", "3": "keras"}


class Runner(NamedTuple):
    #: What runs it.
    name: str
    run: Callable[[Mapping[str, Array]], list[Array]]
    #: The inputs' shapes, where the file says more than the graph.
    shapes: Mapping[str, PartialShape] = {}


def require_loader(to: str) -> None:
    """Before the export, which may be long."""
    module = _LOADERS.get(to) or ("tensorflow" if has_tensorflow() else "onnxruntime")
    if importlib.util.find_spec(module) is None:
        extra(module, "onnx" if module == "onnxruntime" else "dev", "--check")


def _onnx(path: str) -> Runner:
    if importlib.util.find_spec("onnx"):
        checker: Any = importlib.import_module("onnx.checker")
        try:
            checker.check_model(path, full_check=True)
        except Exception as error:
            raise CorruptError(f"fails ONNX's checker: {str(error)[:500]}", file=path) from error
    session = OnnxSession(path, path)
    return Runner("ONNX Runtime", session.run, session.input_shapes)


def _torch(path: str) -> Runner:
    """The code is our own, and was written a moment ago."""
    torch: Any = importlib.import_module("torch")
    spec = importlib.util.spec_from_file_location("tfckpt_exported_model", os.path.join(path, "model.py"))
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    was_off, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        spec.loader.exec_module(module)
    finally:
        sys.dont_write_bytecode = was_off
    model = module.load()

    def run(feeds: Mapping[str, Array]) -> list[Array]:
        with torch.no_grad():
            results = model(*map(torch.from_numpy, feeds.values()))
        return [np.asarray(result) for result in (results if isinstance(results, tuple) else [results])]

    return Runner("PyTorch", run)


def _keras(package: str, path: str) -> Runner:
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

    return Runner("Keras", run)


def _tensorflow_file(path: str, inputs: Sequence[str], outputs: Sequence[str]) -> Runner:
    engine = "tensorflow" if has_tensorflow() else "onnx"

    def run(feeds: Mapping[str, Array]) -> list[Array]:
        with restore(path, engine=engine) as model:
            results: list[Array] = model.run(list(outputs), dict(zip(inputs, feeds.values(), strict=False)))
        return results

    return Runner("TensorFlow" if engine == "tensorflow" else "ONNX Runtime", run)


def load_exported(to: str, path: str, inputs: Sequence[str], outputs: Sequence[str]) -> Runner:
    """The names are those in the file."""
    if to == "onnx":
        return _onnx(path)
    if to == "torch":
        return _torch(path)
    if to == "keras":
        return _keras("keras", path)
    return _tensorflow_file(path, inputs, outputs)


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


def original_in_keras(program: Program, ends: Ends) -> Runner | None:
    """Only the whole model, as its file has it, and only in the major release that wrote it."""
    contents, source, keys = program.contents, program.contents.source_as(KerasSource), program.keys()
    if source is None or contents.changes or program.network is not contents.network or not source.file.on_disk:
        return None
    whole = [list(side.values()) for side in keys] == [list(ends.inputs.values()), list(ends.outputs.values())]
    is_plain = not any(node.op.startswith(OPAQUE) for node in all_nodes(program.graph))
    package = None if source.saved.backend == "theano" else _KERAS_RELEASES.get(source.saved.version.partition(".")[0])
    if not (whole and is_plain and package and importlib.util.find_spec(package) and _names_only_keras(source.json())):
        return None
    try:
        return _keras(package, source.file.path)
    except Exception:  # it has no backend, or the file is too old for it
        return None


def original_in_tensorflow(program: Program, ends: Ends) -> Runner | None:
    if not has_tensorflow():
        return None
    from tfckpt._run.tensorflow.engine import TensorFlowEngine

    targets = list(ends.outputs.values())
    engine = TensorFlowEngine(program, targets, allow_unsafe=False)

    def run(feeds: Mapping[str, Array]) -> list[Array]:
        results = engine.run(program, targets, {ends.inputs[name]: array for name, array in feeds.items()}, ends.inputs)
        return [result for result in results if result is not None]

    return Runner("TensorFlow", run)
