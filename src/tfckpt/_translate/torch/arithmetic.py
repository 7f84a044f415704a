"""Elementwise ops, reductions and random numbers."""

from __future__ import annotations

from tfckpt._graph.graph import Node, Value
from tfckpt._translate.torch.forward_pass import Code, ForwardPass, Number, Sizes, writes, writes_as
from tfckpt._translate.torch.idioms.positions import SINGLE
from tfckpt._translate.torch.printing import as_tuple, call, listed, model_type, number, torch_type
from tfckpt._translate.torch.shapes import fixed_axes, is_huge

_OF_TORCH = "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Floor IsInf IsNaN Log Round Sigmoid Sign Sin "
_OF_TORCH += "Sinh Sqrt Tan Tanh Reciprocal Det Atan2 Erfc Expm1 Hypot Log1p Rsqrt"
_OF_F = "Hardsigmoid Hardswish Mish Prelu Relu Selu Silu Softplus Softsign"
_OPERATORS = {
    "Add": "+",
    "Sub": "-",
    "Mul": "*",
    "Div": "/",
    "FloorDiv": "//",
    "Mod": "%",
    "Equal": "==",
    "Greater": ">",
    "GreaterOrEqual": ">=",
    "Less": "<",
    "LessOrEqual": "<=",
    "And": "&",
    "Or": "|",
    "Xor": "^",
    "BitwiseAnd": "&",
    "BitwiseOr": "|",
    "BitwiseXor": "^",
}
_CAST_METHODS = {"float32": "float", "float64": "double", "int32": "int", "int64": "long", "bool": "bool"}
_LEAST_HALF = 2.0**-24

writes_as(
    LogSoftmax="F.log_softmax({0}, dim={axis})",
    Pow="{0}.pow({1:operand})",
    Softmax="F.softmax({0}, dim={axis})",
    TopK="top_k({0}, {1:number})",
    _Magnitudes="torch.fft.rfft(widened({0})).abs().to(dtype)",
    _Normalize="F.normalize({0}, dim={axis}, eps={epsilon})",
    _Solve="solve({0}, {1})",
    _Widened="widened({0})",
)


def _is_exact(value: Value) -> bool:
    """Python's integers behave as TensorFlow's do. Its floats have more digits, and could round otherwise."""
    return value.type_name in ("int32", "int64", "bool")


def _are_numbers(code: ForwardPass, *values: Value) -> bool:
    return all(code.is_number(value) and _is_exact(value) for value in values)


@writes(f"{_OF_TORCH} {_OF_F}")
def _function(code: ForwardPass, node: Node, *inputs: Value) -> str:
    return call(f"{'F' if node.op in _OF_F.split() else 'torch'}.{node.op.lower()}", *map(code.tensor, inputs))


def _beside(code: ForwardPass, node: Node, value: Value, other: Value) -> str:
    """An operand. After `.half()`, a number that masks or bounds a tensor must not be infinite, nor an epsilon zero."""
    is_limit = node.op in ("Clip", "Max", "Min", "Where") or node.outputs[0] in code.scores
    array = value.constant() if code.is_number(value) and value.type_name == "float32" else None
    if array is not None and node.op in ("Add", "Clip", "Max") and 0 < array < _LEAST_HALF:
        return call("nonzero_in", "dtype", code.operand(value))
    if array is None or not (is_limit and is_huge(array[()], value.dtype)):
        return code.operand(value)
    is_beside_scores = not code.is_number(other) and node.op != "Mul"  # under autocast, they have a type of their own
    return call("finite_in", f"{code.tensor(other)}.dtype" if is_beside_scores else "dtype", code.operand(value))


def _is_constant(value: Value, wanted: float) -> bool:
    array = value.constant() if value.shape == () and not value.node.stored else None
    return array is not None and array.dtype.kind == "f" and bool(array == wanted)


@writes(" ".join(_OPERATORS))
def _binary(code: ForwardPass, node: Node, a: Value, b: Value) -> Code:
    sign, left, right = _OPERATORS[node.op], code.known_sizes(a), code.known_sizes(b)
    if node.attrs.get("fmod"):
        return f"torch.fmod({code.tensor(a)}, {code.operand(b)})"
    if node.op == "Div" and a.kind == "int":  # it rounds towards zero, and `//` rounds down
        if not (node.attrs.get("_not_negative") and (code.is_number(a) or left is not None)):
            return f"torch.div({code.tensor(a)}, {code.operand(b)}, rounding_mode='trunc')"
        sign = "//"
    if _are_numbers(code, a, b):
        return Number(f"{code.number(a)} {sign} {code.number(b)}")
    if left is not None and sign in ("+", "-", "*", "//"):
        right = [code.number(b)] * len(left) if _are_numbers(code, b) else right
        if right is not None and len(left) == len(right):
            return Sizes([f"({x} {sign} {y})" for x, y in zip(left, right, strict=True)])
    if a is b and node.op == "Mul" and a.dtype and a.dtype.kind != "bool":
        return f"{code.tensor(a)}.square()"
    # PyTorch divides a plain number by a tensor with a reciprocal, which rounds twice.
    as_tensor = code.is_number(b) or (node.op == "Div" and not _is_constant(a, 1))
    return f"{code.tensor(a) if as_tensor else _beside(code, node, a, b)} {sign} {_beside(code, node, b, a)}"


@writes("Neg Not BitwiseNot")
def _opposite(code: ForwardPass, node: Node, x: Value) -> Code:
    if node.op == "Not" and x.node.op == "Equal" and code.uses[x] == 1:
        a, b = x.node.inputs
        if _are_numbers(code, a, b):
            return Number(f"{code.number(a)} != {code.number(b)}")
        return f"{code.tensor(a) if code.is_number(b) else code.operand(a)} != {code.operand(b)}"
    sign = "-" if node.op == "Neg" else "~"
    if _are_numbers(code, x):
        return Number(f"{'not ' if node.op == 'Not' else sign}{code.number(x)}")
    return sign + code.tensor(x)


@writes("Identity")
def _identity(code: ForwardPass, node: Node, x: Value) -> Code:
    return Number(code.number(x)) if code.is_number(x) else code.tensor(x)


@writes("BitShift")
def _shift(code: ForwardPass, node: Node, x: Value, count: Value) -> str:
    return f"{code.tensor(x)} {'<<' if node.attrs['direction'] == 'LEFT' else '>>'} {code.operand(count)}"


@writes("Max Min")
def _extreme(code: ForwardPass, node: Node, *values: Value) -> Code:
    kind = node.op.lower()
    if _are_numbers(code, *values):
        return Number(f"{kind}({listed(map(code.number, values))})")
    first, *others = sorted(values, key=code.is_number)
    text = code.tensor(first)
    for other in others:
        bound = f"{text}.clamp({'min' if kind == 'max' else 'max'}={_beside(code, node, other, first)})"
        text = bound if code.is_number(other) else f"torch.{kind}imum({text}, {code.tensor(other)})"
    return text


@writes("Clip")
def _clip(code: ForwardPass, node: Node, x: Value, low: Value, high: Value) -> str:
    if _is_constant(low, 0) and _is_constant(high, 6):
        return f"F.relu6({code.tensor(x)})"
    bounds = [_beside(code, node, bound, x) if code.is_number(bound) else code.number(bound) for bound in (low, high)]
    return call(f"{code.tensor(x)}.clamp", *bounds)


@writes("LeakyRelu")
def _leaky_relu(code: ForwardPass, node: Node, x: Value) -> str:
    return f"F.leaky_relu({code.tensor(x)}, {number(node.attrs['alpha'])})"


@writes("Elu")
def _elu(code: ForwardPass, node: Node, x: Value) -> str:
    return call("F.elu", code.tensor(x), alpha=number(node.attrs["alpha"]) if "alpha" in node.attrs else None)


@writes("Gelu")
def _gelu(code: ForwardPass, node: Node, x: Value) -> str:
    return call("F.gelu", code.tensor(x), approximate="'tanh'" if node.attrs["approximate"] == "tanh" else None)


@writes("Where")
def _where(code: ForwardPass, node: Node, test: Value, a: Value, b: Value) -> Code:
    if _are_numbers(code, test, a, b):
        return Number(f"{code.number(a)} if {code.number(test)} else {code.number(b)}")
    first = _beside(code, node, a, b)
    if code.is_number(a) and code.is_number(b) and a.type_name != "int64":
        first = call("torch.tensor", first, dtype=model_type(a.dtype), device="device")
    if (code.is_number(a) or code.is_number(b)) and a.kind == "bool":
        return f"torch.where({code.tensor(test)}, {code.tensor(a)}, {code.tensor(b)})"
    return f"torch.where({code.tensor(test)}, {first}, {_beside(code, node, b, a)})"


@writes("Cast")
def _cast(code: ForwardPass, node: Node, x: Value) -> Code:
    to, (result,), sizes = node.attrs["to"], node.outputs, code.known_sizes(x)
    if to.numpy_name == "float32" and code.is_number(x) and (_is_exact(x) or x.dtype == SINGLE):
        return Number(f"float({code.number(x)})" if x.kind == "bool" else code.number(x))  # a free size stays free
    if _is_exact(result) and to.kind == "int":
        if _are_numbers(code, x):
            return Number(f"int({code.number(x)})" if x.kind == "bool" else code.number(x))
        if sizes is not None:
            return Sizes(sizes)
    if to.name == "float32":
        return f"{code.tensor(x)}.to(dtype)"
    method = _CAST_METHODS.get(to.numpy_name)
    return f"{code.tensor(x)}.{method}()" if method else f"{code.tensor(x)}.to({torch_type(to, only_held=True)})"


def _in_own_type(x: Value) -> str | None:
    """PyTorch sums integers as int64."""
    return torch_type(x.dtype) if x.type_name == "int32" else None


@writes("ReduceSum ReduceMean ReduceMax ReduceMin ReduceProd")
def _reduce(code: ForwardPass, node: Node, x: Value, axes: Value | None = None) -> str:
    how, keep, text = node.op.removeprefix("Reduce").lower(), bool(node.attrs["keepdims"]) or None, code.tensor(x)
    if axes is None:
        return call(f"{text}.sum", dtype=_in_own_type(x))
    dims = fixed_axes(axes)
    if how == "prod":
        for axis in sorted(dims, key=abs, reverse=True):
            text = call(f"{text}.prod", axis, keepdim=keep, dtype=_in_own_type(x))
        return text
    if how in ("max", "min") and not (x.shape and all(x.shape[axis] for axis in dims)):
        return call(f"reduce_{how}", text, dims, keepdim=keep)  # an axis may be empty
    method = f"a{how}" if how in ("max", "min") else how
    along = dims[0] if len(dims) == 1 else as_tuple(dims)
    return call(f"{text}.{method}", along, keepdim=keep, dtype=_in_own_type(x) if how == "sum" else None)


@writes("ArgMax ArgMin _All _Any")
def _along_one_axis(code: ForwardPass, node: Node, x: Value) -> str:
    keep = bool(node.attrs.get("keepdims", 1)) or None
    return call(f"{code.tensor(x)}.{node.op.strip('_').lower()}", node.attrs["axis"], keepdim=keep)


@writes("CumSum")
def _running_sum(code: ForwardPass, node: Node, x: Value, axis: Value) -> str:
    along, source = code.number(axis), code.tensor(x)
    flip = f".flip({along})" if node.attrs["reverse"] else ""
    if node.attrs["exclusive"]:
        return call("exclusive_cumsum", source + flip, along) + flip
    return call(f"{source}{flip}.cumsum", along, dtype=_in_own_type(x)) + flip


@writes("Trilu")
def _triangle(code: ForwardPass, node: Node, x: Value, offset: Value) -> str:
    return f"{code.tensor(x)}.tri{'u' if node.attrs['upper'] else 'l'}({code.number(offset)})"


@writes("_SolveTriangular")
def _solve_triangular(code: ForwardPass, node: Node, matrix: Value, sides: Value) -> str:
    return call("torch.linalg.solve_triangular", code.tensor(matrix), code.tensor(sides), upper=not node.attrs["lower"])


@writes("Einsum")
def _einsum(code: ForwardPass, node: Node, *values: Value) -> str:
    return call("torch.einsum", ascii(node.attrs["equation"]), *map(code.tensor, values))


@writes("DFT")
def _fourier(code: ForwardPass, node: Node, x: Value) -> str:
    if node.attrs["onesided"]:
        return f"torch.view_as_real(torch.fft.rfft({code.tensor(x)}[..., 0]))"
    signal = f"torch.view_as_complex({code.tensor(x)}.contiguous())"
    return f"torch.view_as_real(torch.fft.{'ifft' if node.attrs['inverse'] else 'fft'}({signal}))"


@writes("RandomUniformLike RandomNormalLike")
def _random(code: ForwardPass, node: Node, like: Value) -> str:
    kind = "torch.rand" if "Uniform" in node.op else "torch.randn"
    if like.node.op != "ConstantOfShape":
        return f"{kind}_like({code.tensor(like)})"
    return call(kind, f"[{listed(code.sizes(like.node.inputs[0]))}]", dtype=model_type(like.dtype), device="device")


@writes("NonMaxSuppression")
def _suppress(code: ForwardPass, node: Node, boxes: Value, scores: Value, *limits: Value) -> str:
    plain = [number(array.flat[0]) if (array := x.constant()) is not None else code.number(x) for x in limits]
    return call("suppress_overlaps", code.tensor(boxes), code.tensor(scores), *plain)
