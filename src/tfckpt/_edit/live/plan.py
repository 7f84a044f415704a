"""What each weight of a model in memory is to get. Nothing is written until all of it is known to be sound."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tfckpt import _names
from tfckpt._analysis.record import Record
from tfckpt._edit.assign import misfit, weights_besides
from tfckpt._edit.cast_values import Cast, harmful
from tfckpt._edit.live.model import THE_MODEL, LiveWeight
from tfckpt._edit.pairing import Pair
from tfckpt._model.checkpoint import Contents
from tfckpt._storage.tensors.batches import all_sound, each
from tfckpt._storage.tensors.data import Data
from tfckpt._storage.tensors.transposed import views_behind
from tfckpt.errors import EditError, NotFoundError

_MOST_LINES = 12


@dataclass(frozen=True)
class Loaded(Record):
    """What `load_into` did."""

    #: The source's key, the model's weight, and why they are a pair.
    pairs: tuple[Pair, ...]
    #: The model's weights that keep their values, which takes `partial`.
    unfilled: tuple[str, ...]
    #: The source's weights that the model has no place for. Optimizer state and counters are no weights.
    unused: tuple[str, ...]
    #: Settings of the model that differ from the source's. Each is also a warning.
    notes: tuple[str, ...]

    def __repr__(self) -> str:
        return f"<Loaded: {len(self.pairs):,} weights, {len(self.unfilled):,} unfilled, {len(self.unused):,} unused>"


def _read_through(data: Data) -> None:
    for _ in data.chunks():
        pass


class FillPlan:
    def __init__(self, source: Contents) -> None:
        self.source = source
        self.values: dict[LiveWeight, Data] = {}
        self.pairs: list[Pair] = []
        self.used: set[str] = set()
        #: By the weight's name, why it gets no values. Then what else would be wrong unless only a part is wanted.
        self.unfilled: dict[str, str] = {}
        self.doubts: list[str] = []
        #: For the message, a pair that the user might state.
        self.example: tuple[str, str] | None = None
        self.notes: list[str] = []

    def offer(self, weight: LiveWeight, data: Data, pair: Pair, origins: Sequence[str]) -> None:
        """`origins` are the source's keys that the values are made from."""
        if not (cause := misfit(weight.as_data, data)):
            self.values[weight] = data
            self.pairs += [pair] if origins else []
            self.used.update(origins)
        elif pair.reason == "given":
            raise EditError(f"{cause} ({pair.source!r})", file=THE_MODEL, tensor=weight.name)
        elif not weight.is_optional:
            self.unfilled[weight.name] = f"{cause} ({pair.source!r})"

    def no_such_weight(self, name: str, known: Iterable[str]) -> NotFoundError:
        cause = f"is no weight of it{_names.suggest(name, known)}"
        if name in self.source.data:
            cause = "is no weight of it; `names` goes from the source's names to the model's"
        return NotFoundError(cause, file=THE_MODEL, tensor=name)

    @property
    def unused(self) -> list[str]:
        return weights_besides(self.source, self.used)

    def _refusal(self, partial: bool) -> EditError:
        lines = [*(f"{name!r} {cause}" for name, cause in self.unfilled.items()), *self.doubts]
        if len(lines) > _MOST_LINES:
            lines[_MOST_LINES:] = [f"and {len(lines) - _MOST_LINES:,} more"]
        if unused := self.unused:
            shown = (f"{key!r} {list(self.source.data[key].shape)}" for key in unused)
            lines.append(f"The source's unused weights are {_names.abridged(shown, 6)}")
        theirs, ours = self.example or ("the source's name", "the model's name")
        advice = f"State the right pairs, as in names={{{theirs!r}: {ours!r}}}" if unused else "Check the model's code"
        advice += "" if partial or not self.values else ", or pass partial=True to fill only what is paired"
        filled = f"fills {len(self.values):,} of the model's {len(self.values) + len(self.unfilled):,} weights"
        cause = filled if self.unfilled else "has weights that the model's layers lack"
        return EditError(
            "\n  ".join([f"{cause}, so nothing was changed:", *lines]) + f"\n{advice}", file=self.source.origin
        )

    def carry_out(self, partial: bool) -> Loaded:
        """The values are read twice, so that no more than one tensor is held at a time."""
        if not self.values or (not partial and (self.unfilled or self.doubts)):
            raise self._refusal(partial)
        casts = {w: Cast(data, w.dtype) for w, data in self.values.items() if data.dtype != w.dtype}
        stored = {weight: views_behind(data)[0] for weight, data in self.values.items()}
        each(_read_through, list(stored.values()), "Checking", shortcut=all_sound)
        for name, harm in harmful({weight.name: Cast(stored[weight], weight.dtype) for weight in casts}).items():
            cause = f"cannot hold its new values: {harm}. Build the model with a dtype that has more range"
            raise EditError(cause, file=THE_MODEL, tensor=name)
        for weight, data in self.values.items():
            weight.write(casts.get(weight, data))
        return Loaded(tuple(self.pairs), tuple(self.unfilled), tuple(self.unused), tuple(self.notes))
