"""What has to be said to the user about a network that was recognised."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

from tfckpt import _names
from tfckpt._model.applications.request import Flag
from tfckpt._model.applications.saved import SavedLayer

FEATURES_ONLY = "`base` leaves out all but the network, which then gives its features"


@dataclass
class Findings:
    #: What `keras:NAME` is defined to mean where the file is silent.
    notices: list[str] = field(default_factory=list)
    #: What the user has to state before a graph is built, and words that would state it.
    questions: list[str] = field(default_factory=list)
    flags: list[Flag] = field(default_factory=list)
    activations: list[str] = field(default_factory=list)

    def ask(self, question: str, *flags: Flag) -> None:
        self.questions.append(question)
        self.flags += flags


def listed(layers: Iterable[SavedLayer]) -> str:
    """For a message."""
    titles = (layer.own_name or layer.kind for layer in layers)
    return _names.abridged((repr(title) if title else "an unnamed layer" for title in titles), 4)
