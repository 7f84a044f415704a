"""The table of functions that a config can name, and how a call's arguments reach them."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any, NamedTuple

from tfckpt._readers.keras.builder import FunctionT, LayerBuilder, NotTranslatedError, translates
from tfckpt._readers.keras.config import OPERATION
from tfckpt._readers.keras.operations.names import SHORT_NAMES

#: These make no difference to the values.
_IGNORED = ("name", "function", "trainable", "is_stable", "sorted", "validate_indices")


class _OpFunction(NamedTuple):
    translate: Callable[..., Any]
    #: In the order that `translate` takes them after the builder.
    parameters: list[str]
    defaults: dict[str, Any]


_FUNCTIONS: dict[str, _OpFunction] = {}


def function(names: str, parameters: str) -> Callable[[FunctionT], FunctionT]:
    """Make the decorated function the translation of those that are named.

    A name is TensorFlow's as `names.py` shortens it, as `reduce_sum`, or the class of a Keras 3 operation, as `Sum`.
    `parameters` are what that library calls them, with defaults in JSON: `x axis=null`.
    """

    def register(translate: FunctionT) -> FunctionT:
        pairs = [word.partition("=") for word in parameters.split()]
        defaults = {name: json.loads(default) for name, _, default in pairs if default}
        _FUNCTIONS.update(
            dict.fromkeys(names.split(), _OpFunction(translate, [name for name, _, _ in pairs], defaults))
        )
        return translate

    return register


@translates(f"TFOpLambda SlicingOpLambda {OPERATION}")
def call_function(build: LayerBuilder, *args: Any, **kwargs: Any) -> Any:
    stated = build.options["function"]
    found = _FUNCTIONS.get(stated if build.layer.kind == OPERATION else SHORT_NAMES.get(stated, ""))
    if found is None:
        raise NotTranslatedError(f"calls the function {stated}, which tfckpt does not translate")
    if build.layer.kind == OPERATION:
        kwargs = {**build.options, **kwargs}
    if found.parameters[-1].startswith("*"):
        return found.translate(build, *(kwargs[name] for name in found.parameters[:-1]), *args)
    positions = [name for name in found.parameters if name not in kwargs][: len(args)]
    given = {name: item for name, item in kwargs.items() if item is not None and name not in _IGNORED}
    given |= zip(positions, args, strict=True)
    if strange := [name for name, item in given.items() if name not in found.parameters and item is not False]:
        raise NotTranslatedError(f"calls {stated} with the argument {strange[0]}, which tfckpt does not translate")
    if absent := [name for name in found.parameters if name not in given and name not in found.defaults]:
        raise NotTranslatedError(f"calls {stated}, but the file lacks the argument {absent[0]}")
    return found.translate(build, *(given.get(name, found.defaults.get(name)) for name in found.parameters))
