"""Translating a model to ONNX, and writing it or handing it to a runtime."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence

from tfckpt._analysis.likely_shape import likely_result_ranks
from tfckpt._graph.graph import Value
from tfckpt._graph.shapes import PartialShape
from tfckpt._layers.raising import raise_layers
from tfckpt._model.program.program import Program
from tfckpt._storage.io import limits, progress
from tfckpt._storage.io.files import File
from tfckpt._storage.io.refusals import refuse_strangers
from tfckpt._storage.io.staging import staged
from tfckpt._storage.tensors.data import Data
from tfckpt._translate.forward import forward
from tfckpt._translate.onnx.encoding import Encoder, Pieces, bytes_of, size_of
from tfckpt._translate.onnx.expansions.table import EXPANSIONS
from tfckpt._translate.primitives.translate import Translation, translate, with_input_ranks

_LARGEST = limits.MESSAGE_BYTES


def for_running(
    program: Program, inputs: Sequence[Value], outputs: Sequence[Value], shapes: Mapping[Value, PartialShape]
) -> Translation:
    """`shapes` comes from the arrays that are fed, for the inputs whose number of axes the graph leaves open."""
    graph = raise_layers(forward(program, inputs, outputs, shapes))
    return translate(graph, [x.short_name for x in inputs], [y.short_name for y in outputs], "ONNX", EXPANSIONS)


def _with_output_ranks(model: Translation, ranks: Sequence[int]) -> Iterator[str]:
    """Gives a note for each output whose number of axes had to be chosen."""
    graph = model.graph
    for number, (name, value, rank) in enumerate(zip(model.outputs, graph.results, ranks, strict=True)):
        if value.shape is None:  # a node of its own keeps a runtime from believing this of a value that other ops use
            copy, shape = graph.fresh_name(f"{name}/any_rank"), (None,) * rank
            graph.results[number] = graph.add(copy, "Identity", [value], {}, [(value.dtype, shape)]).outputs[0]
            yield f"the output {name!r} has a number of axes that depends on the input; the file says {rank}"


def for_a_file(program: Program, inputs: Mapping[str, Value], outputs: Mapping[str, Value]) -> Translation:
    """As `for_running`, but every input and output has a number of axes, as ONNX's checker demands."""
    graph, notes = with_input_ranks(forward(program, list(inputs.values()), list(outputs.values())), list(inputs))
    model = translate(raise_layers(graph), list(inputs), list(outputs), "ONNX", EXPANSIONS)
    if any(value.shape is None for value in model.graph.results):
        notes += _with_output_ranks(model, likely_result_ranks(graph))
    for note in notes:
        warnings.warn(note, stacklevel=2)
    return model


def _encoded(model: Translation, weights_file: str) -> tuple[Pieces, list[tuple[str, int, Data]]]:
    """Above protobuf's limit, the large weights are left out. They come second, with their names and offsets."""
    pieces, in_two = Encoder(model).pieces(), Encoder(model, weights_file)
    return (in_two.pieces(), in_two.apart) if size_of(pieces) > _LARGEST else (pieces, [])


def in_memory(model: Translation) -> tuple[bytes, dict[str, Data]]:
    """The model's bytes, and by name the weights that they lack."""
    pieces, apart = _encoded(model, "weights")
    return b"".join(bytes_of(pieces)), {name: data for name, _, data in apart}


def _names_its_weights(model: File) -> bool:
    """Whether the model that is there now keeps its weights in the file beside it."""
    if not model.is_file():
        return False
    name = os.fsencode(f"{model.name}.data")
    with model.open() as reader:
        starts = range(0, reader.size, model.piece)
        return any(name in reader.read(start, min(model.piece + len(name), reader.size - start)) for start in starts)


def write(model: Translation, file: File, overwrite: bool, inputs: Iterable[File]) -> list[File]:
    """Above protobuf's limit, the weights go to a second file, whose name has `.data` added. Gives the files."""
    pieces, apart = _encoded(model, f"{file.name}.data")
    names = [f"{file.name}.data", file.name] if apart else [file.name]
    size = size_of(pieces) + sum(data.nbytes for _, _, data in apart)

    def replaces() -> list[str]:
        if apart and not _names_its_weights(file):
            refuse_strangers(file.parent, names[:1], "ONNX model of this name")
        return names

    with progress.task("writing", size), staged(file.parent, replaces, overwrite, inputs, size) as stage:
        if apart:
            with stage.create(names[0]) as out:
                end = 0
                for _, offset, data in apart:
                    out.writelines(bytes_of([bytes(offset - end), data]))
                    end = offset + data.nbytes
        with stage.create(file.name) as out:
            out.writelines(bytes_of(pieces))
    return [file.parent.child(name) for name in reversed(names)]
