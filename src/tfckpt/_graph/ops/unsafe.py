"""The ops that can do more than compute. `_analysis/safety.py` decides from this whether a node may run.

Every op that TensorFlow registers is either here, or described in a family, or listed in tests/run/harmless_ops.txt.
A test fails for one that is none of these.
"""

from __future__ import annotations

from typing import NamedTuple

WRITES = "writes files"


class Risk(NamedTuple):
    #: Completes "..., which" for an op that is never run without consent.
    always: str | None = None
    #: The inputs and the attributes that hold a path to read. TensorFlow would open a URL there too.
    read_inputs: tuple[int, ...] = ()
    read_attributes: tuple[str, ...] = ()
    #: Whether that path may have wildcards, or is the start of the files' names.
    reads_pattern: bool = False
    #: The inputs and the attributes that say where to write. The op is harmless while they are empty.
    write_inputs: tuple[int, ...] = ()
    write_attributes: tuple[str, ...] = ()
    #: A pattern for the values of those attributes that mean no file.
    no_file: str = ""


RISKS: dict[str, Risk] = {}
#: Add-on libraries whose ops all talk to a service.
_NETWORK_PREFIXES = ("IO>", "Kafka", "Kinesis", "Ignite", "Bigtable", "Gcs", "Horovod")
_NETWORK = Risk("uses the network")


def _mark(ops: str, risk: Risk) -> None:
    RISKS.update(dict.fromkeys(ops.split(), risk))


_mark(
    "WriteFile Save SaveV2 SaveSlices MergeV2Checkpoints CreateSummaryDbWriter CreateSummaryFileWriter WriteSummary "
    "WriteAudioSummary WriteGraphSummary WriteHistogramSummary WriteImageSummary WriteRawProtoSummary "
    "WriteScalarSummary ImportEvent DatasetToTFRecord ExperimentalDatasetToTFRecord SaveDataset SaveDatasetV2 "
    "SnapshotDataset SnapshotDatasetV2 DistributedSave DumpTensor SqlDataset ExperimentalSqlDataset LMDBDataset "
    "ExperimentalLMDBDataset LMDBReader CalibrationStatisticsSaver StoreMinibatchStatisticsInFdo",
    Risk(WRITES),
)
_mark(
    "Rpc TryRpc RpcCall RpcCheckStatus RpcClient RpcGetValue RpcServer RpcServerRegister RpcServerStart RemoteCall "
    "RemoteFusedGraphExecute DataServiceDataset DataServiceDatasetV2 DataServiceDatasetV3 DataServiceDatasetV4 "
    "RegisterDataset RegisterDatasetV2 Send Recv _Send _Recv _HostSend _HostRecv WorkerHeartbeat "
    "FileSystemSetConfiguration BigQueryReader GenerateBigQueryReaderPartitions DatasetToBigtable "
    "CollectiveAllToAllV2 CollectiveAllToAllV3 CollectiveAssignGroupV2 CollectiveBcastRecv CollectiveBcastRecvV2 "
    "CollectiveBcastSend CollectiveBcastSendV2 CollectiveGather CollectiveGatherV2 CollectiveInitializeCommunicator "
    "CollectivePermute CollectiveReduce CollectiveReduceScatterV2 CollectiveReduceV2 CollectiveReduceV3 "
    "DTensorAllGather DTensorAllReduce DTensorAllScatter DTensorAllToAll DTensorReduceScatter",
    _NETWORK,
)
_mark("PyFunc PyFuncStateless EagerPyFunc GeneratorDataset", Risk("calls Python"))
_mark(
    "DatasetFromGraph DeserializeIterator XlaCustomCall XlaCustomCallV2 MlirPassthroughOp _TPUCompileMlir "
    "_XlaHostComputeMlir _XlaCompileMlirPlaceholderProgramKey",
    Risk("runs a program that cannot be inspected"),
)
_mark("Abort", Risk("ends the process"))
# A reader's state holds the name of the file that it is to go on with.
_mark("ReaderRestoreState ReaderRestoreStateV2", Risk("hands a reader a path that cannot be checked"))
_mark(
    "LoadDataset SnapshotChunkDataset ListSnapshotChunksDataset SnapshotDatasetReader",
    Risk("reads files whose paths cannot be checked"),
)

_mark(
    "ReadFile TextLineDataset TFRecordDataset TFRecordDatasetV2 FixedLengthRecordDataset FixedLengthRecordDatasetV2 "
    "CSVDataset CSVDatasetV2 ExperimentalCSVDataset",
    Risk(read_inputs=(0,)),
)
_mark(
    "MatchingFiles MatchingFilesDataset ExperimentalMatchingFilesDataset Restore RestoreV2 RestoreSlice "
    "DTensorRestoreV2 LoadAndRemapMatrix",
    Risk(read_inputs=(0,), reads_pattern=True),
)
_mark("GenerateVocabRemapping", Risk(read_inputs=(0, 1)))
_mark("InitializeTableFromTextFile InitializeTableFromTextFileV2", Risk(read_inputs=(1,)))
_mark("ReaderRead ReaderReadV2 ReaderReadUpTo ReaderReadUpToV2", Risk(read_inputs=(1,)))
_mark("FixedUnigramCandidateSampler", Risk(read_attributes=("vocab_file",)))
_mark("RecordInput", Risk(read_attributes=("file_pattern",), reads_pattern=True))
_mark("Skipgram SkipgramWord2vec", Risk(read_attributes=("filename",)))
_mark("ImmutableConst", Risk(read_attributes=("memory_region_name",)))
_mark("DecodeProtoV2 EncodeProto", Risk(read_attributes=("descriptor_source",), no_file=r"local://|bytes://.*"))

_mark("CacheDataset CacheDatasetV2", Risk(write_inputs=(1,)))
_mark("PrintV2", Risk(write_attributes=("output_stream",), no_file=r"stdout|stderr|log\(\w+\)"))
_mark(
    "DebugIdentity DebugIdentityV2 DebugIdentityV3 DebugNanCount DebugNumericSummary",
    Risk(write_attributes=("debug_urls",)),
)


def risk_of(op: str) -> Risk | None:
    return RISKS.get(op) or (_NETWORK if op.startswith(_NETWORK_PREFIXES) else None)
