"""What the verbs share, so that a flag means the same in all of them."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable
from contextlib import closing
from typing import Any

import click

import tfckpt
from tfckpt._cli.output import ProgressBar, notice


class _Path(click.Path):
    """Makes the shell complete file names. A prefix or a URL is no file, so only an empty path is refused."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if value == "":
            self.fail("the path is empty. Is a shell variable unset?", param, ctx)
        return value


PATH = _Path()
_FUNCTIONS = "tfckpt.functions"

checkpoint_argument = click.argument("ckpt", type=PATH)
debug_option = click.option("--debug", is_flag=True, expose_value=False, help="Show a traceback on failure.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
force_option = click.option("--force", is_flag=True, help="Replace the output if it exists.")
graph_file_option = click.option(
    "--graph",
    "graph_file",
    type=PATH,
    metavar="FILE",
    help="Use this graph: a Keras JSON or model, a SavedModel, a .meta, a .pb, or keras:NAME.",
)
tags_option = click.option(
    "--tags", metavar="TAG,...", help="Which graph of a SavedModel. By default, the one to serve."
)
set_option = click.option("--set", "settings", multiple=True, metavar="NAME=VALUE", help="Give an input a fixed value.")
inference_option = click.option(
    "--inference/--no-inference",
    default=True,
    help="Switch dropout off, and use batch norm's moving statistics (the default); or keep the graph as it was saved.",
)
scheduler_option = click.option("--scheduler", metavar="ADDRESS", help="Do the work on this Dask cluster.")


def _keep_functions(context: click.Context, _option: click.Parameter, texts: tuple[str, ...]) -> None:
    functions: dict[str, str] = {}
    for text in texts:
        layer, _, expression = (part.strip() for part in text.partition("="))
        if not (layer and expression):
            raise click.BadParameter(f"{text!r} is not of the form LAYER=EXPRESSION, as in 'lambda=x / 255'")
        if functions.setdefault(layer, expression) != expression:
            raise click.BadParameter(f"{layer!r} is given twice, with two expressions")
    context.meta[_FUNCTIONS] = functions


def functions_given() -> dict[str, str]:
    """What --function says. `open_checkpoint` applies it, so most verbs need not ask."""
    return dict(click.get_current_context().meta.get(_FUNCTIONS, {}))


def graph_option(command: Callable[..., Any]) -> Callable[..., Any]:
    """For a verb that reads the graph."""
    function_option = click.option(
        "--function",
        multiple=True,
        expose_value=False,
        callback=_keep_functions,
        metavar="LAYER=EXPRESSION",
        help="What a Lambda layer computes, as in 'lambda=x / 255'.",
    )
    return graph_file_option(function_option(command))


def torch_naming_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Which names a state dict has."""
    text = "With --layout torch: as you gave it to `export --to torch`."
    command = click.option("--inference/--no-inference", default=True, help=text)(command)
    command = click.option("--signature", metavar="NAME", help=text)(command)
    command = click.option("--output", "outputs", multiple=True, metavar="NAME", help=text)(command)
    command = click.option("--input", "inputs", multiple=True, metavar="NAME", help=text)(command)
    text = "With --layout torch: the model's own names, for code that you wrote, or those of the exported code."
    return click.option("--by-scope/--by-code", default=None, help=text)(command)


def output_option(help: str, required: bool = True) -> Callable[[Any], Any]:
    # No long form of `--output`: freeze uses that for the graph's outputs.
    return click.option("-o", "--out", "out", type=PATH, metavar="OUT", required=required, help=help)


def verb(function: Callable[..., int | None]) -> click.Command:
    """Make a verb of a function, which may return an exit status."""

    @functools.wraps(function)
    def with_progress(**arguments: Any) -> int | None:
        if not sys.stderr.isatty():
            return function(**arguments)
        with closing(ProgressBar()) as bar, tfckpt.progress(bar.update):
            return function(**arguments)

    return debug_option(click.command()(with_progress))


def open_checkpoint(path: str, graph_file: str | None = None, weights: bool = True) -> tfckpt.Checkpoint:
    """Open the model that the verb's --graph and --function are about."""
    return announced(tfckpt.open(path, graph=graph_file, functions=functions_given(), weights=weights), path)


def announced(checkpoint: tfckpt.Checkpoint, path: str) -> tfckpt.Checkpoint:
    """Say which one was chosen when that is not the one named."""
    if checkpoint.path not in (path.rstrip("/"), os.path.abspath(path)):
        notice(f"reading {checkpoint.path}")
    return checkpoint
