"""Writing the folder."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping

from tfckpt._analysis.frozen_weights import marked_as_variables
from tfckpt._export.torch.source import Source, source_of
from tfckpt._graph.graph import Node, Value
from tfckpt._graph.passes.fold import is_weight
from tfckpt._layers.raising import raise_layers
from tfckpt._model.files.safetensors.single import write_safetensors
from tfckpt._model.program.program import Program
from tfckpt._storage.io import progress
from tfckpt._storage.io.checksums import Checksums, blank
from tfckpt._storage.io.files import File
from tfckpt._storage.io.staging import staged
from tfckpt._translate.forward import forward
from tfckpt._translate.onnx.translate import translate, with_input_ranks
from tfckpt._translate.refusal import refusal
from tfckpt.errors import UnsupportedError

_CODE, _WEIGHTS = "model.py", "model.safetensors"


def _trainable(program: Program) -> Callable[[Node], bool]:
    """A variable trains unless the graph lists those that do without it."""
    nodes, listed = program.graph.nodes, {node.name for node in program.network.collection_nodes("trainable_variables")}
    marked = marked_as_variables(program.graph)

    def trains(constant: Node) -> bool:
        origin = constant.origin
        if not isinstance(origin, Node) or origin.op != "Const":
            return False
        if program.state.variables:
            return origin.stored is not None and (not listed or origin.name in listed or origin.name not in nodes)
        return origin.name in marked or (not marked and is_weight(origin))

    return trains


def generated(program: Program, inputs: Mapping[str, Value], outputs: Mapping[str, Value]) -> Source:
    graph, notes = with_input_ranks(forward(program, list(inputs.values()), list(outputs.values())), list(inputs))
    graph = raise_layers(graph)
    model = translate(graph, list(inputs), list(outputs), for_training=True, target="PyTorch")
    for name, value in (*inputs.items(), *outputs.items()):
        if value.dtype is not None and value.dtype.kind == "string":
            cause = "is text, which PyTorch has no tensors for. Name numeric tensors with --input and --output"
            raise UnsupportedError(cause, file=program.file, tensor=name)
    source = source_of(model, _trainable(program))
    if source.refused:
        raise refusal(graph, list(inputs), source.refused, "PyTorch", list(outputs))
    for note in notes:
        warnings.warn(note, stacklevel=2)
    return source


def write(
    program: Program, inputs: Mapping[str, Value], outputs: Mapping[str, Value], directory: File, overwrite: bool
) -> list[str]:
    """Gives the names of `forward`'s arguments."""
    source = generated(program, inputs, outputs)
    size = sum(data.nbytes for data in source.tensors.values())
    names, checksums = [_WEIGHTS, _CODE], Checksums(directory, _WEIGHTS)
    staging = staged(directory, lambda: names, overwrite, program.contents.inputs(), size, checksums=checksums)
    with progress.task("writing", size), staging as stage:
        with stage.create(_WEIGHTS) as out:
            write_safetensors(out, source.tensors, {"format": "pt", **blank(len(names))})
        with stage.create(_CODE) as out:
            out.write(source.text.encode())
    return source.arguments
