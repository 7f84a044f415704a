"""Going through a graph of primitives, with a rule for each."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tfckpt._export.keras.calls import NewLayer
from tfckpt._export.keras_graph import arrays
from tfckpt._export.keras_graph.rulers import size_of
from tfckpt._export.keras_graph.sizes import Length
from tfckpt._export.keras_graph.weights import Homes, Unread
from tfckpt._export.keras_graph.workbench import Item, NewTensor, Workbench, layer_name, working_type
from tfckpt._graph.graph import ARGUMENT, Graph, Node, Value
from tfckpt._graph.ops.description import DESCRIPTIONS
from tfckpt._layers.names import LayerNames
from tfckpt._lazy import np
from tfckpt._translate.primitives.builder import ABSENT, bodies_of, graphs_in, primitives_in
from tfckpt._translate.primitives.table import RuleT, RuleTable, Untranslatable
from tfckpt._translate.primitives.translate import Translation

#: What a rule raises when shapes do not fit together, as in a damaged file.
_MISFITS = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)
#: What TensorFlow's functions call their ops, where that is not the op's type.
_STOCK_NAMES = "merge truediv stack unstack convtranspose maxpoold convd reshape clipbyvalue dropout"
#: Stands for a value that could not be written.
_FAILED = object()


class KerasRule(NamedTuple):
    #: Takes the `GraphWalk`, the primitive, and one argument for each input. Gives the output, or a list of them.
    function: Callable[..., Any]
    #: Whether it is given a constant of the model's own as an `Unread`, and not as an `Item`.
    takes_unread: bool


KERAS_RULES = RuleTable()


def writes(ops: str, *, takes_unread: bool = False) -> Callable[[RuleT], RuleT]:
    return KERAS_RULES.enter(ops, lambda function: KerasRule(function, takes_unread))


def _moves_only_ones(node: Node, inputs: Sequence[Any]) -> bool:
    if node.op != "Transpose" or not isinstance(inputs[0], NewTensor):
        return False
    others = [axis for axis in node.attrs["perm"] if inputs[0].shape[axis] != 1]
    return others == sorted(others)


class GraphWalk(Workbench):
    def __init__(self, primitives: Translation, names: LayerNames, trains: Callable[[Node], bool], joins: bool) -> None:
        super().__init__()
        top, self.sources = primitives.graph, primitives.sources
        self.nodes = nodes = list(primitives_in(top))
        #: Whether several layers may become one, such as a Bidirectional, and the layers that have.
        self.joins, self.replaced = joins, list[NewLayer]()
        #: How many primitives the loops have taken so far.
        self.unrolled = 0
        self.names, self.homes = names, Homes(self, nodes, trains)
        #: An `Item`, an `Unread`, a tuple of items for a sequence, or None for an input that is left out.
        self.values: dict[Value, Any] = {}
        #: The primitives that could not be written, each with the reason or "".
        self.refused: dict[Node, str] = {}
        #: The primitives whose results the rule of an earlier one has given already.
        self.absorbed: set[Node] = set()
        self._unshaped: dict[NewTensor, NewTensor] = {}
        self._users: dict[Value, list[Node]] = {}
        self._given = Counter(value for graph in graphs_in(top) for value in graph.results)
        self._read = {*self._given, *(value for node in nodes for value in node.inputs)}
        for node in nodes:
            for value in dict.fromkeys(node.inputs) if node.op not in ("Shape", "Size") else ():
                self._users.setdefault(value, []).append(node)

    def users(self, value: Value) -> list[Node] | None:
        """Those that read its elements. None if a graph gives it, or a body uses it."""
        users = self._users.get(value, [])
        return None if self._given[value] or any(user.graph is not value.node.graph for user in users) else users

    def is_used(self, value: Value) -> bool:
        return value in self._read

    def only_user(self, value: Value) -> Node | None:
        users = self.users(value)
        return users[0] if users and len(users) == 1 else None

    def absorb(self, nodes: Sequence[Node], result: Item) -> None:
        """The result of the last node is at hand. The others have its shape, and nothing else reads them."""
        for node in nodes:
            self.absorbed.add(node)
            self.values[node.outputs[0]] = result

    def item(self, given: Any) -> Any:
        return self.homes.item(given) if isinstance(given, Unread) else given

    def fixed(self, given: Item, what: str) -> Any:
        """Its values as plain numbers, for an operation that takes them as an option."""
        if not isinstance(given, np.ndarray) or given.dtype == object:
            raise Untranslatable(f"whose {what} is computed as the model runs")
        return given.tolist()

    def sizes(self, value: Value) -> list[Length]:
        """The elements of a vector or a scalar that is not negative, but for constants."""
        given, node = self.item(self.values[value]), value.node
        if isinstance(given, np.ndarray):
            return list(given.reshape(-1).tolist())
        if node.op in ("Concat", "Unsqueeze") or (node.op == "Cast" and node.inputs[0].kind == "int"):
            return [size for part in node.inputs[: None if node.op == "Concat" else 1] for size in self.sizes(part)]
        if not given.ndim:
            return [size_of(self, given)]
        if not isinstance(count := given.shape[0], int):
            raise Untranslatable("with sizes whose number is not known")
        return [size_of(self, self.tensor(arrays.indexed(self, given, {0: place}))) for place in range(count)]

    def run(self, graph: Graph, arguments: Sequence[Any]) -> list[Any]:
        """A primitive that cannot be written is noted, and the work goes on, so that all are found at once."""
        self.values.update(zip(graph.arguments, arguments, strict=True))
        self.absorbed -= set(graph.nodes.values())
        for node in graph.nodes.values():
            if node.op != ARGUMENT and node not in self.absorbed:
                self.values.update(zip(node.outputs, self._outputs(node), strict=True))
        return [self.values[value] for value in graph.results]

    def run_body(self, graph: Graph, arguments: Sequence[Any], may_be_idle: bool = False) -> list[Any]:
        outer = self.scope, self.may_be_idle
        self.may_be_idle |= may_be_idle
        results = self.run(graph, arguments)
        self.scope, self.may_be_idle = outer
        if any(result is _FAILED for result in results):
            raise Untranslatable("whose body cannot be translated")
        return [self.item(result) for result in results]

    def _scope_of(self, source: Node) -> tuple[str, bool]:
        """What to name a layer after, and whether that is a name which the author gave to this very op."""
        own = source.name.rpartition("/")[2]
        stem, op = (re.sub(r"[_\d]", "", text).lower() for text in (own, source.op))
        scopes = self.names.of((), source.name) if source.scope else ()
        is_stock = (
            stem.startswith(op)
            or op.startswith(stem)
            or stem in _STOCK_NAMES.split()
            or own.partition("_")[0] in DESCRIPTIONS
        )
        if not is_stock and not source.op.startswith("_"):
            return layer_name([*scopes, own]), True
        return "" if scopes in ((), (own.lower(),)) else layer_name(scopes), False

    def _outputs(self, node: Node) -> list[Any]:
        if node.op in ("Const", ABSENT):
            return [Unread(node) if node.op == "Const" else None]
        inputs, rule = [self.values[value] for value in node.inputs], KERAS_RULES.get(node.op)
        if rule is None:
            self.refused[node] = ""
        elif not any(given is _FAILED for given in inputs):
            self.scope, self.is_named = self._scope_of(self.sources.get(node, node))
            try:
                return self._applied(rule, node, inputs)
            except Untranslatable as reason:
                self.refused[node] = str(reason)
            except _MISFITS as error:
                if not self.refused:  # otherwise a stand-in may be to blame
                    self.refused[node] = f"whose inputs and attributes do not fit together: {error}"
        inner = (each for body in bodies_of(node) for each in primitives_in(body))
        self.refused |= {each: "" for each in inner if each.op not in (*KERAS_RULES, "Const", ABSENT, ARGUMENT)}
        return [self._stand_in(value) for value in node.outputs]

    def _stand_in(self, value: Value) -> Any:
        """For a value that could not be written, so that the primitives after it are tried too."""
        if value.shape is None or value.kind not in ("float", "int", "bool"):
            return _FAILED
        return self.result(self.zero.keras, f"{value.kind}32".replace("bool32", "bool"), value.shape)

    def _in_one_step(self, x: Item, result: Item) -> Item:
        """Steps that leave the elements in their order are one Reshape, or none."""
        if not isinstance(x, NewTensor) or not isinstance(result, NewTensor):
            return result
        source = self._unshaped.get(x, x)
        free = [size for size in result.shape if not isinstance(size, int)]
        if source is not x and (result.shape == source.shape or len(free) < 2):
            result = self.tensor(arrays.reshaped(self, source, result.shape))
        if result is not source:
            self._unshaped[result] = source
        return result

    def _applied(self, rule: KerasRule, node: Node, inputs: list[Any]) -> list[Any]:
        for value in node.outputs:
            working_type(value.type_name or "bool")
        result = rule.function(self, node, *(inputs if rule.takes_unread else map(self.item, inputs)))
        if node.op in ("Reshape", "Squeeze", "Unsqueeze") or _moves_only_ones(node, inputs[:1]):
            result = self._in_one_step(self.item(inputs[0]), result)
        results = result if isinstance(result, list) else [result]
        for value, given in zip(node.outputs, results, strict=True):
            if isinstance(given, NewTensor) and value.shape is not None and len(value.shape) != given.ndim:
                raise ValueError(f"its result has {given.ndim} axes, and the graph states {len(value.shape)}")
        return results
