"""Making a Keras model's config follow an edit.

An edit also serves for tensors that are saved in another format. So where the config cannot follow a `drop` or a
`rename`, the edit goes ahead, and only writing it as a Keras file is refused.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace

from tfckpt._analysis.axes.ranks import assume_harmless_ranks
from tfckpt._analysis.axes.resizing import Resizing
from tfckpt._edit.draft import Draft
from tfckpt._frontends.keras.network import KerasNetwork
from tfckpt._frontends.keras.source import KerasSource, reading_config
from tfckpt._ir.network import Network
from tfckpt._patch.keras.editable import CannotFollowError, EditableModel, keys_of
from tfckpt._patch.keras.order import check_order
from tfckpt._patch.keras.removal import remove_weights, uncompile
from tfckpt._patch.keras.resize import write_sizes
from tfckpt._tensors.changes import Change
from tfckpt.errors import Error


def config_of(draft: Draft) -> KerasSource | None:
    return draft.keras if draft.keras and not draft.keras.outdated else None


def _give_up(draft: Draft, reason: str) -> None:
    assert draft.keras is not None
    draft.keras = replace(draft.keras, outdated=reason)
    draft.note(str(draft.old.origin), f"can no longer be saved as a whole Keras model. {reason}")


@contextmanager
def following(draft: Draft) -> Iterator[None]:
    """If the config cannot follow what the block does, it is marked as outdated."""
    try:
        with reading_config(draft.old.origin):
            yield
    except CannotFollowError as error:
        _give_up(draft, str(error))
    except Error as error:
        _give_up(draft, f"The file {error.cause}")


def keras_network(draft: Draft) -> Network | None:
    """The graph that a resize is traced through. A model whose code is not in the file has none."""
    if source := config_of(draft):
        with following(draft):
            network = KerasNetwork(source, draft.old.data)
            assume_harmless_ranks(network.graph)
            return network
    return None


def follow_resize(draft: Draft, network: Network, resizing: Resizing) -> Network:
    """Gives the graph of the changed config."""
    assert draft.keras is not None and isinstance(network, KerasNetwork)
    with reading_config(draft.old.origin):
        draft.keras, result, changes = write_sizes(draft.keras, network, draft.old.data, resizing)
    draft.changes += changes
    return result


def follow_drop(draft: Draft, dropped: Collection[str]) -> None:
    """Call it when the keys have left the draft."""
    if (source := config_of(draft)) is None:
        return
    old = draft.old
    state = {key for key in old.data if old.binding(key).role in ("optimizer", "average")}
    loses_state = bool(state) and state <= set(dropped)
    with following(draft):
        for key in () if loses_state else sorted(state.intersection(dropped)):
            if old.binding(key).owner not in dropped:
                raise CannotFollowError(f"{key!r} is needed by Keras: only the whole optimizer can be dropped")
        edited = EditableModel(source, old.data)
        weights = keys_of(edited.model)
        if strays := sorted(set(dropped) - state - set(weights)):
            raise CannotFollowError(f"{strays[0]!r} is needed by Keras, and the config does not say what it is for")
        changes = remove_weights(edited, old.data, dropped)
        if loses_state and uncompile(edited):
            changes.append(Change("graph", edited.model.name, "no longer compiled", "its optimizer is gone"))
        result = edited.finish()
        if changes and any(key in dropped for key in weights):
            model = result.read(draft.data)
            if keys_of(model) != [key for key in weights if key not in dropped]:
                raise CannotFollowError("A weight that was dropped is shared with a layer that stays")
            check_order(model)
        draft.keras = result
        draft.changes += changes
