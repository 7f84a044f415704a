"""Convolutions and pools. A dilated one that TensorFlow wrote as SpaceToBatch has been put together by then."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

from tfckpt._graph.graph import Node
from tfckpt._storage.tensors.dtypes import BOOL, INT64
from tfckpt._translate.primitives.builder import OpBuilder
from tfckpt._translate.primitives.lowerings import windows
from tfckpt._translate.primitives.lowerings.images import resized
from tfckpt._translate.primitives.lowerings.reshaping import as_given, channels_first, mirror_pad
from tfckpt._translate.primitives.lowerings.windows import Window, spatial
from tfckpt._translate.primitives.op_types import is_exact, working_type
from tfckpt._translate.primitives.operand import Operand, Size, same
from tfckpt._translate.primitives.table import Untranslatable, lowers


def _fixed_sizes(kernel: Operand, rank: int) -> list[int]:
    sizes = [size for size in kernel.known((None,) * rank).shape or () if size is not None]
    if len(sizes) != rank:
        raise Untranslatable("whose kernel has a size that is known only as the model runs")
    return sizes


def _window(node: Node, sizes: Sequence[int]) -> Window:
    ones = [1] * (len(sizes) + 2)
    strides, dilations = node.attrs["strides"], node.attrs.get("dilations") or ones
    return Window(list(sizes), spatial(node, strides), spatial(node, dilations))


def _attributes(window: Window, groups: int) -> dict[str, Any]:
    attrs = {"kernel_shape": window.sizes, "strides": window.strides}
    return attrs | ({"dilations": window.dilations} if max(window.dilations) > 1 else {}) | {"group": groups}


def _outputs_first(kernel: Operand) -> Operand:
    """TensorFlow's [window..., in, out] as ONNX's [out, in, window...]."""
    return kernel.transposed([kernel.rank - 1, kernel.rank - 2, *range(kernel.rank - 2)])


def _unpadded(x: Operand, widths: list[tuple[Size, Size]]) -> tuple[Operand, list[tuple[Size, Size]]]:
    """Zeros that a Pad has just added become the convolution's own padding."""
    pad = x.made_by("Pad")
    amounts = pad.inputs[1].constant() if pad and len(pad.inputs) == 2 and "mode" not in pad.attrs else None
    if pad is None or amounts is None or not all(isinstance(width, int) for pair in widths for width in pair):
        return x, widths
    added = [amounts.reshape(2, -1)[:, x.place(axis)].tolist() for axis in range(x.rank)]
    if any(added[0] + added[1]) or amounts.min() < 0:
        return x, widths
    both = [(own[0] + more[0], own[1] + more[1]) for own, more in zip(widths, added[2:], strict=True)]
    return Operand(x.build, pad.inputs[0], x.order), both


def _convolved(node: Node, x: Operand, kernel: Operand, groups: int, *bias: Operand) -> Operand:
    """`x` has its channels first, and the kernel is in TensorFlow's layout."""
    window = _window(node, _fixed_sizes(kernel, x.rank)[:-2])
    widths = windows.paddings(node, x.sizes()[2:], window)
    if (added := windows.added_axis(x, window, widths)) is not None:
        x, kernel, window = x.squeezed([2 + added]), kernel.squeezed([added]), window.without(added)
        del widths[added]
    x, widths = _unpadded(x, widths)
    padding = windows.padding_attributes(x, node, window, widths)
    if padding is None:
        x, padding = x.padded([(0, 0), (0, 0), *widths]), {}
    result = windows.windowed("Conv", x, _outputs_first(kernel), *bias, **_attributes(window, groups), **padding)
    result.known((None, (kernel.shape or (None,))[-1], *[None] * len(window.sizes)))
    return result if added is None else result.unsqueezed([2 + added])


@lowers("Conv2D Conv3D _Conv2D _Conv3D")
def _convolution(build: OpBuilder, node: Node, x: Operand, kernel: Operand, *bias: Operand) -> Operand:
    rank = 5 if "3D" in node.op else 4
    x, per_group = channels_first(x, node, rank), _fixed_sizes(kernel, rank)[-2]
    channels = x.size(1)
    groups = channels // per_group if isinstance(channels, int) else 1
    return as_given(_convolved(node, x, kernel, groups, *bias), node, rank)


@lowers("FusedPadConv2D FusedResizeAndPadConv2D")
def _fused_convolution(build: OpBuilder, node: Node, x: Operand, *rest: Operand) -> Operand:
    """The tool optimize_for_inference writes these."""
    *size, amounts, kernel = rest
    if size:
        corners = "align_corners" if node.attrs["resize_align_corners"] else "asymmetric"
        attrs = {"mode": "linear", "coordinate_transformation_mode": corners}
        lengths, channels = size[0].known((2,)).numbers(), _fixed_sizes(kernel, 4)[2]
        x = resized(channels_first(x, node), None, lengths, **attrs).known((None, channels, None, None))
        x = as_given(x, node)
    return _convolution(build, node, mirror_pad(build, node, x, amounts), kernel)


def _grouped(kernel: Operand) -> tuple[Operand, int]:
    """A depthwise kernel as a grouped one, and the number of groups."""
    height, width, channels, multiplier = _fixed_sizes(kernel, 4)
    return kernel.reshaped([height, width, 1, channels * multiplier]), channels


@lowers("DepthwiseConv2dNative _DepthwiseConv2D")
def _depthwise(build: OpBuilder, node: Node, x: Operand, kernel: Operand, *bias: Operand) -> Operand:
    return as_given(_convolved(node, channels_first(x, node), *_grouped(kernel), *bias), node)


@lowers(
    "Conv2DBackpropInput Conv3DBackpropInputV2 DepthwiseConv2dNativeBackpropInput _Conv2DTranspose _Conv3DTranspose"
)
def _transposed_convolution(
    build: OpBuilder, node: Node, dims: Operand, kernel: Operand, x: Operand, *bias: Operand
) -> Operand:
    """It is the gradient of a convolution whose input has the shape `dims`, and is padded as that one would be."""
    rank = 5 if "3D" in node.op else 4
    x, sizes, stated = channels_first(x, node, rank), dims.numbers(), node.outputs[0].shape
    if len(sizes) == rank and stated is not None:
        sizes = [size if known is None else known for size, known in zip(sizes, stated, strict=True)]
    if node.op.startswith("Depthwise"):
        kernel, groups = _grouped(kernel)
    else:
        channels = sizes[1 if node.attrs["data_format"][1] == "C" else -1] if len(sizes) == rank else None
        groups = channels // _fixed_sizes(kernel, rank)[-2] if isinstance(channels, int) else 1
    lengths = [sizes[axis] for axis in spatial(node, range(rank))] if len(sizes) == rank else sizes
    window = _window(node, _fixed_sizes(kernel, rank)[:-2])
    added = windows.added_axis(x, window, [(0, 0)] * len(lengths))
    added = added if added is not None and same(lengths[added], 1) else None
    starts, ends, extras, cuts = _trimming(node, x, lengths, window)
    if added is not None:
        x, kernel, window = x.squeezed([2 + added]), kernel.squeezed([added]), window.without(added)
        del starts[added], ends[added], extras[added]
    attrs = _attributes(window, groups) | ({"pads": starts + ends} if any(starts + ends) else {})
    attrs |= {"output_padding": extras} if any(extras) else {}
    result = windows.windowed("ConvTranspose", x, _outputs_first(kernel), *bias, **attrs).known((None,) * x.rank)
    return as_given((result if added is None else result.unsqueezed([2 + added])).sliced(*cuts), node, rank)


def _trimming(
    node: Node, x: Operand, lengths: Sequence[Size], window: Window
) -> tuple[list[int], list[int], list[int], list[tuple[int, Size, Size]]]:
    """For each axis, what ConvTranspose is to cut at the start and the end, and to add. Then what is left to cut."""
    starts, ends, extras, cuts = [], [], [], []
    for axis, (before, after) in enumerate(windows.paddings(node, lengths, window)):
        length, stride, span = lengths[axis], window.strides[axis], window.spans[axis]
        surplus: Size
        if node.attrs["padding"] == "SAME" and _is_multiple(length, x.size(2 + axis), stride):
            before, surplus = max(span - stride, 0) // 2, span - stride
        elif isinstance(before, int) and isinstance(after, int) and (stride == 1 or isinstance(length, int)):
            surplus = before + after - (0 if stride == 1 else (length + before + after - span) % stride)
        else:
            cuts.append((2 + axis, before, before + length))
            before, surplus = 0, 1 - stride
        assert isinstance(surplus, int)
        starts.append(before)
        ends.append(max(surplus - before, 0))
        extras.append(max(before - surplus, 0))
    return starts, ends, extras, cuts


def _is_multiple(length: Size, size: Size, factor: int) -> bool:
    """Whether the graph computes `length` as `size * factor`, as Keras does."""
    while isinstance(length, Operand) and (cast := length.made_by("Cast")):
        length = Operand(length.build, cast.inputs[0])
    if not isinstance(length, Operand) or not (product := length.made_by("Mul")):
        return False
    first, second = (Operand(length.build, value).number() for value in product.inputs)
    return (same(first, size) and same(second, factor)) or (same(second, size) and same(first, factor))


def _pooled(node: Node, x: Operand, window: Window) -> Operand:
    """`x` has its channels first. Padding counts neither as a maximum nor towards an average."""
    build, op = x.build, "MaxPool" if node.op.startswith("Max") else "AveragePool"
    widths = windows.paddings(node, x.sizes()[2:], window)
    if (added := windows.added_axis(x, window, widths)) is not None:
        x, window = x.squeezed([2 + added]), window.without(added)
        del widths[added]

    def pool(source: Operand, **padding: object) -> Operand:
        result = windows.windowed(op, source, kernel_shape=window.sizes, strides=window.strides, **padding)
        return result.known((*(x.shape or ())[:2], *[None] * len(window.sizes)))

    everywhere = [(0, 0), (0, 0), *widths]
    if (padding := windows.padding_attributes(x, node, window, widths)) is not None:
        result = pool(x, **padding)
    elif op == "MaxPool":
        result = pool(x.padded(everywhere, windows.lowest(x)))
    else:
        result = pool(x.padded(everywhere)) / pool(build.filled(x.sizes(), 1, x.dtype).padded(everywhere))
    return result if added is None else result.unsqueezed([2 + added])


@lowers("AvgPool AvgPool3D MaxPool MaxPool3D MaxPoolV2")
def _pool(build: OpBuilder, node: Node, x: Operand, *given: Operand) -> Operand:
    sizes = given[0].fixed("window") if given else node.attrs["ksize"]
    strides = given[1].fixed("stride") if given else node.attrs["strides"]
    rank = len(sizes)
    x, channels = channels_first(x, node, rank), 1 if node.attrs.get("data_format", "NHWC")[1] == "C" else -1
    if sizes[0] != 1 or strides[0] != 1:
        raise Untranslatable("across the batch")
    window = Window(spatial(node, sizes), spatial(node, strides), [1] * (rank - 2))
    if sizes[channels] == strides[channels] == 1:
        return as_given(_pooled(node, x, window), node, rank)
    if rank != 4 or node.attrs["padding"] == "EXPLICIT":
        raise Untranslatable("across the channels")
    across = Window([sizes[channels], *window.sizes], [strides[channels], *window.strides], [1, 1, 1])
    return as_given(_pooled(node, x.unsqueezed([1]), across).squeezed([1]), node)


@lowers("MaxPoolWithArgmax")
def _max_pool_with_positions(build: OpBuilder, node: Node, x: Operand) -> list[Operand]:
    """Both count positions through the flattened input, but ONNX does with the channels first."""
    x = channels_first(x, node)
    window = Window(spatial(node, node.attrs["ksize"]), spatial(node, node.attrs["strides"]), [1, 1])
    padding = windows.padding_attributes(x, node, window, windows.paddings(node, x.sizes()[2:], window))
    if padding is None:
        raise Untranslatable("whose window skips elements of a picture with a free size")
    if not is_exact("MaxPool", x.dtype):
        raise Untranslatable(f"on {x.dtype.name} values")
    dtype, x = x.dtype, x.cast(working_type("MaxPool", x.dtype))
    attrs = {"kernel_shape": window.sizes, "strides": window.strides, **padding}
    values, positions = (each.known((None,) * 4) for each in build.node("MaxPool", [x], [x.dtype, INT64], **attrs))
    _, channels, height, width = x.sizes()
    plane, place = positions // (height * width), positions % (height * width)
    counted = place * channels + plane % channels
    if node.attrs.get("include_batch_in_index"):
        counted = counted + plane // channels * (height * width * channels)
    return [as_given(values.cast(dtype), node), as_given(counted.cast(node.attrs["Targmax"]), node)]


def _shifted_copies(node: Node, x: Operand, window: Window, filling: float = 0) -> Iterator[Operand]:
    """For each place in the window, what lies under it at every step. `x` has its channels last."""
    x = x.padded([(0, 0), *windows.paddings(node, x.sizes()[1:-1], window), (0, 0)], filling)
    for place in itertools.product(*map(range, window.sizes)):
        cuts = []
        for axis, (offset, stride, gap) in enumerate(zip(place, window.strides, window.dilations, strict=True)):
            cuts.append((1 + axis, offset * gap, x.size(1 + axis) - window.spans[axis] + offset * gap + 1, stride))
        yield x.sliced(*cuts)


@lowers("ExtractImagePatches")
def _patches(build: OpBuilder, node: Node, x: Operand) -> Operand:
    sizes, strides = spatial(node, node.attrs["ksizes"]), spatial(node, node.attrs["strides"])
    window = Window(sizes, strides, spatial(node, node.attrs["rates"]))
    x = x.known((None,) * (len(sizes) + 2))
    x = x.padded([(0, 0), *windows.paddings(node, x.sizes()[1:-1], window), (0, 0)])
    cut = windows.patches(x, window, first=1)
    steps, places = range(1, 2 * len(sizes), 2), range(2, 2 * len(sizes) + 1, 2)
    shape = [x.size(0), *map(cut.size, steps), x.size(-1) * math.prod(sizes)]
    return cut.transposed([0, *steps, *places, cut.rank - 1]).reshaped(shape)


@lowers("Dilation2D")
def _grey_dilation(build: OpBuilder, node: Node, x: Operand, kernel: Operand) -> Operand:
    height, width, channels = _fixed_sizes(kernel, 3)
    if height * width > 1024:
        raise Untranslatable("with a window of more than 1,024 places")
    window = Window([height, width], spatial(node, node.attrs["strides"]), spatial(node, node.attrs["rates"]))
    rows = kernel.reshaped([height * width, channels])
    copies = _shifted_copies(node, x.known((None,) * 4), window, windows.lowest(x))
    sums = [copy + rows.take(place) for place, copy in enumerate(copies)]
    if x.dtype.kind == "int":  # the padding would wrap around
        inside = _shifted_copies(node, build.filled(x.sizes(), True, BOOL), window)
        sums = [build.where(test, each, windows.lowest(x)) for test, each in zip(inside, sums, strict=True)]
    return build.op("Max", *sums)
