"""Which of the four families a checkpoint is of, by the names of its weights."""

from __future__ import annotations

from tfckpt import _names
from tfckpt._export.transformers import bert, electra, gpt2
from tfckpt._export.transformers.beside import Neighbours, read_config
from tfckpt._export.transformers.graph import SavedGraph
from tfckpt._export.transformers.inventory import Inventory
from tfckpt._export.transformers.settings import Evidence, Pretrained
from tfckpt._model.checkpoint import Contents
from tfckpt.errors import UnsupportedError

_ENCODER_SIGNS = ("embeddings/word_embeddings", "embeddings/position_embeddings")
_ELECTRA_SIGNS = ("embeddings_project/kernel", "discriminator_predictions/dense/kernel")


def _only_scope(inventory: Inventory, scopes: list[str]) -> str:
    if len(scopes) > 1:
        cause = f"holds a model in each of {_names.quoted(scopes)}; remove all but one with `tfckpt drop`"
        raise UnsupportedError(cause, file=inventory.file)
    return scopes[0]


def convert(contents: Contents) -> tuple[Pretrained, Evidence]:
    inventory = Inventory(contents)
    if scopes := inventory.scopes_of(*_ENCODER_SIGNS):
        generators = {electra.generator_scope(scope) for scope in scopes if not scope.endswith("generator/")}
        scope = _only_scope(inventory, [scope for scope in scopes if scope not in generators])
        if inventory.has_scope(scope + bert.ALBERT_GROUPS):
            family, config = bert.albert, bert.ALBERT_CONFIG
        elif scope.endswith("electra/") or inventory.scopes_of(*_ELECTRA_SIGNS):
            family, config = electra.electra, electra.CONFIG
        else:
            family, config = bert.bert, bert.BERT_CONFIG
    elif scopes := inventory.scopes_of("wte", "wpe"):
        family, config, scope = gpt2.gpt2, gpt2.CONFIG, _only_scope(inventory, scopes)
    else:
        cause = (
            "is no original BERT, ALBERT, ELECTRA or GPT-2: it has no weight such as "
            f"'bert/embeddings/word_embeddings' or 'model/wte', but {_names.quoted(inventory.keys, 3) or 'none'}. "
            "`--to torch` exports other models"
        )
        raise UnsupportedError(cause, file=contents.origin)
    neighbours = Neighbours(contents)
    evidence = Evidence(inventory, neighbours, read_config(neighbours, config), SavedGraph(inventory))
    return family(evidence, scope), evidence
