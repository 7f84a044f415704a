"""The bytes of a frozen graph or of a saved_model.pb, in a form that TensorFlow 1.15 imports too.

The SavedModel has one graph, one signature and no object graph. Every loader opens that, and it can hold any control
flow.
"""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence

from tfckpt._graph.graph import Graph, Node, Value
from tfckpt._graph.ops.signatures import signature_of
from tfckpt._readers.tensorflow.attributes import decode
from tfckpt._readers.tensorflow.meta_graph import END_MARKS, TensorFlowNetwork
from tfckpt._storage import protobuf
from tfckpt._storage.io import limits
from tfckpt._storage.protobuf import Message
from tfckpt._writers.editable import list_variable, node_defs
from tfckpt._writers.graph_def import encode, node_names, set_partial_shape, to_graph_def
from tfckpt._writers.new_saver import with_new_saver
from tfckpt.errors import UnsupportedError

#: Attributes that TensorFlow 2 gave to old ops, and those ops ("" for any). A .pb has no op list to excuse them.
_LATER_ATTRIBUTES = {
    "grad_a grad_b grad_x grad_y exponential_avg_factor bad_indices_policy Tsegmentids sparse_gradient Tk "
    "blank_index Treal Tcomplex shape_type resize_if_index_out_of_bounds perturb_singular ensure_minimum_range "
    "metadata is_files replicate_on_split force_synchronous": "",
    "explicit_paddings": "DepthwiseConv2dNative DepthwiseConv2dNativeBackpropInput MaxPool MaxPoolGrad",
    "offset": "InitializeTableFromTextFile InitializeTableFromTextFileV2",
    "axis narrow_range": "QuantizeAndDequantizeV2 QuantizeAndDequantizeV3 QuantizeV2 Dequantize",
    "index_type": "TopKV2",
    "dtype": "Dequantize",
    "Tshape": "TensorListGetItem",
}
_LATER = {name: ops.split() for names, ops in _LATER_ATTRIBUTES.items() for name in names.split()}
#: What a node costs in a GraphDef besides its own bytes, at most.
_FRAMING = 6
SIGNATURE = "serving_default"


def _drop_later_defaults(node: Message, graph: Graph) -> None:
    signature = signature_of(node.op)
    for name, default in signature.defaults.items() if signature else ():
        applies = name in _LATER and node.op in (_LATER[name] or [node.op])
        if applies and name in node.attr and decode(node.attr[name], graph, node.name) == default:
            del node.attr[name]


def require_fit(size: int, file: object) -> None:
    if size > limits.MESSAGE_BYTES:
        cause = f"would freeze to {size:,} bytes, and a .pb cannot pass 2 GB. Export it --to saved_model or --to onnx"
        raise UnsupportedError(cause, file=file)


def portable_graph_def(graph: Graph, producer: int | None) -> Message:
    graph_def = to_graph_def(graph, producer)
    for node in node_defs(graph_def):
        _drop_later_defaults(node, graph)
        for mark in END_MARKS:  # from an earlier freeze
            node.attr.pop(mark, None)
    return graph_def


def frozen_bytes(graph: Graph, producer: int | None, inputs: Sequence[str], outputs: Sequence[str]) -> bytes:
    """`inputs` and `outputs` are noted in the file, by the names that they have there."""
    graph_def = portable_graph_def(graph, producer)
    for mark, names in zip(END_MARKS, (inputs, outputs), strict=True):
        graph_def.node[-1].attr[mark].CopyFrom(encode(tuple(names)))
    require_fit(sum(node.ByteSize() + _FRAMING for node in node_defs(graph_def)), graph.file)
    return protobuf.serialize(graph_def)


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
