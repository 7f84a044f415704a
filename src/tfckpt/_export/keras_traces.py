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
from tfckpt._export.keras.implicit_arguments import has_modes
from tfckpt._export.keras_graph.waiting import let_wait
from tfckpt._export.keras_graph.write import model_from_graph
from tfckpt._graph.passes.dropout import mark_layers
from tfckpt._layers.names import LayerNames
from tfckpt._model.checkpoint import Contents
from tfckpt._model.program.loading import written_out
from tfckpt._model.program.modes import Modes
from tfckpt._model.program.program import Program
from tfckpt._readers.keras.builder import LayerCall, values_in
from tfckpt._readers.keras.entries import dicts_in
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

    def _modes(self, trace: LayerTrace) -> Modes:
        network = written_out(self.contents, self.traces.alone(trace))
        network = network.with_graph(mark_layers(network.graph, self._dropouts))
        return Modes(Program(self.contents, network), None, self.inference)

    @cached_property
    def _dropouts(self) -> dict[str, tuple[float, tuple[int, ...]]]:
        assert isinstance(self.contents.source, GraphSource)
        return dropout_layers(self.contents.source)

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
            raise NotExportedError("it has no traced function of its own")
        if call.masks or self.traces.may_give_mask(trace.name, len(trace.outputs) * self.calls[old]):
            raise NotExportedError("it takes or makes a mask")
        named = [item for item in call.kwargs.values() if values_in(item)]  # the function has them in another order
        if len(named) > 1 or len(trace.shapes) != len(values_in([call.args, call.kwargs])):
            raise NotExportedError("its arguments cannot be matched with those of its traced function")
        within = set(old.walk())
        others = (layer for layer in self.calls if layer not in within and old not in layer.walk())
        if any(not trace.keys.isdisjoint(_keys_of(layer)) for layer in others):
            raise NotExportedError("it shares weights with another layer")
        return trace

    def _as_model(self, to: Conversion, old: KerasLayer, trace: LayerTrace) -> NewLayer:
        try:
            with warnings.catch_warnings(record=True, action="always") as said:
                model, notes = self._written(old, trace)
        except Error:
            raise NotExportedError("its traced ops cannot be written by themselves") from None
        others = (call.layer for call in self.model.leaves() if old not in call.layer.walk())
        if _forces_training(model) and any(map(has_modes, others)):
            raise NotExportedError("it is random in every call, which Keras 3 would pass on to other layers")
        for note in (*(str(own.message) for own in said), *notes):
            to.note(f"In {trace.name!r}: {note}")
        if trace.adds_losses:
            to.note(f"The loss that {old.name!r} added in training was left out.")
        to.traced.append(trace.name)
        return model

    def _written(self, old: KerasLayer, trace: LayerTrace) -> _Written:
        modes = self._modes(trace)
        saved = modes.program.keys()
        outputs = list(saved.outputs.values())[: len(trace.outputs)]
        program, notes, *_ = modes.form_for(outputs, list(saved.inputs.values()))
        inputs = dict(zip(numbered("input", len(trace.shapes)), map(program.own, saved.inputs.values()), strict=True))
        results = dict(zip(numbered("output", len(outputs)), map(program.own, outputs), strict=True))
        graph, more, _ = raised(program, inputs, results, self._names)
        is_trained = trains(program, frozen_keys(program))
        made = model_from_graph(graph, list(inputs), list(results), is_trained, self._names, old.name)
        let_wait(made.model)
        made.model.config["name"] = trace.name
        return _Written(made.model, [*notes, *more, *made.notes])


def _forces_training(model: NewLayer) -> bool:
    return any(item.get("training") is True for item in dicts_in(model.config))


def _keys_of(layer: KerasLayer) -> set[str]:
    return set() if layer.wiring else {*layer.weights.values(), *(layer.trace.keys if layer.trace else ())}


def numbered(name: str, count: int) -> list[str]:
    return [name] if count == 1 else [f"{name}_{number}" for number in range(count)]
