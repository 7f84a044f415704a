"""Writing a subgraph's operators into a graph.

Every value is the real one: a quantized tensor is a float32 that has been rounded to its steps, and a float16 is a
float32. Only a model's inputs and outputs have the types that the file states.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tfckpt._graph.graph import OPAQUE_TFLITE, Graph, Node, Value
from tfckpt._graph.ops.build import Builder
from tfckpt._graph.passes.quantization import Steps, rounded
from tfckpt._lazy import np
from tfckpt._readers.tflite import ops  # noqa: F401 - importing it fills the table
from tfckpt._readers.tflite.builder import TRANSLATIONS, OpaqueOperatorError, OperatorBuilder, steps_of
from tfckpt._readers.tflite.constants import real_type
from tfckpt._readers.tflite.ops.flex import FLEX
from tfckpt._readers.tflite.schema import LiteModel, LiteTensor, Operator
from tfckpt._readers.tflite.uses import DECODERS
from tfckpt._readers.tflite.variables import VariableValues
from tfckpt._readers.tflite.weights import LiteWeights
from tfckpt._storage.io import limits
from tfckpt._storage.tensors.data import Data
from tfckpt.errors import CorruptError, UnsupportedError

#: What a translation raises when an operator's inputs and options do not fit together.
_MISFITS = (ArithmeticError, AssertionError, AttributeError, LookupError, TypeError, ValueError)
#: A subgraph is written out for each operator that runs it, so a few that run each other could fill the memory.
_MOST_REPEATS, _ALWAYS_ALLOWED = 16, 10_000
#: The custom operators that are translated. Any other may have the name of a builtin, and mean something else.
_CUSTOM = ("TFLite_Detection_PostProcess", "Convolution2DTransposeBias")
#: Their kernels copy a quantized input's integers, whatever the steps of the output are.
_COPYING_KINDS = """
    BROADCAST_TO DEPTH_TO_SPACE EXPAND_DIMS FILL GATHER GATHER_ND ONE_HOT RESHAPE REVERSE_V2 SELECT SELECT_V2 SLICE
    SPACE_TO_DEPTH SQUEEZE STRIDED_SLICE TILE TRANSPOSE
"""
_COPYING = _COPYING_KINDS.split()


class ModelReader:
    """What all subgraphs share."""

    def __init__(self, graph: Graph, model: LiteModel, weights: LiteWeights, data: Mapping[str, Data]) -> None:
        self.graph, self.model, self.weights, self.data = graph, model, weights, data
        #: The contents of each variable, by its key.
        self.variables: dict[str, Value] = {}
        #: The handle of each hash table, by its number.
        self.tables: dict[int, Value] = {}
        #: The subgraphs that fill tables and variables, once they have been written.
        self.started: set[int] = set()
        self._allowance = _ALWAYS_ALLOWED + _MOST_REPEATS * sum(len(sub.operators) for sub in model.subgraphs)

    def variable(self, key: str) -> Value:
        if key not in self.variables:
            data, binding = self.data[key], self.weights.bindings.get(key)
            name = (binding and binding.variable) or next(iter(self.weights.tensors[key].op_names), "variable")
            self.variables[key] = Builder(self.graph).variable(name, key, data.dtype, data.shape)
        return self.variables[key]

    def count(self, operators: int, depth: int) -> None:
        self._allowance -= operators + 1
        if self._allowance < 0 or depth > limits.NESTING // 4:
            cause = "has subgraphs that run each other without end, or far too often; convert the model again"
            raise UnsupportedError(cause, file=self.graph.file)


class SubgraphReader:
    def __init__(self, shared: ModelReader, number: int, graph: Graph, prefix: str = "", depth: int = 0) -> None:
        """`prefix` goes before the name of each node."""
        self.shared, self.number, self.graph, self.prefix, self.depth = shared, number, graph, prefix, depth
        self.subgraph = shared.model.subgraphs[number]
        shared.count(len(self.subgraph.operators), depth)
        self._values: dict[int, Value] = {}
        #: The constant that each tensor is, once it is decoded.
        self._constants = {index: index for index, tensor in enumerate(self.subgraph.tensors) if tensor.is_constant}
        #: The tensors that become floats again. Rows of a quantized table are, where nothing else is quantized.
        self._dequantized = {index for op in self.subgraph.operators if op.kind == "DEQUANTIZE" for index in op.inputs}
        #: The operators run in the file's order. These are the last that read or changed a variable or a file.
        self.last_effects: list[Node] = []
        self.has_changes = False
        self.variables = VariableValues()

    def inner(self, number: int, graph: Graph) -> SubgraphReader:
        """For a subgraph that one of this one's operators runs."""
        if not 0 <= number < len(self.shared.model.subgraphs):
            raise ValueError(f"it runs subgraph {number}, which the file lacks")
        return SubgraphReader(self.shared, number, graph, self.prefix if graph is self.graph else "", self.depth + 1)

    def in_turn(self, node: Node, *, changes: bool) -> Node:
        """Hold a node that uses state to its place in the file's order."""
        node.after = self.last_effects if changes or self.has_changes else ()
        if changes:
            self.last_effects, self.has_changes = [node], True
        else:
            self.last_effects = [*self.last_effects, node]
        return node

    def read(self, arguments: Sequence[Value]) -> list[Value]:
        """Gives the real values of the outputs."""
        self._values.update(zip(self.subgraph.inputs, arguments, strict=True))
        for position, operator in enumerate(self.subgraph.operators):
            self._operator(position, operator)
        return [self._value(index) for index in self.subgraph.outputs]

    def _name_of(self, index: int, otherwise: str) -> str:
        return self.prefix + next(iter(self.subgraph.tensors[index].op_names), otherwise)

    def _key_of(self, index: int | None) -> str | None:
        return (
            None
            if index not in self._constants
            else self.shared.weights.keys.get((self.number, self._constants[index]))
        )

    def _value(self, index: int) -> Value:
        if index not in self._values:
            self._values[index] = self._not_computed(index)
        return self._values[index]

    def _not_computed(self, index: int) -> Value:
        shared, build, name = self.shared, Builder(self.graph), self._name_of(index, "Const")
        tensor, key = self.subgraph.tensors[index], self._key_of(index)
        if key is not None and shared.weights.bindings[key].role == "weight":
            return shared.variable(key)
        if key is not None:
            return build.constant(shared.data[key], name=name)
        if tensor.is_state:
            return build.op("Fill", list(tensor.shape), 0, T=real_type(tensor), name=name)
        if 0 in tensor.shape and tensor.dtype.kind != "opaque":
            return build.constant(
                np.empty([min(size, 1 << 20) for size in tensor.shape], real_type(tensor).numpy), name=name
            )
        cause = "has no values, and no operator computes it; the file is damaged, or its weights were stripped"
        raise CorruptError(cause, file=self.graph.file, tensor=tensor.name or str(index))

    def _names_for(self, position: int, operator: Operator) -> tuple[str, str]:
        """The scope of an operator's ops, and the name of the last, which is "" if the tensor's says nothing."""
        name = self.prefix + operator.kind.lower()
        name = self._name_of(operator.outputs[0], operator.kind.lower()) if operator.outputs else name
        if layer := self.shared.weights.layers.get((self.number, position)):
            return self.prefix + layer, name if "/" in name.removeprefix(self.prefix) else ""
        return name.rpartition("/")[0] or name, name

    def _input(self, index: int | None) -> Value | None:
        return None if index is None or self._key_of(index) in self.shared.weights.no_biases else self._value(index)

    def _operator(self, position: int, operator: Operator) -> None:
        takes_constant = bool(operator.inputs) and operator.inputs[0] in self._constants
        if operator.kind in DECODERS and takes_constant:
            self._constants.update(dict.fromkeys(operator.outputs, self._constants[operator.inputs[0] or 0]))
            return
        (scope, name), inputs = self._names_for(position, operator), list(map(self._input, operator.inputs))
        build, count = OperatorBuilder(self, scope, operator), len(self.graph.nodes)
        try:
            results = self._translated(build, inputs)
        except OpaqueOperatorError as reason:
            results = self._opaque(build, inputs, str(reason))
        except _MISFITS as error:
            cause = f"({operator.kind}) has inputs and options that do not fit together: {error}; the file is damaged"
            raise CorruptError(cause, file=self.graph.file, tensor=name or scope) from None
        if name and results and len(self.graph.nodes) > count:
            self._name_last(results[0], name)
        beside = build.within(name.rpartition("/")[0] or scope, self.graph)
        for index, tensor, value in zip(operator.outputs, build.results, results, strict=True):
            steps = steps_of(tensor) if tensor.quantization and tensor.quantization.axis is None else None
            is_exact = takes_constant and operator.kind in _COPYING and index in self._dequantized
            self._values[index] = rounded(beside, value, steps) if steps and not is_exact else value

    def _name_last(self, result: Value, name: str) -> None:
        """The node that gives a tensor gets that tensor's name."""
        nodes, node = self.graph.nodes, result.node
        if node.name != name and node.name == next(reversed(nodes)) and node.inputs:
            del nodes[node.name]
            node.name = self.graph.fresh_name(name)
            nodes[node.name] = node

    def _translated(self, build: OperatorBuilder, inputs: list[Value | None]) -> list[Value]:
        kind = build.operator.kind
        if build.operator.custom is not None and kind not in _CUSTOM:
            if not kind.startswith(FLEX):
                raise OpaqueOperatorError("is a custom operator, whose code is not in the file")
            kind = FLEX
        if kind not in TRANSLATIONS:
            raise OpaqueOperatorError("is an operator that tfckpt does not translate")
        steps = [steps_of(tensor) for tensor in build.results]
        if kind in _COPYING and steps and steps[0]:
            inputs = [x and _reread(build, x, build.tensor(slot), steps[0]) for slot, x in enumerate(inputs)]
        given = TRANSLATIONS[kind](build, *inputs)
        results = [given] if isinstance(given, Value) else given
        return [_typed(build, value, tensor) for value, tensor in zip(results, build.results, strict=True)]

    def _opaque(self, build: OperatorBuilder, inputs: list[Value | None], reason: str) -> list[Value]:
        kind, outputs = build.operator.kind, [(real_type(t), t.free_shape or None) for t in build.results]
        node = build.add("operator", OPAQUE_TFLITE + kind, [x for x in inputs if x], {"_reason": reason}, *outputs)
        return list((node if outputs else self.in_turn(node, changes=True)).outputs)


def _reread(build: OperatorBuilder, x: Value, tensor: LiteTensor, new: Steps) -> Value:
    """What the tensor's integers stand for once they are copied to one with other steps."""
    if tensor.quantization is None or tensor.quantization.axis is not None or (old := steps_of(tensor)) in (None, new):
        return x
    assert old is not None
    scaled = build.op("Mul", x, new.scale / old.scale)
    return build.op("AddV2", scaled, (old.zero_point - new.zero_point) * new.scale)


def _typed(build: OperatorBuilder, value: Value, tensor: LiteTensor) -> Value:
    """Many operators take their output's type from the tensor, where TensorFlow has an attribute."""
    dtype = real_type(tensor)
    value.dtype = value.dtype or dtype
    return value if value.dtype == dtype or dtype.kind == "opaque" else build.op("Cast", value, DstT=dtype)
