"""GPT-2's encoder.json, which gives each token's id, and vocab.bpe, which lists the pairs to join in order."""

from __future__ import annotations

from collections.abc import Mapping

from tfckpt import _names
from tfckpt._export.transformers.settings import Evidence, Pretrained
from tfckpt._export.transformers.tokenizers import description
from tfckpt._export.transformers.tokenizers.description import TokenizerFiles
from tfckpt._storage.io.damage import accident
from tfckpt._storage.io.files import File
from tfckpt.errors import CorruptError

_SPECIAL = dict.fromkeys(("bos", "eos", "unk"), "<|endoftext|>")


def _merges(text: str, ids: Mapping[str, int], file: File) -> list[list[str]]:
    merges = []
    for number, line in enumerate(text.splitlines(), 1):
        pair = line.split()
        if not pair or (number == 1 and line.startswith("#version")):
            continue
        if len(pair) != 2 or not all(token in ids for token in (*pair, "".join(pair))):
            cause = f"line {number:,}, {line[:50]!r}, is not two tokens of the vocabulary that join to a third"
            raise CorruptError(accident(file) or f"{cause}; use the two files of one model", file=file)
        merges.append(pair)
    return merges


def byte_pairs(evidence: Evidence, model: Pretrained) -> TokenizerFiles:
    neighbours = evidence.neighbours
    tokens = neighbours.find(("encoder.json", "vocab.json"), "vocabulary")
    pairs = neighbours.find(("vocab.bpe", "merges.txt"), "list of merges")
    if tokens is None or pairs is None:
        absent = [name for name, file in (("encoder.json", tokens), ("vocab.bpe", pairs)) if file is None]
        raise neighbours.lacks(" and no ".join(absent), "the tokenizer needs")
    ids = neighbours.json_object(tokens)
    if not ids or not all(type(number) is int and number >= 0 for number in ids.values()):
        raise CorruptError("should give each token a whole number, its id", file=tokens)
    if not _names.is_text("".join(ids)):
        raise CorruptError("has a token that is not valid Unicode; copy it again", file=tokens)
    description.require_rows(max(ids.values()) + 1, model.config["vocab_size"], tokens)
    level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    steps = {
        **dict.fromkeys(("pre_tokenizer", "post_processor", "decoder"), level),
        "model": {"type": "BPE", "vocab": ids, "merges": _merges(neighbours.text(pairs), ids, pairs)},
    }
    config = {"tokenizer_class": "GPT2Tokenizer", **{f"{role}_token": None for role in _SPECIAL}}
    return TokenizerFiles(steps, config, description.special_tokens(ids, _SPECIAL, (), tokens), "byte-level BPE")
