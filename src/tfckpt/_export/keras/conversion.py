"""Going through the calls of an old model, and making those of the new one."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any, TypeAlias

from tfckpt._export.keras import calls as new_calls
from tfckpt._export.keras.calls import KerasTensor, NewLayer, NotExportedError
from tfckpt._export.keras.implicit_arguments import MaskPlan, function_at_end, obeyed_mask, op_layer_nodes
from tfckpt._export.keras.ops.table import lower
from tfckpt._graph.evaluator import Evaluator
from tfckpt._graph.graph import OPAQUE, Node, Value, needed
from tfckpt._graph.ops import Trait, has
from tfckpt._graph.passes.dropout import RATE
from tfckpt._lazy import Array
from tfckpt._model.program.opaque import with_cause
from tfckpt._readers.keras.builder import LayerCall, values_in
from tfckpt._readers.keras.catalog import FunctionT, Is, class_names
from tfckpt._readers.keras.entries import Ref
from tfckpt._readers.keras.model import KerasLayer, flatten, mapped, refs
from tfckpt._storage.tensors.data import Data

#: Each takes a `Conversion` and a `LayerCall`. It gives the call's first output, or a list of them all, or None to have
#: the layer's ops written as operations. The key is a class, a trait of its record, or one of the two below.
CONVERSIONS: dict[object, Callable[..., Any]] = {}
OWN_CODE, ANY_OTHER = "<own>", "<other>"
#: A table of floats with more elements belongs in the weights file, and not in the config.
_MOST_IN_CONFIG = 4096
Wire: TypeAlias = Callable[[dict[str, Any], Any, Any], NewLayer]
#: Gives the outputs of a call, by writing its ops as any graph is written.
ByGraph: TypeAlias = "Callable[[Conversion, LayerCall], list[KerasTensor]]"


def converts(kinds: str | Is) -> Callable[[FunctionT], FunctionT]:
    def register(function: FunctionT) -> FunctionT:
        CONVERSIONS.update(dict.fromkeys(class_names(kinds) if isinstance(kinds, str) else [kinds], function))
        return function

    return register


@dataclass(eq=False)
class Conversion:
    """Of one model, or of the layer within a TimeDistributed."""

    data: Mapping[str, Data]
    evaluator: Evaluator
    plan: MaskPlan
    #: For an op layer or a Lambda, if `ops` cannot write it.
    by_graph: ByGraph
    modes: Mapping[LayerCall, bool] = field(default_factory=dict)
    #: Makes a Functional model from its options, its inputs and its outputs.
    wire: Wire = new_calls.functional
    #: For a layer that a SavedModel has traced. With this, the author's code is never asked for.
    tracing: ByGraph | None = None
    #: The names of the layers that it was used for.
    traced: list[str] = field(default_factory=list)
    #: What the user is told, each thing once.
    notes: dict[str, None] = field(default_factory=dict)
    #: For each layer that has no equivalent in Keras 3, the reason.
    refused: dict[str, str] = field(default_factory=dict)
    #: The same for op layers. One that only works out a size may still be done without.
    unwritten: dict[KerasLayer, str] = field(default_factory=dict)
    #: What has to be in `custom_objects`, with a few words on each.
    custom_objects: dict[str, str] = field(default_factory=dict)
    #: The activations of the author's own whose operations follow their layer.
    written_apart: set[KerasLayer] = field(default_factory=set)
    shared_ids: Iterator[int] = field(default_factory=lambda: count(1))
    tensors: dict[Value, KerasTensor] = field(default_factory=dict)
    made: dict[tuple[KerasLayer, str], NewLayer] = field(default_factory=dict)
    #: The nodes that the outputs of the model need.
    needed: set[Node] | None = None
    #: The new model's inputs and outputs, once it is made.
    ends: tuple[Any, Any] = ((), ())

    def note(self, text: str) -> None:
        self.notes[text] = None

    def inner(self, plan: MaskPlan | None = None) -> Conversion:
        """It has tensors and layers of its own, and shares the rest."""
        return replace(self, plan=plan or self.plan, tensors={}, made={})

    def once(self, old: KerasLayer, make: Callable[[], NewLayer], part: str = "") -> NewLayer:
        """A shared layer stays one layer. `part` tells apart the new layers that stand for one old one."""
        if (old, part) not in self.made:
            self.made[old, part] = new = make()
            new.is_original = not part
        return self.made[old, part]

    # Values

    def constant(self, value: Value) -> Array | None:
        return None if value in self.tensors else self.evaluator.array(value)

    def _behind(self, value: Value) -> Value:
        """The value that this one only hands on."""
        while value not in self.tensors and has(value.node, Trait.PASSES) and value.node.op != "StopGradient":
            value = value.node.inputs[value.number]
        return value

    def argument(self, value: Value) -> Any:
        """A value as a `KerasTensor`, or as an array if it is constant."""
        value = self._behind(value)
        if value not in self.tensors:
            if (array := self.constant(value)) is not None:
                return array
            try:
                self.tensors[value] = replace(lower(value, self), like=value)
            except NotExportedError as error:
                owner: KerasLayer = value.node.origin
                if error.culprit is None and owner.has(Is.OP):
                    error.culprit, error.args = owner.name, (self.unwritten.get(owner, str(error)),)
                raise
        return self.tensors[value]

    def arguments(self, nest: Any) -> Any:
        return mapped(nest, Value, self.argument)

    def input(self, call: LayerCall, value: Value) -> KerasTensor:
        """An argument of the call. If the call is given its masks explicitly, a copy that has none of its own."""
        tensor: KerasTensor = self.argument(value)
        if call in self.plan.explicit and (value in call.masks or value in self.plan.unsure):
            return replace(new_calls.operation("Copy", f"{call.layer.name}_unmasked")(tensor), like=value)
        return tensor

    def mask(self, call: LayerCall, value: Value, given: Any = None) -> KerasTensor | None:
        """The mask to pass for an argument, if any. `given` is the one that the old call passed."""
        if not isinstance(given, Value):
            given = obeyed_mask(call, value) if call in self.plan.explicit else None
        return None if given is None else self.argument(given)

    # Calls

    def training(self, call: LayerCall) -> dict[str, bool]:
        """The argument `training`, where it has to be given."""
        stated = self.modes.get(call)
        return {} if stated is None else {"training": stated}

    def run(self, calls: Iterable[LayerCall]) -> None:
        for call in calls:
            if self.needed is not None and self.needed.isdisjoint(value.node for value in values_in(call.outputs)):
                continue  # it only served `add_loss` or `add_metric`
            if call.layer.wiring and self.plan.explicit and any(inner.masks for inner in (call, *call.leaves())):
                self.note(f"The layers of {call.layer.name!r} were moved into the model around it, to reach a mask.")
                self.run(call.calls)
                continue
            try:
                self._convert_or_trace(call)
            except NotExportedError as error:
                reason = str(error) if error.culprit else _with_cause(call, error)
                self.refused.setdefault(error.culprit or call.layer.name, reason)
                self._record(
                    call, new_calls.layer("Identity", call.layer.name)()
                )  # go on, so as to name every such layer

    def _convert_or_trace(self, call: LayerCall) -> None:
        try:
            self._convert(call)
        except NotExportedError as error:
            if self.tracing is None or call.layer.wiring or error.culprit:
                raise
            try:
                self._record(call, self.tracing(self, call))
            except NotExportedError as second:
                raise NotExportedError(f"{error}, and {second}") from None

    def _convert(self, call: LayerCall) -> None:
        old, function = call.layer, function_at_end(call)
        if function:
            self.written_apart.add(function.layer)
        if old.wiring:
            new = self.once(old, lambda: self.inner().model(call))
            result = new(self.arguments(call.args[0]))
        else:
            keys = [old.kind, *old.record.traits, ANY_OTHER] if old.built_in else [OWN_CODE]
            result = next(CONVERSIONS[key] for key in keys if key in CONVERSIONS)(self, call)
        if result is None:
            self._write_ops(call)
        elif function:
            self.tensors[function.args[0]] = replace(result, like=function.args[0])
            self._write_ops(function)
        else:
            self._record(call, self._with_activation_apart(old, result))

    def _write_ops(self, call: LayerCall) -> None:
        """A failure is left to whatever needs the outputs."""
        nodes = op_layer_nodes(call)
        if opaque := next((node for node in nodes if node.op.startswith(OPAQUE)), None):
            self.unwritten[call.layer] = _with_cause(call, opaque.attrs["_reason"])
            return
        prefers_graph = any(map(_needs_a_layer, nodes))
        if prefers_graph and self._write_by_graph(call):
            return
        try:
            self.arguments(call.outputs)
        except NotExportedError:
            if nodes and not prefers_graph:
                self._write_by_graph(call)
            if call.layer in self.unwritten and call.layer.function and not call.layer.function.is_supplied:
                self._record(call, CONVERSIONS[OWN_CODE](self, call))  # the user can still give it to Keras
        else:
            self._name_outputs(call)

    def _write_by_graph(self, call: LayerCall) -> bool:
        """Whether it could be."""
        try:
            self._record(call, self.by_graph(self, call))
        except NotExportedError as error:
            if error.culprit is None:
                self.unwritten[call.layer] = _with_cause(call, error)
            return False
        return True

    def _name_outputs(self, call: LayerCall) -> None:
        """The last operation gets the layer's name. A Lambda ends in a layer, so that `get_layer` still finds it."""
        old, values = call.layer, values_in(call.outputs)
        for value in values:
            tensor = self.argument(value)
            if not isinstance(tensor, KerasTensor):
                continue
            is_own = self._behind(value).node.origin is old
            if old.kind == "Lambda" and len(values) == 1 and (tensor.call.layer.is_operation or not is_own):
                tensor = new_calls.identity(old.name, value)(tensor)
                self._record(call, tensor)
            elif not is_own:
                continue
            tensor.call.layer.config["name"], tensor.call.layer.is_original = old.name, True

    def _with_activation_apart(self, old: KerasLayer, result: Any) -> Any:
        """Before Keras 3.9, a layer cannot be the activation of another."""
        new = self.made.get((old, ""))
        if new is None or not isinstance(result, KerasTensor) or result.call.layer is not new or old.has(Is.RECURRENT):
            return result
        if isinstance(new.config.get("activation"), NewLayer):
            self.made[old, "activation"], new.config["activation"] = new.config["activation"], "linear"
        return self.made[old, "activation"](result) if (old, "activation") in self.made else result

    def _record(self, call: LayerCall, result: KerasTensor | list[KerasTensor]) -> None:
        values = values_in(call.outputs)
        tensors = result if isinstance(result, list) else result.outputs(len(values))
        self.tensors |= {value: replace(tensors[number], like=value) for number, value in enumerate(values)}

    def outputs(self, call: LayerCall) -> Any:
        def output(value: Value) -> Any:
            try:
                if isinstance(tensor := self.argument(value), KerasTensor):
                    return new_calls.named(tensor)
                raise NotExportedError("is an output that depends on no input")
            except NotExportedError as error:
                self.refused.setdefault(error.culprit or value.node.origin.name, str(error))
                return new_calls.layer("Identity", value.node.origin.name)()

        return mapped(call.outputs, Value, output)

    # Models

    def feed(self, value: Value, name: str, shape: Any, **options: Any) -> KerasTensor:
        dtype = value.dtype.name if value.dtype else "float32"
        source = new_calls.layer("InputLayer", name, batch_shape=shape, dtype=dtype, **options)
        source.is_original = True
        self.tensors[value] = replace(source(), like=value)
        return self.tensors[value]

    def model(self, call: LayerCall) -> NewLayer:
        old, wiring = call.layer, call.layer.wiring
        assert wiring is not None
        fed = {}
        for place, value in zip(refs(wiring.inputs), call.inputs, strict=True):
            stated = old.by_name[place.layer].options
            shape = stated.get("batch_input_shape")
            if shape is None or (value.shape is not None and not _agree(value.shape, shape)):
                shape = value.shape  # Keras 2 only warned about an input of another shape
            fed[place.layer] = self.feed(value, place.layer, shape, sparse=bool(stated.get("sparse")))
        self.needed = needed(values_in(call.outputs), set(call.inputs))
        self.run(call.calls)
        inputs, outputs = mapped(wiring.inputs, Ref, lambda ref: fed[ref.layer]), self.outputs(call)
        self.ends = inputs, outputs
        config = {"name": old.name, "trainable": old.trainable}
        sources = [tensor.call.layer for tensor in flatten(inputs)]
        shaped = all(source.config["batch_shape"] is not None for source in sources)
        if (
            old.kind == "Sequential"
            and isinstance(inputs, KerasTensor)
            and (chain := new_calls.chain_of(inputs, outputs))
            and (shaped or call.args)
        ):
            return new_calls.sequential(config, [*sources, *chain] if shaped else chain)
        if not shaped:
            raise NotExportedError("was saved without the shape of its input, which Keras 3 needs to load weights")
        if old.kind == "Sequential":
            self.note(f"{old.name!r} was a Sequential model, and is now a Functional one.")
        # Keras 2 saves a single input or output in a list, and takes or gives it without one.
        return self.wire(config, new_calls.alone(inputs), new_calls.alone(outputs))


def _with_cause(call: LayerCall, reason: object) -> str:
    return with_cause(str(reason), values_in([call.args, call.kwargs]))


def _needs_a_layer(node: Node) -> bool:
    """An operation holds no weights, and does not know about training."""
    is_table = node.op == "Const" and node.outputs[0].kind == "float" and node.attrs["value"].size > _MOST_IN_CONFIG
    return is_table or bool(node.attrs.get(RATE))


def _agree(actual: Any, stated: Any) -> bool:
    pairs = zip(actual, stated, strict=False)
    return len(actual) == len(stated) and all(None in (one, other) or one == other for one, other in pairs)
