"""Every spelling of a layer is raised, no look-alike is, and the numbers stay TensorFlow's."""

import numpy as np

import tfckpt
from exported import torch_answers, torch_model
from support import assert_agrees, needed


def test_each_writer_gets_the_same_layers(tf2_graph, tmp_path):
    x = np.random.default_rng(0).normal(1, 2, (3, 5, 8)).astype("float32")
    cases = tf2_graph("layer_spellings.write", tmp_path, x)
    for name, (prefix, expected, counts) in cases.items():
        tfckpt.export(prefix, tmp_path / name, to="torch", inputs=["x"], outputs=[name])
        assert_agrees(torch_answers(torch_model(tmp_path / name), x)[0], expected)
        code = (tmp_path / name / "model.py").read_text()
        assert {text: code.count(text) for text in counts} == counts, name

        path = tfckpt.export(prefix, tmp_path / f"{name}.onnx", inputs=["x"], outputs=[name]).path
        assert_agrees(needed("onnxruntime").InferenceSession(path).run(None, {"x": x})[0], expected)
        ops = [node.op_type for node in needed("onnx").load(path).graph.node]
        assert ops.count("LayerNormalization") == code.count("nn.LayerNorm("), name
