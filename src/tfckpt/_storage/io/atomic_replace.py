"""Putting several files in place so that a crash at any point leaves the whole old set or the whole new one.

The new files wait in `new/`, in a hidden folder beside their destination. Where nothing is replaced,
they are renamed into place, the index last.

Replacing is harder: old and new files have the same names, and no rename swaps three files at once.
So each old file is first exchanged for a symbolic link that leads, through one link named `current`, to
that same file in `old/`. One rename then points `current` at `new/`, and the links are exchanged for those files.
Where links cannot be made, the old files are moved to `aside/`, the index first.

`finish` needs only what is on disk, so a later process can call it for one that was killed.
"""

from __future__ import annotations

import json
import os
import shutil
import stat
from contextlib import suppress

NEW = "new"
_JOURNAL = "moves.json"


def link_on_the_way(directory: str, name: str) -> str | None:
    """The first folder between the directory and the file that is a link."""
    *folders, _ = name.split("/")
    paths = (os.path.join(directory, *folders[:count]) for count in range(1, len(folders) + 1))
    return next(filter(os.path.islink, paths), None)


class Exchange:
    """`root` is the hidden folder, inside `directory`."""

    def __init__(self, directory: str, root: str) -> None:
        self._directory, self._root = directory, root

    def _path(self, *parts: str) -> str:
        return os.path.join(self._root, *parts)

    def _made(self, area: str, name: str) -> str:
        os.makedirs(os.path.dirname(self._path(area, name)), exist_ok=True)
        return self._path(area, name)

    def _target(self, name: str) -> str:
        return os.path.join(self._directory, name)

    def _held(self, area: str) -> set[str]:
        """The files in one area. A downloaded folder may bring its own hidden one, so no link is followed."""
        top = self._path(area)
        if os.path.islink(top):
            return set()
        paths = (os.path.join(folder, name) for folder, _, names in os.walk(top) for name in names)
        names = (os.path.relpath(path, top).replace(os.sep, "/") for path in paths)
        return {name for name in names if not link_on_the_way(self._directory, name)}

    def publish(self, old: list[str], new: list[str]) -> None:
        """Put the new files in place of the old ones. Both are listed with their index last. Call `finish` next."""
        for name in new:
            os.makedirs(os.path.dirname(self._target(name)), exist_ok=True)
        self._inherit_permissions(old, new)
        if len({*old, *new}) == 1:
            os.replace(self._path(NEW, new[0]), self._target(new[0]))
        elif old and self._link_old(old):
            self._swap(list(dict.fromkeys([*old, *new])))
        else:
            self._move(old, new)
        self._sync(new)

    def _inherit_permissions(self, old: list[str], new: list[str]) -> None:
        """Each file gets the mode and owner of the one that it replaces. One with a new name gets the index's."""
        replaced = set(old)
        for name in new if old else ():
            path = self._path(NEW, name)
            with suppress(OSError):  # a link that leads nowhere, or a file system without modes
                status = os.stat(self._target(name if name in replaced else old[-1]))
                os.chmod(path, stat.S_IMODE(status.st_mode) & 0o777)
                if hasattr(os, "chown"):
                    os.chown(path, -1, status.st_gid)
                    os.chown(path, status.st_uid, -1)  # only root may

    def _link_old(self, old: list[str]) -> bool:
        if os.name != "posix":  # Windows cannot rename one directory link over another
            return False
        try:
            os.chmod(self._root, os.stat(self._directory).st_mode & 0o777 | 0o700)  # readers come through it
            for name in old:
                os.link(os.path.realpath(self._target(name)), self._made("old", name))
            os.symlink(NEW, self._path("next"))
            os.symlink("old", self._path("current"))
        except OSError:
            shutil.rmtree(self._path("old"), ignore_errors=True)
            return False
        return True

    def _link_text(self, name: str) -> str:
        return "../" * name.count("/") + f"{os.path.basename(self._root)}/current/{name}"

    def _swap(self, names: list[str]) -> None:
        for name in names:
            os.symlink(self._link_text(name), self._path("link"))
            os.replace(self._path("link"), self._target(name))
        self._sync(names)
        os.replace(self._path("next"), self._path("current"))
        _sync_directory(self._root)
        self._links_to_files()

    def _move(self, old: list[str], new: list[str]) -> None:
        with open(self._path(_JOURNAL), "w") as journal:
            json.dump({"old": old, NEW: {name: _identity(self._path(NEW, name)) for name in new}}, journal)
        for name in reversed(old):
            os.replace(self._target(name), self._made("aside", name))
        for name in new:
            if name == new[-1]:
                self._sync(new)
            os.replace(self._path(NEW, name), self._target(name))

    def finish(self) -> bool:
        """End a publication, however far it came. Returns whether the hidden folder may now be removed."""
        if os.path.islink(self._path("current")):
            self._links_to_files()
            return not self._is_linked_to()
        if not self._held(NEW):  # every file was moved into place, or none was written
            return True
        self._undo_moves()
        return not self._held("aside")

    def _links_to_files(self) -> None:
        """Turn the links back into the files that they now lead to."""
        held = {area: self._held(area) for area in ("old", NEW)}
        area = os.readlink(self._path("current"))
        for name in held["old"] | held[NEW] if area in held else ():
            target = self._target(name)
            if not os.path.islink(target) or os.readlink(target) != self._link_text(name):
                continue
            if name in held[area]:
                os.replace(self._path(area, name), target)
            else:
                os.unlink(target)

    def _is_linked_to(self) -> bool:
        """After a crash, someone may have renamed the links."""
        links = [entry.path for entry in os.scandir(self._directory) if entry.is_symlink()]
        return any(os.path.basename(self._root) in os.readlink(link) for link in links)

    def _undo_moves(self) -> None:
        try:
            with open(self._path(_JOURNAL)) as journal:
                moves = json.load(journal)
            old, new = list(map(str, moves["old"])), dict(moves[NEW])
        except (FileNotFoundError, ValueError, TypeError, KeyError):  # nothing had been moved yet
            return
        for name, identity in new.items():
            inside = not os.path.isabs(name) and ".." not in name.split("/")
            if inside and not link_on_the_way(self._directory, name):
                with suppress(FileNotFoundError):
                    if _identity(self._target(name)) == identity:
                        os.unlink(self._target(name))
        aside = self._held("aside")
        # Another program may have saved there since. Its files must not be mixed with these.
        if not any(os.path.lexists(self._target(name)) for name in aside):
            for name in filter(aside.__contains__, old):
                os.replace(self._path("aside", name), self._target(name))

    def _sync(self, names: list[str]) -> None:
        for directory in {os.path.dirname(self._target(name)) for name in names}:
            _sync_directory(directory)


def _identity(path: str) -> list[int]:
    status = os.lstat(path)
    return [status.st_ino, status.st_size, status.st_mtime_ns]


def _sync_directory(path: str) -> None:
    with suppress(OSError):  # Windows and some network file systems cannot
        handle = os.open(path, os.O_RDONLY)
        try:
            os.fsync(handle)
        finally:
            os.close(handle)
