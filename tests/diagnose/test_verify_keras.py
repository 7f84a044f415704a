"""`verify` checks a Keras file's config too."""

import json
import shutil

import pytest

import tfckpt
from keras_models import each_whole_file
from support import OracleError, published_models


@each_whole_file
def test_a_sound_model(keras_model, package, file):
    result = tfckpt.verify(keras_model(package, "nested")[0] / file)
    assert result.ok and [note for note in result.notes if "no checksums" not in note] == []


@pytest.mark.parametrize("case", published_models("keras_h5", "keras_zip"))
def test_a_published_model(models, need, case):
    need("h5py")
    assert tfckpt.verify(case["path"]).ok


def test_a_flipped_bit_in_the_config_of_an_archive(keras_model, flip, tmp_path):
    path = shutil.copyfile(keras_model("keras", "head")[0] / "m.keras", tmp_path / "m.keras")
    flip(path, path.read_bytes().index(b"hidden"))
    (problem,) = tfckpt.verify(path).problems
    assert "'config.json' that fails its checksum" in problem.message


@pytest.mark.parametrize(
    ("change", "cause"),
    [(lambda text: text.replace('"units": 10', '"units": 12'), "units=12"), (lambda text: text[:-9], "cannot be read")],
)
def test_a_config_that_keras_cannot_load(keras_model, need, tf2, tmp_path, change, cause):
    path = shutil.copyfile(keras_model("tf_keras", "head")[0] / "m.h5", tmp_path / "m.h5")
    with need("h5py").File(path, "a") as root:
        root.attrs["model_config"] = change(json.dumps(json.loads(root.attrs["model_config"])))
    with pytest.raises(OracleError):
        tf2("keras_edits.load", "tf_keras", path)
    (problem,) = tfckpt.verify(path).problems
    assert cause in problem.message
