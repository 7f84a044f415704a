"""`verify`: everything that is wrong with a checkpoint, in one report."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tfckpt._diagnose import companions, values
from tfckpt._diagnose.result import Problem, Result, problem_of
from tfckpt._diagnose.survey import Survey, data_shards, survey
from tfckpt._formats.read import Path, Source
from tfckpt._graph.objects import OBJECT_GRAPH_KEY
from tfckpt._io import accidents

_CHECKSUMMED = ("v1", "bundle", "object", "saved_model", "npz")


@dataclass(frozen=True)
class Verification(Result):
    #: The checkpoint that was chosen.
    path: str | None
    #: How many tensors were checked, and their size.
    tensors: int
    nbytes: int
    problems: tuple[Problem, ...]
    #: Worth knowing, but no damage.
    notes: tuple[str, ...]


def _unindexed(found: Survey) -> list[Problem]:
    """With no index to read them by, data files can still be seen to be stand-ins."""
    files = data_shards(found.prefix) if found.prefix and not found.contents.data and not found.complete else []
    return [Problem(file.path, None, story) for file in files if file.size() and (story := accidents.accident(file))]


def verify(
    source: Source,
    *,
    finite: bool = False,
    graph: Path | None = None,
    scheduler: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Verification:
    """Check every block and tensor in bounded memory, and the graph against them.

    Damage is reported in the result's `problems`, not raised; a path that leads to nothing raises.
    `finite` also looks for NaN and Inf. `graph` supplies a graph that lies elsewhere, and `scheduler`
    is the address of a Dask cluster to do the reading.
    """
    found = survey(source, graph, storage_options)
    contents = found.contents
    problems = [*map(problem_of, found.errors), *_unindexed(found)]
    problems += values.check_values(contents.data, contents.origin, finite, scheduler)
    sound = not problems
    disagreements, notes = companions.check_graph(contents, {error.tensor for error in found.errors}, found.complete)
    problems += [*disagreements, *companions.check_assets(contents)]
    if sound and contents.bundle_files:
        notes += values.surplus(contents.data)
    if sound and OBJECT_GRAPH_KEY in contents.data:
        notes += companions.check_objects(contents)
    if stale := companions.stale_state(contents):
        notes.append(f"{stale}; `tfckpt repair` writes a copy with a new one")
    if contents.data and contents.format not in _CHECKSUMMED:
        notes.append(f"the {contents.format} format has no checksums of its tensors, so changed values would go unseen")
    path = contents.origin.path if contents.origin else None
    nbytes = sum(tensor.nbytes for tensor in contents.data.values())
    return Verification(not problems, path, len(contents.data), nbytes, tuple(dict.fromkeys(problems)), tuple(notes))
