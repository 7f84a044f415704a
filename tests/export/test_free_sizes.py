"""A model that was saved for one batch size and length takes others. Its own code, built for those, is the judge."""

import re

import numpy as np
import pytest

import tfckpt
from exported import torch_answers, torch_model
from support import needed
from tfckpt.errors import EditError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

#: The width is 12 and there are 2 heads of 6, so the later shapes are full of coincidences.
FREE = [
    *(("bert", *shape) for shape in [(1, 10), (1, 12), (2, 6), (12, 12), (None, 10)]),
    *(("gpt", *shape) for shape in [(1, 10), (2, 6)]),
    *((model, 1, 10) for model in ["bert_of_ids", "bert_with_full_table", "bert_for_masked_words", "albert"]),
    *((model, 1, 10) for model in ["numpy_masks", "class_token", "lstm", "batch_statistics", "measures_length"]),
    *((model, 2, 6) for model in ["bert_for_spans", "lstm_tagger", "text_cnn", "shifted", "numpy_masks"]),
    *((model, 2, 6) for model in ["sinusoids", "relative_positions", "broadcast_positions", "masked_mean"]),
    *((model, 1, 10) for model in ["steps_first", "detector"]),
    *(("cnn", batch, 8) for batch in (1, 64)),
]
HIDES_THE_LENGTH = [
    *("divides_by_length", "scales_before_sum", "takes_last", "gathers_last", "takes_half", "repeats_for_length"),
    *("counts_down", "ramp", "reverses", "table_from_end", "splits_steps", "two_halves", "unrolled"),
]
HIDES_THE_BATCH = ["divides_by_batch", "listed_rows", "attends_in_one", "steps_in_one", "first_row"]
HIDES_THE_BATCH += ["joins_in_one", "expands_in_one"]


class Saved:
    def __init__(self, tf, folder, model, batch, length, **options):
        self.tf, self.folder, self.model, self.options = tf, folder, model, options
        self.inputs, self.outputs = tf("fixed_sizes.write", model, batch, length, folder, **options)
        self.first = "input_ids" if "input_ids" in self.inputs else "x"

    def export(self, form="model"):
        path = self.folder / "torch"
        tfckpt.export(self.folder / form, path, to="torch", inputs=self.inputs, outputs=self.outputs, overwrite=True)
        self.code = (path / "model.py").read_text()
        return torch_model(path)

    @property
    def stated(self):
        return re.search(rf"{self.first}: \w+ \[(.*)\]", self.code)[1]

    def assert_agrees(self, run, batch, length):
        feeds, expected = self.tf("fixed_sizes.answers", self.model, batch, length, **self.options)
        for ours, theirs in zip(run(feeds), expected, strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-3, strict=True)

    def assert_torch_agrees(self, model, batch, length):
        self.assert_agrees(lambda feeds: torch_answers(model, *map(feeds.get, self.inputs)), batch, length)

    def assert_resized_agrees(self, edited, name, batch, length):
        path = tfckpt.save(edited, self.folder / "new" / name)
        self.assert_agrees(lambda feeds: self.tf("fixed_sizes.run", path, feeds, self.outputs), batch, length)


@pytest.fixture
def saved(oldest_tf, tmp_path):
    return lambda *arguments, **options: Saved(oldest_tf, tmp_path, *arguments, **options)


@pytest.mark.parametrize(("model", "batch", "length"), FREE)
def test_the_batch_and_the_length_are_free(saved, model, batch, length):
    case = saved(model, batch, length)
    case.assert_torch_agrees(case.export(), 3, 8)
    assert case.stated in ("?, ?", "?, ?, 4", "?, 4", "?, 8, 8, 3")
    edited = tfckpt.resize(case.folder / "model", {case.first: _opened(case.stated)})
    case.assert_resized_agrees(edited, "model", 3, 8)


def _opened(stated):
    return [None if size == "?" else int(size) for size in stated.split(", ")]


def test_a_loop_over_the_steps_or_the_examples_follows(saved):
    case = saved("scans", 2, 6)
    case.assert_torch_agrees(case.export(), 3, 8)


def test_a_folded_range_of_one_example_is_not_taken_for_zeros(saved):
    case = saved("scans", 1, 10)
    case.assert_torch_agrees(case.export("folded.pb"), 1, 8)
    assert case.stated == "1, ?"


@pytest.mark.parametrize("batch", [1, 5])
def test_a_batch_that_only_the_input_leaves_open(saved, batch):
    case = saved("open_cnn", batch, 8)
    case.assert_torch_agrees(case.export(), 3, 8)
    case.assert_resized_agrees(tfckpt.resize(case.folder / "model", {"x": (None, 8, 8, 3)}), "model", 3, 8)


def test_one_example_that_is_broadcast_to_many_still_is(saved):
    assert torch_answers(saved("broadcasts_one", 5, 8).export(), np.ones((1, 4), np.float32))[0].shape == (5, 4)


def test_bert_keeps_three_axes_and_its_layers_need_no_sizes(saved):
    case = saved("bert", 1, 10)
    model = case.export("frozen.pb")
    case.assert_torch_agrees(model, 1, 24)
    assert "scaled_dot_product_attention" in case.code and "reshape(" not in case.code
    assert case.code.count("input_ids.shape") == 1  # for the table of positions
    with pytest.raises(RuntimeError):
        torch_answers(model, *[np.ones((1, 25), np.int32)] * 3)


@pytest.mark.parametrize("batch", [1, 2])
def test_positions_that_were_folded_into_a_constant_fix_the_length(saved, batch):
    case = saved("bert_of_ids", batch, 10)
    case.assert_torch_agrees(case.export("folded.pb"), 3, 10)
    assert case.stated == "?, 10"
    case.assert_resized_agrees(tfckpt.resize(case.folder / "folded.pb", {"input_ids": (None, 10)}), "m.pb", 3, 10)


@pytest.mark.parametrize("model", HIDES_THE_LENGTH)
def test_a_length_that_python_computed_with_stays(saved, model):
    case = saved(model, 1, 10)
    case.assert_torch_agrees(case.export(), 3, 10)
    assert case.stated.startswith("?, 10")


@pytest.mark.parametrize("model", HIDES_THE_BATCH)
def test_a_batch_that_python_computed_with_stays(saved, model):
    case = saved(model, 1, 10)
    case.assert_torch_agrees(case.export(), 1, 10)
    assert case.stated.startswith("1, ")


@pytest.mark.parametrize(("length", "stated"), [(10, "?, ?"), (12, "?, 12")])
def test_a_folded_shape_that_fits_two_tensors_is_not_guessed(saved, length, stated):
    case = saved("scales_by_depth", 1, length)
    case.assert_torch_agrees(case.export(), 3, 8 if stated == "?, ?" else length)
    assert case.stated == stated


def test_a_squeeze_of_all_axes_leaves_a_free_batch_alone(saved):
    model = saved("squeezes_all", 2, 6).export()
    assert torch_answers(model, np.ones((1, 4), np.int32))[0].shape == (1, 12)


def test_each_example_gets_noise_of_its_own(saved):
    (rows,) = torch_answers(saved("noisy", 1, 10).export(), np.zeros((2, 4), np.float32))
    assert not np.allclose(rows[0], rows[1])


@pytest.mark.parametrize("form", ["model", "frozen.pb", "saved"])
def test_resize_gives_bert_other_sizes(tf, tmp_path, form):
    case = Saved(tf, tmp_path, "bert", 1, 12, layers=1)
    edited = tfckpt.resize(tmp_path / form, {"input_ids": (None, None)})
    case.assert_resized_agrees(edited, form, 3, 24)
    assert [change.detail for change in edited.changes if change.kind == "note"] == [
        "has a row for each step, so the length can be 24 at most"
    ]
    edited = tfckpt.resize(tmp_path / form, dict.fromkeys(case.inputs, (8, 16)))
    case.assert_resized_agrees(edited, f"fixed_{form}", 8, 16)
    with pytest.raises(EditError, match=r"'Slice' .* takes positions"):
        tfckpt.resize(tmp_path / form, {"input_ids": (1, 25)})


@pytest.mark.parametrize(("model", "batch"), [("bert_in_training", 2), ("gpt_in_training", 2), ("gpt_in_training", 1)])
def test_resize_frees_the_labels_and_the_gradients_too(saved, model, batch):
    case = saved(model, batch, 6)
    case.assert_resized_agrees(tfckpt.resize(case.folder / "model", {"input_ids": (None, None)}), "model", 3, 8)


def test_resize_builds_masks_and_positions_for_the_new_length(saved):
    case = saved("numpy_masks", 1, 10)
    case.assert_resized_agrees(tfckpt.resize(case.folder / "model", {"input_ids": (2, 16)}), "model", 2, 16)


def test_resize_asks_for_a_number_that_may_be_the_length(saved):
    case = saved("divides_by_length", 1, 10)
    with pytest.raises(EditError, match="--const truediv/y=10"):
        tfckpt.resize(case.folder / "model", {"input_ids": (1, 8)})
    edited = tfckpt.resize(case.folder / "model", {"input_ids": (1, 8)}, const={"truediv/y": 8})
    case.assert_resized_agrees(edited, "model", 1, 8)


@pytest.mark.parametrize(
    ("model", "why"), [("attends_in_one", "built for one example"), ("python_loop", "written out")]
)
def test_resize_refuses_what_would_run_and_be_wrong(saved, model, why):
    with pytest.raises(EditError, match=why):
        tfckpt.resize(saved(model, 1, 10).folder / "model", {"input_ids": (2, 12)})


@pytest.mark.parametrize(
    ("package", "name", "layer"),
    [("tf_keras", "transformer", "nn.LayerNorm"), ("keras", "plain_recurrent", "nn.RNN")],
)
def test_keras_models_of_a_fixed_shape(tf2, tmp_path, package, name, layer):
    needed("h5py")
    tf2("fixed_keras.write", package, name, 1, 12, tmp_path)
    feeds, (expected,) = tf2("fixed_keras.answers", package, name, 3, 8)
    tfckpt.export(tmp_path / "saved", tmp_path / "torch", to="torch")
    np.testing.assert_allclose(torch_answers(torch_model(tmp_path / "torch"), feeds["x"])[0], expected, atol=1e-4)
    assert layer in (tmp_path / "torch" / "model.py").read_text()
    edited = tfckpt.resize(tmp_path / "saved", {"x": (None, None, *feeds["x"].shape[2:])})
    (answer,) = tf2("fixed_keras.run", tfckpt.save(edited, tmp_path / "new"), feeds)
    np.testing.assert_allclose(answer, expected, atol=1e-4)


def test_a_keras_decoder_repeats_its_state_as_often_as_the_user_says(tf2, tmp_path):
    needed("h5py")
    tf2("fixed_keras.write", "tf_keras", "autoencoder", 2, 6, tmp_path)
    feeds, (expected,) = tf2("fixed_keras.answers", "tf_keras", "autoencoder", 3, 8)
    with pytest.raises(EditError, match="may have been worked out") as refusal:
        tfckpt.resize(tmp_path / "model.keras", {"x": (3, 8, 4)})
    (name,) = re.findall(r"--const (\S+)=1,6,1", str(refusal.value))
    edited = tfckpt.resize(tmp_path / "model.keras", {"x": (3, 8, 4)}, const={name: [1, 8, 1]})
    answer = tf2("fixed_keras.predict", tfckpt.save(edited, tmp_path / "new.keras"), feeds)
    np.testing.assert_allclose(answer, expected, atol=1e-4)


@pytest.mark.parametrize(("model", "axis"), [("divides_by_length", 1), ("divides_by_batch", 0)])
def test_pytorch_refuses_another_size_than_the_arithmetic_has_built_in(saved, model, axis):
    case = saved(model, 3, 10)
    code = case.export()
    case.assert_torch_agrees(code, 3, 10)
    with pytest.raises(ValueError, match=rf"built for \w+\.shape\[{axis}\] == {(3, 10)[axis]}"):
        case.assert_torch_agrees(code, 2, 8)


@pytest.mark.parametrize("to", ["torch", "keras"])
def test_the_export_reports_the_sizes_that_it_freed(saved, tmp_path, to):
    case = saved("bert", 1, 10)
    path = tmp_path / ("new.keras" if to == "keras" else "new")
    exported = tfckpt.export(case.folder / "model", path, to=to, inputs=case.inputs, outputs=case.outputs)
    assert [end.shape[0] for end in (*exported.inputs, *exported.outputs)] == [None] * 5
