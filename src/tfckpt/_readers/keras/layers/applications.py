"""The layers that models of keras.applications bring with them."""

from __future__ import annotations

from tfckpt._graph.graph import Value
from tfckpt._readers.keras.builder import LayerBuilder
from tfckpt._readers.keras.catalog import Is, LayerClass, WeightSpec

_CONVNEXT = "keras.src.applications.convnext"


@LayerClass(
    "LayerScale",
    "init_values! projection_dim!",
    [Is.NOT_STANDALONE],
    [WeightSpec("gamma", {"projection_dim": -1})],
    module=_CONVNEXT,
)
def layer_scale(build: LayerBuilder, x: Value) -> Value:
    return build.op("Mul", build.cast(x), build.weight("gamma"))


@LayerClass("StochasticDepth", "drop_path_rate!", [Is.NOT_STANDALONE, Is.RANDOM], module=_CONVNEXT)
def stochastic_depth(build: LayerBuilder, x: Value) -> Value:
    return build.same_tensor(x)


@LayerClass(
    "CustomScaleLayer",
    "scale!",
    [Is.NOT_STANDALONE],
    aliases="Custom>CustomScaleLayer",
    module="keras.src.applications.inception_resnet_v2",
)
def scaled_sum(build: LayerBuilder, inputs: list[Value]) -> Value:
    kept, scaled = (build.cast(value) for value in inputs)
    return build.op("AddV2", kept, build.op("Mul", scaled, float(build.options["scale"])))
