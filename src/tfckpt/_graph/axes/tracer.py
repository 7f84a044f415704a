"""Running every op's rule, inputs first."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress

from tfckpt._graph.axes import (  # noqa: F401 - importing a module of rules registers them
    folded,
    rules_calls,
    rules_datasets,
    rules_math,
    rules_nn,
    rules_pieces,
    rules_reshape,
    rules_state,
    samplers,
)
from tfckpt._graph.axes.dims import Value
from tfckpt._graph.axes.op import RULES, UNCHANGEABLE, Op, Output, Trace, UnfollowedError
from tfckpt._graph.axes.unrolled import Unrolled
from tfckpt._graph.graph import Graph, Port
from tfckpt._graph.walks import sources_first

#: A rule indexes and unpacks freely: on a malformed or unforeseen node it fails with one of these.
_MISFITS = (UnfollowedError, LookupError, ValueError, ArithmeticError, RecursionError)
_BACK_EDGES = ("NextIteration", "RefNextIteration")


def _inputs_first(graph: Unrolled, names: Iterable[str]) -> Iterator[str]:
    """The nodes in the graph's own order as far as that allows. A loop is cut at its back edge."""

    def sources(name: str) -> list[str]:
        found = [*graph.pushes(name), *(source.node for source in reversed(graph.inputs(name)))]
        return [source for source in found if source in graph.nodes and graph.op(source) not in _BACK_EDGES]

    return sources_first(names, sources)


def _unknown(op: Op) -> list[Output]:
    """Nothing may change that goes into, or is stated to come out of, an op that we cannot follow."""
    why = "uses the axis in a way that tfckpt cannot follow"
    outputs = op.all_recorded()
    stated = [dim for shape in outputs if isinstance(shape, tuple) for dim in shape if dim.size is not None]
    op.pin(stated, UNCHANGEABLE)
    for value in op.inputs:
        op.pin(value.shape or (), why)
        op.pin([cell for cell in value.cells or () if any(cell.size == dim.size for dim in stated)], why)
        for shape in value.store.shapes.values() if value.store else ():
            op.pin(shape, why)
    return outputs


def _learn(op: Op, number: int, value: Value) -> None:
    """Recorded shapes hold what set_shape said, which no rule can know."""
    stated = op.trace.graph.recorded_shape(Port(op.name, number))
    if stated is None or value.shape is None:
        return
    if len(stated) != len(value.shape):
        op.trace.loose.append((Port(op.name, number), value.shape))
    else:
        op.learn(value.shape, stated)


def _run(trace: Trace, names: Iterable[str]) -> None:
    graph, loops = trace.graph, []
    for name in _inputs_first(graph, names):
        op = Op(trace, name)
        try:
            result = RULES.get(op.kind, _unknown)(op)
        except _MISFITS:
            result = _unknown(op)
        for number, output in enumerate(result if isinstance(result, list) else [result]):
            value = output if isinstance(output, Value) else Value(output)
            if value.shape is None and any(value is given for given in op.inputs):
                value.shape = op.recorded(number)
            trace.values[Port(name, number)] = value
            _learn(op, number, value)
            if op.kind == "Const":
                with suppress(*_MISFITS):
                    folded.link_gradient(op, value)
        if any(graph.op(source.node) in _BACK_EDGES for source in graph.inputs(name)):
            loops.append(name)
    for name in loops:
        with suppress(*_MISFITS):
            rules_state.merge(Op(trace, name))


def _call(op: Op, name: str, arguments: list[Value]) -> list[Value]:
    """A function is traced once. It has one set of constants, so all its callers must agree."""
    trace, function = op.trace, op.trace.graph.functions[name]
    if name in trace.functions:
        for first, now in zip(trace.functions[name][0], arguments, strict=True):
            op.same(first.shape, now.shape)
            op.same(*(value.store.shapes.get(0) for value in (first, now) if value.store))
        return trace.functions[name][1]
    results: list[Value] = []
    trace.functions[name] = arguments, results
    for declared, value in zip(function.signature.input_arg, arguments, strict=True):
        trace.values[Port(f"{name}>{declared.name}", 0)] = value
    _run(trace, (f"{name}>{node.name}" for node in function.node_def))
    returned = (trace.graph.inner(name, function.ret.get(result.name, "")) for result in function.signature.output_arg)
    results += [trace.values.get(output) or Value() for output in returned]
    return results


def trace_graph(graph: Graph) -> Trace:
    trace = Trace(Unrolled.of(graph), _call)
    _run(trace, (node.name for node in graph.graph_def.node))
    folded.link_others(trace)
    return trace
