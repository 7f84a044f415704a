from graph_text import check, check_unchanged
from tfckpt._graph.passes.fold import simplified


def test_a_size_that_is_known_is_folded_beside_one_that_is_not():
    before = """
        graph(x: float32[?,3,4]):
          shape = Shape(x)
          sizes = Unpack(shape, num=3)
          width = Mul(sizes:1, sizes:2)
          flat = Pack(-1, width)
          same = Identity(x)
          y = Reshape(same, flat)
          return y
    """
    after = """
        graph(x: float32[?,3,4]):
          y = Reshape(x, [-1, 12])
          return y
    """
    check(simplified, before, after)


def test_an_if_with_a_known_predicate_is_its_branch():
    before = """
        graph(x: float32[2]):
          rank = Rank(x)
          is_flat = Equal(rank, 1)
          y = If(is_flat, x)
            then_branch(a: float32[2]):
              yes = Neg(a)
              return yes
            else_branch(a: float32[2]):
              return a
          return y
    """
    check(simplified, before, "graph(x: float32[2]):\n  yes = Neg(x)\n  return yes")


def test_weights_are_not_folded():
    text = """
        graph(x: float32[2]):
          variance = Const([1.0, 4.0]) stored 'variance'
          root = Rsqrt(variance)
          y = Mul(x, root)
          return y
    """
    check_unchanged(simplified, text)


def test_an_offset_of_no_earlier_steps_goes():
    before = """
        graph(x: int32[?]):
          moved = AddV2(0, x)
          back = Sub(moved, 8)
          same = AddV2(back, 8)
          other = AddV2(back, 7)
          return same, other
    """
    after = """
        graph(x: int32[?]):
          back = Sub(x, 8)
          other = AddV2(back, 7)
          return x, other
    """
    check(simplified, before, after)
