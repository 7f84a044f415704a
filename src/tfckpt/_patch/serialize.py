"""A model's whole graph as the bytes of a GraphDef, for other programs to look at."""

from __future__ import annotations

from tfckpt import _proto
from tfckpt._frontends.meta_graph import TensorFlowNetwork
from tfckpt._ir.network import Network
from tfckpt._patch.graph_def import to_graph_def


def graph_def_bytes(network: Network) -> bytes:
    """The GraphDef that the file holds. A Keras model has none, so one is written from its ops."""
    return _proto.serialize(
        network.graph_def if isinstance(network, TensorFlowNetwork) else to_graph_def(network.graph)
    )
