"""view."""

from __future__ import annotations

import gc
import os

import click

import tfckpt
from tfckpt._cli import options
from tfckpt._cli.output import notice, say
from tfckpt._collector import collector_paused


def _write_page(checkpoint: tfckpt.Checkpoint, path: str, overwrite: bool = False) -> str:
    with collector_paused():
        page = tfckpt.view(checkpoint, path, overwrite=overwrite)
        gc.freeze()  # the command is about to end, so collecting the graph would only delay it
    notice(f"wrote {page}")
    return page


def _in_browser(checkpoint: tfckpt.Checkpoint) -> None:
    import tempfile
    import webbrowser
    from pathlib import Path

    # The browser reads the page after we have gone, so it stays. Only its owner can enter the directory.
    page = _write_page(checkpoint, os.path.join(tempfile.mkdtemp(prefix="tfckpt-"), "view.html"))
    if not webbrowser.open(Path(page).as_uri()):
        notice("found no browser to open it in; -o chooses where the page is written")


@options.verb
@options.checkpoint_argument
@options.output_option("Write the page here instead of opening it.", required=False)
@click.option("--tensorboard", type=click.Path(), metavar="DIR", help="Write event files for TensorBoard.")
@options.graph_option
@options.force_option
def view(ckpt: str, out: str | None, tensorboard: str | None, graph_file: str | None, force: bool) -> None:
    """Show the network and its weights in a browser.

    The page is one file and makes no network request. With --tensorboard, a training directory gives
    one step per checkpoint.

    \b
    Examples:
      tfckpt view mobilenet_v1_1.0_224.ckpt
      tfckpt view training/ --tensorboard logs
    """
    if out is not None:
        _write_page(options.open_checkpoint(ckpt, graph_file, weights=False), out, force)
    if tensorboard is not None:
        import shlex

        directory = tfckpt.view(ckpt, tensorboard, tensorboard=True, graph=graph_file, overwrite=force)
        notice(f"wrote events in {directory}; start TensorBoard with:")
        say(f"tensorboard --logdir {shlex.quote(directory)}")
    elif out is None:
        _in_browser(options.open_checkpoint(ckpt, graph_file, weights=False))
