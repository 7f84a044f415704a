"""Layer ops. No file holds one: `_layers/raising` makes them, and each has a `LayerTag` as its attribute `_layer`."""

from __future__ import annotations

from typing import NamedTuple

from tfckpt._graph.ops.description import DESCRIPTIONS, Trait, describe
from tfckpt._graph.ops.rule import Mixing, Op, Output, UnfollowedError

LAYER = "_layer"
#: On the last node of a layer: the name that its result has in the model, for a message to offer.
STANDS_FOR = "_stands_for"
#: The layers of a sequence model. They take their channels last, in PyTorch too.
ALONG_THE_LAST_AXIS = ("_Attention", "_LayerNorm", "_LSTM", "_GRU", "_RNN")
#: Each takes what TensorFlow's op does and then perhaps a bias, and has that op's attributes.
CONVOLUTIONS = {
    "_Conv2D": "Conv2D",
    "_Conv3D": "Conv3D",
    "_DepthwiseConv2D": "DepthwiseConv2dNative",
    "_Conv2DTranspose": "Conv2DBackpropInput",
    "_Conv3DTranspose": "Conv3DBackpropInputV2",
}


class LayerTag(NamedTuple):
    #: The scopes, and then the layer's own name. Every use of a layer has the same.
    name: tuple[str, ...]
    trainable: bool = True
    #: False for a batch norm that keeps to its moving statistics while the model trains.
    switches: bool = True


@describe("_Conv2D", weights={1: "HWIO", 2: "O"})
@describe("_Conv3D", weights={1: "DHWIO", 2: "O"})
@describe("_DepthwiseConv2D", weights={1: "HWIM", 2: "O"})
@describe("_Conv2DTranspose", weights={1: "HWOI", 3: "O"})
@describe("_Conv3DTranspose", weights={1: "DHWOI", 3: "O"})
def _convolution(op: Op) -> Output | list[Output]:
    op.kind = CONVOLUTIONS[op.kind]
    if (rule := DESCRIPTIONS[op.kind].axes) is None:
        raise UnfollowedError
    return rule(op)


@describe("_Linear", weights={1: "IO", 2: "O"})
def _linear(op: Op) -> Output:
    """`x @ kernel + bias`, where the bias may be absent.

    The last `axes` axes of x meet the kernel's first ones. Its others are the bias's, and end the result.
    """
    x, kernel, count = op.shape(0), op.shape(1), op.attr("axes")
    for pair in zip(x[-count:], kernel[:count], strict=True):
        op.contracts(*pair)
    return (*x[:-count], *kernel[count:])


@describe("_Embedding", weights={0: "VO"})
def _embedding(op: Op) -> Output:
    """Takes a table and ids."""
    return (*op.shape(1), op.shape(0, 2)[1])


@describe("_BatchNorm", weights={1: "O", 2: "O", 3: "O", 4: "O"})
@describe("_LayerNorm", weights={1: "O", 2: "O"})
@describe("_Gelu", Trait.ELEMENTWISE)
@describe("_Dropout", Trait.ELEMENTWISE | Trait.RANDOM)
def _same_shape(op: Op) -> Output:
    """Each takes x and then:

    _BatchNorm  scale, offset, mean and variance. It has `epsilon` and the channels' `axis`, which counts from the end.
    _LayerNorm  scale and offset. It has `epsilon` and `axis`, the first of the trailing axes that it normalises.
    _Gelu       nothing. It has `approximate`.
    _Dropout    the rate. It is always on. One that is on only in training is an Identity with `_dropout_rate`.
    """
    return op.inputs[0].shape


@describe("_Attention")
def _attention(op: Op) -> Output:
    """`softmax(query @ key.T * scale + mask) @ value`, where the mask may be absent.

    Each of the first three is [..., steps, width]. In training, the share `dropout` of the softmax is dropped.
    One that has `causal` has no mask, and query n looks at the keys up to n.
    """
    op.mixes(op.shape(1)[-2:-1], Mixing.POOLED)
    return (*op.shape(0)[:-1], op.shape(2)[-1])


@describe("_LSTM _GRU _RNN", weights={1: "OI", 2: "OI"})
def _recurrent(op: Op) -> list[Output]:
    """`_layers/raising/recurrent/fused.py` lists the inputs."""
    (steps, batch, _), units = op.shape(0, 3), op.shape(2, 2)[1]
    op.mixes([steps], Mixing.RUNNING)
    return [(steps, batch, units), (batch, units), (batch, units)]
