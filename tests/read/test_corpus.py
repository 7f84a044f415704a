import json
import pickle

import numpy as np
import pytest

import tfckpt
from support import cli, corpus_cases, digest

READABLE = corpus_cases("v1", "bundle", "object", "saved_model")
pytestmark = pytest.mark.filterwarnings("ignore:.*which is absent")


def members(corpus, case):
    """Every path that identifies the case."""
    folder, named = corpus / case["name"], corpus / case["checkpoint"]
    if case["kind"] == "saved_model":
        variables = folder / "variables"
        return [folder, corpus / case["graph"], variables, variables / "variables", *variables.iterdir()]
    own = [path for path in folder.iterdir() if path.name.startswith(named.name + ".")]
    graphs = [*folder.glob("graph.pbtxt"), *([corpus / case["graph"]] if case["graph"] else [])]
    return [named, folder, *own, *graphs, *folder.glob("checkpoint")]


@pytest.mark.parametrize("case", READABLE)
def test_every_member_reads_what_tensorflow_reads(corpus, case):
    expected = json.loads((corpus / case["name"] / "expected.json").read_text())["tensors"]
    for path in members(corpus, case):
        checkpoint = tfckpt.open(path)
        assert list(checkpoint) == sorted(expected), path
        found = {
            name: {"dtype": checkpoint[name].tf_dtype, "shape": list(array.shape), "sha256": digest(array)}
            for name, array in tfckpt.load(checkpoint).items()
        }
        assert found == expected, path


@pytest.mark.parametrize("case", READABLE)
def test_listing_and_pickling(corpus, case):
    listing = json.loads(cli("ls", corpus / case["checkpoint"], "--json").stdout)
    assert listing["format"] == case["kind"]
    checkpoint = tfckpt.open(corpus / case["checkpoint"])
    for entry, tensor in zip(listing["tensors"], checkpoint.values(), strict=True):
        copy = pickle.loads(pickle.dumps(tensor))
        assert (copy.name, list(copy.shape), copy.role) == (entry["name"], entry["shape"], entry["role"])
        assert digest(np.asarray(copy)) == digest(np.asarray(tensor))
    assert list(pickle.loads(pickle.dumps(checkpoint))) == list(checkpoint)


@pytest.mark.parametrize(
    ("name", "cause"),
    [("all-lfs-pointers", "Git LFS"), ("data-lfs-pointer", "Git LFS"), ("data-missing", "missing")],
)
def test_damaged_cases_give_their_cause(corpus, name, cause):
    with pytest.raises(tfckpt.CorruptError, match=cause):
        tfckpt.load(corpus / f"damaged-{name}")
