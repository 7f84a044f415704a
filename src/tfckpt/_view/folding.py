"""Which ops get a card. Variables and constants do not: they are shown as part of the ops that read them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from tfckpt._ir.graph import ARGUMENT
from tfckpt._ir.shapes import PartialShape
from tfckpt._ir.walks import reach
from tfckpt._ops import Trait, has
from tfckpt._view.ops import Op, Port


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


def stored_sources(ops: list[Op]) -> dict[Port, Op]:
    """For each variable and constant, and each output that merely passes one on: that variable or constant."""
    found: dict[Port, Op] = {}
    for op in ops:
        if has(op.node, Trait.VARIABLE) or op.op == "Const":
            found[Port(op, 0)] = op
        elif not op.mark and not op.again and (op.op == ARGUMENT or has(op.node, Trait.PASSES | Trait.READS)):
            found.update({Port(op, n): found[port] for n, port in enumerate(op.inputs) if port in found})
    return found


def _wire(source: Port, target: Op) -> Wire:
    across = source.op.hidden != target.hidden
    shape = source.shape
    minor = across or shape == () or (shape is None and source.op.op.startswith("Placeholder"))
    return Wire(source.op.number, target.number, shape, False, minor, across, 1 if minor else 2 + len(shape or ()))


def fold(ops: list[Op], weights: Mapping[str, int], training: bool) -> Folded:
    """`weights` numbers the keys that cards show. With `training` the hidden ops get cards too."""
    stored = stored_sources(ops)
    shown = {op for op in ops if (training or not op.hidden) and Port(op, 0) not in stored and op.op != "NoOp"}
    reads = {op: [stored[port] for port in op.inputs if port in stored] for op in shown}
    readers: dict[Op, list[Op]] = {op: [] for op in ops}
    for op in ops:
        for port in op.inputs:
            readers[port.op].append(op)
    live = reach((op for op in ops if op.mark == "input"), readers.__getitem__)
    # Weight decay reads every kernel without being its layer.
    applied = {source for op in shown & live for source in reads[op]}
    read = {source for sources in reads.values() for source in sources}
    for op in set(stored.values()):
        if op.mark or (op not in read and (training if op.hidden else op.key in weights)):
            shown.add(op)
            reads[op] = [op]
    tensors, wires = {}, list[Wire]()
    for op in filter(shown.__contains__, ops):
        own = [source for source in reads[op] if op in live or source not in applied]
        numbers = (weights[source.key] for source in own if source.key and source.key in weights)
        tensors[op.number] = () if op.hidden or op.op in ("L2Loss", "If", "While") else tuple(dict.fromkeys(numbers))
        wires += (_wire(port, op) for port in op.inputs if port.op in shown)
        for earlier in op.after if training else ():
            if earlier in shown:
                wires.append(Wire(earlier.number, op.number, None, True, True, earlier.hidden != op.hidden, 0))
    return Folded(tensors, wires)
