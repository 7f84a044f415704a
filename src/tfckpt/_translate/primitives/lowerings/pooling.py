"""Maximum and average pooling."""

from __future__ import annotations

from tfckpt._graph.graph import Node
from tfckpt._translate.primitives.builder import OpBuilder
from tfckpt._translate.primitives.lowerings.reshaping import as_given, channels_first
from tfckpt._translate.primitives.lowerings.windows import (
    Window,
    added_axis,
    lowest,
    padding_attributes,
    paddings,
    spatial,
    windowed,
)
from tfckpt._translate.primitives.op_types import INT64, is_exact, working_type
from tfckpt._translate.primitives.operand import Operand, same
from tfckpt._translate.primitives.table import Untranslatable, lowers


def _pooled(node: Node, x: Operand, window: Window) -> Operand:
    """`x` has its channels first. Padding counts neither as a maximum nor towards an average."""
    build, op = x.build, "MaxPool" if node.op.startswith("Max") else "AveragePool"
    widths, added = paddings(node, x.sizes()[2:], window), added_axis(x, window)
    if added is not None and all(same(width, 0) for width in widths[added]):
        x, window = x.squeezed([2 + added]), window.without(added)
        del widths[added]
    else:
        added = None

    def pool(source: Operand, **padding: object) -> Operand:
        result = windowed(op, source, kernel_shape=window.sizes, strides=window.strides, **padding)
        return result.known((*(x.shape or ())[:2], *[None] * len(window.sizes)))

    everywhere = [(0, 0), (0, 0), *widths]
    if (padding := padding_attributes(x, node, window, widths)) is not None:
        result = pool(x, **padding)
    elif op == "MaxPool":
        result = pool(x.padded(everywhere, lowest(x)))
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
    padding = padding_attributes(x, node, window, paddings(node, x.sizes()[2:], window))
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
