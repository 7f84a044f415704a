"""The value that new entries of a slot or a normalisation parameter must start from.

Zero is wrong for these: Adagrad divides by the root of its accumulator, and a zero scale or variance
kills or blows up a channel.
"""

from __future__ import annotations

import re

from tfckpt._graph.graph import Graph
from tfckpt._graph.objects import VALUE_SUFFIX
from tfckpt._tensors.tensor import Binding

_NORMALIZATION = {
    **dict.fromkeys(("gamma", "moving_variance", "moving_var", "running_var", "layer_norm_scale"), 1.0),
    **dict.fromkeys(("beta", "moving_mean", "running_mean", "layer_norm_bias"), 0.0),
}
#: TensorFlow's defaults. A TF1 optimizer's second slot ends in _1, and starts at zero.
_SLOTS = {re.compile(r"(?:Adagrad|Ftrl)$|accumulator"): 0.1, re.compile(r"/RMSProp$"): 1.0}
#: By input: scale, offset, mean and variance.
_BATCH_NORM_INPUTS = {1: 1.0, 2: 0.0, 3: 0.0, 4: 1.0}
_READS = ("Identity", "ReadVariableOp", "Switch", "RefSwitch", "Enter")


def _uniform(graph: Graph, name: str) -> float | None:
    """The one value that a node is full of, if it plainly is."""
    for _ in range(8):
        op, inputs = graph.op(name), graph.inputs(name)
        if op in ("ZerosLike", "OnesLike"):
            return float(op == "OnesLike")
        if op not in ("Fill", "Identity", "Cast") or not inputs:
            break
        name = inputs[-1].node
    values = graph.constant(name)
    if values is None or not values.size or values.dtype.kind in "Oc":
        return None
    return float(values.flat[0]) if not any(values.strides) or (values == values.flat[0]).all() else None


def _initializer(graph: Graph, variable: str) -> float | None:
    inputs = graph.inputs(variable + "/Assign")
    return _uniform(graph, inputs[1].node) if len(inputs) == 2 else None


def readers(graph: Graph, variable: str) -> list[tuple[str, int]]:
    """The nodes, and their inputs, that a variable's value reaches through reads and control flow."""
    found, queue, seen = [], [variable], {variable}
    for name in queue:
        for use in graph.uses[name]:
            if graph.op(use.node) not in _READS:
                found += [(use.node, use.slot)] if use.number >= 0 else []
            elif use.node not in seen:
                seen.add(use.node)
                queue.append(use.node)
    return found


def initial_value(key: str, binding: Binding, rank: int, graph: Graph | None, variable: str | None) -> float | None:
    """None for an ordinary weight, whose new entries are the user's choice."""
    stated = _initializer(graph, variable) if graph and variable else None
    names = [key.removesuffix(VALUE_SUFFIX), binding.variable or ""]
    if binding.role == "optimizer":
        usual = (value for pattern, value in _SLOTS.items() if any(map(pattern.search, names)))
        return next(usual, 0.0) if stated is None else stated
    if rank != 1:
        return None
    values = [_NORMALIZATION[last] for name in names if (last := name.rpartition("/")[2]) in _NORMALIZATION]
    for node, slot in readers(graph, variable) if graph and variable else ():
        if graph and graph.op(node) in ("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3") and slot:
            values.append(_BATCH_NORM_INPUTS.get(slot, 0.0))
    if values:
        return values[0] if stated is None else stated
    if re.search(r"(?:[Vv]ariance|moments/Squeeze_1)(?:/|$)", key):
        return 1.0
    return stated if stated == 1 else None  # a scale under any other name
