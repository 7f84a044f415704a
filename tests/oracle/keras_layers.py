"""Models that use every built-in Keras layer, one model for each family. Each case is one output of the model."""

import importlib
import os

import numpy as np

#: The package of each release. TensorFlow 1.15 has the first.
PACKAGES = {1: "tensorflow.keras", 2: "tf_keras", 3: "keras"}
#: A Lambda that names a global cannot be read.
TWO = 2
FIRST = {"data_format": "channels_first"}


class Kit:
    """Keras's layer classes as attributes, and inputs that come with seeded values."""

    def __init__(self, release, package=None):
        self.release, self.keras = release, importlib.import_module(package or PACKAGES[release])
        self.inputs, self.feeds, self.random = [], [], np.random.RandomState(0)

    def __getattr__(self, name):
        return getattr(self.keras.layers, name)

    def fed(self, values, free=()):
        shape = tuple(None if axis in free else size for axis, size in enumerate(values.shape))[1:]
        self.inputs.append(self.keras.Input(shape, dtype=values.dtype.name, name=f"in{len(self.inputs):02d}"))
        self.feeds.append(values)
        return self.inputs[-1]

    def floats(self, *shape, free=()):
        return self.fed(self.random.uniform(-3, 3, (3, *shape)).astype("float32"), free)

    def words(self, free=(1,)):
        """Zeros at the end, at the start and in the middle."""
        return self.fed(np.array([[3, 1, 4, 0, 0], [0, 0, 5, 2, 6], [1, 0, 2, 0, 7]], "int32"), free)

    def masked(self, width=4):
        values = self.random.uniform(-1, 1, (3, 5, width)) * (self.random.rand(3, 5, 1) > 0.35)
        return self.Masking()(self.fed(values.astype("float32")))


def core(k):
    x, steps = k.floats(5), k.floats(4, 5)
    yield from (k.Dense(3)(x), k.Dense(3, activation="relu", use_bias=False)(steps), k.Dense(2)(k.floats(2, 3, 4)))
    yield from (k.Embedding(8, 3)(k.words()), k.Embedding(3, 2)(k.fed(np.float32([[0], [2], [1]]))))
    yield from (k.Dropout(0.3)(x), k.SpatialDropout1D(0.3)(steps), k.SpatialDropout2D(0.3)(k.floats(2, 3, 4)))
    yield from (k.GaussianNoise(1.0)(x), k.GaussianDropout(0.2)(x), k.AlphaDropout(0.2)(x))
    yield from (k.ActivityRegularization(l2=0.1)(x), k.masked())
    if k.release > 1:
        yield from (k.Identity()(x), k.Dense(2, dtype="float64")(x), k.Dense(2)(k.fed(np.int32([[1], [2], [3]]))))
        yield k.EinsumDense("abc,cde->abde", (None, 2, 3), bias_axes="d", activation="tanh")(steps)
        source = importlib.import_module(f"{PACKAGES[k.release]}.src.applications")
        scaled = source.convnext.StochasticDepth(0.5)(source.convnext.LayerScale(0.1, 5)(x))
        yield from (source.inception_resnet_v2.CustomScaleLayer(0.2)([x, scaled]), k.Dense(2)(inputs=x))
        yield k.EinsumDense("...x,xy->...y", 3, bias_axes="y")(steps)


def activations(k):
    x = k.floats(3, 4)
    names = "linear relu tanh sigmoid hard_sigmoid softmax softplus softsign elu selu exponential"
    names += " swish gelu mish" * (k.release > 1)
    names += (
        " relu6 leaky_relu hard_silu log_softmax celu glu hard_tanh hard_shrink soft_shrink tanh_shrink log_sigmoid"
        " squareplus sparse_plus sparse_sigmoid sparsemax"
    ) * (k.release > 2)
    yield from (k.Activation(name)(x) for name in names.split())
    yield from (k.ReLU()(x), k.ReLU(6.0)(x), k.ReLU(1.5, 0.2, 0.5)(x), k.ReLU(negative_slope=0.1)(x))
    yield from (k.LeakyReLU()(x), k.ELU(0.4)(x), k.PReLU()(x), k.PReLU(shared_axes=[1])(x))
    yield from (k.Softmax()(x), k.Softmax(1)(x))
    if k.release < 3:
        yield k.ThresholdedReLU(0.7)(x)
    if k.release > 1:
        yield from (k.Softmax([1, 2])(x), k.Dense(2, activation=k.LeakyReLU(0.1))(x))


def convolution(k):
    line, image, volume = k.floats(9, 4, free=[1]), k.floats(7, 8, 4, free=[2]), k.floats(5, 4, 6, 2)
    for padding in ("valid", "same"):
        yield from (k.Conv1D(3, 2, strides=2, padding=padding)(line), k.Conv3D(2, 2, padding=padding)(volume))
        yield k.Conv2D(3, (2, 3), strides=(2, 1), padding=padding, activation="relu")(image)
        yield k.Conv2D(3, (2, 3), dilation_rate=(3, 2), padding=padding, use_bias=False)(image)
        yield k.Conv3D(2, 2, dilation_rate=(2, 1, 3), padding=padding)(volume)
        yield k.DepthwiseConv2D(3, strides=2, depth_multiplier=2, padding=padding)(image)
        yield k.DepthwiseConv2D((2, 3), dilation_rate=(3, 2), padding=padding)(image)
        yield from (k.SeparableConv1D(3, 3, strides=2, padding=padding)(line), k.SeparableConv2D(3, 2)(image))
        yield k.Conv2DTranspose(3, (3, 2), strides=(2, 3), padding=padding)(image)
        yield k.Conv2DTranspose(3, 3, strides=2, output_padding=(1, 0), padding=padding)(image)
        yield k.Conv3DTranspose(2, 2, strides=2, padding=padding)(volume)
        if k.release > 1:
            yield k.Conv1DTranspose(2, 4, strides=2, padding=padding)(line)
            yield k.DepthwiseConv1D(2, strides=2, depth_multiplier=2, padding=padding)(line)
        if k.release == 2:
            yield k.Conv2DTranspose(3, 2, dilation_rate=3, padding=padding)(k.floats(7, 8, 4))
    yield from (k.Conv1D(2, 3, dilation_rate=2, padding="causal")(line), k.SeparableConv1D(2, 2, dilation_rate=3)(line))
    if k.release > 1:
        yield from (k.Conv2D(6, 2, groups=2)(image), k.Conv1D(4, 2, groups=4)(line), k.Conv3D(4, 2, groups=2)(volume))
    if k.release < 3:
        for layout in ({}, FIRST):
            yield k.LocallyConnected1D(2, 3, strides=2, **layout)(k.floats(6, 5))
            yield k.LocallyConnected2D(2, (2, 3), **layout)(k.floats(3, 4, 5))
    if k.release == 3:  # the others have no such kernels for a CPU
        square = k.floats(3, 5, 6)
        yield from (k.Conv2D(2, 2, **FIRST)(square), k.DepthwiseConv2D(2, **FIRST)(square))
        yield from (k.Conv1D(2, 2, activation="softmax", **FIRST)(k.floats(3, 5)), k.Conv3D(2, 2, **FIRST)(volume))


def pooling(k):
    for rank, x in ((1, k.floats(7, 3, free=[1])), (2, k.floats(5, 6, 3)), (3, k.floats(4, 5, 3, 2))):
        for how in ("Max", "Average"):
            pool, whole = (getattr(k, f"{start}{how}Pooling{rank}D") for start in ("", "Global"))
            yield from (pool(2)(x), pool(3, strides=2, padding="same")(x), whole()(x), whole(**FIRST)(x))
            if k.release > 1:
                yield whole(keepdims=True)(x)
            if k.release == 3:
                yield pool(2, padding="same", **FIRST)(x)
                yield getattr(k, f"Adaptive{how}Pooling{rank}D")(3)(k.floats(*[7, 5, 6][:rank], 2))


def normalisation(k):
    x, steps, image = k.floats(4), k.floats(3, 4), k.floats(4, 3, 6)
    yield from (k.BatchNormalization()(value) for value in (x, steps, image))
    yield from (k.BatchNormalization(axis=1, center=False)(steps), k.BatchNormalization(axis=2, epsilon=0.1)(image))
    yield from (k.BatchNormalization(scale=False)(image), k.BatchNormalization(epsilon=1e-7)(image))
    yield from (k.LayerNormalization()(steps), k.LayerNormalization(axis=[1, 3], center=False)(image))
    yield k.LayerNormalization(axis=1, scale=False)(image)
    if k.release < 3:
        yield from (k.BatchNormalization(axis=[1, 3])(image), k.BatchNormalization(renorm=True)(x))
        yield from (k.BatchNormalization()(value, training=True) for value in (steps, image))
    if k.release > 1:
        yield from (k.GroupNormalization(2)(image), k.GroupNormalization(-1)(steps), k.BatchNormalization(1)(image))
        yield from (k.UnitNormalization()(x), k.UnitNormalization([1, 2])(image))
    if k.release == 3:
        yield k.SpectralNormalization(k.Dense(2))(x)
        yield from (k.RMSNormalization()(steps), k.LayerNormalization(rms_scaling=True)(steps))


def merging(k):
    a, b, c, row = k.floats(3, 4), k.floats(3, 4), k.floats(3, 1), k.floats(4)
    yield from (layer()([a, b, c]) for layer in (k.Add, k.Multiply, k.Average, k.Maximum, k.Minimum))
    yield from (k.Subtract()([a, b]), k.Add()([a, row]), k.Concatenate()([a, b, c]), k.Concatenate(1)([a, b]))
    yield from (k.Dot(axes)([a, b]) for axes in (1, -1))
    yield from (k.Dot((2, 1))([a, row]), k.Dot((1, 2))([row, a]), k.Dot(1, normalize=True)([row, k.floats(4)]))
    if k.release > 1:
        yield k.Dot((2, 1))([k.floats(2, 3, 4), a])


def reshaping(k):
    row, line, image, volume = k.floats(4), k.floats(5, 2), k.floats(4, 5, 3, free=[1]), k.floats(3, 4, 3, 2)
    yield from (k.Flatten()(row), k.Flatten()(volume), k.Flatten(**FIRST)(volume), k.Reshape((2, -1, 3))(volume))
    yield from (k.Permute((3, 1, 2))(image), k.RepeatVector(3)(row))
    yield from (k.ZeroPadding1D((1, 2))(line), k.Cropping1D((2, 0))(line), k.UpSampling1D(3)(line))
    for layout in ({}, FIRST):
        yield from (k.ZeroPadding2D(((1, 0), (2, 3)), **layout)(image), k.ZeroPadding3D(1, **layout)(volume))
        yield k.Cropping2D(((0, 1), (1, 1)), **layout)(image)
        yield k.Cropping3D(((1, 0), (0, 0), (0, 1)), **layout)(volume)
        yield from (k.UpSampling2D((2, 3), **layout)(image), k.UpSampling3D((1, 2, 3), **layout)(volume))
        yield k.UpSampling2D(interpolation="bilinear", **layout)(image)
    if k.release > 1:
        yield from (k.UpSampling2D(interpolation=method)(image) for method in ("bicubic", "lanczos3"))


def recurrent(k):
    x, h, c = k.floats(4, 3, free=[1]), k.floats(2), k.floats(2)
    yield from (k.SimpleRNN(2)(x), k.LSTM(2, recurrent_activation="hard_sigmoid", return_sequences=True)(x))
    yield from k.LSTM(2, return_state=True, go_backwards=True, use_bias=False)(x, initial_state=[h, c])
    yield k.GRU(2, reset_after=False, activation="relu", go_backwards=True, return_sequences=True)(x)
    yield k.GRU(2, reset_after=True, dropout=0.2)(x, initial_state=h)
    yield k.RNN([k.LSTMCell(3), k.GRUCell(2), k.SimpleRNNCell(2)], return_sequences=True)(x)
    yield k.LSTM(2, unroll=True)(k.floats(2, 3))
    yield k.ConvLSTM2D(2, 2, strides=(2, 1), return_sequences=True)(k.floats(2, 4, 3, 2))
    if k.release == 2:
        yield k.GRU(2, time_major=True, return_sequences=True)(x)
    if k.release > 1:
        yield from k.ConvLSTM1D(2, 3, padding="same", return_state=True)(k.floats(2, 4, 2))


def wrappers(k):
    x, h = k.floats(4, 3, free=[1]), k.floats(2)
    yield from (k.Bidirectional(k.LSTM(2, return_sequences=True))(x), k.Bidirectional(k.SimpleRNN(2), "ave")(x))
    yield from k.Bidirectional(k.GRU(2, return_state=True), "mul")(x, initial_state=[h, h])
    yield from k.Bidirectional(k.SimpleRNN(2, return_sequences=True), None)(x)
    yield k.Bidirectional(k.SimpleRNN(2), "sum", backward_layer=k.GRU(2, go_backwards=True))(x)
    video = k.floats(2, 4, 4, 3)
    yield from (k.TimeDistributed(k.Dense(2, activation="softmax"))(x), k.TimeDistributed(k.Conv2D(2, 3))(video))
    yield k.TimeDistributed(k.keras.Sequential([k.Conv2D(2, 2), k.BatchNormalization(), k.Flatten()]))(video)


def masks(k):
    words, a, b = k.Embedding(8, 4, mask_zero=True)(k.words(free=[1] * (k.release > 1))), k.masked(), k.masked()
    yield k.LSTM(2)(k.LSTM(3, return_sequences=True)(words))
    yield from k.GRU(2, return_sequences=True, return_state=True, go_backwards=True)(words)
    yield k.GlobalAveragePooling1D()(k.Bidirectional(k.GRU(2, return_sequences=True))(words))
    yield k.Bidirectional(k.SimpleRNN(2))(k.Dropout(0.1)(k.Dense(3)(words)))
    yield k.SimpleRNN(2, return_sequences=True)(a, initial_state=k.floats(2))
    mean = k.GlobalAveragePooling1D
    passing = (k.TimeDistributed(k.Dense(2)), k.ReLU(), k.BatchNormalization(), k.keras.Sequential([k.Dense(2)]))
    yield from (mean()(layer(words)) for layer in (*passing, k.Conv1D(2, 1), k.Reshape((-1, 4))))
    for merge in (k.Add, k.Multiply, k.Maximum, k.Concatenate):
        yield from (k.SimpleRNN(1)(merge()(pair)) for pair in ([a, b], [a, k.floats(5, 4)]))
    if k.release > 1:
        yield mean()(k.Dense(2)(k.floats(5, 4)), mask=k.fed(np.eye(3, 5, dtype=bool)))
    if k.release == 2:
        swap = importlib.import_module("tensorflow").transpose
        both = k.Bidirectional(k.SimpleRNN(2, time_major=True, unroll=True, return_sequences=True))
        yield swap(both(k.Masking()(swap(k.masked(), [1, 0, 2]))), [1, 0, 2])


def attention(k):
    query, value, a, b = k.floats(3, 4), k.floats(5, 4), k.masked(), k.masked()
    yield from (k.Attention()([query, value]), k.Attention(use_scale=True)([a, b]))
    yield from (k.AdditiveAttention()([query, value]), k.AdditiveAttention(use_scale=False)([a, b]))
    if k.release == 1:
        yield k.Attention(causal=True)([value, value])
        return
    sides = [a, b, k.floats(5, 4)]
    yield from k.Attention(True, "concat")(sides, use_causal_mask=True, return_attention_scores=True)
    yield k.MultiHeadAttention(2, 3)(query, value)
    yield k.MultiHeadAttention(2, 3)(k.masked(), k.masked(), use_causal_mask=True)
    block = k.masked()
    yield k.GlobalAveragePooling1D()(k.Add()([block, k.MultiHeadAttention(2, 3, dropout=0.1)(block, block)]))
    allowed = k.fed(k.random.rand(3, 3, 5) > 0.3)
    yield from k.MultiHeadAttention(2, 3, value_dim=2, use_bias=False, output_shape=(2, 3))(
        query, value, key=k.floats(5, 2), attention_mask=allowed, return_attention_scores=True
    )
    image = k.floats(2, 3, 4)
    yield from (k.MultiHeadAttention(2, 2, attention_axes=axes)(image, image) for axes in (None, (2,)))
    if k.release == 3:
        yield from (k.GroupQueryAttention(2, 4, 2)(a, b), k.GroupQueryAttention(2, 2, 1, use_gate=True)(query, value))
        yield k.MultiHeadAttention(2, 3, use_gate=True, sliding_window=2)(value, value)


def preprocessing(k):
    x, image = k.floats(3), k.floats(6, 9, 3)
    yield from (k.Rescaling(0.5, -1)(x), k.Rescaling([1.0, 2.0, 3.0])(image))
    for axis, value in ((-1, x), (None, x), (1, image)):
        adapted = k.Normalization(axis)
        adapted.adapt(k.random.rand(5, *value.shape[1:]).astype("float32"))
        yield adapted(value)
    yield k.Normalization(mean=[1.0, 2.0, 3.0], variance=[4.0, 0.5, 1.0], invert=True)(x)
    yield from (k.Resizing(4, 11, method)(image) for method in ("bilinear", "nearest", "bicubic", "lanczos5"))
    yield from (k.Resizing(5, 4, crop_to_aspect_ratio=True)(image), k.CenterCrop(3, 4)(image))
    yield from (k.CenterCrop(8, 7)(image), k.RandomCrop(6, 9)(image) if k.release == 3 else k.RandomCrop(3, 3)(image))
    yield from (k.RandomFlip()(image), k.RandomRotation(0.1)(image), k.RandomZoom(0.1)(image))
    yield from (k.RandomContrast(0.1)(image), k.RandomBrightness(0.1)(image), k.RandomTranslation(0.1, 0.1)(image))
    one, several = k.fed(np.int64([[0], [3], [2]])), k.fed(np.int64([[0, 3, 3], [1, 2, 0], [3, 3, 3]]))
    yield from (k.Discretization([-1.0, 0.5], output_mode=mode)(x) for mode in ("int", "count"))
    yield from (k.CategoryEncoding(4, mode)(several) for mode in ("multi_hot", "count"))
    yield from (k.CategoryEncoding(4, "one_hot")(one), k.IntegerLookup(vocabulary=[3, 7], output_mode="one_hot")(one))
    yield k.IntegerLookup(vocabulary=[3, 7], mask_token=0, num_oov_indices=2)(several)
    yield k.IntegerLookup(vocabulary=[30, 70], invert=True)(several)
    if k.release == 2:
        yield from (k.RandomHeight(0.1)(image), k.RandomWidth(0.1)(image))
    if k.release == 3:
        yield k.Resizing(4, 4, pad_to_aspect_ratio=True, fill_value=2.0, antialias=True)(image)
        yield from (k.Resizing(2, 5, **FIRST)(image), k.Pipeline([k.Rescaling(2.0), k.CenterCrop(2, 2)])(image))
        yield from (k.RandomHue(0.1)(image), k.RandAugment()(image), k.CategoryEncoding(4, "one_hot")(several))


def operators(k):
    x, y = k.floats(3, 4), k.floats(3, 4)
    yield from (x + y, 2 - x, x * np.float32([1, 2, 3, 4]), x / 3, -x, abs(x) ** 1.5, x > y, x // 0.7, x % 0.7)
    yield from (x[:, 1:, ::-2], x[:, -1], x[:, None, :2], x @ np.ones((4, 2), "float32"))
    if k.release != 2:  # tf-keras cannot put an ellipsis in a .keras file
        yield x[..., 0]


def functions(k):
    yield from _keras_functions(k, k.keras.ops) if k.release == 3 else _tensorflow_functions(k)


def _tensorflow_functions(k):
    import tensorflow.compat.v2 as tf

    x, y, image, words = k.floats(3, 4), k.floats(3, 4), k.floats(2, 4, 4), k.words()
    unary = (tf.exp, tf.square, tf.sin, tf.atan, tf.round, tf.math.erf, tf.sigmoid, tf.tanh, tf.nn.relu6, tf.nn.elu)
    yield from (function(x) for function in (*unary, tf.nn.leaky_relu, tf.nn.softmax, tf.stop_gradient, tf.zeros_like))
    yield from (tf.maximum(x, 0.5), tf.math.squared_difference(x, y), tf.add_n([x, y]))
    yield from (tf.where(x > 0, x, y), tf.cast(x, tf.int32), tf.equal(words, 0), tf.one_hot(words, 8))
    yield from (tf.reduce_mean(x, [1, 2]), tf.reduce_max(x, -1, keepdims=True), tf.argmax(x, 1), tf.cumsum(x, 1))
    yield from (tf.norm(x, axis=-1), tf.math.top_k(x, 2)[1])
    yield from (tf.matmul(x, y, transpose_b=True), tf.concat([x, y], 1), tf.stack([x, y], -1), tf.reverse(x, [1]))
    yield from (tf.reshape(x, [-1, 6, 2]), tf.transpose(x, [0, 2, 1]), tf.squeeze(tf.expand_dims(x, 1), 1))
    yield from (*tf.split(x, [1, 3], -1), tf.split(x, 2, -1)[1], tf.unstack(x, axis=1)[2], tf.tile(x, [1, 2, 1]))
    yield from (tf.pad(x, [[0, 0], [1, 2], [0, 1]], mode) for mode in ("CONSTANT", "REFLECT"))
    yield from (tf.gather(x, [2, 0], axis=1), tf.slice(x, [0, 1, 1], [-1, 2, -1]), tf.nn.depth_to_space(image, 2))
    yield tf.image.resize(image, [3, 5])
    if k.release == 2:  # TensorFlow 1.15 cannot save these in one model
        yield from (tf.reshape(x, [tf.shape(x)[0], -1]), x[:, : tf.shape(y)[1] - 1])
        yield from (tf.math.reduce_std(x, 1), tf.math.l2_normalize(x, -1), tf.clip_by_value(x, -1, 2))
        yield from (
            words / 2,
            tf.nn.gelu(x),
            tf.nn.silu(x),
            tf.nn.log_softmax(x, 1),
            tf.roll(x, 1, 1),
            tf.repeat(x, 2, 1),
        )
        yield from (tf.reduce_logsumexp(x, 1), tf.range(tf.shape(x)[0]), tf.fill([tf.shape(x)[0], 2], 1.5))


def _keras_functions(k, ops):
    x, y, image, words = k.floats(3, 4), k.floats(3, 4), k.floats(2, 4, 4), k.words()
    unary = "exp square sin arctan round erf sigmoid tanh relu relu6 elu leaky_relu gelu silu hard_sigmoid hard_silu"
    yield from (getattr(ops, name)(x) for name in f"{unary} softmax log_softmax glu stop_gradient ones_like".split())
    yield from (ops.maximum(x, 0.5), ops.clip(x, -1, 2), ops.where(x > 0, x, 0), ops.cast(x, "int32"), words / 2)
    yield from (words * 0.5, ops.not_equal(words, 0), ops.one_hot(words, 8), ops.mean(words, 1), ops.round(x, 1))
    yield from (ops.mean(x, (1, 2)), ops.max(x, -1, keepdims=True), ops.argmax(x, 1), ops.cumsum(x, 1), ops.std(x, 1))
    yield from (ops.logsumexp(x, 1), ops.norm(x, axis=-1), ops.normalize(x), *ops.top_k(x, 2), ops.any(x > 2, 1))
    yield from (ops.matmul(x, ops.swapaxes(y, 1, 2)), ops.einsum("bij,bkj->bik", x, y), ops.moveaxis(image, 1, -1))
    yield from (ops.concatenate([x, y], 1), ops.stack([x, y], -1), ops.flip(x, 1), ops.roll(x, -1, 2))
    yield from (ops.reshape(x, (-1, 6, 2)), ops.transpose(x, (0, 2, 1)), ops.squeeze(ops.expand_dims(x, 1), 1))
    yield from (*ops.split(x, [1, 3], -1), ops.split(x, 2, -1)[1], ops.unstack(x, axis=1)[2], ops.tile(x, (2, 1)))
    yield from (ops.pad(x, ((0, 0), (1, 2), (0, 1)), mode) for mode in ("constant", "reflect"))
    yield from (ops.take(x, np.int32([-1, 0]), 1), ops.repeat(x, 2, 1), ops.image.resize(image, (3, 5)))
    yield k.keras.activations.relu(x, 0.1, 2.0)


def wiring(k):
    x, y, shared = k.floats(4), k.floats(4), k.Dense(4)
    yield from (shared(x), shared(shared(y)))
    left, right = k.keras.Input((4,)), k.keras.Input((4,))
    frozen = k.BatchNormalization(trainable=False)
    inner = k.keras.Model([left, right], [k.Dense(4)(frozen(left)), k.BatchNormalization()(k.Add()([left, right]))])
    yield from inner(inner([x, y]))
    deep = k.keras.Sequential([k.keras.Sequential([k.Dense(3), k.BatchNormalization()]), k.Dense(4)])
    yield from (deep(deep(x)), k.keras.Sequential([k.Dense(4), k.Dense(2)])(y))


FAMILIES = [
    *(core, activations, convolution, pooling, normalisation, merging, reshaping),
    *(recurrent, wrappers, masks, attention, preprocessing, operators, functions, wiring),
]


def randomise(model, random):
    """Every weight gets seeded values, positive where they must be. Whole numbers stay."""
    values = []
    for weight, old in zip(model.weights, model.get_weights()):
        positive = any(word in weight.name for word in ("variance", "stddev", "running_std"))
        new = random.uniform(0.3 if positive else -0.7, 0.9, old.shape).astype(old.dtype)
        values.append(new if old.dtype.kind == "f" else old)
    model.set_weights(values)
    for layer in model.layers:
        if hasattr(layer, "finalize_state"):
            layer.finalize_state()


def build(family, kit):
    cases = next(own for own in FAMILIES if own.__name__ == family)
    outputs = list(cases(kit))
    model = kit.keras.Model(kit.inputs, outputs)
    randomise(model, kit.random)
    return model


def answers(model, feeds, release):
    outputs = model.predict(feeds) if release == 1 else model(feeds, training=False)
    return [np.asarray(output) for output in (outputs if isinstance(outputs, (list, tuple)) else [outputs])]


def save(model, path):
    """Without an ending, as a SavedModel. Tracing its layers would take long."""
    model.save(path, **({} if os.path.splitext(path)[1] else {"save_traces": False}))


def write(family, release, folder, endings, package=None):
    """Save the family's model as model.ENDING. Gives its inputs, its outputs and the shapes that Keras states."""
    kit = Kit(release, package)
    kit.keras.backend.clear_session()
    model = build(family, kit)
    for ending in endings:
        save(model, os.path.join(folder, "model" + ending))
    shapes = [tuple(getattr(size, "value", size) for size in output.shape) for output in model.outputs]
    return kit.feeds, answers(model, kit.feeds, release), shapes


def run_graph(content, weights, feeds, fetches):
    """Run a GraphDef. `weights` has a value for the name of each variable's handle."""
    import tensorflow.compat.v1 as tf

    with tf.Graph().as_default() as graph:
        tf.import_graph_def(tf.GraphDef.FromString(content), name="")
        handles = {graph.get_tensor_by_name(name): tf.constant(value) for name, value in weights.items()}
        restore = [tf.raw_ops.AssignVariableOp(resource=handle, value=value) for handle, value in handles.items()]
        plain = tf.GraphOptions(rewrite_options={"disable_meta_optimizer": True})
        with tf.Session(config=tf.ConfigProto(graph_options=plain)) as session:
            session.run(restore)
            return session.run(fetches, feeds)


def cudnn_layers(folder):
    """A model that only a GPU runs, and the answers of its CPU twin, into which Keras converts the weights."""
    import tf_keras
    from tf_keras.src.layers.rnn import cudnn_gru, cudnn_lstm

    layers, random = tf_keras.layers, np.random.RandomState(0)

    def model(lstm, gru):
        return tf_keras.Sequential(
            [tf_keras.Input((4, 5)), layers.Bidirectional(lstm(3, return_sequences=True)), gru(2)]
        )

    path, on_gpu, on_cpu = (
        os.path.join(folder, "model.h5"),
        model(cudnn_lstm.CuDNNLSTM, cudnn_gru.CuDNNGRU),
        model(layers.LSTM, layers.GRU),
    )
    randomise(on_gpu, random)
    on_gpu.save(path)
    on_cpu.load_weights(path)
    feeds = [random.rand(2, 4, 5).astype("float32")]
    return path, feeds, answers(on_cpu, feeds, 2)


def own_objects(k):
    """A layer with a weight, a layer with layers, an activation, and the function of a Lambda."""

    class Scale(k.Layer):
        def build(self, shape):
            self.factor = self.add_weight(name="factor", shape=(int(shape[-1]),), initializer="ones")

        def call(self, x):
            return x * self.factor

    class Block(k.Layer):
        def __init__(self, width, **kwargs):
            super().__init__(**kwargs)
            self.width, self.attend = width, k.MultiHeadAttention(1, 2)
            self.tail = k.keras.Sequential([k.Dense(width), k.BatchNormalization()])
            self.heads = [k.Dense(width), k.GRU(width, return_sequences=True)]

        def call(self, x):
            y = self.tail(self.attend(x, x))
            return self.heads[0](y) + self.heads[1](y)

        def get_config(self):
            return {**super().get_config(), "width": self.width}

    class Maze(k.Layer):
        """Its layers have one shape, so weights in the wrong place would load."""

        def __init__(self, width, keys, nested, **kwargs):
            super().__init__(**kwargs)
            self._output_dense, self._early = k.Dense(width), k.Dense(width)
            self.late = self._early
            self.pairs = [[k.Dense(width), k.Dense(width)], (k.Dense(width), Scale())] if nested else [[], []]
            self.named = {key: k.Dense(width) for key in keys}

        def call(self, x):
            for layer in (self._output_dense, self.late, *self.pairs[0], *self.pairs[1], *self.named.values()):
                x = layer(x)
            return x

        def get_config(self):
            own = {"width": self.late.units, "keys": "".join(self.named), "nested": bool(self.pairs[0])}
            return {**super().get_config(), **own}

    class Stack(k.Layer):
        def __init__(self, **kwargs):
            super().__init__(**kwargs)
            self.layers_in_turn = k.keras.Sequential([k.Dense(3) for _ in range(3)])

        def call(self, x):
            return self.layers_in_turn(x)

    class MaskedSum(k.Layer):
        def call(self, x, mask=None):
            import tensorflow as tf

            return tf.reduce_sum(x if mask is None else tf.where(mask[..., None], x, 0), 1)

        def compute_mask(self, x, mask=None):
            return None

    def cube(x):
        return x * x * x

    classes = {own.__name__: own for own in (Scale, Block, Maze, Stack, MaskedSum)}
    return {**classes, "cube": cube, "double": lambda value: 2 * value}


def with_layers_in_a_layer(path, kind="Block", **options):
    k = Kit(2)
    own = own_objects(k)
    y = k.Dense(2, activation=own["cube"])(own[kind](3, name="block", **options)(k.floats(4, 3)))
    model = k.keras.Model(k.inputs, y)
    randomise(model, k.random)
    save(model, path)
    return k.feeds, answers(model, k.feeds, 2)


def with_vocabularies(path):
    """Layers for text and for categories, some of which learned their vocabulary from data."""
    k = Kit(2)
    text, number = k.keras.Input((1,), dtype="string", name="text"), k.fed(np.int64([[4], [9], [5]]))
    learned = [
        k.TextVectorization(output_sequence_length=3),
        k.TextVectorization(output_mode="tf_idf"),
        k.StringLookup(),
    ]
    for layer in learned:
        layer.adapt(["a b c", "b c", "c"])
    counted = k.IntegerLookup(name="counted")
    counted.adapt([4, 5, 5])
    given = [k.StringLookup(vocabulary=["c", "z"], output_mode="one_hot"), k.Hashing(5)]
    outputs = [*(layer(text) for layer in (*learned, *given)), counted(number), k.HashedCrossing(4)((text, number))]
    model = k.keras.Model([text, number], outputs)
    save(model, path)
    feeds = [np.array([["C, a!"], ["c"], ["d b"]], object), *k.feeds]
    return feeds, answers(model, feeds, 2)


def with_own_code(release, path):
    """A model with a Lambda, a layer of its own, and an output that needs neither. Gives the inputs and outputs."""
    k = Kit(release)
    x = k.floats(4, 3)
    doubled = k.Lambda(lambda value: TWO * value, name="double")(x)
    scaled = own_objects(k)["Scale"](name="scale")(k.Conv1D(2, 2, name="conv")(doubled))
    model = k.keras.Model(k.inputs, [k.Dense(2, name="plain")(x), k.Dense(1, name="head")(scaled)])
    randomise(model, k.random)
    model.save(path)
    return k.feeds, answers(model, k.feeds, release)


def hashed_and_unbuilt(release, path):
    """A Sequential that takes its input from a batch of 3. Gives a batch of 2, and the outputs for it."""
    k, numbers = Kit(release), np.int64([[1, 7], [0, 42], [5, 5]])
    model = k.keras.Sequential([k.Hashing(9, mask_value=0), k.Hashing(5, salt=3), k.Embedding(5, 2)])
    model(numbers)
    model.save(path)
    return [numbers[:2]], answers(model, numbers[:2], release)
