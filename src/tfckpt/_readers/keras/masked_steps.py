"""Whether the values that a recurrent layer gives at masked steps can reach a model's outputs."""

from __future__ import annotations

from tfckpt._graph.graph import OPAQUE
from tfckpt._graph.ops import source_of
from tfckpt._readers.keras.builder import LayerCall
from tfckpt._readers.keras.calls import values_in

#: These take no notice of an input's masked steps.
_SKIPPING = ("RNN", "SimpleRNN", "GRU", "LSTM", "Bidirectional", "GlobalAveragePooling1D")
#: These work on each step by itself.
_STEPWISE = (
    *("Dense", "Activation", "LeakyReLU", "ELU", "PReLU", "BatchNormalization", "LayerNormalization"),
    *("Dropout", "SpatialDropout1D", "GaussianNoise", "GaussianDropout", "TimeDistributed", "Add", "Concatenate"),
)


def refuse_doubtful_steps(model: LayerCall) -> None:
    """Make each call opaque that has a doubt about its masked steps, unless they make no difference."""
    for call in model.leaves():
        doubt = next((inner.doubt for inner in call.walk() if inner.doubt), None)
        if doubt and (call.layer.kind not in _SKIPPING or _steps_matter(call, model)):
            node = values_in(call.outputs)[0].node
            node.op, node.attrs = OPAQUE + call.layer.kind, {"_reason": doubt, "_unsettled": True}


def _steps_matter(first: LayerCall, model: LayerCall) -> bool:
    doubtful = {source_of(value) for value in values_in(first.outputs) if value in first.masks}
    for call in model.leaves():
        inputs = [value for value in values_in([call.args, call.kwargs]) if source_of(value) in doubtful]
        if not inputs:
            continue
        has_own_mask = call.layer.built_in and "mask" not in call.kwargs and all(x in call.masks for x in inputs)
        if call.by_batch or not has_own_mask or call.layer.kind not in (*_SKIPPING, *_STEPWISE):
            return True
        if call.layer.kind in _STEPWISE:
            doubtful.update(map(source_of, values_in(call.outputs)))
    return any(source_of(value) in doubtful for value in values_in(model.outputs))
