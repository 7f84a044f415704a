"""LSTM, GRU and RNN. A cell that PyTorch's kernels lack gets a subclass with the same weights."""

from __future__ import annotations

from tfckpt._graph.graph import Node, Value
from tfckpt._layers.raising.recurrent.fused import GATE_ORDERS
from tfckpt._lazy import np
from tfckpt._storage.tensors.data import InMemory
from tfckpt._translate.primitives.builder import ABSENT
from tfckpt._translate.primitives.op_types import TAKE_ALPHA, TAKE_BETA, TORCH_GATE_ORDERS, USUAL_ACTIVATIONS
from tfckpt._translate.torch.forward_pass import ForwardPass, writes
from tfckpt._translate.torch.printing import call, listed, number
from tfckpt._translate.torch.weights import Module, Parameter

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
