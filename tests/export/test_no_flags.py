"""The published models, exported with no flags: training is off, and no output of their authors' is lost."""

import numpy as np
import pytest

import tfckpt
from support import MODELS, assert_agrees, needed, published_models

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

#: What each refusal has to say.
REFUSED = {
    "pensieve-a3c": "'actor/FullyConnected_4/Softmax'.*'critic/FullyConnected_4/BiasAdd'",
    "acrobot-actor-critic-v1": "'policy/Softmax'.*'value/",
    "rex-gym-ppo": "holds 2 networks",
    "tfjava-module": "--signature",
}
#: The inputs of those that were saved with a training switch, or with an iterator's handle.
INPUTS = {
    "phasenet-unet": ["Input_Batch/padding_fifo_queue_DequeueMany"],
    "frozen-lstm": ["X"],
    "dcscn-x2": ["x", "x2"],
    "dcscn-x4-separable": ["x", "x2"],
    "baduk-score-bn-cnn": ["Placeholder"],
    "thai-segmenter-bigru": ["inputs", "lengths"],
    "fsrcnn-x3-iterator": ["IteratorGetNext"],
    "go-musicnn": ["model/Placeholder"],
    "go-deepdenoiser-unet": ["X"],
    "go-unet-coreograph": ["placeholders/data"],
}
#: Too large to fill with values here, or with layers whose code is not in the file.
LEFT_OUT = ("go-yolov3", "go-speech-stft-module", "megnet-custom-layers")
GRAPHS = [
    case
    for case in published_models("v1", "bundle", "frozen_graph", "saved_model")
    if case.id not in LEFT_OUT and not case.id.startswith(("unicode", "basic", "detext", "mlperf"))
]


def with_weights(case, folder):
    if case["has_weights"]:
        return case["path"]
    random, tensors = np.random.default_rng(0), tfckpt.open(case["path"], weights=False).items()
    arrays = {key: random.uniform(0.5, 1, t.shape).astype(t.dtype) for key, t in tensors if t.role == "weight"}
    return tfckpt.open(tfckpt.save(arrays, folder / "seeded"), graph=tfckpt.describe(case["path"]).graph)


@pytest.mark.parametrize("case", GRAPHS)
def test_training_is_off_and_the_authors_outputs_are_there(models, case, tmp_path):
    source = with_weights(case, tmp_path)
    if case["name"] in REFUSED:
        with pytest.raises(tfckpt.UsageError, match=REFUSED[case["name"]]):
            tfckpt.export(source, tmp_path / "m.pb")
        return
    exported = tfckpt.export(source, tmp_path / "m.pb")
    assert {name.removesuffix(":0") for name in case["authors_outputs"] or ()} <= {o.tensor for o in exported.outputs}
    names = [end.name for end in exported.inputs]
    assert names == INPUTS.get(case["name"], names)
    nodes = tfckpt.open(exported.path)._contents.network.graph.nodes.values()
    assert not [node.name for node in nodes if "Random" in node.op]
    by_batch = [node for node in nodes if node.op.startswith("FusedBatchNorm") and node.attrs["is_training"]]
    assert bool(by_batch) == (case["name"] == "baduk-score-bn-cnn")


def test_statistics_that_the_authors_never_updated_are_not_used(models, tmp_path):
    """Its authors predict with the switch on."""
    needed("onnxruntime")
    prefix = MODELS / "baduk-score-bn-cnn" / "model.ckpt"
    shape = tfckpt.describe(prefix).inputs[0].shape
    boards = np.random.default_rng(0).integers(0, 2, (3, *shape[1:])).astype("float32")
    with tfckpt.restore(prefix, inference=False) as saved, tfckpt.restore(prefix, engine="onnx") as model:
        expected = saved.run("Reshape_2", {"Placeholder": boards, "Placeholder_2": True})
        assert_agrees(model.run(feeds=boards)["Reshape_2"], expected)
