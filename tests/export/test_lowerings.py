"""ONNX Runtime and PyTorch give what TensorFlow gives for each op, over random attributes, shapes, dtypes and layouts.

Set TFCKPT_SEEDS=200 for a longer search.
"""

import os
import re
import warnings

import numpy as np
import pytest

import tfckpt
from exported import torch_answers, torch_model
from support import assert_agrees, needed
from tfckpt._export.torch import write
from tfckpt._graph.graph import Graph
from tfckpt._graph.passes.dropout import AXES, RATE
from tfckpt._graph.shapes import fits
from tfckpt._model.program.program import Program
from tfckpt._storage.io.files import output_at
from tfckpt._storage.tensors.dtypes import BY_NAME
from tfckpt._translate.onnx.expansions.table import EXPANSIONS
from tfckpt._translate.onnx.files import for_a_file, in_memory
from tfckpt._translate.primitives.table import LOWERINGS
from tfckpt._translate.primitives.translate import translate
from tfckpt._translate.torch.forward_pass import CODE_RULES
from thinning import FULL

SEEDS = int(os.environ.get("TFCKPT_SEEDS", 6 if FULL else 4))
FAMILIES = ["arithmetic", "shapes", "sums", "pictures", "control"]
#: In test_onnx.py.
TESTED_ELSEWHERE = ["BatchNormWithGlobalNormalization", "HashTableV2"]
#: In test_recurrent.py.
TESTED_ELSEWHERE += ["_LSTM", "CudnnRNN"]
TESTED_ELSEWHERE += ["_BatchNorm", "_LayerNorm", "_Dropout", "_Gelu"]  # in the cases that put several ops together
LAYER_OPS = ["_Attention", "_Embedding", "_Linear"]
TESTED_ELSEWHERE += LAYER_OPS  # in the case "layers"
TESTED_ELSEWHERE += ["Bitcast"]  # in test_tflite_converted.py
TESTED_ELSEWHERE += ["_Assert"]  # in test_failures.py
NOT_IN_PYTORCH = "is text|on string values|axis is computed|LookupTableFindV2"


def as_text(array):
    return np.vectorize(bytes.decode, [object])(array) if array.dtype == object else array


def ends_of(path, sample):
    path.write_bytes(sample["graph"])
    program = Program(tfckpt.open(path)._contents)
    inputs, outputs = ({name: program.graph.value(name) for name in sample[side]} for side in ("feeds", "outputs"))
    return program, inputs, outputs


def translated(path, sample):
    with warnings.catch_warnings(record=True) as notes:
        warnings.simplefilter("always")
        model = for_a_file(*ends_of(path, sample))
    if any("number of axes" in str(note.message) for note in notes):
        assert not sample["ranked"], "TensorFlow knows the number of axes"
    else:
        for value, expected in zip(model.graph.results, sample["outputs"].values(), strict=True):
            assert fits(expected.shape, value.shape), f"the file says {value.shape}, and it is {expected.shape}"
    return in_memory(model)[0]


def check(path, sample):
    onnx, runtime = needed("onnx"), needed("onnxruntime")
    model = translated(path, sample)
    onnx.checker.check_model(model, full_check=True)
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = runtime.InferenceSession(model, options)
    results = session.run(None, {name: as_text(array) for name, array in sample["feeds"].items()})
    assert_results(results, sample)


def assert_results(results, sample):
    for result, expected in zip(results, sample["outputs"].values(), strict=True):
        assert result.dtype == expected.dtype
        if expected.dtype == np.float16:
            np.testing.assert_allclose(result, expected, rtol=5e-3, atol=1e-2, strict=True)
        else:
            assert_agrees(result, as_text(expected))


def check_in_pytorch(path, sample):
    """PyTorch has no text, and the export refuses what is computed as the model runs and PyTorch wants fixed."""
    try:
        with warnings.catch_warnings(record=True):
            write(*ends_of(path, sample), output_at(path.parent / "torch"), True)
    except tfckpt.UnsupportedError as error:
        assert re.search(NOT_IN_PYTORCH, str(error)), error
        return
    results = torch_answers(torch_model(path.parent / "torch"), *sample["feeds"].values())
    assert_results(results, sample)


def faults_of(oracle, family, op, path):
    """A capital letter starts the name of an op. The other cases put several ops together."""
    samples = oracle("op_cases.samples", family, op, range(SEEDS))
    taken = [sample for sample in samples if "graph" in sample]
    if not any(op in sample["ops"] or op[0].islower() for sample in taken):
        yield f"{op}: TensorFlow ran no graph with it: {samples[0].get('refused')}"
    for sample in taken:
        try:
            check(path, sample)
            if sample["seed"] < SEEDS / 2:
                check_in_pytorch(path, sample)
        except Exception as error:
            yield f"{op}, seed {sample['seed']}: {type(error).__name__}: {str(error)[:600]}"


def assert_family_agrees(oracle, family, tmp_path):
    ops = oracle("op_cases.listed", [family])[family]
    faults = [fault for op in ops for fault in faults_of(oracle, family, op, tmp_path / "case.pb")]
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize("family", FAMILIES)
def test_lowerings_agree_with_tensorflow(tf2_graph, family, tmp_path):
    assert_family_agrees(tf2_graph, family, tmp_path)


def test_lowerings_of_retired_ops_agree_with_tensorflow_1(tf1, tmp_path):
    assert_family_agrees(tf1, "retired", tmp_path)


def test_every_lowering_has_a_case(tf1, tf2_graph):
    listed = tf2_graph("op_cases.listed", FAMILIES) | tf1("op_cases.listed", ["retired"])
    tested = {LOWERINGS[op].rule for ops in listed.values() for op in ops if op in LOWERINGS}
    tested |= {LOWERINGS[op].rule for op in TESTED_ELSEWHERE}
    assert sorted(op for op, lowering in LOWERINGS.items() if lowering.rule not in tested) == []


def test_the_case_of_layers_reaches_the_layer_ops(tf2_graph, tmp_path):
    for sample in tf2_graph("op_cases.samples", "sums", "layers", range(SEEDS)):
        model = for_a_file(*ends_of(tmp_path / "case.pb", sample))
        assert {source.op for source in model.sources.values()} >= set(LAYER_OPS)
        check(tmp_path / "case.pb", sample)
        check_in_pytorch(tmp_path / "case.pb", sample)


def test_a_spatial_dropout_on_an_unknown_rank_stops_only_a_writer_that_trains():
    graph, float32 = Graph(), BY_NAME["float32"]
    x = graph.add_argument("x", float32)
    dropout = graph.add("drop", "Identity", [x], {RATE: 0.5, AXES: (1, 2)}, [(float32, None)])
    graph.results.append(dropout.outputs[0])
    in_onnx = translate(graph, ["x"], ["y"], "ONNX", EXPANSIONS).graph
    assert [node.op for node in in_onnx.nodes.values()] == ["_Arg", "Identity"]
    assert translate(graph, ["x"], ["y"], "PyTorch").graph.results[0].node.op not in CODE_RULES
