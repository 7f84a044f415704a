"""The arguments that Keras passes by itself, `mask` and `training`, and where Keras 3 has to be given them.

A mask travels along with its tensor, but each release has its own rules for which layers hand it on. Where Keras 3
might not do as the old release did, the mask is computed by operations and given to the layer as an argument.
"""

from __future__ import annotations

from collections.abc import Callable

from tfckpt._graph.graph import Node, Value, needed
from tfckpt._graph.ops import Trait, has, source_of
from tfckpt._readers.keras.builder import LayerCall, values_in
from tfckpt._readers.keras.catalog import Is, Masks
from tfckpt._readers.keras.layers.recurrent import zeroes_wrong_steps
from tfckpt._readers.keras.model import KerasLayer

_RESHAPING = ("Reshape", "Permute", "Flatten", "Cropping1D", "ZeroPadding1D", "UpSampling1D")


def _obeys_masks(layer: KerasLayer) -> bool:
    parts = layer.walk() if layer.kind == "TimeDistributed" else [layer]
    return any(part.has(Masks.OBEYS) for part in parts)


def _skips_masked_inputs(layer: KerasLayer) -> bool:
    """From Keras 3.4, such a merge leaves an input out at the steps where it is masked."""
    return layer.has(Masks.JOINS) and layer.has(Masks.OBEYS)


def _may_drop_mask(call: LayerCall, inputs: list[Value]) -> bool:
    """Whether Keras 3 would lose or change the mask that the old layer handed on."""
    masks_differ = len({call.masks.get(value) for value in inputs}) > 1
    is_merge = call.layer.has(Masks.JOINS)
    return call.layer.has(Is.RECURRENT) or call.layer.kind == "TimeDistributed" or (is_merge and masks_differ)


def is_unwrapped(call: LayerCall) -> bool:
    """Whether this is a TimeDistributed that Keras 3's cannot stand for. That takes one tensor, and no mask."""
    if call.layer.kind != "TimeDistributed" or not call.calls:
        return False
    x = call.args[0]
    if not isinstance(x, Value) or not isinstance(call.outputs, Value):
        return True
    return bool(call.masks) and not call.has_unknown_mask


def function_at_end(call: LayerCall) -> LayerCall | None:
    """The call of an activation of the author's own, if its ops are known and come last in the layer."""
    last = call.calls[-1] if call.calls else None
    if last is None or last.layer is not call.layer.options.get("activation") or not last.layer.function:
        return None
    is_last = isinstance(call.outputs, Value) and source_of(call.outputs) is source_of(values_in(last.outputs)[0])
    return last if is_last and not last.is_opaque and not call.layer.has(Is.RECURRENT) else None


def obeyed_mask(trace: LayerCall, value: Value) -> Value | None:
    """The mask that came with an argument, if the old layer took notice of it."""
    mask, parts = trace.masks.get(value), set(trace.layer.walk())
    used = mask is not None and any(use.node.origin in parts for use in mask.uses)
    return mask if used and not _skips_masked_inputs(trace.layer) else None


class MaskPlan:
    def __init__(self, model: LayerCall) -> None:
        #: The values whose mask in Keras 3 may not be the one that they had.
        self.unsure: set[Value] = set()
        #: The calls that must not be left to the masks that come with their arguments.
        self.explicit: set[LayerCall] = set()
        self._follow(model)

    def _follow(self, model: LayerCall) -> None:
        for call in model.calls:
            inputs = values_in(call.args)
            if call.layer.wiring:
                pairs = zip(inputs, call.inputs, strict=False)
                self.unsure.update(inner for outer, inner in pairs if outer in self.unsure)
                self._follow(call)
                inner_outputs = (source for value in values_in(call.outputs) for source in value.node.inputs[:1])
                unsure = not self.unsure.isdisjoint(inner_outputs)
            elif is_unwrapped(call):
                unsure = self._follow_steps(call)
            else:
                unsure = self._follow_layer(call, inputs + values_in([call.kwargs.get(k) for k in ("value", "key")]))
            if unsure:
                self.unsure.update(values_in(call.outputs))

    def _follow_steps(self, call: LayerCall) -> bool:
        """For a TimeDistributed whose layer is called in its place."""
        (step,) = call.calls
        is_reshaped = values_in(step.args) != values_in(call.args)
        if is_reshaped:
            self.unsure.update(values_in(step.args))
        self._follow(call)
        keeps_same = all((value in call.masks) == (value in step.masks) for value in values_in(call.args))
        same_masks = keeps_same and len(call.masks) == len(step.masks)
        return is_reshaped or not same_masks or not self.unsure.isdisjoint(values_in(step.outputs))

    def _follow_layer(self, call: LayerCall, inputs: list[Value]) -> bool:
        """Whether the masks of its outputs are unsure."""
        layer = call.layer
        unsure, masked = not self.unsure.isdisjoint(inputs), any(value in call.masks for value in inputs)
        gives_mask = any(value in call.masks for value in values_in(call.outputs))
        if layer.kind == "Lambda" and (call.is_opaque or layer.options.get("mask")):
            return bool(layer.options.get("mask"))  # a .keras file has no place for the function that computes it
        if function_at_end(call) and gives_mask:
            return True
        if layer.kind == "TimeDistributed" and not masked and gives_mask:
            return True  # Keras 3 takes no mask from the layer within
        if layer.has(Masks.MAKES) or not (unsure or masked):
            return False
        if not layer.built_in:
            if unsure:
                self.explicit.add(call)
            return False
        if layer.has(Masks.KEEPS) or layer.record.translate is None:
            return unsure
        if not unsure and call.has_unknown_mask:
            return gives_mask and _may_drop_mask(call, inputs)  # the author's code makes it, so it cannot be passed
        if _obeys_masks(layer) and (unsure or not self._comes_by_itself(call, inputs)):
            self.explicit.add(call)
        # An op layer that changes nothing is left out, so its input's mask goes on.
        is_left_out = not {source_of(value) for value in inputs}.isdisjoint(map(source_of, values_in(call.outputs)))
        # JAX gives back the very tensor, with its mask, if a reshaping or a cast changes nothing.
        is_left_out |= layer.kind in _RESHAPING or layer.has(Is.OP)
        was_kept_before = layer.release.major == 3 and layer.has(Masks.OBEYS)  # 3.16 drops masks that 3.4 hands on
        return gives_mask or is_left_out or was_kept_before or layer.has(Masks.MAY_KEEP, Masks.JOINS)

    def _comes_by_itself(self, call: LayerCall, inputs: list[Value]) -> bool:
        """Whether Keras 3 obeys the masks of the inputs just as the old layer did."""
        if _skips_masked_inputs(call.layer):
            return call.layer.release.version >= (3, 4)
        if call.layer.has(Is.RECURRENT) and (len(inputs) > 1 or values_in(call.kwargs.get("initial_state"))):
            return False  # with an initial state, Keras 3 ignores the sequence's own mask
        if any(map(zeroes_wrong_steps, call.layer.walk())):
            return False  # only some backends do the same
        if call.layer.kind in ("Attention", "AdditiveAttention"):
            return False  # early releases fail on its masks
        if call.layer.has(Masks.REMOVES) or call.layer.options.get("time_major"):
            return False  # Keras 3's attention takes the masks off its inputs, for other layers too
        return all(obeyed_mask(call, value) for value in inputs[:2] if value in call.masks)


# The calls whose author fixed them in training mode or in inference mode


def has_modes(layer: KerasLayer) -> bool:
    """Whether the layer may compute something else in training."""
    parts = list(layer.walk())
    if any(not part.built_in and part.kind != "Lambda" for part in parts):
        return True
    dropping = any(part.options.get("dropout") or part.options.get("recurrent_dropout") for part in parts)
    return dropping or any(part.has(Is.RANDOM, Is.MODAL) for part in parts)


def op_layer_nodes(call: LayerCall) -> set[Node]:
    """The nodes of a call of an op layer or a Lambda. Any other layer has none."""
    if not call.layer.has(Is.OP):
        return set()
    return needed(values_in(call.outputs), set(values_in([call.args, call.kwargs])))


def _draws(call: LayerCall) -> bool:
    """Keras draws random numbers only in a layer that is called with training=True."""
    return any(has(node, Trait.RANDOM) for node in op_layer_nodes(call))


def _stated(call: LayerCall, inference: bool) -> bool | None:
    if call.by_batch:
        return True
    return None if call.training and inference else call.training


def fixed_modes(model: LayerCall, inference: bool, note: Callable[[str], None]) -> dict[LayerCall, bool]:
    """The `training` argument of each call that needs one."""
    calls = [call for call in model.leaves() if has_modes(call.layer)]
    wrapped = [inner for call in calls for inner in call.walk() if inner is not call and not inner.layer.children]
    if any(inner.by_batch for inner in wrapped):
        calls += [inner for inner in wrapped if has_modes(inner.layer)]
    modes = {call: mode for call in calls if (mode := _stated(call, inference)) is not None}
    forced = next((call.layer.name for call, mode in modes.items() if mode), None)
    forced = forced or next((call.layer.name for call in model.leaves() if _draws(call)), None)
    if forced is None or len(modes) == len(calls):
        return modes
    note(
        f"{forced!r} is called with training=True, which Keras 3 passes on to later layers. So the other layers are "
        "called with training=False, in `fit` too."
    )
    return dict.fromkeys(calls, False) | modes
