"""From colour pictures to grey ones and back: the values that keep a grey picture's answer.

They take the place of the old values, in the old shape. The resize then keeps the first colour, or repeats the grey.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from tfckpt._edit.resize.axes.colours import COLOURS, Colours, Kernel
from tfckpt._edit.resize.axes.layout import AxisLayout
from tfckpt._edit.resize.axes.solver import BlockedError, Solution
from tfckpt._edit.resize.axes.trace import Trace
from tfckpt._edit.resize.axes.variables import Variables
from tfckpt._edit.resize.tensors import Resized, Uniform
from tfckpt._graph.graph import Node, Value
from tfckpt._graph.network import Network
from tfckpt._graph.ops.symbols import Dim, Pin
from tfckpt._graph.shapes import PartialShape
from tfckpt._lazy import Array, np
from tfckpt._model.checkpoint import Contents
from tfckpt._readers.keras.entries import Entry, class_in, items_of
from tfckpt._readers.keras.metadata import object_metadata
from tfckpt._readers.keras.model import KerasLayer
from tfckpt._readers.tensorflow.source import GraphSource
from tfckpt._storage.tensors.data import Data, Derived, InMemory
from tfckpt._storage.tensors.regions import Region
from tfckpt.errors import EditError


class NewValues(NamedTuple):
    data: Data
    #: What was done, for the report.
    how: str


def colour_axis(value: Value, shape: PartialShape) -> int | None:
    """The axis of a picture input that is to have one channel or three, and that may have had the other number."""
    old = value.stated or ()
    is_one_picture = len(old) == 3 and any(
        user.op == "ExpandDims" and np.asarray(user.inputs[1].constant()).tolist() == 0 for user in value.node.users
    )
    if len(old) < 4 and not is_one_picture:
        return None
    for axis in (len(old) - 1, 1):
        if (old[axis], shape[axis]) == (4, 1):
            cause = f"has 4 channels, and the fourth is no colour. Give it {COLOURS} first, and then 1"
            raise EditError(cause, file=value.node.graph.file, tensor=value.node.name)
        if shape[axis] in (1, COLOURS) and old[axis] in (1, COLOURS, None):
            return axis if old[axis] != shape[axis] else None
    return None


def needs_three_channels(repeaters: Sequence[Node]) -> bool:
    """Keras builds these layers, or those after them, for as many channels as they get."""
    layers = [node.origin for node in repeaters if isinstance(node.origin, KerasLayer)]
    return any(layer.weights or layer.kind in ("Normalization", "Rescaling") for layer in layers)


def tie_normalizations(trace: Trace) -> None:
    """An adapted Normalization has a mean for each channel, though a single one looks as if it were broadcast."""
    for node in trace.order:
        layer = node.origin
        if isinstance(layer, KerasLayer) and layer.kind == "Normalization" and layer.weights and len(node.inputs) == 2:
            data, weight = (reversed(trace.symbolic(value).shape or ()) for value in node.inputs)
            for dim, own in zip(data, weight, strict=False):
                if dim.root.varies and dim.size == own.size == 1 and not own.root.unit:
                    dim.merge(own)


def require_no_saved_normalization(old: Contents, rank: int) -> None:
    """Keras 2 saves its statistics twice in a SavedModel, and no function ties the two copies together."""
    saved = object_metadata(old.source) if isinstance(old.source, GraphSource) else {}
    for entry in (json.loads(text) for text in saved.values() if "Normalization" in text):
        shape = items_of(entry.get("build_input_shape"))
        if class_in(entry) == "Normalization" and len(shape) == rank and items_of(Entry(entry).config.get("axis")):
            cause = "has statistics for each colour, which cannot follow in a SavedModel; resize an .h5 or .keras file"
            raise EditError(cause, file=old.origin, tensor=str(entry.get("name")))


class _WeightedSum(Derived):
    """Of tensors of one shape. Each has a factor for each entry of one axis."""

    def __init__(self, parts: Sequence[Data], factors: Array, axis: int) -> None:
        super().__init__(parts[0])
        self.parts, self.factors, self.axis = parts, factors, axis

    def read(self, region: Region) -> Array:
        factors = self.factors[:, slice(*region[self.axis])]
        factors = factors.reshape(*factors.shape, *(1,) * (len(self.shape) - self.axis - 1))
        terms = [part.read(region).astype(float) * own for part, own in zip(self.parts, factors, strict=True)]
        return np.asarray(np.sum(terms, axis=0), self.dtype.numpy)


def _summed(data: Data, kernel: Kernel, weights: Sequence[float]) -> Data:
    """The first colour's entries hold the weighted sum of all three. Entries that are no colour's stay."""
    count, (first, second, _) = data.shape[kernel.axis], kernel.positions
    sources, factors = np.tile(np.arange(count), (COLOURS, 1)), np.zeros((COLOURS, count))
    sources[:, first] = kernel.positions
    factors[0] = 1
    factors[:, first[first != second]] = np.array(weights)[:, None]
    nothing = Uniform(data, data.shape, 0)
    parts = [Resized(data, kernel.axis, AxisLayout(count, count, index), nothing) for index in sources]
    return _WeightedSum(parts, factors, kernel.axis)


def _side_by_side(data: Data, weights: Sequence[float]) -> Data:
    """A depthwise kernel's filters for each colour become filters for the one channel."""
    values = data.load().astype(float) * np.array(weights)[:, None]
    return InMemory(values.reshape(*data.shape[:2], 1, -1).astype(data.dtype.numpy))


def _new_kernel(data: Data, kernel: Kernel, to_grey: bool) -> NewValues:
    if not to_grey:
        shares = 1 / np.bincount(kernel.positions, minlength=data.shape[kernel.axis])
        return NewValues(_WeightedSum([data], shares[None], kernel.axis), "shared among the colours")
    if kernel.is_depthwise:
        return NewValues(_side_by_side(data, kernel.tint.ratio), "each colour's filters kept")
    return NewValues(_summed(data, kernel, kernel.tint.ratio), "summed over the colours")


def _new_slot(data: Data, kernel: Kernel) -> NewValues:
    """The sum's gradient is that of each colour's weights, so an optimizer's statistics of it are averaged."""
    if kernel.is_depthwise:
        return NewValues(_side_by_side(data, (1,) * COLOURS), "each colour's filters kept")
    return NewValues(_summed(data, kernel, (1 / COLOURS,) * COLOURS), "averaged over the colours")


def _new_values(colours: Colours, data_of: Callable[[Node], Data]) -> Iterator[tuple[Node, NewValues]]:
    for holder, kernel in colours.kernels.items():
        if data_of(holder).dtype.kind != "float":
            raise BlockedError(Pin(holder, "holds the weights for the colours as integers, which cannot be added up"))
        yield holder, _new_kernel(data_of(holder), kernel, colours.to_grey)
    for holder, bias in colours.biases.items():
        kernel, old = colours.kernels[bias.kernel], data_of(holder)
        shifted = _summed(data_of(bias.kernel), kernel, kernel.tint.shift)
        shifts = np.take(shifted.load().astype(float), kernel.positions[0], kernel.axis)
        total = shifts.sum(tuple(axis for axis in range(shifts.ndim) if axis != bias.axis))
        values = (old.load().astype(float) + bias.sign * total).astype(old.dtype.numpy)
        yield holder, NewValues(InMemory(values), "makes up for each colour's own shift")


class Recolouring:
    """Raises BlockedError where no values would do."""

    def __init__(self, old: Contents, network: Network, solution: Solution, variables: Variables, colour: Dim) -> None:
        self._old, self._analysed = old, (network, solution, colour)
        self._keys = {
            pieces[0].variable: key for key, pieces in variables.pieces.items() if len(pieces) == 1 and key in old.data
        }
        self.constants: dict[Node, NewValues] = {}
        self.tensors: dict[str, NewValues] = {}
        colours = self._add({})
        followers = {key: binding for key in old.data if (binding := old.binding(key)).owner}
        if averages := {own.owner or "": key for key, own in followers.items() if own.role == "average"}:
            self._add(averages)
        kernels = {self._keys.get(holder): kernel for holder, kernel in colours.kernels.items()}
        for key, binding in followers.items():
            is_slot = binding.role != "average" and old.data[key].shape == old.data[binding.owner or ""].shape
            if colours.to_grey and binding.owner in kernels and is_slot:
                self.tensors[key] = _new_slot(old.data[key], kernels[binding.owner])

    def _data(self, holder: Node, averages: Mapping[str, str]) -> Data:
        if holder.op == "Const":
            return holder.attrs["value"]  # type: ignore[no-any-return]
        if holder not in self._keys:
            why = "has weights for the colours that the checkpoint does not hold as one tensor"
            raise BlockedError(Pin(holder, why))
        key = self._keys[holder]
        return self._old.data[averages.get(key, key)]

    def _add(self, averages: Mapping[str, str]) -> Colours:
        """With `averages`, for the model that has those keys in place of their variables."""
        colours = Colours(*self._analysed, lambda holder: self._data(holder, averages).load())
        for holder, new in _new_values(colours, lambda holder: self._data(holder, averages)):
            if holder.op == "Const":
                self.constants.setdefault(holder, new)
            else:
                self.tensors.setdefault(averages.get(self._keys[holder], self._keys[holder]), new)
        return colours
