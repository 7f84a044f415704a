"""The fused recurrent nodes of `_export/recurrent`, as ONNX's LSTM, GRU and RNN."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tfckpt._graph.graph import Node
from tfckpt._layers.recognise.layer import Activation
from tfckpt._lazy import np
from tfckpt._storage.tensors.data import InMemory
from tfckpt._translate.onnx.builder import OnnxBuilder
from tfckpt._translate.onnx.lowerings.reductions import running_sum, top
from tfckpt._translate.onnx.op_types import INT32, INT64
from tfckpt._translate.onnx.table import Untranslatable, is_used, lowers
from tfckpt._translate.onnx.tensor import Operand

_USUAL = {"_LSTM": ["Sigmoid", "Tanh", "Tanh"], "_GRU": ["Sigmoid", "Tanh"], "_RNN": ["Tanh"]}
#: This opens or shuts a gate, whatever the state adds to it.
_SATURATING = 1e4
_AS_ONNX = {"Linear": Activation("Affine", 1.0, 0.0), "Elu": Activation("Elu", 1.0)}


def _activation_attributes(op: str, given: Sequence[Activation]) -> dict[str, Any]:
    """Only the activations that take an alpha or a beta have a place in those lists."""
    activations = [_AS_ONNX.get(activation.name, activation) for activation in given]
    names = [activation.name for activation in activations]
    lists = {
        "activations": [] if names == _USUAL[op] else names,
        "activation_alpha": [each.alpha for each in activations if each.name in ("Affine", "HardSigmoid", "Elu")],
        "activation_beta": [each.beta for each in activations if each.name in ("Affine", "HardSigmoid")],
    }
    return {name: items for name, items in lists.items() if items}


def _rows_at(sequence: Operand, steps: Operand) -> Operand:
    """result[t, b] = sequence[steps[t, b], b]"""
    _, batch, width = sequence.sizes()
    return sequence.reshaped([-1, width]).take(steps * batch + sequence.build.range(batch))


def _taken_steps_first(x: Operand, mask: Operand) -> Operand:
    """ONNX can only cut a row short. So the steps that a row takes move to the front, and keep their order."""
    build, count = x.build, x.size(0)
    steps = build.range(count).unsqueezed([1])
    urgency = build.where(mask, -steps, -steps - count).known(mask.shape)
    return _rows_at(x, top(urgency.transposed([1, 0]), count)[1].cast(INT64).transposed([1, 0]))


def _holding_memory(x: Operand, kernel: Operand, lengths: Operand, gate: Activation) -> tuple[Operand, Operand]:
    """An LSTM's input and kernel with one more feature, which past a row's end shuts out all that would change c."""
    weights = kernel.constant()
    if weights is None or gate.name not in ("Sigmoid", "HardSigmoid"):
        return x, kernel
    build, units = x.build, len(weights) // 4
    is_padding = (build.range(x.size(0)).unsqueezed([1]) >= lengths).unsqueezed([2])
    column = np.repeat(np.array([-_SATURATING, 0, _SATURATING, 0], weights.dtype), units)  # the gates lie as "iofc"
    wider = build.weight(InMemory(np.column_stack([weights, column])), kernel.value.node, (kernel.value, "wider"))
    return build.concat([build.where(is_padding, 0, x), is_padding.cast(x.dtype)], 2), wider


@lowers("_LSTM _GRU _RNN")
def _whole_sequence(
    build: OnnxBuilder, node: Node, x: Operand, kernel: Operand, state: Operand, *rest: Operand
) -> list[Operand]:
    given = dict(zip(node.attrs["optional"], rest, strict=True))
    width, units = ((matrix.shape or ())[1] for matrix in (kernel, state))
    steps, rows = (x.known((None, None, width)).shape or ())[:2]
    names = "hc"[: len(node.outputs) - 1]
    mask, lengths = given.get("mask"), given.get("lengths")
    if mask is not None:
        x, lengths = _taken_steps_first(x, mask), mask.cast(INT64).reduced("ReduceSum", [0])
    elif lengths is not None:
        lengths = lengths.known((None,)).cast(INT64).apply("Clip", 0, x.size(0))

    # OpenVINO's last states are those after the padding. So h is read from the outputs, and c is held still.
    is_portable = lengths is not None and not build.for_training
    if lengths is not None and is_portable and node.op == "_LSTM" and is_used(node.outputs[2]):
        x, kernel = _holding_memory(x, kernel, lengths, node.attrs["activations"][0])

    def one_direction(tensor: Operand | None) -> Operand | None:
        return None if tensor is None else tensor.unsqueezed([0])

    inputs = [
        x,
        *map(one_direction, (kernel, state, given.get("bias"))),
        None if lengths is None else lengths.cast(INT32),
    ]
    inputs += [one_direction(given.get(name)) for name in names]
    while inputs[-1] is None:
        inputs.pop()
    attrs = _activation_attributes(node.op, node.attrs["activations"])
    attrs |= {"linear_before_reset": 1} if node.attrs["reset_after"] else {}
    every, *lasts = build.node(node.op[1:], inputs, [x.dtype] * len(node.outputs), hidden_size=units, **attrs)
    every = every.known((steps, 1, rows, units)).squeezed([1])
    lasts = [last.known((1, rows, units)).squeezed([0]) for last in lasts]
    if lengths is not None and is_portable:
        lasts[0] = _rows_at(every, (lengths - 1).apply("Max", 0))
    for place, name in enumerate(names):
        if lengths is not None and (name in given or is_portable):  # runtimes differ for a row that takes no step
            lasts[place] = build.where(lengths.unsqueezed([1]) > 0, lasts[place], given.get(name, 0))
    if mask is not None:
        first = given["h"] if "h" in given else build.filled([x.size(1), state.size(1)], 0, x.dtype)
        every = _rows_at(build.concat([first.unsqueezed([0]), every], 0), running_sum(mask.cast(INT64)))
    return [every, *lasts]


@lowers("CudnnRNN CudnnRNNV2 CudnnRNNV3")
def _unfused(build: OnnxBuilder, node: Node, *_: Operand) -> Operand:
    if node.attrs["is_training"] and node.attrs["dropout"] > 0:
        raise Untranslatable("with its dropout on, which --inference turns off")
    raise Untranslatable("that is not in float32, has a projection, skips its input's product or has weights that vary")
