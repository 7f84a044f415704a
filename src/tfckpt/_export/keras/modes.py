"""The calls whose author fixed them in training mode or in inference mode."""

from __future__ import annotations

from collections.abc import Callable

from tfckpt._readers.keras.builder import LayerCall
from tfckpt._readers.keras.catalog import Is
from tfckpt._readers.keras.model import KerasLayer


def _has_modes(layer: KerasLayer) -> bool:
    """Whether the layer may compute something else in training."""
    parts = list(layer.walk())
    if any(not part.built_in and part.kind != "Lambda" for part in parts):
        return True
    dropping = any(part.options.get("dropout") or part.options.get("recurrent_dropout") for part in parts)
    return dropping or any(part.has(Is.RANDOM, Is.MODAL) for part in parts)


def _stated(call: LayerCall, inference: bool) -> bool | None:
    if call.by_batch:
        return True
    return None if call.training and inference else call.training


def fixed_modes(model: LayerCall, inference: bool, note: Callable[[str], None]) -> dict[LayerCall, bool]:
    """The `training` argument of each call that needs one."""
    calls = [call for call in model.leaves() if _has_modes(call.layer)]
    wrapped = [inner for call in calls for inner in call.walk() if inner is not call and not inner.layer.children]
    if any(inner.by_batch for inner in wrapped):
        calls += [inner for inner in wrapped if _has_modes(inner.layer)]
    modes = {call: mode for call in calls if (mode := _stated(call, inference)) is not None}
    forced = next((call.layer.name for call, mode in modes.items() if mode), None)
    if forced is None or len(modes) == len(calls):
        return modes
    note(
        f"{forced!r} is called with training=True, which Keras 3 passes on to later layers. So the other layers are "
        "called with training=False, in `fit` too."
    )
    return dict.fromkeys(calls, False) | modes
