"""The PyTorch code uses PyTorch's own idioms, takes other float types and devices, and goes through torch.export."""

import copy

import numpy as np
import pytest

import tfckpt
from exported import torch_answers, torch_model
from support import assert_agrees, needed, published_models, reference_run

pytestmark = pytest.mark.filterwarnings("ignore:The tensor attributes", "ignore::FutureWarning")


def export(source, folder, **ends):
    tfckpt.export(source, folder, to="torch", **ends)
    return torch_model(folder)


def in_type(model, name, *arrays):
    """The answers of a copy in another float type, as float64."""
    torch = needed("torch")
    dtype, given = getattr(torch, name), [torch.from_numpy(array.copy()) for array in arrays]
    with torch.no_grad():
        results = copy.deepcopy(model).to(dtype)(*(x.to(dtype) if x.is_floating_point() else x for x in given))
    results = results if isinstance(results, tuple) else [results]
    assert {result.dtype for result in results if result.is_floating_point()} <= {dtype}
    return [result.double().numpy() for result in results]


def assert_near(actual, expected, share):
    np.testing.assert_allclose(actual, expected, atol=share * max(1, np.abs(expected).max()))


def traced(model, arrays, free_axes):
    """With DYNAMIC, torch.export fails if the code fixes one of the free sizes."""
    torch = needed("torch")
    shapes = [{axis: torch.export.Dim.DYNAMIC for axis in free_axes if axis < array.ndim} for array in arrays]
    given = tuple(torch.from_numpy(array.copy()) for array in arrays)
    return torch.export.export(model, given, dynamic_shapes=shapes).module()


@pytest.fixture(scope="module")
def graphs(tf2_graph, tmp_path_factory):
    """For each name: the model, its code, the inputs with TensorFlow's answers, and two pieces of code."""
    folder, cases = tmp_path_factory.mktemp("idioms"), {}
    for name, case in tf2_graph("torch_idioms.write_all", folder).items():
        model = export(folder / f"{name}.pb", folder / name, inputs=["x"], outputs=["y"])
        cases[name] = model, (folder / name / "model.py").read_text(), *case
    return cases


def test_an_idiom_is_used_just_where_it_gives_tensorflows_answer(graphs, subtests):
    for name, (model, code, trials, wanted, unwanted) in graphs.items():
        with subtests.test(name):
            for x, expected in trials:
                assert_agrees(torch_answers(model, x)[0], expected)
            lines = "".join(code[code.index("class ") : code.index("def load")].split('"""')[::2])
            assert wanted in lines and unwanted not in lines, lines


@pytest.mark.parametrize(("dtype", "share"), [("float64", 1e-3), ("float16", 1e-2), ("bfloat16", 5e-2)])
def test_the_code_follows_the_models_float_type(graphs, subtests, dtype, share):
    for name, (model, _, trials, *_) in graphs.items():
        with subtests.test(name):
            assert_near(in_type(model, dtype, trials[0][0])[0], trials[0][1], share)


def test_the_code_follows_the_models_device(graphs, subtests):
    for name, (model, _, ((x, expected), _), *_) in graphs.items():
        with subtests.test(name):
            result = copy.deepcopy(model).to("meta")(needed("torch").from_numpy(x).to("meta"))
            assert result.is_meta and result.shape == expected.shape


def test_torch_export_leaves_the_free_sizes_free(graphs, subtests):
    for name, (model, _, (first, second), *_) in graphs.items():
        with subtests.test(name):
            free = [axis for axis, size in enumerate(first[0].shape) if size != second[0].shape[axis]]
            assert_agrees(torch_answers(traced(model, [second[0]], free), first[0])[0], first[1])


def test_torch_export_keeps_a_check(graphs):
    model, _, ((x, _), _), *_ = graphs["checked"]
    with pytest.raises(ValueError, match="asserts something that does not hold"):
        torch_answers(model, x + 99)
    with pytest.raises(RuntimeError, match="asserts something that does not hold"):
        torch_answers(traced(model, [x], [0]), x + 99)


@pytest.fixture(scope="module")
def masked(tf2, tmp_path_factory):
    folder = tmp_path_factory.mktemp("masked")
    trials = tf2("torch_idioms.masked_rnns", folder / "m.h5")
    return export(folder / "m.h5", folder / "out"), trials


def assert_all_agree(model, trials):
    for x, expected in trials:
        for result, wanted in zip(torch_answers(model, x), expected, strict=True):
            assert_agrees(result, wanted)


def test_masked_rnns_agree_in_every_float_type(masked):
    model, trials = masked
    assert_all_agree(model, trials)
    for dtype in ("float64", "float16"):
        for result, wanted in zip(in_type(model, dtype, trials[0][0]), trials[0][1], strict=True):
            assert_near(result, wanted, 1e-2)


def test_masked_rnns_go_through_torch_export_with_any_batch_and_length(masked):
    model, trials = masked
    assert_all_agree(traced(model, [trials[0][0]], [0]), trials[:2])
    assert_all_agree(traced(model, [trials[0][0]], [0, 1]), trials)


def test_the_last_cell_of_a_masked_lstm_has_the_gradient_of_the_layers_own(masked):
    torch, helpers = needed("torch"), type(masked[0]).forward.__globals__
    torch.manual_seed(0)
    layer, x = torch.nn.LSTM(3, 4, batch_first=True), torch.randn(1, 5, 3)
    mask = torch.tensor([[True, False, True, True, False]])
    ours = helpers["last_cell"](layer, x, mask, helpers["run_masked"](layer, x, mask))
    _, (_, theirs) = layer(x[:, mask[0]])
    slopes = [torch.autograd.grad(cell.square().sum(), list(layer.parameters())) for cell in (ours, theirs)]
    torch.testing.assert_close(*slopes)


@pytest.mark.parametrize(("maker", "seed"), [("dynamic_rnns", 0), ("keras_1_15", 100)])
def test_random_rnns_with_lengths_masks_and_first_states(tf1, tmp_path, maker, seed):
    feeds, outputs = tf1(f"random_recurrent.{maker}", tmp_path / "m", seed, count=10)
    model = export(tmp_path / "m", tmp_path / "out", inputs=list(feeds), outputs=[f"out/{name}" for name in outputs])
    for result, wanted in zip(torch_answers(model, *feeds.values()), outputs.values(), strict=True):
        assert_agrees(result, wanted)


def test_stochastic_depth_drops_whole_examples(tf2, tmp_path):
    tf2("torch_idioms.stochastic_depth", tmp_path / "m.h5")
    model, x = export(tmp_path / "m.h5", tmp_path / "out"), np.ones((64, 4, 4, 3), "float32")
    needed("torch").manual_seed(0)
    (kept,), (dropped,) = torch_answers(model, x), torch_answers(model.train(), x)
    factors = (dropped / kept).reshape(64, -1)
    assert {tuple(set(row.tolist())) for row in factors} == {(0,), (2,)}


#: Between them they have lengths, a cell without a kernel, and a rate and a training flag that are inputs.
PUBLISHED = ("thai-segmenter-bigru", "dcscn-x2", "phasenet-unet", "detext-tiny-bert")


@pytest.mark.parametrize("case", [case for case in published_models() if case.id in (*PUBLISHED, "no-models")])
def test_published_models_go_through_torch_export(models, tmp_path, case):
    run, inputs, expected = reference_run(case)
    model = export(case["path"], tmp_path / "out", **{key: run.get(key) for key in ("inputs", "outputs", "signature")})
    others = [np.roll(array, 1, 0) if array.ndim else array for array in inputs]
    for result, wanted in zip(torch_answers(traced(model, others, []), *inputs), expected, strict=True):
        assert_agrees(result, wanted)
