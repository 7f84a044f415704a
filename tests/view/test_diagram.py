"""What the diagram shows of a model: its layers, repeats, loops and edges."""

# ruff: noqa: RUF001 - the page writes sizes with a multiplication sign

import itertools

import pytest
from hypothesis import given, settings, strategies as st

import tfckpt
from pages import CYCLES, card, edge_labels, labels, words
from tfckpt._view.cycles import cycles_among
from tfckpt._view.page import page_data

LAPTOP = (1366, 660)


@pytest.fixture(scope="module")
def keras_files(tf2, tmp_path_factory):
    folder = tmp_path_factory.mktemp("keras")
    tf2("viewing.keras_files", folder)
    return folder


def graph_file(folder, nodes):
    """A text graph, from each node's name and inputs."""
    kinds = {name: "AddN" if inputs else "Placeholder" for name, inputs in nodes.items()}
    text = "".join(f'node {{ name: "{name}" op: "{kinds[name]}" input: {inputs} }}\n' for name, inputs in nodes.items())
    (folder / "graph.pbtxt").write_text(text)
    return folder / "graph.pbtxt"


def assert_all_in_sight(page):
    canvas = page.locator("#canvas").bounding_box()
    for box in (slot.bounding_box() for slot in page.locator(".slot").all()):
        assert canvas["x"] <= box["x"] <= canvas["x"] + canvas["width"] - box["width"]
        assert canvas["y"] <= box["y"] <= canvas["y"] + canvas["height"] - box["height"]
    assert page.evaluate("camera.scale") * 13 >= 10  # the labels' size in pixels


def test_a_keras_file_is_a_diagram_with_a_loop_inside_its_lstm(visit, published):
    page = visit(published("maintenance-lstm"))
    assert (words(page)["lstm_1"], words(page)["dropout_1"]) == ("LSTM, 100 units", "Dropout")
    assert edge_labels(page)["lstm_1", "dropout_1"] == "?×50×100"
    assert "unknown" not in page.inner_text("#panel")
    card(page, "lstm_1").dblclick()
    assert words(page)["while"] == "Loop · LSTM, 100 units"
    card(page, "while").dblclick()
    assert [label.split()[0] for label in labels(page) if " " in label] == ["from", "to"]
    assert page.locator(".edge.again").count() == 2
    assert "next step ?×100" in page.locator(".shape").all_text_contents()


def test_a_layer_of_loose_ops_is_named_as_in_pytorch(visit, tf2_graph, tmp_path):
    tf2_graph("layer_spellings.scoped_weights", tmp_path / "m")
    assert words(visit(tmp_path / "m"))["hidden"] == "Dense 4 → 3"
    assert "hidden.weight" in tfckpt.to_torch(tmp_path / "m")


def test_loose_ops_make_one_layer_and_arithmetic_on_shapes_gets_no_card(visit, published):
    page = visit(published("frozen-lstm"))
    assert words(page)["pred"] == "Dense 128 → 10" and "MatMul" not in labels(page)
    assert "×28" in card(page, "rnn").inner_text() and words(page)["rnn"] == "LSTM, 128 units"
    assert page.evaluate("ops.some((op) => op.op === 'Shape')")
    assert not {"Shape", "Pack", "Fill"} & set(page.evaluate("state.level.leaves.map((leaf) => leaf.op.op)"))


def test_unrolled_steps_are_one_card_whose_weights_count_once(visit, tf1, tmp_path):
    prefix = tf1("viewing.recurrences", tmp_path / "m")
    page = visit(prefix)
    found = page.evaluate("state.level.children.map(({ summary, repeats }) => [summary.words, repeats, summary.size])")
    assert ["LSTM, 32 units", 50, 4 * 32 * (3 + 32 + 1)] in found
    assert ["2 layers, with GRU", 8, 3 * 5 * (3 + 5 + 1) + 5 * 3 + 3] in found
    assert len(found) < 15 and page.evaluate(CYCLES) == []
    assert sum(size for _, _, size in found) == sum(tensor.size for tensor in tfckpt.open(prefix).values())

    card(page, "looped").dblclick()
    card(page, "while").dblclick()
    assert page.locator(".edge.again").count() == 1 and page.locator(".port").count() == 2
    assert not {"Enter", "Switch", "LoopCond"} & set(page.evaluate("state.level.leaves.map((leaf) => leaf.op.op)"))


def test_each_use_of_shared_weights_is_marked(visit, keras_files, published):
    page = visit(published("siamese-slim"))
    first, second = card(page, "model/conv1"), card(page, "model_1/conv1")
    assert "shared" in first.inner_text() and "shared" in second.inner_text()
    assert (first.locator(".count").count(), second.locator(".count").count()) == (1, 0)
    second.click()
    page.locator("#panel section", has_text="Shares weights with").get_by_role("button").click()
    assert page.inner_text("#panel h2") == "model/conv1"
    page = visit(keras_files / "siamese.keras")
    assert "×2" in card(page, "twin").inner_text()
    assert page.locator(".card .count").all_inner_texts() == ["30", "13"]


def test_a_u_net_is_a_u_and_each_edge_has_its_own_shape(visit, published):
    page = visit(published("phasenet-unet"), window=LAPTOP)
    assert_all_in_sight(page)
    for depth in range(4):
        down, up = (card(page, f"{way}Conv_{depth}").bounding_box() for way in ("Down", "Up"))
        assert down["y"] == up["y"] and down["x"] < up["x"]
    assert edge_labels(page)["DownConv_0", "DownConv_1"] == "200×750×1×8"
    assert edge_labels(page)["DownConv_0", "UpConv_0"] == "200×3000×1×8"
    assert page.locator(".shape.spare").count() == 0


def test_a_flat_u_net_is_grouped_into_its_stages(visit, keras_files):
    page = visit(keras_files / "unet.h5", window=LAPTOP)
    assert_all_in_sight(page)
    skips = page.evaluate("drawn.edges.filter((edge) => edge.kind === 'skip').map((edge) => edge.label.textContent)")
    assert sorted(skips) == ["?×16×16×8", "?×32×32×4", "?×64×64×2", "?×8×8×16"]


def test_an_opened_layer_names_all_its_sources(visit, tmp_path):
    sources = [f"in_{name}" for name in "abcdefgh"]
    nodes = {"x": [], **{now: [last] for last, now in itertools.pairwise(["x", *sources])}}
    page = visit(graph_file(tmp_path, {**nodes, "mix/sum": sources, "mix/twice": ["mix/sum"] * 2}))
    card(page, "mix").dblclick()
    card(page, "from 3 others").click()
    named = [label.removeprefix("from ") for label in labels(page) if label.startswith("from in")]
    assert [*named, *page.locator("#panel .item .clip").all_inner_texts()] == sources


@settings(max_examples=40, deadline=None)
@given(st.lists(st.tuples(st.sampled_from(["", "a/", "b/", "a/c/", "d/"]), st.sets(st.integers(0, 40), max_size=2))))
def test_grouping_loses_no_op_and_makes_no_cycle(tmp_path_factory, choices):
    nodes = {"x": []}
    for number, (scope, picks) in enumerate(choices):
        nodes[f"{scope}n{number}"] = [list(nodes)[pick % len(nodes)] for pick in picks or [0]]
    data = page_data(tfckpt.open(graph_file(tmp_path_factory.mktemp("graph"), nodes), weights=False)._contents)
    (cards,) = data["diagrams"]
    assert sorted(data["ops"][entry["op"]][0] for entry in cards if "op" in entry) == sorted(nodes)
    for level in (entry for entry in cards if "children" in entry):
        count = len(level["children"])
        links = [(path[0], path[-1]) for path, _, _ in level.get("edges", ()) if max(path[0], path[-1]) < count]
        assert cycles_among(range(count), links) == []


def test_cycles_are_found():
    assert sorted(cycles_among(range(6), [(0, 1), (1, 2), (2, 1), (2, 3), (3, 4), (4, 5), (5, 3)])) == [
        [1, 2],
        [3, 4, 5],
    ]


def test_without_a_graph_the_tiles_keep_the_order_that_the_file_gives(visit, corpus, keras_files, saved):
    page = visit(tfckpt.open(corpus / "m3gnet"))
    names = page.evaluate("state.level.leaves.map((leaf) => leaf.own[0].variable)")
    assert "embedding" in names[0] and names[-1].startswith("pipe_49/")  # the readout
    page = visit(keras_files / "weights.h5")
    assert labels(page) == ["twin", "alike"] and "the file lists them" in page.inner_text("#panel")
    assert "order is unknown" in visit(saved({"b/w": [1.0], "a/w": [2.0]})).inner_text("#panel")
