"""The layers of a new Keras 3 model, their calls, and the Sequential or Functional model that they make.

A weight's path holds the class of its layer and a count, as in layers/dense_1/vars/0. Keras counts in the order of
`model.layers`, which it works out anew from the wiring when it loads a model.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from tfckpt._graph.graph import Value
from tfckpt._lazy import Array
from tfckpt._readers.keras.entries import Entry, Ref, built_for, encode, functional_config
from tfckpt._readers.keras.model import flatten, mapped
from tfckpt._readers.keras.weights import list_names
from tfckpt._readers.keras.wiring import keras_order
from tfckpt._storage.tensors.data import Data
from tfckpt._writers.graph_def import unused_name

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


def _make_names_unique(layers: list[NewLayer]) -> None:
    """Keras 3 allows no slash in a name."""
    taken: set[str] = set()
    for layer in sorted(layers, key=lambda own: (not own.is_original, "/" in own.config["name"])):
        layer.config["name"] = unused_name(layer.config["name"].replace("/", "_"), taken)
        taken.add(layer.config["name"])


def _model(kind: str, config: dict[str, Any], layers: list[NewLayer]) -> NewLayer:
    real = [layer for layer in layers if not layer.is_operation]
    paths = (f"layers/{name}" for name in list_names(layer.kind for layer in real))
    module = "keras" if kind == "Sequential" else "keras.src.models.functional"
    return NewLayer(kind, config, inner=dict(zip(paths, real, strict=True)), module=module)


def chain_of(source: KerasTensor, output: Any) -> list[NewLayer] | None:
    """The layers from the source to the output, if each only takes the one tensor that the last has given."""
    layers: list[NewLayer] = []
    while isinstance(output, KerasTensor) and not output.output and output.call is not source.call:
        call = output.call
        if len(call.args) != 1 or call.kwargs or call.layer.is_operation or call.layer in layers:
            return None
        layers.insert(0, call.layer)
        output = call.args[0]
    return layers if isinstance(output, KerasTensor) and not output.output else None


def sequential(config: dict[str, Any], layers: list[NewLayer]) -> NewLayer:
    _make_names_unique(layers)
    model = _model("Sequential", {**config, "layers": layers}, layers)
    if layers[0].kind == "InputLayer":
        model.extras = built_for(layers[0].config["batch_shape"])
    return model


def functional(config: dict[str, Any], inputs: Any, outputs: Any) -> NewLayer:
    ends = [tensor.call for tensor in flatten(outputs)]
    calls, met = keras_order(ends, lambda call: call.sources, lambda call: call.layer)
    unused = [tensor.call for tensor in flatten(inputs) if tensor.call.layer not in met]
    layers = [*(call.layer for call in unused), *met]
    _make_names_unique(layers)
    by_layer: dict[NewLayer, list[NewCall]] = {layer: [] for layer in layers}
    for call in (*unused, *calls):
        by_layer[call.layer].append(call)
    numbers = {call: number for own in by_layer.values() for number, call in enumerate(own)}

    def place(tensor: KerasTensor, first: int = 0) -> list[Any]:
        return [tensor.call.layer.config["name"], numbers[tensor.call] + first, tensor.output]

    def reference(tensor: KerasTensor) -> Ref:
        like = tensor.like  # Keras takes the shape and the dtype from the layer's new output, and not from here
        name, number, output = place(tensor)
        dtype = like.dtype.name if like and like.dtype else "float32"
        return Ref(name, number, output, dtype, like.shape if like else None)

    def entry(layer: NewLayer) -> dict[str, Any]:
        own = [] if layer.kind == "InputLayer" else by_layer[layer]
        nodes = [mapped({"args": call.args, "kwargs": call.kwargs}, KerasTensor, reference) for call in own]
        return Entry(to_json(layer)).called(layer.config["name"], encode(nodes))

    # In this list alone, a nested functional model's calls count from 1.
    results = mapped(outputs, KerasTensor, lambda tensor: place(tensor, tensor.call.layer.kind == "Functional"))
    wiring = functional_config(list(map(entry, layers)), mapped(inputs, KerasTensor, place), results)
    return _model("Functional", config | wiring, layers)


def to_json(layer: NewLayer) -> dict[str, Any]:
    config = mapped({**layer.config, "name": layer.config["name"].replace("/", "_")}, NewLayer, to_json)
    return Entry.new(layer.kind, encode(config), layer.module, layer.registered_name).json | layer.extras
