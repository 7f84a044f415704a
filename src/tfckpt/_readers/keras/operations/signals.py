"""Fourier transforms, the frames that they are taken of, and complex numbers."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

from tfckpt._graph.graph import Value
from tfckpt._readers.keras.builder import LayerBuilder, NotTranslatedError, integers, known_rank
from tfckpt._readers.keras.layers.operations import function
from tfckpt._readers.keras.type_promotion import alike, floating, in_dtype, part_of_complex, sizes_in, tensor
from tfckpt._storage.tensors.dtypes import BY_NAME, FLOAT32, FLOAT64, INT32, DType


def _complex_for(x: Value) -> DType:
    return BY_NAME["complex128" if x.dtype == FLOAT64 else "complex64"]


@function("dtypes.complex", "real imag")
def _complex(build: LayerBuilder, real: Any, imaginary: Any) -> Value:
    parts = alike(build, real, imaginary)
    return build.op("Complex", *parts, Tout=_complex_for(parts[0]))


def _part(op: str, build: LayerBuilder, x: Any) -> Value:
    x = tensor(build, x)
    if x.kind == "complex":
        return build.op(op, x) if op == "Conj" else part_of_complex(build, op, x)
    if op == "Angle":
        raise NotTranslatedError("takes the angle of real numbers")
    return build.op("ZerosLike", x) if op == "Imag" else build.same_tensor(x)


for _op in ("Real", "Imag", "Angle", "Conj"):
    function(f"math.{_op.lower()}", "x" if _op == "Conj" else "input")(partial(_part, _op))


def _transform(op: str, build: LayerBuilder, x: Any) -> Value:
    return build.op(op, tensor(build, x))


for _op in ("FFT", "IFFT", "FFT2D", "IFFT2D"):
    function(f"signal.{_op.lower()}", "input")(partial(_transform, _op))


def _real_transform(op: str, build: LayerBuilder, x: Any, lengths: Any) -> Value:
    x = floating(build, x)
    if lengths is None:
        lengths = build.slice(build.op("Shape", x), slice(-2 if op == "RFFT2D" else -1, None))
    return build.op(op, x, sizes_in(build, lengths), Tcomplex=_complex_for(x))


for _op in ("RFFT", "RFFT2D"):
    function(f"signal.{_op.lower()}", "input_tensor fft_length=null")(partial(_real_transform, _op))


@function("RFFT", "x fft_length=null")
def _real_transform_of_keras(build: LayerBuilder, x: Any, length: int | None) -> list[Value]:
    y = _real_transform("RFFT", build, x, length)
    return [part_of_complex(build, op, y) for op in ("Real", "Imag")]


@function("signal.irfft", "input_tensor fft_length=null")
def _back_to_real(build: LayerBuilder, x: Any, lengths: Any) -> Value:
    x = tensor(build, x)
    if lengths is None:
        lengths = [build.op("Mul", build.op("Sub", build.size(x, -1), 1), 2)]
    return build.op("IRFFT", x, sizes_in(build, lengths), Treal=FLOAT64 if x.type_name == "complex128" else FLOAT32)


@function("signal.frame", "signal frame_length frame_step pad_end=false pad_value=0 axis=-1")
@function("ExtractSequences", "x sequence_length sequence_stride")
def _frames(
    build: LayerBuilder, x: Any, length: Any, step: Any, pads: bool = False, fill: Any = 0, axis: int = -1
) -> Value:
    x, length, step = tensor(build, x), tensor(build, length, INT32), tensor(build, step, INT32)
    axis, size = range(known_rank(x))[axis], build.size(x, axis)
    last_start = build.op("Sub", size, 1 if pads else length)
    count = build.op("Maximum", build.op("AddV2", build.op("FloorDiv", last_start, step), 1), 0)
    if pads:
        x = build.op(
            "PadV2", x, tensor(build, [[0, length if own == axis else 0] for own in range(known_rank(x))]), fill
        )
    starts = build.op("ExpandDims", build.op("Mul", build.op("Range", 0, count, 1), step), 1)
    return build.op("GatherV2", x, build.op("AddV2", starts, build.op("Range", 0, length, 1)), axis)


def _window(share: float, build: LayerBuilder, length: int, periodic: bool = True, dtype: Any = "float32") -> Value:
    """A raised cosine. TensorFlow makes it periodic only if its length is even."""
    (length,) = integers(length)
    if length == 1:
        return in_dtype(build, [1.0], dtype)
    period = length - 1 + (bool(periodic) and length % 2 == 0)
    angles = build.op("Mul", in_dtype(build, build.op("Range", 0, length, 1), dtype), 2 * math.pi / period)
    return build.op("Sub", share, build.op("Mul", build.op("Cos", angles), 1 - share))


_hann = partial(_window, 0.5)
function("signal.hann_window", 'window_length periodic=true dtype="float32"')(_hann)
function("signal.hamming_window", 'window_length periodic=true dtype="float32"')(partial(_window, 0.54))
