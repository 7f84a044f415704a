"""`--check`: opening the folder with transformers, and comparing its last hidden state with the saved graph's."""

from __future__ import annotations

import importlib
import importlib.util
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

from tfckpt._export.check import Check
from tfckpt._export.transformers.settings import Evidence, Pretrained
from tfckpt._graph.graph import Value
from tfckpt._lazy import Array, extra, np
from tfckpt._model.checkpoint import Checkpoint
from tfckpt._model.program.loading import runnable, scratch_for
from tfckpt._model.program.program import Program
from tfckpt._model.program.signature import choose_ends
from tfckpt._run.engines import has_tensorflow
from tfckpt._run.restore import restore
from tfckpt.errors import Error

_TEXT = "A short text, to check it."


class _NotComparedError(Exception):
    """Its text says why."""


def require_transformers() -> None:
    """Before the export, which may be long."""
    for module in ("torch", "transformers"):
        if importlib.util.find_spec(module) is None:
            extra(module, "dev", "--check")


@contextmanager
def _quiet(transformers: Any) -> Iterator[None]:
    logging = transformers.utils.logging
    level, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.set_verbosity(level)
        if had_bars:
            logging.enable_progress_bar()


def _load(transformers: Any, path: str, model: Pretrained) -> Any:
    """The model, once it has run on a text."""
    kind = getattr(transformers, model.architecture)
    loaded, report = kind.from_pretrained(path, local_files_only=True, output_loading_info=True)
    if missing := sorted(report["missing_keys"]):
        raise ValueError(f"it lacks {', '.join(missing[:5])}")
    tokenizer = transformers.AutoTokenizer.from_pretrained(path, local_files_only=True)
    loaded(**tokenizer(_TEXT, truncation=True, return_tensors="pt"))
    return loaded


def _last_hidden_state(evidence: Evidence, model: Pretrained, program: Program) -> Value:
    """The result of the last use of the last norm."""
    results = [program.graph.value(layer.output.name) for layer in evidence.graph.uses(model.last_scale)]
    found = [value for value in results if value is not None]
    if not found:
        raise _NotComparedError("no graph shows the encoder")
    return found[-1]


def _run_original(evidence: Evidence, model: Pretrained) -> tuple[dict[str, Array], Array]:
    """The inputs for transformers, and the graph's answer.

    Ids, mask and token types all get the same zeros and ones, so it need not be known which input is which.
    """
    contents = evidence.inventory.contents
    if contents.source is None:
        raise _NotComparedError("the checkpoint has no graph")
    if not has_tensorflow():
        raise _NotComparedError("TensorFlow is not installed")
    if model.config.get("type_vocab_size") == 1:
        raise _NotComparedError("the model has only one token type")
    with ExitStack() as cleanup:
        program = Program(contents, runnable(contents, scratch_for(contents, cleanup)))
        result = _last_hidden_state(evidence, model, program)
        inputs = choose_ends(program, None, [result.name]).inputs
    names = ["input_ids"] if model.config["model_type"] == "gpt2" else ["input_ids", "token_type_ids", "attention_mask"]
    if len(inputs) not in (1, len(names)) or any(value.kind != "int" for value in inputs.values()):
        raise _NotComparedError("the graph does not take ids alone, or with a mask and token types")
    batch, length = next((value.shape for value in inputs.values() if len(value.shape or ()) == 2), None) or (2, None)
    longest = model.config.get("n_positions") or model.config["max_position_embeddings"]
    pattern = np.random.default_rng(0).integers(0, 2, (batch or 2, length or min(longest, 8)))
    pattern[:, :2] = 1
    with restore(Checkpoint(contents), outputs=[result.name], engine="tensorflow") as original:
        first, second = (original.run(result.name, dict.fromkeys(inputs, pattern)) for _ in range(2))
    if not np.allclose(first, second, atol=1e-5, equal_nan=True):
        raise _NotComparedError("the graph's answer is random")
    return dict.fromkeys(names[: len(inputs)], pattern), first


def _compared(evidence: Evidence, model: Pretrained, loaded: Any, torch: Any) -> Check:
    start = "opened it with transformers"
    try:
        feeds, expected = _run_original(evidence, model)
    except (_NotComparedError, Error) as error:
        why = f"the original {error.cause}" if isinstance(error, Error) else str(error)
        return Check(True, "transformers", None, None, f"{start} and ran it; not compared, because {why}")
    actual = loaded.base_model(**{name: torch.from_numpy(array) for name, array in feeds.items()})[0].numpy()
    if actual.size != expected.size:
        return Check(False, "transformers", "TensorFlow", None, f"{start}: its last hidden state has another size")
    slack = 50 if expected.dtype.itemsize < 4 else 1
    expected = expected.reshape(actual.shape).astype(actual.dtype)
    difference, scale = float(np.abs(actual - expected).max()), max(1.0, float(np.abs(expected).max()))
    agrees = bool(np.allclose(actual, expected, 1e-3 * slack, 1e-4 * slack * scale))
    verdict = f"they agree within {difference:.2g}" if agrees else f"it is off by {difference:.3g}"
    summary = f"{start} and compared its last hidden state with TensorFlow's: {verdict}"
    return Check(agrees, "transformers", "TensorFlow", difference, summary)


def check_folders(evidence: Evidence, models: Mapping[str, Pretrained]) -> Check:
    """Every model is opened and run. The first is compared."""
    transformers: Any = importlib.import_module("transformers")
    torch: Any = importlib.import_module("torch")
    with _quiet(transformers), torch.no_grad():
        try:
            loaded = [_load(transformers, path, model) for path, model in models.items()]
        except Exception as error:
            return Check(False, None, None, None, f"the export could not be loaded and run: {str(error)[:300]}")
        return _compared(evidence, next(iter(models.values())), loaded[0], torch)
