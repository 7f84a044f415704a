"""What another checkpoint has for one tensor."""

from __future__ import annotations

from typing import NamedTuple

from tfckpt._storage.tensors.data import Data


class Offer(NamedTuple):
    #: The names of the tensors that it is made from.
    names: list[str]
    values: Data
    #: How it was turned, and what decided that.
    how: str = ""
    misfit: str = ""

    @property
    def origin(self) -> str:
        return ", ".join(self.names) + (f" ({self.how})" if self.how else "")
