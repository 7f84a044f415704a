"""Functions that real interpreters compiled are read, and what is read gives those interpreters' own results."""

import ast
import base64
import json
import runpy
from pathlib import Path

import pytest

from tfckpt._readers.bytecode import ClassicDiv, UnreadableError, read_function
from tfckpt._readers.bytecode.versions import opcodes, spelled

HERE = Path(__file__).parent
MAKE = runpy.run_path(str(HERE / "make.py"))
VERSIONS = [spelled(version) for version in opcodes()]
RECORDED = {version: json.loads((HERE / "recorded" / f"python-{version}.json").read_text()) for version in VERSIONS}
each_version = pytest.mark.parametrize("version", VERSIONS)


def content_of(version, name):
    return base64.b64decode(RECORDED[version][name]["code"])


def as_keras_3(content):
    return base64.encodebytes(content).decode()


def as_keras_1(content):
    return content.decode("raw_unicode_escape")


def on_windows(content):
    return as_keras_3(content.replace(b"\\", b"/"))


def source_of(stored, **options):
    return ast.unparse(read_function(stored, **options).definition)


class Python2Division(ast.NodeTransformer):
    def visit_BinOp(self, node):
        self.generic_visit(node)
        return ast.Call(ast.Name("divided"), [node.left, node.right], []) if isinstance(node.op, ClassicDiv) else node


def divided(left, right):
    return left // right if isinstance(left, int) and isinstance(right, int) else left / right


def results_of(stored, closure):
    definition, free, _ = read_function(stored)
    definition.name = "f"
    namespace = {"K": MAKE["StandIn"]("K"), "divided": divided, **dict(zip(free, closure, strict=True))}
    exec(ast.unparse(Python2Division().visit(definition)), namespace)  # noqa: S102 - from the sources in make.py
    return MAKE["results"](namespace["f"])


@each_version
@pytest.mark.parametrize("store", [as_keras_3, as_keras_1, on_windows])
def test_each_function_gives_its_interpreters_results(version, store):
    called = {name: entry for name, entry in RECORDED[version].items() if "results" in entry}
    found = {
        name: results_of(store(content_of(version, name)), entry.get("closure", [])) for name, entry in called.items()
    }
    assert len(found) > 30
    assert found == {name: entry["results"] for name, entry in called.items()}


def test_every_source_is_recorded():
    names = {name for name, _, _ in MAKE["CASES"] + MAKE["REFUSED"] + MAKE["OTHERS"]}
    assert {name for entries in RECORDED.values() for name in entries} == names


@each_version
def test_python_2_is_told_from_python_3(version):
    assert read_function(RECORDED[version]["scale"]["code"]).python_2 == (version == "2.7")


@each_version
@pytest.mark.parametrize(
    "name", ["scale", "slices", "calls", "ternary argument", "and last", "comprehension", "generators"]
)
def test_a_lambda_reads_like_its_source(version, name):
    source = next(source for case, _, source in MAKE["CASES"] if case == name)
    (returned,) = read_function(RECORDED[version][name]["code"]).definition.body
    assert ast.unparse(returned.value) == ast.unparse(ast.parse(source, mode="eval").body.body)


@each_version
@pytest.mark.parametrize("name", ["raise", "swaps"])
def test_statements_read_like_their_source(version, name):
    source = next(source for case, _, source in MAKE["CASES"] if case == name)
    assert source_of(RECORDED[version][name]["code"]) == ast.unparse(ast.parse(source))


@each_version
def test_what_is_not_read_is_named(version):
    for message in {message for message, _, _ in MAKE["REFUSED"]} & set(RECORDED[version]):
        with pytest.raises(UnreadableError, match=message):
            read_function(RECORDED[version][message]["code"])


def test_bytes_that_two_versions_read_differently_are_refused():
    """3.4 pushes the keyword before the starred argument, and 3.5 would take the keyword's name for that argument."""
    with pytest.raises(UnreadableError, match=r"means different things in Python 3\.4 and in 3\.5"):
        read_function(RECORDED["3.4"]["star and keyword"]["code"])
    assert source_of(RECORDED["3.5"]["star and keyword"]["code"]).endswith("K(*x, k='s')")


@pytest.mark.parametrize("version", ["2.7", "3.7", "3.11"])
@pytest.mark.parametrize(("name", "other"), [("crop", "x[47:]"), ("factor", "x * 15.5"), ("pattern", "K(x, '/s')")])
def test_a_constant_that_windows_may_have_changed_is_refused(version, name, other):
    replaced = content_of(version, name).replace(b"\\", b"/")
    with pytest.raises(UnreadableError, match="on Windows"):
        read_function(as_keras_3(replaced))
    # The same bytes are sound if the file name, a backslash or the release of Keras shows that nothing was replaced.
    assert source_of(as_keras_3(replaced.replace(b"C:/m.py", b"/a/m.py"))).endswith(other)
    assert source_of(as_keras_3(replaced.replace(b"C:/m.py", b"C:\\m.py"))).endswith(other)
    assert source_of(as_keras_3(replaced), intact=True).endswith(other)


@pytest.mark.parametrize("version", ["3.6", "3.10", "3.13"])
@pytest.mark.parametrize("length", [47, 92])
def test_a_length_that_windows_may_have_changed_is_worked_out(version, length):
    content = content_of(version, "scale").replace(b"\7C:\\m.py", bytes([length]) + b"C:\\m.py".rjust(length, b"d"))
    assert len(content) > len(content_of(version, "scale"))
    assert source_of(on_windows(content)).endswith("x / 127.5 - 1.0")


@pytest.mark.parametrize("version", ["2.7", "3.7", "3.9", "3.12"])
def test_a_function_that_is_cut_short_is_damaged(version):
    content = content_of(version, "scale")
    for size in range(len(content)):
        with pytest.raises(UnreadableError, match="is damaged"):
            read_function(as_keras_3(content[:size]))
