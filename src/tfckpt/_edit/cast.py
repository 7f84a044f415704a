"""`cast`: other dtypes."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from tfckpt import _names
from tfckpt._checkpoint import Checkpoint
from tfckpt._edit.draft import Draft
from tfckpt._formats.read import Source
from tfckpt._graph.objects import VALUE_SUFFIX
from tfckpt._graph.surgery.savers import convert_entries
from tfckpt._lazy import Array, np
from tfckpt._tensors import dtypes
from tfckpt._tensors.data import Converted, Data
from tfckpt._tensors.dtypes import DType
from tfckpt._tensors.partitioned import Partitioned
from tfckpt.errors import EditError

_ALIASES = {
    "half": "float16",
    "fp16": "float16",
    "f16": "float16",
    "bf16": "bfloat16",
    "float": "float32",
    "fp32": "float32",
    "f32": "float32",
    "double": "float64",
    "fp64": "float64",
}
_NUMBERS = ("float", "int", "bool", "complex")


class Cast(Converted):
    """Warns of values that do not fit: a float becomes infinite or NaN, and an integer the nearest that fits."""

    def __init__(self, source: Data, dtype: DType, name: str) -> None:
        super().__init__(source, dtype)
        self.name = name

    def _counted(self, values: Array) -> tuple[Array, int]:
        target = self.dtype.numpy
        if not self.source.dtype.in_numpy:
            values = values.astype(np.float32 if self.source.dtype.kind == "float" else np.int8)
        with np.errstate(all="ignore"):
            result = np.asarray(values.astype(target))
            if self.dtype.kind != "int" or values.dtype == bool:
                finite = np.isfinite(result)
                return result, 0 if finite.all() else int(np.count_nonzero(~finite & np.isfinite(values)))
            import ml_dtypes

            limits = ml_dtypes.iinfo(target)  # type: ignore[no-untyped-call]
            low, high = np.asarray(values <= int(limits.min) - 1), np.asarray(values >= int(limits.max) + 1)
            undefined = np.asarray(np.isnan(values))
            if values.dtype.kind == "f":  # the limit itself may round to the value
                low &= values != int(limits.min)
            result[low], result[high], result[undefined] = limits.min, limits.max, 0
            return result, int(np.count_nonzero(low | high | undefined))

    def _report(self, count: int) -> None:
        if count:
            fate = "clipped" if self.dtype.kind == "int" else "no longer finite"
            message = f"{self.name!r}: {count:,} of its values overflow {self.dtype.name}, and are {fate}"
            warnings.warn(message, RuntimeWarning, stacklevel=2)

    def convert(self, values: Array) -> Array:
        result, count = self._counted(values)
        self._report(count)
        return result

    def chunks(self) -> Iterator[Array]:
        total = 0
        for chunk in self.source.chunks():
            result, count = self._counted(chunk)
            total += count
            yield result
        self._report(total)


def _parse_dtype(dtype: Any) -> DType:
    name = dtype if isinstance(dtype, str) else getattr(dtype, "name", None) or np.dtype(dtype).name
    name = name.lower().rpartition(".")[2].removeprefix("dt_")
    usable = {name: found for name, found in dtypes.BY_NAME.items() if found.kind in _NUMBERS}
    if (found := usable.get(_ALIASES.get(name, name))) is None:
        raise EditError(f"{dtype!r} is not a numeric dtype{_names.suggest(name, usable)}")
    return found


def _chosen(draft: Draft, target: DType, patterns: list[str]) -> list[str]:
    """A glob or a scope picks the tensors of the target's own kind, if it has any, so counters are spared."""
    data, chosen = draft.old.data, set()
    for keys in [draft.old.select([pattern]) for pattern in patterns] or [list(data)]:
        numbers = [key for key in keys if data[key].dtype.kind in _NUMBERS and not data[key].dtype.quantized]
        alike = [key for key in numbers if data[key].dtype.kind == target.kind]
        if not (picked := alike or (numbers if patterns else [])):
            raise EditError(
                f"has no {target.kind} tensor{' among those named' * bool(patterns)} to cast; name the ones to convert",
                file=draft.old.origin,
            )
        chosen.update(picked)
    return [key for key in data if key in chosen and data[key].dtype != target]


def cast(source: Source, dtype: Any, patterns: str | Iterable[str] = (), *, no_graph: bool = False) -> Checkpoint:
    """Convert the tensors that match; by default all of the dtype's own kind, so floats for `float16`.

    Overflow is reported by a warning when the values are read. A graph goes on computing in its own
    dtypes: its saver converts.
    """
    draft, target = Draft(source, no_graph), _parse_dtype(dtype)
    keys = _chosen(draft, target, _names.listed(patterns))
    graph = draft.graph("a new dtype") if keys else None
    for key in keys:
        data, convert = draft.old.data[key], partial(Cast, dtype=target, name=key)
        if data.dtype.kind == "complex" != target.kind:
            raise EditError(
                f"is complex, and {target.name} would lose its imaginary part", file=draft.old.origin, tensor=key
            )
        # TF2 cuts tensors only to fit shards, and cannot join pieces of every dtype.
        joined = key.endswith(VALUE_SUFFIX)
        draft.data[key] = data.map(convert) if isinstance(data, Partitioned) and not joined else convert(data)
        draft.record("cast", key, f"{data.dtype.name} -> {target.name}")
    if graph:
        graph = graph.copy()
        count = convert_entries(graph, dict.fromkeys(keys, target.enum))
        draft.set_graph(graph)
        draft.record(
            "graph", "saver", f"converts {count:,} tensors on restoring and saving", "the ops keep their dtypes"
        )
    elif keys and draft.old.objects:
        draft.note(str(draft.old.origin), f"now restores only into variables of dtype {target.name}")
    return draft.finish()
