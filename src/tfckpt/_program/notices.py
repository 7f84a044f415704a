"""What a user should know before trusting a model's outputs: training mode, and moving averages that go unused."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence

from tfckpt import _names
from tfckpt._analysis.roles.by_name import bind_by_name
from tfckpt._analysis.training_mode import NOISE_LAYER, Training, TrainingMode, type_of
from tfckpt._ir.graph import Node, Value, needed
from tfckpt._lazy import Array, np
from tfckpt._ops import Trait, has
from tfckpt._program.names import Target
from tfckpt._program.program import Program, by_name
from tfckpt.errors import Error

_AVERAGE_NAME = re.compile(r"(?i)average|ema|shadow")
_FLAG = "--inference (inference=True)"


def _listed(nodes: Collection[Node]) -> str:
    return _names.quoted((node.name for node in by_name(nodes)), 1)


def _stored_scalars(program: Program, mode: TrainingMode) -> dict[Value, Array | None]:
    """A switch or a rate may be a variable."""
    origins = [
        *mode.switches,
        *(value for found in mode.dropouts for value in mode.decisions.origins(found.mask.share)),
    ]
    scalars: dict[Value, Array | None] = {}
    for value in origins:
        if value.node in program.state.stored and type_of(value)[1] == ():
            try:
                scalars[value] = program.state.data(value.node).load()
            except Error:  # whatever needs the value will say so
                continue
    return scalars


def _baked_in(training: Training, inference: bool) -> list[str]:
    notes, parts = [], []
    if random := [node for node, rate in training.dropouts.items() if rate is not None]:
        parts.append(f"dropout is on at {_listed(random)}")
    if curable := [found.value.node for found in training.batch_norms if found.averages]:
        parts.append(f"batch norm uses each batch's own statistics at {_listed(curable)}")
    if parts:
        advice = "--inference could not switch that off" if inference else f"For its real answers, pass {_FLAG}"
        notes.append(f"the model is in training mode: {', and '.join(parts)}. {advice}")
    if bare := [found.value.node for found in training.batch_norms if not found.averages]:
        cause = (
            f"batch norm at {_listed(bare)} is in training mode and has no moving statistics that --inference can use"
        )
        notes.append(f"{cause}, so each result depends on the rest of its batch")
    return notes


def _training(program: Program, results: list[Value], nodes: set[Node], fed: Collection[Value]) -> list[str]:
    mode = TrainingMode(program.graph, nodes)
    if not mode.is_possible and not mode.random:
        return []
    # Whoever feeds a switch or a rate has chosen, and whoever must feed one is yet to.
    chosen = [value for value in mode.switches if value in fed or has(value.node, Trait.PLACEHOLDER)]
    given = {**_stored_scalars(program, mode), **dict.fromkeys(fed), **{v: np.array(mode.switches[v]) for v in chosen}}
    training = mode.in_effect(results, given, defaults=True)
    notes = _baked_in(training, program.inference)
    # Other noise may be meant, as a VAE's is. It is mentioned to those who asked for inference, or if its name tells.
    noise = mode.other_noise(results, given)
    if noise := [node for node in noise if program.inference or NOISE_LAYER.search(node.name)]:
        notes.append(f"the outputs may be random because of {_listed(noise)}, which --inference does not remove")
    controls = [*chosen, *mode.rate_inputs(mode.in_effect(results, {}, defaults=False).dropouts)]
    unset = [v for v in controls if v not in fed and v.node in nodes and has(v.node, Trait.PLACEHOLDER)]
    if unset and not program.inference:
        names = _names.quoted(value.short_name for value in unset)
        notes.append(f"the model takes {names} only to switch training on and off. To fix it at off, pass {_FLAG}")
    return notes


def _unused_averages(program: Program, nodes: set[Node]) -> list[str]:
    contents = program.contents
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


def notices(program: Program, targets: Sequence[Target], fed: Collection[Value]) -> list[str]:
    """Sentences about computing the targets from the fed values. There are none for a step of training."""
    nodes = needed(targets, fed)
    if any(isinstance(target, Node) for target in targets) or any(has(node, Trait.OPTIMIZES) for node in nodes):
        return []
    results = [target for target in targets if isinstance(target, Value) and not has(target.node, Trait.VARIABLE)]
    if not results:
        return []
    notes = _training(program, results, nodes, fed)
    # Whoever asks for a single number, such as the loss, is following the training and wants the raw weights.
    return notes if any(value.shape == () for value in results) else [*notes, *_unused_averages(program, nodes)]
