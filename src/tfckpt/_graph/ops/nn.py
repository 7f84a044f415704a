"""Biases, normalisation, losses, and the recurrent ops, whose kernels hold the gates side by side."""

from __future__ import annotations

from tfckpt._graph.ops.convolution import channel_axis
from tfckpt._graph.ops.description import Trait, describe
from tfckpt._graph.ops.rule import Mixing, Op, Output, UnfollowedError
from tfckpt._graph.ops.symbols import Dim, Dims, replaced, sparse_tensors, unknown


@describe("BiasAdd BiasAddV1", weights={1: "O"})
def _bias(op: Op) -> Output:
    shape = op.inputs[0].shape or op.recorded()
    if shape is None:
        raise UnfollowedError
    axis = channel_axis(op, len(shape))
    return replaced(shape, axis, op.tie(shape[axis], *op.shape(1, 1)))


@describe("BiasAddGrad")
def _bias_gradient(op: Op) -> Output:
    shape = op.inputs[0].shape
    return unknown(1) if shape is None else (shape[channel_axis(op, len(shape))],)


@describe("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3", weights={1: "O", 2: "O", 3: "O", 4: "O"})
@describe("FusedBatchNormGrad FusedBatchNormGradV2 FusedBatchNormGradV3 BatchNormWithGlobalNormalization")
def _batch_norm(op: Op) -> list[Output]:
    images = 2 if "Grad" in op.kind else 1
    rank = len(op.attr("data_format", "NHWC"))
    shape = op.same(*(value.shape for value in op.inputs[:images])) or op.shape(0, rank)
    axis = channel_axis(op, len(shape))
    # In training the statistics are left empty.
    vectors = [value.shape[0] for value in op.inputs[images:5] if value.shape and value.shape[0].size != 0]
    channels = op.tie(shape[axis], *vectors)
    if op.attr("is_training"):
        op.mixes(replaced(shape, axis), Mixing.POOLED)
    # The reserve spaces are as long as the channels or empty, depending on the release.
    spaces = [op.recorded(number) for number in range(3, min(5, len(op.node.outputs)))]
    spaces = [space if space and space[0].size == 0 else op.guess((channels,)) for space in spaces]
    return [replaced(shape, axis, channels), (channels,), (channels,), *spaces]


@describe("LRN")
def _local_response(op: Op) -> Output:
    shape = op.shape(0, 4)
    op.mixes(shape[3:], Mixing.ORDERED)
    return shape


@describe("SoftmaxCrossEntropyWithLogits")
def _cross_entropy(op: Op) -> list[Output]:
    logits, labels = op.shape(0, 2), op.shape(1, 2)
    op.tie(logits[1], labels[1])
    shape = op.broadcast(logits, labels) or ()
    return [shape[:1], shape]


@describe("SparseSoftmaxCrossEntropyWithLogits")
def _sparse_cross_entropy(op: Op) -> list[Output]:
    batch, classes = op.shape(0, 2)
    batch = op.tie(batch, *op.shape(1, 1))
    return [(batch,), (batch, classes)]


@describe("Multinomial StatelessMultinomial", Trait.RANDOM)
def _sample_classes(op: Op) -> Output:
    batch, classes = op.shape(0, 2)
    op.mixes([classes], Mixing.ORDERED)
    return (batch, op.cell(1))


@describe("CTCLoss CTCLossV2")
def _ctc_loss(op: Op) -> list[Output]:
    logits = op.shape(0, 3)
    op.window(logits[2], Dim(-1 if op.kind == "CTCLoss" else 0), Dim(1))  # the blank
    return [logits[1:2], logits]


@describe("CTCGreedyDecoder CTCBeamSearchDecoder")
def _ctc_decoder(op: Op) -> list[Output]:
    """Each path is a sparse tensor."""
    paths, (_, batch, classes) = op.attr("top_paths", 1), op.shape(0, 3)
    if 3 * paths + 1 != len(op.node.outputs):
        raise UnfollowedError
    op.window(classes, Dim(op.attr("blank_index", -1)), Dim(1))  # the blank
    return [*sparse_tensors(paths, 2), (batch, Dim(paths))]


def _gates(op: Op, units: Dim, count: int) -> Dim:
    return op.total((units,) * count, (units,))


def _kernel(op: Op, index: int, features: Dim, units: Dim, gates: int) -> Dims:
    """A kernel takes the input and the state, one above the other."""
    rows, columns = op.shape(index, 2)
    op.contracts(rows, op.total((features, units), (features, units)))
    return (op.tie(columns, _gates(op, units, gates)),)


def _lstm(op: Op, first: int, features: Dim) -> Dims:
    """From input `first` on: both states, the kernel, three peepholes and the bias. Returns a state's shape."""
    batch, units = op.same(op.shape(first, 2), op.shape(first + 1, 2)) or ()
    columns = op.shape(first + 2, 2)[1].size
    units = op.tie(units, Dim(columns and columns // 4))
    op.same(_kernel(op, first + 2, features, units, 4), op.shape(first + 6, 1))
    op.tie(units, *(op.shape(first + number, 1)[0] for number in (3, 4, 5)))
    return (batch, units)


@describe("LSTMBlockCell")
def _lstm_cell(op: Op) -> list[Output]:
    batch, features = op.shape(0, 2)
    state = _lstm(op, 1, features)
    return [(op.tie(batch, state[0]), state[1])] * 7


@describe("LSTMBlockCellGrad")
def _lstm_cell_gradient(op: Op) -> list[Output]:
    state = op.same(_lstm(op, 1, op.shape(0, 2)[1]), *(value.shape for value in op.inputs[8:])) or ()
    return [state, (state[0], op.shape(3, 2)[1]), state[1:], state[1:], state[1:]]


@describe("BlockLSTM BlockLSTMV2")
def _lstm_sequence(op: Op) -> list[Output]:
    steps, batch, features = op.shape(1, 3)
    state = _lstm(op, 2, features)
    return [(steps, op.tie(batch, state[0]), state[1])] * 7


@describe("BlockLSTMGrad BlockLSTMGradV2")
def _lstm_sequence_gradient(op: Op) -> list[Output]:
    steps, _, features = op.shape(1, 3)
    op.same((steps, *_lstm(op, 2, features)), *(value.shape for value in op.inputs[9:]))
    return [value.shape for value in op.inputs[1:9]]


def _gru(op: Op) -> Dims:
    (batch, features), (again, units) = op.shape(0, 2), op.shape(1, 2)
    units = op.tie(units, op.shape(3, 2)[1])
    op.same(_kernel(op, 2, features, units, 2), op.shape(4, 1))
    op.same(_kernel(op, 3, features, units, 1), op.shape(5, 1))
    return (op.tie(batch, again), units)


@describe("GRUBlockCell")
def _gru_cell(op: Op) -> list[Output]:
    return [_gru(op)] * 4


@describe("GRUBlockCellGrad")
def _gru_cell_gradient(op: Op) -> list[Output]:
    state = op.same(_gru(op), *(value.shape for value in op.inputs[6:])) or ()
    return [op.inputs[0].shape, state, state, (state[0], op.shape(2, 2)[1])]


@describe("CudnnRNN CudnnRNNV2 CudnnRNNV3")
def _cudnn(op: Op) -> list[Output]:
    # The weights are one flat buffer. An axis can be followed only where the graph itself puts that together.
    if op.tracing and op.node.inputs[3].node.op != "ConcatV2":
        raise UnfollowedError
    state, directions = op.shape(1, 3), 2 if op.attr("direction") == "bidirectional" else 1
    width = state[2] if directions == 1 else op.total((state[2],) * 2, state[2:])
    return [(*op.shape(0, 3)[:2], width), state, op.shape(2, 3) if op.attr("rnn_mode") == "lstm" else None]
