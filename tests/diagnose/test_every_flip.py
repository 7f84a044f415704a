"""Whatever is done to a file, reading it gives the right values or a tfckpt.Error."""

import contextlib
import random
import shutil

import pytest

import tfckpt
from support import assert_same


def damaged(content):
    yield from (content[:size] for size in range(len(content)))
    for offset in range(len(content)):
        for bit in range(8):
            yield content[:offset] + bytes([content[offset] ^ 1 << bit]) + content[offset + 1 :]


def read_or_refuse(prefix, expected):
    try:
        found = tfckpt.load(prefix)
    except tfckpt.Error:
        return False
    assert_same(found, expected)
    return True


@pytest.mark.parametrize(("version", "name"), [(1, "model"), (2, "model.index"), (2, "model.data-00000-of-00001")])
def test_every_truncation_and_flip(oldest_tf, tmp_path, version, name):
    prefix = oldest_tf("diagnosing.save_small", tmp_path / "model", version)
    expected = oldest_tf("diagnosing.restore", prefix + ".meta", prefix)
    expected["p"] = expected["p/part_0"].repeat(2)
    expected["p"][1] = expected.pop("p/part_1")[0]
    del expected["p/part_0"]
    for unwanted in ("model.meta", "checkpoint"):
        (tmp_path / unwanted).unlink()
    assert read_or_refuse(prefix, expected)
    file = tmp_path / name
    content, readable, repaired = file.read_bytes(), 0, 0
    for number, variant in enumerate(damaged(content)):
        file.write_bytes(variant)
        readable += read_or_refuse(prefix, expected)
        assert not tfckpt.verify(prefix).ok, variant
        if number % 13 == 0:
            with contextlib.suppress(tfckpt.CorruptError):
                result = tfckpt.repair(prefix, tmp_path / "out" / "model", overwrite=True)
                assert_same(tfckpt.load(result.path), {key: expected[key] for key in result.saved})
                assert not result.ok or len(result.saved) == len(expected)
                repaired += bool(result.saved)
    # Damage to the data file spares the other tensors. The table is one block, and most damage to it spares nothing.
    assert repaired >= number // 13 * (0.9 if "data" in name else 0.2)
    # Only the metaindex block and the footer go unread.
    assert readable <= 8 * (13 + 40) * (name != "model.data-00000-of-00001")


def test_flips_in_an_index_of_many_blocks(many_blocks, tmp_path):
    prefix = shutil.copytree(many_blocks[0].parent, tmp_path / "copy") / "model"
    index = prefix.with_name("model.index")
    content = index.read_bytes()
    assert len(content) > 3 * 262_144
    chooser = random.Random(0)
    offsets = [*chooser.sample(range(len(content) - 150), 150), *range(len(content) - 150, len(content), 3)]
    outcomes = []
    for offset in offsets:
        index.write_bytes(
            content[:offset] + bytes([content[offset] ^ 1 << chooser.randrange(8)]) + content[offset + 1 :]
        )
        outcomes.append(read_or_refuse(prefix, many_blocks[1]))
    assert not any(outcomes[:150])
