"""A model's whole graph as the bytes of a GraphDef, for other programs to look at."""

from __future__ import annotations

from tfckpt._graph.network import Network
from tfckpt._readers.tensorflow.meta_graph import TensorFlowNetwork
from tfckpt._storage import protobuf
from tfckpt._writers.graph_def import to_graph_def


def graph_def_bytes(network: Network) -> bytes:
    """The GraphDef that the file holds. A Keras model has none, so one is written from its ops."""
    return protobuf.serialize(
        network.graph_def if isinstance(network, TensorFlowNetwork) else to_graph_def(network.graph)
    )
