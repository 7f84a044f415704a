"""verify, diff, match and repair."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import click

import tfckpt
from tfckpt._cli import options
from tfckpt._cli.output import notice, plural, print_json, print_table, say, shape_text, size_text

_LISTED = 200


def _print_names(names: Sequence[str], indent: str = "  ", limit: int | None = None) -> None:
    for name in names[:limit]:
        say(indent + name)
    if limit and len(names) > limit:
        say(f"{indent}and {len(names) - limit:,} more; --json lists them all")


def _print_problems(problems: Iterable[Any], limit: int | None) -> None:
    """File by file, and each cause once."""
    files: dict[str | None, dict[str, list[str]]] = {}
    for problem in problems:
        tensors = files.setdefault(problem.file, {}).setdefault(problem.message, [])
        if problem.tensor is not None:
            tensors.append(problem.tensor)
    for file, causes in files.items():
        say(f"{file}:")
        for message, tensors in causes.items():
            if len(tensors) > 1:
                say(f"  each of {plural(len(tensors), 'tensor')} {message}")
                _print_names(tensors, "    ", limit)
            else:
                say(f"  {tensors[0]!r} {message}" if tensors else f"  {message}")


def _print_section(title: str, names: Sequence[str]) -> None:
    if names:
        say(f"{title} ({len(names):,}):")
        _print_names(names)
        say()


def _print_rows(header: Sequence[str], rows: Sequence[Sequence[str]], right: Sequence[str] = ()) -> None:
    if rows:
        print_table(header, rows, right)
        say()


def _print_steps(result: Any) -> None:
    """Once training has diverged, every later step is full of NaN. Only the first is told in full."""
    rows = []
    for step in result.steps:
        counts = [(len(step.nonfinite), "tensor", " with NaN or Inf"), (step.damaged, "problem", " with the files")]
        found = [plural(count, noun) + what for count, noun, what in counts if count]
        rows.append(["-" if step.step is None else str(step.step), step.path, ", ".join(found) or "ok"])
    _print_rows(["step", "checkpoint", "result"], rows, ["step"])
    first = result.first_nonfinite
    later = {(step.path, name) for step in result.steps if step is not first for name in step.nonfinite}
    _print_problems([problem for problem in result.problems if (problem.file, problem.tensor) not in later], _LISTED)
    if first is None:
        say(f"No NaN or Inf was found in {plural(len(result.steps), 'step')}.")
        return
    where = first.path if first.step is None else f"step {first.step}"
    if first is result.steps[0]:
        say(f"The oldest checkpoint, {where}, already holds NaN or Inf.")
    else:
        say(f"NaN or Inf first appears at {where}.")
        if sound := [step for step in result.steps[: result.steps.index(first)] if step.ok]:
            say(f"The last sound checkpoint before it is {sound[-1].path}")


@options.verb
@options.checkpoint_argument
@click.option("--finite", is_flag=True, help="Also look for NaN and Inf.")
@click.option("--all-steps", is_flag=True, help="Check every step of the run, and find the first with NaN or Inf.")
@options.graph_option
@options.scheduler_option
@options.json_option
def verify(
    ckpt: str, finite: bool, all_steps: bool, graph_file: str | None, scheduler: str | None, as_json: bool
) -> int:
    """Check a checkpoint for damage, and say what caused it.

    \b
    Examples:
      tfckpt verify model.ckpt-1000 --finite
      tfckpt verify training/ --all-steps
    """
    result = tfckpt.verify(
        ckpt,
        finite=finite,
        graph=graph_file,
        functions=options.functions_given(),
        scheduler=scheduler,
        all_steps=all_steps,
    )
    if as_json:
        print_json(dict(result))
        return int(not result.ok)
    for note in result.notes:
        notice(note)
    if all_steps:
        _print_steps(result)
    else:
        _print_problems(result.problems, _LISTED)
        verdict = "ok" if result.ok else plural(len(result.problems), "problem")
        checked = f" ({plural(result.tensors, 'tensor')}, {size_text(result.nbytes)})" if result.tensors else ""
        say(f"{result.path}: {verdict}{checked}")
    return int(not result.ok)


@options.verb
@options.checkpoint_argument
@options.output_option("Where to write the copy: a checkpoint prefix, or a directory.")
@options.graph_file_option
@options.force_option
@options.json_option
def repair(ckpt: str, out: str, graph_file: str | None, force: bool, as_json: bool) -> None:
    """Copy what can be saved from a damaged checkpoint.

    Damaged tensors are left out and listed. A lost .index is rebuilt from the graph. Line ends that were changed
    from LF to CRLF are changed back. The copy gets a new state file.

    \b
    Example:
      tfckpt repair damaged/model.ckpt-1000 -o repaired/model.ckpt-1000
    """
    result = tfckpt.repair(ckpt, out, graph=graph_file, overwrite=force)
    if as_json:
        print_json(dict(result))
        return
    _print_problems(result.lost, None)
    for note in result.notes:
        say(note)
    say(f"wrote {result.path}: {plural(len(result.saved), 'tensor')} saved, {len(result.lost):,} lost")


def _changed_row(item: Any) -> list[str]:
    errors = ["-" if error is None else f"{error:.6g}" for error in (item.max_abs, item.max_rel)]
    return [item.name, f"{item.count:,} of {item.size:,}", *errors, f"{item.nonfinite:,}"]


def _print_layers(result: Any) -> None:
    say(f"from {result.paths[0]}")
    say(f"to   {result.paths[-1]} ({plural(len(result.paths), 'checkpoint')})")
    say()
    header = ["layer", "moved by", "distance", "non-finite", "never moved"]
    rows = []
    for layer in result.moved:
        measures = [f"{100 * layer.relative:.3g}%", f"{layer.distance:.4g}", f"{layer.nonfinite:,}"]
        rows.append([layer.name, *measures, " ".join(layer.unmoved)])
    _print_rows(header, rows, header[1:4])
    _print_section("layers that never moved", result.unmoved)


@options.verb
@click.argument("a", type=options.PATH)
@click.argument("b", type=options.PATH, required=False)
@click.option("--layers", is_flag=True, help="Rank the layers by how far their weights moved.")
@click.option("--rtol", type=float, default=0.0, metavar="R", help="Allow a difference of R times the larger value.")
@click.option("--atol", type=float, default=0.0, metavar="A", help="Allow a difference of A, on top of --rtol.")
@options.graph_file_option
@options.scheduler_option
@options.json_option
def diff(a: str, b: str | None, layers: bool, graph_file: str | None, as_json: bool, **others: Any) -> int:
    """Compare the tensors of two checkpoints, in any formats.

    Give only A, the folder of a training run, to see which layers moved most from its first step to its last.

    NaN equals NaN, and differs from every number. With --rtol or --atol, a changed dtype is not counted.

    With --graph, both are joined with that graph, and their weights are compared under its names.

    \b
    Examples:
      tfckpt diff training/
      tfckpt diff model.ckpt-1000 weights.safetensors --rtol 1e-3
    """
    first, second = (a, None) if b is None else (options.open_checkpoint(a), options.open_checkpoint(b))
    result = tfckpt.diff(first, second, layers=layers, graph=graph_file, **others)
    if as_json:
        print_json(dict(result))
        return int(not result.ok)
    _print_section("added, only in B", result.added)
    _print_section("removed, only in A", result.removed)
    _print_rows(["reshaped", "A", "B"], [[r.name, shape_text(r.a), shape_text(r.b)] for r in result.reshaped])
    _print_rows(["retyped", "A", "B"], [[r.name, r.a, r.b] for r in result.retyped])
    if layers or b is None:
        _print_layers(result)
    else:
        header = ["changed", "elements", "max abs", "max rel", "non-finite"]
        _print_rows(header, [_changed_row(item) for item in result.changed], header[1:])
    kinds = ("added", "removed", "reshaped", "retyped", "changed")
    counts = [f"{count:,} {kind}" for kind in kinds if (count := len(getattr(result, kind)))]
    say(", ".join([*counts, f"{plural(result.same, 'tensor')} the same"]))
    return int(not result.ok)


def _print_match(result: Any) -> None:
    paired = {name for pair in result.pairs for name in (pair.source, pair.target)}
    missing, extra = ([name for name in names if name not in paired] for names in (result.missing, result.extra))
    _print_section("missing: the model needs these, and the checkpoint lacks them", missing)
    _print_section("extra: the checkpoint has these, and the model does not use them", extra)
    rows = [
        [m.name, f"{m.dtype} {shape_text(m.shape)}", f"{m.model_dtype or '?'} {shape_text(m.model_shape)}"]
        for m in result.mismatched
    ]
    _print_rows(["mismatched", "checkpoint", "model"], rows)
    rows = [[pair.source, pair.target, pair.reason] for pair in result.pairs]
    _print_rows(["extra in the checkpoint", "missing, under this name", "paired by"], rows)
    for item in result.ambiguous:
        more = f" and {item.count - len(item.candidates):,} more" if item.count > len(item.candidates) else ""
        guess = f"; by order, {item.guess}" if item.guess else ""
        say(f"ambiguous: {item.target} could be {' or '.join(item.candidates)}{more}{guess}")
    for note in result.notes:
        say(note)
    say(result.summary)
    if result.commands:
        say()
        _print_names(result.commands)


@options.verb
@options.checkpoint_argument
@click.argument("model", type=options.PATH)
@click.option(
    "--save-map", type=options.PATH, metavar="FILE", help="Write the proposed pairs, for --map; then exit with 0."
)
@options.graph_option
@options.force_option
@options.json_option
def match(ckpt: str, model: str, save_map: str | None, graph_file: str | None, force: bool, as_json: bool) -> int:
    """Say why restoring CKPT into MODEL would fail, and print the commands that fix it.

    MODEL is a graph (.meta, .pbtxt, saved_model.pb), another checkpoint or a Keras file. --graph is for CKPT.

    \b
    Example:
      tfckpt match pretrained/model.ckpt my-model.meta
    """
    source = options.open_checkpoint(ckpt, graph_file) if graph_file or options.functions_given() else ckpt
    result = tfckpt.match(source, model, save_map=save_map, overwrite=force)
    if as_json:
        print_json(dict(result))
    else:
        _print_match(result)
    if save_map:
        left_out = f", without {plural(len(result.ambiguous), 'ambiguous tensor')}" if result.ambiguous else ""
        notice(f"wrote {save_map}{left_out}")
    return int(not result.ok and not save_map)
