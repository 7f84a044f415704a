"""Moved."""

from tfckpt._readers.keras.weights import stated_sizes

__all__ = ["stated_sizes"]
