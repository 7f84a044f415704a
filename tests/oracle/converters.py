"""Google's converter to TFLite, and LiteRT."""

import numpy as np
import tensorflow as tf


def through_tflite(folder, *feeds):
    """What LiteRT gives for each of the feeds, once the SavedModel is converted with the default settings."""
    from ai_edge_litert.interpreter import Interpreter

    content = tf.lite.TFLiteConverter.from_saved_model(folder).convert()
    runner = Interpreter(model_content=content).get_signature_runner()
    return [runner(**each) for each in feeds]


def video_model(path):
    """A convolution that a loop or a reshape hides the channels from. Gives an input and its answer."""
    import tf_keras

    layers, x = tf_keras.layers, np.random.RandomState(0).randn(2, 3, 6, 6, 2).astype("float32")
    tf_keras.utils.set_random_seed(0)
    frames = layers.TimeDistributed(layers.Conv2D(3, 2))
    model = tf_keras.Sequential([tf_keras.Input(x.shape[1:], name="x"), frames, layers.ConvLSTM2D(2, 3, name="y")])
    model.save(path)
    return x, model(x).numpy()


def decoder_model(path):
    """The batch of a state that is fed is not known to be the sequence's. Gives inputs, the answer and its gradient."""
    import tf_keras

    random = np.random.RandomState(0)
    feeds = {"x": random.randn(3, 4, 2).astype("float32"), "start": random.randn(3, 5).astype("float32")}
    x, start = tf_keras.Input((None, 2), name="x"), tf_keras.Input((5,), name="start")
    tf_keras.utils.set_random_seed(0)
    model = tf_keras.Model([x, start], tf_keras.layers.GRU(5, return_sequences=True, name="y")(x, initial_state=start))
    model.save(path)
    with tf.GradientTape() as tape:
        y = model(list(feeds.values()))
    return feeds, y.numpy(), tape.gradient(y, model.weights[1]).numpy()


def exported_with_dropout(folder):
    """Gives an input and its answer."""
    import keras

    x = np.random.RandomState(0).randn(2, 4, 3).astype("float32")
    model = keras.Sequential([keras.Input((4, 3), name="x"), keras.layers.SimpleRNN(2, dropout=0.5)])
    model.export(folder, verbose=False)
    return x, model(x).numpy()


def frozen_answer(folder, feeds):
    """TensorFlow.js's converter starts by freezing the signature in this way."""
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    model = tf.saved_model.load(folder)
    frozen = convert_variables_to_constants_v2(model.signatures["serving_default"], aggressive_inlining=True)
    return tf.nest.flatten(frozen(*map(tf.constant, feeds)))[0].numpy()


def gradient(folder, feeds, ending):
    signature = tf.saved_model.load(folder).signatures["serving_default"]
    [variable] = [variable for variable in signature.variables if variable.name.endswith(ending + ":0")]
    with tf.GradientTape() as tape:
        outputs = signature(**{key: tf.constant(value) for key, value in feeds.items()})
    return tape.gradient(outputs, variable).numpy()
