"""The layers that slicing, arithmetic and plain functions leave in a config.

TensorFlow 1.14 to 2.3   TensorFlowOpLayer, which holds one op's NodeDef
TensorFlow from 2.4      TFOpLambda and SlicingOpLambda, which name a function such as `math.add`
Keras 3                  an operation, whose class is named after its function in `keras.ops`
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from tfckpt._graph.ops.signatures import signature_of
from tfckpt._readers.keras.builder import LayerBuilder, NotTranslatedError, values_in
from tfckpt._readers.keras.catalog import FunctionT, Is, LayerClass, defaults_in
from tfckpt._readers.keras.model import OPERATION
from tfckpt._readers.keras.type_promotion import tensor
from tfckpt._storage import protobuf

#: These make no difference to the values.
_IGNORED = ("name", "function", "trainable", "is_stable", "sorted", "validate_indices")


class _OpFunction(NamedTuple):
    translate: Callable[..., Any]
    #: In the order that `translate` takes them after the builder.
    parameters: list[str]
    defaults: dict[str, Any]


#: The modules of `operations` fill it.
_FUNCTIONS: dict[str, _OpFunction] = {}


def function(names: str, parameters: str) -> Callable[[FunctionT], FunctionT]:
    """Make the decorated function the translation of those that are named.

    A name is the class of a Keras 3 operation, as `Sum`, or what TensorFlow 2.4 to 2.21 save, as `math.reduce_sum`.
    Only a whole name tells a function: `image.transpose` is not `transpose`.
    `parameters` are what that library calls them, with defaults in JSON: `x axis=null`.
    """

    def register(translate: FunctionT) -> FunctionT:
        listed = [word.partition("=")[0] for word in parameters.split()]
        _FUNCTIONS.update(dict.fromkeys(names.split(), _OpFunction(translate, listed, defaults_in(parameters.split()))))
        return translate

    return register


def is_operation(kind: str, config: Mapping[str, Any]) -> bool:
    """Whether Keras 3's operation of this class saves such a config. Early releases save all its options but `name`."""
    found = _FUNCTIONS.get(kind)
    return found is not None and ("name" in config or (bool(config) and config.keys() >= found.defaults.keys()))


# These read an attribute of a ragged or a sparse tensor, or call one of its methods.
LayerClass("InstanceProperty InstanceMethod", "attr_name!", [Is.OP]).register()
LayerClass("ClassMethod", "cls_symbol! method_name!", [Is.OP]).register()


def apply_function(
    build: LayerBuilder,
    name: str,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    *,
    usual: Mapping[str, Any] = {},
    shown: str = "",
) -> Any:
    """The ops of a function in the table. `usual` has the library's own defaults, and `shown` is its name in errors."""
    found, shown = _FUNCTIONS.get(name), shown or name
    if found is None:
        raise NotTranslatedError(f"calls {shown}, which tfckpt does not translate")
    if found.parameters[-1].startswith("*"):
        return found.translate(build, *(kwargs[own] for own in found.parameters if own in kwargs), *args)
    has_own_axis = isinstance(usual.get("axis", found.defaults.get("axis")), int)
    if build.release.major == 3 and kwargs.get("axis", 0) is None and has_own_axis:
        raise NotTranslatedError(f"calls {shown} on all axes at once, with axis=None, which tfckpt does not translate")
    positions = [own for own in found.parameters if own not in kwargs][: len(args)]
    given = {own: item for own, item in kwargs.items() if item is not None and own not in _IGNORED}
    given |= zip(positions, args, strict=True)
    for own, item in given.items():
        is_usual = item is False or (isinstance(item, (int, float, str)) and item == usual.get(own))
        if own not in found.parameters and not is_usual:
            raise NotTranslatedError(f"calls {shown} with the argument {own}, which tfckpt does not translate")
    known = {**usual, **found.defaults} | {own: item for own, item in usual.items() if item is not None} | given
    if absent := [own for own in found.parameters if own not in known]:
        raise NotTranslatedError(f"calls {shown}, but the file lacks the argument {absent[0]}")
    return found.translate(build, *(known[own] for own in found.parameters))


@LayerClass(f"TFOpLambda SlicingOpLambda {OPERATION}", "function!", [Is.OP])
def call_function(build: LayerBuilder, *args: Any, **kwargs: Any) -> Any:
    if build.layer.kind == OPERATION:
        kwargs = {**build.options, **kwargs}
    return apply_function(build, build.options["function"], args, kwargs)


@LayerClass("TensorFlowOpLayer", "node_def! constants", [Is.OP])
def single_op(build: LayerBuilder, inputs: Any) -> Any:
    """One op, as the JSON of its NodeDef, with the values of those inputs that are constants."""
    from google.protobuf import json_format

    from tfckpt._readers.tensorflow.attributes import decode

    try:
        message = json_format.ParseDict(build.options["node_def"], protobuf.new("NodeDef"), ignore_unknown_fields=True)
    except json_format.Error as error:
        raise ValueError(error) from None
    signature = signature_of(message.op)
    if signature is None or any(value.HasField("func") or value.list.func for value in message.attr.values()):
        raise NotTranslatedError(f"is the op {message.op}, whose code is not in the file")
    attrs = {name: decode(value, build.graph, message.name) for name, value in message.attr.items() if name[:1] != "_"}
    items: list[Any] = values_in(inputs)
    for position, values in sorted((int(at), values) for at, values in (build.options.get("constants") or {}).items()):
        items.insert(position, values)
    arguments = []
    for declared in signature.inputs:
        types = declared.dtypes({**signature.defaults, **attrs})
        own = [tensor(build, item, dtype) for item, dtype in zip(items[: len(types)], types, strict=True)]
        arguments.append(own if declared.number or declared.mixed else own[0])
        del items[: len(types)]
    outputs = build.node(message.op, *arguments, **attrs).outputs
    if items or not outputs:
        raise ValueError(f"the op {message.op} has other inputs or outputs")
    return outputs[0] if len(outputs) == 1 else list(outputs)
