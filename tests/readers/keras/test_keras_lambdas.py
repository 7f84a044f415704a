"""Lambda layers that real Keras saved give its numbers, in every export."""

import json
import re
import zipfile

import numpy as np
import pytest

import tfckpt
from keras_models import contents_of, disagreements, run_export
from support import assert_agrees, reference_run

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

_PYTHON = [
    "lambda x: x / 127.5 - 1",
    "lambda x: -x ** 2 + 3 // 2 * x % 0.7 - 2 ** -1",
    "lambda x: (1 - x) // 0.4",
    "lambda x: -(0.3 - x * 2) / 7 + 1",
    "k.Lambda(lambda t: K.cast(t, 'float32') / 255)(n)",
    "lambda x: x[:, 1:-1, ::2, 0]",
    "lambda x: x[..., ::-1][:, None, -1]",
    "lambda x: x[:, : x.shape[1] // 2] / int(x.shape[-1])",
    "lambda x: K.cast((x > 0) & ~(x >= 2) | (x < -2), 'float32')",
    "lambda x, scale=0.25, shift=(1.0, 2.0, 3.0): x * scale - shift",
    "lambda x: (x - np.array([0.4, 0.5, 0.6])) / np.sqrt(2 * np.pi) * math.log(3)",
    "lambda x: sum(x[:, i] * (i + 1) for i in range(3))",
    "lambda x: K.stack([abs(x[..., i]) for i in (2, 0)], axis=1)",
    "lambda x: x[:, 0] if len(x.shape) > 3 else x",
    "k.Lambda(lambda pair: pair[0] + pair[1] * 0.17)([x, y])",
    "k.Lambda(lambda t, low, high: t[:, low:high], arguments={'low': 1, 'high': 3})(x)",
    "k.Lambda((lambda i, factor: lambda t: t[:, i] * factor)(2, 1.5))(x)",
    "k.Subtract()(k.Lambda(lambda t: [t * 2, t + 1])(x))",
    "k.Lambda(lambda t: t / 2)(n)",
    "k.Lambda(lambda t: t // 2 + 1)(n)",
    "k.Dense(2)(k.Flatten()(k.Lambda(lambda t: t[:, :2])(x)))",
    "k.TimeDistributed(k.Lambda(lambda t: K.max(t, axis=1)))(x)",
    "k.Lambda(lambda t, training=None: t * 0 if training else t + 1)(x)",
]
_DEFINED = [
    "def f(x):\n    a, b = x[:, :2], x[:, 2:]\n    c = a * b\n    c += a\n    return c - b",
    "def f(x):\n    import tensorflow as flow\n    from math import sqrt\n    return flow.nn.relu(x) * sqrt(2)",
    "def f(x):\n    _, h, w, c = K.int_shape(x)\n    assert c == 3\n    return K.reshape(x, (-1, h * w, c))",
    "def f(x):\n    size = tf.shape(x)\n    return tf.reshape(x, [size[0], size[1] * size[2], 3])",
    "def f(x):\n    parts = []\n    for i in range(2):\n        parts.append(x * i)\n    return tf.concat(parts, 1)",
]
_BACKEND = [
    "lambda x: K.sum(x, axis=1) + K.mean(x, 1) * K.max(x, 1) - K.min(x, 1) + K.std(x, 1) + K.var(x, axis=1)",
    "lambda x: K.sqrt(x) + K.square(x) + K.abs(x) + K.exp(x) + K.log(K.abs(x) + K.epsilon()) + K.pow(x, 2)",
    "lambda x: K.clip(x, -1, 2) + K.maximum(x, 0.5) + K.round(x) * K.sign(x)",
    "lambda x: K.l2_normalize(x, axis=-1) + K.softmax(x, axis=1) + K.hard_sigmoid(x) + K.relu(x, alpha=0.1)",
    "lambda x: K.concatenate([K.expand_dims(x), K.ones_like(K.expand_dims(x, -1))])",
    "lambda x: K.squeeze(K.permute_dimensions(x[:, :1], (0, 3, 1, 2)), 2)",
    "lambda x: K.tile(K.repeat_elements(x, 2, 3), [1, 2, 1, 1])",
    "lambda x: K.repeat(K.batch_flatten(x), 2)",
    "lambda x: K.batch_dot(x[:, 0], x[:, 1], axes=[2, 2])",
    "lambda x: K.batch_dot(x[:, :, 0], x, [2, 3])",
    "lambda x: K.dot(x, K.constant([[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]]))",
    "lambda x: K.switch(K.greater(K.sum(x, axis=(2, 3)), 0), x, -x)",
    "lambda x: K.reverse(K.cumsum(x, 1), axes=2)",
    "lambda x: K.one_hot(K.argmax(x), 3)",
    "lambda x: K.resize_images(x, 2, 3, K.image_data_format(), interpolation='bilinear')",
    "lambda x: K.spatial_2d_padding(x, ((1, 0), (0, 2)))",
    "lambda x: K.mean(K.greater(x, 0), axis=-1)",
    "lambda x: K.pool2d(K.conv2d(x, tf.ones((3, 2, 3, 1)), padding='same'), (2, 2), (2, 1), pool_mode='avg')",
    "lambda x: K.concatenate(list(map(K.abs, [x, x * np.linspace(0, 1, round(2.6))])))",
]
_TENSORFLOW = [
    "lambda x: tf.reduce_mean(x, [1, 2], True) + tf.math.reduce_max(x, axis=1, keepdims=True)",
    "lambda x: tf.image.resize(x, (7, 9))",
    "lambda x: tf.image.resize(x, (8, 3), tf.image.ResizeMethod.NEAREST_NEIGHBOR)",
    "lambda x: tf.compat.v1.image.resize_images(x, (5, 5), align_corners=True)",
    "lambda x: tf.pad(x, [[0, 0], [1, 1], [2, 0], [0, 0]], 'REFLECT')",
    "lambda x: tf.split(x, 3, axis=-1)[1] * tf.cast(tf.argmax(x, -1), x.dtype)[..., tf.newaxis]",
    "lambda x: tf.nn.space_to_depth(x, 2)",
    "lambda x: tf.nn.top_k(x, k=2).values - tf.constant([1, 2], tf.float32)",
    "lambda x: tf.where(x > 0, x, tf.zeros_like(x))",
    "lambda x: tf.matmul(x, x, transpose_b=True) / tf.math.sqrt(tf.cast(tf.shape(x)[-1], tf.float32))",
    "lambda x: tf.gather(x, [2, 0], axis=3) + tf.one_hot(tf.argmax(x, -1) % 2, 2, 5.0, -1.0)",
    "lambda x: tf.keras.activations.relu(x, 0.2, max_value=2.0)",
    "lambda x: tf.keras.applications.vgg16.preprocess_input(x + 0)",
    "lambda x: keras.applications.densenet.preprocess_input(x + 0)",
    "lambda x: keras.applications.mobilenet_v2.preprocess_input(x + 0)",
    "k.Lambda(tf.nn.relu)(x)",
    "k.Lambda(keras.applications.resnet50.preprocess_input)(k.Lambda(lambda t: t + 0)(x))",
    "k.Activation(tf.sin)(x)",
    "k.Conv2D(2, 2, activation=tf.math.abs)(x)",
]
#: Each ends in a layer that shows which mask arrives.
_MASKS = [
    "k.GlobalAveragePooling1D()(k.Lambda(lambda t: t + 1)(m))",
    "k.GlobalAveragePooling1D()(k.Lambda(lambda t: t)(m))",
    "k.GlobalAveragePooling1D()(k.Lambda(lambda t: t + 1, mask=lambda t, mask: mask)(m))",
    "k.GlobalAveragePooling1D()(k.Lambda(lambda t: t[:, 1:] + 1, mask=lambda t, mask: mask[:, 1:])(m))",
    "k.Lambda(lambda t, mask=None: K.cast(mask, 'float32'), output_shape=(5,))(m)",
    "k.GlobalAveragePooling1D()(k.Dense(2, activation=tf.math.cos)(m))",
]
_LAMBDA_ACTIVATION = "k.Dense(2, activation=lambda t: t * K.sigmoid(1.7 * t))(x)"
_KERAS_3 = [
    "lambda x: ops.mean(x, axis=(1, 2)) + keras.ops.max(x, (1, 2)) * ops.shape(x)[-1]",
    "lambda x: ops.concatenate([ops.abs(x), ops.softmax(x), ops.clip(x, -1, 1)], axis=-1)",
    "lambda x: ops.reshape(ops.transpose(x, (0, 3, 1, 2)), (ops.shape(x)[0], 3, -1))",
    "lambda x: ops.image.resize(x, (2, 3)) + ops.ones((3,)) + ops.cast(ops.arange(3), 'float32')",
    "lambda x: ops.hard_sigmoid(x) + keras.activations.hard_sigmoid(x) + ops.leaky_relu(x)",
    "lambda x: ops.cast(x == 0, 'float32')",
    "k.Lambda(ops.expand_dims, arguments={'axis': 1})(x)",
    "k.Lambda(keras.activations.gelu)(x)",
    "k.Lambda(tf.math.reduce_sum, arguments={'axis': 1})(x)",
    "k.Dense(2, activation=ops.abs)(x)",
]
_EVERY_RELEASE = [*_PYTHON, *_BACKEND, *_TENSORFLOW, *_MASKS]
#: TensorFlow 1.15 fails to save a function that takes a mask, and does not save whose `preprocess_input` it is. That
#: function also keeps the mean from its first call, which is VGG's here.
_IN_TENSORFLOW_1 = [
    source for source in _EVERY_RELEASE if not re.search(r"mask=None|densenet|preprocess_input\)", source)
]
CASES = {
    (1, ".h5"): [*_IN_TENSORFLOW_1, *_DEFINED],
    (2, ".h5"): [*_EVERY_RELEASE, *_DEFINED, _LAMBDA_ACTIVATION, "lambda x: K.in_train_phase(x * 0, x)"],
    (3, ".keras"): [*_EVERY_RELEASE, *_KERAS_3, _LAMBDA_ACTIVATION],
}


@pytest.fixture(scope="module", params=CASES, ids=lambda case: f"keras{case[0]}")
def model(request, tmp_path_factory):
    release, ending = request.param
    oracle, path = request.getfixturevalue("tf1" if release == 1 else "tf2"), tmp_path_factory.mktemp("lambdas")
    sources, path = CASES[request.param], path / f"model{ending}"
    return [*sources, *"xynm"], path, *oracle("keras_lambdas.write", release, sources, path)


def test_every_function_is_read(model):
    nodes = contents_of(model[1]).network.graph.nodes.values()
    assert [node.attrs["_reason"] for node in nodes if "_reason" in node.attrs] == []


@pytest.mark.parametrize("to", ["onnx", "torch"])
def test_the_ops_compute_what_the_functions_did(model, to, need, tmp_path):
    need("onnxruntime" if to == "onnx" else to)
    sources, path, feeds, expected = model
    assert disagreements(sources, run_export(path, to, feeds, tmp_path), expected) == []


def test_keras_3_needs_no_code_to_compute_the_same(model, tf2, tmp_path):
    sources, path, feeds, expected = model
    tfckpt.export(path, tmp_path / "new.keras")
    with zipfile.ZipFile(tmp_path / "new.keras") as archive:
        assert '"class_name": "Lambda"' not in json.dumps(json.loads(archive.read("config.json")))
    actual = tf2("keras_upgraded.use", tmp_path / "new.keras", feeds, train=False)["outputs"]
    assert disagreements(sources, actual, expected) == []


def test_a_variable_that_a_function_made_and_trained_is_not_taken_for_its_first_value(tf1, tmp_path):
    tf1("keras_lambdas.write", 1, ["lambda x: x * K.ones((3,))"], tmp_path / "model.h5")
    for output in ("new.onnx", "new.keras"):
        with pytest.raises(tfckpt.UnsupportedError, match=r"is a Lambda layer (that has|with) weights"):
            tfckpt.export(tmp_path / "model.h5", tmp_path / output)


@pytest.mark.parametrize("to", ["onnx", "torch", "keras"])
def test_published_models_need_no_flags(to, models, wild, tf2, need, tmp_path):
    """No Keras that is left loads the steering model, so it is compared with its layers after the Lambda."""
    need("onnxruntime" if to == "onnx" else to)
    steering = models / "steering-keras1-lambda" / "model.h5"
    pictures = np.random.default_rng(0).uniform(0, 255, (2, 66, 200, 3)).astype("float32")
    with tfckpt.restore(steering, engine="onnx") as model:
        angles = model.run("dense_4", {"lambda_1": pictures / 127.5 - 1})
    _, feeds, (expected,) = reference_run({"folder": wild / "carnd-cloning-2015"})
    for path, inputs, wanted in (
        (steering, [pictures], angles),
        (wild / "carnd-cloning-2015/model.h5", feeds, expected),
    ):
        if to == "keras":
            tfckpt.export(path, tmp_path / "new.keras", overwrite=True)
            (actual,) = tf2("keras_upgraded.use", tmp_path / "new.keras", inputs, train=False)["outputs"]
        else:
            (actual,) = run_export(path, to, inputs, tmp_path)
        assert_agrees(actual, wanted)
