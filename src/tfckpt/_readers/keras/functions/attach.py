"""Giving each Lambda layer and each activation of the author's own its function, from the file or from the user."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from tfckpt import _names
from tfckpt._readers.keras.builder import NotTranslatedError
from tfckpt._readers.keras.catalog import Options
from tfckpt._readers.keras.entries import MALFORMED, Entry, code_in, function_in
from tfckpt._readers.keras.functions.lambdas import LAMBDA, how_to_supply
from tfckpt._readers.keras.functions.libraries import tensorflows
from tfckpt._readers.keras.functions.stored import (
    LayerFunction,
    mathematical_function,
    stored_function,
    supplied_function,
)
from tfckpt._readers.keras.layers.activations import own_activations
from tfckpt._readers.keras.model import KerasLayer
from tfckpt.errors import UsageError

_HAS_WEIGHTS = "has weights, which only its own code can use; save a SavedModel from that code"
_LATE = (
    "has the same closure and input as another, as when a loop makes them, and the file has only the loop's last value"
)


class _Place(NamedTuple):
    """Where a model has code of its author's."""

    layer: KerasLayer
    path: str
    #: The option that holds the function. None for a class of layer.
    option: str | None

    @property
    def stated(self) -> Any:
        return self.option and self.layer.entry.config.get(self.option)

    @property
    def is_activation(self) -> bool:
        return self.layer.built_in

    @property
    def has_weights(self) -> bool:
        return not self.is_activation and bool(self.layer.all_keys())

    @property
    def own_name(self) -> str | None:
        """That of the function or the class, which stands for it in every layer."""
        name = self.layer.kind if self.option is None else function_in(self.stated)
        is_code = self.layer.options.get("function_type") == "lambda"
        return name if isinstance(name, str) and name != "<lambda>" and not is_code else None

    def read(self) -> LayerFunction:
        config = self.layer.entry.config
        try:
            if self.is_activation:
                return mathematical_function(self.stated) or stored_function(self.stated, self.layer.release)
            is_code = config.get(f"{self.option}_type") == "lambda"
            return stored_function(
                self.stated, self.layer.release, config.get("module"), config.get("arguments"), is_code=is_code
            )
        except MALFORMED as error:
            raise NotTranslatedError(f"is stored in a form that tfckpt cannot follow ({str(error)[:200]})") from None


def _places(model: KerasLayer) -> Iterator[_Place]:
    for layer, scope in model.scoped():
        path = "/".join(scope)
        if layer.trace:  # a SavedModel has the very ops that it ran
            continue
        if layer.built_in:
            yield from (_Place(layer, path, option) for option in own_activations(layer))
        elif layer.kind == "Lambda":
            yield _Place(layer, path, "function")
        elif layer.kind == "Merge" and layer.options.get("mode_type") in ("lambda", "function"):
            yield _Place(layer, path, "mode")
        elif scope:
            yield _Place(layer, path, None)


def _named(places: list[_Place], name: str) -> list[_Place]:
    by_path = [place for place in places if place.path == name]
    by_layer = [place for place in places if place.layer.name == name]
    return by_path or by_layer or [place for place in places if place.own_name == name]


def check_supplied(model: KerasLayer, supplied: Mapping[str, str], file: object) -> None:
    """Each name has to mean one function, and each text has to be Python."""
    places = list(_places(model))
    for name, text in supplied.items():
        found = _named(places, name)
        if not found:
            keys = list(dict.fromkeys(_keys(places).values()))
            others = f"; --function takes {_names.quoted(keys)}" if keys else ", so leave out --function"
            raise UsageError(f"is no Lambda, custom layer or activation of your own{others}", file=file, tensor=name)
        if any(place.stated != found[0].stated for place in found):
            key_of = _keys(places)
            choices = _names.quoted(dict.fromkeys(key_of[place] for place in found))
            raise UsageError(f"stands for several functions; give --function one of {choices}", file=file, tensor=name)
        try:
            supplied_function(text, None)
        except SyntaxError as error:
            cause = f"cannot be given the function {text[:80]!r}: {error.msg}. Write it as in 'x / 255'"
            raise UsageError(cause, file=file, tensor=name) from None


def _keys(places: list[_Place]) -> dict[_Place, str]:
    """The shortest name that --function takes for each."""
    counts = Counter(place.layer.name for place in places)
    keys = {}
    for place in places:
        is_free = place.option is not None and place.own_name not in counts
        by_layer = place.layer.name if counts[place.layer.name] == 1 else place.path
        keys[place] = (is_free and place.own_name) or by_layer
    return keys


def attach_functions(model: KerasLayer, supplied: Mapping[str, str], file: object) -> None:
    """A layer that gets a function becomes a Lambda, with the record that translates it. So does an activation."""
    places = list(_places(model))
    texts = {place: text for name, text in supplied.items() for place in _named(places, name)}
    late = _bound_late(model)
    for place, key in _keys(places).items():
        if place in texts:
            _attach(place, _supplied(place, texts[place], file), key)
        elif place.has_weights:  # TensorFlow 1.14 to 2.0 train the variables that a function makes
            place.layer.unread["function"] = f"is a Lambda layer that {_HAS_WEIGHTS}"
        elif place.option is not None:
            try:
                function = place.read()
                if place.layer in late:
                    raise NotTranslatedError(f"`{function.text}` {_LATE}")
                _attach(place, function, key)
            except NotTranslatedError as error:
                subject = "is an activation that" if place.is_activation else "is a Lambda layer whose function"
                option = place.option if place.is_activation else "function"
                place.layer.unread[option] = f"{subject} {error}; {how_to_supply(key)}"
                _make_opaque(place)


def _supplied(place: _Place, text: str, file: object) -> LayerFunction:
    if place.has_weights:
        raise UsageError(_HAS_WEIGHTS, file=file, tensor=place.path)
    stored = None
    if place.option is not None:
        with suppress(NotTranslatedError):
            stored = place.read()
    return supplied_function(text, stored, place.layer.entry.config.get("arguments") if place.option else None)


def _attach(place: _Place, function: LayerFunction, key: str) -> None:
    layer = place.layer
    if place.option is not None and place.is_activation:
        name = layer.name if layer.kind == "Activation" else f"{layer.name}_{place.option}"
        entry = Entry.new("Lambda", {"name": name, "function": place.stated})
        options = Options({"dtype": layer.options.get("dtype")}, {})
        layer = KerasLayer(name, "Lambda", options, layer.release, entry, LAMBDA)
        place.layer.options[place.option] = layer
    layer.kind, layer.record, layer.function, layer.key = "Lambda", LAMBDA, function, key


def _make_opaque(place: _Place) -> None:
    if place.option is not None and place.is_activation:
        place.layer.options[place.option] = place.stated  # Keras 3 saves a `lambda` as it does a layer
    elif place.option == "mode":
        place.layer.kind = "Lambda"


def _bound_late(model: KerasLayer) -> set[KerasLayer]:
    """Before TensorFlow 2, a function was traced as its layer was made, but its closure was saved at the end."""
    late: set[KerasLayer] = set()
    if tensorflows(model.release) == {2} and not model.release.standalone:
        return late
    for wiring in filter(None, (layer.wiring for layer in model.walk())):
        seen: dict[Any, KerasLayer] = {}
        for call in wiring.calls:
            config = call.layer.entry.config
            parts = code_in(config.get("function")) if call.layer.kind == "Lambda" else None
            if parts and parts[2]:
                twin = seen.setdefault((repr([parts, config.get("arguments")]), *call.reads), call.layer)
                late |= {twin, call.layer} if twin is not call.layer else set()
    return late
