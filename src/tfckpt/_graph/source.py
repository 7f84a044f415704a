"""A graph source that also gives the old view of a graph, for the modules that are not yet ported."""

from __future__ import annotations

from functools import cached_property

from tfckpt._frontends import source
from tfckpt._frontends.source import may_be_graph
from tfckpt._graph.graph import Graph

__all__ = ["GraphSource", "may_be_graph", "parse_graph"]


def parse_graph(content: bytes, file: object) -> Graph | None:
    parsed = source.parse_graph(content)
    return None if parsed is None else Graph(parsed[0], parsed[1], file)  # type: ignore[arg-type]


class GraphSource(source.GraphSource):
    @cached_property
    def graph(self) -> Graph:
        return Graph(self.network.kind, self.network.root, self.file, self.network.meta_index)  # type: ignore[arg-type]

    def replaced(self, graph: Graph) -> GraphSource:
        return self.with_root(graph.root)
