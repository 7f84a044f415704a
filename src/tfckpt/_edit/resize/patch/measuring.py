"""Putting ops that measure a size in place of a constant that held it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tfckpt._edit.resize.axes.constants import NewConstant
from tfckpt._edit.resize.axes.open_sizes import Measured, Size
from tfckpt._graph.graph import ARGUMENT, Node, Value
from tfckpt._graph.ops.signatures import signature_of
from tfckpt._graph.ops.slices import strided_masks
from tfckpt._lazy import np
from tfckpt._storage.tensors import dtypes
from tfckpt._storage.tensors.data import InMemory
from tfckpt._writers.attributes import encode
from tfckpt._writers.editable import Editable

_INT32 = dtypes.BY_NAME["int32"]


def compute_at_run_time(graph: Editable, constant: Node, new: NewConstant) -> None:
    """The node keeps its name and its ordering edges, and its output keeps the name `output`, so its users stay."""
    write, dtype = _Measurer(graph, constant), constant.outputs[0].dtype
    if new.filled:
        op, inputs = "Fill", [write.sizes(new.filled), write.constant(new.values)]
    else:
        sizes = write.op("Cast", [write.sizes(new.computed)], SrcT=_INT32, DstT=dtype)
        op, inputs = "Reshape", [sizes, write.constant(np.array(new.values.shape, np.int32))]
    message = graph.message(constant)
    message.op, message.input[:] = op, [*inputs, *message.input]
    del message.attr["value"], message.attr["dtype"]
    message.attr["T"].CopyFrom(encode(dtype))
    message.attr["index_type" if new.filled else "Tshape"].CopyFrom(encode(_INT32))


class _Measurer:
    """Each method adds nodes beside the constant, and returns how an input names the result."""

    def __init__(self, graph: Editable, constant: Node) -> None:
        self.graph, self.beside = graph, constant

    def op(self, op: str, inputs: list[str], **attrs: Any) -> str:
        name = str(self.graph.add_node(self.beside, f"{self.beside.name}/{op}", op, inputs, **attrs).name)
        signature = signature_of(op)
        assert signature is not None
        return f"{name}:{signature.outputs[0].name}:0" if self.beside.graph.name else name

    def constant(self, values: Any) -> str:
        data = InMemory(np.int32(values) if isinstance(values, int) else values)
        return self.op("Const", [], dtype=data.dtype, value=data)

    def _name(self, value: Value) -> str:
        if value.node.op == ARGUMENT:
            return str(value.node.origin.name)
        return self.graph.output_text(value.node, value.number)

    def _size(self, size: Size) -> str:
        if not isinstance(size, Measured):
            return self.constant(size)
        shape = self.op("Shape", [self._name(size.value)], T=size.value.dtype, out_type=_INT32)
        product = self.constant(size.times)
        for axis in size.axes:
            bounds = [self.constant(np.array([bound], np.int32)) for bound in (axis, axis + 1, 1)]
            measured = self.op("StridedSlice", [shape, *bounds], T=_INT32, Index=_INT32, **strided_masks([axis]))
            product = self.op("Mul", [product, measured], T=_INT32)
        return product

    def sizes(self, sizes: Sequence[Size]) -> str:
        return self.op("Pack", [self._size(size) for size in sizes], T=_INT32, N=len(sizes), axis=0)
