"""Giving a frozen graph's inputs other shapes. Its weights are constants, and the result is a frozen graph again."""

from __future__ import annotations

from dataclasses import replace

from tfckpt._edit.draft import Draft
from tfckpt._edit.resize.axes.solver import BlockedError
from tfckpt._edit.resize.constants import refusal
from tfckpt._edit.resize.outcome import notes_on
from tfckpt._edit.resize.patch.graph_def import write_sizes
from tfckpt._edit.resize.request import Request
from tfckpt._edit.resize.tracing import Tracing
from tfckpt._model.checkpoint import Checkpoint
from tfckpt._readers.tensorflow.source import GraphSource
from tfckpt._storage.tensors.data import by_key
from tfckpt._writers.editable import Editable
from tfckpt.errors import EditError


def resize_frozen(draft: Draft, request: Request) -> Checkpoint:
    old, source = draft.old, draft.old.source_as(GraphSource)
    assert source is not None
    if request.tensors:
        raise EditError("is a frozen graph, so resize its inputs or its constants, but not both", file=old.origin)
    tracing, graph = Tracing(draft, source.network, request), Editable(source.network)
    try:
        changes = write_sizes(graph, tracing.resize())
        tracing.check(graph.result())
    except BlockedError as blocked:
        raise refusal(next(iter(request.inputs)), blocked.pin, is_input=True) from blocked
    changes += notes_on(tracing, {}, {})
    source = source.with_root(graph.root)
    data = by_key(source.network.constants())
    known = {key: old.binding(key) for key in data if key in old.data}
    return Checkpoint(replace(old, data=data, source=source, known=known, changes=(*old.changes, *changes)))
