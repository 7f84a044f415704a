"""PyTorch's layouts and the names by scope, for code that the user wrote."""

import json
import pickle
import tracemalloc
from collections import OrderedDict

import numpy as np
import pytest
from hypothesis import given, strategies as st

import tfckpt
from support import EXAMPLE, assert_same, cli
from tfckpt._storage.tensors import transposed
from tfckpt._storage.tensors.data import InMemory
from tfckpt._storage.tensors.regions import slices

RANDOM = np.random.default_rng(0)


@pytest.fixture
def torch(need):
    return need("torch")


@pytest.fixture
def state(need, tmp_path):
    """`state(source)` is the state dict that safetensors' own library reads from our conversion."""
    load_file = need("safetensors.torch").load_file
    return lambda source: load_file(tfckpt.save(tfckpt.to_torch(source, by_scope=True), tmp_path / "torch.safetensors"))


def applied(torch, module, images):
    """To channels-last images."""
    with torch.no_grad():
        return module(torch.from_numpy(images).movedim(-1, 1)).movedim(1, -1).numpy()


def test_pytorch_runs_the_detector(scenario, tf, torch, need, tmp_path):
    prefix, nn = scenario("detector", tf), torch.nn
    printed = cli("convert", prefix, "--layout", "torch", "--by-scope", "-o", tmp_path / "d.safetensors").stdout
    assert "0-convolutional.weight [55, 3, 3, 3]: convolution" in printed
    assert "Conv2D '22-convolutional/Conv2D'" in printed
    layers = {
        "0-convolutional": nn.Conv2d(3, 55, 3, padding=1),
        "first": nn.LeakyReLU(0.2),
        "20-convolutional": nn.Conv2d(55, 1024, 1),
        "second": nn.LeakyReLU(0.2),
        "22-convolutional": nn.Conv2d(1024, 55, 1),
    }
    model = nn.Sequential(OrderedDict(layers))
    model.load_state_dict(need("safetensors.torch").load_file(tmp_path / "d.safetensors"))
    images = RANDOM.random((2, 13, 13, 3), np.float32)
    expected = tf("layouts.run", prefix, "output:0", {"input:0": images})
    np.testing.assert_allclose(applied(torch, model, images), expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize("graph", [True, False])
def test_pytorch_runs_a_depthwise_and_batch_norm_block(tf, torch, state, tmp_path, graph):
    telling = ["dw/depthwise_weights", "bn/gamma", "bn/beta", "bn/moving_mean", "bn/moving_variance", "pw/weights"]
    names = ["dw/p", "bn/q", "bn/rr", "bn/sss", "bn/t", "pw/u"] if graph else telling
    images, nn = RANDOM.random((2, 7, 7, 4), np.float32), torch.nn
    expected = tf("layouts.separable_block", tmp_path / "m", images, names)
    if not graph:
        (tmp_path / "m.meta").unlink()
    depthwise, pointwise = nn.Conv2d(4, 8, (3, 5), padding=(1, 2), groups=4, bias=False), nn.Conv2d(8, 8, 1, bias=False)
    model = nn.Sequential(OrderedDict(dw=depthwise, bn=nn.BatchNorm2d(8, eps=1e-3), act=nn.ReLU6(), pw=pointwise))
    model.load_state_dict(state(tmp_path / "m"))
    np.testing.assert_allclose(applied(torch, model.eval(), images), expected, rtol=0, atol=1e-4)


def test_the_op_outranks_the_name(tf, torch, state, tmp_path):
    x, functional = RANDOM.random((4, 4), np.float32), torch.nn.functional
    expected = tf("layouts.misleading_names", tmp_path / "m", x)
    weights = {name.removesuffix(".weight"): value for name, value in state(tmp_path / "m").items()}
    assert sorted(weights) == sorted(expected)
    for name, weight in weights.items():
        if name in ("lookup", "onehot"):
            found = functional.embedding(torch.tensor([2, 0]), weight)
        elif name == "line":
            found = applied(torch, lambda row, w=weight: functional.conv1d(row, w, padding=1), x[None])
        elif name == "up":
            found = applied(
                torch, lambda i, w=weight: functional.conv_transpose2d(i, w, stride=2), x.reshape(1, 2, 2, 4)
            )
        else:
            found = functional.linear(torch.from_numpy(x), weight)
        np.testing.assert_allclose(found, expected[name], atol=1e-5, err_msg=name)


def test_ops_are_found_inside_a_saved_models_functions(tf2, torch, state, tmp_path):
    expected = tf2("keras_files.traced_module", tmp_path / "m", np.array([3, 1], np.int32))
    weights = state(tmp_path / "m")
    found = torch.nn.functional.linear(weights["kernel"][[3, 1]], weights["embeddings"])
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_a_keras_file_is_decided_by_its_layers_classes(tf2, need, tmp_path):
    need("h5py")
    tf2("keras_files.write", "keras", tmp_path, ["m.weights.h5"])
    converted = tfckpt.to_torch(tmp_path / "m.weights.h5")
    shapes = {name: tensor.shape for name, tensor in converted.items()}
    assert shapes.items() >= {
        "stem.weight": (4, 3, 3, 3),
        "thin.weight": (8, 1, 3, 3),
        "steady.running_var": (8,),
        "both.depthwise_kernel": (8, 1, 3, 3),
        "both.pointwise_kernel": (2, 8, 1, 1),
        "table.weight": (9, 4),
        "level.weight": (4,),
        "head.weight": (2, 11),
    }.items()  # fmt: skip
    assert "gates" in converted.changes[-1].detail


def test_names_decide_without_a_graph_and_never_collide(tmp_path):
    expected = {
        "bert/embeddings/word_embeddings": ("bert.embeddings.weight", (2, 3)),
        "embedding_projection/kernel": ("embedding_projection.weight", (3, 2)),
        "fc1_w": ("fc1_w", (3, 2)),
        "fc.weight": ("fc.weight", (2, 3)),
        "fc/kernel": ("fc.kernel", (3, 2)),
        "a.b/centres": ("a.b.centres", (2, 3)),
        "a/b/centres": ("a.b.centres_2", (2, 3)),
    }
    path = tfckpt.save({key: np.ones((2, 3)) for key in expected}, tmp_path / "m")
    assert {name: t.shape for name, t in tfckpt.to_torch(path).items()} == dict(expected.values())


@pytest.mark.parametrize(("layer", "shape"), [("conv_dw_1", (8, 1, 3, 3)), ("headwater", (1, 8, 3, 3))])
def test_a_depthwise_layer_is_known_by_its_abbreviation(tmp_path, layer, shape):
    path = tfckpt.save({f"{layer}/kernel": np.ones((3, 3, 8, 1))}, tmp_path / "m")
    assert tfckpt.to_torch(path)[f"{layer}.weight"].shape == shape


def test_every_tensor_is_accounted_for(tmp_path):
    done = cli("convert", EXAMPLE, "--layout", "torch", "-o", tmp_path / "m.safetensors", "--json")
    kinds = {change["name"]: change["kind"] for change in json.loads(done.stdout)["changes"]}
    assert kinds == {key: "layout" if t.role == "weight" else "drop" for key, t in tfckpt.open(EXAMPLE).items()}
    assert_same(tfckpt.load(tmp_path / "m.safetensors"), pickle.loads(pickle.dumps(tfckpt.to_torch(EXAMPLE))))
    assert "never a pickle" in cli("convert", EXAMPLE, "--layout", "torch", "-o", tmp_path / "m.pt", status=2).stderr


@given(st.data(), st.lists(st.integers(0, 5), min_size=2, max_size=5), st.booleans())
def test_any_region_or_stream_equals_numpy(data, shape, depthwise):
    values = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    order = data.draw(st.permutations(range(len(shape))))
    source = transposed.Grouped(InMemory(values)) if depthwise else InMemory(values)
    turned, expected = transposed.Transposed(source, order), values.reshape(source.shape).transpose(order)
    region = tuple(tuple(sorted(data.draw(st.tuples(st.integers(0, n), st.integers(0, n))))) for n in turned.shape)
    assert_same({"w": turned.read(region)}, {"w": expected[slices(region)]})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(transposed, "_BAND_BYTES", 4 * data.draw(st.integers(8, 60)))
        assert_same({"w": np.concatenate(list(turned.chunks()))}, {"w": expected.reshape(-1)})


def test_a_large_kernel_is_read_once_in_bounded_memory_and_checksummed(web, tmp_path, monkeypatch):
    monkeypatch.setattr(transposed, "_BAND_BYTES", 1 << 20)
    kernel = RANDOM.random((4096, 2048), np.float32)
    path = tfckpt.save({"fc/kernel": kernel}, web.root / "m")
    tracemalloc.start()
    tfckpt.save(tfckpt.to_torch(path), tmp_path / "local.safetensors")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < kernel.nbytes / 4
    remote = tfckpt.save(tfckpt.to_torch(f"{web.url}/m"), tmp_path / "remote.safetensors")
    assert web.log.sent(".data-") == kernel.nbytes
    assert_same(tfckpt.load(remote), {"fc.weight": kernel.T})
    with open(f"{path}.data-00000-of-00001", "r+b") as shard:
        shard.write(b"flip")
    with pytest.raises(tfckpt.CorruptError, match="checksum"):
        tfckpt.save(tfckpt.to_torch(path), tmp_path / "damaged.safetensors")


def test_a_kernel_is_turned_whatever_else_is_done_with_it(tf1, tmp_path):
    tf1("layouts.reused_kernels", tmp_path / "m", RANDOM.random((4, 4), np.float32))
    stored, converted = tfckpt.load(tmp_path / "m"), tfckpt.load(tfckpt.to_torch(tmp_path / "m", by_scope=True))
    turned = {f"{name}.weight": stored[f"{name}/v"].T for name in ("sampled", "spectral", "lora", "down", "up")}
    expected = turned | {"hot.weight": stored["hot/kernel"].T, "already.weight": stored["already/kernel"]}
    assert_same({name: converted[name] for name in expected}, expected)


def test_keras_3s_depthwise_kernel_in_an_h5_file(tf2, torch, state, tmp_path):
    images, expected = tf2("layouts.keras_3_depthwise", tmp_path / "whole.h5")
    model = torch.nn.Sequential(OrderedDict(a=torch.nn.Conv2d(3, 6, 3, groups=3)))
    model.load_state_dict({name[name.index("a.") :]: value for name, value in state(tmp_path / "whole.h5").items()})
    np.testing.assert_allclose(applied(torch, model, images), expected, atol=1e-5)
