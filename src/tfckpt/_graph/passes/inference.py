"""Switching a graph from training to inference: no dropout, and batch norm with its moving statistics.

Nodes keep their names, so the same tensors can be fed and fetched as before.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable

from tfckpt._graph.graph import Graph, Node, Value
from tfckpt._graph.ops import Trait, has
from tfckpt._graph.ops.build import Builder
from tfckpt._graph.passes.batch_statistics import FUSED_OPS, Average, BatchNorm
from tfckpt._graph.passes.bodies import rewrite_throughout
from tfckpt._graph.passes.dropout import Dropout, Noise, has_own_dropout
from tfckpt._graph.passes.scalars import Scalars
from tfckpt._graph.rewrite import Rewriter


def _skip_update(rewriter: Rewriter, update: Node, beside: Node | None = None) -> None:
    """Whatever takes its result gets the variable as it is. If nothing does, the variable needs no value.

    `beside` is an earlier node of the same TensorFlow 1 loop or branch, which keeps the update in there.
    """
    if update.outputs and update.outputs[0].is_used:
        rewriter.alias(update, rewriter[update.inputs[0]])
    else:
        twin = rewriter.copy(update, op="NoOp", inputs=(), attrs={})
        twin.outputs, twin.after = (), [*twin.after, *(rewriter.waits.get(beside, ()) if beside else ())]


def without_dropout(
    graph: Graph, dropouts: Iterable[Dropout | Noise], scalars: Scalars, stilled: Collection[Node] = ()
) -> Graph:
    """Each becomes an Identity, which notes a dropout's rate.

    The `stilled` ops lose what they do for training: cuDNN's their own dropout, updates their effect, and uniform ops
    whose numbers do not matter their randomness.
    """
    by_node = {dropout.output.node: dropout for dropout in dropouts}

    def visit(rewriter: Rewriter, node: Node) -> bool:
        if dropout := by_node.get(node):
            marks = dropout.marks(scalars) if isinstance(dropout, Dropout) else {}
            rewriter.alias(node, rewriter[dropout.input], marks)
        elif node in stilled and has_own_dropout(node):
            rewriter.copy(node, attrs={**node.attrs, "is_training": False})
        elif node in stilled and has(node, Trait.CHANGES_VARIABLE):
            _skip_update(rewriter, node)
        elif node in stilled:
            shape, dtype = rewriter[node.inputs[0]], node.outputs[0].dtype
            half = Builder(rewriter.new, node.name).constant(0.5, dtype)
            half.node.after = [shape.node]  # so that it lies in the same TensorFlow 1 loop or branch
            rewriter.copy(node, op="Fill", inputs=[shape, half], attrs={"T": dtype, "index_type": shape.dtype})
        else:
            return False
        return True

    return rewrite_throughout(graph, visit) if by_node or stilled else graph


def _read(rewriter: Rewriter, build: Builder, average: Average) -> Value:
    variable = rewriter[average.variable]
    if variable.type_name != "resource":
        return build.op("Identity", variable, name="moving")
    dtype = (average.updates[-1] if average.updates else average.variable.node).attrs["dtype"]
    return build.op("ReadVariableOp", variable, name="moving", dtype=dtype)


def _replace_statistic(rewriter: Rewriter, node: Node, average: Average) -> None:
    build, statistic = Builder(rewriter.new, node.name), node.outputs[0]
    moving = _read(rewriter, build, average)
    if moving.dtype != statistic.dtype:
        moving = build.op("Cast", moving, DstT=statistic.dtype)
    if statistic.shape is None or len(statistic.shape) > 1:
        shape: object = statistic.shape
        if statistic.shape is None or None in statistic.shape:
            aside = Rewriter(node.graph, into=rewriter.new)
            own = aside.copy(node, name=f"{node.name}/of_batch", inputs=rewriter.inputs(node))
            shape = build.op("Shape", own.outputs[0])
        moving = build.op("Reshape", moving, shape)
    rewriter.alias(node, moving)


def with_moving_statistics(graph: Graph, batch_norms: Collection[BatchNorm], idle: Iterable[BatchNorm]) -> Graph:
    """Each batch norm reads its averages, and no longer updates them. Those in `idle` only stop updating."""
    averages = {found.value.node: found.averages for found in batch_norms}
    updates = {
        update: found.value.node for found in (*batch_norms, *idle) for own in found.averages for update in own.updates
    }

    def visit(rewriter: Rewriter, node: Node) -> bool:
        if node in updates:
            _skip_update(rewriter, node, updates[node])
        elif node not in averages:
            return False
        elif node.op in FUSED_OPS:
            moving = [_read(rewriter, Builder(rewriter.new, node.name), average) for average in averages[node]]
            attrs = {**node.attrs, "is_training": False, "exponential_avg_factor": 1.0}
            rewriter.copy(node, inputs=[*rewriter.inputs(node)[:3], *moving], attrs=attrs)
        else:
            _replace_statistic(rewriter, node, averages[node][0])
        return True

    variables = [average.variable.node for own in averages.values() for average in own]
    return rewrite_throughout(graph, visit, variables) if averages or updates else graph
