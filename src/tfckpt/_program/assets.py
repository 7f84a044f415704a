"""A SavedModel's assets: files in its `assets` directory whose paths the loader has to supply."""

from __future__ import annotations

import os
import re

from tfckpt._io.files import File
from tfckpt._ir.graph import Graph, Node, split_name
from tfckpt._ir.network import Network
from tfckpt._ir.rewrite import Rewriter, rewrite
from tfckpt._ops import Trait, has
from tfckpt._tensors.data import InMemory, strings
from tfckpt._tensors.dtypes import STRING
from tfckpt.errors import CorruptError


def assets_of(network: Network) -> dict[str, str]:
    """The asset's file name for each node that holds a path. A name that leads out of the model is refused."""
    if network.kind != "saved_model":
        return {}
    for name in network.assets.values():
        if re.match(r"[/\\]|[A-Za-z][\w+.-]*:", name) or ".." in re.split(r"[/\\]", name) or "\0" in name:
            raise CorruptError(f"names the asset {name!r}, which lies outside the model's directory", file=network.file)
    return {split_name(value)[0]: name for value, name in network.assets.items()}


def _download(source: File, path: str) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with source.open() as reader, open(path, "wb") as out:
        out.writelines(reader.pieces(0, reader.size))


def _path_of(name: str, folder: File, scratch: str | None) -> str:
    file = folder.child(name)
    if file.on_disk or scratch is None:
        return file.path
    path = os.path.join(scratch, name)
    if file.is_file():
        _download(file, path)
    return path


def _reads_of(graph: Graph, assets: dict[str, str]) -> dict[str, str]:
    """TensorFlow 2 puts each path into a variable of its own. The ops that read those hold the paths too."""
    reads = {}
    for name, file in assets.items():
        for assign in (user for user in graph.nodes[name].users if user.op == "AssignVariableOp"):
            users = assign.inputs[0].node.users
            if sum(has(user, Trait.CHANGES_VARIABLE) for user in users) == 1:
                reads.update({user.name: file for user in users if has(user, Trait.READS)})
    return reads


def asset_nodes(network: Network) -> dict[str, str]:
    """As `assets_of`, with every node that gives a path."""
    assets = assets_of(network)
    return assets | _reads_of(network.graph, assets)


def with_assets(network: Network, folder: File, scratch: str | None) -> Graph:
    """The graph in which each asset's node is a constant that holds its path. Any not on disk go to `scratch`."""
    assets = asset_nodes(network)

    def bind(rewriter: Rewriter, node: Node) -> bool:
        if node.name not in assets:
            return False
        path = InMemory(strings([os.fsencode(_path_of(assets[node.name], folder, scratch))], ()))
        rewriter.copy(node, op="Const", inputs=(), attrs={"dtype": STRING, "value": path}).after = ()
        return True

    return rewrite(network.graph, bind) if assets else network.graph
