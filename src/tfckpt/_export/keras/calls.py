"""The layers of a new Keras 3 model, their calls, and the Sequential or Functional model that they make.

A weight's path holds the class of its layer and a count, as in layers/dense_1/vars/0. Keras counts in the order of
`model.layers`, which it works out anew from the wiring when it loads a model.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

from tfckpt._export.keras.operations import WITH_SEVERAL_OUTPUTS, could_be_called, module_of, takes_name
from tfckpt._export.keras.releases import EARLY_NAMES, without_late_defaults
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


class NotExportedError(Exception):
    """Keras 3 has no way to say something. The message follows the layer's name in a sentence."""

    #: The name of the op layer that it is about, where that is not the layer which was being written.
    culprit: str | None = None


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

    @property
    def is_nameless(self) -> bool:
        """Whether Keras makes up its name on loading. The wiring still refers to it by the one in `config`."""
        return self.is_operation and not takes_name(self.kind)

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
    return NewLayer(kind, {"name": name, **config}, module=module_of(kind))


def operations_named(name: str) -> Callable[..., KerasTensor]:
    """A function that takes an operation's class, its inputs and its options, and gives its output."""
    return lambda kind, *inputs, **config: operation(kind, name, **config)(*inputs)


def cast(tensor: KerasTensor, name: str, dtype: str) -> KerasTensor:
    """`name` is that of the layer that needs the cast."""
    return operation("Cast", f"{name}_cast", dtype=dtype)(tensor)


def identity(name: str, like: Value) -> NewLayer:
    """A layer casts floats to its own dtype, so it is given that of its input."""
    return layer("Identity", name, **({"dtype": like.type_name} if like.kind == "float" else {}))


def _make_names_unique(layers: list[NewLayer]) -> None:
    """Keras 3 allows no slash in a name."""
    taken: set[str] = set()
    reserved = could_be_called(layer.kind for layer in layers if layer.is_nameless)
    for layer in sorted(layers, key=lambda own: (not own.is_original, own.is_nameless, "/" in own.config["name"])):
        name = layer.config["name"].replace("/", "_")
        if reserved.fullmatch(name) and not layer.is_nameless:
            name += "_layer"
        layer.config["name"] = unused_name(name, taken)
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


def _ordered(outputs: Any) -> tuple[list[NewCall], list[NewLayer]]:
    ends = [tensor.call for tensor in flatten(outputs)]
    return keras_order(ends, lambda call: call.sources, lambda call: call.layer)


def named(tensor: KerasTensor) -> KerasTensor:
    """An output has the name of its layer, so one from a nameless operation is copied by one that has a name."""
    source = tensor.call.layer
    if not source.is_nameless:
        return tensor
    if source.is_original and could_be_called([source.kind]).fullmatch(source.config["name"]):
        return tensor  # Keras had made up the old name too
    copy = operation("Copy", source.config["name"])
    copy.is_original = source.is_original
    return replace(copy(tensor), like=tensor.like)


def _protect_names(inputs: Any, outputs: Any) -> None:
    """Put an operation in a model of its own, if Keras could name it like an old layer, an input or an output."""
    calls, layers = _ordered(outputs)
    ends = [tensor.call.layer for tensor in flatten([inputs, outputs])]
    protected = [*ends, *(layer for layer in layers if layer.is_original)]
    kept = [layer.config["name"] for layer in protected if not layer.is_nameless]
    kinds = {layer.kind for layer in layers if layer.is_nameless and layer.kind not in WITH_SEVERAL_OUTPUTS}
    clashing = {kind for kind in kinds if any(map(could_be_called([kind]).fullmatch, kept))}
    for call in calls:
        if call.layer.is_nameless and call.layer.kind in clashing:
            _enclose(call)


def _enclose(call: NewCall) -> None:
    """It takes the dtypes and the shapes of the inputs. Without them, the other layer has to give up its name."""
    sources: dict[KerasTensor, KerasTensor] = {}
    for tensor in flatten([call.args, call.kwargs]):
        if isinstance(tensor, KerasTensor):
            if tensor.like is None or tensor.like.dtype is None or not tensor.like.shape:
                return
            sources[tensor] = layer("InputLayer", "x", batch_shape=tensor.like.shape, dtype=tensor.like.dtype.name)()
    args, kwargs = mapped([call.args, call.kwargs], KerasTensor, sources.__getitem__)
    inside = replace(call.layer, config=dict(call.layer.config))(*args, **kwargs)
    call.layer = _wired({"name": call.layer.config["name"] + "_op"}, alone(list(sources.values())), inside)
    call.args, call.kwargs = [alone(list(sources))], {}


def alone(nest: Any) -> Any:
    """A list of one tensor, as that tensor."""
    return nest[0] if isinstance(nest, list) and len(nest) == 1 else nest


def functional(config: dict[str, Any], inputs: Any, outputs: Any) -> NewLayer:
    """Give the outputs to `named` first, if their names in the loaded model have to be known."""
    _protect_names(inputs, outputs)
    return _wired(config, inputs, outputs)


def _wired(config: dict[str, Any], inputs: Any, outputs: Any) -> NewLayer:
    calls, met = _ordered(outputs)
    unused = [tensor.call for tensor in flatten(inputs) if tensor.call.layer not in met]
    # Keras 3.10 and some later releases refuse an input that no layer reads. They drop these copies as they load.
    read = {source for call in calls for source in call.sources}
    copies = [operation("Copy", "unused")(tensor).call for tensor in flatten(inputs) if tensor.call not in read]
    calls, layers = [*calls, *copies], [*(call.layer for call in unused), *met, *(call.layer for call in copies)]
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
    kind = layer.kind
    if layer.module is not None:
        kind, config = EARLY_NAMES.get(kind, kind), without_late_defaults(kind, config)
    if layer.is_nameless:
        del config["name"]
    return Entry.new(kind, encode(config), layer.module, layer.registered_name).json | layer.extras
