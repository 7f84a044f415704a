"""Masked layers keep their answers in a runtime that ignores lengths, and in half precision."""

import numpy as np
import pytest

import tfckpt
from exported import torch_answers, torch_model
from support import assert_agrees, needed


def test_last_states_do_not_rely_on_the_runtime_stopping_at_a_rows_end(tf2, tmp_path):
    """OpenVINO runs on through the padding. So does ONNX Runtime, once the lengths are taken away."""
    ids, expected = tf2("masked.last_states", tmp_path / "m.h5")
    tfckpt.export(tmp_path / "m.h5", tmp_path / "m.onnx")
    model = needed("onnx").load(tmp_path / "m.onnx")
    recurrent = [node for node in model.graph.node if node.op_type in ("LSTM", "GRU")]
    assert len(recurrent) == 4
    for node in recurrent:
        node.input[4] = ""
    for content in (tmp_path / "m.onnx", model.SerializeToString()):
        results = needed("onnxruntime").InferenceSession(content).run(None, {"ids": ids})
        for result, wanted in zip(results, expected, strict=True):
            assert_agrees(result, wanted)


def test_norms_keep_their_shapes_when_a_cell_is_put_together(tf2, tmp_path):
    ids, (expected,) = tf2("masked.norms_before_a_cell", tmp_path / "m.h5")
    tfckpt.export(tmp_path / "m.h5", tmp_path / "m.onnx")
    assert_agrees(needed("onnxruntime").InferenceSession(tmp_path / "m.onnx").run(None, {"ids": ids})[0], expected)


@pytest.mark.parametrize("name", ["m.h5", "saved"])
def test_masked_attention_survives_half_precision(tf2, tmp_path, name):
    """From its config, the mask is a choice between scores. Traced, it is a product that is added to them."""
    ids, (expected,) = tf2("masked.attention", tmp_path / name)
    tfckpt.export(tmp_path / name, tmp_path / "torch", to="torch")
    model = torch_model(tmp_path / "torch")
    assert_agrees(torch_answers(model, ids)[0], expected)
    np.testing.assert_allclose(torch_answers(model.half(), ids)[0], expected, atol=2e-3)


def test_the_mask_of_an_attention_layer_stays_finite_in_half_precision(tf2, tmp_path, monkeypatch):
    """A CPU would take a float32 mask beside half scores, so the answers alone do not show this."""
    ids, _ = tf2("masked.attention", tmp_path / "saved")
    tfckpt.export(tmp_path / "saved", tmp_path / "torch", to="torch")
    torch, masks = needed("torch"), []
    attend = torch.nn.functional.scaled_dot_product_attention

    def noting(*inputs, **options):
        masks.append(options["attn_mask"])
        return attend(*inputs, **options)

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", noting)
    torch_answers(torch_model(tmp_path / "torch").half(), ids)
    (mask,) = masks
    assert mask.dtype == torch.float16 and mask.isfinite().all() and mask.min() < -1e4
