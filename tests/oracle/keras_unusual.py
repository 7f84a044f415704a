"""Keras 2 models that are hard to bring to Keras 3. Each function gives a model and its inputs."""

import os

import numpy as np
import tensorflow as tf
import tf_keras as keras
from keras_layers import randomise
from tf_keras import layers as k

WORDS = np.int32([[3, 1, 4, 0, 0], [0, 0, 5, 2, 6], [1, 0, 2, 0, 7]])


def _floats(*shape):
    return np.random.RandomState(len(shape)).uniform(-1, 1, (3, *shape)).astype("float32")


def _chain(x, *layers, free=0):
    """`free` is how many axes after the batch have no fixed size."""
    shape = [None] * free + list(x.shape[1 + free :])
    return keras.Sequential([keras.Input(shape, dtype=x.dtype.name), *layers]), x


def _embedding():
    return k.Embedding(8, 4, mask_zero=True)


# Keras's own layers


def sentences(free=0):
    words = np.stack([WORDS, WORDS[::-1], WORDS * np.int32([[1], [0], [1]])], 1)
    return _chain(words, k.TimeDistributed(_embedding()), k.TimeDistributed(k.LSTM(3)), k.GRU(2), free=free)


def sentences_of_any_length():
    return sentences(free=2)


def attending_decoder():
    source, target = keras.Input((None,), dtype="int32"), keras.Input((None,), dtype="int32")
    embedding = _embedding()
    memory, state = k.SimpleRNN(3, return_sequences=True, return_state=True)(embedding(source))
    steps = k.SimpleRNN(3, return_sequences=True)(embedding(target), initial_state=state)
    seen = k.TimeDistributed(k.Dense(2))(k.Attention()([steps, memory]))
    return keras.Model([source, target], [seen, steps]), [WORDS, WORDS[::-1, :4]]


def two_inputs_at_each_step():
    a, b, x, y = keras.Input((4,)), keras.Input((2,)), keras.Input((3, 4)), keras.Input((3, 2))
    step = keras.Model([a, b], k.Dense(2)(k.concatenate([a, b])))
    return keras.Model([x, y], k.TimeDistributed(step)([x, y])), [_floats(3, 4), _floats(3, 2)]


def layers_named_like_operations():
    x = keras.Input((4,))
    h = k.Reshape((2, 2), name="reshape")(k.Dense(4, k.LeakyReLU(0.1))(x))
    h = tf.reshape(tf.pad(tf.reverse(h, [1, 2]), [[0, 0], [0, 1], [0, 0]]), [-1, 6])
    outputs = [k.Dense(2, name="mean")(h), tf.reduce_mean(h, 1), tf.math.log(tf.math.erfc(x * 6))]
    return keras.Model(x, outputs), _floats(4)


def shared_in_a_loop():
    x, shared, inner = keras.Input((4,)), k.Dense(4), keras.Sequential([k.Dense(4)])
    return keras.Model(x, shared(inner(shared(tf.nn.relu(inner(shared(x))) * (x + 2))))[:, :2]), _floats(4)


def with_added_loss():
    x, target = keras.Input((4,)), keras.Input((2,))
    y = k.Dense(2)(x)
    model = keras.Model([x, target], y)
    model.add_loss(keras.losses.mse(target, y))
    return model, [_floats(4), _floats(2)]


def feature_columns():
    f = tf.feature_column
    number = f.numeric_column("number")
    bucket = f.bucketized_column(number, [-0.3, 0.3])
    word = f.categorical_column_with_vocabulary_list("word", ["x", "y", "q"])
    indicated = [
        word,
        f.categorical_column_with_vocabulary_list("codes", [7, 3, 5]),
        f.categorical_column_with_hash_bucket("words", 7),
        f.crossed_column([bucket, word], 11),
        f.crossed_column(["word", "code"], 13),
    ]
    embedded = [
        f.embedding_column(
            f.categorical_column_with_vocabulary_list("words", ["x", "y"], num_oov_buckets=3), 2, "sqrtn"
        ),
        f.embedding_column(word, 2, trainable=False),
        f.embedding_column(f.categorical_column_with_identity("codes", 6, default_value=2), 2),
        f.embedding_column(f.categorical_column_with_hash_bucket("code", 3, tf.int64), 2),
    ]
    feeds = {
        "number": np.float32([-0.3, 1, 0]),
        "word": np.array(["y", "other", ""], object),
        "words": np.array([["y", "other"], ["", "x"], ["", ""]], object),
        "codes": np.int64([[3, 3], [-1, 9], [5, 7]]),
        "code": np.int64([4, 77, -1]),
    }
    columns = [number, bucket, *map(f.indicator_column, indicated), *embedded]
    return keras.Sequential([k.DenseFeatures(columns), k.Dense(2)]), feeds


# The author's own code


class Block(k.Layer):
    """Its config has no name, so two of them look alike there."""

    def __init__(self, rate):
        super().__init__()
        self.rate, self.dense, self.norm = rate, k.Dense(4), k.LayerNormalization()

    def call(self, x, training=None):
        y = self.dense(x)
        return self.norm(x + (tf.nn.dropout(y, self.rate) if training else y))


class SumAndDifference(k.Layer):
    def call(self, x, y, factor=1.0):
        return {"sum": x + y * factor, "difference": x - y}


class MaskingEmbedding(k.Layer):
    def __init__(self):
        super().__init__()
        self.table = k.Embedding(8, 4)

    def call(self, x):
        return self.table(x) * 2

    def compute_mask(self, x, mask=None):
        return tf.not_equal(x, 0)


class MaskedSum(k.Layer):
    def call(self, x, mask=None):
        return tf.reduce_sum(x if mask is None else x * tf.cast(mask, "float32")[..., None], 1)

    def compute_mask(self, x, mask=None):
        return None


class KerasLayer(k.Layer):
    """It has the name and the option of TensorFlow Hub's."""

    def __init__(self, handle, **options):
        super().__init__(**options)
        self.handle = handle

    def get_config(self):
        return {**super().get_config(), "handle": self.handle}


def own_layers():
    cut = k.Lambda(lambda h, n: h[:, :n], arguments={"n": 3}, name="cut")
    blocks = [Block(0.25), Block(0.5)]
    made = _chain(_floats(5, 4), cut, *blocks, k.Dense(3, lambda h: h * h), k.Flatten(), k.Dense(2, name="head"))
    blocks[1].trainable = False
    return made


def own_arguments():
    a, b = keras.Input((4,)), keras.Input((4,))
    twin = keras.Sequential([k.Dense(4), k.Lambda(lambda h: tf.math.l2_normalize(h, -1))])
    both = SumAndDifference()(twin(a), y=twin(b), factor=3.0)
    return keras.Model([a, b], [k.Dense(1)(both["sum"]), both["difference"]]), [_floats(4), _floats(4)[::-1]]


def makes_a_mask():
    return _chain(WORDS, MaskingEmbedding(), k.GlobalAveragePooling1D(), k.Dense(2))


def takes_a_mask():
    """Its inputs and its outputs are not in the order of their names."""
    words, other = keras.Input((5,), dtype="int32", name="words"), keras.Input((4,), name="other")
    total = MaskedSum()(_embedding()(words)) + other
    return keras.Model([words, other], [k.Dense(2, name="z")(total), k.Dense(1, name="a")(other)]), [WORDS, _floats(4)]


def from_the_hub():
    return _chain(_floats(4), KerasLayer("module"), k.Dense(2))


def without_records(path):
    """A model of Keras 3, with a class and a Lambda that Keras has and tfckpt does not."""
    import keras as keras_3

    x, layers = _floats(200), keras_3.layers
    steps = [layers.MelSpectrogram(64, 32, num_mel_bins=4), layers.Lambda(keras_3.ops.sin), layers.Dense(2)]
    model = keras_3.Sequential([keras_3.Input((200,)), *steps])
    model.save(path)
    return x, [model(x).numpy()]


def write(name, path):
    """Gives the model's inputs, and a list of its outputs."""
    keras.backend.clear_session()
    model, feeds = globals()[name]()
    tensors = tf.nest.map_structure(tf.constant, feeds)
    model(tensors)
    randomise(model, np.random.RandomState(0))
    model.save(os.fspath(path))
    return feeds, [y.numpy() for y in tf.nest.flatten(model(tensors, training=False))]
