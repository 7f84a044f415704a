"""What the user has said about a state dict's names. This is apart from the code writer, which is slow to import."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

from tfckpt import _names
from tfckpt.errors import UsageError

EXPORT_OPTIONS = "--input, --output, --signature and --no-inference"
#: A batch norm's count of its steps, which TensorFlow does not keep.
STEP_COUNT = "num_batches_tracked"
_Names: TypeAlias = str | Iterable[str] | None


class Naming(NamedTuple):
    #: True for names by scope, False for those of the exported code, and None if that is to be worked out.
    by_scope: bool | None = None
    #: The arguments of `export` that say which part of the model the code is for.
    inputs: Sequence[str] = ()
    outputs: Sequence[str] = ()
    signature: str | None = None
    inference: bool = True

    @property
    def has_export_options(self) -> bool:
        return bool(self.inputs or self.outputs or self.signature or not self.inference)


def naming_of(by_scope: bool | None, inputs: _Names, outputs: _Names, signature: str | None, inference: bool) -> Naming:
    naming = Naming(by_scope, _names.listed(inputs), _names.listed(outputs), signature, inference)
    if not naming.has_export_options:
        return naming
    if by_scope:
        raise UsageError(f"--by-scope names the whole model, so leave out {EXPORT_OPTIONS}")
    return naming._replace(by_scope=False)
