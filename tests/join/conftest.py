import shutil
from types import SimpleNamespace

import pytest

from once import once_in_a_run
from support import needed

#: For each case: the Keras, the model of oracle/keras_parts.py, the files of its weights and those of its graph.
#: The graph's files come from a second model, whose counters are later, and whose values are others.
CASES = {
    "frozen-1.15": ("tf.keras", "nested", "nested", ["a.h5", "ckpt"], ["m.json", "whole.h5"]),
    "thawed-1.15": ("tf.keras", "nested", "thawed", ["a.h5"], ["m.json"]),
    "shared-1.15": ("tf.keras", "shared", "shared", ["a.h5", "ckpt"], ["m.json"]),
    "chain-2": ("tf_keras", "chain", "chain", ["a.h5", "b.weights.h5", "ckpt"], ["m.json", "whole.keras"]),
    "twins-2": ("tf_keras", "twins", "twins", ["a.h5", "training"], ["m.json", "saved"]),
    "swapped-2": ("tf_keras", "twins", "swapped_twins", ["a.h5", "ckpt"], ["m.json", "whole.h5"]),
    "attention-2": ("tf_keras", "attention", "attention", ["a.h5", "training"], ["m.json"]),
    "convolutions-3": ("keras", "convolutions", "convolutions", ["s.weights.json", "training"], ["m.json"]),
    "attention-3": ("keras", "attention", "attention", ["b.weights.h5", "training"], ["m.json", "whole.keras"]),
    "recurrent-3": ("keras", "recurrent", None, ["b.weights.h5", "training"], ["m.json", "saved"]),
    "shared-3": ("keras", "shared", "shared", ["b.weights.h5"], ["m.json"]),
}


@pytest.fixture(scope="session")
def parts(request, tmp_path_factory):
    """`parts(case)` has the folders `weights` and `graphs`, an input `x`, its answer `y`, and `loaded`. Read only."""
    needed("h5py")

    def write(case):
        package, name, graph_of, weights, graphs = CASES[case]
        oracle = request.getfixturevalue("tf1" if package == "tf.keras" else "tf2")

        is_trained = package == "keras" and "training" in weights  # its optimizer then has the keys

        def build(folder):
            files = [f"weights/{file}" for file in weights], [f"graphs/{file}" for file in graphs]
            return folder, *oracle("keras_parts.write", package, name, folder, *files, graph_of, is_trained)

        folder, x, y = once_in_a_run(tmp_path_factory, (case, "parts"), build)

        def loaded(path, config=None):
            return oracle("keras_parts.loaded", package, path, x, config)

        def publish(file, target):
            """Put one file of weights beside the JSON."""
            for part in [*(folder / "weights").glob(f"{file.partition('.')[0]}*"), folder / "graphs" / "m.json"]:
                shutil.copy(part, target)
            return target / file

        return SimpleNamespace(
            weights=folder / "weights", graphs=folder / "graphs", x=x, y=y, loaded=loaded, publish=publish
        )

    return write
