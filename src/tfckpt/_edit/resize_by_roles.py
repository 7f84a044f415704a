"""Which tensors follow a resize where there is no graph: those whose roles and names say so."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

from tfckpt import _names
from tfckpt._analysis.axes.layout import Layout, balanced
from tfckpt._edit.draft import Draft
from tfckpt._frontends.object_graph import VALUE_SUFFIX
from tfckpt._ir.graph import Node
from tfckpt._tensors.partitioned import Extents, Partitioned

#: The axes of a tensor that change.
Axes: TypeAlias = dict[int, Layout]


class Plan(NamedTuple):
    """What becomes of one tensor."""

    axes: Axes
    #: Empty for a tensor that the user named.
    reason: str = ""
    pieces: Sequence[Extents] = ()
    variable: Node | None = None


def by_roles(draft: Draft, wanted: Mapping[str, Axes]) -> dict[str, Plan]:
    data = draft.old.data
    owners = {key: binding.owner for key in wanted if (binding := draft.old.binding(key)).owner}
    plans = {owner: Plan(wanted[key], f"{key} is its slot or average") for key, owner in owners.items()}
    plans |= {key: Plan(axes) for key, axes in wanted.items()}
    for key, reason in draft.followers(plans).items():
        owner = draft.old.binding(key).owner or ""
        if data[key].shape == data[owner].shape:
            plans[key] = Plan(plans[owner].axes, reason)
        else:
            draft.note(key, f"is a {reason} but has another shape, so it is left as it is")
    for key in wanted:
        _point_out_siblings(draft, key, plans)
    return {key: plan._replace(pieces=_rebalanced(draft, key, plan)) for key, plan in plans.items()}


def _point_out_siblings(draft: Draft, key: str, plans: Mapping[str, Plan]) -> None:
    def scopes(name: str) -> set[str]:
        own = draft.old.binding(name).variable
        return (
            {own.rpartition("/")[0]} - {""}
            if own and "/" in own
            else {name.removesuffix(VALUE_SUFFIX).rpartition("/")[0]}
        )

    sizes, home = {layout.old for layout in plans[key].axes.values()} - {1}, scopes(key)
    alike = [
        k
        for k, d in draft.old.data.items()
        if k not in plans and sizes & set(d.shape) and draft.old.binding(k).role == "weight"
    ]
    near = [k for k in alike if any(s == h or (h and s.startswith(h + "/")) for s in scopes(k) for h in home)]
    for sibling in near:
        draft.note(sibling, f"{list(draft.old.data[sibling].shape)} looks tied to {key}; name it too if it is")
    if others := [k for k in alike if k not in near]:
        draft.note(key, f"no graph says what else is tied to it; the same size is in {_names.quoted(others)}")


def _rebalanced(draft: Draft, key: str, plan: Plan) -> list[Extents]:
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
