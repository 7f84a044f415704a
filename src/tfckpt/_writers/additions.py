"""Adding to a saved graph the nodes that a user built on it in TensorFlow."""

from __future__ import annotations

from collections.abc import Container, Iterable

from tfckpt._readers.tensorflow.meta_graph import TensorFlowNetwork
from tfckpt._storage import protobuf
from tfckpt._writers.editable import Editable


def editable_meta_graph(network: TensorFlowNetwork) -> Editable:
    """A bare GraphDef becomes a MetaGraphDef, so that it can hold collections and a saver."""
    if network.kind == "graph_def":
        network = TensorFlowNetwork("meta", protobuf.new("MetaGraphDef", graph_def=network.graph_def), network.file)
    return Editable(network)


def with_additions(
    network: TensorFlowNetwork, graph_def: bytes, added: Container[str], entries: Iterable[tuple[str, str | bytes]]
) -> TensorFlowNetwork:
    """Take the `added` nodes from a serialized GraphDef. Each entry is a collection and a name or a record for it."""
    built, graph = protobuf.parse("GraphDef", graph_def, None), editable_meta_graph(network)
    graph.graph_def.node.extend(node for node in built.node if node.name in added)
    functions = (item for item in built.library.function if item.signature.name not in network.graph.functions)
    graph.graph_def.library.function.extend(functions)
    for key, entry in entries:
        collection = graph.meta.collection_def[key]
        if isinstance(entry, bytes):
            collection.bytes_list.value.append(entry)
        elif not collection.bytes_list.value:
            collection.node_list.value.append(entry)
    return graph.result()
