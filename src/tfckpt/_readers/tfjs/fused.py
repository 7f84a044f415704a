"""The converter fuses a product, its bias and its activation into one op. Here they become plain ops again."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial

from tfckpt._graph.graph import Node, Value, rank_of
from tfckpt._graph.ops.build import Builder
from tfckpt._graph.ops.curves import prelu
from tfckpt._graph.rewrite import Rewriter
from tfckpt.errors import UnsupportedError

_WINDOW = ("strides", "padding", "data_format", "dilations")
#: The first op of each, and the attributes that are its own.
_PRODUCTS = {
    "_FusedMatMul": ("MatMul", ("transpose_a", "transpose_b")),
    "_FusedConv2D": ("Conv2D", (*_WINDOW, "explicit_paddings")),
    "_FusedConv3D": ("Conv3D", _WINDOW),
    "FusedDepthwiseConv2dNative": ("DepthwiseConv2dNative", (*_WINDOW, "explicit_paddings")),
    "_FusedDepthwiseConv2dNative": ("DepthwiseConv2dNative", (*_WINDOW, "explicit_paddings")),
}
_PLAIN = ("Relu", "Relu6", "Elu", "Sigmoid", "Tanh", "Softplus")


class _Steps(Builder):
    """Ops in the scope of a fused node."""

    def __init__(self, rewriter: Rewriter, node: Node) -> None:
        super().__init__(rewriter.new, node.scope)
        self.fused = node

    def number(self, value: float, beside: Value) -> Value:
        constant = self.constant(value, beside.dtype)
        constant.node.after = [beside.node]  # this keeps it inside the loop or branch
        return constant

    def gelu(self, x: Value, is_exact: bool) -> Value:
        number = partial(self.number, beside=x)
        if is_exact:
            curve = self.op("Erf", self.op("Mul", x, number(math.sqrt(0.5))))
        else:
            inner = self.op("AddV2", x, self.op("Mul", self.op("Pow", x, number(3)), number(0.044715)))
            curve = self.op("Tanh", self.op("Mul", inner, number(math.sqrt(2 / math.pi))))
        return self.op("Mul", self.op("Mul", x, number(0.5)), self.op("AddV2", curve, number(1)))

    def step(self, name: str, x: Value, arguments: Iterator[Value]) -> Value:
        attrs = self.fused.attrs
        layout = "NCHW" if str(attrs.get("data_format")).startswith("NC") else "NHWC"
        if name in _PLAIN:
            return self.op(name, x)
        match name:
            case "NoOp":  # where a depthwise convolution has no bias
                return x
            case "BiasAdd":
                bias = next(arguments)
                return self.op(name, x, bias, data_format=layout) if rank_of(bias) == 1 else self.op("AddV2", x, bias)
            case "Add":
                return self.op("AddV2", x, next(arguments))
            case "LeakyRelu":
                return self.op(name, x, alpha=float(attrs.get("leakyrelu_alpha", 0.2)))
            case "Prelu":
                return prelu(self, x, next(arguments))
            case "_FusedHardSwish":  # TensorFlow fuses this for oneDNN
                gate = self.op("Relu6", self.op("AddV2", x, self.number(3, x)))
                return self.op("Mul", x, self.op("Mul", gate, self.number(1 / 6, x)))
            case "_MklSwish":
                return self.op("Mul", x, self.op("Sigmoid", x))
            case "GeluExact" | "GeluApproximate":
                return self.gelu(x, name == "GeluExact")
            case "FusedBatchNorm":
                statistics = [next(arguments) for _ in range(4)]
                epsilon = float(attrs["epsilon"])
                return self.op(
                    "FusedBatchNormV3", x, *statistics, epsilon=epsilon, data_format=layout, is_training=False
                )
        cause = f"has the fused step {name[:50]!r}, which TensorFlow.js cannot run either; convert the model again"
        raise UnsupportedError(cause, file=self.graph.file, tensor=self.fused.name)


def unfuse(rewriter: Rewriter, node: Node) -> bool:
    """Whether the node was one of these. It keeps its name, as an Identity of the last step."""
    if node.op == "BiasAdd" and rank_of(rewriter[node.inputs[1]]) not in (1, None):
        # Keras 3 reshapes a bias to [1, 1, 1, channels]. The converter's BiasAdd takes that, and TensorFlow's does not.
        dtype = rewriter[node.inputs[1]].dtype
        rewriter.copy(node, op="AddV2", attrs={"T": dtype}).outputs[0].dtype = dtype
        return True
    if node.op != "Prelu" and node.op not in _PRODUCTS:
        return False
    build, (x, weight, *rest) = _Steps(rewriter, node), rewriter.inputs(node)
    if node.op == "Prelu":
        y = prelu(build, x, weight)
    else:
        op, own = _PRODUCTS[node.op]
        y = build.op(op, x, weight, **{name: node.attrs[name] for name in own if name in node.attrs})
        y.node.after, arguments = rewriter.after(node), iter(rest)
        for name in node.attrs.get("fused_ops", ()):
            y = build.step(name, y, arguments)
    twin = rewriter.alias(node, y)
    twin.outputs[0].dtype, twin.outputs[0].shape = y.dtype, y.shape
    return True
