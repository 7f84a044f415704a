"""PyTorch's dotted names for a checkpoint's keys."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from tfckpt._model.checkpoint import Contents
from tfckpt._readers.tensorflow.object_graph import VALUE_SUFFIX

#: An object path that counts layers or variables, and names none.
_POSITIONAL = re.compile(r"(?:^|/)(?:layer_with_weights-\d+|layer-\d+|_operations/\d+|\d+$)")


def readable_names(contents: Contents, keys: Iterable[str]) -> dict[str, str]:
    """Attribute paths are what PyTorch's names are too. Where a key only counts, the variable's name is better."""
    own = {key: contents.binding(key).variable for key in keys}
    counts = Counter(own.values())
    names = {}
    for key, variable in own.items():
        path = key.removesuffix(VALUE_SUFFIX)
        counted = path == key or _POSITIONAL.search(path)
        if variable and counted and counts[variable] > 1 and path[-1:].isdigit():
            path = f"{path}/{variable.rpartition('/')[2]}"
        name = variable if variable and counted and counts[variable] == 1 else path.removesuffix(":0")
        names[key] = re.sub(r"(?<![^/])_(kernel|embeddings)$", r"\1", name)  # Keras 3 hides these two
    return names


def _dotted(name: str) -> str:
    return re.sub("[/.]+", ".", name).strip(".") or "_"


def dotted_names(
    names: Mapping[str, str], leaves: Mapping[str, str | None], layers: Mapping[str, Sequence[str]] = {}
) -> dict[str, str]:
    """`layer.weight`, where a key's layer is its scope unless `layers` says otherwise.

    Where two tensors would get one name, each keeps its own last word.
    """
    plain = {key: _dotted(name) for key, name in names.items()}
    usual = {
        key: f"{_dotted('/'.join(layers[key])) if key in layers else plain[key].rpartition('.')[0]}.{leaf}"
        for key in names
        if (leaf := leaves[key]) and "/" in names[key].strip("/")
    }
    counts = Counter(usual.get(key, plain[key]) for key in names)
    dotted: dict[str, str] = {}
    taken: set[str] = set()
    for key in names:
        name = first = usual[key] if key in usual and counts[usual[key]] == 1 else plain[key]
        number = 1
        while name in taken:
            number += 1
            name = f"{first}_{number}"
        taken.add(name)
        dotted[key] = name
    return dotted
