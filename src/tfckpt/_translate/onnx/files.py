"""A model as ONNX's protobuf bytes, for a file or for a runtime. The field numbers are those of onnx.proto.

Importing the onnx package takes longer than most exports, and it would hold every weight in memory. Here a message is
a list of pieces, of which a weight is only its `Data`, to be read as the file is written.
"""

from __future__ import annotations

import os
import struct
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from tfckpt._analysis.likely_shape import likely_result_ranks
from tfckpt._graph.graph import ARGUMENT, Graph, Node, Value
from tfckpt._graph.passes.quantization import has_quantized_values, with_quantizers
from tfckpt._graph.shapes import PartialShape
from tfckpt._layers.raising import raise_layers
from tfckpt._model.program.program import Program
from tfckpt._storage.io import limits, progress
from tfckpt._storage.io.files import File
from tfckpt._storage.io.refusals import refuse_strangers
from tfckpt._storage.io.staging import staged
from tfckpt._storage.io.wire import varint
from tfckpt._storage.tensors.data import Data, as_bytes
from tfckpt._storage.tensors.dtypes import STRING, DType
from tfckpt._translate.forward import forward
from tfckpt._translate.onnx.expansions.table import EXPANSIONS
from tfckpt._translate.onnx.quantization import keep_weights_as_stored
from tfckpt._translate.primitives.builder import ABSENT, primitives_in
from tfckpt._translate.primitives.op_types import FAULT, TYPE_NUMBERS
from tfckpt._translate.primitives.translate import Translation, translate, with_input_ranks
from tfckpt.errors import UnsupportedError

Pieces: TypeAlias = list[bytes | Data]

_ML_DOMAIN, _ML_OPS, _ML_OPSET = "ai.onnx.ml", ("LabelEncoder",), 2
#: Smaller constants stay in the model, where shape inference can see them.
_SMALLEST_APART = 1024
#: Weights in a file of their own start at multiples of this, so that a runtime can map them into memory.
ALIGNMENT = 1 << 16
_LARGEST = limits.MESSAGE_BYTES


def _opset_for(node: Node) -> int:
    """Nearly every runtime has version 18. A later one is asked for only by an op that needs it."""
    if node.op in ("RegexFullMatch", "StringConcat"):
        return 20
    return 19 if node.op == "Equal" and node.inputs[0].dtype == STRING else 18


def size_of(pieces: Pieces) -> int:
    return sum(len(piece) if isinstance(piece, bytes) else piece.nbytes for piece in pieces)


def bytes_of(pieces: Iterable[bytes | Data]) -> Iterator[bytes | memoryview]:
    for piece in pieces:
        if isinstance(piece, bytes):
            yield piece
        else:
            yield from (as_bytes(chunk) for chunk in piece.chunks() if chunk.size)


def _number(field: int, value: int) -> bytes:
    return varint(field << 3) + varint(value & (1 << 64) - 1)


def _real(field: int, value: float) -> bytes:
    return varint(field << 3 | 5) + struct.pack("<f", value)


def _text(field: int, value: str | bytes) -> bytes:
    content = value if isinstance(value, bytes) else value.encode("utf-8", "backslashreplace")
    return varint(field << 3 | 2) + varint(len(content)) + content


def _nested(field: int, pieces: Pieces) -> Pieces:
    head = varint(field << 3 | 2) + varint(size_of(pieces))
    plain = [piece for piece in pieces if isinstance(piece, bytes)]
    return [head + b"".join(plain)] if len(plain) == len(pieces) else [head, *pieces]


#: An attribute's type, by its Python type. That of a list is 5 more, and its field's number is always the type plus 1.
_PLAIN_KINDS: dict[type, tuple[int, Callable[[int, Any], bytes]]] = {
    float: (1, _real),
    int: (2, _number),
    str: (3, _text),
    bytes: (3, _text),
}


class Encoder:
    """With `weights_file`, large weights are left out of the model, and listed in `apart` with their offsets."""

    def __init__(self, model: Translation, weights_file: str | None = None) -> None:
        self.model, self.weights_file = model, weights_file
        self.apart: list[tuple[str, int, Data]] = []
        graph = model.graph
        self._names = dict(zip([*graph.arguments, *graph.results], [*model.inputs, *model.outputs], strict=True))
        self._taken = set(self._names.values())

    def _name(self, value: Value) -> str:
        if value.node.op == ABSENT:
            return ""
        if value not in self._names:
            name = value.short_name
            while name in self._taken or not name:
                name += "_"
            self._names[value] = name
            self._taken.add(name)
        return self._names[value]

    def _type_number(self, dtype: DType | None) -> int:
        if dtype is None or dtype.numpy_name not in TYPE_NUMBERS:
            cause = f"computes in {dtype.name if dtype else 'an unknown type'}, which ONNX lacks"
            raise UnsupportedError(cause, file=self.model.graph.file)
        return TYPE_NUMBERS[dtype.numpy_name]

    def _tensor(self, data: Data, name: str = "") -> Pieces:
        head = b"".join(_number(1, size) for size in data.shape) + _number(2, self._type_number(data.dtype))
        head += _text(8, name) if name else b""
        if data.dtype.kind == "string":
            return [head, *(_text(6, item) for item in data.load().flat)]
        if self.weights_file is None or data.nbytes < _SMALLEST_APART:
            return [head, *_nested(9, [data])]
        end = self.apart[-1][1] + self.apart[-1][2].nbytes if self.apart else 0
        offset = end + -end % (ALIGNMENT if data.nbytes >= ALIGNMENT else 64)
        self.apart.append((name, offset, data))
        where = {"location": self.weights_file, "offset": str(offset), "length": str(data.nbytes)}
        return [head, *(_text(13, _text(1, key) + _text(2, text)) for key, text in where.items()), _number(14, 1)]

    def _attribute(self, name: str, item: Any) -> Pieces:
        if isinstance(item, DType):
            item = self._type_number(item)
        if isinstance(item, Graph):
            kind, pieces = 5, _nested(6, self._graph(item))
        elif isinstance(item, Data):
            kind, pieces = 4, _nested(5, self._tensor(item))
        else:
            items = item if isinstance(item, tuple) else (item,)
            kind, encode = _PLAIN_KINDS[type(items[0]) if items else int]
            kind += 5 if isinstance(item, tuple) else 0
            pieces = [b"".join(encode(kind + 1, each) for each in items)]
        return _nested(5, [_text(1, name), *pieces, _number(20, kind)])

    def _node(self, node: Node) -> Pieces:
        pieces: Pieces = [_text(1, self._name(value)) for value in node.inputs]
        pieces += [_text(2, self._name(value)) for value in node.outputs]
        pieces += [_text(3, node.name), _text(4, node.op)]
        for name, item in node.attrs.items():
            if name == FAULT:
                pieces.append(_text(6, item))  # its doc string
            elif not name.startswith("_"):
                pieces += self._attribute(name, item)
        return [*pieces, _text(7, _ML_DOMAIN)] if node.op in _ML_OPS else pieces

    def _shape(self, shape: PartialShape, name: str | None) -> bytes:
        """Free sizes have names of their own, since one name twice would say that two sizes are equal."""
        dims = (
            _number(1, size) if size is not None else _text(2, f"{name}_dim{axis}") if name else b""
            for axis, size in enumerate(shape)
        )
        return _text(2, b"".join(_text(1, dim) for dim in dims))

    def _described(self, value: Value) -> bytes:
        name, is_sequence = self._name(value), value.kind == "opaque"
        tensor = _number(1, self._type_number(value.dtype))
        if value.shape is not None and not is_sequence:
            tensor += self._shape(value.shape, name if value.node.graph is self.model.graph else None)
        return _text(1, name) + _text(2, _text(4, _text(1, _text(1, tensor))) if is_sequence else _text(1, tensor))

    def _graph(self, graph: Graph) -> Pieces:
        pieces: Pieces = []
        for node in graph.nodes.values():
            if node.op not in ("Const", ARGUMENT, ABSENT):
                pieces += _nested(1, self._node(node))
        pieces.append(_text(2, graph.name or "model"))
        constants = [node for node in graph.nodes.values() if node.op == "Const"]
        for node in sorted(constants, key=lambda node: node.attrs["value"].position):
            pieces += _nested(5, self._tensor(node.attrs["value"], self._name(node.outputs[0])))
        pieces += [_text(11, self._described(value)) for value in graph.arguments]
        return [*pieces, *(_text(12, self._described(value)) for value in graph.results)]

    def pieces(self) -> Pieces:
        nodes = list(primitives_in(self.model.graph))
        opsets = {"": max(map(_opset_for, nodes), default=18)}
        if any(node.op in _ML_OPS for node in nodes):
            opsets[_ML_DOMAIN] = _ML_OPSET
        head = _number(1, 8 if opsets[""] < 19 else 9) + _text(2, "tfckpt")
        imports = (_text(8, _text(1, domain) + _number(2, version)) for domain, version in opsets.items())
        return [head, *_nested(7, self._graph(self.model.graph)), *imports]


def _translated(graph: Graph, inputs: Sequence[str], outputs: Sequence[str], *, to_run: bool) -> Translation:
    """Where only the weights are quantized, their real values run faster."""
    is_quantized, graph = has_quantized_values(graph), raise_layers(graph)
    model = translate(with_quantizers(graph) if is_quantized else graph, inputs, outputs, "ONNX", EXPANSIONS)
    if is_quantized or not to_run:
        keep_weights_as_stored(model.graph, has_quantized_activations=is_quantized)
    return model


def for_running(
    program: Program, inputs: Sequence[Value], outputs: Sequence[Value], shapes: Mapping[Value, PartialShape]
) -> Translation:
    """`shapes` comes from the arrays that are fed, for the inputs whose number of axes the graph leaves open."""
    graph = forward(program, inputs, outputs, shapes)
    return _translated(graph, [x.short_name for x in inputs], [y.short_name for y in outputs], to_run=True)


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
    model = _translated(graph, list(inputs), list(outputs), to_run=False)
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
