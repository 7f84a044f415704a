"""convert."""

from __future__ import annotations

import tfckpt
from tfckpt._cli.options import checkpoint_argument, force_option, graph_option, open_checkpoint, output_option, verb
from tfckpt._cli.output import notice


@verb
@checkpoint_argument
@output_option("An .npz or .safetensors file, or a TensorFlow checkpoint prefix.")
@graph_option
@force_option
def convert(ckpt: str, out: str, graph_file: str | None, force: bool) -> None:
    """Write the tensors in another format.

    \b
    Example:
      tfckpt convert model.ckpt-1000 -o weights.npz
    """
    notice(f"wrote {tfckpt.save(open_checkpoint(ckpt, graph_file), out, overwrite=force)}")
