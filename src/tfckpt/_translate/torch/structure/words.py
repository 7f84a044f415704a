"""Names that say what a thing is: for a layer within a block, for a block's class, and for a layer of the model."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from tfckpt._translate.torch.attributes import TENSOR, Attribute
from tfckpt._translate.torch.names import snake_case
from tfckpt._translate.torch.structure.statements import Statement

#: The class of a convolution with its batch norm.
UNIT = "ConvNorm"
#: What libraries call a layer that its author did not name, and our word for it.
_LIBRARY_NAMES = {
    r"(?:fused_)?batch_?norm(?:alization)?(?:_v\d)?": "bn",
    r"layer_?norm(?:alization)?": "norm",
    r"depthwise_conv\dd": "depthwise",
    r"(?:conv|convolution)_?\d_?d(?:_?transpose)?": "conv",
    r"multi_?head_attention": "attention",
    r"fully_connected|einsum_dense|mat_?mul": "dense",
    r"(?:basic_)?lstm_cell": "lstm",
    r"gru_?cell": "gru",
}
_SAYS_NOTHING = re.compile(
    r"(?:model|sequential|functional|module|net|network|main|global|layers?|blocks?|variable|const|resource|lambda|"
    r"wrapper|call|time_distributed|(?:stateful_)?partitioned_call|tf_.*|(?:multi_rnn_)?cell|(?:bidirectional_)?rnn|while)(?:_?\d+)*"
)
_KINDS = {
    "Attention": "attention",
    "ConvTranspose": "upconv",
    "Conv": "conv",
    "Linear": "dense",
    "BatchNorm": "bn",
    "LayerNorm": "norm",
    "Dropout": "dropout",
    "LSTM": "lstm",
    "GRU": "gru",
    "RNN": "rnn",
    "PReLU": "prelu",
}
#: A name that has none of these words gets its kind's added.
_MUST_SAY = {"bn": "bn|norm", "norm": "norm|ln", "attention": "att|mha"}
_DIRECTIONS = ("forward", "backward", "fw", "bw")
_OWN_PART = ("weight", "weights", "kernel", "embeddings")
_MOST_WORDS = 3


def kind_of(attribute: Attribute) -> str:
    if attribute.function == TENSOR:
        is_a_bias = re.fullmatch(r"(?:b|bias|biases)_?\d*", attribute.name[-1].lower())
        return "constant" if attribute.trains is None else "bias" if is_a_bias else "weight"
    known = (word for part, word in _KINDS.items() if part in attribute.function)
    return next(known, snake_case(attribute.function.removeprefix("nn.")))


def says_nothing(name: str) -> bool:
    return not name or bool(_SAYS_NOTHING.fullmatch(name))


def in_our_words(name: str) -> str:
    """`conv` for `Conv2D_3`. An author's own name stays, with its number."""
    name = re.sub(r"^([a-z]+)_(?=\1\d*$)", "", snake_case(name))  # TensorFlow.js says `dense_Dense1`
    ours = (word for pattern, word in _LIBRARY_NAMES.items() if re.fullmatch(rf"(?:{pattern})(?:_\d+)?", name))
    return next(ours, re.sub(r"^(dense|dropout|embedding|lstm|gru|simple_rnn)_\d+$", r"\1", name))


def scopes_in(attribute: Attribute) -> list[str]:
    """Those of its name that say something."""
    own = attribute.word or "".join(attribute.name[-1:])
    scopes = [scope for scope in map(in_our_words, (*attribute.name[:-1], own)) if not says_nothing(scope)]
    return scopes[:-1] if attribute.function == TENSOR and len(scopes) > 1 and scopes[-1] in _OWN_PART else scopes


def shared_start(sequences: Sequence[Sequence[str]]) -> list[str]:
    columns = list(zip(*sequences, strict=False))
    count = next((place for place, column in enumerate(columns) if len(set(column)) > 1), len(columns))
    return [column[0] for column in columns[:count]]


def shared_name(names: Sequence[tuple[str, ...]]) -> tuple[str, ...]:
    """The scope that they lie in, and the words that they all start with there."""
    scope = shared_start(names)
    words = shared_start([name[len(scope)].split("_") if name[len(scope) :] else [] for name in names])
    return (*scope, "_".join(words)) if len("".join(words)) > 1 else tuple(scope)


def _words(attribute: Attribute) -> list[str]:
    text = "_".join(scopes_in(attribute))
    for pattern, word in _LIBRARY_NAMES.items():
        text = re.sub(rf"(?:{pattern})(?![a-z])", word, text)
    return [word for word in (re.sub(r"\d+[a-z]?$|^\d+", "", word) for word in text.split("_")) if word]


def roles_in(layers: Sequence[Attribute]) -> dict[Attribute, str]:
    """For each layer of a block, what its name says that the others' do not all say, without numbers."""
    words = {layer: _words(layer) for layer in layers}
    named = [set(own) for layer, own in words.items() if not layer.is_dropout]
    shared = set.intersection(*named)
    return {layer: _role(layer, [word for word in own if word not in shared]) for layer, own in words.items()}


def _role(attribute: Attribute, words: list[str]) -> str:
    kind, words = kind_of(attribute), [word for word in words if not says_nothing(word)]
    role = "_".join(list(dict.fromkeys(words))[-_MOST_WORDS:])
    if attribute.is_dropout or len(role) < 2:
        return kind
    return f"{role}_{kind}" if role in _DIRECTIONS else saying_its_kind(role, kind)


def saying_its_kind(name: str, kind: str) -> str:
    return name if re.search(_MUST_SAY.get(kind, ""), name) else f"{name}_{kind}"


def numbered(names: Sequence[str]) -> list[str]:
    """Equal names are counted, as `conv1` and `conv2`."""
    counts, seen, results = Counter(names), Counter[str](), []
    for name in names:
        seen[name] += 1
        results.append(name if counts[name] == 1 else f"{name}{'_' * name[-1].isdigit()}{seen[name]}")
    return results


def class_name(statements: Iterable[Statement]) -> str:
    """By what the block does."""
    statements = list(statements)
    layers = [attribute for statement in statements for attribute in statement.attributes]
    ops, kinds = {statement.op for statement in statements}, Counter(map(kind_of, layers))
    options = [layer.constructor.arguments for layer in layers if kind_of(layer) == "conv"]
    adds = any(statement.op == "Add" and len(set(statement.reads)) > 1 for statement in statements)
    is_grouped = any(each.get("groups", "1") != "1" for each in options)
    is_strided = any(each.get("stride", "1") != "1" for each in options) or any("Pool" in op for op in ops)
    if kinds["attention"]:
        return "TransformerLayer" if kinds["attention"] == 1 else "DecoderLayer"
    if kinds["upconv"] or "Resize" in ops:
        return "UpBlock"
    if adds and is_grouped and kinds["bn"] and options[0].get("groups", "1") == "1":
        return "InvertedResidual"
    if adds and options and not (is_grouped and kinds["bn"]):
        is_narrow = len(options) > 2 and options[0].get("kernel_size") == "1"
        return "Bottleneck" if is_narrow else "ResidualBlock"
    if "Concat" in ops and options:
        return "InceptionBlock" if "AveragePool" in ops or "MaxPool" in ops else "DenseLayer"
    if options:
        return "SeparableBlock" if is_grouped else "DownBlock" if is_strided else "ConvBlock"
    return "ResidualBlock" if adds else "Block"


def list_name(class_name: str) -> str:
    """`blocks`, or `up_blocks` for a class that is seldom alone."""
    word = snake_case(class_name.rstrip("0123456789"))
    if word in ("up_block", "down_block", "decoder_layer"):
        return f"{word}s"
    return "layers" if word.endswith("layer") else "blocks"
