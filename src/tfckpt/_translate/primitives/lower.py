"""Lowering a TensorFlow graph, node by node, and the forms that its values take if they are not one tensor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from tfckpt._graph.graph import ARGUMENT, Graph, Node, Value, needed
from tfckpt._graph.ops.layers import ALONG_THE_LAST_AXIS
from tfckpt._graph.patterns import ADDS
from tfckpt._graph.shapes import inverse
from tfckpt._lazy import Array
from tfckpt._storage.tensors.dtypes import FLOAT32, FLOAT64, DType
from tfckpt._translate.primitives.builder import OpBuilder
from tfckpt._translate.primitives.operand import Operand, Size
from tfckpt._translate.primitives.table import Lowering, Untranslatable

#: What a lowering raises when a node's attributes and shapes do not fit together, as in a damaged file.
_MISFITS = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


class Complex(NamedTuple):
    """The primitives have no arithmetic on complex numbers, so the two parts are kept apart."""

    real: Operand
    imaginary: Operand


class LookupTable(NamedTuple):
    keys: Array
    values: Array


class Stacked(NamedTuple):
    """A tensor list whose items are the rows of one tensor."""

    rows: Operand


class Reserved(NamedTuple):
    """A tensor list that nothing has been written to."""

    length: Size
    dtype: DType
    #: With -1 for a size that is not known.
    item_sizes: list[Size] | None


class Items(NamedTuple):
    """A tensor list as a sequence. Only this form can hold items of different shapes, and it is the slowest."""

    sequence: Operand


TensorList: TypeAlias = Stacked | Reserved | Items
Lowered: TypeAlias = Operand | Complex | LookupTable | TensorList


def lower_graph(
    build: OpBuilder, graph: Graph, arguments: Sequence[Lowered | None], results: Sequence[Value] | None = None
) -> list[Any]:
    """Add what gives the graph's results, or these values, to the builder's graph.

    A node that cannot be lowered is noted in `build.refused`, and the work goes on, so that all are found at once.
    None stands for a value that could not be lowered.
    """
    wanted = graph.results if results is None else results
    lowered: dict[Value, Lowered | None] = dict(zip(graph.arguments, arguments, strict=True))
    outer, kept = build.source, needed(wanted)
    for node in graph.order:
        build.source = node
        if node.op != ARGUMENT and node in kept:
            outputs = _outputs(build, node, _in_the_layout_needed(node, [lowered[value] for value in node.inputs]))
            lowered.update(zip(node.outputs, outputs, strict=True))
        for value in node.outputs:
            if value in build.boundaries and isinstance(x := lowered.get(value), Operand):
                lowered[value] = _at_a_boundary(x.known(value.shape), build.boundaries[value])
    build.source = outer
    return [lowered[value] for value in wanted]


def _in_the_layout_needed(node: Node, inputs: list[Lowered | None]) -> list[Lowered | None]:
    """A sum that a layer needs with nothing owed turns its branch back, and leaves its shortcut as it is."""
    if node.op not in ADDS or not any(user.op in ALONG_THE_LAST_AXIS for user in node.users):
        return inputs
    terms = [x for x in inputs if isinstance(x, Operand) and x.data is None and x.shape == node.outputs[0].shape]
    return [x.plain() for x in terms] if len(terms) == 2 and any(x.order is None for x in terms) else inputs


def _at_a_boundary(x: Operand, has_channels_first: bool) -> Operand:
    order = [0, x.rank - 1, *range(1, x.rank - 1)] if has_channels_first else list(range(x.rank))
    turned = x.transposed(order)
    return x.build.node("_Boundary", [turned], [x.dtype])[0].known(turned.shape).transposed(inverse(order))


def _outputs(build: OpBuilder, node: Node, inputs: list[Lowered | None]) -> list[Lowered | None]:
    lowering = build.lowerings.get(node.op)
    if lowering is None:
        build.refused[node] = ""
    elif all(item is not None for item in inputs):
        try:
            return _named(build, node, _apply(build, lowering, node, inputs))
        except Untranslatable as reason:
            build.refused[node] = str(reason)
        except _MISFITS as error:
            if not build.refused:  # otherwise a stand-in may be to blame
                build.refused[node] = f"whose inputs and attributes do not fit together: {error}"
    return [_stand_in(build, value) for value in node.outputs]


def _stand_in(build: OpBuilder, value: Value) -> Lowered | None:
    dtype = value.dtype
    if dtype is None or dtype.kind == "opaque":
        return None
    part = dtype if dtype.kind != "complex" else FLOAT32 if dtype.itemsize == 8 else FLOAT64
    tensor = build.node("_Refused", [], [part], of=value)[0].known(value.shape)
    return Complex(tensor, tensor) if dtype.kind == "complex" else tensor


def _apply(build: OpBuilder, lowering: Lowering, node: Node, inputs: Sequence[Any]) -> list[Any]:
    def outputs(given: Sequence[Any]) -> list[Any]:
        result = lowering.rule(build, node, *given)
        return result if isinstance(result, list) else [result]

    if lowering.takes_anything or all(isinstance(item, Operand) for item in inputs):
        return outputs(inputs)
    if not all(isinstance(item, (Operand, Complex)) for item in inputs):
        raise Untranslatable("on a list or a table")
    if not lowering.linear:
        raise Untranslatable("on complex numbers")
    real, imaginary = (outputs([x[part] if isinstance(x, Complex) else x for x in inputs]) for part in (0, 1))
    triples = zip(real, imaginary, node.outputs, strict=True)
    return [Complex(a, b) if value.kind == "complex" and a is not None else a for a, b, value in triples]


def _named(build: OpBuilder, node: Node, outputs: list[Any]) -> list[Lowered | None]:
    """Note the outputs' shapes, and give the op that makes the first one the TensorFlow node's own name."""
    for value, output in zip(node.outputs, outputs, strict=False):
        for part in output if isinstance(output, Complex) else [output]:
            if isinstance(part, Operand):
                part.known(value.shape)
    for value in node.outputs[len(outputs) :]:
        if value.is_used:
            raise Untranslatable(f"whose output {value.number} is used")
    if outputs and isinstance(outputs[0], Operand):
        made, nodes = outputs[0].value.node, build.graph.nodes
        if made.attrs.get("_source") == node.name and made.op != "Const" and made.name == next(reversed(nodes)):
            del nodes[made.name]
            made.name = build.fresh_name(node.name)
            nodes[made.name] = made
    return [*outputs, *[None] * (len(node.outputs) - len(outputs))][: len(node.outputs)]
