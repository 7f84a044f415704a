"""What a PyTorch state dict offers for a model's weights."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from tfckpt import _names
from tfckpt._edit.offer import Offer
from tfckpt._edit.torch_layout import cells
from tfckpt._edit.torch_layout.convert import keys_by_name
from tfckpt._edit.torch_layout.state_dict import StateDict
from tfckpt._edit.torch_weights.from_code import CodeWeights
from tfckpt._edit.torch_weights.naming import EXPORT_OPTIONS, Naming
from tfckpt._edit.torch_weights.reading import reading_of
from tfckpt._graph.walks import grouped_by
from tfckpt._model.checkpoint import Contents
from tfckpt.errors import EditError

_PARTIAL = "--partial (partial=True)"


class FromTorch:
    """`names` is a map from the state dict's names to the model's. Without one, names must agree."""

    def __init__(
        self, model: Contents, state: Contents, names: Mapping[str, str], naming: Naming, partial: bool
    ) -> None:
        self.by_scope = StateDict(model, state)
        self._reading = reading = reading_of(self.by_scope, naming)
        #: By the model's key.
        self.offers: dict[str, Offer] = {}
        #: The state dict's tensors that belong to the code, and that the model has no place and no need for.
        self.idle: set[str] = set()
        #: Each with the name that it is about.
        self.notes: list[tuple[str, str]] = []
        if names:
            given, others = self._split(names)
            self.offers = _offers_by_scope(self.by_scope, others) if others else {}
        elif reading.is_of_the_code():
            given = reading.given
            if not partial and (doubt := reading.doubt()):
                raise _from_another_export(state, given[doubt[0]], doubt[1])
        else:
            given, self.offers = {}, _offers_by_scope(self.by_scope, {})
        if given and reading.code:
            self._take(CodeWeights(reading.code, reading.entries, state, given), partial)

    def _split(self, names: Mapping[str, str]) -> tuple[dict[str, str], dict[str, str]]:
        """The pairs of a map that the code decides, from its name to the state dict's. Then the rest of the map."""
        reading, model, state = self._reading, self._reading.model, self._reading.state
        by_scope, entries = keys_by_name(self.by_scope.placements), reading.entries
        own = {theirs: name for name, theirs in reading.given.items()} if reading.is_of_the_code() else {}
        only_in_code = entries.keys() - by_scope.keys() - model.data.keys()
        names_the_code = not only_in_code.isdisjoint(names.values())
        by_keys = grouped_by(reading.given, lambda name: entries[name].keys)
        given, others = dict[str, str](), dict[str, str]()
        for typed, ours in names.items():
            theirs = state.resolve(typed)
            entry = entries.get(ours) if names_the_code else None
            if entry and not (entry.is_cell and entry.keys):
                if given.setdefault(ours, theirs) != theirs:
                    raise EditError(f"is given both {given[ours]!r} and {theirs!r}", file=model.origin, tensor=ours)
                continue
            key = entry.keys[0] if entry else model.resolve(by_scope.get(ours, ours))
            if theirs in own and key in (keys := entries[own[theirs]].keys):
                # The other parts of a cell follow, and so does what is checked to be unchanged.
                given |= {name: reading.given[name] for name in (*by_keys[keys], *by_keys.pop((), ()))}
            elif not (entry and key in others.values()):
                others[theirs] = key
        return given, others

    def _take(self, weights: CodeWeights, partial: bool) -> None:
        changed = weights.changed_constants()
        if changed and not partial:
            also = f" The same goes for {_names.quoted(changed[1:], 3)}." if changed[1:] else ""
            raise EditError(
                f"has changed, but the model has no weight for it: it is a constant there.{also} "
                f"Freeze it while you train, or pass {_PARTIAL} to leave it out",
                file=weights.state.origin,
                tensor=changed[0],
            )
        self.idle = {theirs for name, theirs in weights.given.items() if not weights.entries[name].keys} - set(changed)
        for key, offer in weights.offers().items():
            if (other := self.offers.setdefault(key, offer)) is not offer:
                cause = f"is given both {other.names[0]!r} and {offer.names[0]!r}"
                raise EditError(cause, file=weights.model.origin, tensor=key)
        self.notes = list(self._notes_on_cells(weights))

    def _notes_on_cells(self, weights: CodeWeights) -> Iterator[tuple[str, str]]:
        """The code's own subclasses of nn.LSTM and nn.GRU have the same names for their weights as those."""
        for name, theirs in weights.given.items():
            entry = weights.entries[name]
            layer = self.by_scope.cells.get(entry.keys[0]) if entry.keys and "weight_ih" in name else None
            if layer and cells.difference(layer):
                yield theirs, f"taken as the exported code's own cell, which differs from nn.{layer.kind}"


def _from_another_export(state: Contents, name: str, why: str) -> EditError:
    return EditError(
        f"{why}, so it may stand for another layer than in the export of the whole model. Give {EXPORT_OPTIONS} "
        f"as you did to the export, or pass {_PARTIAL} to take what fits",
        file=state.origin,
        tensor=name,
    )


def _offers_by_scope(state: StateDict, names: Mapping[str, str]) -> dict[str, Offer]:
    model, other, offers = state.model, state.state, dict[str, Offer]()
    for key, name in state.pairs(names).items():
        if obstacle := state.obstacle(key, name):
            raise EditError(f"cannot be filled from {name!r}: {obstacle}", file=model.origin, tensor=key)
        if state.is_cell(key, name):
            layer, parts = state.cells[key], cells.siblings(name, other)
            how = f"the gates in the order {', '.join(layer.cell.gate_order if layer.cell else '')}"
            filled = cells.filled_cell(layer, model, other, parts)
            offers |= {own: Offer(list(parts.values()), values, how) for own, values in filled.items()}
        elif (values := state.values(key, name)) is not None:
            placement = state.placements.get(key)
            how = f"{placement.arrangement.label}, {placement.reason}" if placement else ""
            offers[key] = Offer([name], values, how)
        else:
            wanted, given = list(state.shape_of(key)), other.data[name]
            misfit = f"has shape {wanted} in PyTorch's layout, but the new values have {list(given.shape)}"
            offers[key] = Offer([name], given, misfit=misfit)
    return offers
