"""The `resize` that `match` proposes. Keeping the leading entries is wrong where an axis has groups or pieces."""

from __future__ import annotations

import math
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from tfckpt._edit.pairing.items import Item
from tfckpt._edit.resize.axes.relations import Factored
from tfckpt._edit.resize.axes.solver import BlockedError
from tfckpt._edit.resize.axes.tracer import trace_network
from tfckpt._edit.resize.axes.variables import Variables
from tfckpt._edit.resize.constants import constants_behind, option_for
from tfckpt._edit.resize.patch.graph_def import full_name
from tfckpt._edit.resize.resize import resize
from tfckpt._graph.graph import Node
from tfckpt._graph.network import Network
from tfckpt._lazy import Array
from tfckpt._model.checkpoint import Checkpoint, Contents
from tfckpt.errors import Error

#: Each try gets past one more node that holds a size in a constant.
_MOST_TRIES = 16
_MOST_HINTS = 3
_LEADING = "resize keeps the leading values along each axis and fills the rest with zeros; see its --fill"


class ResizeAdvice(NamedTuple):
    options: Sequence[str] = ()
    #: Whether the checkpoint's own graph must be traced.
    with_graph: bool = False
    note: str = _LEADING


def advise(
    ours: Contents, model: Contents, shapes: Mapping[str, Sequence[int]], names: Mapping[str, str]
) -> ResizeAdvice:
    """`shapes` are the model's, by the checkpoint's keys. `names` has the model's key for each of the checkpoint's."""
    try:
        network = model.network
    except Error:
        network = None
    advice = _by_own_graph(ours, network, shapes, names) if ours.source and ours.source.follows_edits else None
    return advice or (network and _by_models_groups(ours, model, network, shapes, names)) or ResizeAdvice()


def _by_own_graph(
    ours: Contents, model: Network | None, shapes: Mapping[str, Sequence[int]], names: Mapping[str, str]
) -> ResizeAdvice | None:
    """Try the resize. Where a constant stands in its way, the model's graph may have the new values."""
    const: dict[Node, Array] = {}
    for _ in range(_MOST_TRIES):
        try:
            result = resize(Checkpoint(ours), shapes, const={full_name(node): new for node, new in const.items()})
        except Error as error:
            blocked = error.__cause__
            news = _models_constants(blocked.pin.node, model) if isinstance(blocked, BlockedError) and model else {}
            if news.keys() <= const.keys():
                return None
            const |= news
            continue
        resized = [change for change in result.changes if change.kind == "resize"]
        if not any("entries moved" in change.detail for change in resized):
            return ResizeAdvice()
        if any(change.name in names and change.name not in shapes for change in resized):
            return None  # the model has that tensor in its old shape
        options = [word for pair in const.items() for word in ("--const", option_for(*pair))]
        note = "resize follows the checkpoint's graph, to keep each entry in its group; new entries are zeros"
        return ResizeAdvice(options, True, note)
    return None


def _models_constants(blocked: Node, model: Network) -> dict[Node, Array]:
    """The model's twins of the constants behind a node, where they hold other sizes."""
    found = {}
    for node, old in constants_behind(blocked).items():
        twin = None if node.graph.name else model.graph.value(node.name)
        new = twin.constant() if twin else None
        if twin and new is not None and old.dtype.kind == "i" and new.shape == old.shape and (new != old).any():
            found[twin.node] = new
    return found


def _by_models_groups(
    ours: Contents, model: Contents, network: Network, shapes: Mapping[str, Sequence[int]], names: Mapping[str, str]
) -> ResizeAdvice | None:
    """The model's graph shows that it cuts an axis into groups, but not how many the checkpoint had. Assume as many."""
    changes = {
        (names[key], axis): (old, new)
        for key, shape in shapes.items()
        for axis, (old, new) in enumerate(zip(ours.data[key].shape, shape, strict=True))
        if old != new
    }
    if len(set(changes.values())) != 1:  # one --take serves all the tensors
        return None
    (old, new), objects = next(iter(changes.values())), model.objects if network.traced else None
    try:
        trace = trace_network(network, objects.keys if objects else {})
        axes = Variables(network, trace, {}).axes
    except Error:
        return None
    roots = {axes[key][axis].root for key, axis in changes if axis < len(axes.get(key, ()))}
    for relation in trace.relations:
        if isinstance(relation, Factored) and roots == {relation.total.root}:
            groups = math.prod(part.size or 0 for part in relation.parts[:-1])
            if groups > 1 and old % groups == 0:
                note = (
                    f"the model cuts the resized axis into {groups} groups at {relation.node.name!r}; --take keeps "
                    "each entry in its group, which is right if the checkpoint had as many"
                )
                return ResizeAdvice([f"--take={_in_groups(groups, old // groups, new // groups)}"], False, note)
    return None


def _in_groups(groups: int, old: int, new: int) -> str:
    kept = min(old, new)
    return ",".join(f"{start}-{start + kept - 1}{',-1' * (new - kept)}" for start in range(0, groups * old, old))


def _scopes(items: Iterable[Item]) -> dict[object, list[str]]:
    """The scopes of the weights, by their names without the numbers, and by their weights' names and ranks."""
    members: dict[str, set[tuple[str, int]]] = {}
    for item in (item for item in items if item.binding.role == "weight"):
        scope, _, leaf = item.key.rpartition("/")
        members.setdefault(scope, set()).add((leaf, len(item.shape or ())))
    alike: dict[object, list[str]] = {}
    for scope, own in members.items():
        alike.setdefault((re.sub(r"\d+", "0", scope), frozenset(own)), []).append(scope)
    return alike


def resized_scopes(unused: Iterable[Item], unfilled: Iterable[Item], path: str) -> list[str]:
    """A scope that has its size in its name, such as `vocab_70`, changes its name and its shapes at once.

    Gives notes alone, since with another name and another shape nothing shows that two layers are the same.
    """
    theirs, notes = _scopes(unfilled), []
    for likeness, scopes in _scopes(unused).items():
        if len(scopes) == len(theirs.get(likeness, ())) == 1 and scopes != theirs[likeness]:
            (old,), (new,) = scopes, theirs[likeness]
            command = shlex.join(["tfckpt", "rename", path, f"^{re.escape(old)}/", new.replace("\\", r"\\") + "/"])
            notes.append(f"{new!r} may be {old!r} at another size. If so, run `{command} -o OUT`, and match OUT")
    return notes[:_MOST_HINTS]
