"""Keeping the sender's paths and credentials out of a page, which may be mailed."""

from __future__ import annotations

import os
import re

from tfckpt._model.checkpoint import Contents

#: Top folders that machines have. A label such as `/m/01g317` is no path.
_ROOTS = "home|Users|root|mnt|media|Volumes|tmp|var|private|opt|srv|usr|data|content|scratch|work|workspace|nfs"
_HOME = r"""(?:/home|/Users|[A-Za-z]:[/\\]+Users)[/\\]+[^'"/\\\n]+"""
_OTHER = rf"""/(?:{_ROOTS})|[A-Za-z]:(?!//)|\\\\[\w.-]+"""
_CREDENTIALS = re.compile(r"""(?<=://)[^/\s'"]*@""")
_QUERY = re.compile(r"""(://[^\s'"?]*)\?[^\s'"]*""")


class Redactor:
    """For the page of one model."""

    def __init__(self, contents: Contents) -> None:
        files = [*filter(None, [contents.origin]), *contents.files]
        folders = {file.parent.path.rstrip("/") for file in files} - {""}
        self._folders = "|".join(map(re.escape, sorted(folders, key=len, reverse=True))) or "(?!)"
        home = re.escape(os.path.expanduser("~").rstrip("/")) or "(?!)"
        # No letter comes before a path, as in `scope/data/kernel`. A table's name has one after `hash_table_`.
        below = r"""[/\\](?:[^'"\n]*[/\\])?"""
        self._paths = re.compile(rf"(?<![^\W_])(?:{_HOME}(?:{below})?|(?:{home}|{self._folders}|{_OTHER}){below})")

    def text(self, text: str) -> str:
        """A string from the model, with each path cut down to its last name."""
        if "/" not in text and "\\" not in text:
            return text
        return self._paths.sub("…/", _QUERY.sub(r"\1", _CREDENTIALS.sub("", text)))

    def message(self, text: str) -> str:
        """One of tfckpt's own, in which the model's files go by their names."""
        return self.text(re.sub(rf"(?:{self._folders})[/\\]", "", text))
