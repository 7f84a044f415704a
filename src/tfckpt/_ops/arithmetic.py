"""Elementwise ops and matrix products."""

from __future__ import annotations

from tfckpt._ops.description import Trait, describe

describe(
    "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Digamma Elu Erf Erfc Exp Expm1 Floor Inv Invert IsFinite IsInf "
    "IsNan LeakyRelu Lgamma Log Log1p LogicalNot Neg Reciprocal Relu Relu6 Rint Round Rsqrt Selu Sigmoid Sign Sin Sinh "
    "Softplus Softsign Sqrt Square Tan Tanh Real Imag Conj ComplexAbs Cast",
    Trait.ELEMENTWISE,
)
describe(
    "Add AddV2 Sub Mul Div FloorDiv Mod FloorMod Maximum Minimum RealDiv DivNoNan MulNoNan TruncateDiv Pow "
    "SquaredDifference Atan2 Xlogy Xlog1py Xdivy Complex Equal NotEqual Less LessEqual Greater GreaterEqual LogicalAnd "
    "LogicalOr BitwiseAnd BitwiseOr BitwiseXor LeftShift RightShift ApproximateEqual SelectV2 ClipByValue AddN",
    Trait.ELEMENTWISE,
)
describe("MatMul BatchMatMul BatchMatMulV2 BatchMatMulV3 SparseMatMul", weights={1: "IO"})
