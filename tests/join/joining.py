"""What the tests of joining share."""

import tfckpt
from tfckpt._model.files.read import contents_of


def answer(source, x):
    (name,) = next(iter(contents_of(source).network.signatures.values())).inputs
    with tfckpt.restore(source, engine="onnx") as model:
        (y,) = model.run(None, {name: x}).values()
    return y
