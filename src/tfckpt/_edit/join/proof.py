"""Pairing every weight of a graph with one of a checkpoint, by the rules of `match`, or saying why that fails."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from tfckpt import _names
from tfckpt._edit.assign import layout_clash
from tfckpt._edit.pairing import Pairing
from tfckpt._edit.pairing.items import Item, items_of
from tfckpt._edit.same_names import beyond_doubt, with_their_owners
from tfckpt._edit.torch_layout.state_dict import is_state_dict
from tfckpt._graph.shapes import fits, shape_text
from tfckpt._model.checkpoint import Contents
from tfckpt._readers.tensorflow.object_graph import same_objects
from tfckpt.errors import EditError

_LISTED = 5
_OTHER_GRAPH = "Use the graph of the model that saved these weights"
_SPARE = f"{_OTHER_GRAPH}. If you mean to leave those out, `tfckpt drop` them first"


def refusal(weights: Contents, title: str, causes: Iterable[str], advice: str = _OTHER_GRAPH) -> EditError:
    lines = "".join(f"\n{cause}." for cause in causes)
    return EditError(f"does not fit the graph {title}.{lines}\n{advice}", file=weights.origin)


def _weights_among(contents: Contents, items: Mapping[str, Item]) -> dict[str, Item]:
    """An early Keras 3 export has each weight twice."""
    copies = contents.objects.copies if contents.objects else {}
    return {key: item for key, item in items.items() if item.binding.role == "weight" and key not in copies}


def _start(weights: Contents, model: Contents, wanted: Iterable[str]) -> int:
    """Under `tf.train.Checkpoint(model=model)`, the model is a child of the checkpoint's root."""
    ours, theirs = weights.objects, model.objects
    if not (ours and ours.nodes and theirs):
        return 0
    roots = (0, *ours.children[0].values())
    return next((root for root in roots if same_objects(ours, theirs, root).keys() >= set(wanted)), 0)


def proved_pairs(weights: Contents, model: Contents, wanted: Mapping[str, Item], title: str) -> dict[str, str]:
    """The model's key to the checkpoint's, for all weights and for what else can be paired. `title` names the model."""
    if is_state_dict(weights, model):
        cause = "It is a PyTorch state dict, whose kernels have their axes in another order"
        raise refusal(weights, title, [cause], "Use `tfckpt assign MODEL --from FILE --layout torch`")
    offered = items_of(weights)
    ours, theirs = _weights_among(weights, offered), _weights_among(model, wanted)
    offered = {key: item for key, item in offered.items() if key in ours or item.binding.role != "weight"}
    wanted = {key: item for key, item in wanted.items() if key in theirs or item.binding.role != "weight"}
    same = beyond_doubt((weights, offered), (model, wanted), _start(weights, model, theirs))
    pairing = Pairing((weights, offered), (model, wanted), same)
    pairs = with_their_owners(same | {pair.target: pair.source for pair in pairing.pairs}, model, weights)
    unsure = {own.target: own.candidates for own in pairing.ambiguous() if own.target in theirs}
    if causes := _causes(ours, theirs, pairs, unsure):
        is_complete = theirs.keys() <= pairs.keys() and len(ours) > len(theirs)
        raise refusal(weights, title, causes, _advice(model) if unsure else _SPARE if is_complete else _OTHER_GRAPH)
    if clash := layout_clash(model, weights, pairs):
        raise clash
    return pairs


def _causes(
    ours: Mapping[str, Item],
    theirs: Mapping[str, Item],
    pairs: Mapping[str, str],
    unsure: Mapping[str, tuple[str, ...]],
) -> list[str]:
    causes = []
    for key, item in theirs.items():
        if (own := ours.get(pairs.get(key, ""))) and own.shape is not None and not fits(own.shape, item.shape):
            shapes = f"{shape_text(item.shape)}, but {own.key!r} has {shape_text(own.shape)}"
            causes.append(f"The graph's {item.own_name!r} has the shape {shapes}")
    causes += [
        f"The graph's {theirs[key].own_name!r} could be {' or '.join(map(repr, keys))}" for key, keys in unsure.items()
    ]
    if len(causes) > _LISTED:
        causes[_LISTED:] = [f"{len(causes) - _LISTED:,} more are like these"]
    if missing := [item for key, item in theirs.items() if key not in pairs and key not in unsure]:
        causes.append(f"No tensor was found for the graph's {_described(missing)}")
    used = {*pairs.values(), *(key for keys in unsure.values() for key in keys)}
    if not unsure and (spare := [item for key, item in ours.items() if key not in used and _is_float(item)]):
        causes.append(f"The graph has no place for {_described(spare, by_key=True)}")
    return causes


def _is_float(item: Item) -> bool:
    return item.dtype is None or item.dtype.kind == "float"


def _described(items: list[Item], by_key: bool = False) -> str:
    texts = (f"{item.key if by_key else item.own_name!r} {shape_text(item.shape, '')}".strip() for item in items)
    return _names.abridged(texts, _LISTED)


def _advice(model: Contents) -> str:
    first = "" if model.files else "save the model with `model.save`, "
    return (
        f"If you know which is which, {first}run `tfckpt match CKPT MODEL --save-map map.json`, add the pairs to that "
        "file, and run `tfckpt assign MODEL --from CKPT --map map.json -o OUT`"
    )
