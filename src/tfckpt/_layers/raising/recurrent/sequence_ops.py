"""TensorFlow's ops that run a whole sequence.

BlockLSTM becomes the loop over LSTMBlockCell that it stands for. That loop is then fused like any other, if it fits.

CudnnRNN becomes one fused node for each of its layers and directions. Its parameters are one flat buffer. First come
the matrices of each layer, forwards and then backwards: [units, in] for each gate, and then [units, units] for each
gate. The biases follow in the same order, two for each gate.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from tfckpt._graph.attributes import Function
from tfckpt._graph.evaluator import WHOLE_WEIGHTS, Evaluator
from tfckpt._graph.graph import Graph, Node, Value
from tfckpt._graph.ops.build import Builder
from tfckpt._graph.rewrite import Rewriter
from tfckpt._layers.raising.layer_ops import is_float32
from tfckpt._layers.raising.recurrent.fused import GATE_ORDERS, FusedCell, NoFit, add_fused, weight_constants
from tfckpt._layers.recognise.gates import SIGMOID, TANH
from tfckpt._layers.recognise.layer import Activation
from tfckpt._layers.recognise.weights import Weights
from tfckpt._lazy import Array, np
from tfckpt._storage.tensors.dtypes import BY_NAME

CUDNN_OPS = ("CudnnRNN", "CudnnRNNV2", "CudnnRNNV3")

BLOCK_OPS = ("BlockLSTM", "BlockLSTMV2")
#: The places of c and h among the seven outputs, which the step and the whole have alike.
_C, _H = 1, 6


class _Mode(NamedTuple):
    kind: str
    gate_order: str
    activations: tuple[Activation, ...]


_MODES = {
    "lstm": _Mode("LSTM", "ifco", (SIGMOID, TANH, TANH)),
    "gru": _Mode("GRU", "rzh", (SIGMOID, TANH)),
    "rnn_tanh": _Mode("RNN", "h", (TANH,)),
    "rnn_relu": _Mode("RNN", "h", (Activation("Relu"),)),
}


def _buffer(parameters: Value) -> Array:
    """A saver and Keras both put it together from ordinary kernels."""
    buffer = Evaluator(most=WHOLE_WEIGHTS).array(parameters)
    if buffer is None:
        raise NoFit
    return buffer.reshape(-1)


def _weights(buffer: Array, mode: _Mode, layers: int, directions: int, units: int) -> Iterator[list[Array | None]]:
    """For each layer and direction. The buffer's size tells how wide the first layer's input is."""
    gates = len(mode.gate_order)
    rows, later = gates * units, directions * units
    other_columns = layers * (units + 2) + (layers - 1) * later
    first, rest = divmod(buffer.size - directions * rows * other_columns, directions * rows)
    if rest or first <= 0:
        raise NoFit
    widths = [first] * directions + [later] * (directions * (layers - 1))
    sizes = [rows * size for width in widths for size in (width, units)]
    *matrices, biases = np.split(buffer, np.cumsum(sizes))
    order = [mode.gate_order.index(gate) for gate in GATE_ORDERS[mode.kind]]
    for number, bias in enumerate(biases.reshape(len(widths), 2, gates, units)):
        pair = matrices[2 * number : 2 * number + 2]
        kernels = [matrix.reshape(gates, -1)[order].reshape(rows, -1) for matrix in pair]
        yield [*kernels, bias[:, order].reshape(-1)]


def _reversed(build: Builder, x: Value, lengths: Value | None) -> Value:
    if lengths is None:
        return build.op("ReverseV2", x, [0])
    return build.op("ReverseSequence", x, lengths, seq_dim=0, batch_dim=1)


def _counts(node: Node) -> tuple[int, int, int]:
    """The numbers of layers, directions and units."""
    directions = 2 if node.attrs["direction"] == "bidirectional" else 1
    shape = node.inputs[1].shape or ()
    if len(shape) != 3 or not is_float32(node.outputs[0]) or node.attrs["rnn_mode"] not in _MODES:
        raise NoFit
    layers, units = (shape[0 if node.attrs.get("time_major", True) else 1] or 0) // directions, shape[2]
    drops = node.attrs["is_training"] and node.attrs["dropout"] > 0 and layers > 1
    if not layers or not units or drops or node.attrs.get("num_proj") or node.attrs["input_mode"] != "linear_input":
        raise NoFit
    return layers, directions, units


def fuse_cudnn(rewriter: Rewriter, node: Node, known: Weights) -> None:
    layers, directions, units = _counts(node)
    mode, build = _MODES[node.attrs["rnn_mode"]], Builder(rewriter.new, node.scope, node.origin)
    states = dict(zip("hc" if mode.kind == "LSTM" else "h", node.inputs[1:], strict=False))
    if any(value.is_used for value in node.outputs[1 + len(states) :]):
        raise NoFit

    def swapped(value: Value) -> Value:
        """Without `time_major`, the batch comes first in the states too."""
        return value if node.attrs.get("time_major", True) else build.op("Transpose", value, [1, 0, 2])

    starts = {name: swapped(rewriter[value]) for name, value in states.items() if known.filling(value) != 0}
    x, lengths = swapped(rewriter[node.inputs[0]]), rewriter[node.inputs[4]] if len(node.inputs) > 4 else None
    fused, halves = [], []
    for number, arrays in enumerate(_weights(_buffer(node.inputs[3]), mode, layers, directions, units)):
        layer, backwards = divmod(number, directions)
        own = build.within(f"layer_{layer}{'_backward' * backwards}") if layers * directions > 1 else build
        cell = FusedCell(mode.kind, mode.activations, weight_constants(own, arrays), reset_after=mode.kind == "GRU")
        optional = {name: own.op("GatherV2", start, number, 0) for name, start in starts.items()}
        source = _reversed(own, x, lengths) if backwards else x
        fused.append(add_fused(own, cell, source, {**optional, "lengths": lengths}))
        halves.append(_reversed(own, fused[-1].outputs[0], lengths) if backwards else fused[-1].outputs[0])
        if len(halves) == directions:
            x, halves = build.op("ConcatV2", halves, 2) if backwards else halves[0], []
    lasts = [build.op("Pack", [each.outputs[place] for each in fused]) for place in range(1, len(states) + 1)]
    rewriter.replace(node, [swapped(value) for value in (x, *lasts)])


def _in_icfo_order(build: Builder, weight: Value) -> Value:
    i, f, c, o = build.node("Split", -1, weight, num_split=4).outputs
    return build.op("ConcatV2", [i, c, f, o], -1)


def _function(node: Node, part: str, variables: list[Value]) -> Graph:
    graph = Graph(f"{node.name}/{part}", node.graph.file, node.graph.functions)
    for variable in variables:
        graph.add_argument("variable", variable.dtype)
    return graph


def _body(node: Node, variables: list[Value]) -> Graph:
    body = _function(node, "body", variables)
    build = Builder(body, node.name, node.origin)
    step, end, rows, c, h, *rest = body.arguments
    weights, lists = rest[:5], rest[5:]
    x = build.op("TensorListGetItem", rows, step, -1, element_dtype=c.dtype)
    options = {name: node.attrs.get(name, 0.0) for name in ("forget_bias", "cell_clip", "use_peephole")}
    outputs = build.node("LSTMBlockCell", x, c, h, *weights, **options).outputs
    written = [build.op("TensorListSetItem", items, step, item) for items, item in zip(lists, outputs, strict=True)]
    body.results = [build.op("AddV2", step, 1), end, rows, outputs[_C], outputs[_H], *weights, *written]
    return body


def write_as_loop(rewriter: Rewriter, node: Node) -> bool:
    if node.op not in BLOCK_OPS or len(node.inputs) != 9:
        return False
    build = Builder(rewriter.new, node.name, node.origin)
    end, x, c, h, kernel, *peepholes, bias = rewriter.inputs(node)
    if node.op == "BlockLSTMV2":
        kernel, bias = _in_icfo_order(build, kernel), _in_icfo_order(build, bias)
    steps = build.size(x, 0)
    item_shape = build.op("Shape", h)
    lists = [build.op("TensorListReserve", item_shape, steps, element_dtype=x.dtype) for _ in node.outputs]
    counting = [build.constant(0), build.op("Cast", end, DstT=BY_NAME["int32"])]
    variables = [*counting, build.op("TensorListFromTensor", x, -1), c, h, kernel, *peepholes, bias, *lists]
    cond, body = _function(node, "cond", variables), _body(node, variables)
    cond.results = [Builder(cond).op("Less", *cond.arguments[:2])]
    loop = build.node("While", variables, cond=Function(cond.name, cond), body=Function(body.name, body))
    filled = loop.outputs[-len(lists) :]
    rewriter.replace(node, [build.op("TensorListStack", items, item_shape, element_dtype=x.dtype) for items in filled])
    return True
