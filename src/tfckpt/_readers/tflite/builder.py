"""What an operator's translation works with, and the table of translations."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from tfckpt._graph.graph import Value
from tfckpt._graph.ops.build import Builder
from tfckpt._graph.passes.quantization import Steps, from_integers, to_integers
from tfckpt._readers.tflite.constants import real_type
from tfckpt._readers.tflite.schema import LiteTensor, Operator

if TYPE_CHECKING:
    from tfckpt._readers.tflite.subgraphs import SubgraphReader

_Rule = TypeVar("_Rule", bound=Callable[..., Any])

#: Each takes an `OperatorBuilder` and the real values of the inputs, with None for one that is left out. It gives the
#: real values of the output, or a list of them.
TRANSLATIONS: dict[str, Callable[..., Value | Sequence[Value]]] = {}

_RELU, _RELU_N1_TO_1, _RELU6, TANH = 1, 2, 3, 4


class OpaqueOperatorError(Exception):
    """An operator cannot be written as ops. The message says why, and follows the operator's name in a sentence."""


def translates(kinds: str) -> Callable[[_Rule], _Rule]:
    """Enter the decorated function for the operators that are named, with spaces between them."""

    def decorate(rule: _Rule) -> _Rule:
        TRANSLATIONS.update(dict.fromkeys(kinds.split(), rule))
        return rule

    return decorate


def steps_of(tensor: LiteTensor) -> Steps | None:
    if tensor.quantization is None:
        return None
    (scale, *others), (zero_point, *_), _ = tensor.quantization
    if others:
        raise OpaqueOperatorError(f"computes {tensor.name!r}, which has a scale for each channel")
    return Steps(scale, zero_point, tensor.dtype)


def as_real(build: Builder, stored: Value, tensor: LiteTensor) -> Value:
    """From a value in the tensor's own type."""
    if steps := steps_of(tensor):
        return from_integers(build, stored, steps)
    return stored if stored.dtype == real_type(tensor) else build.op("Cast", stored, DstT=real_type(tensor))


def as_stored(build: Builder, real: Value, tensor: LiteTensor) -> Value:
    if steps := steps_of(tensor):
        return to_integers(build, real, steps)
    return real if real.dtype == tensor.dtype else build.op("Cast", real, DstT=tensor.dtype)


class OperatorBuilder(Builder):
    """Adds the ops of one operator."""

    owns_bodies = True

    def __init__(self, reader: SubgraphReader, scope: str, operator: Operator) -> None:
        super().__init__(reader.graph, scope, operator)
        self.reader, self.operator = reader, operator
        self.options: Mapping[str, Any] = operator.options

    def tensor(self, slot: int) -> LiteTensor:
        """What the file says of an input."""
        index = self.operator.inputs[slot]
        if index is None:
            raise ValueError(f"its input {slot} is left out")
        return self.reader.subgraph.tensors[index]

    @property
    def results(self) -> list[LiteTensor]:
        return [self.reader.subgraph.tensors[index] for index in self.operator.outputs]

    def rank(self, x: Value, slot: int = 0) -> int:
        """`x` is the input in that slot."""
        return len(self.tensor(slot).shape if x.shape is None else x.shape)

    def scalar(self, x: Value) -> Value:
        """TFLite takes a tensor of one element wherever TensorFlow wants a scalar."""
        return x if x.shape == () else self.op("Reshape", x, self.vector([]))

    def biased(self, x: Value, bias: Value | None) -> Value:
        if bias is None:
            return x
        return self.op("BiasAdd", x, bias if bias.shape and len(bias.shape) == 1 else self.op("Reshape", bias, [-1]))

    def activated(self, x: Value, *, in_a_cell: bool = False) -> Value:
        """With the operator's fused activation. LiteRT's kernels ignore a tanh, but for those of recurrent cells."""
        activation = self.options["activation"]
        if activation == _RELU_N1_TO_1:
            return self.op("ClipByValue", x, -1, 1)
        if activation in (_RELU, _RELU6) or (activation == TANH and in_a_cell):
            return self.op({_RELU: "Relu", _RELU6: "Relu6", TANH: "Tanh"}[activation], x)
        if activation:
            raise OpaqueOperatorError(f"has the fused activation {activation}, on which TFLite's kernels disagree")
        return x
