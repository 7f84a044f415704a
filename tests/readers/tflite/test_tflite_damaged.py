"""A TFLite file that is cut, damaged or made to do harm gets an error that names it."""

import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

import tfckpt
from lite_files import LiteFile, assert_all_agree, by_run, litert

X = np.float32([[1, -2, 3]])


def small():
    file = LiteFile()
    kernel = file.constant(np.int8([[1, 2, 3], [4, 5, 6]]), scale=[0.5, 2], name="w")
    y = file.op("FULLY_CONNECTED", [file.input([1, 3]), kernel, -1], file.tensor([1, 2]), FullyConnectedOptions={})
    file.subgraph.outputs = [file.op("RELU", [y], file.tensor([1, 2]))]
    return file


def use(path):
    tfckpt.load(path)
    return tfckpt.describe(path)


def test_every_cut_is_named_or_loses_only_padding(tmp_path):
    content, path = small().content(), tmp_path / "cut.tflite"
    for size in range(len(content.rstrip(b"\0"))):
        path.write_bytes(content[:size])
        with pytest.raises(tfckpt.Error, match=re.escape(str(path))):
            use(path)


@settings(max_examples=100)
@given(st.integers(0, 10_000), st.sampled_from([0, 1, 2, 0x7F, 0x80, 0xFF]))
def test_a_changed_byte_never_gives_a_traceback(tmp_path_factory, place, byte):
    content, path = bytearray(small().content()), tmp_path_factory.getbasetemp() / "changed.tflite"
    content[place % len(content)] = byte
    path.write_bytes(content)
    try:
        use(path)
    except tfckpt.Error as error:
        assert str(path) in str(error)


def changed(where, **fields):
    def change(file):
        part = {"kernel": file.subgraph.tensors[0], "operator": file.subgraph.operators[0], "model": file.model}
        part |= {"buffer": file.model.buffers[1], "scales": file.subgraph.tensors[0].quantization}
        vars(part[where]).update(fields)

    return change


def sparse(shape, *levels):
    def change(file):
        schema, kernel = file.schema, file.subgraph.tensors[0]
        lists = (schema.Int32VectorT(values=numbers) for numbers in levels)
        rows = schema.DimensionMetadataT(denseSize=shape[0])
        kernel.sparsity = schema.SparsityParametersT(
            [0, 1], None, [rows, schema.DimensionMetadataT(1, 0, 1, next(lists), 1, next(lists))]
        )
        kernel.shape, kernel.quantization = shape, None

    return change


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (changed("buffer", data=None, offset=1 << 40, size=6), "'w' would end at byte 1,099,511,627,782"),
        (changed("buffer", data=None, offset=8, size=1 << 62), "'w' would end at byte"),
        (changed("buffer", data=None), "'w' has no values"),
        (changed("kernel", shape=[2, 1 << 30]), r"'w' is int8 \[2, 1073741824\], which takes 2,147,483,648 bytes"),
        (changed("kernel", shape=[1] * 65), "too many axes"),
        (changed("kernel", buffer=9), "refers to buffer 9, and has 2"),
        (changed("kernel", type=5, shape=[1], quantization=None), "'w' is string"),
        (changed("scales", quantizedDimension=1), "the scales of 'w' do not fit"),
        (changed("scales", scale=[1, float("nan")]), "the scales of 'w' do not fit"),
        (changed("scales", zeroPoint=[0, 1 << 40]), "the zero point of 'w' is no int8"),
        (changed("operator", inputs=[1, 99]), "refers to tensor 99"),
        (changed("operator", inputs=[1]), "FULLY_CONNECTED.* do not fit together"),
        (changed("operator", inputs=[3, 0]), "no operator computes it"),
        (changed("operator", opcodeIndex=7), "refers to operator code 7"),
        (changed("model", subgraphs=[]), "refers to subgraph 0"),
        (changed("model", version=2), "version 2"),
        (sparse([2, 3], [0, 1, 2], [0, 3]), "positions that lie outside it"),
        (sparse([2, 3], [0, 2, 1], [0]), "positions that lie outside it"),
        (sparse([2, 4], [0, 4, 8], [0, 1, 2, 3] * 2), "6 values for 8 positions"),
        (sparse([1 << 20, 1 << 20], [0], [0]), "claims 1,099,511,627,776 values in 6 bytes"),
    ],
)
def test_what_does_not_fit_is_named(change, words, tmp_path):
    file = small()
    change(file)
    with pytest.raises(tfckpt.Error, match=f"m.tflite.*{words}"):
        use(file.write(tmp_path / "m.tflite"))


def calling(file, *numbers):
    """The latest subgraph runs these, one after another."""
    y = file.input([1, 3])
    for number in numbers:
        options = {"name": "part", "decompositionSubgraphIndex": number, "compositeAttributes": [0, 0, 1, 0, 0, 36, 1]}
        y = file.op("STABLEHLO_COMPOSITE", [y], file.tensor([1, 3]), StableHLOCompositeOptions=options)
    file.subgraph.outputs = [y if numbers else file.op("NEG", [y], file.tensor([1, 3]))]


def doubling(path, depth):
    file = LiteFile()
    for number in range(1, depth + 1):
        calling(file, number, *[number] * (number > 1))
        file.start_subgraph()
    calling(file)
    return file.write(path)


def test_subgraphs_that_run_each_other_too_often_are_refused(tmp_path):
    few = doubling(tmp_path / "few.tflite", 1)
    assert_all_agree(by_run(few, [X]), litert(few, [X]))
    endless = LiteFile()
    calling(endless, 0)
    for path in (doubling(tmp_path / "many.tflite", 24), endless.write(tmp_path / "endless.tflite")):
        with pytest.raises(tfckpt.UnsupportedError, match="subgraphs that run each other"):
            tfckpt.describe(path)


def test_tables_that_share_one_long_vector_are_refused(tmp_path, need):
    builder, schema = need("flatbuffers").Builder(0), LiteFile().schema
    name = builder.CreateString("n" * 50_000)
    schema.TensorStart(builder)
    schema.TensorAddName(builder, name)
    tensor = schema.TensorEnd(builder)
    for kind, items in (("SubGraph", "Tensors"), ("Model", "Subgraphs")):
        builder.StartVector(4, 1000, 4)
        for _ in range(1000):
            builder.PrependUOffsetTRelative(tensor)
        vector = builder.EndVector()
        getattr(schema, f"{kind}Start")(builder)
        getattr(schema, f"{kind}Add{items}")(builder, vector)
        if kind == "Model":
            schema.ModelAddVersion(builder, 3)
        tensor = builder.EndObject()
    builder.Finish(tensor, file_identifier=b"TFL3")
    (tmp_path / "m.tflite").write_bytes(builder.Output())
    with pytest.raises(tfckpt.CorruptError, match="its tables overlap"):
        tfckpt.open(tmp_path / "m.tflite")


@pytest.mark.parametrize(("kind", "custom"), [("MyOwnOp", b"\0"), ("RELU", b"\0"), ("SKIP_GRAM", None)])
def test_an_unknown_operator_stops_only_what_needs_it(kind, custom, tmp_path):
    file = small()
    file.subgraph.outputs.append(file.op(kind, [2], file.tensor([1, 2], name="extra"), custom))
    path = file.write(tmp_path / "m.tflite")
    assert tfckpt.verify(path).ok and kind in Path(tfckpt.view(path, tmp_path / "page.html")).read_text()
    with tfckpt.restore(path, engine="onnx") as model:
        np.testing.assert_array_equal(model.run("t3", X), [[3, 24]])
    with pytest.raises(tfckpt.UnsupportedError, match=f"(?s){kind} is .*operator.*needed for 'extra'.*--output t3"):
        tfckpt.export(path, tmp_path / "m.onnx")
