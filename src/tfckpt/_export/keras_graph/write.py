"""From a forward pass to a Functional model, and its .keras file."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tfckpt._edit.raised import raised
from tfckpt._edit.torch_layout.convert import TorchLayout
from tfckpt._export.exported import WrittenNames
from tfckpt._export.keras.calls import KerasTensor, NewCall, NewLayer, alone, functional
from tfckpt._export.keras.upgrade import _write_archive
from tfckpt._export.keras_graph import rules  # noqa: F401 - importing it fills the table
from tfckpt._export.keras_graph.ends import add_input, add_output, claim_names, connected, require_plain
from tfckpt._export.keras_graph.primitives import TARGET, primitives_of
from tfckpt._export.keras_graph.walk import GraphWalk
from tfckpt._export.keras_graph.workbench import NewTensor, layer_name
from tfckpt._graph.graph import Graph, Node, all_nodes
from tfckpt._graph.walks import reach
from tfckpt._layers.names import LayerNames
from tfckpt._model.program.program import Program
from tfckpt._model.program.signature import Ends
from tfckpt._storage.io.files import File
from tfckpt._storage.io.staging import staged_file
from tfckpt._translate.primitives.table import Untranslatable
from tfckpt._translate.primitives.translate import Translation
from tfckpt._translate.refusal import refusal
from tfckpt._translate.training import frozen_keys, trains
from tfckpt.errors import UsageError


class GraphModel(NamedTuple):
    #: With its weights. Call it to make it a layer of another model.
    model: NewLayer
    names: WrittenNames
    #: What to tell the user.
    notes: list[str]


def _calls_for(results: Sequence[NewTensor]) -> set[NewCall]:
    return reach((result.keras.call for result in results), lambda call: call.sources)


def _fix_modes(walk: GraphWalk, used: set[NewCall]) -> list[str]:
    """Keras hands `training=True` on from one layer to all that run later, so those have to state their mode too."""
    forced = [call for call in walk.forced if call in used]
    switching = {call for call in walk.switching if call in used and call.layer.config.get("trainable", True)}
    later: set[NewCall] = set()
    for call in forced:
        call.kwargs["training"] = True
        later |= switching and switching - reach([call], lambda call: call.sources)
    for call in later:
        call.kwargs["training"] = False
    if not later:
        return []
    return [
        f"{forced[0].layer.config['name']!r} draws random numbers in every call, so it has training=True. Keras 3 "
        "passes that on to later layers, so their dropouts and batch norms have training=False, in `fit` too."
    ]


def _results(walk: GraphWalk, graph: Graph, primitives: Translation) -> list[NewTensor]:
    arguments = [add_input(walk, *pair) for pair in zip(primitives.inputs, graph.arguments, strict=True)]
    results = []
    for value, given in zip(graph.results, walk.run(primitives.graph, arguments), strict=True):
        try:
            results += [] if walk.refused else [walk.tensor(walk.item(given))]
        except Untranslatable as reason:
            walk.refused[value.node] = str(reason)
    if walk.refused:
        refused = {primitives.sources.get(node, node): reason for node, reason in walk.refused.items()}
        raise refusal(graph, primitives.inputs, refused, TARGET, primitives.outputs)
    return results


def model_from_graph(
    graph: Graph,
    inputs: Sequence[str],
    outputs: Sequence[str],
    is_trained: Callable[[Node], bool],
    names: LayerNames | None = None,
    name: str = "model",
) -> GraphModel:
    """`graph` comes from `raise_layers`, with a known number of axes for each argument.

    `inputs` and `outputs` name its arguments and results. `is_trained` tells which constants are trainable weights.
    """
    require_plain(graph, inputs, outputs)
    primitives = primitives_of(graph, inputs, outputs)
    for joins in (True, False):  # a layer that is part of a larger one must not be needed alone too
        walk = GraphWalk(primitives, names or LayerNames(), is_trained, joins)
        results = _results(walk, graph, primitives)
        used = _calls_for(results)
        if {call.layer for call in used}.isdisjoint(walk.replaced):
            break
    notes = _fix_modes(walk, used)
    if any(value.type_name == "float64" for node in all_nodes(graph) for value in node.outputs):
        notes.append("Keras 3 computes in float32 what the model computed in float64.")
    sources, ends = [x.keras for x in walk.inputs], list[KerasTensor]()
    for own_name, value, result in zip(outputs, graph.results, connected(walk, results), strict=True):
        ends.append(add_output(walk, own_name, value, result, ends))
    claim_names([*sources, *ends])
    model = functional({"name": layer_name([name]), "trainable": True}, alone(sources), alone(ends))
    written = WrittenNames(*([tensor.call.layer.config["name"] for tensor in side] for side in (sources, ends)))
    return GraphModel(model, written, notes)


def write_from_graph(program: Program, ends: Ends, target: File, overwrite: bool) -> WrittenNames:
    if not target.name.endswith(".keras"):
        raise UsageError("has to end in .keras, or Keras will not load it", file=target)
    names = TorchLayout(program.contents).layer_names
    graph, notes = raised(program, ends.inputs, ends.outputs, names)
    is_trained = trains(program, frozen_keys(program))
    made = model_from_graph(
        graph, list(ends.inputs), list(ends.outputs), is_trained, names, target.name.removesuffix(".keras")
    )
    with staged_file(target, overwrite, program.contents.inputs()) as out:
        _write_archive(made.model, out)
    for note in (*notes, *made.notes):
        warnings.warn(note, stacklevel=4)
    return made.names
