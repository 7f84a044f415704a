"""What Keras's configs tell of training, in a Keras file or in the metadata of a SavedModel."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from tfckpt._graph.graph import Graph, Node, Value, inner_nodes
from tfckpt._graph.passes.dropout import RATE, marks_for
from tfckpt._graph.walks import reach
from tfckpt._model.program.training.facts import Omission, TrainingFacts
from tfckpt._readers.keras.builder import LayerCall, values_in
from tfckpt._readers.keras.catalog import Is
from tfckpt._readers.keras.network import KerasNetwork

_PENALTIES = {"regularizer": "regularizers", "constraint": "constraints"}


def _share(options: Mapping[str, Any], name: str) -> float:
    given = options.get(name)
    return float(given) if isinstance(given, int | float) and 0 < given < 1 else 0.0


def note_penalties(facts: TrainingFacts, name: str, options: Mapping[str, Any], place: str | None) -> None:
    for ending, word in _PENALTIES.items():
        if any(option.endswith(f"_{ending}") and given for option, given in options.items()):
            facts.omissions.append(Omission(f"the {word} of {name!r}", place))


def _suits_cudnn(options: Mapping[str, Any]) -> bool:
    """Only a whole layer has the option `unroll`."""
    activations = [options.get(name) for name in ("activation", "recurrent_activation")]
    is_plain = options.get("use_bias") and not options.get("recurrent_dropout") and options.get("unroll") is False
    return bool(activations == ["tanh", "sigmoid"] and is_plain and options.get("reset_after", True))


def note_cell(facts: TrainingFacts, name: str, options: Mapping[str, Any], kernel: str, is_keras_2: bool) -> None:
    """For a recurrent layer or its cell, with the key of its kernel.

    It drops the same features at every step. But in TensorFlow 2's own Keras, one that cuDNN could run does not.
    """
    if rate := _share(options, "dropout"):
        facts.input_dropout[kernel] = marks_for(rate, () if is_keras_2 and _suits_cudnn(options) else (0,))
    if _share(options, "recurrent_dropout"):
        facts.omissions.append(Omission(f"the recurrent dropout of {name!r}", kernel))


def _nodes_of(call: LayerCall) -> list[Node]:
    """Those that a call of a layer made, and the nodes of their loops."""
    given = {value.node for value in values_in([call.args, call.kwargs])}
    made = reach(
        (value.node for value in values_in(call.outputs)),
        lambda node: [source for source in node.sources if source not in given and source.origin is call.layer],
    )
    return [*made, *inner_nodes(made)]


def _note_batch_norm(facts: TrainingFacts, calls: Sequence[LayerCall]) -> None:
    """`calls` are all those of one layer."""
    layer = calls[0].layer
    if not layer.trainable or all(call.training is False for call in calls):
        facts.still.update(layer.weights.values())
    else:
        facts.momentum[layer.weights["moving_mean"]] = _share(layer.options, "momentum")


def _note_random_layer(facts: TrainingFacts, call: LayerCall, output: Value, graph: Graph) -> None:
    layer, node = call.layer, graph.nodes.get(output.node.name)
    if layer.kind == "StochasticDepth" and node is not None and output.shape:
        rate = _share(layer.options, "drop_path_rate")
        facts.marks[node] = marks_for(rate, tuple(range(1, len(output.shape)))) if rate else {}
    else:
        facts.omissions.append(Omission(f"the {layer.kind} layer {layer.name!r}", output.node.name))


def note_calls(facts: TrainingFacts, network: KerasNetwork) -> None:
    """`network` may have a later form of the graph than its calls were made in."""
    norms: dict[int, list[LayerCall]] = {}
    idle: set[tuple[str, str]] = set()
    for call in network.trace.walk():
        layer, outputs = call.layer, values_in(call.outputs)
        if not layer.built_in or layer.wiring or not outputs:
            continue
        for part in layer.walk():
            note_penalties(facts, part.name, part.options, outputs[0].node.name)
        if "moving_mean" in layer.weights:
            norms.setdefault(id(layer), []).append(call)
        elif call.training is False:
            idle.update((node.graph.name, node.name) for node in _nodes_of(call))
        elif layer.has(Is.RANDOM) or layer.kind == "ActivityRegularization":
            _note_random_layer(facts, call, outputs[0], network.graph)
        elif not call.calls:
            for cell in (part for part in layer.walk() if "recurrent_kernel" in part.weights):
                is_keras_2 = layer.release.major == 2 and not layer.release.standalone
                note_cell(facts, layer.name, cell.options, cell.weights["kernel"], is_keras_2)
    for calls in norms.values():
        _note_batch_norm(facts, calls)
    top = list(network.graph.nodes.values()) if idle else []
    marked = (node for node in (*top, *inner_nodes(top)) if RATE in node.attrs)
    facts.marks |= {node: {} for node in marked if (node.graph.name, node.name) in idle}
