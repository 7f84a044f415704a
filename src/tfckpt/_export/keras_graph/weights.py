"""Which layer holds each weight.

A weight is stored once. A layer holds its weights if nothing reads them but calls of that very layer. Any other weight
is held alone, and what reads it is written as operations. An Embedding can give its whole table, so it always holds it.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from tfckpt._export.keras.calls import NewLayer, layer
from tfckpt._export.keras_graph import arrays
from tfckpt._export.keras_graph.workbench import MOST_FOLDED, Item, NewTensor, Workbench, in_working_type, layer_name
from tfckpt._graph.graph import Node, Value, rank_of
from tfckpt._graph.ops.layers import LAYER
from tfckpt._graph.passes.fold import FOLDED
from tfckpt._storage.tensors.data import Converted, Data
from tfckpt._storage.tensors.dtypes import FLOAT32
from tfckpt._storage.tensors.transposed import Transposed, views_behind
from tfckpt._translate.primitives.table import Untranslatable

#: For each primitive that can be a layer, the inputs that are its weights.
WEIGHT_SLOTS = {
    "_Linear": slice(1, 3),
    "Conv": slice(1, 3),
    "ConvTranspose": slice(1, 3),
    "BatchNormalization": slice(1, 5),
    "LayerNormalization": slice(1, 3),
    "PRelu": slice(1, 2),
}


@dataclass(frozen=True)
class Unread:
    """A constant whose values are still on disk."""

    node: Node

    @property
    def data(self) -> Data:
        data: Data = self.node.attrs["value"]
        return data

    @property
    def steps(self) -> list[Data]:
        """From the values as the model holds them to these."""
        return views_behind(self.data)

    @property
    def identity(self) -> Hashable:
        return id(self.steps[0])

    @property
    def is_models_own(self) -> bool:
        """Whether the model holds it, as opposed to its having been made up for the translation."""
        return "_name" in self.node.attrs and FOLDED not in self.node.attrs and self.steps[0].dtype.kind == "float"

    @property
    def as_float32(self) -> Data:
        return _in_float32(self.data)


def plain_number(value: Value) -> Any:
    """The number in a scalar constant that is no variable, or None."""
    node = value.node
    if node.op != "Const" or value.shape or Unread(node).is_models_own:
        return None
    return Unread(node).data.load().item()


def weights_of(node: Node) -> Sequence[Value]:
    return node.inputs[WEIGHT_SLOTS.get(node.op, slice(0))]


def _contents(value: Value) -> Hashable:
    """The same for two inputs that one weight of a layer can stand for."""
    if value.node.op != "Const":
        return value
    weight = Unread(value.node)
    if not weight.is_models_own and weight.data.size <= MOST_FOLDED:
        return weight.data.shape, weight.data.load().tobytes()
    return weight.identity, *((step.shape, getattr(step, "order", None)) for step in weight.steps)


def _signature(node: Node) -> Hashable:
    """Two primitives with the same one can be calls of one layer."""
    outside = "pads" if node.op == "Conv" else None  # a layer of its own adds them
    options = sorted((name, repr(option)) for name, option in node.attrs.items() if name[0] != "_" and name != outside)
    rank = rank_of(node.inputs[0]) if "Normalization" in node.op or node.op == "PRelu" else None
    switches = getattr(node.attrs.get(LAYER), "switches", None) if node.op == "BatchNormalization" else None
    return node.op, rank, switches, *options, *map(_contents, weights_of(node))


class Homes:
    def __init__(self, bench: Workbench, nodes: Iterable[Node], trains: Callable[[Node], bool]) -> None:
        """`nodes` are the primitives that the outputs need."""
        self.bench, self._trains = bench, trains
        #: For each weight, the signatures of the layers that read it, and None if anything else does.
        self._readers: dict[Hashable, set[Hashable]] = {}
        self._tables: dict[Hashable, tuple[Unread, Node]] = {}
        #: The primitives that have each signature.
        self._calls: dict[Hashable, list[Node]] = {}
        self._signatures: dict[Node, Hashable] = {}
        for node in nodes:
            own = weights_of(node)
            signature = self._signatures[node] = _signature(node) if own else None
            self._calls.setdefault(signature, []).append(node)
            for value in (value for value in node.inputs if value.node.op == "Const"):
                is_weight = value in own and value is not node.inputs[0]
                self._readers.setdefault(Unread(value.node).identity, set()).add(signature if is_weight else None)
            if node.op == "Gather" and self._is_lookup(node):
                self._tables.setdefault(Unread(node.inputs[0].node).identity, (Unread(node.inputs[0].node), node))

    def _is_lookup(self, node: Node) -> bool:
        table, ids = (value.node for value in node.inputs)
        if table.op != "Const" or ids.op == "Const" or node.attrs.get("axis", 0) != 0:
            return False
        stored = Unread(table)
        return stored.is_models_own and len(stored.steps) == 1 and len(stored.data.shape) == 2 and stored.data.size > 0

    def trains(self, weight: Unread) -> bool:
        return weight.is_models_own and self._trains(weight.node)

    def calls_like(self, node: Node) -> list[Node]:
        """The primitives that are calls of the same layer."""
        has_own = any(Unread(value.node).is_models_own for value in weights_of(node) if value.node.op == "Const")
        return self._calls[self._signatures[node]] if has_own else [node]

    def is_shared(self, node: Node) -> bool:
        """A primitive in a loop's body may be written several times."""
        return len(self.calls_like(node)) > 1 or bool(node.graph.name)

    def holds(self, node: Node) -> bool:
        """Whether the primitive can be a layer that holds its weights. Keras trains all of those, or none."""
        if any(value.node.op != "Const" or value.kind != "float" for value in weights_of(node)):
            return False
        weights = [Unread(value.node) for value in weights_of(node)]
        own = [weight for weight in weights if weight.is_models_own]
        if any(len(self._readers[weight.identity]) > 1 or not weight.data.size for weight in own):
            return False
        learned = [weight for weight in weights[:2] if weight.is_models_own or "Normalization" not in node.op]
        return len({self.trains(weight) for weight in learned}) < 2

    def shared(self, node: Node, make: Callable[[], NewLayer]) -> NewLayer:
        new = self.bench.once(("layer", self.calls_like(node)[0]), make)
        new.is_original = True
        return new

    def name_of(self, node: Node, weight: Unread) -> str:
        """That of the layer which the primitive is a call of."""
        if tag := node.attrs.get(LAYER):
            return layer_name(tag.name)
        path = _path_of(weight)
        is_whole = node.op == "PRelu" or len(path) == 1
        return (
            layer_name(path if is_whole else path[:-1])
            if weight.is_models_own
            else self.bench.name(node.op.strip("_").lower())
        )

    def embedding(self, table: Unread) -> NewLayer | None:
        if table.identity not in self._tables or len(table.steps) > 1:
            return None

        def make() -> NewLayer:
            rows, width = table.data.shape
            name = self.name_of(self._tables[table.identity][1], table)
            new = layer(
                "Embedding", name, input_dim=rows, output_dim=width, trainable=self.trains(table), dtype="float32"
            )
            new.weights["vars/0"], new.is_original = table.as_float32, True
            return new

        return self.bench.once(("table", table.identity), make)

    def item(self, weight: Unread) -> Item:
        """For an operation to read."""
        return self.bench.once(weight, lambda: self._read(weight))

    def _read(self, weight: Unread) -> Item:
        data = weight.data
        is_variable = weight.is_models_own and (weight.node.stored is not None or self.trains(weight))
        is_table = weight.identity in self._tables
        if data.dtype.kind == "string":
            raise Untranslatable("on text")
        if data.size <= MOST_FOLDED and not ((is_variable or is_table) and data.size):
            return in_working_type(data.load())
        if weight.steps[0].dtype.kind != "float":
            raise Untranslatable(f"with a constant of more than {MOST_FOLDED:,} integers")
        result: Item = self.bench.once(("whole", weight.identity), lambda: self._whole(weight))
        for step in weight.steps[1:]:
            if isinstance(step, Transposed):
                result = arrays.transposed(self.bench, result, step.order)
            elif step.dtype.kind == "float":
                result = arrays.reshaped(self.bench, result, step.shape)
            else:
                result = self.bench.cast(result, step.dtype.name)
        return result

    def _whole(self, weight: Unread) -> NewTensor:
        bench, data = self.bench, weight.steps[0]
        if weight.identity in self._tables and (table := self.embedding(self._tables[weight.identity][0])):
            return bench.rows_of(table)
        name = layer_name(_path_of(weight))
        return bench.held(_in_float32(data), name, self.trains(weight))


def _path_of(weight: Unread) -> list[str]:
    return str(weight.node.attrs.get("_name", "constant")).split("/")


def _in_float32(data: Data) -> Data:
    return data if data.dtype == FLOAT32 else Converted(data, FLOAT32)
