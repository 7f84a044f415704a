"""Recurrent Keras models, loops and branches, as the real TFLite converter writes them."""

import importlib

import numpy as np
import tensorflow as tf

WIDTH, WORDS = 3, 9


def _convert(converter, path, *, flex=False, numbers="float32", examples=()):
    if flex:
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS, tf.lite.OpsSet.SELECT_TF_OPS]
        converter._experimental_lower_tensor_list_ops = False
    if numbers != "float32":
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
    if numbers == "float16":
        converter.target_spec.supported_types = [tf.float16]
    elif numbers == "int8":
        converter.representative_dataset = lambda: ([example] for example in examples)
    with open(path, "wb") as file:
        file.write(converter.convert())


def _loops(layers):
    return [
        layers.LSTM(4, return_sequences=True, name="memory"),
        layers.Bidirectional(layers.GRU(3, return_sequences=True), name="both"),
        layers.SimpleRNN(4, go_backwards=True, name="plain"),
    ]


def _unrolled(layers):
    return [
        layers.LSTM(4, unroll=True, return_sequences=True, name="memory"),
        layers.GRU(5, unroll=True, return_sequences=True, name="gated"),
        layers.SimpleRNN(4, unroll=True, name="plain"),
    ]


def _masked(layers):
    return [
        layers.Embedding(WORDS, WIDTH, mask_zero=True, name="words"),
        layers.GRU(5, reset_after=False, return_sequences=True, name="gated"),
        layers.LSTM(4, name="memory"),
    ]


STACKS = {
    "loops": _loops,
    "unrolled": _unrolled,
    "masked": _masked,
    "stateful": lambda layers: [layers.LSTM(4, stateful=True, recurrent_activation="hard_sigmoid", name="memory")],
    "any_batch": lambda layers: [layers.GRU(4, return_sequences=True, name="gated")],
    "fused": lambda layers: [layers.LSTM(4)],
}


def keras_model(path, stack, package, batch, steps, numbers="float32"):
    """Gives an input, Keras's answer for it, and the number of weights.

    Without a batch size, the lists stay as Flex operators. With "any", they are made for a batch of 1.
    """
    keras, random = importlib.import_module(package), np.random.default_rng(0)
    keras.backend.clear_session()
    sizes = 20, {None: 3, "any": 1}.get(batch, batch), steps or 7
    if stack == "masked":
        examples = (random.integers(1, WORDS, sizes) * (random.random(sizes) > 0.3)).astype(np.int32)
    else:
        examples = random.normal(size=(*sizes, WIDTH)).astype(np.float32)
    x = keras.Input([steps, *examples.shape[3:]], None if batch == "any" else batch, dtype=examples.dtype.name)
    model = keras.Sequential([x, *STACKS[stack](keras.layers), keras.layers.Dense(2, name="head")], name="model")
    model.set_weights([random.normal(0, 0.6, old.shape) for old in model.get_weights()])
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    converter._experimental_default_to_single_batch_in_tensor_list_ops = batch == "any"
    _convert(converter, path, flex=not batch, numbers=numbers, examples=examples)
    return examples[0], np.asarray(model(examples[0])), sum(int(np.prod(w.shape)) for w in model.trainable_weights)


class _Flows(tf.Module):
    """Each method takes a float32 [2, 3]."""

    def __init__(self):
        random = np.random.default_rng(0)
        self.first, self.second = (tf.constant(random.normal(size=(3, 3)), tf.float32) for _ in range(2))
        self.total, self.last = tf.Variable(tf.ones([2, 3])), tf.Variable(tf.zeros([2, 3]))

    def nested(self, x):
        for _ in tf.range(3):
            if tf.reduce_sum(x) > 0:
                for _ in tf.range(2):
                    x = tf.tanh(x @ self.first)
            else:
                x = x @ self.second + 1.0
        return x

    def growing(self, x):
        def longer(rows):
            return [tf.concat([rows, tf.abs(rows[-1:] @ self.first) + 1.0], 0)]

        return tf.while_loop(lambda rows: tf.reduce_sum(rows) < 30.0, longer, [x], [tf.TensorShape([None, 3])])[0]

    def counting(self, x):
        before = self.total * 1.0
        self.last.assign(x)
        for _ in tf.range(3):
            if tf.reduce_sum(x) > 0:
                self.total.assign(self.total * 0.5 + self.last)
            else:
                self.last.assign(self.total)
        return before + 2.0 * self.total + 3.0 * self.last

    def rows(self, x):
        """One list is only written, one is read back as it fills, and one is left half empty."""
        plain, sums, some = (tf.TensorArray(tf.float32, size, element_shape=[3]) for size in (2, 3, 4))
        for step in tf.range(2):
            plain = plain.write(step, x[step] * 2.0)
            sums = sums.write(step + 1, sums.read(step) + x[step])
            some = some.write(step, tf.sin(x[step]))
        return tf.concat([plain.stack(), sums.stack(), some.stack()], 0)


def flow(path, name, updates_slices=False):
    flows = _Flows()
    function = tf.function(getattr(flows, name)).get_concrete_function(tf.TensorSpec([2, 3], name="x"))
    converter = tf.lite.TFLiteConverter.from_concrete_functions([function], flows)
    converter._experimental_enable_dynamic_update_slice = updates_slices
    _convert(converter, path)


def served(folder, inputs):
    """The answers of one call after another, of a SavedModel that has one input and one output."""
    model = tf.saved_model.load(str(folder))
    signature = model.signatures["serving_default"]
    (name,) = signature.structured_input_signature[1]
    return [y.numpy() for x in inputs for y in signature(**{name: tf.constant(x)}).values()]
