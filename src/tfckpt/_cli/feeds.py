"""Values as they are typed on the command line."""

from __future__ import annotations

import ast
import glob
import json
import os
from collections.abc import Iterable
from typing import Any, NamedTuple

import click

import tfckpt
from tfckpt._lazy import np


class Typed(NamedTuple):
    value: Any
    #: The file that the value was read from.
    file: str | None = None
    #: Whether it is plain text, which may yet turn out to name pictures.
    is_text: bool = False


def parse_value(text: str) -> Typed:
    if text.startswith("@"):
        with open(text[1:], "rb") as file:
            return Typed(file.read(), text[1:])
    if text.lower().endswith(".npy"):
        try:
            return Typed(np.load(text, allow_pickle=False), text)
        except (ValueError, EOFError) as error:
            raise tfckpt.UsageError(f"is not a plain NumPy array: {error}", file=text) from None
    for parse in (json.loads, ast.literal_eval):
        try:
            return Typed(parse(text))
        except (ValueError, SyntaxError, TypeError):
            continue
    return Typed(text, is_text=True)


def _needs_no_name(text: str) -> bool:
    return os.path.exists(text) or glob.has_magic(text) or bool(os.path.splitext(text)[1])


def parse_feeds(feeds: Iterable[str]) -> dict[str | None, Typed]:
    """None stands for the model's only input."""
    values: dict[str | None, Typed] = {}
    for feed in feeds:
        name, equals, text = feed.partition("=")
        key = name if equals and not os.path.exists(feed) else None
        value = parse_value(feed if key is None else text)
        if key == "" or key in values or (key is None and value.is_text and not _needs_no_name(feed)):
            raise click.UsageError(f"--feed takes NAME=FILE.npy, NAME=PICTURE or NAME=VALUE, each name once: {feed!r}")
        values[key] = value
    return values


def by_name(texts: Iterable[str], form: str, what: str = "values") -> dict[str, str]:
    """Arguments such as `head/kernel=1024,60`. The name may hold an equals sign too."""
    found: dict[str, str] = {}
    for text in texts:
        name, _, value = text.rpartition("=")
        if not (name and value):
            raise click.UsageError(f"{text!r} is not of the form {form}")
        if found.setdefault(name, value) != value:
            raise click.UsageError(f"{name!r} is given twice, with two {what}: {found[name]} and {value}")
    return found


def parse_settings(settings: Iterable[str]) -> tuple[dict[str, Any], list[str | None]]:
    """The value for each name, and the files that they were read from."""
    typed = {}
    for setting in settings:
        name, equals, text = setting.partition("=")
        if not (name and equals) or name in typed:
            raise click.UsageError(f"--set takes NAME=VALUE or NAME=FILE.npy, each name once: {setting!r}")
        typed[name] = parse_value(text)
    return {name: given.value for name, given in typed.items()}, [given.file for given in typed.values()]
