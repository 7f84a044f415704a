"""Running every op's axis rule, inputs first, to trace a resize."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress

from tfckpt._edit.resize.axes import folded, idioms
from tfckpt._edit.resize.axes.loop_bounds import link_loop_bounds
from tfckpt._edit.resize.axes.trace import Trace, in_gradient
from tfckpt._edit.resize.axes.tracing_op import TracingOp, give_shape
from tfckpt._graph.graph import ARGUMENT, BACK_EDGES, MISSING, OPAQUE, Graph, Node, Value
from tfckpt._graph.network import Network
from tfckpt._graph.ops import Trait, has, ops_with, rule_of, source_of
from tfckpt._graph.ops.pipelines import agree, held_shapes
from tfckpt._graph.ops.rule import MISFITS, UNCHANGEABLE, UnfollowedError, outputs_of
from tfckpt._graph.ops.symbols import Symbolic, dims_of
from tfckpt._graph.passes.inline import DEEPEST, MOST_NODES
from tfckpt._graph.shapes import PartialShape
from tfckpt._graph.walks import reach, sources_first
from tfckpt._readers.tensorflow.concrete_functions import ConcreteFunction, alternatives, concrete_functions

_ON_THE_LAST_AXIS = ("BatchMatMulV2", "BiasAdd", "Softmax", "LogSoftmax", "Cast")


def trace_network(
    network: Network,
    object_keys: Mapping[int, str],
    varying: Mapping[Value, Sequence[bool]] | None = None,
    greyed: Mapping[Value, int] | None = None,
    may_repeat: bool = False,
) -> Trace:
    """`object_keys` are those of the checkpoint's object graph. `varying` marks the inputs' axes that will change.

    `greyed` has the axis of each input whose colours become one channel. With `may_repeat`, ops may broadcast that.
    """
    tracer = _Tracer(network.graph, varying or {}, greyed or {})
    tracer.trace.repeaters = [] if may_repeat else None
    tracer.run(network.graph)
    tracer.run_concrete(concrete_functions(network, object_keys))
    for group in alternatives(network.graph.functions):
        tracer.run_alternatives(group)
    return tracer.finish()


def trace_function(graph: Graph, varying: Mapping[Value, Sequence[bool]]) -> Trace:
    """For a graph that has arguments in place of placeholders, and no variables."""
    tracer = _Tracer(graph, varying, {})
    tracer.run_function(graph, [Symbolic(dims_of(value.stated)) for value in graph.arguments])
    return tracer.finish()


def _inputs_first(graph: Graph) -> Iterator[Node]:
    """In the file's order as far as that allows. A pop comes after its push, though no edge joins the two."""

    def stack(node: Node) -> Value:
        return source_of(node.inputs[0], ops_with(Trait.ROUTES))

    pushes = {stack(node): node for node in graph.nodes.values() if node.op.startswith("StackPush") and node.inputs}

    def sources(node: Node) -> list[Node]:
        found = [value.node for value in reversed(node.inputs)]
        if node.op.startswith("StackPop") and node.inputs and stack(node) in pushes:
            found.insert(0, pushes[stack(node)])
        return [source for source in found if source.op != MISSING and source.op not in BACK_EDGES]

    return sources_first(graph.nodes.values(), sources)


def _states_no_size(function: Graph) -> bool:
    """Whether a function is written for any shape, as TensorFlow 1's swish is, so that each call is on its own."""
    for value in (value for node in function.nodes.values() for value in node.outputs):
        counts = value.node.op == "Const" and value.kind == "int"
        if counts or any(value.stated or ()) or value.node.bodies:
            return False
    return True


class _Tracer:
    def __init__(self, graph: Graph, varying: Mapping[Value, Sequence[bool]], greyed: Mapping[Value, int]) -> None:
        self.trace, self._varying, self._greyed = Trace(graph), varying, greyed
        self._running: list[Graph] = []
        self._steps = 0
        self._shapes = folded.RecentShapes()
        for value, marks in varying.items():
            sizes = zip(value.stated or (), marks, strict=False)
            self.trace.changing |= {size for size, varies in sizes if varies and size is not None}

    def finish(self) -> Trace:
        self._link_iterators()
        folded.link_others(self.trace)
        link_loop_bounds(self.trace)
        folded.link_upsampling(self.trace)
        if self.trace.changing:
            idioms.link_idioms(self.trace)
        return self.trace

    def run(self, graph: Graph) -> None:
        loop_heads = []
        for node in _inputs_first(graph):
            self.trace.order.setdefault(node, len(self.trace.order))
            self._steps += 1
            if node.op != ARGUMENT:
                self._run_node(TracingOp(self.trace, node, self.call))
            if any(value.node.op in BACK_EDGES for value in node.inputs):
                loop_heads.append(node)
        for node in loop_heads:
            op = TracingOp(self.trace, node)
            op.either(op.inputs)

    def _run_node(self, op: TracingOp) -> None:
        node, rule = op.node, rule_of(op.node)
        try:
            if folded.undoes_broadcast(op):
                self.trace.loose.append((node.outputs[0], op.inputs[0].shape or ()))
                self.trace.values[node.outputs[0]] = Symbolic()
                return
            outputs = _unfollowed(op) if rule is None else outputs_of(op, rule(op))
        except MISFITS:
            outputs = _unfollowed(op)
        hidden_by = next((value.hidden_by for value in op.inputs if value.shape is None and value.hidden_by), None)
        for value, output in zip(node.outputs, outputs, strict=True):
            if output.shape is None:
                output.hidden_by = output.hidden_by or hidden_by
            self._record(value, output)
            if value in self._greyed and output.shape:
                self.trace.greyed.append(output.shape[self._greyed[value]])
        if outputs and in_gradient(node):
            with suppress(*MISFITS):
                folded.link_gradient(op, outputs[0])
        elif outputs and self.trace.changing:
            self._shapes.note(node, outputs[0])
            idioms.mark_rows(op, outputs[0])

    def _record(self, value: Value, symbolic: Symbolic) -> None:
        """A recorded shape holds what set_shape said, which no rule can know."""
        self.trace.values[value] = symbolic
        for dim, varies in zip(symbolic.shape or (), self._varying.get(value, ()), strict=False):
            dim.root.varies |= varies
        if value.stated is None:
            return
        if symbolic.shape is None:
            give_shape(symbolic, dims_of(value.stated) or ())
        elif len(value.stated) != len(symbolic.shape):
            self.trace.loose.append((value, symbolic.shape))
            # The rank was guessed, as after a lookup by ids of unknown rank. The last axes are still the right ones.
            if (missing := len(value.stated) - len(symbolic.shape)) > 0 and symbolic.shape:
                self.trace.values[value] = Symbolic((*(dims_of(value.stated[:missing]) or ()), *symbolic.shape))
        else:
            for dim, size in zip(symbolic.shape, value.stated, strict=True):
                if not dim.learn(size):
                    self.trace.conflicts.add(value.node)

    def call(self, op: TracingOp, function: Graph, arguments: Sequence[Symbolic]) -> list[Symbolic]:
        """A function has one set of constants and of recorded shapes, so all its callers must agree."""
        if function in self._running or len(self._running) > DEEPEST or self._steps > MOST_NODES:
            raise UnfollowedError
        if function not in self.trace.functions or _states_no_size(function):
            return self.run_function(function, arguments)
        earlier, results = self.trace.functions[function]
        for first, now in zip(earlier, arguments, strict=True):
            op.same(first.shape, now.shape)
            op.same(*(value.store.shape for value in (first, now) if value.store))
        return results

    def run_function(self, function: Graph, arguments: Sequence[Symbolic]) -> list[Symbolic]:
        for value, symbolic in list(zip(function.arguments, arguments, strict=True)):  # fails before any is recorded
            self._record(value, symbolic)
        self._running.append(function)
        self.run(function)
        self._running.pop()
        results = [self.trace.symbolic(value) for value in function.results]
        self.trace.functions[function] = list(arguments), results
        return results

    def run_concrete(self, functions: Sequence[ConcreteFunction]) -> None:
        """Python calls these. They take the variables' axes, and those of the functions that they call in turn."""
        by_layer: dict[tuple[int, tuple[PartialShape | None, ...]], list[Symbolic]] = {}
        for function, captured, layer in self._outermost_first(functions):
            own = function.arguments[: len(function.arguments) - len(captured)]
            arguments = [Symbolic(dims_of(value.stated)) for value in own]
            if layer is not None:
                arguments = by_layer.setdefault((layer, tuple(value.stated for value in own)), arguments)
            bound = [Symbolic() if value is None else self.trace.symbolic(value) for value in captured]
            self._call_from_outside(function, [*arguments, *bound])

    def _outermost_first(self, functions: Sequence[ConcreteFunction]) -> Iterator[ConcreteFunction]:
        """A rule must know already which of its sizes come from an input, so start where that is known."""

        def is_linked(concrete: ConcreteFunction) -> bool:
            called = (body for node in concrete.function.nodes.values() for body in node.bodies)
            return any(function in self.trace.functions for function in (concrete.function, *called))

        by_object = sorted(functions, key=lambda concrete: concrete.layer or 0)
        for _, group in itertools.groupby(by_object, key=lambda concrete: concrete.layer):
            yield from sorted(group, key=is_linked, reverse=True)

    def run_alternatives(self, group: Sequence[Graph]) -> None:
        traced = next((function for function in group if function in self.trace.functions), None)
        for function in group:
            if traced is not None and function not in self.trace.functions:
                self._call_from_outside(function, self.trace.functions[traced][0])

    def _call_from_outside(self, function: Graph, arguments: Sequence[Symbolic]) -> None:
        if function.nodes:
            with suppress(*MISFITS):
                self.call(TracingOp(self.trace, next(iter(function.nodes.values()))), function, arguments)

    def _link_iterators(self) -> None:
        """No edge says whose handle will be fed to an iterator, so it may be that of any with the same types."""
        givers = [node.inputs[0] for node in self.trace.order if node.op == "IteratorToStringHandle" and node.inputs]
        for node in self.trace.order:
            for giver in givers if node.op.startswith("IteratorFromStringHandle") else ():
                if giver.node.attrs.get("output_types") == node.attrs.get("output_types"):
                    shapes = (held_shapes(self.trace.symbolic(value)) for value in (node.outputs[0], giver))
                    with suppress(*MISFITS):
                        agree(TracingOp(self.trace, node), *shapes)


def _unfollowed(op: TracingOp) -> list[Symbolic]:
    """Nothing may change that goes into an op that we cannot follow, or that comes out of it."""
    why = op.attr("_reason") or "uses the axis in a way that tfckpt cannot follow"
    outputs = [Symbolic(dims_of(value.stated)) for value in op.node.outputs]
    stated = [dim for output in outputs for dim in output.shape or () if dim.size is not None]
    op.pin(stated, UNCHANGEABLE)
    if op.node.op.startswith(OPAQUE):  # a Keras config leaves open the sizes that the layer's code decides
        op.pin([dim for output in outputs for dim in output.shape or ()], why)
    for output in outputs:
        output.hidden_by = None if in_gradient(op.node) else op.node
    for value in op.inputs:
        op.pin(value.shape or (), why)
        op.pin([cell for cell in value.cells or () if any(cell.size == dim.size for dim in stated)], why)
        for shape in value.store.shapes.values() if value.store else ():
            op.pin(shape or (), why)
    return outputs


def assume_harmless_ranks(graph: Graph) -> None:
    """An .h5 file does not say how many axes the output of a layer with unknown code has. State that it is a matrix,
    if everything after it works on the last axis alone, as a head of Dense layers does.
    """
    for node in graph.nodes.values():
        for value in node.outputs if node.op.startswith(OPAQUE) else ():
            if value.stated is None and all(map(_ignores_rank, _known_users(reach([value], _onward)))):
                value.stated = (None, None)


def _known_users(values: Iterable[Value]) -> list[Node]:
    return [use.node for value in values for use in value.uses if not use.node.op.startswith(OPAQUE)]


def _onward(value: Value) -> list[Value]:
    """The outputs whose rank is unknown because this value's is."""
    return [output for user in _known_users([value]) for output in user.outputs if output.shape is None]


def _ignores_rank(node: Node) -> bool:
    return node.op in _ON_THE_LAST_AXIS or has(node, Trait.PASSES | Trait.ELEMENTWISE)
