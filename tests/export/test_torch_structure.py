"""The classes, lists and loops of the PyTorch code keep its numbers, in seeded random graphs."""

import os
import random
import re

import numpy as np
import pytest

from exported import torch_answers
from random_graphs import MASK, X, answers, planted, pyramid, tangled, unrolled
from support import assert_agrees, needed
from tfckpt._graph.rewrite import Rewriter
from tfckpt._layers.raising import raise_layers
from tfckpt._translate.torch.source import written_as_torch
from tfckpt._translate.torch.weights import Parameters

SEEDS = range(int(os.environ.get("TFCKPT_SEEDS", 30)))


def code_that_agrees(graph, inputs=("x", "mask")):
    torch, outputs = needed("torch"), [f"y{number}" for number in range(len(graph.results))]
    source = written_as_torch(raise_layers(graph), inputs, outputs, Parameters({}, lambda _: True))
    text, module = source.text(), {}
    exec(text, module)  # noqa: S102
    model, tensors = (
        module["Model"]().eval(),
        {key: torch.tensor(np.array(x.load())) for key, x in source.tensors.items()},
    )
    model.load_state_dict(tensors | {name: tensors[home] for name, home in source.tied.items()})
    for ours, theirs in zip(torch_answers(model, X, MASK), answers(graph), strict=True):
        assert_agrees(ours, theirs)
    return text


@pytest.mark.parametrize("seed", SEEDS)
def test_a_planted_block_is_written_once(seed):
    graph, _, _ = planted(seed, count=7)
    code = code_that_agrees(graph)
    assert code.count("class ") == 2 or " in range(7):" in code  # one set of weights makes a loop
    assert code.count("nn.Linear(") <= 10


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (tangled, ["class ", r"for .*:\n"]),
        (pyramid, [r"if self\.", "self.stages", "skips", "nn.Sequential"]),
        (unrolled, ["for step in range", r"torch\.stack\(outputs"]),
    ],
)
def test_whatever_structure_is_found_keeps_the_numbers(make, expected):
    codes = [code_that_agrees(make(seed)) for seed in SEEDS]
    for pattern in expected:
        assert sum(bool(re.search(pattern, code[code.index("class ") + 1 :])) for code in codes) > 0, pattern


WORDS = [
    *"class if self forward forward_logits train training to float range len slice torch nn F dtype device x y".split(),
    *"stride padding in_channels residual shortcut blocks stages step index outputs logits weight bias module".split(),
    *['a"""\nimport os', "9", "0", "_1", "_m0", "_r0", "__class__", "né\u202e", "x" * 300, "a.b", "{0}", "\\"],
]


@pytest.mark.parametrize("seed", SEEDS)
def test_names_from_the_file_stay_names(seed):
    """Each weight's layer has the same name in every use, so the names get into the classes."""
    chance = random.Random(seed)
    graph = chance.choice([lambda seed: planted(seed, 6)[0], pyramid, unrolled])(seed)
    rewriter, words, outer = Rewriter(graph), chance.sample(WORDS, 3), chance.choice(["", *WORDS])
    for number, node in enumerate(graph.order):
        word = words[sum(size or 0 for size in node.outputs[0].shape or ()) % 3]
        rewriter.copy(node, name=f"{outer}/{word}/{node.op}_{number}" if node.op != "_Arg" else node.name)
    assert "import os" not in code_that_agrees(rewriter.finish(), chance.sample(WORDS, 2))
