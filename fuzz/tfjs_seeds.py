"""Small TensorFlow.js models for the fuzzer: the tests' graph models, and a few Keras models."""

import json
import sys
from pathlib import Path

TESTS = Path(__file__).resolve().parent.parent / "tests"


def _seed(path):
    """With one shard, whose size the JSON states for the target."""
    (shard,) = path.parent.glob("*.bin")
    return json.dumps({**json.loads(path.read_text()), "size": shard.stat().st_size}, separators=(",", ":")).encode()


def _layers_models():
    import tf_keras as keras

    k = keras.layers
    inner = keras.Sequential([k.Dense(2, input_shape=[2]), k.BatchNormalization()])
    yield [k.Input([3]), k.Embedding(4, 2, mask_zero=True), k.Bidirectional(k.GRU(1)), inner]
    yield [k.Input([4, 4, 1]), k.DepthwiseConv2D(2), k.Reshape([3, 3]), k.RNN([k.LSTMCell(1), k.GRUCell(1)])]


def seeds(folder):
    import tf_keras as keras

    sys.path.insert(0, str(TESTS))
    from readers.tfjs.graph_models import GRAPHS, built, stored, write

    for name in GRAPHS:
        yield _seed(built(name).write(Path(folder, name), 1 << 20))
    for number, model in enumerate(map(keras.Sequential, _layers_models())):
        weights = [stored(weight.name.removesuffix(":0"), weight.numpy()) for weight in model.weights]
        for version in ("2.15.0", "tfjs-layers 4.22.0"):
            root = {"modelTopology": {**json.loads(model.to_json()), "keras_version": version}}
            yield _seed(write(Path(folder, f"layers{number}"), root, weights))
