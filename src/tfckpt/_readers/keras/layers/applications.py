"""The layers that models of keras.applications bring with them."""

from __future__ import annotations

from tfckpt._graph.graph import Value
from tfckpt._readers.keras.builder import LayerBuilder, translates
from tfckpt._readers.keras.layers.core import refuse_training


@translates("LayerScale")
def layer_scale(build: LayerBuilder, x: Value) -> Value:
    return build.op("Mul", build.cast(x), build.weight("gamma"))


@translates("StochasticDepth")
def stochastic_depth(build: LayerBuilder, x: Value) -> Value:
    refuse_training(build)
    return build.same_tensor(x)


@translates("CustomScaleLayer")
def scaled_sum(build: LayerBuilder, inputs: list[Value]) -> Value:
    kept, scaled = (build.cast(value) for value in inputs)
    return build.op("AddV2", kept, build.op("Mul", scaled, float(build.options["scale"])))
