"""The checkpoint's weights by their original names, and proof that each has one place in the new model."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tfckpt import _names
from tfckpt._analysis.roles.by_name import bind_by_name
from tfckpt._graph.shapes import shape_text
from tfckpt._model.checkpoint import Contents
from tfckpt._storage.tensors.data import Data, Reshaped
from tfckpt._storage.tensors.transposed import Transposed
from tfckpt.errors import CorruptError, UnsupportedError

#: Scalars that are settings. ELECTRA's releases hold the temperature at which the generator was sampled.
_SETTINGS = ("temperature", "do_lower_case")
_LISTED = 12

#: TensorFlow 2's BERT, from the Model Garden, is the same model under other names.
_GARDEN_WORDS = "word_embeddings/embeddings"
_GARDEN_NAMES = {
    _GARDEN_WORDS: "embeddings/word_embeddings",
    "position_embedding/embeddings": "embeddings/position_embeddings",
    "type_embeddings/embeddings": "embeddings/token_type_embeddings",
    "embeddings/layer_norm/": "embeddings/LayerNorm/",
    "cls/predictions/output_bias/bias": "cls/predictions/output_bias",
    "pooler_transform/": "pooler/dense/",
    r"transformer/(layer_\d+)/self_attention/(query|key|value)/": r"encoder/\1/attention/self/\2/",
    r"transformer/(layer_\d+)/self_attention(?:/attention)?_output/": r"encoder/\1/attention/output/dense/",
    r"transformer/(layer_\d+)/self_attention_layer_norm/": r"encoder/\1/attention/output/LayerNorm/",
    r"transformer/(layer_\d+)/(intermediate|output)/": r"encoder/\1/\2/dense/",
    r"transformer/(layer_\d+)/output_layer_norm/": r"encoder/\1/output/LayerNorm/",
}


class WeightPlace(NamedTuple):
    """One weight's way from the checkpoint into transformers."""

    source: str
    target: str
    #: For each stored axis: its size, or the name of that size in the config.
    axes: tuple[str | int, ...]
    transposed: bool = False


def dense(source: str, target: str, inputs: str, outputs: str | int) -> list[WeightPlace]:
    return [
        WeightPlace(f"{source}/kernel", f"{target}.weight", (inputs, outputs), transposed=True),
        WeightPlace(f"{source}/bias", f"{target}.bias", (outputs,)),
    ]


def norm(source: str, target: str, size: str) -> list[WeightPlace]:
    return [
        WeightPlace(f"{source}/gamma", f"{target}.weight", (size,)),
        WeightPlace(f"{source}/beta", f"{target}.bias", (size,)),
    ]


def below(prefix: str, placements: Iterable[WeightPlace]) -> list[WeightPlace]:
    return [placement._replace(target=prefix + placement.target) for placement in placements]


def _original_name(name: str) -> str:
    for pattern, original in _GARDEN_NAMES.items():
        renamed, count = re.subn(f"(?<![^/]){pattern}", original, name)
        if count:
            return renamed
    return name


def _with_merged_heads(name: str, data: Data) -> Data:
    """The Model Garden gives the attention heads an axis of their own."""
    shape = data.shape
    if name.endswith("attention/output/dense/kernel") and len(shape) == 3:
        return Reshaped(data, (shape[0] * shape[1], shape[2]))
    if "/attention/self/" in name and len(shape) == (3 if name.endswith("kernel") else 2):
        return Reshaped(data, (*shape[:-2], shape[-2] * shape[-1]))
    return data


class Inventory:
    def __init__(self, contents: Contents) -> None:
        self.contents, self.file = contents, contents.origin
        is_named = not contents.known and contents.objects is None
        #: The variable's own name for each key.
        self._own = {key: key if is_named else contents.binding(key).variable or key for key in contents.data}
        self._is_garden = any(name.endswith(_GARDEN_WORDS) for name in self._own.values())
        self.keys = {_original_name(name) if self._is_garden else name: key for key, name in self._own.items()}

    def __contains__(self, name: str) -> bool:
        return name in self.keys

    def __getitem__(self, name: str) -> Data:
        data = self.contents.data[self.keys[name]]
        return _with_merged_heads(name, data) if self._is_garden else data

    def stored_shape(self, name: str) -> tuple[int, ...]:
        return self.contents.data[self.keys[name]].shape

    def has_scope(self, scope: str) -> bool:
        return any(name.startswith(scope) for name in self.keys)

    def scopes_of(self, *endings: str) -> list[str]:
        """What comes before these endings in the weights' names: nothing, or scopes that end in a slash."""
        names = [(name, ending) for name in self.keys for ending in endings if f"/{name}".endswith(f"/{ending}")]
        return sorted({name.removesuffix(ending) for name, ending in names}, key=lambda scope: (len(scope), scope))

    def count(self, prefix: str) -> int:
        """How many numbered scopes start like this."""
        pattern = re.compile(re.escape(prefix) + r"(\d+)/")
        return len({found[1] for name in self.keys if (found := pattern.match(name))})

    def has_slots(self, name: str) -> bool:
        """Whether the checkpoint holds an optimizer's state for this weight."""
        data, key = self.contents.data, self.keys[name]
        return any(bind_by_name(other, data).role == "optimizer" for other in data if other.startswith(f"{key}/"))

    def _role(self, key: str) -> str:
        data = self.contents.data
        if not data[key].shape and (data[key].dtype.kind != "float" or key.rpartition("/")[2] in _SETTINGS):
            return "other"
        role = bind_by_name(key, data).role
        role = self.contents.binding(key).role if role == "weight" else role
        # An array of floats that this graph happens not to use may still be somebody's head.
        return "weight" if role == "other" and data[key].shape and data[key].dtype.kind == "float" else role

    def require_all(self, placements: Sequence[WeightPlace], family: str, advice: str = "") -> list[str]:
        """Refuse if a weight is missing or left over. Gives the keys of the moving averages, which have no place."""
        wanted = dict.fromkeys(placement.source for placement in placements)
        placed = {self.keys[name] for name in wanted if name in self}
        roles = {key: self._role(key) for key in self.contents.data if key not in placed}
        problems = []
        if missing := [name for name in wanted if name not in self]:
            problems.append(f"Missing: {_names.quoted(missing, _LISTED)}.")
        if left := [self._own[key] for key, role in roles.items() if role == "weight"]:
            advice = advice or "`--to torch` exports any model that has its graph"
            problems.append(f"Left over: {_names.quoted(left, _LISTED)}.")
            problems.append(f"{advice}. To export without these weights, first remove them with `tfckpt drop`")
        if problems:
            raise UnsupportedError(f"does not fit transformers' {family}. {' '.join(problems)}", file=self.file)
        return [key for key, role in roles.items() if role == "average"]

    def sizes(self, placements: Sequence[WeightPlace]) -> dict[str, int]:
        """Each named size, on which all the weights must agree."""
        sizes: dict[str, int] = {}
        givers: dict[str | int, str] = {}
        for name, _, axes, _ in placements:
            data = self[name]
            if data.dtype.name not in ("float16", "bfloat16", "float32", "float64"):
                cause = f"is {data.dtype.name}, and transformers needs floats of 16 bits or more"
                raise UnsupportedError(cause, file=self.file, tensor=name)
            data.check_size()
            for axis, size in zip(axes, data.shape, strict=False):
                if isinstance(axis, str) and axis not in sizes and size and len(axes) == len(data.shape):
                    sizes[axis], givers[axis] = size, name
            wanted = tuple(sizes.get(axis) if isinstance(axis, str) else axis for axis in axes)
            if wanted != data.shape:
                others = dict.fromkeys(givers[axis] for axis in axes if givers.get(axis, name) != name)
                reason = f" to fit {_names.quoted(others)}" if others else ""
                cause = f"has the shape {shape_text(data.shape)}, and should have {shape_text(wanted)}{reason}"
                raise CorruptError(cause, file=self.file, tensor=name)
        return sizes

    def tensors(self, placements: Sequence[WeightPlace]) -> dict[str, Data]:
        return {
            target: Transposed(self[source], (1, 0)) if transposed else self[source]
            for source, target, _, transposed in placements
        }
