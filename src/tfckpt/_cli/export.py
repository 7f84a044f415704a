"""export and freeze."""

from __future__ import annotations

import click

import tfckpt
from tfckpt._cli.options import (
    checkpoint_argument,
    force_option,
    graph_option,
    json_option,
    open_checkpoint,
    output_option,
    tags_option,
    verb,
)
from tfckpt._cli.output import notice, plural, print_json, say


@verb
@checkpoint_argument
@click.option("--input", "inputs", multiple=True, metavar="NAME", help="Cut the graph here, with a placeholder.")
@click.option("--output", "outputs", multiple=True, metavar="NAME", help="By default the likeliest output.")
@output_option("The .pb file to write.")
@click.option("--signature", metavar="NAME", help="The SavedModel signature to freeze.")
@tags_option
@graph_option
@force_option
@json_option
def freeze(
    ckpt: str,
    inputs: tuple[str, ...],
    outputs: tuple[str, ...],
    out: str,
    signature: str | None,
    tags: str | None,
    graph_file: str | None,
    force: bool,
    as_json: bool,
) -> None:
    """Write one .pb file with the variables as constants.

    \b
    Example:
      tfckpt freeze model.ckpt-1000 --output probabilities -o frozen.pb
    """
    frozen = tfckpt.freeze(
        open_checkpoint(ckpt, graph_file), out, outputs, inputs=inputs, overwrite=force, signature=signature, tags=tags
    )
    notice(f"wrote {frozen.path}: {plural(frozen.nodes, 'node')}, {plural(frozen.variables, 'variable')} frozen")
    if as_json:
        print_json(dict(frozen))
    else:
        say(f"inputs:  {', '.join(frozen.inputs) or 'none'}")
        say(f"outputs: {', '.join(frozen.outputs)}")
