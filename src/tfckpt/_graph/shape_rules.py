"""The output shapes of common ops, for graphs that were saved without theirs."""

from __future__ import annotations

import math
from collections.abc import Callable
from itertools import zip_longest
from typing import NamedTuple

from tfckpt._graph.graph import Graph, PartialShape, Port, attr, partial_shape
from tfckpt._proto import Message
from tfckpt.errors import Error

COMPARISONS = "Equal NotEqual Less LessEqual Greater GreaterEqual LogicalAnd LogicalOr".split()  # noqa: SIM905
_SMALL = 128


class _Call(NamedTuple):
    graph: Graph
    node: Message
    number: int
    shapes: list[PartialShape | None]

    def shape(self, slot: int) -> PartialShape:
        shape = self.shapes[slot]
        if shape is None:
            raise LookupError
        return shape

    def integers(self, slot: int) -> list[int]:
        name = self.graph.inputs(self.node.name)[slot].node
        value = self.graph.constant(name)
        if value is None or value.size > _SMALL or value.dtype.kind != "i":
            raise LookupError
        return [int(item) for item in value.flat]


def _product(sizes: PartialShape) -> int | None:
    return None if None in sizes else math.prod(size or 0 for size in sizes)


def _broadcast(call: _Call) -> PartialShape:
    def size(a: int | None, b: int | None) -> int | None:
        return b if a == 1 or (a is None and b != 1) else a

    pairs = zip_longest(reversed(call.shape(0)), reversed(call.shape(1)), fillvalue=1)
    return tuple(size(a, b) for a, b in pairs)[::-1]


def _matmul(call: _Call) -> PartialShape:
    a, b = (shape or (None, None) for shape in call.shapes)
    return a[attr(call.node, "transpose_a").b], b[not attr(call.node, "transpose_b").b]


def _window(call: _Call) -> PartialShape:
    node, image = call.node, call.shapes[0] or (None,) * 4
    channel = 1 if attr(node, "data_format").s == b"NCHW" else 3
    axes, padding = [axis for axis in (1, 2, 3) if axis != channel], attr(node, "padding").s
    if node.op.endswith("Pool"):
        window, depth = [attr(node, "ksize").list.i[axis] for axis in axes], image[channel]
    else:
        kernel = call.shape(1)
        window, depth = list(kernel[:2]), kernel[3] if node.op == "Conv2D" else _product(kernel[2:])
    shape = [image[0], depth, depth, depth]
    for axis, width in zip(axes, window, strict=True):
        size, dilation = image[axis], (attr(node, "dilations").list.i or [1] * 4)[axis]
        if size is None or width is None or padding not in (b"SAME", b"VALID"):
            shape[axis] = None
        else:
            span = size if padding == b"SAME" else size - (width - 1) * dilation
            shape[axis] = -(-span // attr(node, "strides").list.i[axis])
    return tuple(shape)


def _reshape(call: _Call) -> PartialShape:
    target = call.graph.inputs(call.node.name)[1].node
    if call.graph.op(target) == "Pack":
        values = (call.graph.constant(item.node) for item in call.graph.inputs(target))
        sizes = [None if value is None else int(value.item()) for value in values]
    else:
        sizes = list(call.integers(1))
    total = None if call.shapes[0] is None else _product(call.shapes[0])
    rest = _product(tuple(size for size in sizes if size != -1))
    return tuple((total // rest if total is not None and rest else None) if size == -1 else size for size in sizes)


def _reduce(call: _Call) -> PartialShape:
    shape = call.shape(0)
    axes = {axis % len(shape) for axis in call.integers(1)}
    if attr(call.node, "keep_dims").b:
        return tuple(1 if axis in axes else size for axis, size in enumerate(shape))
    return tuple(size for axis, size in enumerate(shape) if axis not in axes)


def _squeeze(call: _Call) -> PartialShape | None:
    shape = call.shape(0)
    axes = {axis % len(shape) for axis in attr(call.node, "squeeze_dims").list.i}
    if not axes and None in shape:
        return None
    return tuple(size for axis, size in enumerate(shape) if (axis not in axes if axes else size != 1))


def _expand(call: _Call) -> PartialShape:
    shape = call.shape(0)
    axis = call.integers(1)[0] % (len(shape) + 1)
    return *shape[:axis], 1, *shape[axis:]


def _concat(call: _Call) -> PartialShape:
    shapes = [call.shape(slot) for slot in range(len(call.shapes) - 1)]
    axis = call.integers(-1)[0] % len(shapes[0])
    sizes = [shape[axis] for shape in shapes]
    return *shapes[0][:axis], None if None in sizes else sum(size or 0 for size in sizes), *shapes[0][axis + 1 :]


def _gather(call: _Call) -> PartialShape | None:
    table = call.shape(0)
    axis = call.integers(2)[0] % len(table) if call.node.op == "GatherV2" else 0
    return None if attr(call.node, "batch_dims").i else (*table[:axis], *call.shape(1), *table[axis + 1 :])


def _pad(call: _Call) -> PartialShape:
    pads = call.integers(1)
    return tuple(None if n is None else n + pads[2 * i] + pads[2 * i + 1] for i, n in enumerate(call.shape(0)))


def _dequeue(call: _Call) -> PartialShape | None:
    queue = call.graph.nodes[call.graph.inputs(call.node.name)[0].node]
    element = partial_shape(attr(queue, "shapes").list.shape[call.number])
    if element is None or len(call.shapes) == 1:
        return element
    return call.integers(1)[0] if "Many" in call.node.op else None, *element


_TABLE: dict[str, Callable[[_Call], PartialShape | None]] = {
    "Identity StopGradient Snapshot CheckNumerics Cast Relu Relu6 LeakyRelu Elu Selu Sigmoid Tanh Softmax LogSoftmax "
    "Softplus Softsign Exp Log Log1p Neg Abs Sqrt Rsqrt Square Floor Ceil Round Sign Erf Reciprocal BiasAdd LRN AddN "
    "ReadVariableOp ClipByValue ZerosLike OnesLike LogicalNot FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3 "
    "FakeQuantWithMinMaxVars Dequantize Switch RefSwitch": lambda call: call.shapes[0],
    "Add AddV2 Sub Mul Div RealDiv DivNoNan FloorDiv Pow Maximum Minimum SquaredDifference "
    + " ".join(COMPARISONS): _broadcast,
    "MatMul": _matmul,
    "Conv2D DepthwiseConv2dNative MaxPool AvgPool": _window,
    "Reshape": _reshape,
    "Sum Mean Max Min Prod All Any ArgMax ArgMin": _reduce,
    "Squeeze": _squeeze,
    "ExpandDims": _expand,
    "ConcatV2": _concat,
    "Gather GatherV2 ResourceGather": _gather,
    "Pad PadV2 MirrorPad": _pad,
    "Transpose": lambda call: tuple(call.shape(0)[axis] for axis in call.integers(1)),
    "Merge": lambda call: call.shapes[0] if len(set(call.shapes)) == 1 else None,
    "L2Loss Size Rank": lambda call: (),
    "SoftmaxCrossEntropyWithLogits SparseSoftmaxCrossEntropyWithLogits": lambda call: call.shape(0)[:1],
    "QueueDequeue QueueDequeueV2 QueueDequeueMany QueueDequeueManyV2 QueueDequeueUpTo QueueDequeueUpToV2": _dequeue,
}
_RULES = {op: rule for ops, rule in _TABLE.items() for op in ops.split()}


def infer(graph: Graph, tensor: Port, inputs: list[PartialShape | None]) -> PartialShape | None:
    node = graph.nodes[tensor.node]
    if node.op not in _RULES or (tensor.number and "Dequeue" not in node.op and "Switch" not in node.op):
        return None
    try:
        return _RULES[node.op](_Call(graph, node, tensor.number, inputs))
    except (
        LookupError,
        ArithmeticError,
        ValueError,
        TypeError,
        Error,
    ):  # too little is known, or the node is malformed
        return None
