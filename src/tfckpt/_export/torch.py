"""Writing a folder with PyTorch code and its weights."""

from __future__ import annotations

from collections.abc import Mapping

from tfckpt._edit.torch_model import generated
from tfckpt._export.exported import WrittenNames
from tfckpt._graph.graph import Value
from tfckpt._model.program.program import Program
from tfckpt._storage.formats.safetensors import write_safetensors
from tfckpt._storage.io import progress
from tfckpt._storage.io.checksums import Checksums, blank
from tfckpt._storage.io.files import File
from tfckpt._storage.io.staging import staged

_CODE, _WEIGHTS = "model.py", "model.safetensors"


def write(
    program: Program, inputs: Mapping[str, Value], outputs: Mapping[str, Value], directory: File, overwrite: bool
) -> WrittenNames:
    source = generated(program, inputs, outputs)
    size = sum(data.nbytes for data in source.tensors.values())
    names, checksums = [_WEIGHTS, _CODE], Checksums(directory, _WEIGHTS)
    staging = staged(directory, lambda: names, overwrite, program.contents.inputs(), size, checksums=checksums)
    with progress.task("writing", size), staging as stage:
        with stage.create(_WEIGHTS) as out:
            write_safetensors(out, source.tensors, {"format": "pt", **blank(len(names))})
        with stage.create(_CODE) as out:
            out.write(source.text().encode())
    return WrittenNames(source.arguments, list(outputs), source.shapes)
