"""`verify`: everything that is wrong with a checkpoint, in one report."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from tfckpt._analysis.record import Record, Result
from tfckpt._diagnose import side_files, tensor_checks
from tfckpt._diagnose.survey import Problem, Survey, data_shards, problem_of, survey
from tfckpt._model.checkpoint import Checkpoint
from tfckpt._model.files.formats import FORMATS
from tfckpt._model.files.read import Path, Source, with_config_beside
from tfckpt._model.files.steps import SavedStep, steps_of
from tfckpt._open import needs_pairing, tensorflow_graph, with_functions, with_graph
from tfckpt._readers.tensorflow.object_graph import OBJECT_GRAPH_KEY
from tfckpt._readers.tensorflow.source import GraphSource
from tfckpt._storage.io import damage
from tfckpt._storage.io.files import File, file_at
from tfckpt.errors import EditError, UsageError


@dataclass(frozen=True)
class StepVerdict(Record):
    #: The step or epoch in the checkpoint's name, if it has one.
    step: int | None
    path: str
    ok: bool
    #: The tensors that hold NaN or Inf, and how many other problems there are.
    nonfinite: tuple[str, ...]
    damaged: int


@dataclass(frozen=True)
class Verification(Result):
    #: The checkpoint that was chosen.
    path: str | None
    #: How many tensors were checked, and the room that they take in their files.
    tensors: int
    nbytes: int
    problems: tuple[Problem, ...]
    #: Worth knowing, but no damage.
    notes: tuple[str, ...]


@dataclass(frozen=True)
class RunVerification(Verification):
    #: Each checkpoint of the run, oldest first, and the first that holds NaN or Inf.
    steps: tuple[StepVerdict, ...]
    first_nonfinite: StepVerdict | None


def _unindexed(found: Survey) -> list[Problem]:
    """With no index to read them by, data files can still be seen to be stand-ins."""
    files = data_shards(found.prefix) if found.prefix and not found.contents.data and not found.complete else []
    return [Problem(file.path, None, story) for file in files if file.size() and (story := damage.accident(file))]


class _Checks(NamedTuple):
    """The arguments of `verify`."""

    finite: bool
    graph: Path | None
    functions: Mapping[str, str] | None
    scheduler: str | None
    storage_options: Mapping[str, Any] | None


def _check_source(found: Survey, checks: _Checks, supplied: GraphSource | None) -> tuple[list[Problem], list[str]]:
    """`supplied` is the user's graph, if it is one of TensorFlow's."""
    contents = found.contents
    if not found.errors and checks.graph is None:
        contents = with_config_beside(contents)
    elif not found.errors and checks.graph is not None and (supplied is None or needs_pairing(contents, supplied)):
        try:
            contents = with_graph(contents, checks.graph, checks.storage_options)
        except EditError as error:
            return [Problem(error.file, error.tensor, " ".join(error.cause.splitlines()))], []
    if checks.functions and not found.errors:
        contents = with_functions(contents, checks.functions)
    if contents.source and not isinstance(contents.source, GraphSource):
        from tfckpt._diagnose.keras_config import check_keras
        from tfckpt._readers.keras.source import KerasSource

        if config := contents.source_as(KerasSource):
            return check_keras(contents, config)
    problems, notes = side_files.check_graph(contents, {error.tensor for error in found.errors}, found.complete)
    return problems, notes + contents.why_no_graph.splitlines()


def _verified(source: Source | File, checks: _Checks) -> Verification:
    graph, options = checks.graph, checks.storage_options
    supplied = None if graph is None else tensorflow_graph(graph, options)
    found = survey(source, graph if supplied else None, options)
    contents = found.contents
    problems = [*map(problem_of, found.errors), *_unindexed(found)]
    problems += tensor_checks.check_values(contents.data, contents.origin, checks.finite, checks.scheduler)
    sound = not problems
    disagreements, notes = _check_source(found, checks, supplied)
    problems += [*disagreements, *side_files.check_assets(contents)]
    if sound and contents.bundle_files:
        notes += tensor_checks.surplus(contents.data)
    if sound and OBJECT_GRAPH_KEY in contents.data:
        notes += side_files.check_objects(contents)
    if stale := side_files.stale_state(contents):
        notes.append(f"{stale}; `tfckpt repair` writes a copy with a new one")
    if contents.data and not FORMATS[contents.format].has_checksums:
        notes.append(f"the {contents.format} format has no checksums of its tensors, so changed values would go unseen")
    path = contents.origin.path if contents.origin else None
    nbytes = sum(data.stored_bytes for data in contents.data.values())
    return Verification(not problems, path, len(contents.data), nbytes, tuple(dict.fromkeys(problems)), tuple(notes))


def _verdict(step: SavedStep, result: Verification) -> StepVerdict:
    nonfinite = tuple(problem.tensor or "" for problem in result.problems if tensor_checks.is_not_finite(problem))
    return StepVerdict(step.number, step.place.path, result.ok, nonfinite, len(result.problems) - len(nonfinite))


def _of_run(steps: list[SavedStep], results: list[Verification]) -> RunVerification:
    verdicts = tuple(map(_verdict, steps, results))
    return RunVerification(
        ok=all(results),
        path=results[-1].path,
        tensors=sum(result.tensors for result in results),
        nbytes=sum(result.nbytes for result in results),
        problems=tuple(dict.fromkeys(problem for result in results for problem in result.problems)),
        notes=tuple(dict.fromkeys(note for result in results for note in result.notes)),
        steps=verdicts,
        first_nonfinite=next((verdict for verdict in verdicts if verdict.nonfinite), None),
    )


def verify(
    source: Source,
    *,
    finite: bool = False,
    graph: Path | None = None,
    scheduler: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
    all_steps: bool = False,
    functions: Mapping[str, str] | None = None,
) -> Verification:
    """Check every block and tensor in bounded memory, and the graph against them.

    Damage is reported in the result's `problems`, not raised; a path that leads to nothing raises.
    `finite` also looks for NaN and Inf. `graph` and `functions` are as for `open`, and `scheduler`
    is the address of a Dask cluster to do the reading. `all_steps` checks every step of the source's
    training run, for NaN and Inf too. The result then also has `steps` and `first_nonfinite`.
    """
    checks = _Checks(finite or all_steps, graph, functions, scheduler, storage_options)
    if not all_steps:
        return _verified(source, checks)
    if isinstance(source, Checkpoint):
        raise UsageError("all_steps needs the path of a training run, not an open checkpoint")
    steps = steps_of(file_at(source, storage_options), lost=True)
    return _of_run(steps, [_verified(step.place, checks) for step in steps])
