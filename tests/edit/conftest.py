from types import SimpleNamespace

import numpy as np
import pytest

import tfckpt
from once import once_in_a_run


@pytest.fixture(scope="session")
def saved(tf2, tmp_path_factory):
    """`saved(source, kind)` gives the folder of a SavedModel of oracle/saved_models.py, and the model's output."""

    def write(source, kind, **options):
        def build(folder):
            return folder / "model", tf2("saved_models.write", folder / "model", source, kind, **options)

        return once_in_a_run(tmp_path_factory, (source, "saved", kind, options), build)

    return write


#: For each model of oracle/live_keras.py, the files that each Keras saves it to.
_LIVE_SOURCES = {
    "chain": {"tf_keras": ["tf", "h5"]},
    "plain": {"tf_keras": ["tf", "tflite"], "keras": ["keras", "saved_model"]},
    "branches": {"tf_keras": ["tf", "h5", "hdf5"], "keras": ["weights.h5"]},
    "recurrent": {"tf_keras": ["tf", "h5"]},
    "transformer": {"tf_keras": ["tf", "hdf5", "pb"], "keras": ["weights.h5"]},
    "subclassed": {"tf_keras": ["ckpt", "tf", "hdf5"], "keras": ["weights.h5"]},
    "wrapped": {"tf_keras": ["tf", "h5", "pb"], "keras": ["saved_model"]},
    "autoencoder": {"tf_keras": ["tf", "weights.h5"]},
    "columns": {"tf_keras": ["tf", "h5"]},
    "generator": {"tf_keras": ["tf", "h5"]},
}


@pytest.fixture(scope="session")
def live_sources(tf2, tmp_path_factory):
    """`live_sources(name)` has the `paths` of that model by their kind, an input `x`, and its output `y`. Read only."""

    def write(name):
        def build(folder):
            paths = {}
            for package, kinds in _LIVE_SOURCES[name].items():
                x, y = tf2("live_keras.write", package, name, folder, kinds)
                paths |= {kind: str(folder / f"m.{kind}") for kind in kinds}
            return SimpleNamespace(paths=paths, x=x, y=y)

        return once_in_a_run(tmp_path_factory, (name, "live_sources"), build)

    return write


@pytest.fixture
def damaged_copy(tmp_path):
    """A copy of a TF2 checkpoint, with one bit flipped in the last layer's bias."""

    def copy(prefix):
        source = tfckpt.open(prefix)
        tfckpt.save(source, tmp_path / "damaged")
        bias = np.asarray(source[max(key for key in source if "/bias/" in key)]).tobytes()
        (shard,) = tmp_path.glob("damaged.data-*")
        shard.write_bytes(shard.read_bytes().replace(bias, bytes([bias[0] ^ 1]) + bias[1:]))
        return str(tmp_path / "damaged")

    return copy
