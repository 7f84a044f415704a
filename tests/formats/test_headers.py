"""What the headers of .npy and safetensors files hold."""

import numpy as np
import pytest

import tfckpt
from support import EXAMPLE

METADATA = {"format": "pt", "licence": "Apache-2.0 \u00e9"}


def test_safetensors_metadata_survives_edits_selections_and_sharding(tmp_path, need):
    source = tmp_path / "in.safetensors"
    need("safetensors.numpy").save_file({"a": np.ones(4, np.float32), "b": np.ones(2, np.float32)}, source, METADATA)
    results = [tfckpt.cast(source, "float16"), tfckpt.average([source, source]), {"a": tfckpt.open(source)["a"]}]
    results.append(tfckpt.save(source, tmp_path / "sharded.safetensors", shard_size=8))
    for number, result in enumerate(results):
        tfckpt.save(result, tmp_path / f"{number}.safetensors")
    written = list(tmp_path.glob("*.safetensors"))
    assert len(written) == 7
    for path in written:
        with need("safetensors").safe_open(path, "numpy") as file:
            assert file.metadata() == METADATA, path


def npy(path, header, version=1):
    text = header.encode() + b"\n"
    size = len(text).to_bytes(2 if version == 1 else 4, "little")
    path.write_bytes(b"\x93NUMPY" + bytes([version, 0]) + size + text + np.arange(6, dtype="<i4").tobytes())
    return path


@pytest.mark.parametrize("version", [1, 2, 3])
@pytest.mark.parametrize(
    "header",
    [
        "{'descr': '<i4', 'fortran_order': False, 'shape': (2L, 3L), }",
        '{"shape": (0x2, 3), "fortran_order": False, "descr": "int32"}',
        "{'descr': '<i4', 'fortran_order': False, 'shape': (6,), 'shape': (2, 3)}",
    ],
)
@pytest.mark.filterwarnings("error")
def test_an_npy_header_means_what_it_means_to_numpy(tmp_path, header, version):
    assert tfckpt.load(npy(tmp_path / "a.npy", header, version))["a"].tolist() == [[0, 1, 2], [3, 4, 5]]


@pytest.mark.parametrize(
    "header",
    [
        "{'descr': '<i4', 'fortran_order': False, 'shape': (-2, -3)}",
        "{'descr': (), 'fortran_order': False, 'shape': (6,)}",
        "{'descr': '<i4', 'fortran_order': False, 'shape': (6,), 1: 2}",
        "{'descr': '<i4', 'fortran_order': False, 'shape': (6,",
        "{'descr': '<i4', 'fortran_order': False, 'shape': (len('sixsix'),)}",
        "(" * 5000,
        "-" * 9000 + "1",
        " " * 20000,
    ],
    ids=range(8),
)
def test_a_damaged_npy_header(tmp_path, header):
    with pytest.raises(tfckpt.CorruptError):
        tfckpt.open(npy(tmp_path / "a.npy", header))


def test_the_torch_layout_says_that_it_is_one(tmp_path, need):
    path = tfckpt.save(tfckpt.to_torch(EXAMPLE), tmp_path / "model.safetensors")
    with need("safetensors").safe_open(path, "numpy") as file:
        assert file.metadata() == {"format": "pt"}
