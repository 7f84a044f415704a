import shutil

import numpy as np
import pytest

import tfckpt


@pytest.fixture(scope="session")
def arrays():
    random = np.random.default_rng(0)
    made = {f"layer{number}/kernel": random.standard_normal((100, 300), np.float32) for number in range(6)}
    return {**made, "step": np.int64(5), "words": np.array([b"a\nb", b"c"], object)}


@pytest.fixture(scope="session")
def originals(oldest_tf, arrays, tmp_path_factory):
    """Folders written by TensorFlow. `later` is the same model with other values."""
    root = tmp_path_factory.mktemp("originals")
    later = {name: value if name == "words" else value + 1 for name, value in arrays.items()}
    for name, values, options in [
        ("v2", arrays, {}),
        ("later", later, {}),
        ("v2-sharded", arrays, {"sharded": True}),
        ("v1", arrays, {"version": 1}),
        ("v1-sharded", arrays, {"version": 1, "sharded": True}),
    ]:
        (root / name).mkdir()
        oldest_tf("diagnosing.save_arrays", root / name / "model", values, **options)
        (root / name / "checkpoint").unlink()
    return root


@pytest.fixture
def copy(originals, tmp_path):
    """`copy("v2")` is the prefix of a copy that the test may damage."""
    return lambda name: shutil.copytree(originals / name, tmp_path / name) / "model"


@pytest.fixture(scope="session")
def flip():
    def flip_bit(path, offset, bit=0):
        content = bytearray(path.read_bytes())
        content[offset] ^= 1 << bit
        path.write_bytes(content)

    return flip_bit


@pytest.fixture(scope="session")
def many_blocks(tmp_path_factory):
    """3,000 tensors whose index has several blocks. Read only."""
    values = {f"{number:04d}/" + "long name " * 25: np.int32([number]) for number in range(3000)}
    prefix = tmp_path_factory.mktemp("many") / "model"
    tfckpt.save(values, prefix)
    return prefix, values
