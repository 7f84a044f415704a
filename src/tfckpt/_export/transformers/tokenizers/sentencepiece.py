"""ALBERT's SentencePiece model, a protobuf message. These are the fields that matter:

1  a piece       1 its text, 2 its score (float), 3 its type
2  the trainer   3 the algorithm, 24 whether a space ends a piece instead of starting it, 35 byte fallback
3  normaliser    2 its compiled table, 3 whether a space is put before the text
"""

from __future__ import annotations

import base64
import math
import struct
import unicodedata
from collections.abc import Sequence
from typing import Any, NamedTuple

from tfckpt._export.transformers.settings import Evidence, Pretrained
from tfckpt._export.transformers.tokenizers import description
from tfckpt._export.transformers.tokenizers.description import Json, TokenizerFiles
from tfckpt._storage import protobuf
from tfckpt._storage.io.damage import accident
from tfckpt._storage.io.files import File
from tfckpt.errors import CorruptError, UnsupportedError

PATTERNS = ("30k-clean.model", "spiece.model", "*.model")
_NORMAL, _UNKNOWN, _USER_DEFINED = 1, 2, 4
_UNIGRAM, _BPE = 1, 2
_SPACE = "\u2581"
#: Enough to keep a piece from being chosen where any others will do.
_PENALTY = 1000.0


class _SentencePiece(NamedTuple):
    text: str
    score: float
    type: int


class _SentencePieceModel(NamedTuple):
    pieces: list[_SentencePiece]
    trainer: dict[int, Any]
    normaliser: dict[int, Any]


def _fields(message: bytes) -> list[tuple[int, Any]]:
    from google.protobuf import empty_pb2, unknown_fields

    parsed: Any = unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(message))
    return [(field.field_number, field.data) for field in parsed]


def _piece(message: bytes) -> _SentencePiece:
    fields = dict(_fields(message))
    (score,) = struct.unpack("<f", struct.pack("<I", fields.get(2, 0)))
    if not math.isfinite(score):
        raise ValueError(score)
    return _SentencePiece(str(fields[1], "utf-8"), score, fields.get(3, _NORMAL))


def _parse(content: bytes, file: File) -> _SentencePieceModel:
    damage: tuple[type[Exception], ...] = (*protobuf.parse_errors(), KeyError, TypeError, ValueError, struct.error)
    try:
        fields = _fields(content)
        pieces, specs = [_piece(message) for number, message in fields if number == 1], dict(fields)
        model = _SentencePieceModel(pieces, dict(_fields(specs[2])), dict(_fields(specs[3])))
        if any(piece.type == _UNKNOWN for piece in pieces) and isinstance(model.normaliser.get(2, b""), bytes):
            return model
    except damage:
        pass
    raise CorruptError(accident(file) or "is damaged, or is no SentencePiece model; copy it again", file=file)


def _normaliser(model: _SentencePieceModel, lowercase: bool, strip_accents: bool) -> Json:
    """What ALBERT's code does to a text, and then what SentencePiece does."""
    steps: list[Json] = []
    if strip_accents:
        steps += [{"type": "NFKD"}, {"type": "Replace", "pattern": {"Regex": _combining_marks()}, "content": ""}]
    if lowercase:
        steps.append({"type": "Lowercase"})
    if table := model.normaliser.get(2):
        steps.append({"type": "Precompiled", "precompiled_charsmap": base64.b64encode(table).decode()})
    return {"type": "Sequence", "normalizers": steps}


def _combining_marks() -> str:
    """ALBERT removes these. The StripAccents step would also remove the vowels of Indian scripts."""
    return "[" + "".join(filter(unicodedata.combining, map(chr, range(0x20000)))) + "]"


def _is_avoided(piece: _SentencePiece) -> bool:
    """ALBERT's code cuts the comma off a piece such as `2011,`."""
    return piece.text.endswith(",") and piece.text[-2:-1].isdigit()


def _unigram(pieces: Sequence[_SentencePiece], unknown: int) -> Json:
    scores = [[piece.text, piece.score - _PENALTY * _is_avoided(piece)] for piece in pieces]
    return {"type": "Unigram", "unk_id": unknown, "vocab": scores}


def _byte_pairs(pieces: Sequence[_SentencePiece], unknown: int) -> Json:
    """SentencePiece joins any two neighbours that make a piece, the piece with the best score first."""
    ids = {piece.text: number for number, piece in enumerate(pieces)}
    merges = []
    for piece in sorted(pieces, key=lambda piece: -piece.score):
        if piece.type == _NORMAL and not _is_avoided(piece):
            halves = ([piece.text[:at], piece.text[at:]] for at in range(1, min(len(piece.text), 512)))
            merges += [pair for pair in halves if pair[0] in ids and pair[1] in ids]
    return {"type": "BPE", "unk_token": pieces[unknown].text, "fuse_unk": True, "vocab": ids, "merges": merges}


def sentencepiece(evidence: Evidence, model: Pretrained, file: File) -> TokenizerFiles:
    parsed = _parse(evidence.neighbours.read(file), file)
    pieces, algorithm = parsed.pieces, parsed.trainer.get(3, _UNIGRAM)
    if algorithm not in (_UNIGRAM, _BPE) or parsed.trainer.get(24):
        cause = "is neither a unigram nor a BPE model whose pieces start with their spaces, so it cannot be converted"
        raise UnsupportedError(cause, file=file)
    description.require_rows(len(pieces), model.config["vocab_size"], file)
    ids = {piece.text: number for number, piece in enumerate(pieces)}
    unknown = next(number for number, piece in enumerate(pieces) if piece.type == _UNKNOWN)
    wanted = {"unk": pieces[unknown].text, "cls": "[CLS]", "sep": "[SEP]", "mask": "[MASK]"}
    wanted["pad"] = next((token for token in ("<pad>", "[PAD]") if token in ids), pieces[0].text)
    special = description.special_tokens(ids, wanted, ("cls", "sep"), file)

    words = description.words_among([piece.text for piece in pieces])
    lowercase = description.is_uncased(evidence, words)
    strip_accents = model.config["model_type"] == "albert"  # no other family's code knows SentencePiece
    scheme = "always" if parsed.normaliser.get(3, True) else "never"
    spaces = {"type": "Metaspace", "replacement": _SPACE, "prepend_scheme": scheme}
    splitting = _unigram(pieces, unknown) if algorithm == _UNIGRAM else _byte_pairs(pieces, unknown)
    steps = {
        "normalizer": _normaliser(parsed, lowercase, strip_accents),
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "WhitespaceSplit"}, spaces]},
        "post_processor": description.framing(special, model.token_type),
        "decoder": spaces,
        "model": {**splitting, "byte_fallback": bool(parsed.trainer.get(35))},
    }
    config = {"tokenizer_class": description.GENERIC, "model_input_names": description.ENCODER_INPUTS}
    return TokenizerFiles(steps, config, special, f"SentencePiece, {'uncased' if lowercase else 'cased'}")
