"""What holds for all passes: each has tests of its own, and each keeps a published model sound."""

import importlib
import inspect
import pkgutil
import sys
from pathlib import Path

import pytest

import tfckpt
from support import published_models
from tfckpt._graph import passes
from tfckpt._graph.verifier import verify

MODULES = [module.name for module in pkgutil.iter_modules(passes.__path__)]
#: For some small models, the passes that each is there for.
EXPECTED = {
    "detext-tiny-bert": ["flattened", "without_idle_waits", "mark_layers", "guard_layer_norms", "raise_layers"],
    "thai-segmenter-bigru": ["arrays_to_lists", "rebuild_control_flow", "without_dropout", "with_constants"],
    "baduk-score-bn-cnn": ["with_moving_statistics", "without_dead_branches"],
}


@pytest.mark.parametrize("name", MODULES)
def test_a_pass_has_a_test_file(name):
    assert f"passes.{name} import" in Path(__file__).with_name(f"test_{name}.py").read_text()


@pytest.fixture
def verified(monkeypatch):
    """Has every pass verify the graph that it gives. The value is the names of those that gave a new one."""
    ran = set()

    def verifying(run):
        def verified_run(graph, *arguments, **options):
            result = run(graph, *arguments, **options)
            new = result[0] if isinstance(result, tuple) else result
            if new is not graph:
                verify(getattr(new, "graph", new))
                ran.add(run.__name__)
            return result

        return verified_run

    # A module that was first imported during the test would keep the verifying passes afterwards.
    for module in pkgutil.walk_packages(tfckpt.__path__, "tfckpt."):
        if module.name.split(".")[1] in ("_graph", "_readers", "_layers", "_model", "_translate", "_export"):
            importlib.import_module(module.name)
    for module in [module for name, module in sys.modules.items() if name.startswith("tfckpt.")]:
        for name, item in list(vars(module).items()):
            if inspect.isfunction(item) and _is_pass(item):
                monkeypatch.setattr(module, name, verifying(item))
    return ran


def _is_pass(function):
    in_folder = function.__module__.startswith((passes.__name__, "tfckpt._layers.raising"))
    gives_graph = function.__annotations__.get("return") in ("Graph", "Network", "tuple[Graph, set[Node]]")
    return in_folder and gives_graph and not function.__name__.startswith("_")


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", EXPECTED)
def test_a_published_model_is_sound_after_each_pass(models, name, verified, tmp_path):
    (case,) = (case.values[0] for case in published_models() if case.id == name)
    tfckpt.export(case["path"], tmp_path / "model.onnx")
    tfckpt.freeze(case["path"], tmp_path / "model.pb")
    assert verified >= {"constant_variables", "without_side_effects", "without_unused", *EXPECTED[name]}
