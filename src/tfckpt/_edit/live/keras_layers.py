"""A Keras 3 or tf-keras model in memory, as the .keras file that it would be saved to. Keras is never imported."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

from tfckpt._analysis.weight_names import is_counted
from tfckpt._edit.live.by_attribute import H5_LAYER, H5_WEIGHT, ObjectTree
from tfckpt._edit.live.flattening import FeatureOrders
from tfckpt._edit.live.keras_calls import as_functional
from tfckpt._edit.live.model import THE_MODEL, LayerSettings, LiveModel, LiveWeight, without_misleading_numbers
from tfckpt._edit.pairing.items import Item, items_of
from tfckpt._edit.pairing.side import GraphAndLayers, graph_and_layers
from tfckpt._layers.recognise import LayerKind
from tfckpt._layers.recognise.layer import Activation
from tfckpt._model.checkpoint import Contents
from tfckpt._readers.keras.entries import KERAS_PACKAGES
from tfckpt._readers.keras.model import flatten
from tfckpt._readers.keras.source import Edits, KerasSource, SavedConfig
from tfckpt._readers.keras.weights import list_names
from tfckpt._storage.io.files import LocalFile
from tfckpt._storage.tensors import dtypes
from tfckpt._storage.tensors.data import Data
from tfckpt._storage.tensors.tensor import Binding

#: By the start of the name of Keras's class.
_KINDS: dict[str, LayerKind] = {
    "Dense": "dense",
    "EinsumDense": "dense",
    "Depthwise": "depthwise convolution",
    **{f"Conv{rank}DTranspose": "transposed convolution" for rank in (1, 2, 3)},
    **{f"Conv{rank}D": "convolution" for rank in (1, 2, 3)},
    "BatchNormalization": "batch norm",
    "LSTMCell": "LSTM",
    "GRUCell": "GRU",
    "SimpleRNNCell": "RNN",
}
_ACTIVATIONS = {name.lower(): Activation(name) for name in ("Sigmoid", "Tanh", "Relu", "Linear")}
#: Attributes in which Keras repeats a model's layers and variables, besides those that every layer has.
_REPEATING = ("_modules", "_torch_params", "_tracked", "_compiled", "_self_")
#: The last Keras 2 numbers the layers in a path as Keras 3 does, and as the keys here do.
_KERAS_2 = "2.15.0"


def _keras_classes(value: object) -> dict[str, type]:
    """By name, the most special first."""
    return {kind.__name__: kind for kind in type(value).__mro__ if kind.__module__.split(".")[0] in KERAS_PACKAGES}


def is_keras_layer(value: object) -> bool:
    classes = _keras_classes(value)
    return "Layer" in classes and "Metric" not in classes


def _is_variable(value: object) -> bool:
    return any(name.endswith("Variable") for name in _keras_classes(value))


def _is_keras_own(layer: object) -> bool:
    return type(layer) in _keras_classes(layer).values()


def _lists_its_layers(layer: object) -> bool:
    return not _keras_classes(layer).keys().isdisjoint(("Functional", "Sequential"))


def _own_variables(layer: Any) -> list[Any]:
    """In the order in which Keras saves them."""
    word = "weights" if hasattr(layer, "_trainable_weights") else "variables"
    return list(filter(_is_variable, getattr(layer, f"_trainable_{word}") + getattr(layer, f"_non_trainable_{word}")))


def _path_of(variable: Any) -> str:
    return str(getattr(variable, "path", variable.name)).removesuffix(":0")


def _assign(variable: Any, data: Data) -> None:
    variable.assign(data.load())


class LiveKeras(LiveModel):
    how_to_build = "Call it once, as in `model(example)`, or begin a Sequential with `keras.Input`"

    def __init__(self, model: Any) -> None:
        self._model, self.weights = model, {}
        self.is_subclassed = not _lists_its_layers(model)
        base = _keras_classes(model)["Layer"]
        self._version = getattr(sys.modules[base.__module__.split(".")[0]], "__version__", "")
        self._is_keras_3 = self._version.startswith("3.")
        self._usual_attributes = vars(base(name="layer")).keys()
        self._looks_inside = False
        self._layers: dict[int, Any] = {}
        #: By the variable's identity.
        self._keys: dict[int, str] = {}
        #: For each weight within a class of the author's, its names by Keras and by the attributes.
        self._paths: dict[str, str] = {}
        self.in_own_code: dict[str, str] = {}
        self._holders: dict[str, Any] = {}
        self._add_layer(model, (), (), False)
        with suppress(ValueError):  # tf-keras lists no weights of a model that was never called
            tracked = {id(own) for metric in getattr(model, "metrics", ()) for own in metric.variables}
            for variable in model.weights:  # such as those in a list or a tf.Module
                if _is_variable(variable) and id(variable) not in tracked:
                    self._add_weight(variable, model, (f"others/{len(self.weights)}/vars/0",), (), True)
        self.has_one_order = not self.is_subclassed or self._lists_as_keras_2_does()
        self.unbuilt = [layer.name for layer in self._layers.values() if _awaits_weights(layer)]

    def _attributes(self, layer: Any) -> list[tuple[str, Any]]:
        # On the PyTorch backend, a layer's layers are kept as submodules.
        found = {**vars(layer), **vars(layer).get("_modules", {})}
        names = (name for name in found if name not in self._usual_attributes and not name.startswith(_REPEATING))
        return [(name, found[name]) for name in sorted(names, key=lambda name: (name.startswith("_"), name))]

    def _held(self, layer: Any) -> Iterator[tuple[str, Any]]:
        """Its layers and variables, and the lists and dicts that have some, by attribute."""
        if _lists_its_layers(layer):
            yield "layers", layer.layers
        else:
            yield from ((name, value) for name, value in self._attributes(layer) if _has_weights(value))

    def _lists_as_keras_2_does(self) -> bool:
        """That keeps each list's layers together, and sorts a dict's. Keras 3 takes each layer as it comes."""
        places = {id(layer): place for place, layer in enumerate(getattr(self._model, "layers", ()))}
        for _, holder in self._held(self._model):
            own = [places[id(layer)] for layer in flatten(holder) if id(layer) in places]
            if any(later != earlier + 1 for earlier, later in pairwise(own)):
                return False
        return True

    def _add_layer(self, layer: Any, path: tuple[str, ...], scope: tuple[str, ...], in_own_code: bool) -> None:
        """`path` is for the key. `scope` has the names that the author gave, to layers or else to attributes."""
        if id(layer) in self._layers:
            return
        self._layers[id(layer)] = layer
        in_own_code = in_own_code or not (_is_keras_own(layer) or _lists_its_layers(layer))
        for number, variable in enumerate(_own_variables(layer)):
            self._add_weight(variable, layer, (*path, "vars", str(number)), scope, in_own_code)

        def add(value: Any, steps: tuple[str, ...], attributes: tuple[str, ...]) -> None:
            if is_keras_layer(value):
                names = attributes if in_own_code and is_counted(value.name) else (value.name,)
                self._add_layer(value, (*path, *steps), (*scope, *names), in_own_code)
            else:
                for name, group, item in _entries(value):
                    add(item, (*steps, group), (*attributes, name))

        for name, value in self._held(layer):
            add(value, (name,), (name.lstrip("_"),))

    def _add_weight(
        self, variable: Any, layer: Any, path: tuple[str, ...], scope: tuple[str, ...], in_own_code: bool
    ) -> None:
        if id(variable) in self._keys:
            return
        key = self._keys[id(variable)] = "/".join(path)
        own = self._paths[key] = _path_of(variable)
        leaf = own.rpartition("/")[2]
        by_attributes = "/".join([*scope, leaf])
        if in_own_code:
            self.in_own_code[key] = by_attributes
        self._holders[key] = layer
        self.weights[key] = LiveWeight(
            key,
            own,
            (key, by_attributes),
            tuple(variable.shape),
            dtypes.BY_NAME[getattr(variable.dtype, "name", variable.dtype)],
            partial(_assign, variable),
            leaf,
            key.rpartition("vars/")[0],
            self._settings(layer),
            "keras" if len(_keras_classes(layer).keys() & _KINDS.keys()) or _is_keras_own(layer) else "stored",
        )

    def _settings(self, layer: Any) -> LayerSettings:
        if not _is_keras_own(layer):
            return LayerSettings()
        kind = next((kind for name, kind in _KINDS.items() if type(layer).__name__.startswith(name)), None)
        hard_sigmoid = Activation("HardSigmoid", 1 / 6 if self._is_keras_3 else 0.2, 0.5)
        known = {**_ACTIVATIONS, "hard_sigmoid": hard_sigmoid}
        candidate, gates = (
            known.get(getattr(getattr(layer, option, None), "__name__", ""))
            for option in ("activation", "recurrent_activation")
        )
        epsilon, reset_after = getattr(layer, "epsilon", None), getattr(layer, "reset_after", None)
        return LayerSettings(kind, epsilon, activations=(candidate, gates), reset_after=reset_after)

    def _source(self) -> KerasSource | None:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                if self._looks_inside:
                    return self._source_of_the_calls()
                return None if self.is_subclassed else self._source_of(self._model, {})
        except Exception:  # a custom layer need not have a config, and the list of layers still tells much
            return None

    def _source_of(self, model: Any, paths: Mapping[str, str]) -> KerasSource:
        saved = SavedConfig(model.to_json(), self._version if self._is_keras_3 else _KERAS_2)
        return KerasSource(LocalFile(THE_MODEL), lambda _: saved, edits=Edits(paths))

    def _source_of_the_calls(self) -> KerasSource:
        layers = self._layers.values()
        to_open = [layer for layer in layers if not (_is_keras_own(layer) or _own_variables(layer))]
        with as_functional(self._model, layers, to_open) as functional:
            paths = LiveKeras(functional)._keys
            return self._source_of(
                functional, {key: paths.get(own, f"unused/{key}") for own, key in self._keys.items()}
            )

    def look_inside(self) -> bool:
        if self._looks_inside or not (self._is_keras_3 and self.in_own_code) or self.unbuilt:
            return False
        self._looks_inside = True
        vars(self).pop("_wiring", None)
        return self._wiring[0] is not None

    def _contents(self, names: Mapping[str, str], source: KerasSource | None) -> Contents:
        data = {key: weight.as_data for key, weight in self.weights.items()}
        known = {key: Binding("weight", name) for key, name in names.items()}
        return Contents(data, "keras_zip", source=source, known=known)

    @cached_property
    def _wiring(self) -> GraphAndLayers:
        return graph_and_layers(self._contents(self._paths, self._source()))

    def items(self) -> dict[str, Item]:
        return items_of(self._contents(self._paths, None))

    def side(self, offered: Mapping[str, Item]) -> tuple[Contents, dict[str, Item], GraphAndLayers]:
        """Keras numbers layers as they are made, and only a graph would show that they are used in that order.

        So within the author's code, attributes stand in for those names, unless the same code wrote the source.
        """
        theirs = {item.own_name for item in offered.values()}
        own = {key: self._paths[key] for key in self.in_own_code}
        is_same_code = all(path in theirs and path.count("/") > 1 for path in own.values())
        names = self._paths | ({} if is_same_code else without_misleading_numbers(self.in_own_code, offered))
        contents = self._contents(names, None)
        return contents, items_of(contents), self._wiring

    def feature_orders(self, source: FeatureOrders) -> FeatureOrders:
        return FeatureOrders(self._wiring[1] if source.takes or source.gives else [])

    def objects(self, by_position: bool) -> ObjectTree:
        tree, numbers = ObjectTree(), {id(self._model): 0}
        pending = [self._model]
        for value in pending:
            if id(value) in self._keys:
                tree.keys[numbers[id(value)]] = self._keys[id(value)]
            for (*path, name), child in self._ways_on(value, by_position):
                if id(child) not in numbers:
                    numbers[id(child)] = tree.new()
                    pending.append(child)
                tree.children[tree.at(numbers[id(value)], path)].setdefault(name, numbers[id(child)])
        return tree

    def _ways_on(self, value: Any, by_position: bool) -> Iterator[tuple[tuple[str, ...], Any]]:
        """What it holds, under each name that some Keras has saved it by."""
        if not is_keras_layer(value):
            for name, group, item in _entries(value):
                yield (name,), item
                if by_position or not isinstance(value, Mapping):
                    yield (group,), item
            return
        held = [] if _lists_its_layers(value) else list(self._held(value))
        yield from (((name,), child) for name, child in held)
        yield from (((name[1:] if name[0] == "_" else f"_{name}",), child) for name, child in held)
        for number, variable in enumerate(_own_variables(value)):
            leaf = _path_of(variable).rpartition("/")[2]
            yield from (((name,), variable) for name in (leaf, f"depthwise_{leaf}", leaf.removeprefix("depthwise_")))
            if by_position or _is_keras_own(value):
                yield ("vars", str(number)), variable
        if by_position:
            yield from self._places_in(value)

    def _places_in(self, model: Any) -> Iterator[tuple[tuple[str, ...], Any]]:
        layers = getattr(model, "layers", ()) if "Model" in _keras_classes(model) else ()
        yield from ((("layers", group), layer) for _, group, layer in _entries(layers))
        # The next two are how TensorFlow's checkpoints and SavedModels hold a model of Keras 3.
        holder = () if getattr(model, "_functional", None) is None else ("_functional",)
        for place, step in enumerate(getattr(model._functional if holder else model, "_operations", ())):
            yield (*holder, "_operations", str(place)), step
        if model is self._model and self._is_keras_3:
            yield from ((("variables", str(place)), variable) for place, variable in enumerate(model.variables))
        for place, layer in enumerate(layer for layer in layers if layer.built and layer.weights):
            if _lists_its_layers(model):
                yield (f"layer_with_weights-{place}",), layer
            for number, variable in enumerate(layer.trainable_weights + layer.non_trainable_weights):
                yield (H5_LAYER.format(place), H5_WEIGHT.format(number)), variable

    def finish(self, filled: Collection[str]) -> None:
        """A Normalization computes with copies of its weights."""
        for layer in {id(self._holders[key]): self._holders[key] for key in filled}.values():
            if "Normalization" in _keras_classes(layer):
                layer.finalize_state()


def _entries(holder: Any) -> list[tuple[str, str, Any]]:
    """Each item of a list or a dict that leads to weights, after its name in a checkpoint and in a Keras file."""
    if not isinstance(holder, (Mapping, list, tuple)):
        return []
    named = holder.items() if isinstance(holder, Mapping) else enumerate(holder)
    found = [(str(name), item) for name, item in named if _has_weights(item)]
    kinds = ("container" if isinstance(item, (Mapping, list, tuple)) else type(item).__name__ for _, item in found)
    return [(name, group, item) for (name, item), group in zip(found, list_names(kinds), strict=True)]


def _has_weights(value: Any) -> bool:
    """Whether it is of a kind that may."""
    if isinstance(value, (Mapping, list, tuple)):
        return any(map(_has_weights, value.values() if isinstance(value, Mapping) else value))
    return is_keras_layer(value) or _is_variable(value)


def _awaits_weights(layer: Any) -> bool:
    if layer.built or _own_variables(layer):
        return False
    if _is_keras_own(layer):
        return any(name.endswith("_initializer") for name in vars(layer))
    return "build" in vars(type(layer))
