"""What the user asks of `resize`, checked and put in terms of keys, inputs and axes."""

from __future__ import annotations

import math
import operator
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TypeAlias

from tfckpt import _names
from tfckpt._edit.draft import Draft
from tfckpt._edit.resize.axes.layout import NEW, AxisLayout
from tfckpt._graph.graph import Value
from tfckpt._graph.network import Network
from tfckpt._graph.shapes import PartialShape
from tfckpt._lazy import np
from tfckpt._model.applications.hint import application_hint
from tfckpt._storage.io import limits
from tfckpt._storage.tensors.data import Data
from tfckpt._storage.tensors.regions import Shape
from tfckpt.errors import EditError, NotFoundError, UnsupportedError

#: The axes of a tensor that change.
Axes: TypeAlias = dict[int, AxisLayout]
Sizes: TypeAlias = Sequence[int | None] | int
KEEP = -1


@dataclass
class Request:
    tensors: dict[str, Axes] = field(default_factory=dict)
    #: For each of those keys, the axes that were given no size. They follow if they are tied to one that was.
    unsized: dict[str, set[int]] = field(default_factory=dict)
    #: By the name that was typed. None is any size.
    inputs: dict[str, list[int | None]] = field(default_factory=dict)
    constants: Mapping[str, object] = field(default_factory=dict)


def _numbers(name: str, given: Sizes) -> list[int | None]:
    try:
        return [None if size is None else operator.index(size) for size in np.array(given, object, ndmin=1)]
    except TypeError:
        raise EditError(f"needs whole numbers for its shape, not {given!r}", tensor=name) from None


def _new_shape(key: str, data: Data, given: list[int | None]) -> Shape:
    sizes = [KEEP if size is None else size for size in given]
    if len(sizes) != len(data.shape):
        cause = f"has shape {list(data.shape)}, so it needs {len(data.shape)} sizes, not {len(sizes)}"
        raise EditError(cause, tensor=key)
    pairs = list(zip(sizes, data.shape, strict=True))
    if data.dtype.kind == "opaque" or any(size < KEEP or (size == 0 and old) for size, old in pairs):
        raise EditError(f"is {data.dtype.name} {list(data.shape)}, and cannot become {sizes}", tensor=key)
    shape = tuple(old if size == KEEP else size for size, old in pairs)
    if math.prod(max(size, 1) for size in shape) * max(data.dtype.itemsize, 1) > limits.TENSOR_BYTES:
        raise EditError(f"would be too large; a tensor's limit is {limits.TENSOR_BYTES:,} bytes", tensor=key)
    return shape


def _axes(key: str, old: Shape, new: Shape, take: Sequence[int] | None) -> Axes:
    axes = {axis: AxisLayout(a, b) for axis, (a, b) in enumerate(zip(old, new, strict=True)) if a != b}
    if take is None:
        return axes
    try:
        index = np.array([operator.index(position) for position in take], np.int64)
    except (TypeError, OverflowError):
        raise EditError("needs positions to take that are whole numbers within its shape", tensor=key) from None
    fitting = [axis for axis in axes or range(len(new)) if new[axis] == len(index)]
    if not fitting:
        cause = f"is to be {list(new)}, and no axis that changes has the {len(index)} entries taken"
        raise EditError(cause, tensor=key)
    for axis in fitting if axes else fitting[-1:]:
        if index.min() < NEW or index.max() >= old[axis]:
            cause = f"has positions 0 to {old[axis] - 1} on axis {axis} to take (or -1, for a new one)"
            raise EditError(cause, tensor=key)
        axes[axis] = AxisLayout.of(old[axis], index, listed=True)
    return {axis: layout for axis, layout in axes.items() if layout.changed}


def inputs_named(network: Network, name: str) -> list[Value]:
    """The placeholders that a signature's key, or a node's name, stands for."""
    names = [signature.inputs[name] for signature in network.signatures.values() if name in signature.inputs]
    values = (network.graph.value(item) for item in names or [name])
    return list(dict.fromkeys(value for value in values if value and value.node.op.startswith("Placeholder")))


def input_shape(name: str, value: Value, given: list[int | None]) -> PartialShape:
    old = (None,) * len(given) if value.stated is None else value.stated
    if len(old) != len(given):
        cause = f"is an input with {len(old)} axes, so it needs {len(old)} sizes, not {len(given)}"
        raise EditError(cause, file=value.node.graph.file, tensor=name)
    if len(given) > limits.RANK or not all(size in (None, KEEP) or 0 < (size or 0) < 1 << 31 for size in given):
        cause = "is an input, so each of its sizes must be ? for any size, or a positive 32-bit number"
        raise EditError(cause, file=value.node.graph.file, tensor=name)
    return tuple(before if size == KEEP else size for before, size in zip(old, given, strict=True))


def _keys(draft: Draft, name: str) -> list[str]:
    """The keys that a name or a glob stands for. None of them, if it is an input's name."""
    try:
        return [draft.old.resolve(name)]
    except NotFoundError as error:
        if any(mark in name for mark in "*?["):
            keys = draft.old.select([name])
            return [key for key in keys if draft.old.binding(key).owner not in keys]  # slots follow by themselves
        network = None
        with suppress(UnsupportedError):  # a Keras file need not hold its model's graph
            network = None if draft.no_graph else draft.old.network
        if network is None and draft.old.source is None and (hint := application_hint(draft.old)):
            cause = f"{error.cause}. It has no graph, so it has no inputs to resize.\n{hint}"
            raise NotFoundError(cause, file=error.file, tensor=name) from None
        if network is None:
            raise
        if inputs_named(network, name):
            return []
        inputs = [key for signature in network.signatures.values() for key in signature.inputs]
        inputs = inputs or [node.name for node in network.graph.nodes.values() if node.op == "Placeholder"]
        if not inputs:
            raise
        cause = f"{error.cause}. The model's inputs are {_names.quoted(dict.fromkeys(inputs))}"
        raise NotFoundError(cause, file=error.file, tensor=name) from None


def read_request(
    draft: Draft, shapes: Mapping[str, Sizes], take: Sequence[int] | None, constants: Mapping[str, object]
) -> Request:
    request, asked = Request(constants=constants), dict[str, Shape]()
    for name, given in shapes.items():
        keys = _keys(draft, name)
        if not keys:
            request.inputs[name] = _numbers(name, given)
        for key in (draft.copies.get(key, key) for key in keys):
            data, sizes = draft.old.data[key], _numbers(key, given)
            shape = _new_shape(key, data, sizes)
            if asked.setdefault(key, shape) != shape:
                raise EditError(f"is given two shapes, {list(asked[key])} and {list(shape)}", tensor=key)
            if axes := _axes(key, data.shape, shape, take):
                request.tensors[key] = axes
                request.unsized[key] = {axis for axis, size in enumerate(sizes) if size in (None, KEEP)}
            else:
                draft.note(key, f"already has shape {list(data.shape)}")
    if take is not None and not asked:
        raise EditError("--take reorders a variable's entries, and no variable is being resized", file=draft.old.origin)
    return request
