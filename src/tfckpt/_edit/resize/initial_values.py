"""The value that new entries of a slot or a normalisation parameter must start from.

Zero is wrong for these: Adagrad divides by the root of its accumulator, and a zero scale or variance
kills or blows up a channel.
"""

from __future__ import annotations

import re

from tfckpt._edit.weight_names import NEUTRAL_VALUES, usual_word
from tfckpt._graph.evaluator import Evaluator
from tfckpt._graph.graph import Node, Use
from tfckpt._graph.ops import Trait, has
from tfckpt._readers.tensorflow.object_graph import VALUE_SUFFIX
from tfckpt._storage.tensors.tensor import Binding

#: TensorFlow's defaults. A TF1 optimizer's second slot ends in _1, and starts at zero.
_SLOTS = {re.compile(r"(?:Adagrad|Ftrl)$|accumulator"): 0.1, re.compile(r"/RMSProp$"): 1.0}
#: By input: scale, offset, mean and variance.
_BATCH_NORM_INPUTS = {1: 1.0, 2: 0.0, 3: 0.0, 4: 1.0}


def _initializer(variable: Node) -> float | None:
    assign = variable.graph.nodes.get(f"{variable.name}/Assign")
    return Evaluator().filling(assign.inputs[1]) if assign and len(assign.inputs) == 2 else None


def readers(variable: Node) -> list[Use]:
    """The uses that a variable's value reaches through reads, control flow and calls."""
    found, queue, seen = [], list(variable.outputs), set(variable.outputs)
    for value in queue:
        for use in value.uses:
            if use.node.callee is not None:
                onward = use.node.callee.arguments[use.slot :][:1]
            elif has(use.node, Trait.PASSES | Trait.READS | Trait.ROUTES):
                onward = list(use.node.outputs)
            else:
                onward = []
                found.append(use)
            queue += [later for later in onward if later not in seen]
            seen.update(onward)
    return found


def initial_value(key: str, binding: Binding, rank: int, variable: Node | None) -> float | None:
    """None for an ordinary weight, whose new entries are the user's choice."""
    stated = _initializer(variable) if variable else None
    stated = binding.initial if stated is None else stated
    names = [key.removesuffix(VALUE_SUFFIX), binding.variable or ""]
    if binding.role == "optimizer":
        usual = (value for pattern, value in _SLOTS.items() if any(map(pattern.search, names)))
        return next(usual, 0.0) if stated is None else stated
    if rank != 1:
        return None
    leaves = (usual_word(name.rpartition("/")[2]) for name in names)
    values = [NEUTRAL_VALUES[leaf] for leaf in leaves if leaf in NEUTRAL_VALUES]
    for node, slot in readers(variable) if variable else ():
        if node.op in ("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3") and slot:
            values.append(_BATCH_NORM_INPUTS.get(slot, 0.0))
    if values:
        return values[0] if stated is None else stated
    if re.search(r"(?:[Vv]ariance|moments/Squeeze_1)(?:/|$)", key):
        return 1.0
    return stated if stated == 1 else None  # a scale under any other name
