"""Taking the files that a graph names into an export, so that it needs no path of this machine."""

from __future__ import annotations

import hashlib
import re
import warnings

from tfckpt import _names
from tfckpt._analysis.named_files import path_in
from tfckpt._graph.graph import Graph, Node
from tfckpt._graph.ops import source_of
from tfckpt._graph.ops.build import Builder
from tfckpt._graph.passes.prune import prune
from tfckpt._graph.rewrite import Rewriter, rewrite
from tfckpt._model.program.loading import with_paths
from tfckpt._model.program.program import Program
from tfckpt._model.program.state import holder
from tfckpt._storage.io import limits
from tfckpt._storage.io.files import File
from tfckpt._storage.tensors.data import strings
from tfckpt._translate.tables import TABLE_OPS, missing_vocabulary, read_vocabulary, reads_vocabulary
from tfckpt._writers.graph_def import unused_name


def _named_in(program: Program, graph: Graph) -> dict[Node, File]:
    """The constants that hold the path of one of the model's files."""
    own, found = program.files, {}
    for node in graph.nodes.values() if own.supplied else ():
        if own.folder and (file := own.supplied.get(path_in(node) or "")):
            own.folder.require(file)
            found[node] = file
    return found


def _with_plain_table_names(graph: Graph) -> Graph:
    """TensorFlow names a table after its file's whole path. Tables of one name are one table, in any graph."""

    def rename(rewriter: Rewriter, node: Node) -> bool:
        if node in named:
            digest = hashlib.sha256(_names.encode(node.attrs["shared_name"])).hexdigest()
            rewriter.copy(node, attrs={**node.attrs, "shared_name": f"hash_table_{digest[:16]}"})
        return node in named

    tables = (holder(node) for node in graph.nodes.values() if reads_vocabulary(node))
    names = {table.attrs.get("shared_name") for table in tables} - {None, ""}
    named = {node for node in graph.nodes.values() if node.op in TABLE_OPS and node.attrs.get("shared_name") in names}
    return rewrite(graph, rename) if named else graph


def _new_names(files: list[File]) -> dict[File, str]:
    names: dict[File, str] = {}
    for file in sorted(set(files), key=lambda file: file.path):
        names[file] = unused_name(re.sub(r"[^A-Za-z0-9_.-]|^\.", "_", file.name) or "asset", names.values())
    return names


def as_assets(program: Program, graph: Graph) -> tuple[Graph, dict[str, str], dict[str, File]]:
    """For a SavedModel. Also gives the asset's name that each node now holds, and the file to copy under each name."""
    graph = _with_plain_table_names(graph)
    files = _named_in(program, graph)
    for reader in filter(reads_vocabulary, graph.nodes.values()):
        source = source_of(reader.inputs[1], ["PlaceholderWithDefault"]).node
        path = path_in(source)
        if path is not None and source not in files:
            if (file := program.files.file_at(path, trusted=False)) is None:
                raise missing_vocabulary(program, path, holder(reader))
            files[source] = file
    names = _new_names(list(files.values()))
    held = {node.name: names[file] for node, file in files.items()}
    copies = {name: file for file, name in names.items()}
    return with_paths(graph, held), held, copies


def as_constants(program: Program, graph: Graph) -> Graph:
    """For a frozen graph, which is one file."""
    graph = _with_plain_table_names(graph)
    files = _named_in(program, graph)
    if not files:
        return graph

    def embed(rewriter: Rewriter, node: Node) -> bool:
        build = Builder(rewriter.new, node.name)
        if reads_vocabulary(node) and (file := files.get(source_of(node.inputs[1]).node)):
            keys, values = map(build.constant, read_vocabulary(file, node, holder(node)))
            inputs, attrs = [rewriter[node.inputs[0]], keys, values], {"Tkey": keys.dtype, "Tval": values.dtype}
            rewriter.copy(node, op=node.op.replace("FromTextFile", ""), inputs=inputs, attrs=attrs)
            return True
        if node.op == "ReadFile" and (file := files.get(source_of(node.inputs[0]).node)):
            content = build.constant(strings([file.read_all(limits.MESSAGE_BYTES)], ()))
            rewriter.copy(node, op="Identity", inputs=[content], attrs={"T": content.dtype})
            return True
        return False

    graph = rewrite(graph, embed)
    graph = prune(graph, graph.results, effects=graph.effects)
    files = _named_in(program, graph)
    names = _new_names(list(files.values()))
    if files:
        listed = _names.quoted(f"{file} as {name}" for file, name in names.items())
        warnings.warn(f"the frozen graph opens files in the folder where it runs. Copy there {listed}", stacklevel=5)
    return with_paths(graph, {node.name: names[file] for node, file in files.items()})
