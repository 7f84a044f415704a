"""`keras:NAME,WORD,WORD...`: a network, and what its user knows that the weights do not tell."""

from __future__ import annotations

import re
from dataclasses import dataclass
from enum import StrEnum

from tfckpt import _names
from tfckpt._model.applications.table import applications
from tfckpt.errors import NotFoundError, UsageError

PREFIX = "keras:"
POOLINGS = ("avg", "max", "flatten")
ACTIVATIONS = ("linear", "relu", "softmax", "sigmoid", "tanh", "elu", "selu", "gelu", "swish", "silu", "softplus")
_SIZE = re.compile(r"([1-9]\d{0,4})(?:x([1-9]\d{0,4}))?", re.ASCII)


class Flag(StrEnum):
    #: Leave out every layer that is not the network's own.
    BASE = "base"
    #: Leave out the layers before the network.
    PREPARED = "prepared"
    #: It was built with `include_preprocessing=False`.
    NO_PREPROCESSING = "no-preprocessing"
    #: Whether an EfficientNet was built with `weights="imagenet"`.
    IMAGENET = "imagenet"
    NO_IMAGENET = "no-imagenet"
    #: It was built with no size for its input.
    ANY_SIZE = "any-size"
    #: A ConvNeXt was built with no pooling, so its last norm comes before the head's.
    NORM_FIRST = "norm-first"
    #: Weights from an old release are meant for the network as it is now.
    CURRENT = "current"


@dataclass(frozen=True)
class GraphRequest:
    name: str
    #: In lower case.
    words: tuple[str, ...] = ()

    @staticmethod
    def parse(text: str) -> GraphRequest:
        typed, *rest = (part.strip() for part in text[len(PREFIX) :].split(","))
        names = {application.name.lower(): application.name for application in applications()}
        if typed.lower() not in names:
            raise NotFoundError(
                "is not a network of keras.applications" + _names.suggest(typed, names.values()), tensor=typed
            )
        request = GraphRequest(names[typed.lower()], tuple(word.lower() for word in rest if word))
        request._check()
        return request

    def _check(self) -> None:
        for word in self.words:
            if word not in (*POOLINGS, *ACTIVATIONS, *Flag) and not _SIZE.fullmatch(word):
                raise UsageError(
                    f"{self}: {word!r} is not known. After the name come a pooling ({', '.join(POOLINGS)}), "
                    f"activations ({', '.join(ACTIVATIONS)}), a size (224 or 224x160), or any of {', '.join(Flag)}"
                )
        sizes = [word for word in self.words if _SIZE.fullmatch(word)]
        for rivals in (POOLINGS, (*sizes, Flag.ANY_SIZE), (Flag.IMAGENET, Flag.NO_IMAGENET)):
            if len(stated := {word for word in self.words if word in rivals}) > 1:
                raise UsageError(f"{self}: give only one of {_names.quoted(sorted(stated))}")

    def __str__(self) -> str:
        return PREFIX + ",".join([self.name, *self.words])

    def has(self, flag: Flag) -> bool:
        return flag in self.words

    @property
    def pooling(self) -> str | None:
        return next((word for word in self.words if word in POOLINGS), None)

    @property
    def activations(self) -> list[str]:
        return [word for word in self.words if word in ACTIVATIONS]

    @property
    def size(self) -> tuple[int, int] | None:
        """The height and the width."""
        found = next(filter(None, map(_SIZE.fullmatch, self.words)), None)
        return (int(found[1]), int(found[2] or found[1])) if found else None
