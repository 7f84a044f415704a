"""Turning variables into constants, and the ops around them into ones that take values.

A variable reaches its readers as a reference or a handle, perhaps through the Switch of a cond or the
Enter of a loop. Those carry the value instead. Updates on the side, such as batch norm's moving averages,
are dropped; an update that the outputs could notice is refused.
"""

from __future__ import annotations

import warnings

from tfckpt import _names
from tfckpt._graph.anatomy import UPDATE_OP
from tfckpt._graph.graph import CONTROL, Port, attr
from tfckpt._graph.prune import constant, new_node, unused_name
from tfckpt._graph.walks import reach
from tfckpt._lazy import np
from tfckpt._proto import Message
from tfckpt._run.program import Program
from tfckpt._tensors.constants import from_array
from tfckpt.errors import UnsupportedError

_CARRIERS = ("Identity", "Switch", "Enter", "Exit", "Merge", "NextIteration")
_RESULT_OF = {"Assign": "Identity", "AssignAdd": "Add", "AssignSub": "Sub"}
_SIMPLE_UPDATES = (*_RESULT_OF, "AssignVariableOp", "AssignAddVariableOp", "AssignSubVariableOp")


def _become(node: Message, op: str, keep: tuple[str, ...] = (), **types: int) -> None:
    node.op = op
    for key in [key for key in node.attr if key not in keep]:
        del node.attr[key]
    for key, enum in types.items():
        node.attr[key].type = enum


def _after(tensor: Port) -> str:
    """A control edge, which keeps a new constant inside the loop or branch of the tensor."""
    return f"^{tensor.node}"


class ConstantState:
    """Edits `nodes`, which are copies of the part of the graph to freeze."""

    def __init__(self, program: Program, nodes: dict[str, Message], cuts: list[Port]) -> None:
        self.program, self.flow, self.nodes, self.cuts = program, program.flow, nodes, cuts
        self.original = set(nodes)

    def apply(self, variables: list[str], targets: list[Port]) -> None:
        used = reach((t.node for t in targets if t.node in self.nodes), self._sources)
        changed = [variable for variable in variables if self._convert(variable, used)]
        if changed:
            cause = f"dropped the updates of {_names.quoted(changed, 3)}: in the frozen graph they keep their values"
            warnings.warn(cause, stacklevel=4)
        for name in self.original:  # what is left of these hands on the result of an update
            if self.nodes[name].op.removeprefix("Ref") in _CARRIERS:
                self.nodes[name].op = self.nodes[name].op.removeprefix("Ref")

    def _sources(self, name: str) -> list[str]:
        return [source.node for source in self.flow.inputs[name] if source not in self.cuts]

    def _users(self, name: str) -> list[str]:
        return [user for user in self.flow.consumers[name] if user in self.original and name in self._sources(user)]

    def _carriers(self, name: str, handle: bool) -> list[str]:
        ops = _CARRIERS if handle else tuple(f"Ref{op}" for op in _CARRIERS)
        return [user for user in self._users(name) if self.flow.ops[user] in ops and self._carries(user, name)]

    def _carries(self, user: str, name: str) -> bool:
        return self.flow.ops[user].endswith("Merge") or self.flow.sources(user)[0] == name

    def _convert(self, variable: str, used: set[str]) -> bool:
        """Returns whether the graph updated the variable."""
        handle, data = self.flow.ops[variable] == "VarHandleOp", self.program.state.data(variable)
        carriers = reach([variable], lambda name: self._carriers(name, handle))
        users = sorted({user for name in carriers for user in self._users(name)} - carriers)
        updates = [u for u in users if UPDATE_OP.fullmatch(self.flow.ops[u]) and self.flow.sources(u)[0] in carriers]
        readers = [user for user in users if user not in updates]
        for update in updates:
            self._require_unnoticed(update, variable, readers, used)
            self._drop(self.nodes[update])
        for name in carriers - {variable}:
            self.nodes[name].attr["T"].type = data.dtype.enum
        for name in readers:
            self._read_value(self.nodes[name], variable, data.dtype.enum, handle)
        self.nodes[variable] = constant(variable, from_array(data.load(), data.dtype))
        return bool(updates)

    def _require_unnoticed(self, update: str, variable: str, readers: list[str], used: set[str]) -> None:
        later = set()
        if not self.flow.depth[update]:  # in a branch, it is the training half of a layer
            snapshots = (user for name in readers if self.flow.ops[name] == "Identity" for user in self._users(name))
            later = self.program.graph.descendants([update]) & {*readers, *snapshots} & used
        if self.flow.ops[update] not in _SIMPLE_UPDATES or update in used or later:
            raise UnsupportedError(
                f"({self.flow.ops[update]}) changes the variable {variable!r}, which a frozen graph cannot do; "
                "choose outputs that only read variables, or use `tfckpt run`",
                file=self.program.graph.file,
                tensor=update,
            )

    def _drop(self, node: Message) -> None:
        """Others wait for the node, so it stays, and computes the new value without storing it."""
        if node.op in _RESULT_OF:
            del node.input[: node.op == "Assign"]
            _become(node, _RESULT_OF[node.op], ("T",))
        else:
            edges = self.flow.edges[node.name]
            node.input[:] = list(dict.fromkeys(str(Port(source.node, CONTROL)) for source in edges))
            _become(node, "NoOp")

    def _read_value(self, node: Message, variable: str, enum: int, handle: bool) -> None:
        sources = self.flow.inputs[node.name]
        if node.op in ("IsVariableInitialized", "VarIsInitializedOp"):
            node.CopyFrom(constant(node.name, from_array(np.array(True)), [_after(sources[0])]))
        elif node.op == "ReadVariableOp":
            _become(node, "Identity", T=enum)
        elif node.op == "VariableShape":
            _become(node, "Shape", ("out_type",), T=enum)
        elif node.op == "ResourceGatherNd":
            _become(node, "GatherNd", ("Tindices",), Tparams=enum)
        elif node.op == "ResourceGather":
            axis, batch_dims = unused_name(f"{node.name}/axis", self.nodes), attr(node, "batch_dims").i
            after = [_after(sources[1])] if self.flow.depth[node.name] else []
            self.nodes[axis] = constant(axis, from_array(np.array(batch_dims, "int32")), after)
            node.input.insert(2, axis)
            _become(node, "GatherV2", ("Tindices", *["batch_dims"] * bool(batch_dims)), Tparams=enum, Taxis=3)
        elif node.op == "DisableCopyOnRead":
            node.CopyFrom(new_node(node.name, "NoOp", [_after(sources[0])]))
        elif handle:
            raise UnsupportedError(
                f"({node.op}) takes the variable {variable!r} by its handle, as TF2's functions and control flow do, "
                "and tfckpt cannot freeze that; use `tfckpt run`",
                file=self.program.graph.file,
                tensor=node.name,
            )
