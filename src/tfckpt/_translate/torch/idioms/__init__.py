"""Small rewrites of the primitives into what PyTorch says in one call. Each gives the same values in fewer steps."""

from tfckpt._translate.torch.idioms import formulas  # noqa: F401 - importing them fills the table
from tfckpt._translate.torch.idioms.peephole import use_idioms

__all__ = ["use_idioms"]
