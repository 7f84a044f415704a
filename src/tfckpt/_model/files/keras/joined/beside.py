"""Finding the config that lies beside some weights, and the weights that lie beside a config."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable
from dataclasses import replace

from tfckpt import _names
from tfckpt._model.checkpoint import Contents
from tfckpt._model.files.keras.config import vocabularies_in
from tfckpt._model.files.keras.joined.config_file import configs_in, read_config, stem_of
from tfckpt._model.files.keras.joined.exact import join_exactly
from tfckpt._model.files.keras.joined.release import of_weights, with_release
from tfckpt._model.files.keras.joined.source import JoinedSource, WrongConfigError
from tfckpt._readers.keras.source import SavedConfig
from tfckpt._storage.formats import directory as folder
from tfckpt._storage.io.files import File
from tfckpt._storage.io.model_folder import CONFIG_MEMBER, WEIGHTS_MEMBER
from tfckpt.errors import CorruptError, NotFoundError, UnsupportedError

_ENDINGS = (".h5", ".hdf5", ".weights.json", ".index")
#: Each weights file that is tried has to be opened.
_MOST_TRIED = 12
_DESCRIBED = 3


def config_for(weights: Contents, file: File) -> SavedConfig:
    """The config of an unzipped .keras file may have vocabularies beside it."""
    saved = read_config(file)
    if file.name == CONFIG_MEMBER and weights.origin == file.parent.child(WEIGHTS_MEMBER):
        return saved._replace(vocabularies=vocabularies_in(file.parent))
    return saved


def _join(weights: Contents, file: File) -> Contents:
    """A config that cannot be read is one that does not fit."""
    try:
        saved, written = config_for(weights, file), of_weights(weights)
        return with_release(saved, file, written, lambda saved: join_exactly(weights, written.groups, saved, file))
    except (CorruptError, UnsupportedError) as error:
        raise WrongConfigError(f"it {error.cause}") from None


def _weights_in(directory: File, stem: str) -> list[File]:
    """The files, and the prefixes of checkpoints. Where the folder cannot be listed, the usual names are tried."""
    names = folder.visible(directory) or [f"{stem}.h5", f"{stem}.weights.h5", WEIGHTS_MEMBER, "weights.h5"]
    files = (directory.child(name) for name in dict.fromkeys(names) if name.lower().endswith(_ENDINGS))
    own = (file for file in files if file.is_file() and not folder.manifest_of(file))
    return [directory.child(file.name.removesuffix(".index")) for file in own]


def _without_those_taken(rivals: list[File], file: File, partners: Iterable[File]) -> list[File]:
    """Among `a.json`, `a.h5`, `b.json` and `b.h5`, the names say what belongs together, though all four may fit."""
    if not any(stem_of(rival) == stem_of(file) for rival in rivals):
        return rivals
    taken = set(map(stem_of, partners)) - {stem_of(file)}
    return [rival for rival in rivals if stem_of(rival) not in taken]


def with_config(weights: Contents, configs: list[File]) -> Contents:
    """The weights with the one config that fits them. Failing that, with the reason why they have none."""
    origin, fitting, causes = weights.origin, dict[File, Contents](), list[str]()
    assert origin is not None
    for file in configs:
        try:
            fitting[file] = _join(weights, file)
        except WrongConfigError as error:
            causes.append(f"{file.name} lies beside it, but is not used, because {error}")
    files = list(fitting)
    if len(files) > 1:
        files = _without_those_taken(files, origin, _weights_in(origin.parent, stem_of(origin)))
    sources = [fitting[file].source for file in files]
    if len({_essence(source) for source in sources if isinstance(source, JoinedSource)}) > 1:
        causes = [f"{_names.quoted(file.name for file in files)} all fit it, but differ. Choose one with --graph FILE"]
    elif files and isinstance(source := sources[0], JoinedSource):
        chosen = fitting[files[0]]
        return replace(chosen, source=replace(source, is_named=False), files=(*chosen.files, *files[1:]))
    return replace(weights, files=(*weights.files, *configs), why_no_graph=".\n".join(causes[:_DESCRIBED]))


def _essence(source: JoinedSource) -> str:
    """Equal for two copies of one config."""
    return json.dumps([source.json()["config"], source.saved.version], sort_keys=True)


def with_weights(config: File, read: Callable[[File], Contents]) -> Contents:
    """The config with the one file of weights that fits it. `read` opens such a file."""
    read_config(config)  # its own faults come first
    directory, stem = config.parent, stem_of(config)
    files = _without_those_taken(_weights_in(directory, stem), config, configs_in(directory, stem))
    advice = f"Name the weights, and pass --graph {config}"
    if len(files) > _MOST_TRIED:
        raise NotFoundError(f"is a Keras config with {len(files):,} files of weights beside it. {advice}", file=config)
    whole, alone, causes = dict[str, Contents](), dict[str, Contents](), ""
    for file in files:
        try:
            weights = read(file)
            (whole if weights.source else alone)[file.name] = _join(weights, config)
        except WrongConfigError as error:
            causes += f"\nIt does not fit {file.name}, because {error}."
        except (CorruptError, UnsupportedError) as error:
            causes += f"\n{error}."
    fitting = alone or whole  # a whole model has a config of its own
    if len(fitting) == 1:
        return fitting.popitem()[1]
    if fitting:
        raise NotFoundError(f"is a Keras config that fits {_names.quoted(fitting)}. {advice}", file=config)
    cause = "is only a Keras config, and no weights that fit it lie beside it."
    raise NotFoundError(f"{cause}{causes}\n{advice}", file=config)
