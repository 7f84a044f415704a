"""Passing values between the tests and an oracle, whose NumPy is too old to share pickled arrays."""

import pickle

import numpy as np


def packed(value):
    """An array or a NumPy scalar as plain Python values."""
    array = np.asarray(value)
    content = list(array.flat) if array.dtype == object else array.tobytes()
    name = array.dtype.str if array.dtype.kind in "SU" else array.dtype.name
    return name, array.shape, content, isinstance(value, np.generic)


def unpacked(saved):
    name, shape, content, scalar = saved
    if name == "object":
        array = np.empty(len(content), object)
        array[:] = content
    else:
        array = np.frombuffer(content, _dtype(name)).copy()
    return array.reshape(shape)[()] if scalar else array.reshape(shape)


class _Pickler(pickle.Pickler):
    def persistent_id(self, value):
        return packed(value) if isinstance(value, (np.ndarray, np.generic)) else None


class _Unpickler(pickle.Unpickler):
    def persistent_load(self, saved):
        return unpacked(saved)


def _dtype(name):
    try:
        return np.dtype(name)
    except TypeError:
        import ml_dtypes

        return np.dtype(getattr(ml_dtypes, name))


def send(stream, value):
    _Pickler(stream, protocol=4).dump(value)
    stream.flush()


def receive(stream):
    return _Unpickler(stream).load()
