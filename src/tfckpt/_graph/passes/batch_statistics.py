"""Finding batch norm that works from each batch's own statistics, and the moving averages that it keeps of them.

The averages are found by their updates, since a graph in training mode uses them nowhere else.
With `zero_debias`, the average that is updated is a helper, and the real one is set to it divided by a correction.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from tfckpt._graph.graph import ARGUMENT, Graph, Node, Value, all_nodes, is_loop_merge
from tfckpt._graph.ops import Trait, has, ops_with, source_of, variable_behind
from tfckpt._graph.passes.bodies import IF_OPS
from tfckpt._graph.passes.scalars import Decisions, Scalars
from tfckpt._graph.patterns import ADDS, DIVISIONS, RESHAPES, Matcher, Name, op
from tfckpt._graph.walks import reach
from tfckpt._lazy import Array

FUSED_OPS = ("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
#: Up to TensorFlow 1.2, the moments come from sums and differences, and only their names tell.
_OLD_MOMENT = re.compile(r"(?:^|/)(?:moments|normalize)(?:_\d+)?/(?:shifted_mean|mean|variance)(?:_\d+)?$")
_REARRANGING = (*RESHAPES, "Cast")
_SUMS = (*ADDS, "Sub")
_UPDATES = ("Assign", "AssignVariableOp", "AssignSub", "AssignSubVariableOp", "AssignAdd", "AssignAddVariableOp")
#: Most assignments only start or restore a variable.
_FIRST_VALUES = ("Const", "Fill", "RestoreV2")
_CHOOSING = ("Switch", "Merge", *IF_OPS)
_SQUARES, _ROOTS = ("SquaredDifference", "Square"), ("Rsqrt", "Sqrt")
_USUAL_NAMES = ("moving_mean", "moving_variance")

_AVERAGE, _TARGET, _DECAY, _RATE, _SHARE = Name(), Name(), Name(), Name(), Name(optional=True)
#: What an average is set to, and what is subtracted from it or added to it.
_BLEND = _AVERAGE * _DECAY + _TARGET * _RATE
_STEP = ((_AVERAGE - _TARGET) | (_TARGET - _AVERAGE)) * _SHARE
_DEBIASED = _AVERAGE / _RATE
_VARIANCE = op("Mean", op("Square"), Name())
_MATCHER = Matcher(lambda value: source_of(value, ("Cast", "Switch")))


class Average(NamedTuple):
    #: The variable's handle, reference or contents.
    variable: Value
    #: The ops that keep it up to date.
    updates: tuple[Node, ...] = ()


class BatchNorm(NamedTuple):
    #: What depends on the batch: a fused op's result, or a mean or a variance that is written out.
    value: Value
    #: What can take its place: two averages for a fused op, one for a statistic, and none if the graph has none.
    averages: tuple[Average, ...]
    #: False if the averages are not kept of this very value.
    is_matched: bool = True

    @property
    def layer(self) -> tuple[Graph, str]:
        """The same for a mean and a variance that belong together."""
        node = self.value.node
        return node.graph, node.name if node.op in FUSED_OPS else node.scope or node.name

    @property
    def needs_several(self) -> bool:
        """Whether an example gives each statistic a single number, so that alone it is normalised to nothing."""
        node = self.value.node
        shape = node.inputs[0].shape or ()
        if node.op in FUSED_OPS:
            return shape[1:].count(1) >= 2
        axes = source_of(node.inputs[1]).constant() if node.op == "Mean" else None
        return axes is not None and all(axis == 0 or shape[axis : axis + 1] == (1,) for axis in axes.flat)

    @property
    def can_use_averages(self) -> bool:
        """Batch renormalisation also corrects its scale and offset from each batch, so its averages are not enough."""
        variables = [average.variable.node for average in self.averages]
        is_renorm = any(f"{node.scope}/renorm_mean" in node.graph.nodes for node in variables)
        are_at_hand = bool(variables) and all(node.graph is self.value.node.graph for node in variables)
        return are_at_hand and self.is_matched and not is_renorm


def were_never_updated(*statistics: Array) -> bool:
    """An author who did not run the update ops has left each mean at 0 and each variance at 1."""
    return all((statistic == 0).all() or (statistic == 1).all() for statistic in statistics)


def _handle(value: Value) -> Value:
    return source_of(value, {"Cast", "Switch", "RefSwitch", "AssignSub", *ops_with(Trait.READS)})


def _averaged(update: Node) -> list[Value]:
    """What the update may move its variable towards."""
    variable, amount, assigns = _handle(update.inputs[0]), update.inputs[1], has(update, Trait.ASSIGNS)
    matches = _MATCHER.matches(_BLEND if assigns else _STEP, amount, {_AVERAGE: lambda v: _handle(v) is variable})
    return [found[_TARGET] for found in matches] or ([amount] if assigns else [])


def momentum_of(update: Node, scalars: Scalars) -> float | None:
    """The share of the old average that an update keeps."""
    variable, assigns = _handle(update.inputs[0]), has(update, Trait.ASSIGNS)
    tests = {_AVERAGE: lambda value: _handle(value) is variable}
    for found in _MATCHER.matches(_BLEND if assigns else _STEP, update.inputs[1], tests):
        if (given := found.get(_DECAY if assigns else _SHARE)) and (number := scalars.of(given)) is not None:
            return number if assigns else 1 - number
    return None


def _is_mean(node: Node) -> bool:
    """`weighted_moments` writes one as a scaled sum."""
    scaled = node.inputs if node.op == "Mul" else node.inputs[:1] if node.op in DIVISIONS else ()
    return node.op == "Mean" or any(value.node.op == "Sum" for value in scaled)


def _is_statistic(value: Value) -> bool:
    node = value.node
    if node.op in FUSED_OPS:
        return value.number in (1, 2) and bool(node.attrs["is_training"])
    return value.shape != () and (_is_mean(node) or bool(_OLD_MOMENT.search(node.name)))


def _statistic_behind(value: Value, decisions: Decisions) -> Value | None:
    """On its way to the update it may be reshaped, chosen by a switch, or given Bessel's correction."""

    def earlier(some: Value) -> Sequence[Value]:
        if same := decisions.same_as(some):
            return [same]
        if _is_statistic(some):
            return []
        if some.node.op == "Mul" or (some.node.op == "Merge" and not is_loop_merge(some.node)):
            return some.node.inputs
        if choice := decisions.choice(some):
            return choice[1:]
        return some.node.inputs[:1] if some.node.op in _REARRANGING else []

    found = [some for some in reach([value], earlier) if _is_statistic(some) and not decisions.same_as(some)]
    return found[0] if len(found) == 1 else None


def moving_averages(decisions: Decisions) -> dict[Value, Average]:
    """The average that is kept of each statistic."""
    averages, debiased = dict[Value, Average](), dict[Value, Average]()
    updates = (node for node in all_nodes(decisions.graph) if node.op in _UPDATES and len(node.inputs) == 2)
    for update in (node for node in updates if node.inputs[1].node.op not in _FIRST_VALUES):
        average = Average(_handle(update.inputs[0]), (update,))
        for source in _averaged(update):
            if helper := _MATCHER.match(_DEBIASED, source):
                debiased[_handle(helper[_AVERAGE])] = average
            elif statistic := _statistic_behind(source, decisions):
                # A plain copy of a mean is an initializer, or something else that is no average.
                is_copy = has(update, Trait.ASSIGNS) and source is update.inputs[1]
                if not is_copy or statistic.node.op in FUSED_OPS:
                    averages.setdefault(statistic, average)
    for statistic, (variable, own) in averages.items():
        if real := debiased.get(variable):
            averages[statistic] = Average(real.variable, (*own, *real.updates))
    return averages


def _by_name(fused: Node) -> Iterator[Average]:
    """A graph may have lost its updates, and kept the averages beside the layer's other variables."""
    owners = [variable for value in fused.inputs[1:3] if (variable := variable_behind(value))] or [fused]
    for name in _USUAL_NAMES:
        node = fused.graph.nodes.get(f"{owners[0].scope}/{name}".lstrip("/"))
        if node is not None and has(node, Trait.VARIABLE):
            yield Average(node.outputs[0])


def _by_inputs(fused: Node) -> Iterator[Average]:
    """From TensorFlow 2.2 the op takes the old averages, to give the new ones. Earlier it is given empty tensors."""
    for value in fused.inputs[3:]:
        holder = _handle(value)
        frozen = holder.constant()
        if has(holder.node, Trait.VARIABLE) or (frozen is not None and frozen.size):
            yield Average(value)


def _has_weights(fused: Node) -> bool:
    """Keras uses the same op for layer norm, but with a plain scale of 1 and offset of 0. Frozen weights are `read`."""
    handed_on = Trait.PASSES | Trait.READS | Trait.ROUTES
    return any(variable_behind(v) or has(v.node, handed_on) or v.node.op == ARGUMENT for v in fused.inputs[1:3])


def _later(start: Node, ops: Collection[str], stops: Collection[Value] = ()) -> set[Node]:
    """What is computed from the node by these ops and by those that only move values, and the first op beyond."""

    def onward(node: Node) -> Sequence[Node]:
        moves = node.op in (*_REARRANGING, *_CHOOSING) or has(node, Trait.PASSES)
        is_stop = any(value in stops for value in node.outputs)
        return node.users if (node is start or moves or node.op in ops) and not is_stop else []

    return reach([start], onward)


def _lacks_average(variance: Node, averaged: Collection[Value]) -> bool:
    """Whether it is taken over the batch and normalises something, and no average can take its place."""
    axes, shape = source_of(variance.inputs[1]).constant(), variance.outputs[0].shape
    if axes is None or 0 not in axes or (shape is not None and set(shape) <= {1}):
        return False
    if (variance.inputs[0].shape or ())[::2] == (1, 1):  # TFLite's form of a layer norm, whose channels are its rows
        return False
    return any(node.op in _ROOTS for node in _later(variance, _SUMS, averaged))


def _unmatched(variance: Node) -> BatchNorm:
    """A variable may still keep track of it in some other way, as with virtual batches."""
    later = _later(variance, (*_SUMS, *DIVISIONS, "Mul", "Mean"))
    updates = sorted((node for node in later if node.op in _UPDATES), key=lambda node: node.name)
    averages = tuple(Average(_handle(update.inputs[0]), (update,)) for update in updates)
    return BatchNorm(variance.outputs[0], averages, is_matched=False)


def find_range_updates(nodes: Iterable[Node]) -> list[Node]:
    """Training for quantization moves each range towards that of the batch, and quantizes with the result."""
    bounds = (source_of(value) for node in nodes if node.op.startswith("FakeQuant") for value in node.inputs[1:])
    return [value.node for value in bounds if value.node.op in _UPDATES]


def find_batch_norms(decisions: Decisions, nodes: Collection[Node]) -> list[BatchNorm]:
    """Those that are in training mode, if there is any among these nodes of the graph and of its bodies."""
    fused = [node for node in nodes if node.op in FUSED_OPS and len(node.inputs) == 5 and node.attrs["is_training"]]
    variances = [node for node in nodes if node.op == "Mean" and Matcher().match(_VARIANCE, node.outputs[0])]
    if not fused and not variances and not any(node.op in _SQUARES for node in nodes):
        return []  # the search for updates is slow
    averages = moving_averages(decisions)
    found = [BatchNorm(value, (average,)) for value, average in averages.items() if value.node.op not in FUSED_OPS]
    found += [_unmatched(node) for node in variances if _lacks_average(node, averages)]
    for node in fused:
        pair = tuple(averages[value] for value in node.outputs[1:3] if value in averages)
        for others in (_by_name, _by_inputs):
            pair = pair if len(pair) == 2 else tuple(others(node))
        if len(pair) == 2 or _has_weights(node):
            found.append(BatchNorm(node.outputs[0], pair if len(pair) == 2 else ()))
    return found
