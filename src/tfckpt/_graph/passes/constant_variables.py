"""Turning variables into constants, and the ops around them into ones that take values.

A variable reaches its readers as a reference or a handle, perhaps through the Switch of a cond, the Enter of a loop or
the argument of a body. Those carry the value instead. Updates on the side, such as batch norm's moving averages, are
dropped. An update that the results could notice is refused.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property

from tfckpt._graph.attributes import ShapeAttr
from tfckpt._graph.graph import ARGUMENT, Graph, Node, Value, descendants
from tfckpt._graph.ops import Trait, has
from tfckpt._graph.ops.build import Builder
from tfckpt._graph.passes.bodies import LOOP_OPS, is_well_formed, passed_by, retyped
from tfckpt._graph.passes.frames import Branch, Places, plain_op
from tfckpt._graph.rewrite import Rewriter, with_bodies
from tfckpt._graph.walks import reach
from tfckpt._lazy import np
from tfckpt._storage.tensors.data import Data, InMemory
from tfckpt._storage.tensors.dtypes import BY_NAME
from tfckpt.errors import UnsupportedError

_CARRIERS = ("Identity", "Switch", "Enter", "Exit", "Merge", "NextIteration")
#: What an update of a reference variable gives, for whatever waits for it.
_RESULT_OF = {"Assign": "Identity", "AssignAdd": "Add", "AssignSub": "Sub"}
_SIMPLE_UPDATES = (*_RESULT_OF, "AssignVariableOp", "AssignAddVariableOp", "AssignSubVariableOp")


class _Converter:
    """Converts one graph. `carried` says which variable each value is the handle or the reference of."""

    def __init__(
        self,
        graph: Graph,
        data: Mapping[Node, Data | Value],
        carried: dict[Value, Node],
        updated: set[Node],
        within: str = "",
    ) -> None:
        """`within` is the kind of body that the graph is: "branch", "loop", or "" for the top level."""
        self.graph, self.data, self.carried, self.updated, self.within = graph, data, carried, updated, within
        self.rewriter = Rewriter(graph)

    def run(self) -> Graph:
        updates = []
        for node in self.graph.order:
            variable = next((self.carried[value] for value in node.inputs if value in self.carried), None)
            if node in self.data:
                self._fill(node, self.data[node])
                self.carried[node.outputs[0]] = node
            elif variable is None:
                self._copy(node)
            elif has(node, Trait.CHANGES_VARIABLE) and node.inputs[0] in self.carried:
                updates.append(node)
                self._drop(node)
            elif is_well_formed(node):
                self._control_flow(node)
            elif not self._carry(node, variable):
                self._read(node, variable)
            for value in node.outputs:
                if value in self.carried:
                    twin, data = self.rewriter[value], self.data[self.carried[value]]
                    twin.dtype, twin.shape, twin.stated = data.dtype, data.shape, data.shape
        for update in updates:
            self._require_unnoticed(update)
            self.updated.add(self.carried[update.inputs[0]])
        return self.rewriter.finish()

    def _fill(self, variable: Node, data: Data | Value) -> None:
        if isinstance(data, Data):
            self.rewriter.copy(variable, op="Const", attrs={"dtype": data.dtype, "value": data})
            return
        inner = Rewriter(data.node.graph, into=self.rewriter.new)
        for node in data.node.graph.order:
            inner.copy(node)
        self.rewriter.alias(variable, inner[data])

    def _copy(self, node: Node) -> None:
        """A Ref op that carries no variable hands on the result of an update, which is now a plain value."""
        source = node.inputs[0].node if node.inputs else None
        is_plain = source is not None and self.rewriter.waits.get(source, [source])[0].op != source.op
        self.rewriter.copy(node, op=plain_op(node) if is_plain and plain_op(node) in _CARRIERS else None)

    def _carry(self, node: Node, variable: Node) -> bool:
        dtype, is_handle = self.data[variable].dtype, variable.op == "VarHandleOp"
        if node.op == "IdentityN" and is_handle:
            pairs = list(zip(node.inputs, node.outputs, strict=False))
            self.carried.update({output: self.carried[value] for value, output in pairs if value in self.carried})
            self.rewriter.copy(node, attrs={"T": tuple(value.dtype for value in self.rewriter.inputs(node))})
            return True
        op = plain_op(node)
        if op not in _CARRIERS or not (is_handle or op != node.op):
            return False
        if op != "Merge" and node.inputs[0] not in self.carried:
            return False
        self.carried.update(dict.fromkeys(node.outputs[: 1 + (op == "Switch")], variable))
        self.rewriter.copy(node, op=op, attrs={**node.attrs, "T": dtype})
        return True

    def _control_flow(self, node: Node) -> None:
        within = "loop" if node.op in LOOP_OPS else "branch"

        def converted(attribute: str, body: Graph) -> Graph:
            pairs = zip(body.arguments, passed_by(node), strict=True)
            carried = {argument: self.carried[value] for argument, value in pairs if value in self.carried}
            new = _Converter(body, self.data, carried, self.updated, within).run()
            for result, output in zip(body.results, node.outputs, strict=False) if attribute != "cond" else ():
                if result in carried:
                    self.carried[output] = carried[result]
            return new

        attrs = with_bodies(node, converted)
        held = [self.data[self.carried[value]] if value in self.carried else None for value in node.outputs]
        types = [(data or value).dtype for data, value in zip(held, node.outputs, strict=True)]
        attrs = retyped(node, attrs, self.rewriter.inputs(node), types)
        if len(shapes := attrs.get("output_shapes", ())) == len(held):
            pairs = zip(held, shapes, strict=True)
            attrs["output_shapes"] = tuple(ShapeAttr(data.shape) if data else shape for data, shape in pairs)
        self.rewriter.copy(node, attrs=attrs)

    def _read(self, node: Node, variable: Node) -> None:
        rewriter, dtype, attrs = self.rewriter, self.data[variable].dtype, node.attrs
        source = rewriter[node.inputs[0]].node if node.inputs[0] in rewriter.values else node
        if node.op in ("IsVariableInitialized", "VarIsInitializedOp"):
            true = {"dtype": BY_NAME["bool"], "value": InMemory(np.array(True))}
            rewriter.copy(node, op="Const", inputs=(), attrs=true).after = [source]
        elif node.op == "ReadVariableOp":
            rewriter.copy(node, op="Identity", attrs={"T": dtype})
        elif node.op == "VariableShape":
            rewriter.copy(node, op="Shape", attrs={"T": dtype, "out_type": attrs["out_type"]})
        elif node.op == "ResourceGatherNd":
            rewriter.copy(node, op="GatherNd", attrs={"Tparams": dtype, "Tindices": attrs.get("Tindices")})
        elif node.op == "ResourceGather":
            self._gather(node)
        elif node.op == "DisableCopyOnRead":
            rewriter.copy(node, op="NoOp", inputs=(), attrs={}).after = [source]
        elif variable.op == "VarHandleOp":
            cause = f"({node.op}) takes the variable {variable.name!r} by its handle, so it cannot be frozen"
            raise UnsupportedError(f"{cause}; use `tfckpt run`", file=self.graph.file, tensor=node.name)
        else:
            rewriter.copy(node)

    def _gather(self, node: Node) -> None:
        inputs, batch_dims = self.rewriter.inputs(node), node.attrs["batch_dims"]
        axis = Builder(self.rewriter.new, node.name).constant(batch_dims, name="axis")
        if self._places.of_node[node]:  # an ordering edge keeps the constant inside the loop or the branch
            axis.node.after = [inputs[-1].node]
        attrs = {"Tparams": inputs[0].dtype, "Tindices": inputs[-1].dtype, "Taxis": axis.dtype}
        self.rewriter.copy(node, op="GatherV2", inputs=[*inputs, axis], attrs={**attrs, "batch_dims": batch_dims})

    def _drop(self, update: Node) -> None:
        """Others wait for the node, so it stays, and computes the new value without storing it."""
        inputs = self.rewriter.inputs(update)
        if update.op in _RESULT_OF:
            kept = inputs[1:] if update.op == "Assign" else inputs
            self.rewriter.copy(update, op=_RESULT_OF[update.op], inputs=kept, attrs={"T": inputs[0].dtype})
        else:
            twin = self.rewriter.copy(update, op="NoOp", inputs=(), attrs={})
            twin.after = [*twin.after, *(value.node for value in inputs if value.node.op != ARGUMENT)]

    @cached_property
    def _places(self) -> Places:
        return Places(self.graph)

    @cached_property
    def _used(self) -> set[Node]:
        """The nodes whose values go into the results."""
        return reach((value.node for value in self.graph.results), lambda node: [v.node for v in node.inputs])

    def _is_read_after(self, update: Node, variable: Node) -> bool:
        handles = (value for value, carried in self.carried.items() if carried is variable)
        readers = {use.node for value in handles for use in value.uses if not has(use.node, Trait.CHANGES_VARIABLE)}
        readers |= {user for node in readers if node.op == "Identity" for user in node.users}
        return not (descendants([update]) & readers).isdisjoint(self._used)

    def _require_unnoticed(self, update: Node) -> None:
        variable, place = self.carried[update.inputs[0]], self._places.of_node[update]
        if any(isinstance(step, Branch) for step in place or ()) or self.within == "branch":
            noticed = False  # it is the training half of a layer
        else:
            noticed = self.within == "loop" or self._is_read_after(update, variable)
        if noticed or update.op not in _SIMPLE_UPDATES or update in self._used:
            raise UnsupportedError(
                f"({update.op}) changes the variable {variable.name!r}, which a frozen or exported model cannot do; "
                "choose outputs that only read variables, or use `tfckpt run`",
                file=self.graph.file,
                tensor=update.name,
            )


def constant_variables(graph: Graph, data: Mapping[Node, Data | Value]) -> tuple[Graph, set[Node]]:
    """The graph with these values in place of its variables, and the variables whose updates were dropped.

    In place of `Data`, a variable may be given the result of a graph with no arguments.
    """
    updated: set[Node] = set()
    return _Converter(graph, data, {}, updated).run(), updated
