"""Finding picture files, and decoding them to arrays."""

from __future__ import annotations

import glob
import os
import re
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from tfckpt import _names
from tfckpt._lazy import Array, extra, np
from tfckpt.errors import CorruptError, NotFoundError, UnsupportedError

ENDINGS = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".ppm", ".pgm", ".pbm")
_OTHER_ENDINGS = (
    *(".heic", ".heif", ".hif", ".avif", ".jxl", ".jp2", ".j2k", ".svg", ".psd", ".ico", ".tga", ".pcx", ".exr"),
    *(".hdr", ".dcm", ".dng", ".raw", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".raf", ".rw2"),
)
#: Pillow reads more than these, but some of those by running other programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF", "PPM")
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


def _folders(top: str) -> Iterator[str]:
    """The folder and all below it, each once. Links come last, so that a folder goes by its own name."""
    seen = {str(parent) for parent in Path(top).resolve().parents}
    plain, links = [top], list[str]()
    while plain or links:
        folder = (plain or links).pop()
        if (real := os.path.realpath(folder)) not in seen:
            seen.add(real)
            yield folder
            for name in sorted(os.listdir(folder or "."), reverse=True):
                if not name.startswith(".") and os.path.isdir(path := os.path.join(folder, name)):
                    (links if os.path.islink(path) else plain).append(path)


def _glob(pattern: str) -> list[str]:
    """Python's own `**` follows a loop of links without end."""
    deep = re.search(r"(?:^|(?<=[/\\]))\*\*(?:[/\\]|$)", pattern)
    if deep is None:
        return glob.glob(pattern)
    start, rest = pattern[: deep.start()], pattern[deep.end() :] or "*"
    folders = (folder for top in (glob.glob(start) if start else [""]) for folder in _folders(top))
    return [path for folder in folders for path in _glob(os.path.join(glob.escape(folder), rest))]


def _matching(text: str) -> tuple[list[str], list[str]]:
    """The pictures that can be read, and the others. Hidden files are neither: macOS puts `._a.jpg` beside `a.jpg`."""
    path = text if os.path.lexists(text) else os.path.expanduser(text)
    if os.path.isfile(path):
        return [path], []
    found, others = [], []
    pattern = os.path.join(glob.escape(path), "**") if os.path.isdir(path) else path
    for match in sorted(set(_glob(pattern)), key=_names.natural):
        name = os.path.basename(match).lower()
        if name.startswith(".") or os.path.isdir(match):
            continue
        if name.endswith(ENDINGS) and os.path.isfile(match):
            found.append(match)
        elif name.endswith((*ENDINGS, *_OTHER_ENDINGS)):
            others.append(match)
    return found, others


def find_pictures(texts: Iterable[str]) -> list[str]:
    """Each text is a file, a glob, or a folder, whose subfolders count too."""
    files = []
    for text in texts:
        found, others = _matching(text)
        if others:
            # One of each kind comes first, so that the notice shows every kind.
            samples = {os.path.splitext(path)[1].lower(): path for path in reversed(others)}
            listed = _names.quoted(dict.fromkeys([*sorted(samples.values()), *others]))
            cause = f"{listed}, which tfckpt cannot read; save such pictures as JPEG or PNG"
            if not found:
                raise UnsupportedError(f"holds only {cause}", file=text)
            warnings.warn(f"left out {cause}", stacklevel=2)
        if not found:
            if os.path.isdir(text):
                raise NotFoundError(f"holds no picture; their names must end in {', '.join(ENDINGS)}", file=text)
            raise NotFoundError("is not a picture, a folder of pictures or a glob that matches any", file=text)
        files += found
    return files


def _eight_bits(picture: Any, kind: str, pillow: Any, path: str) -> Any:
    """Pillow's own conversion would clip the values of a deeper picture. It holds a 16-bit PGM or PNG in 32 bits."""
    if picture.mode.startswith("I;16") or (picture.mode == "I" and kind in ("PPM", "PNG")):
        return pillow.fromarray(np.rint(np.asarray(picture) / 257).astype(np.uint8))
    if picture.mode in ("I", "F"):
        raise UnsupportedError("has 32-bit pixels, whose range is unknown; feed its values as a .npy file", file=path)
    return picture


def _on_white(picture: Any, pillow: Any) -> Any:
    """A transparent pixel may hide any colour."""
    return pillow.alpha_composite(pillow.new("RGBA", picture.size, "white"), picture.convert("RGBA"))


def read_picture(path: str, height: int | None, width: int | None, channels: int, crops: bool = False) -> Array:
    """uint8 pixels of shape [height, width, channels], upright, and stretched or cropped to fit. None keeps a size."""
    pillow, operations = extra("PIL.Image", "onnx", "reading a picture"), extra("PIL.ImageOps", "onnx", "a picture")
    try:
        with warnings.catch_warnings(action="error", category=pillow.DecompressionBombWarning):
            with pillow.open(path, formats=_FORMATS) as stored:
                picture = _eight_bits(operations.exif_transpose(stored), stored.format, pillow, path)
            if channels < 4 and picture.has_transparency_data:
                picture = _on_white(picture, pillow)
            size = (width or picture.width, height or picture.height)
            picture, smooth = picture.convert(_MODES[channels]), pillow.Resampling.BILINEAR
            picture = operations.fit(picture, size, smooth) if crops else picture.resize(size, smooth)
    except (pillow.DecompressionBombError, pillow.DecompressionBombWarning):
        raise UnsupportedError(f"has more than {pillow.MAX_IMAGE_PIXELS:,} pixels; shrink it", file=path) from None
    except pillow.UnidentifiedImageError:
        raise UnsupportedError(f"is not a picture in one of the formats {', '.join(_FORMATS)}", file=path) from None
    except (OSError, SyntaxError, ValueError) as error:
        if getattr(error, "errno", None):
            raise
        raise CorruptError(f"is a damaged picture ({error}); copy it again", file=path) from None
    return np.asarray(picture).reshape(size[1], size[0], channels)
