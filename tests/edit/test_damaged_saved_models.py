"""Damage inside a SavedModel's messages stops an edit only if the edit needs what was damaged."""

import random
import runpy
import shutil

import pytest

import tfckpt
from support import ROOT
from tfckpt._storage import protobuf

ROUNDS = 15
mutated_json = runpy.run_path(str(ROOT / "fuzz" / "json_mutator.py"))["mutated"]
EDITS = [
    tfckpt.strip,
    lambda folder: tfckpt.cast(folder, "float16"),
    lambda folder: tfckpt.drop(folder, "keras_api/metrics"),
    lambda folder: tfckpt.rename(folder, {"x": "z", "head": "top", "layer_with_weights-0": "first"}),
    lambda folder: tfckpt.resize(folder, {"conv/kernel": (3, 3, 3, 5)}),
]
NO_GRAPH = tfckpt.CorruptError, "is damaged, cut short or not a TensorFlow graph"
AXIS_LOST = tfckpt.EditError, r"cannot be resized: node .* \(Reshape\)"
#: By seed. Every other seed must succeed, with the tensors that the same edit gives for the sound model.
REFUSED = {
    2: NO_GRAPH,  # it has no nodes left
    8: NO_GRAPH,  # it has no meta graph left
    4: AXIS_LOST,  # functions have lost their results
    14: AXIS_LOST,  # the constants that make up a shape have lost their values
}
#: Here the metadata calls the whole model one layer. A layer has one dtype, so the cast can change only the metrics.
ALL_ONE_LAYER = 11


def as_traced(name):
    """TensorFlow numbers functions across its whole process, so only the order of the numbers is always the same."""
    number = name.rpartition("_")[2]
    return (int(number), "") if name.startswith("__inference") else (-1, name)


def items_of(field, value):
    """In a fixed order, so that a seed does the same damage whichever tests ran before."""
    if hasattr(value, "ListFields"):
        return [value]
    if hasattr(value, "values"):
        return [value[key] for key in sorted(value, key=lambda key: as_traced(str(key)))]
    return sorted(value, key=lambda item: as_traced(item.signature.name)) if field.name == "function" else value


def fields(message):
    """Each message within this one, with each field that it has."""
    for field, value in message.ListFields():
        yield message, field
        for item in items_of(field, value) if field.message_type else ():
            yield from fields(item) if hasattr(item, "ListFields") else ()


def damage(chance, root):
    """Each kind of field is as likely to be hit as any other."""
    by_kind = {}
    for message, field in fields(root):
        by_kind.setdefault(field.full_name, []).append((message, field))
    for kind in chance.sample(sorted(by_kind), min(4, len(by_kind))):
        for message, field in chance.choices(by_kind[kind], k=chance.choice([1, 30])):
            value = getattr(message, field.name)
            if field.name == "metadata":
                message.metadata = (mutated_json(value.encode(), chance.random()) or b"[").decode()
            elif field.name.endswith("node_id"):
                setattr(message, field.name, chance.choice([-1, 0, 1, 20, 10_000]))
            elif hasattr(value, "append") and len(value):
                del value[chance.randrange(len(value))]
            else:
                message.ClearField(field.name)


def listing(checkpoint):
    return {key: (tensor.tf_dtype, tensor.shape) for key, tensor in checkpoint.items()}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", range(ROUNDS))
def test_an_edit_succeeds_or_gives_the_expected_refusal(saved, tmp_path, seed):
    sound, edit = saved("keras2", "picture")[0], EDITS[seed % len(EDITS)]
    chance, folder = random.Random(seed), shutil.copytree(sound, tmp_path / "model")
    name, kind = chance.choice([("saved_model.pb", "SavedModel"), ("keras_metadata.pb", "KerasMetadata")])
    root = protobuf.parse(kind, (folder / name).read_bytes(), name)
    damage(chance, root.meta_graphs[0].object_graph_def if kind == "SavedModel" and seed % 2 else root)
    (folder / name).write_bytes(protobuf.serialize(root))
    if seed in REFUSED:
        error, cause = REFUSED[seed]
        with pytest.raises(error, match=cause):
            edit(folder)
        return
    expected = tfckpt.cast(folder, "float16", "keras_api/metrics") if seed == ALL_ONE_LAYER else edit(sound)
    written = tfckpt.save(edit(folder), tmp_path / "new")
    assert listing(tfckpt.open(written)) == listing(expected) != listing(tfckpt.open(sound))
