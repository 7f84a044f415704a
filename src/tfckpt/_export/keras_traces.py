"""A layer of a SavedModel as a Functional model of its traced ops, where its config is not enough."""

from __future__ import annotations

import warnings
from collections import Counter
from functools import cached_property
from typing import NamedTuple

from tfckpt._edit.raised import raised
from tfckpt._edit.torch_layout.convert import TorchLayout
from tfckpt._export.keras.calls import KerasTensor, NewLayer, NotExportedError, alone
from tfckpt._export.keras.conversion import Conversion
from tfckpt._export.keras_graph.write import model_from_graph
from tfckpt._graph.passes.dropout import mark_layers
from tfckpt._layers.names import LayerNames
from tfckpt._model.checkpoint import Contents
from tfckpt._model.program.loading import written_out
from tfckpt._model.program.modes import Modes
from tfckpt._model.program.program import Program
from tfckpt._readers.keras.builder import LayerCall, values_in
from tfckpt._readers.keras.metadata import dropout_layers
from tfckpt._readers.keras.model import KerasLayer
from tfckpt._readers.keras.traces import LayerTrace, Traces
from tfckpt._readers.tensorflow.source import GraphSource
from tfckpt._translate.training import frozen_keys, trains
from tfckpt.errors import Error


class _Written(NamedTuple):
    model: NewLayer
    notes: list[str]


class TracedLayers:
    def __init__(self, contents: Contents, traces: Traces, model: LayerCall, inference: bool) -> None:
        """`contents` is the SavedModel, read as TensorFlow's graph. `model` is the call of its Keras model."""
        self.contents, self.traces, self.model, self.inference = contents, traces, model, inference
        self.calls = Counter(call.layer for call in model.walk())
        #: The name of the signature that calls each layer.
        self.keys = {layer: str(number) for number, layer in enumerate(self.calls)}

    @cached_property
    def _modes(self) -> Modes:
        sites = {self.keys[layer]: layer.trace.site for layer in self.calls if layer.trace and not layer.wiring}
        network, source = written_out(self.contents, self.traces.with_calls(sites)), self.contents.source
        assert isinstance(source, GraphSource)
        network = network.with_graph(mark_layers(network.graph, dropout_layers(source)))
        return Modes(Program(self.contents, network), None, self.inference)

    @cached_property
    def _names(self) -> LayerNames:
        return TorchLayout(self.contents).layer_names

    def convert(self, to: Conversion, call: LayerCall) -> list[KerasTensor]:
        old, trace = call.layer, self._exact_trace(call)
        new = to.once(old, lambda: self._as_model(to, old, trace), "traced")
        new.is_original = True
        inputs = [to.input(call, value) for value in values_in([call.args, call.kwargs])]
        return new(alone(inputs), **to.training(call)).outputs(len(trace.outputs))

    def _exact_trace(self, call: LayerCall) -> LayerTrace:
        """The layer's function, if the model computes the same with that in the layer's place."""
        old, trace = call.layer, call.layer.trace
        if trace is None:
            raise NotExportedError("has no traced function of its own")
        if call.masks or self.traces.may_give_mask(old.name, len(trace.outputs) * self.calls[old]):
            raise NotExportedError("takes or makes a mask")
        named = [item for item in call.kwargs.values() if values_in(item)]  # the function has them in another order
        if len(named) > 1 or trace.inputs != len(values_in([call.args, call.kwargs])):
            raise NotExportedError("takes tensors that cannot be matched with those of its traced function")
        within = set(old.walk())
        others = (layer for layer in self.calls if layer not in within and old not in layer.walk())
        if any(not trace.keys.isdisjoint(_keys_of(layer)) for layer in others):
            raise NotExportedError("shares weights with another layer")
        return trace

    def _as_model(self, to: Conversion, old: KerasLayer, trace: LayerTrace) -> NewLayer:
        try:
            with warnings.catch_warnings(record=True, action="always") as said:
                model, notes = self._written(old, trace)
        except Error as error:
            raise NotExportedError(f"has traced ops that Keras 3 cannot run by themselves: {error.cause}") from None
        for note in (*(str(own.message) for own in said), *notes):
            to.note(f"In {old.name!r}: {note}")
        if trace.adds_losses:
            to.note(f"The loss that {old.name!r} added in training was left out.")
        to.traced.append(old.name)
        return model

    def _written(self, old: KerasLayer, trace: LayerTrace) -> _Written:
        saved = self._modes.program.keys(self.keys[old])
        outputs = list(saved.outputs.values())[: len(trace.outputs)]
        program, notes, *_ = self._modes.form_for(outputs, list(saved.inputs.values()))
        inputs = dict(zip(_numbered("input", trace.inputs), map(program.own, saved.inputs.values()), strict=True))
        results = dict(zip(_numbered("output", len(outputs)), map(program.own, outputs), strict=True))
        graph, more = raised(program, inputs, results, self._names)
        is_trained = trains(program, frozen_keys(program))
        made = model_from_graph(graph, list(inputs), list(results), is_trained, self._names, old.name)
        made.model.config["name"] = old.name
        return _Written(made.model, [*notes, *more, *made.notes])


def _keys_of(layer: KerasLayer) -> set[str]:
    return set() if layer.wiring else {*layer.weights.values(), *(layer.trace.keys if layer.trace else ())}


def _numbered(name: str, count: int) -> list[str]:
    return [name] if count == 1 else [f"{name}_{number}" for number in range(count)]
