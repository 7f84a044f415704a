"""A SavedModel's assets: files in its `assets` directory whose paths the loader has to supply."""

from __future__ import annotations

import os

from tfckpt._analysis.named_files import _reads_of, assets_of
from tfckpt._io.files import File
from tfckpt._ir.graph import Graph, Node
from tfckpt._ir.network import Network
from tfckpt._ir.rewrite import Rewriter, rewrite
from tfckpt._tensors.data import InMemory, strings
from tfckpt._tensors.dtypes import STRING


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
