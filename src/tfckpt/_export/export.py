"""`export` and `freeze`: writing a model that runs."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, suppress
from typing import Any

from tfckpt._export.exported import End, Exported, WrittenNames
from tfckpt._export.tensorflow.frozen import Frozen, write_frozen
from tfckpt._graph.graph import Value
from tfckpt._graph.shapes import PartialShape
from tfckpt._model.checkpoint import Contents
from tfckpt._model.files.endings import refuse_converted_format, refuse_other_ending
from tfckpt._model.files.read import Path, Source, contents_of
from tfckpt._model.program.loading import runnable, scratch_for
from tfckpt._model.program.modes import Modes
from tfckpt._model.program.names import with_tags
from tfckpt._model.program.program import Program
from tfckpt._model.program.signature import Ends, choose_ends, named_ends
from tfckpt._storage.io.files import File, output_at
from tfckpt._storage.io.staging import check_output
from tfckpt.errors import Error, UsageError

_ENDINGS = {".onnx": "onnx", ".keras": "keras", ".pb": "frozen"}


def _onnx(program: Program, ends: Ends, target: File, overwrite: bool) -> WrittenNames:
    from tfckpt._translate.onnx.files import for_a_file, write

    check_output(target, overwrite, program.contents.inputs())
    files = write(for_a_file(program, ends.inputs, ends.outputs), target, overwrite, program.contents.inputs())
    if len(files) > 1:
        warnings.warn(f"the weights are in {files[1]}, which has to stay beside the model", stacklevel=3)
    return WrittenNames(list(ends.inputs), list(ends.outputs))


def _saved_model(program: Program, ends: Ends, target: File, overwrite: bool) -> WrittenNames:
    from tfckpt._export.tensorflow.saved_model import write_saved_model

    return WrittenNames(*write_saved_model(program, ends, target, overwrite))


def _torch(program: Program, ends: Ends, target: File, overwrite: bool) -> WrittenNames:
    from tfckpt._export.torch import write

    return write(program, ends.inputs, ends.outputs, target, overwrite)


_WRITERS: dict[str, Callable[[Program, Ends, File, bool], WrittenNames | Frozen]] = {
    "onnx": _onnx,
    "torch": _torch,
    "saved_model": _saved_model,
    "frozen": write_frozen,
}
_FORMATS = ("onnx", "torch", "saved_model", "keras", "transformers", "frozen")


def _format_for(target: File, to: str | None) -> str:
    implied = next((name for ending, name in _ENDINGS.items() if target.name.lower().endswith(ending)), None)
    if to is None and implied is None:
        cause = f"does not end in {', '.join(_ENDINGS)}, so say what to write with --to (to=): {', '.join(_FORMATS)}"
        raise UsageError(cause, file=target)
    chosen = to or implied
    if chosen not in _FORMATS:
        raise UsageError(f"cannot export to {chosen!r}; choose from {', '.join(_FORMATS)}")
    refuse_other_ending(target, chosen)
    return chosen


def _prepared(modes: Modes, inputs: Any, outputs: Any, signature: str | None) -> tuple[Program, Ends]:
    """The form of the program to write, and its ends."""
    targets, fed = named_ends(modes.program, inputs, outputs, signature)
    program, notes, *_ = modes.form_for(targets, fed)
    for target in targets:
        program.own(target)  # or else say why it is gone
    for note in notes:
        warnings.warn(note, stacklevel=4)
    return program, choose_ends(program, inputs, outputs, signature)


def _by_signature(contents: Contents, ends: Ends, scratch: str | None, inference: bool) -> tuple[Program, Ends] | None:
    """A SavedModel's graph, if its signature stands for these ends of its Keras model."""
    with suppress(Error), warnings.catch_warnings(action="ignore"):
        modes = Modes(Program(contents, runnable(contents, scratch, inference)), None, inference)
        program, own = _prepared(modes, None, None, None)
        own = _in_order(own, ends.inputs, ends.outputs)
        has_outputs = list(own.outputs) == list(ends.outputs) or len(own.outputs) == len(ends.outputs) == 1
        if list(own.inputs) == list(ends.inputs) and has_outputs:
            return program, own
    return None


def _in_order(ends: Ends, inputs: Collection[str], outputs: Collection[str]) -> Ends:
    """A signature sorts its keys. Each side that has just these names gets their order."""

    def ordered(values: dict[str, Value], names: Collection[str]) -> dict[str, Value]:
        return {name: values[name] for name in names} if values.keys() == set(names) else values

    return ends._replace(inputs=ordered(ends.inputs, inputs), outputs=ordered(ends.outputs, outputs))


def _listed(names: list[str], values: Mapping[str, Value], shapes: Iterator[PartialShape | None]) -> list[End]:
    pairs = zip(names, values.values(), strict=True)
    return [End(name, value.short_name, value.type_name, next(shapes, value.shape)) for name, value in pairs]


def export(
    source: Source,
    path: Path,
    *,
    to: str | None = None,
    inputs: str | Iterable[str] | None = None,
    outputs: str | Iterable[str] | None = None,
    signature: str | None = None,
    tags: str | Iterable[str] | None = None,
    fixed: Mapping[str, Any] | None = None,
    inference: bool = True,
    check: bool = False,
    overwrite: bool = False,
) -> Exported:
    """Write the model to run elsewhere: `onnx`, `torch`, `keras`, `transformers`, `saved_model` or `frozen`.

    The endings .onnx, .keras and .pb imply `to`. Without `inputs` and `outputs`, it takes those of the signature,
    the Keras model or the forward pass. `fixed` gives inputs a constant value. Training is switched off, unless
    `inference` is false. `check` runs the result, and compares it with TensorFlow or Keras if one is installed.
    """
    target, contents = output_at(path), contents_of(source)
    refuse_converted_format(target, to, contents)
    if to == "transformers":  # it goes by the weights' names, and needs no graph
        from tfckpt._export.transformers.folder import export_folder

        if inputs or outputs or fixed or signature:
            raise UsageError("gets the whole model, so leave out --input, --output, --set and --signature", file=target)
        return export_folder(contents, target, overwrite, check)
    to = _format_for(target, to)
    if check:
        from tfckpt._export.check import require_loader

        if not target.on_disk:
            raise UsageError("is not on a local disk, so it cannot be checked; export it there first", file=target)
        require_loader(to)
    contents = as_saved = with_tags(contents, tags)
    route = None
    if to == "keras" and not contents.why_no_graph:  # that reason is given below
        from tfckpt._export.keras_routes import KerasRoute

        route = KerasRoute(contents, target, not (inputs or outputs or fixed or signature), inference)
        contents = route.contents
    with ExitStack() as cleanup:
        scratch = None if to == "frozen" else scratch_for(contents, cleanup)
        modes = Modes(Program(contents, runnable(contents, scratch, inference)), fixed, inference, signature)
        program, ends = _prepared(modes, inputs, outputs, signature)
        ends, write = (_in_order(ends, *route.names), route.write) if route else (ends, _WRITERS[to])
        written, checked = write(program, ends, target, overwrite), None
        names = written.inputs[: len(ends.inputs)], written.outputs  # a frozen graph also lists inputs with defaults
        if check:
            from tfckpt._export.check import check_export

            original = program, ends
            if contents is not as_saved:  # its config lacks the author's own layers, and its graph has them
                original = _by_signature(as_saved, ends, scratch, inference) or original
            checked = check_export(*original, to, target.path, *names)
            if not checked.ok:
                warnings.warn(f"the check of {target} failed: {checked.summary}", stacklevel=2)
    shapes = iter(written.shapes if isinstance(written, WrittenNames) else ())
    sides = _listed(names[0], ends.inputs, shapes), _listed(names[1], ends.outputs, shapes)
    return Exported(target.path, to, *sides, checked, written)


def freeze(
    source: Source,
    path: Path,
    outputs: Iterable[str] | None = None,
    *,
    inputs: Iterable[str] = (),
    overwrite: bool = False,
    signature: str | None = None,
    tags: str | Iterable[str] | None = None,
    fixed: Mapping[str, Any] | None = None,
    inference: bool = True,
) -> Frozen:
    """`export` to a frozen graph: the part of the graph that computes `outputs`, with its variables as constants."""
    exported = export(
        source,
        path,
        to="frozen",
        inputs=inputs,
        outputs=outputs,
        signature=signature,
        tags=tags,
        fixed=fixed,
        inference=inference,
        overwrite=overwrite,
    )
    assert isinstance(exported._written, Frozen)
    return exported._written
