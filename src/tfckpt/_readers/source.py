"""What every kind of model gives the rest of tfckpt, besides its tensors."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping

from tfckpt._graph.network import Network
from tfckpt._readers.teachable_machine import labels_beside
from tfckpt._readers.usage import ClassNames, Preparation
from tfckpt._storage.io.files import File
from tfckpt._storage.io.model_folder import ModelFolder
from tfckpt._storage.tensors.data import Data
from tfckpt.errors import UsageError


class ModelSource(ABC):
    """Where a model's graph comes from. A source pickles, and costs nothing until its graph is asked for."""

    #: The file that describes the graph.
    file: File
    #: Whether an edit can be written back to it. If not, an edit gives the tensors alone.
    follows_edits = False
    #: Whether its converter turns a batch norm into plain arithmetic, which then looks like any other.
    folds_batch_norms = False
    #: Whether its kernels have their output channels first, where TensorFlow's have them last.
    has_own_layout = False

    @abstractmethod
    def network_for(self, data: Mapping[str, Data]) -> Network | None:
        """The graph whose variables are these tensors. None if it does not describe them any more."""

    def with_functions(self, functions: Mapping[str, str]) -> ModelSource:
        """The same model, in which each of these layers computes an expression that the user gave."""
        raise UsageError(
            "has the ops of all its layers, so leave out --function; that is for Keras files", file=self.file
        )

    def folder(self, origin: File | None) -> ModelFolder | None:
        """Where the files that the graph names may lie. With None, the graph reads no files."""
        return None

    def weight_names(self, data: Mapping[str, Data]) -> Mapping[str, str]:
        """For each key that does not spell out its layer, a name such as `encoder/lstm/kernel`."""
        return {}

    def preparation(self, signature: str, position: int) -> Preparation | None:
        """How pictures are prepared for one of a signature's inputs, if the model's files say so."""
        return None

    def class_names(self, signature: str, position: int) -> ClassNames | None:
        """The names that the model's files give to the classes of one of a signature's outputs."""
        return labels_beside(self.file)
