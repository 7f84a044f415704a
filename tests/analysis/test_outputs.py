"""Which tensors are taken for a graph's outputs, where no signature says."""

import pytest

import tfckpt
from support import published_models
from tfckpt._model.program.signature import default_outputs

KINDS = [
    *("crf", "crf_with_given_lengths", "ctc", "translator", "language_model", "attention_classifier"),
    *("ddpg", "dqn", "actor_critic", "gaussian_policy"),
    *("wasserstein_gan", "autoencoder", "segmenter", "style_transfer"),
    *("triplets", "recommender", "second_head", "tested_without_dropout", "regression"),
    *("game", "one_layer_detector", "suppressing_detector", "mixture", "stepping"),
    *("pyramid", "spans", "compiled_by_keras", "holding_its_test_data"),
    *("separate_actor_and_critic", "two_generators", "encoder", "pretrained_encoder", "tuned_encoder"),
]
SEPARATE_NETWORKS = ["separate_actor_and_critic", "two_generators", "gaussian_policy"]
#: A decoder's score comes with its tags, and an encoder's summary with its last layer.
ONE_MORE = ["crf", "crf_with_given_lengths", "pretrained_encoder"]


def tensor_names(outputs):
    return [output.name if ":" in output.name else f"{output.name}:0" for output in outputs]


@pytest.fixture(scope="module")
def unnamed(tf1, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unnamed")
    return folder, tf1("unnamed_outputs.write", folder, KINDS)


@pytest.mark.parametrize("kind", KINDS)
def test_structure_alone_finds_the_prediction(unnamed, kind):
    folder, wanted = unnamed
    outputs = tfckpt.describe(folder / f"{kind}.meta").outputs
    assert tensor_names(outputs)[0] in wanted[kind]
    assert all(output.reasons for output in outputs)


def default_names(path):
    return {name if ":" in name else f"{name}:0" for name in default_outputs(tfckpt.describe(path)._program)}


@pytest.mark.parametrize("kind", sorted(set(KINDS) - set(SEPARATE_NETWORKS)))
def test_every_head_is_taken_and_nothing_else(unnamed, kind):
    folder, wanted = unnamed
    names = default_names(folder / f"{kind}.meta")
    assert names >= set(wanted[kind])
    assert len(names) == len(wanted[kind]) + (kind in ONE_MORE)


@pytest.mark.parametrize("kind", SEPARATE_NETWORKS)
def test_separate_networks_are_listed(unnamed, kind):
    folder, wanted = unnamed
    with pytest.raises(tfckpt.UsageError, match=r"holds 2 networks.*--output") as refusal:
        default_names(folder / f"{kind}.meta")
    assert repr(wanted[kind][0].removesuffix(":0")) in str(refusal.value)
    assert "holds 2 networks" in "".join(tfckpt.describe(folder / f"{kind}.meta").notes)


def test_the_hidden_layers_of_an_encoder_are_not_offered(unnamed):
    folder, wanted = unnamed
    assert set(tensor_names(tfckpt.describe(folder / "encoder.meta").outputs)) == set(wanted["encoder"])


def test_a_crf_is_decoded_without_its_targets(unnamed):
    assert tfckpt.describe(unnamed[0] / "crf.meta").outputs[0].needs == ["Placeholder"]


@pytest.mark.parametrize("case", [c for c in published_models() if not c.values[0] or c.values[0]["authors_outputs"]])
def test_the_authors_outputs_come_first(models, case):
    names, wanted = tensor_names(tfckpt.describe(case["path"]).outputs), case["authors_outputs"]
    assert names[0] in wanted
    assert set(wanted) <= set(names[: len(wanted) + 3])


@pytest.mark.parametrize("op", ["FunctionBufferingResourceGetNext", "ExperimentalFunctionBufferingResourceGetNext"])
def test_an_old_prefetch_to_the_gpu_is_an_input(tmp_path, op):
    (tmp_path / "graph.pbtxt").write_text(
        f'node {{ name: "buffer" op: "{op.removesuffix("GetNext")}" }}'
        f'node {{ name: "next" op: "{op}" input: "buffer" }}'
        'node { name: "y" op: "Softmax" input: "next" attr { key: "T" value { type: DT_FLOAT } } }'
    )
    found = tfckpt.describe(tmp_path / "graph.pbtxt")
    assert [(end.name, end.source) for end in found.inputs] == [("next", "dataset")]
    assert found.outputs[0].needs == ["next"]
