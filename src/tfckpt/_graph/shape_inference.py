"""The old home of this name."""

from tfckpt._graph.ops.inference import infer_shapes

__all__ = ["infer_shapes"]
