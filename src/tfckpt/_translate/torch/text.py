"""The text of a block's class, and of the model's."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from tfckpt._graph.graph import Value
from tfckpt._graph.shapes import shape_text
from tfckpt._translate.primitives.translate import Translation
from tfckpt._translate.torch.attributes import Attribute
from tfckpt._translate.torch.polish import polished
from tfckpt._translate.torch.printing import WIDTH, listed, printed
from tfckpt._translate.torch.structure.arguments import output_names
from tfckpt._translate.torch.structure.classes import BlockClass
from tfckpt._translate.torch.structure.descriptions import described, want_names_for_branches, want_telling_names
from tfckpt._translate.torch.structure.freezing import freezing_lines, train_method
from tfckpt._translate.torch.structure.layout import ModelLayout
from tfckpt._translate.torch.structure.lists import with_whole_lists
from tfckpt._translate.torch.structure.logits import parted
from tfckpt._translate.torch.structure.statements import Statement
from tfckpt._translate.torch.variables import CodeVariables
from tfckpt._translate.torch.weights import Parameters

_READS_DTYPE, _READS_DEVICE = (re.compile(rf"(?<![\w.\"]){word}\b(?![=\"])") for word in ("dtype", "device"))
#: It is not saved. It tells a model without weights which float type it has been given.
_EMPTY_BUFFER = "self.register_buffer('_floats', torch.zeros(0), persistent=False)"


def _method(name: str, arguments: Sequence[str], body: Iterable[str], about: Sequence[str] = ()) -> str:
    head = [f"    def {name}({listed(['self', *arguments])}):"]
    if len(head[0]) > WIDTH:
        head = [f"    def {name}(", f"        {listed(['self', *arguments])}", "    ):"]
    if max(map(len, head)) > WIDTH:
        head[1:2] = [f"        {argument}," for argument in ("self", *arguments)]
    docstring = [f'"""{about[0]}"""'] if len(about) == 1 else ['"""', *about, '"""'] if about else []
    return "\n".join([*head, *(f"        {line}" for line in docstring), *body])


def _plain(lines: Iterable[str]) -> list[str]:
    return list(printed(ast.parse("\n".join(lines)).body, 2))


def _class(name: str, methods: Iterable[str]) -> str:
    return f"class {name}(nn.Module):\n" + "\n\n".join(methods)


def _rows(names: Iterable[str], values: Iterable[Value]) -> list[str]:
    return [f"    {name}: {x.type_name or ''} {shape_text(x.shape)}" for name, x in zip(names, values, strict=True)]


class ClassPrinter:
    def __init__(self, variables: CodeVariables, weights: Parameters, reserved: Collection[str]) -> None:
        self.variables, self.weights, self.reserved = variables, weights, reserved
        #: For each attribute that has a tensor which `.half()` changes, what to add to its expression to get that.
        self._floats = {
            attribute: f".{part}".rstrip(".")
            for (attribute, part), weight in reversed(weights.stored.items())
            if weight.data.dtype.name == "float32"
        }
        self._needs_buffer = False

    def _float_tensor(self, parts: Mapping[str, Attribute]) -> str | None:
        for text, attribute in parts.items():
            if attribute in self._floats:
                return text + self._floats[attribute]
            inner = {f"{text}[{n}]" if attribute.is_list else f"{text}.{n}": x for n, x in attribute.inner.items()}
            if found := self._float_tensor(inner):
                return found
        return None

    def _is_tensor(self, variable: str) -> bool:
        value = self.variables.values.get(variable)
        return value is not None and value.kind != "opaque"

    def _body(
        self,
        lines: Iterable[str],
        arguments: Mapping[str, str],
        descriptions: Mapping[str, str],
        parts: Mapping[str, Attribute],
        floats: Callable[[], str | None],
        is_short: bool,
    ) -> list[str]:
        """`floats` gives a tensor of the model's float type."""
        heavy = {text for text, attribute in parts.items() if not attribute.is_light}
        body = list(
            printed(polished(lines, arguments, self.variables, descriptions, heavy, self.reserved, is_short), 2)
        )
        text, first = "\n".join(body), []
        if _READS_DTYPE.search(text):
            first.append(f"dtype = {tensor}.dtype" if (tensor := floats()) else "dtype = torch.float32")
        if _READS_DEVICE.search(text):
            given = (name for variable, name in arguments.items() if self._is_tensor(variable))
            first.append(f"device = {tensor}.device" if (tensor := next(given, None) or floats()) else "device = None")
        return [*(_plain(first) if first else ()), *body]

    def block(self, block: BlockClass, names: Sequence[str]) -> str:
        arguments, statements = dict(zip(block.arguments, names, strict=True)), block.statements
        want_telling_names(statements, self.variables)
        want_names_for_branches(statements, self.variables)
        descriptions = described(statements, self.variables, arguments, lambda each: block.members[each].name, False)
        parts = {f"self.{member.name}": member.first for member in block.members.values()}
        always = {text: each for text, each in parts.items() if len(block.members[each].attributes) == len(block.uses)}
        body = self._body(
            block.forward_lines(), arguments, descriptions, parts, lambda: self._float_tensor(always), is_short=True
        )
        settings = [each.name for each in block.settings.required]
        settings += [f"{name}={_plain([text])[0].strip()}" for name, text in block.settings.defaults.items()]
        return _class(
            block.name, [_method("__init__", settings, _plain(block.init_lines())), _method("forward", names, body)]
        )

    def _model_body(
        self,
        statements: Sequence[Statement],
        arguments: Mapping[str, str],
        layout: ModelLayout,
        first: Sequence[str] = (),
    ) -> list[str]:
        def floats() -> str:
            given = (
                name for variable, name in arguments.items() if self.variables.values[variable].type_name == "float32"
            )
            found = self._float_tensor(layout.parts) or next(given, None)
            self._needs_buffer |= found is None
            return found or "self._floats"

        statements = with_whole_lists(statements, self.variables)
        want_telling_names(statements, self.variables)
        descriptions = described(statements, self.variables, arguments, layout.name_of, True)
        lines = [*first, *(statement.code(layout.expressions.__getitem__) for statement in statements)]
        parts = {text: attribute for attribute, text in layout.expressions.items()}
        return self._body(lines, arguments, descriptions, parts, floats, is_short=False)

    def _forward_methods(
        self, model: Translation, layout: ModelLayout, body: Sequence[Statement], arguments: Mapping[str, str]
    ) -> list[str]:
        names, graph = list(arguments.values()), model.graph
        about = ["Takes", *_rows(names, graph.arguments), "and returns"] if names else ["Returns"]
        outputs = output_names(model.outputs, graph.results)
        about += _rows(outputs, graph.results)
        if (split := parted(body, self.variables)) is None:
            return [_method("forward", names, self._model_body(body, arguments, layout), about)]
        first = self._model_body(split.first, arguments, layout)
        if each := split.for_each:
            rest = _plain([f"logits = self.forward_logits({listed(names)})", f"return tuple({each} for x in logits)"])
        else:
            self.variables.wanted.update(zip(body[-1].reads, outputs, strict=False))
            self.variables.wanted.update(dict.fromkeys(split.logits, "logits"))
            call = f"{listed(split.results)} = self.forward_logits({listed(arguments)})"
            rest = self._model_body(split.rest, arguments, layout, [call])
        purpose = "Stops before the last softmax or sigmoid, as `cross_entropy` needs."
        return [_method("forward", names, rest, about), _method("forward_logits", names, first, [purpose])]

    def model(
        self, model: Translation, layout: ModelLayout, body: Sequence[Statement], arguments: Mapping[str, str]
    ) -> str:
        methods = self._forward_methods(model, layout, body, arguments)

        def text_of(attribute: Attribute, part: str) -> str:
            return f"{layout.expressions[attribute]}.{part}".rstrip(".")

        ties = [f"{text_of(*part)} = {text_of(*home)}" for part, home in self.weights.ties.items()]
        init = ["super().__init__()", *layout.lines(), *ties, *freezing_lines(layout.parts)]
        init += [_EMPTY_BUFFER] if self._needs_buffer else []
        if train := train_method(layout.parts):
            init.append("self.train()")
            methods.append(_method("train", ["mode=True"], _plain(train[1]), [train[0]]))
        return _class("Model", [_method("__init__", [], _plain(init)), *methods])
