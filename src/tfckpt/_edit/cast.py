"""`cast`: other dtypes."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from tfckpt import _names
from tfckpt._checkpoint import Checkpoint
from tfckpt._edit.draft import Draft
from tfckpt._edit.saved_model_dtypes import cast_variables
from tfckpt._formats.read import Source
from tfckpt._frontends.object_graph import VALUE_SUFFIX
from tfckpt._lazy import Array, np
from tfckpt._patch.savers import convert_entries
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


@dataclass
class _Losses:
    """What a conversion has done to the values so far."""

    overflowed: int = 0
    nonzero: int = 0
    zeroed: int = 0


def _clip(values: Array, result: Array) -> int:
    """Give each integer that overflowed the nearest value that fits. Returns how many there were."""
    if result.dtype.kind in "iu":
        limits = np.iinfo(result.dtype)
    else:
        import ml_dtypes  # which may be missing on musl, so it is needed only for its own types

        limits = ml_dtypes.iinfo(result.dtype)  # type: ignore[no-untyped-call, assignment]
    low, high = np.asarray(values <= int(limits.min) - 1), np.asarray(values >= int(limits.max) + 1)
    undefined = np.asarray(np.isnan(values))
    if values.dtype.kind == "f":  # the limit itself may round to the value
        low &= values != int(limits.min)
    result[low], result[high], result[undefined] = limits.min, limits.max, 0
    return int(np.count_nonzero(low | high | undefined))


class Cast(Converted):
    """Warns of values that do not fit, and of a tensor that loses most of its nonzero values.

    A float that is too large becomes infinite or NaN. An integer becomes the nearest that fits.
    """

    def __init__(self, source: Data, dtype: DType, name: str) -> None:
        super().__init__(source, dtype)
        self.name = name

    def _converted(self, values: Array, losses: _Losses) -> Array:
        if not self.source.dtype.in_numpy:
            values = values.astype(np.float32 if self.source.dtype.kind == "float" else np.int8)
        with np.errstate(all="ignore"):
            result = np.asarray(values.astype(self.dtype.numpy))
            if self.dtype.kind == "int" and values.dtype != bool:
                losses.overflowed += _clip(values, result)
            elif not (finite := np.isfinite(result)).all():
                losses.overflowed += int(np.count_nonzero(~finite & np.isfinite(values)))
            if self.source.dtype.kind in ("float", "complex"):
                nonzero = int(np.count_nonzero(values != 0))
                losses.nonzero += nonzero
                losses.zeroed += nonzero - int(np.count_nonzero(result.astype(bool)))
        return result

    def _report(self, losses: _Losses) -> None:
        name, to_integers = self.dtype.name, self.dtype.kind == "int"
        if losses.overflowed:
            fate = "clipped" if to_integers else "no longer finite"
            self._warn(f"{losses.overflowed:,} of its values overflow {name}, and are {fate}")
        if 2 * losses.zeroed > losses.nonzero:
            advice = "A cast drops the fraction and does not quantize" if to_integers else "Use a dtype with more range"
            self._warn(f"{losses.zeroed:,} of its {losses.nonzero:,} nonzero values become zero in {name}. {advice}")

    def _warn(self, message: str) -> None:
        warnings.warn(f"{self.name!r}: {message}", RuntimeWarning, stacklevel=3)

    def convert(self, values: Array) -> Array:
        losses = _Losses()
        result = self._converted(values, losses)
        self._report(losses)
        return result

    def chunks(self) -> Iterator[Array]:
        losses = _Losses()
        for chunk in self.source.chunks():
            yield self._converted(chunk, losses)
        self._report(losses)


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

    When the values are read, a warning reports overflow, and each tensor whose nonzero values mostly become
    zero. A graph goes on computing in its own dtypes: its saver converts, or in a TF2 SavedModel its functions.
    """
    draft, target = Draft(source, no_graph), _parse_dtype(dtype)
    keys = dict.fromkeys(_chosen(draft, target, _names.listed(patterns)), "")
    graphs = draft.graphs() if keys else []
    traced = any(graph.network.traced for graph in graphs)
    if traced:
        with draft.naming_file():
            keys = cast_variables(draft, graphs[0], list(keys), target)
    for key, reason in keys.items():
        data, convert = draft.old.data[key], partial(Cast, dtype=target, name=key)
        if data.dtype.kind == "complex" != target.kind:
            raise EditError(
                f"is complex, and {target.name} would lose its imaginary part", file=draft.old.origin, tensor=key
            )
        # TF2 cuts tensors only to fit shards, and cannot join pieces of every dtype.
        joined = key.endswith(VALUE_SUFFIX)
        draft.data[key] = data.map(convert) if isinstance(data, Partitioned) and not joined else convert(data)
        draft.record("cast", key, f"{data.dtype.name} -> {target.name}", reason)
    if traced:
        convert_entries(graphs[0], dict.fromkeys(keys, target))
    elif graphs:
        count = max(convert_entries(graph, dict.fromkeys(keys, target)) for graph in graphs)
        draft.record(
            "graph", "saver", f"converts {count:,} tensors on restoring and saving", "the ops keep their dtypes"
        )
    elif keys and draft.old.objects:
        draft.note(str(draft.old.origin), f"now restores only into variables of dtype {target.name}")
    return draft.finish()
