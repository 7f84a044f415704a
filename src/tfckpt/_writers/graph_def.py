"""Writing a graph as a new GraphDef. The graph may come from any reader, or from passes.

Devices, colocation and recorded shapes are left out. They describe the machine and the TensorFlow that trained the
model, and another may dispute them.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Container, Iterable
from numbers import Integral, Real
from operator import attrgetter
from typing import Any

from tfckpt import _names
from tfckpt._graph.attributes import Function, ShapeAttr, Template
from tfckpt._graph.graph import ARGUMENT, Graph, Node, Value, nested_graphs
from tfckpt._graph.network import Network
from tfckpt._graph.ops import Trait, ops_with
from tfckpt._graph.ops.signatures import signature_of
from tfckpt._graph.shapes import PartialShape
from tfckpt._readers.tensorflow.attributes import Attributes
from tfckpt._readers.tensorflow.meta_graph import TensorFlowNetwork
from tfckpt._storage import protobuf
from tfckpt._storage.protobuf import Message
from tfckpt._storage.tensors import constants
from tfckpt._storage.tensors.data import Data
from tfckpt._storage.tensors.dtypes import DType
from tfckpt.errors import UnsupportedError

#: The GraphDef version of TensorFlow 1.15, for a graph that did not come from a GraphDef.
PRODUCER = 134
NODE_NAME = re.compile(r"[A-Za-z0-9.][A-Za-z0-9_./>-]*")
_PINNING = ("_class", "_kernel")
_PYTHON_OPS = ("PyFunc", "PyFuncStateless", "EagerPyFunc")


# Attributes: the reverse of `_readers/tensorflow/attributes.py`


def set_partial_shape(proto: Message, shape: PartialShape | None) -> None:
    """Overwrite a TensorShapeProto."""
    constants.set_shape(proto, tuple(-1 if size is None else size for size in shape or ()))
    proto.unknown_rank = shape is None


def listed_shapes(holder: Message, attribute: str = "_output_shapes") -> Message:
    """The shapes in an attribute, to change in place. Indexing the message's map would add the attribute to it."""
    return holder.attr[attribute].list.shape if attribute in holder.attr else []


def _field(item: Any, name_of: Callable[[Function], str]) -> tuple[str, Any]:
    """The field of an AttrValue that holds such an item, and what to put in it."""
    if isinstance(item, DType):
        return "type", item.enum
    if isinstance(item, (str, bytes)):
        return "s", _names.encode(item) if isinstance(item, str) else item
    if isinstance(item, Template):
        return "placeholder", item.name
    if isinstance(item, ShapeAttr):
        shape = protobuf.new("TensorShapeProto")
        set_partial_shape(shape, item.dims)
        return "shape", shape
    if isinstance(item, constants.Constant):
        return "tensor", item.proto()
    if isinstance(item, Data):
        return "tensor", constants.from_array(item.load(), item.dtype)
    if isinstance(item, Function):
        attrs = {name: encode(inner, name_of) for name, inner in item.attrs.items()}
        return "func", protobuf.new("NameAttrList", name=name_of(item), attr=attrs)
    if isinstance(item, Integral) and not isinstance(item, bool):
        return "i", int(item)
    if isinstance(item, Real) and not isinstance(item, bool):
        return "f", float(item)
    return "b", bool(item)


def encode(item: Any, name_of: Callable[[Function], str] = attrgetter("name")) -> Message:
    """An AttrValue. `name_of` gives the name under which a function is written."""
    value = protobuf.new("AttrValue")
    if type(item) in (tuple, list):
        value.list.SetInParent()
        for field, content in (_field(part, name_of) for part in item if part is not None):
            getattr(value.list, field).append(content)
    elif item is not None:
        field, content = _field(item, name_of)
        value.CopyFrom(protobuf.new("AttrValue", **{field: content}))
    return value


# Nodes and functions


def unused_name(wanted: str, taken: Container[str]) -> str:
    name, number = wanted, 0
    while name in taken:
        number += 1
        name = f"{wanted}_{number}"
    return name


def node_names(graph: Graph) -> dict[str, str]:
    """The name under which each node is written. It is the node's own, unless TensorFlow does not allow that."""
    names, taken = {}, set(graph.nodes)
    for name in graph.nodes:
        names[name] = name
        if not NODE_NAME.fullmatch(name):
            allowed = re.sub(r"[^A-Za-z0-9_./-]", "_", name).lstrip("_/-") or "node"
            names[name] = unused_name(allowed, taken)
            taken.add(names[name])
    return names


def output_in_function(node: Node, number: int) -> str:
    """Inside a function, an output is written `node:argument:k`. This gives the part after the node's name."""
    counts: list[tuple[str, int]] = []
    if signature := signature_of(node.op):
        counts = [(argument.name, len(argument.dtypes(node.attrs))) for argument in signature.outputs]
    elif (callee := node.callee) is not None:
        counts = [(argument.name, 1) for argument in callee.origin.signature.output_arg]
    for name, count in counts:
        if number < count:
            return f"{name}:{number}"
        number -= count
    cause = f"is a {node.op} op inside a function, and TensorFlow does not describe its outputs"
    raise UnsupportedError(cause, file=node.graph.file, tensor=node.name)


def _left_out(op: str) -> tuple[str, ...]:
    """TensorFlow cannot work out the shapes of these ops again, so their recorded shapes stay."""
    shapeless = op in _PYTHON_OPS or op in ops_with(Trait.PIPELINE | Trait.PLACEHOLDER)
    return _PINNING if shapeless else (*_PINNING, "_output_shapes")


def _keep_unknown_fields(node: Node, message: Message) -> None:
    if isinstance(node.origin, type(message)) and node.origin.op == node.op != "Const":  # a constant can be huge
        message.CopyFrom(node.origin)
        for field in ("input", "device", "attr", "experimental_type"):
            message.ClearField(field)


def _is_as_read(body: Graph) -> bool:
    return body.functions.get(body.name) is body and body.origin is not None


def _gradients(graph: Graph, bodies: list[Graph]) -> list[Graph]:
    """The functions that the file names as the gradients of these, with those that they run."""
    library = getattr(graph.origin, "library", None)
    names = {body.name for body in bodies}
    wanted = (pair.gradient_func for pair in (library.gradient if library else ()) if pair.function_name in names)
    found = [graph.functions[name] for name in wanted if name in graph.functions]
    return [*nested_graphs(node for body in found for node in body.nodes.values()), *found]


class _GraphDefWriter:
    def __init__(self, graph: Graph, prefix: str) -> None:
        self.graph = graph
        #: The name of each function that is written, those that others call first.
        self.functions: dict[Graph, str] = {}
        taken = set(graph.functions)
        bodies = nested_graphs(graph.nodes.values())
        for body in dict.fromkeys([*bodies, *_gradients(graph, bodies)]):
            name = body.name
            if not _is_as_read(body):
                name = unused_name(prefix + re.sub(r"[^A-Za-z0-9_]", "_", name), taken)
                taken.add(name)
            self.functions[body] = name

    def _function_name(self, function: Function) -> str:
        return function.name if function.body is None else self.functions[function.body]

    def _attributes(self, node: Node, message: Message) -> None:
        left_out = _left_out(node.op)
        if isinstance(node.attrs, Attributes):  # as they were read, so they need not be decoded
            for name, stated in node.attrs.stated.items():
                if name not in left_out:
                    message.attr[name].CopyFrom(stated)
            return
        signature = signature_of(node.op)
        defaults = signature.defaults if signature else {}
        for name, item in node.attrs.items():
            if name in left_out or item is None:
                continue
            if isinstance(defaults.get(name), float):
                item = float(item)
            # An older TensorFlow refuses an attribute that it does not know, even at its default.
            if name not in defaults or item != defaults[name]:
                message.attr[name].CopyFrom(encode(item, self._function_name))

    def _nodes(
        self, nodes: Iterable[Node], into: Message, names: dict[str, str], text_of: Callable[[Value], str]
    ) -> None:
        for node in nodes:
            message = into.add()
            _keep_unknown_fields(node, message)
            message.name, message.op = names[node.name], node.op
            if node.op == ARGUMENT:
                message.op = "Placeholder"
                message.attr["dtype"].type = self._dtype(node.outputs[0])
                message.attr["shape"].CopyFrom(encode(ShapeAttr(node.outputs[0].shape)))
                continue
            message.input.extend(map(text_of, node.inputs))
            message.input.extend(dict.fromkeys(f"^{names[earlier.name]}" for earlier in node.after))
            self._attributes(node, message)

    def _dtype(self, value: Value) -> int:
        if value.dtype is None:
            cause = f"has an unknown dtype, because TensorFlow does not describe the op {value.node.op}"
            raise UnsupportedError(cause, file=self.graph.file, tensor=value.name)
        return value.dtype.enum

    def top_level(self, graph_def: Message) -> None:
        names = node_names(self.graph)

        def text_of(value: Value) -> str:
            name = names.get(value.node.name, value.node.name)
            return f"{name}:{value.number}" if value.number else name

        self._nodes(self.graph.nodes.values(), graph_def.node, names, text_of)

    def function(self, body: Graph, function: Message) -> None:
        if _is_as_read(body):
            function.CopyFrom(body.origin)
            for message in function.node_def:
                message.ClearField("device")
                for name in _left_out(message.op):
                    message.attr.pop(name, None)
            return
        names, signature = node_names(body), function.signature
        signature.name, taken = self.functions[body], set(names.values())
        for number, value in enumerate(body.arguments):
            names[value.node.name] = unused_name(f"argument{number}", taken)
            signature.input_arg.add(name=names[value.node.name], type=self._dtype(value))

        def text_of(value: Value) -> str:
            name = names.get(value.node.name, value.node.name)
            return name if value.node.op == ARGUMENT else f"{name}:{output_in_function(value.node, value.number)}"

        self._nodes((node for node in body.order if node.op != ARGUMENT), function.node_def, names, text_of)
        for number, value in enumerate(body.results):
            result = signature.output_arg.add(name=unused_name(f"result{number}", taken), type=self._dtype(value))
            function.ret[result.name] = text_of(value)
        for name in dict.fromkeys(names[node.name] for node in body.effects if node.op != ARGUMENT):
            signature.control_output.append(name)
            function.control_ret[name] = name
        signature.is_stateful = any(own.stateful for node in body.nodes.values() if (own := signature_of(node.op)))


def to_graph_def(graph: Graph, producer: int | None = None, prefix: str = "body_") -> Message:
    """The graph's arguments become placeholders, and the bodies that it runs become functions.

    `producer` is the version of the GraphDef that the graph was read from, if any. Some ops' meaning depends on it.
    `prefix` starts the name of each function that a pass has made.
    """
    writer, graph_def = _GraphDefWriter(graph, prefix), protobuf.new("GraphDef")
    graph_def.versions.producer = PRODUCER if producer is None else producer
    writer.top_level(graph_def)
    for body in writer.functions:
        writer.function(body, graph_def.library.function.add())
    if isinstance(graph.origin, type(graph_def)):
        written = set(writer.functions.values())
        gradients = graph.origin.library.gradient
        graph_def.library.gradient.extend(g for g in gradients if {g.function_name, g.gradient_func} <= written)
    return graph_def


def whole_graph_def(network: Network) -> Message:
    """The GraphDef that the file holds. A Keras model has none, so one is written from its ops."""
    return network.graph_def if isinstance(network, TensorFlowNetwork) else to_graph_def(network.graph)
