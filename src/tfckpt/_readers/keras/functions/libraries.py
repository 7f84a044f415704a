"""Calls of TensorFlow and of `keras.ops`. They go to the table of op layers."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from tfckpt._readers.keras.builder import LayerBuilder, NotTranslatedError
from tfckpt._readers.keras.catalog import defaults_in
from tfckpt._readers.keras.functions.signatures import Declaration, signatures
from tfckpt._readers.keras.functions.values import plain
from tfckpt._readers.keras.layers.operations import BoundCall, bind
from tfckpt._readers.keras.releases import Release

_KERAS_2, _KERAS_3 = Release((2, 21, 0)), Release((3, 16, 0))
#: The parameters that take sizes as tensors.
_SIZES = ("shape", "newshape", "size", "begin", "dims", "limit", "multiples")
#: What TensorFlow called some functions before 1.0.
_FIRST_NAMES = {"mul": "multiply", "sub": "subtract", "neg": "negative", "pack": "stack", "unpack": "unstack"}


def tensorflows(release: Release) -> set[int]:
    """The major versions of TensorFlow that the model may have run on. Keras 2.3 was made for both."""
    if release.standalone:
        return {1, 2} if release.version >= (2, 3) else {1}
    return {major for major, _ in release.tensorflows} or {2}


def with_rules_of(build: LayerBuilder, *, keras_3: bool) -> LayerBuilder:
    """The table goes by the release to tell TensorFlow's rules from those of `keras.ops`. A function can mix them."""
    if (build.release.major == 3) == keras_3:
        return build
    other = copy.copy(build)
    other.release = _KERAS_3 if keras_3 else _KERAS_2
    return other


def tf(build: LayerBuilder, saved_name: str, /, *args: Any, **kwargs: Any) -> Any:
    """Call a function of TensorFlow as an op layer would."""
    return bind(saved_name, args, kwargs).build(with_rules_of(build, keras_3=False))


def keras_operation(build: LayerBuilder, kind: str, /, *args: Any, **kwargs: Any) -> Any:
    return bind(kind, args, kwargs).build(with_rules_of(build, keras_3=True))


def call_library(build: LayerBuilder, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """`name` begins with `keras.ops`, `tf1`, `tf2`, or `tf` for whichever TensorFlow the model ran on."""
    root, _, rest = name.partition(".")
    if root == "tf":
        return _in_its_tensorflow(build.release, rest, args, kwargs).build(with_rules_of(build, keras_3=False))
    return _bound(name, args, kwargs).build(with_rules_of(build, keras_3=root == "keras"))


def _in_its_tensorflow(release: Release, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> BoundCall:
    if release.version < (2, 0, 0):
        name, args = _as_in_tensorflow_1(name, args)
    names = [f"tf{major}.{name}" for major in sorted(tensorflows(release))]
    # Code that names what only TensorFlow 1 has was written with `import tensorflow.compat.v1 as tf`.
    names = [own for own in names if own in signatures()] or [f"tf1.{name}"]
    calls = []
    for own in names:
        with suppress(TypeError):  # the model ran, so it did not run on a TensorFlow that rejects these arguments
            calls.append(_bound(own, args, kwargs))
    if len(calls) > 1 and not calls[0].same_as(calls[1]):
        raise NotTranslatedError(
            f"calls tf.{name}, which differs between TensorFlow 1 and 2, and the file may be from either; write "
            f"tf.compat.v1.{name} or tf.compat.v2.{name} in its place"
        )
    return calls[0] if calls else _bound(names[0], args, kwargs)


def _as_in_tensorflow_1(name: str, args: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    """Before 1.0, the axis was the first argument."""
    if name in ("concat", "split") and len(args) > 1 and isinstance(args[0], int):
        args = args[::-1]
    return _FIRST_NAMES.get(name, name), args


def _bound(name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> BoundCall:
    signature = signatures().get(name)
    if signature is None:
        raise NotTranslatedError(f"calls {as_written(name)}, which tfckpt does not translate")
    given, rest = _by_name(signature, args, kwargs)
    given = {key: plain(item, sizes_as_values=key in _SIZES) for key, item in given.items()}
    usual, first = defaults_in(signature.parameters.split()), signature.parameters.partition(" ")[0]
    # An op layer saves its first argument without a name, so the table may know that by another.
    unnamed = [given.pop(first)] if first in given else []
    return bind(signature.saved_name, [*unnamed, *plain(rest)], given, usual=usual, shown=as_written(name))


def _by_name(signature: Declaration, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[dict[str, Any], Any]:
    """The arguments under the names of their parameters, and those that a `*` takes."""
    listed = [word.partition("=")[0] for word in signature.parameters.split()]
    names = [name for name in listed if not name.startswith("*")]
    given, rest = dict(zip(names, args, strict=False)), args[len(names) :]
    if rest and names == listed:
        raise TypeError(f"{signature.saved_name} is given too many arguments")
    if wrong := [name for name in kwargs if name in given or (name not in names and names == listed)]:
        raise TypeError(f"{signature.saved_name} does not take the argument {wrong[0]}")
    return {**given, **kwargs}, rest


def as_written(name: str) -> str:
    root, dot, rest = name.partition(".")
    return {"tf1": "tf.compat.v1", "tf2": "tf"}.get(root, root) + dot + rest
