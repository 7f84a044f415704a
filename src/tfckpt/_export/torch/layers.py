"""The primitives of layer ops. Each is an `nn` layer if its weights are constants, and a function of `F` otherwise.

A recurrent cell that PyTorch's kernels lack gets a subclass with the same weights.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from tfckpt._edit.torch_layout.cells import TORCH_GATE_ORDERS
from tfckpt._export.torch.forward_pass import ForwardPass, writes
from tfckpt._export.torch.printing import as_tuple, call, listed, number, one_or_each
from tfckpt._export.torch.weights import Module, Parameter, Parameters
from tfckpt._export.torch.windows import padded_input, padding_of, pads_of
from tfckpt._graph.graph import Graph, Node, Value
from tfckpt._graph.ops.layers import LAYER
from tfckpt._layers.raising.recurrent.fused import GATE_ORDERS
from tfckpt._lazy import np
from tfckpt._storage.tensors.data import InMemory
from tfckpt._translate.primitives.builder import ABSENT, primitives_in
from tfckpt._translate.primitives.op_types import TAKE_ALPHA, TAKE_BETA, USUAL_ACTIVATIONS

_PLAIN = {"Sigmoid": "torch.sigmoid", "Tanh": "torch.tanh", "Relu": "F.relu", "Softsign": "F.softsign"}


def _activations(node: Node) -> list[str]:
    alphas, betas = iter(node.attrs.get("activation_alpha", ())), iter(node.attrs.get("activation_beta", ()))
    texts = []
    for name in node.attrs.get("activations", USUAL_ACTIVATIONS[node.op]):
        alpha = next(alphas) if name in TAKE_ALPHA else 0.0
        beta = next(betas) if name in TAKE_BETA else 0.0
        others = {"Affine": "nn.Identity()", "HardSigmoid": f"HardSigmoid({number(alpha)}, {number(beta)})"}
        texts.append(_PLAIN.get(name) or others.get(name) or f"F.{name.lower()}")
    return texts


def _constructor(node: Node, width: int, bias: bool) -> str:
    sizes, options = (width, node.attrs["hidden_size"]), {"bias": None if bias else False}
    usual = USUAL_ACTIVATIONS[node.op]
    given, reset_after = tuple(node.attrs.get("activations", usual)), node.attrs.get("linear_before_reset")
    if given == usual and (node.op != "GRU" or reset_after):
        return call(f"nn.{node.op}", *sizes, **options)
    if (node.op, given) == ("RNN", ("Relu",)):
        return call("nn.RNN", *sizes, nonlinearity="'relu'", **options)
    roles = {"LSTM": ("gate", "activation", "output"), "GRU": ("gate", "activation"), "RNN": ("activation",)}[node.op]
    rows = zip(roles, _activations(node), given, usual, strict=True)
    unusual = {role: text for role, text, name, default in rows if name != default}
    resets = {"reset_after": False} if node.op == "GRU" and not reset_after else {}
    return call(f"Stepwise{node.op}", *sizes, **options, **unusual, **resets)


def recurrent_layer(node: Node) -> Module:
    """Its weights are reordered, so each is marked with the constant that it comes from."""
    weights = [value for value in node.inputs[1:4] if value.node.op != ABSENT]
    order = [GATE_ORDERS[node.op].index(gate) for gate in TORCH_GATE_ORDERS[node.op]]
    units, parts = node.attrs["hidden_size"], {}
    for kind, value in zip(("weight_ih", "weight_hh", "bias"), weights, strict=False):
        array = Parameter.of(value).data.load()[0]
        halves = zip(("bias_ih", "bias_hh"), np.split(array, 2), strict=True) if kind == "bias" else [(kind, array)]
        for name, half in halves:
            gates = half.reshape(len(order), units, *half.shape[1:])[order].reshape(half.shape)
            parts[f"{name}_l0"] = Parameter(value.node, InMemory(gates), (value, name))
    return Module(_constructor(node, parts["weight_ih_l0"].data.shape[1], len(weights) > 2), parts)


def _is_zeros(value: Value | None) -> bool:
    while value is not None and value.node.op in ("Unsqueeze", "Identity", "Tile", "Expand"):
        value = value.node.inputs[0]
    if value is None:
        return True
    node = value.node
    return node.op in ("Const", "ConstantOfShape") and not node.stored and not node.attrs["value"].load().any()


@writes("LSTM GRU RNN")
def _run(code: ForwardPass, node: Node, x: Value, *rest: Value | None) -> str:
    lengths, *starts = (*rest[3:], None, None, None)[: 3 if node.op == "LSTM" else 2]
    source, state = code.tensor(x), []
    if not all(map(_is_zeros, starts)):
        like = code.tensor(next(start for start in starts if start is not None))
        given = [f"torch.zeros_like({like})" if start is None else code.tensor(start) for start in starts]
        state = [given[0] if len(given) == 1 else f"({given[0]}, {given[1]})"]
    if lengths is None:
        text = call(code.layers[node], source, *state)
    else:
        text = call("run_to_lengths", code.layers[node], source, code.tensor(lengths), *state)
    wanted = zip(node.outputs, ("outputs", "hidden", "cell"), strict=False)
    every, *lasts = (code.named(name) if code.uses[value] else "_" for value, name in wanted)
    last = lasts[0] if len(lasts) == 1 or set(lasts) == {"_"} else f"({listed(lasts)})"
    code.line(f"{every}, {last} = {text}")
    code.code.update(zip(node.outputs, [f"{every}.unsqueeze(1)", *lasts], strict=True))
    return ""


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
    return f"{text}[:, :, {listed(cuts)}]" if is_transposed and set(cuts) != {":"} else text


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
    product = f"{left} @ {code.tensor(b)}{'.T' * node.attrs.get('transB', 0)}"
    return product if bias is None else f"{product} + {code.tensor(bias)}"


@writes("_Attention")
def _attend(code: ForwardPass, node: Node, query: Value, key: Value, value: Value, mask: Value | None = None) -> str:
    width, scale, rate = (query.shape or (None,))[-1], node.attrs["scale"], node.attrs["dropout"]
    return call(
        "F.scaled_dot_product_attention",
        *map(code.tensor, (query, key, value)),
        attn_mask=mask and code.tensor(mask),
        dropout_p=f"{rate} if self.training else 0.0" if rate else None,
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
#: These modules have attributes, such as `dropout`, that are common names for a layer. So none has a layer within it.
_LEAVES = ("Dropout", "GRU", "LSTM", "RNN")


def declare(graph: Graph, weights: Parameters) -> dict[Node, str]:
    """For each node that an `nn` layer does the work of, that layer's attribute."""
    attributes = {}
    for node in primitives_in(graph):
        module = _MODULES[node.op](node) if node.op in _MODULES and LAYER in node.attrs else None
        if module and (attribute := weights.layer(node.attrs[LAYER], module, node.op not in _LEAVES)):
            attributes[node] = attribute
    return attributes
