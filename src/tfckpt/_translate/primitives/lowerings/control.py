"""If, Case and While."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any

from tfckpt._graph.graph import Graph, Node, Value, rank_of
from tfckpt._graph.passes.bodies import IF_OPS, branches, counters, is_well_formed, limits_of, unchanging
from tfckpt._graph.shapes import inverse
from tfckpt._storage.tensors.dtypes import BOOL, INT64
from tfckpt._translate.primitives.builder import OpBuilder
from tfckpt._translate.primitives.lower import Complex, Items, LookupTable, Lowered, Reserved, Stacked, lower_graph
from tfckpt._translate.primitives.lowerings.lists import as_sequence
from tfckpt._translate.primitives.operand import TO_THE_END, Operand, Order, Size, same
from tfckpt._translate.primitives.table import Untranslatable, lowers

_TAKE_ALL_ROWS = ("TensorListStack", "TensorListGather", "TensorListLength")


def _parts(build: OpBuilder, item: Lowered) -> list[Operand]:
    """The tensors as which something enters or leaves a body."""
    if isinstance(item, LookupTable):
        raise Untranslatable("that chooses between tables")
    if isinstance(item, (Operand, Complex)):
        return [item] if isinstance(item, Operand) else list(item)
    return [as_sequence(build, item)]


def _joined(like: Lowered, parts: Iterator[Operand]) -> Lowered:
    """The inverse of `_parts`."""
    if isinstance(like, Complex):
        return Complex(next(parts), next(parts))
    return next(parts) if isinstance(like, Operand) else Items(next(parts))


def _lowered_whole(build: OpBuilder, body: Graph, arguments: Sequence[Any], results: Sequence[Value]) -> list[Any]:
    lowered = lower_graph(build, body, arguments, results)
    if any(item is None for item in lowered):
        raise Untranslatable("whose body cannot be translated")
    return lowered


def _truth(test: Operand) -> Operand:
    """TensorFlow takes a scalar that is not zero as true, and any other tensor that is not empty."""
    if test.shape:
        return test.build.op("Size", test.stored) > 0
    return ~test.equals(b"") if test.dtype.kind == "string" else test.cast(BOOL)


def _choose(build: OpBuilder, tests: Sequence[Operand], bodies: Sequence[Graph], inputs: Sequence[Any]) -> list[Any]:
    """The results of the first body whose test holds, or else of the last."""
    if not tests:
        return _lowered_whole(build, bodies[0], inputs, bodies[0].results)
    graphs: dict[str, Graph] = {}
    orders: list[Order | None] = []
    for part, rest, chosen in (("then", (), bodies), ("else", tests[1:], bodies[1:])):
        with build.body(part) as graphs[f"{part}_branch"]:
            results = _choose(build, rest, chosen, inputs)
            tensors = [tensor for item in results for tensor in _parts(build, item)]
            if part == "then":  # the results keep this branch's layout, where the other one is sure to fit it
                orders = [x.order if all(_same_rank(bodies)) else None for x in tensors]
            build.give([x.transposed(inverse(order)) if order else x for x, order in zip(tensors, orders, strict=True)])
    outputs = build.node("If", [tests[0]], [value.dtype for value in graphs["else_branch"].results], **graphs)
    laid_out = iter(x.transposed(order) if order else x for x, order in zip(outputs, orders, strict=True))
    return [_joined(item, laid_out) for item in results]


def _same_rank(bodies: Sequence[Graph]) -> Iterator[bool]:
    """For each result, whether the branches give it the same number of axes."""
    for results in zip(*(body.results for body in bodies), strict=True):
        ranks = set(map(rank_of, results))
        yield len(ranks) == 1 and None not in ranks


@lowers("If StatelessIf Case StatelessCase", takes_anything=True)
def _branch(build: OpBuilder, node: Node, chooser: Operand, *inputs: Any) -> list[Any]:
    if not is_well_formed(node):
        raise Untranslatable("whose branches are missing or do not fit it")
    bodies = [body for body in branches(node) if body is not None]
    tests = [_truth(chooser)] if node.op in IF_OPS else [chooser.equals(number) for number in range(len(bodies) - 1)]
    return _choose(build, tests, bodies, inputs)


class _LoopLowering:
    """A While's variables are sorted by how ONNX's Loop can best give them.

    One that never changes is used from outside. One that counts the turns comes from the Loop's own count. A list that
    gets one item on each turn is stacked by the Loop. Only the others are carried from turn to turn.
    """

    def __init__(self, build: OpBuilder, node: Node, inputs: Sequence[Any]) -> None:
        cond, body = node.body("cond"), node.body("body")
        assert cond is not None and body is not None
        self.build, self.node, self.inputs, self.cond, self.body = build, node, inputs, cond, body
        self.counters, self.limits = counters(node), limits_of(node)
        self.stacked = {number: item for number in range(len(inputs)) if (item := self._item_of_each_turn(number))}
        apart = {*unchanging(node), *self.stacked, *(self.counters if self.limits else ())}
        self.carried = [number for number in range(len(inputs)) if number not in apart]

    def _item_of_each_turn(self, number: int) -> Value | None:
        start, argument, result = self.inputs[number], self.body.arguments[number], self.body.results[number]
        write = result.node
        if not isinstance(start, Reserved) or write.op not in ("TensorListSetItem", "TensorListPushBack"):
            return None
        only_written = len(argument.uses) == 1 and not result.uses and not self.cond.arguments[number].uses
        if write.inputs[0] is not argument or not only_written or argument in self.body.results:
            return None
        item = write.inputs[-1]
        all_stacked = all(use.node.op in _TAKE_ALL_ROWS for use in self.node.outputs[number].uses)
        is_fixed = item.shape is not None and None not in item.shape
        if self.body.results.count(result) > 1 or not (all_stacked or is_fixed):
            return None  # its items may differ in shape
        if write.op == "TensorListPushBack":
            return item if same(start.length, 0) else None
        return item if self._keeps_last(number) or self._is_turn(write.inputs[1]) else None

    def _is_turn(self, index: Value) -> bool:
        return any(index is self.body.arguments[n] and same(self.inputs[n].number(), 0) for n in self.counters)

    def _keeps_last(self, number: int) -> bool:
        """Keras writes every turn's output to the one place of a list, if only the last is wanted."""
        write = self.body.results[number].node
        index = write.inputs[1].constant() if write.op == "TensorListSetItem" else None
        return index is not None and not index.any() and same(self.inputs[number].length, 1)

    def _turns(self) -> Size:
        limits = _lowered_whole(self.build, self.cond, self.inputs, [limit for _, limit in self.limits])
        pairs = zip(self.limits, limits, strict=True)
        turns: list[Size] = [limit.number() - self.inputs[counter].number() for (counter, _), limit in pairs]
        return reduce(self.build.minimum, turns)

    def _goes_on(self, variables: Sequence[Any]) -> Operand:
        return _truth(_lowered_whole(self.build, self.cond, variables, self.cond.results)[0])

    def _write_body(self, name: str, starts: dict[int, list[Operand]]) -> None:
        build, body, variables = self.build, self.body, list(self.inputs)
        turn, going_on = build.argument(f"{name}/turn", INT64, ()), build.argument(f"{name}/going_on", BOOL, ())
        for number in self.carried:
            old = body.arguments[number]
            shape = old.shape if isinstance(variables[number], (Operand, Complex)) else None
            arguments = [build.argument(old.node.name, start.dtype, shape) for start in starts[number]]
            variables[number] = _joined(variables[number], iter(arguments))
        for number in self.counters if self.limits else ():
            variables[number] = build.as_sizes(turn + self.inputs[number].number(), self.inputs[number].dtype)
        wanted = [*(body.results[number] for number in self.carried), *self.stacked.values()]
        results = _lowered_whole(build, body, variables, wanted)
        if not self.limits:
            following = dict(zip(self.carried, results, strict=False))
            going_on = self._goes_on([following.get(number, item) for number, item in enumerate(variables)])
        build.give([going_on, *(tensor for item in results for tensor in _parts(build, item))])

    def lower(self) -> list[Any]:
        build, results = self.build, list(self.inputs)
        turns, test = (self._turns(), None) if self.limits else (None, self._goes_on(self.inputs))
        starts = {number: _parts(build, self.inputs[number]) for number in self.carried}
        with build.body("body") as graph:
            self._write_body(graph.name, starts)
        given = [turns, test, *(tensor for parts in starts.values() for tensor in parts)]
        outputs = iter(build.node("Loop", given, [value.dtype for value in graph.results[1:]], body=graph))
        for number in self.carried:
            results[number] = _joined(results[number], outputs)
        for number, item in self.stacked.items():
            results[number] = Stacked(self._all_items(number, next(outputs), item, turns))
        if turns is not None:
            for number in self.counters:
                results[number] += build.tensor(build.maximum(turns, 0)).cast(results[number].dtype)
        return results

    def _all_items(self, number: int, rows: Operand, item: Value, turns: Size | None) -> Operand:
        """The list is as long as was reserved, even if the loop ends early."""
        length, write = self.inputs[number].length, self.body.results[number].node
        rows.known(None if item.shape is None else (None, *item.shape))
        if self._keeps_last(number):
            return rows.take([-1])
        if same(turns, length) or same(length, 0):
            return rows
        if write.attrs.get("resize_if_index_out_of_bounds"):
            length = self.build.maximum(length, rows.size(0))
        build, item_dims = self.build, rows.dims().sliced((0, 1, TO_THE_END))
        unwritten = build.concat([build.vector([length - rows.size(0)]), item_dims], 0)
        return build.concat([rows, build.zeros(unwritten, rows.dtype)], 0)


@lowers("While StatelessWhile", takes_anything=True)
def _while(build: OpBuilder, node: Node, *inputs: Any) -> list[Any]:
    if not is_well_formed(node):
        raise Untranslatable("whose body is missing or does not fit it")
    return _LoopLowering(build, node, inputs).lower()
