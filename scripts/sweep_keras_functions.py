"""Compare Keras's op layers, and the layers where dtypes or masks matter, with each export of them.

    python scripts/sweep_keras_functions.py RELEASE [PATTERN] [--kinds PATTERN] [--to onnx,torch,keras]

RELEASE is 2 for tf-keras, or 3. Each expression that matches PATTERN is tried on floats, extreme values, integers,
booleans and masked sequences, wherever Keras itself takes them. A line is printed for each refusal or difference.
"""

import argparse
import re
import sys
import tempfile
import warnings
from pathlib import Path

TESTS = Path(__file__).resolve().parent.parent / "tests"
sys.path[:0] = [str(TESTS), str(TESTS / "oracle")]

import keras_functions  # noqa: E402
from keras_calls import CALLS, NOT_FOR_KERAS_3, each  # noqa: E402

import tfckpt  # noqa: E402
from keras_models import disagreements, run_export  # noqa: E402

BATCH = 24
KINDS = ["float32", "extreme", "int32", "uint8", "int64", "bool", "masked"]
MIXED = [
    "uint8 int8",
    "int32 float16",
    "bool uint8",
    "int64 float32",
    "uint8 int32",
    "float64 float32",
    "masked float32",
]
_UNARY = "exp expm1 log log1p sqrt rsqrt erf erfc floor ceil sin cos tan sinh cosh tanh reciprocal round abs negative"
_UNARY += " square sign logical_not sigmoid softplus log_sigmoid"
_BINARY = "add subtract multiply divide mod maximum minimum divide_no_nan equal not_equal less less_equal greater"
_BINARY += " greater_equal logical_and logical_or"
_REDUCTIONS = "sum mean prod max min any all std logsumexp"
_INVERSES = "sin cos tan sinh cosh tanh"


OPERATORS = [
    *each("x{}", "+y -y *y /y //y %y **2 **y >y &y |y +1 *2 *0.5 /2 //2 //-2 %3 %-3 >2 >1.5 +300 *[1,2,3] *True"),
    *each("x[{}]", ":,::-1 :,1:,:2 :,-1 :,:,None :,:,: :,5:1:-2 :"),
    *each("{}", "-x ~x abs(x) 2-x 2/x 2**x x*np.float32(2) x*np.array([1.5,2,3]) x+np.array([1,2,3])"),
]
TENSORFLOW = [
    *each("tf.math.{}(x)", f"{_UNARY} rint is_nan is_inf is_finite l2_normalize argmax argmin cumsum"),
    *each("tf.math.a{}(x)", _INVERSES),
    *each("tf.math.{}(x,y)", f"{_BINARY} floordiv pow squared_difference atan2 truediv"),
    *each("tf.reduce_{}(x,-1,True)", "sum mean prod max min any all logsumexp"),
    *each("tf.math.{}(x,1)", "reduce_std reduce_variance reduce_sum argmax argmin l2_normalize"),
    *each("tf.nn.{}(x)", "relu relu6 selu softsign silu softmax log_softmax leaky_relu elu gelu"),
    *each("tf.cast(x,{!r})", "float32 int32 uint8 bool float16"),
    *each("tf.{}(x)", "identity convert_to_tensor stop_gradient zeros_like ones_like transpose norm shape squeeze"),
    *each("tf.cumsum(x,1,{})", "True False,True True,True"),
    *each("tf.image.resize(x[:,:,:,None],[6,2],{!r})", "bilinear nearest bicubic area"),
    *each("tf.image.{}", "transpose(x) transpose(x[:,:,:,None]) resize(x,[2,5])"),
    *each("tf.pad(x,[[0,0],[1,2],[0,1]],{})", "'CONSTANT' 'REFLECT' 'SYMMETRIC' constant_values=1"),
    *each("tf.norm(x,{})", "1,-1 2,1 'fro',[1,2] 1,[1,2] np.inf,-1"),
    *each("tf.one_hot(x,4{})", ", ,1,0 ,on_value=5 ,off_value=2 ,dtype='int32' ,dtype='bool' ,.9,.1,1"),
    *each("tf.compat.v1.{}", "where(x[:,0,0]>1,x,y) argmax(x,1) reduce_sum(x,1,keep_dims=True) nn.softmax(x,dim=1)"),
    *each(
        "tf.{}", "realdiv(x,y) add_n([x,y]) add_n([x]) clip_by_value(x,1,3) where(x>1,x,y) where(x,1,0) where(x,1.,0.)"
    ),
    *each("tf.{}", "math.top_k(x,2)[0] math.top_k(x,2)[1] matmul(x,y,transpose_b=True) nn.moments(x,[1])[1]"),
    *each(
        "tf.{}", "concat([x,y],1) concat([x],1) stack([x,y],-1) unstack(x,axis=1)[1] split(x,[1,-1],2)[1] split(x,1)[0]"
    ),
    *each(
        "tf.{}", "reshape(x,[-1,4,3]) transpose(x,[0,1,2]) reverse(x,[1]) roll(x,-5,1) tile(x,[1,1,2]) repeat(x,2,2)"
    ),
    *each("tf.{}", "gather(x,[2,0],axis=2) slice(x,[0,1,0],[-1,2,-1]) expand_dims(x,-1) linalg.matrix_transpose(x)"),
    *each("tf.{}", "broadcast_to(x[:,:1],[3,4,3]) nn.bias_add(x,[1,2,3]) zeros_like(x,'int32') nn.softmax(x,1)"),
    *each(
        "tf.{}", "range(tf.shape(x)[1],dtype='float32') range(1,tf.shape(x)[1]) fill(tf.shape(x),2) ones(tf.shape(x))"
    ),
]
KERAS = [
    *each("ops.{}(x)", f"{_UNARY} isnan isinf isfinite argmax argmin cumsum sum mean max normalize norm"),
    *each("ops.arc{}(x)", _INVERSES),
    *each("ops.{}(x,y)", f"{_BINARY} floor_divide power arctan2 true_divide"),
    *each("ops.{}(x,axis=-1,keepdims=True)", f"{_REDUCTIONS} var amax argmax argmin norm"),
    *each("ops.{}(x)", "relu relu6 selu softsign silu softmax log_softmax leaky_relu elu gelu celu hard_sigmoid"),
    *each("ops.{}(x)", "hard_silu hard_tanh tanh_shrink sparse_plus hard_shrink soft_shrink"),
    *each("ops.cast(x,{!r})", "float32 int32 uint8 bool float16"),
    *each("ops.{}(x)", "copy convert_to_tensor stop_gradient zeros_like ones_like transpose flip"),
    *each("ops.image.resize(x[:,:,:,None],(6,2),{!r})", "bilinear nearest bicubic"),
    *each("ops.pad(x,((0,0),(1,2),(0,1)),{})", "'constant' 'reflect' 'symmetric' constant_values=1"),
    *each("ops.norm(x,{})", "1,-1 2,1 'fro',(1,2) 1,(1,2) 2,(1,2) None,(1,2)"),
    *each(
        "ops.{}", "round(x,1) round(x,-1) cumsum(x,1) cumsum(x,1,'float32') prod(x,1,dtype='float32') softmax(x,None)"
    ),
    *each(
        "ops.{}", "clip(x,1,3) clip(x,0.5,2.5) clip(x,3,1) where(x>1,x,y) where(x,1,0) where(x,1.,0) where(x>1,x,0.5)"
    ),
    *each(
        "ops.{}", "top_k(x,2)[0] top_k(x,2)[1] matmul(x,ops.swapaxes(y,1,2)) dot(x,y[0,0]) einsum('bij,bkj->bik',x,y)"
    ),
    *each("ops.{}", "moments(x,[1])[1] concatenate([x,y],1) concatenate([x],1) stack([x,y],-1) unstack(x,axis=1)[1]"),
    *each(
        "ops.{}", "split(x,[1],2)[1] reshape(x,(-1,4,3)) transpose(x,(0,1,2)) moveaxis(x,1,1) roll(x,-5,1) tile(x,2)"
    ),
    *each(
        "ops.{}",
        "repeat(x,2,2) take(x,[2,-1],2) expand_dims(x,-1) one_hot(x,4) one_hot(x,4,dtype='bool') maximum(x,0.5)",
    ),
    *each("ops.{}", "slice(x,(0,1,0),(3,2,3)) broadcast_to(x[:,:1],(3,4,3)) image.resize(x,(2,5)) take(x[0,0],y)"),
]
LAYERS = [
    *each("k.{}()([x,y])", "Add Subtract Multiply Average Maximum Minimum Concatenate"),
    *each("k.{}([x,y])", "Dot(2) Concatenate(1) Attention() AdditiveAttention()"),
    *each(
        "k.{}(x)",
        "Dense(2) ReLU() ReLU(2.,.1,1.) LeakyReLU() ELU() PReLU() Softmax() Masking(1) Identity() Dropout(.5)",
    ),
    *each(
        "k.{}(x)", "GaussianNoise(1.) ActivityRegularization() Flatten() Reshape((4,3)) Permute((1,2)) Cropping1D(0)"
    ),
    *each(
        "k.{}(x)", "ZeroPadding1D(1) UpSampling1D(1) UpSampling1D(2) MaxPooling1D(1) AveragePooling1D(2) Conv1D(2,1)"
    ),
    *each("k.{}(x)", "GlobalMaxPooling1D() GlobalAveragePooling1D() BatchNormalization() LayerNormalization()"),
    *each("k.{}(x)", "UnitNormalization() GroupNormalization(3) Rescaling(.5) Normalization(mean=1.,variance=2.)"),
    *each("k.{}(x)", "Discretization([-.5,2.,100.]) Hashing(5) IntegerLookup(vocabulary=[3,7]) Embedding(256,2)"),
    *each("k.{}(x)", "RandomFlip() RandomContrast(.1) RandomZoom(.1) RandomBrightness(.1) RandomRotation(.1)"),
    *each("k.{}(x)", "EinsumDense('abc,cd->abd',(4,2)) TimeDistributed(k.Dense(2)) TimeDistributed(k.Flatten())"),
    *each(
        "k.Activation({!r})(x)", "linear relu sigmoid softplus softsign elu selu gelu mish swish hard_sigmoid softmax"
    ),
    *each("k.{}(x[:,:,:,None])", "UpSampling2D() UpSampling2D(interpolation='bilinear') Resizing(6,2) CenterCrop(2,2)"),
    *each("k.{}(x[:,:,:,None])", "Resizing(6,2,'nearest') UpSampling2D(interpolation='bicubic') RandomCrop(2,2)"),
]
#: Patterns for an expression and for its kinds, where Keras's own answer is an accident of one kernel or backend.
LEFT_OUT = [
    ("esiz|Crop|UpSampling2D|oftmax|gelu|LayerNorm|MaxPooling1D|ReLU.2|//|%|mod|floor_?div", "extreme"),  # inf or nan
    (r"cast.*uint8|round.x,-1|Embedding", "^(?!masked)"),  # numbers outside a dtype's or a table's range
    (r"Activation|LeakyReLU|ReLU.2|Softmax|UnitNorm|Average\(", "int32|int64"),  # floats of 32 or of 64 bits
    ("pool|dilation2d|erosion2d|_normalization|fft|hsv|patches|tensordot|einsum", "extreme"),  # inf or nan
    ("resize.*(aspect|antialias)", "int"),  # halves, which round either way
    ("adjust_(hue|gamma)", "int32|int64"),  # more digits than float32 has
    ("Masking|Multiply", "bool"),
    (r"tf.norm.x\)", ""),  # `predict` makes a Python number of a scalar
]


def _is_left_out(case):
    return any(all(map(re.search, patterns, case)) for patterns in LEFT_OUT)


def cases(release, pattern, wanted):
    found = []
    functions = [*(TENSORFLOW, KERAS)[release - 2], *CALLS[release], *NOT_FOR_KERAS_3 * (release == 2)]
    for expression in filter(re.compile(pattern).search, [*OPERATORS, *functions, *LAYERS]):
        is_binary = re.search(r"\by\b", expression)
        kinds = [*(f"{kind} {kind}" for kind in KINDS), *MIXED] if is_binary else KINDS
        found += [
            (expression, own) for own in kinds if re.fullmatch(wanted, own) and not _is_left_out((expression, own))
        ]
    return keras_functions.runs(release, sorted(found, key=lambda case: case[1]))


def failures(release, batch, formats):
    """A line for each case that fails. A batch that fails as a whole is halved."""
    lines, stopped = [], {}
    with tempfile.TemporaryDirectory() as folder:
        try:
            path, feeds, expected = keras_functions.write(release, batch, folder)
        except Exception:  # Keras cannot save one of them
            stopped = dict.fromkeys(formats)
        for to in [to for to in formats if to not in stopped]:
            try:
                actual = run_export(path, to, feeds, Path(folder))
            except Exception as error:
                stopped[to] = f"{'refuses' if isinstance(error, tfckpt.Error) else 'FAILS'}: {str(error)[-160:]!r}"
                continue
            for case, ours, theirs in zip(batch, actual, expected, strict=True):
                if disagreements([case], [ours], [theirs]):
                    lines.append(f"{case} {to} DIFFERS: {_difference(ours, theirs)}")
    if len(batch) == 1:
        return lines + [f"{batch[0]} {to} {why}" for to, why in stopped.items() if why]
    halves = [batch[: len(batch) // 2], batch[len(batch) // 2 :]] if stopped else []
    return lines + [line for half in halves for line in failures(release, half, list(stopped))]


def _difference(ours, theirs):
    if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
        return f"{ours.dtype}{ours.shape} for {theirs.dtype}{theirs.shape}"
    pairs = zip(ours.reshape(-1, 1), theirs.reshape(-1, 1), strict=True)
    return next(f"{a} for {b}" for a, b in pairs if disagreements(["element"], [a], [b]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("release", type=int, choices=(2, 3))
    parser.add_argument("pattern", nargs="?", default="")
    parser.add_argument("--kinds", default=".*", help="a pattern for the kinds of the inputs")
    parser.add_argument("--to", default="onnx,torch,keras")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    found, differs = cases(options.release, options.pattern, options.kinds), False
    for start in range(0, len(found), BATCH):
        for line in failures(options.release, found[start : start + BATCH], options.to.split(",")):
            print(line, flush=True)
            differs |= " refuses: " not in line
    print(f"{len(found)} cases")
    return int(differs)


if __name__ == "__main__":
    sys.exit(main())
