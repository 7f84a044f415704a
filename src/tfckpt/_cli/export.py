"""export and freeze."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import click

import tfckpt
from tfckpt._cli import options
from tfckpt._cli.feeds import parse_settings
from tfckpt._cli.output import notice, plural, print_filled_columns, print_json, say, shape_text

_FORMATS = ("onnx", "torch", "keras", "transformers", "saved_model", "frozen")


class _Format(click.Choice[str]):
    """`export` itself refuses the formats that Google's converters write, and gives the way to them."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        return value if value in ("tflite", "tfjs") else super().convert(value, param, ctx)


def _ends_options(command: Callable[..., Any]) -> Callable[..., Any]:
    shared: list[Callable[..., Any]] = [
        click.option(
            "--input", "inputs", multiple=True, metavar="NAME", help="Start here, and leave out what led to it."
        ),
        click.option("--output", "outputs", multiple=True, metavar="NAME", help="By default the model's outputs."),
        click.option("--signature", metavar="NAME", help="The SavedModel signature to take."),
        options.tags_option,
        options.set_option,
        options.inference_option,
        options.graph_option,
        options.force_option,
        options.json_option,
    ]
    for option in reversed(shared):
        command = option(command)
    return command


@options.verb
@options.checkpoint_argument
@options.output_option("The file or the folder to write.")
@click.option("--to", type=_Format(_FORMATS), help="The endings .onnx, .keras and .pb imply it.")
@click.option("--check", is_flag=True, help="Run the result, and compare it with TensorFlow or Keras if installed.")
@_ends_options
def export(
    ckpt: str, out: str, settings: tuple[str, ...], graph_file: str | None, force: bool, as_json: bool, **others: Any
) -> int:
    """Write the model for ONNX, PyTorch, Keras 3, transformers or TensorFlow Serving.

    It needs no TensorFlow. `--to transformers` is for BERT, ALBERT, ELECTRA and GPT-2, with the config and the
    vocabulary beside the checkpoint. To write only the tensors, use `tfckpt convert`.

    \b
    Examples:
      tfckpt export model.ckpt-1000 -o model.onnx --check
      tfckpt export model.h5 --to torch -o model_torch
      tfckpt export uncased_L-12_H-768_A-12.zip --to transformers -o bert
      tfckpt export model.ckpt-1000 --input images --output logits --to saved_model -o serving/1
    """
    checkpoint = options.open_checkpoint(ckpt, graph_file)
    exported = tfckpt.export(checkpoint, out, fixed=parse_settings(settings)[0], overwrite=force, **others)
    notice(f"wrote {exported.path}")
    if as_json:
        print_json(dict(exported))
    else:
        rows = [
            [side, end.name, end.dtype or "?", shape_text(end.shape), "" if end.tensor == end.name else end.tensor]
            for side, ends in (("input", exported.inputs), ("output", exported.outputs))
            for end in ends
        ]
        print_filled_columns(["", "name", "dtype", "shape", "was"], rows)
        for folder, architecture in exported.get("models", {}).items():
            say(f"model: {architecture}, in {folder}")
        if "tokenizer" in exported:
            say(f"tokenizer: {exported['tokenizer']}")
        if exported.check and exported.check.ok:
            say(f"check: {exported.check.summary}")
    return int(exported.check is not None and not exported.check.ok)


@options.verb
@options.checkpoint_argument
@options.output_option("The .pb file to write.")
@_ends_options
def freeze(
    ckpt: str, out: str, settings: tuple[str, ...], graph_file: str | None, force: bool, as_json: bool, **others: Any
) -> None:
    """Write one .pb file with the variables as constants.

    \b
    Example:
      tfckpt freeze model.ckpt-1000 --output probabilities -o frozen.pb
    """
    checkpoint = options.open_checkpoint(ckpt, graph_file)
    frozen = tfckpt.freeze(checkpoint, out, fixed=parse_settings(settings)[0], overwrite=force, **others)
    notice(f"wrote {frozen.path}: {plural(frozen.nodes, 'node')}, {plural(frozen.variables, 'variable')} frozen")
    if as_json:
        print_json(dict(frozen))
    else:
        say(f"inputs:  {', '.join(frozen.inputs) or 'none'}")
        say(f"outputs: {', '.join(frozen.outputs)}")
