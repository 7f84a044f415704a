"""The state dict of the code that `export --to torch` writes, taken from the code writer itself."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from functools import cached_property

from tfckpt._edit.torch_layout.cells import CELL_WEIGHT
from tfckpt._edit.torch_model import generated
from tfckpt._edit.torch_weights.naming import Naming
from tfckpt._edit.torch_weights.steps import extents_of
from tfckpt._graph.graph import needed
from tfckpt._layers.recognise import Layer, find_layers
from tfckpt._model.checkpoint import Contents
from tfckpt._model.files.formats import FROZEN
from tfckpt._model.program.loading import runnable, scratch_for
from tfckpt._model.program.modes import Modes
from tfckpt._model.program.names import default_signature
from tfckpt._model.program.program import Program
from tfckpt._model.program.signature import choose_ends, cut_off, named_ends
from tfckpt._model.program.state import identity
from tfckpt._storage.tensors.data import Data
from tfckpt._translate.forward import forward
from tfckpt.errors import Error

#: Each of so many outputs or signatures is tried, which takes as long as an export.
_MOST_PARTS = 8


class ModelCode:
    """Raises what `export` would, and warns of nothing."""

    def __init__(self, contents: Contents, naming: Naming) -> None:
        self.contents, self.naming = contents, naming
        chosen = naming.inputs, naming.outputs, naming.signature
        with warnings.catch_warnings(), ExitStack() as cleanup:
            warnings.simplefilter("ignore")
            network = runnable(contents, scratch_for(contents, cleanup), naming.inference)
            modes = Modes(Program(contents, network), None, naming.inference, naming.signature)
            self._program = modes.form_for(*named_ends(modes.program, *chosen)).program
            self._ends = choose_ends(self._program, *chosen)
            source = generated(self._program, self._ends.inputs, self._ends.outputs)
        #: The further names of a tensor that several layers share, each with its first name.
        self.tied: Mapping[str, str] = source.tied
        #: All that `load_state_dict` asks for.
        self.tensors: dict[str, Data] = source.tensors | {name: source.tensors[own] for name, own in self.tied.items()}
        #: The keys that each is made from. One with none is a constant of the graph, or was made up for PyTorch.
        self.keys: dict[str, tuple[str, ...]] = {}
        for name in self.tensors:
            keys = source.keys.get(self.tied.get(name, name), ())
            self.keys[name] = tuple(key for key in keys if key in contents.data)
        if packed := [name for name, keys in self.keys.items() if not keys and CELL_WEIGHT.fullmatch(name)]:
            self.keys |= dict.fromkeys(packed, self._keys_read_otherwise())

    def _keys_read_otherwise(self) -> tuple[str, ...]:
        """Cudnn's cells come from one buffer, which the graph or its saver packs from several keys."""
        state, read = self._program.state, set[str]()
        for node in needed(self._ends.outputs.values(), cut_off(self._ends.inputs.values())):
            if node in state.stored:
                read.add(state.stored[node].key)
            elif node.op == "Const" and self.contents.format in FROZEN:
                read.add(node.name)
            else:
                read.update(key for step in state.steps.get(identity(node), ()) for key, _ in step.values.values())
        read -= {key for keys in self.keys.values() for key in keys}
        return tuple(key for key in self.contents.data if key in read and self.contents.binding(key).role == "weight")

    def is_cell(self, name: str) -> bool:
        """Whether it is a weight of a recurrent module. The writer works those out, and only rearranges the others."""
        if not CELL_WEIGHT.fullmatch(name):
            return False
        return all(extents_of(self.tensors[name], self.contents.data[key]) is None for key in self.keys[name])

    @cached_property
    def cells(self) -> list[Layer]:
        """The recurrent layers of the forward pass."""
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            graph = forward(self._program, list(self._ends.inputs.values()), list(self._ends.outputs.values()))
        return [layer for layer in find_layers(graph) if layer.cell is not None]


def code_of(contents: Contents, naming: Naming) -> ModelCode | Error | None:
    """The error if the export is refused, which is raised if the user asked for the code. None if no code is meant."""
    if naming.by_scope is False:
        return ModelCode(contents, naming)
    try:
        return ModelCode(contents, naming) if contents.source and not naming.by_scope else None
    except Error as error:
        return error


def _parts_of(contents: Contents) -> list[Naming]:
    """Each of the model's outputs and other signatures, if it has several."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        program = Program(contents)
        network, usual = program.network, default_signature(program.network)
        heads = [value.short_name for values in program.finder.heads for value in values]
        outputs = list(program.keys().outputs) if usual else heads
    parts = [Naming(outputs=[name]) for name in outputs if len(outputs) > 1]
    return [*parts, *(Naming(signature=name) for name in network.signatures if name != usual)][:_MOST_PARTS]


def other_codes(contents: Contents) -> Iterator[ModelCode]:
    """Those of the most usual exports besides the default one. Their layers may form other blocks."""
    parts = []
    with suppress(Error):
        parts = _parts_of(contents)
    for naming in (*parts, *(part._replace(inference=False) for part in (Naming(), *parts))):
        if isinstance(code := code_of(contents, naming), ModelCode):
            yield code
