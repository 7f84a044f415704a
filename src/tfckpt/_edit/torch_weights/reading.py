"""Whether a state dict is that of the exported code, or has modules that are named after the model's scopes.

One name can stand for another tensor or another layout in each, so this is decided for the state dict as a whole.
"""

from __future__ import annotations

import re
from collections.abc import Mapping

from tfckpt._edit.torch_layout import cells
from tfckpt._edit.torch_layout.convert import keys_by_name
from tfckpt._edit.torch_layout.state_dict import StateDict
from tfckpt._edit.torch_weights.code import ModelCode, code_of, other_codes
from tfckpt._edit.torch_weights.names import BY_SCOPE, NAMES_KEY, OF_THE_CODE, StateEntry, entries_of, means_the_same
from tfckpt._edit.torch_weights.naming import STEP_COUNT, Naming
from tfckpt._edit.torch_weights.steps import undone
from tfckpt._lazy import np
from tfckpt._storage.tensors.data import Data, aligned_chunks
from tfckpt.errors import EditError

#: Values that are this many times nearer to the model's in one reading than in the other were trained from them.
_CLEARLY_NEARER = 4
#: With fewer values, chance could bring that about.
_FEWEST_VALUES = 16


def _distance(one: Data, other: Data) -> float:
    pairs = aligned_chunks([one, other])
    return float(np.sqrt(sum(np.square(a.astype(np.float64) - b.astype(np.float64)).sum() for a, b in pairs)))


class Reading:
    def __init__(self, by_scope: StateDict, code: ModelCode | None, stated: str | None) -> None:
        """`stated` is the kind of names, if the user or the file says which they are."""
        self.by_scope, self.model, self.state = by_scope, by_scope.model, by_scope.state
        self.code, self._stated = code, stated
        self.entries: dict[str, StateEntry] = entries_of(self.code, by_scope.usual) if self.code else {}
        #: For each name of the code that the state dict has, its name there.
        self.given = self._given()
        self._keys = {name: key for key, name in by_scope.pairs({}).items()}

    def _is_complete(self, given: Mapping[str, str]) -> bool:
        """A shared tensor needs only one of its names."""
        tied = self.code.tied if self.code else {}
        present = {tied.get(name, name) for name in given}
        return all(tied.get(name, name) in present for name, e in self.entries.items() if e.keys and e.in_code)

    def _given(self) -> dict[str, str]:
        """A wrapper around the whole model, such as `torch.compile`, puts its own name before all others."""

        def after(prefix: str) -> dict[str, str]:
            return {name: prefix + name for name in self.entries if prefix + name in self.state.data}

        if self._is_complete(plain := after("")):
            return plain
        first = next(name for name, entry in self.entries.items() if entry.keys)
        prefixes = (name.removesuffix(first) for name in self.state.data if name.endswith(f".{first}"))
        wrapped = [given for given in map(after, prefixes) if self._is_complete(given)]
        return wrapped[0] if len(wrapped) == 1 else plain

    @property
    def has_all_of_the_code(self) -> bool:
        return any(self.entries[name].in_code for name in self.given) and self._is_complete(self.given)

    @property
    def is_exact(self) -> bool:
        """Whether the state dict has all that the code needs, and nothing that the model lacks."""
        return self.has_all_of_the_code and len(self.given) == len(self.state.data) and all(map(self.fits, self.given))

    def fits(self, name: str) -> bool:
        return self.state.data[self.given[name]].shape == self.entries[name].data.shape

    def is_as_by_scope(self, name: str) -> bool:
        """Whether one of the code's names stands for the same tensor, in the same layout, when names go by scope."""
        entry, theirs = self.entries[name], self.given[name]
        names = cells.siblings(theirs, self.state).values() if entry.is_cell else [theirs]
        key = next((self._keys[own] for own in names if own in self._keys), None)
        if key is None:
            return False
        stored = self.model.data[key]
        return means_the_same(entry, key, self.by_scope.placements[key].arrangement.to_torch(stored), stored)

    def _is_evidence(self, name: str) -> bool:
        """Any batch norm in PyTorch may have the parts that the code makes up for one."""
        is_usual = not self.entries[name].keys and name.endswith((STEP_COUNT, ".weight", ".bias"))
        return self.fits(name) and not is_usual

    def _fitting_by_scope(self) -> set[str]:
        fitting = {name for name, key in self._keys.items() if self.by_scope.fits(key, name)}
        return fitting.union(*(cells.siblings(name, self.state).values() for name in fitting))

    def is_plainly_by_scope(self) -> bool:
        """Whether all fits by scope, and there is no cell or square kernel that some code could have in another way."""
        for name, key in self._keys.items():
            is_square = self.by_scope.turns(key, name) and self.state.data[name].shape == self.model.data[key].shape
            if is_square or self.by_scope.is_cell(key, name):
                return False
        fitting = self._fitting_by_scope()
        return all(name in fitting or name.endswith(STEP_COUNT) for name in self.state.data)

    def is_of_the_code(self) -> bool:
        """The reading in which more tensors fit."""
        if self._stated == OF_THE_CODE and self.code is None:
            raise EditError(
                f"has the names of exported code, and {self.model.origin} gives no code as it is. Pass the --graph, "
                "--input and --output that it was made with, or --by-scope (by_scope=True) to go by scope",
                file=self.state.origin,
            )
        fitting = list(filter(self._is_evidence, self.given))
        if self._stated or not fitting:
            return self._stated == OF_THE_CODE
        by_scope = self._fitting_by_scope()
        if len(fitting) != len(by_scope):
            return len(fitting) > len(by_scope)
        differing = [name for name in fitting if self.entries[name].keys and not self.is_as_by_scope(name)]
        if not differing:
            return self._is_complete(self.given)
        spelled_exactly = keys_by_name(self.by_scope.placements)
        disputed = [name for name in differing if name in spelled_exactly and name in by_scope]
        return self._settled(disputed) if disputed else True

    def _settled(self, disputed: list[str]) -> bool:
        """The names and shapes fit both readings, as with a square kernel that the code keeps as TensorFlow does."""
        in_code, by_scope, count = 0.0, 0.0, 0
        for name in disputed:
            entry, key = self.entries[name], self._keys[name]
            stored, values = self.model.data[entry.keys[0]], self.by_scope.values(key, name)
            if values is not None and values.dtype.kind == "float":
                in_code += _distance(undone(self.state.data[name], entry.data, stored), stored)
                by_scope += _distance(values, self.model.data[key])
                count += values.size
        if count >= _FEWEST_VALUES and max(in_code, by_scope) > _CLEARLY_NEARER * min(in_code, by_scope):
            return in_code < by_scope
        raise EditError(
            "fits the model in two ways, and neither its shape nor its values tell which is meant. Pass --by-code "
            "(by_scope=False) if it is from the code of `tfckpt export --to torch`, or else --by-scope (by_scope=True)",
            file=self.state.origin,
            tensor=disputed[0],
        )

    def doubt(self) -> tuple[str, str] | None:
        """A name that may come from the export of another part of the model, which numbers its layers anew, and why."""
        series: dict[tuple[object, ...], list[str]] = {}
        for name, entry in self.entries.items():
            if entry.keys and entry.in_code and not (self.code and name in self.code.tied):
                series.setdefault((re.sub(r"_?\d+", "", name), entry.data.shape), []).append(name)
        own = [name for name in self.given if self.entries[name].keys and not self.is_as_by_scope(name)]
        if own and (misfit := next((name for name in self.given if not self.fits(name)), None)):
            return misfit, f"has shape {list(self.entries[misfit].data.shape)} in the code"
        for first, *later in series.values():
            if first in own and later and later[-1] not in self.given:
                return first, f"comes without {later[-1]!r}, which the code has too"
        return None


def reading_of(by_scope: StateDict, naming: Naming) -> Reading:
    """With the code that the user named. Without one, the default export's, unless another export's fits exactly."""
    model, state = by_scope.model, by_scope.state
    code = code_of(model, naming)
    stated = {True: BY_SCOPE, False: OF_THE_CODE, None: state.metadata.get(NAMES_KEY)}[naming.by_scope]
    usual = Reading(by_scope, code if isinstance(code, ModelCode) else None, stated)
    if code is None or stated == BY_SCOPE or naming.has_export_options or usual.has_all_of_the_code:
        return usual
    if not stated and usual.is_plainly_by_scope():
        return usual
    exact = [found for other in other_codes(model) if (found := Reading(by_scope, other, stated)).is_exact]
    meanings = {tuple(sorted((name, found.entries[name].keys) for name in found.given)) for found in exact}
    return exact[0] if len(meanings) == 1 else usual
