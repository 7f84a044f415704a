"""The bytes of a frozen graph, in a form that TensorFlow 1.15 imports too."""

from __future__ import annotations

from collections.abc import Sequence

from tfckpt._graph.graph import Graph
from tfckpt._graph.ops.signatures import signature_of
from tfckpt._readers.tensorflow.attributes import decode
from tfckpt._readers.tensorflow.meta_graph import END_MARKS
from tfckpt._storage import protobuf
from tfckpt._storage.io import limits
from tfckpt._storage.protobuf import Message
from tfckpt._writers.editable import node_defs
from tfckpt._writers.graph_def import encode, to_graph_def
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
