"""Curves that ONNX lacks, or that ONNX Runtime has only in float32 or without their tails, from ops that it has."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache
from typing import Any

from tfckpt._lazy import np
from tfckpt._storage.tensors.dtypes import FLOAT32, FLOAT64
from tfckpt._translate.onnx.expansions.table import expands
from tfckpt._translate.primitives.builder import OpBuilder
from tfckpt._translate.primitives.operand import Operand

#: Beyond this, erfc is too small for a float64.
_END_OF_ERFC = 26.5
#: Beyond this, x * x + 1 is x * x in float64.
_LARGE = 1e8
_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772


def _log1p(x: Operand) -> Operand:
    """Dividing by the rounded sum cancels the rounding, which would otherwise swallow a small x."""
    rounded = x + 1
    log = rounded.apply("Log")
    corrected = x.build.where(x < 1, log * (x / (rounded - 1)), log)
    return x.build.where(rounded.equals(1), x, corrected)


def _expm1(x: Operand) -> Operand:
    """Dividing by the logarithm of the rounded power cancels the rounding."""
    power = x.apply("Exp")
    corrected = x.build.where(x.apply("Abs") < 0.5, (power - 1) * (x / power.apply("Log")), power - 1)
    return x.build.where(power.equals(1), x, corrected)


def _is_minus(x: Operand) -> Operand:
    """True for -0 too."""
    return (x < 0) | (1 / x < 0)


def _atan2(y: Operand, x: Operand) -> Operand:
    where = y.build.where
    height, width = y.apply("Abs"), x.apply("Abs")
    # The quotient of two zeros, or of two infinities, is NaN.
    slope = where(height.equals(width), height.apply("Sign"), height / width)
    angle = slope.apply("Atan")
    angle = where(_is_minus(x), math.pi - angle, angle)
    return where(_is_minus(y), -angle, angle)


def _hypot(a: Operand, b: Operand) -> Operand:
    """Both are scaled down first, so that their squares stay in range."""
    scale = (a.apply("Abs") + b.apply("Abs")).apply("Clip", 1e-30, 1e30 if a.dtype.itemsize < 8 else 1e300)
    a, b = a / scale, b / scale
    return (a * a + b * b).apply("Sqrt") * scale


@cache
def _terms(curve: Callable[[float], float], low: float, high: float, degree: int) -> list[float]:
    fit = np.polynomial.Chebyshev.interpolate(np.vectorize(curve), degree, [low, high])
    return list(np.polynomial.chebyshev.cheb2poly(fit.coef).tolist())


def _fitted(curve: Callable[[float], float], x: Operand, low: float, high: float) -> Operand:
    """A polynomial that follows a smooth curve from `low` to `high`, as closely as the dtype shows."""
    *terms, last = _terms(curve, low, high, 24 if x.dtype.itemsize == 8 else 10)
    x, total = (x - (low + high) / 2) * (2 / (high - low)), x.like(last)
    for term in reversed(terms):
        total = total * x + term
    return total


def _rest_of_erfc(t: float) -> float:
    x = 2 / t - 2
    return math.exp(math.log(math.erfc(x)) + x * x) / t


def _erfc(x: Operand) -> Operand:
    """`1 - erf(x)` has no digits left beyond 4. With t = 2 / (2 + x), it is t * exp(-x * x) times a smooth rest."""
    t = 2 / (x.apply("Abs") + 2)
    tail = t * _fitted(_rest_of_erfc, t, 2 / (_END_OF_ERFC + 2), 1) * (-(x * x)).apply("Exp")
    return x.build.where(x < 0, 2 - tail, tail)


def _slope_of_erf(square: float) -> float:
    return math.erf(math.sqrt(square)) / math.sqrt(square)


def _erf(x: Operand) -> Operand:
    return x.build.where(x * x < 4, x * _fitted(_slope_of_erf, x * x, 0, 4), 1 - _erfc(x))


def _atan(x: Operand) -> Operand:
    """The angle in float32, and then the tangent of what it is off by."""
    x = x.apply("Clip", -1e300, 1e300)
    rough = x.cast(FLOAT32).apply("Atan").cast(x.dtype)
    sine, cosine = rough.apply("Sin"), rough.apply("Cos")
    return rough + (x * cosine - sine) / (cosine + x * sine)


def _asinh(x: Operand) -> Operand:
    size = x.apply("Abs")
    near = _log1p(size + size * size / ((size * size + 1).apply("Sqrt") + 1))
    return x.apply("Sign") * x.build.where(size > _LARGE, size.apply("Log") + math.log(2), near)


def _acosh(x: Operand) -> Operand:
    near = _log1p(x - 1 + (x - 1).apply("Sqrt") * (x + 1).apply("Sqrt"))
    return x.build.where(x > _LARGE, x.apply("Log") + math.log(2), near)


#: The ops that ONNX Runtime lacks in float64, or computes less exactly.
_IN_FLOAT64: dict[str, Callable[[Operand], Operand]] = {
    "Acos": lambda x: _atan(((1 - x) / (x + 1)).apply("Sqrt")) * 2,
    "Acosh": _acosh,
    "Asin": lambda x: _atan(x / ((1 - x) * (x + 1)).apply("Sqrt")),
    "Asinh": _asinh,
    "Atan": _atan,
    "Atanh": lambda x: (_log1p(x) - _log1p(-x)) / 2,
    "Cosh": lambda x: (x.apply("Exp") + (-x).apply("Exp")) / 2,
    "Elu": lambda x: x.build.where(x < 0, _expm1(x), x),
    "Erf": _erf,
    "Selu": lambda x: x.build.where(x < 0, _expm1(x) * _SELU_ALPHA, x) * _SELU_SCALE,
    "Sinh": lambda x: (_expm1(x) - _expm1(-x)) / 2,
    "Softplus": lambda x: x.apply("Max", 0) + _log1p((-x.apply("Abs")).apply("Exp")),
    "Softsign": lambda x: x / (x.apply("Abs") + 1),
    "Tan": lambda x: x.apply("Sin") / x.apply("Cos"),
}


def _widely(formula: Callable[..., Operand], *inputs: Operand) -> Operand:
    """The steps of a formula need more digits than a float of 16 bits has."""
    return formula(*(x.cast(FLOAT32) if x.dtype.itemsize < 4 else x for x in inputs)).cast(inputs[0].dtype)


@expands("Atan2 Erfc Expm1 Hypot Log1p")
def _lacking(build: OpBuilder, op: str, *inputs: Operand) -> Operand:
    formulas: dict[str, Any] = {"Atan2": _atan2, "Erfc": _erfc, "Expm1": _expm1, "Hypot": _hypot, "Log1p": _log1p}
    return _widely(formulas[op], *inputs)


@expands(" ".join(_IN_FLOAT64))
def _in_float64(build: OpBuilder, op: str, x: Operand) -> Operand:
    return _IN_FLOAT64[op](x) if x.dtype == FLOAT64 else x.apply(op)


@expands("Sigmoid")
def _sigmoid(build: OpBuilder, op: str, x: Operand, _exact: bool = False) -> Operand:
    """ONNX Runtime's own is right to seven places after the point, and so is 0 below about -18."""
    return _widely(lambda x: 1 / ((-x).apply("Exp") + 1), x) if _exact or x.dtype == FLOAT64 else x.apply(op)


@expands("LeakyRelu")
def _leaky_relu(build: OpBuilder, op: str, x: Operand, alpha: float) -> Operand:
    return build.where(x > 0, x, x * alpha) if x.dtype == FLOAT64 else x.apply(op, alpha=alpha)


@expands("Gelu")
def _gelu(build: OpBuilder, op: str, x: Operand, approximate: str) -> Operand:
    """ONNX has Gelu only from opset 20 on. These are the two spellings that runtimes know and fuse."""
    if approximate == "tanh":
        return x * 0.5 * (((x + x.apply("Pow", 3) * 0.044715) * math.sqrt(2 / math.pi)).apply("Tanh") + 1)
    return x * ((x / math.sqrt(2)).apply("Erf") + 1) * 0.5
