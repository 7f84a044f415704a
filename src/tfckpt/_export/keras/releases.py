"""What the early releases of Keras 3 lack. A release is the number after "3.", and every file should load in 3.4."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from tfckpt._readers.keras.entries import Entry, dicts_in
from tfckpt._readers.keras.model import flatten

OLDEST = 4
#: The name under which every release finds a class.
EARLY_NAMES = {"GroupedQueryAttention": "GroupQueryAttention"}


class _LateOption(NamedTuple):
    release: int
    #: The value with which a release that lacks it computes the same.
    default: Any = None
    #: The classes that it is late in. If none is named, any that has it.
    kinds: str = ""


_IMAGE_LAYERS = "RandomFlip RandomBrightness RandomContrast"
_LATE_OPTIONS = {
    "antialias": [_LateOption(9, False, "Resizing")],
    "bounding_box_format": [_LateOption(6)],
    "data_format": [_LateOption(5, "channels_last", "ZeroPadding1D"), _LateOption(6, "channels_last", _IMAGE_LAYERS)],
    "epsilon": [_LateOption(6, None, "Normalize")],
    "flash_attention": [_LateOption(7)],
    "gptq_unpacked_column_size": [_LateOption(12)],
    "initial": [_LateOption(16, None, "Amax Amin")],
    "input_axes": [_LateOption(15)],
    "is_stable": [_LateOption(16, True)],
    "lora_alpha": [_LateOption(10)],
    "oov_method": [_LateOption(14, "floormod")],
    "output_axes": [_LateOption(15)],
    "quantization_config": [_LateOption(13)],
    "ragged": [_LateOption(9, False, "InputLayer")],
    "renorm": [_LateOption(14, False)],
    "salt": [_LateOption(14, None, "StringLookup IntegerLookup")],
    "shape": [_LateOption(11, None, "Full Scatter Slice")],
    "sliding_window": [_LateOption(15)],
    "use_gate": [_LateOption(14, False)],
    "value_range": [_LateOption(8, [0, 255], "RandomContrast")],
}
#: Layers, operations and activations, by the first release that has them, or that computes them as the latest does.
_LATE_CLASSES = {
    5: "SearchSorted",
    6: "AutoContrast BitwiseAnd BitwiseNot BitwiseOr BitwiseXor DotProductAttention Pipeline SaturateCast Solarization",
    7: "Celu ConvertToTensor Exp2 Glu HardShrink HardTanh MaxNumBoundingBoxes SoftShrink Squareplus STFTSpectrogram "
    "TanhShrink celu glu hard_shrink hard_tanh log_sigmoid soft_shrink squareplus tanh_shrink",
    8: "Equalization MixUp RandAugment RandomColorDegeneration RandomColorJitter RandomCrop RandomGrayscale RandomHue "
    "RandomPosterization RandomSaturation RandomSharpness RandomShear SparsePlus Threshold sparse_plus threshold",
    9: "AugMix CutMix RandomErasing RandomGaussianBlur RandomInvert RandomPerspective Rearrange RMSNorm "
    "RMSNormalization Rot90",
    10: "RandomElasticTransform SparseSigmoid sparse_sigmoid",
    11: "LayerNorm Logsumexp",
    12: "ReversibleEmbedding",
    13: " ".join(f"Adaptive{kind}Pooling{rank}D" for kind in ("Average", "Max") for rank in (1, 2, 3)),
    14: "ContrastLimitedAdaptiveHistogramEqualization DepthToSpace SpaceToDepth",
    15: "Erfc",
    16: "Mosaic Sparsemax TernaryDense sparsemax",
}
#: Other backends can use these in `tf.data`, but not within a compiled model.
_TENSORFLOW_ONLY = ("HashedCrossing", "Hashing", "IntegerLookup", "StringLookup", "TextVectorization")
_FIRST_RELEASE = {kind: release for release, kinds in _LATE_CLASSES.items() for kind in kinds.split()}


def _late(kind: str, option: str) -> _LateOption | None:
    return next((own for own in _LATE_OPTIONS.get(option, ()) if not own.kinds or kind in own.kinds.split()), None)


def without_late_defaults(kind: str, config: Mapping[str, Any]) -> dict[str, Any]:
    """The options of one of Keras's own classes, but for the late ones that change nothing."""
    return {name: item for name, item in config.items() if not (late := _late(kind, name)) or item != late.default}


def _needs_of(kind: str, config: Mapping[str, Any]) -> Iterator[tuple[int, str]]:
    """Each is a release, and what needs it."""
    if kind in _FIRST_RELEASE:
        yield _FIRST_RELEASE[kind], kind
    for name, item in config.items():
        if late := _late(kind, name):
            yield late.release, f"the option {name} of {kind}"
        if name.endswith("activation") and isinstance(item, str) and item in _FIRST_RELEASE:
            yield _FIRST_RELEASE[item], f"the activation {item}"
        if name.endswith("activation") and Entry.of(item):
            yield 9, f"a layer as the {name} of {kind}"
    if kind.endswith("Transpose") and 0 in flatten(config.get("output_padding")):
        yield 12, f"an output_padding of 0 in {kind}"
    if kind == "MultiHeadAttention" and config.get("output_shape"):
        yield 7, f"the option output_shape of {kind}"


def _needs_of_call(kind: str, keywords: Mapping[str, Any]) -> Iterator[tuple[int, str]]:
    if keywords.get("training") is True:
        yield 16, "a call with training=True, which earlier releases switch off in `predict`"
    if kind in ("Attention", "AdditiveAttention") and keywords.get("return_attention_scores"):
        yield 8, f"the scores of {kind}"


def backend_note(config: Mapping[str, Any]) -> str | None:
    kinds = sorted({entry.kind for entry in _keras_entries(config)}.intersection(_TENSORFLOW_ONLY))
    return f"The model runs only on the TensorFlow backend, because of {', '.join(kinds)}." if kinds else None


def _keras_entries(config: Mapping[str, Any]) -> Iterator[Entry]:
    return (entry for entry in map(Entry.of, dicts_in(config)) if entry and entry.module.startswith("keras"))


def release_note(config: Mapping[str, Any]) -> str | None:
    """What to tell the user, if the model with this JSON needs a release after the oldest."""
    needs: list[tuple[int, str]] = []
    for entry in _keras_entries(config):
        needs += _needs_of(entry.kind, entry.config)
        for call in (call for call in entry.calls if isinstance(call, dict)):  # Keras 2's form has no keywords here
            needs += _needs_of_call(entry.kind, call["kwargs"])
    release, cause = max(needs, default=(OLDEST, ""))
    return f"The file needs Keras 3.{release} or later, for {cause}." if release > OLDEST else None
