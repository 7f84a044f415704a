"""Writing the folder."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Container, Mapping

from tfckpt._analysis.frozen_weights import marked_as_variables
from tfckpt._edit.torch_layout.plan import TorchLayout
from tfckpt._export.torch.source import Source, source_of
from tfckpt._export.torch.weights import Parameters, key_of
from tfckpt._graph.graph import Node, Value
from tfckpt._graph.passes.fold import is_weight
from tfckpt._layers.raising import raise_layers
from tfckpt._layers.raising.layer_ops import Tags
from tfckpt._model.program.program import Program
from tfckpt._storage.formats.safetensors import write_safetensors
from tfckpt._storage.io import progress
from tfckpt._storage.io.checksums import Checksums, blank
from tfckpt._storage.io.files import File
from tfckpt._storage.io.staging import staged
from tfckpt._translate.forward import forward
from tfckpt._translate.primitives.translate import translate, with_input_ranks
from tfckpt._translate.refusal import refusal
from tfckpt.errors import UnsupportedError

_CODE, _WEIGHTS = "model.py", "model.safetensors"


def _frozen(program: Program) -> set[str]:
    """The keys of the variables that do not train. A TensorFlow 1 graph that trains none was built for inference."""
    state = program.state
    if not state.trainable and program.network.kind != "keras":
        return set()
    return {saved.key for node, saved in state.stored.items() if node not in state.trainable}


def _trains(program: Program, frozen: Container[str]) -> Callable[[Node], bool]:
    """Whether a constant that no layer holds is a parameter."""
    if program.state.variables:
        return lambda constant: constant.stored is not None and constant.stored.key not in frozen
    marked = marked_as_variables(program.graph)
    return lambda constant: key_of(constant) in marked if marked else "_name" in constant.attrs and is_weight(constant)


def generated(program: Program, inputs: Mapping[str, Value], outputs: Mapping[str, Value]) -> Source:
    graph, notes = with_input_ranks(forward(program, list(inputs.values()), list(outputs.values())), list(inputs))
    layout, frozen = TorchLayout(program.contents), _frozen(program)
    graph = raise_layers(graph, Tags(layout.layer_names, frozen))
    model = translate(graph, list(inputs), list(outputs), "PyTorch")
    for name, value in (*inputs.items(), *outputs.items()):
        if value.kind == "string":
            cause = "is text, which PyTorch has no tensors for. Name numeric tensors with --input and --output"
            raise UnsupportedError(cause, file=program.file, tensor=name)
    names = {key: placement.name for key, placement in layout.placements.items()}
    source = source_of(model, Parameters(names, _trains(program, frozen)))
    if source.refused:
        refused = {model.sources.get(node, node): reason for node, reason in source.refused.items()}
        raise refusal(graph, list(inputs), refused, "PyTorch", list(outputs))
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
