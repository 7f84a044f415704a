"""Calls of TensorFlow and of `keras.ops`. They go to the table of op layers."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import Any

from tfckpt._graph.graph import Value, rank_of
from tfckpt._lazy import np
from tfckpt._readers.keras.builder import LayerBuilder, NotTranslatedError, values_in
from tfckpt._readers.keras.functions.signatures import Declaration, signatures
from tfckpt._readers.keras.functions.values import plain
from tfckpt._readers.keras.layers.operations import apply_function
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


def tf(build: LayerBuilder, saved_name: str, /, *args: Any) -> Any:
    """Call a function of TensorFlow as an op layer would."""
    return apply_function(with_rules_of(build, keras_3=False), saved_name, args, {})


def keras_operation(build: LayerBuilder, kind: str, /, *args: Any) -> Any:
    return apply_function(with_rules_of(build, keras_3=True), kind, args, {})


def call_library(build: LayerBuilder, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """`name` begins with `keras.ops`, `tf1`, `tf2`, or `tf` for whichever TensorFlow the model ran on."""
    root, _, rest = name.partition(".")
    if root != "tf":
        return _call(build, name, args, kwargs, as_written(name))
    if build.release.major == 1:
        rest, args = _as_in_tensorflow_1(rest, args)
    names = [f"tf{major}.{rest}" for major in sorted(tensorflows(build.release))]
    # Code that names what only TensorFlow 1 has was written with `import tensorflow.compat.v1 as tf`.
    names = [own for own in names if own in signatures()] or [f"tf1.{rest}"]
    if len(names) > 1:  # the model ran, so it did not run on a TensorFlow that rejects these arguments
        names = [own for own in names if _misfit(signatures()[own], args, kwargs) is None] or names
    first, *others = (_call(build, own, args, kwargs, name) for own in names)
    if others and not all(map(_same_ops, values_in(first), values_in(others))):
        raise NotTranslatedError(
            f"calls {name}, which differs between TensorFlow 1 and 2, and the file may be from either; it needs "
            f"tf.compat.v1.{rest} or tf.compat.v2.{rest} in that place"
        )
    return first


def _same_ops(one: Value, other: Value) -> bool:
    if one is other:
        return True
    ours, theirs = one.node, other.node
    # The two ways to select differ only where the condition has fewer axes than the result.
    is_select = {ours.op, theirs.op} == {"Select", "SelectV2"} and rank_of(ours.inputs[0]) == rank_of(one)
    if (ours.op != theirs.op and not is_select) or len(ours.inputs) != len(theirs.inputs):
        return False
    if (one.number, one.dtype) != (other.number, other.dtype):
        return False
    if ours.op == "Const":
        return bool(np.array_equal(one.constant(), other.constant()))  # type: ignore[arg-type]
    return ours.attrs == theirs.attrs and all(map(_same_ops, ours.inputs, theirs.inputs))


def _as_in_tensorflow_1(name: str, args: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    """Before 1.0, the axis was the first argument."""
    if name in ("concat", "split") and len(args) > 1 and isinstance(args[0], int):
        args = args[::-1]
    return _FIRST_NAMES.get(name, name), args


def _call(build: LayerBuilder, name: str, args: Sequence[Any], kwargs: Mapping[str, Any], shown: str) -> Any:
    signature = signatures().get(name)
    if signature is None:
        raise NotTranslatedError(f"calls {shown}, which tfckpt does not translate")
    if misfit := _misfit(signature, args, kwargs):
        raise NotTranslatedError(f"calls {shown} with {misfit}")
    given = {**dict(zip(signature.names, args, strict=False)), **kwargs}
    given = {key: plain(item, sizes_as_values=key in _SIZES) for key, item in given.items()}
    # An op layer saves its first argument without a name, so the table may know that by another.
    unnamed = [given.pop(key) for key in signature.names[:1] if key in given] + plain(args[len(signature.names) :])
    build = with_rules_of(build, keras_3=name.startswith("keras"))
    return apply_function(build, signature.saved_name, unnamed, given, usual=signature.defaults, shown=shown)


def _misfit(signature: Declaration, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str | None:
    if "*" in signature.parameters:
        return None
    if len(args) > len(signature.names):
        return "more arguments than it takes"
    wrong = [name for name in kwargs if name not in signature.names[len(args) :]]
    return f"the argument {wrong[0]}, which tfckpt does not know" if wrong else None


def as_written(name: str) -> str:
    root, dot, rest = name.partition(".")
    return {"tf1": "tf.compat.v1", "tf2": "tf"}.get(root, root) + dot + rest
