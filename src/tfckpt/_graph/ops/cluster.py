"""The ops with which a graph trains on a TPU or with Horovod. TensorFlow on one ordinary machine cannot run them."""

from __future__ import annotations

import re

_CLUSTER_OP = re.compile(
    r"TPU|Tpu|^(Horovod|Infeed|Outfeed|CrossReplicaSum$|AllToAll$|CollectivePermute$|XlaSharding$|WorkerHeartbeat$)"
)
#: With one worker, these give their first input.
COLLECTIVES = ("CrossReplicaSum", "HorovodAllreduce", "HorovodAllgather", "HorovodBroadcast")
#: With one worker, these give a number.
COUNTS = {"HorovodSize": 1, "HorovodLocalSize": 1, "HorovodRank": 0, "HorovodLocalRank": 0}


def is_for_cluster(op: str) -> bool:
    return bool(_CLUSTER_OP.search(op))
