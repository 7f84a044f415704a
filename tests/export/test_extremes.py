"""Ops agree with TensorFlow in other dtypes and on extreme inputs, and fail where it fails.

Each is tried in ONNX Runtime, in PyTorch, and folded into a constant. oracle/extremes.py has the kinds of input.
Set TFCKPT_EXTREME_SEEDS=20 for a longer search.
"""

import os
import re
import warnings

import numpy as np
import pytest

import tfckpt
from exported import torch_answers, torch_model
from graph_text import fix_values
from support import needed
from tfckpt._export.torch import write
from tfckpt._graph.passes.fold import simplified
from tfckpt._model.program.program import Program
from tfckpt._storage.io.files import output_at
from tfckpt._translate.forward import forward
from tfckpt._translate.onnx.files import for_a_file, in_memory

SEEDS = range(int(os.environ.get("TFCKPT_EXTREME_SEEDS", 2)))
FLOATS, SIZES, POSITIONS = "nan infinite masked zeros halves", "tails huge tiny small", "negative beyond"
#: By family: the ops, the twist of their draws, and the kinds of input.
CASES = {
    "arithmetic": [
        ("Acos Acosh Asin Asinh Atan Atanh Cosh Sigmoid Sinh Softplus Softsign Tan", "float64", f"{FLOATS} {SIZES}"),
        ("Erf Erfc LeakyRelu", "float64", "tails tiny"),
        ("Elu Selu", "float64", "tails huge"),
        ("Erfc Expm1 Atan2 Angle ComplexAbs Sign", "float32", f"{FLOATS} {SIZES}"),
        ("ReluGrad Relu6Grad SqrtGrad SoftplusGrad FloorDiv", "float32", f"{FLOATS} tails"),
        ("Sign", "float16", "nan"),
        ("FloorDiv FloorMod Pow", "int64", "tails huge zeros"),
        ("Div Maximum", "uint64", "huge"),
        ("Div TruncateMod", "int64", "huge"),
        ("Pow", "int8", "tails huge"),
    ],
    "sums": [
        ("Max Min Cumsum", "float32", FLOATS),
        ("Max Min Mean MatrixSetDiag", "empty", ""),
        ("Sum Mean Einsum", "int64", "tails"),
        ("Sum Mean", "int32", "huge"),
        ("TopKV2 NthElement SparseSoftmaxCrossEntropyWithLogits CTCGreedyDecoder", "float32", POSITIONS),
        ("SegmentSum SegmentMax SparseSegmentMean", "float32", f"masked {POSITIONS}"),
        ("SparseTensorDenseAdd SparseTensorDenseMatMul SparseDenseCwiseDiv", "float32", f"halves {POSITIONS}"),
        ("SparseToDense SparseFillEmptyRows", "int64", "negative"),
        ("MatrixInverse MatrixSolve MatrixTriangularSolve", "float32", "zeros"),
        ("MatrixInverse", "float16", ""),
        ("MatrixDeterminant", "float64", "tiny"),
    ],
    "shapes": [
        ("Gather GatherV2 GatherNd ScatterNd TensorScatterUpdate TensorScatterAdd", "float32", POSITIONS),
        ("DynamicPartition InvertPermutation ReverseSequence Slice Pad", "float32", POSITIONS),
        ("DynamicStitch Bincount RaggedGather", "float32", "negative"),
        ("UnravelIndex", "bool", "beyond"),
        ("PadV2 DepthToSpace", "int64", "tails huge"),
        ("Range RaggedRange", "int64", "zeros"),
        ("CheckNumerics UpperBound LinSpace", "float32", "nan masked"),
    ],
    "pictures": [
        ("Conv2D DepthwiseConv2dNative Conv2DBackpropInput AvgPool", "float64", "tiny"),
        ("Conv2D", "int32", "tails"),
        ("MaxPool Dilation2D", "int64", "tails"),
        ("MaxPoolWithArgmax", "uint8", ""),
        ("CropAndResize", "float32", "nan negative"),
        ("ImageProjectiveTransformV3", "float32", "tiny"),
    ],
    "control": [("TensorListScatterV2", "float64", "beyond")],
}
#: By the bytes of a float.
TOLERANCES = {2: 1e-2, 4: 2e-4, 8: 1e-9}


def in_onnx(ends, folder):
    runtime = needed("onnxruntime")
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = runtime.InferenceSession(in_memory(for_a_file(*ends))[0], options)
    return lambda feeds: session.run(None, feeds)


def in_pytorch(ends, folder):
    write(*ends, output_at(folder / "torch"), True)
    model = torch_model(folder / "torch")
    return lambda feeds: torch_answers(model, *feeds.values())


def folded(ends, folder):
    """Gives None for an output that is not folded."""
    program, inputs, outputs = ends
    graph = forward(program, list(inputs.values()), list(outputs.values()))

    def run(feeds):
        fixed = fix_values(graph, dict(zip(graph.arguments, feeds.values(), strict=True)))
        return [value.constant() for value in simplified(fixed).results]

    return run


def assert_close(result, expected, is_elementwise):
    """The tolerance is relative, so that tails count. That of a sum goes by the largest result, since terms cancel."""
    if expected.dtype.kind != "f":
        return np.testing.assert_array_equal(result, expected, strict=True)
    share, floor = TOLERANCES[expected.itemsize], 4 * float(np.finfo(expected.dtype).tiny)
    largest = 0 if is_elementwise else float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
    return np.testing.assert_allclose(result, expected, rtol=share, atol=floor + share * largest, strict=True)


def assert_as_tensorflow(run, feeds, expected, is_elementwise):
    """`expected` is TensorFlow's message where it fails."""
    if isinstance(expected, str):
        try:
            results = run(feeds)
        except Exception:
            return
        assert any(result is None for result in results), f"gives numbers, where TensorFlow says {expected}"
        return
    for result, wanted in zip(run(feeds), expected.values(), strict=True):
        if result is not None:
            assert_close(result, wanted, is_elementwise)


def faults_of(sample, is_elementwise, folder):
    (folder / "case.pb").write_bytes(sample["graph"])
    program = Program(tfckpt.open(folder / "case.pb")._contents)
    ends = program, *({name: program.graph.value(name) for name in sample[side]} for side in ("feeds", "outputs"))
    for target in (in_onnx, in_pytorch, folded):
        kind = "export"
        try:
            run = target(ends, folder)
            for kind, trial in {"plain": (sample["feeds"], sample["outputs"]), **sample["trials"]}.items():  # noqa: B007
                assert_as_tensorflow(run, *trial, is_elementwise)
        except Exception as error:
            if not (target is in_pytorch and re.search("axis is computed|on uint64 values", str(error))):
                yield f"seed {sample['seed']}, {target.__name__}, {kind}: {' '.join(str(error).split())[:400]}"


@pytest.mark.parametrize("family", CASES)
def test_ops_agree_with_tensorflow_on_extreme_inputs(tf2_graph, family, tmp_path):
    faults = []
    for ops, twist, kinds in CASES[family]:
        for op in ops.split():
            samples = [
                x for x in tf2_graph("op_cases.samples", family, op, SEEDS, twist, kinds.split()) if "graph" in x
            ]
            assert samples, f"TensorFlow ran no graph with {op} and {twist}"
            with warnings.catch_warnings(action="ignore"):
                found = [fault for sample in samples for fault in faults_of(sample, family == "arithmetic", tmp_path)]
            faults += [f"{op}, {twist}, {fault}" for fault in found]
    assert not faults, "\n".join(faults)
