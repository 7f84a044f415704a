"""The blocks of real models. Each is found in a scrambled graph, and is run after it has been written out again."""

from collections import Counter
from types import SimpleNamespace

import pytest

import tfckpt
from block_graphs import outlined_and_inlined, scrambled, variants_of
from support import assert_agrees, needed, published_models, reference_run
from tfckpt._graph.attributes import Template
from tfckpt._layers.blocks import find_blocks
from tfckpt._layers.raising import raise_layers

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

#: For each block, how many uses each of its variants has.
PUBLISHED = {
    "teachable-mobilenet-nested": [[10, 4, 2, 1]],
    "mlperf-resnet8": [[2, 1]],
    "mlperf-kws-dscnn": [[4]],
    "frozen-lstm": [],
    "comyco-tflearn-abr": [],
    "dcscn-x2": [[8]],
    "fsrcnn-x3-iterator": [[4]],
    "siamese-slim": [[3]],
    "facemask-ssd-frozen": [[6]],
    "detext-tiny-bert": [],
    "srcnn": [],
    "pensieve-a3c": [],
    "retinexnet-decom": [],
}


@pytest.fixture
def through_blocks(monkeypatch, tmp_path):
    """Exports to ONNX by way of the blocks. Gives them, the original name of each node, and ONNX Runtime's answers."""

    def export(source, feeds, **options):
        found = SimpleNamespace()

        def raise_and_go_through_blocks(graph):
            graph, found.names = scrambled(raise_layers(graph))
            found.blocks = find_blocks(graph)
            return outlined_and_inlined(graph, found.blocks)

        monkeypatch.setattr("tfckpt._translate.onnx.files.raise_layers", raise_and_go_through_blocks)
        exported = tfckpt.export(source, tmp_path / "m.onnx", **options)
        session = needed("onnxruntime").InferenceSession(exported.path)
        found.answers = session.run(None, {end.name: feed for end, feed in zip(exported.inputs, feeds, strict=True)})
        return found

    return export


def ops_of(use):
    return Counter(node.op for node in use.nodes)


@pytest.mark.parametrize("case", [case for case in published_models() if case.id in (*PUBLISHED, "no-models")])
def test_published_models_have_their_blocks_and_keep_their_answers(models, through_blocks, case):
    run, feeds, expected = reference_run(case)
    ends = {} if case["kind"].startswith("keras") else {key: run.get(key) for key in ("inputs", "outputs", "signature")}
    found = through_blocks(case["path"], feeds, inference=False, **ends)
    assert list(map(variants_of, found.blocks)) == PUBLISHED[case["name"]]
    for answer, wanted in zip(found.answers, expected, strict=True):
        assert_agrees(answer, wanted)


def test_a_mobilenet_v2_is_cut_where_its_names_say(models, through_blocks):
    (case,) = (case.values[0] for case in published_models() if case.id == "teachable-mobilenet-nested")
    found = through_blocks(case["path"], reference_run(case)[1])
    ((chain,),) = (block.chains for block in found.blocks)
    for use, prefix in zip(chain, ["expanded_conv_", *(f"block_{n}_" for n in range(1, 17))], strict=True):
        named = {node for node, name in found.names.items() if f"/{prefix}" in name and node.op != "Const"}
        assert set(use.nodes) == named


def test_a_resnet_50_has_16_blocks_whose_sizes_and_strides_are_settings(tf2, through_blocks, tmp_path):
    path, feeds, (expected,) = tf2("keras_applications_seeded.write", "ResNet50", tmp_path)
    found = through_blocks(path, feeds)
    assert_agrees(found.answers[0], expected)
    (block,) = found.blocks
    assert (variants_of(block), block.chains) == ([12, 4], [block.uses])
    stages = {2: 3, 3: 4, 4: 6, 5: 3}
    ends = [f"conv{stage}_block{n + 1}_out/Relu" for stage, count in stages.items() for n in range(count)]
    assert [found.names[use.nodes[-1]] for use in block.uses] == ends

    def settings(use):
        return Counter(item for name, item in use.settings.items() if not name.startswith("_"))

    assert settings(block.uses[4]) == Counter([128, 512])
    assert settings(block.uses[0]) == Counter([64, 64, 256, (1, 1, 1, 1)])
    assert settings(block.uses[3]) == Counter([256, 128, 512, (1, 2, 2, 1)])
    for use in block.uses:
        for argument, weight in zip(use.body.arguments[1:], use.weights, strict=True):
            sizes = argument.node.attrs["sizes"]
            assert weight.shape == tuple(use.settings[n.name] if isinstance(n, Template) else n for n in sizes)


@pytest.mark.parametrize(("name", "chains"), [("EfficientNetB0", [16]), ("DenseNet121", [6, 12, 24, 16])])
def test_other_applications_have_the_blocks_of_their_papers(tf2, through_blocks, tmp_path, name, chains):
    path, feeds, (expected,) = tf2("keras_applications_seeded.write", name, tmp_path)
    found = through_blocks(path, feeds)
    assert_agrees(found.answers[0], expected)
    assert [[len(chain) for chain in block.chains] for block in found.blocks] == [chains]


@pytest.mark.parametrize("norm_first", [False, True])
def test_a_transformers_layer_is_its_attention_and_its_feed_forward(tf2, through_blocks, tmp_path, norm_first):
    feeds, expected = tf2("blocks.transformer", tmp_path / "m.keras", norm_first)
    found = through_blocks(tmp_path / "m.keras", feeds)
    assert_agrees(found.answers[0], expected)
    encoder, decoder = found.blocks
    assert (variants_of(encoder), variants_of(decoder)) == ([3], [2])
    for block, norms in ((encoder, 2), (decoder, 3)):
        (chain,) = block.chains
        assert ops_of(chain[0])["_LayerNorm"] == norms
        assert chain[0].nodes[-1].op == ("AddV2" if norm_first else "_LayerNorm")
        assert chain[1].inputs == [*chain[0].outputs, chain[0].inputs[1]]
    assert found.names[encoder.uses[0].inputs[1].node] == "mask"
    assert decoder.uses[0].inputs[1:] == encoder.uses[-1].outputs


def test_each_unrolled_rnn_is_a_chain_of_steps_with_the_same_weights(tf2_graph, through_blocks, tmp_path):
    feeds, expected = tf2_graph("blocks.unrolled", tmp_path / "m")
    found = through_blocks(tmp_path / "m", feeds, outputs=["y"])
    assert_agrees(found.answers[0], expected)
    assert sorted(map(variants_of, found.blocks)) == [[5], [10]]
    chains = [chain for block in found.blocks for chain in block.chains]
    assert [[use.weights for use in chain] for chain in chains] == [[chain[0].weights] * 5 for chain in chains]
    assert sorted(len(chain[0].outputs) for chain in chains) == [1, 2, 2]
