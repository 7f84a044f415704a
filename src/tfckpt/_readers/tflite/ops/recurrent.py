"""The fused recurrent operators, as loops. Their states start from zeros, as in LiteRT's first call."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tfckpt._graph.graph import Value
from tfckpt._graph.ops.loops import counted_loop
from tfckpt._readers.tflite.builder import TANH, OpaqueOperatorError, OperatorBuilder, steps_of, translates

#: Takes a builder for the loop's body, the step's input and the states. Gives the new states, the output first.
_Step = Callable[[OperatorBuilder, Value, list[Value]], list[Value]]
_NORM_EPSILON = 1e-8
#: The input of an LSTM that holds its cell state.
_MEMORY = 19


class _Cell(NamedTuple):
    step: _Step
    #: The width of each state.
    widths: list[Value]


def _product(build: OperatorBuilder, x: Value, kernel: Value) -> Value:
    return build.op("MatMul", x, kernel, transpose_b=True)


def _clipped(build: OperatorBuilder, x: Value, bound: float) -> Value:
    return build.op("ClipByValue", x, -bound, bound) if bound > 0 else x


def _time_axis(build: OperatorBuilder) -> int | None:
    """None for an operator that takes one step."""
    return int(not build.options["time_major"]) if "time_major" in build.options else None


def _cell_clip(build: OperatorBuilder, x: Value) -> float:
    """The converter sets 10. With a tanh, the memory grows by at most 1 in a step, so few steps never reach that."""
    axis, bound = _time_axis(build), float(build.options["cell_clip"])
    steps = 1 if axis is None else x.shape and x.shape[axis]
    if build.options["activation"] == TANH and steps and steps <= bound:
        return 0
    # A memory of integers stops at the end of its range, which may come sooner.
    stored = steps_of(build.tensor(_MEMORY)) if build.operator.kind != "BIDIRECTIONAL_SEQUENCE_LSTM" else None
    return min(bound or math.inf, -stored.range[0]) if stored else bound


def _normalised(build: OperatorBuilder, x: Value, scale: Value, offset: Value) -> Value:
    centred = build.op("Sub", x, build.op("Mean", x, -1, keep_dims=True))
    variance = build.op("Mean", build.op("Square", centred), -1, keep_dims=True)
    plain = build.op("Mul", centred, build.op("Rsqrt", build.op("AddV2", variance, _NORM_EPSILON)))
    return build.op("AddV2", build.op("Mul", plain, scale), offset)


def _lstm_cell(
    build: OperatorBuilder, x: Value, weights: Sequence[Value | None], norms: Sequence[Value | None]
) -> _Cell:
    """Each gate has its own weights. Without those of the input gate, that is 1 minus the forget gate."""
    if build.options.get("is_diagonal") or build.options.get("is_basic"):
        raise OpaqueOperatorError("is a kind of LSTM that only early converters or special tools write")
    gates, clip = "ifco" if weights[0] else "fco", _cell_clip(build, x)

    def by_gate(names: str, values: Sequence[Value | None]) -> dict[str, Value]:
        return {gate: value for gate, value in zip(names, values, strict=False) if value and gate in gates}

    kernels, recurrent_kernels, biases = (by_gate("ifco", weights[start : start + 4]) for start in (0, 4, 11))
    peepholes, scales, (projection, projection_bias) = (
        by_gate("ifo", weights[8:11]),
        by_gate("ifco", norms),
        weights[15:],
    )
    kernel, recurrent_kernel, bias = (
        build.op("ConcatV2", [own[gate] for gate in gates], 0) for own in (kernels, recurrent_kernels, biases)
    )

    def step(body: OperatorBuilder, x: Value, states: list[Value]) -> list[Value]:
        h, c = states
        total = body.op("AddV2", _product(body, x, kernel), _product(body, h, recurrent_kernel))
        split = body.node("Split", 1, total if scales else body.biased(total, bias), num_split=len(gates))
        sums = dict(zip(gates, split.outputs, strict=True))

        def gate(name: str, memory: Value) -> Value:
            y = sums[name]
            y = body.op("AddV2", y, body.op("Mul", memory, peepholes[name])) if name in peepholes else y
            y = _normalised(body, y, scales[name], biases[name]) if scales else y
            return body.activated(y, in_a_cell=True) if name == "c" else body.op("Sigmoid", y)

        forget = gate("f", c)
        added = body.op("Mul", gate("i", c) if "i" in gates else body.op("Sub", 1.0, forget), gate("c", c))
        c = _clipped(body, body.op("AddV2", body.op("Mul", forget, c), added), clip)
        h = body.op("Mul", gate("o", c), body.activated(c, in_a_cell=True))
        if projection:
            h = body.biased(_product(body, h, projection), projection_bias)
            h = _clipped(body, h, body.options["projection_clip"])
        return [h, c]

    return _Cell(step, [build.size(recurrent_kernels["f"], axis) for axis in (1, 0)])


def _run(build: OperatorBuilder, x: Value, cell: _Cell, *, backwards: bool = False) -> Value:
    axis = _time_axis(build)
    steps = build.op("Transpose", x, [1, 0, 2]) if axis else x
    steps = build.op("ReverseV2", steps, [0]) if backwards else steps
    batch = build.size(steps, -2)
    states = [build.op("Fill", build.vector([batch, width]), 0.0, name="zeros") for width in cell.widths]
    if axis is None:
        return cell.step(build, x, states)[0]
    length, element = build.size(steps, 0), [-1, -1]
    inputs = build.op("TensorListFromTensor", steps, element)
    outputs = build.op("TensorListReserve", element, length, element_dtype=x.dtype)

    def step(body: OperatorBuilder, time: Value, variables: list[Value]) -> list[Value]:
        item = body.op("TensorListGetItem", inputs, time, element, element_dtype=x.dtype)
        new = cell.step(body, item, variables[1:])
        return [body.op("TensorListSetItem", variables[0], time, new[0]), *new]

    written, *_ = counted_loop(build, length, [outputs, *states], step)
    y = build.op("TensorListStack", written, element, element_dtype=x.dtype)
    y = build.op("ReverseV2", y, [0]) if backwards else y
    return build.op("Transpose", y, [1, 0, 2]) if axis else y


@translates("LSTM UNIDIRECTIONAL_SEQUENCE_LSTM")
def _lstm(build: OperatorBuilder, x: Value, *rest: Value | None) -> Value:
    if len(build.results) != 1:
        raise OpaqueOperatorError("is a kind of LSTM that only early converters or special tools write")
    return _run(build, x, _lstm_cell(build, x, rest[:17], rest[19:]))


@translates("BIDIRECTIONAL_SEQUENCE_LSTM")
def _bidirectional_lstm(build: OperatorBuilder, x: Value, *rest: Value | None) -> list[Value]:
    if any(rest[38:]):
        raise OpaqueOperatorError("has an auxiliary input, as only a stack of TensorFlow 1's bidirectional layers does")
    ways = [
        _run(own, x, _lstm_cell(own, x, rest[start : start + 17], ()), backwards=bool(start))
        for own, start in ((build.within("forward"), 0), (build.within("backward"), 17))
    ]
    return [build.op("ConcatV2", ways, -1)] if build.options["merge"] else ways


@translates("RNN UNIDIRECTIONAL_SEQUENCE_RNN")
def _rnn(build: OperatorBuilder, x: Value, kernel: Value, recurrent_kernel: Value, bias: Value, _: Value) -> Value:
    def step(body: OperatorBuilder, x: Value, states: list[Value]) -> list[Value]:
        total = body.op("AddV2", _product(body, x, kernel), _product(body, states[0], recurrent_kernel))
        return [body.activated(body.biased(total, bias), in_a_cell=True)]

    return _run(build, x, _Cell(step, [build.size(kernel, 0)]))
