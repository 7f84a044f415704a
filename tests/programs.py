"""Random programs for oracle/control_flow.py, and inputs that take them down different branches."""

import numpy as np
from hypothesis import strategies as st

PROGRAMS = st.recursive(
    st.sampled_from([("tanh",), ("outer",), ("constant",)]),
    lambda inner: st.one_of(
        st.tuples(st.sampled_from(["while", "map", "scan", "grow"]), inner),
        st.tuples(st.sampled_from(["then", "cond", "cond_pair", "fixed_cond"]), inner, inner),
    ),
    max_leaves=4,
).filter(lambda program: len(program) > 1)

INPUTS = [
    np.array([[1, 2, -0.5], [-3, 0.5, 0.25]], np.float32),
    np.array([[-1, 0.5, -2]], np.float32),
    np.array([[0.5, -1, 1], [2, 2, 2], [-1, -1, 0]], np.float32),
]
