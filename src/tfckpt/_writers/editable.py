"""A copy of a model's messages, for an edit to change. Fields that we do not know survive."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable
from functools import cached_property
from typing import Any

from tfckpt._graph.graph import Graph, Node
from tfckpt._readers.tensorflow.meta_graph import TensorFlowNetwork
from tfckpt._storage import protobuf
from tfckpt._storage.protobuf import Message
from tfckpt._writers.graph_def import encode, output_in_function, unused_name


def keep(items: Message, wanted: Callable[[Message], bool]) -> None:
    """Filter a repeated field in place."""
    for position in reversed(range(len(items))):
        if not wanted(items[position]):
            del items[position]


def node_defs(graph_def: Message) -> list[Message]:
    """The nodes of the top level and of all functions."""
    return [*graph_def.node, *(node for function in graph_def.library.function for node in function.node_def)]


def list_variable(meta: Message, record: Message) -> None:
    """Put a VariableDef in the collections where TensorFlow looks for variables."""
    for collection in ("variables", "trainable_variables") if record.trainable else ("variables",):
        meta.collection_def[collection].bytes_list.value.append(protobuf.serialize(record))


class Editable:
    """Questions go to `network`, which stays as it was read. Changes go to the copy of its messages, `root`."""

    def __init__(self, network: TensorFlowNetwork, root: Message | None = None) -> None:
        """Give `root` to share one copy among the several graphs of a SavedModel."""
        self.network = network
        self.root = protobuf.copy(network.root) if root is None else root
        if network.kind == "saved_model":
            self.meta = self.root.meta_graphs[network.meta_index]
        else:
            self.meta = self.root if network.kind == "meta" else protobuf.new("MetaGraphDef")
        self.graph_def = self.root if network.kind == "graph_def" else self.meta.graph_def
        self._messages: dict[str, dict[str, Message]] = {}

    @cached_property
    def functions(self) -> dict[str, Message]:
        return {function.signature.name: function for function in self.graph_def.library.function}

    def node_list(self, graph: Graph) -> Message:
        """The repeated field that holds the nodes of the top level or of a function."""
        return self.functions[graph.name].node_def if graph.name else self.graph_def.node

    def _by_name(self, graph: Graph) -> dict[str, Message]:
        if graph.name not in self._messages:
            self._messages[graph.name] = {message.name: message for message in self.node_list(graph)}
        return self._messages[graph.name]

    def message(self, node: Node) -> Message:
        """The copy of a node of `network`, at the top level or in a function."""
        return self._by_name(node.graph)[node.name]

    def set_attribute(self, node: Node, name: str, item: Any) -> None:
        self.message(node).attr[name].CopyFrom(encode(item))

    def add_node(self, beside: Node, name: str, op: str, inputs: list[str], **attrs: Any) -> Message:
        """A new node in the graph and on the device of another. It gets a free name like `name`."""
        messages = self._by_name(beside.graph)
        name = unused_name(unused_name(name, beside.graph.nodes), messages)
        encoded = {key: encode(item) for key, item in attrs.items()}
        nodes = self.node_list(beside.graph)
        messages[name] = nodes.add(name=name, op=op, input=inputs, device=beside.device, attr=encoded)
        return messages[name]

    def output_text(self, node: Node, number: int) -> str:
        """How an input names one of the node's outputs."""
        return f"{node.name}:{output_in_function(node, number) if node.graph.name else number}"

    def add_cast(self, beside: Node, name: str, source: str, old: Any, new: Any) -> str:
        """Convert a value from one dtype to another. Returns how an input names the result."""
        cast = self.add_node(beside, name, "Cast", [source], SrcT=old, DstT=new)
        return f"{cast.name}:y:0" if beside.graph.name else str(cast.name)

    def set_input(self, node: Node, slot: int, text: str) -> None:
        inputs = self.message(node).input
        positions = [position for position, old in enumerate(inputs) if not old.startswith("^")]
        inputs[positions[slot]] = text

    def input_text(self, node: Node, slot: int) -> str:
        texts: list[str] = [text for text in self.message(node).input if not text.startswith("^")]
        return texts[slot]

    def keep_inputs(self, node: Node, slots: list[int]) -> None:
        """Leave a node with only these of its inputs. Its ordering edges stay."""
        inputs = self.message(node).input
        values = [text for text in inputs if not text.startswith("^")]
        inputs[:] = [*(values[slot] for slot in slots), *(text for text in inputs if text.startswith("^"))]

    def result(self) -> TensorFlowNetwork:
        """The model as it now is. Make no more changes after this."""
        return TensorFlowNetwork(self.network.kind, self.root, self.network.file, self.network.meta_index)


def editable_meta_graph(network: TensorFlowNetwork) -> Editable:
    """A bare GraphDef becomes a MetaGraphDef, so that it can hold collections and a saver."""
    if network.kind == "graph_def":
        network = TensorFlowNetwork("meta", protobuf.new("MetaGraphDef", graph_def=network.graph_def), network.file)
    return Editable(network)


def with_additions(
    network: TensorFlowNetwork, graph_def: bytes, added: Container[str], entries: Iterable[tuple[str, str | bytes]]
) -> TensorFlowNetwork:
    """The model with the `added` nodes of a serialized GraphDef, which a user built on it in TensorFlow.

    Each entry is a collection and a name or a record for it.
    """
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
