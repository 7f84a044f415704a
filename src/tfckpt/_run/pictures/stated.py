"""What a model's own files say about one of its inputs or outputs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping

from tfckpt._graph.graph import Value
from tfckpt._model.program.program import Program
from tfckpt._readers.usage import ClassNames, Preparation


def _place(
    program: Program, sides: Mapping[str, Iterable[str]], is_meant: Callable[[Value], bool]
) -> tuple[str, int] | None:
    """The signature that has such a tensor among these names, and the tensor's position there."""
    for signature, names in sides.items():
        for position, value in enumerate(map(program.graph.value, names)):
            if value is not None and is_meant(value):
                return signature, position
    return None


def preparation_for(program: Program, value: Value) -> Preparation | None:
    inputs = {name: signature.inputs.values() for name, signature in program.network.signatures.items()}
    source, place = program.contents.source, _place(program, inputs, lambda end: end is value)
    return source.preparation(*place) if source and place else None


def class_names_for(program: Program, is_meant: Callable[[Value], bool]) -> ClassNames | None:
    outputs = {name: signature.outputs.values() for name, signature in program.network.signatures.items()}
    source, place = program.contents.source, _place(program, outputs, is_meant)
    return source.class_names(*place) if source and place else None
