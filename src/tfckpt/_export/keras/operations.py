"""How to save an operation of `keras.ops`, so that every release from Keras 3.4 on loads it.

Before 3.11, a class that has its own `__init__` refuses `name`. Such an operation is saved without one, and Keras
then calls it `reshape` or `reshape_7`, by a count that it keeps for the whole process. No layer beside it may have a
name of that form.

Some options moved from the call to `__init__` in 3.11, so no one file can state them. Do without Arange, Full, Scatter
and Slice, and without the `dtype` of OnesLike, ZerosLike, FullLike and Array.
"""

from __future__ import annotations

import re
from collections.abc import Iterable

from tfckpt._readers.keras.weights import snake_case

ACTIVATION_OPERATIONS = ("Relu", "Relu6", "Elu", "Selu", "Sigmoid", "Softplus", "Softsign", "Softmax", "LogSoftmax")
#: Those that give more than one tensor.
WITH_SEVERAL_OUTPUTS = ("Split", "TopK", "Unstack", "Moments", "Meshgrid")
#: The classes of each module in keras.src.ops but `numpy`.
_CLASSES = {
    "core": "Cast ConvertToTensor SaturateCast ScatterUpdate Slice SliceUpdate StopGradient Unstack Scatter",
    "math": "Erf Erfc Erfinv ExtractSequences InTopK IRFFT ISTFT Logsumexp RFFT Rsqrt SegmentMax SegmentSum STFT TopK "
    "CDist FFT FFT2 Gammainc IFFT2 Lgamma Logdet SegmentMin SegmentProd ViewAsComplex ViewAsReal",
    "nn": " ".join(ACTIVATION_OPERATIONS) + " AveragePool BatchNorm Conv ConvTranspose DepthwiseConv Gelu HardSigmoid "
    "HardSilu LeakyRelu LogSigmoid MaxPool Moments MultiHot Normalize OneHot SeparableConv Silu "
    "Celu Glu HardShrink HardTanh SoftShrink SparsePlus TanhShrink "
    "DepthToSpace LayerNorm RMSNorm SpaceToDepth SparseSigmoid Squareplus Sparsemax Threshold AdaptiveAveragePool "
    "AdaptiveMaxPool BinaryCrossentropy CategoricalCrossentropy SparseCategoricalCrossentropy CTCDecode CTCLoss "
    "DotProductAttention Fold Polar PSNR Unfold",
    "linalg": "Cholesky CholeskyInverse Det Eig Eigh Inv Lstsq LuFactor MatrixPower MatrixRank Norm Pinv Qr Solve "
    "SolveTriangular SVD",
    "image": "ExtractPatches HSVToRGB MapCoordinates Resize RGBToGrayscale RGBToHSV AffineTransform CropImages "
    "ElasticTransform GaussianBlur PadImages PerspectiveTransform ReconstructPatches ScaleAndTranslate SobelEdges SSIM",
}
_MODULES = {kind: module for module, kinds in _CLASSES.items() for kind in kinds.split()}
_ALWAYS_NAMED = (
    "Abs Absolute Add Arccos Arccosh Arcsin Arcsinh Arctan Arctan2 Arctanh Ceil Copy Cos Cosh Digitize Divide "
    "DivideNoNan Dot Equal Erf Erfinv Exp Expm1 Floor FloorDivide FullLike GetItem Greater GreaterEqual HardSigmoid "
    "HardSilu Hstack Imag Isfinite Isinf Isnan Less LessEqual Log Log10 Log1p Log2 Logaddexp LogicalAnd LogicalNot "
    "LogicalOr LogicalXor LogSigmoid Matmul Maximum Minimum Mod Multiply Negative NotEqual OnesLike Outer Power Ravel "
    "Real Reciprocal Relu Relu6 Rsqrt ScatterUpdate Selu Sigmoid Sign Silu Sin Sinh SliceUpdate Softplus Softsign Sqrt "
    "Square Subtract Tan Tanh TrueDivide Vdot Vstack Where ZerosLike"
)
_NAMED = frozenset(_ALWAYS_NAMED.split())


def module_of(kind: str) -> str:
    if kind in ("ReLU", "Mish"):
        return "keras.src.activations.activations"
    return f"keras.src.ops.{_MODULES.get(kind, 'numpy')}"


def takes_name(kind: str) -> bool:
    return kind in _NAMED


def could_be_called(kinds: Iterable[str]) -> re.Pattern[str]:
    """Matches the whole of any name that Keras may make up for an operation of these classes."""
    stems = "|".join(sorted({snake_case(kind) for kind in kinds}))
    return re.compile(rf"({stems})(_\d+)?" if stems else "(?!)")
