"""BERT and ALBERT. Their heads have the same original names."""

from __future__ import annotations

from itertools import chain
from typing import Any, NamedTuple

from tfckpt._export.transformers import encoder
from tfckpt._export.transformers.encoder import EMBEDDING, HEADS, HIDDEN, LABELS, VOCABULARY, EncoderLayers, LayerParts
from tfckpt._export.transformers.inventory import Inventory, WeightPlace, below, dense, norm
from tfckpt._export.transformers.settings import Evidence, Pretrained, note
from tfckpt._lazy import np
from tfckpt._storage.tensors.data import Data, InMemory
from tfckpt.errors import UnsupportedError

BERT_CONFIG, ALBERT_CONFIG = "bert_config.json", "albert_config.json"
_ALBERT_FILES = ALBERT_CONFIG, "30k-clean.model"
ALBERT_GROUPS = "encoder/transformer/group_"

_ALBERT_LAYER = LayerParts(
    "attention_1/self/query",
    "attention_1/self/key",
    "attention_1/self/value",
    "attention_1/output/dense",
    "LayerNorm",
    "ffn_1/intermediate/dense",
    "ffn_1/intermediate/output/dense",
    "LayerNorm_1",
)
_ALBERT_MODULES = LayerParts(
    "attention.query",
    "attention.key",
    "attention.value",
    "attention.dense",
    "attention.LayerNorm",
    "ffn",
    "ffn_output",
    "full_layer_layer_norm",
)


class _Modules(NamedTuple):
    """Where transformers keeps what a family has besides its layers."""

    family: str
    #: The size of an embedding.
    width: str
    pooler: str
    words: str
    transform: str
    sentences: str


_BERT = _Modules("Bert", HIDDEN, "pooler.dense", "cls.predictions", "cls.predictions.transform", "cls.seq_relationship")
_ALBERT = _Modules("Albert", EMBEDDING, "pooler", "predictions", "predictions", "sop_classifier.classifier")


def _outputs(scope: str, target: str, size: str | int) -> list[WeightPlace]:
    return [
        WeightPlace(f"{scope}output_weights", f"{target}.weight", (size, HIDDEN)),
        WeightPlace(f"{scope}output_bias", f"{target}.bias", (size,)),
    ]


def _heads(inventory: Inventory, modules: _Modules) -> dict[str, list[WeightPlace]]:
    """The heads of run_pretraining.py, run_squad.py and run_classifier.py, in whatever scope."""
    heads: dict[str, list[WeightPlace]] = {}
    for outer in inventory.scopes_of("cls/predictions/output_bias", "cls/predictions/transform/dense/kernel")[:1]:
        scope = f"{outer}cls/predictions/"
        heads["words"] = [
            *dense(f"{scope}transform/dense", f"{modules.transform}.dense", HIDDEN, modules.width),
            *norm(f"{scope}transform/LayerNorm", f"{modules.transform}.LayerNorm", modules.width),
            WeightPlace(f"{scope}output_bias", f"{modules.words}.bias", (VOCABULARY,)),
        ]
    for scope in inventory.scopes_of("output_weights", "output_bias"):
        if scope.endswith("cls/seq_relationship/"):
            heads.setdefault("sentences", _outputs(scope, modules.sentences, 2))
        elif scope.endswith("cls/squad/") and "labels" not in heads:
            heads.setdefault("answers", _outputs(scope, "qa_outputs", 2))
        elif not scope.endswith(("cls/predictions/", "cls/squad/")) and "answers" not in heads:
            heads.setdefault("labels", _outputs(scope, "classifier", LABELS))
    if modules is _ALBERT and "words" not in heads:  # transformers has no class with this head alone
        heads.pop("sentences", None)
    return heads


def _classifier_kind(evidence: Evidence, head: str, pooler: str, layers: EncoderLayers) -> str:
    """People reuse run_classifier.py's names for a head on every token. Its weights have the same place either way."""
    inventory = evidence.inventory
    taken = evidence.graph.head_input(head, layers.last_scale, pooler)
    if taken in ("first", "other"):
        cause = (
            "is applied neither to the pooler's result nor to each token, as the heads of transformers are. "
            "`--to torch` exports it as it is, and `tfckpt drop` removes it"
        )
        raise UnsupportedError(cause, file=inventory.file, tensor=head)
    if taken:
        return "ForSequenceClassification" if taken == "pooled" else "ForTokenClassification"
    if pooler in inventory and inventory.has_slots(head) and inventory.has_slots(layers.last_scale):
        # An optimizer keeps no state for a weight that the loss does not depend on.
        return "ForSequenceClassification" if inventory.has_slots(pooler) else "ForTokenClassification"
    if stated := encoder.stated_head(evidence):
        return stated
    note(
        f"nothing shows what {head!r} is applied to. The config names a classifier of whole texts, which is what "
        "run_classifier.py trains. If yours labels each token, open the folder with AutoModelForTokenClassification"
    )
    return "ForSequenceClassification"


def _kind(evidence: Evidence, heads: dict[str, list[WeightPlace]], pooler: str, layers: EncoderLayers) -> str:
    if "labels" in heads:
        return _classifier_kind(evidence, heads["labels"][0].source, pooler, layers)
    if "answers" in heads:
        return "ForQuestionAnswering"
    if "words" in heads:
        return "ForPreTraining" if "sentences" in heads else "ForMaskedLM"
    return "ForNextSentencePrediction" if heads else "Model"


def _needs_pooler(evidence: Evidence, heads: dict[str, list[WeightPlace]], layers: EncoderLayers) -> bool:
    if not heads or "sentences" in heads:
        return True
    if "labels" not in heads:
        return False
    return evidence.graph.head_input(heads["labels"][0].source, layers.last_scale, None) not in ("tokens", "chosen")


def _model(evidence: Evidence, scope: str, modules: _Modules, layers: EncoderLayers, dropout: float) -> Pretrained:
    inventory, family = evidence.inventory, modules.family
    heads = _heads(inventory, modules)
    pooler = dense(f"{scope}pooler/dense", modules.pooler, HIDDEN, HIDDEN)
    body = [*encoder.embeddings(scope, modules.width), *layers.placements]
    if inventory.has_scope(f"{scope}pooler/") or _needs_pooler(evidence, heads, layers):
        body += pooler
    else:
        note("the checkpoint has no pooler. Its head needs none, but AutoModel will make a new one")
    placements = below(f"{family.lower()}." if heads else "", body) + list(chain(*heads.values()))
    is_squad_2 = inventory.scopes_of("start_logits/dense/kernel")
    advice = "transformers has no head that predicts the end from the start" if is_squad_2 else ""
    evidence.require_all(placements, family.upper(), advice)

    config: dict[str, Any] = {"model_type": family.lower()}
    config |= encoder.encoder_config(evidence, layers, placements, "gelu_new", dropout)
    if config[HEADS] is None:
        raise evidence.lacks(HEADS, *(_ALBERT_FILES if modules is _ALBERT else (BERT_CONFIG, "vocab.txt")))
    if "sentences" in heads and modules is _ALBERT and len(config.get("id2label", "01")) != 2:
        note("the head for sentence order is kept, but AlbertForPreTraining needs num_labels=2 to load it")
    kind = _kind(evidence, heads, pooler[0].source, layers)
    if kind == "ForSequenceClassification":  # run_classifier.py's rate does not depend on the config
        config["classifier_dropout_prob" if modules is _ALBERT else "classifier_dropout"] = 0.1
    return Pretrained(family + kind, config, inventory.tensors(placements), layers.last_scale)


def bert(evidence: Evidence, scope: str) -> Pretrained:
    return _model(evidence, scope, _BERT, encoder.bert_layers(evidence, scope), 0.1)


def _albert_depth(evidence: Evidence, scope: str, groups: int) -> int:
    """Its layers share their weights, so those do not show how many there are."""
    queries = [f"{scope}{ALBERT_GROUPS}{n}/inner_group_0/{_ALBERT_LAYER.query}/kernel" for n in range(groups)]
    count = evidence.graph.repeats(queries, f"{scope}embeddings/LayerNorm/gamma")
    if count is not None:
        evidence.stated.require({"num_hidden_layers": count}, "the graph")
    elif (count := evidence.stated.get("num_hidden_layers", int)) is None:
        raise evidence.lacks("num_hidden_layers", *_ALBERT_FILES)
    if count < groups:
        raise evidence.stated.contradicts(f"gives num_hidden_layers as {count}, too few for {groups} groups of weights")
    # Each library rounds in its own way to find a layer's group.
    if groups > 1 and any(int(n / count * groups) != int(n / (count / groups)) for n in range(min(count, 10_000))):
        cause = f"has {count} layers in {groups} groups, which transformers shares out differently; use `--to torch`"
        raise UnsupportedError(cause, file=evidence.inventory.file)
    return count


def _albert_layers(evidence: Evidence, scope: str) -> EncoderLayers:
    prefix = scope + ALBERT_GROUPS
    groups = evidence.layer_count("num_hidden_groups", prefix)
    members = evidence.layer_count("inner_group_num", f"{prefix}0/inner_group_")
    count = _albert_depth(evidence, scope, groups)
    if groups * members > len(evidence.inventory.keys):
        raise UnsupportedError(f"has too few weights for {groups} groups of {members}", file=evidence.inventory.file)
    sources, placements = [], []
    for group in range(groups):
        for member in range(members):
            sources.append(_ALBERT_LAYER.inside(f"{prefix}{group}/inner_group_{member}/"))
            target = _ALBERT_MODULES.inside(f"encoder.albert_layer_groups.{group}.albert_layers.{member}.")
            placements += encoder.layer(sources[-1], target)
    counts = {"num_hidden_layers": count, "num_hidden_groups": groups, "inner_group_num": members}
    return EncoderLayers(placements, sources[0], sources[-1], counts)


def _identity(target: str, size: int) -> dict[str, Data]:
    return {
        f"{target}.weight": InMemory(np.eye(size, dtype=np.float32)),
        f"{target}.bias": InMemory(np.zeros(size, np.float32)),
    }


def albert(evidence: Evidence, scope: str) -> Pretrained:
    layers, mapping = _albert_layers(evidence, scope), "encoder.embedding_hidden_mapping_in"
    source = f"{scope}encoder/embedding_hidden_mapping_in"
    is_mapped = encoder.is_projected(evidence.inventory, scope, source, layers)
    if is_mapped:
        layers.placements.extend(dense(source, mapping, EMBEDDING, HIDDEN))
    model = _model(evidence, scope, _ALBERT, layers, 0.0)
    if not is_mapped:  # transformers always has this layer
        prefix = "" if model.architecture == "AlbertModel" else "albert."
        model.tensors |= _identity(prefix + mapping, model.config[HIDDEN])
    return model
