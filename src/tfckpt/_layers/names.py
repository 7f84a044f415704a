"""The one name of each layer.

A layer is named after the scope that its weights share, which the author chose. Names come from the layers of the whole
model, so a layer keeps its name whichever part of the model is exported.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

from tfckpt._layers.recognise import Layer

#: The scopes, and then the layer's own name. They come from the file, and may hold any text.
LayerName: TypeAlias = tuple[str, ...]

#: In a variable's name, the word for what it is to its layer.
_PART = re.compile(r"(?:^|_)(?:kernel|weights?|filters?|w|const|variable)(?:_\d+$|$|_(?=\D))", re.IGNORECASE)
#: Scopes that TensorFlow's own functions make, and not the author.
_LIBRARY_SCOPE = re.compile(r"(?:(?:Stateful)?PartitionedCall|Tensordot|einsum|batchnorm|cond|while)(?:_\d+)?")
_CALL_SCOPE = re.compile(r"(?:Stateful)?PartitionedCall(?:_\d+)?")
#: TensorFlow.js's converter leaves a variable as `scope/MatMul/ReadVariableOp`, or merges a scale into it.
_FOLDED_READ = re.compile(r"ReadVariableOp(?:_\d+)?|merged_input")
#: TensorFlow 2 freezes a table under the op that looks it up.
FROZEN_TABLE = re.compile(r"(?:^|/)(?:embedding_lookup|Gather)(?:_\d+)?/(?:\d+|resource)$")
_WORDS = {"convolution": "conv", "depthwise convolution": "depthwise", "transposed convolution": "conv_transpose"}


def _path(variable: str) -> LayerName:
    """TensorFlow 2 freezes a variable as `scope/MatMul/ReadVariableOp/resource`."""
    parts = [part for part in variable.split("/") if part]
    if len(parts) > 2 and parts[-1] == "resource" and parts[-2].startswith("ReadVariableOp"):
        parts[-3:] = ["kernel"]
    elif len(parts) > 2 and _FOLDED_READ.fullmatch(parts[-1]):
        parts[-2:] = ["kernel"]
    elif FROZEN_TABLE.search(variable):
        parts[-2:] = ["weights"]
    while len(parts) > 1 and _CALL_SCOPE.fullmatch(parts[0]):  # TensorFlow.js keeps the calls that it wrote out
        del parts[0]
    return tuple(parts) or ("_",)


def _authors_scopes(node_name: str) -> LayerName:
    return tuple(scope for scope in _path(node_name)[:-1] if not _LIBRARY_SCOPE.fullmatch(scope))


def _shared_scope(layer: Layer, paths: Sequence[LayerName]) -> LayerName:
    scope = paths[0][:-1]
    while any(path[: len(scope)] != scope or len(path) == len(scope) for path in paths):
        scope = scope[:-1]
    is_cell = layer.cell is not None and len(scope) > 1 and re.search(r"cell(?:_\d+)?$", scope[-1])
    return scope[:-1] if is_cell else scope


def _word_for(layer: Layer, variable: str) -> str:
    """`depthwise` for `depthwise_kernel`, and the layer's kind for a plain `kernel` or `W1`."""
    word = _PART.sub("_", variable).strip("_")
    if not (layer.cell or "norm" in layer.kind or re.fullmatch(r"\D?_?\d*", word)):
        return word
    return _WORDS.get(layer.kind, layer.kind.replace(" ", "_").lower())


def _scopes_around(names: Iterable[LayerName]) -> set[LayerName]:
    return {name[:count] for name in names for count in range(1, len(name))}


class LayerNames:
    def __init__(self, layers: Iterable[Layer] = (), variables: Mapping[str, str] = {}) -> None:
        """`variables` has the name to go by for each key that says less, such as `layer_with_weights-0/kernel`."""
        #: For each key, the name of the first layer that uses it.
        self._owners: dict[str, LayerName] = {}
        #: The same for the keys of the layers that lie in a scope and have one weight of each kind.
        self.modules: dict[str, LayerName] = {}
        own_paths: dict[Layer, dict[str, LayerName]] = {}
        seen: set[str] = set()
        for layer in layers:
            if paths := {key: _path(variables.get(key, key)) for key in layer.keys if key not in seen}:
                own_paths[layer] = paths
                seen.update(paths)
        scopes = {layer: _shared_scope(layer, list(paths.values())) for layer, paths in own_paths.items()}
        counts, around = Counter(scopes.values()), _scopes_around(scopes.values())
        self._taken, self._numbers = around | set(counts), Counter[LayerName]()
        for layer, scope in scopes.items():
            # A convolution may have its batch norm within its scope. A table or a cell just lies beside other layers.
            is_shared = counts[scope] > 1 or (scope in around and (layer.kind == "embedding" or layer.cell is not None))
            first = next(iter(own_paths[layer].values()))
            if scope:
                name = self._new((*scope, _word_for(layer, first[-1]))) if is_shared else scope
            else:
                name = self._new(_authors_scopes(layer.node.name)[-1:] or (_word_for(layer, first[-1]),))
            self._owners.update(dict.fromkeys(own_paths[layer], name))
            if scope and layer.cell is None and len({weight.part for weight in layer.weights}) == len(layer.weights):
                self.modules.update(dict.fromkeys(own_paths[layer], name))
        self._scopes = _scopes_around(self._owners.values())

    def _new(self, wanted: LayerName) -> LayerName:
        name = wanted
        while name in self._taken:
            self._numbers[wanted] += 1
            name = (*wanted[:-1], f"{wanted[-1]}_{self._numbers[wanted] + 1}")
        self._taken.add(name)
        return name

    def of(self, keys: Sequence[str], node_name: str) -> LayerName:
        """A layer that shares its kernel goes by its bias. One without weights goes by the scope of its node."""
        if owners := [self._owners[key] for key in keys if key in self._owners]:
            return owners[-1]
        *scopes, own = _authors_scopes(node_name) or [node_name.rpartition("/")[2].lower()]
        # Ops often lie in outer scopes that the variables lack.
        inner = (tuple(scopes[start:]) for start in range(len(scopes)))
        return (*next((scope for scope in inner if scope in self._scopes), ()), own)
