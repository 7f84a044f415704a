"""Resizing a whole Keras model: the graph to trace, and the config that follows."""

from __future__ import annotations

from tfckpt._edit.draft import Draft
from tfckpt._edit.keras_model import config_of, give_up
from tfckpt._edit.resize.axes.ranks import assume_harmless_ranks
from tfckpt._edit.resize.axes.resizing import Resizing
from tfckpt._edit.resize.patch.keras_config import write_sizes
from tfckpt._edit.resize.request import Request
from tfckpt._graph.network import Network
from tfckpt._readers.keras.network import KerasNetwork
from tfckpt._readers.keras.source import KerasSource, reading_config
from tfckpt.errors import Error


def keras_network(draft: Draft, request: Request) -> Network | None:
    """The graph that a resize is traced through. A model whose code is not in the file has none."""
    if (source := config_of(draft)) is None:
        return None
    try:
        network = KerasNetwork(source, draft.old.data)
    except Error as error:
        if any(layout.old != layout.new for axes in request.tensors.values() for layout in axes.values()):
            give_up(draft, f"The file {error.cause.partition(';')[0]}. Write .weights.h5")
        return None
    assume_harmless_ranks(network.graph)
    return network


def follow_resize(draft: Draft, network: Network, resizing: Resizing) -> Network:
    """Gives the graph of the changed config."""
    assert isinstance(draft.source, KerasSource) and isinstance(network, KerasNetwork)
    with reading_config(draft.old.origin):
        draft.source, result, changes = write_sizes(draft.source, network, draft.old.data, resizing)
    draft.changes += changes
    return result
