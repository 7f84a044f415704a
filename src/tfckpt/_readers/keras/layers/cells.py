"""One step of each recurrent cell. The gates lie side by side in a kernel: i, f, c, o in an LSTM, z, r, h in a GRU."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from tfckpt._graph.graph import Value
from tfckpt._readers.keras.builder import LayerBuilder, NotTranslatedError
from tfckpt._readers.keras.calls import refuse_training
from tfckpt._readers.keras.catalog import CELL_WEIGHTS, LayerClass
from tfckpt._readers.keras.layers.activations import activate
from tfckpt._readers.keras.layers.convolution import as_configured, convolve, kernel_of

GATES = {"LSTM": "ifco", "GRU": "zrh", "SimpleRNN": "h"}
SIMPLE = "units! activation use_bias=true dropout recurrent_dropout"
#: TensorFlow 2 made `reset_after` the default. A config without the option is from before it existed.
GRU = f"{SIMPLE} recurrent_activation use_cudnn reset_after=false"
LSTM = f"{SIMPLE} recurrent_activation use_cudnn unit_forget_bias"
RETIRED = "implementation enable_caching_device"

LayerClass("SimpleRNNCell", SIMPLE, weights=CELL_WEIGHTS, retired=RETIRED).register()
LayerClass("GRUCell", GRU, weights=CELL_WEIGHTS, retired=RETIRED).register()
LayerClass("LSTMCell", LSTM, weights=CELL_WEIGHTS, retired=RETIRED).register()
LayerClass("StackedRNNCells", "cells!", holds="cells").register()


class CellRule(NamedTuple):
    #: Takes a builder for the loop's body, the step's input and the states. Gives the new states, the output first.
    step: Callable[[LayerBuilder, Value, list[Value]], list[Value]]
    states: int
    #: Takes the input with time first, and gives the shape of a state.
    state_shape: Callable[[Value], Value]


class CellKernels(NamedTuple):
    kernel: Value
    recurrent_kernel: Value
    bias: Value | None


def cell_kind(kind: str) -> str:
    return kind.removeprefix("CuDNN").removesuffix("Cell")


def cell_weights(build: LayerBuilder) -> CellKernels:
    """As Keras 2 and 3 keep them."""
    kind = build.layer.kind
    if build.options.get("separate_gates"):
        parts = ([build.weight(f"{name}_{gate}") for gate in GATES[kind]] for name in CellKernels._fields)
        return CellKernels(*(build.op("ConcatV2", own, -1) for own in parts))
    kernel, recurrent_kernel = build.weight("kernel"), build.weight("recurrent_kernel")
    if not kind.startswith("CuDNN"):
        return CellKernels(kernel, recurrent_kernel, build.optional_weight("bias"))
    # cuDNN reads the numbers of each gate's [in, units] as [units, in], and has a second bias for the state.
    count, biases = len(GATES[cell_kind(kind)]), build.reshape(build.weight("bias"), [2, -1])
    turned = []
    for whole in (kernel, recurrent_kernel):
        gates = build.node("Split", 1, whole, num_split=count).outputs
        rows = build.size(whole, 0)
        turned.append(build.op("ConcatV2", [build.transpose(build.reshape(g, [-1, rows]), [1, 0]) for g in gates], 1))
    return CellKernels(turned[0], turned[1], build.op("Sum", biases, 0) if kind == "CuDNNLSTM" else biases)


def cell_of(build: LayerBuilder) -> CellRule:
    """The cell of `build.layer`, which is a recurrent layer or a cell."""
    layer = build.layer
    if not layer.built_in:
        raise NotTranslatedError(f"has a cell of the class {layer.kind}, whose code tfckpt does not have")
    if layer.problem:
        raise NotTranslatedError(layer.problem)
    if build.options.get("dropout") or build.options.get("recurrent_dropout"):
        refuse_training(build)
    if build.dimensions:
        return _convolutional_lstm(build)
    kind, weights = cell_kind(layer.kind), cell_weights(build)
    step = {"LSTM": _lstm, "GRU": _gru, "SimpleRNN": _simple}[kind]
    return CellRule(
        lambda body, x, states: step(body, x, states, weights),
        2 if kind == "LSTM" else 1,
        lambda steps: build.vector([build.size(steps, 1), build.size(weights.recurrent_kernel, 0)]),
    )


def _gate(build: LayerBuilder, x: Value) -> Value:
    return activate(build, x, "recurrent_activation")


def _biased(build: LayerBuilder, x: Value, bias: Value | None) -> Value:
    return x if bias is None else build.op("BiasAdd", x, bias)


def _sum(build: LayerBuilder, x: Value, h: Value, weights: CellKernels) -> Value:
    total = build.op("AddV2", build.op("MatMul", x, weights.kernel), build.op("MatMul", h, weights.recurrent_kernel))
    return _biased(build, total, weights.bias)


def _simple(build: LayerBuilder, x: Value, states: list[Value], weights: CellKernels) -> list[Value]:
    return [activate(build, _sum(build, x, states[0], weights))]


def _lstm(build: LayerBuilder, x: Value, states: list[Value], weights: CellKernels) -> list[Value]:
    return _lstm_gates(build, _sum(build, x, states[0], weights), states[1], 1)


def _lstm_gates(build: LayerBuilder, total: Value, c: Value, axis: int) -> list[Value]:
    i, f, candidate, o = build.node("Split", axis, total, num_split=4).outputs
    kept, added = build.op("Mul", _gate(build, f), c), build.op("Mul", _gate(build, i), activate(build, candidate))
    c = build.op("AddV2", kept, added)
    return [build.op("Mul", _gate(build, o), activate(build, c)), c]


def _gru(build: LayerBuilder, x: Value, states: list[Value], weights: CellKernels) -> list[Value]:
    def thirds(value: Value) -> list[Value]:
        return list(build.node("Split", 1, value, num_split=3).outputs)

    (h,), bias, state_bias = states, weights.bias, None
    if build.options["reset_after"] and bias is not None:
        bias, state_bias = build.node("Unpack", bias, num=2).outputs
    x_z, x_r, x_h = thirds(_biased(build, build.op("MatMul", x, weights.kernel), bias))
    if build.options["reset_after"]:
        h_z, h_r, h_h = thirds(_biased(build, build.op("MatMul", h, weights.recurrent_kernel), state_bias))
        reset = build.op("Mul", _gate(build, build.op("AddV2", x_r, h_r)), h_h)
    else:
        u_z, u_r, u_h = thirds(weights.recurrent_kernel)
        h_z, r = build.op("MatMul", h, u_z), _gate(build, build.op("AddV2", x_r, build.op("MatMul", h, u_r)))
        reset = build.op("MatMul", build.op("Mul", r, h), u_h)
    z, candidate = _gate(build, build.op("AddV2", x_z, h_z)), activate(build, build.op("AddV2", x_h, reset))
    return [build.op("AddV2", build.op("Mul", z, h), build.op("Mul", build.op("Sub", 1.0, z), candidate))]


def _convolutional_lstm(build: LayerBuilder) -> CellRule:
    """Its inputs and states have their channels last."""
    kernel, recurrent_kernel = kernel_of(build), kernel_of(build, "recurrent_kernel")
    bias, ones = build.optional_weight("bias"), [1] * build.dimensions

    def step(body: LayerBuilder, x: Value, states: list[Value]) -> list[Value]:
        from_state = convolve(body, states[0], recurrent_kernel, "same", ones, ones)
        total = body.op("AddV2", as_configured(body, x, kernel), from_state)
        return _lstm_gates(body, _biased(body, total, bias), states[1], -1)

    def state_shape(steps: Value) -> Value:
        space = build.sizes(as_configured(build, build.slice(steps, 0), kernel))[:-1]
        return build.vector([*space, build.size(recurrent_kernel, -2)])

    return CellRule(step, 2, state_shape)
