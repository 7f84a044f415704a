"""Recurrent layers over a whole sequence, one step of tf.contrib's fused cells, and the end of its beam search."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from tfckpt._graph.graph import Node
from tfckpt._layers.raising.recurrent.fused import TANH_IS_FLAT
from tfckpt._layers.recognise.layer import Activation
from tfckpt._storage.tensors.dtypes import INT32, INT64
from tfckpt._translate.primitives.builder import OpBuilder
from tfckpt._translate.primitives.lowerings.reductions import running_sum, top
from tfckpt._translate.primitives.lowerings.reshaping import flipped
from tfckpt._translate.primitives.lowerings.slicing import split
from tfckpt._translate.primitives.op_types import TAKE_ALPHA, TAKE_BETA, USUAL_ACTIVATIONS
from tfckpt._translate.primitives.operand import Operand
from tfckpt._translate.primitives.table import Untranslatable, lowers

_AS_ONNX = {"Linear": Activation("Affine", 1.0, 0.0), "Elu": Activation("Elu", 1.0)}


def activation_attributes(op: str, given: Sequence[Activation]) -> dict[str, Any]:
    """Only the activations that take an alpha or a beta have a place in those lists."""
    activations = [_AS_ONNX.get(activation.name, activation) for activation in given]
    names = [activation.name for activation in activations]
    lists = {
        "activations": [] if tuple(names) == USUAL_ACTIVATIONS[op] else names,
        "activation_alpha": [each.alpha for each in activations if each.name in TAKE_ALPHA],
        "activation_beta": [each.beta for each in activations if each.name in TAKE_BETA],
    }
    return {name: items for name, items in lists.items() if items}


def rows_at(sequence: Operand, steps: Operand) -> Operand:
    """result[t, b] = sequence[steps[t, b], b]"""
    _, batch, width = sequence.sizes()
    return sequence.reshaped([-1, width]).take(steps * batch + sequence.build.range(batch))


def _taken_steps_first(x: Operand, mask: Operand) -> Operand:
    """ONNX can only cut a row short. So the steps that a row takes move to the front, and keep their order."""
    build, count = x.build, x.size(0)
    steps = build.range(count).unsqueezed([1])
    urgency = build.where(mask, -steps, -steps - count).known(mask.shape)
    return rows_at(x, top(urgency.transposed([1, 0]), count)[1].cast(INT64).transposed([1, 0]))


def _clipped_steps(x: Operand, weights: Sequence[Operand | None], clip: float, **attrs: Any) -> list[Operand]:
    """ONNX's own `clip` is for the sums of the gates. So its LSTM takes one step at a time."""
    build, units = x.build, attrs["hidden_size"]
    steps, rows, _ = x.shape or ()

    def step(turn: Operand, *states: Operand) -> list[Operand]:
        given = [x.take(turn).unsqueezed([0]), *weights, None, *states]
        _, hidden, memory = build.node("LSTM", given, [x.dtype] * 3, **attrs)
        if clip < TANH_IS_FLAT:
            hidden = hidden * math.tanh(clip) / memory.apply("Abs").apply("Max", clip).apply("Tanh")
        return [hidden, memory.apply("Clip", -clip, clip), hidden.known((1, rows, units)).squeezed([0])]

    *lasts, every = build.repeated(x.size(0), [build.zeros([1, x.size(1), units], x.dtype)] * 2, step)
    return [every.known((steps, rows, units)), *(last.known((1, rows, units)).squeezed([0]) for last in lasts)]


@lowers("_LSTM _GRU _RNN")
def _whole_sequence(
    build: OpBuilder, node: Node, x: Operand, kernel: Operand, state: Operand, *rest: Operand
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

    def one_direction(tensor: Operand | None) -> Operand | None:
        return None if tensor is None else tensor.unsqueezed([0])

    inputs = [x.known((steps, rows, width)), *map(one_direction, (kernel, state, given.get("bias")))]
    attrs = activation_attributes(node.op[1:], node.attrs["activations"])
    if "clip" in node.attrs:
        return _clipped_steps(x.known((steps, rows, width)), inputs[1:], node.attrs["clip"], hidden_size=units, **attrs)
    inputs.append(None if lengths is None else build.as_sizes(lengths, INT32))
    inputs += [one_direction(given.get(name)) for name in names]
    while inputs[-1] is None:
        inputs.pop()
    attrs |= {"linear_before_reset": 1} if node.attrs["reset_after"] else {}
    attrs["_memory_is_used"] = any(value.is_used for value in node.outputs[2:])
    every, *lasts = build.node(node.op[1:], inputs, [x.dtype] * len(node.outputs), hidden_size=units, **attrs)
    every = every.known((steps, 1, rows, units)).squeezed([1])
    lasts = [last.known((1, rows, units)).squeezed([0]) for last in lasts]
    for place, name in enumerate(names):
        if lengths is not None and name in given:  # runtimes differ for a row that takes no step
            lasts[place] = build.where(lengths.unsqueezed([1]) > 0, lasts[place], given[name])
    if mask is not None:
        first = given["h"] if "h" in given else build.filled([x.size(1), state.size(1)], 0, x.dtype)
        every = rows_at(build.concat([first.unsqueezed([0]), every], 0), running_sum(mask.cast(INT64)))
    return [every, *lasts]


@lowers("CudnnRNN CudnnRNNV2 CudnnRNNV3")
def _unfused(build: OpBuilder, node: Node, *_: Operand) -> Operand:
    if node.attrs["is_training"] and node.attrs["dropout"] > 0:
        raise Untranslatable("with its dropout on, which --inference turns off")
    raise Untranslatable("that is not in float32, has a projection, skips its input's product or has weights that vary")


def _dense(parts: list[Operand], kernel: Operand, bias: Operand) -> Operand:
    return kernel.build.op("MatMul", kernel.build.concat(parts, 1), kernel).known((None, None)) + bias


@lowers("LSTMBlockCell")
def _lstm_step(
    build: OpBuilder, node: Node, x: Operand, memory: Operand, hidden: Operand, kernel: Operand, *rest: Operand
) -> list[Operand]:
    *peepholes, bias = rest
    enter, candidate, forget, leave = split(_dense([x, hidden], kernel, bias), 1, 4)
    if node.attrs["use_peephole"]:
        enter, forget = enter + memory * peepholes[0], forget + memory * peepholes[1]
    enter, forget = enter.apply("Sigmoid"), (forget + node.attrs["forget_bias"]).apply("Sigmoid")
    candidate = candidate.apply("Tanh")
    memory = candidate * enter + memory * forget
    if (limit := node.attrs["cell_clip"]) > 0:
        memory = memory.apply("Clip", -limit, limit)
    leave = (leave + memory * peepholes[2] if node.attrs["use_peephole"] else leave).apply("Sigmoid")
    squashed = memory.apply("Tanh")
    return [enter, memory, forget, leave, candidate, squashed, squashed * leave]


@lowers("GRUBlockCell")
def _gru_step(build: OpBuilder, node: Node, x: Operand, hidden: Operand, *weights: Operand) -> list[Operand]:
    gate_kernel, kernel, gate_bias, bias = weights
    reset, update = split(_dense([x, hidden], gate_kernel, gate_bias).apply("Sigmoid"), 1, 2)
    candidate = _dense([x, hidden * reset], kernel, bias).apply("Tanh")
    return [reset, update, candidate, update * (hidden - candidate) + candidate]


@lowers("GatherTree Addons>GatherTree")
def _follow_beams(
    build: OpBuilder, node: Node, ids: Operand, parents: Operand, lengths: Operand, end: Operand
) -> Operand:
    """Each beam is followed back from its last step. After its first end token, it has only end tokens."""
    steps, batch, width = ids.known((None,) * 3).sizes()
    lengths, start = lengths.cast(INT64).unsqueezed([1]), build.range(width).apply("Expand", [batch, width])

    def back(turn: Operand, beams: Operand) -> list[Operand]:
        step = steps - 1 - turn
        tokens, earlier = (build.op("GatherElements", x.take(step), beams, axis=1) for x in (ids, parents))
        return [build.where(step < lengths, earlier.cast(INT64), beams), build.where(step < lengths, tokens, end)]

    tokens = flipped(build.repeated(steps, [start], back)[1].known(ids.shape), [0])
    return build.where(running_sum(tokens.equals(end).cast(INT64), exclusive=True) > 0, end, tokens)
