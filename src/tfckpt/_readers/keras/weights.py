"""Finding each layer's weights among a file's tensors.

.h5     One group for each layer of the outermost model, with a list of its weights. A nested model has one list.
.keras  PATH/vars/N. PATH has attribute names, and for a list of layers their classes: layers/dense_1/vars/0.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from typing import Any

from tfckpt._graph.walks import grouped_by
from tfckpt._readers.keras.catalog import AFFINE, CELL_WEIGHTS, MOVING, Is
from tfckpt._readers.keras.model import OPERATION, KerasLayer
from tfckpt._storage.tensors.regions import Shape

Slot = tuple[KerasLayer, str]
#: Where different releases keep a model's layers.
LAYER_LISTS = ("layers", "_layers", "_layer_checkpoint_dependencies", "_operations", "_pipeline_layers")
#: The attributes in which Keras 2's attention keeps its layers. Keras 3 saves them without the underscore.
PROJECTIONS = ("_query_dense", "_key_dense", "_value_dense", "_output_dense")
#: A weight's name in the file is evidence of its place only if it is one of these.
_TELLING = frozenset(weight.name for weight in (*CELL_WEIGHTS, *AFFINE, *MOVING))


def stated_sizes(layer: KerasLayer, shapes: Mapping[str, Shape]) -> Iterator[tuple[str, Any]]:
    """The options that the shapes of a layer's weights imply. The shapes are given by the weights' own names."""
    is_keras_1_kernel = layer.release.major == 1 and "Conv" in layer.kind
    filter_axis = 0 if layer.options.get("data_format") == "channels_first" else -1
    for weight in layer.weight_specs:
        for option, axis in weight.sizes.items() if weight.name in shapes else ():
            yield option, shapes[weight.name][filter_axis if is_keras_1_kernel else axis]
    if layer.record.sizes and all(weight.name in shapes for weight in layer.weight_specs):
        yield from layer.record.sizes(layer.options, shapes)


def is_statistic(name: str) -> bool:
    """For a weight that no record describes."""
    return "moving_" in name.rpartition("/")[2]


def own_trained_keys(layer: KerasLayer) -> list[str]:
    """The weights that a layer trains unless it is frozen."""
    if not layer.built_in:
        return [key for key in layer.weights.values() if not is_statistic(key)]
    return [layer.weights[own.name] for own in layer.weight_specs if own.trained and own.name in layer.weights]


def trained_keys(layer: KerasLayer) -> list[str]:
    """In the order of `trainable_weights`."""
    if not layer.trainable:
        return []
    within = [key for child in layer.held for key in trained_keys(child)]
    return list(dict.fromkeys([*own_trained_keys(layer), *within]))


def _slots(layer: KerasLayer) -> list[Slot]:
    return [(part, weight.name) for part in layer.walk() for weight in part.weight_specs]


def _give_up(layer: KerasLayer, found: int) -> None:
    for part in layer.walk():
        if part.weight_specs:
            part.problem = f"should have {len(_slots(layer))} weights, but the file has {found} for {layer.name!r}"


# .h5


def bind_listed(model: KerasLayer, groups: Mapping[str, Sequence[str]]) -> None:
    """`groups` has the keys of each layer of the outermost model, all in the file's order."""
    names = {layer.name for layer in model.children}
    # Old configs give a nested Sequential no name. Keras itself goes by order.
    unnamed = [layer for layer in model.children if layer.name not in groups and _slots(layer)]
    spare = [keys for name, keys in groups.items() if keys and name not in names]
    by_order = dict(zip(unnamed, spare, strict=True)) if len(unnamed) == len(spare) else {}
    for layer in model.children:
        bind_list(layer, list(by_order.get(layer) or groups.get(layer.name, ())))


def bind_list(layer: KerasLayer, keys: list[str]) -> None:
    """`keys` are those of the layer and of all within it, in the order that they were saved."""
    if not layer.built_in:
        layer.weights = {str(number): key for number, key in enumerate(keys)}
    elif layer.record.holds == "layers":
        _bind_nested_model(layer, keys)
    elif len(layer.children) == 1 and not layer.weight_specs:
        bind_list(layer.children[0], keys)
    elif layer.kind == "Bidirectional" and not all(child.built_in for child in layer.children):
        bind_list(layer.children[0], keys[: len(keys) // 2])
        bind_list(layer.children[1], keys[len(keys) // 2 :])
    elif not _bind_in_order(layer, keys):
        _give_up(layer, len(keys))


def _members(model: KerasLayer) -> Iterator[KerasLayer]:
    """The layers of a model and of the models within it."""
    for layer in model.children:
        yield from _members(layer) if layer.wiring else [layer]


def _bind_nested_model(model: KerasLayer, keys: list[str]) -> None:
    """By the scopes in the weights' names where they all fit, since releases disagree about the order."""
    members = list(_members(model))
    shares: dict[str | None, list[str]] = {layer.name: [] for layer in members}
    for key in keys:
        # The key is model_weights/GROUP/SCOPES/WEIGHT, and a layer's own name may have slashes.
        parts = key.split("/")[2:-1]
        scopes = ("/".join(parts[start:end]) for end in range(len(parts), 0, -1) for start in range(end))
        shares.setdefault(next((scope for scope in scopes if scope in shares), None), []).append(key)
    unknown = [layer for layer in members if not all(part.built_in for part in layer.walk())]
    all_fit = all(len(shares[layer.name]) == len(_slots(layer)) for layer in members if layer not in unknown)
    by_name = members if all_fit and (unknown or None not in shares) else unknown
    for layer in by_name:
        bind_list(layer, shares[layer.name])
    taken = {key for layer in by_name for key in shares[layer.name]}
    if by_name is not members and not _bind_in_order(model, [key for key in keys if key not in taken]):
        _give_up(model, len(keys))


def _trained_first(layer: KerasLayer) -> tuple[list[Slot], list[Slot]]:
    trained = [(layer, weight.name) for weight in layer.weight_specs if weight.trained]
    rest = [(layer, weight.name) for weight in layer.weight_specs if not weight.trained]
    for child in layer.children:
        child_trained, child_rest = _trained_first(child)
        trained += child_trained
        rest += child_rest
    return (trained, rest) if layer.trainable else ([], trained + rest)


def saved_order(layer: KerasLayer) -> list[Slot]:
    """The order of most releases: the trainable weights, and then the others."""
    trained, rest = _trained_first(layer)
    return trained + rest


def _bind_in_order(layer: KerasLayer, keys: list[str]) -> bool:
    leaves = [re.sub(r"(_\d+)?(:\d+)?$", "", key.rpartition("/")[2]) for key in keys]
    for order in (saved_order(layer), _slots(layer)):
        slots = [(part, name) for part, name in order if name not in part.weights]
        if len(slots) != len(keys):
            return False
        pairs = zip(slots, leaves, strict=True)
        if all(name == leaf or not {name, leaf} <= _TELLING for (_, name), leaf in pairs):
            for (part, name), key in zip(slots, keys, strict=True):
                part.weights[name] = key
            return True
    return False


# .keras


def snake_case(name: str) -> str:
    """A class's name as Keras writes it in a path: `Conv2DTranspose` is `conv2d_transpose`."""
    return re.sub(r"(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", "_", re.sub(r"\W", "", name)).lower()


def list_names(classes: Iterable[str]) -> list[str]:
    """The groups that Keras makes for a list of layers of these classes."""
    seen: Counter[str] = Counter()
    names = []
    for name in map(snake_case, classes):
        names.append(f"{name}_{seen[name]}" if seen[name] else name)
        seen[name] += 1
    return names


def with_groups(layers: Iterable[KerasLayer]) -> Iterator[tuple[KerasLayer, str]]:
    """A model's layers, each with its group in the file of the release that saved them.

    A layer's `group` and `weights` bear on the next name, so they must be bound before that is asked for.
    """
    seen: Counter[str] = Counter()
    for layer in layers:
        if layer.kind not in (OPERATION, "InputLayer"):
            name = _class_in_path(layer)
            yield layer, f"{name}_{seen[name]}" if seen[name] else name
            seen[name] += _times_counted(layer)


def _class_in_path(layer: KerasLayer) -> str:
    return snake_case(layer.entry.kind.rpartition(">")[2])


def _times_counted(layer: KerasLayer) -> int:
    """Keras 2.12 and 2.13 list a model's layer twice if it has weights, so they write dense, dense_2, dense_4."""
    if layer.release.major == 3:
        return 1
    if layer.release.version >= (2, 14):
        return 0 if layer.group is None else 1  # a shared layer that was saved already
    return 2 if any(map(_has_weights, layer.walk())) else 1


def _has_weights(layer: KerasLayer) -> bool:
    """To Keras 2, a vocabulary that is learned from data is a weight."""
    learns_vocabulary = layer.has(Is.LOOKUP) and not layer.entry.config.get("vocabulary")
    return bool(layer.weights or layer.weight_specs or learns_vocabulary)


def _first_uses(model: KerasLayer) -> dict[KerasLayer, KerasLayer]:
    """For each later entry of a layer that two models share, the first. Only that one is saved."""
    entries = grouped_by(model.walk(), lambda layer: (layer.entry.shared_id, layer.name))
    first: dict[KerasLayer, KerasLayer] = {}
    for (identity, name), layers in entries.items():
        if identity is not None:
            # A Sequential copies its entries before Keras finds that one is shared, so that one lacks the id.
            unmarked = entries.get((None, name), [])
            lost_its_twin = len(layers) == len(unmarked) == 1 and unmarked[0].kind == layers[0].kind
            first |= dict.fromkeys(layers, unmarked[0] if lost_its_twin else layers[0])
    return first


class PathBinder:
    def __init__(self, model: KerasLayer, keys: Iterable[str]) -> None:
        # tf-keras on Windows joins a path with backslashes.
        self.keys = {key.replace("\\", "/"): key for key in keys}
        self.below: dict[str, list[str]] = {}
        for path in self.keys:
            for slash in re.finditer("/", path):
                self.below.setdefault(path[: slash.end()], []).append(path)
        self.first_uses = _first_uses(model)

    def bind(self, layer: KerasLayer, prefix: str) -> None:
        first = self.first_uses.get(layer, layer)
        layer.group = prefix.removesuffix("/") if first is layer else None
        if first is not layer:
            for part, original in zip(layer.walk(), first.walk(), strict=True):
                part.weights, part.problem = original.weights, original.problem
        elif layer.built_in:
            self.bind_own(layer, prefix)
            for option, activation in layer.activations.items():
                self.bind(activation, f"{prefix}{option}/")
            if layer.record.holds == "layers":
                self._bind_layers(layer, prefix)
            else:
                groups = list_names(map(_class_in_path, layer.children))
                for child, group in zip(layer.children, groups, strict=True):
                    holder, *position = child.attribute  # in a list, a layer goes by its class
                    self.bind(child, f"{prefix}{holder}/{group}/" if position else f"{prefix}{holder}/")
        else:
            layer.weights = {path.removeprefix(prefix): self.keys[path] for path in self.below.get(prefix, ())}

    def bind_own(self, layer: KerasLayer, prefix: str) -> None:
        for name, saved_at in layer.record.places(layer.options).items():
            place = saved_at.removeprefix("_")  # the releases differ in which attributes are private
            if key := self.keys.get(prefix + place) or self.keys.get(f"{prefix}_{place}"):
                layer.weights[name] = key
            else:
                layer.problem = f"has no {name} in the file, which should be at {prefix}{place}"

    def _bind_layers(self, model: KerasLayer, prefix: str) -> None:
        holder = next((path for name in LAYER_LISTS if (path := f"{prefix}{name}/") in self.below), f"{prefix}layers/")
        unclaimed = {path.removeprefix(holder).partition("/")[0] for path in self.below.get(holder, ())}
        lacking = set()
        for layer, group in with_groups(model.children):
            self.bind(layer, f"{holder}{group}/")
            if group not in unclaimed and layer.group:
                lacking.add(_class_in_path(layer))
            unclaimed.discard(group)
        # With a group too many and another missing, the file is numbered in some other way, and no place is sure.
        misnumbered = {name: group for group in sorted(unclaimed) if (name := re.sub(r"_\d+$", "", group)) in lacking}
        for layer in model.children:
            if stray := misnumbered.get(_class_in_path(layer)):
                for part in layer.walk():
                    part.weights = {}
                    part.problem = f"has no sure place in the file, whose group {holder}{stray} belongs to no layer"


def bind_vocabularies(model: KerasLayer, texts: Mapping[str | None, Callable[[], bytes]], keys: Container[str]) -> None:
    """A vocabulary that a layer learned from data is a text file, with a line for each token."""
    for layer in model.walk():
        if layer.has(Is.LOOKUP) and layer.group in texts and not layer.options.get("vocabulary"):
            lines = texts[layer.group]().decode(errors="replace").replace("\r\n", "\n").split("\n")
            layer.options["vocabulary"] = list(map(int, lines)) if layer.kind == "IntegerLookup" else lines
            if (key := f"{layer.group}/vars/idf_weights") in keys:
                layer.weights["idf_weights"] = key
