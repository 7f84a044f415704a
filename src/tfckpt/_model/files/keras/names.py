"""The own names of tensors that Keras stores by position, as PATH/vars/N.

A layer's name is an attribute of its group, from Keras 3.6 on. In older files and in tf-keras's, only the config
has it. A weight's name comes from the config too, or else from the layer's class, which is in the path, and the
shapes. Where that leaves a doubt, the position stays as the name.
"""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator, Mapping
from itertools import accumulate
from typing import NamedTuple

from tfckpt._readers.keras.catalog import AFFINE, CELL_WEIGHTS, MOVING
from tfckpt._readers.keras.model import KerasLayer
from tfckpt._readers.keras.weights import LAYER_LISTS
from tfckpt._storage.tensors.data import Data

_POSITIONAL = re.compile(r"(?:(.*)[/\\])?vars/([^/]+)", re.DOTALL)
_BATCH_NORM = tuple(weight.name for weight in (*AFFINE, *MOVING))


class VariableGroup(NamedTuple):
    """The variables of one layer, optimizer or metric."""

    path: str
    #: In the order of their positions.
    keys: list[str]
    tensors: list[Data]
    #: The name that the file records for each object along the path, or "".
    names: list[str]

    @property
    def name(self) -> str:
        return self.names[-1] if self.names else ""


class OwnName(NamedTuple):
    scope: list[str]
    leaf: str
    #: The file does not name the layer, so `dense_1` only means the second Dense.
    by_position: bool = False

    def __str__(self) -> str:
        return "/".join([*self.scope, self.leaf])


def is_positional(keys: Mapping[str, object]) -> bool:
    """Whether this is the layout of .keras and .weights.h5 files."""
    return all(map(_POSITIONAL.fullmatch, keys))


def groups_of(data: Mapping[str, Data], recorded: Mapping[str, str]) -> list[VariableGroup]:
    """`recorded` has the `name` attribute of each HDF5 group."""
    keys: dict[str, list[str]] = {}
    for key in sorted(data, key=lambda key: (len(key), key)):
        # tf-keras on Windows joins a path with backslashes.
        path = key.rpartition("/")[0].removesuffix("vars").replace("\\", "/").removesuffix("/")
        keys.setdefault(path, []).append(key)
    groups = []
    for path, own in keys.items():
        along = accumulate(path.split("/") if path else [], posixpath.join)
        names = [recorded.get(f"{holder}/vars", "") for holder in along]
        groups.append(VariableGroup(path, own, [data[key] for key in own], names))
    return groups


def own_names(groups: list[VariableGroup], model: KerasLayer | None) -> dict[str, OwnName]:
    layers = list(model.scoped()) if model else []
    # A shared layer keeps its first name.
    configured = {key: name for layer, scope in reversed(layers) for key, name in _configured(layer, list(scope))}
    names = {}
    for group in groups:
        guessed = _leaves(group)
        for number, key in enumerate(group.keys):
            stated = configured.get(key)
            leaf = guessed[number] if guessed else key.rpartition("/")[2]
            leaf = stated.leaf if stated and stated.leaf else leaf
            if group.name:
                names[key] = OwnName([name for name in group.names if name], leaf)
            elif stated:
                names[key] = stated._replace(leaf=leaf)
            else:
                names[key] = _by_path([], group.path, leaf)
    return names


def _by_path(scope: list[str], path: str, leaf: str) -> OwnName:
    parts = path.split("/") if path else []
    attributes = [part for part in parts if part not in LAYER_LISTS]
    return OwnName([*scope, *attributes], leaf, by_position=attributes != parts)


def _configured(layer: KerasLayer, scope: list[str]) -> Iterator[tuple[str, OwnName]]:
    """The leaf is empty for a custom layer's weights."""
    places = layer.record.places(layer.options)
    for name, key in layer.weights.items():
        leaf = name.rpartition("/")[2] if layer.built_in else ""
        if layer.release.major == 3 and layer.kind.startswith("Depthwise"):
            leaf = leaf.removeprefix("depthwise_")
        depth = places.get(name, name).count("/")  # the place is [ATTRIBUTES/]vars/N
        attributes = key.replace("\\", "/").split("/")[-depth - 1 : -2]
        yield key, _by_path(scope, "/".join(attributes), leaf)


def _leaves(group: VariableGroup) -> tuple[str, ...]:
    """The names of a layer's variables, in order, or none."""
    if [key.rpartition("/")[2] for key in group.keys] != [str(number) for number in range(len(group.keys))]:
        return ()
    hint, shapes = f"{group.path.rpartition('/')[2]} {group.name}".lower(), [tensor.shape for tensor in group.tensors]
    ranks = [len(shape) for shape in shapes]
    if len(set(shapes)) == 1 and ranks[0] == 1:
        if len(ranks) == 4:
            return _BATCH_NORM if re.search("batch_?norm|bn|norm", hint) else ()
        # Two variables of a batch norm are its statistics; with three, either gamma or beta is absent.
        if re.search("batch_?norm", hint):
            return {2: _BATCH_NORM[2:], 3: ("0", *_BATCH_NORM[2:])}.get(len(ranks), ())
        return _BATCH_NORM[:2] if len(ranks) == 2 and re.search(r"norm|\bln", hint) else ()
    if len(ranks) == 3 and shapes[0] == shapes[1] and group.tensors[2].dtype.kind == "int" and "normalization" in hint:
        return "mean", "variance", "count"
    if ranks == [2] and re.search("emb", hint) and not hint.startswith(("dense", "einsum_dense")):
        return ("embeddings",)
    if len(ranks) in (2, 3) and ranks[0] == ranks[1] > 1:
        if "cell" in hint:
            return tuple(weight.name for weight in CELL_WEIGHTS)
        return ("depthwise_kernel", "pointwise_kernel", "bias") if ranks[0] > 2 and shapes[1][0] == 1 else ()
    if len(ranks) == 2 and ranks[0] > ranks[1] > 0:
        return "kernel", "bias"
    return ("kernel",) if len(ranks) == 1 and ranks[0] > 1 and re.search("dense|conv", hint) else ()
