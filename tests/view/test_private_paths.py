"""What tfckpt writes is handed on, so it holds no path, user name or credential of the machine that wrote it."""

import json
import re
import shutil
import warnings

import pytest

import tfckpt
from support import EXAMPLE


@pytest.fixture
def run(tmp_path):
    return shutil.copytree(EXAMPLE, tmp_path / "alice smith" / "run")


def page_of(source, tmp_path, **options):
    with warnings.catch_warnings(action="ignore"):
        tfckpt.view(source, tmp_path / "page.html", overwrite=True, **options)
    page = (tmp_path / "page.html").read_text()
    assert "alice" not in page and "smith" not in page and tmp_path.name not in page
    return json.loads(re.search(r'>(\{"subtitle".*?)</script>', page)[1])


def test_the_page_has_the_models_name_alone(run, tmp_path):
    archive = shutil.make_archive(run.parent / "packed", "zip", tmp_path, "alice smith/run")
    for source in (run, archive):
        assert page_of(source, tmp_path)["source"] == "model.ckpt-200"


def test_damage_is_told_by_the_files_names(run, tmp_path):
    (run / "model.ckpt-200.data-00000-of-00001").write_bytes(b"short")
    (graph := tmp_path / "alice/graph.pb").parent.mkdir()
    graph.write_bytes(b"rubbish")
    trouble = page_of(run, tmp_path, graph=graph)["trouble"]
    assert [text.partition(":")[0] for text in trouble] == ["graph.pb", "model.ckpt-200.data-00000-of-00001"]


def test_a_url_keeps_its_secrets(web, tmp_path):
    (shutil.copytree(EXAMPLE, web.root / "alice") / "model.ckpt-200.data-00000-of-00001").write_bytes(b"short")
    url = web.url.replace("://", "://alice:smith@") + "/alice/model.ckpt-200?token=smith"
    assert "127.0.0.1" not in str(page_of(url, tmp_path))


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("/home/alice smith/data/vocab.txt", "…/vocab.txt"),
        ("/Users/alice", "…/"),
        ("C:\\Users\\alice\\vocab.txt", "…/vocab.txt"),
        ("hash_table_/mnt/alice/vocab.txt_-2_-1", "hash_table_…/vocab.txt_-2_-1"),
        ("https://alice:smith@host/v.txt?key=smith", "https://host/v.txt"),
        ("/m/01g317", "/m/01g317"),
        ("scope/data/kernel", "scope/data/kernel"),
    ],
)
def test_a_path_in_the_graph_or_in_a_tensor_keeps_its_last_name(tmp_path, text, shown):
    value = f"tensor {{ dtype: DT_STRING tensor_shape {{}} string_val: {json.dumps(text)} }}"
    (tmp_path / "g.pbtxt").write_text(f"""
        node {{ name: "path" op: "Const" attr {{ key: "value" value {{ {value} }} }}
                attr {{ key: "dtype" value {{ type: DT_STRING }} }} }}
        node {{ name: "table" op: "HashTableV2" attr {{ key: "shared_name" value {{ s: {json.dumps(text)} }} }} }}
    """)
    data = page_of(tmp_path / "g.pbtxt", tmp_path)
    attributes = {row[0]: row[4] for row in data["ops"]}
    assert attributes["path"]["value"] == attributes["table"]["shared_name"] == shown
    assert [f'"{shown}"'] in data["tensors"][0]


@pytest.mark.filterwarnings("ignore")
def test_no_other_output_holds_a_path(run, tmp_path):
    out = run.parent / "out"
    for to in ("onnx", "torch", "saved_model", "frozen"):
        tfckpt.export(run, out / to, to=to)
    for format in ("checkpoint", "npz", "npy", "safetensors"):
        tfckpt.save(tfckpt.strip(run), out / f"m_{format}", format)
    tfckpt.view(run, out / "events", tensorboard=True)
    tfckpt.match(run, run / "model.ckpt-100", save_map=out / "map.json")
    files = [file for file in out.rglob("*") if file.is_file()]
    assert len(files) > 15
    assert [file for file in files if b"alice" in file.read_bytes()] == []
