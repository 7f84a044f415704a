"""Cutting a graph down to what some tensors need, and removing what tied it to the machine that trained it."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from tfckpt import _proto
from tfckpt._graph.flow import PIPELINE_OPS, Flow
from tfckpt._graph.graph import CONTROL, PartialShape, Port
from tfckpt._graph.walks import reach
from tfckpt._proto import Message
from tfckpt._tensors.constants import set_shape

#: TensorFlow cannot work out these ops' shapes again, so the recorded ones cannot be contradicted either.
_SHAPELESS_OPS = frozenset({*PIPELINE_OPS, "Placeholder", "PyFunc", "PyFuncStateless", "EagerPyFunc"})


def needed(flow: Flow, targets: Iterable[Port], fed: Collection[Port]) -> set[str]:
    """The nodes that TensorFlow runs for the targets. A target may be a CONTROL port, which is an op."""

    def runs(tensor: Port) -> bool:
        if tensor.number == CONTROL and flow.ops[tensor.node].startswith("Placeholder"):
            return Port(tensor.node, 0) not in fed  # waiting for a fed placeholder is no wait
        return tensor not in fed

    return reach((t.node for t in targets if runs(t)), lambda name: [p.node for p in flow.edges[name] if runs(p)])


def unpin(node: Message) -> None:
    """Clear the device, the colocation and the recorded shapes, which a later TensorFlow may dispute."""
    node.ClearField("device")
    for key in ("_class", "_kernel", *(() if node.op in _SHAPELESS_OPS else ("_output_shapes",))):
        if key in node.attr:
            del node.attr[key]


def unpin_all(graph_def: Message) -> None:
    for node in graph_def.node:
        unpin(node)
    for function in graph_def.library.function:
        for node in function.node_def:
            unpin(node)


def new_node(name: str, op: str, inputs: Iterable[object] = (), **types: int | list[int]) -> Message:
    node = _proto.new("NodeDef", name=name, op=op, input=[str(source).removesuffix(":0") for source in inputs])
    for key, value in types.items():
        if isinstance(value, list):
            node.attr[key].list.type[:] = value
        else:
            node.attr[key].type = value
    return node


def placeholder(name: str, dtype: int, shape: PartialShape | None) -> Message:
    node = new_node(name, "Placeholder", dtype=dtype)
    if shape is None:
        node.attr["shape"].shape.unknown_rank = True
    else:
        set_shape(node.attr["shape"].shape, tuple(-1 if size is None else size for size in shape))
    return node


def constant(name: str, tensor: Message, after: Iterable[str] = ()) -> Message:
    node = new_node(name, "Const", after, dtype=tensor.dtype)
    node.attr["value"].tensor.CopyFrom(tensor)
    return node


def unused_name(wanted: str, taken: Collection[str]) -> str:
    while wanted in taken:
        wanted += "_"
    return wanted
