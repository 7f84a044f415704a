"""Attention: softmax(query @ key) @ value, and the dense layers that project the three and the result."""

from __future__ import annotations

from collections.abc import Mapping

from tfckpt._graph.graph import Node, Value
from tfckpt._graph.ops import Trait, has
from tfckpt._graph.patterns import ADDS, BIAS_ADDS, DIVISIONS, RESHAPES, SELECTS
from tfckpt._graph.walks import follow
from tfckpt._layers.recognise.layer import Layer
from tfckpt._layers.recognise.views import cut_input
from tfckpt._layers.recognise.weights import Weights, is_product

_MOVES = (*RESHAPES, "Transpose", "Cast", "ConcatV2")
#: Scaling, masking and dropout, which lie between the two products and the softmax.
_ADJUSTMENTS = (*_MOVES, *ADDS, *BIAS_ADDS, *DIVISIONS, *SELECTS, "Sub", "Mul", "Merge")


def _is_among(node: Node, ops: tuple[str, ...]) -> bool:
    return node.op in ops or has(node, Trait.PASSES | Trait.ROUTES)


def _mixes(node: Node, weights: Weights) -> bool:
    """Whether it is a product of two values that are both computed from the model's input."""
    product = is_product(node) or (node.op == "Einsum" and len(node.inputs) == 2)
    return product and weights.fixed.isdisjoint(node.inputs[:2])


def _path_to_product(softmax: Node, weights: Weights, *, forwards: bool) -> list[Node]:
    """The ops from the softmax to the nearest such product, which comes last. Empty if there is none."""
    reached_from: dict[Node, Node] = {}
    queue = [softmax]
    for node in queue:
        if forwards:
            neighbours = [user for output in node.outputs for user in weights.users(output)]
        else:
            neighbours = [value.node for value in node.inputs if value not in weights.fixed]
        for neighbour in (other for other in neighbours if other not in reached_from and other is not softmax):
            reached_from[neighbour] = node
            if _mixes(neighbour, weights):
                path = [neighbour]
                while reached_from[path[0]] is not softmax:
                    path.insert(0, reached_from[path[0]])
                return path
            if _is_among(neighbour, _ADJUSTMENTS):
                queue.append(neighbour)
    return []


def _projection_before(start: Value, weights: Weights, by_output: Mapping[Value, Layer]) -> Layer | None:
    def earlier(value: Value) -> Value | None:
        node = value.node
        goes_on = value not in by_output and (_is_among(node, (*_MOVES, *DIVISIONS, "Mul")) or cut_input(node))
        return next((source for source in node.inputs if source not in weights.fixed), None) if goes_on else None

    return by_output.get(follow(start, earlier))


def _projection_after(start: Value, weights: Weights, by_input: Mapping[Value, Layer]) -> Layer | None:
    def later(value: Value) -> Value | None:
        users = [] if value in by_input else weights.users(value)
        return next((user.outputs[0] for user in users if _is_among(user, _MOVES)), None)

    return by_input.get(follow(start, later))


def attention_layers(softmaxes: list[Node], weights: Weights, others: list[Layer]) -> list[Layer]:
    dense = [layer for layer in others if layer.kind in ("dense", "convolution")]
    by_output, by_input = {layer.output: layer for layer in dense}, {layer.inputs[0]: layer for layer in dense}
    found = []
    for softmax in softmaxes:
        before = _path_to_product(softmax, weights, forwards=False)
        after = _path_to_product(softmax, weights, forwards=True) if before else []
        if not after:
            continue
        scores, mix = before[-1], after[-1]
        query, key = scores.inputs[:2]
        if _key_comes_first(scores):
            query, key = key, query
        value = mix.inputs[1 if mix.inputs[0].node in (softmax, *after) else 0]
        sides = {"query": query, "key": key, "value": value}
        projections = {name: _projection_before(side, weights, by_output) for name, side in sides.items()}
        projections["output"] = _projection_after(mix.outputs[0], weights, by_input)
        layer = Layer("attention", softmax, [*before[::-1], softmax, *after], [query, key, value], mix.outputs[0], [])
        layer.projections = {name: projection for name, projection in projections.items() if projection}
        found.append(layer)
    return found


def _key_comes_first(scores: Node) -> bool:
    """The softmax runs over the keys, whose axis is the last of the scores. Keras's einsum takes the keys first."""
    operands, _, result = str(scores.attrs.get("equation", "")).partition("->")
    return bool(result) and result[-1] in operands.partition(",")[0]
