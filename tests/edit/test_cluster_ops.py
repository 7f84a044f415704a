"""`strip` makes a graph that trained on a TPU or with Horovod restore on an ordinary machine."""

import pytest

import tfckpt
from support import OracleError, assert_agrees


@pytest.mark.parametrize(
    ("kind", "fetch", "feed", "note"),
    [
        ("sharded", "net/logits:0", "input0:0", "placeholder for one core's share"),
        ("infeed", "net/w/Read/ReadVariableOp:0", None, None),
        ("horovod", "mean_logits:0", "x:0", "combined the values of all workers"),
        ("horovod mean", "mean_logits:0", "x:0", "combined the values of all workers"),
        ("tpu mean", "mean_logits:0", "x:0", "combined the values of all workers"),
    ],
)
def test_the_stripped_graph_restores(tf, tmp_path, kind, fetch, feed, note):
    expected = tf("clusters.write", tmp_path / "old", kind)
    with pytest.raises(OracleError, match=r"TPU|Horovod|Infeed|CrossReplicaSum"):
        tf("clusters.restored", tmp_path / "old", fetch, feed)
    stripped = tfckpt.strip(tmp_path / "old")
    assert list(stripped) == ["net/w"]
    assert note is None or any(note in change.detail for change in stripped.changes if change.kind == "note")
    assert_agrees(tf("clusters.restored", tfckpt.save(stripped, tmp_path / "new"), fetch, feed), expected)


def test_a_train_op_that_needs_the_other_workers_goes(oldest_tf, tmp_path):
    oldest_tf("clusters.write", tmp_path / "old", "horovod")
    assert tfckpt.describe(tmp_path / "old").train_ops
    assert not tfckpt.describe(tfckpt.strip(tmp_path / "old")).train_ops
