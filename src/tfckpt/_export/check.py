"""`export --check`: loading an exported model as its users will, and comparing its answers with the original's."""

from __future__ import annotations

import importlib.util
import math
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tfckpt._analysis.likely_shape import likely_shape
from tfckpt._analysis.record import Record
from tfckpt._analysis.training_mode import TrainingMode
from tfckpt._graph.graph import OPAQUE, Value, all_nodes
from tfckpt._graph.passes.quantization import has_quantized_values
from tfckpt._graph.shapes import PartialShape
from tfckpt._lazy import Array, extra, np
from tfckpt._model.files.keras.joined.source import JoinedSource
from tfckpt._model.program.program import Program
from tfckpt._model.program.signature import Ends
from tfckpt._readers.keras.entries import KERAS_PACKAGES, class_in
from tfckpt._readers.keras.source import KerasSource
from tfckpt._run.engines import has_tensorflow
from tfckpt._run.onnx_engine import OnnxSession
from tfckpt._run.restore import restore
from tfckpt._run.tensorflow.importing import quiet
from tfckpt._storage.tensors.dtypes import BY_NAME
from tfckpt.errors import CorruptError, Error

#: For each format, the module that loads it. The others are loaded by either engine.
_LOADERS = {"onnx": "onnxruntime", "torch": "torch", "keras": "keras"}
#: The package that loads the files of each major release.
_KERAS_RELEASES = {"2": "tf_keras", "3": "keras"}
#: The batch size, every other open size, and the bound below which integers are drawn. The first set tests the most.
_ATTEMPTS = ((2, 32, 3), (1, 64, 2), (1, 256, 2), (1, 1, 2), (1, 32, 1))
#: A last try for a signal of free length, which may have to fill a long window. It is a second of speech.
_LONG_SIGNAL = (1, 16_000, 2)
#: Two numbers agree within the first share of their own size plus the second of the largest in the result, or of 1.
_RELATIVE, _ABSOLUTE = 1e-3, 1e-4
#: How much more a float of 16 bits may be off.
_HALF_PRECISION = 50
#: Engines round quantized activations differently. This is a share of the largest result, or of 255 for one of 8 bits.
_QUANTIZED = 0.06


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

    def predict(inputs: Any) -> list[Array]:
        if package != "keras":
            return [np.asarray(result) for result in tree.flatten(model.predict_on_batch(inputs))]
        # `predict` takes no text, and no input or output without a batch axis.
        tensors = tree.map_structure(lambda x: keras.ops.convert_to_tensor(x, _keras_dtype(x)), inputs)
        return [np.asarray(keras.ops.convert_to_numpy(y)) for y in tree.flatten(model(tensors, training=False))]

    def run(feeds: Mapping[str, Array]) -> list[Array]:
        arrays = list(feeds.values())
        with quiet():
            for layer in model._flatten_layers():
                if getattr(layer, "stateful", False) and not hasattr(layer, "layers"):
                    layer.reset_states()
            return predict(arrays[0] if structure is None else tree.pack_sequence_as(structure, arrays))

    return Runner("Keras", run)


def _keras_dtype(array: Array) -> str | None:
    return "string" if array.dtype == object else None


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
    if source is None or not contents.format.startswith("keras"):  # Keras cannot load another format's config
        return None
    if isinstance(source, JoinedSource):  # its file has other weights, or none
        return None
    if contents.changes or program.network is not contents.network or not source.file.on_disk:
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


def _shape(value: Value, exported: PartialShape | None) -> PartialShape:
    """Where the graph states no shape, the export has chosen a rank, and the input's first use suggests the sizes."""
    if value.shape is not None:
        return value.shape
    likely = likely_shape(value)
    if exported is None or len(exported) == len(likely):
        return likely
    is_flattened = len(exported) == 2 and len(likely) > 2 and None not in likely[1:]
    return (None, math.prod(size or 0 for size in likely[1:])) if is_flattened else exported


def _sample_inputs(
    program: Program, inputs: Mapping[str, Value], shapes: Mapping[str, PartialShape]
) -> Iterator[dict[str, Array]]:
    """`shapes` are those that the exported file states, if it does."""
    settings, random = TrainingMode(program.graph).settings, np.random.default_rng(0)

    def sample(name: str, value: Value, batch: int, size: int, bound: int) -> Array:
        dtype, stated = value.dtype or BY_NAME["float32"], _shape(value, shapes.get(name))
        guesses = [batch] + [size] * len(stated)
        shape = [guess if known is None else known for known, guess in zip(stated, guesses, strict=False)]
        if dtype.kind == "string":
            return np.full(shape, b"a", object)
        if value in settings:
            return np.full(shape, settings[value], dtype.numpy)
        if dtype.kind == "int" and len(shape) < 2 and bound > 1:  # most likely lengths or sizes
            return np.full(shape, bound - 1, dtype.numpy)
        values = random.integers(0, bound, shape) if dtype.kind in ("int", "bool") else random.random(shape)
        return np.asarray(values).astype(dtype.numpy)

    open_sizes = [(value, _shape(value, shapes.get(name))[1:].count(None)) for name, value in inputs.items()]
    free = {(value.dtype and value.dtype.kind, count) for value, count in open_sizes if count}
    for attempt in (*_ATTEMPTS, _LONG_SIGNAL) if free == {("float", 1)} else _ATTEMPTS:
        yield {name: sample(name, value, *attempt) for name, value in inputs.items()}


@dataclass(frozen=True)
class Check(Record):
    ok: bool
    #: What ran the exported model, and what ran the original. None where that was not done.
    ran_on: str | None
    compared_with: str | None
    largest_difference: float | None
    #: All of this in a sentence.
    summary: str


class _NothingToCompareError(Exception):
    """The original ran and gave only empty outputs, such as from a window that is longer than the input."""


def _words(error: Exception) -> str:
    return (error.cause if isinstance(error, Error) else f"{type(error).__name__}: {error}").split("\n")[0][:300]


def _difference(actual: Array, expected: Array) -> tuple[float, bool]:
    """The largest difference, and whether the arrays agree. They have the same shape."""
    if expected.dtype.kind not in "fcV":
        is_equal = np.array_equal(actual, expected)
        return float(not is_equal), is_equal
    slack = _HALF_PRECISION if expected.dtype.itemsize < 4 else 1
    actual, expected = actual.astype(complex), expected.astype(complex)
    finite = np.isfinite(expected) & np.isfinite(actual)
    scale = max(1.0, float(np.abs(expected[finite]).max(initial=0)))
    agrees = np.allclose(actual, expected, _RELATIVE * slack, _ABSOLUTE * slack * scale, equal_nan=True)
    return float(np.abs(actual[finite] - expected[finite]).max(initial=0)), agrees


def _rounded_difference(actual: Array, expected: Array) -> tuple[float, bool]:
    """As `_difference`, for a model whose activations are quantized."""
    is_8_bits = expected.dtype.kind in "iu" and expected.itemsize == 1
    if expected.dtype.kind != "f" and expected.dtype != np.int16 and not is_8_bits:
        return _difference(actual, expected)
    difference, agrees = _difference(actual.astype(float), expected.astype(float))
    largest = 255 if is_8_bits else np.abs(expected.astype(float)).max(initial=0)
    return difference, agrees or bool(np.allclose(actual, expected.astype(float), 0, _QUANTIZED * largest))


def _compare(
    loaded: Runner, reference: Runner, names: Sequence[str], feeds: Mapping[str, Array], is_quantized: bool
) -> Check:
    """Raises if the original cannot run on these feeds."""
    expected, again = reference.run(feeds), reference.run(feeds)
    if not any(array.size for array in expected):
        raise _NothingToCompareError
    try:
        actual = loaded.run(feeds)
    except Exception as error:
        summary = f"{reference.name} runs the original, but {loaded.name} does not run the export: {_words(error)}"
        return Check(False, None, reference.name, None, summary)
    start, largest, random = f"ran it on {loaded.name} and compared it with {reference.name}", 0.0, []
    for name, got, wanted, repeated in zip(names, actual, expected, again, strict=True):
        if wanted.shape != repeated.shape or not _difference(repeated, wanted)[1]:
            random.append(name)
            continue
        if got.shape != wanted.shape:
            summary = f"{start}: {name!r} has the shape {list(got.shape)}, and should have {list(wanted.shape)}"
            return Check(False, loaded.name, reference.name, None, summary)
        difference, agrees = (_rounded_difference if is_quantized else _difference)(got, wanted)
        if not agrees:
            summary = f"{start}: {name!r} is off by {difference:.3g}"
            return Check(False, loaded.name, reference.name, difference, summary)
        largest = max(largest, difference)
    if len(random) == len(names):
        return Check(True, loaded.name, None, None, f"ran it on {loaded.name}; not compared, as its outputs are random")
    left_out = f". Not compared, because it is random: {', '.join(map(repr, random))}" if random else ""
    return Check(True, loaded.name, reference.name, largest, f"{start}: they agree within {largest:.2g}{left_out}")


def _check(program: Program, ends: Ends, loaded: Runner) -> Check:
    is_keras = program.network.kind == "keras"
    why = "neither TensorFlow nor Keras is installed" if is_keras else "TensorFlow is not installed"
    for original in (original_in_keras, original_in_tensorflow):  # the most independent first
        try:
            reference = original(program, ends)
        except Error as error:
            reference, why = None, f"the original {_words(error)}"
        if reference is None:
            continue
        for feeds in _sample_inputs(program, ends.inputs, loaded.shapes):
            try:
                return _compare(loaded, reference, list(ends.outputs), feeds, has_quantized_values(program.graph))
            except _NothingToCompareError:
                why = "every output is empty on the made-up inputs"
            except Exception as error:
                why = f"{reference.name} could not run the original ({_words(error)})"
    failures = []
    for feeds in _sample_inputs(program, ends.inputs, loaded.shapes):
        try:
            loaded.run(feeds)
            return Check(True, loaded.name, None, None, f"ran it on {loaded.name}; not compared, because {why}")
        except Exception as error:
            failures.append(_words(error))
    summary = f"{loaded.name} could not run it on made-up inputs ({failures[0]}). Try it on real ones"
    return Check(False, None, None, None, summary)


def check_export(program: Program, ends: Ends, to: str, path: str, inputs: list[str], outputs: list[str]) -> Check:
    """`inputs` and `outputs` are their names in the exported file."""
    with warnings.catch_warnings(action="ignore"):  # the export has said them all
        try:
            loaded = load_exported(to, path, inputs, outputs)
        except Exception as error:
            needs_code = to == "keras" and "Could not locate" in str(error)  # Keras's words for a class or a function
            why = "Keras needs your `custom_objects` for it" if needs_code else _words(error)
            return Check(False, None, None, None, f"the export could not be loaded: {why}")
        return _check(program, ends, loaded)
