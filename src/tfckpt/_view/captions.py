"""What a card says that it is, such as "Dense 128 → 10"."""

# ruff: noqa: RUF001 - sizes are written with a multiplication sign

from __future__ import annotations

import math
from collections import Counter
from typing import NamedTuple

from tfckpt._graph.graph import OPAQUE, OPAQUE_TFLITE, is_channels_first
from tfckpt._graph.network import Network
from tfckpt._graph.passes.quantization import steps_at
from tfckpt._layers.recognise import Layer, LayerWeight
from tfckpt._view.cards import Card
from tfckpt._view.ops import DrawnOp

#: Each kind of layer: the family that gives its colour, and its name when there are several.
_KINDS = {
    "dense": ("dense", "dense layers"),
    "convolution": ("convolution", "convolutions"),
    "depthwise convolution": ("depthwise", "convolutions"),
    "transposed convolution": ("convolution", "convolutions"),
    "embedding": ("embedding", "embeddings"),
    "LSTM": ("recurrent", "LSTMs"),
    "GRU": ("recurrent", "GRUs"),
    "RNN": ("recurrent", "RNNs"),
    "attention": ("attention", "attention layers"),
}
_NORMALISATIONS = ("normalization", "normalisations")
#: One of these among a few plain ops says what they are for.
_TELLING_OPS = ("MaxPool", "AvgPool", "Resize", "Softmax", "NonMaxSuppression", "LRN", "DepthToSpace", "Concat")
_FEW_OPS, _OPS_OF_DROPOUT = 6, 16
#: A card has room for this many characters.
_LONGEST_FUNCTION = 36


class Caption(NamedTuple):
    words: str = ""
    family: str = ""
    repeats: int = 0
    #: The whole of a Lambda's function.
    function: str = ""


def _size(weight: LayerWeight, letters: str) -> int:
    return math.prod(size for size, axis in zip(weight.weight.shape, weight.axes, strict=True) if axis in letters)


def _with_kernel(layer: Layer, kernel: LayerWeight) -> str:
    if layer.kind == "dense":
        return f"Dense {_size(kernel, 'I'):,} → {_size(kernel, 'O'):,}"
    if layer.kind == "embedding":
        return f"Embedding {_size(kernel, 'V'):,} → {_size(kernel, 'O'):,}"
    window = [size for size, axis in zip(kernel.weight.shape, kernel.axes, strict=True) if axis in "DHW"]
    sides = "×".join(map(str, window)) if len(window) > 1 else f"of width {math.prod(window)}"
    if layer.kind == "depthwise convolution":
        return f"Depthwise {sides}"
    name, count = "Conv" if layer.kind == "convolution" else "Transposed conv", _size(kernel, "O")
    return f"{name} {sides}, {count:,} filter{'s' * (count != 1)}"


def layer_words(layer: Layer) -> str:
    if layer.cell is not None:
        return f"{layer.kind}, {layer.cell.units:,} unit{'s' * (layer.cell.units != 1)}"
    kernels = [weight for weight in layer.weights if weight.part in ("kernel", "table")]
    # A kernel that is joined from several tensors, or cut from a larger one, has other sizes than they have.
    if len(kernels) == 1 and "?" not in kernels[0].axes and _is_whole(layer, kernels[0]):
        return _with_kernel(layer, kernels[0])
    return layer.kind.capitalize()


def _is_whole(layer: Layer, kernel: LayerWeight) -> bool:
    if layer.kind == "embedding":  # the shape of a partitioned table is that of the whole
        return True
    sizes = [math.prod(v.shape) for v in layer.node.inputs if v not in layer.inputs and v.shape and None not in v.shape]  # type: ignore[arg-type]
    return not sizes or math.prod(kernel.weight.shape) in sizes


def _several(layers: list[Layer]) -> str:
    words, kinds = [layer_words(layer) for layer in layers], [layer.kind for layer in layers]
    if len(set(words)) == 1:
        return f"{len(words)} × {words[0]}"
    if kinds == ["depthwise convolution", "convolution"] and words[1].startswith("Conv 1×1,"):
        return words[0].replace("Depthwise", "Separable") + words[1].removeprefix("Conv 1×1")
    counts = Counter(_KINDS.get(kind, _NORMALISATIONS)[1] for kind in kinds)
    if len(counts) == 1:
        return f"{len(layers):,} {next(iter(counts))}"
    notable = next((kind for kind in kinds if kind in ("LSTM", "GRU", "RNN", "attention")), None)
    return f"{len(layers):,} layers" + (f", with {notable}" if notable else "")


def _of_layers(card: Card) -> Caption:
    layers = card.main_layers or card.layers
    parts = {projection for layer in layers for projection in layer.projections.values()}
    layers = [layer for layer in layers if layer not in parts]
    uses = Counter(tuple(layer.keys) or layer for layer in layers)
    distinct = list({tuple(layer.keys) or layer: layer for layer in layers}.values())
    largest = max(distinct, key=lambda layer: (layer.kind == "attention", sum(_size(w, w.axes) for w in layer.weights)))
    repeats = min(uses.values()) if card.main_layers else 0
    # Two uses may be the two branches of a cond, of which only one runs.
    if repeats < 2 or (repeats == 2 and any(leaf.own_layers and leaf.ops[0].enclosed for leaf in card.leaves)):
        repeats = 0
    words = layer_words(largest) if len(distinct) == 1 else _several(distinct)
    return Caption(words, _KINDS.get(largest.kind, _NORMALISATIONS)[0], repeats)


def _op_words(op: DrawnOp) -> str:
    window = op.node.attrs.get("ksize") if "Pool" in op.op else None
    if type(window) is tuple and len(window) > 2:
        sides = window[2:] if is_channels_first(op.node) else window[1:-1]
        return f"{op.op} {'×'.join(map(str, sides))}"
    return op.op.removeprefix(OPAQUE).removeprefix(OPAQUE_TFLITE)


def _of_ops(card: Card) -> str:
    ops = [op for op in card.ops if steps_at(op.node) is None] or card.ops
    if len(ops) == 1:
        return "state" if ops[0].again else _op_words(ops[0])
    kinds = {op.op for op in ops}
    if len(ops) <= _OPS_OF_DROPOUT and "RandomUniform" in kinds and kinds & {"Floor", "GreaterEqual"} and card.scope:
        return "Dropout"
    telling = [op for op in ops if op.op.startswith(_TELLING_OPS)]
    if card.scope and len(telling) == 1 and len(ops) <= _FEW_OPS and not card.weights:
        return _op_words(telling[0])
    return f"{len(card.ops):,} ops"


def caption(card: Card, network: Network) -> Caption:
    scope = card.scope or (card.op.name if card.op else "")
    if function := network.layer_functions.get(scope):
        return Caption(function if len(function) <= _LONGEST_FUNCTION else "Lambda", function=function)
    if card.repeats and not card.layers:
        return Caption(_of_ops(card.children[0]), "", card.repeats)
    found = _of_layers(card) if card.layers else Caption(_of_ops(card))
    kind = network.layer_classes.get(scope)
    if kind == "Bidirectional" and found.words.startswith("2 × "):
        return found._replace(words=f"Bidirectional {found.words.removeprefix('2 × ')}")
    if kind == "Activation" and len(card.ops) == 1 and found.words != "Identity":
        return found
    if kind and not card.main_layers:
        pooled = found.words.split()[1:] if "Pool" in found.words and "2D" in kind else []
        return found._replace(words=" ".join([kind, *pooled]))
    return found._replace(repeats=found.repeats or card.repeats)
