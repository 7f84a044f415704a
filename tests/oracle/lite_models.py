"""Models as the real TFLite converter writes them."""

import contextlib
import io
import os

import keras_layers
import tensorflow as tf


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


def frozen_call(function, feeds, free_batch=False):
    """The function of a list of arrays, traced for these ones, with its variables as constants."""
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    shapes = [(None, *x.shape[1:]) if free_batch else x.shape for x in feeds]
    specs = [tf.TensorSpec(shape, x.dtype, f"in{n:02d}") for n, (shape, x) in enumerate(zip(shapes, feeds))]
    traced = tf.function(lambda *inputs: tf.nest.flatten(function(list(inputs))), autograph=False)
    return convert_variables_to_constants_v2(traced.get_concrete_function(*specs), lower_control_flow=False)


def write(call, feeds, folder, modes, flex=False):
    """MODE.tflite for each mode, from what `frozen_call` gave."""
    for mode in modes:
        converter = tf.lite.TFLiteConverter.from_concrete_functions([call])
        with open(os.path.join(folder, mode + ".tflite"), "wb") as file:
            file.write(converted(converter, mode, [list(feeds)], flex))


def layer_cases(family, release, folder, modes, kept=None):
    """A family of keras_layers.py, or those of its outputs whose numbers are kept. Gives the inputs and the outputs."""
    kit = keras_layers.Kit(release)
    kit.keras.backend.clear_session()
    model = keras_layers.build(family, kit)

    def outputs(inputs):
        every = tf.nest.flatten(model(inputs if inputs[1:] else inputs[0], training=False))
        return [y for number, y in enumerate(every) if kept is None or number in kept]

    call = frozen_call(outputs, kit.feeds)
    write(call, kit.feeds, folder, modes, flex=True)
    return kit.feeds, len(call.outputs)
