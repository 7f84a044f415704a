"""A built-in layer's options and weights, as Keras 3 takes them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from tfckpt._export.keras.calls import NotExportedError, Weight
from tfckpt._export.keras.releases import without_late_defaults
from tfckpt._graph.evaluator import WHOLE_WEIGHTS, Evaluator
from tfckpt._graph.graph import Graph, Value
from tfckpt._graph.ops import variable_behind
from tfckpt._lazy import Array
from tfckpt._readers.keras.builder import LayerBuilder, Shared, dtype_named
from tfckpt._readers.keras.entries import Entry, policy_in
from tfckpt._readers.keras.layers.cells import cell_weights
from tfckpt._readers.keras.layers.convolution import kernel_of
from tfckpt._readers.keras.model import KerasLayer
from tfckpt._storage.tensors.data import Data

_SET_APART = ("dtype", "trainable", "batch_input_shape")
_INITIALIZERS = (
    "Zeros Ones Constant RandomNormal RandomUniform TruncatedNormal VarianceScaling Orthogonal Identity GlorotNormal "
    "GlorotUniform HeNormal HeUniform LecunNormal LecunUniform"
)
_TRAINING_CLASSES = {
    "regularizer": ("L1", "L2", "L1L2", "OrthogonalRegularizer"),
    "constraint": ("MaxNorm", "MinMaxNorm", "NonNeg", "UnitNorm"),
}


def common_options(layer: KerasLayer) -> dict[str, Any]:
    """Those that any layer takes."""
    options: dict[str, Any] = {"name": layer.name}
    if not layer.trainable and any(part.weights for part in layer.walk()):  # some of the others refuse the option
        options["trainable"] = False
    policy = layer.options.get("dtype")
    if layer.built_in and isinstance(policy, dict) and dtype_named(policy) is None:
        raise NotExportedError("is quantized, or has a dtype policy that tfckpt does not know")
    if (dtype := dtype_named(policy)) is not None and dtype.kind == "float":
        options["dtype"] = policy_in(policy)
    return options


def options_for(layer: KerasLayer, note: Callable[[str], None]) -> dict[str, Any]:
    """All but the activations and the layers within it."""
    record, options = layer.record, common_options(layer)
    for name, stated in record.kept_in_keras_3(layer.options).items():
        role = name.rpartition("_")[2]
        if _is_recent_and_unset(layer, name):
            continue
        if role == "initializer":
            options |= {name: own} if (own := _initializer(stated)) else {}
        elif role in _TRAINING_CLASSES and stated:
            options[name] = _for_training(role, stated)
            if options[name] is None:
                note(f"The {name} of {layer.name!r} is not one of Keras's own, and was left out.")
        elif name in (*record.option_names, "seed") or (layer.release.major == 3 and name not in _SET_APART):
            options[record.renamed.get(name, name)] = stated
    return options


def _is_recent_and_unset(layer: KerasLayer, name: str) -> bool:
    """Early releases of Keras 3 lack some options, so those are left out where they change nothing."""
    switches = [layer.options.get(own) for own in ("seed", *layer.record.recent.split()) if name.startswith(own)]
    return any(switch is None or switch is False for switch in switches)


def _initializer(stated: Any) -> dict[str, Any] | None:
    """It matters only to someone who builds the model afresh, so one that Keras 3 lacks can go."""
    entry = Entry.of(stated)
    if entry is None or entry.kind not in _INITIALIZERS.split():
        return None
    config = {name: item for name, item in entry.config.items() if name != "dtype"}
    if any(isinstance(item, (list, dict)) for item in config.values()):
        return None  # a whole table, which the weights hold already
    if config.get("distribution") == "normal":
        config["distribution"] = "truncated_normal"
    return Entry.new(entry.kind, without_late_defaults(entry.kind, config), "keras.initializers").json


def _for_training(role: str, stated: Any) -> dict[str, Any] | None:
    """A regularizer or a constraint."""
    if entry := Entry.of(stated):
        kind, config = entry.kind, entry.config
    elif isinstance(stated, dict) and "name" in stated:
        # Keras 1 has the class's name among its options, and `m` for the most that a norm may be.
        config = {"max_value" if key == "m" else key: item for key, item in stated.items() if key != "name"}
        kind = "L1L2" if config.keys() == {"l1", "l2"} else stated["name"]
    else:
        return None
    return Entry.new(kind, config, f"keras.{role}s").json if kind in _TRAINING_CLASSES[role] else None


# Weights


def changed(weight: Weight, change: Callable[[Array], Array]) -> Weight:
    return lambda: change(weight.load() if isinstance(weight, Data) else weight())


def evaluator_of(data: Mapping[str, Data]) -> Evaluator:
    return Evaluator(variables=lambda node: data[node.stored.key].load() if node.stored else None, most=WHOLE_WEIGHTS)


def in_order(weights: Mapping[str, Weight]) -> dict[str, Weight]:
    """By their paths in place of their names, for a layer that holds them itself."""
    return {f"vars/{number}": weight for number, weight in enumerate(weights.values())}


def builder_for(layer: KerasLayer, data: Mapping[str, Data] = {}) -> LayerBuilder:
    """The reader's view of a layer's options and weights."""
    graph = Graph()
    return LayerBuilder(graph, "", layer, Shared(graph, data, {key: name for name, key in layer.weights.items()}))


def weights_of(layer: KerasLayer, data: Mapping[str, Data]) -> dict[str, Weight]:
    """By their names. The reader's ops for Keras 1's, Theano's and cuDNN's layouts are evaluated."""
    if layer.problem:
        raise NotExportedError(layer.problem)
    stored: dict[str, Weight] = {own.name: data[layer.weights[own.name]] for own in layer.weight_specs}
    build = builder_for(layer, data)

    def evaluated(value: Value) -> Weight:
        if (variable := variable_behind(value)) is not None and variable.stored is not None:
            return data[variable.stored.key]

        def load() -> Array:
            if (array := evaluator_of(data).array(value)) is None:
                raise ValueError(f"the weights of {layer.name!r} have shapes that do not fit it")
            return array

        return load

    if layer.options.get("separate_gates") or layer.kind.startswith("CuDNN"):
        return {name: evaluated(value) for name, value in cell_weights(build)._asdict().items()}
    if "Conv" in layer.kind and (layer.release.major == 1 or layer.release.theano):
        return stored | {name: evaluated(kernel_of(build, name)) for name in stored if name.endswith("kernel")}
    return stored
