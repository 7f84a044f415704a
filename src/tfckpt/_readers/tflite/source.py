"""A TFLite file as tensors and a source."""

from __future__ import annotations

from collections.abc import Mapping

from tfckpt._graph.network import Network
from tfckpt._readers.source import ModelSource
from tfckpt._readers.tflite.constants import values_of
from tfckpt._readers.tflite.schema import LiteModel, read_model
from tfckpt._readers.tflite.weights import LiteWeights
from tfckpt._readers.usage import ClassNames, Preparation
from tfckpt._storage.formats.interface import Opened
from tfckpt._storage.io.files import File
from tfckpt._storage.tensors.data import Data
from tfckpt._storage.tensors.stored import Shard


class LiteSource(ModelSource):
    folds_batch_norms = has_own_layout = True

    def __init__(self, file: File, model: LiteModel) -> None:
        self.file, self.model, self.weights = file, model, LiteWeights(model)

    def network_for(self, data: Mapping[str, Data]) -> Network | None:
        from tfckpt._readers.tflite.network import LiteNetwork

        is_whole = all(key in data for key in self.weights.tensors)
        return LiteNetwork(self.file, self.model, self.weights, data) if is_whole else None

    def weight_names(self, data: Mapping[str, Data]) -> Mapping[str, str]:
        return {key: binding.variable for key, binding in self.weights.bindings.items() if binding.variable}

    def preparation(self, signature: str, position: int) -> Preparation | None:
        from tfckpt._readers.tflite.metadata import LiteMetadata

        return LiteMetadata(self.file, self.model, signature).preparation(position)

    def class_names(self, signature: str, position: int) -> ClassNames | None:
        from tfckpt._readers.tflite.metadata import LiteMetadata

        return LiteMetadata(self.file, self.model, signature).class_names(position)


def read_tflite(file: File) -> Opened:
    source, shard = LiteSource(file, read_model(file)), Shard(file, expected=file.size())
    data = {key: values_of(key, tensor, shard) for key, tensor in source.weights.tensors.items()}
    return Opened(data, file, (file,), source, source.weights.bindings)
