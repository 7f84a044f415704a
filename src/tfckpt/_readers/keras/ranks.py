"""The old home of this name."""

from tfckpt._graph.graph import rank_of

__all__ = ["rank_of"]
