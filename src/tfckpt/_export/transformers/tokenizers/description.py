"""The parts of tokenizer.json and tokenizer_config.json that every kind of vocabulary has."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from tfckpt._export.transformers.settings import Evidence, note
from tfckpt._storage.io.files import File
from tfckpt.errors import CorruptError

Json: TypeAlias = dict[str, Any]

#: The class that runs tokenizer.json as it is. The others rebuild its steps from their own defaults.
GENERIC = "PreTrainedTokenizerFast"
ENCODER_INPUTS = ["input_ids", "token_type_ids", "attention_mask"]
#: People put a few words of their own in a vocabulary's unused places, which says nothing of how it was made.
_TELLING_SHARE = 0.02


class TokenizerFiles(NamedTuple):
    #: The normalizer, the model and so on, as tokenizer.json has them.
    steps: Json
    config: Json
    #: The text and the id of each special token, by its role: cls, pad and so on.
    special: Mapping[str, tuple[str, int]]
    #: What it is, for people.
    summary: str

    def files(self, longest: int) -> dict[str, Json]:
        flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
        ordered = sorted({(number, token) for token, number in self.special.values()})
        added = [{"id": number, "content": token, **flags, "special": True} for number, token in ordered]
        roles = {f"{role}_token": token for role, (token, _) in self.special.items()}
        return {
            "tokenizer.json": {"version": "1.0", "added_tokens": added, **self.steps},
            "tokenizer_config.json": {**self.config, **roles, "model_max_length": longest},
        }


def special_tokens(
    ids: Mapping[str, int], wanted: Mapping[str, str], required: Iterable[str], file: File
) -> dict[str, tuple[str, int]]:
    if missing := [wanted[role] for role in required if wanted[role] not in ids]:
        raise CorruptError(f"lacks {', '.join(missing)}; use the vocabulary that the model was trained with", file=file)
    return {role: (token, ids[token]) for role, token in wanted.items() if token in ids}


def framing(special: Mapping[str, tuple[str, int]], token_type: int = 0) -> Json:
    """[CLS] A [SEP], and for a pair then B [SEP]."""
    (start, start_id), (end, end_id) = special["cls"], special["sep"]

    def part(kind: str, name: str, type_id: int) -> Json:
        return {kind: {"id": name, "type_id": type_id}}

    def text(name: str, type_id: int) -> list[Json]:
        return [part("Sequence", name, type_id), part("SpecialToken", end, type_id)]

    return {
        "type": "TemplateProcessing",
        "single": [part("SpecialToken", start, token_type), *text("A", token_type)],
        "pair": [part("SpecialToken", start, 0), *text("A", 0), *text("B", 1)],
        "special_tokens": {
            token: {"id": token, "ids": [number], "tokens": [token]}
            for token, number in ((start, start_id), (end, end_id))
        },
    }


def require_rows(count: int, rows: int, file: File) -> None:
    """Every token needs a row of the embeddings. There may be more rows, since people round their number up."""
    if count > rows:
        cause = f"has {count:,} tokens, but the model's vocab_size is {rows:,}"
        raise CorruptError(f"{cause}; use the vocabulary that the model was trained with", file=file)
    if count < rows:
        note(f"{file} has {count:,} tokens, and the model has rows for {rows:,}; the last rows stay unused")


def words_among(tokens: Sequence[str]) -> list[str]:
    """Without markers such as [CLS] and <S>."""
    return [token for token in tokens if len(token) < 3 or token[0] + token[-1] not in ("[]", "<>")]


def is_common(found: int, among: int) -> bool:
    return found > _TELLING_SHARE * among


def _stated_case(evidence: Evidence) -> bool | None:
    contents, neighbours = evidence.inventory.contents, evidence.neighbours
    for key, data in contents.data.items():  # a model from TensorFlow Hub
        if key.startswith("do_lower_case/") and data.size == 1 and data.dtype.kind == "bool":
            return bool(data.load())
    for file in neighbours.matching("tokenizer_config.json"):
        if isinstance(stated := neighbours.json_object(file).get("do_lower_case"), bool):
            return stated
    return evidence.stated.get("do_lower_case", bool)


def is_uncased(evidence: Evidence, words: Sequence[str]) -> bool:
    """The original takes this as a flag. A vocabulary that was made from lower-case text has no capitals."""
    if (stated := _stated_case(evidence)) is not None:
        return stated
    with_case = [word for word in words if word.upper() != word.lower()]
    return not is_common(sum(word != word.lower() for word in with_case), len(with_case))


def has_accents(words: Sequence[str]) -> bool:
    """Whether it has words that text with its accents removed could never give. Korean's syllables count too."""

    def stripped(word: str) -> str:
        return "".join(c for c in unicodedata.normalize("NFD", word) if unicodedata.category(c) != "Mn")

    return is_common(sum(stripped(word) != word for word in words if not word.isascii()), len(words))
