"""One small model in each kind of file."""

import json
import os

import numpy as np
import tensorflow as tf


def write(folder):
    import keras
    import tf_keras

    def path(name):
        return os.path.join(folder, name)

    def model(package):
        layers = [package.layers.Dense(3, "relu", name="hidden"), package.layers.Dense(2, name="head")]
        built = package.Sequential([package.Input((4,), name="x"), *layers])
        built.compile("adam", "mse")
        built.optimizer.build(built.trainable_variables)
        return built

    new, old = model(keras), model(tf_keras)
    old.set_weights([weight + 0.1 for weight in old.get_weights()])  # the converter drops a bias of zeros
    with open(path("lite.tflite"), "wb") as file:
        file.write(tf.lite.TFLiteConverter.from_keras_model(old).convert())
    os.mkdir(path("web"))
    np.concatenate([weight.ravel() for weight in old.get_weights()]).tofile(path("web/weights.bin"))
    listed = [{"name": w.name[:-2], "shape": list(w.shape), "dtype": "float32"} for w in old.weights]
    manifest = [{"paths": ["weights.bin"], "weights": listed}]
    with open(path("web/model.json"), "w") as file:
        json.dump({"modelTopology": json.loads(old.to_json()), "weightsManifest": manifest}, file)
    new.save(path("model.keras"))
    new.save_weights(path("model.weights.h5"))
    old.save(path("tf2_saved_model"))
    tf.train.Checkpoint(model=old).write(path("tf2"))
    np.savez(path("arrays.npz"), **{weight.name[:-2]: weight.numpy() for weight in old.weights})
    np.save(path("x.npy"), np.ones((1, 4), "f"))

    v1 = tf.compat.v1
    with tf.Graph().as_default() as graph, v1.Session() as session:
        y = x = v1.placeholder(tf.float32, [None, 4], "x")
        for name, shape in (("hidden", [4, 3]), ("head", [3, 2])):
            y = tf.matmul(y, v1.get_variable(f"{name}/kernel", shape)) + v1.get_variable(f"{name}/bias", shape[1:])
        y = tf.nn.softmax(y, name="y")
        v1.train.AdamOptimizer().minimize(tf.reduce_sum(y**2))
        session.run(v1.global_variables_initializer())
        v1.train.Saver().save(session, path("tf1"), write_state=False)
        v1.saved_model.simple_save(session, path("tf1_saved_model"), {"x": x}, {"y": y})
        frozen = v1.graph_util.convert_variables_to_constants(session, graph.as_graph_def(), ["y"])
    with open(path("frozen.pb"), "wb") as file:
        file.write(frozen.SerializeToString())
