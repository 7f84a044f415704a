"""Rebuilding If and While from TensorFlow 1's Switch, Merge and frames (see frames.py).

The result has TensorFlow 2's form. An If takes the predicate and then the arguments of both branches. A While's inputs,
its body's arguments and results, and its outputs all correspond. Each Merge and Exit stays as an Identity of its name.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from tfckpt._graph.attributes import Function, ShapeAttr
from tfckpt._graph.graph import BACK_EDGES, MISSING, Graph, Node, Value, ancestors, is_loop_merge
from tfckpt._graph.ops import Trait, has
from tfckpt._graph.ops.build import Builder
from tfckpt._graph.passes.bodies import CONTROL_FLOW_OPS
from tfckpt._graph.passes.frames import Branch, Place, Places, from_outside, has_frames, is_loop_switch, plain_op
from tfckpt._graph.passes.inline import DEEPEST
from tfckpt._graph.passes.side_effects import acts
from tfckpt._graph.passes.tensor_arrays import arrays_to_lists
from tfckpt._graph.rewrite import Rewriter, with_bodies
from tfckpt._graph.walks import follow, reach, sources_first
from tfckpt.errors import UnsupportedError


def _refusal(node: Node, cause: str) -> UnsupportedError:
    return UnsupportedError(cause, file=node.graph.file, tensor=node.name)


def _irregular(node: Node) -> UnsupportedError:
    return _refusal(node, "is part of control flow that is not nested as tf.cond and tf.while_loop write it")


def _inside(node: Node) -> UnsupportedError:
    return _refusal(node, "lies inside a cond or a loop; ask for its result")


def _unrouted(value: Value) -> Value:
    return follow(value, from_outside)


def _has_effect(node: Node) -> bool:
    """Whether waiting for the node matters. Most ordering edges only tie a constant to its branch or loop."""

    def stands_for(waited: Node) -> list[Node]:
        grouping = waited.op == "NoOp" or has(waited, Trait.PASSES) or plain_op(waited) == "Merge"
        return waited.sources if grouping and not is_loop_merge(waited) else []

    return any(map(acts, reach([node], stands_for)))


@dataclass(eq=False)
class _Compound:
    """The If or the While that a cond or a loop becomes. Its `inputs` and `after` are of the old graph."""

    op: str
    inputs: list[Value]
    after: list[Node]
    attrs: dict[str, Any]
    #: Its Merge or Exit nodes, each with the number of the output that it gives.
    ends: dict[Node, int]


def _name_of(ends: Iterable[Node]) -> str:
    return next(end.scope or end.name for end in ends)


class _Region:
    """One new graph in the making: the top level, a branch, or a loop's condition or body."""

    def __init__(self, structure: _Regions, place: Place, name: str = "") -> None:
        self.structure, self.place = structure, place
        self.rewriter = Rewriter(structure.graph)
        self.graph = self.rewriter.new
        if place:
            self.graph.name, self.graph.origin = name, None
        #: The values that it takes from outside, and the nodes outside that it waits for.
        self.captured: dict[Value, Value] = {}
        self.awaited: dict[Node, None] = {}

    def argument(self, value: Value) -> Value:
        name = value.node.name if not value.number else f"{value.node.name}_{value.number}"
        return self.graph.add_argument(f"{name}/arg", value.dtype, value.stated)

    def _is_inside(self, node: Node) -> bool:
        place = self.structure.places.of_node.get(node, ())
        if place is None:
            raise _irregular(node)
        if place != self.place[: len(place)]:
            raise _inside(node)
        return place == self.place

    def _needs(self, unit: Node | _Compound) -> list[Node | _Compound]:
        nodes = [value.node for value in map(_unrouted, unit.inputs) if value not in self.rewriter.values]
        return self._units([*nodes, *self._waits(unit)])[::-1]

    def _waits(self, unit: Node | _Compound) -> list[Node]:
        return [node for node in unit.after if _has_effect(node)]

    def _units(self, nodes: Iterable[Node]) -> list[Node | _Compound]:
        return [self.structure.unit(node) for node in nodes if node.op != MISSING and self._is_inside(node)]

    def value(self, value: Value) -> Value:
        """The counterpart of a value that has been written, or that comes from outside."""
        value = _unrouted(value)
        if value not in self.rewriter.values and not self._is_inside(value.node):
            if value.node.op == "Const":
                self.rewriter.copy(value.node).after = ()
            elif value.node.op != MISSING:
                self.rewriter[value] = self.captured[value] = self.argument(value)
        return self.rewriter[value]

    def write(self, values: Sequence[Value], effects: Sequence[Node] = ()) -> list[Value]:
        """Write all that the values and the effects need, and give the values' counterparts."""
        nodes = [value.node for value in map(_unrouted, values) if value not in self.rewriter.values]
        for unit in sources_first(self._units([*nodes, *effects]), self._needs):
            inputs, waits = [self.value(value) for value in unit.inputs], self._waits(unit)
            self.awaited.update({node: None for node in waits if not self._is_inside(node)})
            twin = self._copy(unit, inputs) if isinstance(unit, Node) else self._add(unit, inputs)
            twin.after = self.rewriter.standing_for(waits)
        return [self.value(value) for value in values]

    def _copy(self, node: Node, inputs: list[Value]) -> Node:
        if plain_op(node) in ("Switch", "Merge", "Enter", "Exit", "NextIteration"):
            raise _irregular(node)
        attrs = with_bodies(node, lambda _, body: rebuild_control_flow(body)) if node.op in CONTROL_FLOW_OPS else None
        return self.rewriter.copy(node, inputs=inputs, attrs=attrs)

    def _add(self, compound: _Compound, inputs: list[Value]) -> Node:
        arguments = [inputs[0], inputs[1:]] if compound.op == "If" else [inputs]
        node = Builder(self.graph).node(compound.op, *arguments, name=_name_of(compound.ends), **compound.attrs)
        for end, number in compound.ends.items():
            output, kept = node.outputs[number], end.outputs[0]
            twin = self.graph.add(end.name, "Identity", [output], {"T": output.dtype}, [(output.dtype, kept.stated)])
            self.rewriter[kept], self.rewriter.waits[end] = twin.outputs[0], [twin]
        return node

    def carry(self, merge: Node) -> Value:
        """The argument for a loop variable."""
        argument = self.rewriter[merge.outputs[0]] = self.argument(merge.outputs[0])
        for switch in filter(is_loop_switch, merge.users):
            self.rewriter[switch.outputs[1]] = argument
        return argument

    def finish(self, leading: Sequence[Value], captured: Iterable[Value], results: Sequence[Value]) -> Function:
        """Give it the arguments that its sibling takes too, in one order."""
        self.graph.arguments = [*leading, *[self.captured.get(value) or self.argument(value) for value in captured]]
        self.graph.results, self.graph.reserved = list(results), ()
        return Function(self.graph.name, self.graph)


def _entered(merge: Node) -> tuple[Node, Value]:
    """A loop variable's Enter, and its value for the next turn."""
    enters = [value.node for value in merge.inputs if plain_op(value.node) == "Enter"]
    backs = [value.node for value in merge.inputs if value.node.op in BACK_EDGES]
    if len(enters) != 1 or len(backs) != 1 or len(backs[0].inputs) != 1:
        raise _irregular(merge)
    return enters[0], backs[0].inputs[0]


class _Regions:
    """The conds and loops of a graph."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.places = graph, Places(graph)
        self._loop_merges: dict[Place, list[Node]] = {}
        self._compounds: dict[Node, _Compound] = {}
        self._names = Graph()
        self._names.reserved = graph.functions
        exits: dict[Place, list[Node]] = {}
        merges: dict[tuple[Place, Value, str], list[Node]] = {}
        for node in graph.nodes.values():
            place, op = self.places.of_node[node], plain_op(node)
            if place is None or not node.outputs:
                continue
            if is_loop_merge(node):
                self._loop_merges.setdefault(place, []).append(node)
            elif op == "Merge":
                # One predicate may serve many conds. Each has a scope of its own.
                merges.setdefault((place, self._branch(node.inputs[0]).predicate, node.scope), []).append(node)
            elif op == "Exit":
                exits.setdefault(self.places.of(node.inputs[0]) or (), []).append(node)
        conds = [ends for group in merges.values() for ends in self._independent(group)]
        #: For each Merge or Exit that ends a cond or a loop, all that end the same one.
        self._ends = {end: ends for ends in (*exits.values(), *conds) for end in ends}

    def _independent(self, merges: list[Node]) -> list[list[Node]]:
        """Merges can be the results of one If unless one of them needs another."""
        if len(merges) == 1:
            return [merges]
        carried = {merge for group in self._loop_merges.values() for merge in group}
        earlier = ancestors((source for merge in merges for source in merge.sources), stop=carried)
        return [merges] if earlier.isdisjoint(merges) else [[merge] for merge in merges]

    def _branch(self, value: Value) -> Branch:
        place = self.places.of(value)
        assert place and isinstance(place[-1], Branch)
        return place[-1]

    def _region(self, ends: list[Node], place: Place, part: str) -> _Region:
        if len(place) > DEEPEST:
            raise _refusal(ends[0], f"lies in more than {DEEPEST} conds and loops")
        name = self._names.fresh_name(re.sub(r"[^A-Za-z0-9]", "_", f"{_name_of(ends)}_{part}"))
        self._names.add(name, "NoOp", (), {}, ())
        return _Region(self, place, name)

    def unit(self, node: Node) -> Node | _Compound:
        """The node, or the cond or the loop that it ends. That is built only once something needs it."""
        if (ends := self._ends.get(node)) and node not in self._compounds:
            self._compounds |= dict.fromkeys(ends, self._cond(ends) if plain_op(node) == "Merge" else self._loop(ends))
        return self._compounds.get(node, node)

    def _cond(self, merges: list[Node]) -> _Compound:
        def written(taken: bool, part: str) -> tuple[_Region, list[Value]]:
            values = [value for merge in merges for value in merge.inputs if self._branch(value).taken == taken]
            region = self._region(merges, self.places.of(values[0]) or (), part)
            return region, region.write(values)

        (then, if_true), (otherwise, if_false) = written(True, "then"), written(False, "else")
        captured = then.captured | otherwise.captured
        attrs = {
            "Tout": tuple(merge.outputs[0].dtype for merge in merges),
            "then_branch": then.finish((), captured, if_true),
            "else_branch": otherwise.finish((), captured, if_false),
        }
        inputs = [self._branch(merges[0].inputs[0]).predicate, *captured]
        ends = {merge: number for number, merge in enumerate(merges)}
        return _Compound("If", inputs, [*then.awaited, *otherwise.awaited], attrs, ends)

    def _loop(self, exits: list[Node]) -> _Compound:
        place = self.places.of(exits[0].inputs[0]) or ()
        merges, switches = self._loop_merges.get(place, []), {end: end.inputs[0].node for end in exits}
        if not all(is_loop_switch(switch) and switch.inputs[0].node in merges for switch in switches.values()):
            raise _irregular(exits[0])
        enters, next_values = zip(*map(_entered, merges), strict=True)
        cond, body = self._region(exits, place, "cond"), self._region(exits, place, "body")
        tested, carried = list(map(cond.carry, merges)), list(map(body.carry, merges))
        going_on, following = cond.write(switches[exits[0]].inputs[1].node.inputs), body.write(next_values)
        captured = cond.captured | body.captured
        attrs: dict[str, Any] = {
            "cond": cond.finish(tested, captured, going_on),
            "body": body.finish(carried, captured, following),
        }
        body.graph.results += body.graph.arguments[len(merges) :]
        attrs["output_shapes"] = [ShapeAttr(value.stated) for value in body.graph.arguments]
        inputs = [*(enter.inputs[0] for enter in enters), *captured]
        after = [*cond.awaited, *body.awaited, *(node for enter in enters for node in enter.after)]
        ends = {end: merges.index(switch.inputs[0].node) for end, switch in switches.items()}
        return _Compound("While", inputs, after, attrs, ends)


def rebuild_control_flow(graph: Graph) -> Graph:
    """The graph with If and While in place of Switch and Merge, and with tensor lists in place of TensorArrays.

    Only what the results and the effects need is kept, so prune a whole model first. Gradients' loops are refused.
    """
    graph = arrays_to_lists(graph)
    if not has_frames(graph):
        return graph
    structure = _Regions(graph)
    top = _Region(structure, ())
    effects = [*(value.node for value in graph.arguments), *graph.effects]
    for value in graph.results:
        if structure.places.of(value):
            raise _inside(value.node)
    results = top.write(graph.results, effects)
    top.graph.effects = top.rewriter.standing_for(graph.effects)
    top.finish([top.rewriter[value] for value in graph.arguments], (), results)
    return top.graph
