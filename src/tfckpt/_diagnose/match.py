"""`match`: why restoring a checkpoint into a model would fail, and the commands that would fix it."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import chain
from typing import Any

from tfckpt import _names
from tfckpt._analysis.record import Record, Result
from tfckpt._collector import collector_paused
from tfckpt._diagnose import commands
from tfckpt._diagnose.commands import rules_for
from tfckpt._diagnose.resize_advice import advise, resized_scopes
from tfckpt._edit.assign import layout_clash
from tfckpt._edit.pairing import Ambiguity, Pair, Pairing
from tfckpt._edit.pairing.items import Item, items_of, wanted_by
from tfckpt._edit.same_names import beyond_doubt, with_their_owners
from tfckpt._edit.torch_layout.state_dict import is_state_dict, may_be_state_dict
from tfckpt._graph.shapes import PartialShape, fits
from tfckpt._model.checkpoint import Checkpoint, Contents
from tfckpt._model.files.endings import refuse_other_ending
from tfckpt._model.files.formats import RESTORABLE
from tfckpt._model.files.read import Path, Source, contents_of, graph_at
from tfckpt._readers.tensorflow.object_graph import OBJECT_GRAPH_KEY
from tfckpt._readers.tensorflow.source import GraphSource
from tfckpt._storage.io.files import file_at
from tfckpt._storage.io.staging import staged_file
from tfckpt.errors import UsageError

_GRAPH_ENDINGS = (".meta", ".pbtxt", ".pb")
_TENSORFLOW = (*RESTORABLE, "graph")
_BESIDES_OPTIMIZER = {"average": "moving averages", "other": "counters"}


@dataclass(frozen=True)
class Mismatch(Record):
    #: The checkpoint's key, with its dtype and shape.
    name: str
    dtype: str
    shape: PartialShape
    #: The model's. None is what a graph leaves open.
    model_name: str
    model_dtype: str | None
    model_shape: PartialShape | None


@dataclass(frozen=True)
class Match(Result):
    """`ok` means that the restore would succeed, which extra keys do not prevent."""

    summary: str
    #: Only in the model, and only in the checkpoint. Those that seem renamed are in `pairs` too.
    missing: tuple[str, ...]
    extra: tuple[str, ...]
    mismatched: tuple[Mismatch, ...]
    pairs: tuple[Pair, ...]
    ambiguous: tuple[Ambiguity, ...]
    #: The model's keys that the commands leave without a value from the checkpoint, or still mismatched.
    unresolved: tuple[str, ...]
    #: Shell commands, to be run in order; `output` is the path that the last one writes.
    commands: tuple[str, ...]
    output: str | None
    notes: tuple[str, ...]


def _model(model: Source, storage_options: Mapping[str, Any] | None) -> tuple[Contents, dict[str, Item], bool]:
    """The model, what it wants, and whether it has values of its own to fill in."""
    place = None if isinstance(model, Checkpoint) else file_at(model, storage_options)
    contents = None
    if place and place.name.endswith(_GRAPH_ENDINGS) and place.is_file():
        contents = Contents({}, "graph", place, (place,), graph_at(place))
    # Only a checkpoint can be given an object graph, so a TF2 SavedModel needs its variables.
    if contents is None or (contents.network and contents.network.traced):
        contents = contents_of(model, storage_options, weights=False)
    if contents.format not in ("graph", "frozen_graph"):
        return contents, items_of(contents), True
    contents, items = wanted_by(contents)
    if not items:
        raise UsageError("has no variables, so nothing can be restored into it", file=contents.origin)
    return contents, items, False


def _mismatch(ours: Item, theirs: Item) -> Mismatch | None:
    assert ours.dtype is not None
    assert ours.shape is not None
    if theirs.dtype in (None, ours.dtype) and fits(ours.shape, theirs.shape):
        return None
    return Mismatch(ours.key, ours.dtype.name, ours.shape, theirs.key, theirs.dtype and theirs.dtype.name, theirs.shape)


def _obstacle(item: Mismatch, from_torch: bool) -> str | None:
    """Why no resize or cast would be right."""
    if item.model_dtype not in (None, item.dtype) and {item.dtype, item.model_dtype} & {"string", "variant"}:
        return f"is {item.dtype}, which cannot be cast to {item.model_dtype}"
    if item.model_shape is None or fits(item.shape, item.model_shape):
        return None
    if from_torch:
        return "has another shape in the model; `tfckpt resize` the model first"
    if len(item.shape) != len(item.model_shape):
        return "has another number of axes in the model, which a resize cannot give it"
    if sorted(size or 0 for size in item.shape) == sorted(size or 0 for size in item.model_shape):
        return "has its axes in another order in the model, so it needs transposing, not resizing"
    return None


def _is_from_torch(contents: Contents, model: Contents) -> bool:
    if is_state_dict(contents, model):
        return True
    if not may_be_state_dict(contents, model):
        return False
    from tfckpt._edit.pairing.torch_items import loads_into_code

    return loads_into_code(contents, model)


class _Matcher:
    def __init__(self, source: Source, model: Source, storage_options: Mapping[str, Any] | None) -> None:
        self.contents = contents_of(source, storage_options)
        self.ours = items_of(self.contents)
        self.model, self.theirs, self.has_values = _model(model, storage_options)
        self.from_torch = _is_from_torch(self.contents, self.model)
        #: The model's keys to the names that they have in the model's own PyTorch code.
        self.by_code: dict[str, str] = {}
        if self.from_torch:
            from tfckpt._edit.pairing.torch_items import in_torch_terms

            self.ours, self.theirs, self.by_code = in_torch_terms(self.contents, self.ours, self.model, self.theirs)
        self.paths = commands.path_of(self.contents, source, "CKPT"), commands.path_of(self.model, model, "MODEL")
        self.notes: list[str] = []
        same = {} if self.from_torch else beyond_doubt((self.contents, self.ours), (self.model, self.theirs))
        pairing = Pairing((self.contents, self.ours), (self.model, self.theirs), same | self.by_code)
        pairs = [*(Pair(name, key, "name") for key, name in self.by_code.items()), *pairing.pairs]
        sources = same | {pair.target: pair.source for pair in pairs}
        self.sources = sources if self.from_torch else with_their_owners(sources, self.model, self.contents)
        #: The checkpoint's key to the model's.
        self.goals = {ours: theirs for theirs, ours in self.sources.items()}
        #: The model's key to the checkpoint's, for those that a restore finds as things are.
        self.same = {key: source for key, source in self.sources.items() if key in same or key == source}
        self.pairs = [pair for pair in pairs if pair.source != pair.target and pair.target in self.sources]
        used = set(self.same.values())
        self.missing = {key: item for key, item in self.theirs.items() if key not in self.same}
        self.extra = {key: item for key, item in self.ours.items() if key not in used}
        self.ambiguous = tuple(pairing.ambiguous())
        found = (
            _mismatch(self.ours[self.sources[key]], item) for key, item in self.theirs.items() if key in self.sources
        )
        self.mismatched = tuple(item for item in found if item)
        self.stuck = {
            item.model_name: f"{item.name!r} {why}"
            for item in self.mismatched
            if (why := _obstacle(item, self.from_torch))
        }
        self.unfilled = [key for key in self.theirs if key not in self.sources]
        self.needs_objects = OBJECT_GRAPH_KEY in self.model.data and OBJECT_GRAPH_KEY not in self.contents.data

    @property
    def ok(self) -> bool:
        return not (self.from_torch or self.missing or self.mismatched or self.needs_objects)

    @property
    def only_training_state(self) -> bool:
        return bool(self.unfilled) and all(self.theirs[key].binding.role != "weight" for key in self.unfilled)

    @property
    def lacks_variables(self) -> bool:
        """Whether some variables are new in the model, and not merely under a name that could not be told."""
        return bool(self.unfilled) and bool(self.sources) and not (self.ambiguous or self.stuck)

    @property
    def initializes(self) -> bool:
        """Whether the model is a TF1 graph, whose own initializers can make the values that the checkpoint lacks."""
        keeps_a_weight = any(self.theirs[key].binding.role == "weight" for key in self.sources)
        return self.lacks_variables and keeps_a_weight and self.model.format == "graph" and not self.needs_objects

    @property
    def fills_model(self) -> bool:
        """Whether the way is to put the values into a copy of the model, rather than to edit the checkpoint."""
        own_layout = self.model.format not in _TENSORFLOW or OBJECT_GRAPH_KEY in self.model.data
        needs_layout = own_layout and (bool(self.missing) or self.needs_objects)
        wanted = self.from_torch or needs_layout or self.only_training_state or self.lacks_variables
        return self.has_values and wanted and len(self.sources) > len(self.stuck)

    @property
    def leaves_weights(self) -> bool:
        """Whether some weights keep the model's values for certain, though others of the checkpoint go unused."""
        filled = {target: source for target, source in self.sources.items() if target not in self.stuck}
        sides = ((self.theirs, filled.keys()), (self.ours, set(filled.values())))
        left = [any(items[key].binding.role == "weight" for key in items.keys() - done) for items, done in sides]
        return all(left) and not any(self.theirs[item.target].binding.role == "weight" for item in self.ambiguous)

    def name_map(self) -> dict[str, str]:
        """For `rename`, all that changes. For `assign`, or where nothing changes, all that is to be copied."""
        changing = {ours: theirs for theirs, ours in self.sources.items() if ours != theirs}
        if changing and not self.fills_model:
            return changing
        return {self.sources[key]: key for key in self.theirs if key in self.sources and key not in self.stuck}

    def summary(self) -> str:
        if self.ok:
            return f"the restore would succeed: all {len(self.theirs):,} of the model's tensors are there"
        counts = {"missing": len(self.missing), "mismatched": len(self.mismatched)}
        parts = [f"{count:,} {what}" for what, count in counts.items() if count]
        text = f"the restore would fail: {', '.join(parts + ['no object graph'] * self.needs_objects) or 'other axes'}"
        if paired := len(self.sources) - len(self.same):
            text += f"; {paired:,} can be found under other names"
        if unsure := len(self.ambiguous):
            text += f"; {unsure:,} could not be paired, and need your choice"
        if self.only_training_state:
            roles = {self.theirs[key].binding.role for key in self.unfilled}
            what = "optimizer state" if "optimizer" in roles else "training state"
            besides = [words for role, words in _BESIDES_OPTIMIZER.items() if role in roles]
            text += "; after that, " if paired else "; "
            text += f"only {what} is missing" + (f" (with {' and '.join(besides)})" if besides else "")
        return text


def _fix_types(script: commands.Script, found: _Matcher) -> None:
    fixable = [item for item in found.mismatched if item.model_name not in found.stuck]
    resized: dict[str, list[int]] = {
        item.name: [
            (size or 0) if wanted is None else wanted for size, wanted in zip(item.shape, item.model_shape, strict=True)
        ]
        for item in fixable
        if item.model_shape is not None and not fits(item.shape, item.model_shape)
    }
    if resized:
        advice = advise(found.contents, found.model, resized, found.goals)
        sizes = (f"{name}={','.join(map(str, shape))}" for name, shape in resized.items())
        script.edit("resize", *sizes, options=advice.options, with_graph=advice.with_graph)
        found.notes.append(advice.note)
    casts: dict[str, list[str]] = {}
    for item in fixable:
        if item.model_dtype not in (None, item.dtype):
            casts.setdefault(item.model_dtype or "", []).append(item.name)
    for dtype, patterns in casts.items():
        script.edit("cast", dtype, *patterns)


def _script(found: _Matcher, map_file: str | None) -> commands.Script:
    script = commands.Script(found.paths[0], found.contents.source_as(GraphSource) is not None)
    if found.from_torch and not found.fills_model:  # renaming would leave the kernels as PyTorch has them
        return script
    names, by_objects = found.name_map(), OBJECT_GRAPH_KEY in found.model.data
    rules = None
    if not found.fills_model:
        rules = [] if by_objects else rules_for(found.contents.data, found.goals, found.theirs)
    whole = all(ours == theirs for ours, theirs in names.items()) and not found.stuck
    whole |= found.by_code == found.sources and not found.stuck and map_file is None  # `assign` knows these names
    if rules is None and not whole and map_file is None:
        map_file = os.path.join(script.folder, "names.json")
        script.add("match", found.paths, ["--save-map", map_file])
    _fix_types(script, found)
    if found.fills_model:
        options = ["--from", script.current]
        if map_file and not whole:
            options += ["--map", map_file]
        if found.from_torch:
            options += ["--layout", "torch"]
        if found.leaves_weights:
            options.append("--partial")
        script.write("assign", [found.paths[1]], options, commands.ending_of(found.model))
    elif rules is None and map_file:
        script.edit("rename", options=["--map", map_file])
    for rule in rules or ():
        script.edit("rename", *rule)
    if found.initializes:
        script.write("run", [script.current], ["--graph", found.paths[1], "--init-missing"])
    return script


def _advice(found: _Matcher) -> list[str]:
    notes = list(found.stuck.values())
    if any(pair.reason in ("shape", "layer") for pair in found.pairs):
        notes.append("a pair by shape or layer has no common name, but no other tensor on either side would fit")
    if found.ambiguous:
        notes.append("ambiguous pairs are left out; write the map with --save-map, add them, and pass it to --map")
    if misplaced := [key for key in found.missing if key in found.ours]:
        notes.append(f"these keys are in both files, but may not stand for the same layer: {_names.quoted(misplaced)}")
    is_keras_weights = found.model.format.startswith("keras") and found.model.source is None
    if found.ambiguous and is_keras_weights and found.contents.source:
        notes.append("a file from model.save has the model's graph, which tells more layers apart than its weights do")
    if not found.ambiguous and not found.from_torch:
        unused = (item for key, item in found.ours.items() if key not in found.goals)
        notes += resized_scopes(unused, (found.theirs[key] for key in found.unfilled), found.paths[0])
    if found.unfilled and found.fills_model:
        notes.append(f"these keep the values that they have in the model: {_names.quoted(found.unfilled)}")
    elif found.initializes:
        notes.append(f"the last command needs TensorFlow, and initializes these: {_names.quoted(found.unfilled)}")
    elif found.only_training_state:
        notes.append(
            "initialise the model, then restore the rest with tf.train.Saver(var_list), or expect_partial() in TF2"
        )
    if found.from_torch:
        notes.append("the checkpoint is a PyTorch state dict, so the model's shapes are given as PyTorch has them")
    elif clash := layout_clash(found.model, found.contents, found.sources):
        notes.append(str(clash))
    if found.from_torch and not found.has_values:
        notes.append("a graph alone cannot be filled; save a checkpoint from the model, and match against that")
    elif found.needs_objects and not found.has_values:
        notes.append("renaming gives no object graph; save a checkpoint from the model, and match against that")
    if found.contents.format not in _TENSORFLOW and found.model.format in _TENSORFLOW and found.ok:
        notes.append(f"TensorFlow cannot read the {found.contents.format} format, so `tfckpt convert` it first")
    return notes


@collector_paused()
def match(
    source: Source,
    model: Source,
    *,
    save_map: Path | None = None,
    overwrite: bool = False,
    storage_options: Mapping[str, Any] | None = None,
) -> Match:
    """Say why restoring `source` into `model` would fail. No values are read, unless `source` is a state dict.

    `model` is a graph, another checkpoint or a Keras file. `save_map` is where to write the proposed
    pairs, as a JSON object from the checkpoint's names to the model's.
    """
    found, map_file = _Matcher(source, model, storage_options), None
    if save_map is not None:
        file = file_at(save_map, storage_options)
        refuse_other_ending(file, "map")
        with staged_file(file, overwrite, chain(found.contents.inputs(), found.model.inputs())) as out:
            out.write(json.dumps(found.name_map(), indent=2).encode() + b"\n")
        map_file = file.path
    script = _script(found, map_file)
    return Match(
        ok=found.ok,
        summary=found.summary(),
        missing=tuple(found.missing),
        extra=tuple(found.extra),
        mismatched=found.mismatched,
        pairs=tuple(sorted(found.pairs, key=lambda pair: _names.natural(pair.target))),
        ambiguous=found.ambiguous,
        unresolved=(*found.unfilled, *found.stuck),
        commands=tuple(script.lines),
        output=script.current if script.lines else None,
        notes=(*found.notes, *_advice(found)),
    )
