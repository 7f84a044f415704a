"""BERT's vocab.txt: one token on each line, whose number is its id."""

from __future__ import annotations

import re

from tfckpt._export.transformers.settings import Evidence, Pretrained
from tfckpt._export.transformers.tokenizers import description
from tfckpt._export.transformers.tokenizers.description import TokenizerFiles
from tfckpt._storage.io.damage import accident
from tfckpt._storage.io.files import File
from tfckpt.errors import CorruptError

PATTERNS = ("vocab.txt", "*vocab*.txt")
_SPECIAL = {"unk": "[UNK]", "cls": "[CLS]", "sep": "[SEP]", "pad": "[PAD]", "mask": "[MASK]"}


def _lines(text: str) -> list[str]:
    """Not `splitlines`: the Chinese vocabulary has Unicode's line separator as a token."""
    return [line.strip() for line in re.split(r"\r*\n|\r", text.rstrip("\r\n\t "))]


def _ids(lines: list[str], is_albert: bool) -> dict[str, int]:
    if is_albert:  # its code takes a line's first word, and gives a repeated one no number
        lines = list(dict.fromkeys(line.split()[0] if line else "" for line in lines))
    ids = {token: number for number, token in enumerate(lines)}
    # Of equal lines the last one counts. The others keep their places, or a token that is added would get a used id.
    return {token if ids[token] == n and token else f"[unreachable {n}]": n for n, token in enumerate(lines)}


def _require_explained(count: int, rows: int, file: File) -> None:
    """A lost line changes all later ids, and the cased vocabulary is a little smaller than the uncased one."""
    if count < rows and rows % 8 and rows % 10:
        cause = (
            f"has {count:,} tokens, but the model's vocab_size is {rows:,}, which is no round number. Use the "
            f"vocabulary that the model was trained with. If this is it, add {rows - count:,} lines such as [spare1]"
        )
        raise CorruptError(cause, file=file)


def wordpiece(evidence: Evidence, model: Pretrained, file: File) -> TokenizerFiles:
    lines, rows = _lines(evidence.neighbours.text(file)), model.config["vocab_size"]
    ids = _ids(lines, model.config["model_type"] == "albert")
    if "[UNK]" not in ids and (story := accident(file)):
        raise CorruptError(story, file=file)
    special = description.special_tokens(ids, _SPECIAL, ("unk", "cls", "sep"), file)
    _require_explained(len(lines), rows, file)
    description.require_rows(max(len(ids), min(len(lines), rows)), rows, file)

    words = description.words_among(lines)
    lowercase = description.is_uncased(evidence, words)
    strip_accents = lowercase and not description.has_accents(words)
    cleaning = {"clean_text": True, "handle_chinese_chars": True}
    pieces = {"unk_token": "[UNK]", "continuing_subword_prefix": "##", "max_input_chars_per_word": 200}
    steps = {
        "normalizer": {"type": "BertNormalizer", **cleaning, "strip_accents": strip_accents, "lowercase": lowercase},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": description.framing(special, model.token_type),
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": True},
        "model": {"type": "WordPiece", **pieces, "vocab": ids},
    }
    config = {
        "tokenizer_class": description.GENERIC if model.token_type else "BertTokenizer",
        "model_input_names": description.ENCODER_INPUTS,
        "do_lower_case": lowercase,
        "strip_accents": strip_accents,
        **{f"{role}_token": None for role in _SPECIAL},  # or one that is absent would get an id with no row
    }
    case = ("uncased" if strip_accents else "uncased, with accents") if lowercase else "cased"
    return TokenizerFiles(steps, config, special, f"WordPiece, {case}")
