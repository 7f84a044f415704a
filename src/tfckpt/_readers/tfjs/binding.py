"""Finding each layer's weights. The file has one list of them, with no word of their layers but in their names.

LAYER/kernel, MODEL/LAYER/CELL/kernel   from TensorFlow.js, and from an .h5 file
layers/CLASS_1/vars/0                   from a .keras file
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cache

from tfckpt._graph.walks import grouped_by
from tfckpt._readers.keras.model import KerasLayer
from tfckpt._readers.keras.weights import PathBinder, bind_list

_BY_PLACE = re.compile(r"(^|[/\\])vars[/\\]\d+$")
#: The search takes the cube of this many steps, and no real name is as deep.
_MOST_SCOPES = 32


def _nearest(holder: KerasLayer) -> dict[str, list[KerasLayer]]:
    """By their names, the layers within it. Of those that share a name, only the outermost count."""
    found: dict[str, list[KerasLayer]] = {}
    level = holder.children
    while level:
        found = {**grouped_by(level, lambda layer: layer.name), **found}
        level = [child for layer in level for child in layer.children]
    return found


def _shares(model: KerasLayer, keys: Sequence[str]) -> dict[KerasLayer, list[str]]:
    """Each key goes to the innermost layer that its scopes lead to. They may skip a model, or have more than layers."""
    nearest = cache(_nearest)

    def owner(holder: KerasLayer, scopes: list[str]) -> KerasLayer:
        names = nearest(holder)
        for start in range(len(scopes) if names else 0):
            for end in range(len(scopes), start, -1):  # a layer's own name may have slashes
                if found := names.get("/".join(scopes[start:end])):
                    return owner(found[0], scopes[end:]) if len(found) == 1 else holder
        return holder

    return grouped_by(keys, lambda key: owner(model, key.split("/")[-_MOST_SCOPES:-1]))


def _bind_share(layer: KerasLayer, keys: list[str]) -> None:
    by_leaf = {key.rpartition("/")[2]: key for key in keys}
    names = [weight.name for weight in layer.weight_specs]
    if len(keys) == len(names) and by_leaf.keys() == set(names):
        layer.weights = {name: by_leaf[name] for name in names}
    else:
        bind_list(layer, keys)


def _bind_strays(model: KerasLayer, keys: list[str]) -> None:
    """Keras leaves the layer's name out of a weight that was made before the model, as `adapt` makes `mean`.

    Such weights are a layer's only if no other layer lacks weights of just those names, and no other scope has them.
    """
    lacking = [layer for layer in model.walk() if layer.weight_specs and not layer.weights]
    layers = grouped_by(lacking, lambda layer: frozenset(weight.name for weight in layer.weight_specs))
    scopes = grouped_by(keys, lambda key: key.rpartition("/")[0]).values()
    for names, shares in grouped_by(scopes, lambda own: frozenset(key.rpartition("/")[2] for key in own)).items():
        if len(shares) == len(layers.get(names, ())) == 1:
            _bind_share(layers[names][0], shares[0])


def bind_weights(model: KerasLayer, keys: Sequence[str]) -> None:
    """`keys` are in the file's order."""
    if any(map(_BY_PLACE.search, keys)):
        PathBinder(model, keys).bind(model, "")
        return
    shares = _shares(model, keys)
    for layer, share in shares.items():
        if layer.wiring is None:
            _bind_share(layer, share)
    _bind_strays(model, [key for layer, share in shares.items() if layer.wiring for key in share])
    for layer in model.walk():
        if absent := [weight.name for weight in layer.weight_specs if weight.name not in layer.weights]:
            layer.problem = layer.problem or f"has no weight in the file under a name like '{layer.name}/{absent[0]}'"
