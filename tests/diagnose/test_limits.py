"""Files with valid checksums that claim too much, and what the fuzzer has found."""

import contextlib
import runpy

import numpy as np
import pytest

import tfckpt
from support import ROOT
from tfckpt._storage import protobuf
from tfckpt._storage.formats.bundle.writer import entry, header, write_index
from tfckpt._storage.formats.directory import listed_paths
from tfckpt._storage.io import limits
from tfckpt._storage.io.files import file_at
from tfckpt._storage.io.wire import varint
from tfckpt._storage.tensors.dtypes import BY_NAME

FLOAT = BY_NAME["float32"]
FUZZ = runpy.run_path(str(ROOT / "fuzz" / "targets.py"))


def written(folder, entries):
    with (folder / "model.index").open("wb") as out:
        write_index(out, {b"": header(1), **entries})
    (folder / "model.data-00000-of-00001").write_bytes(bytes(4))
    return folder / "model"


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ({b"x": entry(FLOAT, (1,) * 65, size=4)}, "65 axes; the limit is 64"),
        ({b"x" * 70_000: entry(FLOAT, (), size=4)}, "limit of 65,536 bytes"),
        ({b"x": entry(FLOAT, (1 << 40, 1 << 40), size=4)}, "impossible shape"),
        ({b"x": entry(FLOAT, (1 << 40,), size=4)}, "said to take 4 bytes"),
        ({b"x": entry(FLOAT, (1 << 40,), size=4 << 40)}, "cut short"),
        ({b"x": entry(BY_NAME["string"], (1 << 40,), size=1 << 41)}, "cut short"),
        ({b"x": entry(FLOAT, (), size=4, shard_id=3)}, "shard 3"),
        ({b"": header(1 << 30)}, "impossible header"),
    ],
)
def test_claims_are_refused(tmp_path, entries, cause):
    prefix = written(tmp_path, entries)
    with pytest.raises(tfckpt.Error, match=cause):
        tfckpt.load(prefix)
    assert cause in tfckpt.verify(prefix).problems[0].message


def test_too_many_entries(tmp_path, monkeypatch):
    prefix = tfckpt.save(dict.fromkeys("abc", np.zeros(1)), tmp_path / "model")
    monkeypatch.setattr(limits, "ENTRIES", 3)
    assert len(tfckpt.open(prefix)) == 3
    monkeypatch.setattr(limits, "ENTRIES", 2)
    with pytest.raises(tfckpt.UnsupportedError, match="more entries than the limit of 2"):
        tfckpt.open(prefix)


def test_a_block_that_claims_to_decompress_to_gigabytes(tmp_path):
    content = FUZZ["table_around"](varint(4_000_000_000) + b"\0a\1")
    with FUZZ["lenient"](), pytest.raises(tfckpt.CorruptError, match="decompress to 4,000,000,000 bytes"):
        list(FUZZ["tables"].Table(FUZZ["MemoryFile"](content)).pages())


def test_nesting(tmp_path):
    nested = b""
    for _ in range(2000):
        nested = b"\x12" + varint(len(nested)) + nested
    node = protobuf.serialize(protobuf.new("NodeDef", name="a", op="NoOp")) + b"\x3a" + varint(len(nested)) + nested
    (tmp_path / "deep.pb").write_bytes(b"\x0a" + varint(len(node)) + node)
    (tmp_path / "deep.pbtxt").write_text(
        'node { name: "a" op: "NoOp" experimental_type { ' + "args { " * 2000 + "}" * 2002
    )
    for name in ("deep.pb", "deep.pbtxt"):
        with pytest.raises(tfckpt.UnsupportedError, match="limit of 100 levels"):
            tfckpt.open(tmp_path / name)


def test_a_state_file_of_blank_lines(tmp_path):
    (tmp_path / "checkpoint").write_text("\n" * 300_000 + "x\nmodel_checkpoint_path: 'a'")
    assert listed_paths(file_at(tmp_path / "checkpoint")) == [["a"]]


BAD_CONFIG = tfckpt.CorruptError, "has a Keras config that cannot be read"
NO_VALUES = tfckpt.UnsupportedError, "Const that holds no plain values, at 'TensorListConcatV2/element_shape'"
#: The refusal that each finding meets. Every other finding must pass through its whole target.
REFUSED = {
    "export/build-constant-OverflowError": (tfckpt.UnsupportedError, "control flow that is not nested"),
    "export/constants-integers-error": NO_VALUES,
    "export/control_flow-unrouted-IndexError": (tfckpt.CorruptError, r"\(Switch\) has 0 inputs in place of 2"),
    "export/forward_pass-write-TypeError": (tfckpt.CorruptError, r"\(Sub\) has 1 inputs in place of 2"),
    "export/lists-rows-AttributeError": NO_VALUES,
    "export/shapes-listcomp-TypeError": (tfckpt.UsageError, "'PartitionedCall' is an op with no value"),
    "export/tensor-dtype-AssertionError": (tfckpt.CorruptError, "'Placeholder_1' .* has no dtype"),
    "export/tensor-known-HangError": (tfckpt.CorruptError, "'output_2' .* has no dtype"),
    "keras/_names-encode-UnicodeEncodeError": BAD_CONFIG,
    "keras/archive-write_archive-TypeError": BAD_CONFIG,
    "keras/images-spreading-ValueError": BAD_CONFIG,
    "keras/recurrent-scaled-IndexError": BAD_CONFIG,
    "keras/recurrent-scaled-ValueError": BAD_CONFIG,
    "keras/weights-load-AssertionError": (tfckpt.CorruptError, "the weights of 'lstm_1' have shapes that do not fit"),
    "tfjs/graph-graph_def-SystemError": (tfckpt.CorruptError, "has a graph that cannot be read"),
    "tfjs/peephole-init-StopIteration": (tfckpt.UsageError, "a signature with no outputs"),
    "tflite/peephole-init-StopIteration": (tfckpt.UsageError, "a signature with no outputs"),
    "tflite/graph_def-nodes-UnicodeEncodeError": (tfckpt.UnsupportedError, "\ufffd is a custom operator"),
}
FINDINGS = ROOT / "fuzz" / "findings"


@pytest.mark.parametrize("name", sorted({*REFUSED, *(f"{p.parent.name}/{p.name}" for p in FINDINGS.glob("*/*"))}))
def test_a_finding_passes_or_meets_its_refusal(name):
    expected = contextlib.nullcontext()
    if name in REFUSED:
        error, cause = REFUSED[name]
        expected = pytest.raises(error, match=cause)
    path = FINDINGS / name
    with FUZZ["lenient"](), expected:
        FUZZ["TARGETS"][path.parent.name](path.read_bytes())


# The targets let some errors pass, so that the fuzzer gets further. These two findings lie behind that.


def test_the_v1_finding_spares_its_sound_tensor():
    parts = (FINDINGS / "v1" / "wire-delimited_fields-RecursionError").read_bytes().split(FUZZ["SEPARATOR"])
    with FUZZ["lenient"]():
        data = FUZZ["read_v1"]([FUZZ["_table_of"](parts)])
        assert data["Variable_6"].load().shape == data["Variable_6"].shape
        with pytest.raises(tfckpt.CorruptError, match="has a damaged SavedTensorSlices record"):
            data["Variable_4"].load()


def test_a_keras_name_that_is_no_text_passes_through_the_graph():
    with FUZZ["lenient"]():
        contents = FUZZ["_keras_file"]((FINDINGS / "keras" / "graph_def-nodes-UnicodeEncodeError").read_bytes())
        FUZZ["_through_passes"](contents.network)
