"""Bytes to text, for the files that people edit by hand: state files, text graphs and name maps."""

from __future__ import annotations

import json


def text_of(content: bytes, errors: str = "backslashreplace") -> str:
    """UTF-8, UTF-16 or UTF-32, with or without a byte order mark.

    By default any other byte becomes an escape such as `\\xe9`, which in protobuf text means that same byte.
    """
    return content.decode(json.detect_encoding(content), errors)
