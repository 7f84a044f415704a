"""What BERT, ALBERT and ELECTRA share: embeddings, layers of attention, and their config."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tfckpt._export.transformers.inventory import Inventory, WeightPlace, dense, norm
from tfckpt._export.transformers.settings import Evidence
from tfckpt.errors import UnsupportedError

HIDDEN, EMBEDDING, INNER, VOCABULARY, LABELS = (
    "hidden_size",
    "embedding_size",
    "intermediate_size",
    "vocab_size",
    "num_labels",
)
HEADS = "num_attention_heads"


class LayerParts(NamedTuple):
    """The names of the parts of one layer."""

    query: str
    key: str
    value: str
    attended: str
    attention_norm: str
    widened: str
    narrowed: str
    last_norm: str

    def inside(self, scope: str) -> LayerParts:
        return LayerParts(*(scope + name for name in self))


BERT_LAYER = LayerParts(
    "attention/self/query",
    "attention/self/key",
    "attention/self/value",
    "attention/output/dense",
    "attention/output/LayerNorm",
    "intermediate/dense",
    "output/dense",
    "output/LayerNorm",
)
_BERT_MODULES = LayerParts(*(name.replace("/", ".") for name in BERT_LAYER))


class EncoderLayers(NamedTuple):
    placements: list[WeightPlace]
    #: The original names in the layers that run first and last.
    first: LayerParts
    last: LayerParts
    #: How many there are, in the config's words.
    counts: dict[str, int]

    @property
    def last_scale(self) -> str:
        return f"{self.last.last_norm}/gamma"


def embeddings(scope: str, width: str) -> list[WeightPlace]:
    tables = {"word": VOCABULARY, "position": "max_position_embeddings", "token_type": "type_vocab_size"}
    found = [
        WeightPlace(f"{scope}embeddings/{name}_embeddings", f"embeddings.{name}_embeddings.weight", (rows, width))
        for name, rows in tables.items()
    ]
    return found + norm(f"{scope}embeddings/LayerNorm", "embeddings.LayerNorm", width)


def layer(source: LayerParts, target: LayerParts) -> list[WeightPlace]:
    return [
        *dense(source.query, target.query, HIDDEN, HIDDEN),
        *dense(source.key, target.key, HIDDEN, HIDDEN),
        *dense(source.value, target.value, HIDDEN, HIDDEN),
        *dense(source.attended, target.attended, HIDDEN, HIDDEN),
        *norm(source.attention_norm, target.attention_norm, HIDDEN),
        *dense(source.widened, target.widened, HIDDEN, INNER),
        *dense(source.narrowed, target.narrowed, INNER, HIDDEN),
        *norm(source.last_norm, target.last_norm, HIDDEN),
    ]


def bert_layers(evidence: Evidence, scope: str) -> EncoderLayers:
    count = evidence.layer_count("num_hidden_layers", f"{scope}encoder/layer_")
    sources = [BERT_LAYER.inside(f"{scope}encoder/layer_{number}/") for number in range(count)]
    placements = []
    for number, source in enumerate(sources):
        placements += layer(source, _BERT_MODULES.inside(f"encoder.layer.{number}."))
    return EncoderLayers(placements, sources[0], sources[-1], {"num_hidden_layers": count})


def _refuse_norms_first(evidence: Evidence, first: LayerParts) -> None:
    """Some forks move each norm to before its block, and keep the names."""
    graph, scale = evidence.graph, f"{first.attention_norm}/gamma"
    query, own = graph.layer(f"{first.query}/kernel"), graph.layer(scale)
    if query and own and graph.layer(f"{first.query}/kernel", after=own) is query:
        cause = "is applied before the attention, and transformers applies it after; `--to torch` exports it as it is"
        raise UnsupportedError(cause, file=own.node.graph.file, tensor=scale)


def encoder_config(
    evidence: Evidence, layers: EncoderLayers, placements: Sequence[WeightPlace], own_gelu: str, dropout: float
) -> dict[str, Any]:
    """`own_gelu` and `dropout` are the original code's defaults. The number of heads is None if nothing gives it."""
    stated, first = evidence.stated, layers.first
    sizes = evidence.inventory.sizes(placements)
    labels = sizes.pop(LABELS, None)
    stated.require(sizes, "the weights")
    _refuse_norms_first(evidence, first)
    kernels = f"{first.widened}/kernel", f"{first.narrowed}/kernel"
    return {
        **sizes,
        **layers.counts,
        HEADS: evidence.head_count(HEADS, f"{first.query}/kernel", sizes[HIDDEN]),
        "hidden_act": evidence.activation("hidden_act", kernels, own_gelu),
        "layer_norm_eps": evidence.epsilon("layer_norm_eps", f"{first.attention_norm}/gamma", 1e-12),
        "hidden_dropout_prob": stated.number("hidden_dropout_prob", dropout),
        "attention_probs_dropout_prob": stated.number("attention_probs_dropout_prob", dropout),
        "initializer_range": stated.number("initializer_range", 0.02),
        **(label_config(_stated_labels(evidence, labels)) if labels else {}),
    }


def _stated_labels(evidence: Evidence, count: int) -> list[str]:
    stated: Mapping[str, Any] | None = evidence.stated.get("id2label", dict)
    if stated is None or set(stated) != set(map(str, range(count))):  # the pretrained model's config has two
        return [f"LABEL_{number}" for number in range(count)]
    return [str(stated[str(number)]) for number in range(count)]


def label_config(labels: Sequence[str]) -> dict[str, Any]:
    return {"id2label": dict(enumerate(labels)), "label2id": {label: number for number, label in enumerate(labels)}}


def stated_head(evidence: Evidence) -> str | None:
    """The kind of classifier that the config names, as one for transformers does."""
    named = str(evidence.stated.values.get("architectures"))
    return next((kind for kind in ("ForTokenClassification", "ForSequenceClassification") if kind in named), None)


def is_projected(inventory: Inventory, embeddings_scope: str, projection: str, layers: EncoderLayers) -> bool:
    """The original code has a dense layer after the embeddings only where they differ in size from the layers."""
    names = f"{embeddings_scope}embeddings/word_embeddings", f"{layers.first.query}/bias"
    if not all(name in inventory for name in names):
        return inventory.has_scope(f"{projection}/")
    return len({inventory[name].shape[-1:] for name in names}) > 1
