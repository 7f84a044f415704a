"""Reading a GraphDef and its functions.

Each part of a node is decoded when it is first asked for, because `ls` looks at only a few nodes of thousands.

At the top level an input is written `node`, `node:1` or `^node`. In a function it is an argument's name, `^node`, or
`node:output:0`, where `output` is the name of one of the op's output arguments and the number counts within it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from tfckpt._graph.attributes import ShapeAttr
from tfckpt._graph.graph import ARGUMENT, MISSING, Graph, Node, Value, split_name
from tfckpt._graph.ops import Trait, has
from tfckpt._graph.ops.signatures import MOST_OUTPUTS, Argument, OpSignature, signature_of
from tfckpt._graph.shapes import PartialShape
from tfckpt._graph.storage import StoredAt
from tfckpt._lazy import on_demand
from tfckpt._readers.tensorflow.attributes import Attributes, decode, partial_shape
from tfckpt._storage.protobuf import Message
from tfckpt._storage.tensors import dtypes
from tfckpt._storage.tensors.dtypes import DType

#: Up to this GraphDef version, a placeholder's empty shape meant any shape.
LAST_VAGUE_PRODUCER = 21


class GraphDefReader:
    """What the graphs of one GraphDef share. `graph` is its top level."""

    def __init__(
        self,
        graph_def: Message,
        file: object,
        definitions: Iterable[Message] = (),
        declared: Callable[[], Mapping[str, PartialShape | None]] = dict,
        stored: Callable[[], Mapping[str, StoredAt]] = dict,
    ) -> None:
        """`definitions` are the OpDefs that came with it. The rest give shapes by value name and keys by node name."""
        self.graph_def, self.file, self.stored = graph_def, file, stored
        self._definitions, self._declared = definitions, declared
        self._signatures: dict[str, OpSignature | None] = {}
        self._shapes: dict[bytes, tuple[PartialShape | None, ...]] = {}
        self.functions: dict[str, Graph] = {}
        for function in graph_def.library.function:
            name = function.signature.name
            self.functions[name] = _ReadFunction(self, name, function, function.node_def)
        self.graph: Graph = _ReadGraph(self, "", graph_def, graph_def.node)

    @on_demand
    def declared(self) -> Mapping[str, PartialShape | None]:
        return self._declared()

    def shapes_in(self, recorded: Message) -> tuple[PartialShape | None, ...]:
        """An `_output_shapes` attribute. A graph repeats few of them, so each is decoded once."""
        content = recorded.SerializeToString()
        if content not in self._shapes:
            self._shapes[content] = tuple(map(partial_shape, recorded.list.shape))
        return self._shapes[content]

    def signature(self, op: str) -> OpSignature | None:
        if op not in self._signatures:
            self._signatures[op] = signature_of(op) or self._own_signature(op)
        return self._signatures[op]

    @on_demand
    def _own_definitions(self) -> dict[str, Message]:
        functions = (function.origin.signature for function in self.functions.values())
        return {definition.name: definition for definition in (*self._definitions, *functions)}

    def _own_signature(self, op: str) -> OpSignature | None:
        definition = self._own_definitions.get(op)
        if definition is None:
            return None
        with_default = (attr for attr in definition.attr if attr.HasField("default_value"))
        defaults = {attr.name: decode(attr.default_value, self.graph, op) for attr in with_default}
        inputs, outputs = tuple(map(_argument, definition.input_arg)), tuple(map(_argument, definition.output_arg))
        return OpSignature(inputs, outputs, defaults, definition.is_stateful)


def _argument(arg: Message) -> Argument:
    stated = arg.type_list_attr or arg.type_attr or dtypes.from_enum(arg.type)
    return Argument(arg.name, stated, arg.number_attr, bool(arg.type_list_attr))


class _ReadGraph(Graph):
    def __init__(self, reader: GraphDefReader, name: str, origin: Message, messages: Iterable[Message]) -> None:
        super().__init__(name, reader.file, reader.functions)
        self.reader, self.origin, self.messages = reader, origin, messages

    def _start(self) -> None:
        self.arguments, self.results, self.effects = [], [], []

    @on_demand
    def nodes(self) -> dict[str, Node]:  # type: ignore[override]
        return {node.name: node for message in self.messages for node in (_ReadNode(self, message),)}

    def resolve(self, text: str) -> Value:
        """The value that an input names."""
        node = self.nodes.get(text)
        if node is not None and (outputs := node.outputs):
            return outputs[0]
        return self.value(text) or self.missing(text)

    def missing(self, text: str) -> Value:
        name, number = split_name(text)
        node = Node(self, name, MISSING)
        node.inputs, node.attrs, node.outputs = (), {}, (Value(node, number, None, None),)
        return node.outputs[0]

    @on_demand
    def outputs_used(self) -> dict[str, int]:
        """How many outputs each node must have, to judge by the inputs of the others."""
        counts: dict[str, int] = {}
        for text in (text for message in self.messages for text in message.input if text[:1] != "^"):
            name, number = text.partition(":")[0], split_name(text)[1]
            counts[name] = max(counts.get(name, 0), min(number + 1, MOST_OUTPUTS))
        return counts


class _ReadFunction(_ReadGraph):
    def _start(self) -> None:
        """All of it is read on demand."""

    @on_demand
    def arguments(self) -> list[Value]:  # type: ignore[override]
        function, values = self.origin, []
        shapes = function.attr["_input_shapes"].list.shape if "_input_shapes" in function.attr else ()
        for number, declared in enumerate(function.signature.input_arg):
            node = Node(self, declared.name, ARGUMENT)
            shape = partial_shape(shapes[number]) if number < len(shapes) else None
            value = Value(node, 0, dtypes.from_enum(declared.type) if declared.type else None, shape)
            node.inputs, node.attrs, node.outputs, node.origin = (), {}, (value,), declared
            values.append(value)
        return values

    @on_demand
    def nodes(self) -> dict[str, Node]:  # type: ignore[override]
        nodes: dict[str, Node] = {message.name: _ReadNode(self, message) for message in self.messages}
        for value in self.arguments:
            while value.node.name in nodes:  # arguments and nodes have separate name spaces in the file
                value.node.name += "_"
            nodes[value.node.name] = value.node
        return {**{value.node.name: value.node for value in self.arguments}, **nodes}

    @on_demand
    def results(self) -> list[Value]:  # type: ignore[override]
        return [self.resolve(self.origin.ret.get(declared.name, "")) for declared in self.origin.signature.output_arg]

    @on_demand
    def effects(self) -> list[Node]:  # type: ignore[override]
        return [self.nodes[name] for name in sorted(self.origin.control_ret.values()) if name in self.nodes]

    @on_demand
    def _by_argument_name(self) -> dict[str, Value]:
        return {value.node.origin.name: value for value in self.arguments}

    def resolve(self, text: str) -> Value:
        name, _, rest = text.partition(":")
        output, _, index = rest.partition(":")
        if (not output or output == "0") and name in self._by_argument_name:
            return self._by_argument_name[name]
        node = self.nodes.get(name)
        if not isinstance(node, _ReadNode):
            return self.missing(text)
        offset = node.signature.output_offset(output, node.attrs) if node.signature else 0
        number = None if offset is None else offset + split_name(f":{index}")[1]
        return node.outputs[number] if number is not None and number < len(node.outputs) else self.missing(text)


class _ReadNode(Node):
    graph: _ReadGraph

    def __init__(self, graph: _ReadGraph, message: Message) -> None:
        self.graph, self.name, self.op, self.origin = graph, message.name, message.op, message

    @property
    def signature(self) -> OpSignature | None:
        return self.graph.reader.signature(self.op)

    @property
    def device(self) -> str:  # type: ignore[override]
        return str(self.origin.device)

    @property
    def stored(self) -> StoredAt | None:  # type: ignore[override]
        return self.graph.reader.stored().get(self.name) if has(self, Trait.VARIABLE) and not self.graph.name else None

    @on_demand
    def attrs(self) -> Attributes:  # type: ignore[override]
        signature = self.signature
        return Attributes(self.origin.attr, signature.defaults if signature else {}, self.graph, self.name)

    @property
    def bodies(self) -> list[Graph]:
        return super().bodies if self.graph.functions else []  # most files have no function, so skip the search

    @on_demand
    def inputs(self) -> list[Value]:  # type: ignore[override]
        texts, resolve = self.origin.input[:], self.graph.resolve  # a slice copies much faster than a loop does
        values = [resolve(text) for text in texts if text[:1] != "^"]
        if len(values) == len(texts):
            self.__dict__.setdefault("after", [])
        return values

    @on_demand
    def after(self) -> list[Node]:  # type: ignore[override]
        nodes = self.graph.nodes
        return [nodes[text[1:]] for text in self.origin.input[:] if text[:1] == "^" and text[1:] in nodes]

    @on_demand
    def outputs(self) -> list[Value]:  # type: ignore[override]
        reader, stated = self.graph.reader, self.origin.attr
        signature = reader.signature(self.op)
        recorded = reader.shapes_in(stated["_output_shapes"]) if "_output_shapes" in stated else ()
        if signature is not None and len(signature.outputs) == len(recorded) == 1 and recorded[0] is not None:
            # Most nodes are like this, and reading their one type directly halves the time to read a graph.
            _, kind, number, mixed = signature.outputs[0]
            enum = stated[kind].type if isinstance(kind, str) and not (number or mixed) and kind in stated else 0
            if enum:
                return [Value(self, 0, dtypes.from_enum(enum), recorded[0])]
        types: list[DType | None]
        if signature is None:
            types = [None] * (self.graph.outputs_used.get(self.name, 0 if recorded else 1))
            types += [None] * (len(recorded) - len(types))
        else:
            types = signature.output_dtypes(self.attrs)
        shapes = list(recorded[: len(types)])
        shapes += [None] * (len(types) - len(shapes))
        return [
            Value(self, number, dtype, self._unrecorded_shape(number) if shape is None else shape)
            for number, (dtype, shape) in enumerate(zip(types, shapes, strict=True))
        ]

    def _unrecorded_shape(self, number: int) -> PartialShape | None:
        """What a node's own attributes, or a signature, say of an output."""
        stated: Any = None
        if self.op == "Const" and "value" in self.origin.attr:
            return partial_shape(self.origin.attr["value"].tensor.tensor_shape)
        if self.op.startswith(("Placeholder", "Variable")):
            stated = self.attrs.get("shape")
            if stated == ((),) and self.op == "Placeholder" and self._is_vague():
                stated = None
        elif has(self, Trait.PIPELINE):
            listed = self.attrs.get("output_shapes")
            stated = listed[number] if type(listed) is tuple and number < len(listed) else None
        if isinstance(stated, ShapeAttr) and stated.dims is not None:
            return stated.dims
        declared = self.graph.reader.declared
        return declared.get(f"{self.name}:{number}") if declared and not self.graph.name else None

    def _is_vague(self) -> bool:
        return bool(self.graph.reader.graph_def.versions.producer <= LAST_VAGUE_PRODUCER)
