"""Which tensors are taken for a graph's outputs, where no signature says."""

import pytest

import tfckpt
from support import published_models

KINDS = [
    *("crf", "crf_with_given_lengths", "ctc", "translator", "language_model", "attention_classifier"),
    *("ddpg", "dqn", "actor_critic", "gaussian_policy"),
    *("wasserstein_gan", "autoencoder", "segmenter", "style_transfer"),
    *("triplets", "recommender", "second_head", "tested_without_dropout", "regression"),
]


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
