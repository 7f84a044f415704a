"""Write the table by which tfckpt recognises the networks of keras.applications. It needs keras and tf-keras.

python scripts/list_applications.py
"""

import json
from collections import Counter
from pathlib import Path

import keras
import tf_keras

from tfckpt._model.applications import table
from tfckpt._model.applications.mobilenets import SCALED
from tfckpt._model.applications.table import CHANNELS, plain_name, signature
from tfckpt._readers.keras.weights import snake_case

PACKAGES = {"keras": keras, "tf_keras": tf_keras}


def names_in(package):
    return [name for name in dir(package.applications) if name[0].isupper()]


def flat(model):
    return [part for layer in model.layers for part in (flat(layer) if hasattr(layer, "layers") else [layer])]


def build(package, name, **options):
    package.backend.clear_session()
    if name.startswith("MobileNetV3"):  # the others have a size of their own
        options["input_shape"] = (224, 224, 3)
    return getattr(package.applications, name)(weights=None, **options)


def base_of(model):
    """The layers after the input and before the stock top, and those of the top."""
    layers = flat(model)[1:]
    pooling = "Flatten" if model.name.startswith("vgg") else "GlobalAveragePooling2D"
    start = max(n for n, layer in enumerate(layers) if type(layer).__name__ == pooling)
    return layers[:start], layers[start:]


def tail_of(model, base, top):
    """A checkpoint of Keras 3 lists its operations among the layers."""
    listed = getattr(model, "operations", model.layers)
    return listed.index(top[0]) - listed.index([layer for layer in base if layer.weights][-1]) - 1


def signatures(base):
    has_passed_stem = False
    for layer in (layer for layer in base if layer.weights):
        shapes = [tuple(weight.shape) for weight in layer.weights if len(weight.shape)]
        if type(layer).__name__ == "Normalization":
            shapes = [(CHANNELS,) for _ in shapes]
        elif not has_passed_stem:
            shapes[0], has_passed_stem = (*shapes[0][:2], CHANNELS, shapes[0][3]), True
        yield signature(shapes)


def describe(package, name, options):
    model = build(package, name, **options)
    base, top = base_of(model)
    classes = [snake_case(type(layer).__name__) for layer in base]
    first = next(n for n, layer in enumerate(base) if layer.weights)
    convolutions = [plain_name(layer.name) for layer in base if layer.weights and len(layer.weights[0].shape) == 4]
    _, side, _, features = top[0].input.shape
    has_softmax = top[-1].activation.__name__ == "softmax"
    row = {
        "size": model.input_shape[1],
        "side": side,
        "names": [convolutions[0], convolutions[len(convolutions) // 2], convolutions[-1]],
        "lead": classes[:first],
        "pool": plain_name(top[0].name),
        "classifier": plain_name([layer for layer in top if layer.weights][-1].name) if has_softmax else "",
    }
    if name not in SCALED:
        row |= {"features": features, "layers": Counter(signatures(base))}
    weightless = Counter(kind for kind, layer in zip(classes, base, strict=True) if not layer.weights)
    return row, tail_of(model, base, top), weightless


def row_of(name, options):
    packages = [title for title, package in PACKAGES.items() if name in names_in(package)]
    rows, tails, counts = zip(*(describe(PACKAGES[title], name, options) for title in packages), strict=True)
    assert rows[0] == rows[-1], f"the releases differ in {name}: {rows}"
    own = {"tail": [tails[-1], tails[0]], "weightless": counts[0] | counts[-1]}
    return {"name": name, "packages": packages, "options": options, **rows[0], **own}


def main():
    rows = []
    for name in sorted({*names_in(keras), *names_in(tf_keras)}):
        for options in [{}, {"minimalistic": True}] if name.startswith("MobileNetV3") else [{}]:
            rows.append(json.dumps(row_of(name, options), separators=(",", ":")))
            print(name, options, flush=True)
    Path(table.__file__).with_name("networks.json").write_text("[\n" + ",\n".join(rows) + "\n]\n")


if __name__ == "__main__":
    main()
