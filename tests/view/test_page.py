"""The page, driven in Chromium."""

# ruff: noqa: RUF001 - the page writes shapes with a multiplication sign

import itertools
import re
import shutil

import numpy as np
import pytest

import tfckpt
from pages import card, labels
from support import EXAMPLE, corpus_cases

HOSTILE = "</script><img src=x onerror=console.log('ran')>"
CONVOLUTIONS = ["Conv2d_0", *(f"Conv2d_{n}_{kind}wise" for n in range(1, 14) for kind in ("depth", "point"))]
#: Draws up to `most` levels of each diagram, selects a card on each, and returns the levels where cards overlap.
TOUR = """(most) => DATA.diagrams.flatMap((_, variant) => {
  state.variant = variant;
  return diagramOf(variant).filter((card) => card.children.length).slice(0, most).filter((level) => {
    go(level, level.children.at(-1), false);
    const boxes = [...document.querySelectorAll(".slot")].map((slot) => slot.getBoundingClientRect());
    const meet = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
    return boxes.length < level.children.length || boxes.some((a, i) => boxes.slice(0, i).some((b) => meet(a, b)));
  }).map((level) => level.label);
})"""


def names_in_table(page):
    return page.locator("#rows button").all_inner_texts()


def test_mobilenet_reads_as_a_network_on_the_first_screen(visit, scenario, oldest_tf):
    prefix = scenario("mobilenet", oldest_tf)
    page = visit(prefix)
    assert page.path.stat().st_size < 5_000_000
    canvas = page.locator("#canvas").bounding_box()
    boxes = [card(page, name).bounding_box() for name in CONVOLUTIONS]
    for box in boxes:
        assert canvas["x"] <= box["x"] <= canvas["x"] + canvas["width"] - box["width"]
        assert canvas["y"] <= box["y"] <= canvas["y"] + canvas["height"] - box["height"]
    assert boxes == sorted(boxes, key=lambda box: (box["x"], box["y"]))
    assert page.evaluate("camera.scale") * 13 >= 10  # the labels' size in pixels
    assert "?×112×112×32" in page.locator(".shape").all_text_contents()
    assert len(labels(page)) == len(CONVOLUTIONS) + 5  # two inputs, Logits, Predictions and the loss

    card(page, "Conv2d_3_pointwise").click()
    weights = page.locator(".variable").first
    values = np.asarray(tfckpt.open(prefix)["MobilenetV1/Conv2d_3_pointwise/weights"]).astype(np.float64)
    bars = weights.locator(".histogram title").all_text_contents()
    assert [int(bar.split()[0].replace(",", "")) for bar in bars] == np.histogram(values, 48)[0].tolist()
    assert weights.locator(".histogram").bounding_box()["y"] < 600
    assert "float32 · 1×1×128×128" in weights.inner_text() and f"{values.std():.4g}" in weights.inner_text()
    weights.get_by_text("RMSProp_1").click()
    weights.locator("details .histogram").wait_for()

    card(page, "Conv2d_0").dblclick()
    assert labels(page) == ["Conv2D", "BatchNorm", "Relu6", "from input", "to Conv2d_1_depthwise"]
    assert page.locator(".filters canvas").count() == 32
    card(page, "Conv2D").click()
    assert "1, 2, 2, 1" in page.locator(".attributes").inner_text()
    page.go_back()
    assert "Conv2d_13_pointwise" in labels(page)


def test_training_ops_wait_to_be_asked_for_and_names_can_be_copied(visit, scenario, oldest_tf):
    page = visit(scenario("vae", oldest_tf))
    training = {"gradients", "optimizer", "saver", "initializers"}
    assert {"encoder", "decoder", "decoder_1", "latent_variable"} <= set(labels(page))
    shown = page.evaluate("diagramOf(0)[0].leaves.map((leaf) => leaf.name)")
    assert not [name for name in shown if re.search("gradients|Adam|save|Initializer|Assign|beta._power", name)]
    assert "output" in card(page, "decoder_1").inner_text()
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.get_by_label("Copy decoder_1/Sigmoid:0").click()
    page.get_by_text("Copied").wait_for()
    assert page.evaluate("navigator.clipboard.readText()") == "decoder_1/Sigmoid:0"
    page.get_by_label("Training ops").check()
    assert training <= set(labels(page))


def test_weight_decay_is_no_layer(visit, scenario, oldest_tf):
    page = visit(scenario("detector", oldest_tf))
    weighted = page.evaluate("state.level.children.filter((card) => card.variables.length).map((card) => card.label)")
    assert weighted == ["0-convolutional", "20-convolutional", "22-convolutional"]


@pytest.mark.parametrize("signature", [True, False])
def test_a_saved_model_shows_the_body_of_its_function(visit, tf2, tmp_path, signature):
    tf2("viewing.saved_model", tmp_path / "saved", signature)
    page = visit(tmp_path / "saved")
    assert not page.evaluate("ops.filter((op) => op.op.includes('PartitionedCall')).length")
    read = page.evaluate(
        "diagramOf(0)[0].leaves.flatMap((leaf) => leaf.own.map((t) => [leaf.name, leaf.op.op, t.mean]))"
    )
    assert sorted((name.split("/")[0], op, mean) for name, op, mean in read) == [
        ("branch", "MatMul", 2),
        ("first", "MatMul", 1),
        ("loop", "MatMul", 3),
    ]
    assert page.locator(".endpoint code").all_inner_texts() == ["features", "scores" if signature else "output_0"]
    assert page.evaluate("diagramOf(0)[0].parts.length") == 1


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("case", [case for case in corpus_cases() if case.id != "damaged-all-lfs-pointers"])
def test_every_corpus_case_draws(visit, corpus, case):
    page = visit(corpus / case["checkpoint"])
    assert labels(page)
    assert page.locator(".edge").count() or not case["graph"]
    assert bool(page.locator(".badge", has_text="damaged").count()) == (case["kind"] == "damaged")
    assert page.evaluate(TOUR, 8) == []
    page.click("#tab-tensors")
    page.locator("#rows tr").last.click()
    assert page.locator(".variable").count() == 1
    assert page.evaluate("document.querySelectorAll('*').length") < 5000


def test_a_hundred_thousand_tensors_never_become_many_elements(visit, saved):
    value = np.float32(1)
    page = visit(saved({f"v{number}": value for number in range(100_000)}))
    assert page.evaluate(TOUR, 3) == []
    page.click("#tab-tensors")
    page.get_by_role("button", name="Name").click()
    assert names_in_table(page)[0] == "v99999"
    page.locator("#rows tr").last.scroll_into_view_if_needed()
    page.locator("#rows tr").nth(150).wait_for()
    assert page.evaluate("document.querySelectorAll('*').length") < 10_000
    page.evaluate("byId('scroller').scrollTop = 70_000 * ROW_HEIGHT")
    page.locator("#rows").get_by_text("v29999", exact=True).wait_for()
    page.fill("#search", "v54321")
    assert names_in_table(page) == ["v54321"]


def test_names_stay_text(visit, saved):
    names = [HOSTILE, "<!--<script>", "$script ${data}", "__proto__/constructor", "a\u202eb\udcff"]
    page = visit(saved(dict.fromkeys(names, np.arange(4.0))))
    assert page.evaluate(TOUR, 10) == []
    page.click("#tab-tensors")
    assert sorted(names_in_table(page)) == sorted([*names[:-1], "a\\u202eb\\udcff"])
    page.get_by_role("button", name=HOSTILE, exact=True).click()
    assert page.locator("#panel code").inner_text() == HOSTILE
    assert page.locator("img").count() == 0 and page.locator("script").count() == 2


def test_a_graph_with_hostile_names_loops_and_loose_ends(visit, tmp_path):
    nodes = [
        ("in", "Placeholder", []),
        (f"{HOSTILE}/a", "Add", ["in", "b", "absent:3"]),
        ("b", "<img src=x>", [f"{HOSTILE}/a", "b"]),
        ("/" * 3000, "constructor", ["b:7", "^in"]),
    ]
    text = "".join(f'node {{ name: "{n}" op: "{op}" input: {inputs} }}\n' for n, op, inputs in nodes)
    (tmp_path / "graph.pbtxt").write_text(text)
    page = visit(tmp_path / "graph.pbtxt")
    assert page.evaluate(TOUR, 30) == []
    page.fill("#search", "onerror")
    assert page.locator("#panel .item").first.get_attribute("title").startswith(HOSTILE)
    assert page.locator("img").count() == 0


def test_the_table_flags_filters_and_sorts(visit, saved):
    tensors = {"nan": [1.0, np.nan], "inf": [np.inf, 2.0], "zero": np.zeros(9), "big": [2**63 - 1, 0], "text": b"x"}
    page = visit(saved({**tensors, "empty": np.zeros((0, 2)), "wide": [-1.7976931348623157e308, 1.7e308]}))
    assert page.evaluate(TOUR, 3) == []
    page.click("#tab-tensors")
    for row in page.locator("#rows tr").all():
        row.click()
    assert "9223372036854775807" in page.inner_text("#rows")
    page.get_by_role("button", name="Max").click()
    assert names_in_table(page) == ["wide", "big", "inf", "nan", "zero", "empty", "text"]
    page.get_by_role("button", name="Flagged").click()
    assert page.locator("#rows .badge").all_inner_texts() == ["Inf", "NaN", "all zero"]


def test_damage_is_flagged_and_the_rest_is_shown(visit, tmp_path):
    folder = shutil.copytree(EXAMPLE, tmp_path / "run")
    shard = folder / "model.ckpt-200.data-00000-of-00001"
    content = bytearray(shard.read_bytes())
    content[len(content) // 2] ^= 1
    shard.write_bytes(content)
    (folder / "model.ckpt-200.meta").write_bytes(b"\x0a\x7fcut")
    with pytest.warns(UserWarning) as caught:
        page = visit(folder)
    assert any("fails its checksum" in str(warning.message) for warning in caught)
    assert "model.ckpt-200.meta" in page.locator(".note").first.inner_text()
    page.locator("#panel .item", has_text="damaged").click()
    assert "fails its checksum" in page.inner_text("#panel")
    assert page.locator(".sketch").count() > 1


def test_keyboard_pan_zoom_and_theme(visit, scenario, oldest_tf):
    page = visit(scenario("detector", oldest_tf))
    page.focus("#zoom-in")
    for key in ("Tab", "ArrowDown"):
        page.keyboard.press(key)
    assert page.inner_text("#panel h2") == "0-convolutional"
    page.keyboard.press("Enter")
    assert "BiasAdd" in labels(page)
    page.keyboard.press("Escape")
    assert "0-convolutional" in page.inner_text(":focus")
    page.keyboard.type("/22-conv\n")
    assert page.inner_text("#panel h2") == "22-convolutional"

    before = card(page, "input").bounding_box()
    page.mouse.move(30, 300)
    page.mouse.down()
    page.mouse.move(80, 320)
    page.mouse.up()
    assert card(page, "input").bounding_box()["x"] == pytest.approx(before["x"] + 50, abs=1)
    assert page.inner_text("#panel h2") == "22-convolutional"
    page.keyboard.press("+")
    assert card(page, "input").bounding_box()["width"] == pytest.approx(before["width"] * 1.25, abs=1)

    def background():
        return page.evaluate("getComputedStyle(document.body).backgroundColor")

    light = background()
    page.emulate_media(color_scheme="dark")
    assert background() != light
    page.click("#theme")
    assert background() == light


def test_a_checkpoint_with_nothing_in_it(visit, saved):
    assert "nothing to draw" in visit(saved({})).inner_text("#canvas")


def test_a_notebook_shows_a_table(browser, saved):
    page = browser.new_page(offline=True)
    page.set_content(tfckpt.open(saved({HOSTILE: np.zeros((2, 3), np.float32)}))._repr_html_())
    assert page.locator("td").all_inner_texts() == [HOSTILE, "float32", "[2, 3]", "24", "weight"]
    page.close()


def test_a_long_flat_model_is_grouped_by_the_blocks_in_its_names(visit, tmp_path):
    names = ["in", *(f"block_{n}_{part}" for n in range(20) for part in ("conv", "norm", "relu")), "out"]
    nodes = [f'node {{ name: "{name}" op: "Relu" input: "{source}" }}' for source, name in itertools.pairwise(names)]
    (tmp_path / "graph.pbtxt").write_text('node { name: "in" op: "Placeholder" }' + "".join(nodes))
    assert labels(visit(tmp_path / "graph.pbtxt")) == ["in", *(f"block_{n}" for n in range(20)), "out"]
