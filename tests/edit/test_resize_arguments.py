"""Arguments that `resize` cannot mean are refused, with the cause."""

import pytest
from click.testing import CliRunner

import tfckpt
from support import EXAMPLE
from tfckpt._cli.edit import resize


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["logits/bias=1", "--take", "9-7,0"], "runs backwards"),
        (["logits/bias=1", "--take", ""], "no positions"),
        (["logits/bias=1", "--take", "0-99999999999"], "too many positions"),
        (["logits/bias=1", "--take", "9" * 30], "too large"),
        (["logits/bias=" + "9" * 5000], "too large"),
        (["logits/bias=1e400"], "whole numbers"),
        (["logits/bias=11", "logits/bias=12"], "given twice"),
        (["logits/bias=11", "--const", "a=1", "--const", "a=2"], "given twice"),
    ],
)
def test_the_command_line_names_the_cause(arguments, cause):
    result = CliRunner().invoke(resize, [str(EXAMPLE), *arguments, "--dry-run"])
    assert result.exit_code == 2 and cause in result.output


@pytest.mark.parametrize(
    ("shapes", "options", "cause"),
    [
        ({"logits/bias": 11, "logits/bias:0": 12}, {}, "two shapes"),
        ({"logits/bias": 10**30}, {}, "too large"),
        ({"logits/kernel": (10**10, 10**10)}, {"no_graph": True}, "too large"),
        ({"logits/bias": 2**32 + 10}, {}, "too large for that"),
        ({"logits/bias": 1}, {"take": [10**30]}, "whole numbers within"),
        ({"logits/bias": 11}, {"fill": 10**400}, "the fill must be"),
    ],
)
def test_the_library_names_the_cause(shapes, options, cause):
    with pytest.raises(tfckpt.EditError, match=cause):
        tfckpt.resize(EXAMPLE, shapes, **options)
