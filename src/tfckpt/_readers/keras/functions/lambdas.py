"""A Lambda layer, as the ops of its function."""

from __future__ import annotations

import copy
import shlex
from collections import ChainMap
from typing import Any

from tfckpt._graph.graph import Value
from tfckpt._lazy import np
from tfckpt._readers.keras.builder import LayerBuilder, NotTranslatedError, values_in
from tfckpt._readers.keras.catalog import Is, LayerClass
from tfckpt._readers.keras.entries import MALFORMED
from tfckpt._readers.keras.functions.libraries import tensorflows
from tfckpt._readers.keras.functions.stored import LayerFunction, stored_function
from tfckpt._readers.keras.functions.tracer import FunctionTracer
from tfckpt._readers.keras.functions.values import plain
from tfckpt._readers.keras.model import flatten, mapped
from tfckpt._readers.keras.releases import LAMBDA_KEEPS_MASK
from tfckpt._readers.keras.type_promotion import tensor
from tfckpt.errors import Error, UsageError

_LONGEST_SHOWN = 300


def how_to_supply(key: str, text: str = "") -> str:
    """With `text`, what the user would start from."""
    if text and len(text) <= _LONGEST_SHOWN and "\n" not in text:
        text = text if '"' in text else text.replace("'", '"')
        return f"rewrite it in --function {shlex.quote(key)}={shlex.quote(text)}"
    return f"say what it computes, as in --function {shlex.quote(key)}='x / 255'"


def _translate(build: LayerBuilder, inputs: Any, mask: Any = None) -> Any:
    layer, function = build.layer, build.layer.function
    assert function is not None
    masks = mapped(inputs, Value, build.mask_of) if mask is None else mask
    masks = masks if values_in(masks) else None
    if tensorflows(build.release) == {2}:
        inputs = mapped(inputs, Value, build.autocast)
    try:
        outputs = _outputs(build, function, inputs, masks)
    except NotTranslatedError as error:
        if function.is_supplied:
            raise UsageError(f"is given a function that {error}", file=build.graph.file, tensor=layer.key) from None
        layer.unread["function"] = (
            f"is a Lambda layer whose function {error}; {how_to_supply(layer.key, function.text)}"
        )
        raise type(error)(layer.unread["function"]) from None
    own = {value: build.op("Identity", value) for value in values_in(outputs)}
    for value, made in zip(values_in(outputs), _masks_of(build, inputs, masks, outputs), strict=False):
        build.masked(own[value], made)
    return mapped(outputs, Value, own.__getitem__)


def _outputs(build: LayerBuilder, function: LayerFunction, inputs: Any, masks: Any) -> Any:
    given = {"mask": masks} if "mask" in function.parameters[1:] else {}
    if "training" in function.parameters[1:] and not build.release.standalone:
        given["training"], build.trace.is_modal = build.training, True
    result = _result(build, function, inputs, **given)
    if not values_in(result):
        raise NotTranslatedError("gives no tensor")
    return _tensors(build, result)


def _result(build: LayerBuilder, function: LayerFunction, *args: Any, **kwargs: Any) -> Any:
    """The function may change a list, so it gets copies."""
    tracer = FunctionTracer(build)
    closure, defaults, arguments = copy.deepcopy(
        tracer.counted((function.closure, function.defaults, function.arguments))
    )
    scope = ChainMap(dict(closure))
    try:
        with np.errstate(all="ignore"):
            defaults = defaults or tracer.values(function.definition.args.defaults, scope)
            call = tracer.routine(function.definition, scope, defaults).call
            result = call(*mapped(list(args), Value, lambda value: value), **{**arguments, **kwargs})
            return plain(result, sizes_as_values=True)
    except Error:
        raise
    except MALFORMED as error:
        raise NotTranslatedError(f"has a step that tfckpt cannot follow ({str(error)[:200]})") from None


def _tensors(build: LayerBuilder, result: Any) -> Any:
    if isinstance(result, dict):
        return {key: _tensors(build, item) for key, item in result.items()}
    return [_tensors(build, item) for item in result] if isinstance(result, list) else tensor(build, result)


def _masks_of(build: LayerBuilder, inputs: Any, masks: Any, outputs: Any) -> list[Value | None]:
    """One for each output."""
    layer, values = build.layer, values_in(outputs)
    config = layer.entry.config
    if layer.entry.kind not in ("Lambda", "Merge") and masks is not None:
        return _unknown(build, [inputs, masks], "has a function that you gave, and may hand on a mask", len(values))
    if not config.get("mask"):
        # A function that gives back its very input gives back its mask.
        return [build.mask_since(LAMBDA_KEEPS_MASK, build.mask_of(value)) for value in values]
    try:
        function = stored_function(config["mask"], build.release, is_code=config.get("mask_type") == "lambda")
        return [own if isinstance(own, Value) else None for own in flatten(_result(build, function, inputs, masks))]
    except (NotTranslatedError, *MALFORMED) as error:
        return _unknown(build, [inputs, masks], f"is a Lambda layer whose function for the mask {error}", len(values))


def _unknown(build: LayerBuilder, sources: Any, reason: str, count: int) -> list[Value | None]:
    return [build.opaque("mask", "Lambda", values_in(sources), reason).outputs[0]] * count


#: A layer has this record only once its function is read. Until then it is the author's own code.
LAMBDA = LayerClass("Lambda", traits=[Is.OP], translate=_translate)
