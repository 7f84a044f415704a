"""`export` and `freeze`: writing a model that runs."""

from __future__ import annotations

from collections.abc import Iterable

from tfckpt._export.frozen import Frozen, write_frozen
from tfckpt._formats.read import Path, Source, contents_of
from tfckpt._io.files import output_at
from tfckpt._program.ends import choose_ends
from tfckpt._program.names import with_tags
from tfckpt._program.program import Program


def freeze(
    source: Source,
    path: Path,
    outputs: Iterable[str] | None = None,
    *,
    inputs: Iterable[str] = (),
    overwrite: bool = False,
    signature: str | None = None,
    tags: str | Iterable[str] | None = None,
) -> Frozen:
    """Write the part of the graph that computes `outputs`, with its variables as constants.

    `outputs` default to the signature's, or to the likeliest one. Each of `inputs` becomes a placeholder,
    and what led to it is left out.
    """
    program = Program(with_tags(contents_of(source), tags))
    return write_frozen(program, choose_ends(program, inputs, outputs, signature), output_at(path), overwrite)
