"""Whole models in ONNX: what the file looks like, and what is refused. test_lowerings.py has the single ops."""

import io
import shlex
import shutil
import wave
from collections import Counter

import numpy as np
import pytest
from hypothesis import example, given, settings

import tfckpt
from programs import INPUTS, PROGRAMS
from support import assert_agrees, needed, published_models, reference_run
from tfckpt._model.program.program import Program
from tfckpt._model.program.signature import choose_ends
from tfckpt._storage.io.files import output_at
from tfckpt._translate.onnx.files import for_a_file, write

RANDOM = np.random.default_rng(0)


@pytest.fixture
def exported(tmp_path):
    def export(source, inputs=None, outputs=None):
        program = Program(tfckpt.open(source)._contents)
        ends = choose_ends(program, inputs, outputs)
        write(for_a_file(program, ends.inputs, ends.outputs), output_at(tmp_path / "m.onnx"), True, [])
        needed("onnx").checker.check_model(tmp_path / "m.onnx", full_check=True)
        return tmp_path / "m.onnx"

    return export


def answers(path, *inputs):
    session = needed("onnxruntime").InferenceSession(path)
    return session.run(None, {each.name: array for each, array in zip(session.get_inputs(), inputs, strict=True)})


def nodes_of(path):
    return needed("onnx").load(path).graph.node


def test_channels_stay_first_from_the_input_to_the_output(tf1, exported, tmp_path):
    x = RANDOM.normal(size=(2, 11, 14, 3)).astype("float32")
    expected = tf1("exporting.convolutions", tmp_path / "m", x)
    path = exported(tmp_path / "m", ["x"], ["y"])
    assert_agrees(answers(path, x)[0], expected)
    nodes = nodes_of(path)
    assert [(node.input[0] == "x", node.output[0] == "y") for node in nodes if node.op_type == "Transpose"] == [
        (True, False),
        (False, True),
    ]
    first, dilated, *_ = (node for node in nodes if node.op_type == "Conv")
    assert (first.name, len(first.input)) == ("one/Conv", 3)
    assert [list(each.ints) for each in dilated.attribute if each.name == "dilations"] == [[2, 2]]


def test_a_graph_with_channels_first_needs_no_transpose(tf1, exported, tmp_path):
    x = RANDOM.normal(size=(1, 3, 8, 8)).astype("float32")
    expected = tf1("exporting.channels_first", tmp_path / "m", x)
    path = exported(tmp_path / "m", ["x"], ["y"])
    assert_agrees(answers(path, x)[0], expected)
    assert "Transpose" not in {node.op_type for node in nodes_of(path)}


@pytest.mark.parametrize("writer", ["tf1", "tf2"])
@settings(max_examples=12)
@given(program=PROGRAMS)
@example(program=("while", ("cond", ("map", ("cond_pair", ("outer",), ("tanh",))), ("constant",))))
@example(program=("cond", ("scan", ("while", ("outer",))), ("grow", ("fixed_cond", ("tanh",), ("outer",)))))
def test_conds_and_loops_in_one_another(request, exported, tmp_path, writer, program):
    expected = request.getfixturevalue(writer)("control_flow.write", program, tmp_path / "a.pb", INPUTS)
    path = exported(tmp_path / "a.pb", ["x"], ["y"])
    for x, y in zip(INPUTS, expected, strict=True):
        assert_agrees(answers(path, x)[0], y)


@pytest.fixture
def with_tables(tf1, tmp_path):
    (tmp_path / "words.txt").write_bytes("cat,1.5\r\nnaïve,-2\r\ndog,3".encode())
    words = np.array([["dog", "naïve"], ["owl", "cat"]], object)
    return words, tf1("exporting.tables", tmp_path / "m", tmp_path / "words.txt", words)


def test_tables_from_files_and_from_the_checkpoint(with_tables, exported, tmp_path):
    words, expected = with_tables
    results = answers(exported(tmp_path / "m", ["words"], [f"y{n}" for n in range(5)]), words)
    expected[2] = np.vectorize(bytes.decode, [object])(expected[2])
    for result, wanted in zip(results, expected, strict=True):
        assert_agrees(result, wanted)


def test_a_vocabulary_is_taken_only_from_the_models_own_folder(with_tables, exported, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    for file in tmp_path.glob("m.*"):
        file.rename(tmp_path / "elsewhere" / file.name)
    with pytest.raises(tfckpt.NotFoundError, match=r"Put that file, under the name 'words\.txt', beside the graph"):
        exported(tmp_path / "elsewhere" / "m", ["words"], ["y0"])


def cut_in(error):
    flags = shlex.split(str(error.value).splitlines()[-1])
    pairs = list(zip(flags[::2], flags[1::2], strict=True))
    return [[name for flag, name in pairs if flag == wanted] for wanted in ("--input", "--output")]


def test_all_missing_ops_are_named_with_a_cut_that_works(tf1, exported, tmp_path):
    x = RANDOM.normal(size=(2, 4)).astype("float32")
    expected = tf1("exporting.foreign_ends", tmp_path / "m", x)
    with pytest.raises(
        tfckpt.UnsupportedError,
        match=r"(?s)DecodeBase64.*DecodeRaw.*Digamma.*Lgamma, at 'y'\nThey are needed for 'y'\.",
    ) as error:
        exported(tmp_path / "m", ["text"], ["y"])
    assert cut_in(error) == [["DecodeRaw"], ["logits"]]
    assert not (tmp_path / "m.onnx").exists()
    assert_agrees(answers(exported(tmp_path / "m", *cut_in(error)), x)[0], expected)


@pytest.mark.parametrize("name", ["kws-crnn-frozen", "kws-dscnn-frozen"])
def test_speech_models_agree_from_their_samples_on(models, exported, name):
    run, (content,), (expected,) = reference_run({"name": name})
    (graph,) = (models / name).glob("*.pb")
    with pytest.raises(tfckpt.UnsupportedError, match="DecodeWav") as error:
        exported(graph, run["inputs"], run["outputs"])
    with wave.open(io.BytesIO(content.tobytes())) as sound:
        samples = np.frombuffer(sound.readframes(16000), "<i2").reshape(-1, 1) / np.float32(32768)
    path = exported(graph, cut_in(error)[0], run["outputs"])
    assert_agrees(answers(path, samples, np.array(sound.getframerate(), "int32"))[0], expected)


def test_an_update_is_left_out_unless_the_output_sees_it(tf1, exported, tmp_path):
    expected = tf1("exporting.counter", tmp_path / "m")
    with pytest.warns(UserWarning, match="left out the updates of 'count'"):
        assert_agrees(answers(exported(tmp_path / "m", ["x"], ["aside"]), np.array(2, "float32"))[0], expected)
    with pytest.raises(tfckpt.UnsupportedError, match="changes the variable 'count'"):
        exported(tmp_path / "m", ["x"], ["counted"])


def test_the_oldest_batch_norm(tf1, exported, tmp_path):
    x = RANDOM.normal(size=(2, 2, 2, 3)).astype("float32")
    expected = tf1("exporting.oldest_batch_norm", tmp_path / "a.pb", x)
    assert_agrees(answers(exported(tmp_path / "a.pb", ["x"], ["y"]), x)[0], expected)


def test_weights_go_beside_a_model_that_is_too_large_for_one_file(models, exported, monkeypatch):
    _, inputs, (expected,) = reference_run({"name": "mlperf-resnet8"})
    monkeypatch.setattr("tfckpt._translate.onnx.files._LARGEST", 100_000)
    path = exported(next((models / "mlperf-resnet8").glob("*.h5")))
    assert path.stat().st_size < 100_000 < path.with_name("m.onnx.data").stat().st_size
    assert_agrees(answers(path, *inputs)[0], expected)


def test_a_rank_that_the_graph_leaves_open_is_chosen_and_reported(models, exported):
    with pytest.warns(UserWarning, match=r"takes it that 'IteratorGetNext' is \[\?, \?, \?, \?\]"):
        path = exported(next((models / "espcn-x3-frozen").glob("*.pb")), ["IteratorGetNext"], ["NHWC_output"])
    assert Counter(node.op_type for node in nodes_of(path))["Conv"] == 3


def noise(*shape):
    return RANDOM.normal(size=shape).astype("float32")


OFF = np.array(False)
FEEDS = {
    "go-musicnn": lambda: {"model/Placeholder": noise(1, 187, 96), "model/Placeholder_2": OFF},
    "go-deepdenoiser-unet": lambda: {"X": noise(2, 31, 201, 2), "drop_rate": np.zeros((), "f"), "is_training": OFF},
    "go-fusiongan": lambda: {f"{x.upper()}_input/images_{x}": noise(1, 132, 132, 1) for x in ("ir", "vi")},
    "go-unet-coreograph": lambda: {"placeholders/data": noise(32, 128, 128, 1), "placeholders/training": OFF},
    "go-ssd-mobilenet": lambda: {"image_tensor": RANDOM.integers(0, 256, (2, 90, 120, 3), "uint8")},
    "go-yolov3": lambda: {"input/input_data": noise(1, 416, 416, 3), "input/trainable": OFF},
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("case", [p for p in published_models() if p.id in FEEDS or p.id == "no-models"])
def test_published_graphs_with_seeded_weights(models, tf1, exported, tmp_path, case):
    feeds, outputs = FEEDS[case["name"]](), case.get("authors_outputs") or ["fusion/fusion_model/layer5/Tanh:0"]
    (meta,) = (file for file in (models / case["name"]).iterdir() if file.name.endswith(".meta"))
    gain = 1.4 if "ssd" in case["name"] else 1  # with less, its boxes tie, and their order is a matter of rounding
    named = {f"{name}:0": array for name, array in feeds.items()}
    expected = tf1("exporting.with_seeded_weights", meta, tmp_path / "m", named, outputs, gain)
    results = answers(exported(tmp_path / "m", list(feeds), outputs), *feeds.values())
    assert all(np.isfinite(array).all() for array in expected) and expected[0].std() > 0
    for result, wanted in zip(results, expected, strict=True):
        assert_agrees(result, wanted)


def test_a_published_speech_module_with_seeded_weights(models, tf2, exported, tmp_path):
    """It reads a WAV file by its name, so the export begins at the samples."""
    samples = RANDOM.integers(-9000, 9000, (16000, 1), "int16")
    with wave.open(str(tmp_path / "a.wav"), "wb") as file:
        file.setparams((1, 2, 16000, 0, "NONE", ""))
        file.writeframes(samples.tobytes())
    (tmp_path / "m").mkdir()
    shutil.copyfile(models / "go-speech-stft-module" / "saved_model.pb", tmp_path / "m" / "saved_model.pb")
    ids, names, scores = tf2("saved_models.with_seeded_weights", tmp_path / "m", tmp_path / "a.wav")
    results = answers(exported(tmp_path / "m", ["DecodeWav"]), samples / np.float32(32768))
    assert (results[0], results[1][0].encode()) == (ids, names[0])
    assert_agrees(results[2], scores)
