"""Building the activations that TensorFlow has no op for, in the spellings that the writers know."""

from __future__ import annotations

import math

from tfckpt._graph.graph import Value
from tfckpt._graph.ops.build import Builder


def gelu(build: Builder, x: Value, approximate: bool = False) -> Value:
    if approximate:
        inner = build.op("AddV2", x, build.op("Mul", build.op("Pow", x, 3.0), 0.044715))
        curve = build.op("Tanh", build.op("Mul", inner, math.sqrt(2 / math.pi)))
    else:
        curve = build.op("Erf", build.op("RealDiv", x, math.sqrt(2)))
    return build.op("Mul", build.op("Mul", x, 0.5), build.op("AddV2", curve, 1.0))


def prelu(build: Builder, x: Value, alpha: Value) -> Value:
    below = build.op("Mul", build.op("Neg", alpha), build.op("Relu", build.op("Neg", x)))
    return build.op("AddV2", build.op("Relu", x), below)
