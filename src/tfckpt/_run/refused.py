"""The one failure that ends the search for an engine."""

from __future__ import annotations

from tfckpt.errors import UnsupportedError


class RefusedError(UnsupportedError):
    """The graph is unsafe or malformed, so no other engine is tried."""
