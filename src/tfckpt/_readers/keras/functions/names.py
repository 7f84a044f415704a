"""The modules, constants and functions that a function may name.

A file has none of the function's globals. The names that everyone gives to a library, such as `tf` and `K`, are taken
to mean that library. Any other global stops the translation.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from tfckpt._readers.keras.builder import LayerBuilder, NotTranslatedError, values_in
from tfckpt._readers.keras.functions import applications, backend, python  # noqa: F401 - they register functions
from tfckpt._readers.keras.functions.libraries import as_written, call_library
from tfckpt._readers.keras.functions.signatures import signatures
from tfckpt._readers.keras.functions.table import FUNCTIONS
from tfckpt._readers.keras.functions.values import Known, TypeName, array_of, plain
from tfckpt._readers.keras.layers import activations
from tfckpt._storage.tensors.dtypes import BY_NAME

_GLOBALS = {
    **{name: name for name in ("tf", "tensorflow", "keras", "tf_keras", "np", "numpy", "math", "keras_applications")},
    **dict.fromkeys(["K", "k", "KB", "Kb", "kb", "backend", "keras_backend", "tensorflow_backend"], "keras.backend"),
    "ktf": "tf",
    "tfk": "keras",
    **{name: f"keras.{name}" for name in ("activations", "applications")},
    # Not `efficientnet`, which is also a package that prepares pictures differently.
    **{name: f"keras.applications.{name}" for name in applications.MODES if not name.startswith("efficientnet")},
}
_TENSORFLOWS = ("tf", "tf1", "tf2")
#: The one name that each module goes by here.
_SAME = {
    "tensorflow": "tf",
    "numpy": "np",
    **{f"{root}.compat.v{major}": f"tf{major}" for root in _TENSORFLOWS for major in (1, 2)},
    **{f"{root}.keras": "keras" for root in (*_TENSORFLOWS, "tf.python", "tf.contrib", "keras.python")},
    **dict.fromkeys(["tf_keras", "keras.src", "keras.api", "keras._v2", "keras.legacy", "keras._legacy"], "keras"),
    "keras.keras": "keras",
    "keras_applications": "keras.applications",
    "keras.backend.tf": "tf",
    "keras.backend.tensorflow_backend": "keras.backend",
    "keras.activations.activations": "keras.activations",
    **{f"keras.ops.{part}": "keras.ops" for part in ("numpy", "nn", "math", "core")},
    # After `import tensorflow.keras as K`.
    **{f"keras.backend.{part}": f"keras.{part}" for part in ("activations", "applications", "backend", "ops")},
}
_TYPE_NAMES = {**{name: name for name in BY_NAME}, "double": "float64", "half": "float16", "bool_": "bool"}
_RESIZE_METHODS = ("BILINEAR", "BICUBIC", "AREA", "LANCZOS3", "LANCZOS5", "GAUSSIAN", "MITCHELLCUBIC")
_CONSTANTS: dict[str, Any] = {
    **{f"{root}.{name}": getattr(math, name) for root in ("np", "math") for name in ("pi", "e", "inf", "nan")},
    "np.newaxis": None,
    "tf.newaxis": None,
    **{f"{root}.{name}": TypeName(own) for root in ("tf", "tf.dtypes", "np") for name, own in _TYPE_NAMES.items()},
    **{f"tf.image.ResizeMethod.{name}": name.lower() for name in _RESIZE_METHODS},
    "tf.image.ResizeMethod.NEAREST_NEIGHBOR": "nearest",
}


def global_module(build: LayerBuilder, name: str) -> Any:
    """For a global that a dot follows. Without one, `K` is more likely a number."""
    if name in _GLOBALS or (name == "ops" and build.release.major == 3):
        return imported(_GLOBALS.get(name, "keras.ops"))
    return global_name(name)


def global_name(name: str) -> Any:
    if name == "map" or f"builtins.{name}" in FUNCTIONS:  # only the tracer can call the function that `map` takes
        return Known(f"builtins.{name}")
    raise NotTranslatedError(f"uses the global `{name}`, whose value is not in the file")


def imported(dotted: str) -> Any:
    """Nothing is imported. A module that tfckpt does not know stops only the function that calls into it."""
    first, *rest = dotted.split(".")
    found = Known(_SAME.get(first, first))
    for name in rest:
        if not isinstance(found, Known):
            raise NotTranslatedError(f"imports {dotted}, which tfckpt does not know")
        found = member(found, name)
    return found


def member(module: Known, name: str) -> Any:
    dotted = f"{module.name}.{name}"
    root, _, rest = dotted.partition(".")
    constant = f"tf.{rest}" if root in _TENSORFLOWS else dotted
    return _CONSTANTS[constant] if constant in _CONSTANTS else Known(_SAME.get(dotted, dotted))


def is_function(dotted: str) -> bool:
    """Whether a public name is that of a function in a library's own tables."""
    module, _, name = dotted.rpartition(".")
    is_activation = name in activations.FUNCTIONS or name in activations.ALIASES
    return dotted.startswith("tf.") or dotted in FUNCTIONS or (module == "keras.activations" and is_activation)


def call(build: LayerBuilder, called: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """NotImplemented for what is no function of a library."""
    if isinstance(called, TypeName):
        (number,) = args
        return array_of(number, called)[()]
    if not isinstance(called, Known):
        return NotImplemented
    module, _, name = called.name.rpartition(".")
    if module != "builtins":
        args, kwargs = [_as_dtype(item) for item in args], {key: _as_dtype(item) for key, item in kwargs.items()}
    if module == "math" and values_in(list(args)):  # after `from tensorflow import math`
        return call_library(build, f"tf.math.{name}", args, kwargs)
    if called.name in FUNCTIONS:
        return FUNCTIONS[called.name](build, *args, **kwargs)
    if module == "keras.activations" and (own := activations.function_name(name, build.release)):
        return _activate(build, own, plain(args), plain(dict(kwargs)))
    if module == "keras.backend" and build.release.major == 3 and _is_only_an_operation(name):
        return call(build, Known(f"keras.ops.{name}"), args, kwargs)  # after `import keras.ops as K`
    if called.name.startswith(("keras.ops.", "tf.", "tf1.", "tf2.")):
        return call_library(build, called.name, args, kwargs)
    raise NotTranslatedError(f"calls {as_written(called.name)}, which tfckpt does not translate")


def _is_only_an_operation(name: str) -> bool:
    dotted = f"keras.ops.{name}"
    return name not in backend.UNTRANSLATED and (dotted in FUNCTIONS or dotted in signatures())


def _as_dtype(item: Any) -> Any:
    """TensorFlow takes Python's own types, and some other names, for dtypes."""
    if isinstance(item, Known):
        return {"builtins.float": "float32", "builtins.int": "int64", "builtins.bool": "bool"}.get(item.name, item)
    return {"float": "float32", "double": "float64"}.get(item, item) if type(item) is str else item


def _activate(build: LayerBuilder, name: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
    if name == "relu" and "alpha" in kwargs:  # Keras 2's name for it
        kwargs["negative_slope"] = kwargs.pop("alpha")
    return activations.FUNCTIONS[name](build, *args, **kwargs)
