"""Fourier transforms. A short-time transform is frames, a window and one of these."""

from __future__ import annotations

from tfckpt._graph.graph import Node
from tfckpt._translate.onnx.builder import OnnxBuilder
from tfckpt._translate.onnx.lowerings.reshaping import flipped
from tfckpt._translate.onnx.op_types import FLOAT32, FLOAT64
from tfckpt._translate.onnx.table import lowers
from tfckpt._translate.onnx.tensor import Operand, Size, inverse, same
from tfckpt._translate.onnx.values import Complex


def fitted(x: Operand, axis: int, length: Size) -> Operand:
    """Cut, or padded with zeros, to this length."""
    size = x.size(axis)
    if same(size, length):
        return x
    missing = x.build.maximum(length - size, 0)
    x = x.padded([(0, missing if other == range(x.rank)[axis] else 0) for other in range(x.rank)])
    return x if isinstance(missing, int) and missing else x.sliced((axis, 0, length))


def transformed(parts: tuple[Operand, ...], axis: int = -1, backwards: bool = False) -> Complex:
    """The transform of a real and an imaginary part. Of a real part alone, it gives the first half and one more."""
    build, rank, dtype = parts[0].build, parts[0].rank, parts[0].dtype
    order = [*(other for other in range(rank) if other != range(rank)[axis]), range(rank)[axis]]
    parts = tuple(x.transposed(order) for x in parts)
    *outer, length = parts[0].sizes()
    # For other lengths than powers of two, ONNX Runtime's method loses too many digits in float32.
    working = dtype if isinstance(length, int) and not length & (length - 1) else FLOAT64
    rows = build.stack([x.cast(working) for x in parts], -1).reshaped([-1, length, len(parts)])
    result = build.op("DFT", rows, inverse=int(backwards), onesided=int(len(parts) == 1))
    result = result.reshaped([*outer, length // 2 + 1 if len(parts) == 1 else length, 2]).cast(dtype)
    return Complex(*(result.take(part, -1).transposed(inverse(order)) for part in (0, 1)))


def _axes(node: Node) -> range:
    return range(-int(node.op[-2]) if node.op.endswith("D") else -1, 0)


@lowers("FFT FFT2D FFT3D IFFT IFFT2D IFFT3D", takes_anything=True)
def _complex_transform(build: OnnxBuilder, node: Node, x: Complex) -> Complex:
    for axis in _axes(node):
        x = transformed(x, axis, backwards=node.op.startswith("I"))
    return x


@lowers("RFFT RFFT2D RFFT3D")
def _real_transform(build: OnnxBuilder, node: Node, x: Operand, lengths: Operand) -> Complex:
    axes = _axes(node)
    for axis, length in zip(axes, lengths.known((len(axes),)).numbers(), strict=True):
        x = fitted(x, axis, length)
    result = transformed((x,))
    for axis in axes[:-1]:
        result = transformed(result, axis)
    return result


@lowers("IRFFT IRFFT2D IRFFT3D", takes_anything=True)
def _back_to_real(build: OnnxBuilder, node: Node, x: Complex, lengths: Operand) -> Operand:
    axes = _axes(node)
    *others, length = lengths.known((len(axes),)).numbers()
    for axis, size in zip(axes, others, strict=False):
        x = transformed(tuple(fitted(part, axis, size) for part in x), axis, backwards=True)
    half = [fitted(part, -1, length // 2 + 1) for part in x]
    mirrored = [flipped(part.sliced((-1, 1, (length + 1) // 2)), [-1]) for part in half]
    whole = build.concat([half[0], mirrored[0]], -1), build.concat([half[1], -mirrored[1]], -1)
    return transformed(whole, backwards=True).real.cast(node.attrs.get("Treal", FLOAT32))
