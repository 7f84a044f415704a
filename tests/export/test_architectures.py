"""Whole models of many kinds, in ONNX Runtime and in PyTorch, against TensorFlow 1.15."""

import pytest

import tfckpt
from exported import torch_answers, torch_model
from support import assert_agrees, needed

FROM_LIBRARIES = (
    "greedy_decoder beam_search tagger unusual_cells feature_columns slim_resnet picture_preparation forces"
).split()
#: Those that have no input pipeline, no sampled loss and no op of their own.
FROM_THE_ZOO = (
    "dense_labels one_hot_smoothed sigmoid_loss squared_error by_hand hidden flatten flatten_by_shape inception "
    "cropped residual separable moments u_net sequence token_classes recurrent gated embedding_width shared_ids "
    "tied_vocabulary partitioned_mod partitioned_div partitioned_width partitioned_dense tag_transitions "
    "unused_states anchors class_weights"
).split()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", FROM_LIBRARIES + FROM_THE_ZOO)
def test_the_exports_agree(tf1, tmp_path, name):
    feeds, expected = tf1("architectures.write", name, tmp_path / "m")
    ends = {"inputs": list(feeds), "outputs": list(expected)}
    inputs = [end.name for end in tfckpt.export(tmp_path / "m", tmp_path / "m.onnx", **ends).inputs]
    needed("onnx").checker.check_model(tmp_path / "m.onnx", full_check=True)
    runs = [needed("onnxruntime").InferenceSession(tmp_path / "m.onnx").run(None, {key: feeds[key] for key in inputs})]
    if name not in ("feature_columns", "forces"):  # a lookup table, and sums along axes that are computed
        tfckpt.export(tmp_path / "m", tmp_path / "torch", to="torch", **ends)
        runs.append(torch_answers(torch_model(tmp_path / "torch"), *(feeds[key] for key in inputs)))
    for results in runs:
        for result, wanted in zip(results, expected.values(), strict=True):
            assert_agrees(result, wanted)
