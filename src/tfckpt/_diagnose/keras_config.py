"""Checking what a Keras file holds besides its tensors: the config, and an archive's other members."""

from __future__ import annotations

from collections.abc import Iterator

from tfckpt._diagnose.survey import DAMAGE, Problem, problem_of
from tfckpt._model.checkpoint import Contents
from tfckpt._readers.keras.entries import reading_config
from tfckpt._readers.keras.model import KerasLayer
from tfckpt._readers.keras.source import KerasSource
from tfckpt._readers.keras.weights import stated_sizes
from tfckpt._storage.io.archives.zip import members, span_of
from tfckpt._storage.io.files import File
from tfckpt._storage.io.model_folder import WEIGHTS_MEMBER


def check_keras(contents: Contents, source: KerasSource) -> tuple[list[Problem], list[str]]:
    """The problems and the notes. What tfckpt cannot make sense of is only a note, since Keras may."""
    if contents.format == "keras_zip" and contents.origin and (damaged := list(_damaged_members(contents.origin))):
        return damaged, []
    if source.outdated:
        return [], []
    try:
        source.json()
    except DAMAGE as error:
        return [problem_of(error)], []
    try:
        layers = list(source.read(contents.data).walk())
        with reading_config(source.file):
            problems = [problem for layer in layers for problem in _other_sizes(contents, layer, source.file)]
    except DAMAGE as error:
        return [], [f"the weights were not compared with the config: {error}"]
    return problems, [f"the layer {layer.name!r} {layer.problem}" for layer in layers if layer.problem]


def _damaged_members(archive: File) -> Iterator[Problem]:
    with archive.open() as reader:
        for member in members(archive):
            try:
                for _ in span_of(reader, member).pieces(member.filename) if member.filename != WEIGHTS_MEMBER else ():
                    pass
            except DAMAGE as error:
                yield Problem(archive.path, None, f"has a member {member.filename!r} that {error.cause}")


def _other_sizes(contents: Contents, layer: KerasLayer, file: File) -> Iterator[Problem]:
    tensors = {name: contents.data[key] for name, key in layer.weights.items()}
    # These lay out their kernels in more than one way.
    is_irregular = layer.release.major == 1 or layer.kind.startswith("LocallyConnected")
    if not layer.built_in or layer.problem or is_irregular or any(t.dtype.kind != "float" for t in tensors.values()):
        return
    for option, size in stated_sizes(layer, {name: tensor.shape for name, tensor in tensors.items()}):
        stated = layer.options.get(option)
        if isinstance(stated, int) and stated != size:
            cause = f"says {option}={stated} for the layer {layer.name!r}, but holds weights for {size}"
            yield Problem(file.path, None, f"{cause}, so Keras cannot load it")
