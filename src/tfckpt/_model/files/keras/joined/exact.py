"""Joining weights with the config of the very model that saved them, in the way that Keras itself loads them.

Keras goes by the order of the layers, and checks only their shapes. Here the names have to agree too, apart from the
numbers that Keras counts out, as in `dense_3`.
"""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import zip_longest

from tfckpt import _names
from tfckpt._analysis.weight_names import is_counted
from tfckpt._graph.walks import grouped_by
from tfckpt._model.checkpoint import Contents
from tfckpt._model.files.keras import hdf5
from tfckpt._model.files.keras.joined.places import needs_weights, planned, unbound, with_shared_layers
from tfckpt._model.files.keras.joined.source import JoinedSource, WrongConfigError, joined
from tfckpt._model.files.keras.names import is_positional
from tfckpt._model.files.keras.reader import hdf5_files
from tfckpt._readers.keras.entries import reading_config
from tfckpt._readers.keras.model import OPERATION, KerasLayer
from tfckpt._readers.keras.saved_model import listed_layers, object_at, variables_of
from tfckpt._readers.keras.source import LAYERS_GROUP, SavedConfig
from tfckpt._readers.keras.weights import LAYER_LISTS
from tfckpt._readers.tensorflow.object_graph import ObjectGraph
from tfckpt._storage.io.files import File

Groups = Mapping[str, Sequence[str]]


def join_exactly(weights: Contents, groups: Groups | None, saved: SavedConfig, file: File) -> Contents:
    """`groups` are those of the weights, if they are an .h5 file of Keras 1 or 2. Raises `WrongConfigError`."""
    try:
        return _join(weights, groups, saved, file)
    except WrongConfigError:
        if groups or (shared := with_shared_layers(saved, file)) is None:  # an .h5 file repeats such a layer too
            raise
        return _join(weights, groups, shared, file)


def _join(weights: Contents, groups: Groups | None, saved: SavedConfig, file: File) -> Contents:
    with reading_config(file):
        if groups:
            source = _by_lists(weights, groups, saved, file)
        elif weights.objects:
            source = _by_objects(weights.objects, saved, file)
        elif weights.format.startswith("keras") and is_positional(weights.data):
            source = _by_paths(weights, saved, file)
        else:
            raise WrongConfigError("the weights do not list their layers")
    return joined(weights, source)


def _layers(model: KerasLayer) -> list[KerasLayer]:
    """Without those that only some releases list."""
    return [layer for layer in model.children if layer.kind not in ("InputLayer", OPERATION)]


def _in_counted_order(names: Iterable[str]) -> dict[str, list[str]]:
    return grouped_by(sorted(set(names), key=lambda name: (len(name), name)), _names.uncounted)


def _check_names(pairs: Sequence[tuple[KerasLayer, str]]) -> None:
    """Each layer comes with the name that the weights give it."""
    for layer, name in pairs:
        if _names.uncounted(layer.name) != _names.uncounted(name):
            raise WrongConfigError(f"it has the layer {layer.name!r} where the weights have {name!r}")
    weighted = [(layer.name, name) for layer, name in pairs if needs_weights(layer)]
    renamed = _renamed((name for _, name in weighted), (own for own, _ in weighted))
    for own, name in weighted:
        if renamed.get(name) != own:
            raise WrongConfigError(
                f"its layers are numbered in another order: it has {own!r} where the weights have {name!r}"
            )


def _renamed(old: Iterable[str], new: Iterable[str]) -> dict[str, str]:
    """Keras counts on from one model to the next, so the same code may give `dense, dense_1` and `dense_2, dense_3`."""
    series = _in_counted_order(new)
    alike = ((names, series.get(stem, [])) for stem, names in _in_counted_order(old).items())
    return {a: b for names, others in alike if len(names) == len(others) for a, b in zip(names, others, strict=True)}


# .h5 and .hdf5


def _by_lists(weights: Contents, groups: Groups, saved: SavedConfig, file: File) -> JoinedSource:
    model = unbound(saved, file)
    inputs = {_names.uncounted(layer.name) for layer in model.children if layer.kind in ("InputLayer", OPERATION)}
    is_input = re.compile(r"(.*_)?input(_layer)?(_\d+)?").fullmatch
    listed = {_names.uncounted(layer.name) for layer in _layers(model)}
    names = [
        name
        for name, keys in groups.items()
        if keys or (stem := _names.uncounted(name)) in listed or not (stem in inputs or is_input(name))
    ]
    pairs: list[tuple[KerasLayer, str]] = []
    for layer, name in zip_longest(_layers(model), names):
        if layer is None or name is None:
            _check_names(pairs)
            raise WrongConfigError(f"it has no layer {name!r}" if name else f"the weights have no layer {layer.name!r}")
        pairs.append((layer, name))
    _check_names(pairs)
    held = {layer: [key for key in groups[name] if key in weights.data] for layer, name in pairs}
    named = _listing(saved, file, model, {layer: _named_paths(layer, keys) for layer, keys in held.items()})
    if any(part.wiring for layer in held for part in layer.walk()):
        ordered = _listing(saved, file, model, {layer: _numbered_paths(keys) for layer, keys in held.items()})
        _check_order(weights, named.read(weights.data), ordered.read(weights.data))
    return named


def _own_path(key: str) -> str:
    """A tensor's path within its layer's group, as far as it tells which weight it is."""
    return key.removeprefix(f"{LAYERS_GROUP}/").partition("/")[2]


def _named_paths(layer: KerasLayer, keys: Sequence[str]) -> dict[str, str]:
    """With the scopes as the config counts them. Within a nested model, the reader goes by those."""
    paths = {key: _own_path(key).split("/") for key in keys}
    scopes = (scope for path in paths.values() for scope in path[:-1])
    renamed = _renamed(scopes, (part.name for part in layer.walk() if needs_weights(part)))
    return {
        key: "/".join([*(renamed.get(scope, scope) for scope in path[:-1]), path[-1]]) for key, path in paths.items()
    }


def _numbered_paths(keys: Sequence[str]) -> dict[str, str]:
    return {key: f"#{number}/{posixpath.basename(key)}" for number, key in enumerate(keys)}


def _listing(
    saved: SavedConfig, file: File, model: KerasLayer, paths: Mapping[KerasLayer, Mapping[str, str]]
) -> JoinedSource:
    places = {key: f"{LAYERS_GROUP}/{layer.name}/{path}" for layer, own in paths.items() for key, path in own.items()}
    groups = {layer.name: [places[key] for key in paths.get(layer, ())] for layer in model.children}
    return JoinedSource.of(file, saved._replace(groups=groups), places)


def _check_order(weights: Contents, by_name: KerasLayer, by_order: KerasLayer) -> None:
    """A nested model lists its frozen layers last. Counted names outrank that order only if the shapes refute it."""
    data = weights.data
    for ours, theirs in zip(by_name.children, by_order.children, strict=True):
        if [data[key].shape for key in ours.all_keys()] != [data[key].shape for key in theirs.all_keys()]:
            continue
        for layer, other in zip(ours.walk(), theirs.walk(), strict=True):
            if layer.weights != other.weights and is_counted(layer.name):
                cause = f"the names and the order of the weights in {ours.name!r} disagree about {layer.name!r}"
                raise WrongConfigError(f"{cause}. Other layers were frozen, or the layers were made in another order")


# .weights.h5


def _by_paths(weights: Contents, saved: SavedConfig, file: File) -> JoinedSource:
    source = JoinedSource.of(file, saved._replace(groups=None), {})
    recorded = recorded_layers(weights)
    has_empty_groups = not recorded.keys() <= {path for key in weights.data for path in _holders(key)}
    for model in source.read(weights.data).walk():
        layers = [layer for layer in _layers(model) if layer.group] if model.wiring else []
        _check_names([(layer, name) for layer in layers if (name := recorded.get(layer.group or ""))])
        groups = {layer.group or "": layer for layer in layers}
        if has_empty_groups and (absent := [layer for group, layer in groups.items() if group not in recorded]):
            raise WrongConfigError(f"the weights have no layer {absent[0].name!r}")
        holders = set(map(posixpath.dirname, groups))
        for group in recorded.keys() - groups.keys():
            if posixpath.dirname(group) in holders and not posixpath.basename(group).startswith("input_layer"):
                raise WrongConfigError(f"it has no layer {recorded[group] or posixpath.basename(group)!r}")
    return source


def _holders(key: str) -> list[str]:
    return _names.scopes(key.replace("\\", "/"))


def recorded_layers(weights: Contents) -> dict[str, str]:
    """The group of each layer in a model's list, with or without weights. From Keras 3.6, it has the layer's name."""
    found: dict[str, str] = {}
    for file in hdf5_files(weights):
        with hdf5.opened(file) as root:
            for path, item in hdf5.walk(root, file):
                for group in _holders(path):
                    if posixpath.basename(posixpath.dirname(group)) in LAYER_LISTS:
                        name = hdf5.text_attribute(item, "name") if path == f"{group}/vars" else None
                        found[group] = name or found.get(group, "")
    return found


# A TensorFlow checkpoint


def _by_objects(objects: ObjectGraph, saved: SavedConfig, file: File) -> JoinedSource:
    """A model of Keras 2 is the root object after `save_weights`, and its child in a `tf.train.Checkpoint`."""
    roots = [0, *objects.children[0].values()] if objects.nodes else []
    root = next((root for root in roots if "layer_with_weights-0" in objects.children[root]), None)
    if root is None:
        raise WrongConfigError("the checkpoint does not list its layers as Keras 2 does")
    places: dict[str, str] = {}
    for key, place in _places_below(objects, planned(saved, file), root):
        places.setdefault(key, place)
    return JoinedSource.of(file, saved._replace(groups=None), places)


def _places_below(objects: ObjectGraph, layer: KerasLayer, number: int | None) -> Iterator[tuple[str, str]]:
    if number is None or number >= len(objects.children):
        return
    for name, variable in variables_of(objects, layer, number).items():
        if variable in objects.keys and name in layer.weights:
            yield objects.keys[variable], layer.weights[name]
    if not layer.wiring:
        for child in layer.children:
            yield from _places_below(objects, child, object_at(objects, number, *child.attribute))
        return
    listed = listed_layers(objects, number)
    lacking = len(layer.children) - len(listed)  # a Sequential does not list an input that it made itself
    pairs = list(zip(layer.children[lacking:], listed, strict=False))
    weighted = {own for name, own in objects.children[number].items() if name.startswith("layer_with_weights-")}
    is_shifted = any(needs_weights(child) and own not in weighted for child, own in pairs)
    if is_shifted or lacking not in (0, int(layer.kind == "Sequential")):
        raise WrongConfigError(f"it has more or fewer layers in {layer.name!r} than the weights have")
    _check_names([(child, scope) for child, own in pairs if (scope := _name_of(objects, child, own))])
    for child, own in pairs:
        yield from _places_below(objects, child, own)


def _name_of(objects: ObjectGraph, layer: KerasLayer, number: int) -> str | None:
    """A checkpoint has no names of layers, but its variables have them as scopes. The likeliest is taken."""
    keys = (objects.keys.get(variable or 0, "") for variable in variables_of(objects, layer, number).values())
    scopes = objects.variable_names.get(next(keys, ""), "").split("/")[:-1]
    if not scopes or "/" in layer.name:
        return None
    return next(
        (scope for scope in scopes[::-1] if _names.uncounted(scope) == _names.uncounted(layer.name)), scopes[-1]
    )
