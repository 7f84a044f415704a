"""The layers of a new Keras 3 model, their calls, and the tensors between them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from tfckpt._graph.graph import Value
from tfckpt._lazy import Array
from tfckpt._readers.keras.model import flatten
from tfckpt._storage.tensors.data import Data

#: A weight that has to be rearranged is worked out only when it is written.
Weight: TypeAlias = Data | Callable[[], Array]
ACTIVATION_OPERATIONS = ("Relu", "Relu6", "Elu", "Selu", "Sigmoid", "Softplus", "Softsign", "Softmax", "LogSoftmax")
#: The module in keras.src.ops of each operation that is not in `numpy`.
_MODULES = {
    **dict.fromkeys([*ACTIVATION_OPERATIONS, "LeakyRelu", "OneHot"], "nn"),
    **dict.fromkeys(["Erf", "Erfc", "Rsqrt", "TopK"], "math"),
    **dict.fromkeys(["Cast", "StopGradient"], "core"),
}


class NotExportedError(Exception):
    """Keras 3 has no way to say something. The message follows the layer's name in a sentence."""


@dataclass(eq=False)
class NewLayer:
    """A layer, an operation or a whole model."""

    kind: str
    #: JSON, which may hold other layers. Its `name` is only a wish, since names must differ within a model.
    config: dict[str, Any]
    #: By their path below the layer, such as `vars/0`.
    weights: dict[str, Weight] = field(default_factory=dict)
    #: The layers within it, by their path below it.
    inner: dict[str, NewLayer] = field(default_factory=dict)
    module: str | None = "keras.layers"
    #: The key of the author's own class in `custom_objects`.
    registered_name: str | None = None
    #: More for its entry in the JSON, such as `build_config`.
    extras: dict[str, Any] = field(default_factory=dict)
    #: Whether the old model had a layer of this name, which then has the first claim to it.
    is_original: bool = False

    @property
    def is_operation(self) -> bool:
        return self.module is not None and self.module.startswith("keras.src.ops")

    def __call__(self, /, *args: Any, **kwargs: Any) -> KerasTensor:
        return KerasTensor(NewCall(self, list(args), kwargs))

    def all_weights(self, prefix: str = "") -> Iterator[tuple[str, Weight]]:
        yield from ((prefix + path, weight) for path, weight in self.weights.items())
        for path, layer in self.inner.items():
            yield from layer.all_weights(f"{prefix}{path}/")


@dataclass(eq=False)
class NewCall:
    layer: NewLayer
    args: list[Any]
    kwargs: dict[str, Any]

    @property
    def sources(self) -> list[NewCall]:
        """In the order in which Keras flattens the arguments."""
        return [leaf.call for leaf in flatten([self.args, self.kwargs]) if isinstance(leaf, KerasTensor)]


@dataclass(frozen=True)
class KerasTensor:
    call: NewCall
    output: int = 0
    #: The same tensor in the old model's graph, which knows its dtype and shape.
    like: Value | None = None

    def outputs(self, count: int) -> list[KerasTensor]:
        """This output of the call, and those after it."""
        return [KerasTensor(self.call, self.output + number) for number in range(count)]


def layer(kind: str, name: str, **config: Any) -> NewLayer:
    return NewLayer(kind, {"name": name, **config})


def operation(kind: str, name: str, **config: Any) -> NewLayer:
    """What a function of `keras.ops` leaves in a model."""
    return NewLayer(kind, {"name": name, **config}, module=f"keras.src.ops.{_MODULES.get(kind, 'numpy')}")


def operations_named(name: str) -> Callable[..., KerasTensor]:
    """A function that takes an operation's class, its inputs and its options, and gives its output."""
    return lambda kind, *inputs, **config: operation(kind, name, **config)(*inputs)


def cast(tensor: KerasTensor, name: str, dtype: str) -> KerasTensor:
    """`name` is that of the layer that needs the cast."""
    return operation("Cast", f"{name}_cast", dtype=dtype)(tensor)
