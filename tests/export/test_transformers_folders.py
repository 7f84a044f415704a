"""What lies in and beside a checkpoint for transformers, and how its folder is written."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

import tfckpt
from language_folders import (
    BERT,
    answers_of,
    assert_same_answers,
    config_of,
    edit_json,
    export,
    published,
    refusal,
    rewrite,
    tokenizer_of,
)
from support import assert_agrees, cli

__all__ = ["published"]

QUERY = "bert/encoder/layer_1/attention/self/query/kernel"


@pytest.fixture
def bert(published):
    return published("bert", False, head="pretraining", trained=False)


def without(*starts):
    return lambda arrays: {key: array for key, array in arrays.items() if not key.startswith(starts)}


def plus(name, array):
    return lambda arrays: {**arrays, name: np.asarray(array)}


def files_in(folder):
    return {str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.mark.parametrize(("form", "inner"), [("zip", "bert"), ("zip", "."), ("gztar", "bert")])
def test_an_archive_as_it_was_published(bert, tmp_path, form, inner):
    archive = shutil.make_archive(tmp_path / "release", form, tmp_path if inner == "bert" else bert.folder, inner)
    export(bert, archive)
    assert_same_answers(bert, "ForPreTraining")


@pytest.mark.parametrize("named", ["", "variables/variables"])
def test_a_module_with_assets(published, oldest_tf, tmp_path, named):
    model, module = published("bert", head="pretraining", trained=False), tmp_path / "module"
    oldest_tf("language_models.repack", model.folder / "model.ckpt", module)
    (module / "assets").mkdir()
    shutil.copy(model.folder / "vocab.txt", module / "assets")
    export(model, module / named)
    assert_same_answers(model, "ForPreTraining")


def test_tensorflow_2s_bert(models, corpus, tmp_path):
    source, feeds = corpus / "detext-tiny-bert", {"input_ids": [[1, 4, 8, 2, 3]], "token_type_ids": [[0, 0, 1, 1, 0]]}
    feeds["attention_mask"] = [[1, 1, 1, 1, 0]]
    with pytest.warns(UserWarning, match="has 9 tokens, and the model has rows for 100"):
        tfckpt.export(source, tmp_path, to="transformers")
    with tfckpt.restore(source, engine="onnx") as original:
        names = "input_word_ids", "input_type_ids", "input_mask"
        expected = original.run(None, dict(zip(names, feeds.values(), strict=True)))
    actual = answers_of(tmp_path, "", feeds)[0]
    for array in expected.values():
        assert_agrees(actual["pooler_output" if array.ndim == 2 else "last_hidden_state"], array)
    assert len(tokenizer_of(tmp_path)) == 9  # it has no [MASK], and gets none


def test_an_outer_scope_and_the_state_of_training_change_nothing(bert):
    def as_trained(arrays):
        arrays = {f"module/{key}": array for key, array in arrays.items()}
        slots = "adam_m", "adam_v", "Adam", "Adam_1", "LAMB", "lamb_v", "AdamWeightDecayOptimizer_1", "accum"
        state = {f"{key}/{slot}": array * 0 for key, array in arrays.items() for slot in slots}
        scalars = {name: np.float32(1) for name in ("beta1_power", "current_loss_scale", "loss_scale")}
        return {**arrays, **state, **scalars, "global_step": np.int64(9), "good_steps": np.int64(2)}

    rewrite(bert, as_trained)
    assert export(bert)[1] == ""
    assert_same_answers(bert, "ForPreTraining")


def test_moving_averages_are_not_left_out_in_silence(bert):
    rewrite(bert, plus(f"{QUERY}/ExponentialMovingAverage", np.zeros((16, 16), np.float32)))
    assert "strip --use-averages" in export(bert)[1]


def test_half_precision_is_stored_as_it_is_and_loaded_as_float32(bert):
    rewrite(bert, lambda arrays: {key: array.astype(np.float16) for key, array in arrays.items()})
    export(bert)
    stored = tfckpt.load(bert.out / "model.safetensors")["bert.encoder.layer.1.attention.self.query.weight"]
    np.testing.assert_array_equal(stored, tfckpt.load(bert.folder)[QUERY].T, strict=True)
    actual = answers_of(bert.out, "", bert.feeds)[0]["last_hidden_state"]
    assert actual.dtype == np.float32
    np.testing.assert_allclose(actual, bert.answers["last_hidden_state"], atol=0.02)


def test_a_classifier_that_nothing_explains_opens_as_either_kind(published):
    model = published("bert", False, head="tokens", trained=True)
    rewrite(model, lambda arrays: {key: array for key, array in arrays.items() if "adam" not in key})
    assert "open the folder with AutoModelForTokenClassification" in export(model)[1]
    assert_agrees(answers_of(model.out, "ForTokenClassification", model.feeds)[0]["logits"], model.answers["logits"])
    labels = {"0": "O", "1": "B", "2": "I"}
    edit_json(model.folder / "bert_config.json", architectures=["BertForTokenClassification"], id2label=labels)
    assert export(model, overwrite=True)[1] == ""
    assert_same_answers(model, "ForTokenClassification")
    assert config_of(model.out)["id2label"] == labels


def test_a_frozen_tagger_needs_no_pooler(published):
    model = published("bert", head="tokens", trained=True)
    tfckpt.freeze(model.folder, model.folder / "tagger.pb", ["BiasAdd"])
    assert "has no pooler" in export(model, model.folder / "tagger.pb")[1]
    assert_agrees(answers_of(model.out, "ForTokenClassification", model.feeds)[0]["logits"], model.answers["logits"])


def test_a_classifier_beside_the_pretraining_heads_keeps_them_all(bert):
    rewrite(
        bert, lambda x: {**x, "output_weights": np.ones((3, 16), np.float32), "output_bias": np.ones(3, np.float32)}
    )
    export(bert)
    assert answers_of(bert.out, "ForSequenceClassification", bert.feeds)[0]["logits"].shape == (2, 3)
    assert_agrees(answers_of(bert.out, "ForMaskedLM", bert.feeds)[0]["logits"], bert.answers["prediction_logits"])


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (plus("crf/transitions", np.ones((3, 3), np.float32)), "Left over: 'crf/transitions'"),
        (plus(f"{QUERY}/mask", np.ones((16, 16), np.float32)), f"Left over: '{QUERY}/mask'"),
        (plus("logit_scale", np.float32(2)), "Left over: 'logit_scale'"),
        (without(QUERY), f"Missing: '{QUERY}'"),
        (without("bert/embeddings/word"), "Missing: 'bert/embeddings/word_embeddings'"),
        (without("bert/pooler"), "Missing: 'bert/pooler/dense/kernel', 'bert/pooler/dense/bias'"),
        (without("cls/predictions/output_bias"), "Missing: 'cls/predictions/output_bias'"),
        (without("cls/seq_relationship/output_w"), "Missing: 'cls/seq_relationship/output_weights'"),
        (without("bert/encoder/layer_0"), "Missing: 'bert/encoder/layer_0/attention/self/query/kernel'"),
        (without("bert/encoder/layer_1"), "the weights of 'bert/encoder/layer_1' are missing"),
        (plus(QUERY, np.ones((16, 8), np.float32)), f"'{QUERY}' has the shape [16, 8], and should have [16, 16]"),
        (plus(QUERY, np.ones((16, 16), np.int8)), f"'{QUERY}' is int8"),
        (lambda x: {f"{side}/{key}": x[key] for key in x for side in "ab"}, "a model in each of 'a/bert/', 'b/bert/'"),
        (without("bert"), "is no original BERT, ALBERT, ELECTRA or GPT-2"),
    ],
)
def test_weights_that_do_not_fit_are_named(bert, change, words):
    rewrite(bert, change)
    assert words in refusal(bert)


def test_a_weight_that_the_graph_does_not_use_is_left_over_too(published):
    model = published("bert", head="pretraining", trained=False)
    meta = (model.folder / "model.ckpt.meta").read_bytes()
    rewrite(model, plus("extra/kernel", np.ones((3, 3), np.float32)))
    (model.folder / "model.ckpt.meta").write_bytes(meta)
    assert "Left over: 'extra/kernel'" in refusal(model)


@pytest.mark.parametrize(
    ("name", "words"),
    [("squadv1/qa_hidden/kernel", "predicts the end from the start"), ("sst/dense/kernel", "one task at a time")],
)
def test_electra_heads_that_transformers_lacks(published, name, words):
    model = published("electra", False, head="squad", task="squadv1", embedding=16)
    rewrite(model, plus(f"task_specific/{name}", np.ones((16, 2), np.float32)))
    message = refusal(model)
    assert words in message and "Left over: 'task_specific/s" in message


@pytest.mark.parametrize(
    ("graph", "change", "words"),
    [
        (
            False,
            {"hidden_size": 32, "vocab_size": 7},
            "its vocab_size is 7, not 320, and its hidden_size is 32, not 16",
        ),
        (False, {"num_hidden_layers": 1}, "the weights of 'bert/encoder/layer_1' are left over"),
        (False, {"num_hidden_layers": 10**12}, "the weights of 'bert/encoder/layer_2' are missing"),
        (False, {"num_attention_heads": 3}, "does not divide the width, 16"),
        (False, {"num_attention_heads": 0}, "does not divide the width, 16"),
        (False, {"num_attention_heads": "four"}, 'as "four", but it must be a whole number'),
        (False, {"num_attention_heads": None}, "does not give num_attention_heads"),
        (False, {"hidden_act": "mish"}, "gives hidden_act as 'mish'; tfckpt knows"),
        (False, {"hidden_dropout_prob": 10**400}, "must be from 0 to 1"),
        (True, {"num_attention_heads": 2}, "does not fit the graph: its num_attention_heads is 2, not 4"),
        (True, {"hidden_act": None}, "but the graph computes gelu_new"),
        (True, {"hidden_act": "relu"}, "gives hidden_act as 'relu', but the graph computes gelu_new"),
    ],
)
def test_a_config_that_does_not_fit(published, graph, change, words):
    model = published("bert", graph, head="pretraining", trained=False)
    edit_json(model.folder / "bert_config.json", **change)
    message = refusal(model)
    assert "bert_config.json: " in message and words in message


def test_a_config_for_transformers_means_the_exact_gelu(bert):
    (bert.folder / "bert_config.json").unlink()
    (bert.folder / "config.json").write_text(json.dumps({**BERT, "model_type": "bert"}))
    export(bert)
    assert config_of(bert.out)["hidden_act"] == "gelu"


def test_a_config_under_another_name_counts_if_it_is_the_only_one(bert):
    (bert.folder / "bert_config.json").rename(bert.folder / "bert_config_tiny.json")
    (bert.folder / "config.json").write_text('{"epochs": 3}')
    shutil.copy(bert.folder / "bert_config_tiny.json", bert.folder / "other_config.json")
    assert "may be the config: 'bert_config_tiny.json', 'other_config.json'" in refusal(bert)
    (bert.folder / "other_config.json").unlink()
    export(bert)
    assert_same_answers(bert, "ForPreTraining")


@pytest.mark.parametrize(
    ("family", "options", "config", "vocabulary"),
    [
        ("bert", {"head": "texts", "trained": True}, "bert_config.json", "vocab.txt"),
        ("albert", {"head": "pretraining"}, "albert_config.json", "30k-clean.model"),
        ("electra", {"head": "pretraining", "generator": "own"}, "hparams.json", "vocab.txt"),
        ("gpt2", {}, "hparams.json", "vocab.bpe"),
    ],
)
def test_a_fine_tuning_folder_is_told_what_to_copy(published, family, options, config, vocabulary):
    model = published(family, False, **options)
    (model.folder / vocabulary).unlink()
    assert f"has no {vocabulary}" in refusal(model)
    (model.folder / config).unlink()
    message = refusal(model)
    assert config in message and vocabulary in message and "Copy that and the vocabulary" in message


def test_the_generators_head_must_have_a_gelu(published):
    model = published("electra", False, head="pretraining", generator="own")
    edit_json(model.folder / "hparams.json", hidden_act="relu")
    assert "the generator's head uses relu" in refusal(model)
    export(model, tfckpt.drop(model.folder, ["generator", "generator_predictions"]))
    assert (config_of(model.out)["hidden_act"], (model.out / "generator").exists()) == ("relu", False)


def test_a_web_server_need_not_list_the_folder(bert, web):
    shutil.copytree(bert.folder, web.root / "bert")
    export(bert, f"{web.url}/bert/model.ckpt")
    assert_same_answers(bert, "ForPreTraining")


def test_electras_releases_have_no_config(published):
    model = published("electra", False, head=None, width=128, heads=2)
    (model.folder / "hparams.json").unlink()
    assert "so it is 2, by ELECTRA's rule" in export(model)[1]
    assert_agrees(answers_of(model.out, "", model.feeds)[0]["last_hidden_state"], model.answers["last_hidden_state"])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize(("family", "options"), [("bert", {"head": "pretraining", "trained": False}), ("gpt2", {})])
def test_files_that_were_saved_on_windows_give_the_same_folder(published, family, options, encoding):
    model = published(family, False, **options)
    export(model)
    clean = files_in(model.out)
    for file in (file for file in model.folder.iterdir() if file.suffix in (".json", ".txt", ".bpe")):
        ending = "" if encoding == "utf-16" else "\n\n"
        file.write_text(file.read_text("utf-8").rstrip("\n") + ending, encoding, newline="\r\n")
    export(model, overwrite=True)
    assert files_in(model.out) == clean


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("bert_config.json", b'{"hidden_size": 16,}', "is not valid JSON"),
        ("bert_config.json", b"[16]", "one JSON object"),
        ("vocab.txt", b"[UNK]\ncaf\xe9\n", "is not UTF-8 at byte 9"),
        ("vocab.txt", b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "LFS"),
    ],
)
def test_a_damaged_file_is_named(bert, name, content, words):
    (bert.folder / name).write_bytes(content)
    message = refusal(bert)
    assert f"{name}: " in message and words in message


def test_a_damaged_graph_is_not_needed(bert):
    (bert.folder / "model.ckpt.meta").write_bytes(b"\x0a\xff")
    assert "goes without the graph" in export(bert)[1]
    assert_same_answers(bert, "ForPreTraining")


def test_a_link_out_of_the_folder_is_not_followed(bert, tmp_path):
    (bert.folder / "vocab.txt").rename(tmp_path / "private.txt")
    (bert.folder / "vocab.txt").symlink_to(tmp_path / "private.txt")
    assert "outside the model's folder" in refusal(bert)


def test_force_replaces_only_an_unchanged_export(published, bert):
    export(published("electra", False, head="pretraining", generator="own"))
    (bert.out / "notes.txt").write_text("mine")
    with pytest.raises(tfckpt.ExistsError, match="--force"):
        export(bert)
    export(bert, overwrite=True)
    own = {"config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"}
    assert set(files_in(bert.out)) == {*own, "notes.txt"}
    edit_json(bert.out / "config.json", mine=True)
    before = files_in(bert.out)
    with pytest.raises(tfckpt.ExistsError, match=r"config\.json: was added or changed"):
        export(bert, overwrite=True)
    assert files_in(bert.out) == before


def test_the_checkpoints_own_config_is_never_replaced(bert):
    (bert.folder / "bert_config.json").rename(bert.folder / "config.json")
    before = files_in(bert.folder)
    with pytest.raises(tfckpt.ExistsError, match="is an input"):
        tfckpt.export(bert.folder, bert.folder, to="transformers", overwrite=True)
    assert files_in(bert.folder) == before


def test_damaged_weights_leave_no_output(bert):
    shard = next(bert.folder.glob("*.data-*"))
    shard.write_bytes(b"\1" * 8 + shard.read_bytes()[8:])
    with pytest.raises(tfckpt.CorruptError):
        export(bert)
    assert not files_in(bert.out)


@pytest.mark.parametrize(
    ("family", "options"),
    [("bert", {"head": "texts", "dropout": 0.1}), ("albert", {"head": "pretraining"}), ("gpt2", {})],
)
def test_the_check_compares_with_the_graph(published, need, family, options):
    need("tensorflow"), need("transformers")
    check = export(published(family, **options), check=True)[0].check
    assert (check.ok, check.compared_with) == (True, "TensorFlow") and check.largest_difference < 1e-4


def test_the_check_notices_other_arithmetic(published, need):
    need("tensorflow"), need("transformers")
    result, notes = export(published("bert", head=None, sharpness=3.0), check=True)
    assert not result.check.ok and "it is off by" in notes


def test_the_check_says_when_it_compared_nothing(bert, need):
    need("transformers")
    check = export(bert, check=True)[0].check
    assert (check.ok, check.compared_with) == (True, None) and "has no graph" in check.summary


def test_the_command_line(bert, tmp_path):
    arguments = "export", bert.folder, "--to", "transformers", "-o"
    assert (
        f"model: BertForPreTraining, in {bert.out}\ntokenizer: WordPiece, uncased" in cli(*arguments, bert.out).stdout
    )
    report = json.loads(cli(*arguments, bert.out, "--force", "--json").stdout)
    assert report["models"] == {str(bert.out): "BertForPreTraining"}
    assert [end["name"] for end in report["outputs"]] == ["prediction_logits", "seq_relationship_logits"]
    assert "would be a folder for transformers" in cli(*arguments, tmp_path / "pytorch_model.bin", status=2).stderr
    assert "leave out --input" in cli(*arguments, tmp_path / "cut", "--output", "x", status=2).stderr


def test_it_imports_no_framework(published):
    model = published("albert", head="pretraining")
    code = (
        "import sys, tfckpt; tfckpt.export(*sys.argv[1:], to='transformers');"
        "print({'tensorflow', 'torch', 'transformers', 'tokenizers', 'sentencepiece'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code, model.folder, model.out], text=True) == "set()\n"
