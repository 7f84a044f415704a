"""What is released stays: public_surface.txt only ever gains lines, or optional arguments.

After adding to the surface, run this file with python to rewrite the snapshot.
"""

import dataclasses
import inspect
import json
from pathlib import Path

import click
from click.testing import CliRunner

import tfckpt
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


def test_the_surface_is_the_snapshot():
    assert surface() == SNAPSHOT.read_text().splitlines()


if __name__ == "__main__":
    SNAPSHOT.write_text("\n".join(surface()) + "\n")
