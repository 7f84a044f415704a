"""A table gets the entries that TensorFlow gives it, from the right file, in every run and every export."""

import shutil

import numpy as np
import pytest

import tfckpt
from support import assert_agrees

pytestmark = pytest.mark.filterwarnings("ignore:the frozen graph has lookup tables")

WORDS = np.array(["a", "b", "c", "", "1", "a b"], object)
OUTPUTS = ["y0", "y1"]


def two_tables(tf2, folder, kind, names):
    paths = [folder / name for name in names]
    for path, text in zip(paths, ("a\nb\nc\n", "c\na\nb\n"), strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return tf2("named_files.two_tables", folder, kind, [str(path) for path in paths])


def answers(model, engine="onnx", **options):
    with tfckpt.restore(model, engine=engine, **options) as restored:
        return restored.run(OUTPUTS, {"x": WORDS})


@pytest.mark.parametrize(
    ("kind", "names"),
    [
        ("tf2", ["vocab.txt", "char_vocab.txt"]),
        ("tf1", ["vocab.txt", "char_vocab.txt"]),
        ("tf2", ["en/vocab.txt", "de/vocab.txt"]),
        ("meta", ["model/vocab.txt", "model/char_vocab.txt"]),
        ("meta", ["model/en/vocab.txt", "model/de/vocab.txt"]),
        ("meta", ["model/vocab.txt", "model/de/vocab.txt"]),
    ],
)
def test_each_table_has_its_own_file_after_the_model_has_moved(need, tf2, tmp_path, kind, names):
    need("tensorflow")
    expected = two_tables(tf2, tmp_path / "author", kind, names)
    model = (tmp_path / "author/model").rename(tmp_path / "model")
    shutil.rmtree(tmp_path / "author")
    archive = shutil.make_archive(tmp_path / "packed", "zip", model)
    for source in (model, archive):
        for engine in ("onnx", "tensorflow"):
            assert_agrees(answers(source, engine), expected)
    tfckpt.export(model, tmp_path / "served", to="saved_model", outputs=OUTPUTS)
    tfckpt.freeze(archive, tmp_path / "frozen.pb", OUTPUTS)
    shutil.rmtree(model)
    for written in ("served/saved_model.pb", "frozen.pb"):
        assert bytes(tmp_path) not in (tmp_path / written).read_bytes()
    served = tf2("saved_models.call", tmp_path / "served", {"x": WORDS.tolist()})
    assert_agrees([served[name] for name in OUTPUTS], expected)
    assert_agrees(tf2("named_files.run_frozen", tmp_path / "frozen.pb", OUTPUTS), expected)


@pytest.mark.parametrize("originals_exist", [True, False])
def test_one_file_does_not_stand_in_for_two_of_its_name(tf2, tmp_path, originals_exist):
    two_tables(tf2, tmp_path, "meta", ["data/en/vocab.txt", "data/de/vocab.txt"])
    shutil.copy(tmp_path / "data/en/vocab.txt", tmp_path / "model")
    if not originals_exist:
        shutil.rmtree(tmp_path / "data")
    with pytest.raises(tfckpt.NotFoundError, match=r"or as '(en|de)/vocab\.txt'"):
        answers(tmp_path / "model")


@pytest.mark.filterwarnings("ignore:the .* holds")
def test_a_vocabulary_outside_the_model_needs_consent_and_is_not_copied(tf2, tmp_path):
    expected = two_tables(tf2, tmp_path, "meta", ["first.txt", "second.txt"])
    with pytest.raises(tfckpt.NotFoundError, match="--allow-unsafe"):
        answers(tmp_path / "model")
    assert_agrees(answers(tmp_path / "model", allow_unsafe=True), expected)
    for to in ("onnx", "saved_model"):
        with pytest.raises(tfckpt.NotFoundError, match="beside the graph"):
            tfckpt.export(tmp_path / "model", tmp_path / "out", to=to, outputs=OUTPUTS)


@pytest.mark.filterwarnings("ignore:the .* holds")
@pytest.mark.parametrize("to", ["onnx", "saved_model", "frozen"])
def test_an_asset_that_is_a_link_to_elsewhere_is_not_copied(tf2, tmp_path, to):
    two_tables(tf2, tmp_path, "tf1", ["first.txt", "second.txt"])
    (tmp_path / "model/assets/first.txt").unlink()
    (tmp_path / "model/assets/first.txt").symlink_to(tmp_path / "first.txt")
    with pytest.raises(tfckpt.Error, match=r"first\.txt"):
        tfckpt.export(tmp_path / "model", tmp_path / "out", to=to)


@pytest.mark.parametrize("to", ["onnx", "frozen"])
def test_a_vocabulary_is_an_input(tf2, tmp_path, to):
    two_tables(tf2, tmp_path, "meta", ["model/first.txt", "model/second.txt"])
    with pytest.raises(tfckpt.ExistsError, match="is an input"):
        tfckpt.export(tmp_path / "model", tmp_path / "model/second.txt", to=to, outputs="y0", overwrite=True)


LINES = {"key_index": -2, "value_index": -1}
COLUMNS = {"key_index": 0, "value_index": 1}


@pytest.mark.parametrize(
    ("content", "value_dtype", "attrs", "is_sound"),
    [
        (b"a\r\nb\r\nc", "int64", LINES, True),
        (b"\xef\xbb\xbfa\nb \na b\n1\rc\n", "int64", LINES, True),
        (b"a\nb\nc\n", "int64", LINES | {"offset": 5}, True),
        (b"a\nb\n\nc\n", "int64", LINES | {"vocab_size": 2}, True),
        (b"a\nb\n", "int64", LINES | {"vocab_size": 3}, False),
        (b"a\n\nb\n", "int64", LINES, False),
        (b"a\nb\n\n", "int64", LINES, False),
        (b"a\nb\na\n", "int64", LINES, False),
        (b"a\t7\nb\t8\na\t7\n", "int64", COLUMNS | {"offset": 5}, True),
        (b"a\t7\nb\t8\n", "int32", COLUMNS | {"offset": 5}, True),
        (b"a\t7\na\t8\n", "int64", COLUMNS, False),
        (b"a, 7 ,x\n,+8\n", "int64", COLUMNS | {"delimiter": ","}, True),
        (b"a  7\n", "int64", COLUMNS | {"delimiter": " "}, False),
        (b"a\t1_0\n", "int64", COLUMNS, False),
        (b"a\t7\nb\n", "int64", COLUMNS, False),
        (b"a\t1e-3\nb\t-.5\n", "float32", COLUMNS, True),
    ],
)
def test_a_file_is_read_as_tensorflow_reads_it(tf2, tmp_path, content, value_dtype, attrs, is_sound):
    (tmp_path / "v.txt").write_bytes(content)
    expected = tf2("named_files.text_table", tmp_path, "string", value_dtype, WORDS.tolist(), **attrs)
    assert (expected is not None) == is_sound
    with tfckpt.restore(tmp_path / "g.pb", engine="onnx") as model:
        if is_sound:
            assert_agrees(model.run("y", {"x": WORDS}), expected)
        else:
            with pytest.raises(tfckpt.CorruptError, match=r"v\.txt"):
                model.run("y", {"x": WORDS})
