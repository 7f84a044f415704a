"""A loop over an input's time steps follows their number, or the resize is refused."""

import re

import numpy as np
import pytest

import tfckpt
from tfckpt.errors import EditError

FOLLOWED = [
    *("scan", "scan_from", "reverse_scan", "reverse_scan_from", "map", "nested", "foldl", "foldr", "foldr_from"),
    *("gradient", "growing", "in_branch", "upwards", "turned_test", "up_to_last", "downwards", "mirrored"),
    *("capped", "roomy_cap", "measured", "indexed", "gathered", "unrelated"),
]
#: The constant's value for 7 steps, and for 10.
REFUSED = {
    "all_but_last": (6, 9),
    "indexed_but_last": (6, 9),
    "half": (3, 5),
    "last_few": (4, 7),
    "last_row": (6, 9),
    "low_cap": (9, 12),
}


@pytest.fixture(params=[False, True], ids=["frames", "functions"])
def functional(request):
    return request.param


@pytest.fixture
def written(tf2_graph, tmp_path, functional):
    def write(loop, steps):
        tf2_graph("zoo_loops.write", tmp_path / "old.pb", loop, steps, functional)
        return tmp_path / "old.pb"

    return write


@pytest.fixture
def assert_like_native(tf2_graph, tmp_path, functional):
    def check(edited, loop, steps):
        path = tfckpt.save(edited, tmp_path / "new.pb")
        np.testing.assert_allclose(*tf2_graph("zoo_loops.beside_native", path, loop, steps, functional), rtol=1e-6)

    return check


@pytest.mark.parametrize(
    ("loop", "old", "new"),
    [(loop, 7, 10) for loop in FOLLOWED]
    + [(loop, *steps) for loop in ("scan", "reverse_scan", "foldr_from") for steps in [(7, 4), (1, 5), (2, 5)]],
)
def test_a_loop_over_all_steps_follows(written, assert_like_native, loop, old, new):
    assert_like_native(tfckpt.resize(written(loop, old), {"x": (2, new, 3)}), loop, new)


@pytest.mark.parametrize("loop", REFUSED)
def test_a_number_in_doubt_is_asked_for(written, assert_like_native, loop):
    path, (old, new) = written(loop, 7), REFUSED[loop]
    with pytest.raises(EditError, match=f"holds {old} as a loop's bound or an index") as refusal:
        tfckpt.resize(path, {"x": (2, 10, 3)})
    (name,) = re.findall(rf"--const '?(\S+)={old}", str(refusal.value))
    assert_like_native(tfckpt.resize(path, {"x": (2, 10, 3)}, const={name: new}), loop, 10)
    tfckpt.resize(path, {"x": (2, 10, 3)}, const={name: old})
    tfckpt.resize(path, {"x": (5, 7, 3)})


def test_a_start_cannot_be_left_open(written):
    with pytest.raises(EditError, match="give a number in place of the"):
        tfckpt.resize(written("reverse_scan", 7), {"x": (2, None, 3)})


def test_an_index_that_was_the_last_gets_a_note(written):
    edited = tfckpt.resize(written("last_entry", 7), {"x": (2, 10, 3)})
    assert sum(change.kind == "note" for change in edited.changes) == 1
