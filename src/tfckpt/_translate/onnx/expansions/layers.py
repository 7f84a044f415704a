"""The primitives that layers are made of."""

from __future__ import annotations

from typing import Any

from tfckpt._lazy import np
from tfckpt._storage.tensors.data import InMemory
from tfckpt._storage.tensors.dtypes import FLOAT32, FLOAT64, INT64
from tfckpt._translate.onnx.expansions.table import expands
from tfckpt._translate.primitives.builder import OpBuilder
from tfckpt._translate.primitives.lowerings.layers import by_own_statistics
from tfckpt._translate.primitives.lowerings.matrices import turned
from tfckpt._translate.primitives.lowerings.recurrent import rows_at
from tfckpt._translate.primitives.lowerings.windows import by_patches
from tfckpt._translate.primitives.operand import Operand, same

#: This opens or shuts a gate, whatever the state adds to it.
_SATURATING = 1e4


@expands("AveragePool Conv ConvTranspose")
def _window(build: OpBuilder, op: str, x: Operand, *weights: Operand, **attrs: Any) -> Operand:
    if x.dtype == FLOAT64:  # ONNX Runtime has no kernel for it
        return by_patches(op, x, *weights, **attrs)
    if op != "Conv" or x.rank != 3 or not same(x.size(1), 1):
        return x.apply(op, *weights, **attrs)
    # For one channel, as of raw sound, ONNX Runtime's 2-D kernel is faster, and nearer to TensorFlow's rounding.
    for name in attrs.keys() & {"kernel_shape", "strides", "dilations"}:
        attrs[name] = [1, *attrs[name]]
    if "pads" in attrs:
        attrs["pads"] = [0, attrs["pads"][0], 0, attrs["pads"][1]]
    kernel, *bias = weights
    x = x.transposed([0, 2, 1]).unsqueezed([1]).transposed([0, 3, 1, 2])  # with the axis that TensorFlow added
    return x.apply(op, kernel.unsqueezed([2]), *bias, **attrs).known((None, None, 1, None)).squeezed([2])


@expands("_Linear")
def _linear(build: OpBuilder, op: str, x: Operand, kernel: Operand, *bias: Operand, **attrs: Any) -> Operand:
    """Gemm takes only matrices."""
    if x.rank == 2 and (bias or attrs["transB"]):
        return x.apply("Gemm", kernel, *bias, **attrs)
    product = x.apply("MatMul", kernel).known((*(x.shape or ())[:-1], (kernel.shape or ())[-1]))
    return product + bias[0] if bias else product


@expands("_Attention")
def _attention(
    build: OpBuilder, op: str, query: Operand, key: Operand, value: Operand, *mask: Operand, **attrs: Any
) -> Operand:
    scores = query.apply("MatMul", turned(key)).known((None,) * query.rank) * float(attrs["scale"])
    if attrs.get("causal"):
        queries, keys = (build.range(side.size(side.rank - 2)) for side in (query, key))
        mask = (build.where(queries.unsqueezed([1]) >= keys, build.tensor(0).cast(query.dtype), -np.inf),)
    return (scores + mask[0] if mask else scores).along("Softmax", -1).apply("MatMul", value)


@expands("LRN")
def _local_response(
    build: OpBuilder, op: str, x: Operand, size: int, alpha: float, beta: float, bias: float
) -> Operand:
    """ONNX Runtime takes only positive numbers."""
    if alpha > 0 and beta > 0:
        return x.apply(op, size=size, alpha=alpha, beta=beta, bias=bias)
    window = {"kernel_shape": [size, 1, 1], "pads": [size // 2, 0, 0] * 2, "count_include_pad": 1}
    means = build.op("AveragePool", (x * x).unsqueezed([1]), **window).known((None,) * 5).squeezed([1])
    return x / (means * alpha + bias).apply("Pow", beta)


@expands("_BatchStatistics")
def _batch_statistics(
    build: OpBuilder, op: str, x: Operand, scale: Operand, offset: Operand, epsilon: float
) -> Operand:
    return by_own_statistics(x, scale, offset, epsilon)[0]


@expands("Dropout")
def _dropout(build: OpBuilder, op: str, x: Operand, rate: Operand, *always_on: Operand, **_: Any) -> Operand:
    """An ONNX model is not trained. And ONNX Runtime optimises a Dropout away, even one that is told to be on."""
    if not always_on:
        return x
    return build.where(x.cast(FLOAT32).apply("RandomUniformLike") >= rate.cast(FLOAT32), x / (1 - rate), 0)


def _holding_memory(x: Operand, kernel: Operand, lengths: Operand, gate: str) -> tuple[Operand, Operand]:
    """An LSTM's input and kernel with one more feature, which past a row's end shuts out all that would change c."""
    weights = kernel.constant()
    if weights is None or gate not in ("Sigmoid", "HardSigmoid"):
        return x, kernel
    build, units = x.build, weights.shape[1] // 4
    is_padding = (build.range(x.size(0)).unsqueezed([1]) >= lengths).unsqueezed([2])
    column = np.repeat(np.array([-_SATURATING, 0, _SATURATING, 0], weights.dtype), units)  # the gates lie as "iofc"
    wider = build.weight(InMemory(np.dstack([weights, column])), kernel.value.node, (kernel.value, "wider"))
    return build.concat([build.where(is_padding, 0, x), is_padding.cast(x.dtype)], 2), wider


@expands("GRU LSTM RNN")
def _recurrent(build: OpBuilder, op: str, x: Operand, kernel: Operand, *rest: Any, **attrs: Any) -> list[Operand]:
    """OpenVINO's last states are those after the padding. So h is read from the outputs, and c is held still."""
    types = [x.dtype] * (3 if op == "LSTM" else 2)
    given = dict(zip(("state", "bias", "lengths", "h", "c"), rest, strict=False))
    if given.get("lengths") is None:
        return build.node(op, [x, kernel, *rest], types, **attrs)
    lengths, (steps, rows, _) = given["lengths"].cast(INT64), x.shape or ()
    if attrs["_memory_is_used"]:
        x, kernel = _holding_memory(x, kernel, lengths, attrs.get("activations", ["Sigmoid"])[0])
    every, *lasts = build.node(op, [x, kernel, *rest], types, **attrs)
    hidden = rows_at(every.known((steps, 1, rows, attrs["hidden_size"])).squeezed([1]), (lengths - 1).apply("Max", 0))
    lasts = [hidden, *(memory.known((1, rows, attrs["hidden_size"])).squeezed([0]) for memory in lasts[1:])]
    for place, name in enumerate("hc"[: len(lasts)]):
        if given.get(name) is None:  # a row that takes no step keeps its first state, which is zeros
            lasts[place] = build.where(lengths.unsqueezed([1]) > 0, lasts[place], 0)
    return [every, *(last.unsqueezed([0]) for last in lasts)]
