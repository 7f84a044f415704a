"""The calls whose author fixed them in training mode or in inference mode."""

from __future__ import annotations

from collections.abc import Callable

from tfckpt._export.keras3.masks import leaves
from tfckpt._frontends.keras.builder import Trace
from tfckpt._frontends.keras.model import Layer

_WORDS = ("BatchNormalization", "Dropout", "Noise", "Random", "Stochastic")


def _has_modes(layer: Layer) -> bool:
    """Whether the layer computes something else in training."""
    parts = [part for part in layer.walk() if part.built_in]
    dropping = any(part.options.get("dropout") or part.options.get("recurrent_dropout") for part in parts)
    return dropping or any(word in part.kind for part in parts for word in _WORDS)


def _stated(call: Trace) -> bool | None:
    """Keras 1's batch normalisation with mode 2 always takes the batch's statistics."""
    return True if call.layer.options.get("mode") == 2 else call.training


def fixed_modes(model: Trace, inference: bool, note: Callable[[str], None]) -> dict[Trace, bool]:
    """The `training` argument of each call that needs one. With `inference`, no call is fixed in training mode."""
    calls = [call for call in leaves(model) if _has_modes(call.layer)]
    modes = {call: mode for call in calls if (mode := _stated(call)) is not None and not (mode and inference)}
    forced = next((call.layer.name for call, mode in modes.items() if mode), None)
    if forced is None or len(modes) == len(calls):
        return modes
    note(
        f"{forced!r} is called with training=True, which Keras 3 passes on to later layers. So the other layers are "
        "called with training=False, in `fit` too. Export with --inference to drop both."
    )
    return dict.fromkeys(calls, False) | modes
