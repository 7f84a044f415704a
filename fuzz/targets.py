"""What is fuzzed. A target takes any bytes, and may raise nothing but a tfckpt.Error.

Random changes never satisfy a checksum, though a hostile file would. So tables are rebuilt around the
fuzzed records with valid checksums, or read while every checksum is taken to agree.
"""

import base64
import io
import json
import warnings
from contextlib import ExitStack, contextmanager, suppress
from unittest import mock

import numpy as np

import tfckpt
from tfckpt._analysis import expected
from tfckpt._analysis.inputs_and_outputs import Finder
from tfckpt._analysis.roles.by_graph import bind_by_graph
from tfckpt._diagnose.salvage import Salvaged
from tfckpt._edit.torch_model import generated
from tfckpt._export.keras.upgrade import write_archive
from tfckpt._export.keras_routes import upgraded_whole
from tfckpt._graph.graph import ancestors, descendants
from tfckpt._graph.ops.inference import infer_shapes
from tfckpt._graph.passes.control_flow import rebuild_control_flow
from tfckpt._graph.passes.fold import fold
from tfckpt._graph.passes.inline import flattened
from tfckpt._layers.recognise import find_layers
from tfckpt._model.checkpoint import Contents
from tfckpt._model.files.formats import format_of
from tfckpt._model.files.locate import Found
from tfckpt._model.files.read import read_found
from tfckpt._model.program.program import Program
from tfckpt._model.program.signature import choose_ends
from tfckpt._readers.bytecode import UnreadableError, read_function
from tfckpt._readers.keras.entries import MALFORMED, reading_config
from tfckpt._readers.keras.source import KerasSource, SavedConfig
from tfckpt._readers.tensorflow.object_graph import OBJECT_GRAPH_KEY
from tfckpt._readers.tensorflow.source import GraphSource
from tfckpt._storage.formats.bundle import values as bundle_values
from tfckpt._storage.formats.bundle.reader import Bundle
from tfckpt._storage.formats.directory import listed_paths, read_state
from tfckpt._storage.formats.v1 import read_v1
from tfckpt._storage.io import crc, table as tables
from tfckpt._storage.io.files import File, Reader
from tfckpt._storage.io.table_builder import write_table
from tfckpt._storage.io.wire import varint
from tfckpt._storage.tensors import stored
from tfckpt._storage.tensors.batches import in_turn
from tfckpt._storage.tensors.data import InMemory
from tfckpt._translate.onnx.files import Encoder, for_a_file
from tfckpt._writers.graph_def import to_graph_def

#: Separates the parts of an input: keys and values in turn, after the data shard for a bundle.
SEPARATOR = b"\xfe|\xfe"
#: A few bytes of a graph can rightly stand for a huge constant.
_LARGEST_VALUE = 1 << 20


class MemoryReader(Reader):
    def __init__(self, file):
        self.file, self.size = file, len(file.content)

    def read_into(self, buffer, offset):
        if offset + len(buffer) > self.size:
            raise self.too_short(offset + len(buffer))
        buffer[:] = self.file.content[offset : offset + len(buffer)]


class MemoryFile(File):
    """Every file in its directory has the same content."""

    name = path = "memory"
    parent = property(lambda self: self)

    def __init__(self, content):
        self.content = content

    def child(self, name):
        return self

    def is_file(self):
        return True

    def modified(self):
        return 0.0

    def open(self):
        return MemoryReader(self)


class _Agreeable(int):
    __hash__ = int.__hash__

    def __eq__(self, other):
        return True

    def __ne__(self, other):
        return False


@contextmanager
def lenient():
    """Inside this block every checksum agrees, and warnings are silent."""
    with ExitStack() as stack, warnings.catch_warnings(action="ignore"):
        for module in (crc, tables, stored, bundle_values):
            stack.enter_context(
                mock.patch.object(module, "mask", lambda value, real=module.mask: _Agreeable(real(value)))
            )
        yield


def _table_of(parts):
    out = io.BytesIO()
    write_table(out, sorted(dict(zip(parts[::2], parts[1::2], strict=False)).items()))
    return tables.Table(MemoryFile(out.getvalue()))


def table_around(block):
    """A table whose one data block is this, its type byte included."""
    handle = varint(0) + varint(max(0, len(block) - 1))
    index = bytes([0, 1, len(handle)]) + b"\xff" + handle + bytes(4) + b"\1\0\0\0"
    address = varint(len(block) + 4) + varint(len(index))
    return block + bytes(4) + index + bytes(5) + (address * 2).ljust(40, b"\0") + tables.TABLE_MAGIC


def _read_every_way(data):
    for tensor in in_turn(data.values()):
        assert tensor.nbytes >= 0
        with suppress(tfckpt.Error):
            tensor.check()
        with suppress(tfckpt.Error):
            assert tensor.load().shape == tensor.shape
            assert sum(chunk.size for chunk in tensor.chunks()) == tensor.size
        with suppress(tfckpt.Error):
            corner = tuple((max(0, size - 2), size) for size in tensor.shape)
            assert tensor.read(corner).shape == tuple(min(2, size) for size in tensor.shape)
    contents = Contents(data, "bundle")
    for key in data:
        contents.binding(key)


def table(content):
    for whole in (content, table_around(content)):
        with suppress(tfckpt.Error):
            opened = tables.Table(MemoryFile(whole))
            for key in (key for page in opened.pages() for key in page.keys):
                opened.handle_for(key)
            with opened.file.open() as reader:
                for handle in opened.handles:
                    opened.check_block(reader, handle)
        with suppress(tfckpt.Error):
            left = Salvaged(MemoryFile(whole))
            list(left.surviving())
            left.unused_damage()


def bundle(content):
    shard, *parts = content.split(SEPARATOR)
    _read_every_way(Bundle(_table_of(parts), MemoryFile(shard)).data)


def v1(content):
    _read_every_way(read_v1([_table_of(content.split(SEPARATOR))]))


def state(content):
    file = MemoryFile(content)
    read_state(file)
    assert all(isinstance(path, str) for ways in listed_paths(file) for path in ways)


def _objects(content):
    contents = Contents({OBJECT_GRAPH_KEY: InMemory(content)}, "object")
    data = {**contents.data, **dict.fromkeys(contents.objects.keys.values(), InMemory([1.0]))}
    contents = Contents(data | contents.data, "object")
    for key in data:
        contents.binding(key)


def graph(content):
    """Parsing, the saver, roles and endpoints. The same bytes are also tried as a TF2 object graph."""
    with suppress(tfckpt.Error):
        _objects(content)
    network = GraphSource(MemoryFile(content)).network
    nodes = list(network.graph.nodes.values())
    for constant in network.constants().values():
        with suppress(tfckpt.Error):
            if constant.size <= _LARGEST_VALUE:
                constant.load()
    descendants(ancestors(nodes[-1:]))
    bind_by_graph(network, {saved.key: InMemory([1.0]) for saved in network.saved})
    expected.by_key(network)
    Finder(network).endpoints()


def _through_passes(network):
    graph = flattened(network).graph
    infer_shapes(graph)
    find_layers(graph)
    graph = rebuild_control_flow(graph)
    infer_shapes(graph)
    to_graph_def(fold(graph))


def passes(content):
    """Functions, control flow, shapes, layers, folding and writing back."""
    _through_passes(GraphSource(MemoryFile(content)).network)


def _exported(program, ends):
    Encoder(for_a_file(program, ends.inputs, ends.outputs)).pieces()
    compile(generated(program, ends.inputs, ends.outputs).text(), "model.py", "exec")


def export(content):
    """From the graph's last node to ONNX's bytes and PyTorch's code."""
    source = GraphSource(MemoryFile(content))
    program = Program(Contents({}, "graph_def", source=source))
    _exported(program, choose_ends(program, None, list(program.graph.nodes)[-1:] or None))


def _keras_file(content):
    """The JSON has a model's config, and what else a Keras file would say. Only the config may be malformed."""
    try:
        about = json.loads(content)
        groups = about["groups"] and {name: [key + "" for key in keys] for name, keys in about["groups"].items()}
        saved = SavedConfig(json.dumps(about["config"]), about["version"] + "", about["backend"] + "", groups or None)
        data = {key: InMemory(np.broadcast_to(np.float32(0), shape)) for key, shape in about["shapes"].items()}
    except MALFORMED as error:
        raise tfckpt.CorruptError("is no input for this target") from error
    return Contents(data, "keras_h5", source=KerasSource(MemoryFile(content), lambda _: saved))


def keras(content):
    """A Keras config, its graph, the passes and the export to Keras 3."""
    contents = _keras_file(content)
    with suppress(tfckpt.Error):
        _through_passes(contents.network)
    if all(tensor.size <= _LARGEST_VALUE for tensor in contents.data.values()):
        made = upgraded_whole(contents, contents.source, inference=False)
        with reading_config(contents.origin):
            write_archive(made.model, io.BytesIO())


class _ModelJson(MemoryFile):
    """Every other file in its directory is a shard of as many bytes as the JSON's "size" says."""

    name = path = "model.json"
    on_disk = False

    def child(self, name):
        try:
            size = min(abs(int(json.loads(self.content)["size"])), _LARGEST_VALUE)
        except MALFORMED:
            size = 0
        shard = _ModelJson((b"\1\0\0\0" * size)[:size])
        shard.name = shard.path = name
        return shard


def _whole_model(file):
    """Its weights, its graph, the passes and the exports."""
    if format := format_of(file):
        contents = read_found(Found(format, file))
        _read_every_way({key: tensor for key, tensor in contents.data.items() if tensor.size <= _LARGEST_VALUE})
        if contents.network:
            _through_passes(contents.network)
            program = Program(contents)
            _exported(program, choose_ends(program))


def tfjs(content):
    """A TensorFlow.js model's JSON."""
    _whole_model(_ModelJson(content))


def tflite(content):
    _whole_model(MemoryFile(content[:4] + b"TFL3" + content[8:]))


def bytecode(content):
    """A Lambda layer's marshalled function."""
    with suppress(UnreadableError):
        read_function(base64.b64encode(content).decode())


def function(content):
    """The text of --function, for a Lambda layer that takes pictures."""
    layer = {"class_name": "Lambda", "config": {"name": "it", "function": "f", "batch_input_shape": [None, 4, 6, 3]}}
    config = json.dumps({"class_name": "Sequential", "config": {"name": "model", "layers": [layer]}})
    source = KerasSource(MemoryFile(b""), lambda _: SavedConfig(config, "2.13.1", groups={}))
    contents = Contents({}, "keras_h5", source=source.with_functions({"it": content.decode(errors="replace")}))
    program = Program(contents)
    _exported(program, choose_ends(program))


_ALL = (table, bundle, v1, state, graph, passes, export, keras, tfjs, tflite, bytecode, function)
TARGETS = {target.__name__: target for target in _ALL}
