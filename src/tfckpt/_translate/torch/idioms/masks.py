"""Masks, comparisons and casts."""

from __future__ import annotations

import math

from tfckpt._graph.graph import Node, Value
from tfckpt._graph.ops.layers import LAYER
from tfckpt._storage.tensors.data import InMemory
from tfckpt._storage.tensors.dtypes import BOOL
from tfckpt._translate.primitives.op_types import ELEMENTWISE, RANDOM
from tfckpt._translate.torch.idioms.extents import broadcast
from tfckpt._translate.torch.idioms.peephole import Peephole, idiom, integers, plain_number

#: How many ops back an idiom looks.
_FARTHEST = 6
_MASKING = -1e4


@idiom("Not")
def _twice_negated(graph: Peephole, node: Node, x: Value) -> Value | None:
    return x.node.inputs[0] if x.node.op == "Not" else None


@idiom("And Or")
def _said_already(graph: Peephole, node: Node, a: Value, b: Value) -> Value | None:
    for whole, part in ((a, b), (b, a)):
        is_neutral = part.shape == () and not part.node.stored and integers(part) == [node.op == "And"]
        if whole is part or is_neutral or (whole.node.op == node.op and part in whole.node.inputs):
            return whole
    return None


def _counted(count: Value) -> tuple[Value, dict[str, int]] | None:
    """For a count of true values along one axis: those values, and how they are reduced."""
    node = count.node
    axes = integers(node.inputs[1]) if node.op == "ReduceSum" and node.inputs[1:] else None
    if axes is None or len(axes) != 1:
        return None
    cast = node.inputs[0].node
    is_count = cast.op == "Cast" and cast.inputs[0].kind == "bool" and count.type_name in ("int32", "int64")
    return (cast.inputs[0], {"axis": axes[0], "keepdims": node.attrs["keepdims"]}) if is_count else None


@idiom("Equal")
def _all(graph: Peephole, node: Node, count: Value, zero: Value) -> Value | None:
    counted = _counted(count) if plain_number(zero) == 0 else None
    if counted is None or counted[0].node.op != "Not":
        return None
    return graph.instead("_All", counted[0].node.inputs[0], **counted[1])


@idiom("Cast")
def _any(graph: Peephole, node: Node, count: Value) -> Value | None:
    counted = _counted(count) if node.outputs[0].kind == "bool" else None
    return graph.instead("_Any", counted[0], **counted[1]) if counted else None


@idiom("_All _Any")
def _of_a_stack(graph: Peephole, node: Node, x: Value) -> Value | None:
    """Keras joins the masks of a layer's inputs this way."""
    axis = node.attrs["axis"]
    if x.node.op != "Concat" or x.node.attrs["axis"] != axis or node.attrs["keepdims"]:
        return None
    if any(part.node.op != "Unsqueeze" or integers(part.node.inputs[1]) != [axis] for part in x.node.inputs):
        return None
    joined, *others = dict.fromkeys(part.node.inputs[0] for part in x.node.inputs)
    for other in others:
        joined = graph.instead("And" if node.op == "_All" else "Or", joined, other)
    return joined


@idiom("Where")
def _as_numbers(graph: Peephole, node: Node, test: Value, a: Value, b: Value) -> Value | None:
    """A choice between 1 and 0, or between 0 and the very low number that masks a score."""
    chosen, otherwise = plain_number(a), plain_number(b)
    if (chosen, otherwise) == (1, 0):
        return graph.instead("Cast", test, to=a.dtype)
    if a.kind != "float" or chosen != 0 or otherwise is None or not -math.inf < otherwise <= _MASKING:
        return None
    return graph.instead("Mul", graph.instead("Cast", graph.add("Not", [test], BOOL, test.shape), to=a.dtype), b)


def _counting_down(value: Value) -> Value | None:
    """The number of rows, if it is the column 0, 1, 2 and so on."""
    is_column = value.node.op == "Unsqueeze" and integers(value.node.inputs[1]) == [1]
    return _counting(value.node.inputs[0]) if is_column else None


def _counting(value: Value) -> Value | None:
    if value.node.op != "Range" or [integers(bound) for bound in value.node.inputs[::2]] != [[0], [1]]:
        return None
    return value.node.inputs[1]


@idiom("GreaterOrEqual")
def _causal(graph: Peephole, node: Node, x: Value, zero: Value) -> Value | None:
    """Keras compares the positions of the queries with those of the keys."""
    steps = x.node.inputs[0] if x.node.op == "Unsqueeze" else x
    if steps.node.op != "Sub" or plain_number(zero) != 0:
        return None
    rows, columns = _counting_down(steps.node.inputs[0]), _counting(steps.node.inputs[1])
    if rows is None or columns is None:
        return None
    triangle = graph.shared("_Triangle", [rows, columns], BOOL)
    return triangle if steps is x else graph.instead("Unsqueeze", triangle, x.node.inputs[1])


@idiom("Mul")
def _full(graph: Peephole, node: Node, ones: Value, factor: Value) -> Value | None:
    if ones.node.op != "ConstantOfShape" or not _is_ones(ones) or plain_number(factor) is None:
        return None
    filling = InMemory(factor.node.attrs["value"].load().reshape(1))
    return graph.instead("ConstantOfShape", *ones.node.inputs, value=filling)


@idiom("Expand")
def _to_its_own_shape(graph: Peephole, node: Node, x: Value, sizes: Value) -> Value | None:
    shape = graph.extents.of(x)
    return x if shape is not None and graph.extents.elements(sizes) == shape else None


def _repeated(graph: Peephole, value: Value) -> Value | None:
    """What the value only repeats."""
    if value.node.op == "Expand":
        return value.node.inputs[0]
    return (
        graph.constant(value.node.attrs["value"].load()[0], value.dtype) if value.node.op == "ConstantOfShape" else None
    )


@idiom("Add And Div Mul Or Sub Where")
def _left_to_broadcast(graph: Peephole, node: Node, *inputs: Value) -> Value | None:
    """An operand need not be repeated to the shape that the others give the result anyway."""
    wanted, shapes = graph.extents.of(node.outputs[0]), [graph.extents.of(value) for value in inputs]
    for slot, value in enumerate(inputs):
        others = [shape for shape in shapes[:slot] + shapes[slot + 1 :] if shape]
        if wanted and others and broadcast(others) == wanted and (smaller := _repeated(graph, value)):
            return graph.instead(node.op, *inputs[:slot], smaller, *inputs[slot + 1 :], **node.attrs)
    return None


@idiom("Equal")
def _equal_sizes(graph: Peephole, node: Node, a: Value, b: Value) -> Value | None:
    sizes = graph.extents.elements(a) if a.shape == b.shape == () else None
    return graph.constant(True, BOOL) if sizes and sizes[0] and sizes == graph.extents.elements(b) else None


@idiom("Not")
def _opposite_constant(graph: Peephole, node: Node, x: Value) -> Value | None:
    truth = integers(x) if x.shape == () and not x.node.stored else None
    return graph.constant(not truth[0], BOOL) if truth else None


@idiom("_Checked")
def _cannot_fail(graph: Peephole, node: Node, x: Value, wrong: Value) -> Value | None:
    truths = None if wrong.node.stored else integers(wrong)
    is_repeated = (node.graph, wrong) in graph.checked
    graph.checked.add((node.graph, wrong))
    return x if is_repeated or (truths is not None and not any(truths)) else None


@idiom("Cast")
def _one_cast(graph: Peephole, node: Node, x: Value) -> Value | None:
    """A bool is the same in any type, and so is an int32 in an int64."""
    source, to = x.node.inputs[0] if x.node.op == "Cast" else None, node.attrs["to"]
    if source is None or not (source.kind == "bool" or (source.type_name, x.type_name) == ("int32", "int64")):
        return None
    return source if source.dtype == to else graph.instead("Cast", source, to=to)


def _is_ones(value: Value) -> bool:
    node = value.node
    if node.op != "ConstantOfShape" and (node.op != "Const" or node.stored or node.attrs["value"].size > 1 << 16):
        return False
    return bool(node.attrs["value"].size and (node.attrs["value"].load() == 1).all())


def _unspread(graph: Peephole, mask: Value, depth: int) -> Value | None:
    """The mask without a product with ones that only repeats it, if it has one."""
    node, shapes = mask.node, [graph.extents.of(value) for value in mask.node.inputs]
    if not depth or None in shapes:
        return None
    if node.op == "Mul":
        for ones, rest in (node.inputs, node.inputs[::-1]):
            if _is_ones(ones) and len(rest.shape or ()) == len(mask.shape or ()):
                return rest
    tensors = [value for value in node.inputs if value.shape != ()] if node.op != "Unsqueeze" else node.inputs[:1]
    if len(tensors) != 1 or not (node.op == "Unsqueeze" or node.op in ELEMENTWISE - RANDOM):
        return None
    if (smaller := _unspread(graph, tensors[0], depth - 1)) is None:
        return None
    inputs = [smaller if value is tensors[0] else value for value in node.inputs]
    return graph.shared(node.op, inputs, mask.dtype, **node.attrs)


@idiom("_Attention")
def _mask_that_broadcasts(graph: Peephole, node: Node, query: Value, key: Value, *rest: Value) -> Value | None:
    """BERT repeats its mask for each query, which the attention does by itself."""
    shapes = [graph.extents.of(value) for value in (query, key, *rest[1:])]
    if len(shapes) != 3 or not (shapes[0] and shapes[1] and shapes[2]):
        return None
    scores = [*shapes[0][:-1], shapes[1][-2]]
    if len(broadcast([scores, shapes[2]])) != len(scores) or not (mask := _unspread(graph, rest[1], _FARTHEST)):
        return None
    return graph.instead("_Attention", query, key, rest[0], mask, **node.attrs)


@idiom("NonZero")
def _a_row_for_each(graph: Peephole, node: Node, x: Value) -> Value | None:
    """ONNX gives a column for each element that is true. TensorFlow and PyTorch give a row."""
    if not x.shape:
        return None
    return graph.instead(
        "Transpose", graph.add("_Places", [x], node.outputs[0].dtype, (None, len(x.shape))), perm=(1, 0)
    )


@idiom("Gather")
def _by_a_mask(graph: Peephole, node: Node, x: Value, indices: Value) -> Value | None:
    """`x[mask]`, for `tf.boolean_mask`."""
    places = indices.node.inputs[0].node if indices.node.op == "Squeeze" and len(indices.shape or ()) == 1 else None
    if places is None or places.op != "_Places" or places.inputs[0].kind != "bool" or LAYER in node.attrs:
        return None
    shape, axis = graph.extents.of(x), node.attrs.get("axis", 0)
    fits = shape and graph.extents.of(places.inputs[0]) == [shape[axis]]
    return graph.instead("_Selected", x, places.inputs[0], axis=axis) if fits else None
