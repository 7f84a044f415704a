"""Keeping a quantized model quantized: its activations go through ONNX's quantizers, and its weights stay as stored."""

from __future__ import annotations

import math
from typing import Any

from tfckpt._graph.graph import Graph, Node, Value
from tfckpt._graph.passes.quantization import STEPS
from tfckpt._lazy import Array, np
from tfckpt._storage.tensors.data import Converted, Data, InMemory, Reshaped
from tfckpt._storage.tensors.dtypes import BY_NAME, FLOAT32
from tfckpt._storage.tensors.quantized import Dequantized, Rescaled, Widened
from tfckpt._storage.tensors.regions import Shape
from tfckpt._storage.tensors.transposed import Grouped, Transposed
from tfckpt._translate.primitives.builder import OpBuilder
from tfckpt._translate.primitives.operand import Operand
from tfckpt._translate.primitives.table import lowers


@lowers("_Quantize _Dequantize", only_for="ONNX")
def _quantizer(build: OpBuilder, node: Node, x: Operand) -> Operand:
    scale, zero_point, dtype = node.attrs[STEPS]
    inputs = [x.stored, build.constant(scale, FLOAT32), build.constant(zero_point, dtype)]
    (y,) = build.node(f"{node.op[1:]}Linear", inputs, [node.outputs[0].dtype])
    return y.known(x.stored.shape).laid_out_like(x)


class _Unsigned(Converted):
    """Int8 plus 128. On an x86 without VNNI, ONNX Runtime's sums of 8-bit activations times signed weights overflow."""

    def __init__(self, source: Data) -> None:
        super().__init__(source, BY_NAME["uint8"])

    def convert(self, values: Array) -> Array:
        return values.view(np.uint8) ^ np.uint8(128)


def _axis_of(shape: Shape, size: int, stride: int) -> int | None:
    return next((axis for axis, own in enumerate(shape) if (own, math.prod(shape[axis + 1 :])) == (size, stride)), None)


def _as_stored(data: Data) -> tuple[Dequantized | Widened, Data, int | None] | None:
    """What decodes these values, the stored numbers in the same layout, and the axis with a scale for each entry."""
    views = []
    while isinstance(data, (Transposed, Reshaped, Grouped)):
        views.append(data)
        data = data.source
    if not isinstance(data, (Dequantized, Widened)):
        return None
    stored, axis = data.source, data.quantization.axis if isinstance(data, Dequantized) else None
    # A reshape may split the axis, and the next join it again. Its size and its stride stay the same throughout.
    size, stride = (0, 0) if axis is None else (data.shape[axis], math.prod(data.shape[axis + 1 :]))
    for view in reversed(views):
        if not isinstance(view, Transposed):
            stored = Reshaped(stored, view.shape)
            continue
        if size and (axis := _axis_of(stored.shape, size, stride)) is None:
            return None
        stored, stride = Transposed(stored, view.order), math.prod(view.shape[view.order.index(axis or 0) + 1 :])
    axis = _axis_of(stored.shape, size, stride) if size else None
    return None if size and axis is None else (data, stored, axis)


def _decode(graph: Graph, weight: Node, unsigned: bool) -> None:
    """Turn the constant into the last of the nodes that decode it, and add the others to the graph."""

    def add(part: str, op: str, inputs: list[Value], **attrs: Any) -> Value:
        dtype = attrs["value"].dtype if op == "Const" else FLOAT32
        return graph.add(graph.fresh_name(f"{weight.name}/{part}"), op, inputs, attrs, [(dtype, None)]).outputs[0]

    def number(part: str, values: Any, dtype: Any = np.float32) -> Value:
        return add(part, "Const", [], value=InMemory(np.asarray(values, dtype)))

    if (found := _as_stored(weight.attrs["value"])) is None:
        return
    decoder, stored, axis = found
    if isinstance(decoder, Dequantized):
        scales, zero_points, _ = decoder.quantization
        limits = np.iinfo(stored.dtype.numpy)
        if stored.dtype.itemsize > 1 and (stored.dtype.name != "int32" or any(zero_points)):
            return  # ONNX has no more types before version 21
        if not limits.min <= min(zero_points) <= max(zero_points) <= limits.max:
            return
        if unsigned and stored.dtype.name == "int8":
            stored, zero_points = _Unsigned(stored), tuple(point + 128 for point in zero_points)
        each = slice(None) if axis is not None else 0
        parameters = [number("scale", scales[each]), number("zero_point", zero_points[each], stored.dtype.numpy)]
        weight.op, weight.attrs = "DequantizeLinear", {} if axis is None else {"axis": axis}
        weight.inputs = [add("quantized", "Const", [], value=stored), *parameters]
    elif isinstance(decoder, Rescaled):
        steps = add("Cast", "Cast", [add("quantized", "Const", [], value=stored)], to=FLOAT32)
        scaled = add("Mul", "Mul", [steps, number("scale", decoder.scale)])
        weight.op, weight.attrs, weight.inputs = "Add", {}, [scaled, number("minimum", decoder.minimum)]
    else:
        weight.op, weight.attrs, weight.inputs = "Cast", {"to": FLOAT32}, [add("half", "Const", [], value=stored)]


def keep_weights_as_stored(graph: Graph, *, has_quantized_activations: bool) -> None:
    """`graph` holds primitives, with its weights at the front."""
    nodes, graph.nodes = graph.nodes, {}
    graph.reserved = nodes
    for node in nodes.values():
        if node.op == "Const":
            _decode(graph, node, has_quantized_activations)
        graph.nodes[node.name] = node
