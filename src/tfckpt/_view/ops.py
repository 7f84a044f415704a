"""The nodes of a graph, and those of its loops and branches, as one list of ops, and what the page knows of each."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tfckpt._analysis.inputs_and_outputs import small_constant
from tfckpt._graph.attributes import Function, ShapeAttr
from tfckpt._graph.graph import ARGUMENT, BACK_EDGES, Graph, Node, Value
from tfckpt._graph.passes.bodies import IF_OPS, LOOP_OPS, branches, is_well_formed, unchanging
from tfckpt._graph.passes.inline import DEEPEST, MOST_NODES
from tfckpt._graph.shapes import PartialShape, shape_text
from tfckpt._storage.tensors.data import Data
from tfckpt._storage.tensors.dtypes import DType
from tfckpt._view.redaction import Redactor
from tfckpt.errors import Error, UnsupportedError

_LONGEST_TEXT, _MOST_ITEMS = 80, 8
_LONGEST_PATH = 4096


class Port(NamedTuple):
    """One output of an op."""

    op: DrawnOp
    number: int

    @property
    def value(self) -> Value:
        return self.op.node.outputs[self.number]

    @property
    def shape(self) -> PartialShape | None:
        return self.value.shape


@dataclass(eq=False, slots=True)
class DrawnOp:
    """A node in one place. Two loops may run the same body, whose nodes are then two ops each."""

    number: int
    name: str
    node: Node
    #: The If and While nodes that it lies in, the outermost first.
    within: tuple[Node, ...] = ()
    #: An If or a While takes the results of its bodies, and their arguments take what the node is given.
    inputs: list[Port] = field(default_factory=list)
    #: For a variable of a loop: its value for the next step, and the loop's scope.
    again: Port | None = None
    loop: str = ""
    after: list[DrawnOp] = field(default_factory=list)
    #: The checkpoint's key, for a variable or a frozen graph's constant.
    key: str | None = None
    #: What it is for, if it is no part of the model.
    hidden: str = ""
    #: input, output or loss.
    mark: str = ""
    #: Whether it lies in a loop or a branch, where it can be neither fed nor fetched.
    enclosed: bool = False

    @property
    def op(self) -> str:
        return self.node.op


class _Lister:
    def __init__(self) -> None:
        self.ops: list[DrawnOp] = []

    def graph(
        self, graph: Graph, scope: str, within: tuple[Node, ...], given: Mapping[Value, Port]
    ) -> dict[Node, DrawnOp]:
        if len(within) > DEEPEST or len(self.ops) > MOST_NODES:
            raise UnsupportedError("has loops and branches that nest too deeply to draw", file=graph.file)
        own: dict[Node, DrawnOp] = {}
        for node in graph.order:
            name = _scoped(node, scope, within)
            inner = self._bodies(node, name, within, own) if is_well_formed(node) else None
            op = own[node] = DrawnOp(len(self.ops), name, node, within)
            self.ops.append(op)
            if node.op == ARGUMENT:
                op.inputs = [given[value] for value in node.outputs if value in given]
            else:
                op.inputs = _ports(node.inputs, own) if inner is None else inner
            op.after = [own[earlier] for earlier in node.after if earlier in own]
        for node in graph.order:
            for user in node.users if node.op in BACK_EDGES and node.outputs else ():
                own[user].inputs = [port for port in own[user].inputs if port.op is not own[node]]
                own[user].again, own[user].loop = Port(own[node], 0), own[user].name.rpartition("/")[0]
        return own

    def _bodies(self, node: Node, name: str, within: tuple[Node, ...], outer: dict[Node, DrawnOp]) -> list[Port]:
        """List the ops that an If or a While runs, and give their results."""
        within = (*within, node)
        if node.op in LOOP_OPS and (body := node.body("body")):
            own = self.graph(body, f"{name}/", within, _given(body.arguments, node.inputs, outer))
            constant = unchanging(node)
            for number, (argument, result) in enumerate(zip(body.arguments, body.results, strict=True)):
                if number not in constant and result.node in own:
                    own[argument.node].again, own[argument.node].loop = Port(own[result.node], result.number), name
            return _ports(body.results, own)
        results = _ports(node.inputs[:1], outer)
        for number, branch in enumerate(filter(None, branches(node))):
            part = ("then", "else")[number] if node.op in IF_OPS else f"case_{number}"
            own = self.graph(branch, f"{name}/{part}/", within, _given(branch.arguments, node.inputs[1:], outer))
            results += _ports(branch.results, own)
        return results


def _scoped(node: Node, scope: str, within: tuple[Node, ...]) -> str:
    """The nodes of a body repeat the name of their loop or branch, or its last part."""
    if not within:
        return node.name
    holder = within[-1].name
    return scope + node.name.removeprefix(f"{holder}/").removeprefix(f"{holder.rpartition('/')[2]}/")


def _ports(values: Sequence[Value], ops: Mapping[Node, DrawnOp]) -> list[Port]:
    """A damaged graph may name nodes that it lacks, or that depend on themselves. Those edges are left out."""
    return [Port(ops[value.node], value.number) for value in values if value.node in ops]


def _given(arguments: Sequence[Value], values: Sequence[Value], ops: Mapping[Node, DrawnOp]) -> dict[Value, Port]:
    pairs = zip(arguments, values, strict=True)
    return {argument: Port(ops[value.node], value.number) for argument, value in pairs if value.node in ops}


def list_ops(graph: Graph) -> list[DrawnOp]:
    """Each op comes after its inputs, and its `number` is its place in the list."""
    lister = _Lister()
    lister.graph(graph, "", (), {})
    return lister.ops


def _clipped(text: str) -> str:
    return text if len(text) <= _LONGEST_TEXT else text[: _LONGEST_TEXT - 1] + "…"


def _text(item: Any) -> str:
    if isinstance(item, (DType, Function)):
        return item.name
    if isinstance(item, ShapeAttr):
        return "unknown" if item.dims is None else shape_text(item.dims)
    if isinstance(item, Data):
        return f"{item.dtype.name} {shape_text(item.shape)}"
    if isinstance(item, tuple):
        return ", ".join(map(_text, item[:_MOST_ITEMS])) + ", …" * (len(item) > _MOST_ITEMS)
    if isinstance(item, float):
        return f"{item:.7g}"
    return "" if item is None else str(item)


def _attribute(op: DrawnOp, name: str, redactor: Redactor) -> str:
    try:
        small = small_constant(op.node) if name == "value" else None
        text = _text(op.node.attrs.get(name)) if small is None else str(small)
        return _clipped(redactor.text(text[:_LONGEST_PATH]))
    except Error:
        return "(damaged)"


def _attributes(op: DrawnOp, redactor: Redactor) -> dict[str, str]:
    # The attribute T is the dtype, which the outputs show.
    shown = (name for name in op.node.attrs if name != "T" and not name.startswith("_"))
    names = ["value"] if op.op == "Const" else sorted(shown)
    texts = {name: _attribute(op, name, redactor) for name in names} | {"device": _clipped(op.node.device)}
    return {name: text for name, text in texts.items() if text}


def port_row(port: Port) -> int | list[int]:
    """Most ports are an op's first output, which goes by the op's number alone."""
    return [port.op.number, port.number] if port.number else port.op.number


def op_rows(ops: list[DrawnOp], numbers: Mapping[str, int], redactor: Redactor) -> list[list[Any]]:
    """One row for each op, in the order that model.js unpacks."""
    return [
        [
            op.name,
            op.op,
            [port_row(port) for port in (*op.inputs, op.again) if port],
            [[value.dtype.name if value.dtype else 0, value.shape] for value in op.node.outputs],
            _attributes(op, redactor),
            op.hidden,
            numbers[op.key] if op.key else -1,
            op.mark,
            int(op.enclosed),
        ]
        for op in ops
    ]
