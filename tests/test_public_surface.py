"""A program that follows the released manual keeps working, unless CHANGELOG.md gives the step to upgrade it.

public_surface.txt has the names, arguments, flags and JSON keys of the last release. Adding to them is free.
At a release, run this file with python to write the snapshot again.
"""

import ast
import dataclasses
import inspect
import json
import re
from pathlib import Path

import click
from click.testing import CliRunner

import tfckpt
from support import ROOT
from tfckpt import compat
from tfckpt._cli.main import cli

SNAPSHOT = Path(__file__).with_name("public_surface.txt")
EXAMPLE = str(Path(__file__).parent.parent / "examples" / "tiny" / "model.ckpt-100")


def signature(function):
    parameters = [p.replace(annotation=p.empty) for p in inspect.signature(function).parameters.values()]
    return str(inspect.Signature(parameters))


def members(label, owner):
    fields = [field.name for field in dataclasses.fields(owner)] if dataclasses.is_dataclass(owner) else []
    inherited = {*dir(dict), *dir(tuple), *dir(OSError)}
    for name in sorted({*dir(owner), *fields} - inherited):
        if not name.startswith("_"):
            member = getattr(owner, name, None)
            yield f"{label}.{name}{signature(member) if inspect.isfunction(member) else ''}"


def python_surface():
    for module in (tfckpt, compat):
        for name in module.__all__:
            value, label = getattr(module, name), f"{module.__name__}.{name}"
            if inspect.isfunction(value):
                yield label + signature(value)
                result = vars(inspect.getmodule(value)).get(value.__annotations__.get("return"))
                if inspect.isclass(result) and result.__name__ not in ("Checkpoint", *compat.__all__):
                    yield from members(label + "()", result)
            else:
                yield f"{label}: {' '.join(base.__name__ for base in value.__bases__ if base is not object)}".strip()
                yield from members(label, value)


def keys(value, path):
    if isinstance(value, list):
        return {key for item in value for key in keys(item, path + "[]")}
    if isinstance(value, dict):
        return {key for name, item in value.items() for key in keys(item, f"{path}.{name}")}
    return {path}


def command_surface():
    context = click.Context(cli)
    for verb in cli.list_commands(context):
        yield f"tfckpt {verb} {' '.join(sorted(o for p in cli.get_command(context, verb).params for o in p.opts))}"
    other = EXAMPLE.replace("-100", "-200")
    runs = {"ls": ["--stats"], "show": ["conv/bias"], "graph": [], "verify": [], "diff": [other], "match": [other]}
    for verb, arguments in {**runs, "strip": ["--dry-run"]}.items():
        printed = json.loads(CliRunner().invoke(cli, [verb, EXAMPLE, *arguments, "--json"]).stdout)
        yield from sorted({*(f"{verb} --json .{name}" for name in printed), *keys(printed, f"{verb} --json ")})


def surface():
    return [*python_surface(), *command_surface()]


def parts(line):
    """A line as the promises that it makes. Each has its owner, the word that CHANGELOG.md would use, and a detail."""
    if call := re.fullmatch(r"(\S+?)\((.+)\)", line):
        owner, (positional, _, named) = call[1], call[2].partition("*, ")
        arguments = [re.findall(r"(\w+)(=\(.*?\)|=[^,]*|)", side) for side in (positional, named)]
        places = {(owner, name, f"is argument {place}") for place, (name, _) in enumerate(arguments[0])}
        defaults = {(owner, name, default) for side in arguments for name, default in side if default}
        return {*places, *defaults, *((owner, name, "exists") for side in arguments for name, _ in side)}
    if line.startswith("tfckpt "):
        _, verb, *flags = line.split()
        return {(verb, flag, "exists") for flag in flags if flag.startswith("-")}
    name, _, bases = line.removesuffix("()").partition(": ")
    owner, _, word = name.rpartition(".")
    return {(owner, word, detail) for detail in ("exists", *bases.split())}


def broken(released, today, changelog):
    """The released promises that no longer hold, and of which no one section of the changelog speaks."""
    lost = set().union(*map(parts, released)) - set().union(*map(parts, today))
    sections = [set(re.findall(r"[\w-]+", " ".join(re.findall("`(.+?)`", text)))) for text in changelog.split("\n- ")]
    return sorted(
        (owner, word, detail)
        for owner, word, detail in lost
        if not any({re.findall(r"\w+", owner.replace("--json", ""))[-1], word} <= words for words in sections)
    )


def test_what_was_released_still_holds_or_has_an_upgrade_step():
    assert broken(SNAPSHOT.read_text().splitlines(), surface(), (ROOT / "CHANGELOG.md").read_text()) == []


def test_a_break_is_noticed_unless_the_changelog_names_it():
    released = ["tfckpt.cast(source, dtype, *, no_graph=False)", "tfckpt cast --force ckpt", "tfckpt.Tensor.role"]
    wider = ["tfckpt.cast(source, dtype, more=(), *, lossy=False, no_graph=False)", "tfckpt cast --force --lossy"]
    assert broken(released, [*wider, released[2]], "") == []
    narrower = ["tfckpt.cast(dtype, source, *, no_graph=True)", "tfckpt cast ckpt"]
    assert {word for _, word, _ in broken(released, narrower, "")} == {"source", "dtype", "no_graph", "--force", "role"}
    assert broken(released[1:2], narrower, "- `tfckpt cast --force` is gone") == []


if __name__ == "__main__":
    SNAPSHOT.write_text("\n".join(surface()) + "\n")


def test_a_type_checker_sees_each_public_name_where_it_is():
    imports = [node for node in ast.walk(ast.parse(inspect.getsource(tfckpt))) if isinstance(node, ast.ImportFrom)]
    exported = {alias.asname: node.module for node in imports for alias in node.names if alias.asname}
    assert exported == {name: getattr(tfckpt, name).__module__ for name in tfckpt.__all__}
