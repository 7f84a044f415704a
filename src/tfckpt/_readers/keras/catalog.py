"""Keras's own layers: their options, and their weights in the order that they are saved.

Many models define an `Attention` or a `LayerNormalization` of their own, and an .h5 file does not say whose class
it names. So a layer counts as Keras's only if its options are those of Keras's class.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tfckpt._readers.keras.model import KerasLayer, family
from tfckpt._readers.keras.releases import Release

_CONVOLUTION = "kernel_size! strides padding data_format dilation_rate activation use_bias filters groups"
_CELL = "units! activation use_bias dropout recurrent_dropout implementation enable_caching_device"
_LOOP = "return_sequences return_state go_backwards stateful unroll time_major zero_output_for_mask num_constants"
_GATED = f"{_CELL} recurrent_activation use_cudnn"
_ATTENTION = "dropout use_bias sliding_window flash_attention use_gate"
_LOOKUP = "num_oov_indices! max_tokens mask_token oov_token vocabulary vocabulary_size has_input_vocabulary invert"
_LOOKUP += " output_mode pad_to_max_tokens idf_weights sparse"
_LORA = "lora_rank lora_alpha"

#: The options of each class, over all releases. Every release saves those that are marked with "!".
_OPTIONS = {
    "InputLayer": "sparse ragged optional",
    "Dense": f"units! activation use_bias {_LORA}",
    "EinsumDense": f"equation! output_shape activation bias_axes {_LORA}",
    "Embedding": f"input_dim! output_dim! mask_zero input_length {_LORA}",
    "Highway": "activation! use_bias",
    "MaxoutDense": "units! nb_feature! use_bias",
    "Activation": "activation!",
    "ActivityRegularization": "l1 l2",
    "Identity": "",
    "Masking": "mask_value!",
    "Dropout": "rate! noise_shape",
    "SpatialDropoutND": "rate! noise_shape data_format",
    "AlphaDropout": "rate! noise_shape",
    "GaussianDropout": "rate!",
    "GaussianNoise": "stddev!",
    "ReLU": "max_value! negative_slope threshold",
    "LeakyReLU": "alpha!",
    "ELU": "alpha!",
    "PReLU": "shared_axes",
    "ThresholdedReLU": "theta!",
    "Softmax": "axis! robust_masking",
    "ConvND": f"{_CONVOLUTION} {_LORA}",
    "ConvNDTranspose": f"{_CONVOLUTION} output_padding output_shape",
    "DepthwiseConvND": f"{_CONVOLUTION} depth_multiplier",
    "SeparableConvND": f"{_CONVOLUTION} depth_multiplier",
    "LocallyConnectedND": f"{_CONVOLUTION} implementation",
    "MaxPoolingND": "pool_size! strides padding data_format",
    "AveragePoolingND": "pool_size! strides padding data_format",
    "AdaptiveMaxPoolingND": "output_size! data_format!",
    "AdaptiveAveragePoolingND": "output_size! data_format!",
    "GlobalMaxPoolingND": "data_format keepdims",
    "GlobalAveragePoolingND": "data_format keepdims",
    "BatchNormalization": "axis! epsilon! momentum center scale mode synchronized fused virtual_batch_size"
    " renorm renorm_clipping renorm_momentum",
    "LayerNormalization": "axis! epsilon! center! scale! rms_scaling",
    "GroupNormalization": "groups! axis! epsilon! center scale",
    "RMSNormalization": "axis! epsilon!",
    "UnitNormalization": "axis!",
    "SpectralNormalization": "layer! power_iterations!",
    **dict.fromkeys(["Add", "Subtract", "Multiply", "Average", "Maximum", "Minimum"], ""),
    "Concatenate": "axis!",
    "Dot": "axes! normalize",
    "Flatten": "data_format",
    "Reshape": "target_shape!",
    "Permute": "dims!",
    "RepeatVector": "n!",
    "ZeroPaddingND": "padding! data_format",
    "CroppingND": "cropping! data_format",
    "UpSamplingND": "size! data_format interpolation",
    "SimpleRNNCell": _CELL,
    "GRUCell": f"{_GATED} reset_after",
    "LSTMCell": f"{_GATED} unit_forget_bias",
    "StackedRNNCells": "cells!",
    "RNN": f"cell! {_LOOP}",
    "SimpleRNN": f"{_CELL} {_LOOP}",
    "GRU": f"{_GATED} {_LOOP} reset_after separate_gates",
    "LSTM": f"{_GATED} {_LOOP} unit_forget_bias separate_gates",
    "CuDNNGRU": f"units! {_LOOP}",
    "CuDNNLSTM": f"units! {_LOOP} unit_forget_bias",
    "ConvLSTMND": f"{_CONVOLUTION} {_LOOP} recurrent_activation unit_forget_bias dropout recurrent_dropout",
    "Bidirectional": "layer! backward_layer merge_mode num_constants",
    "TimeDistributed": "layer!",
    "Attention": "use_scale! score_mode dropout causal",
    "AdditiveAttention": "use_scale! dropout causal",
    "MultiHeadAttention": f"num_heads! key_dim! value_dim! output_shape attention_axes! {_ATTENTION}"
    " query_shape key_shape value_shape softmax_robust_masking",
    "GroupedQueryAttention": f"head_dim! num_query_heads! num_key_value_heads! {_ATTENTION}",
    "Rescaling": "scale! offset",
    "Normalization": "axis! mean variance invert",
    "Resizing": "height! width! interpolation! crop_to_aspect_ratio data_format fill_mode fill_value"
    " pad_to_aspect_ratio antialias",
    "CenterCrop": "height! width! data_format",
    "RandomCrop": "height! width! data_format",
    "Discretization": "bin_boundaries! num_bins epsilon output_mode",
    "CategoryEncoding": "num_tokens! output_mode",
    "IntegerLookup": f"{_LOOKUP} vocabulary_dtype oov_method",
    "StringLookup": f"{_LOOKUP} encoding",
    "TextVectorization": "standardize! split! ngrams output_sequence_length! max_tokens output_mode pad_to_max_tokens"
    " sparse ragged vocabulary vocabulary_size idf_weights encoding",
    "Hashing": "num_bins! salt! mask_value output_mode sparse",
    "HashedCrossing": "num_bins! output_mode! sparse",
    "LayerScale": "init_values! projection_dim!",
    "StochasticDepth": "drop_path_rate!",
    "CustomScaleLayer": "scale!",
    "Pipeline": "layers!",
    "TFOpLambda": "function!",
    "SlicingOpLambda": "function!",
    "InstanceProperty": "attr_name!",
    "TensorFlowOpLayer": "node_def! constants",
}

_RANDOM_IMAGE = "factor value_range data_format"
_RANDOM_WARP = "fill_mode! interpolation fill_value data_format"
#: These change their input only in training.
AUGMENTATIONS = {
    "RandomFlip": "mode! data_format",
    "RandomRotation": f"factor! {_RANDOM_WARP}",
    "RandomZoom": f"height_factor! width_factor {_RANDOM_WARP}",
    "RandomTranslation": f"height_factor! width_factor {_RANDOM_WARP}",
    "RandomShear": f"x_factor! y_factor {_RANDOM_WARP}",
    "RandomHeight": "factor! interpolation!",
    "RandomWidth": "factor! interpolation!",
    "RandomContrast": f"factor! {_RANDOM_IMAGE}",
    "RandomBrightness": f"factor! {_RANDOM_IMAGE}",
}
_KERAS_3_AUGMENTATIONS = (
    "AugMix CutMix MixUp RandAugment RandomColorDegeneration RandomColorJitter RandomElasticTransform RandomErasing "
    "RandomGaussianBlur RandomGrayscale RandomHue RandomInvert RandomPerspective RandomPosterization "
    "RandomSaturation RandomSharpness Solarization"
)
KERAS_3_AUGMENTATIONS = frozenset(_KERAS_3_AUGMENTATIONS.split())

#: The classes that are not in keras.layers, with their module in keras.applications.
APPLICATION_LAYERS = {
    "LayerScale": "convnext",
    "StochasticDepth": "convnext",
    "CustomScaleLayer": "inception_resnet_v2",
}
#: These have a vocabulary, which is outside the config if the layer learned it from data.
LOOKUPS = ("IntegerLookup", "StringLookup", "TextVectorization")
_COMMON = frozenset({"name", "trainable", "dtype", "batch_input_shape", "seed", "dynamic", "autocast", "rng_type"})
_TRAINING_ONLY = ("_initializer", "_regularizer", "_constraint")
#: Keras up to 2.3 had no such classes, so in its files they are the author's own.
_NOT_STANDALONE = ("Attention", "Normalization", "Rescaling", "Resizing", "Identity", "Einsum", "Crop", "Random")
_STATISTICS = frozenset({"moving_mean", "moving_variance", "moving_stddev", "renorm_mean", "renorm_stddev"})
_UNTRAINED = _STATISTICS | {"mean", "variance", "count", "vector_u"}
#: The order in which Keras 1 saves each gate's own weights.
_KERAS_1_GATES = {"LSTM": "icfo", "GRU": "zrh"}


def is_built_in(kind: str, options: Mapping[str, Any], release: Release) -> bool:
    if release.major == 3 and kind in KERAS_3_AUGMENTATIONS:
        return True
    listed = _OPTIONS.get(family(kind), AUGMENTATIONS.get(kind))
    if listed is None or "ND" in kind:
        return False
    too_new = any(word in kind for word in _NOT_STANDALONE) and not kind.startswith(("BatchNorm", "Cropping"))
    if release.standalone and (too_new or kind in APPLICATION_LAYERS):
        return False
    words = listed.split()
    known = _COMMON | {word.rstrip("!") for word in words}
    foreign = [name for name, value in options.items() if value and name not in known]
    has_required = all(word[:-1] in options for word in words if word.endswith("!"))
    return has_required and all(name.endswith(_TRAINING_ONLY) for name in foreign)


def option_names(kind: str) -> frozenset[str]:
    """Those of the class itself, over all releases."""
    return frozenset(_OPTIONS.get(family(kind), AUGMENTATIONS.get(kind, "")).replace("!", "").split())


def is_trained(weight: str) -> bool:
    return weight not in _UNTRAINED


def weight_names(layer: KerasLayer) -> list[str]:
    """The names of a built-in layer's own weights."""
    options = layer.options
    bias = ["bias"] if options.get("use_bias", True) else []
    affine = [name for name, option in (("gamma", "scale"), ("beta", "center")) if options.get(option, True)]
    match family(layer.kind) if layer.built_in else None:
        case "Dense" | "ConvND" | "ConvNDTranspose" | "LocallyConnectedND" | "MaxoutDense":
            return ["kernel", *bias]
        case "EinsumDense":
            return ["kernel", "bias"] if options.get("bias_axes") else ["kernel"]
        case "Highway":
            return ["kernel", "carry_kernel", *bias, *(f"carry_{name}" for name in bias)]
        case "DepthwiseConvND":
            return ["depthwise_kernel", *bias]
        case "SeparableConvND":
            return ["depthwise_kernel", "pointwise_kernel", *bias]
        case "Embedding":
            return ["embeddings"]
        case "LayerScale":
            return ["gamma"]
        case "PReLU":
            return ["alpha"]
        case "BatchNormalization":
            renorm = ["moving_stddev", "renorm_mean", "renorm_stddev"] if options.get("renorm") else []
            return [*affine, "moving_mean", "moving_variance", *renorm]
        case "LayerNormalization" | "GroupNormalization":
            return ["gamma"] if options.get("rms_scaling") else affine
        case "RMSNormalization":
            return ["scale"]
        case "SpectralNormalization":
            return ["vector_u"]
        case "Normalization":
            return ["mean", "variance", "count"] if options.get("mean") is None else []
        case "LSTM" | "GRU" if options.get("separate_gates"):
            gates = _KERAS_1_GATES[layer.kind]
            return [f"{name}_{gate}" for gate in gates for name in ("kernel", "recurrent_kernel", "bias")]
        case "SimpleRNN" | "GRU" | "LSTM" | "CuDNNGRU" | "CuDNNLSTM" | "ConvLSTMND":
            return ["kernel", "recurrent_kernel", *bias]
        case "SimpleRNNCell" | "GRUCell" | "LSTMCell":
            return ["kernel", "recurrent_kernel", *bias]
        case "Attention" | "AdditiveAttention":
            scale = ["scale"] if options["use_scale"] else []
            return [*scale, "concat_score_weight"] if options.get("score_mode") == "concat" else scale
        case "MultiHeadAttention" | "GroupedQueryAttention":
            parts = ["query", "key", *(["gate"] if options.get("use_gate") else []), "value", "attention_output"]
            return [f"{part}/{name}" for part in parts for name in ("kernel", *bias)]
    return []
