"""Made-up inputs for a model. The graph leaves sizes open, so there are several sets to try."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping

from tfckpt._analysis.likely_shape import likely_shape
from tfckpt._analysis.training_mode import TrainingMode
from tfckpt._graph.graph import Value
from tfckpt._graph.shapes import PartialShape
from tfckpt._lazy import Array, np
from tfckpt._model.program.program import Program
from tfckpt._storage.tensors.dtypes import BY_NAME

#: The batch size, every other open size, and the bound below which integers are drawn. The first set tests the most.
_ATTEMPTS = ((2, 32, 3), (1, 64, 2), (1, 256, 2), (1, 1, 2), (1, 32, 1))
#: A last try for a signal of free length, which may have to fill a long window. It is a second of speech.
_LONG_SIGNAL = (1, 16_000, 2)


def _shape(value: Value, exported: PartialShape | None) -> PartialShape:
    """Where the graph states no shape, the export has chosen a rank, and the input's first use suggests the sizes."""
    if value.shape is not None:
        return value.shape
    likely = likely_shape(value)
    if exported is None or len(exported) == len(likely):
        return likely
    is_flattened = len(exported) == 2 and len(likely) > 2 and None not in likely[1:]
    return (None, math.prod(size or 0 for size in likely[1:])) if is_flattened else exported


def sample_inputs(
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
