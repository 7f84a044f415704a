"""Which ops get a card. Variables and constants do not: they are shown as part of the ops that read them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from tfckpt._graph.graph import CONTROL, VARIABLE_OPS, PartialShape
from tfckpt._graph.saver import PASS_THROUGH
from tfckpt._view.network import Op


class Wire(NamedTuple):
    source: int
    target: int
    shape: PartialShape | None
    control: bool
    #: Whether it is no part of the data's way, like a switch or a rate.
    minor: bool
    #: Whether it joins the model to training ops, or one kind of those to another.
    across: bool
    #: Of several wires between two cards, the one with the most is drawn.
    weight: int


class Folded(NamedTuple):
    #: The ops that get a card, each with the tensors that it reads.
    tensors: dict[int, tuple[int, ...]]
    wires: list[Wire]


def stored_sources(ops: list[Op]) -> dict[int, int]:
    """For each variable and constant, and each op that merely passes one on: that variable or constant."""
    found = {number: number for number, op in enumerate(ops) if op.op in VARIABLE_OPS or op.op == "Const"}
    queue = list(found)
    for number in queue:
        for reader in ops[number].readers:
            op = ops[reader]
            if op.op in PASS_THROUGH and not op.mark and reader not in found and op.inputs[0][0] == number:
                found[reader] = found[number]
                queue.append(reader)
    return found


def _wire(ops: list[Op], source: int, output: int, target: int) -> Wire:
    across = ops[source].hidden != ops[target].hidden
    if output == CONTROL:
        return Wire(source, target, None, True, True, across, 0)
    shape = ops[source].shape(output)
    scalar = shape == () or (shape is None and ops[source].op.startswith("Placeholder"))
    minor = scalar or across
    return Wire(source, target, shape, False, minor, across, 1 if minor else 2 + len(shape or ()))


def fold(ops: list[Op], weights: Mapping[str, int], training: bool) -> Folded:
    """`weights` numbers the keys that cards show. With `training` the hidden ops get cards too."""
    stored = stored_sources(ops)
    shown = {number for number, op in enumerate(ops) if (training or not op.hidden) and number not in stored}
    reads = {number: [stored[s] for s, _ in ops[number].inputs if s in stored] for number in shown}
    # Weight decay reads every kernel without being its layer.
    applied = {source for number in shown if ops[number].live for source in reads[number]}
    read = {source for sources in reads.values() for source in sources}
    for number in set(stored.values()):
        op = ops[number]
        if op.mark or (number not in read and (training if op.hidden else any(key in weights for key in op.keys))):
            shown.add(number)
            reads[number] = [number]
    tensors, wires = {}, list[Wire]()
    for number in sorted(shown):
        op = ops[number]
        own = [source for source in reads[number] if op.live or op.hidden or source not in applied]
        keys = (key for source in own for key in ops[source].keys if key in weights)
        tensors[number] = () if op.hidden or op.op == "L2Loss" else tuple(dict.fromkeys(weights[key] for key in keys))
        inputs = [*op.inputs, *((source, CONTROL) for source in op.after if training)]
        wires += (_wire(ops, source, output, number) for source, output in inputs if source in shown)
    return Folded(tensors, wires)
