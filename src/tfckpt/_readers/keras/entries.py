"""The JSON in which Keras saves a model. Its keys and tags are known only here.

An entry is {"class_name": ..., "config": {...}}. It stands for a layer, an initializer, an optimizer or a function.
A value that JSON has no form for, such as a tuple, an array or a slice, is tagged in the same way.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from tfckpt._lazy import np
from tfckpt._storage.tensors.dtypes import BY_NAME
from tfckpt.errors import CorruptError, Error

KERAS_PACKAGES = ("keras", "tf_keras", "tensorflow")
#: What JSON of the wrong form makes plain Python code raise.
MALFORMED = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError, StopIteration)


@contextmanager
def reading_config(
    file: object, part: str = "Keras config", advice: str = "save the model again from Keras"
) -> Iterator[None]:
    """Whatever a malformed config causes inside the block becomes a CorruptError."""
    try:
        yield
    except Error:
        raise
    except MALFORMED as error:
        detail = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        cause = f"has a {part} that cannot be read ({detail[:200]}); {advice}"
        raise CorruptError(cause, file=file) from None


@dataclass(frozen=True)
class Ref:
    """One output of one call of a layer. Calls are counted from 0, within the model that holds the layer."""

    layer: str
    call: int = 0
    output: int = 0
    #: Keras 3 records these.
    dtype: str | None = field(default=None, compare=False)
    shape: tuple[int | None, ...] | None = field(default=None, compare=False)


class Entry:
    """A view of an entry. What its properties give can be changed in place."""

    def __init__(self, json: dict[str, Any]) -> None:
        self.json = json

    @staticmethod
    def new(kind: str, config: Any, module: str | None = "keras", registered_name: str | None = None) -> Entry:
        return Entry({"module": module, "class_name": kind, "config": config, "registered_name": registered_name})

    @staticmethod
    def of(value: Any) -> Entry | None:
        """None unless the value is an entry that has options. A function has none."""
        is_entry = isinstance(value, dict) and "class_name" in value and isinstance(value.get("config"), dict)
        return Entry(value) if is_entry else None

    @property
    def kind(self) -> str:
        return str(decode(self.json["class_name"]))

    @property
    def module(self) -> str:
        """Only a .keras file states it."""
        return self.json.get("module", "keras") or ""

    @property
    def states_module(self) -> bool:
        return "module" in self.json

    @property
    def name(self) -> Any:
        """Only an entry in a functional model's list has one outside its config."""
        return decode(self.json.get("name"))

    @property
    def registered_name(self) -> str:
        return str(self.json.get("registered_name") or self.kind)

    @property
    def shared_id(self) -> Any:
        """The entries of a layer that several models share have the same one."""
        return self.json.get("shared_object_id")

    @property
    def compiled(self) -> Any:
        """The arguments of `compile`, in a .keras file."""
        return self.json.get("compile_config")

    @property
    def is_bare_list(self) -> bool:
        """Before Keras 2.2.3, a Sequential's config is just the list of its layers."""
        return isinstance(self.json["config"], list)

    @property
    def config(self) -> dict[str, Any]:
        return {"layers": self.json["config"]} if self.is_bare_list else self.json["config"]

    @property
    def layers(self) -> Any:
        return self.config.get("layers", ())

    @property
    def inputs(self) -> Any:
        """For a functional model, a reference, or lists and dicts of them."""
        return self.config.get("input_layers")

    @property
    def outputs(self) -> Any:
        return self.config["output_layers"]

    @outputs.setter
    def outputs(self, references: Any) -> None:
        self.config["output_layers"] = references

    @property
    def calls(self) -> list[Any]:
        """For a layer of a functional model, the arguments of each call."""
        return self.json.get("inbound_nodes") or []

    @property
    def built(self) -> dict[str, Any]:
        """What Keras builds the layer from before it is called."""
        return self.json.get("build_config") or {}

    @property
    def input_dtypes(self) -> dict[str, str]:
        """For a SavedModel that takes a dict, by its keys."""
        specs = self.json.get("save_spec")
        named = specs.items() if isinstance(specs, dict) and "class_name" not in specs else ()
        return {key: decode(spec["serialized"])[1] for key, spec in named if class_in(spec) == "TypeSpec"}

    def forget_built(self) -> None:
        self.json.pop("build_config", None)

    def forget_compiled(self) -> Any:
        return self.json.pop("compile_config", None)

    def called(self, name: str, calls: list[Any]) -> dict[str, Any]:
        """The JSON for a functional model's list of layers."""
        return {**self.json, "name": name, "inbound_nodes": calls}

    def rename(self, name: str) -> None:
        self.json["config"]["name"] = name
        if "name" in self.json:
            self.json["name"] = name

    def become(self, kind: str) -> None:
        """An object of another class, with no options."""
        self.json.update(class_name=kind, config={})


def built_for(shape: Any) -> dict[str, Any]:
    """The part of an entry that has Keras build the layer for an input of this shape."""
    return {"build_config": {"input_shape": shape}}


def shared_as(number: int) -> dict[str, Any]:
    return {"shared_object_id": number}


def functional_config(layers: list[Any], inputs: Any, outputs: Any) -> dict[str, Any]:
    return {"layers": layers, "input_layers": inputs, "output_layers": outputs}


def model_in_metadata(root: dict[str, Any]) -> dict[str, Any]:
    """The entry of a SavedModel's model, from the metadata of its root object."""
    entry = Entry.new(Entry(root).kind, root.get("config") or {}).json | (root.get("model_config") or {})
    entry["save_spec"], shape = root.get("save_spec"), root.get("build_input_shape")
    return entry | built_for(shape) if shape else entry


def class_in(stated: Any) -> Any:
    """The class's name, if this is an entry."""
    return stated.get("class_name") if isinstance(stated, dict) else None


def function_in(stated: Any) -> Any:
    """A function is saved as its name, or as an entry whose config is its name."""
    return stated.get("config") if isinstance(stated, dict) else stated


def code_in(stated: Any) -> list[Any] | None:
    """The code, the defaults and the closure of a function that is saved whole."""
    if class_in(stated) == "__lambda__" and "code" in stated["config"]:
        return [stated["config"].get(part) for part in ("code", "defaults", "closure")]
    parts = items_of(stated)
    return parts if len(parts) == 3 and isinstance(parts[0], str) else None


def policy_in(stated: Any) -> Any:
    """A dtype is saved as its name, or as the entry of a policy."""
    return stated.get("config", {}).get("name") if isinstance(stated, dict) else stated


# Tagged values


def decode(value: Any) -> Any:
    """A JSON value without the tags that Keras puts on tuples, arrays, slices and tensors."""
    if isinstance(value, list):
        return [decode(item) for item in value]
    if isinstance(value, str):
        return value.encode(errors="replace").decode()  # JSON can spell half a character, which protobuf refuses
    if not isinstance(value, dict):
        return value
    match class_in(value):
        case "__tuple__" | "TensorShape" if "items" in value:
            return decode(value["items"])
        case "__tuple__" | "__tensor__" | "__numpy__" | "__bytes__":
            inner = value["config"]
            return decode(inner["value"] if isinstance(inner, dict) else inner)
        case "ndarray" | "__ndarray__" if "value" in value:
            return value["value"]
        case "__ellipsis__":
            return ...
        case "__slice__":
            return slice(*(decode(value["config"][part]) for part in ("start", "stop", "step")))
        case "__keras_tensor__":
            about = value["config"]
            layer, call, output = decode(about["keras_history"])
            return Ref(layer, call, output, about.get("dtype"), tuple(decode(about["shape"])) or None)
    if value.keys() == {"type", "value"}:  # a NumPy array, in Keras 2.0 to 2.2
        return value["value"]
    return {key: decode(item) for key, item in value.items()}


def decode_argument(stored: Any) -> Any:
    """An array keeps its dtype, which takes part in the dtype of Keras 3's result."""
    if class_in(stored) in ("__numpy__", "__tensor__"):
        dtype = BY_NAME.get(stored["config"].get("dtype"))
        if dtype and dtype.in_numpy and dtype.kind in ("bool", "int", "float"):
            return np.array(decode(stored), dtype.numpy)
    return decode(stored)


def encode(value: Any) -> Any:
    """With Keras 3's tags."""
    if isinstance(value, dict):
        return {key: encode(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [encode(item) for item in value]
    if isinstance(value, (np.ndarray, np.generic)):
        return _tagged("__numpy__", value=value.tolist(), dtype=value.dtype.name) if value.ndim else value.item()
    if isinstance(value, slice):
        return _tagged("__slice__", start=value.start, stop=value.stop, step=value.step)
    if isinstance(value, Ref):
        history = [value.layer, value.call, value.output]
        return _tagged("__keras_tensor__", shape=value.shape or (), dtype=value.dtype, keras_history=history)
    return _tagged("__ellipsis__") if value is ... else value


def _tagged(tag: str, **config: Any) -> dict[str, Any]:
    return {"class_name": tag, "config": encode(config)}


def items_of(stored: Any) -> list[Any]:
    """The list inside a stored shape, which may be tagged as a tuple or a TensorShape."""
    while isinstance(stored, dict):
        stored = next((stored[key] for key in ("items", "config", "value") if key in stored), None)
    return stored if isinstance(stored, list) else []


# Searching


def containers(stored: Any) -> Iterator[Any]:
    """Every list and dict in some JSON, outermost first."""
    if isinstance(stored, (list, dict)):
        yield stored
        for item in list(stored.values() if isinstance(stored, dict) else stored):
            yield from containers(item)


def dicts_in(stored: Any) -> Iterator[dict[str, Any]]:
    return (item for item in containers(stored) if isinstance(item, dict))


def is_reference(value: Any) -> bool:
    """Whether this is a list that stands for a tensor, as [layer, call, output, ...]."""
    return isinstance(value, list) and len(value) in (3, 4) and isinstance(value[0], str) and isinstance(value[1], int)


def references(stored: Any) -> list[list[Any]]:
    return list(filter(is_reference, containers(stored)))


def recorded_shapes(calls: Any) -> Iterator[tuple[Ref, list[Any]]]:
    """Keras 3 records the shape of each tensor that a layer is called on."""
    for item in dicts_in(calls):
        if "keras_history" in item:
            yield Ref(*items_of(item["keras_history"])), items_of(item.get("shape"))
