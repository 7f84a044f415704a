"""Opening a model. That reads its list of weights, and leaves the topology until it is needed."""

from __future__ import annotations

import re
from collections.abc import Mapping

from tfckpt._readers.tensorflow.meta_graph import constant_roles
from tfckpt._readers.tfjs.description import OLD_MANIFEST, read_description
from tfckpt._readers.tfjs.graph_source import GraphModelSource
from tfckpt._readers.tfjs.layers_source import LayersModelSource, saved_config
from tfckpt._readers.tfjs.weights import ListedWeights, read_weights
from tfckpt._storage.formats.interface import Opened
from tfckpt._storage.io.files import File
from tfckpt._storage.tensors.tensor import Binding
from tfckpt.errors import CorruptError

#: The converter copies all that a .keras file holds.
_KERAS_STATE = re.compile(r"(optimizer|_?metrics)/(.*/)?vars/\d+$")


def _weights(description: File) -> ListedWeights:
    return read_weights(description, read_description(description).get("weightsManifest") or [])


def _roles(weights: ListedWeights) -> Mapping[str, Binding]:
    """A slot is named after its weight, as in `dense/kernel/m`."""
    roles = dict.fromkeys(weights.data, Binding("weight"))
    for key in filter(_KERAS_STATE.match, weights.data):
        roles[key] = Binding("optimizer" if key.startswith("optimizer") else "other")
    for key in weights.state:
        owner = key.rpartition("/")[0]
        roles[key] = Binding("optimizer", owner=owner if owner in weights.data else None)
    return roles


def read_weights_alone(file: File) -> Opened:
    weights = _weights(file)
    return Opened(weights.data, file, (*weights.files, file), known=_roles(weights))


def read_layers_model(file: File) -> Opened:
    weights = _weights(file)
    shapes = {key: data.shape for key, data in weights.data.items() if key not in weights.state}
    source = LayersModelSource(file, saved_config, shapes=shapes)
    return Opened(weights.data, file, (*weights.files, file), source, _roles(weights))


def read_graph_model(file: File) -> Opened:
    """`file` is the JSON, or the binary graph that the first converters wrote."""
    is_binary = file.name.endswith(".pb")
    description = file.parent.child(OLD_MANIFEST) if is_binary else file
    if not description.is_file():
        raise CorruptError(f"is missing, and {file.name} holds no weights itself; copy it too", file=description)
    weights = _weights(description)
    files = tuple(dict.fromkeys([*weights.files, description, file]))
    return Opened(weights.data, file, files, GraphModelSource(file, is_binary), constant_roles(weights.data))
