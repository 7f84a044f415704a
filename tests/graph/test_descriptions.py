"""Every op that can be exported is described, and its rule gives the shapes that TensorFlow gives."""

import os
import re

import numpy as np
import pytest

import tfckpt
from support import needed
from tfckpt._graph.graph import all_nodes
from tfckpt._graph.ops import description_of
from tfckpt._graph.ops.inference import infer_shapes
from tfckpt._graph.shapes import fits
from tfckpt._translate.primitives import lowerings, op_types  # noqa: F401 - importing it fills the table
from tfckpt._translate.primitives.table import LOWERINGS
from tfckpt._translate.torch import idioms, source  # noqa: F401 - importing it fills the table
from tfckpt._translate.torch.forward_pass import CODE_RULES

SEEDS = int(os.environ.get("TFCKPT_SEEDS", 2))
FAMILIES = ["arithmetic", "shapes", "sums", "pictures", "control"]


def test_every_lowered_op_has_a_description_with_a_rule():
    assert len(LOWERINGS) > 300
    assert sorted(op for op in LOWERINGS if not (description_of(op) and description_of(op).axes)) == []


def test_every_op_that_is_written_as_pytorch_is_described_or_is_a_primitive():
    """Those rules take the primitives. ONNX describes its own, and two docstrings have the others."""
    onnx, ours = needed("onnx"), re.findall(r"\w+", op_types.__doc__ + idioms.__doc__)
    assert len(CODE_RULES) > 100
    assert sorted(op for op in CODE_RULES if not (description_of(op) or onnx.defs.has(op) or op in ours)) == []


def inferred_graph(path, sample):
    """With the shapes that TensorFlow recorded put aside."""
    path.write_bytes(sample["graph"])
    graph = tfckpt.open(path)._contents.network.graph
    for value in (value for node in all_nodes(graph) if node.inputs for value in node.outputs):
        value.stated = value.shape = None
    infer_shapes(graph)
    return graph


def faults_of(oracle, family, path):
    for op in oracle("op_cases.listed", [family])[family]:
        for sample in oracle("op_cases.samples", family, op, range(SEEDS)):
            if "graph" not in sample:
                continue
            graph = inferred_graph(path, sample)
            for name, real in sample["outputs"].items():
                shape = graph.value(name).shape
                if not fits(real.shape, shape) or (shape is None and sample["ranked"]):
                    yield f"{op}, seed {sample['seed']}: {name} is {real.shape}, and {shape} was inferred"


@pytest.mark.parametrize("family", FAMILIES)
def test_a_rule_states_nothing_untrue_and_knows_the_rank_where_tensorflow_does(tf2_graph, family, tmp_path):
    assert list(faults_of(tf2_graph, family, tmp_path / "case.pb")) == []


def test_so_do_the_rules_of_retired_ops(tf1, tmp_path):
    assert list(faults_of(tf1, "retired", tmp_path / "case.pb")) == []


def padded_feeds(graph, sample):
    feeds = {}
    for name, array in sample["feeds"].items():
        margins = [(0, new - old) for new, old in zip(graph.value(name).shape, array.shape, strict=True)]
        feeds[name] = np.pad(array, margins, "edge") if margins else array
    return feeds


def growths(path, sample):
    """Each model that `resize` agrees to write, when one axis of one input grows."""
    path.write_bytes(sample["graph"])
    fixed = tfckpt.resize(path, {name[:-2]: array.shape for name, array in sample["feeds"].items()})
    for name, array in sample["feeds"].items():
        for axis, size in enumerate(array.shape):
            try:
                yield tfckpt.resize(fixed, {name[:-2]: (*array.shape[:axis], size + 6, *array.shape[axis + 1 :])})
            except tfckpt.Error:
                continue


@pytest.mark.parametrize(
    "op",
    "NthElement LowerBound UniqueV2 Cross SparseSegmentSumWithNumSegments SpaceToBatch BatchToSpace FusedPadConv2D "
    "FusedResizeAndPadConv2D".split(),
)
def test_a_graph_that_was_resized_through_the_op_runs_and_has_the_shapes_that_it_states(tf2_graph, op, tmp_path):
    (family,) = (family for family, ops in tf2_graph("op_cases.listed", FAMILIES).items() if op in ops)
    samples = [sample for sample in tf2_graph("op_cases.samples", family, op, range(SEEDS)) if "graph" in sample]
    samples = [sample for sample in samples if all(array.size for array in sample["feeds"].values())]
    grown = [(model, sample) for sample in samples for model in growths(tmp_path / "old.pb", sample)]
    assert grown
    for number, (model, sample) in enumerate(grown):
        path = tfckpt.save(model, tmp_path / f"{number}.pb")
        graph, names = tfckpt.open(path)._contents.network.graph, list(sample["outputs"])
        infer_shapes(graph)
        results = tf2_graph("running.frozen", path, names, padded_feeds(graph, sample))
        for name, result in results.items():
            assert fits(np.shape(result), graph.value(name).shape)
