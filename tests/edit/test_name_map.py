"""The first line of a map may be a header, but a mistyped pair is not one."""

import pytest

import tfckpt


@pytest.fixture
def renamed(tmp_path):
    tfckpt.save({"logits/w": 1, "b": 2}, tmp_path / "m")

    def by(text, encoding="utf-8"):
        (tmp_path / "map").write_bytes(text.encode(encoding))
        return list(tfckpt.rename(tmp_path / "m", tmp_path / "map"))

    return by


@pytest.mark.parametrize(
    "line", ["logit new_head", "old_logits head", "key_proj,to_k", "logit -> target", "model new_b"]
)
def test_a_typo_on_the_first_line_is_refused(renamed, line):
    with pytest.raises(tfckpt.NotFoundError, match="is not in this checkpoint"):
        renamed(f"{line}\nb y\n")


@pytest.mark.parametrize(
    "line",
    ["old new", "OldName,NewName", "tf_name\tnew_name", "Name in the file;New name", "checkpoint,model", "from -> to"],
)
def test_headers(renamed, line):
    assert renamed(f"{line}\nb y\n") == ["logits/w", "y"]


def test_a_skipped_title_is_announced(renamed):
    with pytest.warns(UserWarning, match="line 1 is skipped as a title: 'logit'"):
        assert renamed("logit\nb y\n") == ["logits/w", "y"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"])
def test_encodings(renamed, encoding):
    assert renamed("b \u201cgr\u00f6\u00dfe\u201d\r\n", encoding) == ["gr\u00f6\u00dfe", "logits/w"]


def test_a_pair_with_an_unknown_separator_is_no_title(renamed):
    with pytest.raises(tfckpt.EditError, match="line 1 should have an old and a new name"):
        renamed("logits>head\nb c\n")
