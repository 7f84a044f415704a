"""Layers that call another layer."""

from __future__ import annotations

from typing import Any

from tfckpt._graph.graph import Value, rank_of
from tfckpt._readers.keras.builder import LayerBuilder, known_rank, values_in
from tfckpt._readers.keras.calls import call_layer
from tfckpt._readers.keras.catalog import Is, LayerClass, Masks, WeightSpec
from tfckpt._readers.keras.layers.recurrent import RECURRENT, hands_mask_on, split_arguments
from tfckpt._readers.keras.model import KerasLayer, flatten, mapped
from tfckpt._readers.keras.releases import BIDIRECTIONAL_GIVES_ZEROS, SAVE_AGAIN, STEPS_GET_MASKS, Release

_BY_BATCH_SIZE = f"is from a release in which its mask depends on whether the batch's size is known; {SAVE_AGAIN}"


def _same_layer_backwards(options: dict[str, Any], _release: Release) -> None:
    options["backward_layer"] = options.get("backward_layer") or options.get("layer")


def _set_directions(both: KerasLayer) -> None:
    forward, backward = both.children
    if backward.entry.json is forward.entry.json:
        backward.options["go_backwards"] = not forward.options.get("go_backwards")
    for prefix, layer in (("forward_", forward), ("backward_", backward)):
        layer.name, layer.attribute = prefix + layer.name.removeprefix(prefix), (f"{prefix}layer",)
        if layer.built_in and layer.release.has(BIDIRECTIONAL_GIVES_ZEROS) is not False:
            # TensorFlow 1.13 alone gives zeros for a last output too, and says so in the config.
            always = layer.release.may_be((1, 13)) and layer.options.get("zero_output_for_mask")
            layer.options["zero_output_for_mask"] = bool(layer.options.get("return_sequences") or always)


@LayerClass(
    "Bidirectional",
    'layer! backward_layer merge_mode="concat"',
    RECURRENT,
    holds="layer backward_layer",
    retired="num_constants",
    amend=_same_layer_backwards,
    amend_held=_set_directions,
)
def bidirectional(build: LayerBuilder, sequences: Any, initial_state: Any = None, mask: Any = None) -> Any:
    x, states, mask = split_arguments(build, sequences, initial_state, mask)
    options, half = build.layer.children[0].options, len(states) // 2
    (forward, *forward_states), (backward, *backward_states) = (
        values_in(call_layer(build, layer, [x], {"initial_state": own, "mask": mask}))
        for layer, own in zip(build.layer.children, (states[:half], states[half:]), strict=True)
    )
    if options.get("return_state") and not forward_states:
        raise ValueError("the states of its layer are not known")
    forward, backward = build.cast(forward), build.cast(backward)
    if options.get("return_sequences"):
        backward = build.op("ReverseV2", backward, [0 if options.get("time_major") else 1])
    mode = build.options["merge_mode"]
    if mode is None:
        merged = [forward, backward]
    elif mode == "concat":
        merged = [build.op("ConcatV2", [forward, backward], -1)]
    else:
        joined = build.op({"sum": "AddV2", "ave": "AddV2", "mul": "Mul"}[mode], forward, backward)
        merged = [build.op("Mul", joined, 0.5) if mode == "ave" else joined]
    if options.get("return_sequences") and hands_mask_on(build.release):
        merged = [build.masked(value, build.mask_of(x, mask)) for value in merged]
    outputs = [*merged, *forward_states, *backward_states]
    return outputs if len(outputs) > 1 else outputs[0]


@LayerClass("TimeDistributed", "layer!", [Masks.MAY_KEEP, Is.STEPWISE], holds="layer")
def time_distributed(build: LayerBuilder, inputs: Any, mask: Any = None) -> Any:
    """The layer sees every step of every sequence as one batch."""
    (layer,), first = build.layer.children, values_in(inputs)[0]
    mask = build.mask_of(first, flatten(mask)[0])
    if layer.kind == "Embedding" and layer.built_in and mask is None:
        y = call_layer(build, layer, [first], {})
        made = build.mask_of(y) if build.release.major < 3 else None
        return build.masked(build.op("Identity", y), made and _new_mask(build, made))
    if layer.has(Is.LAST_AXIS_ONLY):  # it need not be told about time
        y = call_layer(build, layer, [first], {})
        return build.masked(build.op("Identity", y), mask if hands_mask_on(build.release) else None)
    batch, steps = build.size(first, 0), build.size(first, 1)
    flat = mapped(inputs, Value, lambda value: _with_leading(build, value, [-1], 2))
    if mask is not None and (rank_of(mask) or 0) > 2:
        inner = build.mask_since(STEPS_GET_MASKS, _with_leading(build, mask, [-1], 2))
        if inner and build.shared.has_fixed_batch and _heeds_batch_size(build):
            inner = build.ambiguous_mask(inner, _BY_BATCH_SIZE)
        build.masked(values_in(flat)[0], inner)

    def restored(value: Value) -> Value:
        y = _with_leading(build, value, [batch, steps], 1)
        if not hands_mask_on(build.release):
            return y
        if build.release.major == 3 or build.release.has(STEPS_GET_MASKS) is False:
            return build.masked(y, mask)
        if (inner := build.mask_of(value)) is not None and inner is build.mask_of(values_in(flat)[0]):
            return build.masked(y, mask)
        if inner is not None:
            return build.masked(y, _new_mask(build, _with_leading(build, inner, [batch, steps], 1)))
        if mask is not None and (within_step := list(range(2, known_rank(mask)))):
            return build.masked(y, _new_mask(build, build.op("Any", mask, within_step)))
        return build.masked(y, mask)

    return mapped(call_layer(build, layer, [flat], {}), Value, restored)


def _new_mask(build: LayerBuilder, mask: Value) -> Value | None:
    """A mask that TimeDistributed has worked out. Before TensorFlow 2.2, it did not if it knew the batch's size."""
    if build.release.has(STEPS_GET_MASKS) is False:
        return None
    if build.release.may_be((2, 0), (2, 1)) or (build.shared.has_fixed_batch and _heeds_batch_size(build)):
        return build.ambiguous_mask(mask, _BY_BATCH_SIZE)
    return build.mask_since(STEPS_GET_MASKS, mask)


def _heeds_batch_size(build: LayerBuilder) -> bool:
    return build.release.standalone or build.release.version < (2, 3)


def _with_leading(build: LayerBuilder, x: Value, sizes: list[Any], count: int) -> Value:
    """The tensor with these sizes in place of its first `count`."""
    if rank_of(x) is not None:
        return build.reshape(x, [*sizes, *build.sizes(x)[count:]])
    rest = build.slice(build.op("Shape", x), slice(count, None))
    return build.op("Reshape", x, build.op("ConcatV2", [build.vector(sizes), rest], 0))


@LayerClass(
    "SpectralNormalization",
    "layer! power_iterations!",
    [Is.NOT_STANDALONE],
    [WeightSpec("vector_u", trained=False, place="vars/1")],  # it first repeats its layer's kernel
    holds="layer",
)
def spectral_normalisation(build: LayerBuilder, x: Value) -> Value:
    """Training leaves the wrapped layer's kernel normalised."""
    return build.op("Identity", call_layer(build, build.layer.children[0], [x], {}))
