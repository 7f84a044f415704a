"""Following the transpositions and reshapes that lead from a stored tensor to PyTorch's."""

from __future__ import annotations

import math

from tfckpt._graph.shapes import inverse
from tfckpt._storage.tensors.constants import Constant
from tfckpt._storage.tensors.data import Converted, Cropped, Data, Reshaped
from tfckpt._storage.tensors.partitioned import Extents, Partitioned
from tfckpt._storage.tensors.transposed import Grouped, Transposed

_STEPS = (Transposed, Reshaped, Grouped, Converted)


def _steps_to(data: Data, stored: Data) -> tuple[list[Data], Data]:
    """The steps that gave the data, the last one first, and what they started from."""
    steps: list[Data] = []
    while data is not stored and isinstance(data, _STEPS):
        steps.append(data)
        data = data.source
    return steps, data


def undone(values: Data, data: Data, stored: Data) -> Data:
    """`values` have the layout of `data`. This gives them that of the stored tensor, or of the part that `data` has."""
    for step in _steps_to(data, stored)[0]:
        if isinstance(step, Transposed):
            values = Transposed(values, inverse(step.order))
        elif isinstance(step, (Reshaped, Grouped)):
            values = Reshaped(values, step.source.shape)
    return values


def extents_of(data: Data, stored: Data) -> Extents | None:
    """The part of the stored tensor that the data is made from. None if it is made from something else."""
    start = _steps_to(data, stored)[1]
    if isinstance(start, Cropped) and start.source is stored:
        return tuple((first, stop - first) for first, stop in start.region)
    for part in stored.parts if isinstance(stored, Partitioned) else ():
        if part.data is start:
            return part.extents
    # A frozen graph's node has its own `Data` for the same bytes.
    is_whole = start is stored or (isinstance(start, Constant) and start.shape == stored.shape)
    return tuple((0, size) for size in stored.shape) if is_whole else None


def _stride(data: Data, axis: int) -> int:
    return math.prod(data.shape[axis + 1 :])


def _stored_position(position: int, steps: list[Data]) -> int:
    """Both positions count the elements in C order."""
    for step in steps:
        if isinstance(step, Transposed):
            index = [position // _stride(step, axis) % size for axis, size in enumerate(step.shape)]
            position = sum(at * _stride(step.source, axis) for at, axis in zip(index, step.order, strict=True))
    return position


def in_same_order(one: Data, other: Data, stored: Data) -> bool:
    """Whether two rearrangements of a stored tensor have its elements in one order. No values are read."""
    if one.size != other.size:
        return False
    chains = [_steps_to(data, stored)[0] for data in (one, other)]
    # A transposition is settled by where one step along each of its axes leads.
    probes = {_stride(step, axis) for steps in chains for step in steps for axis in range(len(step.shape))}
    return all(_stored_position(at, chains[0]) == _stored_position(at, chains[1]) for at in probes if 0 < at < one.size)
