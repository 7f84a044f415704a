"""How the author's own Keras 3 classes join their layers, by calling them on symbolic inputs. Nothing is computed."""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

#: The lists that a symbolic call adds to.
_GROWING = ("_inbound_nodes", "_outbound_nodes", "_losses")


@contextmanager
def _restored(layers: Collection[Any]) -> Iterator[None]:
    attributes = [(layer, dict(vars(layer))) for layer in layers]
    lists = [(own[name], len(own[name])) for _, own in attributes for name in _GROWING if name in own]
    try:
        yield
    finally:
        for layer, own in attributes:
            vars(layer).clear()
            vars(layer).update(own)
        for grown, length in lists:
            list.__delitem__(grown, slice(length, None))


@contextmanager
def as_functional(model: Any, layers: Collection[Any], to_open: Collection[Any]) -> Iterator[Any]:
    """A Functional model with the same `layers`, and in place of each of `to_open` the calls that it makes.

    It raises whatever the author's code does. Afterwards the layers are as they were.
    """
    keras = sys.modules["keras"]
    origins: list[tuple[Any, Any]] = []

    def opened(call: Callable[..., Any], as_one_layer: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        try:
            results = call(*args, **kwargs)
            origins.extend((value, value._keras_history) for value in keras.tree.flatten(results))
        except Exception:  # such as a function of TensorFlow's, which takes no symbolic input
            return as_one_layer(*args, **kwargs)
        return results

    with _restored([*layers, *getattr(model, "_operations", ())]):
        for layer in to_open:
            vars(layer)["symbolic_call"] = partial(opened, layer.call, layer.symbolic_call)
        if known := getattr(model, "inputs", None):
            specs = [(value.shape, value.dtype) for value in known]
        else:
            specs = [((None, *model.get_build_config()["input_shape"][1:]), None)]
        inputs = [
            keras.Input(batch_shape=shape, dtype=dtype, name=f"input_{n}") for n, (shape, dtype) in enumerate(specs)
        ]
        outputs = model.call(inputs[0] if len(inputs) == 1 else inputs)
        for value, origin in reversed(origins):  # Keras has since marked each as the opened layer's own
            value._keras_history = origin
        yield keras.Model(inputs, outputs, name="functional")
