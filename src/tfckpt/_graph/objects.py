"""The object graph under its old name, for the modules that are not yet ported."""

from tfckpt._frontends.object_graph import OBJECT_GRAPH_KEY, VALUE_SUFFIX, ObjectGraph, read_object_graph

__all__ = ["OBJECT_GRAPH_KEY", "VALUE_SUFFIX", "ObjectGraph", "read_object_graph"]
