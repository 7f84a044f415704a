"""What is known of each network. scripts/list_applications.py writes networks.json from the real Keras."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cache
from importlib import resources
from typing import Any, NamedTuple

#: Stands for the number of the picture's channels in a signature.
CHANNELS = "c"


class Application(NamedTuple):
    """A network without its top. ConvNeXt's last norm counts as part of the top, since the pooling may come first."""

    name: str
    #: The packages that have it, the best first.
    packages: list[str]
    #: The arguments that tell this row from another of the same name.
    options: dict[str, Any]
    #: The side of the pictures that it is made for, and that of its features for those.
    size: int
    side: int
    #: The `plain_name`s of a few of its convolutions.
    names: list[str]
    #: The classes of the layers between its input and its first weights.
    lead: list[str]
    #: How many layers follow its last weights, in Keras 2 and in Keras 3.
    tail: list[int]
    #: How many layers without weights it has of each class.
    weightless: Mapping[str, int]
    #: The `plain_name`s of the stock top's pooling, and of its last layer with weights if a softmax follows that.
    pool: str
    classifier: str
    #: The channels of its features, and how many layers have each `signature`. Absent where they depend on `alpha`.
    features: int = 0
    layers: Mapping[str, int] = {}

    def is_kind_of(self, *families: str) -> bool:
        return self.name.startswith(families)


@cache
def applications() -> list[Application]:
    rows = json.loads(resources.files(__package__).joinpath("networks.json").read_bytes())
    return [Application(**row) for row in rows]


def signature(shapes: Iterable[tuple[int | str, ...]]) -> str:
    """The shapes of a layer's weights, in any order: `3x3x3x64+64` for a convolution, and `64^4` for a batch norm."""
    counts = Counter("x".join(map(str, shape)) for shape in shapes)
    texts = sorted(counts, key=lambda text: (-text.count("x"), text))
    return "+".join(text if counts[text] == 1 else f"{text}^{counts[text]}" for text in texts)


def plain_name(name: str) -> str:
    """A layer's name without the numbers at its end, and without the ways in which releases spell it differently."""
    return re.sub(r"(_\d+)+$", "", name.lower().replace("/", "_").replace("batchnorm", "bn"))
