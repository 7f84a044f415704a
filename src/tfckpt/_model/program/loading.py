"""From the graph as it was saved to one that can be run.

The paths of the files that it names are from its author's machine, so the loader has to supply new ones.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress

from tfckpt._analysis.named_files import named_files, path_in, written_paths
from tfckpt._graph.graph import Graph
from tfckpt._graph.network import Network
from tfckpt._graph.passes.constant_inputs import with_constants
from tfckpt._graph.passes.dropout import mark_layers
from tfckpt._graph.passes.inline import flattened, inline_calls
from tfckpt._graph.passes.side_effects import without_idle_waits
from tfckpt._lazy import Array
from tfckpt._model.checkpoint import Contents
from tfckpt._model.program.names import network_of
from tfckpt._model.program.state import objects_of
from tfckpt._readers.tensorflow.source import GraphSource
from tfckpt._storage.io.files import File, LocalFile
from tfckpt._storage.io.model_folder import local_path
from tfckpt._storage.tensors.data import InMemory, strings
from tfckpt.errors import UnsupportedError


def with_paths(graph: Graph, paths: Mapping[str, str]) -> Graph:
    """Each node that is named becomes a constant with its path."""
    texts = {name: InMemory(strings([os.fsencode(path)], ())) for name, path in paths.items()}
    return with_constants(graph, {value: text for name, text in texts.items() if (value := graph.value(name))})


def _local_copy(file: File, folder: str) -> str:
    path = os.path.join(folder, file.name)
    if file.is_file():
        os.makedirs(folder, exist_ok=True)
        with file.open() as reader, open(path, "wb") as out:
            out.writelines(reader.pieces(0, reader.size))
    return path


def with_own_files(contents: Contents, network: Network, scratch: str | None) -> Network:
    """Each node that names a file of the model becomes a constant with its path. Any not on disk go to `scratch`."""
    folder = contents.folder
    files = named_files(network, folder) if folder else {}
    paths = {file: file.path for file in files.values()}
    folders = list(dict.fromkeys(file.parent for file in paths))  # some ops look beside the file that they are given
    for file in paths:
        if scratch is not None and not file.on_disk:
            paths[file] = _local_copy(file, os.path.join(scratch, str(folders.index(file.parent))))
    graph = with_paths(network.graph, {name: paths[file] for name, file in files.items()})
    return network.with_graph(graph) if files else network


class OwnFiles:
    """What a graph may read without being trusted: the model's own files, and those that the user named."""

    def __init__(self, contents: Contents, graph: Graph, fixed: Iterable[Array]) -> None:
        """`graph` is from `with_own_files`, and `fixed` are the values that the user gave to its inputs."""
        self._saved, self.folder = contents.network, contents.folder
        self._given = {os.fsdecode(item) for array in fixed if array.dtype == object for item in array.flat}
        #: By the path that the loader supplied for it, each file that the graph names.
        self.supplied: dict[str, File] = {}
        for name, file in named_files(self._saved, self.folder).items() if self._saved and self.folder else ():
            if name in graph.nodes and (path := path_in(graph.nodes[name])):
                self.supplied[path] = file

    def may_read(self, path: str, is_pattern: bool = False) -> bool:
        if self.folder is None or path in self._given:
            return path in self._given
        if path in self.supplied and not is_pattern:
            return self.folder.holds(self.supplied[path])
        return self.folder.covers(path, is_pattern)

    def file_at(self, path: str, trusted: bool) -> File | None:
        """The file to read for a path that the graph has computed. Only a `trusted` graph may name any."""
        if "\0" not in path and (trusted or self.may_read(path)):
            file = self.supplied.get(path) or LocalFile(local_path(path))
            if file.is_file():
                return file
        if self._saved is None or self.folder is None:
            return None
        # A path may come from the checkpoint, where the loader has not seen it.
        return self.folder.find([path, *written_paths(self._saved.graph).values()]).get(path)


def _with_signature(contents: Contents, network: Network) -> Network:
    """A TF2 SavedModel that has no signature gets one, which calls the model's own function."""
    if network.signatures or not network.traced:
        return network
    from tfckpt._readers.tensorflow.default_call import with_default_call

    objects = objects_of(contents, network)
    return with_default_call(network, objects.keys if objects else {}) or network


def _saves_tables(network: Network) -> bool:
    return network.traced and any(saved.variable is None and "/.ATTRIBUTES/" in saved.key for saved in network.saved)


def written_out(contents: Contents, network: Network) -> Network:
    """With TensorFlow 2's calls written out. A TensorFlow 1 function stays, since it may have a gradient of its own."""
    network = _with_signature(contents, network)
    nodes = network.graph.nodes.values() if network.graph.functions else ()
    if any(node.op.endswith("PartitionedCall") for node in nodes):
        with suppress(UnsupportedError):  # a function that calls itself still runs as a function
            network = flattened(network)
            if _saves_tables(network):  # the saver's own ops fill them
                network = network.with_graph(inline_calls(network.graph))
            network = network.with_graph(without_idle_waits(network.graph))
    return network


def scratch_for(contents: Contents, cleanup: ExitStack) -> str | None:
    """A temporary folder for the files that the graph names, if they lie in an archive or on another machine."""
    if contents.source is None or contents.source.file.on_disk or not contents.folder:
        return None
    from tempfile import TemporaryDirectory

    return cleanup.enter_context(TemporaryDirectory(prefix="tfckpt-"))


def runnable(contents: Contents, scratch: str | None = None, inference: bool = False) -> Network:
    """The model with its calls written out and its files' paths filled in. Remote files are copied to `scratch`."""
    network = network_of(contents).for_inference() if inference else network_of(contents)
    network = written_out(contents, with_own_files(contents, network, scratch))
    if network.traced and (source := contents.source_as(GraphSource)):
        from tfckpt._readers.keras.metadata import dropout_layers

        network = network.with_graph(mark_layers(network.graph, dropout_layers(source)))
    return network
