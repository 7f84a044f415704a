"""What a graph's saver writes, and so what it expects to restore."""

from __future__ import annotations

from typing import NamedTuple

from tfckpt._graph.attributes import ShapeAttr
from tfckpt._graph.network import Network, Saved
from tfckpt._graph.shapes import PartialShape
from tfckpt._graph.storage import Slice
from tfckpt._readers.tensorflow.meta_graph import TensorFlowNetwork
from tfckpt._readers.tensorflow.object_graph import OBJECT_GRAPH_KEY
from tfckpt._readers.tensorflow.saver import first_saved
from tfckpt._storage.tensors.dtypes import DType


class Expected(NamedTuple):
    key: str
    slice: Slice | None
    #: None where the graph does not say.
    dtype: DType | None
    #: Of the whole tensor, even where this is one slice of it.
    shape: PartialShape | None


def _describe(saved: Saved, dtype: object = None) -> Expected:
    shape = () if saved.key == OBJECT_GRAPH_KEY else saved.value.stated
    if saved.variable:
        dtype = dtype or saved.variable.attrs.get("dtype")
        own = saved.variable.attrs.get("shape")
        # Before TensorFlow 1.0 an empty shape also meant an unknown one.
        if isinstance(own, ShapeAttr) and own.dims is not None and (own.dims or saved.variable.op != "Variable"):
            shape = own.dims
        elif "_output_shapes" not in saved.value.node.attrs:
            shape = None
    whole = saved.slice.full_shape if saved.slice else shape
    return Expected(saved.key, saved.slice, dtype if isinstance(dtype, DType) else None, whole)


def _shard(written: list[Saved]) -> list[Expected]:
    op = written[0].op if written else None
    if op is None:
        return []
    stated = op.attrs.get("dtypes" if op.op == "SaveV2" else "T")
    types = dict(enumerate(stated)) if type(stated) is tuple and len(stated) == len(op.inputs) - first_saved(op) else {}
    return [_describe(saved, types.get(position)) for position, saved in enumerate(written)]


def by_shard(network: Network) -> list[list[Expected]]:
    """What each save op writes, in its order; nothing where the graph has no saver."""
    return [_shard(written) for written in network.shards] if isinstance(network, TensorFlowNetwork) else []


def by_key(network: Network) -> dict[str, Expected]:
    """A graph without a saver expects what a default one would."""
    shards = by_shard(network)
    if not shards and not network.traced:
        shards = [[_describe(saved) for saved in network.saved]]
    return {item.key: item for shard in shards for item in shard}
