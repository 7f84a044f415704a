"""Labels and a picture's range from a model's own files, and pictures on quantized models. LiteRT gives the answers."""

import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

import tfckpt
from lite_files import LiteFile, litert
from picture_runs import PIXELS, picture, run
from support import assert_agrees, needed

ANIMALS = ["cat", "dog", "bear, brown"]
#: A small CNN in uint8, whose metadata is from MediaPipe 1.5's writer: the range 0..1, then ids, German and English.
#: Its descriptions are blanked out.
BY_MEDIAPIPE = Path(__file__).with_name("by_mediapipe.tflite")
AXIS_LABELS, VALUE_LABELS = 2, 3


def packed(builder, item):
    """A dict is a table by field number, an int a byte, a tuple floats, and a list tables."""
    if isinstance(item, str):
        return builder.CreateString(item)
    if isinstance(item, tuple):
        return builder.CreateNumpyVector(np.float32(item))
    if isinstance(item, list):
        offsets = [packed(builder, table) for table in item]
        builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()
    offsets = {field: packed(builder, part) for field, part in item.items() if not isinstance(part, int)}
    builder.StartObject(8)
    for field, part in item.items():
        (builder.PrependUOffsetTRelativeSlot if field in offsets else builder.PrependUint8Slot)(
            field, offsets.get(field, part), 0
        )
    return builder.EndObject()


def metadata(inputs=(), outputs=()):
    builder = needed("flatbuffers").Builder(0)
    builder.Finish(packed(builder, {3: [{2: list(inputs), 3: list(outputs)}]}), file_identifier=b"M001")
    return bytes(builder.Output())


def normalised(means, deviations):
    return {4: [{0: 1, 1: {0: means, 1: deviations}}]}


def labelled(*locales, kind=AXIS_LABELS):
    return {6: [{0: f"labels{locale}.txt", 2: kind, 3: locale} for locale in locales or [""]]}


def written(file, path, outputs, described=None, members=None):
    if described is not None:
        file.model.metadata = [file.schema.MetadataT("TFLITE_METADATA", len(file.model.buffers))]
        file.model.buffers.append(file.schema.BufferT(data=np.frombuffer(described, np.uint8)))
    file.write(path, outputs)
    for name, text in (members or {}).items():
        with zipfile.ZipFile(path, "a") as archive:
            archive.writestr(name, text)
    return path


def echo(path, dtype="float32", described=None, **steps):
    """A model that gives back what it is fed."""
    file, shape = LiteFile(), [1, *PIXELS.shape]
    x, y = file.input(shape, dtype, **steps), file.tensor(shape, dtype, **steps)
    return written(file, path, [file.op("RESHAPE", [x, file.constant(np.int32(shape))], y)], described)


def classifier(path, described=None, members=None, dtype="float32", classes=3, last="SOFTMAX", **steps):
    """Its first output is a decoy with as many values as the classes, which are the second."""
    file, random = LiteFile(), np.random.default_rng(0)
    x, outputs = file.input([1, *PIXELS.shape]), []
    for op, options in (("SOFTMAX", {}), (last, steps)):
        kernel = file.constant(random.normal(0, 0.3, (classes, PIXELS.size)).astype("float32"))
        logits = file.op("FULLY_CONNECTED", [x, kernel, -1], file.tensor([1, classes]), FullyConnectedOptions={})
        y = file.op(
            op, [logits], file.tensor([1, classes]), **{"SoftmaxOptions": {"beta": 1}} if op == "SOFTMAX" else {}
        )
        outputs.append(file.op("QUANTIZE", [y], file.tensor([1, classes], dtype, **options)) if options else y)
    return written(file, path, outputs if described else outputs[1:], described, members)


@pytest.fixture
def cat(tmp_path):
    return picture(tmp_path / "cat.png")


def fed(model, cat, *flags):
    report, said = run(model, cat, "--engine", "onnx", *flags)
    return np.array(report["results"][0]["value"][0]), said


def best(model, cat, *flags):
    [row] = run(model, cat, "--top", 3, "--engine", "onnx", *flags)[0]["top"]
    return {choice["class"]: (choice["label"], choice["score"]) for choice in row["classes"]}


def names(model, cat, *flags):
    return [label for _, (label, _) in sorted(best(model, cat, *flags).items())]


def test_a_file_of_mediapipes_writer_needs_no_flags(tmp_path, web):
    pixels = np.random.default_rng(0).integers(0, 256, (16, 16, 3), "uint8")
    cat, [[stored]] = picture(tmp_path / "cat.png", pixels), litert(BY_MEDIAPIPE, [pixels[None]])
    shutil.make_archive(web.root / "model", "zip", BY_MEDIAPIPE.parent, BY_MEDIAPIPE.name)
    for model in (BY_MEDIAPIPE, f"{web.url}/model.zip"):
        labels, scores = zip(*dict(sorted(best(model, cat).items())).values(), strict=True)
        assert list(labels) == ANIMALS
        np.testing.assert_allclose(scores, stored / 256, atol=2 / 256)


@pytest.mark.parametrize(
    ("means", "deviations"), [((127.5,), (127.5,)), ((124, 116, 104), (58, 57, 56)), ((124, 116, 104), (1,))]
)
def test_the_metadata_gives_the_range_unless_the_user_does(tmp_path, cat, means, deviations):
    model = echo(tmp_path / "m.tflite", described=metadata([normalised(means, deviations)]))
    values, said = fed(model, cat)
    assert_agrees(values, (PIXELS - np.float32(means)) / deviations)
    assert "because its metadata says so" in said
    assert_agrees(fed(model, cat, "--scale=0,1")[0], PIXELS / 255)


@pytest.mark.parametrize(
    ("dtype", "scale", "zero_point"), [("uint8", 0.0126, 131), ("int8", 0.0126, 3), ("int16", 0.0001, 0)]
)
def test_a_picture_is_normalised_and_then_quantized(tmp_path, cat, dtype, scale, zero_point):
    described = metadata([normalised((127,), (128,))])
    model = echo(tmp_path / "m.tflite", dtype, described, scale=scale, zero_point=zero_point)
    np.testing.assert_allclose(fed(model, cat)[0], (PIXELS - 127.0) / 128 / scale + zero_point, atol=0.51)
    np.testing.assert_allclose(fed(model, cat, "--scale=0,1")[0], PIXELS / 255 / scale + zero_point, atol=0.51)


@pytest.mark.parametrize(
    ("dtype", "scale", "zero_point", "said", "expected"),
    [
        ("uint8", 1 / 128, 128, "-1..1", PIXELS),
        ("int8", 1 / 255, -128, "0..1", PIXELS - 128.0),
        ("int8", 1, 0, "-128..127", PIXELS - 128.0),
        ("uint8", 0.9 / 255, 0, "0..1", np.minimum(PIXELS / 0.9, 255)),  # no picture of the calibration had white
        ("int16", 255 / 32767, 0, "0..255", PIXELS / 255 * 32767),
    ],
)
def test_a_quantized_input_shows_its_range(tmp_path, cat, dtype, scale, zero_point, said, expected):
    values, notice = fed(echo(tmp_path / "m.tflite", dtype, scale=scale, zero_point=zero_point), cat)
    assert f"scaled to {said}, because the input is quantized" in notice
    np.testing.assert_allclose(values, expected, atol=0.51)


def test_so_does_a_float_input_that_is_quantized_at_once(tmp_path, cat):
    file, shape = LiteFile(), [1, *PIXELS.shape]
    stored = file.op("QUANTIZE", [file.input(shape)], file.tensor(shape, "int8", scale=1 / 255, zero_point=-128))
    assert_agrees(fed(file.write(tmp_path / "m.tflite", [stored]), cat)[0], PIXELS - 128.0)


@pytest.mark.parametrize(("dtype", "scale", "zero_point"), [("uint8", 0.0187, 114), ("int16", 1 / 32767, 0)])
def test_any_other_quantized_range_is_asked_for(tmp_path, cat, dtype, scale, zero_point):
    with pytest.raises(tfckpt.UsageError, match=r"(?s)is quantized to .*no single usual range.*--scale"):
        fed(echo(tmp_path / "m.tflite", dtype, scale=scale, zero_point=zero_point), cat)


def test_a_range_that_the_input_cannot_hold(tmp_path, cat):
    model = echo(tmp_path / "m.tflite", "uint8", metadata([normalised((127,), (1,))]), scale=1 / 128, zero_point=128)
    with pytest.raises(tfckpt.UsageError, match=r"does not suit pictures in -127\.\.128, though its metadata"):
        fed(model, cat)
    assert np.array_equal(fed(model, cat, "--scale=0,255")[0], PIXELS)
    with pytest.warns(UserWarning, match=r"loses most of a picture in 0\.\.100"):
        fed(model, cat, "--scale=0,100")


@pytest.mark.parametrize(("gain", "offset", "scale"), [(4.4, -2, "0..1"), (0.016, -1.9, "0..255"), (2, -0.14, None)])
def test_a_folded_batch_norm_is_not_taken_for_a_preparation(tmp_path, cat, gain, offset, scale):
    """The last is a batch norm of 0..1 with a scale of 0.5 and an offset of 0.8. It also standardises -1..1."""
    file, shape = LiteFile(), [1, *PIXELS.shape]
    y = file.input(shape)
    for op, value in (("MUL", gain), ("ADD", offset)):
        y = file.op(op, [y, file.constant(np.float32([value] * 3))], file.tensor(shape), **{f"{op.title()}Options": {}})
    if scale:
        assert f"scaled to {scale}, because the graph" in fed(file.write(tmp_path / "m.tflite", [y]), cat)[1]
    else:
        with pytest.raises(tfckpt.UsageError, match="a range that the model does not show"):
            fed(file.write(tmp_path / "m.tflite", [y]), cat)


@pytest.mark.parametrize(("dtype", "scale", "zero_point"), [("int8", 1 / 256, -128), ("int16", 1 / 32768, 0)])
def test_the_scores_of_a_quantized_output_are_real(tmp_path, cat, dtype, scale, zero_point):
    [[expected]] = litert(classifier(tmp_path / "float.tflite"), [PIXELS[None] / np.float32(255)])
    found = best(classifier(tmp_path / "m.tflite", dtype=dtype, scale=scale, zero_point=zero_point), cat, "--scale=0,1")
    np.testing.assert_allclose([found[number][1] for number in range(3)], expected, atol=scale)


def test_a_quantized_sigmoid_has_one_label(tmp_path, cat):
    steps = {"dtype": "uint8", "scale": 1 / 256, "classes": 1, "last": "LOGISTIC"}
    model = classifier(tmp_path / "m.tflite", metadata([], [{}, labelled()]), {"labels.txt": "cat\n"}, **steps)
    [[stored]] = litert(model, [PIXELS[None] / np.float32(255)])[1]
    assert best(model, cat, "--scale=0,1") == {1: ("cat", stored / 256), 0: (None, 1 - stored / 256)}


@pytest.mark.parametrize(
    ("locales", "chosen"), [(["de", "en"], "de"), (["", "de", "en-US"], "en-US"), (["", "de"], "")]
)
def test_the_labels_choose_their_output(tmp_path, cat, locales, chosen):
    members = {f"labels{locale}.txt": f"1 {locale}x\r\n\r\n{locale}z\r\n\r\n" for locale in locales}
    model = classifier(tmp_path / "m.tflite", metadata([normalised((0,), (255,))], [{}, labelled(*locales)]), members)
    [expected] = litert(model, [PIXELS[None] / np.float32(255)])[1]
    labels, scores = zip(*dict(sorted(best(model, cat).items())).values(), strict=True)
    assert labels == (f"1 {chosen}x", "", f"{chosen}z")
    assert_agrees(scores, expected)


def test_the_names_of_values_are_not_those_of_scores(tmp_path, cat):
    described = metadata([], [{}, labelled(kind=VALUE_LABELS)])
    model = classifier(tmp_path / "m.tflite", described, {"labels.txt": "a\nb\nc"})
    assert names(model, cat, "--scale=0,1", "--fetch", "t6") == [None] * 3


@pytest.mark.parametrize(
    ("inputs", "outputs", "text", "complaint"),
    [
        ([normalised((0,), (0,))], [], None, r"divides a picture by \[0.0\].*--scale"),
        ([normalised((np.nan,), (1,))], [], None, "after taking off .nan"),
        ([normalised((0, 0), (1, 1, 1))], [], None, "2 means and 3 deviations"),
        ([normalised((0, 1), (1,))], [], None, "a range for each of 2 channels"),
        ([{}, {}], [], None, "describes 2 inputs, and the model has 1"),
        ([{3: {0: 4, 1: {}}}], [], None, "takes sound, and no pictures"),
        (None, [{}, labelled()], None, "'labels.txt', which is not packed into the file.*--labels"),
        (None, [{}, labelled()], "a\nb", "has 2 names, but 't6' has 3 classes"),
        (None, [{}, labelled()], "a" * (17 << 20), "too many for a list of labels"),
    ],
    ids=range(9),
)
def test_bad_metadata_stops_only_what_needs_it(tmp_path, cat, inputs, outputs, text, complaint):
    described = metadata(inputs or [normalised((0,), (255,))], outputs)
    model = classifier(tmp_path / "m.tflite", described, text and {"labels.txt": text})
    with pytest.raises(tfckpt.Error, match=rf"(?s)m\.tflite.*{complaint}"):
        best(model, cat, "--fetch", "t6")
    (tmp_path / "own.txt").write_text("\n".join(ANIMALS))
    flag = "--scale=0,1" if inputs else f"--labels={tmp_path / 'own.txt'}"
    assert len(best(model, cat, "--fetch", "t6", flag)) == 3


def test_any_damage_to_the_metadata_or_its_zip_is_a_plain_error(tmp_path):
    content = bytearray(BY_MEDIAPIPE.read_bytes())
    start, size = tfckpt.open(BY_MEDIAPIPE)._contents.source.model.metadata["TFLITE_METADATA"]
    refused = 0
    for place in [*range(start, start + size, 4), *range(content.index(b"PK\3\4"), len(content), 3)]:
        (tmp_path / f"{place}.tflite").write_bytes(content[:place] + b"\xff" + content[place + 1 :])
        source = tfckpt.open(tmp_path / f"{place}.tflite")._contents.source
        try:
            source.preparation("serving_default", 0), source.class_names("serving_default", 0)
        except tfckpt.Error as error:
            assert f"{place}.tflite" in str(error)
            refused += 1
    assert refused > 50


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("model_unquant.tflite", "0 cat\n1 dog\n2 bear, brown\n", ANIMALS),
        ("model.tflite", "cat\ndog\nbear\n", [None] * 3),
        ("other.tflite", "0 cat\n1 dog\n2 bear\n", [None] * 3),
    ],
)
def test_only_teachable_machines_labels_are_taken_from_beside_a_file(tmp_path, cat, name, text, expected):
    (tmp_path / "labels.txt").write_text(text)
    assert names(classifier(tmp_path / name), cat, "--scale=0,1") == expected


@pytest.mark.parametrize("case", ["cup-bottle-tflite", "embedded-hw-tflite"])
def test_teachable_machine_takes_the_middle_of_a_picture(wild, tmp_path, case):
    [model] = (wild / case).glob("*.tflite")
    wide = Image.fromarray(PIXELS).resize((500, 224), Image.Resampling.NEAREST)
    middle = np.asarray(ImageOps.crop(wide, (138, 0)))[None]
    is_float = case == "cup-bottle-tflite"
    [[expected]] = litert(model, [middle / np.float32(127.5) - 1 if is_float else middle])
    found = best(model, picture(tmp_path / "wide.png", np.asarray(wide)))
    scores = [score for _, (_, score) in sorted(found.items())]
    np.testing.assert_allclose(scores, expected if is_float else expected / 256, atol=1e-4 if is_float else 0.06)


def test_teachable_machines_model_for_the_web(wild, cat):
    report, said = run(wild / "teachable-oman-tfjs", cat, "--top", 2, "--engine", "onnx")
    assert {choice["class"]: choice["label"] for choice in report["top"][0]["classes"]} == {0: "MISHAL", 1: "KHALID"}
    assert "cropped and resized to 224x224, with their values scaled to -1..1" in said


def web_model(folder, beside, **more):
    """A layers model of three classes. `beside` has the text or the fields of other files."""
    flatten = {"class_name": "Flatten", "config": {"name": "x", "batch_input_shape": [None, *PIXELS.shape]}}
    dense = {"class_name": "Dense", "config": {"name": "y", "units": 3, "activation": "softmax", "use_bias": False}}
    topology = {"class_name": "Sequential", "config": [flatten, dense], "keras_version": "tfjs-layers 1.3.1"}
    weights = [{"paths": ["w.bin"], "weights": [{"name": "y/kernel", "shape": [PIXELS.size, 3], "dtype": "float32"}]}]
    (folder / "w.bin").write_bytes(bytes(PIXELS.size * 12))
    for name, fields in {
        "pets.json": {"modelTopology": topology, "weightsManifest": weights, **more},
        **beside,
    }.items():
        (folder / name).write_text(fields if isinstance(fields, str) else json.dumps(fields))
    return folder / "pets.json"


def test_ml5(tmp_path, cat):
    inputs, outputs = {"image": {"dtype": "array", "min": 51, "max": 255}}, {"label": {"uniqueValues": ANIMALS}}
    meta = {"inputUnits": PIXELS.shape, "inputs": inputs, "outputs": outputs, "isNormalized": True}
    model = web_model(tmp_path, {"pets_meta.json": meta})
    assert names(model, cat) == ANIMALS
    assert "scaled to -0.25..1, because ml5" in fed(model, cat)[1]
    model = web_model(tmp_path, {"pets_meta.json": {}}, ml5Specs={"mapStringToIndex": ANIMALS[::-1]})
    assert names(model, cat, "--scale=0,1") == ANIMALS[::-1]


@pytest.mark.parametrize(
    ("fields", "complaint", "labels"),
    [
        ({"tfjsSpeechCommandsVersion": "0.4.0", "wordLabels": ANIMALS}, "takes a spectrogram", ANIMALS),
        ({"packageName": "@teachablemachine/pose", "labels": ANIMALS}, "takes PoseNet's outputs", ANIMALS),
        ({"word_index": {"a": 1}}, "a range that the model does not show", [None] * 3),
    ],
)
def test_other_metadata_gives_no_range(tmp_path, cat, fields, complaint, labels):
    model = web_model(tmp_path, {"metadata.json": fields})
    with pytest.raises(tfckpt.UsageError, match=complaint):
        fed(model, cat)
    np.save(tmp_path / "x.npy", np.float32(PIXELS[None]))
    assert names(model, tmp_path / "x.npy") == labels


@pytest.mark.parametrize("text", ['{"labels": ["cat", "do', '{"labels": [["cat"]]}', "[" * 100_000], ids=range(3))
def test_a_damaged_file_beside_a_web_model(tmp_path, cat, text):
    model = web_model(tmp_path, {"metadata.json": text})
    with pytest.raises(tfckpt.CorruptError, match=r"metadata\.json: cannot be read .* pass --labels"):
        best(model, cat, "--scale=0,1")
    assert fed(model, cat, "--scale=0,1")[0].shape == (3,)
