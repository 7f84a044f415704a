"""One step of tf.contrib's fused recurrent cells, and the end of its beam search."""

from __future__ import annotations

from tfckpt._graph.graph import Node
from tfckpt._translate.onnx.builder import OnnxBuilder
from tfckpt._translate.onnx.lowerings.reductions import running_sum
from tfckpt._translate.onnx.lowerings.reshaping import flipped
from tfckpt._translate.onnx.lowerings.slicing import split
from tfckpt._translate.onnx.op_types import INT64
from tfckpt._translate.onnx.table import lowers
from tfckpt._translate.onnx.tensor import Operand


def _dense(parts: list[Operand], kernel: Operand, bias: Operand) -> Operand:
    return kernel.build.op("MatMul", kernel.build.concat(parts, 1), kernel).known((None, None)) + bias


@lowers("LSTMBlockCell")
def _lstm_step(
    build: OnnxBuilder, node: Node, x: Operand, memory: Operand, hidden: Operand, kernel: Operand, *rest: Operand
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
def _gru_step(build: OnnxBuilder, node: Node, x: Operand, hidden: Operand, *weights: Operand) -> list[Operand]:
    gate_kernel, kernel, gate_bias, bias = weights
    reset, update = split(_dense([x, hidden], gate_kernel, gate_bias).apply("Sigmoid"), 1, 2)
    candidate = _dense([x, hidden * reset], kernel, bias).apply("Tanh")
    return [reset, update, candidate, update * (hidden - candidate) + candidate]


@lowers("GatherTree Addons>GatherTree")
def _follow_beams(
    build: OnnxBuilder, node: Node, ids: Operand, parents: Operand, lengths: Operand, end: Operand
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
