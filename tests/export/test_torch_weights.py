"""`convert --layout torch` gives the state dict of the exported code, and `assign` takes that back.

The code writer chooses the names, so no test here spells one.
"""

import json
import pickle
import warnings
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest
from round_trip import assert_computes_the_same, blank, loaded_from_converted, tuned, weights

import tfckpt
from exported import torch_answers
from support import EXAMPLE, assert_agrees, assert_same, cli, published_models, reference_run

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

RANDOM = np.random.default_rng(0)
X = RANDOM.random((3, 4), np.float32)
PUBLISHED = (
    *("detext-tiny-bert", "mlperf-resnet8", "comyco-tflearn-abr", "speech-emotion-conv1d", "minimal-export"),
    *("maintenance-lstm", "summariser-s2s", "unicode-thai-bilstm", "mlperf-kws-dscnn"),
)


@pytest.fixture(scope="module")
def odd(tf2_graph, tmp_path_factory):
    path, ids = tmp_path_factory.mktemp("odd") / "m", RANDOM.integers(0, 4, (3, 4), np.int32)
    return SimpleNamespace(path=path, ids=ids, answer=tf2_graph("torch_weights.oddities", path, ids), outputs=["y"])


@contextmanager
def right_or_refused(advice):
    """Whether a state dict is ambiguous depends on the names that the code writer chooses."""
    try:
        yield
    except tfckpt.EditError as error:
        if advice not in str(error):
            raise


def named_for(path, key, **ends):
    """The names of the tensors that are made from one key alone."""
    whole, stored = tfckpt.load(tfckpt.to_torch(path, **ends)), tfckpt.open(path)[key].numpy()
    return [name for name, value in whole.items() if np.array_equal(np.sort(value, None), np.sort(stored, None))]


def assert_comes_back(path, feeds, tmp_path, **ends):
    model, _ = loaded_from_converted(path, tmp_path, **ends)
    original = weights(tfckpt.open(path))
    assert_same(weights(tfckpt.assign(path, tmp_path / "w.safetensors", layout="torch", **ends)), original)
    before = torch_answers(model, *feeds)
    filled = tfckpt.assign(path, tuned(model), layout="torch", **ends)
    assert not all(map(np.array_equal, before, torch_answers(model, *feeds)))
    assert_computes_the_same(filled, model, feeds, tmp_path, **ends)
    return before


@pytest.mark.parametrize("case", [case for case in published_models() if case.id in (*PUBLISHED, "no-models")])
def test_published_models_go_there_and_back(models, tmp_path, case):
    run, feeds, expected = reference_run(case)
    ends = {} if case["kind"].startswith("keras") else {key: run.get(key) for key in ("inputs", "outputs", "signature")}
    for answer, wanted in zip(assert_comes_back(case["path"], feeds, tmp_path, **ends), expected, strict=True):
        assert_agrees(answer, wanted)


def test_odd_weights_load_into_the_code_and_come_back(odd, tf2_graph, tmp_path):
    model, unused = loaded_from_converted(odd.path, tmp_path, outputs=odd.outputs)
    assert len(unused) == 2 and "critic.weight" in unused
    assert_agrees(torch_answers(model, odd.ids)[0], odd.answer)
    filled = tfckpt.assign(odd.path, tuned(model), layout="torch", outputs=odd.outputs)
    answer = tf2_graph("layouts.run", tfckpt.save(filled, tmp_path / "filled"), "y:0", {"ids:0": odd.ids})
    assert_agrees(answer, torch_answers(model, odd.ids)[0])
    assert not np.allclose(answer, odd.answer)


@pytest.mark.parametrize("options", [{}, {"outputs": ["y"]}, {"by_scope": True}])
def test_each_value_comes_back_to_its_place(odd, options):
    state, ends = tfckpt.to_torch(odd.path, **options), {"outputs": options.get("outputs")}
    original = weights(tfckpt.open(odd.path))
    del original["is_warm"]
    for given in (state, tfckpt.load(state), pickle.loads(pickle.dumps(state))):
        filled = tfckpt.assign(blank(odd.path), given, layout="torch", **ends)
        assert_same({key: filled[key] for key in original}, original)


def test_convert_accounts_for_every_key_and_warns_of_nothing(odd, tmp_path):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        tfckpt.to_torch(odd.path)
    done = cli("convert", odd.path, "--layout", "torch", "--output", "y", "-o", tmp_path / "w.safetensors", "--json")
    changes = json.loads(done.stdout)["changes"]
    kinds = {change["name"]: change["kind"] for change in changes if change["kind"] != "note"}
    assert kinds == dict.fromkeys(tfckpt.open(odd.path), "layout") | {"is_warm": "drop"}
    assert sum("strict=False" in change["detail"] for change in changes) == 1


def test_a_pattern_chooses_whole_modules_under_the_same_names(odd):
    whole, norm = tfckpt.load(tfckpt.to_torch(odd.path)), tfckpt.load(tfckpt.to_torch(odd.path, ["0-norm"]))
    assert_same(norm, {name: whole[name] for name in norm})
    leaves = {"weight", "bias", "running_mean", "running_var", "num_batches_tracked"}
    assert {name.rpartition(".")[2] for name in norm} == leaves
    assert len(tfckpt.to_torch(odd.path, ["0-norm/beta"])) == 1


def test_a_shared_weight_needs_one_name_and_one_value(odd):
    state, (first, second) = tfckpt.load(tfckpt.to_torch(odd.path)), named_for(odd.path, "words/table")
    state[second] = state[second] + 1
    with pytest.raises(tfckpt.EditError, match="one weight for both, 'words/table'"):
        tfckpt.assign(odd.path, state, layout="torch")
    del state[first]
    assert_same({"w": tfckpt.assign(odd.path, state, layout="torch")["words/table"]}, {"w": state[second]})


def test_a_scale_that_the_model_lacks_must_stay_as_it_was(odd):
    state = tfckpt.load(tfckpt.to_torch(odd.path))
    (scale,) = (name for name in tfckpt.to_torch(odd.path, ["0-norm"]) if name.endswith(".weight"))
    halves = {name: value.astype("f2") if value.dtype == "f4" else value for name, value in state.items()}
    assert not any("not used" in change.detail for change in tfckpt.assign(odd.path, halves, layout="torch").changes)
    state[scale] = state[scale] * 2
    with pytest.raises(tfckpt.EditError, match="the model has no weight for it"):
        tfckpt.assign(odd.path, state, layout="torch")
    changes = tfckpt.assign(odd.path, state, layout="torch", partial=True).changes
    assert [change.name for change in changes if "not used" in change.detail] == [scale]


def test_match_and_maps_know_the_codes_names(odd, tmp_path):
    state = tfckpt.save(tfckpt.load(tfckpt.to_torch(odd.path)), tmp_path / "tuned.safetensors")
    expected = weights(tfckpt.assign(blank(odd.path), state, layout="torch"))
    result = tfckpt.match(state, odd.path)
    assert (result.unresolved, result.mismatched, len(result.commands)) == ((), (), 1)
    tfckpt.match(state, odd.path, save_map=tmp_path / "map.json")
    assert_same(weights(tfckpt.assign(blank(odd.path), state, names=tmp_path / "map.json", layout="torch")), expected)
    arrays = tfckpt.load(state)
    renamed = {f"t{number}": value for number, value in enumerate(arrays.values())}
    names = dict(zip(renamed, arrays, strict=True))
    assert_same(weights(tfckpt.assign(blank(odd.path), renamed, names=names, layout="torch")), expected)
    wrapped = {f"_orig_mod.{name}": value for name, value in arrays.items()}
    assert_same(weights(tfckpt.assign(blank(odd.path), wrapped, layout="torch")), expected)


def test_one_name_with_two_layouts(tf2_graph, need, tmp_path):
    tf2_graph("torch_weights.normed_layer", path := tmp_path / "m", X)
    original = weights(tfckpt.open(path))
    code, scope = (tfckpt.load(tfckpt.to_torch(path, by_scope=flag)) for flag in (False, True))

    def taken(target, state, metadata):
        need("safetensors.numpy").save_file(state, tmp_path / "s.safetensors", metadata)
        return weights(tfckpt.assign(target, tmp_path / "s.safetensors", layout="torch"))

    for state in (code, scope):  # the values show that they were trained from the model's
        for metadata in (None, {"format": "pt"}):
            nudged = {name: value * np.float32(1.01) for name, value in state.items()}
            assert_same(taken(path, nudged, metadata), {key: w * np.float32(1.01) for key, w in original.items()})
    for by_scope, state in ((False, code), (True, scope)):
        assert_same(weights(tfckpt.assign(blank(path), state, layout="torch", by_scope=by_scope)), original)
        marked = tfckpt.save(tfckpt.to_torch(path, by_scope=by_scope), tmp_path / f"{by_scope}.safetensors")
        assert_same(weights(tfckpt.assign(blank(path), marked, layout="torch")), original)
        with right_or_refused("--by-code"):
            assert_same(taken(blank(path), state, None), original)


def test_a_part_of_the_model_never_fills_other_layers(tf2_graph, tmp_path):
    tf2_graph("torch_weights.tower", path := tmp_path / "m", X)
    ends = {"inputs": ["floor1"]}
    model, unused = loaded_from_converted(path, tmp_path, **ends)
    assert len(unused) == 8
    state = tuned(model)
    filled = tfckpt.assign(path, state, layout="torch", **ends)
    assert_computes_the_same(filled, model, [X], tmp_path, **ends)
    with right_or_refused("--input"):
        assert_same(weights(tfckpt.assign(path, state, layout="torch")), weights(filled))


def test_one_of_two_networks_is_found_without_being_named(tf2_graph, tmp_path):
    tf2_graph("torch_weights.twins", path := tmp_path / "m", X)
    model, _ = loaded_from_converted(path, tmp_path, outputs=["y"])
    state = tfckpt.save(tuned(model), tmp_path / "tuned.safetensors")
    filled = tfckpt.assign(path, state, layout="torch", outputs=["y"])
    answer = tf2_graph("layouts.run", tfckpt.save(filled, tmp_path / "filled"), "y:0", {"x:0": X})
    assert_agrees(answer, torch_answers(model, X.astype(np.float64))[0])
    assert_same(weights(tfckpt.assign(path, state, layout="torch")), weights(filled))
    assert "--layout torch" in tfckpt.match(state, path).commands[-1]


@pytest.mark.parametrize("name", ["dcscn-x2", "mtcnn-pnet-gpu"])
def test_the_usual_other_exports_come_back_without_their_options(models, name):
    """One keeps its dropout rate as an input, and the other has one of three heads."""
    (case,) = (case.values[0] for case in published_models() if case.id == name)
    options = {"outputs": reference_run(case)[0]["outputs"], "inference": False}
    converted = tfckpt.to_torch(case["path"], **options)
    state = {key: value * 2 for key, value in tfckpt.load(converted).items()}
    expected = tfckpt.assign(case["path"], state, layout="torch", **options)
    assert_same(weights(tfckpt.assign(case["path"], state, layout="torch")), weights(expected))


def cells_come_back(path, feeds, outputs, tmp_path, prefix="out/"):
    ends = {"inputs": list(feeds), "outputs": [prefix + name for name in outputs]}
    answers = assert_comes_back(path, list(feeds.values()), tmp_path, **ends)
    for answer, expected in zip(answers, outputs.values(), strict=True):
        assert_agrees(answer, expected)


def test_tensorflow_1s_cells(v1_cells, tmp_path):
    cells_come_back(v1_cells.path, v1_cells.feeds, v1_cells.outputs, tmp_path)


def test_keras_cells(keras_cells, tmp_path):
    assert_comes_back(keras_cells.path / "model.keras", list(keras_cells.feeds.values()), tmp_path)


@pytest.mark.parametrize(
    "call",
    [
        ("recurrent.v1_shared_cell",),
        ("sequence_ops.block_lstms",),
        ("sequence_ops.cudnn_layers", 0),
        ("sequence_ops.keras_cudnn_layers",),
    ],
    ids=lambda call: call[0],
)
def test_shared_and_fused_cells(tf1, tmp_path, call):
    cells_come_back(tmp_path / "m", *tf1(call[0], tmp_path / "m", *call[1:]), tmp_path)


def test_a_refused_export_leaves_the_names_by_scope(models):
    (path,) = (case.values[0]["path"] for case in published_models() if case.id == "acrobot-actor-critic-v1")
    converted = tfckpt.to_torch(path)
    assert_same(tfckpt.load(converted), tfckpt.load(tfckpt.to_torch(path, by_scope=True)))
    with pytest.raises(tfckpt.UsageError, match="networks"):
        tfckpt.to_torch(path, by_scope=False)
    assert "names go by scope" in converted.changes[-1].detail and "networks" in converted.changes[-1].detail


def test_the_codes_cells_do_not_fill_a_model_without_its_graph(v1_cells):
    state = tfckpt.to_torch(v1_cells.path, outputs="out/stack")
    with pytest.raises(tfckpt.EditError, match="gives no code"):
        tfckpt.assign(tfckpt.strip(v1_cells.path, no_graph=True), state, layout="torch")


def test_writing_the_code_reads_no_weights(web, tmp_path):
    tfckpt.save(EXAMPLE, web.root / "m")
    converted = tfckpt.to_torch(f"{web.url}/m", by_scope=False)
    assert web.log.sent(".data-") == 0
    tfckpt.save(converted, tmp_path / "w.safetensors")
    assert web.log.sent(".data-") >= sum(tensor.nbytes for tensor in converted.values())


def test_options_that_do_not_go_together(tmp_path):
    with pytest.raises(tfckpt.NotFoundError, match="nowhere"):
        tfckpt.to_torch(EXAMPLE, outputs="nowhere")
    with pytest.raises(tfckpt.UsageError, match="--by-scope"):
        tfckpt.to_torch(EXAMPLE, by_scope=True, outputs="probabilities")
    with pytest.raises(tfckpt.UsageError, match="--layout torch"):
        tfckpt.assign(EXAMPLE, EXAMPLE, outputs="probabilities")
    assert "--layout torch" in cli("convert", EXAMPLE, "--by-scope", "-o", tmp_path / "w.npz", status=2).stderr
