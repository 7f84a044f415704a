"""The page of every published model, against what the library says of the model."""

# ruff: noqa: RUF001 - the page writes shapes with a multiplication sign

import math

import numpy as np
import pytest

import tfckpt
from pages import CYCLES, pointed_at
from support import published_models
from tfckpt._graph.graph import ancestors

SEEN = """() => ({
  edges: drawn.edges.filter((edge) => edge.label && edge.values.length === 1 && edge.kind !== "again")
    .map(({ values: [value], label }) => [`${value.op.raw}:${value.number}`, value.op.enclosed, label.textContent]),
  ends: endpoints.map(({ mark, value }) => [mark, value.handle, value.shape]),
  counted: sum(state.level.children, (card) => card.summary.size),
  unused: tensors.filter((tensor) => !state.level.appliers.has(tensor)).map((tensor) => tensor.key),
  tensors: tensors.map(({ key, shape, min, max, values }) => [key, shape, min ?? null, max ?? null, values || null]),
})"""


def shape_text(shape):
    text = "×".join("?" if size is None else str(size) for size in shape)
    return f"[{text}]" if len(shape) == 1 else text


def check_shapes(seen, description):
    for mark, listed in (("input", description.inputs), ("output", description.outputs)):
        shown = [(handle, shape) for own, handle, shape in seen["ends"] if own == mark]
        for end, (handle, shape) in zip(listed, shown, strict=False):
            assert handle in (end.alias, end.name, f"{end.name}:0") or handle.startswith("output_")
            assert shape == end["shape"]
        assert bool(shown) == bool(listed)
    keys = {end.alias for end in description.inputs}
    for name, enclosed, label in seen["edges"]:
        node, _, number = name.rpartition(":")
        if not enclosed and label != "list" and node not in keys:
            assert (name, label) == (name, shape_text(description.node(node).outputs[int(number)].shape))


def keys_needed(checkpoint, description):
    """The matrices that the first output is computed from."""
    graph = checkpoint._contents.network.graph
    values = filter(None, (graph.value(output.name) for output in description.outputs[:1]))
    keys = (node.stored.key if node.stored else node.name for node in ancestors(value.node for value in values))
    return [key for key in keys if key in checkpoint and len(checkpoint[key].shape) > 1]


def check_values(seen, checkpoint):
    for key, _, low, high, values in seen["tensors"]:
        if low is None:
            continue
        array = np.asarray(checkpoint[key])
        finite = array[np.isfinite(array)]
        assert (key, *np.array([low, high]).astype(array.dtype)) == (key, finite.min(), finite.max())
        assert values or array.size > 16
        if values and array.dtype != bool:
            np.testing.assert_array_equal(np.array(values).astype(array.dtype), array.reshape(-1))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("case", published_models())
def test_the_page_agrees_with_the_library(visit, models, case):
    page, checkpoint = visit(case["path"], window=(1366, 660)), tfckpt.open(case["path"])
    seen = page.evaluate(SEEN)
    assert seen["edges"] or len(seen["tensors"]) < 9
    assert page.evaluate(CYCLES) == []
    description = tfckpt.describe(checkpoint)
    check_shapes(seen, description)

    assert [(key, tuple(shape)) for key, shape, *_ in seen["tensors"]] == [(k, t.shape) for k, t in checkpoint.items()]
    sizes = {key: math.prod(tensor.shape) for key, tensor in checkpoint.items() if tensor.role == "weight"}
    assert seen["counted"] == sum(size for key, size in sizes.items() if key not in seen["unused"])
    assert [key for key in keys_needed(checkpoint, description) if key in sizes and key in seen["unused"]] == []
    assert page.locator("#trouble").is_hidden() == case["has_weights"]

    if case["has_weights"]:
        check_values(seen, checkpoint)
    if case["has_weights"] and max(sizes.values(), default=0) > 16:
        key = max(sizes, key=sizes.get)
        page.evaluate("(key) => select(tensors.find((tensor) => tensor.key === key))", key)
        index, value = pointed_at(page, page.locator("#panel canvas").last, 0.7, 0.6)
        assert checkpoint[key].dtype.type(value) == np.asarray(checkpoint[key])[index]
