"""The entry point: finds the verb, and turns whatever goes wrong into one line and an exit status."""

from __future__ import annotations

import gc
import importlib
import re
import sys
import warnings
from itertools import pairwise
from typing import NoReturn

import click

import tfckpt
from tfckpt._cli.options import debug_option
from tfckpt._cli.output import notice, prepare_streams

#: Verb to module, in the order of the help. Only the module of the chosen verb is imported.
_VERBS = {
    "ls": "ls",
    "show": "show",
    "convert": "convert",
    "graph": "graph",
    "run": "run",
    **dict.fromkeys(("export", "freeze"), "export"),
    "view": "graph",
    **dict.fromkeys(("resize", "rename", "drop", "strip", "cast", "assign", "average"), "edit"),
    **dict.fromkeys(("verify", "diff", "match", "repair"), "diagnose"),
}
_INTERRUPTED = 130


class _Verbs(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_VERBS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _VERBS:
            return None
        command: click.Command = getattr(importlib.import_module(f"tfckpt._cli.{_VERBS[cmd_name]}"), cmd_name)
        return command


@click.group(cls=_Verbs, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(tfckpt.__version__, prog_name="tfckpt")
@debug_option
def cli() -> None:
    """Open, explain, run and edit TensorFlow checkpoints.

    CKPT is a model's folder, archive or URL, a checkpoint's prefix, or any of its files.

    The exit status is 0 when all is well, 1 when damage or differences were found, and 2 when the job
    could not be done.

    \b
    Example:
      tfckpt ls training/
    """


def _explain(error: BaseException) -> str:
    if isinstance(error, tfckpt.Error):
        return str(error)
    if isinstance(error, OSError):
        return f"{error.filename}: {error.strerror}" if error.filename else str(error.strerror or error)
    if isinstance(error, MemoryError):
        return "out of memory"
    return f"unexpected {type(error).__name__}: {error}; run again with --debug for the traceback"


def _with_commands(message: str) -> str:
    """A line that has only a flag for `--graph keras:NAME` becomes the user's own command, with that flag."""

    def command(line: re.Match[str]) -> str:
        import shlex

        words = sys.argv[1:]
        kept = (word for before, word in pairwise(["", *words]) if "--graph" not in (before, word.partition("=")[0]))
        return "  " + shlex.join(["tfckpt", *kept, "--graph", line[1]])

    return re.sub(r"(?m)^  --graph (keras:[\w,-]+)$", command, message)


def main() -> NoReturn:
    prepare_streams()
    gc.set_threshold(100_000)  # a long listing makes many objects and no garbage
    warnings.showwarning = lambda message, *_, **__: notice(_with_commands(str(message)))
    try:
        status = cli.main(prog_name="tfckpt", standalone_mode=False)
        sys.stdout.flush()
    except click.ClickException as error:
        error.show()
        status = 2
    except (click.Abort, KeyboardInterrupt):
        notice("interrupted")
        status = _INTERRUPTED
    except Exception as error:
        if "--debug" in sys.argv:
            import traceback

            traceback.print_exc()
        notice(f"error: {_with_commands(_explain(error))}")
        status = 2
    gc.freeze()  # collecting at exit would take a tenth as long as a whole `ls`
    sys.exit(status or 0)
