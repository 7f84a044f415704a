"""What a saved graph settles, and the weights do not. Each answer is None where there is no graph, or it is unclear."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Literal, TypeAlias

from tfckpt._export.transformers.inventory import Inventory
from tfckpt._graph.evaluator import Evaluator
from tfckpt._graph.graph import Node, Value
from tfckpt._graph.ops import Trait, has
from tfckpt._graph.ops.inference import infer_shapes
from tfckpt._graph.patterns import ADDS, BIAS_ADDS, DIVISIONS, RESHAPES, SHAPE_OPS
from tfckpt._graph.walks import reach
from tfckpt._layers.recognise import Layer, find_layers
from tfckpt._layers.recognise.weights import is_product
from tfckpt._lazy import Array, np
from tfckpt._model.program.loading import written_out
from tfckpt.errors import Error, UnsupportedError

#: What a head is applied to: each token, chosen tokens, the first token, the pooler's result, or something else.
HeadInput: TypeAlias = Literal["tokens", "chosen", "first", "pooled", "other"]

_MOVES = (*RESHAPES, "Transpose", "Cast")
_DROPOUT = ("Mul", *DIVISIONS, "Select", "SelectV2", "Switch", "Merge")

#: By their names in transformers.
ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "gelu": lambda x: x / 2 * (1 + np.vectorize(math.erf)(x / math.sqrt(2))),
    "gelu_new": lambda x: x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
    "quick_gelu": lambda x: x / (1 + np.exp(-1.702 * x)),
    "silu": lambda x: x / (1 + np.exp(-x)),
    "relu": lambda x: np.maximum(x, 0),
    "tanh": lambda x: np.tanh(x),
    "linear": lambda x: x,
}


def _users(node: Node) -> list[Node]:
    return [user for user in node.users if user.op not in SHAPE_OPS]


def _only_moves(node: Node) -> bool:
    return node.op in _MOVES or has(node, Trait.ROUTES)


def _between(start: Value, end: Value) -> list[Node] | None:
    """The ops that carry the numbers of one value to the other, in order. None if they do not get there."""
    after = reach([start.node], _users)
    if end.node not in after:
        return None
    path = reach([end.node], lambda node: [value.node for value in node.inputs if value.node in after])
    return [node for node in start.node.graph.order if node in path and node is not start.node]


class SavedGraph:
    """Weights are given by their names in the inventory."""

    def __init__(self, inventory: Inventory) -> None:
        self._inventory = inventory

    @cached_property
    def _layers(self) -> list[Layer]:
        contents = self._inventory.contents
        try:
            network = contents.network
            return find_layers(written_out(contents, network).graph) if network else []
        except Error as error:
            warnings.warn(f"{error} (the export goes without the graph)", stacklevel=2)
            return []

    def uses(self, weight: str) -> list[Layer]:
        """The layers that have the weight, in the order in which they run."""
        key = self._inventory.keys.get(weight)
        return [layer for layer in self._layers if key in layer.keys]

    def layer(self, weight: str, after: Layer | None = None) -> Layer | None:
        """The first layer that uses the weight, or the first such that depends on `after`."""
        later = reach([after.node], _users) if after else None
        return next((layer for layer in self.uses(weight) if later is None or layer.node in later), None)

    def repeats(self, weights: Sequence[str], first_scale: str) -> int | None:
        """How often one pass uses these weights. Each pass starts at the norm that has `first_scale`."""
        uses, starts = [self.uses(weight) for weight in weights], self.uses(first_scale)
        if not starts or not all(uses) or any(layer.within != starts[0].within for each in uses for layer in each):
            return None
        later_passes = {node for layer in starts[1:] for node in layer.nodes}
        inside = reach([starts[0].output.node], lambda node: [x for x in _users(node) if x not in later_passes])
        return sum(layer.node in inside for each in uses for layer in each) or None

    def head_size(self, query: str) -> int | None:
        """The width of the queries where they meet the keys."""
        if (layer := self.layer(query)) is None:
            return None
        later = reach([layer.output.node], _users) - {layer.node}
        products = (node for node in layer.node.graph.order if is_product(node) or node.op == "Einsum")
        scores = next((node for node in products if node in later), None)
        if scores is None:
            return None
        queries = next(value for value in scores.inputs if value.node in later or value is layer.output)
        infer_shapes(scores.graph, [queries])
        return queries.shape[-1] if queries.shape and len(queries.shape) == 4 else None

    def epsilon(self, scale: str) -> float | None:
        if (layer := self.layer(scale)) is None:
            return None
        epsilon = layer.node.attrs.get("epsilon")
        if epsilon is None and layer.node.inputs[0].node.op in ADDS:
            numbers = map(Evaluator().scalar, layer.node.inputs[0].node.inputs)
            epsilon = next((number for number in numbers if number is not None), None)
        return None if epsilon is None else float(f"{epsilon:.6g}")  # as it was typed, before float32 rounded it

    def activation(self, first_kernel: str, second_kernel: str) -> str | None:
        """The function between two dense layers, told by its values."""
        first = self.layer(first_kernel)
        second = first and self.layer(second_kernel, after=first)
        path = _between(first.output, second.inputs[0]) if first and second else None
        if first is None or path is None:
            return None
        steps = [node for node in path if not _only_moves(node)]
        if not first.part("bias") and steps and steps[0].op in (*ADDS, *BIAS_ADDS):
            start, steps = steps[0], steps[1:]
        else:
            start = first.output.node
        if not steps:
            return "linear"
        points = np.linspace(-8, 8, 129, dtype=np.float32)
        x = next(value for value in steps[0].inputs if value.node is start or value.node in path)
        result = Evaluator({x: points}).array(steps[-1].outputs[0])
        if result is None or result.shape != points.shape:
            return None
        errors = {name: float(np.abs(result - function(points)).max()) for name, function in ACTIVATIONS.items()}
        nearest = min(errors, key=errors.__getitem__)
        if not errors[nearest] < (1e-5 if x.type_name in ("float32", "float64") else 1e-2):
            cause = "ends an activation that transformers does not have; `--to torch` exports it as it is"
            raise UnsupportedError(cause, file=x.node.graph.file, tensor=steps[-1].name)
        return nearest

    def head_input(self, kernel: str, last_scale: str, pooler_kernel: str | None) -> HeadInput | None:
        """`last_scale` belongs to the norm that ends the encoder."""
        if (head := self.layer(kernel)) is None:
            return None
        # ALBERT applies the norm many times.
        paths = (_between(x.output, head.inputs[0]) for x in reversed(self.uses(last_scale)))
        path = next((path for path in paths if path is not None), None)
        if path is None:
            return "other" if any(x.node.graph is head.node.graph for x in self.uses(last_scale)) else None
        pooler = {node for x in self.uses(pooler_kernel or "") if x.node in path for node in x.nodes}
        harmless = (*_MOVES, *_DROPOUT)
        steps = [
            x for x in path if x not in pooler and x.op not in harmless and not has(x, Trait.ROUTES | Trait.PASSES)
        ]
        ops = ["First" if _takes_first(node) else node.op for node in steps]
        if pooler:
            return "pooled" if ops == ["First", "Tanh"] else "other"
        if ops == ["First"]:
            return "first"
        if ops in (["Gather"], ["GatherV2"]):
            return "chosen"
        return "tokens" if all(op in ("StridedSlice", "Slice") for op in ops) else "other"


def _takes_first(node: Node) -> bool:
    """Whether it is `x[:, 0]` or `x[:, 0:1]`."""
    index = Evaluator().index(node)
    steps = index[1] if index and len(index) > 1 else None
    return (not steps.start and steps.stop == 1) if isinstance(steps, slice) else steps == 0
