"""What a save may not touch, and whether it has room."""

from __future__ import annotations

import errno
import os
import shutil
from collections.abc import Iterable, Sequence

from tfckpt._storage.io.atomic_replace import link_on_the_way
from tfckpt._storage.io.base import File
from tfckpt.errors import Error, ExistsError


class NoSpaceError(Error, OSError):
    """The output would not fit. It is an OSError with ENOSPC, as a full disk is."""

    errno = errno.ENOSPC


def exists(file: File) -> bool:
    """A link that leads nowhere and a device count too."""
    return file.is_file() or file.is_dir() if file.remote else os.path.lexists(file.path)


def _identity(file: File) -> object:
    file = file.container
    if file.remote:
        return file.path
    try:
        status = os.stat(file.path)
    except OSError:
        return file.path
    return status.st_dev, status.st_ino


def any_is_input(files: Iterable[File], inputs: Iterable[File]) -> bool:
    identities = set(map(_identity, files))
    return bool(identities) and not identities.isdisjoint(map(_identity, inputs))


def refuse_overwrite(existing: Iterable[File], overwrite: bool, inputs: Iterable[File]) -> None:
    existing = list(existing)
    protected = {_identity(file) for file in inputs} if existing else set()
    for file in existing:
        if _identity(file) in protected:
            raise ExistsError("is an input, and inputs are never changed; write to another path", file=file)
        if file.is_dir():
            raise ExistsError("is a directory; name a file inside it", file=file)
        if not file.remote and not file.is_file() and os.path.exists(file.path):
            raise ExistsError("is a device or a pipe; write to an ordinary file", file=file)
    if existing and not overwrite:
        raise ExistsError("exists; pass --force (overwrite=True) to replace it", file=existing[-1])


def refuse_strangers(directory: File, names: Iterable[str], output: str) -> None:
    """Refuse if any of these files exists, when the caller knows that none is part of an earlier `output`."""
    for file in filter(exists, map(directory.child, names)):
        cause = f"is in the way, and is not part of an earlier {output}, so --force does not replace it"
        raise ExistsError(f"{cause}; write to another path", file=file)


def refuse_links(directory: File, names: Iterable[str]) -> None:
    """A folder inside the output that is a link would take a save outside it."""
    for name in () if directory.remote else names:
        if link := link_on_the_way(directory.path, name):
            raise ExistsError(
                "is a link, and tfckpt does not write through links; remove the link, or write elsewhere", file=link
            )


def files_below(directory: File, names: Sequence[str]) -> list[str]:
    """These files, and the files in these folders, where they exist in an output that is to be replaced."""
    found, pending = list[str](), list(reversed(names))
    while pending:
        file = directory.child(name := pending.pop())
        if file.is_dir():
            refuse_links(directory, [f"{name}/"])
            pending += [f"{name}/{inner}" for inner in reversed(file.names())]
        elif exists(file):
            found.append(name)
    return found


def refuse_no_space(folder: str, size: int) -> None:
    while not os.path.isdir(folder) and os.path.dirname(folder) != folder:
        folder = os.path.dirname(folder)
    total, used, free = shutil.disk_usage(folder)
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    available = total - used if is_root else free  # root may use the reserved blocks
    if total and size > available:  # some mounts of object stores report no size at all
        cause = f"has {free:,} bytes of free space, and the output needs {size:,}; check its sizes, or write elsewhere"
        raise NoSpaceError(cause, file=folder)
