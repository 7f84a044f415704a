"""Running an exported model and the original on the same made-up inputs."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from tfckpt._analysis.likely_shape import likely_shape
from tfckpt._analysis.record import Record
from tfckpt._analysis.training_mode import TrainingMode
from tfckpt._export.check.runners import Runner, load_exported, original_in_keras, original_in_tensorflow
from tfckpt._graph.graph import Value
from tfckpt._graph.shapes import PartialShape
from tfckpt._lazy import Array, np
from tfckpt._model.program.program import Program
from tfckpt._model.program.signature import Ends
from tfckpt._storage.tensors.dtypes import BY_NAME
from tfckpt.errors import Error

#: The batch size, every other open size, and the bound below which integers are drawn. The first set tests the most.
_ATTEMPTS = ((2, 32, 3), (1, 64, 2), (1, 256, 2), (1, 1, 2), (1, 32, 1))
#: A last try for a signal of free length, which may have to fill a long window. It is a second of speech.
_LONG_SIGNAL = (1, 16_000, 2)
#: Two numbers agree within the first share of their own size plus the second of the largest in the result, or of 1.
_RELATIVE, _ABSOLUTE = 1e-3, 1e-4
#: How much more a float of 16 bits may be off.
_HALF_PRECISION = 50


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


def _compare(loaded: Runner, reference: Runner, names: Sequence[str], feeds: Mapping[str, Array]) -> Check:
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
        difference, agrees = _difference(got, wanted)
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
                return _compare(loaded, reference, list(ends.outputs), feeds)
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
