"""Padding, pooling and resizing. PyTorch's layers pad both ends of an axis alike, and TensorFlow's SAME may not."""

from __future__ import annotations

from collections.abc import Sequence

from tfckpt._graph.graph import Node, Value
from tfckpt._translate.torch.forward_pass import ForwardPass, writes
from tfckpt._translate.torch.printing import as_tuple, call, listed, number, one_or_each


def pads_of(node: Node) -> tuple[Sequence[int], Sequence[int]]:
    count = len(node.attrs["kernel_shape"])
    pads = node.attrs.get("pads", [0] * 2 * count)
    return pads[:count], pads[count:]


def padding_of(node: Node) -> Sequence[int]:
    """The padding that the layer can do itself: all of it, or none."""
    (before, after), window = pads_of(node), node.attrs["kernel_shape"]
    can_pad = node.op == "Conv" or all(2 * n <= size for n, size in zip(before, window, strict=True))
    if node.op == "AveragePool" and len(window) == 3:  # PyTorch wants this window to fit before it pads
        lengths = (node.inputs[0].shape or (None,) * 5)[2:]
        can_pad &= all((length or 1) >= size for length, size in zip(lengths, window, strict=True))
    return before if before == after and can_pad else [0] * len(before)


def _last_axis_first(before: Sequence[object], after: Sequence[object]) -> list[object]:
    return [width for pair in reversed(list(zip(before, after, strict=True))) for width in pair]


def padded_input(code: ForwardPass, node: Node, value: str | None = None, source: str | None = None) -> str:
    """The node's input, with the padding that the layer cannot do itself."""
    source, (before, after) = source or code.tensor(node.inputs[0]), pads_of(node)
    if "auto_pad" in node.attrs:
        window, strides = as_tuple(node.attrs["kernel_shape"]), as_tuple(node.attrs["strides"])
        return call("pad_same", source, window, strides, value=value)
    if list(padding_of(node)) == list(before) == list(after):
        return source
    return call("F.pad", source, as_tuple(_last_axis_first(before, after)), value=value)


@writes("MaxPool AveragePool")
def _pool(code: ForwardPass, node: Node, x: Value) -> str:
    window, strides = node.attrs["kernel_shape"], node.attrs.get("strides", [1])
    stride = None if list(strides) == list(window) else one_or_each(strides)
    padding = one_or_each(padding_of(node)) if any(padding_of(node)) else None
    ceil_mode = bool(node.attrs.get("ceil_mode")) or None
    if node.op == "MaxPool":
        start = ("max_pool_with_places", code.tensor(x)) if node.outputs[1:] else (f"F.max_pool{len(window)}d",)
        source = padded_input(code, node, "-torch.inf")
        return call(*start, source, one_or_each(window), stride=stride, padding=padding, ceil_mode=ceil_mode)

    def pooled(source: str, **options: object) -> str:
        return call(f"F.avg_pool{len(window)}d", source, one_or_each(window), stride=stride, padding=padding, **options)

    source, counts_padding = padded_input(code, node), node.attrs.get("count_include_pad")
    if source == code.tensor(x) or counts_padding:
        return pooled(source, ceil_mode=ceil_mode, count_include_pad=False if padding and not counts_padding else None)
    shares = code.named("share_inside")  # the padding must not count towards the average
    code.line(f"{shares} = {pooled(padded_input(code, node, source=f'torch.ones_like({code.tensor(x)}[:1, :1])'))}")
    return f"{pooled(source)} / {shares}"


@writes("GlobalAveragePool")
def _global_pool(code: ForwardPass, node: Node, x: Value) -> str:
    return f"{code.tensor(x)}.mean({one_or_each(range(2, len(x.shape or ())))}, keepdim=True)"


@writes("LRN")
def _local_response(code: ForwardPass, node: Node, x: Value) -> str:
    alpha, beta, bias = (number(node.attrs[name]) for name in ("alpha", "beta", "bias"))
    return call("F.local_response_norm", code.tensor(x), node.attrs["size"], alpha=alpha, beta=beta, k=bias)


@writes("Pad")
def _pad(code: ForwardPass, node: Node, x: Value, amounts: Value, value: Value | None = None) -> str:
    widths = code.sizes(amounts)
    rank, mode = len(widths) // 2, {"edge": "replicate"}.get(node.attrs.get("mode", ""), node.attrs.get("mode"))
    padded = [axis for axis in range(rank) if {widths[axis], widths[rank + axis]} != {0}]
    first = min(padded, default=0) if mode is None else min([*padded, 2, rank - 1])
    if mode is not None and not (first >= 1 and rank - first <= 3 and x.kind == "float"):
        text = code.tensor(x)
        for axis in padded:  # PyTorch mirrors only the axes after the channels
            text = call("pad_from_inside", text, axis, widths[axis], widths[rank + axis], reflect=mode == "reflect")
        return text
    pairs = as_tuple(_last_axis_first(widths[first:rank], widths[rank + first :]))
    filling = value and code.number(value)
    is_small = isinstance(filling, int) and abs(filling) < 10**15  # F.pad rounds its value to a float64
    if value and x.type_name == "int64" and not is_small:
        return f"F.pad({code.tensor(x)} - {code.operand(value)}, {pairs}) + {code.operand(value)}"
    return call("F.pad", code.tensor(x), pairs, mode=mode and repr(mode), value=filling)


@writes("Resize")
def _resize(code: ForwardPass, node: Node, x: Value, _: None, scales: Value | None, sizes: Value | None = None) -> str:
    source, corners = code.tensor(x), node.attrs["coordinate_transformation_mode"]
    factors = [int(factor) for factor in array[2:]] if scales and (array := scales.constant()) is not None else []
    if node.attrs["mode"] == "nearest":
        return call("F.interpolate", source, scale_factor=one_or_each(factors))
    lengths = code.sizes(sizes)[2:] if sizes else [f"{source}.shape[{2 + n}] * {factors[n]}" for n in range(2)]
    if corners == "asymmetric":
        return call("resize_bilinear", source, listed(lengths))
    aligned = True if corners == "align_corners" else None
    if factors and not aligned:
        return call("F.interpolate", source, scale_factor=one_or_each(factors), mode="'bilinear'")
    return call("F.interpolate", source, as_tuple(lengths), mode="'bilinear'", align_corners=aligned)


@writes("DepthToSpace SpaceToDepth")
def _move_blocks(code: ForwardPass, node: Node, x: Value) -> str:
    """With one channel on the picture's side, PyTorch's order of the channels is TensorFlow's."""
    block, to_space = node.attrs["blocksize"], node.op == "DepthToSpace"
    if (x.shape or (None, None))[1] == (block * block if to_space else 1):
        return call("F.pixel_shuffle" if to_space else "F.pixel_unshuffle", code.tensor(x), block)
    return call("depth_to_space" if to_space else "space_to_depth", code.tensor(x), block)
