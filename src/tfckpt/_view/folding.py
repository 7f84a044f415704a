"""Which ops get a card. Variables and constants do not: they are shown as part of the ops that read them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from tfckpt._graph.graph import VARIABLE_OPS, PartialShape
from tfckpt._view.network import Op

_PASS_ON = frozenset({"Identity", "ReadVariableOp", "RefIdentity", "Enter", "RefEnter", "Switch", "RefSwitch"})


class Wire(NamedTuple):
    source: int
    target: int
    shape: PartialShape | None
    control: bool
    #: Whether it carries a switch or a rate, such as `keep_prob`, and not the data.
    minor: bool

    def importance(self) -> tuple[bool, int]:
        return not self.control, len(self.shape or ())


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
            if op.op in _PASS_ON and not op.mark and reader not in found and op.inputs[0][0] == number:
                found[reader] = found[number]
                queue.append(reader)
    return found


def _is_minor(op: Op, shape: PartialShape | None) -> bool:
    return shape == () or (shape is None and op.op.startswith("Placeholder"))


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
        if op.mark or (number not in read and (training or any(key in weights for key in op.keys))):
            shown.add(number)
            reads[number] = [number]
    tensors, wires = {}, []
    for number in sorted(shown):
        op = ops[number]
        own = [source for source in reads[number] if op.live or op.hidden or source not in applied]
        keys = (key for source in own for key in ops[source].keys if key in weights)
        tensors[number] = () if op.hidden or op.op == "L2Loss" else tuple(dict.fromkeys(weights[key] for key in keys))
        for source, output in op.inputs:
            if source in shown:
                shape = ops[source].shape(output)
                wires.append(Wire(source, number, shape, False, _is_minor(ops[source], shape)))
        wires += [Wire(source, number, None, True, False) for source in op.after if training and source in shown]
    return Folded(tensors, wires)
