"""Rebuilding If and While from TensorFlow 1's Switch, Merge and frames (see frames.py).

The result has TensorFlow 2's form. An If takes the predicate and then the arguments of both branches. A While's inputs,
its body's arguments and results, and its outputs all correspond. Each Merge and Exit stays as an Identity of its name.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property

from tfckpt._graph.attributes import Function, ShapeAttr
from tfckpt._graph.graph import BACK_EDGES, MISSING, Graph, Node, Value, ancestors, is_loop_merge
from tfckpt._graph.ops import Trait, has
from tfckpt._graph.ops.build import Builder
from tfckpt._graph.passes.bodies import CONTROL_FLOW_OPS
from tfckpt._graph.passes.frames import Branch, Place, Places, from_outside, has_frames, is_loop_switch, plain_op
from tfckpt._graph.passes.inline import DEEPEST
from tfckpt._graph.passes.ordering import acts
from tfckpt._graph.passes.tensor_arrays import arrays_to_lists
from tfckpt._graph.rewrite import Rewriter, with_bodies
from tfckpt._graph.walks import follow, reach, sources_first
from tfckpt.errors import UnsupportedError


def _refusal(node: Node, cause: str) -> UnsupportedError:
    return UnsupportedError(cause, file=node.graph.file, tensor=node.name)


def _irregular(node: Node) -> UnsupportedError:
    return _refusal(node, "is part of control flow that is not nested as tf.cond and tf.while_loop write it")


def _unrouted(value: Value) -> Value:
    return follow(value, from_outside)


def _has_effect(node: Node) -> bool:
    """Whether waiting for the node matters. Most ordering edges only tie a constant to its branch or loop."""

    def stands_for(waited: Node) -> list[Node]:
        grouping = waited.op == "NoOp" or has(waited, Trait.PASSES) or plain_op(waited) == "Merge"
        return waited.sources if grouping and not is_loop_merge(waited) else []

    return any(map(acts, reach([node], stands_for)))


class _Region:
    """One new graph in the making: the top level, a branch, or a loop's condition or body."""

    def __init__(self, structure: _Regions, place: Place, name: str = "") -> None:
        self.structure, self.place = structure, place
        old = structure.graph
        self.rewriter = Rewriter(old)
        self.graph = self.rewriter.new
        if place:
            self.graph.name, self.graph.origin = name, None
        #: The values that it takes from outside, and the nodes outside that it waits for.
        self.captured: dict[Value, Value] = {}
        self.awaited: dict[Node, None] = {}

    def argument(self, value: Value, shape_holds: bool = True) -> Value:
        name = value.node.name if not value.number else f"{value.node.name}_{value.number}"
        return self.graph.add_argument(f"{name}/arg", value.dtype, value.stated if shape_holds else None)

    def _is_inside(self, node: Node) -> bool:
        place = self.structure.places.of_node.get(node, ())
        if place is None or len(place) > len(self.place) or place != self.place[: len(place)]:
            raise (
                _irregular(node)
                if place is None
                else _refusal(node, "lies inside a cond or a loop; ask for its result")
            )
        return place == self.place

    def _needs(self, unit: Node | _Compound) -> list[Node | _Compound]:
        nodes = [value.node for value in map(_unrouted, unit.inputs) if value not in self.rewriter.values]
        return self._units([*nodes, *self._waits(unit)])[::-1]

    def _waits(self, unit: Node | _Compound) -> list[Node]:
        return [node for node in unit.after if _has_effect(node)]

    def _units(self, nodes: Iterable[Node]) -> list[Node | _Compound]:
        inside = (node for node in nodes if node.op != MISSING and self._is_inside(node))
        return [self.structure.compounds.get(node, node) for node in inside]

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
            if isinstance(unit, Node):
                if plain_op(unit) in ("Switch", "Merge", "Enter", "Exit", "NextIteration"):
                    raise _irregular(unit)
                attrs = with_bodies(unit, _in_body) if unit.op in CONTROL_FLOW_OPS else None
                twin = self.rewriter.copy(unit, inputs=inputs, attrs=attrs)
            else:
                twin = unit.write(self, inputs)
            twin.after = self.rewriter.standing_for(waits)
        return [self.value(value) for value in values]

    def finish(self, leading: Sequence[Value], captured: Iterable[Value], results: Sequence[Value]) -> Function:
        """Give it the arguments that its sibling takes too, in one order."""
        self.graph.arguments = [*leading, *[self.captured.get(value) or self.argument(value) for value in captured]]
        self.graph.results, self.graph.reserved = list(results), ()
        return Function(self.graph.name, self.graph)


class _Compound:
    """A cond or a loop. `ends` are its Merge or Exit nodes."""

    def __init__(self, structure: _Regions, ends: list[Node]) -> None:
        self.structure, self.ends = structure, ends
        self.name = ends[0].scope or ends[0].name

    @cached_property
    def _built(self) -> tuple[list[Value], list[Node], dict[str, Function]]:
        inputs, regions, functions = self._build()
        waits = [node for region in regions for node in region.awaited]
        return inputs, [*waits, *self._waits_outside()], functions

    def _build(self) -> tuple[list[Value], list[_Region], dict[str, Function]]:
        """Its inputs, and its two graphs as regions and as attributes."""
        raise NotImplementedError

    def _waits_outside(self) -> list[Node]:
        return []

    def write(self, region: _Region, inputs: list[Value]) -> Node:
        raise NotImplementedError

    @property
    def inputs(self) -> list[Value]:
        return self._built[0]

    @property
    def after(self) -> list[Node]:
        return self._built[1]

    def _region(self, place: Place, part: str) -> _Region:
        if len(place) > DEEPEST:
            raise _refusal(self.ends[0], f"lies in more than {DEEPEST} conds and loops")
        return _Region(self.structure, place, self.structure.function_name(f"{self.name}_{part}"))

    def _name_ends(self, region: _Region, outputs: Iterable[Value]) -> None:
        for end, output in zip(self.ends, outputs, strict=True):
            kept = [(output.dtype, end.outputs[0].stated)]
            twin = region.graph.add(end.name, "Identity", [output], {"T": output.dtype}, kept)
            region.rewriter[end.outputs[0]], region.rewriter.waits[end] = twin.outputs[0], [twin]


class _Cond(_Compound):
    def _build(self) -> tuple[list[Value], list[_Region], dict[str, Function]]:
        places, regions, results = self.structure.places, [], []
        for taken, part in ((True, "then"), (False, "else")):
            values = [v for merge in self.ends for v in merge.inputs if self.structure.branch(v).taken == taken]
            regions.append(self._region(places.of(values[0]) or (), part))
            results.append(regions[-1].write(values))
        captured = list({value: None for region in regions for value in region.captured})
        then, otherwise = (region.finish((), captured, values) for region, values in zip(regions, results, strict=True))
        predicate = self.structure.branch(self.ends[0].inputs[0]).predicate
        return [predicate, *captured], regions, {"then_branch": then, "else_branch": otherwise}

    def write(self, region: _Region, inputs: list[Value]) -> Node:
        types = tuple(merge.outputs[0].dtype for merge in self.ends)
        node = Builder(region.graph).node("If", inputs[0], inputs[1:], name=self.name, Tout=types, **self._built[2])
        self._name_ends(region, node.outputs)
        return node


class _Loop(_Compound):
    def __init__(self, structure: _Regions, place: Place, exits: list[Node]) -> None:
        super().__init__(structure, exits)
        self.place, self.merges = place, structure.loop_merges.get(place, [])

    def _entered(self, merge: Node) -> tuple[Node, Value]:
        """A loop variable's Enter, and its value for the next turn."""
        enters = [value.node for value in merge.inputs if plain_op(value.node) == "Enter"]
        backs = [value.node for value in merge.inputs if value.node.op in BACK_EDGES]
        if len(enters) != 1 or len(backs) != 1 or len(backs[0].inputs) != 1:
            raise _irregular(merge)
        return enters[0], backs[0].inputs[0]

    def _waits_outside(self) -> list[Node]:
        return [node for merge in self.merges for node in self._entered(merge)[0].after]

    def _build(self) -> tuple[list[Value], list[_Region], dict[str, Function]]:
        switches = [end.inputs[0].node for end in self.ends]
        if not all(is_loop_switch(switch) and switch.inputs[0].node in self.merges for switch in switches):
            raise _irregular(self.ends[0])
        regions = [self._region(self.place, "cond"), self._region(self.place, "body")]
        carried = [[self._carry(region, merge) for merge in self.merges] for region in regions]
        going_on = regions[0].write(switches[0].inputs[1].node.inputs)
        following = regions[1].write([self._entered(merge)[1] for merge in self.merges])
        captured = list({value: None for region in regions for value in region.captured})
        cond = regions[0].finish(carried[0], captured, going_on)
        body = regions[1].finish(carried[1], captured, following)
        regions[1].graph.results += regions[1].graph.arguments[len(self.merges) :]
        first = [self._entered(merge)[0].inputs[0] for merge in self.merges]
        return [*first, *captured], regions, {"cond": cond, "body": body}

    def _carry(self, region: _Region, merge: Node) -> Value:
        argument = region.rewriter[merge.outputs[0]] = region.argument(merge.outputs[0])
        for switch in filter(is_loop_switch, merge.users):
            region.rewriter[switch.outputs[1]] = argument
        return argument

    def write(self, region: _Region, inputs: list[Value]) -> Node:
        functions = self._built[2]
        assert functions["body"].body is not None
        shapes = [ShapeAttr(value.stated) for value in functions["body"].body.arguments]
        node = Builder(region.graph).node("While", inputs, name=self.name, output_shapes=shapes, **functions)
        position = {merge: number for number, merge in enumerate(self.merges)}
        self._name_ends(region, [node.outputs[position[end.inputs[0].node.inputs[0].node]] for end in self.ends])
        return node


class _Regions:
    """The conds and loops of a graph."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.places = graph, Places(graph)
        self.loop_merges: dict[Place, list[Node]] = {}
        self.compounds: dict[Node, _Compound] = {}
        self._names = Graph()
        self._names.reserved = graph.functions
        exits: dict[Place, list[Node]] = {}
        merges: dict[tuple[Place, Value, str], list[Node]] = {}
        for node in graph.nodes.values():
            place, op = self.places.of_node[node], plain_op(node)
            if place is None or not node.outputs:
                continue
            if is_loop_merge(node):
                self.loop_merges.setdefault(place, []).append(node)
            elif op == "Merge":
                # One predicate may serve many conds. Each has a scope of its own.
                merges.setdefault((place, self.branch(node.inputs[0]).predicate, node.scope), []).append(node)
            elif op == "Exit":
                exits.setdefault(self.places.of(node.inputs[0]) or (), []).append(node)
        compounds: list[_Compound] = [_Loop(self, place, ends) for place, ends in exits.items()]
        compounds += [_Cond(self, ends) for group in merges.values() for ends in self._independent(group)]
        self.compounds = {end: compound for compound in compounds for end in compound.ends}

    def _independent(self, merges: list[Node]) -> list[list[Node]]:
        """Merges can be the results of one If unless one of them needs another."""
        if len(merges) == 1:
            return [merges]
        carried = {merge for group in self.loop_merges.values() for merge in group}
        earlier = ancestors((source for merge in merges for source in merge.sources), stop=carried)
        return [merges] if earlier.isdisjoint(merges) else [[merge] for merge in merges]

    def branch(self, value: Value) -> Branch:
        place = self.places.of(value)
        assert place and isinstance(place[-1], Branch)
        return place[-1]

    def function_name(self, wanted: str) -> str:
        name = self._names.fresh_name("".join(c if c.isascii() and c.isalnum() else "_" for c in wanted))
        return self._names.add(name, "NoOp", (), {}, ()).name


def _in_body(_attribute: str, body: Graph) -> Graph:
    return rebuild_control_flow(body)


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
            raise _refusal(value.node, "lies inside a cond or a loop; ask for its result")
    results = top.write(graph.results, effects)
    top.graph.effects = top.rewriter.standing_for(graph.effects)
    top.finish([top.rewriter[value] for value in graph.arguments], (), results)
    return top.graph
