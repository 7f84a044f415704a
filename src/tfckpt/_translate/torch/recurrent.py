"""LSTM, GRU and RNN. A cell that PyTorch's kernels lack gets a subclass with the same weights.

For PyTorch these primitives take `x`, the weights, a mask and the first states, and their sequences have three axes.
Without a mask they give what the `nn` layer does. With one, the last states have no axis for the direction.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from tfckpt._graph.graph import Node, Value
from tfckpt._layers.raising.recurrent.fused import GATE_ORDERS
from tfckpt._lazy import np
from tfckpt._storage.tensors.data import InMemory
from tfckpt._storage.tensors.dtypes import INT64
from tfckpt._translate.primitives.builder import ABSENT, OpBuilder
from tfckpt._translate.primitives.lowerings.recurrent import activation_attributes
from tfckpt._translate.primitives.op_types import TAKE_ALPHA, TAKE_BETA, TORCH_GATE_ORDERS, USUAL_ACTIVATIONS
from tfckpt._translate.primitives.operand import Operand
from tfckpt._translate.primitives.table import Untranslatable, lowers
from tfckpt._translate.torch.forward_pass import ForwardPass, writes
from tfckpt._translate.torch.printing import call, listed, number
from tfckpt._translate.torch.weights import Module, Parameter

_OPTIONAL = {"bias", "h", "c", "lengths", "mask"}
_PLAIN = {"Sigmoid": "torch.sigmoid", "Tanh": "torch.tanh", "Relu": "F.relu", "Softsign": "F.softsign"}


def _mask_of(x: Operand, given: Mapping[str, Operand]) -> Operand | None:
    """With the batch first, as `x` has it."""
    if "lengths" in given:
        return x.build.range(x.size(1)) < given["lengths"].known((None,)).cast(INT64).unsqueezed([1])
    return given["mask"].transposed([1, 0]) if "mask" in given else None


@lowers("_LSTM _GRU _RNN", only_for="PyTorch")
def _in_its_own_layout(
    build: OpBuilder, node: Node, x: Operand, kernel: Operand, state: Operand, *rest: Operand
) -> list[Operand]:
    op, given = node.op[1:], dict(zip(node.attrs["optional"], rest, strict=True))
    if unknown := set(given) - _OPTIONAL:
        raise Untranslatable(f"with {', '.join(sorted(unknown))}")
    width, units = ((matrix.shape or ())[1] for matrix in (kernel, state))
    batch_first = x.known((None, None, width)).place(0) != 0 or "mask" in given or "lengths" in given
    order = [1, 0, 2] if batch_first else [0, 1, 2]
    x = x.transposed(order)
    mask, shape = _mask_of(x, given), (*(x.shape or ())[:2], units)

    def one_direction(*tensors: Operand | None) -> list[Operand | None]:
        return [None if tensor is None else tensor.unsqueezed([0]) for tensor in tensors]

    starts = one_direction(*(given.get(name) for name in "hc"[: len(node.outputs) - 1]))
    inputs = [x, *one_direction(kernel, state, given.get("bias")), mask, *starts]
    attrs = activation_attributes(op, node.attrs["activations"])
    attrs |= {"hidden_size": units, "batch_first": batch_first, "linear_before_reset": node.attrs["reset_after"]}
    attrs["cell_clip"] = node.attrs.get("clip")
    every, *lasts = build.node(op, inputs, [x.dtype] * len(node.outputs), **attrs)
    every, rows = every.known(shape), shape[order[1]]
    if mask is None:
        return [every.transposed(order), *(last.known((1, rows, units)).squeezed([0]) for last in lasts)]
    lasts = [last.known((rows, units)) for last in lasts]
    every = build.where(mask.unsqueezed([2]), every, 0) if "lengths" in given else every
    return [every.transposed(order), *lasts]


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
    sizes = width, node.attrs["hidden_size"]
    options: dict[str, Any] = {"bias": None if bias else False, "batch_first": node.attrs["batch_first"] or None}
    usual = USUAL_ACTIVATIONS[node.op]
    given, reset_after = tuple(node.attrs.get("activations", usual)), node.attrs.get("linear_before_reset")
    if clip := node.attrs.get("cell_clip"):
        options["clip"] = number(clip)
    elif given == usual and (node.op != "GRU" or reset_after):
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


def _first_state(code: ForwardPass, starts: Sequence[Value | None]) -> list[str]:
    """The argument for it, unless it is zeros."""
    if all(map(_is_zeros, starts)):
        return []
    like = code.tensor(next(start for start in starts if start is not None))
    given = [f"torch.zeros_like({like})" if start is None else code.tensor(start) for start in starts]
    return [given[0] if len(given) == 1 else f"({given[0]}, {given[1]})"]


@writes("LSTM GRU RNN")
def _run(code: ForwardPass, node: Node, x: Value, *rest: Value | None) -> str:
    layer, source, mask, state = code.layers[node], code.tensor(x), rest[3], _first_state(code, rest[4:])
    wanted = zip(node.outputs, ("outputs", "hidden", "cell"), strict=False)
    every, *lasts = (code.named(name) if code.uses[value] else "_" for value, name in wanted)
    if mask is None:
        last = lasts[0] if len(lasts) == 1 or set(lasts) == {"_"} else f"({listed(lasts)})"
        code.line(f"{every}, {last} = {call(layer, source, *state)}")
    else:
        every = code.named("outputs")
        code.line(f"{every} = {call('run_masked', layer, source, code.tensor(mask), *state)}")
        texts = f"{every}[:, -1]", call("last_cell", layer, source, code.tensor(mask), every, *state)
        for name, text in zip(lasts, texts, strict=False):
            if name != "_":
                code.line(f"{name} = {text}")
    code.code.update(zip(node.outputs, [every, *lasts], strict=True))
    return ""
