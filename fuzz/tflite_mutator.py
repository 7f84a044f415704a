"""Changes one field of a TFLite model and writes a sound flatbuffer again, so that the fuzzer gets past the parser."""

import random

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

_NUMBERS = (0, 1, 2, 3, 4, 5, 9, 17, 64, 127, -1, -2, 1 << 20, (1 << 31) - 1, -(1 << 31))
_REALS = (0.0, 1.0, -1.0, 1e-40, 3e38, float("inf"), float("nan"))


def _places(item):
    """Each field and each element of a list, as its holder and its key."""
    is_list = isinstance(item, list)
    holder = item if is_list else vars(item)
    for key in range(len(item)) if is_list else holder:
        if isinstance(holder[key], np.ndarray) and key not in ("data", "customOptions"):
            holder[key] = holder[key].tolist()
        yield holder, key
        if isinstance(holder[key], list) or hasattr(holder[key], "Pack"):
            yield from _places(holder[key])


def _changed(item, choose):
    if isinstance(item, np.ndarray) and len(item) >= 4:  # a buffer, which may hold a shape or an axis
        words = item[: len(item) // 4 * 4].copy().view(np.int32)
        words[choose.randrange(min(len(words), 8))] = choose.choice(_NUMBERS)
        return words.view(np.uint8)
    if isinstance(item, list) and item:
        return choose.choice([item[:-1], item[1:], item + item[-1:], item[::-1], []])
    if isinstance(item, float):
        return choose.choice(_REALS)
    if isinstance(item, int):
        return not item if isinstance(item, bool) else choose.choice([*_NUMBERS, item + 1, choose.randrange(162)])
    return choose.choice([b"", b"a/b:1;", b"\xff", None]) if isinstance(item, bytes) else None


def mutated(content, seed):
    """None leaves it to the fuzzer to change the bytes."""
    choose = random.Random(seed)
    if choose.random() < 0.25 or len(content) > 20_000:
        return None
    try:
        with np.errstate(all="ignore"):
            model, builder = schema.ModelT.InitFromPackedBuf(content, 0), flatbuffers.Builder(0)
            holder, key = choose.choice(list(_places(model)))
            holder[key] = _changed(holder[key], choose)
            builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    except Exception:  # the input is no sound model, or the field cannot hold the value
        return None
    return bytes(builder.Output())
