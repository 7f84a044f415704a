"""How the functions of TensorFlow and of `keras.ops` are called. `scripts/list_functions.py` writes the table.

Each line has four columns: the name that an op layer saves, the function's own module and name, its parameters, and its
public names. Those begin with `tf1` for TensorFlow 1 and `tf.compat.v1`, and with `tf2` for TensorFlow 2.
"""

from __future__ import annotations

import os
from functools import cache
from typing import Any, NamedTuple

from tfckpt._readers.keras.catalog import defaults_in


class Declaration(NamedTuple):
    saved_name: str
    #: Such as `math_ops.reduce_sum_v1`.
    origin: str
    #: As in `x axis=null`.
    parameters: str
    public_names: str

    @property
    def names(self) -> list[str]:
        """Those of its parameters, in their order."""
        return [word.partition("=")[0] for word in self.parameters.split() if not word.startswith("*")]

    @property
    def defaults(self) -> dict[str, Any]:
        return defaults_in(self.parameters.split())


@cache
def signatures() -> dict[str, Declaration]:
    """By each public name."""
    with open(os.path.join(os.path.dirname(__file__), "signatures.tsv"), encoding="ascii") as file:
        rows = [Declaration(*line.rstrip("\n").split("\t")) for line in file]
    return {name: row for row in rows for name in row.public_names.split()}


def public_name(module: str, name: str) -> str | None:
    """For a function of TensorFlow that a file names by the private module that defines it."""
    wanted = _family(f"{module.rpartition('.')[2]}.{name}")
    for row in signatures().values():
        if _family(row.origin) == wanted:
            listed = row.public_names.split()
            root, _, rest = listed[0].partition(".")
            return f"tf.{rest}" if {f"tf1.{rest}", f"tf2.{rest}"} <= set(listed) else f"tf.compat.v{root[-1]}.{rest}"
    return None


def _family(origin: str) -> str:
    """Releases move a function between `math_ops` and `gen_math_ops`, and between `nn_ops` and `nn_impl`."""
    module, _, name = origin.removeprefix("gen_").partition(".")
    return f"{module.partition('_')[0]}.{name}"
