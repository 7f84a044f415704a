"""The ops that compute with each weight, followed through reads, casts, control flow and function calls."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tfckpt._checkpoint import Contents
from tfckpt._graph.functions import CALL_OPS
from tfckpt._graph.graph import Graph, attr
from tfckpt._graph.saver import saved_tensors
from tfckpt._proto import Message
from tfckpt._tensors import constants
from tfckpt._tensors.regions import Shape

#: Ops whose first input comes out with its axes as they were.
_CARRIERS = re.compile(
    "(?:Ref)?(?:Identity|Enter|Switch)|ReadVariableOp|Cast|StopGradient|Snapshot|CheckNumerics|ExpandDims|"
    r"FakeQuant\w+|QuantizeAndDequantize\w*|Dequantize"
)
#: For each op that calls functions: the attributes that name them, and the inputs that are not arguments.
_CALLS = {
    **dict.fromkeys(CALL_OPS, (("f",), 0)),
    **dict.fromkeys(("While", "StatelessWhile"), (("body",), 0)),
    **dict.fromkeys(("If", "StatelessIf"), (("then_branch", "else_branch"), 1)),
}
#: The backward pass multiplies by the same weights, transposed.
_BACKWARD = re.compile(r"(?:^|/)(?:gradients(?:_\d+)?|gradient_tape)/")
_MAIN = ""


class Consumer(NamedTuple):
    node: Message
    slot: int
    #: Whether a matrix was transposed on its way here.
    flipped: bool
    #: The op that makes the other of the node's first two inputs, or "".
    partner: str


class _Value(NamedTuple):
    function: str
    #: A node, or an argument of the function.
    name: str
    flipped: bool = False


def _producer(text: str) -> str:
    return text.partition(":")[0]


class Consumers:
    def __init__(self, contents: Contents, graph: Graph) -> None:
        self._graph = graph
        self._scopes: dict[str, tuple[dict[str, Message], dict[str, list[tuple[Message, int]]]]] = {}
        self._starts: dict[str, list[_Value]] = {}
        for key, value in self._holders(contents):
            self._starts.setdefault(key, []).append(value)

    def _holders(self, contents: Contents) -> Iterator[tuple[str, _Value]]:
        graph = self._graph
        if contents.format == "frozen_graph":
            yield from ((key, _Value(_MAIN, key)) for key in contents.data)
        elif graph.traced and contents.objects:
            # The variables that a function captures are its last arguments.
            for name, traced in sorted(graph.meta.object_graph_def.concrete_functions.items()):
                captured = zip(reversed(traced.bound_inputs), reversed(self._arguments(name)), strict=False)
                keys = contents.objects.keys
                yield from ((keys[number], _Value(name, argument)) for number, argument in captured if number in keys)
        else:
            yield from ((saved.key, _Value(_MAIN, saved.variable)) for saved in saved_tensors(graph) if saved.variable)

    def _arguments(self, function: str) -> list[str]:
        found = self._graph.functions.get(function)
        return [] if found is None else [argument.name for argument in found.signature.input_arg]

    def _scope(self, function: str) -> tuple[dict[str, Message], dict[str, list[tuple[Message, int]]]]:
        """The nodes by name, and the uses of each."""
        if function not in self._scopes:
            nodes = self._graph.functions[function].node_def if function else self._graph.graph_def.node
            uses: dict[str, list[tuple[Message, int]]] = {}
            for node in nodes:
                for slot, text in enumerate(() if _BACKWARD.search(node.name) else node.input):
                    uses.setdefault(_producer(text), []).append((node, slot))
            self._scopes[function] = {node.name: node for node in nodes}, uses
        return self._scopes[function]

    def _second_input(self, function: str, node: Message) -> list[int] | None:
        """Its values, if it is a constant pair."""
        source = self._scope(function)[0].get(_producer(node.input[1])) if len(node.input) > 1 else None
        if source is None or source.op != "Const":
            return None
        tensor = attr(source, "value").tensor
        if [dim.size for dim in tensor.tensor_shape.dim] != [2]:
            return None
        pair: list[int] = constants.to_array(tensor, self._graph.file, source.name).tolist()
        return pair

    def _onward(self, value: _Value, node: Message, slot: int, shape: Shape) -> Iterable[_Value]:
        """Where the weight goes next, if this op only passes it on."""
        if node.op in _CALLS or node.op in self._graph.functions:
            attributes, skipped = _CALLS.get(node.op, ((), 0))
            called = [attr(node, name).func.name for name in attributes] or [node.op]
            at = slice(slot - skipped, slot - skipped + 1)
            return [_Value(name, argument, value.flipped) for name in called for argument in self._arguments(name)[at]]
        same = value._replace(name=node.name)
        if node.op in ("ConcatV2", "Merge") or (slot == 0 and _CARRIERS.fullmatch(node.op)):
            return [same]
        if slot == 0 and len(shape) == 2 and node.op in ("Transpose", "Reshape"):  # as tensordot makes them
            pair = self._second_input(value.function, node)
            if node.op == "Transpose" and pair is not None:
                return [same._replace(flipped=value.flipped != (pair == [1, 0]))]
            if node.op == "Reshape" and pair == list(shape[::-1] if value.flipped else shape):
                return [same]
        return []

    def of(self, key: str, shape: Shape) -> Iterator[Consumer]:
        """Nearest first, and then in the order in which the graph was built."""
        queue = deque(self._starts.get(key, ()))
        seen = set(queue)
        while queue:
            value = queue.popleft()
            nodes, uses = self._scope(value.function)
            for node, slot in uses.get(value.name, ()):
                other = nodes.get(_producer(node.input[1 - slot])) if slot < 2 <= len(node.input) else None
                yield Consumer(node, slot, value.flipped, "" if other is None else other.op)
                fresh = [after for after in self._onward(value, node, slot, shape) if after not in seen]
                seen.update(fresh)
                queue.extend(fresh)
