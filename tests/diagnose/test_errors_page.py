"""docs/errors.md quotes TensorFlow, so each of its phrases is provoked from TensorFlow."""

import json
import re
from pathlib import Path

import pytest

import tfckpt
from support import ROOT, OracleError, assert_agrees

DATA = ".data-00000-of-00001"
DAMAGE = [
    (".index", lambda content: b"version https://git-lfs" * 5),
    (".index", lambda content: b"x"),
    (".index", lambda content: content[:20] + b"?" + content[21:]),
    (".index", None),
    (DATA, lambda content: content[:-9]),
    (DATA, lambda content: b"??" + content[2:]),
    (DATA, None),
    (".meta", lambda content: content[:999]),
]


def refusal(oracle, *call):
    with pytest.raises(OracleError) as caught:
        oracle(*call)
    return str(caught.value)


def test_tensorflow_says_every_phrase(tf2_graph, tf2, tmp_path):
    tf, said = tf2_graph, []
    prefix = tf("diagnosing.save_classifier", tmp_path / "model")
    for ending, damage in DAMAGE:
        file = Path(prefix + ending)
        content = file.read_bytes()
        file.write_bytes(damage(content)) if damage else file.unlink()
        said.append(
            refusal(tf, *(("diagnosing.import_graph", file) if ending == ".meta" else ("reading.load", prefix)))
        )
        file.write_bytes(content)
    for change in ({"scope": "new"}, {"classes": 9}, {"step": "int32"}):
        meta = tf("diagnosing.export_classifier", tmp_path / "other.meta", **change)
        said.append(refusal(tf, "diagnosing.restore", meta, prefix))
    (tmp_path / "checkpoint").unlink()
    said += [refusal(tf, "reading.load", path) for path in (prefix + DATA, tmp_path)]
    said += [refusal(tf, "diagnosing.restore", prefix + ".meta", path) for path in (prefix + "x", None)]
    objects = tf2("diagnosing.save_objects", tmp_path / "objects")
    said += [refusal(tf2, "diagnosing.restore_module", objects, *options) for options in ([7], [5, True])]
    said.append(refusal(tf2, "diagnosing.load_with_keras", prefix))
    for provoke in ("old_keras_files", "legacy_optimizer", "other_shapes", "serving_keras_3"):
        said += tf2(f"refusals.{provoke}", tmp_path)
    said += tf2("refusals.other_hardware")
    recorded = json.loads((ROOT / "tests/readers/keras/pythons/recorded.json").read_text())
    said += tf2("refusals.lambda_of_another_python", recorded["3.8"][0]["function"])
    phrases = re.findall(r"^\| `([^`]+)` \|", (ROOT / "docs" / "errors.md").read_text(), re.MULTILINE)
    assert len(phrases) > 15
    assert [phrase for phrase in phrases if not any(phrase in message for message in said)] == []


def test_strip_cures_the_error_of_a_legacy_optimizer(tf2, tmp_path):
    tf2("refusals.legacy_optimizer", tmp_path)
    stripped = tfckpt.save(tfckpt.strip(tmp_path / "ckpt"), tmp_path / "out" / "ckpt")
    (kernel,) = (tensor for tensor in tfckpt.open(stripped).values() if tensor.ndim == 2)
    assert tf2("refusals.restore_into_new_optimizer", stripped).tolist() == kernel[...].tolist()


def test_export_cures_a_keras_3_model_that_does_not_serve(tf2, tmp_path):
    assert tf2("refusals.serving_keras_3", tmp_path)
    (kernel,) = (tensor for tensor in tfckpt.open(tmp_path / "keras_3").values() if tensor.ndim == 2)
    served = tfckpt.export(tmp_path / "keras_3", tmp_path / "served", to="saved_model")
    assert_agrees(tf2("saved_models.call", served.path, {"inputs": [[1.0, 0.0]]})["output_0"], kernel[:1])
