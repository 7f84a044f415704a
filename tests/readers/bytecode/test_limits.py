"""A function that is past a limit, or that no compiler would write, gets a quick refusal."""

import ast
import base64
import marshal

import pytest

from tfckpt._readers.bytecode import UnreadableError, read_function


def code_of(source):
    return next(each for each in compile(source, "/model.py", "exec").co_consts if hasattr(each, "co_code"))


def stored(code):
    return base64.b64encode(marshal.dumps(code)).decode()


def returning(constant):
    code = code_of("lambda x: 1000")
    return code.replace(co_consts=tuple(constant if each == 1000 else each for each in code.co_consts))


def doubled(times):
    """marshal writes the second half as a reference to the first."""
    value = (1.5,)
    for _ in range(times):
        value = (value, value)
    return value


def indented(lines):
    return "def f(x):\n" + "".join(" " * (depth + 1) + line + "\n" for depth, line in enumerate(lines))


TOO_LARGE = {
    "bytes": lambda: returning("a" * 200_000),
    "instructions": lambda: code_of("def f(x):\n" + " x = x + 1\n" * 2000),
    "names": lambda: code_of("lambda x: x." + "a" * 2000),
    "an integer": lambda: returning(1 << 2000),
    "steps": lambda: returning(doubled(18)),
    "nests constants": lambda: returning(doubled(25)[:1]),
    "nests expressions": lambda: code_of("lambda x: x" + " + x" * 150),
    "nests functions": lambda: code_of("lambda x: " * 10 + "x"),
    "nests loops": lambda: code_of(indented(["for x in x:"] * 15 + ["x()"])),
    "conditions": lambda: code_of(indented(["if x():"] * 70 + ["x()"])),
    "parts": lambda: returning(doubled(14)),
    "characters": lambda: returning(("a" * 50_000,) * 50),
}


@pytest.mark.parametrize("limit", TOO_LARGE)
def test_a_function_past_a_limit_is_refused(limit):
    with pytest.raises(UnreadableError, match=f"is too large to read: .*{limit}"):
        read_function(stored(TOO_LARGE[limit]()))


def test_slashes_in_every_count_are_not_tried_for_ever():
    with pytest.raises(UnreadableError, match=r"is damaged|is too large"):
        read_function(base64.b64encode(b"c" + b"/" * 40).decode())


def test_a_long_function_is_read():
    """Its constants and its jump need EXTENDED_ARG."""
    source = "def f(x):\n if x:\n" + "".join(f"  x = x * {number}.25\n" for number in range(400)) + " return x"
    assert ast.unparse(read_function(stored(code_of(source))).definition) == ast.unparse(ast.parse(source))


def test_branches_that_meet_again_are_not_copied():
    step = " if x.a and x.b or x.c:\n  if x.d:\n   return 1\n  x = x.e\n elif x.f:\n  x = x.g\n"
    source = "def f(x):\n" + step * 40 + " return x"
    assert ast.unparse(read_function(stored(code_of(source))).definition) == ast.unparse(ast.parse(source))


@pytest.mark.parametrize("field", ["co_name", "co_names", "co_varnames"])
def test_a_name_cannot_hold_code(field):
    name = "a\nimport os"
    code = code_of("lambda x: x.a").replace(**{field: name if field == "co_name" else (name,)})
    with pytest.raises(UnreadableError, match="is damaged"):
        read_function(stored(code))


@pytest.mark.parametrize("text", ["", "relu", "abcde", "é", "\0", "\0\ud800"])
def test_text_that_is_no_code_is_damaged(text):
    with pytest.raises(UnreadableError, match="is damaged"):
        read_function(text)
