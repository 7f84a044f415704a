"""The checkpoints that one training run left in a directory, in order of step.

TensorFlow names them `model.ckpt-100`. Keras callbacks write files such as `weights.03-0.52.h5`, and exporters
write directories such as `1/` or `checkpoint-500/`.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from tfckpt import _names
from tfckpt._graph.walks import grouped_by
from tfckpt._model.checkpoint import Contents
from tfckpt._model.files.downloads import entered, search_below
from tfckpt._model.files.formats import model_endings
from tfckpt._model.files.locate import Found, locate
from tfckpt._model.files.read import read_found
from tfckpt._storage.formats import directory as folder
from tfckpt._storage.formats.directory import STATE_NAME
from tfckpt._storage.io.files import File
from tfckpt._storage.io.model_folder import saved_model_graph
from tfckpt.errors import UsageError

_NUMBER = re.compile(r"[0-9]{1,18}")
_FRACTION = re.compile(r"[0-9]{1,18}\.[0-9]{1,18}")
#: A metric in a file's name, which may have become NaN.
_METRIC = re.compile(r"(?<![a-z])(?:nan|inf)(?![a-z])")


class SavedStep(NamedTuple):
    #: The step or epoch in its name. None for a lone checkpoint that has none.
    number: int | None
    place: File

    def tensors(self) -> Contents:
        """Without a graph, since looking for one may list the whole directory again."""
        index = self.place.plus(".index")
        return read_found(Found("bundle", self.place, (index,)) if index.is_file() else locate(self.place))


def _form(name: str) -> str:
    """What the names of one run have in common."""
    return re.sub(r"#[#.-]*", "#", _NUMBER.sub("#", _METRIC.sub("#", name)))


def _varying(names: list[str]) -> list[tuple[int, ...]]:
    numbers = [[int(digits) for digits in _NUMBER.findall(name)] for name in names]
    return [column for column in zip(*numbers, strict=False) if len(set(column)) > 1]


def _numbered(places: list[File]) -> list[SavedStep]:
    """The step is the first whole number that differs between the names."""
    names = [place.name for place in places]
    varying = _varying([_FRACTION.sub("", name) for name in names]) or _varying(names)
    if not varying:
        number = folder.stem_and_step(places[-1].name)[1]
        return [SavedStep(None if number < 0 else number, places[-1])]
    return sorted(map(SavedStep, varying[0], places), key=lambda step: (step.number, step.place.name))


def _saved_apart(directory: File) -> list[File]:
    """The files and directories that may each hold a whole model."""
    places = (directory.child(name) for name in folder.visible(directory) if _NUMBER.search(name))
    return [p for p in places if (p.name.endswith(model_endings()) and not folder.manifest_of(p)) or p.is_dir()]


def _largest_run(directory: File) -> list[SavedStep]:
    runs = grouped_by(_saved_apart(directory), lambda place: _form(place.name))
    longest = max(map(len, runs.values()), default=0)
    largest = [run for run in runs.values() if len(run) == longest > 1]
    if len(largest) > 1:
        names = _names.quoted(_numbered(run)[-1].place.name for run in largest)
        raise UsageError(f"holds several runs; name the last step of one: {names}", file=directory)
    return _numbered(largest[0]) if largest else []


def _up_to(last: File, lost: bool) -> list[SavedStep]:
    directory = last.parent
    if last.name.endswith(model_endings()) or (last.is_dir() and not folder.exists(last)):
        others = _saved_apart(directory)
    else:
        others = [*folder.checkpoints(directory), *(folder.unindexed(directory) if lost else ())]
    stem, number = folder.stem_and_step(last.name)
    if number >= 0:  # model2-100 and model3-100 are two runs
        named = ((folder.stem_and_step(place.name), place) for place in {*others, last})
        steps = [SavedStep(at, place) for (name, at), place in named if name == stem and at >= 0]
        steps.sort(key=lambda step: (step.number, step.place.name))
    else:
        steps = _numbered([*(p for p in others if p != last and _form(p.name) == _form(last.name)), last])
    return steps[: [step.place for step in steps].index(last) + 1]


def steps_of(place: File, *, lost: bool = False) -> list[SavedStep]:
    """The run that the place belongs to, oldest first, up to the checkpoint that it means.

    With `lost`, a step counts even if only its data is left.
    """
    place = entered(place)
    if place.is_dir() and not saved_model_graph(place) and not folder.exists(place):
        last = folder.named_but_unindexed(place.child(STATE_NAME)) if lost else None
        if last := last or folder.latest(place):
            return _up_to(last, lost)
        if steps := _largest_run(place):
            return steps
        folders = {model.parent for model in search_below(place).models}
        if len(folders) == 1 and place not in folders:  # the run is further down, as in most archives
            return steps_of(folders.pop(), lost=lost)
    return _up_to(locate(place).origin, lost)
