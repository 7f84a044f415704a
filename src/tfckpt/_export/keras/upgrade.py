"""From an old model to its .keras file, and what the user has to know about the result."""

from __future__ import annotations

import json
import shutil
import tempfile
import warnings
import zipfile
from typing import IO, Any, NamedTuple

from tfckpt._export.keras import attention, custom_layers, images, lambdas, layers, recurrent, wrappers  # noqa: F401 - they register conversions
from tfckpt._export.keras.calls import KerasTensor, NewLayer, NotExportedError, Weight, to_json
from tfckpt._export.keras.conversion import ByGraph, Conversion, Wire
from tfckpt._export.keras.implicit_arguments import MaskPlan, fixed_modes
from tfckpt._export.keras.layer_state import evaluator_of
from tfckpt._export.keras.releases import backend_note, release_note
from tfckpt._graph.ops.inference import infer_shapes
from tfckpt._model.checkpoint import Contents
from tfckpt._model.files.keras import hdf5
from tfckpt._model.program.opaque import how_to_save
from tfckpt._names import quoted
from tfckpt._readers.keras.builder import values_in
from tfckpt._readers.keras.entries import class_in, reading_config
from tfckpt._readers.keras.model import flatten
from tfckpt._readers.keras.network import KerasNetwork
from tfckpt._readers.keras.source import KerasSource
from tfckpt._storage.io.files import File
from tfckpt._storage.io.model_folder import WEIGHTS_MEMBER
from tfckpt._storage.io.staging import staged_file
from tfckpt._storage.tensors import dtypes
from tfckpt._storage.tensors.data import Converted, Data, InMemory
from tfckpt._storage.tensors.regions import slices, tiles
from tfckpt.errors import UnsupportedError

#: The release whose rules the export follows. A reader goes by this to tell what each layer computes.
KERAS_VERSION = "3.16.0"


class Upgraded(NamedTuple):
    model: NewLayer
    conversion: Conversion


def upgrade(
    contents: Contents,
    network: KerasNetwork,
    inference: bool,
    wire: Wire,
    by_graph: ByGraph,
    tracing: ByGraph | None = None,
) -> Upgraded:
    """`contents` has a `KerasSource`, from which `network` was read. `tracing` is for a SavedModel."""
    source = contents.source_as(KerasSource)
    assert source is not None
    infer_shapes(network.graph)
    evaluator, plan = evaluator_of(contents.data), MaskPlan(network.trace)
    to = Conversion(contents.data, evaluator, plan, by_graph, wire=wire, tracing=tracing)
    for node in network.graph.nodes.values():
        if node.attrs.get("_ambiguous"):
            to.refused[node.origin.name] = node.attrs["_reason"]
    with reading_config(source.file):
        to.modes = fixed_modes(network.trace, inference, to.note)
        try:
            model = to.model(network.trace)
        except NotExportedError as error:
            to.refused[network.model.name] = str(error)
        if to.refused:
            reasons = "".join(f"\n  {name!r} {reason}" for name, reason in to.refused.items())
            raise UnsupportedError(
                f"cannot be written for Keras 3:{reasons}{how_to_save(contents, network)}", file=source.file
            )
        _note_losses(to, contents, source, network)
        config = to_json(model)
        for note in filter(None, [release_note(config), backend_note(config)]):
            to.note(note)
    return Upgraded(model, to)


def write_upgraded(made: Upgraded, contents: Contents, target: File, overwrite: bool) -> tuple[list[str], list[str]]:
    """Returns the names that the inputs and the outputs have in the file."""
    with staged_file(target, overwrite, contents.inputs()) as out, reading_config(contents.origin):
        write_archive(made.model, out)
    for note in made.conversion.notes:
        warnings.warn(note, stacklevel=4)
    inputs, outputs = made.conversion.ends
    return _names(inputs), _names(outputs)


def _names(ends: Any) -> list[str]:
    """The keys if the model has a dict, and otherwise the names of the layers."""
    if isinstance(ends, dict) and all(isinstance(end, KerasTensor) for end in ends.values()):
        return sorted(ends)
    return [end.call.layer.config["name"].replace("/", "_") for end in flatten(ends)]


def _note_losses(to: Conversion, contents: Contents, source: KerasSource, network: KerasNetwork) -> None:
    if slashed := [layer.name for layer in network.model.walk() if "/" in layer.name]:
        to.note(f"Keras 3 allows no slash in a name, so names such as {slashed[0]!r} have an underscore for it.")
    if any(value in to.plan.unsure and value in network.masks for value in values_in(network.trace.outputs)):
        to.note("Keras 3 may not bring the output's mask to the loss. Pass `sample_weight` to leave padding out.")
    if any(layer.kind in ("AddLoss", "AddMetric") for layer in network.model.walk()):
        to.note("A Functional model of Keras 3 has no `add_loss` or `add_metric`, so what they added was left out.")
    for layer in network.model.children:
        if layer.kind == "InputLayer" and layer.options.get("ragged"):
            to.note(f"The input {layer.name!r} was ragged, and now takes a tensor whose rows have one length.")
        if layer.kind == "InputLayer" and layer.options.get("sparse"):
            to.note(f"The input {layer.name!r} is sparse, which only JAX and the TensorFlow backend allow.")
    if to.traced:
        to.note(f"These layers are now Functional models of their traced ops: {quoted(to.traced)}.")
    keys = [key for layer in network.model.walk() if layer.built_in for key in layer.weights.values()]
    if len(set(keys)) < len(keys):
        to.note("Layers that several nested models shared are now separate copies, which training lets drift apart.")
    compiled = json.loads(source.saved.training) if source.saved.training else network.model.entry.compiled
    if compiled or any(contents.binding(key).role == "optimizer" for key in contents.data):
        to.note(f"The optimizer, its state and the loss were not carried over. {_compile_hint(compiled or {})}")
    if to.custom_objects:
        listed = ", ".join(f"{name!r}: ..." for name in to.custom_objects)
        lines = "".join(f"\n  {name!r} is {purpose}" for name, purpose in to.custom_objects.items())
        to.note(f"Load it with your own code: keras.models.load_model(PATH, custom_objects={{{listed}}}){lines}")


def _compile_hint(compiled: dict[str, Any]) -> str:
    def name(stated: Any) -> str | None:
        found = class_in(stated) or stated
        return found.rpartition(">")[2] if isinstance(found, str) else None

    used = [name(compiled.get("optimizer_config") or compiled.get("optimizer")), name(compiled.get("loss"))]
    had = f" It was compiled with {' and '.join(map(repr, filter(None, used)))}." if any(used) else ""
    return f"Call `compile` before `fit`.{had}"


# The .keras file: a zip of metadata.json, config.json and model.weights.h5


def _add_weight(root: Any, path: str, weight: Weight) -> None:
    data = weight if isinstance(weight, Data) else InMemory(weight())
    if not data.dtype.in_numpy:  # Keras casts a weight as it loads it
        data = Converted(data, dtypes.BY_NAME["float32"])
    if data.size <= data.chunk_elements:
        root[path] = data.load()
        return
    data.check_size()
    data.check()
    dataset = root.create_dataset(path, data.shape, data.dtype.numpy)
    for region in tiles(data.shape, data.chunk_elements):
        dataset[slices(region)] = data.read(region)


def write_archive(model: NewLayer, out: IO[bytes]) -> None:
    with zipfile.ZipFile(out, "w") as archive, tempfile.TemporaryFile() as weights:
        archive.writestr("metadata.json", json.dumps({"keras_version": KERAS_VERSION}))
        archive.writestr("config.json", json.dumps(to_json(model)))
        with hdf5.library().File(weights, "w") as root:  # HDF5 seeks as it writes, and a zip member cannot
            root.create_group("vars")
            for path, weight in model.all_weights():
                _add_weight(root, path, weight)
        weights.seek(0)
        with archive.open(WEIGHTS_MEMBER, "w", force_zip64=True) as stream:
            shutil.copyfileobj(weights, stream)
