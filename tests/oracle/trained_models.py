"""Models that do more in training than for inference, each saved in several ways."""

import numpy as np

RANDOM = np.random.RandomState(0)


def transformer(keras):
    import tensorflow as tf

    layers = keras.layers

    class Block(layers.Layer):
        def __init__(self, causal):
            super().__init__()
            self.causal, self.attention = causal, layers.MultiHeadAttention(2, 4, dropout=0.15)
            self.dropout, self.norm = layers.Dropout(0.1), layers.LayerNormalization()

        def call(self, inputs, training=False):
            y = self.dropout(self.attention(inputs, inputs, use_causal_mask=self.causal))
            return self.norm(inputs + (tf.nn.dropout(y, 0.4) if training else y))

    x = keras.Input((5, 8), batch_size=3)
    return keras.Model(x, layers.Dropout(0.3)(Block(True)(Block(False)(x))))


def backbone(keras):
    layers, x = keras.layers, keras.Input((5, 8))
    y = layers.Dropout(0.25)(layers.BatchNormalization(momentum=0.9)(layers.Conv1D(4, 3)(x)))
    return keras.Model(x, layers.Flatten()(y))


def frozen(keras):
    layers, x, base = keras.layers, keras.Input((5, 8)), backbone(keras)
    base.trainable = False
    return keras.Model(x, layers.Dense(2)(layers.BatchNormalization(momentum=0.6)(base(x))))


def fine_tuned(keras):
    layers, x = keras.layers, keras.Input((5, 8))
    return keras.Model(x, layers.Dense(2)(layers.Dropout(0.5)(backbone(keras)(x, training=False))))


def recurrent(keras):
    layers, x = keras.layers, keras.Input((5, 8))
    y = layers.LSTM(4, dropout=0.2, recurrent_dropout=0.3, return_sequences=True)(layers.SpatialDropout1D(0.4)(x))
    return keras.Model(x, layers.GRU(3, dropout=0.1)(y))


def masked(keras):
    """The test's input has steps of zeros."""
    layers, x = keras.layers, keras.Input((5, 8))
    y = layers.LSTM(4, unroll=True, return_sequences=True)(layers.Masking()(x))
    y = layers.GRU(4, unroll=True, return_sequences=True)(y)
    return keras.Model(x, layers.MultiHeadAttention(2, 4, dropout=0.1)(y, y, use_causal_mask=True))


def augmented(keras):
    layers, x = keras.layers, keras.Input((5, 8))
    y = layers.RandomRotation(0.1, name="random_rotation")(layers.RandomFlip(name="random_flip")(x[..., None]))
    y = layers.Dropout(0.5, noise_shape=(None, 1, 1, 1))(layers.GaussianNoise(0.1, name="noise")(y))
    return keras.Model(x, layers.Dense(2, use_bias=False, kernel_regularizer="l2", name="head")(y))


def write(name, major, paths, x):
    """Saves it at each path, as a SavedModel if that has no ending. Gives its answer, and how many numbers train."""
    import keras as keras_3
    import tf_keras

    keras = keras_3 if major == 3 else tf_keras
    model = globals()[name](keras)
    model.set_weights([RANDOM.uniform(0.1, 0.9, weight.shape) for weight in model.get_weights()])
    for path in map(str, paths):
        (model.export if major == 3 and not path.endswith(".keras") else model.save)(path)
    return model(x, training=False).numpy(), sum(int(np.prod(weight.shape)) for weight in model.trainable_weights)


def module(path):
    """It is traced both ways, and one of its variables does not train."""
    import tensorflow as tf

    class Network(tf.Module):
        def __init__(self):
            self.first, self.second = tf.Variable(tf.ones([8, 4]), trainable=False), tf.Variable(tf.ones([4, 2]))

        @tf.function
        def __call__(self, x, training=False):
            y = tf.nn.relu(x @ self.first)
            return (tf.nn.dropout(y, 0.2) if training else y) @ self.second

    network, spec = Network(), tf.TensorSpec([None, 5, 8])
    network.__call__.get_concrete_function(spec, training=True)
    tf.saved_model.save(network, path, signatures=network.__call__.get_concrete_function(spec))


def training_graph(prefix, has_switch):
    """In graph mode. The first batch norm is always in inference mode, and the first kernel is not trained."""
    import tensorflow.compat.v1 as tf
    from tf_keras.src.legacy_tf_layers import convolutional, core, normalization

    with tf.Graph().as_default(), tf.Session() as session:
        x = tf.placeholder("float32", [None, 5, 8], "x")
        training = tf.placeholder_with_default(False, (), "training") if has_switch else True
        y = normalization.batch_normalization(convolutional.conv2d(x[..., None], 4, 3, trainable=False), training=False)
        y = normalization.batch_normalization(y, momentum=0.9, training=training)
        y = core.dropout(core.dense(core.flatten(y), 3), 0.3, training=training)
        y = normalization.batch_normalization(y, momentum=0.7, training=training)
        y = tf.identity(tf.nn.dropout(y, tf.placeholder_with_default(1.0, (), "keep_prob"), name="last"), "y")
        with tf.control_dependencies(tf.get_collection(tf.GraphKeys.UPDATE_OPS)):
            tf.train.GradientDescentOptimizer(0.1).minimize(tf.reduce_sum(y))
        for variable in tf.global_variables():
            variable.load(RANDOM.uniform(0.1, 0.9, variable.shape.as_list()), session)
        tf.train.Saver().save(session, prefix)
        return sum(variable.shape.num_elements() for variable in tf.trainable_variables())
