"""Biases, normalisation and losses."""

from __future__ import annotations

from tfckpt._graph.ops.convolution import channel_axis
from tfckpt._graph.ops.description import Trait, describe
from tfckpt._graph.ops.rule import Mixing, Op, Output, UnfollowedError
from tfckpt._graph.ops.symbols import Dim, replaced, sparse_tensors, unknown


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
