"""Changes that leave JSON parseable."""

import copy
import json
import random

_VALUES = [None, True, False, -2, -1, 0, 1, 2, 3, 70, 1 << 20, 1 << 31, 1 << 70, 0.5, 1e300, "", "x", "a/b", [], {}]
_VALUES += [
    "same",
    "causal",
    "channels_first",
    "string",
    "int64",
    "bool",
    "float16",
    "1.2.2",
    "2.2.4",
    "3.0.0",
    "\ud800",
]


def _places(item):
    """Each container, with each of its keys."""
    for key in item if isinstance(item, dict) else range(len(item)) if isinstance(item, list) else ():
        if not str(key).endswith(("_initializer", "_regularizer", "_constraint")):
            yield item, key
            yield from _places(item[key])


def _change(chance, places):
    (holder, key), (other, other_key) = chance.choice(places), chance.choice(places)
    match chance.randrange(8):
        case 0:
            del holder[key]
        case 1:
            holder[key] = [holder[key]] * chance.randint(1, 3)
        case 2:
            holder[key] = copy.deepcopy(other[other_key])
        case 3:
            holder[key] = copy.deepcopy(chance.choice([own[name] for own, name in places if name == key]))
        case _:
            holder[key] = copy.deepcopy(chance.choice(_VALUES))


def mutated(content, seed):
    """The changed JSON, or None to have the bytes changed instead."""
    chance = random.Random(seed)
    try:
        root = json.loads(content)
    except (ValueError, RecursionError):
        return None
    for _ in range(chance.randint(1, 3)):
        if places := list(_places(root)):
            _change(chance, places)
    return json.dumps(root).encode()
