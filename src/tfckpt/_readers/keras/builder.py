"""What a layer's translation works with."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tfckpt._graph.graph import OPAQUE, Graph, Node, Value, rank_of
from tfckpt._graph.ops import source_of
from tfckpt._graph.ops.build import Builder
from tfckpt._readers.keras.entries import policy_in
from tfckpt._readers.keras.model import KerasLayer, dimensions, flatten
from tfckpt._readers.keras.releases import ReleaseChange
from tfckpt._storage.io import limits
from tfckpt._storage.tensors.data import Data
from tfckpt._storage.tensors.dtypes import BOOL, BY_NAME, FLOAT32, DType


class NotTranslatedError(Exception):
    """A layer cannot be written as ops. The message says why, and follows the layer's name in a sentence."""


class AmbiguousError(NotTranslatedError):
    """It is not known what the layer computed, so an export to Keras 3 cannot keep it either."""


@dataclass(eq=False)
class LayerCall:
    """One call of a layer, with the graph's values where the config has references."""

    layer: KerasLayer
    args: list[Any]
    kwargs: dict[str, Any]
    #: What the model's author wrote into this call, or into that of a model around it, if anything.
    training: bool | None = None
    #: The masks that came with the arguments, and those that the outputs have.
    masks: dict[Value, Value] = field(default_factory=dict)
    outputs: Any = None
    #: For a model, the value of each of its input layers.
    inputs: list[Value] = field(default_factory=list)
    #: The calls that it made itself, in order.
    calls: list[LayerCall] = field(default_factory=list)
    #: Whether it is a batch norm that takes the batch's own statistics.
    by_batch: bool = False
    #: Why it is not known what a recurrent layer gave at its masked steps, if it is not.
    doubt: str | None = None
    #: For attention, which keys each query may look at, if that can be none.
    allowed: Value | None = None
    #: Whether it could not be written as ops.
    is_opaque: bool = False
    #: Whether it is a function that does something else in training.
    is_modal: bool = False

    @property
    def has_unknown_mask(self) -> bool:
        return any(mask.node.op.startswith(OPAQUE) for mask in self.masks.values())

    def walk(self) -> Iterator[LayerCall]:
        """This call and all those within it."""
        yield self
        for call in self.calls:
            yield from call.walk()

    def leaves(self) -> Iterator[LayerCall]:
        """The calls of a model's layers, and of those in the models within it."""
        for call in self.calls:
            yield from call.leaves() if call.layer.wiring else [call]


@dataclass
class Shared:
    """What all the layers of one model share while its graph is built."""

    graph: Graph
    data: Mapping[str, Data]
    #: The name for the variable of each key.
    names: Mapping[str, str]
    #: Whether to switch off the calls that the author fixed in training mode.
    inference: bool = False
    #: Whether an input states the size of the batch.
    has_fixed_batch: bool = False
    variables: dict[str, Value] = field(default_factory=dict)
    #: Keras sends a mask along with a tensor. It is true at the steps that count.
    masks: dict[Value, Value] = field(default_factory=dict)
    #: The shapes that Keras 3 recorded. They are not put in the graph, where a resize would outdate them.
    recorded: dict[Value, Sequence[int | None]] = field(default_factory=dict)
    #: The class of the layer in each scope.
    classes: dict[str, str] = field(default_factory=dict)
    #: The text of the function in each scope that has one.
    functions: dict[str, str] = field(default_factory=dict)
    #: Those that the model's layers state.
    data_formats: frozenset[str] = frozenset()
    #: How much work the functions have taken so far.
    steps: float = 0


class LayerBuilder(Builder):
    """Adds the ops of one call of a layer.

    A translation may go by a value's rank. It reads sizes from the weights and from `Shape` ops, and not from `shape`,
    so that the graph stays true when they change.
    """

    owns_bodies = True

    def __init__(self, graph: Graph, scope: str, layer: KerasLayer, shared: Shared, dtype: DType = FLOAT32) -> None:
        super().__init__(graph, scope, layer)
        self.layer, self.options, self.release, self.shared = layer, layer.options, layer.release, shared
        #: What the layer computes in.
        self.dtype = dtype
        self.trace = LayerCall(layer, [], {})

    def node(self, op: str, /, *arguments: Any, name: str | None = None, **attrs: Any) -> Node:
        node = super().node(op, *arguments, name=name, **attrs)
        for value in node.outputs:
            _require_few_axes(len(value.shape or ()))
        return node

    def opaque(
        self, name: str, kind: str, inputs: Sequence[Value], reason: str, outputs: int = 1, *, ambiguous: bool = False
    ) -> Node:
        """A node that stands for code which tfckpt does not have."""
        attrs = {"_reason": reason, "_ambiguous": ambiguous}
        return self.add(name, OPAQUE + kind, list(inputs), attrs, *[(None, None)] * outputs)

    # Options

    @property
    def training(self) -> bool:
        return self.trace.training is True and not self.shared.inference

    def has(self, change: ReleaseChange) -> bool:
        """Whether the release that saved the layer has the change. Ask only where it makes a difference."""
        if (answer := self.release.has(change)) is None:
            raise AmbiguousError(self.release.doubt(change))
        return answer

    @property
    def dimensions(self) -> int:
        return dimensions(self.layer.kind)

    @property
    def channels_first(self) -> bool:
        return bool(self.options.get("data_format") == "channels_first")

    def per_axis(self, option: str, default: Any = 1) -> list[int]:
        """An option that has one number for each spatial axis, or one for all."""
        stated = self.options.get(option)
        numbers = integers(default if stated is None else stated)
        if len(numbers) not in (1, self.dimensions):
            raise ValueError(f"{option} has {len(numbers)} numbers")
        return numbers * self.dimensions if len(numbers) == 1 else numbers

    def recorded_shape(self, x: Value) -> Sequence[int | None] | None:
        """The shape of the layer's input as it was saved, for the few layers whose ops depend on a size."""
        return self.shared.recorded.get(x) or self.layer.entry.built.get("input_shape") or source_of(x).stated

    # Weights

    def variable_for(self, key: str) -> Value:
        shared = self.shared
        if key not in shared.variables:
            name, data = shared.names[key], shared.data[key]
            shared.variables[key] = Builder(shared.graph, "", self.layer).variable(name, key, data.dtype, data.shape)
        return shared.variables[key]

    def weight(self, name: str) -> Value:
        return self.cast(self.variable_for(self.layer.weights[name]))

    def optional_weight(self, name: str) -> Value | None:
        return self.weight(name) if name in self.layer.weights else None

    def with_weight(self, op: str, x: Value, name: str) -> Value:
        """The op of `x` and the weight, or just `x` if the layer does without that weight."""
        return self.op(op, x, self.weight(name)) if name in self.layer.weights else x

    def weight_shape(self, name: str) -> tuple[int, ...]:
        return self.shared.data[self.layer.weights[name]].shape

    # Masks

    def mask_of(self, value: Value, given: Any = None) -> Value | None:
        """`given` is the call's own argument for the mask, which comes first."""
        mask = given if isinstance(given, Value) else self.shared.masks.get(value)
        return None if mask is None else self.cast(mask, BOOL)

    def masked(self, value: Value, mask: Value | None) -> Value:
        if mask is not None:
            self.shared.masks[value] = mask
        return value

    def same_tensor(self, value: Value) -> Value:
        """For a layer or a function that gives back its argument, which still has its mask."""
        return self.masked(self.op("Identity", value), self.mask_of(value))

    def mask_since(self, change: ReleaseChange, mask: Value | None) -> Value | None:
        """A mask that only the releases with this change have."""
        has_it = self.release.has(change)
        if mask is not None and has_it is None:
            return self.ambiguous_mask(mask, self.release.doubt(change))
        return mask if has_it else None

    def ambiguous_mask(self, mask: Value, reason: str) -> Value:
        """A mask that may have been another, or none. It stops only the layers that obey it."""
        (ambiguous,) = self.opaque("mask", self.layer.kind, [mask], reason, ambiguous=True).outputs
        ambiguous.dtype, ambiguous.shape = BOOL, mask.shape
        return ambiguous

    # Ops that most layers need

    def autocast(self, value: Value) -> Value:
        """As Keras casts a layer's input: floats get the layer's dtype, and others stay as they are."""
        return self.cast(value) if value.dtype is None or value.dtype.kind == "float" else value

    def cast(self, value: Value, dtype: DType | None = None) -> Value:
        """To the layer's own dtype, unless another is given."""
        dtype = dtype or self.dtype
        if value.dtype is None:  # an opaque node's output takes the type that its first user wants
            value.dtype = dtype
        return value if value.dtype == dtype else self.op("Cast", value, DstT=dtype)

    def sizes(self, value: Value) -> list[Value]:
        return list(self.node("Unpack", self.op("Shape", value), num=known_rank(value)).outputs)

    def reshape(self, value: Value, sizes: Sequence[int | Value]) -> Value:
        _require_few_axes(len(sizes))
        return self.op("Reshape", value, self.vector(sizes))

    def vector(self, sizes: Sequence[int | Value]) -> Value:
        return super().vector(sizes if any(isinstance(size, Value) for size in sizes) else integers(sizes))

    def transpose(self, value: Value, order: Sequence[int]) -> Value:
        return value if list(order) == list(range(len(order))) else self.op("Transpose", value, list(order))

    def move_axis(self, value: Value, source: int, target: int) -> Value:
        order = list(range(known_rank(value)))
        position = order[target]
        order.insert(position, order.pop(source))
        return self.transpose(value, order)

    def to_channels_last(self, value: Value) -> Value:
        """TensorFlow has few kernels for channels first on a CPU, so such a layer turns its input and its output."""
        expect_rank(value, self.dimensions + 2)
        return self.move_axis(value, 1, -1) if self.channels_first else value

    def from_channels_last(self, value: Value) -> Value:
        return self.move_axis(value, -1, 1) if self.channels_first else value


def values_in(nest: Any) -> list[Value]:
    return [leaf for leaf in flatten(nest) if isinstance(leaf, Value)]


def integers(stated: Any) -> list[int]:
    """A whole number or a list of them, as a list."""
    numbers = [operator.index(item) for item in (stated if isinstance(stated, (list, tuple)) else [stated])]
    if any(abs(number) >= 1 << 31 for number in numbers):
        raise ValueError("a number is too large")
    return numbers


def _require_few_axes(rank: int) -> None:
    if not 0 <= rank <= limits.RANK:
        raise ValueError(f"a tensor would have {rank} axes")


def assume_rank(value: Value, rank: int) -> Value:
    """No rule gives the rank of an opaque node's output, but the file or the next layer may."""
    if value.shape is None:
        _require_few_axes(rank)
        value.stated = value.shape = (None,) * rank
    return value


def expect_rank(value: Value, rank: int) -> Value:
    """For a layer that takes one rank only."""
    if rank_of(assume_rank(value, rank)) != rank:
        raise NotTranslatedError(f"needs an input with {rank} axes, but is given one with {rank_of(value)}")
    return value


def known_rank(value: Value) -> int:
    if value.shape is None:
        raise NotTranslatedError("needs to know how many axes its input has, which the file does not tell")
    return len(value.shape)


def dtype_named(stated: Any) -> DType | None:
    """From a dtype or a policy, as a config has it. Mixed precision counts as its variables' float32."""
    name = policy_in(stated)
    if not isinstance(name, str):
        return None
    return FLOAT32 if name.startswith("mixed_") else BY_NAME.get(name)
