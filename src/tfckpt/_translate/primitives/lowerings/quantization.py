"""Fake quantization, which rounds floats to the values that a quantized model could hold."""

from __future__ import annotations

from tfckpt._graph.graph import Node
from tfckpt._translate.primitives.builder import OpBuilder
from tfckpt._translate.primitives.operand import Operand
from tfckpt._translate.primitives.table import Untranslatable, lowers


def _half_up(x: Operand) -> Operand:
    return (x + 0.5).apply("Floor")


@lowers("FakeQuantWithMinMaxArgs FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel")
def _fake_quantize(build: OpBuilder, node: Node, x: Operand, *bounds: Operand) -> Operand:
    """The range is first moved so that zero is one of its steps."""
    low, high = bounds or (x.like(node.attrs["min"]), x.like(node.attrs["max"]))
    first, last = int(node.attrs["narrow_range"]), (1 << node.attrs["num_bits"]) - 1
    step, per_unit = (high - low) / (last - first), (last - first) / (high - low)
    zero = _half_up((first - low / step).apply("Clip", first, last))
    low, high = (first - zero) * step, (last - zero) * step
    rounded = _half_up((x.apply("Min", high).apply("Max", low) - low) * per_unit) * step + low
    return build.where(step.equals(0), 0, rounded)


@lowers("QuantizeAndDequantizeV2 QuantizeAndDequantizeV3 QuantizeAndDequantizeV4")
def _quantize_and_back(
    build: OpBuilder, node: Node, x: Operand, low: Operand, high: Operand, *bits: Operand
) -> Operand:
    attrs, axis = node.attrs, node.attrs.get("axis", -1)
    count = bits[0].fixed("number of bits") if bits else attrs["num_bits"]
    first, last = (-(1 << count - 1), (1 << count - 1) - 1) if attrs["signed_input"] else (0, (1 << count) - 1)
    first += bool(attrs["signed_input"] and attrs.get("narrow_range"))
    if not attrs["range_given"]:
        others = [other for other in range(x.rank) if other != axis]
        low, high = x.reduced("ReduceMin", others, keep=True), x.reduced("ReduceMax", others, keep=True)
    elif axis != -1:
        low, high = (bound.unsqueezed(range(1, x.rank - axis)) for bound in (low, high))
    endless = 3.4e38
    from_low = build.where(low * first > 0, first / low, endless)
    from_high = build.where(high * last > 0, last / high, endless)
    per_unit = from_low.apply("Min", from_high)
    step = build.where(from_low < from_high, low / (first or 1), high / last)
    if attrs["range_given"]:
        x = x.apply("Min", step * last).apply("Max", step * first)
    rounded = _half_up(x * per_unit) if attrs.get("round_mode") == "HALF_UP" else (x * per_unit).apply("Round")
    return rounded * step


@lowers("Dequantize")
def _dequantize(build: OpBuilder, node: Node, x: Operand, low: Operand, high: Operand) -> Operand:
    """The graph transform tool stored weights this way, to make files smaller."""
    mode, steps = node.attrs["mode"], (1 << 8 * x.dtype.itemsize) - 1
    if node.attrs.get("axis", -1) != -1 or x.dtype.itemsize > 2:
        raise Untranslatable("by channel, or from 32 bits")
    first, values = 0 if "u" in x.dtype.name else -(steps + 1) // 2, x.cast(low.dtype)
    if mode == "SCALED":
        step = high / (steps + first)
        step = step.apply("Max", low / (first + bool(node.attrs.get("narrow_range")))) if first else step
        return (values * step).cast(node.outputs[0].dtype or low.dtype)
    step = (high - low) / steps
    if mode == "MIN_FIRST":  # it moves the range so that zero is one of its steps
        low = build.where(step.equals(0), low, (low / step).apply("Sign") * _half_up((low / step).apply("Abs")) * step)
    return ((values - first) * step + low).cast(node.outputs[0].dtype or low.dtype)
