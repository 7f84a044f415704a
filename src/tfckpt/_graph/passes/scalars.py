"""The values of a graph's switches and rates, and the ways that its conds go. The graph is left as it is."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping
from functools import cached_property

from tfckpt._graph.evaluator import Evaluator, is_real
from tfckpt._graph.graph import ARGUMENT, Graph, Node, Value, all_nodes, is_loop_merge
from tfckpt._graph.ops import Trait, has, source_of
from tfckpt._graph.ops.kernels import can_evaluate
from tfckpt._graph.passes.bodies import IF_OPS, LOOP_OPS, branches, is_well_formed, passed_by, unchanging
from tfckpt._graph.passes.frames import Branch, Places, from_outside, plain_op
from tfckpt._graph.patterns import SELECTS, SHAPE_OPS
from tfckpt._graph.walks import follow, grouped, reach
from tfckpt._lazy import Array


class Decisions:
    """The places where a graph chooses between two values, and what its bodies are given."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._places: dict[Graph, Places] = {}

    @cached_property
    def _callers(self) -> dict[Graph, list[Node]]:
        return grouped(filter(is_well_formed, all_nodes(self.graph)), lambda node: node.bodies)

    def passed(self, argument: Value) -> list[Value]:
        """The values that a body's argument may be."""
        position, values = argument.node.graph.arguments.index(argument), []
        for caller in self._callers.get(argument.node.graph, ()):
            values.append(passed_by(caller)[position])
            if caller.op in LOOP_OPS and (body := caller.body("body")) and position not in unchanging(caller):
                values.append(body.results[position])
        return values

    def choice(self, value: Value) -> tuple[Value, Value, Value] | None:
        """For the result of a cond or a select: its predicate, and what it is if that is true and if it is false."""
        node = value.node
        if node.op in SELECTS and len(node.inputs) == 3:
            return node.inputs[0], node.inputs[1], node.inputs[2]
        if node.op in IF_OPS and is_well_formed(node):
            then, otherwise = (body.results[value.number] for body in branches(node) if body)
            return node.inputs[0], then, otherwise
        if plain_op(node) != "Merge" or value.number or is_loop_merge(node):
            return None
        if node.graph not in self._places:
            self._places[node.graph] = Places(node.graph)
        places = self._places[node.graph]
        branch = (places.of(node.inputs[0]) or [None])[-1] if places.of_node[node] is not None else None
        if not isinstance(branch, Branch):
            return None
        first, second = node.inputs
        return (branch.predicate, first, second) if branch.taken else (branch.predicate, second, first)

    def same_as(self, value: Value) -> Value | None:
        """The value that this one only hands on."""
        node = value.node
        if node.op == ARGUMENT:
            return passed[0] if len(passed := self.passed(value)) == 1 else None
        if has(node, Trait.PASSES):
            return node.inputs[value.number] if value.number < len(node.inputs) else None
        return node.inputs[0] if node.inputs and has(node, Trait.READS) else from_outside(value)

    def source(self, value: Value, also: Container[str] = ()) -> Value:
        """As `source_of`, and out of the loops and branches that the value was taken into."""
        return follow(source_of(value, also), lambda each: (same := self.same_as(each)) and source_of(same, also))

    def operands(self, value: Value) -> list[Value]:
        """What a small value is worked out from. Nothing, for an input, a constant or an op that is not followed."""
        if same := self.same_as(value):
            return [same]
        if choice := self.choice(value):
            return list(choice)
        is_single = value.shape is None or all(size == 1 for size in value.shape)
        return list(value.node.inputs) if is_single and can_evaluate(value.node.op) else []

    def origins(self, value: Value) -> list[Value]:
        """The inputs and the variables that a switch or a rate comes from."""
        ends = (end for end in reach([value], self.operands) if not self.operands(end) and end.node.op != "Const")
        return sorted(ends, key=lambda end: end.name)


class Scalars(Evaluator):
    """Evaluates single numbers, also through conds and into bodies."""

    def __init__(self, decisions: Decisions, given: Mapping[Value, Array | None], defaults: bool = False) -> None:
        """With `defaults`, a placeholder that is not among `given` has its default value."""
        super().__init__(given, most=1)
        self.decisions, self._given, self._defaults = decisions, given, defaults

    def same_as(self, value: Value) -> Value | None:
        if self._defaults and value.node.op == "PlaceholderWithDefault":
            return next(iter(value.node.inputs), None)
        return self.decisions.same_as(value)

    def operands(self, value: Value) -> list[Value]:
        return [same] if (same := self.same_as(value)) else self.decisions.operands(value)

    def work_out(self, value: Value) -> Array | None:
        if choice := self.decisions.choice(value):
            predicate, if_true, if_false = choice
            taken = self.known.get(predicate)  # not `array`, since a damaged graph may loop
            if taken is None or taken.size != 1 or not is_real(taken):
                return None
            return self.known.get(if_true if taken else if_false)
        return super().work_out(value) if value.node.op == "Const" or self.operands(value) else None

    def of(self, value: Value) -> float | None:
        """As `scalar`, but the value may have axes of size 1."""
        array = self.array(value)
        return float(array.item()) if array is not None and array.size == 1 and is_real(array) else None

    def _ingredients(self, value: Value) -> list[Value]:
        node = value.node
        if value in self._given or node.op in SHAPE_OPS:
            return []
        if choice := self.decisions.choice(value):
            taken = self.of(choice[0])
            return list(choice) if taken is None else [choice[1 if taken else 2]]
        if node.op == ARGUMENT:
            return self.decisions.passed(value)
        if is_well_formed(node):
            bodies = [node.body("body")] if node.op in LOOP_OPS else branches(node)
            return [body.results[value.number] for body in bodies if body]
        return [same] if (same := self.decisions.same_as(value)) else list(node.inputs)

    def feeding(self, results: Iterable[Value]) -> set[Value]:
        """The values that go into the results, in bodies too. A branch that is known not to be taken is left out."""
        return reach(results, self._ingredients)
