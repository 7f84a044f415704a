"""convert."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import click

import tfckpt
from tfckpt._cli import options
from tfckpt._cli.output import notice, plural, print_json, print_table, say
from tfckpt._edit.torch_weights.naming import EXPORT_OPTIONS, naming_of
from tfckpt._model.files.formats import writable

_SIZE = re.compile(r"(\d{1,18}(?:\.\d+)?) ?(?:([kmgt])(i?))?b?", re.IGNORECASE)
_TORCH_ENDINGS = (".safetensors", ".safetensors.index.json", ".npz", ".npy", ".csv")


def _bytes(_context: click.Context, _option: click.Parameter, text: str | None) -> int | None:
    if text is None:
        return None
    if not (found := _SIZE.fullmatch(text)):
        raise click.BadParameter("give a size such as 500MB or 2GiB")
    number, prefix, is_binary = found.groups("")
    power = ("", "k", "m", "g", "t").index(prefix.lower())
    return int(float(number) * (1024 if is_binary else 1000) ** power)


def _print_choices(changes: Sequence[tfckpt.Change]) -> None:
    rows = [[change.name, change.detail, change.reason] for change in changes if change.kind == "layout"]
    print_table(["tensor", "becomes", "decided by"], rows)
    for reason, count in Counter(change.reason for change in changes if change.kind == "drop").items():
        say(f"left out {plural(count, 'tensor')}: {reason}")
    for change in changes:
        if change.kind == "note":
            say(f"note: {change.name}: {change.detail}")


@options.verb
@options.checkpoint_argument
@click.argument("globs", nargs=-1, metavar="[GLOB]...")
@options.output_option("An .npz, .safetensors, .npy or .csv file, or a TensorFlow checkpoint prefix.")
@click.option(
    "--format",
    type=click.Choice(list(writable())),
    help="Write this format, whatever OUT ends in. npy writes a folder.",
)
@click.option("--layout", type=click.Choice(["torch"]), help="Write the weights as PyTorch names and orders them.")
@options.torch_naming_options
@click.option("--shard-size", metavar="SIZE", callback=_bytes, help="Split safetensors into files of this size.")
@options.graph_option
@options.force_option
@options.json_option
def convert(
    ckpt: str,
    globs: tuple[str, ...],
    out: str,
    format: str | None,
    layout: str | None,
    shard_size: int | None,
    graph_file: str | None,
    force: bool,
    as_json: bool,
    **naming: Any,
) -> None:
    """Write the tensors in another format. GLOB chooses some of them.

    \b
    Examples:
      tfckpt convert model.ckpt-1000 -o weights.npz
      tfckpt convert model.ckpt-1000 --layout torch -o model.safetensors
      tfckpt convert model.ckpt-1000 dense/kernel -o kernel.csv
    """
    if layout and not format and not out.lower().endswith(_TORCH_ENDINGS):
        raise click.UsageError("--layout torch writes safetensors, never a pickle. Give OUT the ending .safetensors")
    if not layout and naming_of(**naming).by_scope is not None:
        raise click.UsageError(f"--by-scope, --by-code, {EXPORT_OPTIONS} go with --layout torch")
    checkpoint = options.open_checkpoint(ckpt, graph_file)
    tensors: Mapping[str, tfckpt.Tensor] = checkpoint
    if layout:
        tensors = checkpoint = tfckpt.to_torch(checkpoint, globs, **naming)
    elif globs:
        tensors = {tensor.name: tensor for tensor in checkpoint.select(*globs)}
    path = tfckpt.save(tensors, out, format, force, shard_size=shard_size)
    if as_json:
        print_json({"path": path, "changes": [change._asdict() for change in checkpoint.changes]})
    elif layout:
        _print_choices(checkpoint.changes)
    notice(f"wrote {path}")
