"""Attention layers. Where a query may look at no key, Keras 2 takes the values' mean, and Keras 3 may take zeros."""

from __future__ import annotations

from functools import reduce
from typing import Any

from tfckpt._export.keras3.conversion import Conversion, converts
from tfckpt._export.keras3.layers import keywords, rebuilt
from tfckpt._export.keras3.masks import obeyed_mask
from tfckpt._export.keras3.parts import Tensor, operation
from tfckpt._frontends.keras.builder import Trace

#: The arguments of multi-head attention, with the axis that the mask of each lacks in [batch, queries, keys].
_SIDES = {"query": -1, "value": -2, "key": -2}


def _note_blind_steps(to: Conversion, call: Trace) -> None:
    if call.layer.release.major < 3:
        to.report.note(f"At a step that has only masked steps to attend to, {call.layer.name!r} may now give zeros.")


@converts("Attention AdditiveAttention")
def _attention(to: Conversion, call: Trace) -> Tensor:
    old, sides, kwargs = call.layer, call.args[0], keywords(to, call)
    if old.options.get("causal"):
        kwargs["use_causal_mask"] = True
    if kwargs.get("use_causal_mask") and obeyed_mask(call, sides[1]):
        _note_blind_steps(to, call)
    masks = [to.mask(call, *pair) for pair in zip(sides[:2], call.kwargs.get("mask") or [None, None], strict=False)]
    kwargs |= {"mask": masks} if any(masks) else {}
    return to.once(old, lambda: rebuilt(to, old))([to.input(call, side) for side in sides], **kwargs)


@converts("MultiHeadAttention GroupedQueryAttention")
def _multi_head_attention(to: Conversion, call: Trace) -> Tensor:
    """The masks are joined as `attention_mask`, since Keras 3 ignores the argument `query_mask`."""
    old = call.layer
    sides = dict(zip(_SIDES, call.args, strict=False))
    sides |= {name: call.kwargs[name] for name in _SIDES if name in call.kwargs}
    kwargs = keywords(to, call, without=(*_SIDES, *(f"{name}_mask" for name in _SIDES)))
    masks = {name: to.mask(call, value, call.kwargs.get(f"{name}_mask")) for name, value in sides.items()}
    allowed = [
        operation("ExpandDims", f"{old.name}_{name}_mask", axis=_SIDES[name])(mask)
        for name, mask in masks.items()
        if mask
    ]
    if allowed:
        allowed += [kwargs["attention_mask"]] if "attention_mask" in kwargs else []
        kwargs["attention_mask"] = reduce(lambda a, b: operation("LogicalAnd", f"{old.name}_mask")(a, b), allowed)
    changes: dict[str, Any] = {}
    if masks["query"] and kwargs.get("return_attention_scores"):
        _note_blind_steps(to, call)
    elif masks["query"] and old.release.major < 3 and old.options.get("dropout"):
        changes = {"dropout": 0.0}
        to.report.note(f"{old.name!r} has lost its dropout, with which Keras 3 gives other values at masked steps.")
    new = to.once(old, lambda: rebuilt(to, old, **changes))
    return new(*(to.input(call, sides[name]) for name in _SIDES if name in sides), **kwargs)
