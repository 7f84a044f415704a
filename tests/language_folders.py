"""Folders like those that BERT, ALBERT, ELECTRA and GPT-2 were published in, and opening their exports."""

import json
import shutil
import string
import struct
import warnings
from types import SimpleNamespace

import numpy as np
import pytest

import tfckpt
from support import needed
from tfckpt._storage.io.wire import varint

ROWS = 320
MARKERS = ["[PAD]", "[unused0]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
WORDS = [*MARKERS, "the", "cafe", "un", "##believ", "##able", ",", "!", "中", *string.ascii_lowercase]
SHARED = {"vocab_size": ROWS, "hidden_size": 16, "num_attention_heads": 4, "max_position_embeddings": 24}
BERT = {**SHARED, "num_hidden_layers": 2, "intermediate_size": 64, "hidden_act": "gelu", "type_vocab_size": 2}
GPT2 = {"n_vocab": ROWS, "n_ctx": 24, "n_embd": 16, "n_head": 4, "n_layer": 2}
PIECES = {"▁": -3, "▁the": -2, "▁cafe": -5, "▁caf": -4, "▁20": -5, "▁20,": -4, ",": -3, '"': -3, "`": -4}
MERGES = [("h", "e"), ("Ġ", "t"), ("Ġt", "he"), ("#", "#"), ("l", "l"), ("he", "ll")]


def vocabulary(words=WORDS, rows=ROWS):
    return "".join(f"{word}\n" for word in [*words, *(f"[unused{n}]" for n in range(len(words), rows))])


def sentencepiece_model(pieces=PIECES, algorithm=1):
    """ALBERT's markers, these pieces with their scores, and then the letters. It has no table to normalise by."""

    def field(number, content):
        return varint(number << 3 | 2) + varint(len(content)) + content

    markers = [("<pad>", 0, 3), ("<unk>", 0, 2), ("[CLS]", 0, 3), ("[SEP]", 0, 3), ("[MASK]", 0, 3)]
    scores = {**pieces, **{letter: -60 for letter in string.ascii_lowercase if letter not in pieces}}
    every = markers + [(text, score, 1) for text, score in scores.items()]
    every += [(f"<spare{n}>", 0, 3) for n in range(len(every), ROWS)]
    encoded = (field(1, text.encode()) + struct.pack("<BfBB", 0x15, score, 0x18, kind) for text, score, kind in every)
    return b"".join(field(1, piece) for piece in encoded) + field(2, bytes([0x18, algorithm])) + field(3, b"")


def byte_pair_ids():
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    tokens = [*map(chr, printable), *map(chr, range(256, 256 + 68)), *map("".join, MERGES)]
    tokens += [f"spare{n}" for n in range(len(tokens), ROWS - 1)]
    return {token: number for number, token in enumerate([*tokens, "<|endoftext|>"])}


def _files_beside(family, options):
    if family == "gpt2":
        merges = "#version: 0.2\n" + "".join(f"{first} {second}\n" for first, second in MERGES)
        return {"hparams.json": json.dumps(GPT2), "encoder.json": json.dumps(byte_pair_ids()), "vocab.bpe": merges}
    config = {**BERT, "hidden_act": "relu" if options.get("activation") == "relu" else "gelu"}
    if family == "albert":
        config |= {
            "intermediate_size": 48,
            "embedding_size": options.get("embedding", 8),
            "num_hidden_layers": options.get("layers", 3),
            "num_hidden_groups": options.get("groups", 1),
            "inner_group_num": options.get("members", 1),
            "net_structure_type": 0,
        }
        return {"albert_config.json": json.dumps(config), "30k-clean.model": sentencepiece_model()}
    if family == "electra":
        overrides = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 4}
        settings = {"model_size": "small", "model_hparam_overrides": overrides}
        return {"hparams.json": json.dumps(settings), "vocab.txt": vocabulary()}
    return {"bert_config.json": json.dumps(config, indent=2), "vocab.txt": vocabulary()}


_MADE = {}


@pytest.fixture
def published(oldest_tf, tmp_path, tmp_path_factory):
    """`published("bert", head="texts")` is a copy of that model of oracle/language_models.py, with its side files."""

    def copy(family, graph=True, tf=oldest_tf, **options):
        key = family, tf.python, str(sorted(options.items()))
        if key not in _MADE:
            folder = tmp_path_factory.mktemp(family)
            _MADE[key] = folder, *tf(f"language_models.{family}", folder, **options)
            for name, content in _files_beside(family, options).items():
                (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        original, feeds, answers = _MADE[key]
        folder = shutil.copytree(
            original, tmp_path / family, ignore=None if graph else shutil.ignore_patterns("*.meta")
        )
        return SimpleNamespace(folder=folder, feeds=feeds, answers=answers, out=tmp_path / "out")

    return copy


def export(model, source=None, **options):
    """The result, and the warnings as one text."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        result = tfckpt.export(source or model.folder, model.out, to="transformers", **options)
    return result, "\n".join(str(warning.message) for warning in caught)


def refusal(model, source=None, **options):
    with pytest.raises(tfckpt.Error) as caught:
        export(model, source, **options)
    assert not model.out.exists()
    return str(caught.value)


def rewrite(model, change):
    """Save the checkpoint again, without its graph. `change` takes the arrays by name, and gives the new ones."""
    arrays = change(tfckpt.load(model.folder))
    for file in model.folder.glob("model.ckpt*"):
        file.unlink()
    tfckpt.save(arrays, model.folder / "model.ckpt", overwrite=True)


def edit_json(file, **changes):
    file.write_text(json.dumps({**json.loads(file.read_text()), **changes}))


def config_of(folder):
    return json.loads((folder / "config.json").read_text())


def tokenizer_of(folder):
    return needed("transformers").AutoTokenizer.from_pretrained(folder, local_files_only=True)


def answers_of(folder, auto, feeds):
    """What `AutoModel` + `auto` gives, which must find every weight. Also its class, and the weights left unused."""
    torch, kind = needed("torch"), getattr(needed("transformers"), f"AutoModel{auto}")
    model, report = kind.from_pretrained(folder, local_files_only=True, output_loading_info=True)
    assert not report["missing_keys"] and not report["mismatched_keys"]
    with torch.no_grad():
        results = model(**{name: torch.from_numpy(np.asarray(array, np.int64)) for name, array in feeds.items()})
    arrays = {name: value.numpy() for name, value in results.items() if torch.is_tensor(value)}
    return arrays, type(model).__name__, {key for key in report["unexpected_keys"] if "pooler" not in key}


def assert_same_answers(model, auto, inner=""):
    """The two GELUs differ by 5e-4, so this is far stricter than the reference runs."""
    for kind in ("", auto):
        actual, name, unused = answers_of(model.out / inner, kind, model.feeds)
        for key, array in actual.items():
            np.testing.assert_allclose(array, model.answers[inner + key], rtol=0, atol=4e-5, err_msg=key)
    assert actual and not unused
    assert config_of(model.out / inner)["architectures"] == [name]
