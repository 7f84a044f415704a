"""Making a Keras model's config follow an edit.

An edit also serves for tensors that are saved in another format. So where the config cannot follow a `drop` or a
`rename`, the edit goes ahead, and only writing it as a Keras file is refused.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from tfckpt._edit.draft import Draft
from tfckpt._edit.patch.keras.editable import CannotFollowError, EditableModel
from tfckpt._edit.patch.keras.removal import check_order, remove_weights, uncompile
from tfckpt._model.checkpoint import Change
from tfckpt._readers.keras.entries import reading_config
from tfckpt._readers.keras.source import KerasSource
from tfckpt.errors import Error


def config_of(draft: Draft) -> KerasSource | None:
    return draft.source if isinstance(draft.source, KerasSource) and not draft.source.outdated else None


def give_up(draft: Draft, reason: str) -> None:
    assert isinstance(draft.source, KerasSource)
    draft.source = replace(draft.source, outdated=reason)
    draft.note(str(draft.old.origin), f"can no longer be saved as a whole Keras model. {reason}")


@contextmanager
def following(draft: Draft) -> Iterator[None]:
    """If the config cannot follow what the block does, it is marked as outdated."""
    try:
        with reading_config(draft.old.origin):
            yield
    except CannotFollowError as error:
        give_up(draft, str(error))
    except Error as error:
        give_up(draft, f"The file {error.cause}")


def follow_drop(draft: Draft, dropped: Collection[str]) -> None:
    """Call it when the keys have left the draft."""
    if (source := config_of(draft)) is None:
        return
    old = draft.old
    state = {key for key in old.data if old.binding(key).role in ("optimizer", "average")}
    loses_state = bool(state) and state <= set(dropped)
    weights = set(dropped) - state
    # Without its optimizer a model still fits its config, even one that tfckpt cannot read.
    with suppress(Error) if loses_state and not weights else following(draft):
        if not loses_state:
            _check_slots(draft, state.intersection(dropped), weights)
        edited = EditableModel(source, old.data)
        if strays := weights.difference(edited.model.all_keys()):
            raise CannotFollowError(f"{min(strays)!r} is needed by Keras, and the config does not say what it is for")
        changes = remove_weights(edited, old.data, dropped)
        if loses_state and uncompile(edited):
            changes.append(Change("graph", edited.model.name, "no longer compiled", "its optimizer is gone"))
        result = edited.finish()
        if weights:
            model = result.read(draft.data)
            if model.all_keys() != [key for key in edited.model.all_keys() if key not in weights]:
                raise CannotFollowError("A weight that was dropped is shared with a layer that stays")
            check_order(model)
        draft.source = result
        draft.changes += changes


def _check_slots(draft: Draft, slots: set[str], weights: set[str]) -> None:
    if alone := [key for key in slots if draft.old.binding(key).owner not in weights]:
        raise CannotFollowError(f"{min(alone)!r} is needed by Keras: only the whole optimizer can be dropped")
