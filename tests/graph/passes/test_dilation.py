import pytest

from graph_text import check, check_unchanged, read_graph
from tfckpt._graph.passes.dilation import join_dilations
from tfckpt._graph.passes.fold import simplified

PLAIN = """
    graph(x: float32[1,8,8,3], w: float32[3,3,3,4], bias: float32[4]):
      spread = SpaceToBatchND(x, [2, 2], [[2, 2], [2, 4]])
      conv = Conv2D(spread, w, padding='VALID', strides=(1, 1, 1, 1))
      biased = BiasAdd(conv, bias)
      y = BatchToSpaceND(biased, [2, 2], [[0, 0], [0, 2]])
      return y
"""
ALONG_ONE_AXIS = """
    graph(x: float32[1,8,3], w: float32[1,3,3,4]):
      spread = SpaceToBatchND(x, [4], [[4, 4]])
      wide = ExpandDims(spread, -3)
      conv = Conv2D(wide, w, padding='VALID', strides=(1, 1, 1, 1))
      narrow = Squeeze(conv, squeeze_dims=(1))
      y = BatchToSpaceND(narrow, [4], [[0, 0]])
      return y
"""


def test_three_ops_become_a_convolution_with_gaps():
    after = """
        graph(x: float32[1,8,8,3], w: float32[3,3,3,4], bias: float32[4]):
          spread/Pad = Pad(x, [[0, 0], [2, 2], [2, 2], [0, 0]])
          conv/dilated = Conv2D(spread/Pad, w, dilations=(1, 2, 2, 1), padding='VALID', strides=(1, 1, 1, 1))
          y = BiasAdd(conv/dilated, bias)
          return y
    """
    check(join_dilations, PLAIN, after)


def test_the_added_axis_of_a_1d_convolution_has_no_gaps():
    after = """
        graph(x: float32[1,8,3], w: float32[1,3,3,4]):
          spread/Pad = Pad(x, [[0, 0], [4, 4], [0, 0]])
          wide/dilated = ExpandDims(spread/Pad, -3)
          conv/dilated = Conv2D(wide/dilated, w, dilations=(1, 1, 4, 1), padding='VALID', strides=(1, 1, 1, 1))
          y = Squeeze(conv/dilated, squeeze_dims=(1))
          return y
    """
    check(join_dilations, ALONG_ONE_AXIS, after)


FREE_LENGTH = """
    graph(x: float32[1,?,3], w: float32[1,3,3,4], length: int32[]):
      spare = FloorMod(length, 4)
      end = AddV2(spare, 3)
      padding = Pack(4, end)
      paddings = Pack(padding)
      crop = Pack(0, spare)
      crops = Pack(crop)
      spread = SpaceToBatchND(x, [4], paddings)
      wide = ExpandDims(spread, -3)
      conv = Conv2D(wide, w, padding='VALID', strides=(1, 1, 1, 1))
      narrow = Squeeze(conv, squeeze_dims=(1))
      y = BatchToSpaceND(narrow, [4], crops)
      return y
"""


@pytest.mark.parametrize(
    ("end", "amounts"),
    [("AddV2(spare, 3)", [[0, 0], [4, 3], [0, 0]]), ("AddV2(spare, spare)", None), ("Mul(spare, spare)", None)],
)
def test_a_remainder_that_is_cropped_again_is_not_padded(end, amounts):
    joined = join_dilations(simplified(read_graph(FREE_LENGTH.replace("AddV2(spare, 3)", end))))
    padded = joined.nodes["wide/dilated"].inputs[0].node.inputs[1].constant()
    assert amounts == (None if padded is None else padded.tolist())


@pytest.mark.parametrize(
    "old, new",
    [
        ("'VALID'", "'SAME'"),
        ("strides=(1, 1, 1, 1)", "strides=(1, 2, 2, 1)"),
        ("(biased, [2, 2]", "(biased, [4, 1]"),
        ("BiasAdd(conv, bias)", "Softmax(conv)"),
    ],
)
def test_anything_else_in_between_stays(old, new):
    check_unchanged(join_dilations, PLAIN.replace(old, new))


def test_another_axis_is_squeezed():
    check_unchanged(join_dilations, ALONG_ONE_AXIS.replace("squeeze_dims=(1)", "squeeze_dims=(2)"))


def test_an_added_axis_that_stays():
    check_unchanged(join_dilations, ALONG_ONE_AXIS.replace("Squeeze(conv, squeeze_dims=(1))", "BiasAdd(conv, [1.0])"))
