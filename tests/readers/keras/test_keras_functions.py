"""A quick part of scripts/sweep_keras_functions.py: each function on floats, and the cases that once differed."""

import pytest
from keras_calls import CALLS, NOT_FOR_KERAS_3

import tfckpt
from keras_models import disagreements, run_export

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
_IMAGE = "x[:, :, :, None]"
_ATTENTION = "k.MultiHeadAttention(3, 2, dropout=0.1)"
_IN_BOTH = [
    ("k.Bidirectional(k.SimpleRNN(2, return_sequences=True, unroll=True))(x) + 0.0", "masked"),
    ("k.Activation('relu')(x)", "int32"),
    ("k.MaxPooling1D(2)(x)", "int32"),
    ("k.GlobalMaxPooling1D()(x)", "int32"),
    ("k.Dot(2)([x, y])", "int32 int32"),
]
#: For each release, expressions with the kinds of their inputs.
CASES = {
    2: [
        *_IN_BOTH,
        (f"tf.image.transpose({_IMAGE})", "float32"),
        (f"tf.image.resize({_IMAGE}, [6, 2])", "uint8"),
        ("tf.image.resize(x, [2, 5])", "float32"),
        ("tf.cast(x, 'float32')", "masked"),
        ("tf.convert_to_tensor(x)", "masked"),
        ("tf.identity(x)", "masked"),
        ("tf.add_n([x])", "masked"),
        ("tf.math.real(x)", "masked"),
        ("k.RandomFlip()(x)", "masked"),
        ("k.LayerNormalization()(x)", "int32"),
        ("x % 3", "uint8"),
        ("k.keras.applications.vgg16.preprocess_input(x[:, None])", "float32"),
        ("tf.nn.bias_add(x, [1.0, 2.0, 3.0, 4.0], 'NCW')", "float32"),
        (f"{_ATTENTION}(x, x, attention_mask=y[:, :, :1] > 0, use_causal_mask=True)", "float32 float32"),
        (f"{_ATTENTION}(x, x, attention_mask=tf.transpose(y, [0, 2, 1])[:, :, :, None] > 0)", "float32 float32"),
        (f"k.Resizing(6, 2)({_IMAGE})", "uint8"),
        ("k.GRU(2)(k.TimeDistributed(k.GRU(2))(k.TimeDistributed(k.Embedding(3, 2, mask_zero=True))(x)))", "words"),
        ("tf.reshape(tf.reshape(x, [-1, 3]), [tf.shape(x)[0], 6, 2])", "float32"),
        ("tf.reduce_logsumexp(x, -1)", "extreme"),
        ("tf.cumsum(x, 1, exclusive=True)", "extreme"),
        ("tf.reduce_sum(x, 1)", "uint8"),
        ("tf.reduce_mean(x, 1)", "int32"),
        ("tf.round(x)", "int32"),
        ("tf.math.divide_no_nan(x, y)", "int32 int32"),
        ("tf.one_hot(x, 4, off_value=2)", "int32"),
        ("tf.ones_like(x) // 0.1", "float32"),
        ("k.GlobalAveragePooling1D()(x)", "int32"),
        (f"tf.compat.v1.image.resize_images({_IMAGE}, [7, 2])", "float32"),
        (f"tf.compat.v1.image.resize_bilinear({_IMAGE}, tf.shape(y)[1:] * 2, align_corners=True)", "uint8 float32"),
        ("x / tf.cast(tf.shape(x)[0], 'float32')", "float32"),
        ("k.Lambda(lambda x: tf.abs(tf.signal.rfft(x * tf.signal.hamming_window(3), [4])))(x)", "float32"),
        ("k.Lambda(lambda x: tf.signal.irfft(tf.math.conj(tf.signal.rfft(x))))(x)", "float32"),
        ("k.Lambda(lambda t: tf.stack(tf.meshgrid(t[0][0, 0], t[1][0, :, 0], t[1][1, 0])))([x, y])", "float32 float32"),
        ("k.Lambda(lambda x: tf.math.scalar_mul(2.0, x) + tf.constant(2.0, shape=[4, 3]))(x)", "float32"),
        (
            "k.Lambda(lambda x: x + tf.transpose(np.ones((3, 4), 'float32')) + tf.nn.softmax([1.0, 2.0, 3.0]))(x)",
            "float32",
        ),
        ("tf.gather(x, tf.argmax(x, 1), batch_dims=1)", "float32"),
    ],
    3: [
        *_IN_BOTH,
        (f"k.UpSampling2D(interpolation='bilinear')({_IMAGE})", "uint8"),
        (f"k.DepthwiseConv2D(2, strides=2, dilation_rate=2, padding='same')({_IMAGE})", "float32"),
        ("k.SeparableConv1D(2, 2, strides=3, dilation_rate=2)(x)", "float32"),
        ("ops.cast(x, 'float32')", "masked"),
        ("ops.moveaxis(x, 1, 1)", "masked"),
        ("ops.sum(x, 1)", "int8"),
        ("ops.sum(x, 1) / 2", "uint8"),
        ("ops.cumsum(x, 1)", "bool"),
        ("ops.norm(x, axis=1)", "uint8"),
        ("ops.round(x, 1)", "uint8"),
        ("ops.ones_like(x) // 0.1", "float32"),
        ("x + y", "uint8 int8"),
        ("x > y", "uint8 int8"),
        ("x + np.array([1, 2, 300])", "uint8"),
        ("x / 2", "bool"),
        ("k.Embedding(128, 2)(x)", "int32"),
        ("2 - x", "bool"),
        ("k.Concatenate()([x, y])", "uint8 int32"),
    ],
}


def _on_floats(calls):
    return [(call, "float32 float32") for call in calls]


@pytest.fixture(scope="module", params=CASES)
def model(request, tf2, tmp_path_factory):
    cases = CASES[request.param] + _on_floats(CALLS[request.param])
    return cases, *tf2("keras_functions.write", request.param, cases, tmp_path_factory.mktemp("functions"))


@pytest.mark.parametrize("to", ["onnx", "torch"])
def test_the_ops_compute_what_keras_does(model, to, need, tmp_path):
    need("onnxruntime" if to == "onnx" else to)
    cases, path, feeds, expected = model
    assert disagreements(cases, run_export(path, to, feeds, tmp_path), expected) == []


def test_keras_3_computes_what_keras_did(model, tf2, tmp_path):
    cases, path, feeds, expected = model
    tfckpt.export(path, tmp_path / "new.keras")
    actual = tf2("keras_upgraded.use", tmp_path / "new.keras", feeds, train=False)["outputs"]
    assert disagreements(cases, actual, expected) == []


def test_what_keras_3_lacks_is_refused_by_name_and_still_goes_to_onnx(tf2, need, tmp_path):
    need("onnxruntime")
    cases = _on_floats(NOT_FOR_KERAS_3)
    path, feeds, expected = tf2("keras_functions.write", 2, cases, tmp_path)
    assert disagreements(cases, run_export(path, "onnx", feeds, tmp_path), expected) == []
    with pytest.raises(tfckpt.UnsupportedError, match=r"'tf.linalg.det\w*' has ops that .*: MatrixDeterminant"):
        tfckpt.export(path, tmp_path / "new.keras")


def test_integers_are_resized_as_floats_on_another_backend(tf2, keras_on_torch, tmp_path):
    cases = [(f"tf.image.resize({_IMAGE}, [8, 6])", "uint8")]
    path, feeds, expected = tf2("keras_functions.write", 2, cases, tmp_path)
    tfckpt.export(path, tmp_path / "new.keras")
    actual = keras_on_torch("keras_upgraded.use", tmp_path / "new.keras", feeds, train=False)["outputs"]
    assert disagreements(cases, actual, expected) == []
