"""Builds a network of keras.applications and its head, and prints the config. It runs as a process of its own.

That keeps Keras's counters, settings and start-up noise from the caller. It imports nothing from tfckpt.
"""

from __future__ import annotations

import contextlib
import importlib
import json
import os
import sys
from importlib.metadata import version
from typing import Any


def _flattening(keras: Any, x: Any, width: int | None = None) -> Any:
    """After a Flatten of a free size, Keras does not know the width for the next Dense."""
    if width is not None and None in tuple(x.shape)[1:]:
        return keras.layers.Reshape((width,), name="flatten")
    return keras.layers.Flatten(name="flatten")


def build(keras: Any, name: str, options: dict[str, Any], head: list[tuple[str, dict[str, Any]]]) -> str:
    options = {**options, "input_shape": tuple(options["input_shape"])}
    base = getattr(keras.applications, name)(weights=None, include_top=False, **options)
    x, taken = base.output, {layer.name for layer in base.layers}
    if name.startswith("ConvNeXt"):  # it ends in a norm, which the head has in its right place
        x, taken = base.layers[-1].input, taken - {base.layers[-1].name}
    for kind, arguments in head:
        while arguments.get("name") in taken:
            arguments["name"] += "_head"
        layer = _flattening(keras, x, **arguments) if kind == "Flatten" else getattr(keras.layers, kind)(**arguments)
        taken.add(layer.name)
        x = layer(x)
    return str(keras.Model(base.input, x, name=base.name).to_json())


def main() -> None:
    request = json.load(sys.stdin)
    if os.environ["KERAS_BACKEND"] == "jax" and request["package"] == "keras" and version("keras") >= "3":
        sys.modules["tensorflow"] = None  # type: ignore[assignment]  # or Keras imports it, which doubles the time
    with contextlib.redirect_stdout(sys.stderr):
        keras = importlib.import_module(request["package"])
        # Keras 3 can leave the weights without values.
        is_keras_3 = hasattr(keras, "StatelessScope")
        with keras.StatelessScope(initialize_variables=False) if is_keras_3 else contextlib.nullcontext():
            config = build(keras, request["name"], request["options"], request["head"])
    print(json.dumps([config, keras.__version__]))


if __name__ == "__main__":
    main()
