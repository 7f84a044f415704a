"""Every spelling of a layer is raised, no look-alike is, and the numbers stay TensorFlow's."""

import numpy as np

import tfckpt
from exported import torch_answers, torch_model
from support import assert_agrees, needed


def test_each_writer_gets_the_same_layers(tf2_graph, tmp_path):
    x = np.random.default_rng(0).normal(1, 2, (3, 5, 8)).astype("float32")
    cases = tf2_graph("layer_spellings.write", tmp_path / "m", x)
    found, wanted = {}, {name: counts for name, (_, counts) in cases.items()}
    for name, (expected, counts) in cases.items():
        tfckpt.export(tmp_path / "m", tmp_path / name, to="torch", inputs=["x"], outputs=[name])
        assert_agrees(torch_answers(torch_model(tmp_path / name), x)[0], expected)
        code = (tmp_path / name / "model.py").read_text()
        found[name] = {text: code.count(text) for text in counts}
    assert found == wanted

    tfckpt.export(tmp_path / "m", tmp_path / "m.onnx", inputs=["x"], outputs=list(cases))
    answers = needed("onnxruntime").InferenceSession(tmp_path / "m.onnx").run(None, {"x": x})
    for answer, (expected, _) in zip(answers, cases.values(), strict=True):
        assert_agrees(answer, expected)
    ops = [node.op_type for node in needed("onnx").load(tmp_path / "m.onnx").graph.node]
    assert ops.count("LayerNormalization") == sum(
        "nn.LayerNorm" in text and n for c in wanted.values() for text, n in c.items()
    )
