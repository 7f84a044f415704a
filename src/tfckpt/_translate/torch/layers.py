"""The primitives of layer ops. Each is an `nn` layer if its weights are constants, and a function of `F` otherwise."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from tfckpt._graph.graph import Graph, Node, Value
from tfckpt._graph.ops.layers import LAYER
from tfckpt._lazy import np
from tfckpt._storage.tensors.data import InMemory
from tfckpt._translate.primitives.builder import primitives_in
from tfckpt._translate.torch.forward_pass import ForwardPass, writes
from tfckpt._translate.torch.printing import as_tuple, call, listed, number, one_or_each
from tfckpt._translate.torch.recurrent import recurrent_layer
from tfckpt._translate.torch.weights import Module, Parameter, Parameters
from tfckpt._translate.torch.windows import padded_input, padding_of, pads_of


def _weights(values: Sequence[Value], *parts: str) -> dict[str, Parameter] | None:
    """None unless all are float32 constants."""
    if not all(value.node.op == "Const" and value.type_name == "float32" for value in values):
        return None
    return {part: Parameter.of(value) for part, value in zip(parts, values, strict=False)}


def _unless(usual: object, text: str) -> str | None:
    return None if text == str(usual) else text


def _margins(node: Node) -> list[int]:
    """What PyTorch's transposed convolution can cut off itself, which is the same at both ends of an axis."""
    return list(map(min, *pads_of(node)))


def _convolution_options(node: Node) -> dict[str, str | None]:
    attrs, is_transposed = node.attrs, node.op == "ConvTranspose"
    return {
        "stride": _unless(1, one_or_each(attrs["strides"])),
        "padding": _unless(0, one_or_each(_margins(node) if is_transposed else padding_of(node))),
        "output_padding": _unless(0, one_or_each(attrs.get("output_padding", [0]))),
        "dilation": _unless(1, one_or_each(attrs.get("dilations", [1]))),
        "groups": _unless(1, str(attrs["group"])),
    }


def _convolution(node: Node) -> Module | None:
    if (parts := _weights(node.inputs[1:], "weight", "bias")) is None:
        return None
    first, per_group, *window = parts["weight"].data.shape
    if node.op == "ConvTranspose":
        in_channels, out_channels = first, per_group * node.attrs["group"]
    else:
        in_channels, out_channels = per_group * node.attrs["group"], first
    options = {**_convolution_options(node), "bias": None if "bias" in parts else False}
    return Module(call(f"nn.{node.op}{len(window)}d", in_channels, out_channels, one_or_each(window), **options), parts)


@writes("Conv ConvTranspose")
def _convolve(code: ForwardPass, node: Node, x: Value, *weights: Value) -> str:
    count, is_transposed = len(node.attrs["strides"]), node.op == "ConvTranspose"
    source = code.tensor(x) if is_transposed else padded_input(code, node)
    if node in code.layers:
        text = f"{code.layers[node]}({source})"
    else:
        function = f"F.conv{'_transpose' * is_transposed}{count}d"
        text = call(function, source, *map(code.tensor, weights), **_convolution_options(node))
    ends = zip(*pads_of(node), _margins(node), strict=True)
    cuts = [f"{before - margin or ''}:{margin - after or ''}" for before, after, margin in ends]
    while cuts[-1:] == [":"]:
        cuts.pop()
    return f"{text}[:, :, {listed(cuts)}]" if is_transposed and cuts else text


def _linear(node: Node) -> Module | None:
    if (parts := _weights(node.inputs[1:], "weight", "bias")) is None:
        return None
    parts["weight"] = parts["weight"] if node.attrs["transB"] else parts["weight"].transposed()
    width, inputs = parts["weight"].data.shape
    return Module(call("nn.Linear", inputs, width, bias=None if "bias" in parts else False), parts)


@writes("MatMul Gemm _Linear")
def _product(code: ForwardPass, node: Node, a: Value, b: Value, bias: Value | None = None) -> str:
    left = code.tensor(a) + ".T" * node.attrs.get("transA", 0)
    if node in code.layers:
        return f"{code.layers[node]}({left})"
    right = code.tensor(b) + ".T" * node.attrs.get("transB", 0)
    product = f"{left} @ {right.removesuffix('.T.T')}"
    return product if bias is None else f"{product} + {code.tensor(bias)}"


@writes("_Boundary")
def _boundary(code: ForwardPass, node: Node, x: Value) -> str:
    """A constant gets a variable too, such as the first state of an unrolled RNN."""
    return code.tensor(x) if x.node.op != "Const" else f"({code.tensor(x)})"


@writes("_Attention")
def _attend(code: ForwardPass, node: Node, query: Value, key: Value, value: Value, mask: Value | None = None) -> str:
    width, scale, rate = (query.shape or (None,))[-1], node.attrs["scale"], node.attrs["dropout"]
    return call(
        "F.scaled_dot_product_attention",
        *map(code.tensor, (query, key, value)),
        attn_mask=mask and code.tensor(mask),
        dropout_p=f"{rate} if self.training else 0.0" if rate else None,
        is_causal=node.attrs.get("causal"),
        scale=None if width and math.isclose(scale, width**-0.5, rel_tol=1e-6) else number(scale),
    )


def _batch_norm(node: Node) -> Module | None:
    parts = _weights(node.inputs[1:], "weight", "bias", "running_mean", "running_var")
    rank = len(node.inputs[0].shape or ())
    if parts is None or not 2 <= rank <= 5:
        return None
    kind, steps = f"nn.BatchNorm{max(rank - 2, 1)}d", {"num_batches_tracked": InMemory(np.zeros((), np.int64))}
    kept = node.attrs["_momentum"]  # PyTorch states the rest
    options = {"eps": number(node.attrs["epsilon"]), "momentum": None if kept is None else round(1 - kept, 6)}
    return Module(call(kind, parts["weight"].data.size, **options), parts, steps)


@writes("BatchNormalization")
def _normalise_batch(code: ForwardPass, node: Node, x: Value, *weights: Value) -> str:
    if node in code.layers:
        return f"{code.layers[node]}({code.tensor(x)})"
    scale, offset, mean, variance = map(code.tensor, weights)
    statistics = f"{mean}.detach()", f"{variance}.detach()"
    return call("F.batch_norm", code.tensor(x), *statistics, scale, offset, eps=number(node.attrs["epsilon"]))


@writes("_BatchStatistics")
def _normalise_by_batch(code: ForwardPass, node: Node, x: Value, scale: Value, offset: Value) -> str:
    weights = code.tensor(scale), code.tensor(offset)
    return call("F.batch_norm", code.tensor(x), None, None, *weights, training=True, eps=number(node.attrs["epsilon"]))


def _layer_norm(node: Node) -> Module | None:
    if (parts := _weights(node.inputs[1:], "weight", "bias")) is None:
        return None
    shape = parts["weight"].data.shape
    sizes = as_tuple(shape) if shape[1:] else shape[0]
    return Module(call("nn.LayerNorm", sizes, eps=number(node.attrs["epsilon"])), parts)


@writes("LayerNormalization")
def _normalise_layer(code: ForwardPass, node: Node, x: Value, scale: Value, offset: Value) -> str:
    if node in code.layers:
        return f"{code.layers[node]}({code.tensor(x)})"
    weights = code.tensor(scale), code.tensor(offset)
    return call("F.layer_norm", code.tensor(x), f"{weights[0]}.shape", *weights, eps=number(node.attrs["epsilon"]))


def _embedding(node: Node) -> Module | None:
    parts = _weights([node.inputs[0]], "weight")
    return Module(call("nn.Embedding", *parts["weight"].data.shape), parts) if parts else None


def _dropout(node: Node) -> Module | None:
    """Dropping whole channels is told by the axes along which the noise varies."""
    rate, rank = node.inputs[1].constant(), len(node.inputs[0].shape or ())
    if rate is None or len(node.inputs) > 2:
        return None
    by_channel = node.attrs.get("_axes") == (0, 1) and 3 <= rank <= 5
    return Module(f"nn.Dropout{f'{rank - 2}d' if by_channel else ''}({round(float(rate), 6)})")


@writes("Dropout")
def _drop(code: ForwardPass, node: Node, x: Value, rate: Value, *_always_on: Value) -> str:
    if node in code.layers:
        return f"{code.layers[node]}({code.tensor(x)})"
    return call("F.dropout", code.tensor(x), code.number(rate))


#: The primitive that does the work of each layer op.
_MODULES: dict[str, Callable[[Node], Module | None]] = {
    "BatchNormalization": _batch_norm,
    "Conv": _convolution,
    "ConvTranspose": _convolution,
    "Gather": _embedding,
    "LayerNormalization": _layer_norm,
    "_Linear": _linear,
    "Dropout": _dropout,
    "GRU": recurrent_layer,
    "LSTM": recurrent_layer,
    "RNN": recurrent_layer,
}


def declare(graph: Graph, weights: Parameters) -> dict[Node, str]:
    """For each node that an `nn` layer does the work of, that layer's attribute."""
    attributes = {}
    for node in primitives_in(graph):
        module = _MODULES[node.op](node) if node.op in _MODULES and LAYER in node.attrs else None
        if module and (attribute := weights.layer(node.attrs[LAYER], module)):
            attributes[node] = attribute
    return attributes
