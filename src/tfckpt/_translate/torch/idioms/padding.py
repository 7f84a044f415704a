"""Padding that a convolution or a pooling can do itself."""

from __future__ import annotations

from tfckpt._graph.graph import Node, Value
from tfckpt._translate.torch.idioms.peephole import Peephole, idiom, integers, plain_number


def _is_rectified(x: Value) -> bool:
    low = plain_number(x.node.inputs[1]) if x.node.op == "Clip" else None
    return x.node.op == "Relu" or (low == 0 and (plain_number(x.node.inputs[2]) or 0) > 0)


@idiom("MaxPool")
def _zeros_that_cannot_win(graph: Peephole, node: Node, x: Value) -> Value | None:
    """After a ReLU, a maximum is the same with a border of zeros as with none."""
    if not graph.is_only_use_of(x, "Pad") or len(x.node.inputs) > 2 or "mode" in x.node.attrs or node.outputs[1:]:
        return None
    source, amounts = x.node.inputs[0], integers(x.node.inputs[1])
    if amounts is None or not _is_rectified(source) or {"pads", "auto_pad"} & set(node.attrs):
        return None
    before, after = amounts[: len(amounts) // 2], amounts[len(amounts) // 2 :]
    fits = all(0 <= 2 * width <= size for width, size in zip(before[2:], node.attrs["kernel_shape"], strict=True))
    if before != after or any(before[:2]) or not fits:
        return None
    return graph.instead("MaxPool", source, **node.attrs, pads=(*before[2:], *after[2:]))


@idiom("Transpose")
def _padded_last(graph: Peephole, node: Node, x: Value) -> Value | None:
    """Then the padding lies next to the convolution that it is for."""
    amounts = integers(x.node.inputs[1]) if graph.is_only_use_of(x, "Pad") and "mode" not in x.node.attrs else None
    order = node.attrs["perm"]
    if not amounts or amounts[order[1]] or amounts[len(order) + order[1]]:
        return None
    source, _, *filling = x.node.inputs
    turned = graph.add("Transpose", [source], x.dtype, None, perm=order)
    widths = [amounts[side + axis] for side in (0, len(order)) for axis in order]
    return graph.instead("Pad", turned, graph.constant(widths), *filling)


@idiom("Pad")
def _by_nothing(graph: Peephole, node: Node, x: Value, amounts: Value, *_: Value) -> Value | None:
    widths = integers(amounts)
    return x if widths is not None and not any(widths) else None


def _rounded_up(length: int, window: int, stride: int, border: int) -> int:
    """How many steps PyTorch takes with `ceil_mode`. None starts in the padding at the end."""
    steps = -((window - length - 2 * border) // stride) + 1
    return steps - ((steps - 1) * stride >= length + border)


@idiom("MaxPool AveragePool")
def _ceil_mode(graph: Peephole, node: Node, x: Value) -> Value | None:
    """SAME padding that is longer at the end only lets the last window hang over the edge."""
    attrs, window = dict(node.attrs), list(node.attrs["kernel_shape"])
    strides, count = attrs.get("strides", [1] * len(window)), len(window)
    if node.outputs[1:] or attrs.get("count_include_pad") or (node.op == "AveragePool" and count == 3):
        return None
    if attrs.pop("auto_pad", None):
        is_plain = all(size == stride <= 2 for size, stride in zip(window, strides, strict=True))
        return graph.instead(node.op, x, **attrs, ceil_mode=1) if is_plain else None
    pads, lengths = list(attrs.get("pads", ())), (x.shape or ())[2:]
    before, after = pads[:count], pads[count:]
    if before == after or len(lengths) != count:
        return None
    for length, size, stride, start, end in zip(lengths, window, strides, before, after, strict=True):
        if length is None or 2 * start > size:
            return None
        if _rounded_up(length, size, stride, start) != (length + start + end - size) // stride + 1:
            return None
    return graph.instead(node.op, x, **{**attrs, "pads": (*before, *before)}, ceil_mode=1)
