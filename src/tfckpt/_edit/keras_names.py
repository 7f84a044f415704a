"""What a `rename` means for the layers of a whole Keras model."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress

from tfckpt._edit.draft import Draft
from tfckpt._edit.keras_model import config_of, following
from tfckpt._edit.patch.keras.editable import CannotFollowError, EditableModel
from tfckpt._edit.patch.keras.renaming import rename_layers, with_scopes
from tfckpt._readers.keras.model import KerasLayer
from tfckpt._readers.keras.source import KerasSource
from tfckpt.errors import EditError, Error


class KerasLayerNames:
    """Collects the layers' new names in `new`. For any other kind of file, it finds none."""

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
