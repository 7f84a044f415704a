"""Models as the real TFLite converter writes them."""

import contextlib
import io
import os

import keras_layers
import numpy as np
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2


def converted(converter, mode, samples=(), flex=False):
    """`mode` is float32, float16, dynamic, int8, int16, or int8_ends. Each of the `samples` is one call's inputs."""
    if mode != "float32":
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
    if mode == "float16":
        converter.target_spec.supported_types = [tf.float16]
    if mode.startswith("int"):
        converter.representative_dataset = lambda: iter(samples)
    kernels = {tf.lite.OpsSet.TFLITE_BUILTINS, *[tf.lite.OpsSet.SELECT_TF_OPS] * flex}
    if mode == "int16":
        kernels.add(tf.lite.OpsSet.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8)
    converter.target_spec.supported_ops = kernels
    if mode == "int8_ends":
        converter.inference_input_type = converter.inference_output_type = tf.int8
    with contextlib.redirect_stdout(io.StringIO()):
        return converter.convert()


def _specs(feeds, free_batch=False):
    shapes = [(None, *x.shape[1:]) if free_batch else x.shape for x in feeds]
    return [tf.TensorSpec(shape, x.dtype, f"in{n:02d}") for n, (shape, x) in enumerate(zip(shapes, feeds))]


def frozen_call(function, feeds, free_batch=False):
    """The function of a list of arrays, traced for these ones, with its variables as constants."""
    traced = tf.function(lambda *inputs: tf.nest.flatten(function(list(inputs))), autograph=False)
    return convert_variables_to_constants_v2(
        traced.get_concrete_function(*_specs(feeds, free_batch)), lower_control_flow=False
    )


def write(call, feeds, folder, modes, flex=False):
    """MODE.tflite for each mode, from what `frozen_call` gave."""
    for mode in modes:
        converter = tf.lite.TFLiteConverter.from_concrete_functions([call])
        with open(os.path.join(folder, mode + ".tflite"), "wb") as file:
            file.write(converted(converter, mode, [list(feeds)], flex))


def _ops_behind(tensor):
    pending, seen = [tensor.op], {tensor.op}
    for op in pending:
        fresh = {source.op for source in op.inputs} - seen
        seen |= fresh
        pending += fresh
    return {op.type for op in seen}


def _kinds_needed(content):
    """For each output, the names of the custom operators that it needs."""
    from tensorflow.lite.python.schema_py_generated import ModelT

    model, needs = ModelT.InitFromPackedBuf(content, 0), {}

    def own(operator):
        options = operator.builtinOptions
        bodies = [model.subgraphs[options.bodySubgraphIndex]] if hasattr(options, "bodySubgraphIndex") else []
        inner = (kind for body in bodies for each in body.operators for kind in own(each))
        return {model.operatorCodes[operator.opcodeIndex].customCode, *inner} - {None}

    for operator in model.subgraphs[0].operators:
        needs.update(dict.fromkeys(operator.outputs, own(operator).union(*(needs.get(n, ()) for n in operator.inputs))))
    return [needs.get(number, set()) for number in model.subgraphs[0].outputs]


def layer_cases(family, release, folder):
    """A family of keras_layers.py. float32.tflite and int8.tflite have the cases that need only builtins.

    Gives the inputs, and Keras's answer for each output of flex.tflite that needs a Flex operator, by its position.
    """
    kit = keras_layers.Kit(release)
    kit.keras.backend.clear_session()
    model = keras_layers.build(family, kit)
    # The converter cannot freeze a table or a generator of noise, and mistakes the branches of a crop.
    model = kit.keras.Model(model.inputs, [y for y in model.outputs if "lookup" not in y._keras_history[0].name])
    traced = tf.compat.v1.wrap_function(
        lambda *xs: model(list(xs) if xs[1:] else xs[0], training=False), _specs(kit.feeds)
    )

    def frozen(outputs):
        return convert_variables_to_constants_v2(traced.prune(traced.inputs[: len(kit.feeds)], outputs), False)

    def without(outputs, *kinds):
        return [y for y in outputs if not any(kind in op for op in _ops_behind(y) for kind in kinds)]

    outputs = without(traced.outputs, "Rng", "If")
    call, answers = frozen(outputs), {}
    converter = tf.lite.TFLiteConverter.from_concrete_functions([call])
    converter.allow_custom_ops = True
    content = converted(converter, "float32", flex=True)
    needs = _kinds_needed(content)
    with open(os.path.join(folder, "flex.tflite" if any(needs) else "float32.tflite"), "wb") as file:
        file.write(content)
    if any(needs):
        is_flex = [kinds and all(kind.startswith(b"Flex") for kind in kinds) for kinds in needs]
        answers = {n: y.numpy() for n, y in enumerate(call(*map(tf.constant, kit.feeds))) if is_flex[n]}
        outputs = [y for y, kinds in zip(outputs, needs) if not kinds]
        write(frozen(outputs), kit.feeds, folder, ["float32"])
    write(frozen(without(outputs, "While", "PartitionedCall")), kit.feeds, folder, ["int8"])  # a loop crashes it
    return kit.feeds, answers


def _from_saved(module, folder, signatures):
    tf.saved_model.save(module, os.path.join(folder, "saved"), signatures)
    path = os.path.join(folder, "model.tflite")
    with open(path, "wb") as file:
        file.write(converted(tf.lite.TFLiteConverter.from_saved_model(os.path.join(folder, "saved")), "float32"))
    return path


def two_signatures(folder):
    """They share a kernel. One looks its words up in a table."""
    random, module = np.random.RandomState(0), tf.Module()
    module.kernel, module.rows = (tf.Variable(random.normal(size=shape).astype("f")) for shape in ((40, 30), (4, 40)))
    module.table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a", "b"], np.int64([2, 1])), 3)

    @tf.function(input_signature=[tf.TensorSpec([None, 40]), tf.TensorSpec([])])
    def encode(x, scale):
        return {"code": tf.tanh(x @ module.kernel) * scale, "count": module.table.size()}

    @tf.function(input_signature=[tf.TensorSpec([3], tf.string)])
    def look_up(words):
        return {"code": tf.gather(module.rows, module.table.lookup(words)) @ module.kernel}

    return _from_saved(module, folder, {"encode": encode, "look_up": look_up})


def small_network(release, folder, modes):
    """With a free batch, and a block of attention. Gives an input."""
    k = keras_layers.Kit(release)
    k.keras.backend.clear_session()
    x = k.ReLU(6.0)(k.BatchNormalization()(k.Conv2D(8, 3, 2, use_bias=False, name="stem")(k.floats(9, 9, 3))))
    x = k.Conv1D(8, 3, dilation_rate=2, padding="same", name="wide")(k.Reshape((16, 8))(x))
    x = k.LayerNormalization(name="norm")(x + k.MultiHeadAttention(2, 4, name="attention")(x, x))
    model = k.keras.Model(k.inputs, k.Dense(200, name="head")(k.GlobalAveragePooling1D()(x)))
    keras_layers.randomise(model, k.random)
    write(frozen_call(lambda inputs: model(inputs[0]), k.feeds, free_batch=True), k.feeds, folder, modes)
    return k.feeds


def masked_attention(folder):
    """In int8, a mask's large number leaves the scores few steps or none. One output for each way to mask."""
    import keras
    import tf_keras

    random = np.random.RandomState(0)
    x, allowed = random.normal(size=(1, 6, 8)).astype("f"), np.tril(np.ones((6, 6), "f"))
    layers = [package.layers.MultiHeadAttention(2, 4) for package in (tf_keras, keras)]
    for layer in layers:
        layer(x, x)
        layer.set_weights([random.normal(0, 0.5, w.shape) for w in layer.get_weights()])

    def outputs(inputs):
        (x,) = inputs
        scores = [tf.matmul(x, x / divisor, transpose_b=True) for divisor in (2, 3, 4)]
        masked = [own - (1 - allowed) * large for own, large in zip(scores, (100, 1e4))]
        masked.append(tf.where(allowed > 0, scores[2], -1e9))
        return [tf.nn.softmax(own) @ x for own in masked] + [own(x, x, use_causal_mask=True) for own in layers]

    write(frozen_call(outputs, [x]), [x], folder, ["int8"])
    return x
