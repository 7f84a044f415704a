"""Finding the statements of each convolution that a batch norm follows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from tfckpt._translate.torch.structure.statements import Statement, readers_in, writers_in

_ACTIVATIONS = ("Clip", "Elu", "Gelu", "Hardswish", "LeakyRelu", "Mish", "Relu", "Silu")
#: A residual block has up to this many, and reads well with them spelled out.
_MOST_SPELLED_OUT = 5


def crowded_units(body: Sequence[Statement]) -> list[list[Statement]]:
    """Each has its padding and its activation too. There are none unless the model or a block has many."""
    readers, writers = readers_in(body), writers_in(body)

    def only_user(statement: Statement | None) -> Statement | None:
        users = readers.get(statement.writes[0], []) if statement and statement.writes else []
        return users[0] if statement and len(users) == 1 and users[0].owner is statement.owner else None

    units = []
    for convolution in (each for each in body if each.op == "Conv" and each.layer and len(each.reads) == 1):
        norm, padding = only_user(convolution), writers.get(convolution.reads[0])
        if norm and norm.op == "BatchNormalization" and norm.attributes:
            activation = only_user(norm)
            before = [padding] if padding and padding.op == "Pad" and only_user(padding) is convolution else []
            after = [activation] if activation and activation.op in _ACTIVATIONS else []
            units.append([*before, convolution, norm, *after])
    counts = Counter(unit[0].owner for unit in units)
    if max((count for owner, count in counts.items() if owner is not None), default=0) > _MOST_SPELLED_OUT:
        return units
    return [unit for unit in units if unit[0].owner is None] if counts[None] > _MOST_SPELLED_OUT else []
