"""TensorFlow writes random checkpoints; we read the same, and it reads the same from our copy."""

import filecmp
import itertools
import math
import struct

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from hypothesis.extra import numpy as npst

import tfckpt
from support import assert_same, cli
from tfckpt._storage.formats.bundle.writer import entry, write_index
from tfckpt._storage.io.crc import crc32c, mask, masked_crc32c
from tfckpt._storage.io.table import Table
from tfckpt._storage.tensors.dtypes import BY_NAME

V1_TYPES = "float32 float64 float16 int8 int16 int32 int64 uint8 uint16 bool complex64 complex128 string".split()
V1_TYPES += ["qint8", "quint8", "qint32"]
V2_TYPES = [name for name, dtype in BY_NAME.items() if dtype.kind != "opaque"]
NAMES = st.text(st.characters(codec="utf-8"), min_size=1, max_size=12)


def values(dtype, shape, seed):
    random, count = np.random.default_rng(seed), math.prod(shape)
    if dtype == "string":
        items = [random.bytes(random.choice([0, 1, 5, 200])) for _ in range(count)]
        return np.array(items, object).reshape(shape)
    numbers = random.normal(size=count) * (100 if BY_NAME[dtype].kind == "int" else 1)
    kind = BY_NAME[dtype].kind
    numbers = numbers + 1j * numbers[::-1] if kind == "complex" else numbers > 0 if kind == "bool" else numbers
    return (numbers.astype(np.int64) if kind == "int" else numbers).astype(BY_NAME[dtype].numpy).reshape(shape)


def boxes(draw, region, depth):
    """Cut a region again and again, each time along any axis."""
    axes = [axis for axis, (start, stop) in enumerate(region) if stop - start > 1]
    if not (axes and depth and draw(st.booleans())):
        return [region]
    axis = draw(st.sampled_from(axes))
    start, stop = region[axis]
    at = draw(st.integers(start + 1, stop - 1))
    halves = [(*region[:axis], span, *region[axis + 1 :]) for span in ((start, at), (at, stop))]
    return [box for half in halves for box in boxes(draw, half, depth - 1)]


@st.composite
def checkpoints(draw, types):
    """The expected arrays and dtypes, and each shard's save items."""
    arrays, shards = {}, [[] for _ in range(draw(st.integers(1, 3)))]
    for name in draw(st.lists(NAMES, min_size=1, max_size=6, unique=True)):
        dtype = draw(st.sampled_from(types))
        shape = tuple(
            draw(st.lists(st.sampled_from([0, 1, 2, 3, 7, 70]), max_size=2)) + draw(st.lists(st.just(2), max_size=2))
        )
        array = values(dtype, shape, draw(st.integers(0, 99)))
        arrays[name] = dtype, array
        pieces = boxes(draw, tuple((0, size) for size in shape), 3 if array.size else 0)
        dash = draw(st.booleans())
        for box in draw(st.permutations(pieces)):
            spans = ["-" if dash and b - a == size else f"{a},{b - a}" for (a, b), size in zip(box, shape, strict=True)]
            spec = f"{' '.join(map(str, shape))} {':'.join(spans)}" if len(pieces) > 1 else ""
            piece = array[(*(slice(*span) for span in box), ...)]
            draw(st.sampled_from(shards)).append((name, spec, dtype, piece))
    return arrays, [shard for shard in shards if shard]


def check(oracle, folder, version, case):
    arrays, shards = case
    oracle(f"writing.{version}", folder / "theirs", shards)
    checkpoint = tfckpt.open(folder / "theirs")
    assert list(checkpoint) == sorted(arrays, key=str.encode)
    assert {name: tensor.tf_dtype for name, tensor in checkpoint.items()} == {k: v[0] for k, v in arrays.items()}
    assert_same(tfckpt.load(checkpoint), {name: array for name, (_, array) in arrays.items()})
    # An edit that changes nothing, so that the bytes go through the writer rather than being copied.
    tfckpt.save(tfckpt.assign(checkpoint, {}), folder / "ours")
    items = [item for shard in shards for item in shard]
    restored = oracle("reading.restore", folder / "ours", [item[:3] for item in items])
    for (*_, piece), theirs in zip(items, restored, strict=True):
        assert_same({"": theirs}, {"": piece})
    if version == "v2" and len(shards) == 1:
        for suffix in (".index", ".data-00000-of-00001"):
            assert filecmp.cmp(folder / f"theirs{suffix}", folder / f"ours{suffix}", shallow=False)


@settings(max_examples=150)
@given(case=checkpoints(V2_TYPES))
def test_v2(tf2, tmp_path_factory, case):
    check(tf2, tmp_path_factory.mktemp("v2"), "v2", case)


@pytest.mark.parametrize("version", ["v1", "v2"])
@given(case=checkpoints(V1_TYPES))
def test_tensorflow_1(tf1, tmp_path_factory, version, case):
    check(tf1, tmp_path_factory.mktemp(version), version, case)


def test_an_index_of_several_blocks(tf2, tmp_path):
    random = np.random.default_rng(0)
    arrays = {random.bytes(120).hex(): ("int32", np.array([i], np.int32)) for i in range(3000)}
    check(tf2, tmp_path, "v2", (arrays, [[(name, "", *value) for name, value in arrays.items()]]))
    assert len(Table(tfckpt.open(tmp_path / "theirs")._contents.files[-1]).handles) > 2


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_large_tensors_and_their_regions(tf2, tmp_path, version):
    arrays = {name: values(name, (700, 30, 40), 0) for name in ("float32", "complex64", "int16")} | {"a": np.ones(3)}
    tf2(f"writing.{version}", tmp_path / "m", [[(k, "", v.dtype.name, v) for k, v in arrays.items()]])
    checkpoint = tfckpt.open(tmp_path / "m")
    assert_same(tfckpt.load(checkpoint), arrays)
    assert_same(tf2("reading.load", tfckpt.save(tfckpt.assign(checkpoint, {}), tmp_path / "ours")), arrays)
    for name, index in itertools.product(list(arrays)[:3], [np.s_[650:], np.s_[:, 3], np.s_[5, 2:4, ::-7]]):
        assert np.array_equal(checkpoint[name][index], arrays[name][index])


@pytest.fixture(scope="module")
def cut_up(tf2, tmp_path_factory):
    arrays = {"a": values("float32", (5, 6, 7), 0), "b": values("float16", (2, 90), 1), "c": values("string", (9,), 2)}
    prefix = tmp_path_factory.mktemp("cut") / "m"
    tf2("writing.cut_to_fit", prefix, arrays, 230)
    return tfckpt.open(prefix), arrays


def test_pieces_that_form_no_grid(cut_up):
    checkpoint, arrays = cut_up
    assert len(checkpoint["a"]._data.parts) > 3
    assert_same({name: np.asarray(checkpoint[name]) for name in arrays}, arrays)


@settings(max_examples=200)
@given(index=npst.basic_indices((5, 6, 7), allow_newaxis=True) | npst.integer_array_indices((5, 6, 7)))
def test_any_index_gives_what_numpy_gives(cut_up, index):
    checkpoint, arrays = cut_up
    assert np.array_equal(checkpoint["a"][index], arrays["a"][index])


def test_big_endian(tf2, tmp_path):
    arrays = {name: values(name, (2, 3), 0) for name in ("float32", "complex128", "int16", "bfloat16", "uint8")}
    entries, data = {b"": b"\x08\x01\x10\x01\x1a\x02\x08\x01"}, b""
    for name, array in arrays.items():
        raw = (array.view(np.uint16) if name == "bfloat16" else array).byteswap().tobytes()
        entries[name.encode()] = entry(
            BY_NAME[name], (2, 3), offset=len(data), size=len(raw), crc32c=masked_crc32c(raw)
        )
        data += raw
    lengths = struct.pack(">I", 2)
    tail = struct.pack(">I", masked_crc32c(lengths)) + b"hi"
    entries[b"text"] = entry(BY_NAME["string"], (), offset=len(data), size=7, crc32c=mask(crc32c(lengths + tail)))
    (tmp_path / "m.data-00000-of-00001").write_bytes(data + b"\x02" + tail)
    with (tmp_path / "m.index").open("wb") as out:
        write_index(out, entries)
    expected = tf2("reading.load", tmp_path / "m")
    assert_same(expected, {**arrays, "text": b"hi"})
    assert_same(tfckpt.load(tmp_path / "m"), expected)
    assert np.array_equal(tfckpt.open(tmp_path / "m")["complex128"][1, 1:], arrays["complex128"][1, 1:])
    assert_same(tf2("reading.load", tfckpt.save(tfckpt.assign(tmp_path / "m", {}), tmp_path / "little")), expected)


def test_variants_are_listed_left_out_of_load_and_copied(tf2, tmp_path):
    tf2("writing.iterator", tmp_path / "m", 4)
    assert "variant" in cli("ls", tmp_path / "m").stdout
    with pytest.warns(UserWarning, match="variant"):
        assert_same(tfckpt.load(tmp_path / "m"), tf2("reading.load", tmp_path / "m"))
    tfckpt.save(tfckpt.assign(tmp_path / "m", {"weight": [3, 4]}), tmp_path / "new")
    assert tf2("writing.next_element", tmp_path / "new") == 4
