"""A model's answers from `run`, and from each export. The inputs and the outputs go by position."""

import tfckpt
from exported import torch_answers, torch_model
from support import assert_agrees, needed


def _typed(inputs, exported):
    """TensorFlow.js has one type of integer, and is given that for any other."""
    return [x if x.dtype == object else x.astype(end.dtype) for x, end in zip(inputs, exported.inputs, strict=True)]


def assert_all_agree(answers, expected):
    for answer, wanted in zip(answers, expected, strict=True):
        assert_agrees(answer, wanted)


def run(path, inputs):
    (signature,) = tfckpt.open(path)._contents.network.signatures.values()
    with tfckpt.restore(path, engine="onnx") as model:
        return list(model.run(None, dict(zip(signature.inputs, inputs, strict=True))).values())


def in_onnx(path, inputs, folder):
    exported = tfckpt.export(path, folder / "model.onnx")
    session = needed("onnxruntime").InferenceSession(exported.path)
    return session.run(None, dict(zip([x.name for x in session.get_inputs()], _typed(inputs, exported), strict=True)))


def in_torch(path, inputs, folder):
    """The answers, and the number of values that train."""
    exported = tfckpt.export(path, folder / "torch", to="torch")
    model = torch_model(folder / "torch")
    trainable = sum(weight.numel() for weight in model.parameters() if weight.requires_grad)
    return torch_answers(model, *_typed(inputs, exported)), trainable


def in_keras(keras, path, inputs, folder, train=False):
    """What `keras_written.tried` finds."""
    needed("h5py")
    exported = tfckpt.export(path, folder / "model.keras")
    return keras("keras_written.tried", exported.path, _typed(inputs, exported), train)
