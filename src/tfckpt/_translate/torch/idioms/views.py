"""Reshapes, transpositions and slices, said with the tensor at hand and in as few steps as can be."""

from __future__ import annotations

from collections.abc import Sequence

from tfckpt._graph.graph import Node, Value
from tfckpt._lazy import np
from tfckpt._translate.primitives.op_types import ELEMENTWISE
from tfckpt._translate.primitives.operand import TO_THE_END
from tfckpt._translate.torch.idioms.extents import ONE, REST, Extent
from tfckpt._translate.torch.idioms.peephole import Peephole, idiom, integers

_KEEP_ORDER = ("Reshape", "Squeeze", "Unsqueeze", "_Flatten", "_Unflatten")
VIEWS = (*_KEEP_ORDER, "Transpose")
_FUNCTIONS = ("Cast", "Hardsigmoid", "Not", "Relu", "Sigmoid", "Tanh")
#: How many ops back an idiom looks.
_FARTHEST = 8


def keeps_order(graph: Peephole, value: Value) -> bool:
    """Whether it has its input's elements in the same order. A transposition may move only axes of size 1."""
    node = value.node
    if node.op != "Transpose" or (shape := graph.extents.of(node.inputs[0])) is None:
        return node.op in _KEEP_ORDER
    moved = [axis for axis in node.attrs["perm"] if shape[axis] != ONE]
    return moved == sorted(moved)


def _with_ones(graph: Peephole, x: Value, wanted: Sequence[Extent]) -> Value | None:
    """`x` in this shape, if it is enough to add axes of size 1, or enough to remove some."""
    shape = graph.extents.of(x)
    if shape is None or shape == wanted:
        return None if shape is None else x
    longer, shorter = sorted((shape, wanted), key=len, reverse=True)
    places: list[int] = []
    for axis, size in enumerate(longer):
        if [size] != list(shorter[axis - len(places) :][:1]):
            places.append(axis)
    if len(places) != len(longer) - len(shorter) or any(longer[axis] != ONE for axis in places):
        return None
    return graph.instead("Squeeze" if longer is shape else "Unsqueeze", x, graph.constant(places))


@idiom(" ".join(VIEWS))
def _there_and_back(graph: Peephole, node: Node, x: Value, *_: Value) -> Value | None:
    """Of several steps that only reshape, the farthest tensor that one step or none leads from."""
    wanted, sources = graph.extents.of(node.outputs[0]), [node.outputs[0]]
    while len(sources) < _FARTHEST and keeps_order(graph, sources[-1]):
        sources.append(sources[-1].node.inputs[0])
    for steps, source in reversed(list(enumerate(sources))):
        is_same = steps > 0 and graph.extents.of(source) == wanted
        if wanted is not None and (steps > 1 or is_same) and (found := _with_ones(graph, source, wanted)):
            return found
    return None


@idiom("Transpose")
def _one_transposition(graph: Peephole, node: Node, x: Value) -> Value | None:
    if x.node.op != "Transpose":
        return None
    order = tuple(x.node.attrs["perm"][axis] for axis in node.attrs["perm"])
    return x.node.inputs[0] if list(order) == sorted(order) else graph.instead("Transpose", *x.node.inputs, perm=order)


@idiom("Transpose")
def _before_the_function(graph: Peephole, node: Node, x: Value) -> Value | None:
    """Of a function of a view, so that the two views can be joined."""
    function = x.node
    if not graph.is_only_use_of(x, *_FUNCTIONS) or not graph.is_only_use_of(function.inputs[0], *VIEWS):
        return None
    source = function.inputs[0]
    turned = graph.add("Transpose", [source], source.dtype, node.outputs[0].shape, **node.attrs)
    return graph.instead(function.op, turned, **function.attrs)


def _takes_rows(node: Node) -> bool:
    """Whether it works on each row of its first input's last axis by itself, whatever the other axes are."""
    if node.op in ("Softmax", "LogSoftmax", "LayerNormalization"):
        return node.attrs["axis"] in (-1, len(node.inputs[0].shape or ()) - 1)
    if node.op == "MatMul":
        return len(node.inputs[1].shape or ()) == 2
    others_are_rows = all(value.shape is not None and len(value.shape) < 2 for value in node.inputs[1:])
    return node.op == "_Linear" or (node.op in ELEMENTWISE and others_are_rows and "_axes" not in node.attrs)


def as_it_was(graph: Peephole, x: Value, shape: list[Extent]) -> Value | None:
    """The tensor of this shape that `x` is a reshape of. It may have lacked a last axis of size 1."""
    for _ in range(_FARTHEST):
        if not keeps_order(graph, x):
            break
        x = x.node.inputs[0]
        if (own := graph.extents.of(x)) == shape:
            return x
        if own is not None and [*own, ONE] == shape:
            return graph.add("Unsqueeze", [x, graph.constant([len(own)])], x.dtype, None)
    return None


@idiom("Cast")
def _cast_first(graph: Peephole, node: Node, x: Value) -> Value | None:
    """Then the reshape lies next to what may go on with it, or undo it."""
    if not graph.is_only_use_of(x, "_Flatten", "Unsqueeze") or x.shape == (1,):
        return None
    source, *axes = x.node.inputs
    cast = graph.add("Cast", [source], node.attrs["to"], source.shape, **node.attrs)
    return graph.instead(x.node.op, cast, *axes, **x.node.attrs)


@idiom("Add And Div Mul Or Sub")
def _no_leading_axis(graph: Peephole, node: Node, *inputs: Value) -> Value | None:
    """Broadcasting adds it."""
    for slot, value in enumerate(inputs):
        is_added = value.node.op == "Unsqueeze" and integers(value.node.inputs[1]) == [0]
        if is_added and 1 < len(value.shape or ()) <= len(inputs[1 - slot].shape or ()):
            return graph.instead(node.op, *inputs[:slot], value.node.inputs[0], *inputs[slot + 1 :], **node.attrs)
    return None


@idiom("Reshape")
def _rows_in_place(graph: Peephole, node: Node, x: Value, _: Value) -> Value | None:
    """TensorFlow often makes a matrix for a dense layer or a softmax, and then restores the shape."""
    steps: list[Node] = []
    while len(steps) < _FARTHEST and graph.is_only_use_of(x, x.node.op) and x.node.inputs and _takes_rows(x.node):
        steps.insert(0, x.node)
        x = x.node.inputs[0]
    wanted, matrix = graph.extents.of(node.outputs[0]), graph.extents.of(x)
    last = graph.extents.of(steps[-1].outputs[0]) if steps else None
    if not (wanted and matrix and last) or last[-1] != wanted[-1] or len(matrix) < 2:
        return None
    if (source := as_it_was(graph, x, [*wanted[:-1], matrix[-1]])) is None:
        return None
    for step in steps:
        attrs, result = {**step.attrs, **({"axis": -1} if "axis" in step.attrs else {})}, step.outputs[0]
        sizes = (*(source.shape or ())[:-1], (result.shape or (None,))[-1])
        source = graph.add(step.op, [source, *step.inputs[1:]], result.dtype, sizes, **attrs)
    return source


@idiom("Reshape")
def _looked_up_in_place(graph: Peephole, node: Node, x: Value, _: Value) -> Value | None:
    """The same for the ids of an embedding."""
    if not graph.is_only_use_of(x, "Gather") or x.node.attrs.get("axis", 0):
        return None
    table, ids = x.node.inputs
    is_checked = ids.node.op == "_Indices"
    flat = ids.node.inputs[0] if is_checked else ids
    shape, row = graph.extents.of(flat.node.inputs[0]) if flat.node.op in _KEEP_ORDER else None, graph.extents.of(table)
    if not (shape and row) or graph.extents.of(node.outputs[0]) != [*shape, *row[1:]]:
        return None
    ids = flat.node.inputs[0]
    ids = graph.add("_Indices", [ids], ids.dtype, ids.shape) if is_checked else ids
    return graph.instead("Gather", table, ids, **x.node.attrs)


def _common(first: Sequence[object], second: Sequence[object]) -> int:
    pairs = list(zip(first, second, strict=False))
    return next((count for count, (a, b) in enumerate(pairs) if a != b), len(pairs))


@idiom("Reshape")
def _flatten_or_unflatten(graph: Peephole, node: Node, x: Value, _: Value) -> Value | None:
    """These name only the axes that change, so they need no sizes from other tensors."""
    shape, wanted = graph.extents.of(x), graph.extents.target(node)
    if not shape or not wanted or Extent(0) in shape or x.type_name is None:
        return None
    most = min(len(shape), len(wanted)) - 1
    front = min(_common(shape, wanted), most)
    back = min(_common(shape[::-1], wanted[::-1]), most - front)
    old, new = shape[front : len(shape) - back], wanted[front : len(wanted) - back]
    if len(new) == 1 and len(old) > 1 and new[0] is not None:
        return graph.instead("_Flatten", x, first=front, last=front + len(old) - 1)
    if len(old) > 1 or front == 0 or None in new:  # a fixed first size may be a batch, which `reshape` leaves free
        return None
    sizes = [-1 if size is None or size.number is None else size.number for size in new]
    if REST not in new and (added := _with_ones(graph, x, [size for size in wanted if size])):
        return added
    if x.node.op == "_Linear" and len(shape) == 3 and len(sizes) == 2 and min(sizes) > 0:
        sizes[1] = -1  # heads
    is_clear = sizes.count(-1) < 2 and 0 not in sizes
    return graph.instead("_Unflatten", x, axis=front, sizes=tuple(sizes)) if is_clear else None


@idiom("Squeeze")
def _reduced_away(graph: Peephole, node: Node, x: Value, axes: Value | None = None) -> Value | None:
    places, rank = axes and integers(axes), len(x.shape or ())
    if axes is None or not places or not rank:
        return None
    if graph.is_only_use_of(x, "GlobalAveragePool") and places == list(range(2, rank)):
        return graph.instead("ReduceMean", x.node.inputs[0], axes, keepdims=0)
    is_reduced = graph.is_only_use_of(x, "ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum")
    if is_reduced and x.node.inputs[1:] and integers(x.node.inputs[1]) == places and x.node.attrs["keepdims"]:
        return graph.instead(x.node.op, *x.node.inputs, keepdims=0)
    return None


@idiom("Unsqueeze")
def _kept_by_the_reduction(graph: Peephole, node: Node, x: Value, axes: Value) -> Value | None:
    if not graph.is_only_use_of(x, "ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum") or x.node.attrs["keepdims"]:
        return None
    places = integers(axes)
    is_same = places and x.node.inputs[1:] and integers(x.node.inputs[1]) == places
    return graph.instead(x.node.op, *x.node.inputs, keepdims=1) if is_same else None


def _cuts(node: Node) -> dict[int, int | slice] | None:
    """A Slice's bounds by axis, if they are constants and go forwards."""
    bounds = [integers(value) for value in node.inputs[1:]]
    if len(bounds) != 3 or None in bounds or not node.inputs[0].shape:
        return None
    rank, cuts = len(node.inputs[0].shape), zip(*(each or () for each in bounds), strict=True)
    return {axis % rank: slice(start or None, None if stop == TO_THE_END else stop) for start, stop, axis in cuts}


@idiom("Squeeze")
def _one_of_a_slice(graph: Peephole, node: Node, x: Value, axes: Value | None = None) -> Value | None:
    """`x[:, 0]` for `x[:, :1].squeeze(1)`."""
    items, places = _cuts(x.node) if graph.is_only_use_of(x, "Slice") else None, axes and integers(axes)
    if items is None or not places:
        return None
    for axis in places:
        cut = items.get(axis)
        if not isinstance(cut, slice) or (cut.stop or 0) - (cut.start or 0) != 1 or cut.stop == 0:
            return None
        items[axis] = cut.start or 0
    return graph.instead("_Index", x.node.inputs[0], items=items)


@idiom("Gather")
def _one_subscript(graph: Peephole, node: Node, x: Value, index: Value) -> Value | None:
    items, axis = _cuts(x.node) if graph.is_only_use_of(x, "Slice") else None, node.attrs.get("axis", 0)
    if items is None or index.shape != () or (places := integers(index)) is None or axis < 0 or axis in items:
        return None
    return graph.instead("_Index", x.node.inputs[0], items={**items, axis: places[0]})


@idiom("Concat")
def _axis_from_the_front(graph: Peephole, node: Node, *parts: Value) -> Value | None:
    """As that of an Unsqueeze is, so that the two are seen to be a stack."""
    rank, axis = len(node.outputs[0].shape or ()), node.attrs["axis"]
    is_stack = axis < 0 < rank and all(part.node.op == "Unsqueeze" for part in parts)
    return graph.instead("Concat", *parts, axis=rank + axis) if is_stack else None


@idiom("Const")
def _counting(graph: Peephole, node: Node) -> Value | None:
    """0, 1, 2 and so on, which a lowering made up, is no tensor to store."""
    shape, dtype = node.outputs[0].shape or (), node.outputs[0].dtype
    is_long = len(shape) == 1 and (shape[0] or 0) > 8
    if not is_long or node.outputs[0].kind != "int" or node.stored or "_name" in node.attrs:
        return None
    if not np.array_equal(node.attrs["value"].load(), np.arange(shape[0] or 0)):
        return None
    return graph.instead("Range", *(graph.constant(bound, dtype) for bound in (0, shape[0], 1)))
