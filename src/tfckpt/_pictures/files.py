"""Finding picture files, and decoding them to arrays."""

from __future__ import annotations

import glob
import os
import warnings
from collections.abc import Iterable
from typing import Any

from tfckpt import _names
from tfckpt._lazy import Array, extra, np
from tfckpt.errors import CorruptError, NotFoundError, UnsupportedError

ENDINGS = (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".ppm", ".pgm")
#: Pillow reads more than these, but some of those by running other programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF", "PPM")
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


def _is_picture(path: str) -> bool:
    """Hidden files are left out, because macOS puts a `._cat.jpg` beside each `cat.jpg`."""
    return path.lower().endswith(ENDINGS) and not os.path.basename(path).startswith(".") and os.path.isfile(path)


def _matching(text: str) -> list[str]:
    path = text if os.path.lexists(text) else os.path.expanduser(text)
    if os.path.isfile(path):
        return [path]
    pattern = os.path.join(glob.escape(path), "**") if os.path.isdir(path) else path
    return sorted(filter(_is_picture, glob.glob(pattern, recursive=True)), key=_names.natural)


def find_pictures(texts: Iterable[str]) -> list[str]:
    """Each text is a file, a glob, or a folder, whose subfolders count too."""
    files = []
    for text in texts:
        if not (found := _matching(text)):
            if os.path.isdir(text):
                raise NotFoundError(f"holds no picture; their names must end in {', '.join(ENDINGS)}", file=text)
            raise NotFoundError("is not a picture, a folder of pictures or a glob that matches any", file=text)
        files += found
    return files


def _eight_bits(picture: Any, pillow: Any, path: str) -> Any:
    """Pillow's own conversion would clip the values of a deeper picture."""
    if picture.mode.startswith("I;16"):
        return pillow.fromarray(np.rint(np.asarray(picture) / 257).astype(np.uint8))
    if picture.mode in ("I", "F"):
        raise UnsupportedError("has 32-bit pixels, whose range is unknown; feed its values as a .npy file", file=path)
    return picture


def _on_white(picture: Any, pillow: Any) -> Any:
    """A transparent pixel may hide any colour."""
    return pillow.alpha_composite(pillow.new("RGBA", picture.size, "white"), picture.convert("RGBA"))


def read_picture(path: str, height: int | None, width: int | None, channels: int) -> Array:
    """uint8 pixels of shape [height, width, channels], upright and stretched to fit. None keeps the picture's size."""
    pillow, operations = extra("PIL.Image", "onnx", "reading a picture"), extra("PIL.ImageOps", "onnx", "a picture")
    try:
        with warnings.catch_warnings(action="error", category=pillow.DecompressionBombWarning):
            with pillow.open(path, formats=_FORMATS) as stored:
                picture = _eight_bits(operations.exif_transpose(stored), pillow, path)
            if channels < 4 and picture.has_transparency_data:
                picture = _on_white(picture, pillow)
            size = (width or picture.width, height or picture.height)
            picture = picture.convert(_MODES[channels]).resize(size, pillow.Resampling.BILINEAR)
    except (pillow.DecompressionBombError, pillow.DecompressionBombWarning):
        raise UnsupportedError(f"has more than {pillow.MAX_IMAGE_PIXELS:,} pixels; shrink it", file=path) from None
    except pillow.UnidentifiedImageError:
        raise UnsupportedError(f"is not a picture in one of the formats {', '.join(_FORMATS)}", file=path) from None
    except (OSError, SyntaxError, ValueError) as error:
        if getattr(error, "errno", None):
            raise
        raise CorruptError(f"is a damaged picture ({error}); copy it again", file=path) from None
    return np.asarray(picture).reshape(size[1], size[0], channels)
