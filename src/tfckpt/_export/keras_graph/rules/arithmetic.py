"""Elementwise primitives, reductions and products."""

from __future__ import annotations

from functools import reduce
from typing import Any

from tfckpt._export.keras.ops.arithmetic import in_lower_case
from tfckpt._export.keras_graph import arrays, rulers
from tfckpt._export.keras_graph.arrays import are_constant, as_array, elementwise
from tfckpt._export.keras_graph.rules.activations import SWISHES, activation_name, swish_of
from tfckpt._export.keras_graph.sizes import is_natural
from tfckpt._export.keras_graph.walk import GraphWalk, writes
from tfckpt._export.keras_graph.workbench import (
    MOST_FOLDED,
    Item,
    NewTensor,
    as_typed,
    broadcast_shape,
    in_working_type,
    type_of,
    working_type,
)
from tfckpt._graph.graph import Node
from tfckpt._layers.recognise.linear import spelled_out
from tfckpt._lazy import np
from tfckpt._translate.primitives.table import Untranslatable

_SAME_NAME = "Ceil Cos Cosh Erf Exp Expm1 Floor Log Log1p Reciprocal Round Sign Sin Sinh Sqrt Tan Where"
_CLASSES = {
    **{op: op for op in _SAME_NAME.split()},
    **{f"A{curve}": f"Arc{curve}" for curve in ("cos", "cosh", "sin", "sinh", "tan", "tanh", "tan2")},
    **{op: f"Logical{op}" for op in ("And", "Or", "Not", "Xor")},
    "Abs": "Absolute",
    "IsInf": "Isinf",
    "IsNaN": "Isnan",
    "Neg": "Negative",
    "Sub": "Subtract",
}
_COMPARISONS = {op: op.replace("Or", "") for op in ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")}


def _has_sizes(*items: Item) -> bool:
    return all(isinstance(x, np.ndarray) for x in items) and not are_constant(*items)


def _on_sizes(function: Any, a: Any, b: Any) -> Item | None:
    """The function of each pair of sizes, unless it gives None for one."""
    if not _has_sizes(a, b):
        return None
    results = np.asarray(np.frompyfunc(function, 2, 1)(a.astype(object), b.astype(object)), object)
    return None if any(result is None for result in results.flat) else np.array(results.tolist())


@writes(" ".join(_CLASSES))
def _renamed(walk: GraphWalk, node: Node, *inputs: Any) -> Item:
    if node.op == "Where" and are_constant(inputs[0]) and _has_sizes(*inputs):
        return as_array(np.where(*inputs))
    if node.op in ("And", "Or"):  # a loop's limit may decide its test
        for known, other in (inputs, inputs[::-1]):
            if are_constant(known) and not known.ndim and not other.ndim:
                return arrays.cast(walk, other if bool(known) == (node.op == "And") else known, np.bool_)
    is_integer = type_of(inputs[0]).kind in "iu"
    if is_integer and node.op in ("Ceil", "Floor", "Round"):
        return arrays.cast(walk, inputs[0], type_of(inputs[0]))
    if is_integer and node.op == "Reciprocal":
        raise Untranslatable("on integers")
    return elementwise(walk, _CLASSES[node.op], *inputs)


@writes(" ".join(_COMPARISONS))
def _compare(walk: GraphWalk, node: Node, a: Item, b: Item) -> Item:
    def decided(a: Any, b: Any) -> bool | None:
        signs = [-1] * (not is_natural(a - b)) + [1] * (not is_natural(b - a))
        signs += [0] * (not is_natural(a - b - 1) and not is_natural(b - a - 1))
        answers = {bool(elementwise(walk, _COMPARISONS[node.op], sign, 0)) for sign in signs}
        return answers.pop() if len(answers) == 1 else None

    known = _on_sizes(decided, a, b)
    return elementwise(walk, _COMPARISONS[node.op], a, b) if known is None else known


@writes("Add Mul")
def _merge(walk: GraphWalk, node: Node, a: Item, b: Item) -> Item:
    kind = "Add" if node.op == "Add" else "Multiply"
    if a is b and node.op == "Mul" and isinstance(a, NewTensor):
        return walk.op("Square", a)
    if isinstance(a, NewTensor) and isinstance(b, NewTensor) and a.dtype == np.float32 and a.ndim == b.ndim > 1:
        fixed = [[size if isinstance(size, int) else None for size in x.shape] for x in (a, b)]
        fit = [
            own == other or (axis > 0 and 1 in (own, other))
            for axis, (own, other) in enumerate(zip(*fixed, strict=True))
        ]
        if all(fit) and None not in (fixed[0][-1], fixed[1][-1]):
            return walk.layer(kind, kind.lower(), [a, b], broadcast_shape(a.shape, b.shape))
    return elementwise(walk, kind, a, b)


@writes("Sum")
def _add_all(walk: GraphWalk, node: Node, *terms: Item) -> Item:
    return reduce(lambda a, b: elementwise(walk, "Add", a, b), terms)


def extreme(walk: GraphWalk, op: str, a: Item, b: Item) -> Item:
    choose = rulers.larger if op == "Max" else rulers.smaller
    known = _on_sizes(lambda a, b: choose(walk, a, b), a, b)
    return elementwise(walk, f"{op}imum", a, b) if known is None else known


@writes("Max Min")
def _extreme(walk: GraphWalk, node: Node, *inputs: Item) -> Item:
    return reduce(lambda a, b: extreme(walk, node.op, a, b), inputs)


@writes("Clip")
def _clip(walk: GraphWalk, node: Node, x: Item, low: Item, high: Item) -> Item:
    if activation_name(node, x.ndim) and isinstance(x, NewTensor):
        return walk.layer("ReLU", "relu", x, max_value=6.0) if x.ndim > 1 else walk.op("Relu6", x)
    return extreme(walk, "Min", extreme(walk, "Max", x, low), high)


def _floor_divided(walk: GraphWalk, a: Item, b: Item) -> Item:
    known = _on_sizes(lambda a, b: rulers.quotient(walk, a, b), a, b)
    return elementwise(walk, "FloorDivide", a, b) if known is None else known


@writes("Div FloorDiv")
def _divide(walk: GraphWalk, node: Node, a: Item, b: Item) -> Item:
    if type_of(a).kind == "f":
        ratio = elementwise(walk, "Divide", a, b)
        return ratio if node.op == "Div" else elementwise(walk, "Floor", ratio)
    are_natural = all(isinstance(x, np.ndarray) and all(map(is_natural, x.flat)) for x in (a, b))
    if node.op == "FloorDiv" or node.attrs.get("_not_negative") or are_natural or type_of(a).kind == "u":
        return _floor_divided(walk, a, b)
    floor, rest = _floor_divided(walk, a, b), elementwise(walk, "Mod", a, b)
    is_rounded = elementwise(walk, "NotEqual", rest, 0)
    is_low = elementwise(walk, "LogicalAnd", elementwise(walk, "Less", floor, 0), is_rounded)
    return elementwise(walk, "Add", floor, arrays.cast(walk, is_low, type_of(a)))


@writes("Mod")
def _remainder(walk: GraphWalk, node: Node, a: Item, b: Item) -> Item:
    if node.attrs.get("fmod"):
        rest = elementwise(walk, "Mod", *(elementwise(walk, "Absolute", x) for x in (a, b)))
        return elementwise(walk, "Where", elementwise(walk, "Less", a, 0), elementwise(walk, "Negative", rest), rest)
    if (whole := _on_sizes(lambda a, b: rulers.quotient(walk, a, b), a, b)) is not None:
        return elementwise(walk, "Subtract", a, elementwise(walk, "Multiply", whole, b))
    return elementwise(walk, "Mod", a, b)


@writes("Pow")
def _power(walk: GraphWalk, node: Node, x: Item, exponent: Item) -> Item:
    if isinstance(x, NewTensor) and isinstance(exponent, np.ndarray) and not exponent.ndim and exponent == 2:
        return walk.op("Square", x)
    return elementwise(walk, "Power", x, exponent)


@writes("Cast")
def _cast(walk: GraphWalk, node: Node, x: Item) -> Item:
    name = node.attrs["to"].name
    if isinstance(x, np.ndarray) and are_constant(x):
        with np.errstate(all="ignore"):
            x = x.astype(node.attrs["to"].numpy)
        return in_working_type(x)
    if name in ("float16", "bfloat16"):  # its rounding counts
        return walk.cast(walk.cast(x, name), "float32")
    if name == "uint16":
        raise Untranslatable("to uint16")
    return arrays.cast(walk, x, working_type(name))


@writes("Identity")
def _identity(walk: GraphWalk, node: Node, x: Any) -> Any:
    return x


@writes("Relu Sigmoid HardSigmoid Tanh Elu Selu Softplus Softsign Gelu Softmax LogSoftmax")
def _activation(walk: GraphWalk, node: Node, x: Item) -> Item:
    name = activation_name(node, x.ndim)
    if (product := swish_of(walk, node)) and x.ndim > 1:
        result = walk.layer("Activation", "swish", x, activation=SWISHES[node.op])
        walk.absorb([product], result)
        return result
    if name and x.ndim > 1:
        return (
            walk.layer("ReLU", name, x, max_value=None)
            if name == "relu"
            else walk.layer("Activation", name, x, activation=name)
        )
    if node.op == "Gelu":
        return walk.op("Gelu", x, approximate=node.attrs["approximate"] == "tanh")
    if "axis" not in node.attrs:
        return walk.op(node.op, x)
    return arrays.moved(
        walk, walk.op(node.op, arrays.moved(walk, x, node.attrs["axis"], -1), axis=-1), -1, node.attrs["axis"]
    )


@writes("LeakyRelu")
def _leaky_relu(walk: GraphWalk, node: Node, x: Item) -> Item:
    slope = node.attrs["alpha"]
    if 0 <= slope <= 1:
        return walk.layer("LeakyReLU", "leaky_relu", x, negative_slope=as_typed(slope))
    return elementwise(walk, "Where", elementwise(walk, "Greater", x, 0), x, elementwise(walk, "Multiply", x, slope))


@writes("ReduceSum ReduceMean ReduceProd ReduceMax ReduceMin")
def _reduce(walk: GraphWalk, node: Node, x: Item, given: Item | None = None) -> Item:
    kind, keep = node.op.removeprefix("Reduce"), bool(node.attrs.get("keepdims", 1))
    axes = range(x.ndim) if given is None else sorted({range(x.ndim)[axis] for axis in walk.fixed(given, "axis")})
    if 0 in (x.shape[axis] for axis in axes) and kind in ("Max", "Min", "Mean"):
        raise Untranslatable("of no elements")
    is_pool = kind in ("Mean", "Max") and 3 <= x.ndim <= 5 and list(axes) == list(range(1, x.ndim - 1))
    if is_pool and isinstance(x, NewTensor) and x.dtype == np.float32:
        return global_pool(walk, "Average" if kind == "Mean" else "Max", x, keep)
    return arrays.reduced(walk, kind, x, axes, keep)


def global_pool(walk: GraphWalk, kind: str, x: Item, keep: bool) -> Item:
    shape = [x.shape[0], *[1] * (x.ndim - 2) * keep, x.shape[-1]]
    return walk.layer(f"Global{kind}Pooling{x.ndim - 2}D", "pool", x, shape, keepdims=keep, data_format="channels_last")


@writes("ArgMax ArgMin")
def _position(walk: GraphWalk, node: Node, x: Item) -> Item:
    axis = range(x.ndim)[node.attrs["axis"]]
    shape = [size for other, size in enumerate(x.shape) if other != axis]
    found = walk.op(node.op.capitalize(), x, shape=shape, dtype="int32", axis=axis)
    return arrays.unsqueezed(walk, found, [axis] * node.attrs.get("keepdims", 1))


@writes("CumSum")
def _running_sum(walk: GraphWalk, node: Node, x: Item, given: Item) -> Item:
    axis = range(x.ndim)[walk.fixed(given, "axis")]
    turn: dict[int, int | slice] = {axis: slice(None, None, -1)} if node.attrs.get("reverse") else {}
    x = arrays.indexed(walk, x, turn)
    shape = x.shape
    if node.attrs.get("exclusive"):  # subtracting each element from its sum would lose the small ones
        first = walk.op("ZerosLike", arrays.indexed(walk, x, {axis: slice(1)}))
        x = arrays.joined(walk, [first, arrays.indexed(walk, x, {axis: slice(-1)})], axis)
    return arrays.indexed(walk, walk.op("Cumsum", x, shape=shape, axis=axis), turn)


def product(walk: GraphWalk, a: Item, b: Item) -> Item:
    if a.ndim < 2 or b.ndim < 2:
        result = product(
            walk, arrays.unsqueezed(walk, a, [0] * (a.ndim < 2)), arrays.unsqueezed(walk, b, [1] * (b.ndim < 2))
        )
        return arrays.squeezed(walk, result, [-2] * (a.ndim < 2) + [-1] * (b.ndim < 2))
    shape = [*broadcast_shape(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]]
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray) and a.size * b.shape[-1] <= MOST_FOLDED:
        return as_array(a @ b)
    return walk.op("Matmul", a, b, shape=shape)


@writes("MatMul")
def _matmul(walk: GraphWalk, node: Node, a: Item, b: Item) -> Item:
    return product(walk, a, b)


@writes("Einsum")
def _einsum(walk: GraphWalk, node: Node, *inputs: Item) -> Item:
    terms, result = spelled_out(node.attrs["equation"], [x.ndim for x in inputs])
    if any(len(set(term)) < len(term) for term in terms):
        raise Untranslatable("that repeats a letter within an input")
    sizes = {
        letter: [(x.shape[term.index(letter)],) for x, term in zip(inputs, terms, strict=True) if letter in term]
        for letter in result
    }
    equation = in_lower_case(f"{','.join(terms)}->{result}")
    return walk.op(
        "Einsum", *inputs, shape=[broadcast_shape(*sizes[letter])[0] for letter in result], subscripts=equation
    )


@writes("DFT")
def _fourier(walk: GraphWalk, node: Node, rows: Item) -> Item:
    """`rows` is [rows, length, parts]. A complex transform is put together from those of its two real parts."""
    count, length, parts = rows.shape
    if not isinstance(length, int) or not length:
        raise Untranslatable("whose length is known only as the model runs")

    def halves(part: int) -> list[Item]:
        real = walk.op("RFFT", arrays.indexed(walk, rows, {2: part}), shape=[count, length // 2 + 1])
        return [real, walk.result(real.keras.outputs(2)[1], "float32", real.shape)]

    if parts == 1:
        return arrays.stacked(walk, halves(0), 2)
    places = np.arange(length)
    mirrored = np.minimum(places, length - places)
    signs = np.where((places > mirrored) != bool(node.attrs["inverse"]), -1, 1).astype(np.float32)
    (a, b), (c, d) = ([arrays.taken(walk, half, mirrored, 1) for half in halves(part)] for part in (0, 1))
    b, d = (elementwise(walk, "Multiply", imaginary, signs) for imaginary in (b, d))
    result = arrays.stacked(walk, [elementwise(walk, "Subtract", a, d), elementwise(walk, "Add", b, c)], 2)
    return elementwise(walk, "Divide", result, length) if node.attrs["inverse"] else result
