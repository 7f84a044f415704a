"""Arithmetic that PyTorch has a function for."""

from __future__ import annotations

import math

from tfckpt._graph.graph import Node, Value
from tfckpt._graph.patterns import Match, Matcher, Name, Pattern, op
from tfckpt._storage.tensors.data import Reshaped
from tfckpt._storage.tensors.dtypes import BOOL
from tfckpt._storage.tensors.transposed import Transposed
from tfckpt._translate.torch.idioms.extents import ONE, product
from tfckpt._translate.torch.idioms.peephole import Peephole, idiom, integers, plain_number
from tfckpt._translate.torch.idioms.views import as_it_was, keeps_order

_MATCHER = Matcher(through=lambda value: value, number=plain_number)
_X, _Y, _SLOPE, _NUMBER = Name(), Name(), Name(), Name()


def _either_way(name: str, a: Pattern | float, b: Pattern | float) -> Pattern:
    return op(name, a, b) | op(name, b, a)


_RAMP = op("Clip", _X + 3, 0, 6)
_FUNCTIONS = {
    "Silu": _X * op("Sigmoid", _X),
    "Mish": _X * op("Tanh", op("Softplus", _X)),
    "Hardswish": _X * op("Hardsigmoid", _X),
    "Hardsigmoid": (_RAMP / 6) | (_RAMP * (1 / 6)) | op("Clip", (_X / 6 + 0.5) | (_X * (1 / 6) + 0.5), 0, 1),
    "Rsqrt": op("Reciprocal", op("Sqrt", _X)),
}
_GATED = (_Y * _RAMP / 6) | (_Y * _RAMP * (1 / 6))
_ABOVE, _BELOW = op("Relu", _X) | _either_way("Max", _X, 0), op("Relu", op("Neg", _X))
_PRELU = (
    (_ABOVE - _SLOPE * _BELOW)
    | (_ABOVE + _SLOPE * (op("Neg", _BELOW) | _either_way("Min", _X, 0)))
    | (_ABOVE + _SLOPE * (_X - op("Abs", _X)) * 0.5)
)
_LEAKY = _either_way("Max", _X, _X * _NUMBER)
_CURVE, _SUM = Name(op("Elu", _X)), Name(op("ReduceSum", op("Square", _X)))
_ELU = op("Where", op("Greater", _X, 0), _CURVE, _CURVE * _NUMBER)
_UNIT_LENGTH = _X / op("Sqrt", op("Max", _SUM, _NUMBER))


def _found(pattern: Pattern, node: Node) -> Match | None:
    tests = {_NUMBER: lambda value: plain_number(value) is not None}
    return _MATCHER.match(pattern, node.outputs[0], tests) if node.outputs[0].kind == "float" else None


@idiom("Mul Div Clip Reciprocal")
def _function(graph: Peephole, node: Node, *_: Value) -> Value | None:
    for name, formula in _FUNCTIONS.items():
        if found := _found(formula, node):
            return graph.instead(name, found[_X])
    if found := _found(_GATED, node):
        x = found[_X]
        return graph.instead("Mul", found[_Y], graph.add("Hardsigmoid", [x], x.dtype, x.shape))
    return None


@idiom("Max")
def _leaky_relu(graph: Peephole, node: Node, *_: Value) -> Value | None:
    found = _found(_LEAKY, node)
    slope = found and plain_number(found[_NUMBER])
    return graph.instead("LeakyRelu", found[_X], alpha=slope) if found and slope and 0 < slope < 1 else None


@idiom("Where")
def _elu(graph: Peephole, node: Node, *_: Value) -> Value | None:
    found = _found(_ELU, node)
    if not found or "alpha" in found[_CURVE].node.attrs:
        return None
    return graph.instead("Elu", found[_X], alpha=plain_number(found[_NUMBER]))


@idiom("Unsqueeze Transpose")
def _negated_last(graph: Peephole, node: Node, x: Value, *axes: Value) -> Value | None:
    """Keras negates a PReLU's slopes before they are laid out."""
    if not graph.is_only_use_of(x, "Neg") or x.node.inputs[0].node.op not in ("Const", "Unsqueeze"):
        return None
    return graph.instead("Neg", graph.instead(node.op, *x.node.inputs, *axes, **node.attrs))


def _as_vector(graph: Peephole, slopes: Value) -> Value:
    """For a tensor with one axis that is longer than 1."""
    while keeps_order(graph, slopes):
        slopes = slopes.node.inputs[0]
    data = slopes.node.attrs.get("value") if slopes.node.op == "Const" else None
    while isinstance(data, (Reshaped, Transposed)) and len(data.shape) != 1:
        data = data.source
    if data is not None and len(data.shape) == 1:
        vector = graph.add("Const", [], slopes.dtype, data.shape, **{**slopes.node.attrs, "value": data})
        vector.node.stored = slopes.node.stored
        return vector
    rank = len(slopes.shape or ())
    return slopes if rank < 2 else graph.add("_Flatten", [slopes], slopes.dtype, None, first=0, last=rank - 1)


@idiom("Add Sub")
def _prelu(graph: Peephole, node: Node, *_: Value) -> Value | None:
    if not (found := _found(_PRELU, node)):
        return None
    x, slopes = found[_X], found[_SLOPE]
    if (slope := plain_number(slopes)) is not None:
        return graph.instead("LeakyRelu", x, alpha=slope)
    shape, own = graph.extents.of(x), graph.extents.of(slopes)
    if shape and own and 1 < len(shape) >= len(own):
        own = [ONE] * (len(shape) - len(own)) + own
        if product(own) == own[1] and own[1] in (ONE, shape[1]):
            return graph.instead("Prelu", x, _as_vector(graph, slopes))
    is_positive = graph.add("Greater", [x, graph.constant(0, x.dtype)], BOOL, x.shape)
    return graph.instead("Where", is_positive, x, graph.instead("Mul", slopes, x))


@idiom("Mul Div")
def _normalize(graph: Peephole, node: Node, *_: Value) -> Value | None:
    if not (found := _found(_UNIT_LENGTH, node)):
        return None
    total, least = found[_SUM].node, plain_number(found[_NUMBER]) or 0
    axes = integers(total.inputs[1]) if total.inputs[1:] and total.attrs["keepdims"] else None
    if not axes or len(axes) > 1 or not 0 < least < math.inf:
        return None
    return graph.instead("_Normalize", found[_X], axis=axes[0], epsilon=float(f"{math.sqrt(least):.7g}"))


@idiom("Hypot")
def _magnitudes(graph: Peephole, node: Node, real: Value, imaginary: Value) -> Value | None:
    """Of a spectrum. The primitive takes a matrix of signals, and gives the two parts along a last axis."""
    parts, wanted = (real.node, imaginary.node), graph.extents.of(node.outputs[0])
    if not wanted or any(part.op != "Gather" or part.attrs["axis"] not in (-1, len(wanted)) for part in parts):
        return None
    pairs = parts[0].inputs[0]
    if [integers(part.inputs[1]) for part in parts] != [[0], [1]] or parts[1].inputs[0] is not pairs:
        return None
    while keeps_order(graph, pairs) or (pairs.node.op == "Cast" and pairs.node.inputs[0].dtype == pairs.dtype):
        pairs = pairs.node.inputs[0]
    if pairs.node.op != "DFT" or not pairs.node.attrs["onesided"] or pairs.node.inputs[0].node.op != "_Widened":
        return None
    matrix = pairs.node.inputs[0].node.inputs[0]
    length = (graph.extents.of(matrix) or [ONE, ONE])[-2]
    signal = as_it_was(graph, matrix, [*wanted[:-1], length])
    fits = length.number is not None and wanted[-1].number == length.number // 2 + 1
    return graph.instead("_Magnitudes", signal) if signal and fits else None


@idiom("Max Min")
def _clamp(graph: Peephole, node: Node, x: Value, *outer: Value) -> Value | None:
    other = "Min" if node.op == "Max" else "Max"
    if not graph.is_only_use_of(x, other) or len(outer) != 1 or len(x.node.inputs) != 2 or x.kind != "float":
        return None
    source, inner = x.node.inputs
    low, high = (outer[0], inner) if node.op == "Max" else (inner, outer[0])
    least, most = plain_number(low), plain_number(high)
    return (
        graph.instead("Clip", source, low, high) if least is not None and most is not None and least <= most else None
    )


@idiom("Add")
def _subtraction(graph: Peephole, node: Node, x: Value, y: Value) -> Value | None:
    if x.kind != "float":
        return None
    if (number := plain_number(y)) is not None and number < 0 and y.type_name == "float32":
        return graph.instead("Sub", x, graph.constant(-number, y.dtype))
    return graph.instead("Sub", x, y.node.inputs[0]) if graph.is_only_use_of(y, "Neg") else None


@idiom("Mul Div Pow")
def _by_one(graph: Peephole, node: Node, x: Value, y: Value) -> Value | None:
    if node.op == "Mul" and plain_number(x) == 1:
        return y
    if node.op == "Pow" and plain_number(y) == 2 and x.kind == "float":
        return graph.instead("Mul", x, x)
    return x if plain_number(y) == 1 else None


@idiom("Dropout")
def _at_a_given_rate(graph: Peephole, node: Node, x: Value, rate: Value, *always_on: Value) -> Value | None:
    """`F.dropout` takes a plain number, which torch.export cannot get from a tensor."""
    return graph.instead("_Drop", x, rate) if rate.node.op != "Const" and "_axes" not in node.attrs else None


@idiom("Dropout")
def _of_whole_axes(graph: Peephole, node: Node, x: Value, *rest: Value) -> Value | None:
    """PyTorch has layers that drop elements or channels. Any other noise, such as stochastic depth, is a factor."""
    attrs, rank = dict(node.attrs), len(x.shape or ())
    varying = attrs.pop("_axes", None)
    if varying is None or not rank or (varying == (0, 1) and 3 <= rank <= 5):
        return None
    order = x.node.attrs["perm"] if x.node.op == "Transpose" else range(rank)
    source, axes = x.node.inputs[0] if x.node.op == "Transpose" else x, tuple(sorted(order[axis] for axis in varying))
    shape = tuple(size if axis in axes else 1 for axis, size in enumerate(source.shape or (None,) * rank))
    noise = graph.add(
        "Dropout", [graph.add("_Ones", [source], x.dtype, shape, axes=axes), *rest], x.dtype, shape, **attrs
    )
    dropped = graph.add("Mul", [source, noise], x.dtype, source.shape)
    return dropped if source is x else graph.instead("Transpose", dropped, perm=order)


@idiom("_Attention")
def _scaled_inside(graph: Peephole, node: Node, query: Value, *rest: Value) -> Value | None:
    """Keras scales the queries first, which costs a copy of them."""
    turn = query.node if graph.is_only_use_of(query, "Transpose") else None
    scaled = turn.inputs[0] if turn else query
    if not graph.is_only_use_of(scaled, "Mul") or not (factor := plain_number(scaled.node.inputs[1])) or factor < 0:
        return None
    source = scaled.node.inputs[0]
    source = graph.add("Transpose", [source], query.dtype, query.shape, **turn.attrs) if turn else source
    return graph.instead("_Attention", source, *rest, **{**node.attrs, "scale": node.attrs["scale"] * factor})
