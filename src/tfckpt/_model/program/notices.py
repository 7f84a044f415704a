"""What a user should know about a graph as it was saved: its training mode, and moving averages that go unused."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Sequence

from tfckpt import _names
from tfckpt._analysis.parts import type_of
from tfckpt._analysis.roles.by_name import bind_by_name
from tfckpt._analysis.training_mode import TrainingMode
from tfckpt._graph.graph import Node, Value
from tfckpt._graph.ops import Trait, has
from tfckpt._lazy import Array, np
from tfckpt._model.program.names import Target
from tfckpt._model.program.program import Program, by_name
from tfckpt.errors import Error

_AVERAGE_NAME = re.compile(r"(?i)average|ema|shadow")
_FLAG = "--inference, the default of run, export and freeze,"


def first_of(nodes: Iterable[Node]) -> str:
    return _names.quoted((node.name for node in by_name(nodes)), 1)


def stored_values(program: Program, variables: Iterable[Value]) -> dict[Value, Array]:
    """The values of those that are variables in the checkpoint."""
    arrays = {}
    for value in variables:
        if value.node in program.state.stored:
            try:
                arrays[value] = program.state.data(value.node).load()
            except Error:  # whatever needs the value will say so
                continue
    return arrays


def _results(targets: Sequence[Target]) -> list[Value]:
    return [target for target in targets if isinstance(target, Value) and not has(target.node, Trait.VARIABLE)]


def training_notices(
    program: Program, mode: TrainingMode, targets: Sequence[Target], fed: Collection[Value]
) -> list[str]:
    """Sentences about computing the targets from the fed values, with nothing switched off."""
    if not mode.is_possible:
        return []
    # A switch or a rate may be a variable. Whoever feeds one has chosen, and whoever must feed one is yet to.
    origins = [*mode.switches, *(v for found in mode.dropouts for v in mode.decisions.origins(found.mask.share))]
    stored = stored_values(program, (value for value in origins if type_of(value)[1] == ()))
    unset = [value for value in mode.settings if value not in fed and has(value.node, Trait.PLACEHOLDER)]
    chosen = {value: np.array(off) for value, off in mode.settings.items() if value in fed or value in unset}
    on = mode.in_effect(_results(targets), {**stored, **dict.fromkeys(fed), **chosen}, defaults=True)
    notes, parts = [], []
    if random := [node for node, rate in on.dropouts.items() if rate is not None]:
        parts.append(f"dropout is on at {first_of(random)}")
    if curable := [found.value.node for found in on.batch_norms if found.averages]:
        parts.append(f"batch norm uses each batch's own statistics at {first_of(curable)}")
    if parts:
        notes.append(f"the model is in training mode: {', and '.join(parts)}. {_FLAG} switches that off")
    if on.unremovable:
        notes.append(f"{first_of(on.unremovable)} adds noise that cannot be switched off, so pass --no-inference")
    if bare := [found.value.node for found in on.batch_norms if not found.averages]:
        cause = f"batch norm at {first_of(bare)} has no moving statistics"
        notes.append(f"{cause}, so each result depends on the rest of its batch")
    if unset:
        names = _names.quoted(value.short_name for value in unset)
        notes.append(f"the model takes {names} only to switch training on and off. {_FLAG} sets that for you")
    return notes


def unused_averages(program: Program, targets: Sequence[Target], nodes: set[Node]) -> list[str]:
    """`nodes` are what the targets need."""
    results, contents = _results(targets), program.contents
    # Whoever asks for a single number, such as the loss, is following the training and wants the raw weights.
    if len(results) < len(targets) or any(value.shape == () for value in results):
        return []
    suspects = [key for key in contents.data if _AVERAGE_NAME.search(key)]
    used = {saved.key for node, saved in program.state.stored.items() if node in nodes} if suspects else set()
    # The name alone is much quicker than the role that the graph gives a key, and is mostly enough.
    finders = (lambda key: bind_by_name(key, contents.data), contents.binding)
    bindings = ((key, find(key)) for find in finders for key in suspects if key not in used)
    unused = next((key for key, binding in bindings if binding.role == "average" and binding.owner in used), None)
    if unused is None:
        return []
    cause = f"the checkpoint has moving averages of the weights, such as {unused!r}, which these outputs do not use"
    return [f"{cause}. They often do better: `tfckpt strip --use-averages` swaps them in"]
