"""The model's own files that its graph names: a SavedModel's assets, or the vocabularies beside a .meta."""

from __future__ import annotations

import os
import re

from tfckpt._graph.graph import Graph, Node, all_nodes, split_name
from tfckpt._graph.network import Network
from tfckpt._graph.ops import Trait, has
from tfckpt._storage.io.files import File
from tfckpt._storage.io.model_folder import ModelFolder
from tfckpt._storage.tensors.data import Data
from tfckpt.errors import CorruptError

#: In the names of the ops that read a part of the model. The other readers take training data or checkpoints.
READER_WORDS = ("FromTextFile", "ReadFile")
_READERS = re.compile("|".join(READER_WORDS))


def assets_of(network: Network) -> dict[str, str]:
    """The asset's file name for each node that holds a path. A name that leads out of the model is refused."""
    if network.kind != "saved_model":
        return {}
    for name in network.assets.values():
        if re.match(r"[/\\]|[A-Za-z][\w+.-]*:", name) or ".." in re.split(r"[/\\]", name) or "\0" in name:
            raise CorruptError(f"names the asset {name!r}, which lies outside the model's directory", file=network.file)
    return {split_name(value)[0]: name for value, name in network.assets.items()}


def _reads_of(graph: Graph, assets: dict[str, str]) -> dict[str, str]:
    """TensorFlow 2 puts each path into a variable of its own. The ops that read those hold the paths too."""
    reads = {}
    for name, file in assets.items():
        for assign in (user for user in graph.nodes[name].users if user.op == "AssignVariableOp"):
            users = assign.inputs[0].node.users
            if sum(has(user, Trait.CHANGES_VARIABLE) for user in users) == 1:
                reads.update({user.name: file for user in users if has(user, Trait.READS)})
    return reads


def path_in(node: Node) -> str | None:
    """The text of a constant that is one string."""
    data = node.attrs.get("value") if node.op == "Const" else None
    if not isinstance(data, Data) or data.dtype.kind != "string" or data.shape != ():
        return None
    return os.fsdecode(data.load().item())


def written_paths(graph: Graph) -> dict[str, str]:
    """By the name of its constant, each path that a table is filled from, or that is read whole."""
    if not any(map(_READERS.search, {node.op for node in all_nodes(graph)})):
        return {}
    from tfckpt._analysis.safety import Safety

    readers = Safety(graph).readers.items()
    read = (node for node, ops in readers if node.graph is graph and any(_READERS.search(op.op) for op in ops))
    return {node.name: path for node in read if (path := path_in(node))}


def named_files(network: Network, folder: ModelFolder) -> dict[str, File]:
    """By the name of each node that gives a file's path: that file. An asset may be missing, or a link to elsewhere."""
    assets = assets_of(network)
    assets |= _reads_of(network.graph, assets)
    paths = {name: path for name, path in written_paths(network.graph).items() if name not in assets}
    found = folder.find(paths.values())
    files = {name: found[path] for name, path in paths.items() if path in found}
    return files | {name: folder.assets.child(file) for name, file in assets.items()}
