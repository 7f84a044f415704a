import numpy as np
import tensorflow.compat.v1 as tf
from op_cases import FLOATS, INTEGERS, Cases, raw

CASES = case = Cases()


@case("Sum Mean Max Min Prod All Any EuclideanNorm")
def _(draw, op):
    shape, types = draw.shape(), FLOATS if op == "EuclideanNorm" else (*FLOATS, *INTEGERS)
    x = draw.tensor(shape, "bool" if op in ("All", "Any") else draw.dtype(*types), -2, 2)
    axes = draw.given(draw.pick(draw.axes(len(shape)), draw.axis(len(shape))), fed=draw.int(0, 4) == 0)
    return raw(op, x, axes, draw.flag()), tf.reduce_prod(tf.shape(x))


@case("L2Loss Softmax LogSoftmax")
def _(draw, op):
    return raw(op, draw.tensor(draw.shape(), draw.dtype(*FLOATS)))


@case("ArgMax ArgMin")
def _(draw, op):
    shape = draw.shape()
    x = draw.tensor(shape, draw.dtype(*FLOATS, *INTEGERS, "uint8"))
    return raw(op, x, draw.axis(len(shape)), draw.pick(*INTEGERS))


@case("TopKV2 NthElement")
def _(draw, op):
    shape = draw.shape()
    x, count = draw.tensor(shape, draw.dtype(*FLOATS, *INTEGERS)), draw.int(0, shape[-1] - (op == "NthElement"))
    return raw(op, x, draw.given(count), op == "TopKV2" or draw.flag())


@case("InTopK InTopKV2")
def _(draw, op):
    count = draw.int(1, 3)
    scores, labels = tf.round(draw.tensor([6, 4])), draw.tensor([6], draw.pick(*INTEGERS), 0, 4)
    return raw(op, scores, labels, count if op == "InTopK" else draw.given(count, labels.dtype.name))


@case("SoftmaxCrossEntropyWithLogits SparseSoftmaxCrossEntropyWithLogits")
def _(draw, op):
    labels = draw.tensor([3], "int64", 0, 3) if "Sparse" in op else tf.nn.softmax(draw.tensor([3, 4]))
    return raw(op, draw.tensor([3, 4]), labels)


@case("Cumsum Cumprod")
def _(draw, op):
    shape = draw.shape()
    return raw(op, draw.tensor(shape, draw.dtype(*FLOATS, *INTEGERS)), draw.axis(len(shape)), draw.flag(), draw.flag())


@case("MatMul SparseMatMul BatchMatMul BatchMatMulV2 BatchMatMulV3")
def _(draw, op):
    (rows, inner, columns), turns = draw.ints(3, 1, 4), [draw.flag(), draw.flag()]
    batch = draw.shape(0, 2) if "Batch" in op else []
    dtype = "float32" if "Sparse" in op else draw.dtype(*FLOATS, "int32", "complex64")
    a = draw.tensor(batch + [rows, inner][:: -1 if turns[0] else 1], dtype)
    shape = (draw.narrower(batch) if "V" in op else batch) + [inner, columns][:: -1 if turns[1] else 1]
    product = raw(
        op,
        a,
        draw.weight(shape, dtype) if dtype[0] != "c" else draw.tensor(shape, dtype),
        *[dtype] * ("3" in op),
        *turns,
    )
    return product + draw.array([columns], dtype)


@case("Einsum")
def _(draw, op):
    sizes = dict(zip("abcde", draw.ints(5, 1, 4)))
    terms = ["".join(draw.random.permutation(list("abcde"))[: draw.int(0, 4)]) for _ in range(draw.pick(1, 2, 2, 2))]
    if draw.int(0, 7) == 0:
        terms[0] += terms[0][:1]
    letters = sorted(set("".join(terms)))
    result = "".join(draw.random.permutation(letters)[: draw.int(0, len(letters))])
    dots, batch = draw.pick(("", []), ("...", draw.shape(0, 2)))
    inputs = [draw.tensor(draw.narrower(batch) + [sizes[letter] for letter in term]) for term in terms]
    return raw(op, inputs, ",".join(dots + term for term in terms) + "->" + dots + result)


@case("MatrixBandPart")
def _(draw, op):
    x = draw.tensor(draw.shape(0, 2) + draw.ints(2, 2, 4), draw.dtype(*FLOATS, "int32", "bool"))
    return raw(op, x, *(draw.given(draw.int(-1, 2), "int64") for _ in range(2)))


@case("MatrixDiag MatrixDiagV2 MatrixDiagV3")
def _(draw, op):
    return raw(op, draw.tensor(draw.shape(0, 2) + [3]), *[0, *draw.pick((-1, -1), (3, 5), (4, 3)), 7.0] * ("V" in op))


@case("MatrixDiagPart MatrixDiagPartV2 MatrixDiagPartV3")
def _(draw, op):
    return raw(op, draw.tensor(draw.shape(2)), *[0, 0.0] * ("V" in op))


@case("MatrixSetDiag MatrixSetDiagV2 MatrixSetDiagV3")
def _(draw, op):
    shape = draw.shape(2)
    return raw(op, draw.tensor(shape), draw.tensor(shape[:-2] + [min(shape[-2:])]), *[0] * ("V" in op))


@case("Diag DiagPart")
def _(draw, op):
    return raw(op, draw.tensor(draw.shape(1, 2) * (1 if op == "Diag" else 2)))


@case("MatrixDeterminant")
def _(draw, op):
    return raw(op, draw.tensor(draw.shape(0, 2) + [3, 3]))


@case("Cross")
def _(draw, op):
    shape = draw.shape(0, 2) + [3]
    return raw(op, draw.tensor(shape), draw.tensor(shape))


@case("SegmentSum SegmentMean SegmentProd SegmentMax SegmentMin")
def _(draw, op):
    shape = draw.shape(1, 3)
    ids = draw.fed(np.sort(draw.array(shape[:1], draw.pick(*INTEGERS), 0, 3)))
    return raw(op, draw.tensor(shape, draw.dtype(*FLOATS, "int32")), ids)


@case("UnsortedSegmentSum UnsortedSegmentProd UnsortedSegmentMax UnsortedSegmentMin")
def _(draw, op):
    shape = draw.shape(1, 3)
    ids = draw.tensor(shape[: draw.int(1, 2)], draw.pick(*INTEGERS), -1, 3)
    return raw(op, draw.tensor(shape, draw.dtype(*FLOATS, "int32")), ids, draw.given(4))


@case(" ".join(f"SparseSegment{how} SparseSegment{how}WithNumSegments" for how in ("Sum", "Mean", "SqrtN")))
def _(draw, op):
    shape, count = draw.shape(1, 3), draw.int(0, 6)
    ids, indices = draw.fed(np.sort(draw.array([count], "int32", 0, 3))), draw.tensor([count], "int64", 0, shape[0] - 1)
    return raw(op, draw.tensor(shape), indices, ids, *[5] * ("Num" in op))


def sparse(draw, shape, dtype="float32", shuffled=False):
    indices = np.argwhere(draw.array(shape, "int32", 0, 2) == 0)
    indices = draw.random.permutation(indices) if shuffled else indices
    return draw.fed(indices, [1]), draw.tensor([len(indices)], dtype), draw.given(shape, "int64")


@case("SparseToDense")
def _(draw, op):
    dtype = draw.dtype("float32", "int64", "string", "bool")
    indices, values, dims = sparse(draw, draw.shape(1, 3), dtype)
    return raw(op, indices, dims, draw.pick(values, draw.tensor([], dtype)), draw.tensor([], dtype))


@case("SparseTensorDenseAdd")
def _(draw, op):
    shape = draw.shape(1, 3)
    return raw(op, *sparse(draw, shape), draw.tensor(shape))


@case("SparseDenseCwiseAdd SparseDenseCwiseDiv SparseDenseCwiseMul")
def _(draw, op):
    shape = draw.shape(1, 3)
    return raw(op, *sparse(draw, shape), draw.tensor(draw.narrower(shape)))


@case("SparseTensorDenseMatMul")
def _(draw, op):
    turns = [draw.flag(), draw.flag()]
    return raw(
        op, *sparse(draw, [3, 4][:: -1 if turns[0] else 1]), draw.weight([4, 2][:: -1 if turns[1] else 1]), *turns
    )


@case("SparseReshape")
def _(draw, op):
    indices, _, dims = sparse(draw, [2, 3, 4])
    return raw(op, indices, dims, draw.given(draw.pick([6, -1], [24], [-1, 2, 2], [4, 6]), "int64"))


@case("SparseReorder")
def _(draw, op):
    return raw(op, *sparse(draw, draw.shape(1, 3), shuffled=True))


@case("SparseFillEmptyRows")
def _(draw, op):
    dtype = draw.dtype("float32", "int64", "string")
    return raw(op, *sparse(draw, [5, draw.int(1, 3)], dtype), draw.tensor([], dtype))


@case("CTCGreedyDecoder")
def _(draw, op):
    return raw(op, draw.tensor([6, 3, 3]), draw.tensor([3], "int32", 0, 6), draw.flag(), draw.pick(-1, 0))


@case("FFT FFT2D FFT3D IFFT IFFT2D IFFT3D")
def _(draw, op):
    return raw(op, draw.tensor(draw.shape(3), draw.dtype("complex64", "complex128")))


@case("RFFT RFFT2D RFFT3D IRFFT IRFFT2D IRFFT3D")
def _(draw, op):
    lengths = draw.ints(int(op[-2]) if op.endswith("D") else 1, 1, 9)
    shape = draw.shape(0, 1) + [length + draw.int(0, 2) for length in lengths]
    return raw(op, draw.tensor(shape, "complex64" if op[0] == "I" else "float32"), draw.given(lengths))


@case("stft")
def _(draw, op):
    size = draw.pick(16, 50, 400)
    spectrum = tf.signal.stft(
        draw.tensor([2, 900]), size, draw.pick(8, 160), draw.pick(None, size), pad_end=draw.flag()
    )
    mel = tf.tensordot(abs(spectrum), tf.signal.linear_to_mel_weight_matrix(5, spectrum.shape[-1]), 1)
    return (
        spectrum,
        tf.signal.mfccs_from_log_mel_spectrograms(tf.log(mel + 1)),
        tf.signal.inverse_stft(spectrum, size, 8),
    )


@case("AudioSpectrogram Mfcc")
def _(draw, op):
    samples = draw.tensor([draw.int(700, 1500), draw.int(1, 2)], low=-1, high=1)
    power = raw("AudioSpectrogram", samples, draw.pick(256, 480, 640), draw.pick(160, 320), op == "Mfcc" or draw.flag())
    limits = draw.pick(4000.0, 3500.0), draw.pick(20.0, 125.0)
    return raw(op, power, draw.given(draw.pick(8000, 16000)), *limits, draw.pick(20, 40), 13) if op == "Mfcc" else power


@case("MatrixInverse MatrixSolve MatrixTriangularSolve")
def _(draw, op):
    """The rows are shuffled, so that the largest pivot is not on the diagonal."""
    outer, size, dtype = draw.shape(0, 2), draw.int(1, 5), draw.dtype(*FLOATS)
    strong = np.eye(size, dtype=dtype) if "Tri" in op else draw.random.permutation(np.eye(size, dtype=dtype))
    matrix = draw.fed(draw.array([*outer, size, size], dtype, -1, 1) * (draw.flag() or "Tri" in op) + strong * 6)
    if op == "MatrixInverse":
        return raw(op, matrix, adjoint=draw.flag())
    sides = draw.tensor([*(draw.narrower(outer) if "Tri" in op else outer), size, draw.int(1, 3)], dtype)
    return raw(op, matrix, sides, adjoint=draw.flag(), **({"lower": draw.flag()} if "Tri" in op else {}))


@case("negative_integer_quotients")
def _(draw, op):
    """TensorFlow rounds them towards zero, and Python's `//` does not."""
    x = draw.fed(np.int32([[-3, 3], [0, 0]]))
    places, dims, divisors = np.int64([[0, 0], [0, 1]]), np.int64([2, 2]), draw.given([2, 2])
    quotients = [raw("SparseDenseCwiseDiv", places, values, dims, divisors) for values in (x[0], np.int32([-3, 3]))]
    return tf.segment_mean(x, [0, 0]), tf.reduce_mean(x, 0), quotients


@case("layers")
def _(draw, op):
    """An embedding, dense layers and attention, which become layer ops. The first key is never masked."""
    batch, steps, width = draw.int(1, 3), draw.int(2, 5), draw.int(3, 6)

    def weight(*shape):
        return tf.constant(draw.array(shape, "float32", -1, 1))

    x = tf.gather(weight(7, width), draw.tensor([batch, steps], "int32", 0, 6, fixed=(0, 1)))
    query, key, value = (tf.einsum("btw,whd->bhtd", x, weight(width, 2, 3)) + weight(2, 1, 3) for _ in range(3))
    scores = tf.matmul(query, key, transpose_b=True) * draw.pick(0.5, 3**-0.5)
    if draw.flag():
        masked = draw.array([batch, 1, 1, steps], "bool") & (np.arange(steps) > 0)
        scores += draw.fed(np.where(masked, draw.pick(-1e9, -np.inf), 0).astype("float32"), range(4))
    mixed = tf.reduce_sum(tf.matmul(tf.nn.softmax(scores), value), [1, 2])
    return tf.nn.bias_add(tf.matmul(mixed, weight(3, 4)), weight(4))
