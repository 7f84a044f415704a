"""What the tests of Keras models share."""

import numpy as np
import pytest

import tfckpt
from oracle.keras_layers import FAMILIES
from support import ROOT, assert_agrees
from tfckpt._writers.graph_def import node_names, to_graph_def

#: The endings that each release saves under. 1 is TensorFlow 1.15's Keras, and 2 is tf-keras.
ENDINGS = {1: [".h5"], 2: [".h5", ".keras"], 3: [".keras"]}
FAMILY_NAMES = [family.__name__ for family in FAMILIES]
#: TensorFlow 1.15 has no preprocessing layers.
FAMILY_CASES = [
    (family, release) for family in FAMILY_NAMES for release in ENDINGS if (family, release) != ("preprocessing", 1)
]
each_whole_file = pytest.mark.parametrize(
    ("package", "file"), [("keras", "m.keras"), ("keras", "m.h5"), ("tf_keras", "m.keras"), ("tf_keras", "m.h5")]
)


def key_of(checkpoint, ending):
    """The key of the weight whose own name ends so."""
    (key,) = (t.name for t in checkpoint.values() if t.role == "weight" and f"/{t.variable}".endswith(f"/{ending}"))
    return key


def contents_of(path):
    return tfckpt.open(path)._contents


def keras_1_model(backend):
    """A file that Keras 1.2.2 wrote, with its inputs and Keras's outputs."""
    path = ROOT / "tests" / "readers" / "keras" / "keras1" / f"{backend}.h5"
    with np.load(path.with_suffix(".npz")) as stored:
        arrays = list(stored.values())
    return path, arrays[:5], arrays[5:]


def run_in_tensorflow(tf2, path, feeds):
    """The outputs of the graph that tfckpt reads from a Keras file."""
    contents = contents_of(path)
    network = contents.network
    graph, (signature,) = network.graph, network.signatures.values()
    opaque = {node.name: node.attrs["_reason"] for node in graph.nodes.values() if "_reason" in node.attrs}
    assert not opaque, opaque
    names = node_names(graph)

    def written(name):
        value = graph.value(name)
        return f"{names[value.node.name]}:{value.number}"

    weights = {written(saved.value.name): contents.data[saved.key].load() for saved in network.saved}
    fed = dict(zip(map(written, signature.inputs.values()), feeds, strict=True))
    fetches = list(map(written, signature.outputs.values()))
    return tf2("keras_layers.run_graph", to_graph_def(graph).SerializeToString(), weights, fed, fetches)


def disagreements(names, actual, expected):
    """The names of the outputs that differ."""
    found = []
    for name, ours, theirs in zip(names, actual, expected, strict=True):
        try:
            assert ours.dtype == theirs.dtype
            assert_agrees(ours, theirs)
        except AssertionError:
            found.append(name)
    return found


def onnx_failures(path, feeds, expected, folder):
    """A line for each output of a Keras file whose ONNX export is refused, or gives other values."""
    from tfckpt._run.onnx_engine import OnnxSession

    (signature,) = contents_of(path).network.signatures.values()
    fed, answers = dict(zip(signature.inputs, feeds, strict=True)), dict(zip(signature.outputs, expected, strict=True))

    def failures(names):
        try:
            exported = tfckpt.export(path, folder / "model.onnx", outputs=names, inference=False, overwrite=True)
            actual = OnnxSession(exported.path, path).run({end.name: fed[end.name] for end in exported.inputs})
        except tfckpt.Error as error:
            if len(names) == 1:
                return [f"{names[0]}: {error.cause}"]
            return [*failures(names[: len(names) // 2]), *failures(names[len(names) // 2 :])]
        return [f"{name}: differs" for name in disagreements(names, actual, [answers[name] for name in names])]

    return failures(list(answers))


def run_export(path, to, feeds, folder):
    """The outputs of a Keras file's export, which is run in this process."""
    from tfckpt._export.check import load_exported

    target = folder / {"onnx": "new.onnx", "keras": "new.keras"}.get(to, to)
    exported = tfckpt.export(path, target, to=to, overwrite=True)
    inputs, outputs = ([end.name for end in ends] for ends in (exported.inputs, exported.outputs))
    return load_exported(to, exported.path, inputs, outputs).run(dict(zip(inputs, feeds, strict=True)))
