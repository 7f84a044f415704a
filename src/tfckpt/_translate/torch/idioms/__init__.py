"""Small rewrites of the primitives into what PyTorch says in one call. Each gives the same values in fewer steps.

They bring in a few more primitives, which only the rules for PyTorch know:

    _All, _Any(x)          along `axis`, with `keepdims`
    _Drop(x, rate)         a dropout that is always on, whose rate is computed
    _Flatten(x)            the axes from `first` to `last` become one
    _Index(x)              `x[...]`, with the integers or slices in `items` at their axes
    _Magnitudes(x)         of the real Fourier transform along the last axis
    _Normalize(x)          along `axis`, with `epsilon` as the least length
    _Ones(x)               with the sizes of `x` along `axes`, and 1 along the others
    _Places(x)             of the elements that are true, one in each row
    _Selected(x, mask)     along `axis`
    _Triangle(rows, columns)    true on and below the diagonal
    _Unflatten(x)          `axis` becomes several, of these `sizes`
    _Widened(x)            as float32, if the model has been given a shorter type
    Hardsigmoid, Hardswish, Mish, Prelu, Rsqrt, Silu    as PyTorch's functions
"""

from tfckpt._graph.graph import Graph
from tfckpt._translate.torch.idioms import formulas, masks, padding, views  # noqa: F401 - importing fills the table
from tfckpt._translate.torch.idioms.integers import work_out_integers
from tfckpt._translate.torch.idioms.order import keep_chains_together
from tfckpt._translate.torch.idioms.peephole import rewrite
from tfckpt._translate.torch.idioms.positions import keep_positions_exact


def use_idioms(top: Graph) -> Graph:
    """Changes the graph in place."""
    work_out_integers(top)
    rewrite(top)
    keep_positions_exact(top)
    keep_chains_together(top)
    return top
