"""Writing the folder: config.json, model.safetensors and the tokenizer."""

from __future__ import annotations

import json
from dataclasses import dataclass
from itertools import chain

from tfckpt._export.exported import End, Exported, WrittenNames
from tfckpt._export.transformers.families import convert
from tfckpt._export.transformers.settings import Evidence, Pretrained, note
from tfckpt._export.transformers.tokenizers import byte_pairs, sentencepiece, wordpiece
from tfckpt._export.transformers.tokenizers.description import ENCODER_INPUTS, Json, TokenizerFiles
from tfckpt._model.checkpoint import Contents
from tfckpt._model.files.endings import refuse_other_ending
from tfckpt._storage.formats.safetensors import write_safetensors
from tfckpt._storage.io import progress
from tfckpt._storage.io.checksums import Checksums, blank
from tfckpt._storage.io.files import File
from tfckpt._storage.io.staging import staged
from tfckpt.errors import UsageError

_WEIGHTS, _CONFIG = "model.safetensors", "config.json"
#: Every loader starts at the config, so that comes last.
_FILES = (_WEIGHTS, "tokenizer.json", "tokenizer_config.json", _CONFIG)
_EVERY_FILE = [*(f"generator/{name}" for name in _FILES), *_FILES]


@dataclass(frozen=True)
class ExportedFolder(Exported):
    #: The class in transformers of each model that was written, by its folder.
    models: dict[str, str]
    #: Its kind, and whether it keeps capitals.
    tokenizer: str


def _tokenizer(evidence: Evidence, model: Pretrained) -> TokenizerFiles:
    neighbours, family = evidence.neighbours, model.config["model_type"]
    if family == "gpt2":
        return byte_pairs.byte_pairs(evidence, model)
    kinds = [(wordpiece.PATTERNS, wordpiece.wordpiece), (sentencepiece.PATTERNS, sentencepiece.sentencepiece)]
    for patterns, read in reversed(kinds) if family == "albert" else kinds:
        if file := neighbours.find(patterns, "vocabulary"):
            return read(evidence, model, file)
    if family != "albert":
        raise neighbours.lacks("vocab.txt", "the tokenizer needs")
    purpose = "the tokenizer needs; a .vocab file lacks its rules" if neighbours.matching("*.vocab") else None
    raise neighbours.lacks("30k-clean.model or vocab.txt", purpose or "the tokenizer needs")


def _described(model: Pretrained, tokenizer: TokenizerFiles) -> dict[str, Json]:
    """The JSON files. Weights of 16 bits are stored as they are, and are loaded as float32."""
    ids = {role: number for role, (_, number) in tokenizer.special.items()}
    if model.config["model_type"] == "albert":
        ids |= {"bos": ids["cls"], "eos": ids["sep"]}
    is_double = any(data.dtype.name == "float64" for data in model.tensors.values())
    config = {
        "architectures": [model.architecture],
        **model.config,
        **{f"{role}_token_id": ids.get(role) for role in ("pad", "bos", "eos")},
        "dtype": "float64" if is_double else "float32",
    }
    return {**tokenizer.files(config.get("n_positions") or config["max_position_embeddings"]), _CONFIG: config}


def _write(model: Pretrained, tokenizer: TokenizerFiles, evidence: Evidence, directory: File, overwrite: bool) -> None:
    models = {**{f"{name}/": other for name, other in model.others.items()}, "": model}
    size = sum(data.nbytes for each in models.values() for data in each.tensors.values())
    inputs = chain(evidence.inventory.contents.inputs(), evidence.neighbours.used)
    checksums = Checksums(directory, _WEIGHTS)
    staging = staged(directory, lambda: _EVERY_FILE, overwrite, inputs, size, checksums=checksums)
    with progress.task("writing", size), staging as stage:
        for folder, each in models.items():
            room = blank(len(_FILES) * len(models)) if each is model else {}
            with stage.create(folder + _WEIGHTS) as out:
                write_safetensors(out, each.tensors, {"format": "pt", **room})
            for name, content in _described(each, tokenizer).items():
                text = json.dumps(content, indent=None if name == "tokenizer.json" else 2)
                stage.write(folder + name, f"{text}\n".encode())


def _outputs(model: Pretrained) -> dict[str, tuple[int | None, ...]]:
    config, kind = model.config, model.architecture.partition("For")[2]
    words, labels = (None, None, config["vocab_size"]), len(config.get("id2label", ()))
    if config["model_type"] == "gpt2" or kind == "MaskedLM":
        return {"logits": words}
    if kind == "PreTraining" and config["model_type"] != "electra":
        sentences = "sop_logits" if config["model_type"] == "albert" else "seq_relationship_logits"
        return {"prediction_logits": words, sentences: (None, 2)}
    by_kind: dict[str, dict[str, tuple[int | None, ...]]] = {
        "": {"last_hidden_state": (None, None, config["hidden_size"])},
        "PreTraining": {"logits": (None, None)},
        "NextSentencePrediction": {"logits": (None, 2)},
        "SequenceClassification": {"logits": (None, labels)},
        "TokenClassification": {"logits": (None, None, labels)},
        "QuestionAnswering": {"start_logits": (None, None), "end_logits": (None, None)},
    }
    return by_kind[kind]


def export_folder(contents: Contents, target: File, overwrite: bool, check: bool) -> Exported:
    refuse_other_ending(target, "transformers")
    if check:
        from tfckpt._export.transformers.check import require_transformers

        if not target.on_disk:
            raise UsageError("is not on a local disk, so it cannot be checked; export it there first", file=target)
        require_transformers()
    model, evidence = convert(contents)
    tokenizer = _tokenizer(evidence, model)
    _write(model, tokenizer, evidence, target, overwrite)
    models = {target.path: model, **{target.child(name).path: other for name, other in model.others.items()}}
    checked = None
    if check:
        from tfckpt._export.transformers.check import check_folders

        checked = check_folders(evidence, models)
        if not checked.ok:
            note(f"the check of {target} failed: {checked.summary}")

    names = ["input_ids", "attention_mask"] if model.config["model_type"] == "gpt2" else ENCODER_INPUTS
    inputs = [End(name, name, "int64", (None, None)) for name in names]
    outputs = [End(name, name, "float32", shape) for name, shape in _outputs(model).items()]
    written = WrittenNames(list(names), [end.name for end in outputs])
    classes = {path: each.architecture for path, each in models.items()}
    return ExportedFolder(target.path, "transformers", inputs, outputs, checked, written, classes, tokenizer.summary)
