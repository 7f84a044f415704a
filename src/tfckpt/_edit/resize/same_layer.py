"""The weights of one layer that must be resized together, as far as names and shapes tell without a graph."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

from tfckpt._edit.resize.axes.layout import AxisLayout, joined
from tfckpt._edit.weight_names import bias_names
from tfckpt._model.checkpoint import Contents
from tfckpt._readers.tensorflow.object_graph import VALUE_SUFFIX
from tfckpt._storage.tensors.regions import Shape

_OUTPUTS_FIRST = re.compile(r"transpose|deconv|depthwise", re.IGNORECASE)
_RECURRENT = ("kernel", "recurrent_kernel", "bias")


def tied_in_layer(contents: Contents, key: str, axes: Mapping[int, AxisLayout]) -> dict[str, dict[int, AxisLayout]]:
    """The new axes of the tensors that follow this one. In a recurrent layer, its own are among them."""
    for name, layer in _layers_with(contents, key):
        if name in _RECURRENT and "recurrent_kernel" in layer:
            return _recurrent(contents, layer, key, axes)
        if len(shape := contents.data[key].shape) < 2 or (name.startswith("depthwise") and "pointwise_kernel" in layer):
            continue
        biases = map(layer.get, bias_names(name))
        if bias := next((bias for bias in biases if bias not in (None, key)), None):
            hint = f"{key} {contents.binding(key).variable}"
            tied = _bias_axes(shape, contents.data[bias].shape, hint)
            followed = {own: axes[axis] for own, axis in tied.items() if axis in axes}
            return {bias: followed} if followed else {}
    return {}


def _layers_with(contents: Contents, key: str) -> Iterator[tuple[str, dict[str, str]]]:
    """Each group of tensors that may be the key's layer, by their names in it, and the key's own name in it."""
    objects = contents.objects
    for children in objects.children if objects else ():
        layer = {name.lower(): objects.keys[n] for name, n in children.items() if objects and n in objects.keys}
        layer = {name.lstrip("_"): own for name, own in layer.items() if own in contents.data}
        yield from ((name, layer) for name, own in layer.items() if own == key)
    weights = [other for other in contents.data if contents.binding(other).role == "weight"]
    paths = {other: other.removesuffix(VALUE_SUFFIX).removesuffix(":0") for other in weights}
    # A positional key such as layers/dense/vars/0 gives the layer, and the own name gives the weight.
    leaves = {other: (contents.binding(other).variable or path).rpartition("/")[2] for other, path in paths.items()}
    if key in paths and not objects:
        scope = paths[key].rpartition("/")[0]
        members = [other for other, path in paths.items() if path.rpartition("/")[0] == scope]
        yield leaves[key].lower(), {leaves[other].lower(): other for other in members}


def _bias_axes(kernel: Shape, bias: Shape, hint: str) -> dict[int, int]:
    """For each axis of the bias, the kernel's. A transposed convolution has its outputs before its inputs."""
    last = len(kernel) - 1
    fits_before = len(kernel) > 2 and bias == kernel[-2:-1]
    if fits_before and (bias != kernel[-1:] or _OUTPUTS_FIRST.search(hint)):
        return {0: last - 1}
    if bias and len(bias) < len(kernel) and bias == kernel[-len(bias) :]:
        return dict(enumerate(range(len(kernel) - len(bias), len(kernel))))
    return {len(bias) - 1: last} if bias[-1:] == kernel[-1:] and set(bias[:-1]) == {1} else {}


def _recurrent(
    contents: Contents, layer: Mapping[str, str], key: str, axes: Mapping[int, AxisLayout]
) -> dict[str, dict[int, AxisLayout]]:
    """Each gate has a block of the last axis, and each block keeps its entries."""
    shapes = {layer[name]: contents.data[layer[name]].shape for name in _RECURRENT if name in layer}
    recurrent, columns = layer["recurrent_kernel"], axes.get(len(shapes[key]) - 1)
    if columns is None or columns.index is not None or len(shapes[recurrent]) < 2:
        return {}
    units = shapes[recurrent][-2]
    gates = columns.old // max(units, 1)
    if not gates or columns.new % gates or {shape[-1:] for shape in shapes.values()} != {(gates * units,)}:
        return {}
    block = AxisLayout(units, columns.new // gates)
    members = {member: {len(shape) - 1: joined([block] * gates)} for member, shape in shapes.items()}
    members[recurrent][len(shapes[recurrent]) - 2] = block
    return members
