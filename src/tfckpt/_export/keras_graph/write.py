"""From a forward pass to a Functional model, and its .keras file."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from itertools import product
from typing import NamedTuple, TypeAlias

from tfckpt._edit.raised import raised
from tfckpt._edit.torch_layout.convert import TorchLayout
from tfckpt._export.exported import WrittenNames
from tfckpt._export.keras.calls import KerasTensor, NewCall, NewLayer, alone, functional, to_json
from tfckpt._export.keras.releases import release_note
from tfckpt._export.keras.upgrade import write_archive
from tfckpt._export.keras_graph import rules  # noqa: F401 - importing it fills the table
from tfckpt._export.keras_graph.ends import add_input, add_output, claim_names, connected, require_plain
from tfckpt._export.keras_graph.expansions import KERAS_EXPANSIONS, TARGET
from tfckpt._export.keras_graph.rectifiers import join_rectifiers
from tfckpt._export.keras_graph.waiting import let_wait, with_taps
from tfckpt._export.keras_graph.walk import GraphWalk
from tfckpt._export.keras_graph.workbench import NewTensor, layer_name
from tfckpt._graph.graph import Graph, Node, all_nodes
from tfckpt._graph.shapes import PartialShape
from tfckpt._graph.walks import reach
from tfckpt._layers.names import LayerNames
from tfckpt._model.program.program import Program
from tfckpt._model.program.signature import Ends
from tfckpt._storage.io.files import File
from tfckpt._storage.io.staging import staged_file
from tfckpt._translate.primitives.table import Untranslatable
from tfckpt._translate.primitives.translate import Translation, tidied, translate
from tfckpt._translate.refusal import refusal
from tfckpt._translate.training import frozen_keys, trains

Shapes: TypeAlias = "tuple[PartialShape | None, ...]"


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


def _results(walk: GraphWalk, primitives: Translation, graph: Graph, shapes: Shapes) -> list[NewTensor]:
    """The list is empty if a primitive is refused."""
    arguments = [add_input(walk, *own) for own in zip(primitives.inputs, graph.arguments, shapes, strict=True)]
    results = []
    for value, given in zip(graph.results, walk.run(primitives.graph, arguments), strict=True):
        try:
            results += [] if walk.refused else [walk.tensor(walk.item(given))]
        except Untranslatable as reason:
            walk.refused[value.node] = str(reason)
    return [] if walk.refused else results


def _choices(graph: Graph, saved: Shapes) -> list[Shapes]:
    """Shapes for the inputs: with all sizes open that can be, with only the batch size open, and as they were saved."""
    opened = tuple(value.shape for value in graph.arguments)
    fixed = tuple(own if shape is None else shape for own, shape in zip(opened, saved or opened, strict=True))
    batched = tuple(own and shape and (own[0], *shape[1:]) for own, shape in zip(opened, fixed, strict=True))
    return list(dict.fromkeys([opened, batched, fixed]))


def model_from_graph(
    graph: Graph,
    inputs: Sequence[str],
    outputs: Sequence[str],
    is_trained: Callable[[Node], bool],
    names: LayerNames | None = None,
    name: str = "model",
    saved_shapes: Shapes = (),
) -> GraphModel:
    """`graph` comes from `raise_layers`, with a known number of axes for each argument.

    `inputs` and `outputs` name its arguments and results. `is_trained` tells which constants are trainable weights.
    `saved_shapes` are those that the inputs had before their sizes were opened. A loop may need them.
    """
    require_plain(graph, inputs, outputs)
    primitives = translate(graph, inputs, outputs, TARGET, KERAS_EXPANSIONS)
    join_rectifiers(primitives.graph)
    tidied(primitives.graph)
    for shapes, joins in product(_choices(graph, saved_shapes), (True, False)):
        walk = GraphWalk(primitives, names or LayerNames(), is_trained, joins)
        results = _results(walk, primitives, graph, shapes)
        used = _calls_for(results)
        # A layer that became part of a larger one must not be needed alone too.
        if results and {call.layer for call in used}.isdisjoint(walk.replaced):
            break
    else:
        refused = {primitives.sources.get(node, node): reason for node, reason in walk.refused.items()}
        raise refusal(graph, inputs, refused, TARGET, outputs)
    notes = _fix_modes(walk, used)
    if any(value.type_name == "float64" for node in all_nodes(graph) for value in node.outputs):
        notes.append("Keras 3 computes in float32 what the model computed in float64.")
    sources, ends = [x.keras for x in walk.inputs], list[KerasTensor]()
    for own_name, value, result in zip(outputs, graph.results, connected(walk, results), strict=True):
        ends.append(add_output(walk, own_name, value, result, ends))
    claim_names([*sources, *ends])
    model = with_taps(
        ends, lambda: functional({"name": layer_name([name]), "trainable": True}, alone(sources), alone(ends))
    )
    written = WrittenNames(*([tensor.call.layer.config["name"] for tensor in side] for side in (sources, ends)))
    is_open = shapes == tuple(value.shape for value in graph.arguments)
    written = written._replace(shapes=[*shapes, *(value.shape for value in graph.results if is_open)])
    return GraphModel(model, written, notes)


def write_from_graph(program: Program, ends: Ends, target: File, overwrite: bool) -> WrittenNames:
    names = TorchLayout(program.contents).layer_names
    graph, notes, _ = raised(program, ends.inputs, ends.outputs, names)
    is_trained, shapes = trains(program, frozen_keys(program)), tuple(value.shape for value in ends.inputs.values())
    made = model_from_graph(graph, list(ends.inputs), list(ends.outputs), is_trained, names, saved_shapes=shapes)
    notes = [*notes, *made.notes, *filter(None, [release_note(to_json(made.model))])]
    let_wait(made.model)
    with staged_file(target, overwrite, program.contents.inputs()) as out:
        write_archive(made.model, out)
    for note in notes:
        warnings.warn(note, stacklevel=4)
    return made.names
