"""Other inputs for a graph than those that it was drawn with: extreme values, and positions that are out of range."""

import numpy as np

_FLOATS = {
    "nan": [np.nan],
    "infinite": [np.inf, -np.inf],
    "masked": [-np.inf],
    "zeros": [0.0, -0.0],
    "tails": [-100, -30, -20, -9, -4, 4, 9, 20, 30, 100],
}
_SCALES = {
    "huge": {2: 1e3, 4: 1e25, 8: 1e200},
    "tiny": {2: 1e-2, 4: 1e-12, 8: 1e-60},
    "small": {2: 0.1, 4: 1e-3, 8: 1e-3},
}
KINDS = [*_FLOATS, *_SCALES, "halves", "negative", "beyond"]


def _sprinkled(random, array, choices, share=0.4):
    chosen = np.array(choices, array.dtype)[random.randint(0, len(choices), array.shape)]
    return np.where(random.uniform(size=array.shape) < share, chosen, array)


def _floats(random, array, kind):
    if kind in _SCALES:
        return array * _SCALES[kind][array.itemsize]
    if kind == "halves":
        return np.round(array * 2) / 2
    share = {"nan": 0.2, "masked": 0.8, "tails": 1}.get(kind, 0.4)
    return _sprinkled(random, array, _FLOATS[kind], share) if kind in _FLOATS else array


def _integers(random, array, kind):
    limits = np.iinfo(array.dtype)
    if kind == "huge":
        return _sprinkled(random, array, [limits.min, limits.min + 1, limits.max - 1, limits.max], 0.7)
    if kind == "tails":  # beyond the integers that a float of the same size holds
        return array + array.dtype.type(limits.max // 64 + 2)
    return _sprinkled(random, array, [0]) if kind == "zeros" else array


def _positions(random, array, kind):
    """One of them is moved out of range."""
    array = array.copy()
    if array.size and kind in ("negative", "beyond"):
        stray = array.max() + 6 if kind == "beyond" else np.array(-random.randint(1, 3))
        array.flat[random.randint(array.size)] = stray
    return array


def varied(random, feeds, values, kind):
    """`values` names the integer inputs that are plain numbers, and not positions or sizes."""

    def one(name, array):
        if array.dtype.kind == "f":
            return _floats(random, array, kind)
        if array.dtype.kind in "iu":
            return (_integers if name in values else _positions)(random, array, kind)
        return np.zeros_like(array) if array.dtype == bool and kind == "masked" else array

    with np.errstate(all="ignore"):
        return {name: np.asarray(one(name, array), array.dtype) for name, array in feeds.items()}
