"""Which network a file's index shows, and what the hint says of its head. The files here have no values."""

import re

import numpy as np
import pytest

import tfckpt
from support import needed
from tfckpt._model.applications.hint import application_hint, found_in
from tfckpt._model.applications.table import applications
from thinning import FULL

EVERY = [(package, each.name, each.options) for each in applications() for package in each.packages]
SOME = [("keras", name, {}) for name in ("ResNet101", "VGG19", "ConvNeXtSmall", "EfficientNetB1")]
WIDTHS = [
    ("keras", "MobileNet", {"alpha": 0.33, "depth_multiplier": 2, "input_shape": (None, None, 1)}),
    ("keras", "MobileNetV2", {"alpha": 1.37, "input_shape": (None, None, 4)}),
    ("keras", "MobileNetV3Small", {"alpha": 0.6}),
    ("keras", "MobileNetV3Large", {"alpha": 1.25, "minimalistic": True}),
]


def dense(name, taken, given):
    return name, {f"{name}/kernel": (taken, given), f"{name}/bias": (given,)}


def nested(name, layers):
    return name, {key: shape for _, weights in layers for key, shape in weights.items()}


def saved(path, layers, version="2.21.0"):
    """An .h5 file of Keras 2. A layer is a name, or that and the shapes of its weights."""
    layers = [(layer, {}) if isinstance(layer, str) else layer for layer in layers]
    with needed("h5py").File(path, "w") as file:
        file.attrs.update(layer_names=[name for name, _ in layers], keras_version=version, backend="tensorflow")
        for name, weights in layers:
            group = file.require_group(name)
            group.attrs["weight_names"] = list(weights)
            for key, shape in weights.items():
                group.create_dataset(key, shape, "float32", fillvalue=0)
    return path


def hint(path):
    return application_hint(tfckpt.open(path)._contents)


def offered(path):
    return re.search(r"--graph keras:(\S+)", hint(path))[1]


@pytest.fixture(scope="module")
def resnet(tf2):
    return tf2("application_weights.outline", "keras", "ResNet50")


@pytest.mark.parametrize(("package", "name", "options"), (EVERY if FULL else SOME) + WIDTHS, ids=str)
def test_the_table_has_what_keras_builds(tf2, tmp_path, package, name, options):
    layers = tf2("application_weights.outline", package, name, **options)
    found = found_in(tfckpt.open(saved(tmp_path / "m.h5", layers))._contents)
    assert (found.application.name, found.has_its_names) == (name, True)
    assert len(found.rest) == name.startswith("ConvNeXt")  # its last norm
    assert found.variant.channels == options.get("input_shape", [3])[-1]


@pytest.mark.parametrize(
    ("head", "words", "said"),
    [
        ([], "", "names and shapes"),
        (["avg_pool", dense("predictions", 2048, 7)], "", "keras:ResNet50$"),
        (["global_average_pooling2d", dense("predictions", 2048, 7)], "", "gives its logits"),
        (["global_max_pooling2d_3", "dropout", dense("dense", 2048, 7), "softmax"], "", "keras:ResNet50$"),
        (["gap", dense("dense", 2048, 7)], "", "does not name the pooling"),
        (["flatten", dense("dense", 49 * 2048, 7)], "", "the input is 224x224"),
        (["avg_pool", dense("dense", 2048, 9), dense("dense_1", 9, 7)], ",relu", "activation after 'dense'"),
        (["average_pooling2d", "flatten", dense("dense", 2048, 7)], ",base", "what 'average_pooling2d' does"),
        (["lambda", dense("dense", 2048, 7)], ",base", "what 'lambda' does"),
        (["avg_pool", "max_pool", "concatenate", dense("dense", 4096, 7)], ",base", "'max_pool', 'concatenate' does"),
        ([nested("sequential", [dense("dense", 2048, 7)])], "", "does not name the pooling"),
        ([dense("dense", 2048, 7)], ",base", "No pooling comes before 'dense'"),
        (["avg_pool", dense("age", 2048, 1), dense("kind", 2048, 7)], ",base", "how 'age', 'kind' is joined"),
        ([("decoder", {"decoder/kernel": (3, 3, 2048, 8)})], ",base", "how 'decoder' is joined"),
    ],
)
def test_a_head_is_proved_or_asked_for(resnet, tmp_path, head, words, said):
    path = saved(tmp_path / "m.h5", [*resnet, *head])
    assert offered(path) == f"ResNet50{words}"
    assert re.search(said, hint(path))
    if words:
        with pytest.raises(tfckpt.UsageError, match=f"--graph keras:ResNet50{words}"):
            tfckpt.open(path, graph="keras:ResNet50")


@pytest.mark.parametrize(
    ("front", "words"),
    [(["random_flip"], ""), (["rescaling"], ",prepared"), (["tf.math.truediv", "tf.math.subtract"], ",prepared")],
)
def test_layers_before_the_network_are_not_dropped_unasked(resnet, tmp_path, front, words):
    for layers in (["input_2", *front, nested("resnet50", resnet)], [resnet[0], *front, *resnet[1:]]):
        assert offered(saved(tmp_path / "m.h5", layers)) == f"ResNet50{words}"


def test_a_flatten_as_wide_as_the_features_may_follow_a_pooling_in_a_nested_network(resnet, tmp_path):
    path = saved(tmp_path / "m.h5", [nested("resnet50", resnet), "flatten", dense("dense", 2048, 7)])
    assert "this means the average" in hint(path)


def test_an_older_layout_or_a_cut_network_is_not_taken_unasked(resnet, tmp_path):
    assert offered(saved(tmp_path / "m.h5", resnet, version="2.1.6")) == "ResNet50,current"
    assert offered(saved(tmp_path / "m.h5", [*resnet[:-1], "global_average_pooling2d"])) == "ResNet50,base"


def test_a_nested_efficientnet_from_imagenet_may_scale_twice(tf2, tmp_path):
    layers = [nested("efficientnetb0", tf2("application_weights.outline", "keras", "EfficientNetB0"))]
    for version, variance, words in [("2.21.0", 0.227, ""), ("2.8.0", None, ""), ("2.9.0", None, ",imagenet")]:
        with needed("h5py").File(saved(tmp_path / "m.h5", layers, version), "a") as file:
            file["efficientnetb0/normalization/variance"][:] = variance or [0.229, 0.224, 0.225]
        assert offered(tmp_path / "m.h5") == f"EfficientNetB0{words}"


def test_other_names_in_a_checkpoint_show_other_code(resnet, tmp_path):
    shapes = {key: shape for _, weights in resnet for key, shape in weights.items()}
    arrays = {f"resnet_v1_50/unit{key}".replace("kernel", "weights"): np.zeros(shapes[key], "f2") for key in shapes}
    tfckpt.save(arrays, tmp_path / "slim.ckpt")
    assert hint(tmp_path / "slim.ckpt") == ""
    with pytest.raises(tfckpt.EditError, match="other code than Keras's"):
        tfckpt.open(tmp_path / "slim.ckpt", graph="keras:ResNet50")


def test_other_names_in_another_order_show_other_code(resnet, tmp_path):
    weights = dict(resnet)
    swapped = [re.sub("(?<=block1_)[03]", lambda own: str(3 - int(own[0])), name) for name in weights]
    layers = [(f"own{place}_pad", weights[name]) for place, name in enumerate(swapped)]
    path = saved(tmp_path / "m.h5", layers)
    assert "but not its names" in hint(path)
    with pytest.raises(tfckpt.EditError, match="other code than Keras's"):
        tfckpt.open(path, graph="keras:ResNet50")


def test_a_deeper_network_is_not_taken_for_one_that_it_contains(resnet, tmp_path):
    block = [place for place, (name, _) in enumerate(resnet) if name.startswith("conv4_block6")]
    another = [(name.replace("block6", "block7"), weights) for name, weights in resnet[block[0] : block[-1] + 1]]
    assert hint(saved(tmp_path / "m.h5", [*resnet[: block[-1] + 1], *another, *resnet[block[-1] + 1 :]])) == ""
