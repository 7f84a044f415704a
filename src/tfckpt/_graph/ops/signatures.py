"""Each op's inputs, outputs and default attributes, as TensorFlow 2 and 1.15 register them.

scripts/list_ops.py writes the table. An argument in it is `name:T` (the type is attribute T), `name:3` (DataType 3),
`name:N*T` (as many as attribute N says) or `name:[T]` (one for each type in attribute T).
"""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

from tfckpt._graph.attributes import ShapeAttr
from tfckpt._storage.tensors import dtypes
from tfckpt._storage.tensors.dtypes import DType

#: A count in a file is not believed beyond this.
MOST_OUTPUTS = 1 << 16


class Argument(NamedTuple):
    name: str
    #: The type itself, or the attribute that holds it.
    type: DType | str
    #: The attribute that says how many there are, or "".
    number: str = ""
    #: Whether `type` names a list with a type for each.
    mixed: bool = False

    def dtypes(self, attrs: Mapping[str, Any]) -> list[DType | None]:
        """The type of each value that the argument stands for at a node."""
        stated = attrs.get(self.type) if isinstance(self.type, str) else self.type
        if self.mixed:
            return [item if isinstance(item, DType) else None for item in stated] if type(stated) is tuple else []
        count = attrs.get(self.number) if self.number else 1
        dtype = stated if isinstance(stated, DType) else None
        return [dtype] * min(count, MOST_OUTPUTS) if isinstance(count, int) else []


class OpSignature(NamedTuple):
    inputs: tuple[Argument, ...]
    outputs: tuple[Argument, ...]
    defaults: Mapping[str, Any]
    stateful: bool = False
    #: Whether TensorFlow 2 lacks the op. Most of these were in tf.contrib.
    tf1_only: bool = False

    def output_dtypes(self, attrs: Mapping[str, Any]) -> list[DType | None]:
        return [dtype for argument in self.outputs for dtype in argument.dtypes(attrs)]

    def output_offset(self, name: str, attrs: Mapping[str, Any]) -> int | None:
        """The number of the first output that an argument stands for. Inside a function, outputs go by these names."""
        offset = 0
        for argument in self.outputs:
            if argument.name == name:
                return offset
            offset += len(argument.dtypes(attrs))
        return None


@cache
def _table() -> dict[str, str]:
    with open(os.path.join(os.path.dirname(__file__), "signatures.tsv"), encoding="ascii") as file:
        return dict(line.split("\t") for line in file)


def registered_ops() -> list[str]:
    return list(_table())


def parse_arguments(text: str) -> tuple[Argument, ...]:
    arguments = []
    for word in text.split():
        name, _, kind = word.partition(":")
        count, _, kind = kind.rpartition("*")
        stated = dtypes.from_enum(int(kind)) if kind.isdigit() else kind.strip("[]")
        arguments.append(Argument(name, stated, count, kind.startswith("[")))
    return tuple(arguments)


def _default(item: Any) -> Any:
    if isinstance(item, list):
        return tuple(map(_default, item))
    if not isinstance(item, dict):
        return item
    if "type" in item:
        return dtypes.from_enum(item["type"])
    return ShapeAttr(None if item["shape"] is None else tuple(None if size < 0 else size for size in item["shape"]))


@cache
def _parsed(op: str) -> OpSignature:
    fields = json.loads(_table()[op])
    return OpSignature(
        parse_arguments(fields.get("inputs", "")),
        parse_arguments(fields.get("outputs", "")),
        {name: _default(item) for name, item in fields.get("defaults", {}).items()},
        fields.get("stateful", False),
        fields.get("tf1_only", False),
    )


def signature_of(op: str) -> OpSignature | None:
    """None for an op that neither TensorFlow has."""
    return _parsed(op) if op in _table() else None
