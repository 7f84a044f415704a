"""Real transformers opens each export, and agrees with the model's own graph in TensorFlow."""

import numpy as np
import pytest

from language_folders import (
    answers_of,
    assert_same_answers,
    config_of,
    edit_json,
    export,
    published,
    refusal,
    tokenizer_of,
)

__all__ = ["published"]

HEADS = {
    "pretraining": "ForPreTraining",
    "words": "ForMaskedLM",
    "sentences": "ForNextSentencePrediction",
    "squad": "ForQuestionAnswering",
    "texts": "ForSequenceClassification",
    "tokens": "ForTokenClassification",
    None: "",
}
with_and_without_graph = pytest.mark.parametrize("graph", [True, False], ids=["meta", "no-meta"])


@with_and_without_graph
@pytest.mark.parametrize("head", HEADS)
def test_bert(published, head, graph):
    model = published("bert", graph, head=head, trained=head in ("texts", "tokens"))
    assert export(model)[1] == ""
    assert_same_answers(model, HEADS[head])


@with_and_without_graph
@pytest.mark.parametrize(
    "options",
    [
        {"head": "pretraining"},
        {"head": "texts", "trained": True, "groups": 2, "members": 2, "layers": 4},
        {"head": "tokens", "trained": True, "activation": "relu"},
        {"head": "squad", "embedding": 16},
        {"head": None, "embedding": 16},
    ],
    ids=lambda options: str(options["head"]),
)
def test_albert(published, options, graph):
    model = published("albert", graph, **options)
    assert export(model)[1] == ""
    assert_same_answers(model, HEADS[options["head"]])


@with_and_without_graph
@pytest.mark.parametrize("generator", ["own", "untied", "shared"])
def test_electra_with_its_generator(published, generator, graph):
    model = published("electra", graph, head="pretraining", generator=generator)
    result, notes = export(model)
    assert (list(result.models.values()), notes) == (["ElectraForPreTraining", "ElectraForMaskedLM"], "")
    assert_same_answers(model, "ForPreTraining")
    assert_same_answers(model, "ForMaskedLM", "generator/")


@pytest.mark.parametrize(
    ("head", "task", "graph"),
    [
        ("texts", "mnli", False),
        ("texts", "mine", True),
        ("tokens", "chunk", False),
        ("tokens", "mine", True),
        ("tagging", "mine", True),
        ("squad", "squadv1", False),
        (None, "", True),
    ],
)
def test_fine_tuned_electra(published, head, task, graph):
    model = published("electra", graph, head=head, task=task, embedding=16)
    assert export(model)[1] == ""
    assert_same_answers(model, HEADS.get(head, "ForTokenClassification"))
    token_type = int(task == "chunk" or head == "tagging")
    assert tokenizer_of(model.out)("The Café")["token_type_ids"] == [token_type] * 4
    if task == "mnli":
        assert config_of(model.out)["id2label"] == {"0": "contradiction", "1": "entailment", "2": "neutral"}


@pytest.mark.parametrize("head", ["texts", "tokens"])
def test_an_unknown_electra_task_opens_as_either_classifier(published, head):
    model = published("electra", False, head=head, task="mine", embedding=16)
    assert "written for both" in export(model)[1]
    np.testing.assert_allclose(
        answers_of(model.out, HEADS[head], model.feeds)[0]["logits"], model.answers["logits"], atol=4e-5
    )


@with_and_without_graph
def test_gpt2(published, graph):
    model = published("gpt2", graph)
    assert export(model)[1] == ""
    assert_same_answers(model, "ForCausalLM")


@pytest.mark.parametrize(("family", "options"), [("bert", {"activation": "erf", "epsilon": 1e-5}), ("gpt2", {})])
def test_the_graph_gives_what_the_config_would(published, tf, family, options):
    model = published(family, tf=tf, **options, **({"head": None} if family == "bert" else {}))
    next(file for file in model.folder.iterdir() if file.name in ("bert_config.json", "hparams.json")).unlink()
    export(model)
    assert_same_answers(model, "" if family == "bert" else "ForCausalLM")


def test_alberts_graph_is_read_from_either_tensorflow(published, tf):
    model = published("albert", tf=tf, head="tokens", activation="erf", layers=5, groups=2)
    edit_json(model.folder / "albert_config.json", num_hidden_layers=4)
    assert "does not fit the graph: its num_hidden_layers is 4, not 5" in refusal(model)
    (model.folder / "albert_config.json").unlink()
    export(model)
    assert_same_answers(model, "ForTokenClassification")


@pytest.mark.parametrize("change", [{"hidden_act": "gelu"}, {"layer_norm_eps": 1e-6}, {"num_attention_heads": 2}])
def test_a_slightly_wrong_model_would_be_noticed(published, change):
    model = published("bert", head=None, trained=False)
    export(model)
    edit_json(model.out / "config.json", **change)
    with pytest.raises(AssertionError):
        assert_same_answers(model, "")


@pytest.mark.parametrize("head", ["texts", "tokens"])
def test_dropout_does_not_hide_what_a_head_takes(published, tf, head):
    model = published("bert", tf=tf, head=head, dropout=0.1)
    assert export(model)[1] == ""
    assert config_of(model.out)["architectures"] == [f"Bert{HEADS[head]}"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"head": "mean"}, "'output_weights' is applied neither to the pooler's result nor to each token"),
        ({"head": None, "norm_first": True}, "is applied before the attention"),
        ({"head": None, "activation": "odd"}, "an activation that transformers does not have"),
    ],
)
def test_a_fork_that_computes_something_else_is_refused(published, options, words):
    assert words in refusal(published("bert", **options))
