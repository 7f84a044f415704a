"""A model's weights from a state dict of the code that it exports to."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from tfckpt._edit.offer import Offer
from tfckpt._edit.torch_layout import cells
from tfckpt._edit.torch_weights.code import ModelCode
from tfckpt._edit.torch_weights.names import THE_CODE, StateEntry
from tfckpt._edit.torch_weights.naming import STEP_COUNT
from tfckpt._edit.torch_weights.packed_cells import unpacked
from tfckpt._edit.torch_weights.steps import extents_of, undone
from tfckpt._graph.walks import grouped_by
from tfckpt._layers.recognise import Layer
from tfckpt._lazy import np
from tfckpt._model.checkpoint import Contents
from tfckpt._storage.tensors.data import Converted, Cropped, Data, aligned_chunks
from tfckpt._storage.tensors.partitioned import Extents, Part, Partitioned, assemble, region_of
from tfckpt.errors import EditError


def _is_unchanged(new: Data, old: Data) -> bool:
    """It may have been rounded to another dtype."""
    if new.shape != old.shape:
        return False
    pairs = aligned_chunks([new, old])
    with np.errstate(over="ignore"):
        return all(np.array_equal(a, b.astype(a.dtype), equal_nan=a.dtype.kind == "f") for a, b in pairs)


class CodeWeights:
    """`given` has, for some of the code's names, the name of their new values in `state`."""

    def __init__(
        self, code: ModelCode, entries: Mapping[str, StateEntry], state: Contents, given: Mapping[str, str]
    ) -> None:
        self.code, self.model, self.entries, self.state, self.given = code, code.contents, entries, state, given

    def _new(self, name: str) -> Data:
        return self.state.data[self.given[name]] if name in self.given else self.entries[name].data

    def _no_way_back(self, name: str, key: str) -> EditError:
        cause = f"is worked out from {key!r} in a way that cannot be undone. Leave it out of the state dict"
        return EditError(cause, file=self.state.origin, tensor=self.given.get(name, name))

    def changed_constants(self) -> list[str]:
        """The state dict's names for what the model has no weight for, and that is no longer as the code had it."""
        constants = (name for name in self.given if not self.entries[name].keys and not name.endswith(STEP_COUNT))
        return [self.given[name] for name in constants if not _is_unchanged(self._new(name), self.entries[name].data)]

    def offers(self) -> dict[str, Offer]:
        offers: dict[str, Offer] = {}
        for key, offer in self._each_offer():
            first = offers.setdefault(key, offer)
            if first is not offer and not _is_unchanged(offer.values, first.values):
                raise self._differs(offer.names[0], first.names[0], key)
            offers[key] = first._replace(names=list(dict.fromkeys([*first.names, *offer.names])))
        return offers

    def _differs(self, name: str, other: str, key: str) -> EditError:
        cause = f"differs from {other!r}, and the model has one weight for both, {key!r}. Leave one of them out"
        return EditError(cause, file=self.state.origin, tensor=name)

    def _each_offer(self) -> Iterator[tuple[str, Offer]]:
        weights = [name for name, entry in self.entries.items() if entry.keys]
        groups = grouped_by(weights, lambda name: (self.entries[name].keys, self.entries[name].is_cell))
        for (keys, is_cell), names in groups.items():
            if not (present := [name for name in names if name in self.given]):
                continue
            if misfits := [name for name in present if self._new(name).shape != self.entries[name].data.shape]:
                yield from ((key, self._misfit(misfits[0])) for key in keys)
            elif is_cell:
                theirs, values = [self.given[name] for name in present], self._of_cells(keys, names)
                yield from ((key, Offer(theirs, values[key], "the gates in the cell's own order")) for key in keys)
            else:
                yield keys[0], self._rearranged(keys[0], present)

    def _misfit(self, name: str) -> Offer:
        wanted, new = list(self.entries[name].data.shape), self._new(name)
        misfit = f"has shape {wanted} in PyTorch's layout, but the new values have {list(new.shape)}"
        return Offer([self.given[name]], new, misfit=misfit)

    def _rearranged(self, key: str, names: Sequence[str]) -> Offer:
        """A key has several names if it is shared, or if it is partitioned and the code has a tensor for each part."""
        stored, parts, firsts = self.model.data[key], dict[Extents, Data](), dict[Extents, str]()
        for name in names:
            data, new = self.entries[name].data, self._new(name)
            if (extents := extents_of(data, stored)) is None:
                raise self._no_way_back(name, key)
            if data.dtype.kind != stored.dtype.kind and _is_unchanged(new, data):  # such as a count that is cast
                new = Converted(new, stored.dtype)
            values = undone(new, data, stored)
            if firsts.setdefault(extents, name) != name and not _is_unchanged(values, parts[extents]):
                raise self._differs(self.given[name], self.given[firsts[extents]], key)
            parts.setdefault(extents, values)
        dtype = max((values.dtype for values in parts.values()), key=lambda dtype: dtype.itemsize)
        for part in stored.parts if isinstance(stored, Partitioned) and _is_some_of(parts, stored) else ():
            parts.setdefault(part.extents, Converted(Cropped(stored, region_of(part.extents, stored.shape)), dtype))
        whole = assemble(key, dtype, stored.shape, [Part(*pair) for pair in parts.items()], self.state.origin)
        entry = self.entries[names[0]]
        how = entry.label if entry.reason == THE_CODE else f"{entry.label}, {entry.reason}"
        return Offer([self.given[name] for name in names], whole, how)

    def _of_cells(self, keys: Sequence[str], names: Sequence[str]) -> dict[str, Data]:
        """`names` are all the tensors that are made from these keys."""
        new = {name: self._new(name) for name in names if name not in self.code.tied}
        for name in names:
            if name in self.given and (own := self.code.tied.get(name)):
                if own in self.given and not _is_unchanged(self._new(name), new[own]):
                    raise self._differs(self.given[name], self.given[own], keys[0])
                new[own] = self._new(name)
        # Biases that were added up cannot be taken apart again, so a cell that is as it was keeps its own.
        if all(data.dtype.name == "float32" and _is_unchanged(data, self.entries[n].data) for n, data in new.items()):
            return {key: self.model.data[key] for key in keys}
        parts = {found[2]: name for name in new if (found := cells.CELL_WEIGHT.fullmatch(name))}
        if len(parts) == len(new) and (layer := self._cell_with(keys)):
            return cells.filled_cell(layer, self.model, replace(self.state, data=new), parts)
        if (values := unpacked(self.code, keys, new)) is None:
            raise self._no_way_back(names[0], keys[0])
        return values

    def _cell_with(self, keys: Sequence[str]) -> Layer | None:
        exact = filter(cells.is_exact, self.code.cells)
        return next((layer for layer in exact if set(layer.keys) == set(keys)), None)


def _is_some_of(parts: Mapping[Extents, Data], stored: Partitioned) -> bool:
    return parts.keys() <= {part.extents for part in stored.parts}
