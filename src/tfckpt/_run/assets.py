"""A SavedModel's assets: files in its `assets` directory whose paths the loader has to supply."""

from __future__ import annotations

import os
import re

from tfckpt import _proto
from tfckpt._graph.graph import Graph, port
from tfckpt._graph.prune import constant
from tfckpt._io.files import File
from tfckpt._tensors.constants import from_array
from tfckpt._tensors.data import strings
from tfckpt.errors import CorruptError


def assets_of(graph: Graph) -> dict[str, str]:
    """The asset's name for each node that holds a path."""
    packed = graph.collection("saved_model_assets").any_list.value
    listed = graph.meta.asset_file_def or [_proto.parse("AssetFileDef", item.value, graph.file) for item in packed]
    assets = {port(asset.tensor_info.name).node: asset.filename for asset in listed}
    for name in assets.values():
        if re.match(r"[/\\]|[A-Za-z][\w+.-]*:", name) or ".." in re.split(r"[/\\]", name) or "\0" in name:
            raise CorruptError(f"names the asset {name!r}, which lies outside the model's directory", file=graph.file)
    return {node: name for node, name in assets.items() if node in graph.nodes}


def _download(source: File, path: str) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with source.open() as reader, open(path, "wb") as out:
        out.writelines(reader.pieces(0, reader.size))


def bind_assets(graph: Graph, folder: File, scratch: str | None) -> None:
    """Make each asset's node a constant that holds its path. Remote assets are copied to `scratch`."""
    for node, name in assets_of(graph).items():
        file = folder.child(name)
        path = file.path
        if file.remote and scratch is not None:
            path = os.path.join(scratch, name)
            if file.is_file():
                _download(file, path)
        graph.nodes[node].CopyFrom(constant(node, from_array(strings([os.fsencode(path)], ()))))
