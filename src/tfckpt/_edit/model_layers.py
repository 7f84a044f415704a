"""The layers that a checkpoint's weights belong to, by the graph that came with it."""

from __future__ import annotations

from tfckpt._graph.passes.inline import flattened, inline_calls
from tfckpt._layers.recognise import Layer, find_layers
from tfckpt._model.checkpoint import Contents
from tfckpt._readers.keras.source import KerasSource
from tfckpt._readers.tensorflow.default_call import calls_using
from tfckpt.errors import Error


def layers_of(contents: Contents) -> list[Layer]:
    """Without a graph there are none."""
    try:
        network = contents.network
    except Error:
        if not contents.source_as(KerasSource):
            raise
        return []  # such as a subclassed model, whose config does not say how its layers are joined
    if network is None:
        return []
    layers = find_layers(flattened(network).graph)
    if network.traced and contents.objects:
        found = {key for layer in layers for key in layer.keys}
        rest = {key for key, data in contents.data.items() if key not in found and len(data.shape) > 1}
        layers += find_layers(inline_calls(calls_using(network, contents.objects.keys, rest)))
    return layers
