"""Attention layers. For a query that may look at no key, Keras 2 takes the values' mean, and Keras 3 may take zeros."""

from __future__ import annotations

from functools import partial, reduce

from tfckpt._export.keras.calls import KerasTensor, NotExportedError, operation, operations_named
from tfckpt._export.keras.conversion import Conversion, converts
from tfckpt._export.keras.layers import keywords, same_layer
from tfckpt._graph.graph import rank_of
from tfckpt._readers.keras.builder import LayerCall, values_in
from tfckpt._readers.keras.layers.activations import softmax_zeroes

_MULTI_HEAD = "MultiHeadAttention GroupedQueryAttention"
#: The arguments of multi-head attention, with the axis that the mask of each lacks in [batch, queries, keys].
_SIDES = {"query": -1, "value": -2, "key": -2}


def _where_seeing(to: Conversion, call: LayerCall, masked: KerasTensor, even: KerasTensor) -> list[KerasTensor]:
    """The outputs of the masked call, but those of the even one for each query that may look at no key.

    The even call has no mask and keys that are all zeros, so it weighs all values alike.
    """
    apply = operations_named(f"{call.layer.name}_blind")
    assert call.allowed is not None
    sees = apply("Any", to.argument(call.allowed), axis=-1, keepdims=True)
    if len(call.allowed.shape or ()) == 4:  # the second axis is the heads', and has one element
        sees = apply("Squeeze", sees, axis=1)
    for_output = for_scores = sees
    outputs = values_in(call.outputs)
    if call.layer.kind in _MULTI_HEAD.split():
        for_scores = apply("ExpandDims", sees, axis=-3)
        for _ in range(len(outputs[0].shape or ()) - 3):
            for_output = apply("ExpandDims", for_output, axis=-1)
    choices = zip([for_output, for_scores], masked.outputs(len(outputs)), even.outputs(len(outputs)), strict=False)
    return [apply("Where", *choice) for choice in choices]


def _may_be_blind(to: Conversion, call: LayerCall) -> bool:
    if call.allowed is None or call.has_unknown_mask:
        return False
    fixed = to.constant(call.allowed)
    return fixed is None or not fixed.any(-1).all()


def _note_zeros(to: Conversion, call: LayerCall, release: str) -> None:
    to.note(f"At a step with nothing to attend to, {call.layer.name!r} gives its old values from Keras {release} on.")


def _unmasked(call: LayerCall, kind: str, tensor: KerasTensor) -> KerasTensor:
    return operation(kind, f"{call.layer.name}_even")(tensor)


@converts("Attention AdditiveAttention")
def _attention(to: Conversion, call: LayerCall) -> KerasTensor | list[KerasTensor]:
    old, sides, kwargs = call.layer, call.args[0], keywords(to, call)
    if old.options.get("causal"):
        kwargs["use_causal_mask"] = True
    masks = [to.mask(call, *pair) for pair in zip(sides[:2], call.kwargs.get("mask") or [None, None], strict=False)]
    new, inputs = same_layer(to, old), [to.input(call, side) for side in sides]
    # Before Keras 3.12, the layer takes no mask of the queries, and gives that of the values an axis only if causal.
    apply, (of_queries, of_values) = operations_named(f"{old.name}_mask"), masks
    if of_values and not kwargs.get("use_causal_mask"):
        of_values = apply("ExpandDims", of_values, axis=-2)
    y = new(inputs, **kwargs, **({"mask": [None, of_values]} if of_values else {}))
    outputs = y.outputs(len(values_in(call.outputs)))
    if old.release.version < (3, 15) and _may_be_blind(to, call):
        even = [inputs[0], _unmasked(call, "Copy", inputs[1]), _unmasked(call, "ZerosLike", inputs[-1])]
        outputs = _where_seeing(to, call, y, new(even, **{**kwargs, "use_causal_mask": False}))
    elif _may_be_blind(to, call):
        _note_zeros(to, call, "3.15")
    if of_queries:
        outputs[0] = apply("Where", apply("ExpandDims", of_queries, axis=-1), outputs[0], 0.0)
    return outputs


@converts(_MULTI_HEAD)
def _multi_head_attention(to: Conversion, call: LayerCall) -> KerasTensor | list[KerasTensor]:
    """The masks are joined as `attention_mask`, since Keras 3 ignores the argument `query_mask`."""
    old = call.layer
    sides = dict(zip(_SIDES, call.args, strict=False))
    sides |= {name: call.kwargs[name] for name in _SIDES if name in call.kwargs}
    kwargs = keywords(to, call, without=(*_SIDES, *(f"{name}_mask" for name in _SIDES)))
    masks = {name: to.mask(call, value, call.kwargs.get(f"{name}_mask")) for name, value in sides.items()}
    apply = operations_named(f"{old.name}_mask")
    allowed = [apply("ExpandDims", mask, axis=_SIDES[name]) for name, mask in masks.items() if mask]
    if allowed:
        allowed += [kwargs["attention_mask"]] if "attention_mask" in kwargs else []
        kwargs["attention_mask"] = reduce(partial(apply, "LogicalAnd"), allowed)
    new = same_layer(to, old)
    if (width := sides["query"].shape) and new.config.get("output_shape") in (width[-1], [width[-1]]):
        new.config["output_shape"] = None  # it is the default, and Keras 3.4 takes no other
    inputs = [to.input(call, sides[name]) for name in _SIDES if name in sides]
    y = new(*inputs, **kwargs)
    # Keras 3 gives zeros only on its longer way, which it takes for scores, for several axes, or for dropout.
    is_sequence = rank_of(sides["query"]) in (3, None)
    needs_longer_way = kwargs.get("return_attention_scores") or not is_sequence
    is_masked = call.masks or "attention_mask" in kwargs
    if is_masked and softmax_zeroes(old.release) and _may_be_blind(to, call):
        _note_zeros(to, call, "3.10")
    if not is_masked or softmax_zeroes(old.release) or not (needs_longer_way or old.options.get("dropout")):
        return y
    if is_sequence and _is_one_for_all_heads(call):
        if not _may_be_blind(to, call):
            return y
        even = [*(_unmasked(call, "Copy", side) for side in inputs[:2]), _unmasked(call, "ZerosLike", inputs[-1])]
        kept = {name: item for name, item in kwargs.items() if name in ("return_attention_scores", "training")}
        return _where_seeing(to, call, y, new(*even, **kept))
    if needs_longer_way and _may_be_blind(to, call):
        raise NotExportedError("has a mask for each head or over several axes, with which Keras 3 may give zeros")
    if not needs_longer_way:
        new.config["dropout"] = 0.0
        to.note(f"{old.name!r} has lost its dropout, with which Keras 3 gives other values at masked steps.")
    return y


def _is_one_for_all_heads(call: LayerCall) -> bool:
    """Whether the call's mask can be computed, and is the same for each head."""
    shape = None if call.allowed is None or call.has_unknown_mask else call.allowed.shape
    return shape is not None and (len(shape) < 4 or shape[1] == 1)
