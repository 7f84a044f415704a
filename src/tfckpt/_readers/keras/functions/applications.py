"""The `preprocess_input` functions of `keras.applications`."""

from __future__ import annotations

from functools import partial
from typing import Any

from tfckpt._graph.graph import Value
from tfckpt._lazy import np
from tfckpt._readers.keras.builder import LayerBuilder, known_rank
from tfckpt._readers.keras.functions.backend import image_data_format
from tfckpt._readers.keras.functions.table import stands_for

_MODULES = {
    "caffe": "imagenet_utils resnet resnet50 vgg16 vgg19",
    "tf": "inception_resnet_v2 inception_v3 mobilenet mobilenet_v2 mobilenetv2 nasnet resnet_v2 xception",
    "torch": "densenet",
    # These networks scale their input themselves.
    "none": "convnext efficientnet efficientnet_v2 mobilenet_v3 regnet resnet_rs",
}
#: The way of each module's function.
MODES = {module: mode for mode, modules in _MODULES.items() for module in modules.split()}


def _prepare(usual: str, build: LayerBuilder, x: Value, data_format: str | None = None, mode: str | None = None) -> Any:
    mode = mode or usual
    if mode == "none":
        return x
    x = x if x.kind == "float" else build.cast(x)
    if mode == "tf":
        return build.op("Sub", build.op("RealDiv", x, 127.5), 1.0)
    is_first = (data_format or image_data_format(build)) == "channels_first"
    axis, shape = (known_rank(x) - 3, (3, 1, 1)) if is_first else (-1, (3,))
    if mode == "caffe":
        return build.op("Sub", build.op("ReverseV2", x, [axis]), np.reshape([103.939, 116.779, 123.68], shape))
    if mode != "torch":
        raise ValueError(f"{mode!r} is no mode of preprocess_input")
    centred = build.op("Sub", build.op("RealDiv", x, 255.0), np.reshape([0.485, 0.456, 0.406], shape))
    return build.op("RealDiv", centred, np.reshape([0.229, 0.224, 0.225], shape))


for _module, _mode in MODES.items():
    stands_for(f"keras.applications.{_module}", "preprocess_input")(partial(_prepare, _mode))
