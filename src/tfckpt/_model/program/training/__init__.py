"""How a model trains, for the writers of models that can be trained. Each kind of file tells it in its own way."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from tfckpt._analysis.training_mode import TrainingMode
from tfckpt._graph.graph import Node, Value, inner_nodes, needed
from tfckpt._graph.ops import Trait, has
from tfckpt._graph.passes.inline import inline_calls
from tfckpt._model.program.program import Program
from tfckpt._model.program.state import objects_of
from tfckpt._model.program.training.facts import Omission, TrainingFacts
from tfckpt._model.program.training.graphs import note_batch_norms, note_removed_noise
from tfckpt._model.program.training.keras_layers import note_calls, note_cell, note_penalties
from tfckpt._model.program.training.traces import TrainingTrace
from tfckpt._readers.keras.metadata import layer_entries
from tfckpt._readers.keras.network import KerasNetwork
from tfckpt._readers.tensorflow.default_call import training_calls
from tfckpt._readers.tensorflow.object_graph import ObjectGraph
from tfckpt._readers.tensorflow.source import GraphSource
from tfckpt.errors import UnsupportedError


def training_facts(program: Program, inputs: Sequence[Value], outputs: Sequence[Value]) -> TrainingFacts:
    facts, network = TrainingFacts(), program.network
    if isinstance(network, KerasNetwork):
        note_calls(facts, network)
        return facts
    _note_saved_graph(facts, program, inputs, outputs)
    source, objects = program.contents.source_as(GraphSource), objects_of(program.contents, network)
    if network.traced and source and objects:
        _note_objects(facts, program, source, objects, [value.node for value in outputs])
    return facts


def _note_saved_graph(
    facts: TrainingFacts, program: Program, inputs: Sequence[Value], outputs: Sequence[Value]
) -> None:
    saved, nodes = program.saved, needed(outputs, set(inputs))
    kept = {node.name for node in (*nodes, *inner_nodes(nodes))}
    as_saved = needed(saved.present(outputs), set(saved.present(inputs)))
    note_removed_noise(facts, TrainingMode(saved.graph, as_saved), kept)
    if not program.network.traced:
        mode = TrainingMode(saved.graph)
        if mode.batch_norms or any(has(node, Trait.OPTIMIZES) for node in mode.nodes):
            note_batch_norms(facts, mode)
    if saved.network.collection("regularization_losses"):
        facts.omissions.append(Omission("the graph's regularization losses"))


def _note_objects(
    facts: TrainingFacts, program: Program, source: GraphSource, objects: ObjectGraph, wanted: Sequence[Node]
) -> None:
    entries = {number: entry for number, entry in layer_entries(source).items() if number < len(objects.nodes)}
    calls, trace = training_calls(program.network, objects.keys), None
    with suppress(UnsupportedError):  # a function that calls itself
        kinds = {entry.name: entry.kind for entry in entries.values()}
        trace = TrainingTrace(inline_calls(calls), kinds) if calls.results else None
    if trace:
        for signature in program.network.signatures.values():
            outputs = [value for name in signature.outputs.values() if (value := program.graph.value(name))]
            if not (nodes := needed(outputs)).isdisjoint(wanted):
                trace.note(facts, [node for node in program.graph.order if node in nodes], outputs)
                break
    holders = {objects.children[number].get("cell"): entry for number, entry in entries.items()}
    for number, entry in entries.items():
        holder = holders.get(number, entry)
        name, options = holder.name, {**holder.options, **entry.options}
        own = {part: objects.keys[child] for part, child in objects.children[number].items() if child in objects.keys}
        note_penalties(facts, name, options if own else {}, next(iter(own.values()), None))
        if "recurrent_kernel" in own and "kernel" in own and (trace is None or trace.of_cells):
            note_cell(facts, name, options, own["kernel"], is_keras_2=True)
        if "moving_mean" in own and isinstance(momentum := options.get("momentum"), float):
            facts.momentum.setdefault(own["moving_mean"], momentum)
    if trace is None and any(name.endswith("seed_generator_state") for name in objects.variable_names.values()):
        advice = "A SavedModel from Keras 3 does not hold them, and its .keras file does"
        facts.omissions.append(Omission(f"any dropouts that it had. {advice}"))
