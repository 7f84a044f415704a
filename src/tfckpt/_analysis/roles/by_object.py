"""Roles of a TF2 checkpoint's keys, from the object graph.

A key's path says little: it is only the first path that reached the variable. In a trained Keras 3 model
that is `optimizer/_trainable_variables/N`, though those are the model's real weights.
"""

from __future__ import annotations

import re
from collections.abc import Mapping

from tfckpt._analysis.roles.by_name import bind_by_name
from tfckpt._readers.tensorflow.object_graph import VALUE_SUFFIX, ObjectGraph
from tfckpt._storage.tensors.data import Data
from tfckpt._storage.tensors.tensor import Binding, Role

_OPTIMIZER_NAME = r"(?i)(?:\w*_)?(?:opt|optim|optimi[sz]er)s?(?:_\w*|\d*)"
_COUNTERS = {"iter", "iterations", "_iterations"}
_SETTINGS = {"learning_rate", "_learning_rate", "_variables", "_trainable_variables"}
_OTHER_STATE = {"step", "beta1_power", "accumulated_momentum", "mom"}
_AVERAGE_LIST = "_model_variables_moving_average"
_BOOKKEEPING = r"(?:^|/)(?:keras_api/metrics|_?metrics|_compile_metrics|_loss_tracker)/"


def _is_optimizer(objects: ObjectGraph, number: int) -> bool:
    names = objects.children[number].keys()
    return bool(objects.slots[number] or (names & _COUNTERS and names & _SETTINGS))


def optimizers(objects: ObjectGraph) -> set[int]:
    found = {number for number in range(1, len(objects.nodes)) if _is_optimizer(objects, number)}
    for children in objects.children:
        for name, number in children.items():
            # Other libraries' optimizers, such as Sonnet's, are known by name and by holding no layers.
            if number and re.fullmatch(_OPTIMIZER_NAME, name) and not _OTHER_STATE.isdisjoint(objects.children[number]):
                found.add(number)
    return found


def _listed_slots(objects: ObjectGraph, optimizer: int, data: Mapping[str, Data]) -> dict[int, int]:
    """Slot to owner where an optimizer keeps lists that run parallel to its variables (Keras 3)."""

    def shapes(numbers: list[int]) -> list[object]:
        return [data[key].shape if (key := objects.keys.get(n, "")) in data else None for n in numbers]

    owners = objects.items(optimizer, "_trainable_variables")
    slots: dict[int, int] = {}
    for name in objects.children[optimizer] if owners else ():
        items = objects.items(optimizer, name)
        if name not in ("_trainable_variables", "_variables") and shapes(items) == shapes(owners):
            slots.update(zip(items, owners, strict=True))
    return slots


def owner_by_variable_name(name: str, weights: Mapping[str, list[str]]) -> list[str]:
    """Keras 2 names a slot `Adam/m/dense/kernel`, and Keras 3 `adam/dense_kernel_momentum`."""
    words = re.split(r"[/_]", name)[:32]
    spans = ((start, start + size) for size in range(len(words) - 1, 0, -1) for start in range(len(words) - size + 1))
    return next((found for start, stop in spans if (found := weights.get("_".join(words[start:stop])))), [])


def bind_by_object(objects: ObjectGraph, data: Mapping[str, Data]) -> dict[str, Binding]:
    keys = {number: key for number, key in objects.keys.items() if key in data}
    names = objects.variable_names
    trainers = optimizers(objects)
    # SavedModel lists such as `variables` can hold optimizer state too, so they prove nothing.
    inside = objects.reachable(trainers, without=[0])
    model = {n for optimizer in trainers for n in objects.items(optimizer, "_trainable_variables")}
    catalogues = [objects.children[0].get(name, 0) for name in ("variables", "_all_variables")] if keys else []
    model |= objects.reachable([0], without=trainers.union(catalogues))
    owners: dict[int, int] = {}
    averages: set[int] = set()
    for slots in objects.slots:
        for slot in slots:
            owners[slot.variable] = slot.owner
            if slot.name == "average":
                averages.add(slot.variable)
    for optimizer in trainers:
        listed = _listed_slots(objects, optimizer, data)
        owners |= {slot: owner for slot, owner in listed.items() if slot not in model}
        averages.update(objects.items(optimizer, _AVERAGE_LIST))
    state = (inside - model) | owners.keys()
    weights: dict[str, list[str]] = {}
    for number, key in keys.items():
        if number not in state and key in names:
            weights.setdefault(names[key].replace("/", "_"), []).append(key)

    bindings = {}
    for number, key in keys.items():
        name, owner = names.get(key), keys.get(owners.get(number, -1))
        role: Role = "average" if number in averages else "optimizer"
        if number not in state:
            owner = _averaged_weight(name, data[key], weights, data)
            role = "average" if owner else _plain_role(key, name, data[key])
        elif owner is None and name and data[key].shape:
            alike = [k for k in owner_by_variable_name(name, weights) if data[k].shape == data[key].shape]
            owner = alike[0] if len(alike) == 1 else None
        bindings[key] = Binding(role, name, owner)
    for key in data.keys() - bindings.keys():
        bindings[key] = bind_by_path(key, data)._replace(variable=names.get(key))
    return bindings


def _averaged_weight(
    name: str | None, tensor: Data, weights: Mapping[str, list[str]], data: Mapping[str, Data]
) -> str | None:
    """tf.train.ExponentialMovingAverage leaves no trace in the object graph but its variables' names."""
    stem, _, last = (name or "").rpartition("/")
    named = weights.get(stem.replace("/", "_"), []) if last == "ExponentialMovingAverage" else []
    alike = [key for key in named if (data[key].shape, data[key].dtype) == (tensor.shape, tensor.dtype)]
    return alike[0] if len(alike) == 1 else None


def is_seed(name: str, tensor: Data) -> bool:
    """Whether this is the state of a Keras SeedGenerator, and not a layer that happens to have that name."""
    return "seed_generator" in name and tensor.dtype.kind == "int"


def _plain_role(key: str, name: str | None, tensor: Data) -> Role:
    path = key.removesuffix(VALUE_SUFFIX)
    if re.search(_BOOKKEEPING, path) or is_seed(f"{path} {name}", tensor):
        return "other"
    return "weight" if bind_by_name(path, {path: tensor}).role != "other" else "other"


def bind_by_path(key: str, data: Mapping[str, Data]) -> Binding:
    """The role of an object path where the object graph is absent or silent."""
    if not key.endswith(VALUE_SUFFIX):
        return Binding("weight" if key.endswith(("-keys", "-values")) else "other")
    path, is_slot, slot = key.partition("/.OPTIMIZER_SLOT/")
    if is_slot:
        owner = path + VALUE_SUFFIX
        role: Role = "average" if slot.endswith("/average" + VALUE_SUFFIX) else "optimizer"
        return Binding(role, owner=owner if owner in data else None)
    if re.search(r"(?:^|/)\w*optimi[sz]er/", key) and "/_trainable_variables/" not in key:
        return Binding("optimizer")
    return Binding(_plain_role(key, None, data[key]))
