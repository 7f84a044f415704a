"""Small files that TensorFlow 1.15 wrote, kept for checkouts that do not have it.

tests/tf1_files has one archive for each call of an oracle function that only builds a model and saves it. Without
TensorFlow 1.15, such a call unpacks its archive. Any other call needs 1.15 as the judge, and skips the test.

To write the archives again, delete them and run the tests with TFCKPT_KEEP_TF1=1.
"""

import ast
import hashlib
import io
import os
import tarfile
from functools import cache
from pathlib import Path

import numpy as np

from oracle import channel
from support import ROOT, missing

KEPT = ROOT / "tests" / "tf1_files"
LARGEST_ARCHIVE = 30_000
#: These modules build hundreds of models, for tests that need 1.15 as the judge anyway.
NOT_KEPT = ("zoo", "architectures", "clusters", "keras_edits")
#: Stands for the call's folder, in what the call returned and in a state file.
FOLDER = "{folder}"
RETURNED = "returned.txt"
ARRAY = "{array}"
ABSENT = "TensorFlow 1.15 is not installed; see docs/development.md"


class KeptFiles:
    """Stands in for the oracle. Given the real one as `writer`, it makes the archives that are missing."""

    python = None

    def __init__(self, writer=None):
        self.writer = writer

    def __call__(self, function, *args, **kwargs):
        paths = [Path(argument) for argument in args if str(argument).startswith(os.sep)]
        if function.partition(".")[0] in NOT_KEPT or len(paths) != 1 or not _is_unused(paths[0]):
            missing(ABSENT)
        folder = paths[0] if paths[0].is_dir() else paths[0].parent
        archive = KEPT / _archive_name(function, _literal([args, kwargs], folder))
        if archive.exists():
            return _unpack(archive, folder)
        if self.writer is None:
            missing(ABSENT)
        before = _files(folder)
        returned = self.writer(function, *args, **kwargs)
        written = {name: content for name, content in _files(folder).items() if before.get(name) != content}
        _pack(archive, folder, {**written, RETURNED: repr(_literal(returned, folder)).encode()})
        return returned


def _is_unused(path):
    """Whether the call can only write here, so that it is not judging something that tfckpt wrote."""
    return not any(path.iterdir()) if path.is_dir() else not any(path.parent.glob(f"{path.name}*"))


def _files(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def _archive_name(function, arguments):
    """It changes with the arguments and with the code, so an outdated archive is never used."""
    module, name = function.split(".")
    definitions = _definitions(module)
    used = [name, *(argument for argument in arguments[0] if isinstance(argument, str) and argument in definitions)]
    for definition in used:
        used += [other for other in definitions[definition][1] if other in definitions and other not in used]
    text = repr([arguments, [definitions[definition][0] for definition in used]])
    return f"{function}-{hashlib.sha256(text.encode()).hexdigest()[:10]}.tar.xz"


@cache
def _definitions(module):
    """The source of each function, class and constant of an oracle module, and the names that it mentions."""
    source = (ROOT / "tests" / "oracle" / f"{module}.py").read_text()
    lines, found = source.splitlines(), {}
    for node in ast.parse(source).body:
        target = node.targets[0] if isinstance(node, ast.Assign) else node
        if name := getattr(target, "name", None) or getattr(target, "id", None):
            mentioned = sorted({item.id for item in ast.walk(node) if isinstance(item, ast.Name)})
            found[name] = lines[node.lineno - 1 : node.end_lineno], mentioned
    return found


def _pack(archive, folder, files):
    """A model is not kept if it is large, or has the folder's path in its graph."""
    packed, path = io.BytesIO(), os.fsencode(folder)
    if sum(map(len, files.values())) > 100 * LARGEST_ARCHIVE:
        return
    with tarfile.open(fileobj=packed, mode="w:xz") as tar:
        for name, content in sorted(files.items()):
            content = content.replace(path, FOLDER.encode()) if Path(name).name == "checkpoint" else content
            if path in content:
                return
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    if packed.tell() <= LARGEST_ARCHIVE:
        KEPT.mkdir(exist_ok=True)
        archive.write_bytes(packed.getvalue())


def _unpack(archive, folder):
    with tarfile.open(archive) as tar:
        files = {member.name: tar.extractfile(member).read() for member in tar}
    returned = ast.literal_eval(files.pop(RETURNED).decode())
    for name, content in files.items():
        file = folder / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(
            content.replace(FOLDER.encode(), os.fsencode(folder)) if file.name == "checkpoint" else content
        )
    return _value(returned, folder)


def _literal(value, folder):
    """The value in a form that `ast.literal_eval` reads."""
    if isinstance(value, (np.ndarray, np.generic)):
        return ARRAY, channel.packed(value)
    if isinstance(value, dict):
        return {key: _literal(item, folder) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return type(value)(_literal(item, folder) for item in value)
    return str(value).replace(str(folder), FOLDER) if isinstance(value, (str, Path)) else value


def _value(literal, folder):
    if isinstance(literal, tuple) and literal[:1] == (ARRAY,):
        return channel.unpacked(literal[1])
    if isinstance(literal, dict):
        return {key: _value(item, folder) for key, item in literal.items()}
    if isinstance(literal, (list, tuple)):
        return type(literal)(_value(item, folder) for item in literal)
    return literal.replace(FOLDER, str(folder)) if isinstance(literal, str) else literal
