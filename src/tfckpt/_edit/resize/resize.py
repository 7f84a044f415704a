"""`resize`: new shapes for some tensors, and for all that is tied to them."""

from __future__ import annotations

import math
from collections.abc import Container, Mapping, Sequence

from tfckpt._collector import collector_paused
from tfckpt._edit.draft import Draft
from tfckpt._edit.resize.by_graph import by_graph, resize_frozen
from tfckpt._edit.resize.by_roles import TensorPlan, by_roles
from tfckpt._edit.resize.colours import NewValues
from tfckpt._edit.resize.outcome import notes_on
from tfckpt._edit.resize.request import read_request
from tfckpt._edit.resize.tensors import Mean, Normal, Resized, Uniform, initial_value
from tfckpt._graph.ops.symbols import replaced
from tfckpt._lazy import np
from tfckpt._model.checkpoint import Checkpoint
from tfckpt._model.files.read import Source
from tfckpt._storage.tensors.data import Data
from tfckpt._storage.tensors.partitioned import Part, Partitioned, partition
from tfckpt._storage.tensors.regions import Shape
from tfckpt.errors import EditError

_FILLS = ("mean", "normal")


def _parse_fill(fill: str | float) -> str | float:
    try:
        return fill if fill in _FILLS else float(0 if fill == "zeros" else fill)
    except (TypeError, ValueError, OverflowError):
        raise EditError(f"the fill must be zeros, mean, normal or a number, not {fill!r}") from None


class _TensorResizer:
    """Makes each planned tensor, one axis at a time."""

    def __init__(
        self, draft: Draft, plans: Mapping[str, TensorPlan], fill: str | float, recoloured: Mapping[str, NewValues]
    ) -> None:
        self.draft, self.plans, self.fill, self.recoloured = draft, plans, fill, recoloured
        self._stages: dict[tuple[str, int], Data] = {}
        #: For each key, the axes whose new entries are zero.
        self.zeroed: dict[str, set[int]] = {}

    def _choice(self, key: str, axis: int) -> str | float:
        plan, shape = self.plans[key], self.draft.old.data[key].shape
        own = initial_value(key, self.draft.old.binding(key), len(shape), plan.variable)
        if own is not None and (plan.reason or self.fill == 0):
            return own
        # The next layer's weights from the new units start at zero, so that the model computes what it did.
        depthwise = len(shape) == 4 and axis == 2 and "depthwise" in f"{key} {plan.variable}".lower()
        takes_data = axis in plan.inputs if plan.inputs else axis < len(shape) - 1 and not depthwise
        return 0.0 if (plan.reason and takes_data) or axis in plan.recurrent else self.fill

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
        if choice == 0:
            self.zeroed.setdefault(key, set()).add(axis)
        if isinstance(choice, str):
            return Mean(data, shape, axis) if choice == "mean" else Normal(self.draft.old.data[key], shape, key), choice
        return Uniform(data, shape, choice), f"{choice:g}"

    def build_all(self, named: Container[str]) -> None:
        """The named tensors come first in the report. An average must be made after its variable."""
        draft = self.draft
        rank = {key: (draft.old.binding(key).owner is not None, key not in named, key) for key in self.plans}
        for key in sorted(rank.keys() - draft.copies.keys(), key=rank.__getitem__):
            self._build(key)
        for copy, key in draft.copies.items():
            if key in self.plans:
                draft.data[copy] = draft.data[key]
                detail = f"{list(draft.old.data[copy].shape)} -> {list(draft.data[key].shape)}"
                draft.record("resize", copy, detail, f"a copy of {key}")

    def _build(self, key: str) -> None:
        plan = self.plans[key]
        data = old = self.draft.old.data[key]
        if plan.table:
            pieces, table_axis = plan.table
            data = _joined(key, [self.draft.old.data[piece] for piece in pieces], table_axis)
        words = []
        if key in self.recoloured:
            data, how = self.recoloured[key]
            words.append(how)
        for axis, layout in sorted(plan.axes.items()) if plan.table or data.shape == old.shape else ():
            shape = replaced(data.shape, axis, layout.new)
            filling, how = self._filling(key, data, axis, shape) if layout.grows else (Uniform(data, shape, 0), "")
            data = self._stages[key, axis] = Resized(data, axis, layout, filling)
            if how:
                words.append(f"new entries {how}")
            if layout.index is not None and layout.old > 1:
                words.append("entries moved")
        self.draft.data[key] = partition(key, data, plan.pieces) if plan.pieces else data
        detail = ", ".join([f"{list(old.shape)} -> {list(data.shape)}", *dict.fromkeys(words)])
        self.draft.record("resize", key, detail, plan.reason)


def _joined(key: str, pieces: Sequence[Data], axis: int) -> Data:
    parts, start = [], 0
    for piece in pieces:
        extents = tuple((start if number == axis else 0, size) for number, size in enumerate(piece.shape))
        parts.append(Part(extents, piece))
        start += piece.shape[axis]
    return Partitioned(key, pieces[0].dtype, replaced(pieces[0].shape, axis, start), parts)


def _holds(data: Data, value: str | float) -> bool:
    if isinstance(value, str) or data.dtype.kind == "string" or not math.isfinite(value):
        return False
    with np.errstate(invalid="ignore"):
        return bool(np.array(value).astype(data.dtype.numpy) == value)


@collector_paused()
def resize(
    source: Source,
    shapes: Mapping[str, Sequence[int | None] | int],
    fill: str | float = "zeros",
    *,
    take: Sequence[int] | None = None,
    const: Mapping[str, object] | None = None,
    no_graph: bool = False,
) -> Checkpoint:
    """Grow or shrink axes, keeping the overlap. A size of -1 or None keeps that axis, and a name may be a glob.

    With a graph, everything tied to a resized axis follows, in the checkpoint and in the graph; where the
    axis cannot be followed, `EditError` names the node. Without one, a layer's bias, slots and averages follow.
    A name may also be that of an input of the model. There, None stands for any size.

    `fill` is `zeros`, `mean`, `normal` or a number. `take` lists the old position of each new entry (-1
    for a fresh one). `const` gives new values to Const nodes. `no_graph` leaves the graph behind.
    """
    draft, choice = Draft(source, no_graph), _parse_fill(fill)
    request = read_request(draft, shapes, take, const or {})
    if request.inputs and draft.old.format == "frozen_graph":
        return resize_frozen(draft, request)
    traced = by_graph(draft, request) if request.tensors or request.inputs else None
    if traced is None and (const or request.inputs):
        what = "an input's shape is part of a graph" if request.inputs else "--const changes a graph"
        raise EditError(f"{what}, and no graph is being resized", file=draft.old.origin)
    plans, tracing = traced or (by_roles(draft, request.tensors), None)
    later, draft.changes = draft.changes, []
    recoloured = tracing.recoloured if tracing else {}
    plans = {key: TensorPlan({}, "follows the colours") for key in recoloured} | plans
    builder = _TensorResizer(draft, plans, choice, recoloured)
    builder.build_all(named=request.tensors)
    draft.changes += later
    if tracing:
        draft.changes += notes_on(tracing, plans, builder.zeroed)
    return draft.finish()
