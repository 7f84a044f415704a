"""Which tensors follow a resize where there is no graph: those whose roles and names say so."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from tfckpt import _names
from tfckpt._analysis.weight_names import bias_names
from tfckpt._edit.draft import Draft
from tfckpt._edit.model_layers import layers_of
from tfckpt._edit.resize.axes.layout import AxisLayout, balanced, joined
from tfckpt._edit.resize.request import Axes
from tfckpt._graph.graph import Node
from tfckpt._model.checkpoint import Contents
from tfckpt._readers.tensorflow.object_graph import VALUE_SUFFIX
from tfckpt._storage.tensors.partitioned import Extents, Partitioned
from tfckpt._storage.tensors.regions import Shape
from tfckpt.errors import EditError

_OUTPUTS_FIRST = re.compile(r"transpose|deconv|depthwise", re.IGNORECASE)
_RECURRENT = ("kernel", "recurrent_kernel", "bias")


class TensorPlan(NamedTuple):
    """What becomes of one tensor."""

    axes: Axes
    #: Empty for a tensor that the user named.
    reason: str = ""
    pieces: Sequence[Extents] = ()
    variable: Node | None = None
    #: The axes along which the graph feeds it data. Empty where that is not known.
    inputs: frozenset[int] = frozenset()
    #: The axes along which it takes its own layer's result again, as a recurrent kernel does.
    recurrent: frozenset[int] = frozenset()
    #: For a piece of a table: the keys of all the pieces, and the axis. `axes` then has positions in the whole table.
    table: tuple[tuple[str, ...], int] | None = None


def by_roles(draft: Draft, wanted: Mapping[str, Axes]) -> dict[str, TensorPlan]:
    owners = {key: binding.owner for key in wanted if (binding := draft.old.binding(key)).owner}
    plans = {owner: TensorPlan(wanted[key], f"{key} is its slot or average") for key, owner in owners.items()}
    plans |= {key: TensorPlan(axes) for key, axes in wanted.items()}
    for key, plan in list(plans.items()):
        for tied, axes in _tied_in_layer(draft.old, key, plan.axes).items():
            own = plans.get(tied, TensorPlan({}, f"looks tied to {key}, in the same layer"))
            # What the user asked of a tensor stands. Only the way its entries are laid out may come from its layer.
            agreed = {axis: new for axis, new in axes.items() if _agrees(own, axis, new)}
            plans[tied] = own._replace(axes=own.axes | agreed)
    plans |= slot_plans(draft, plans)
    for key in wanted:
        _point_out_siblings(draft, key, plans)
    return {key: plan._replace(pieces=_rebalanced(draft, key, plan)) for key, plan in plans.items()}


def _agrees(plan: TensorPlan, axis: int, layout: AxisLayout) -> bool:
    asked = plan.axes.get(axis)
    return bool(plan.reason) if asked is None else asked.index is None and asked.new == layout.new


def slot_plans(draft: Draft, plans: Mapping[str, TensorPlan]) -> dict[str, TensorPlan]:
    """For the slots and averages of these tensors, unless they have a plan already."""
    old, found = draft.old, {}
    for key, reason in draft.followers(plans).items():
        owner = old.binding(key).owner or ""
        kept = axes_in_slot(old, key, owner)
        if kept is None:
            draft.note(key, f"is a {reason} but has another shape, so it is left as it is")
            continue
        axes = plans[owner].axes
        table = plans[owner].table
        table = table and (tuple(key.replace(owner, piece, 1) for piece in table[0]), table[1])
        found[key] = TensorPlan({own: axes[axis] for own, axis in enumerate(kept) if axis in axes}, reason, table=table)
    if old.format in ("keras_h5", "keras_zip"):
        _refuse_unowned(old, {**plans, **found})
    return {key: plan for key, plan in found.items() if plan.axes}


def axes_in_slot(old: Contents, key: str, owner: str) -> list[int] | None:
    """Adafactor keeps statistics of a matrix's rows and then of its columns, which each lack one axis."""
    shape, full = old.data[key].shape, old.data[owner].shape
    every = list(range(len(full)))
    fitting = [axes for axes in (every, every[:-1], every[:-2] + every[-1:]) if shape == tuple(full[n] for n in axes)]
    if len(fitting) < 2 or len(full) < 2:
        return fitting[0] if fitting else None
    twins = [other for other in old.data if old.binding(other).owner == owner and old.data[other].shape == shape]
    is_columns = "/c/" in key if any("/c/" in twin for twin in twins) else key != min(twins, key=_names.natural)
    return fitting[is_columns]


def _refuse_unowned(old: Contents, plans: Collection[str]) -> None:
    """Keras would fail to load a slot that was left behind."""
    state = {key: old.binding(key).owner for key in old.data if old.binding(key).role == "optimizer"}
    unowned = {old.data[key].shape for key, owner in state.items() if owner is None and key not in plans}
    for key in plans:
        if key not in state and key not in state.values() and old.data[key].size > 1 and old.data[key].shape in unowned:
            cause = "may have optimizer slots, but the file does not show which; run `tfckpt strip` first"
            raise EditError(cause, file=old.origin, tensor=key)


def _layer_of(old: Contents, key: str) -> str:
    """The scope of the variable's own name, or else of its key."""
    own = old.binding(key).variable or ""
    return (own if "/" in own else key.removesuffix(VALUE_SUFFIX)).rpartition("/")[0]


def _point_out_siblings(draft: Draft, key: str, plans: Mapping[str, TensorPlan]) -> None:
    old, others = draft.old, []
    sizes, home = {layout.old for layout in plans[key].axes.values()} - {1}, _layer_of(old, key)
    for other, data in old.data.items():
        if other in plans or sizes.isdisjoint(data.shape) or old.binding(other).role != "weight":
            continue
        if f"{_layer_of(old, other)}/".startswith(f"{home}/"):
            draft.note(other, f"{list(data.shape)} looks tied to {key}; name it too if it is")
        else:
            others.append(other)
    if others:
        draft.note(key, f"no graph says what else is tied to it; the same size is in {_names.quoted(others)}")


def _rebalanced(draft: Draft, key: str, plan: TensorPlan) -> list[Extents]:
    """As many partitions as before. TF2 cuts tensors only to fit shards, so those are joined."""
    data = draft.old.data[key]
    if not isinstance(data, Partitioned) or key.endswith(VALUE_SUFFIX):
        return []
    pieces = [list(part.extents) for part in data.parts]
    for axis, layout in plan.axes.items():
        spans = sorted({region[axis] for region in data.regions})
        if sum(stop - start for start, stop in spans) != layout.old or layout.new < len(spans):
            return []
        sizes = balanced(layout.new, len(spans))
        for piece, region in zip(pieces, data.regions, strict=True):
            number = spans.index(region[axis])
            piece[axis] = (sum(sizes[:number]), sizes[number]) if piece[axis][1] >= 0 else piece[axis]
        if len(spans) > 1 and not plan.reason:
            draft.note(key, "keeps its rows in order; an embedding_lookup by the mod strategy would need the graph")
    return [tuple(piece) for piece in pieces]


def _tied_by_letters(contents: Contents, key: str, axes: Mapping[int, AxisLayout]) -> dict[str, dict[int, AxisLayout]]:
    """Where kernels are not laid out as TensorFlow's, the model's graph says which axis a bias goes with."""
    for layer in layers_of(contents):
        kernel, bias = layer.part("kernel"), layer.part("bias")
        if kernel and bias and kernel.key == key and bias.key in contents.data:
            axis = kernel.axes.find("O" if "O" in kernel.axes else "I")  # a depthwise kernel has no other channels
            if axis in axes and contents.data[bias.key].shape == (axes[axis].old,):
                return {bias.key: {0: axes[axis]}}
    return {}


def _tied_in_layer(contents: Contents, key: str, axes: Mapping[int, AxisLayout]) -> dict[str, dict[int, AxisLayout]]:
    """The new axes of the layer's tensors that follow this one. In a recurrent layer, its own are among them."""
    if contents.source and contents.source.has_own_layout:
        return _tied_by_letters(contents, key, axes)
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
