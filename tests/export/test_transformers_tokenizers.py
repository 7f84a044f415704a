"""AutoTokenizer gives the tokens that the original code does."""

import json
import string

import pytest

from language_folders import (
    MARKERS,
    ROWS,
    WORDS,
    byte_pair_ids,
    config_of,
    edit_json,
    export,
    published,
    refusal,
    rewrite,
    sentencepiece_model,
    tokenizer_of,
    vocabulary,
)

__all__ = ["published"]


@pytest.fixture
def bert(published):
    return published("bert", False, head=None, trained=False)


@pytest.fixture
def albert(published):
    return published("albert", False, head="pretraining")


def with_words(model, words, rows=ROWS):
    (model.folder / "vocab.txt").write_text(vocabulary(words, rows), "utf-8")
    return export(model)[0].tokenizer, tokenizer_of(model.out)


def test_wordpiece(bert):
    summary, tokenizer = with_words(bert, WORDS)
    encoded = tokenizer("The Café, unbelievable!", "中中 [MASK] zz")
    expected = "[CLS] the cafe , un ##believ ##able ! [SEP] 中 中 [MASK] [UNK] [SEP]".split()
    assert encoded["input_ids"] == [WORDS.index(token) for token in expected]
    assert encoded["token_type_ids"] == [0] * 9 + [1] * 5
    assert (summary, len(tokenizer), tokenizer.model_max_length) == ("WordPiece, uncased", ROWS, 24)


@pytest.mark.parametrize(
    ("more", "summary", "tokens"),
    [
        (["The", "Café", *string.ascii_uppercase], "cased", ["The", "Café"]),
        (["<S>", "<T>"], "uncased", ["the", "cafe"]),
        (["COVID", *(f"word{n}" for n in range(200))], "uncased", ["the", "cafe"]),
        (["café", "für", "é"], "uncased, with accents", ["the", "café"]),
    ],
)
def test_the_vocabulary_shows_its_case(bert, more, summary, tokens):
    found, tokenizer = with_words(bert, [*WORDS, *more])
    assert (found, tokenizer.tokenize("The Café")) == (f"WordPiece, {summary}", tokens)


@pytest.mark.parametrize("name", ["bert_config.json", "tokenizer_config.json"])
def test_a_stated_case_wins(bert, name):
    (bert.folder / "tokenizer_config.json").write_text("{}")
    edit_json(bert.folder / name, do_lower_case=False)
    assert with_words(bert, WORDS)[1].tokenize("The the") == ["[UNK]", "the"]


def test_odd_lines_keep_their_numbers(bert):
    words = [*MARKERS, "the", "\u2028", "a\x85b", "", "the", "cafe"]
    tokenizer = with_words(bert, words)[1]
    assert (tokenizer("the cafe")["input_ids"], len(tokenizer)) == ([3, 10, 11, 4], ROWS)


def test_alberts_code_skips_repeated_lines(albert):
    (albert.folder / "30k-clean.model").unlink()
    assert with_words(albert, [*MARKERS, "the", "the", "cafe"])[1]("the cafe")["input_ids"] == [3, 6, 7, 4]


def test_the_padding_token_need_not_be_first(bert):
    assert (
        with_words(bert, [*WORDS[1:], "[PAD]"])[1].pad_token_id == config_of(bert.out)["pad_token_id"] == len(WORDS) - 1
    )


def test_a_table_may_be_rounded_up(bert):
    (bert.folder / "vocab.txt").write_text(vocabulary(rows=300), "utf-8")
    assert "has 300 tokens, and the model has rows for 320" in export(bert)[1]
    assert (len(tokenizer_of(bert.out)), config_of(bert.out)["vocab_size"]) == (300, 320)


@pytest.mark.parametrize(
    ("words", "lines", "message"),
    [
        (WORDS, 318, "has 318 tokens, but the model's vocab_size is 317"),
        (WORDS, 316, "has 316 tokens, but the model's vocab_size is 317, which is no round number"),
        (WORDS[4:], 317, "lacks [UNK], [CLS]"),
    ],
)
def test_another_models_vocabulary_is_refused(bert, words, lines, message):
    rewrite(bert, lambda arrays: {key: array[:317] for key, array in arrays.items()})
    edit_json(bert.folder / "bert_config.json", vocab_size=317)
    (bert.folder / "vocab.txt").write_text(vocabulary(words, lines), "utf-8")
    assert f"vocab.txt: {message}" in refusal(bert)


def test_sentencepiece(albert):
    """ALBERT's code removes accents and capitals, and cuts a comma off a number. It leaves `` alone."""
    assert export(albert)[0].tokenizer == "SentencePiece, uncased"
    tokenizer = tokenizer_of(albert.out)
    encoded = tokenizer(" The  CAFÉS 20, ``", "??[MASK]")
    expected = "[CLS] ▁the ▁cafe s ▁20 , ▁ ` ` [SEP] ▁ <unk> [MASK] [SEP]".split()
    assert tokenizer.convert_ids_to_tokens(encoded["input_ids"]) == expected
    assert (encoded["input_ids"][:3], encoded["token_type_ids"]) == ([2, 6, 7], [0] * 10 + [1] * 4)
    assert (tokenizer.pad_token_id, len(tokenizer)) == (0, ROWS)
    assert tokenizer.decode(encoded["input_ids"][:6], skip_special_tokens=True) == "the cafes 20,"


def test_sentencepiece_with_byte_pairs(albert):
    """The best pair is joined first, so `▁t` and `th` never come about."""
    pieces = {"▁t": -2, "he": -1, "th": -3, "▁the": -4, "▁": -9}
    (albert.folder / "30k-clean.model").write_bytes(sentencepiece_model(pieces, algorithm=2))
    export(albert)
    assert tokenizer_of(albert.out).tokenize("The bathe") == ["▁the", "▁", "b", "a", "t", "he"]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (sentencepiece_model()[:999], "is no SentencePiece model"),
        (b"\x08\x01\x10\x01\x18\x01", "is no SentencePiece model"),
        (sentencepiece_model(algorithm=3), "neither a unigram nor a BPE model"),
        (
            sentencepiece_model({f"piece{n}": -1 for n in range(ROWS)}),
            "has 351 tokens, but the model's vocab_size is 320",
        ),
    ],
    ids=["cut", "other", "words", "large"],
)
def test_a_sentencepiece_model_that_will_not_do(albert, content, words):
    (albert.folder / "30k-clean.model").write_bytes(content)
    assert words in refusal(albert)


def test_a_list_of_pieces_is_not_enough(albert):
    (albert.folder / "30k-clean.model").rename(albert.folder / "30k-clean.vocab")
    assert "a .vocab file lacks its rules" in refusal(albert)


def test_byte_pairs(published):
    model, text = published("gpt2", False), "hello the ## é\n<|endoftext|>"
    export(model)
    tokenizer, ids = tokenizer_of(model.out), byte_pair_ids()
    expected = ["hell", "o", "Ġthe", "Ġ", "##", "Ġ", "Ã", "©", "Ċ", "<|endoftext|>"]
    assert tokenizer(text)["input_ids"] == [ids[token] for token in expected]
    assert tokenizer.decode([ids[token] for token in expected]) == text
    assert tokenizer.eos_token_id == config_of(model.out)["eos_token_id"] == ROWS - 1


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("vocab.bpe", "#version: 0.2\nh e\nx y\n", "line 3, 'x y', is not two tokens"),
        ("encoder.json", json.dumps({**byte_pair_ids(), "more": ROWS}), "has 321 tokens"),
        ("encoder.json", '{"a": "b"}', "should give each token a whole number"),
    ],
    ids=["merge", "large", "ids"],
)
def test_byte_pairs_that_do_not_fit(published, name, content, words):
    model = published("gpt2", False)
    (model.folder / name).write_text(content)
    assert f"{name}: {words}" in refusal(model)
