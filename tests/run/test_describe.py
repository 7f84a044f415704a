import ast
import json
import shutil

import numpy as np
import pytest
from hypothesis import example, given, strategies as st

import tfckpt
from support import EXAMPLE, assert_same, corpus_cases
from tfckpt._graph.attributes import ShapeAttr
from tfckpt._storage import protobuf
from tfckpt._storage.tensors.data import InMemory
from tfckpt._storage.tensors.dtypes import BY_NAME
from tfckpt._writers.graph_def import encode

META = EXAMPLE / "model.ckpt-200.meta"
FLOAT = BY_NAME["float32"]


def new_node(name, op, inputs=(), **attrs):
    return protobuf.new("NodeDef", name=name, op=op, input=inputs, attr={key: encode(attrs[key]) for key in attrs})


def test_by_attribute_and_by_key():
    found = tfckpt.describe(EXAMPLE)
    assert (found.inputs[0].name, found.inputs[0].dtype, found.inputs[0].shape) == (
        "images",
        "float32",
        (None, 8, 8, 1),
    )
    assert found["inputs"][0]["shape"] == [None, 8, 8, 1]
    assert [(o["name"], o["needs"]) for o in found["outputs"]] == [
        ("probabilities", ["images"]),
        ("logits/BiasAdd", ["images"]),
    ]
    assert (found.losses[0].name, found.train_ops[0]) == ("loss", "train")
    assert {v.key for v in found.variables} == set(tfckpt.open(EXAMPLE))
    assert json.loads(json.dumps(dict(found))) == dict(found)
    assert "_program" not in found


def test_one_node():
    node = tfckpt.describe(EXAMPLE).node("Conv2D:0")
    assert (node.name, node.attrs["strides"], node.attrs["padding"]) == ("conv/Conv2D", [1, 2, 2, 1], "SAME")
    assert [(n.name, n.shape) for n in node.inputs] == [("images", (None, 8, 8, 1)), ("conv/kernel/read", (3, 3, 1, 4))]
    assert (node.outputs[0].shape, node.consumers[0].name, node.needs) == ((None, 4, 4, 4), "conv/BiasAdd", ["images"])


@pytest.mark.parametrize(
    ("name", "outputs", "loss", "train_op"),
    [
        ("slim", ["Net/Predictions/Reshape_1"], "total_loss", "train_op/control_dependency"),
        ("estimator", ["dnn/head/predictions/probabilities"], "dnn/head/weighted_loss/Sum", "dnn/head/Adagrad"),
        ("keras", ["dense_1/Softmax", "dense_1/BiasAdd"], "loss/mul", "training_1/group_deps"),
        ("keras_sigmoid", ["dense/Sigmoid", "dense/BiasAdd"], "loss/mul", "training_1/group_deps"),
        ("char_rnn", ["Softmax"], "sequence_loss/div_no_nan", "Adam"),
        ("functional_loop", ["y"], "Mean", "Adam"),
        ("gan", ["G/Tanh"], "add_1", "Adam"),
        ("multi_head", ["kind/Softmax", "where/BiasAdd"], "add_1", "Adagrad"),
        ("towers", ["tower_0/net/fc/BiasAdd", "tower_1/net/fc/BiasAdd"], "tower_0/net/Mean", "GradientDescent"),
        ("detection_export", ["boxes", "scores"], None, None),
        ("embeddings", ["embeddings"], "Mean", "Adam"),
        ("autoencoder", ["dense_1/BiasAdd"], "Mean", "RMSProp"),
        ("unet", ["conv2d_1/Sigmoid"], "sub", "Adam"),
        ("dqn", ["online/BiasAdd"], "Mean", "Adam"),
        ("word2vec", ["embedding_lookup"], "Mean", "GradientDescent"),
    ],
)
def test_typical_graphs(tf1, tmp_path, name, outputs, loss, train_op):
    found = tfckpt.describe(tf1("running_typical.build", name, tmp_path))
    assert [output.name for output in found.outputs[: len(outputs)]] == outputs
    assert (found.losses[0].name if found.losses else None, next(iter(found.train_ops), None)) == (loss, train_op)


def test_defaults_and_pipelines(tf1, built):
    inputs = {found.name: found for found in tfckpt.describe(built(tf1, "control_flow").prefix).inputs}
    assert inputs.keys() == {"x", "ids", "flag"}
    assert (inputs["flag"].required, inputs["flag"].default, inputs["x"].required) == (False, True, True)
    case = built(tf1, "queued")
    for source in (case.prefix, case.folder / "graph.pbtxt"):
        found = [(i.name, i.dtype, i.shape, i.source) for i in tfckpt.describe(source).inputs]
        assert found == [("batch:1", "float32", (2, 4), "queue"), ("batch", "float32", (2,), "queue")]


def test_signatures(exported, traced):
    signatures = tfckpt.describe(exported).signatures
    assert list(signatures) == ["serving_default", "total"]
    assert list(signatures["total"].inputs) == ["s/indices", "s/values", "s/dense_shape"]
    found = tfckpt.describe(traced)
    first = found.outputs[0]
    assert (first.alias, first.dtype, first.shape, first.needs) == (
        "score",
        "float32",
        None,
        ["serving_default_words"],
    )
    assert {v.key for v in found.variables} >= {f"{name}/.ATTRIBUTES/VARIABLE_VALUE" for name in "ab"}


@pytest.mark.parametrize("encoding", [None, "utf-8", "utf-16"])
@pytest.mark.parametrize("kind", ["meta", "graph_def"])
def test_a_lone_graph_in_any_form(tmp_path, kind, encoding):
    graph = tfckpt.open(EXAMPLE)._contents.network
    root = graph.meta if kind == "meta" else graph.graph_def
    (tmp_path / "graph").write_bytes(protobuf.to_text(root).encode(encoding) if encoding else root.SerializeToString())
    found, expected = tfckpt.describe(tmp_path / "graph"), tfckpt.describe(EXAMPLE)
    assert (found.inputs, found.outputs, found.losses) == (expected.inputs, expected.outputs, expected.losses)
    assert not any(variable.key for variable in found.variables)
    with pytest.raises(tfckpt.NotFoundError, match="only a graph"):
        tfckpt.freeze(tmp_path / "graph", tmp_path / "frozen.pb")


def test_unknown_ops_and_fields_are_kept(tmp_path):
    root, unknown = protobuf.copy(tfckpt.open(EXAMPLE)._contents.network.root), b"\xfa\x07\x05later"  # field 127
    [relu] = [node for node in root.graph_def.node if node.name == "hidden/Relu"]
    relu.op = "LaterActivation"
    relu.MergeFromString(unknown)
    shutil.copytree(EXAMPLE, tmp_path / "tiny")
    (tmp_path / "tiny" / META.name).write_bytes(root.SerializeToString())
    frozen = tfckpt.freeze(tmp_path / "tiny", tmp_path / "frozen.pb")
    node = tfckpt.open(frozen.path)._contents.network.graph.nodes["hidden/Relu"].origin
    assert node.op == "LaterActivation"
    assert unknown in node.SerializeToString()


@pytest.mark.parametrize("case", corpus_cases(graph=".meta"))
def test_inferred_types_never_contradict_tensorflows(corpus, case, tmp_path):
    network = tfckpt.open(corpus / case["graph"], weights=False)._contents.network
    bare = protobuf.copy(network.graph_def)
    for node in bare.node:
        node.attr.pop("_output_shapes", None)
    (tmp_path / "bare.pb").write_bytes(bare.SerializeToString())
    inferred = tfckpt.describe(tmp_path / "bare.pb")._program.graph
    tensors = [node.outputs[0] for node in network.graph.nodes.values() if node.outputs]
    pairs = [(t.name, t.stated, inferred.value(t.name).shape) for t in tensors if inferred.value(t.name)]
    pairs = [(t, want, got) for t, want, got in pairs if want is not None and got is not None]
    assert len(pairs) > 10
    for tensor, want, got in pairs:
        assert len(want) == len(got), tensor
        assert all(a == b or None in (a, b) for a, b in zip(want, got, strict=True)), tensor
    for output in tfckpt.describe(corpus / case["graph"]).outputs:
        assert inferred.value(output.name).dtype.name == output.dtype


_OPS = """Placeholder PlaceholderWithDefault VariableV2 VarHandleOp Const Identity MatMul Conv2D Reshape Mean Merge
Switch Enter Exit NextIteration Assign ApplyAdam SaveV2 RestoreV2 QueueDequeueV2 ReadFile Softmax ResourceGather
ReadVariableOp Odd RandomUniform Mul Floor Add AssignSub Sub FusedBatchNormV3 SquaredDifference Select If"""
_NAMES = ["a", "b", "c", "d", "loss/e", "gradients/a_grad/f"]
_NODE = st.tuples(
    st.sampled_from(_OPS.split()),
    st.lists(st.tuples(st.sampled_from([*_NAMES, "absent"]), st.sampled_from(["{}", "{}", "{}:2", "^{}"])), max_size=3),
)


#: Graphs that must give every answer. In the second, the damage lies off the way to the last node.
_USABLE = [
    [("Placeholder", []), ("Identity", [("a", "{}")])],
    [("Placeholder", []), ("Mul", [("absent", "{}")]), ("Odd", [("c", "{}")]), ("Softmax", [("a", "{}")])],
]


@pytest.mark.filterwarnings("ignore::UserWarning")
@example(_USABLE[0])
@example(_USABLE[1])
@given(st.lists(_NODE, min_size=1, max_size=len(_NAMES)))
def test_a_malformed_graph_gives_an_answer_or_an_error(tmp_path_factory, drawn):
    folder = tmp_path_factory.mktemp("malformed")
    nodes = [
        new_node(name, op, [form.format(source) for source, form in inputs], dtype=FLOAT)
        for name, (op, inputs) in zip(_NAMES, drawn, strict=False)
    ]
    prefix = tfckpt.save(dict.fromkeys(_NAMES, np.float32(1)), folder / "model")
    (folder / "model.meta").write_bytes(protobuf.new("MetaGraphDef", graph_def={"node": nodes}).SerializeToString())
    found = tfckpt.describe(prefix)
    assert {output.name.split(":")[0] for output in found.outputs} <= set(_NAMES)
    last = found.node(nodes[-1].name).name
    for attempt in (
        found.code,
        lambda: tfckpt.freeze(prefix, folder / "frozen.pb", [last]).path,
        lambda: tfckpt.freeze(prefix, folder / "inference.pb", [last], inference=True).path,
    ):
        try:
            assert attempt()
        except tfckpt.Error as error:
            assert error.file and drawn not in _USABLE


def test_names_stay_text_in_the_script(tmp_path):
    name = "x'\"\n\\\u202e{0}"
    nodes = [new_node(name, "Placeholder", dtype=FLOAT, shape=ShapeAttr((None, 2)))]
    nodes.append(new_node("w", "Const", dtype=FLOAT, value=InMemory(np.ones((2, 2), "float32"))))
    nodes.append(new_node("y" + name, "MatMul", [name, "w"], T=FLOAT))
    (tmp_path / "frozen.pb").write_bytes(protobuf.new("GraphDef", node=nodes).SerializeToString())
    code = tfckpt.describe(tmp_path / "frozen.pb").code()
    assert all(line.isascii() and line.isprintable() for line in code.split("\n"))
    strings = {node.value for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Constant)}
    assert {f"{name}:0", f"y{name}:0"} <= strings


@pytest.mark.parametrize(
    ("name", "graph"), [("control_flow", "graph.pbtxt"), ("queued", "model.meta"), ("tables", "model.meta")]
)
def test_the_script(tf, built, tmp_path, name, graph):
    case = built(tf, name, True)
    (tmp_path / "restore.py").write_text(tfckpt.describe(tfckpt.open(case.prefix, graph=case.folder / graph)).code())
    np.testing.assert_allclose(tf("running.script", tmp_path / "restore.py", ["y"], case.feeds)["y"], case.y, rtol=1e-5)


def test_the_script_of_a_saved_model(tf2_graph, traced, tmp_path):
    found = tfckpt.describe(traced)
    (tmp_path / "restore.py").write_text(found.code())
    results = tf2_graph("running.script", tmp_path / "restore.py")
    assert_same(results, {found.outputs[0].name + ":0": np.array([-9], "float32")})


def test_a_loops_tensor_array_is_not_a_loss(tf, tmp_path):
    found = tfckpt.describe(tf("zoo.write", tmp_path / "m", "unused_states", 4))
    assert found.losses and not [loss.name for loss in found.losses if loss.op == "Exit"]
