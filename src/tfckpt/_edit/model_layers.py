"""The layers that a checkpoint's weights belong to, by the graph that came with it."""

from __future__ import annotations

from tfckpt._analysis.layers import Layer, find_layers
from tfckpt._checkpoint import Contents
from tfckpt._frontends.traced_calls import calls_using
from tfckpt._passes.inline import flattened, inline_calls


def layers_of(contents: Contents) -> list[Layer]:
    """Without a graph there are none."""
    network = contents.network
    if network is None:
        return []
    layers = find_layers(flattened(network).graph)
    if network.traced and contents.objects:
        found = {key for layer in layers for key in layer.keys}
        rest = {key for key, data in contents.data.items() if key not in found and len(data.shape) > 1}
        layers += find_layers(inline_calls(calls_using(network, contents.objects.keys, rest)))
    return layers
