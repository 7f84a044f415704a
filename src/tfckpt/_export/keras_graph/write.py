"""From a forward pass to a Functional model, and its .keras file."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tfckpt._edit.raised import raised
from tfckpt._edit.torch_layout.convert import TorchLayout
from tfckpt._export.exported import WrittenNames
from tfckpt._export.keras.calls import KerasTensor, NewCall, NewLayer, alone, functional, layer
from tfckpt._export.keras.upgrade import _write_archive
from tfckpt._export.keras_graph import rules  # noqa: F401 - importing it fills the table
from tfckpt._export.keras_graph.expansions import KERAS_EXPANSIONS
from tfckpt._export.keras_graph.walk import GraphWalk
from tfckpt._export.keras_graph.workbench import Item, NewTensor, layer_name, working_type
from tfckpt._graph.graph import Graph, Node, Value
from tfckpt._graph.walks import reach
from tfckpt._layers.names import LayerNames
from tfckpt._model.program.program import Program
from tfckpt._model.program.signature import Ends
from tfckpt._storage.io.files import File
from tfckpt._storage.io.staging import staged_file
from tfckpt._translate.primitives.table import Untranslatable
from tfckpt._translate.primitives.translate import translate
from tfckpt._translate.refusal import refusal
from tfckpt._translate.training import frozen_keys, trains
from tfckpt.errors import UnsupportedError, UsageError

_TARGET = "Keras 3"


class GraphModel(NamedTuple):
    #: With its weights. Call it to make it a layer of another model.
    model: NewLayer
    names: WrittenNames
    #: What to tell the user.
    notes: list[str]


def _require_plain(graph: Graph, inputs: Sequence[str], outputs: Sequence[str]) -> None:
    if not inputs:
        cause = "has no inputs, and a Keras model needs one. Name a tensor with --input, or export it with `--to torch`"
        raise UnsupportedError(cause, file=graph.file)
    for name, value in zip([*inputs, *outputs], [*graph.arguments, *graph.results], strict=True):
        try:
            working_type(value.type_name or "bool")
        except Untranslatable:
            cause = f"is {value.type_name}, which not every backend of Keras can compute with"
            raise UnsupportedError(
                f"{cause}. Name other tensors with --input and --output", file=graph.file, tensor=name
            ) from None


def _input(walk: GraphWalk, name: str, value: Value) -> NewTensor:
    assert value.shape is not None and value.type_name is not None
    source = layer(
        "InputLayer", layer_name([name.removesuffix(":0")]), batch_shape=list(value.shape), dtype=value.type_name
    )
    source.is_original = True
    walk.inputs.append(walk.result(source(), working_type(value.type_name), value.shape))
    if value.type_name in ("float16", "bfloat16", "float64", "uint16"):
        return walk.cast(walk.inputs[-1], walk.inputs[-1].dtype.name)
    return walk.inputs[-1]


def _output(walk: GraphWalk, name: str, value: Value, given: Item, earlier: Sequence[KerasTensor]) -> KerasTensor:
    """An output has the name of its layer. One that has weights keeps its own name, and an Identity follows it."""
    name, dtype = layer_name([name.removesuffix(":0")]), value.type_name
    walk.scope, tensor = name, walk.tensor(given)
    if dtype is not None and dtype not in ("float32", "bool"):
        tensor = walk.cast(tensor, dtype)
    source = tensor.keras.call.layer
    is_new = all(other.call.layer is not source for other in earlier) and source.kind != "InputLayer"
    if (
        is_new
        and not source.is_operation
        and not tensor.keras.output
        and (source.config["name"] == name or not source.is_original)
    ):
        source.config["name"], source.is_original = name, True
        return tensor.keras
    last = layer("Identity", name, **({"dtype": dtype} if value.kind == "float" else {}))
    last.is_original = True
    return last(tensor.keras)


def _fix_modes(walk: GraphWalk, outputs: Sequence[KerasTensor]) -> None:
    """Keras hands `training=True` on from one layer to all that run later, so those have to state their mode too."""
    used = reach((tensor.call for tensor in outputs), lambda call: call.sources)
    forced = [call for call in walk.forced if call in used]
    switching = [call for call in walk.switching if call in used and call.layer.config.get("trainable", True)]
    later: set[NewCall] = set()
    for call in forced:
        call.kwargs["training"] = True
        later |= set(switching) - reach([call], lambda call: call.sources) if switching else set()
    for call in later:
        call.kwargs["training"] = False
    if later:
        name = forced[0].layer.config["name"]
        walk.notes[
            f"{name!r} draws random numbers in every call, so it has training=True, which Keras 3 passes on to later "
            f"layers. So {len(later)} dropouts and batch norms are called with training=False, in `fit` too."
        ] = None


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
    _require_plain(graph, inputs, outputs)
    primitives = translate(graph, inputs, outputs, _TARGET, KERAS_EXPANSIONS)
    walk = GraphWalk(primitives, names or LayerNames(), is_trained)
    results = walk.run(primitives.graph, [_input(walk, *pair) for pair in zip(inputs, graph.arguments, strict=True)])
    ends: list[KerasTensor] = []
    for own_name, value, given in zip(outputs, graph.results, results, strict=True) if not walk.refused else ():
        try:
            ends.append(_output(walk, own_name, value, walk.item(given), ends))
        except Untranslatable as reason:
            walk.refused[value.node] = str(reason)
    if walk.refused:
        refused = {primitives.sources.get(node, node): reason for node, reason in walk.refused.items()}
        raise refusal(graph, inputs, refused, _TARGET, outputs)
    _fix_modes(walk, ends)
    sources = [tensor.keras for tensor in walk.inputs]
    model = functional({"name": layer_name([name]), "trainable": True}, alone(sources), alone(ends))
    written = WrittenNames(*([tensor.call.layer.config["name"] for tensor in side] for side in (sources, ends)))
    return GraphModel(model, written, list(walk.notes))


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
