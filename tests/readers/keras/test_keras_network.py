"""The graph of a Keras file: its names, its opaque nodes, and what a damaged config does to it."""

import json

import numpy as np
import pytest

import tfckpt
from keras_models import contents_of
from tfckpt._graph.graph import OPAQUE, needed
from tfckpt._graph.ops.inference import infer_shapes
from tfckpt._layers.recognise import find_layers
from tfckpt._model.program.loading import runnable


def layer(kind, name, *sources, **options):
    nodes = [[[source, 0, 0, {}] for source in sources]] if sources else []
    return {"class_name": kind, "name": name, "config": {"name": name, **options}, "inbound_nodes": nodes}


def functional(*layers, name="model", shape=(None, 4)):
    first = layer("InputLayer", "x", batch_input_shape=shape, dtype="float32")
    config = {"layers": [first, *layers], "input_layers": [["x", 0, 0]], "output_layers": [[layers[-1]["name"], 0, 0]]}
    return {"class_name": "Functional", "name": name, "config": {"name": name, **config}}


@pytest.fixture
def network_of(tmp_path, need):
    def read(config, version="2.13.1"):
        with need("h5py").File(tmp_path / "model.h5", "w") as file:
            file.attrs.update(model_config=json.dumps(config), keras_version=version, backend="tensorflow")
            file.create_group("model_weights")["spare"] = np.zeros(1, "float32")
        return contents_of(tmp_path / "model.h5").network

    return read


def reasons(network):
    return {node.name: node.attrs["_reason"] for node in network.graph.nodes.values() if node.op.startswith(OPAQUE)}


@pytest.mark.parametrize(("release", "ending"), [(2, ".h5"), (3, ".keras")])
def test_unknown_code_stops_only_what_needs_it(release, ending, tf2, tmp_path):
    tf2("keras_layers.with_own_code", release, tmp_path / f"model{ending}")
    network = contents_of(tmp_path / f"model{ending}").network
    graph = network.graph
    assert list(reasons(network)) == ["double", "scale"]
    assert [graph.nodes[name].op for name in ("double", "scale")] == ["Keras.Lambda", "Keras.Scale"]
    assert not any(node.op.startswith(OPAQUE) for node in needed([graph.value("plain")]))
    assert len(network.saved) == 7
    infer_shapes(graph)
    assert graph.value("conv").shape[-1] == 2


def test_layers_are_recognised_in_their_ops(tf2, tmp_path):
    tf2("keras_files.write", "keras", tmp_path, ["model.keras"])
    network = contents_of(tmp_path / "model.keras").network
    found = {(own.within[0] if own.within else own.node).origin.name: own.kind for own in find_layers(network.graph)}
    assert found == {
        "stem": "convolution",
        "thin": "depthwise convolution",
        "steady": "batch norm",
        "both": "convolution",
        "table": "embedding",
        "level": "layer norm",
        "memory": "LSTM",
        "head": "dense",
    }


def test_dropout_keeps_its_rate_and_is_random_only_if_the_author_says_so(network_of):
    dropout = layer("Dropout", "drop", "x", rate=0.25)
    ops = {node.op: node for node in network_of(functional(dropout)).graph.nodes.values() if "/" in node.name}
    assert ops.keys() == {"Identity"}
    assert ops["Identity"].attrs["_dropout_rate"] == 0.25
    dropout["inbound_nodes"][0][0][3] = {"training": True}
    assert "RandomUniform" in {node.op for node in network_of(functional(dropout)).graph.nodes.values()}


def test_a_class_name_is_never_taken_for_an_op(network_of):
    assert network_of(functional(layer("ReadFile", "own", "x"))).graph.nodes["own"].op == "Keras.ReadFile"


@pytest.mark.parametrize(("version", "known"), [("2.2.4", False), ("2.13.1", True)])
def test_an_activation_from_before_keras_had_it_is_the_authors_own(version, known, network_of):
    network = network_of(functional(layer("Activation", "act", "x", activation="gelu")), version)
    assert list(reasons(network)) == ([] if known else ["act/activation"])


@pytest.mark.parametrize(
    "broken",
    [
        layer("Reshape", "bad", "x", target_shape=[1 << 70]),
        layer("Reshape", "bad", "x", target_shape=[1] * 100),
        layer("Permute", "bad", "x", dims=[7]),
        layer("Dense", "bad", "x", units=3),
        layer("MaxPooling2D", "bad", "x", pool_size="2", padding="valid"),
        layer("TFOpLambda", "bad", "x", function="io.read_file"),
        layer("TensorFlowOpLayer", "bad", "x", node_def={"op": "Split", "attr": {"num_split": {"i": "2"}}}),
    ],
    ids=lambda entry: entry["class_name"],
)
def test_a_layer_that_cannot_be_followed_is_opaque(broken, network_of):
    assert list(reasons(network_of(functional(broken)))) == ["bad"]


def test_a_model_that_doubles_at_each_level_is_refused(network_of, monkeypatch):
    monkeypatch.setattr("tfckpt._readers.keras.calls.MOST_NODES", 2000)
    model = functional(layer("Activation", "act", "x", activation="relu"))
    for _ in range(40):
        inner = {**model, "inbound_nodes": [[["x", 0, 0, {}]], [["model", 1, 0, {}]]]}
        model = functional(inner)
        model["config"]["output_layers"] = [["model", 2, 0]]
    with pytest.raises(tfckpt.UnsupportedError, match="beyond the limit of 2,000 ops"):
        network_of(model)


def test_a_subclassed_model_says_why_it_has_no_graph(network_of):
    with pytest.raises(tfckpt.UnsupportedError, match="class Translator, whose layers are joined by Python code"):
        network_of({"class_name": "Translator", "config": {}})


def test_a_saved_model_keeps_the_rates_of_its_dropout_layers(models):
    graph = runnable(contents_of(models / "mlperf-kws-dscnn")).graph
    running = needed([graph.value("StatefulPartitionedCall")])
    marked = {
        node.scope.rpartition("/")[2]: node.attrs["_dropout_rate"] for node in running if "_dropout_rate" in node.attrs
    }
    assert marked == {"dropout": 0.2, "dropout_1": 0.4}
