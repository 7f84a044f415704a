"""Whether the values that a recurrent layer gives at masked steps can reach a model's outputs."""

from __future__ import annotations

from tfckpt._graph.graph import OPAQUE
from tfckpt._graph.ops import source_of
from tfckpt._readers.keras.builder import LayerCall
from tfckpt._readers.keras.calls import values_in
from tfckpt._readers.keras.catalog import Is, Masks


def refuse_doubtful_steps(model: LayerCall) -> None:
    """Make each call opaque that has a doubt about its masked steps, unless they make no difference."""
    for call in model.leaves():
        doubt = next((inner.doubt for inner in call.walk() if inner.doubt), None)
        if doubt and (not call.layer.has(Masks.SKIPS_STEPS) or _steps_matter(call, model)):
            node = values_in(call.outputs)[0].node
            node.op, node.attrs = OPAQUE + call.layer.kind, {"_reason": doubt, "_unsettled": True}


def _steps_matter(first: LayerCall, model: LayerCall) -> bool:
    doubtful = {source_of(value) for value in values_in(first.outputs) if value in first.masks}
    for call in model.leaves():
        inputs = [value for value in values_in([call.args, call.kwargs]) if source_of(value) in doubtful]
        if not inputs:
            continue
        is_stepwise = call.layer.has(Is.STEPWISE, Is.LAST_AXIS_ONLY)
        has_own_mask = "mask" not in call.kwargs and all(x in call.masks for x in inputs)
        if call.by_batch or not has_own_mask or not (is_stepwise or call.layer.has(Masks.SKIPS_STEPS)):
            return True
        if is_stepwise:
            doubtful.update(map(source_of, values_in(call.outputs)))
    return any(source_of(value) in doubtful for value in values_in(model.outputs))
