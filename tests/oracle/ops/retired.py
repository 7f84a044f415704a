"""Ops that only TensorFlow 1.15 can run."""

import numpy as np
import tensorflow as tf
from op_cases import Cases, raw

CASES = case = Cases()


@case("BoostedTreesBucketize")
def _(draw, op):
    bounds = [draw.given(np.sort(draw.array([draw.int(1, 5)], "int32")), "float32") for _ in range(2)]
    return raw(op, [tf.round(draw.tensor([6])) for _ in range(2)], bounds)


@case("GatherTree")
def _(draw, op):
    ids, parents = draw.tensor([5, 2, 3], "int32", 0, 5), draw.tensor([5, 2, 3], "int32", 0, 2)
    return tf.contrib.seq2seq.gather_tree(ids, parents, draw.tensor([2], "int32", 0, 6), draw.given(5))


@case("Resampler")
def _(draw, op):
    places = draw.tensor([2, *draw.shape(1, 2), 2], low=-1.5, high=6)
    return tf.contrib.resampler.resampler(draw.tensor([2, 5, 4, 3]), places)


@case("ImageProjectiveTransformV2")
def _(draw, op):
    angles, how = draw.tensor([2]), draw.pick("NEAREST", "BILINEAR")
    return tf.contrib.image.rotate(draw.tensor([2, 5, 4, 3]), angles, how)
