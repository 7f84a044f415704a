"""The role, own name and owner of each tensor in a Keras file.

A path holds the names of attributes and classes, which the model's author chose. So a name alone never makes a
tensor optimizer state or a metric: the tensors must have that form too.
"""

from __future__ import annotations

import re
from collections import UserDict
from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any

from tfckpt._analysis.roles.by_object import is_seed, owner_by_variable_name
from tfckpt._model.files.keras.names import OwnName, VariableGroup, groups_of, is_positional, own_names
from tfckpt._model.files.keras.slots import Slots, Trained, find_slots
from tfckpt._readers.keras.entries import Entry
from tfckpt._readers.keras.model import KerasLayer
from tfckpt._readers.keras.source import KerasSource
from tfckpt._readers.keras.weights import is_statistic, own_trained_keys, trained_keys
from tfckpt._storage.tensors.data import Data
from tfckpt._storage.tensors.tensor import Binding, Role
from tfckpt.errors import Error

_OPTIMIZER_PATH = re.compile(r"optimi[sz]er", re.IGNORECASE)
#: An optimizer's default name or its class, for one that is kept in a list or in an attribute such as `d_opt`.
_OPTIMIZER_NAME = re.compile(
    r"(?:adam_?[wx]?|adamax|nadam|sgd|rm_?sprop|adagrad|adadelta|adafactor|ftrl|lion|lamb|muon)(?:_\d+)?", re.IGNORECASE
)
#: Keras's own lists of metrics. After `layers/`, the word is the name of a layer's class instead.
_METRICS = re.compile(r"(?:^|(?<!layers)/)(?:_?metrics|_compile_metrics)(?:/|$)")
_AVERAGE = re.compile(r"(?:^|/)average/|_average(?:_\d+)?$")
_ACCUMULATES = re.compile(r"(?:adagrad|ftrl)(?:_\d+)?")
_FIRST_ACCUMULATOR = 0.1
_STATE = "optimizer_weights/"


class KerasBindings(UserDict[str, Binding]):
    """Worked out when the first one is asked for, so that loading the values reads no config."""

    def __init__(self, tensors: Mapping[str, Data], recorded: Mapping[str, str], source: KerasSource | None) -> None:
        """`recorded` has the `name` attribute of each HDF5 group."""
        self._tensors, self._recorded, self._source = tensors, recorded, source

    def with_source(self, source: KerasSource) -> KerasBindings:
        return KerasBindings(self._tensors, self._recorded, source)

    @cached_property
    def data(self) -> dict[str, Binding]:  # type: ignore[override]
        tensors, source = self._tensors, self._source
        if is_positional(tensors):
            return _bind_positional(tensors, groups_of(tensors, self._recorded), _model(source, tensors))
        return _bind_named(tensors, source)


def _model(source: KerasSource | None, keys: Collection[str]) -> KerasLayer | None:
    try:
        return source.read(keys) if source else None
    except Error:
        return None  # the tensors can still be listed, and whatever needs the config says why it fails


# .h5 and .hdf5


def _bind_named(data: Mapping[str, Data], source: KerasSource | None) -> dict[str, Binding]:
    bindings, state = {}, {}
    weights: dict[str, list[str]] = {}
    is_whole = any(key.startswith("model_weights/") for key in data)
    for key in data:
        path = key.removesuffix(":0")
        if path.startswith(_STATE):
            state[key] = path.removeprefix(_STATE)
            continue
        if is_whole and not path.startswith("model_weights/"):  # the author's own, such as the names of the classes
            bindings[key] = Binding("other", path)
            continue
        path = path.removeprefix("model_weights/")
        inner = path.partition("/")[2]
        name = inner if "/" in inner else path
        bindings[key] = Binding("other" if is_seed(name, data[key]) else "weight", name)
        weights.setdefault(name.replace("/", "_"), []).append(key)
    owners = {}
    for key, name in state.items():
        alike = [k for k in owner_by_variable_name(name, weights) if data[k].shape == data[key].shape]
        if len(alike) == 1:
            owners[key] = alike[0]
    if source and any(data[key].shape and key not in owners for key in state) and (model := _model(source, data)):
        owners = _numbered_slots([key for key in source.saved.state if key in data], data, model).owners | owners
    for key, name in state.items():
        owner = owners.get(key)
        # The weight's own name is part of the slot's, and may have the word in it.
        is_average = owner and _AVERAGE.search(name.replace(bindings[owner].variable or "", ""))
        bindings[key] = Binding("average" if is_average else "optimizer", name, owner)
    return bindings


def _numbered_slots(state: list[str], data: Mapping[str, Data], model: KerasLayer) -> Slots:
    """Keras up to 2.2 calls its slots Variable, Variable_1 and so on."""
    order = trained_keys(model)
    by_name = sorted(order, key=lambda key: key.split("/", 2)[-1])  # the order of Keras 1 and early Keras 2
    layers = [Trained(own_trained_keys(layer), place=place) for place, layer in enumerate(model.walk())]
    return find_slots(state, data, [by_name, order] if model.release.major == 1 else [order, by_name], layers)


# .keras and .weights.h5


def _bind_positional(
    data: Mapping[str, Data], groups: list[VariableGroup], model: KerasLayer | None
) -> dict[str, Binding]:
    names = own_names(groups, model)
    bindings: dict[str, Binding] = {}
    optimizers, layers = [], []
    for group in groups:
        if _is_optimizer(group):
            optimizers.append(group)
            continue
        role: Role = "other" if _is_bookkeeping(group) else "weight"
        bindings |= {key: Binding(role, str(names[key]), by_position=names[key].by_position) for key in group.keys}
        layers += [group] if role == "weight" else []
    trained = _trained_layers(layers, names, model)
    # The config does not give the order of the weights within a custom layer.
    is_complete = model and all(layer.built_in or not layer.weights for layer in model.walk())
    orders = [trained_keys(model)] if model and is_complete else []
    for group in optimizers:
        slots = find_slots(group.keys, data, orders, trained)
        settings = _optimizer_settings(model) if model and group.path.startswith("optimizer") else {}
        averages = slots.first if settings.get("use_ema") else {}
        owners = {key: owner for key, owner in slots.owners.items() if key not in averages}
        initial = _initial_values(group, owners, settings)
        for key in group.keys:
            name = "/".join([*names[key].scope, key.rpartition("/")[2]])
            role = "average" if key in averages else "optimizer"
            bindings[key] = Binding(role, name, averages.get(key) or owners.get(key), initial=initial.get(key))
    return bindings


def _initial_values(group: VariableGroup, owners: Mapping[str, str], settings: Mapping[str, Any]) -> dict[str, float]:
    """Adagrad and Ftrl start each weight's first slot above zero."""
    by_default = _ACCUMULATES.fullmatch(group.name)
    value = settings.get("initial_accumulator_value", _FIRST_ACCUMULATOR if by_default else None)
    first = {owners[key]: key for key in reversed(group.keys) if key in owners}
    return dict.fromkeys(first.values(), value) if isinstance(value, (int, float)) else {}


def _is_bookkeeping(group: VariableGroup) -> bool:
    if _METRICS.search(group.path) or all(is_seed(group.path, tensor) for tensor in group.tensors):
        return True
    return group.path.endswith("_tracker") and len(group.keys) > 1 and all(t.size == 1 for t in group.tensors)


def _is_optimizer(group: VariableGroup) -> bool:
    """An optimizer's first variable counts its steps."""
    if group.tensors[0].shape != () or group.tensors[0].dtype.kind != "int":
        return False
    names = [*group.path.split("/")[-2:], group.name]
    return any(_OPTIMIZER_PATH.search(name) or _OPTIMIZER_NAME.fullmatch(name) for name in names)


def _trained_layers(
    groups: list[VariableGroup], names: Mapping[str, OwnName], model: KerasLayer | None
) -> list[Trained]:
    places: dict[str, int] = {}
    untrained: set[str] = set()
    for place, layer in enumerate(model.walk() if model else ()):
        untrained |= set(layer.weights.values()).difference(own_trained_keys(layer))
        for key in layer.weights.values():
            places.setdefault(key, place)
    layers = []
    for group in groups:
        path = group.path.split("/") if group.path else []
        keys = [key for key in group.keys if key not in untrained and not is_statistic(names[key].leaf)]
        layers.append(Trained(keys, path, group.names, places.get(group.keys[0])))
    return layers


def _optimizer_settings(model: KerasLayer) -> dict[str, Any]:
    """The config of the optimizer that the model was compiled with, and of the one that it wraps."""
    compiled = model.entry.compiled
    outer = Entry.of(compiled.get("optimizer")) if isinstance(compiled, dict) else None
    if outer is None:
        return {}
    inner = Entry.of(outer.config.get("inner_optimizer"))
    return outer.config | inner.config if inner else outer.config
