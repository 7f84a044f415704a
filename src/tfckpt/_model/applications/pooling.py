"""What lies between a network and its head's first weights: an average, a maximum or a Flatten."""

from __future__ import annotations

import math
import re

from tfckpt._model.applications.findings import FEATURES_ONLY, Findings, listed
from tfckpt._model.applications.recognise import Recognised
from tfckpt._model.applications.request import Flag, GraphRequest
from tfckpt._model.applications.saved import SavedLayer
from tfckpt._model.applications.surroundings import Surroundings, is_idle
from tfckpt.errors import UsageError

#: The names that Keras and its applications give.
_POOLINGS = {
    "avg": re.compile(r"global_average_pooling2d|avg_pool|.*_head_gap"),
    "max": re.compile(r"global_max_pooling2d|max_pool"),
    "flatten": re.compile("flatten"),
}
#: An author's own name for a pooling.
_SOME_POOLING = re.compile(r"(?!.*(max|pooling2d)).*(pool|gap).*")
#: A pooling and a dropout.
_MOST_UNNAMED = 2


class PoolingEvidence:
    def __init__(self, found: Recognised, around: Surroundings, head: list[SavedLayer], places: int) -> None:
        """`places` is how many times as wide as the features the head's input is."""
        self.head, self.places = head, places
        self.gap = [layer for layer in around.gap if not is_idle(layer)]
        #: Whether the file may have left layers out of the gap.
        self.is_hidden = any(own in found.listing.hidden for own in (found.model, *(own.model for own in head[:1])))
        words = {layer: word for layer in self.gap for word, own in _POOLINGS.items() if own.fullmatch(layer.kind)}
        pooled = [word for word in words.values() if word != "flatten"]
        # After a pooling, a Flatten does nothing.
        is_flattened = places > 1 or bool(words and not pooled and not self.is_hidden)
        #: The pooling that the file proves.
        self.named = "flatten" if is_flattened else next(iter(pooled), None)
        #: The layers that are not accounted for.
        self.others = [layer for layer in self.gap if layer not in words]
        if len(pooled) > 1 or (pooled and is_flattened):
            self.others = self.gap

    @property
    def _is_plain(self) -> bool:
        """Whether the other layers can be just a pooling and a dropout."""
        is_flatten_named = any(layer.kind == "flatten" for layer in self.gap)
        if math.isqrt(self.places) ** 2 != self.places and not is_flatten_named:
            return False
        if not any(layer.kind for layer in self.others):
            return len(self.others) <= _MOST_UNNAMED
        return self.named is None and len(self.others) == 1 and bool(_SOME_POOLING.fullmatch(self.others[0].kind))

    def choose(self, request: GraphRequest, findings: Findings, is_stock: bool) -> str | None:
        """None if the model ends at the features, or if the user has to be asked."""
        if stated := request.pooling:
            if self.named not in (None, stated) and (self.places > 1 or not self.others):
                raise UsageError(f"{request} does not fit the file, which shows that the pooling is {self.named!r}")
            return stated
        if not self._is_plain:
            findings.ask(
                f"The file does not tell what {listed(self.others) or 'the model'} does after it. {FEATURES_ONLY}. If "
                "the head is only a pooling and Dense layers, state it instead, as in `,avg,relu,softmax`",
                Flag.BASE,
            )
            return None
        if not self.gap and not self.head:
            if self.is_hidden:
                findings.notices.append("the model ends at the network's features; add `,avg` or `,max` to pool them")
            return None
        if not self.gap and not self.is_hidden:
            findings.ask(f"No pooling comes before {listed(self.head[:1])}. {FEATURES_ONLY}", Flag.BASE)
            return None
        if not is_stock:
            findings.notices += self._meaning()
        return self.named or "avg"

    def _meaning(self) -> list[str]:
        notices = []
        if not self.named:
            notices.append("the file does not name the pooling, so this means the average; else add `,max`")
        if len(self.others) > 1:
            notices.append("one more unnamed layer follows the network, and is taken for a dropout")
        return notices
