"""--top and --labels: which output holds the classes, and which name each class has."""

import json

import numpy as np
import pytest

import tfckpt
from picture_runs import model, run
from tfckpt._run.pictures.label_files import read_labels

NAMES = ["tabby cat", "dog", "bird, small"]
SHUFFLED = [(2, "bird, small"), (0, "tabby cat"), (1, "dog")]


def lines(form, header="", start=0):
    return header + "".join(form.format(number + start, name) + "\n" for number, name in SHUFFLED)


FILES = {
    "plain.txt": "\n".join(NAMES),
    "plain.csv": 'label\ntabby cat\ndog\n"bird, small"\n',
    "one_row.csv": 'tabby cat,dog,"bird, small"\n',
    "spaces.txt": lines("{} {}", "# classes\n"),
    "from_one.txt": lines("{}:{}", start=1),
    "dotted.txt": lines("{}. {}", start=1),
    "number_last.txt": lines("{1} {0}"),
    "headed.txt": lines("{} {}", "id name\n"),
    "unquoted.csv": lines("{},{}"),
    "name_first.csv": lines('"{1}",{0}'),
    "semicolons.csv": lines("{};{}", "Klassen;\n;\nindex;name\n"),
    "tabs.tsv": lines("{1}\t{0}", "Tier\tKennung\n"),
    "audioset.csv": lines('{0},/m/{0},"{1}"', "index,mid,display_name\n"),
    "pandas.csv": lines('{},"{}",70', ",label,count\n"),
    "colours.csv": 'name,r,g,b\ntabby cat,0,9,9\ndog,70,0,0\n"bird, small",8,8,0\n',
    "records.json": json.dumps([{"id": number, "name": name} for number, name in SHUFFLED]),
    "records.jsonl": lines('{{"index": {}, "label": "{}"}}'),
    "pairs.json": json.dumps([[name, number] for number, name in SHUFFLED]),
    "metadata.json": json.dumps({"tfjsVersion": "1.3.1", "labels": NAMES, "imageSize": 224}),
    "config.json": json.dumps({"id2label": dict(SHUFFLED), "label2id": {}, "hidden_size": 8}),
    "coco.json": json.dumps({"categories": [{"supercategory": "a", "id": n + 1, "name": s} for n, s in SHUFFLED]}),
    "class_index.json": json.dumps({number: [f"n{number}", name] for number, name in SHUFFLED}),
    "python.txt": repr(dict(SHUFFLED)),
    "label_map.pbtxt": lines("item {{\n  id: {}\n  name: '{}' # a {{\n}}", start=1),
    "displayed.pbtxt": lines('item {{ name: "/m/0" id: {} keypoints {{ id: 9 }} display_name: "{}" }}', start=1),
}


def named(tmp_path, file, text, count=3):
    (tmp_path / file).write_text(text)
    options = ["--feed", str([list(range(count, 0, -1))]), "--labels", tmp_path / file, "--top", count]
    report, _ = run(*model(tmp_path, (None, count)), *options, "--engine", "onnx")
    return [choice["label"] for choice in report["top"][0]["classes"]]


@pytest.mark.parametrize("file", FILES)
def test_each_class_gets_the_name_that_the_file_gives_it(tmp_path, file):
    assert named(tmp_path, file, FILES[file]) == NAMES


@pytest.mark.parametrize(
    "names",
    [
        ["50 km/h", "20 km/h", "30 km/h"],
        ["2 stars", "1 stars", "3 stars"],
        ["Class 2", "Class 1", "Class 3"],
        ["Boeing 747", "Airbus 320", "Fokker 50"],
        ["n01 tench, Tinca tinca", "n02 goldfish, Carassius auratus"],
        ["9", "0", "1"],
        ["name", "address", "date"],
        ["[PAD]", "[UNK]", "a"],
    ],
)
def test_numbers_and_commas_that_are_part_of_the_names(tmp_path, names):
    (tmp_path / "labels.txt").write_text("\n".join(names))
    assert read_labels(str(tmp_path / "labels.txt")).names == names


def test_numbers_from_one_and_with_gaps(tmp_path):
    assert named(tmp_path, "a.pbtxt", FILES["label_map.pbtxt"], 4) == [None, *NAMES]
    assert named(tmp_path, "a.txt", "1 person\n2 car\n4 bus", 5) == [None, "person", "car", None, "bus"]
    assert named(tmp_path, "a.txt", "1 person\n2 car\n4 bus", 4) == ["person", "car", None, "bus"]


@pytest.mark.parametrize(
    ("file", "text", "cause"),
    [
        ("a.txt", "background\na\nb\nc", "has 4 names, but 'y' has 3 classes.*delete 'background'"),
        ("a.txt", "0 a\n1 b\n2 c\n3 d", "'a', is a heading or a background class"),
        ("a.txt", "a\nb", "class 0 for the background"),
        ("a.txt", "1 person\n2 car\n9 bus", "numbers from 1 to 9"),
        ("a.txt", "1 a\n0 b\nc", "numbers its lines, but not 'c'"),
        ("a.csv", "0,a\n1,b\n1,c", "gives the number 1 to both"),
        ("a.csv", "id,trainId,name\n0,2,a\n1,1,b\n2,0,c", "numbers its classes in several ways"),
        ("a.csv", "id,en,de\n0,a,d\n1,b,e\n2,c,f", "call the one with the classes' names 'name'"),
        ("a.pbtxt", "item { id: 1 name: 'a' }\nitem { id: 2", "is not a valid label map"),
        ("a.csv", "a,n/a\nb,0\nc,2", "has 'n/a' among the numbers"),
        ("a.json", '[{"id": 0, "name": "a"}, {"id": 1}]', "lacks the name of a class"),
        ("a.json", "[1,", "is not valid JSON"),
        ("a.yaml", "names:\n- a\n- b", "does not read"),
    ],
)
def test_labels_that_do_not_fit_name_the_cause(tmp_path, file, text, cause):
    with pytest.raises(tfckpt.UsageError, match=cause):
        named(tmp_path, file, text)


def heads(build, x):
    def dense(name, width):
        return build.op("MatMul", x, np.linspace(-1, 1, 2 * width, dtype="float32").reshape(2, width), name=name)

    logits, logit = dense("logits", 3), dense("logit", 1)
    build.op("Softmax", logits, name="animal")
    build.op("ArgMax", logits, 1, name="chosen")
    build.op("Softmax", dense("other", 2), name="colour")
    build.op("Squeeze", build.op("Sigmoid", logit), squeeze_dims=[1], name="sure")
    build.op("Tanh", dense("worth", 1), name="value")
    dense("box", 4)


def top(tmp_path, fetches, *options):
    path = model(tmp_path, (None, 2), compute=heads)[0]
    fetched = [f"--fetch={name}" for name in fetches.split()]
    return run(path, "--feed", "[[1, 0], [0, 1]]", *fetched, "--top", 1, "--engine", "onnx", *options)


@pytest.mark.parametrize("fetches", ["box animal", "value animal", "logits chosen animal"])
def test_top_finds_the_head_with_the_classes(tmp_path, fetches):
    assert "the classes are those of 'animal'" in top(tmp_path, fetches)[1]


@pytest.mark.parametrize("fetches", ["animal colour", "box logits", "box sure colour"])
def test_top_asks_where_several_heads_may_hold_classes(tmp_path, fetches):
    with pytest.raises(tfckpt.UsageError, match="choose one with --fetch"):
        top(tmp_path, fetches)


def test_labels_decide_between_heads(tmp_path):
    (tmp_path / "two.txt").write_text("red\nblue")
    (tmp_path / "four.txt").write_text("background\na\nb\nc")
    assert "those of 'colour'" in top(tmp_path, "animal colour", "--labels", tmp_path / "two.txt")[1]
    with pytest.raises(tfckpt.UsageError, match="'animal' has 3 classes"):
        top(tmp_path, "box animal", "--labels", tmp_path / "four.txt")


def test_a_single_number_has_classes_only_after_a_sigmoid(tmp_path):
    for name in ("sure", "logit"):
        chosen = [row["classes"][0] for row in top(tmp_path, name)[0]["top"]]
        assert [choice["class"] for choice in chosen] == [0, 1]
        assert [choice["score"] for choice in chosen] == pytest.approx([1 / (1 + np.exp(-1))] * 2, abs=1e-5)
    with pytest.raises(tfckpt.UsageError, match="may be a logit or a regression"):
        run(*model(tmp_path, (None, 1)), "--feed", "[[0.25]]", "--top", 1, "--engine", "onnx")
