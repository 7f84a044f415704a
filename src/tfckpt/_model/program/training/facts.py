"""What a model does in training that its forward pass does not show."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tfckpt._graph.graph import Graph, Node, Use, Value
from tfckpt._graph.passes.bodies import rewrite_throughout
from tfckpt._graph.passes.dropout import AXES, RATE
from tfckpt._graph.rewrite import Rewriter


class Omission(NamedTuple):
    """Something that acts only in training, and that no exported model has."""

    what: str
    #: The name of a node or the key of a weight. It matters only to an export that holds this, if there is one.
    place: str | None = None


class NewDropout(NamedTuple):
    name: str
    marks: Mapping[str, Any]


@dataclass
class TrainingFacts:
    """Weights go by their keys, or in a frozen graph by the names of their nodes."""

    #: The moving statistics that training is known to update.
    updated: set[str] = field(default_factory=set)
    #: For a moving statistic, the share of it that an update keeps.
    momentum: dict[str, float] = field(default_factory=dict)
    #: The weights that are known to be no part of a batch norm that takes each batch's statistics.
    still: set[str] = field(default_factory=set)
    #: For the kernel of a recurrent layer, the marks of its input's dropout. The steps are the first axis.
    input_dropout: dict[str, Mapping[str, Any]] = field(default_factory=dict)
    omissions: list[Omission] = field(default_factory=list)
    #: Identities that stand for another dropout than they say, or for none.
    marks: dict[Node, Mapping[str, Any]] = field(default_factory=dict)
    #: The dropouts that have left no Identity, by where their results are used.
    dropouts: dict[Use, tuple[NewDropout, ...]] = field(default_factory=dict)

    def marked(self, graph: Graph) -> Graph:
        """The graph with an Identity for each dropout that training has, and for no other."""
        made: dict[tuple[str, Value], Value] = {}
        users = {use.node for use in self.dropouts}

        def dropped(rewriter: Rewriter, use: Use) -> Value:
            value = rewriter[use.node.inputs[use.slot]]
            for name, marks in self.dropouts.get(use, ()):
                if (name, value) not in made:
                    new, attrs = rewriter.new, {"T": value.dtype, **marks}
                    node = new.add(new.fresh_name(name), "Identity", [value], attrs, [(value.dtype, value.stated)])
                    made[name, value] = node.outputs[0]
                value = made[name, value]
            return value

        def visit(rewriter: Rewriter, node: Node) -> bool:
            if node not in users and node not in self.marks:
                return False
            inputs = [dropped(rewriter, Use(node, slot)) for slot in range(len(node.inputs))]
            attrs = node.attrs
            if node in self.marks:
                attrs = {**{name: attrs[name] for name in attrs if name not in (RATE, AXES)}, **self.marks[node]}
            rewriter.copy(node, inputs=inputs, attrs=attrs)
            return True

        return rewrite_throughout(graph, visit) if users or self.marks else graph
