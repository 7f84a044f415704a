"""ELECTRA: a discriminator, the generator that it was trained against, and the heads of run_finetuning.py."""

from __future__ import annotations

from typing import Any, NamedTuple

from tfckpt._export.transformers import encoder
from tfckpt._export.transformers.beside import StatedConfig
from tfckpt._export.transformers.encoder import EMBEDDING, HEADS, HIDDEN, INNER, LABELS, VOCABULARY, EncoderLayers
from tfckpt._export.transformers.graph import HeadInput
from tfckpt._export.transformers.inventory import Inventory, WeightPlace, below, dense, norm
from tfckpt._export.transformers.settings import Evidence, Pretrained, note
from tfckpt._lazy import np
from tfckpt._storage.tensors.data import Data, InMemory
from tfckpt.errors import UnsupportedError

CONFIG = "electra_config.json"
#: Unless told otherwise, the original code has one head for each 64 units.
_HEAD_SIZE = 64
_TEXT_TASKS = ("cola", "mnli", "mrpc", "qnli", "qqp", "rte", "sst", "sts")
_TASK_INPUTS: dict[str, HeadInput] = {**dict.fromkeys(_TEXT_TASKS, "first"), "chunk": "chosen"}
_LABELS = {
    "mnli": ("contradiction", "entailment", "neutral"),
    "qnli": ("entailment", "not_entailment"),
    "rte": ("entailment", "not_entailment"),
}
#: What the generator's config takes from the discriminator's.
_SHARED = ("model_type", "hidden_act", "layer_norm_eps", "hidden_dropout_prob", "attention_probs_dropout_prob")


class _Network(NamedTuple):
    layers: EncoderLayers
    placements: list[WeightPlace]


def _network(evidence: Evidence, scope: str, embeddings_scope: str, head: list[WeightPlace]) -> _Network:
    layers, projection = encoder.bert_layers(evidence, scope), f"{scope}embeddings_project"
    body = [*encoder.embeddings(embeddings_scope, EMBEDDING), *layers.placements]
    if encoder.is_projected(evidence.inventory, embeddings_scope, projection, layers):
        body += dense(projection, "embeddings_project", EMBEDDING, HIDDEN)
    return _Network(layers, below("electra." if head else "", body) + head)


def _first_scope(inventory: Inventory, scope: str, layer: str) -> str | None:
    outer = inventory.scopes_of(f"{scope}/{layer}/kernel", f"{scope}/{layer}/bias")
    return outer[0] + scope if outer else None


def _generator_head(inventory: Inventory) -> list[WeightPlace]:
    if (scope := _first_scope(inventory, "generator_predictions", "dense")) is None:
        return []
    return [
        *dense(f"{scope}/dense", "generator_predictions.dense", HIDDEN, EMBEDDING),
        *norm(f"{scope}/LayerNorm", "generator_predictions.LayerNorm", EMBEDDING),
        WeightPlace(f"{scope}/output_bias", "generator_lm_head.bias", (VOCABULARY,)),
    ]


def _discriminator_head(inventory: Inventory) -> list[WeightPlace]:
    if (scope := _first_scope(inventory, "discriminator_predictions", "dense")) is None:
        return []
    return [
        *dense(f"{scope}/dense", "discriminator_predictions.dense", HIDDEN, HIDDEN),
        *dense(f"{scope}/dense_1", "discriminator_predictions.dense_prediction", HIDDEN, 1),
    ]


def _tasks(inventory: Inventory) -> list[str]:
    scopes = inventory.scopes_of("dense/kernel", "dense/bias")
    return [scope for scope in scopes if scope.split("/")[-3:-2] == ["task_specific"]]


def _answers(inventory: Inventory, task: str) -> list[WeightPlace]:
    """Without joint prediction, a dense layer each scores the start and the end. Nothing else can be kept."""
    kernels = f"{task}dense/kernel", f"{task}dense_1/kernel"
    are_scores = all(name in inventory and inventory[name].shape[1:] == (1,) for name in kernels)
    if not are_scores or inventory.has_scope(f"{task}qa_hidden/"):
        return []
    return [*dense(f"{task}dense", "start", HIDDEN, 1), *dense(f"{task}dense_1", "end", HIDDEN, 1)]


def _heads_by_rule(evidence: Evidence, width: int, inner: int, is_generator: bool) -> int:
    """No setting changes the rule for the generator. For the other, odd sizes show that there were settings."""
    count, stated = max(1, width // _HEAD_SIZE), evidence.stated
    has_settings = "model_hparam_overrides" in stated.values and HIDDEN in stated.values
    is_usual = width % _HEAD_SIZE == 0 and inner == 4 * width
    if width % count or not (is_generator or has_settings or is_usual):
        raise evidence.lacks(HEADS, "config.json or hparams.json", "vocab.txt")
    if not is_generator and stated.file is None:
        note(f"no config or graph gives {HEADS}, so it is {count}, by ELECTRA's rule of one for each 64 units")
    return count


def _require_gelu(inventory: Inventory, activation: str) -> None:
    cause = f"the generator's head uses {activation}, where transformers always uses the exact GELU"
    if activation == "gelu_new":
        note(f"{cause}. The two differ by at most 0.0005, and the discriminator is not affected")
    elif activation != "gelu":
        raise UnsupportedError(f"{cause}. Remove the generator with `tfckpt drop`", file=inventory.file)


def _model(evidence: Evidence, network: _Network, kind: str, is_generator: bool = False) -> Pretrained:
    config: dict[str, Any] = {"model_type": "electra"}
    config |= encoder.encoder_config(evidence, network.layers, network.placements, "gelu", 0.1)
    if config[HEADS] is None:
        config[HEADS] = _heads_by_rule(evidence, config[HIDDEN], config[INNER], is_generator)
    if kind == "ForMaskedLM":
        _require_gelu(evidence.inventory, config["hidden_act"])
    tensors = evidence.inventory.tensors(network.placements)
    return Pretrained(f"Electra{kind}", config, tensors, network.layers.last_scale)


def _text_classifier(weight: Data, bias: Data) -> dict[str, Data]:
    """The original is one dense layer, and transformers has two with a GELU between. But gelu(y) - gelu(-y) is y.

    Each pair is repeated as often as it fits, so that dropout between the layers does little harm in training.
    """
    labels, width = weight.shape
    copies, rows = width // (2 * labels), weight.load().astype(np.float32)
    first, second = np.zeros((width, width), np.float32), np.zeros((labels, width), np.float32)
    first[: 2 * labels * copies] = np.tile(np.vstack([rows, -rows]), (copies, 1))
    second[:, : 2 * labels * copies] = np.tile(np.hstack([np.eye(labels), -np.eye(labels)]), copies) / copies
    return {
        "classifier.dense.weight": InMemory(first),
        "classifier.dense.bias": InMemory(np.zeros(width, np.float32)),
        "classifier.out_proj.weight": InMemory(second),
        "classifier.out_proj.bias": bias,
    }


def _task_input(evidence: Evidence, task: str, layers: EncoderLayers) -> HeadInput | None:
    kernel, name = f"{task}dense/kernel", task.split("/")[-2]
    taken = evidence.graph.head_input(kernel, layers.last_scale, None)
    if taken == "other":
        cause = "is applied neither to the first token nor to each token; `--to torch` exports it as it is"
        raise UnsupportedError(cause, file=evidence.inventory.file, tensor=kernel)
    stated = encoder.stated_head(evidence)
    return taken or _TASK_INPUTS.get(name) or (stated and ("tokens" if "Token" in stated else "first")) or None


def _classifier(evidence: Evidence, network: _Network, task: str) -> Pretrained:
    taken, name = _task_input(evidence, task, network.layers), task.split("/")[-2]
    is_for_tokens = taken in ("tokens", "chosen")
    model = _model(evidence, network, "ForTokenClassification" if is_for_tokens else "ForSequenceClassification")
    weight, bias = model.tensors["classifier.weight"], model.tensors["classifier.bias"]
    labels, width = weight.shape
    if len(_LABELS.get(name, ())) == labels:
        model.config |= encoder.label_config(_LABELS[name])
    if is_for_tokens:
        # The original's tagging tasks choose each word's first token, and give all tokens the type 1.
        model.token_type = int(taken == "chosen")
        return model
    if 2 * labels > width:
        cause = f"has {labels} labels, and transformers' head can hold it exactly for {width // 2}; use `--to torch`"
        raise UnsupportedError(cause, file=evidence.inventory.file, tensor=f"{task}dense/kernel")
    model.tensors |= _text_classifier(weight, bias)
    if taken:
        del model.tensors["classifier.weight"], model.tensors["classifier.bias"]
    else:
        note(
            f"nothing shows whether the task {name!r} labels texts or tokens, so the head is written for both "
            "AutoModelForSequenceClassification and AutoModelForTokenClassification"
        )
    return model


def _answerer(evidence: Evidence, network: _Network) -> Pretrained:
    model = _model(evidence, network, "ForQuestionAnswering")
    for part in ("weight", "bias"):
        sides = [model.tensors.pop(f"{side}.{part}").load() for side in ("start", "end")]
        model.tensors[f"qa_outputs.{part}"] = InMemory(np.concatenate(sides))
    return model


def generator_scope(scope: str) -> str:
    return "/".join([*scope.split("/")[:-2], "generator/"])


def _advice(inventory: Inventory, tasks: list[str]) -> str:
    """Why a head would be left over."""
    if any(inventory.has_scope(f"{task}{layer}/") for task in tasks for layer in ("qa_hidden", "dense_2")):
        return "transformers has no head that predicts the end from the start, or whether there is an answer"
    return "A model in transformers has one head, so export one task at a time" if len(tasks) > 1 else ""


def _for_generator(evidence: Evidence) -> Evidence:
    """The config's sizes are the discriminator's."""
    shared = {key: value for key, value in evidence.stated.values.items() if key in _SHARED}
    return evidence._replace(stated=StatedConfig(shared, evidence.stated.file))


def electra(evidence: Evidence, scope: str) -> Pretrained:
    inventory, own_scope = evidence.inventory, generator_scope(scope)
    tasks, words, head = _tasks(inventory), _generator_head(inventory), _discriminator_head(inventory)
    answers = _answers(inventory, tasks[0]) if tasks else []
    if tasks:
        head += answers or dense(f"{tasks[0]}dense", "classifier", HIDDEN, LABELS)

    generator, is_separate = None, scope != own_scope and inventory.has_scope(own_scope)
    for_generator = _for_generator(evidence) if is_separate else evidence
    if is_separate:
        is_untied = inventory.has_scope(f"{own_scope}embeddings/")
        generator = _network(for_generator, own_scope, own_scope if is_untied else scope, words)
    elif words and head:  # one encoder played both parts
        generator = _network(evidence, scope, scope, words)
    main = _network(evidence, scope, scope, head if head or generator else words)
    placements = main.placements + (generator.placements if generator else [])
    evidence.require_all(placements, "ELECTRA", _advice(inventory, tasks))

    if tasks:
        model = _answerer(evidence, main) if answers else _classifier(evidence, main, tasks[0])
    elif head:
        model = _model(evidence, main, "ForPreTraining")
    else:
        model = _model(evidence, main, "ForMaskedLM" if words and not generator else "Model")
    if generator:
        model.others["generator"] = _model(for_generator, generator, "ForMaskedLM" if words else "Model", is_separate)
    return model
