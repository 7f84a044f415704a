"""One view of a GraphDef, a MetaGraphDef or a SavedModel, binary or text.

Three things are easily confused. A *node* is an op, named `scope/Add`. A *tensor* of the graph is one of
a node's outputs, `scope/Add:0`. A *key* names an array in the checkpoint; saver.py ties keys to nodes.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property
from typing import Literal, NamedTuple, TypeAlias

from tfckpt import _proto
from tfckpt._graph.walks import reach
from tfckpt._lazy import Array
from tfckpt._proto import Message
from tfckpt._tensors import constants, dtypes
from tfckpt._tensors.dtypes import DType

Kind: TypeAlias = Literal["graph_def", "meta", "saved_model"]
MESSAGES: dict[Kind, str] = {"meta": "MetaGraphDef", "saved_model": "SavedModel", "graph_def": "GraphDef"}

#: An unknown dimension is None. Where the rank is unknown too, the whole shape is None.
PartialShape: TypeAlias = tuple[int | None, ...]

VARIABLE_OPS = frozenset({"Variable", "VariableV2", "VarHandleOp", "AutoReloadVariable"})
ASSIGN_OPS = ("Assign", "AssignVariableOp")
#: Up to this GraphDef version, a placeholder's empty shape meant any shape.
LAST_VAGUE_PRODUCER = 21
CONTROL = -1


class Port(NamedTuple):
    """An output of a node; number CONTROL is the ordering-only edge."""

    node: str
    number: int

    def __str__(self) -> str:
        return f"^{self.node}" if self.number == CONTROL else f"{self.node}:{self.number}"


class Use(NamedTuple):
    """Input `slot` of `node` is output `number` of the node in question."""

    node: str
    slot: int
    number: int


def port(text: str) -> Port:
    """Parse `node`, `node:k` or `^node`."""
    if text.startswith("^"):
        return Port(text[1:], CONTROL)
    node, colon, number = text.rpartition(":")
    if colon and number.isascii() and number.isdigit() and len(number) < 10:
        return Port(node, int(number))
    return Port(text, 0)


def attr(node: Message, name: str) -> Message:
    """An attribute, or an empty one. Indexing `node.attr` would add the attribute to the graph."""
    return node.attr[name] if name in node.attr else _proto.new("AttrValue")


def partial_shape(proto: Message) -> PartialShape | None:
    if proto.unknown_rank:
        return None
    return tuple(dim.size if dim.size >= 0 else None for dim in proto.dim)


def fits(shape: PartialShape, wanted: PartialShape | None) -> bool:
    """Whether the shape agrees with all that `wanted` states."""
    return wanted is None or (
        len(shape) == len(wanted) and all(want in (None, have) for have, want in zip(shape, wanted, strict=True))
    )


def shape_text(shape: PartialShape | None) -> str:
    return "of any shape" if shape is None else f"[{', '.join('?' if n is None else str(n) for n in shape)}]"


class Graph:
    """`root` is the message as read, with every field that we do not know. Treat it as read-only: edit a `copy()`."""

    def __init__(self, kind: Kind, root: Message, file: object, meta_index: int | None = None) -> None:
        self.kind, self.root, self.file = kind, root, file
        self.meta_index = 0
        if kind == "saved_model":
            serving = (i for i, meta in enumerate(root.meta_graphs) if "serve" in meta.meta_info_def.tags)
            self.meta_index = next(serving, 0) if meta_index is None else meta_index
            self.meta = root.meta_graphs[self.meta_index]
        else:
            self.meta = root if kind == "meta" else _proto.new("MetaGraphDef")
        self.graph_def = root if kind == "graph_def" else self.meta.graph_def

    def copy(self) -> Graph:
        return Graph(self.kind, _proto.copy(self.root), self.file, self.meta_index)

    @cached_property
    def nodes(self) -> dict[str, Message]:
        return {node.name: node for node in self.graph_def.node}

    @cached_property
    def functions(self) -> dict[str, Message]:
        return {function.signature.name: function for function in self.graph_def.library.function}

    @cached_property
    def uses(self) -> dict[str, list[Use]]:
        """Who consumes each node, control edges included."""
        uses: dict[str, list[Use]] = {name: [] for name in self.nodes}
        for name, node in self.nodes.items():
            for slot, text in enumerate(node.input):
                source, number = port(text)
                if source in uses:
                    uses[source].append(Use(name, slot, number))
        return uses

    @property
    def traced(self) -> bool:
        """Whether this is a TF2 SavedModel, whose computation lies in functions."""
        return bool(self.meta.object_graph_def.nodes)

    def op(self, name: str) -> str:
        """The node's op, or "" where the graph has no such node."""
        node = self.nodes.get(name)
        return "" if node is None else str(node.op)

    def inputs(self, name: str) -> list[Port]:
        """The node's data inputs, in order."""
        node = self.nodes.get(name)
        return [] if node is None else [port(text) for text in node.input if not text.startswith("^")]

    def ancestors(self, names: Iterable[str], stop: Iterable[str] = ()) -> set[str]:
        """The nodes and all that they depend on. The inputs of `stop` nodes are not followed."""
        stops = set(stop)

        def sources(name: str) -> list[str]:
            texts = () if name in stops else self.nodes[name].input
            return [source for source, _ in map(port, texts) if source in self.nodes]

        return reach((name for name in names if name in self.nodes), sources)

    def descendants(self, names: Iterable[str]) -> set[str]:
        """The nodes and all that depend on them."""
        return reach((name for name in names if name in self.nodes), lambda name: [u.node for u in self.uses[name]])

    def recorded_shape(self, output: Port) -> PartialShape | None:
        """The shape that TensorFlow noted for an output when it saved the graph."""
        node = self.nodes.get(output.node)
        shapes = () if node is None else attr(node, "_output_shapes").list.shape
        return partial_shape(shapes[output.number]) if 0 <= output.number < len(shapes) else None

    def variable_type(self, name: str) -> tuple[DType, PartialShape | None]:
        node = self.nodes[name]
        return dtypes.from_enum(attr(node, "dtype").type), partial_shape(attr(node, "shape").shape)

    def constant(self, name: str) -> Array | None:
        """A Const node's value (read-only), or None for any other node."""
        if self.op(name) != "Const":
            return None
        return constants.to_array(attr(self.nodes[name], "value").tensor, self.file, name)

    def collection(self, name: str) -> Message:
        present = name in self.meta.collection_def
        return self.meta.collection_def[name] if present else _proto.new("CollectionDef")

    def collection_nodes(self, name: str) -> list[str]:
        """The nodes in a collection of ops, tensors or variables."""
        collection = self.collection(name)
        variables = (_proto.try_parse("VariableDef", value) for value in collection.bytes_list.value)
        names = [*collection.node_list.value, *(v.variable_name for v in variables if v is not None)]
        return [node for node in (port(text).node for text in names) if node in self.nodes]
