"""A new saved_model.pb, with one graph and one signature.

It has TensorFlow 1's form, without an object graph. Every loader opens that, and it can hold any control flow.
"""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence

from tfckpt._graph.graph import Graph, Node, Value
from tfckpt._readers.tensorflow.meta_graph import TensorFlowNetwork
from tfckpt._storage import protobuf
from tfckpt._storage.protobuf import Message
from tfckpt._writers.editable import list_variable
from tfckpt._writers.frozen import portable_graph_def
from tfckpt._writers.graph_def import node_names, set_partial_shape
from tfckpt._writers.new_saver import with_new_saver

SIGNATURE = "serving_default"


class NewSavedModel:
    def __init__(self, graph: Graph, producer: int | None) -> None:
        self.file, self.names = graph.file, node_names(graph)
        self.root = protobuf.new("SavedModel", saved_model_schema_version=1)
        self.meta = self.root.meta_graphs.add(graph_def=portable_graph_def(graph, producer))
        self.meta.meta_info_def.tags.append("serve")

    def _describe(self, info: Message, value: Value) -> None:
        info.name = f"{self.names[value.node.name]}:{value.number}"
        info.dtype = value.dtype.enum if value.dtype else 0
        set_partial_shape(info.tensor_shape, value.shape)

    def set_signature(self, inputs: Mapping[str, Value], outputs: Mapping[str, Value]) -> None:
        signature = self.meta.signature_def[SIGNATURE]
        signature.method_name = "tensorflow/serving/predict"
        for infos, values in ((signature.inputs, inputs), (signature.outputs, outputs)):
            for key, value in values.items():
                self._describe(infos[key], value)

    def set_main_op(self, node: Node) -> None:
        """The loader runs it once, after restoring."""
        self.meta.collection_def["saved_model_main_op"].node_list.value.append(self.names[node.name])

    def add_asset(self, node: Node, filename: str) -> None:
        """The loader feeds the node with the file's path."""
        self._describe(self.meta.asset_file_def.add(filename=filename).tensor_info, node.outputs[0])

    def add_saver(self, variables: Sequence[Node], trainable: Container[Node]) -> list[str]:
        """Returns the key of each variable, which is its name. Call this last."""
        keys = [self.names[node.name] for node in variables]
        network = TensorFlowNetwork("saved_model", self.root, self.file)
        by_key = {saved.key: saved for saved in network.unsaved(())}
        entries = {by_key[key]: node.attrs["dtype"] for key, node in zip(keys, variables, strict=True)}
        network = with_new_saver(network, entries, {})
        self.root, self.meta = network.root, network.meta
        scope = self.meta.saver_def.restore_op_name.rpartition("/")[0]
        for number, (key, node) in enumerate(zip(keys, variables, strict=True)):
            record = protobuf.new("VariableDef", variable_name=f"{key}:0", is_resource=node.op == "VarHandleOp")
            record.initializer_name, record.snapshot_name = f"{scope}/{number}/Assign", f"{scope}/{number}/read:0"
            record.trainable = node in trainable
            list_variable(self.meta, record)
        return keys

    def content(self) -> bytes:
        return protobuf.serialize(self.root)
