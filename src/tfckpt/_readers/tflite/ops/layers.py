"""Dense layers, convolutions and pooling. A kernel is a view of the weight as TFLite stores it, outputs first."""

from __future__ import annotations

from typing import Any

from tfckpt._graph.graph import Value
from tfckpt._lazy import np
from tfckpt._readers.tflite.builder import OpaqueOperatorError, OperatorBuilder, translates


def _per_axis(build: OperatorBuilder, option: str) -> list[int]:
    names = (f"{option}_{axis}" for axis in "dhw")
    numbers = [build.options[name] for name in names if name in build.options]
    if min(numbers, default=1) < 1:
        raise ValueError(f"its {option} is {numbers}")
    return [1, *numbers, 1]


def _window(build: OperatorBuilder) -> dict[str, Any]:
    attrs = {"padding": ("SAME", "VALID")[build.options["padding"]], "strides": _per_axis(build, "stride")}
    return attrs | {"dilations": _per_axis(build, "dilation")} if "dilation_h" in build.options else attrs


@translates("FULLY_CONNECTED")
def _dense(build: OperatorBuilder, x: Value, kernel: Value, bias: Value | None = None) -> Value:
    """Unless it keeps the input's axes, it cuts all the input's elements into rows."""
    if build.options["shuffled"]:
        raise OpaqueOperatorError("has its weights shuffled for an ARM kernel; convert the model again without that")
    width = kernel.shape and kernel.shape[-1]
    if build.options["keep_dims"] and build.rank(x) > 2:
        return build.activated(build.biased(build.op("BatchMatMulV2", x, kernel, adj_y=True), bias))
    if x.shape is None or x.shape[1:] != (width,):
        x = build.op("Reshape", x, build.vector([-1, width or build.size(kernel, -1)]))
    y = build.activated(build.biased(build.op("MatMul", x, kernel, transpose_b=True), bias))
    return build.op("Reshape", y, [-1]) if build.options["keep_dims"] and len(build.tensor(0).shape) == 1 else y


@translates("CONV_2D")
def _convolution(build: OperatorBuilder, x: Value, kernel: Value, bias: Value | None = None) -> Value:
    y = build.op("Conv2D", x, build.op("Transpose", kernel, [1, 2, 3, 0]), **_window(build))
    return build.activated(build.biased(y, bias))


@translates("CONV_3D")
def _convolution_3d(build: OperatorBuilder, x: Value, kernel: Value, bias: Value | None = None) -> Value:
    return build.activated(build.biased(build.op("Conv3D", x, kernel, **_window(build)), bias))


@translates("DEPTHWISE_CONV_2D")
def _depthwise(build: OperatorBuilder, x: Value, kernel: Value, bias: Value | None = None) -> Value:
    """LiteRT works the multiplier out from the shapes, since some converters state a wrong one."""
    _, height, width, outputs = build.tensor(1).shape
    channels = (x.shape and x.shape[-1]) or build.tensor(0).free_shape[-1] or outputs // build.options["multiplier"]
    kernel = build.op("Reshape", kernel, [height, width, channels, outputs // channels])
    return build.activated(build.biased(build.op("DepthwiseConv2dNative", x, kernel, **_window(build)), bias))


@translates("TRANSPOSE_CONV CONV_3D_TRANSPOSE")
def _transposed(build: OperatorBuilder, shape: Value, kernel: Value, x: Value, bias: Value | None = None) -> Value:
    if build.operator.kind != "CONV_3D_TRANSPOSE":
        y = build.op("Conv2DBackpropInput", shape, build.op("Transpose", kernel, [1, 2, 0, 3]), x, **_window(build))
    else:
        y = build.op("Conv3DBackpropInputV2", shape, kernel, x, **_window(build))
    return build.activated(build.biased(y, bias))


@translates("Convolution2DTransposeBias")
def _mediapipe_transposed(build: OperatorBuilder, x: Value, kernel: Value, bias: Value) -> Value:
    """MediaPipe's own operator, which LiteRT runs too. It has three integers as options, and no output shape."""
    padding, stride_w, stride_h = np.frombuffer(build.operator.custom or b"", "<i4", 3).tolist()
    build.options = {"padding": {1: 0, 2: 1}[padding], "stride_w": stride_w, "stride_h": stride_h, "activation": 0}
    outputs, *window, _ = build.tensor(1).shape
    sizes = []
    for axis, (stride, span) in enumerate(zip((stride_h, stride_w), window, strict=True), 1):
        spread = build.op("Mul", build.size(x, axis), stride)
        sizes.append(build.op("AddV2", spread, span - stride) if build.options["padding"] else spread)
    return _transposed(build, build.vector([build.size(x, 0), *sizes, outputs]), kernel, x, bias)


@translates("MAX_POOL_2D AVERAGE_POOL_2D L2_POOL_2D")
def _pool(build: OperatorBuilder, x: Value) -> Value:
    kind, attrs = build.operator.kind, {"ksize": _per_axis(build, "window"), **_window(build)}
    if kind == "L2_POOL_2D":
        return build.activated(build.op("Sqrt", build.op("AvgPool", build.op("Square", x), **attrs)))
    return build.activated(build.op("MaxPool" if kind == "MAX_POOL_2D" else "AvgPool", x, **attrs))
