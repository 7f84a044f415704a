"""run."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import click

import tfckpt
from tfckpt._analysis.record import strict_json
from tfckpt._cli import options
from tfckpt._cli.feeds import Typed, parse_feeds, parse_settings
from tfckpt._cli.output import notice, print_filled_columns, print_json, say
from tfckpt._model.files.read import contents_of
from tfckpt._storage.io.files import File, file_at, output_at
from tfckpt._storage.io.staging import check_output

if TYPE_CHECKING:
    from tfckpt._run.pictures.classes import ScoredClass
    from tfckpt._run.restore import Query

_DEFAULT_TOP = 5


def _scale(_context: click.Context, _option: click.Parameter, text: str | None) -> tuple[float, float] | None:
    if text is None:
        return None
    try:
        low, high = map(float, text.split(","))
    except ValueError:
        low = high = math.nan
    if not math.isfinite(high - low) or low == high:
        raise click.BadParameter("give two different numbers, as in --scale=0,1 or --scale=-1,1")
    return low, high


def _divided(query: Query, feeds: dict[str | None, Typed]) -> tuple[dict[str, Any], dict[str, list[str]]]:
    """By input: the plain values, and the paths of pictures."""
    values, paths = {}, {}
    for typed, feed in feeds.items():
        name, tensor = query.input(typed, feeds)
        if feed.is_text and _takes_pictures(tensor):
            paths[name] = [feed.value]
        else:
            values[name] = feed.value
    return values, paths


def _takes_pictures(tensor: Any) -> bool:
    from tfckpt._run.pictures.input_layout import takes_files

    return tensor.dtype is None or tensor.dtype.kind != "string" or takes_files(tensor) is not None


def _check_out(out: str, force: bool, inputs: list[File]) -> None:
    """Before the run, which may be long."""
    if not out.lower().endswith((".npz", ".safetensors")):
        raise click.UsageError("-o takes a file that ends in .npz or .safetensors")
    check_output(output_at(out), force, inputs)


def _entry(name: str, array: Any, values: bool) -> dict[str, Any]:
    if array is None:
        return {"name": name, "dtype": None, "shape": None}
    entry = {"name": name, "dtype": "string" if array.dtype == object else array.dtype.name, "shape": array.shape}
    if values:
        entry["value"] = strict_json(array.tolist(), lambda text: text.decode("utf-8", "backslashreplace"))
    return entry


def _print_results(results: Mapping[str, Any], values: bool) -> None:
    for name, array in results.items():
        say(f"{name}  ran" if array is None else f"{name}  {_entry(name, array, False)['dtype']}  {list(array.shape)}")
        for line in str(array).split("\n") if values and array is not None else ():
            say(line)


def _print_classes(rows: list[list[ScoredClass]], files: list[str]) -> None:
    table = [
        [file, choice.label or "", str(choice.number), "" if choice.score is None else f"{choice.score:.4f}"]
        for file, choices in zip(files or map(str, range(len(rows))), rows, strict=True)
        for choice in choices
    ]
    print_filled_columns(["file" if files else "row", "label", "class", "score"], table)


def _classes_json(rows: list[list[ScoredClass]], files: list[str]) -> list[dict[str, Any]]:
    return [
        {"file": file or None, "classes": [{"class": c.number, "label": c.label, "score": c.score} for c in choices]}
        for file, choices in zip(files or [""] * len(rows), rows, strict=True)
    ]


@options.verb
@options.checkpoint_argument
@click.argument("more", nargs=-1, type=options.PATH, metavar="[PICTURE]...")
@click.option(
    "--feed",
    "feeds",
    multiple=True,
    metavar="NAME=VALUE",
    help="A .npy file, a picture, a folder or glob of pictures, a literal, or @FILE for a file's bytes. "
    "A model with one input needs no name.",
)
@click.option("--fetch", "fetches", multiple=True, metavar="NAME", help="By default the model's outputs.")
@click.option(
    "--scale",
    metavar="LOW,HIGH",
    callback=_scale,
    help="The range that a picture's 0..255 is mapped to. By default it is read or worked out from the model.",
)
@click.option("--top", type=click.IntRange(min=1), metavar="K", help="Print the K best classes for each picture.")
@click.option(
    "--labels",
    "labels_file",
    type=options.PATH,
    metavar="FILE",
    help="The classes' names: lines, CSV, JSON or pbtxt. By default those in the model's metadata.",
)
@click.option("--signature", metavar="NAME", help="The SavedModel signature whose keys to use.")
@options.output_option("An .npz file for the results, each under its name as typed.", required=False)
@click.option(
    "--save", "save_to", type=options.PATH, metavar="PREFIX", help="Write the checkpoint as it is after the run."
)
@click.option("--allow-unsafe", is_flag=True, help="Run ops that write files, use the network or call Python.")
@click.option("--init-missing", is_flag=True, help="Initialize the variables that the checkpoint lacks.")
@click.option(
    "--engine",
    type=click.Choice(["auto", "tensorflow", "onnx"]),
    default="auto",
    help="By default TensorFlow if it is installed and can do the job, and else ONNX Runtime.",
)
@options.inference_option
@options.set_option
@options.tags_option
@options.graph_option
@options.force_option
@options.json_option
def run(
    ckpt: str,
    more: tuple[str, ...],
    feeds: tuple[str, ...],
    fetches: tuple[str, ...],
    scale: tuple[float, float] | None,
    top: int | None,
    labels_file: str | None,
    signature: str | None,
    out: str | None,
    save_to: str | None,
    settings: tuple[str, ...],
    graph_file: str | None,
    force: bool,
    as_json: bool,
    **flags: Any,
) -> None:
    """Run a model on pictures or arrays, and print or store the results.

    \b
    Examples:
      tfckpt run model.tflite cat.jpg --top 3
      tfckpt run model.ckpt-1000 --feed cat.jpg --scale=-1,1 --top 5 --labels labels.txt
      tfckpt run model.ckpt-1000 --feed images=x.npy --feed keep_prob=1 --fetch logits -o out.npz
    """
    from tfckpt._run.pictures.classes import best_classes
    from tfckpt._run.pictures.label_files import read_labels
    from tfckpt._run.restore import Query

    checkpoint, typed = options.open_checkpoint(ckpt, graph_file), parse_feeds(feeds)
    if more and not any(feed.is_text for feed in typed.values()):
        typed, more = parse_feeds([*feeds, more[0]]), more[1:]
    labels = None if labels_file is None else read_labels(labels_file)
    fixed, settings_files = parse_settings(settings)
    read = [labels_file, *(feed.file for feed in typed.values()), *settings_files]
    sources = [*contents_of(checkpoint).inputs(), *(file_at(path) for path in read if path)]
    if save_to is not None and output_at(save_to).is_file():
        check_output(output_at(save_to), force, sources)
    if out is not None:
        _check_out(out, force, sources)
    only = fetches if fetches and signature is None else None
    with tfckpt.restore(checkpoint, outputs=only, fixed=fixed, **flags) as model:
        query = Query(model, {name: name for name in fetches} or None, signature)
        values, paths = _divided(query, typed)
        pictures, files = {}, []
        if paths:
            from tfckpt._run.pictures.batches import files_of, pictures_for, run_on_pictures

            paths[next(reversed(paths))] += more  # as when the shell has expanded a glob
            for name, texts in paths.items():
                pictures[name] = pictures_for(query, name, texts, scale)
                notice(str(pictures[name]))
            files = files_of(pictures)
            results = run_on_pictures(query, values, pictures)
        elif more or scale:
            raise click.UsageError(f"{repr(more[0]) if more else '--scale'} only goes with a feed of pictures")
        elif flags["init_missing"] and save_to is not None and not (fetches or typed or signature or out):
            results = {}
        else:
            results = query.run(values)
        if save_to is not None:
            notice(f"wrote {model.save(save_to, overwrite=force)}")
    if out is not None:
        from tfckpt._model.files.write import save_arrays

        arrays = {name: array for name, array in results.items() if array is not None}
        notice(f"wrote {save_arrays(arrays, out, force, sources)}")
    classes = None
    if top or labels:
        count = top or _DEFAULT_TOP
        name, classes = best_classes(query, results, count, labels, files=len(files), feeds=values.values())
        if len(results) > 1:
            notice(f"the classes are those of {name!r}; use --fetch to choose another output")
    if as_json:
        report: dict[str, Any] = {"results": [_entry(n, a, out is None and not classes) for n, a in results.items()]}
        report["engine"] = model.engine
        if pictures:
            scales = {name: given.range and given.range.ends for name, given in pictures.items()}
            report |= {"files": files, "scale": scales}
        print_json(report | ({"top": _classes_json(classes, files)} if classes else {}))
    elif classes:
        _print_classes(classes, files)
    else:
        has_rows = len(files) > 1 and not any(name.endswith(f"/{files[0]}") for name in results)
        for number, file in enumerate(files if has_rows else ()):
            say(f"row {number}: {file}")
        _print_results(results, out is None)
