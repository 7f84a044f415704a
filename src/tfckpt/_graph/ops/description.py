"""The one description of an op, and the table that holds them all."""

from __future__ import annotations

import enum
from collections.abc import Mapping
from typing import TypeVar

from tfckpt._graph.ops.rule import Rule

RuleT = TypeVar("RuleT", bound=Rule)


class Trait(enum.Flag):
    __hash__ = object.__hash__  # each combination exists once, and Enum's own hash is slow

    NONE = 0
    #: Output k has the values of input k, unchanged.
    PASSES = enum.auto()
    #: TensorFlow 1 control flow that hands input 0 on, or not: Switch, Enter, Exit and NextIteration.
    ROUTES = enum.auto()
    #: Gives the values of the variable whose handle is input 0.
    READS = enum.auto()
    VARIABLE = enum.auto()
    PLACEHOLDER = enum.auto()
    #: Hands the model its next batch, from a queue or from a dataset. Its outputs can be fed in place of the pipeline.
    FROM_QUEUE = enum.auto()
    FROM_DATASET = enum.auto()
    #: A stateless op counts too, since Keras gives it a new seed on each call.
    RANDOM = enum.auto()
    #: Sets the whole variable in input 0 to input 1.
    ASSIGNS = enum.auto()
    #: Changes the variable in input 0 in some other way.
    UPDATES = enum.auto()
    #: An optimizer's step: input 0 is the variable, and its slots follow.
    OPTIMIZES = enum.auto()
    #: Fails or prints, and does not change what the model computes.
    CHECKS = enum.auto()
    SAVES = enum.auto()
    RESTORES = enum.auto()
    #: Each element of the result comes from the elements at the same place of the inputs, which may be broadcast.
    ELEMENTWISE = enum.auto()

    PIPELINE = FROM_QUEUE | FROM_DATASET
    CHANGES_VARIABLE = ASSIGNS | UPDATES | OPTIMIZES


class OpDescription:
    """As a decorator, it takes the op's axis rule (see rule.py). Several may decorate one rule."""

    def __init__(self, traits: Trait, weights: Mapping[int, str]) -> None:
        self.traits = traits
        #: The inputs that hold weights, each with a letter per axis: D, H and W for the window, I for the channels
        #: that come in, O for those that go out, M for a depthwise multiplier, and V for a vocabulary.
        self.weights = weights
        self.axes: Rule | None = None

    def __call__(self, rule: RuleT) -> RuleT:
        self.axes = rule
        return rule


DESCRIPTIONS: dict[str, OpDescription] = {}


def describe(ops: str, traits: Trait = Trait.NONE, *, weights: Mapping[int, str] | None = None) -> OpDescription:
    """Describe the ops that are named, with spaces between them. Their inputs and outputs are in signatures.py."""
    description = OpDescription(traits, weights or {})
    for op in ops.split():
        assert op not in DESCRIPTIONS, f"{op} is described twice"
        DESCRIPTIONS[op] = description
    return description
