"""`resize`: new shapes for some tensors, and for all that is tied to them."""

from __future__ import annotations

import math
import operator
from collections.abc import Mapping, Sequence

from tfckpt._analysis.axes.layout import NEW, Layout
from tfckpt._checkpoint import Checkpoint
from tfckpt._edit.draft import Draft
from tfckpt._edit.initial import initial_value
from tfckpt._edit.resize_by_graph import by_graph
from tfckpt._edit.resize_by_roles import Axes, Plan, by_roles
from tfckpt._edit.resized import Mean, Normal, Resized, Uniform, resized_shape
from tfckpt._formats.read import Source
from tfckpt._io import limits
from tfckpt._lazy import np
from tfckpt._tensors.data import Data
from tfckpt._tensors.partitioned import partition
from tfckpt._tensors.regions import Shape
from tfckpt.errors import EditError

_FILLS = ("mean", "normal")


def _parse_fill(fill: str | float) -> str | float:
    try:
        return fill if fill in _FILLS else 0.0 if fill == "zeros" else float(fill)
    except (TypeError, ValueError, OverflowError):
        raise EditError(f"the fill must be zeros, mean, normal or a number, not {fill!r}") from None


def _new_shape(key: str, data: Data, given: Sequence[int | None] | int) -> Shape:
    try:
        sizes = [-1 if size is None else operator.index(size) for size in np.array(given, object, ndmin=1)]
    except TypeError:
        raise EditError(f"needs whole numbers for its shape, not {given!r}", tensor=key) from None
    if len(sizes) != len(data.shape):
        raise EditError(
            f"has shape {list(data.shape)}, so it needs {len(data.shape)} sizes, not {len(sizes)}", tensor=key
        )
    if data.dtype.kind == "opaque" or any(
        size < -1 or (size == 0 and old) for size, old in zip(sizes, data.shape, strict=True)
    ):
        raise EditError(f"is {data.dtype.name} {list(data.shape)}, and cannot become {sizes}", tensor=key)
    shape = tuple(old if size == -1 else size for size, old in zip(sizes, data.shape, strict=True))
    if math.prod(max(size, 1) for size in shape) * max(data.dtype.itemsize, 1) > limits.TENSOR_BYTES:
        raise EditError(f"would be too large; a tensor's limit is {limits.TENSOR_BYTES:,} bytes", tensor=key)
    return shape


def _axes(key: str, old: Shape, new: Shape, take: Sequence[int] | None) -> Axes:
    axes = {axis: Layout(a, b) for axis, (a, b) in enumerate(zip(old, new, strict=True)) if a != b}
    if take is None:
        return axes
    try:
        index = np.array([operator.index(position) for position in take], np.int64)
    except (TypeError, OverflowError):
        raise EditError("needs positions to take that are whole numbers within its shape", tensor=key) from None
    fitting = [axis for axis in axes or range(len(new)) if new[axis] == len(index)]
    if not fitting:
        raise EditError(
            f"is to be {list(new)}, and no axis that changes has the {len(index)} entries taken", tensor=key
        )
    for axis in fitting if axes else fitting[-1:]:
        if index.min() < NEW or index.max() >= old[axis]:
            raise EditError(
                f"has positions 0 to {old[axis] - 1} on axis {axis} to take (or -1, for a new one)", tensor=key
            )
        axes[axis] = Layout.of(old[axis], index)
    return {axis: layout for axis, layout in axes.items() if layout.changed}


class _Builder:
    """Makes each planned tensor, one axis at a time."""

    def __init__(self, draft: Draft, plans: Mapping[str, Plan], fill: str | float) -> None:
        self.draft, self.plans, self.fill = draft, plans, fill
        self._stages: dict[tuple[str, int], Data] = {}

    def _choice(self, key: str, axis: int) -> str | float:
        plan, shape = self.plans[key], self.draft.old.data[key].shape
        own = initial_value(key, self.draft.old.binding(key), len(shape), plan.variable)
        if own is not None and (plan.reason or self.fill == 0):
            return own
        # The next layer's weights from the new units start at zero, so that the model computes what it did.
        depthwise = len(shape) == 4 and axis == 2 and "depthwise" in key.lower()
        return 0.0 if plan.reason and axis < len(shape) - 1 and not depthwise else self.fill

    def _filling(self, key: str, data: Data, axis: int, shape: Shape) -> tuple[Data, str]:
        binding = self.draft.old.binding(key)
        owner = self._stages.get((binding.owner or "", axis))
        if binding.role == "average" and owner and (owner.shape, owner.dtype) == (shape, data.dtype):
            return owner, "as its variable"
        choice = self._choice(key, axis)
        inexact = data.dtype.kind == "float" or (data.dtype.kind == "complex" and choice != "normal")
        if not inexact and self.plans[key].reason and choice == self.fill:
            choice = 0.0
        if not inexact and choice != 0 and not _holds(data, choice):
            raise EditError(f"is {data.dtype.name}, which cannot be filled with {choice}", tensor=key)
        if isinstance(choice, str):
            return Mean(data, shape, axis) if choice == "mean" else Normal(self.draft.old.data[key], shape, key), choice
        return Uniform(data, shape, choice), f"{choice:g}"

    def build(self, key: str) -> None:
        plan = self.plans[key]
        data = old = self.draft.old.data[key]
        words = []
        for axis, layout in sorted(plan.axes.items()):
            shape = resized_shape(data.shape, axis, layout.new)
            filling, how = self._filling(key, data, axis, shape) if layout.grows else (Uniform(data, shape, 0), "")
            data = self._stages[key, axis] = Resized(data, axis, layout, filling)
            words += [f"new entries {how}"] * bool(how) + ["entries moved"] * (layout.index is not None)
        self.draft.data[key] = partition(key, data, plan.pieces) if plan.pieces else data
        detail = ", ".join([f"{list(old.shape)} -> {list(data.shape)}", *dict.fromkeys(words)])
        self.draft.record("resize", key, detail, plan.reason)


def _holds(data: Data, value: str | float) -> bool:
    if isinstance(value, str) or data.dtype.kind == "string" or not math.isfinite(value):
        return False
    with np.errstate(invalid="ignore"):
        return bool(np.array(value).astype(data.dtype.numpy) == value)


def resize(
    source: Source,
    shapes: Mapping[str, Sequence[int | None] | int],
    fill: str | float = "zeros",
    *,
    take: Sequence[int] | None = None,
    const: Mapping[str, object] | None = None,
    no_graph: bool = False,
) -> Checkpoint:
    """Grow or shrink axes, keeping the overlap. A size of -1 or None keeps that axis.

    With a graph, everything tied to a resized axis follows, in the checkpoint and in the graph; where the
    axis cannot be followed, `EditError` names the node. Without one, slots and averages follow.

    `fill` is `zeros`, `mean`, `normal` or a number. `take` lists the old position of each new entry (-1
    for a fresh one). `const` gives new values to Const nodes. `no_graph` leaves the graph behind.
    """
    draft, choice = Draft(source, no_graph), _parse_fill(fill)
    wanted, asked = {}, dict[str, Shape]()
    for name, given in shapes.items():
        data = draft.old.data[key := draft.old.resolve(name)]
        shape = _new_shape(key, data, given)
        if asked.setdefault(key, shape) != shape:
            raise EditError(f"is given two shapes, {list(asked[key])} and {list(shape)}", tensor=key)
        if axes := _axes(key, data.shape, shape, take):
            wanted[key] = axes
        else:
            draft.note(key, f"already has shape {list(data.shape)}")
    network = draft.network("a new shape") if wanted else None
    if const and network is None:
        raise EditError("--const changes a graph, and no graph is being resized", file=draft.old.origin)
    plans = by_graph(draft, network, wanted, const or {}) if network else by_roles(draft, wanted)
    later, draft.changes = draft.changes, []
    builder = _Builder(draft, plans, choice)
    for key in sorted(plans, key=lambda key: (draft.old.binding(key).owner is not None, key not in wanted, key)):
        builder.build(key)
    draft.changes += later
    return draft.finish()
