"""Made-up inputs for a model. The graph leaves sizes open, so there are several sets to try."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from tfckpt._analysis.likely_shape import likely_shape
from tfckpt._analysis.training_mode import TrainingMode
from tfckpt._ir.graph import Value
from tfckpt._ir.shapes import PartialShape
from tfckpt._lazy import Array, np
from tfckpt._program.program import Program
from tfckpt._tensors.dtypes import BY_NAME

#: The batch size, every other open size, and the bound below which integers are drawn. The first set tests the most.
_ATTEMPTS = ((2, 32, 3), (1, 64, 2), (1, 256, 2), (1, 1, 2), (1, 32, 1))


def _settings(program: Program) -> dict[Value, float]:
    """The values that turn training off."""
    mode = TrainingMode(program.graph)
    settings: dict[Value, float] = dict(mode.switches)
    for value in mode.rate_inputs(found.output.node for found in mode.dropouts):
        outputs = [found.output for found in mode.dropouts if value in mode.decisions.origins(found.mask.share)]
        rates = mode.in_effect(outputs, {value: np.array(1.0)}, defaults=False).dropouts.values()
        settings[value] = 0 if 1 in rates else 1
    return settings


def sample_inputs(
    program: Program, inputs: Mapping[str, Value], shapes: Mapping[str, PartialShape]
) -> Iterator[dict[str, Array]]:
    """`shapes` are those that the exported file states, if it does."""
    settings, random = _settings(program), np.random.default_rng(0)

    def sample(name: str, value: Value, batch: int, size: int, bound: int) -> Array:
        dtype, stated = value.dtype or BY_NAME["float32"], shapes.get(name, value.shape)
        if value.shape is None and stated is not None and len(guess := likely_shape(value)) == len(stated):
            stated = guess
        stated = likely_shape(value) if stated is None else stated
        shape = [known if known is not None else size if axis else batch for axis, known in enumerate(stated)]
        if dtype.kind == "string":
            return np.full(shape, b"a", object)
        if value in settings:
            return np.full(shape, settings[value], dtype.numpy)
        if dtype.kind == "int" and len(shape) < 2 and bound > 1:  # most likely lengths or sizes
            return np.full(shape, bound - 1, dtype.numpy)
        values = random.integers(0, bound, shape) if dtype.kind in ("int", "bool") else random.random(shape)
        return np.asarray(values).astype(dtype.numpy)

    for attempt in _ATTEMPTS:
        yield {name: sample(name, value, *attempt) for name, value in inputs.items()}
