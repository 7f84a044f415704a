"""Calling a layer: its scope, its dtype, its mask and the names of its outputs. Models are layers too."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any

from tfckpt._graph.graph import Value
from tfckpt._readers.keras import builder
from tfckpt._readers.keras.builder import AmbiguousError, LayerBuilder, LayerCall, NotTranslatedError
from tfckpt._readers.keras.catalog import Is, LayerClass, Masks
from tfckpt._readers.keras.entries import MALFORMED, Ref
from tfckpt._readers.keras.model import OPERATION, KerasLayer, Wiring, flatten, mapped, refs
from tfckpt._readers.keras.releases import SAVE_AGAIN
from tfckpt._storage.io import limits
from tfckpt._storage.tensors.dtypes import FLOAT32, DType
from tfckpt.errors import Error, UnsupportedError

#: A model that calls a shared model twice, which does the same, and so on, is far larger than its config.
MOST_NODES = 200_000


def call_layer(
    outer: LayerBuilder, layer: KerasLayer, args: Sequence[Any], kwargs: Mapping[str, Any], outputs: int = 1
) -> Any:
    """The layer's outputs, under its own name. `outputs` is how many are used, which an opaque node needs to know."""
    if not args and "inputs" in kwargs and layer.kind != OPERATION:  # Keras 3 keeps `layer(inputs=x)` as it was written
        args, kwargs = [kwargs["inputs"]], {**kwargs, "inputs": None}
    build = _builder_for(outer, layer, builder.values_in(list(args)))
    if len(build.shared.graph.nodes) + len(build.shared.classes) > MOST_NODES:
        raise UnsupportedError(f"has a model beyond the limit of {MOST_NODES:,} ops", file=build.graph.file)
    given = {name: item for name, item in kwargs.items() if item is not None}
    training = given.pop("training", outer.trace.training)
    # From Keras 3.0 to 3.15, this argument is saved whether or not the author gave it, and `predict` overrides it.
    obeyed = isinstance(training, bool) and not (3,) <= layer.release.version < (3, 16)
    trace = build.trace = LayerCall(layer, list(args), given, training if obeyed else None)
    outer.trace.calls.append(trace)
    trace.masks = _masks_in(build, [trace.args, given])
    try:
        trace.outputs = _outputs(build, list(args), dict(given))
    except NotTranslatedError as error:
        trace.outputs, trace.is_opaque = _opaque(build, builder.values_in([args, given]), error, outputs), True
    trace.masks |= _masks_in(build, trace.outputs)
    return trace.outputs


def _masks_in(build: LayerBuilder, nest: Any) -> dict[Value, Value]:
    return {value: build.shared.masks[value] for value in builder.values_in(nest) if value in build.shared.masks}


def _outputs(build: LayerBuilder, args: list[Any], kwargs: dict[str, Any]) -> Any:
    try:
        return _named(build, _translate(build, args, kwargs))
    except Error:
        raise
    except MALFORMED as error:
        reason = f"has options, weights or arguments that tfckpt cannot follow ({str(error)[:200]})"
        raise NotTranslatedError(reason) from None


def _builder_for(outer: LayerBuilder, layer: KerasLayer, inputs: list[Value]) -> LayerBuilder:
    classes = outer.shared.classes
    scope = first = f"{outer.scope}/{layer.name}" if outer.scope else layer.name
    if scope in classes:  # a shared layer
        scope = next(name for number in count(1) if (name := f"{first}/call_{number}") not in classes)
    classes[scope] = layer.kind
    if layer.function:
        outer.shared.functions[scope] = layer.function.text
    elif layer.has(Is.OP):
        classes[scope] = str(layer.options.get("function") or layer.kind)
    stored = (outer.shared.data[key].dtype for key in layer.weights.values())
    candidates = [builder.dtype_named(layer.options.get("dtype")), *(value.dtype for value in inputs), *stored]
    dtype: DType = next((dtype for dtype in candidates if dtype and dtype.kind == "float"), FLOAT32)
    return LayerBuilder(outer.graph, scope, layer, outer.shared, dtype)


def _translate(build: LayerBuilder, args: list[Any], kwargs: dict[str, Any]) -> Any:
    layer, translate = build.layer, build.layer.record.translate
    if layer.kind == "Lambda" and not layer.built_in:
        raise NotTranslatedError(layer.unread.get("function", "is a Lambda layer"))
    if not layer.built_in:
        raise NotTranslatedError(f"is of the class {layer.kind}, whose code tfckpt does not have")
    if translate is None:
        raise NotTranslatedError(f"is a {layer.kind} layer, which tfckpt does not translate")
    if layer.problem:
        raise NotTranslatedError(layer.problem)
    policy = layer.options.get("dtype")
    if isinstance(policy, dict) and builder.dtype_named(policy) is None:
        raise NotTranslatedError("is quantized, or has a dtype policy that tfckpt does not know")
    if args and isinstance(args[0], Value) and args[0].shape is None and (shape := build.recorded_shape(args[0])):
        builder.assume_rank(args[0], len(shape))
    if layer.has(Is.RANDOM):
        refuse_training(build)
    if not layer.has(Masks.KEEPS):
        return translate(build, *args, **kwargs)
    mask = build.mask_of(builder.values_in(args)[0], kwargs.pop("mask", None))
    return build.masked(_own(build, translate(build, *args, **kwargs)), mask)


def refuse_training(build: LayerBuilder) -> None:
    if build.training:
        raise NotTranslatedError("is called with training=True, so its output is random; leave out --no-inference")


def _own(build: LayerBuilder, value: Value) -> Value:
    """A layer may give back its input, whose mask must stay as it is."""
    return value if value.node.name.startswith(f"{build.scope}/") else build.op("Identity", value)


def _named(build: LayerBuilder, result: Any) -> Any:
    """A node with the layer's name hands on its outputs."""
    values = builder.values_in(result)
    if build.layer.wiring and len(values) > 1:
        return result  # one node for all would make each output need the others
    top = LayerBuilder(build.graph, "", build.layer, build.shared)
    if len(values) == 1:
        node = top.node("Identity", values[0], name=build.scope)
    else:
        node = top.node("IdentityN", values, name=build.scope)
    named = dict(zip(values, node.outputs, strict=True))
    for value, output in named.items():
        if value.node.name.startswith(f"{build.scope}/"):
            build.masked(output, build.shared.masks.get(value))
    return mapped(result, Value, named.__getitem__)


def _opaque(build: LayerBuilder, inputs: list[Value], error: NotTranslatedError, outputs: int) -> Any:
    layer, reason, ambiguous = build.layer, str(error), isinstance(error, AmbiguousError)
    weights = [build.variable_for(key) for key in layer.all_keys()]
    top = LayerBuilder(build.graph, "", layer, build.shared)
    traced = layer.trace.outputs if layer.trace else []
    outputs = max(outputs, len(traced))
    values = top.opaque(build.scope, layer.kind, [*inputs, *weights], reason, outputs, ambiguous=ambiguous).outputs
    for value, (dtype, shape) in zip(values, traced, strict=False):
        value.dtype = dtype
        value.stated = value.shape = shape
    masks = [build.shared.masks[value] for value in inputs if value in build.shared.masks]
    if layer.options.get("mask") if layer.kind == "Lambda" else masks or layer.options.get("mask_zero"):
        # Whether it hands a mask on is part of its unknown code.
        unknown = build.opaque("mask", layer.kind, [*inputs, *masks], f"{reason}, and it may hand on a mask")
        for value in values:
            build.masked(value, unknown.outputs[0])
    return values[0] if outputs == 1 else list(values)


LayerClass("InputLayer", "sparse ragged optional").register()


@LayerClass("Functional Sequential", holds="layers", aliases="Model")
def call_model(build: LayerBuilder, inputs: Any, mask: Any = None) -> Any:
    wiring = build.layer.wiring
    assert wiring is not None
    places = refs(wiring.inputs)
    if isinstance(inputs, dict) and not isinstance(wiring.inputs, dict):
        inputs = [inputs[place.layer] for place in places]
    results: dict[tuple[str, int], list[Value]] = {}
    for place, value, given in zip(
        places, builder.values_in(inputs), flatten(mask) + [None] * len(places), strict=False
    ):
        # An input that a Sequential only implies has no dtype of its own.
        stated = build.layer.by_name[place.layer]
        wanted = None if stated.is_implied else builder.dtype_named(stated.options.get("dtype"))
        own = build.cast(value, wanted) if wanted else value
        if build.scope:
            own = LayerBuilder(build.graph, build.scope, stated, build.shared).op("Identity", own, name=place.layer)
        results[place.layer, 0] = [build.masked(own, build.mask_of(value, given))]
        build.trace.inputs.append(own)
    outputs = _run(build, wiring, results)
    if build.scope and build.release.may_be((1, 13)):
        return mapped(outputs, Value, lambda value: _without_sure_mask(build, value))
    return outputs


def _without_sure_mask(build: LayerBuilder, output: Value) -> Value:
    if (mask := build.mask_of(output)) is None:
        return output
    reason = f"may be from TensorFlow 1.13, in which alone a nested model hands no mask on; {SAVE_AGAIN}"
    return build.masked(build.op("Identity", output), build.ambiguous_mask(mask, reason))


@LayerClass("Pipeline", "layers!", holds="layers")
def pipeline(build: LayerBuilder, x: Any, mask: Any = None) -> Any:
    for layer in build.layer.children:
        x = call_layer(build, layer, [x], {})
    return x


def _run(build: LayerBuilder, wiring: Wiring, results: dict[tuple[str, int], list[Value]]) -> Any:
    used: dict[str, int] = {}
    for ref in refs([[call.reads for call in wiring.calls], wiring.outputs]):
        used[ref.layer] = max(used.get(ref.layer, 1), min(ref.output + 1, limits.RANK))

    def resolve(ref: Ref) -> Any:
        values = results[ref.layer, ref.call]
        if build.layer.kind == "Sequential" and len(values) > 1:
            return values
        value = values[ref.output]
        if ref.shape is not None:
            build.shared.recorded[value] = ref.shape
            builder.assume_rank(value, len(ref.shape))
            value.dtype = value.dtype or builder.dtype_named(ref.dtype)
        return value

    for call in wiring.calls:
        args, kwargs = mapped([call.args, call.kwargs], Ref, resolve)
        outputs = call_layer(build, call.layer, args, kwargs, used.get(call.layer.name, 1))
        results[call.layer.name, call.number] = builder.values_in(outputs)
    return mapped(wiring.outputs, Ref, resolve)
