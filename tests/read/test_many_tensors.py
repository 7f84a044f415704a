"""Large indexes and runs of small tensors take shortcuts, which must give what the plain ways give."""

import json

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

import tfckpt
from support import assert_same, cli, needed
from tfckpt._diagnose.survey import Entries
from tfckpt._storage.formats.bundle import reader
from tfckpt._storage.formats.bundle.writer import entry, header
from tfckpt._storage.io.files import LocalFile
from tfckpt._storage.io.table import Table
from tfckpt._storage.io.table_builder import write_table
from tfckpt._storage.tensors import dtypes

pytestmark = pytest.mark.filterwarnings("ignore:.*(left out|strings are written)")
NUMBERS = st.sampled_from([0, 1, 127, 128, 2**31 - 1, 2**32, 2**56, 2**63 - 1, -1])


@st.composite
def entries(draw):
    dtype = dtypes.BY_NAME[draw(st.sampled_from(["float32", "int8", "bfloat16", "string", "variant"]))]
    shape = tuple(draw(st.lists(st.sampled_from([0, 1, 3, 200, 70_000]), max_size=3)))
    size = draw(st.one_of(st.just(int(np.prod(shape)) * dtype.itemsize), NUMBERS))
    crc = draw(st.sampled_from([0, 0x35, 0x28202018, 2**32 - 1]))
    raw = entry(dtype, shape, shard_id=draw(st.integers(-1, 2)), offset=draw(NUMBERS), size=size, crc32c=crc)
    at = draw(st.integers(0, len(raw)))
    changed = raw[:at] + draw(st.binary(max_size=2)) + raw[at + draw(st.integers(0, 2)) :]
    return draw(st.sampled_from([raw, raw, changed, raw[:at], raw + b"\x20\x07"]))


def described(values, few):
    errors, file = [], LocalFile("/absent/model.index")
    records = {b"": header(2), **{b"w%d\xff" % number: value for number, value in enumerate(values)}}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reader, "_FEW_ENTRIES", few)
        bundle = reader.Bundle(Entries(file, records), file, errors.append)
    fields = ("name", "dtype", "shape", "offset", "length", "crc", "position")
    tensors = [(type(t), key, *(getattr(t, field, None) for field in fields)) for key, t in bundle.data.items()]
    return tensors, list(map(str, errors)), [shard.expected for shard in bundle.shards]


@settings(max_examples=250, derandomize=True, deadline=None)
@given(st.lists(entries(), min_size=1, max_size=8))
def test_entries_decoded_together_are_what_protobuf_decodes(values):
    assert described(values, few=0) == described(values, few=100)


@pytest.fixture(scope="module")
def arrays():
    kinds = [np.float32, np.int8, np.float16, np.complex64, bool]
    made = {f"b{n // 9}/w{n % 9}": np.full((n % 3, 2)[n % 4 // 2 :], n % 100, kinds[n % 5]) for n in range(12_000)}
    return {**made, "a/words": np.array([b"a", b""], object), "é/step": np.int64(3)}


@pytest.fixture
def prefix(arrays, tmp_path):
    return tfckpt.save(arrays, tmp_path / "model")


def test_tensorflow_and_tfckpt_read_the_same(tf2, arrays, prefix):
    assert_same(tf2("reading.load", prefix), arrays)
    loaded = tfckpt.load(prefix)
    assert_same(loaded, arrays)
    assert list(loaded) == sorted(arrays) and all(
        array.flags.writeable and array.flags.aligned for array in loaded.values()
    )


def test_conversions_and_the_listing(arrays, prefix, tmp_path):
    numeric = {key: value for key, value in arrays.items() if key != "a/words"}
    assert_same(needed("safetensors.numpy").load_file(tfckpt.save(prefix, tmp_path / "w.safetensors")), numeric)
    with np.load(tfckpt.save(prefix, tmp_path / "w.npz")) as saved:
        assert_same({key: saved[key] for key in list(numeric)[::50]}, dict(list(numeric.items())[::50]))
    listed = json.loads(cli("ls", prefix, "--json").stdout)
    assert {t["name"]: tuple(t["shape"]) for t in listed["tensors"]} == {k: v.shape for k, v in arrays.items()}
    assert listed["totals"]["total"]["size"] == sum(value.size for value in arrays.values())


def test_one_bad_tensor_among_many_is_named(arrays, tmp_path):
    arrays = {key: value for key, value in arrays.items() if value.dtype != object}
    prefix = tfckpt.save({**arrays, "b900/w0": np.float32([1, np.inf])}, tmp_path / "model")
    assert tfckpt.verify(prefix).ok
    assert [problem.tensor for problem in tfckpt.verify(prefix, finite=True).problems] == ["b900/w0"]
    data = tmp_path / "model.data-00000-of-00001"
    data.write_bytes(data.read_bytes().replace(np.float32([1, np.inf]).tobytes(), bytes(8)))
    assert [problem.tensor for problem in tfckpt.verify(prefix).problems] == ["b900/w0"]
    for read in (tfckpt.load, lambda source: tfckpt.save(source, tmp_path / "out.safetensors")):
        with pytest.raises(tfckpt.CorruptError, match="b900/w0"):
            read(prefix)


def test_keys_must_ascend_across_blocks(tmp_path):
    with open(tmp_path / "table", "wb") as out:
        write_table(out, [(b"b", bytes(300_000)), (b"a", b"")])
    with pytest.raises(tfckpt.CorruptError, match="out of order"):
        list(Table(LocalFile(str(tmp_path / "table"))).pages())
