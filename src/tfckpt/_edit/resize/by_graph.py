"""A resize with a graph: each of the model's graphs is traced, and then changed to follow."""

from __future__ import annotations

from dataclasses import replace

from tfckpt._edit.draft import VARIABLES_ONLY, Draft
from tfckpt._edit.keras_model import config_of, give_up
from tfckpt._edit.resize.axes.resizing import Resizing
from tfckpt._edit.resize.axes.tracer import assume_harmless_ranks
from tfckpt._edit.resize.by_roles import TensorPlan, by_roles, slot_plans
from tfckpt._edit.resize.outcome import notes_on, plans_of
from tfckpt._edit.resize.patch.graph_def import write_sizes
from tfckpt._edit.resize.patch.keras_config import write_sizes as write_keras_sizes
from tfckpt._edit.resize.patch.keras_metadata import resize_metadata
from tfckpt._edit.resize.patch.saved_model import captured_keys, resize_objects
from tfckpt._edit.resize.request import Request
from tfckpt._edit.resize.tracing import Tracing
from tfckpt._graph.network import Network
from tfckpt._model.checkpoint import Change, Checkpoint
from tfckpt._readers.keras.entries import reading_config
from tfckpt._readers.keras.network import KerasNetwork
from tfckpt._readers.keras.source import KerasSource
from tfckpt._readers.tensorflow.source import GraphSource
from tfckpt._storage.tensors.data import by_key
from tfckpt._writers.editable import Editable
from tfckpt.errors import EditError, Error


def _write_objects(draft: Draft, graph: Editable, tracing: Tracing, resizing: Resizing) -> list[Change]:
    """What a TF2 SavedModel says of the sizes outside its graph."""
    objects, metadata = resize_objects(graph, draft.old.objects, resizing), draft.keras_metadata(graph)
    used = {draft.copies.get(key, key) for key in captured_keys(graph, objects)}
    for key in tracing.wanted:
        if (draft.old.binding(key).owner or key) in used:
            continue
        if metadata.entries:
            cause = (
                "is used by none of the saved functions, as with save_traces=False, so nothing says what is tied to "
                f"it. Save the model as an .h5 or .keras file and resize that, or {VARIABLES_ONLY}"
            )
            raise EditError(cause, file=draft.old.origin, tensor=key)
        draft.note(key, "is used by none of the saved functions, so only its slots follow it")
    return resize_metadata(graph, objects, metadata, draft.old.data, resizing)


def _write(draft: Draft, graph: Editable, tracing: Tracing, resizing: Resizing) -> None:
    changes = write_sizes(graph, resizing)
    if graph.network.traced:
        changes = _write_objects(draft, graph, tracing, resizing) + changes
    draft.changes += [change for change in changes if change not in draft.changes]
    tracing.check(graph.result())


def _keras_network(draft: Draft, request: Request) -> Network | None:
    """The graph that a resize is traced through. A model whose code is not in the file has none."""
    if (source := config_of(draft)) is None:
        return None
    try:
        network = KerasNetwork(source, draft.old.data)
    except Error as error:
        if any(layout.old != layout.new for axes in request.tensors.values() for layout in axes.values()):
            give_up(draft, f"The file {error.cause.partition(';')[0]}. Write .weights.h5")
        return None
    assume_harmless_ranks(network.graph)
    return network


def _write_keras(draft: Draft, network: Network, resizing: Resizing) -> Network:
    """Gives the graph of the changed config."""
    assert isinstance(draft.source, KerasSource) and isinstance(network, KerasNetwork)
    with reading_config(draft.old.origin):
        draft.source, result, changes = write_keras_sizes(draft.source, network, draft.old.data, resizing)
    draft.changes += changes
    return result


def by_graph(draft: Draft, request: Request) -> tuple[dict[str, TensorPlan], Tracing] | None:
    """What becomes of each tensor, and the tracing of the graph for inference. None if there is no graph."""
    tracings, plans = [], dict[str, TensorPlan]()
    for graph in draft.graphs():
        tracings.append(tracing := Tracing(draft, graph.network, request))
        with tracing.refusing():
            resizing = tracing.resize()
            _write(draft, graph, tracing, resizing)
            _add_plans(draft, plans, plans_of(tracing, resizing))
    if network := _keras_network(draft, request):
        tracings.append(tracing := Tracing(draft, network, request))
        with tracing.refusing():
            resizing = tracing.resize()
            tracing.check(_write_keras(draft, network, resizing))
            plans = plans_of(tracing, resizing)
    return (_completed(draft, request, plans, tracings), tracings[0]) if tracings else None


def _add_plans(draft: Draft, plans: dict[str, TensorPlan], more: dict[str, TensorPlan]) -> None:
    for key, plan in more.items():
        first = plans.setdefault(key, plan).axes
        if first.keys() != plan.axes.keys() or not all(first[axis].same_as(plan.axes[axis]) for axis in first):
            cause = f"would need another shape in each of the SavedModel's graphs; {VARIABLES_ONLY}"
            raise EditError(cause, file=draft.old.origin, tensor=key)


def _completed(
    draft: Draft, request: Request, plans: dict[str, TensorPlan], tracings: list[Tracing]
) -> dict[str, TensorPlan]:
    """Add the tensors that the graph lacks, and leave out those that the checkpoint lacks."""
    data = draft.old.data
    for tracing in tracings:
        for key in plans.keys() & tracing.variables.axes.keys():
            follows = any(tracing.solution.layout(dim).changed for dim in tracing.variables.axes[key])
            if not follows and not plans[key].table:
                cause = f"would follow in only some of the SavedModel's graphs; name it too, or {VARIABLES_ONLY}"
                raise EditError(cause, file=draft.old.origin, tensor=key)
    for key in [key for key in plans if key not in data]:
        variable = plans.pop(key).variable
        name = variable.name if variable else key
        draft.record("graph", name, "variable resized", "it is tied, but not in the checkpoint")
    untraced = {key: axes for key, axes in request.tensors.items() if not any(key in t.wanted for t in tracings)}
    for key in untraced:
        draft.note(key, "is not a variable of the graph, so nothing in the graph follows it")
    plans = by_roles(draft, untraced) | plans
    slots = slot_plans(draft, plans)
    return plans | {key: plan for key, plan in slots.items() if not any(key in t.variables.axes for t in tracings)}


def resize_frozen(draft: Draft, request: Request) -> Checkpoint:
    """Give a frozen graph's inputs other shapes. Its weights are constants, and the result is a frozen graph again."""
    old, source = draft.old, draft.old.source_as(GraphSource)
    assert source is not None
    if request.tensors:
        raise EditError("is a frozen graph, so resize its inputs or its constants, but not both", file=old.origin)
    tracing, graph = Tracing(draft, source.network, request), Editable(source.network)
    with tracing.refusing():
        changes = write_sizes(graph, tracing.resize())
        tracing.check(graph.result())
    changes += notes_on(tracing, {}, {})
    source = source.with_root(graph.root)
    data = by_key(source.network.constants())
    known = {key: old.binding(key) for key in data if key in old.data}
    return Checkpoint(replace(old, data=data, source=source, known=known, changes=(*old.changes, *changes)))
