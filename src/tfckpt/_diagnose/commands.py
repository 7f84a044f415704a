"""The command lines that `match` proposes. Each reads what the one before it wrote."""

from __future__ import annotations

import itertools
import os
import re
import shlex
from collections.abc import Sequence

from tfckpt._model.checkpoint import Contents

_FOLDER = "matched"
_KERAS_ENDINGS = (".weights.h5", ".keras", ".hdf5", ".h5")


def ending_of(model: Contents) -> str:
    """The ending under which a filled copy of the model is still what its library loads."""
    name = model.origin.name.lower() if model.origin else ""
    if model.format.startswith("keras"):
        return next((ending for ending in _KERAS_ENDINGS if name.endswith(ending)), _KERAS_ENDINGS[0])
    return f".{model.format}" if model.format in ("npz", "safetensors") else ""


class Script:
    """Its files go in a new folder in the working directory. No name from a checkpoint chooses a path."""

    def __init__(self, source: str, has_graph: bool) -> None:
        numbered = (f"{_FOLDER}-{number}" for number in itertools.count(2))
        self.folder = os.path.abspath(next(n for n in itertools.chain([_FOLDER], numbered) if not os.path.lexists(n)))
        self.current = source
        self.lines: list[str] = []
        self._has_graph = has_graph

    def add(self, verb: str, arguments: Sequence[str], options: Sequence[str]) -> None:
        dashed = any(argument.startswith("-") for argument in arguments)
        words = [*options, "--", *arguments] if dashed else [*arguments, *options]
        self.lines.append(shlex.join(["tfckpt", verb, *words]))

    def write(self, verb: str, arguments: Sequence[str], options: Sequence[str], ending: str = "") -> None:
        """Add a command that writes a new checkpoint, which the next command reads."""
        self.current = os.path.join(self.folder, f"step{len(self.lines) + 1}_{verb}{ending}")
        self.add(verb, arguments, [*options, "--save" if verb == "run" else "-o", self.current])

    def edit(self, verb: str, *arguments: str, options: Sequence[str] = (), with_graph: bool = False) -> None:
        # It is the model's graph that will restore the result, so the checkpoint's own need not follow.
        if self._has_graph and not with_graph:
            options = [*options, "--no-graph"]
        self.write(verb, [self.current, *arguments], options)
        self._has_graph = self._has_graph and with_graph


def path_of(contents: Contents, typed: object, placeholder: str) -> str:
    """A path that opens the same checkpoint from any directory. One that was edited in memory has none."""
    if isinstance(typed, (str, os.PathLike)):
        text = os.fsdecode(typed)
        return text if re.match(r"[A-Za-z][\w+.-]+://", text) else os.path.abspath(os.path.expanduser(text))
    return contents.origin.path if contents.origin and not contents.changes else placeholder
