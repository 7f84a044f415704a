"""The dtype and shape of a graph's tensors, without TensorFlow.

A .meta records the shapes and defines the ops that it uses. A bare GraphDef does neither, so the common
ops have rules in shape_rules.py; past any other op, the answer is "unknown".
"""

from __future__ import annotations

import re
from collections.abc import Iterable

from tfckpt._graph.flow import PIPELINE_OPS, PLACEHOLDER_OPS
from tfckpt._graph.graph import LAST_VAGUE_PRODUCER, VARIABLE_OPS, Graph, PartialShape, Port, attr, partial_shape, port
from tfckpt._graph.shape_rules import COMPARISONS, infer
from tfckpt._proto import Message
from tfckpt._tensors import dtypes
from tfckpt._tensors.dtypes import DType

_TYPE_LISTS = ("output_types", "component_types", "Tout", "dtypes", "T")
_TYPE_ATTRS = ("DstT", "out_type", "output_type", "dtype", "Tparams", "Tout", "T", "Tidx")
_FIXED_TYPES = [
    (re.compile("|".join([*COMPARISONS, "LogicalNot|All|Any|InTopK(V2)?|Is(Nan|Inf|Finite)"])), "bool"),
    (re.compile(r"Rank|NonMaxSuppression(V\d)?|DecodeGif"), "int32"),
    (re.compile(r"Where|StringToHashBucket\w*"), "int64"),
    (re.compile(r"ReadFile|ReaderRead\w*|RecordInput|AsString|StringJoin|Encode(Jpeg|Png|Base64)"), "string"),
    (re.compile(r"DecodeJpeg|DecodeBmp"), "uint8"),
    (re.compile(r"Resize(Bilinear|Bicubic|Area)|CropAndResize"), "float32"),
    (re.compile(r"VarHandleOp"), "resource"),
]
_MOST_OUTPUTS = 1 << 16


def arg_types(node: Message, definition: Message, arg: Message) -> list[int]:
    """The dtype enums that one argument of an op's definition stands for at this node."""

    def value(name: str) -> Message:
        defaults = (a.default_value for a in definition.attr if a.name == name)
        return node.attr[name] if name in node.attr else next(defaults, attr(node, name))

    if arg.type_list_attr:
        return list(value(arg.type_list_attr).list.type)
    count = min(value(arg.number_attr).i, _MOST_OUTPUTS) if arg.number_attr else 1
    return [value(arg.type_attr).type if arg.type_attr else arg.type] * count


class Shapes:
    """`definitions` are OpDefs besides those that the graph carries."""

    def __init__(self, graph: Graph, definitions: Iterable[Message] = ()) -> None:
        self.graph = graph
        signatures = (function.signature for function in graph.functions.values())
        listed = (*graph.meta.meta_info_def.stripped_op_list.op, *signatures, *definitions)
        self.definitions = {definition.name: definition for definition in listed}
        self._shapes: dict[Port, PartialShape | None] = {}
        outputs = (info for signature in graph.meta.signature_def.values() for info in signature.outputs.values())
        self._declared = {port(i.name): partial_shape(i.tensor_shape) for i in outputs if i.HasField("tensor_shape")}

    def output_types(self, name: str) -> list[int] | None:
        """The dtype enum of each output, or None where the op's definition is not at hand."""
        node = self.graph.nodes[name]
        definition = self.definitions.get(node.op)
        if definition is None:
            return None
        return [enum for arg in definition.output_arg for enum in arg_types(node, definition, arg)]

    def count(self, name: str) -> int | None:
        """How many outputs the node has, if that is known."""
        types, node = self.output_types(name), self.graph.nodes[name]
        if types is not None:
            return len(types)
        if node.op == "NoOp" or re.match(r"Assign\w*VariableOp|Resource(Sparse)?Apply", node.op):
            return 0
        if node.op in PLACEHOLDER_OPS or node.op in VARIABLE_OPS:
            return 1
        lists = (len(attr(node, key).list.type) for key in _TYPE_LISTS)
        return len(attr(node, "_output_shapes").list.shape) or next(filter(None, lists), None)

    def dtype(self, tensor: Port) -> DType | None:
        types = self.output_types(tensor.node)
        if types is not None:
            return dtypes.from_enum(types[tensor.number]) if 0 <= tensor.number < len(types) else None
        node = self.graph.nodes[tensor.node]
        for key in _TYPE_LISTS:
            if 0 <= tensor.number < len(listed := attr(node, key).list.type):
                return dtypes.from_enum(listed[tensor.number])
        for pattern, name in _FIXED_TYPES:
            if pattern.fullmatch(node.op):
                return dtypes.BY_NAME[name]
        if tensor.number == 1 and node.op in ("TopK", "TopKV2", "Merge"):
            return dtypes.BY_NAME["int32"]
        if node.op in ("ArgMax", "ArgMin", "Shape", "Size"):
            stated = attr(node, "output_type").type or attr(node, "out_type").type
            return dtypes.from_enum(stated) if stated else dtypes.BY_NAME["int64" if node.op[0] == "A" else "int32"]
        enum = next(filter(None, (attr(node, key).type for key in _TYPE_ATTRS)), None)
        return None if enum is None else dtypes.from_enum(enum)

    def shape(self, tensor: Port) -> PartialShape | None:
        stack, started = [tensor], set()
        while stack:  # not recursive: graphs are thousands of nodes deep
            current = stack[-1]
            if current in self._shapes:
                stack.pop()
            elif current in started:
                inputs = [self._shapes.get(source) for source in self.graph.inputs(current.node)]
                self._shapes[current] = infer(self.graph, current, inputs)
            elif (stated := self._stated(current)) is not None or self._is_final(current):
                self._shapes[current] = stated
            else:
                started.add(current)
                stack += [source for source in self.graph.inputs(current.node) if source not in started]
        return self._shapes[tensor]

    def _is_final(self, tensor: Port) -> bool:
        node = self.graph.nodes.get(tensor.node)
        return node is None or "_output_shapes" in node.attr

    def _stated(self, tensor: Port) -> PartialShape | None:
        node = self.graph.nodes.get(tensor.node)
        if node is None:
            return None
        if node.op in VARIABLE_OPS:
            return self.graph.variable_type(tensor.node)[1]
        if (recorded := self.graph.recorded_shape(tensor)) is not None:
            return recorded
        if self._declared.get(tensor) is not None:
            return self._declared[tensor]
        if node.op == "Const":
            return partial_shape(attr(node, "value").tensor.tensor_shape)
        if node.op.startswith("Placeholder") and "shape" in node.attr:
            shape = partial_shape(node.attr["shape"].shape)
            vague = node.op == "Placeholder" and self.graph.graph_def.versions.producer <= LAST_VAGUE_PRODUCER
            return None if vague and not shape else shape
        # A dataset or an iterator has this attribute too, but there it describes the elements.
        listed = attr(node, "output_shapes").list.shape if node.op in PIPELINE_OPS else ()
        return partial_shape(listed[tensor.number]) if 0 <= tensor.number < len(listed) else None
