"""A graph model: a frozen graph, whose constants have their values in the shards."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from tfckpt._graph.network import Network
from tfckpt._readers.tfjs.metadata import WebSource
from tfckpt._storage.io.files import File
from tfckpt._storage.tensors.data import Data


@dataclass(frozen=True, eq=False)
class GraphModelSource(WebSource):
    file: File
    #: Whether the file is a binary GraphDef, as before version 1.0.
    is_binary: bool = False
    folds_batch_norms = True

    def network_for(self, data: Mapping[str, Data]) -> Network:
        from tfckpt._readers.tfjs.graph import read_graph

        return read_graph(self.file, self.is_binary, data)
