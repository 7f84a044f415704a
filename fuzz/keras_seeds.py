"""Small Keras models for the fuzzer: one for each case of the tests' layer families."""

import json
import sys
from pathlib import Path

import tfckpt
from tfckpt._graph.walks import reach
from tfckpt._readers.keras.model import refs
from tfckpt._readers.keras.weights import saved_order

TESTS = Path(__file__).resolve().parent.parent / "tests"


def _seed(contents, config, groups):
    keys = contents.data if groups is None else [key for keys in groups.values() for key in keys]
    saved, shapes = contents.source.saved, {key: contents.data[key].shape for key in keys}
    about = {"version": saved.version, "backend": saved.backend, "groups": groups, "shapes": shapes}
    return json.dumps({"config": config, **about}).encode()


def _by_output(contents):
    """The part of the model that each output needs."""
    model = contents.source.read(contents.data)
    sources = {layer.name: [] for layer in model.children}
    for call in model.wiring.calls:
        sources[call.layer.name] += [ref.layer for ref in refs([call.args, call.kwargs])]
    for number, output in enumerate(refs(model.wiring.outputs)):
        needed, whole = reach([output.layer], sources.get), contents.source.json()
        config = whole["config"]
        config["layers"] = [entry for entry in config["layers"] if entry["name"] in needed]
        config["input_layers"] = [entry for entry in config["input_layers"] if entry[0] in needed]
        config["output_layers"] = [config["output_layers"][number]]
        layers = [layer for layer in model.children if layer.name in needed]
        groups = {layer.name: [part.weights[name] for part, name in saved_order(layer)] for layer in layers}
        yield _seed(contents, whole, groups)


def seeds(folder):
    sys.path.insert(0, str(TESTS / "oracle"))
    import keras_layers

    yield from _by_output(tfckpt.open(TESTS / "readers" / "keras" / "keras1" / "theano.h5")._contents)
    for family in keras_layers.FAMILIES:
        for release, ending in ((2, ".h5"), (3, ".keras")):
            keras_layers.write(family.__name__, release, folder, [ending])
            contents = tfckpt.open(Path(folder, f"model{ending}"))._contents
            yield from _by_output(contents)
            if family is keras_layers.wiring:
                yield _seed(contents, contents.source.json(), contents.source.saved.groups)
