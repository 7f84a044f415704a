"""Moving about the page: it keeps the reader's place, and everything can be found and reached."""

import itertools

import numpy as np
import pytest

from pages import card, copied, labels

PLACE = """() => ({
  selected: document.querySelector(".card.selected")?.title,
  box: document.querySelector(".card.selected")?.getBoundingClientRect().toJSON(),
  heading: document.querySelector("#panel h2")?.textContent,
  panel: byId("panel").scrollTop,
})"""


def test_the_selection_zoom_and_scroll_position_are_kept(visit, published):
    page = visit(published("kws-dscnn-frozen"))
    page.keyboard.press("+")
    page.mouse.move(300, 300)
    page.mouse.wheel(0, 40)
    card(page, "conv_ds_1").click()
    page.evaluate("byId('panel').scrollTop = 120")
    place = page.evaluate(PLACE)
    assert place["heading"] == "conv_ds_1" and place["panel"] == 120

    def go_in():
        page.get_by_label("Open conv_ds_1").click()
        assert "conv_ds_2" not in labels(page)
        page.keyboard.press("-")

    def change_tab():
        page.click("#tab-tensors")
        page.locator("#rows tr").nth(3).click()
        page.keyboard.press("0")

    def resize():
        page.set_viewport_size({"width": 1100, "height": 600})
        page.wait_for_function("innerWidth === 1100")

    ways = {
        "Back": (go_in, page.go_back),
        "Esc": (go_in, lambda: page.keyboard.press("Escape")),
        "the path": (go_in, page.locator("#crumbs button").first.click),
        "Esc at the top": (lambda: page.keyboard.press("Escape"),),
        "the other tab": (change_tab, page.locator("#tab-network").click),
        "a reload": (page.reload,),
        "a resize": (resize, page.reload),
    }
    for name, steps in ways.items():
        for step in steps:
            step()
        assert (name, page.evaluate(PLACE)) == (name, place)

    go_in()
    inside = labels(page), page.evaluate("camera.scale")
    page.reload()
    assert (labels(page), page.evaluate("camera.scale")) == inside


def test_any_row_can_be_scrolled_to_and_stays_there(visit, saved):
    value = np.float32(1)
    page = visit(saved({f"v{number}": value for number in range(5_000)}))
    page.click("#tab-tensors")

    def top_row():
        page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
        return page.evaluate("document.elementFromPoint(30, byId('scroller').offsetTop + 45).textContent")

    page.evaluate("byId('scroller').scrollTop = 3_456 * ROW_HEIGHT")
    assert top_row() == "v3456"
    page.click("#tab-network")
    page.click("#tab-tensors")
    assert top_row() == "v3456"
    page.reload()
    assert top_row() == "v3456" and page.locator("#rows tr").count() <= 200
    page.focus("#scroller")
    page.keyboard.press("End")
    assert page.inner_text("#panel h2") == "v4999"
    assert page.locator("#rows .selected").bounding_box()["y"] < 720


def test_search_finds_what_copy_gives_and_tensorflow_takes_it(visit, scenario, oldest_tf):
    prefix = scenario("detector", oldest_tf)
    page, names = visit(prefix), []
    for label in ("input", "0-convolutional"):
        card(page, label).click()
        names.append(copied(page, page.locator("#panel .copy").first))
        page.fill("#search", names[-1])
        page.press("#search", "Enter")
        assert page.locator("#panel code").first.inner_text() == names[-1]
    assert names[0] == "input:0" and oldest_tf("viewing.can_be_fed", f"{prefix}.meta", names) == [True, True]

    page.fill("#search", "2?-conv*/conv2d")
    found = [item.get_attribute("title") for item in page.locator("#panel .item").all()]
    assert found == ["20-convolutional/Conv2D", "22-convolutional/Conv2D"]
    page.fill("#search", "gradients*Conv2DBackpropFilter")
    page.press("#search", "Enter")
    assert page.is_checked("#training") and "Conv2DBackpropFilter" in page.inner_text(".card.selected")


@pytest.mark.parametrize("name", ["mlperf-resnet8", "facemask-ssd-frozen"])
def test_the_arrow_keys_follow_the_edges_and_reach_every_card(visit, published, name):
    page = visit(published(name))
    edges = page.evaluate("drawn.edges.map(({ from, to }) => [from.number, to.number])")
    page.locator(".card.input").first.click()

    def press(key):
        page.keyboard.press(key)
        return page.evaluate("state.selected.number")

    way = [page.evaluate("state.selected.number"), *(press("ArrowDown") for _ in range(3))]
    assert all([source, target] in edges for source, target in itertools.pairwise(way))
    assert [press("ArrowUp"), way[-1]] in edges
    count = len(labels(page))
    assert len({press("ArrowRight") for _ in range(count)}) == count
