"""The default run takes a share of each costly cross product. TFCKPT_FULL=1 takes all of it."""

import itertools
import os

FULL = bool(os.environ.get("TFCKPT_FULL"))


def in_turn(cases, *axes):
    """A tuple for each case, with the next combination of the axes' values. In a full run, with every combination."""
    combinations = list(itertools.product(*axes))
    if FULL:
        return [(case, *combination) for case in cases for combination in combinations]
    return [(case, *combination) for case, combination in zip(cases, itertools.cycle(combinations))]


def paired(cases, first, second):
    """Each case with each value of two equally long axes, in pairs that shift. In a full run, with every pair."""
    if FULL:
        return list(itertools.product(cases, first, second))
    return [
        (case, value, second[(place + number // 2) % len(second)])
        for number, case in enumerate(cases)
        for place, value in enumerate(first)
    ]


def writers_of(scenario):
    """The TensorFlows that write a reference checkpoint. MobileNet costs ten times as much as the others."""
    return ["tf1"] if scenario == "mobilenet" and not FULL else ["tf1", "tf2_graph"]


def with_writers(*cases):
    """Each case, which starts with a scenario's name, after each TensorFlow that writes that scenario."""
    return [(tf, *case) for case in cases for tf in writers_of(case[0])]
