"""Making a Keras model's config follow an edit.

An edit also serves for tensors that are saved in another format. So where the config cannot follow a `drop` or a
`rename`, the edit goes ahead, and only writing it as a Keras file is refused.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace

from tfckpt._edit.draft import Draft
from tfckpt._edit.patch.keras.editable import CannotFollowError, EditableModel
from tfckpt._edit.patch.keras.removal import check_order, remove_weights, uncompile
from tfckpt._edit.patch.keras.renaming import rename_layers, with_scopes
from tfckpt._model.checkpoint import Change
from tfckpt._readers.keras.entries import reading_config
from tfckpt._readers.keras.model import KerasLayer
from tfckpt._readers.keras.source import KerasSource
from tfckpt.errors import EditError, Error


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


class KerasLayerNames:
    """Collects in `new` the names that a `rename` gives to a whole Keras model's layers. Other files have none."""

    def __init__(self, draft: Draft) -> None:
        self.draft = draft
        self.edited: EditableModel | None = None
        #: Each layer's name after those of the models around it, as in `encoder/dense`.
        self.scopes: dict[KerasLayer, str] = {}
        self.new: dict[KerasLayer, str] = {}
        if source := config_of(draft):
            with suppress(Error):  # the keys can be renamed without it
                self.edited = EditableModel(source, draft.old.data)
                self.scopes = dict(_layers(self.edited.model, ""))

    def __contains__(self, name: str) -> bool:
        return any(name.rstrip("/") in (layer.name, scope) for layer, scope in self.scopes.items())

    def take(self, mapping: Mapping[str, str]) -> dict[str, str]:
        """Use the entries that name a layer, and return those that name keys."""
        names = {old.rstrip("/"): new.rstrip("/") for old, new in mapping.items() if isinstance(new, str)}
        for layer, scope in self.scopes.items():
            new = names.get(scope, names.get(layer.name, layer.name)).removeprefix(scope.removesuffix(layer.name))
            if new != layer.name:
                self.new[layer] = new
        tops = {key.partition("/")[0] for key in self.draft.old.data}
        return {old: new for old, new in mapping.items() if old not in self or old.partition("/")[0] in tops}

    def apply(self, function: Callable[[str], str | None]) -> None:
        """The function is tried on each layer's name, and then on the names of its weights."""

        def renamed(name: str) -> str:
            with suppress(LookupError, ValueError, AttributeError):  # it may be written for keys alone
                return new if isinstance(new := function(name), str) else name
            return name

        for layer in self.scopes:
            if (new := renamed(layer.name)) != layer.name:
                self.new[layer] = new
        self.infer({key: renamed(self._own_name(key)) for key in self.draft.old.data}, by_key=False)

    def _own_name(self, key: str) -> str:
        return self.draft.old.binding(key).variable or key

    def infer(self, names: Mapping[str, str], by_key: bool = True) -> None:
        """A layer has a new name if all its weights have it in the place of the old one.

        `names` has the new key, or the new own name, of each tensor.
        """
        for layer in [layer for layer in self.scopes if layer not in self.new]:
            found = set()
            for key in layer.all_keys():
                # A positional key has the layer's class, where an .h5 file's key has its name.
                olds = [self._own_name(key), *([key] if by_key and layer.group is None else [])]
                found.add(next(filter(None, (_new_part(old, names[key], layer.name) for old in olds)), None))
            if len(found) == 1 and (new := found.pop()):
                self.new[layer] = new

    def follow(self, changed: Mapping[str, str]) -> dict[str, str]:
        """`changed` has the new keys that the user gave. Returns them with those that the new layer names give."""
        draft, edited, keys = self.draft, self.edited, dict(changed)
        if edited is None or not (changed or self.new):
            return keys
        with following(draft):
            self._check_keys(changed)
            rename_layers(edited, self.new)
            own_names = self._new_own_names()
            if edited.saved.groups is not None:
                edited.moves.append(self._slot_moves(own_names))
                places = edited.finish().place
                keys = {key: places(key) for key in draft.old.data if places(key) != edited.source.place(key)} | keys
            draft.source = source = edited.finish(keys)
            draft.variable_names |= own_names
            for layer, name in self.new.items():
                draft.record("graph", layer.name, f"layer renamed to {name}")
            if misplaced := [new for new in changed.values() if source.place(new) != new]:
                place = source.place(misplaced[0])
                draft.note(misplaced[0], f"is written to a Keras file as {place}, where Keras looks for it")
            return keys
        if not changed:
            assert isinstance(draft.source, KerasSource)
            raise EditError(f"cannot be renamed. {draft.source.outdated}", file=draft.old.origin)
        return dict(changed)

    def _check_keys(self, changed: Mapping[str, str]) -> None:
        renamed = {key for layer in self.new for key in layer.all_keys()}
        for key, new in changed.items():
            endings = tuple(name.rpartition("/")[2] for name in (key, self._own_name(key)))
            follows = key in renamed or self.draft.old.binding(key).owner is not None
            if not self.new or not (follows or new.endswith(endings)):
                raise CannotFollowError(f"{new!r} has no place in a Keras file. Only a whole layer can be renamed")

    def _new_own_names(self) -> dict[str, str]:
        scopes: dict[str, dict[str, str]] = {}
        for layer, name in self.new.items():
            for key in layer.all_keys():
                scopes.setdefault(key, {})[layer.name] = name
        return {key: with_scopes(self._own_name(key), own) for key, own in scopes.items()}

    def _slot_moves(self, own_names: Mapping[str, str]) -> dict[str, str | None]:
        """A slot has its weight's name in its own. Keras 3 writes that name with underscores."""
        assert self.edited is not None
        moves: dict[str, str | None] = {}
        for slot in self.draft.followers(own_names):
            owner, path = self.draft.old.binding(slot).owner or "", self.edited.source.place(slot)
            old, new = self._own_name(owner), own_names[owner]
            if old not in path:
                old, new = old.replace("/", "_"), new.replace("/", "_")
            moves[path] = path.replace(old, new)
        return moves


def _layers(model: KerasLayer, scope: str) -> Iterator[tuple[KerasLayer, str]]:
    """The layers that have an entry in a model's list."""
    for layer in model.children if model.wiring else ():
        if not layer.is_implied:
            yield layer, scope + layer.name
            yield from _layers(layer, f"{scope}{layer.name}/")


def _new_part(old: str, new: str, name: str) -> str | None:
    """What the new path has in the place where the old one has this name."""
    olds, news = old.split("/"), new.split("/")
    pairs = zip(olds, news, strict=True) if len(olds) == len(news) else ()
    return next((after for before, after in pairs if before == name != after), None)
