"""Joining weights with the graph of a network of keras.applications."""

from __future__ import annotations

import json
import warnings
from dataclasses import replace

from tfckpt._edit.applications.building import built_config
from tfckpt._edit.applications.pairs import places_in
from tfckpt._edit.applications.patches import patch
from tfckpt._model.applications.hint import advice, found_in, with_hint
from tfckpt._model.applications.plan import BuildPlan
from tfckpt._model.applications.recognise import Recognised
from tfckpt._model.applications.request import Flag, GraphRequest
from tfckpt._model.checkpoint import Contents
from tfckpt._model.files.keras.joined.places import planned
from tfckpt._model.files.keras.joined.source import JoinedSource, WrongConfigError, joined
from tfckpt._readers.keras.source import SavedConfig
from tfckpt.errors import EditError, UsageError


def application_graph(name: str, weights: Contents) -> Contents:
    """`name` is `keras:NAME`, and any words that `GraphRequest` takes. Nothing is downloaded."""
    request = GraphRequest.parse(name)
    found = _found_as(request, weights)
    plan = BuildPlan(weights, found, request)
    if plan.findings.questions:
        raise UsageError(f"needs more than {request}.\n{advice(plan)}", file=weights.origin)
    config, version = built_config(plan)
    patch(config, plan.patches)
    result = _joined(plan, SavedConfig(json.dumps(config), version))
    for notice in plan.findings.notices:
        warnings.warn(f"{request}: {notice}", stacklevel=4)
    return result


def _found_as(request: GraphRequest, weights: Contents) -> Recognised:
    found = found_in(weights)
    if found is None or found.application.name != request.name:
        raise EditError(with_hint(f"does not have the weights of {request.name}", weights), file=weights.origin)
    if not found.may_be_keras:
        raise _other_code(weights, request, "names")
    return found


def _other_code(weights: Contents, request: GraphRequest, evidence: str) -> EditError:
    return EditError(
        f"has the shapes of {request.name}, but its {evidence} show that other code than Keras's made it. That code "
        "may stride, pad or normalise otherwise, so use its own graph",
        file=weights.origin,
    )


def _joined(plan: BuildPlan, saved: SavedConfig) -> Contents:
    weights, file = _used(plan), plan.contents.origin
    if file is None:
        raise UsageError(f"tensors that are only in memory cannot be joined with {plan.request}; save them first")
    try:
        return joined(weights, JoinedSource.of(file, saved, places_in(planned(saved, file), plan)))
    except WrongConfigError as error:
        if not plan.found.has_its_names:
            raise _other_code(weights, plan.request, "layers' names and order") from None
        raise EditError(f"does not fit {plan.request}, because {error}", file=file) from None


def _used(plan: BuildPlan) -> Contents:
    weights = plan.contents
    if not plan.request.has(Flag.BASE):
        return weights
    left_out = {key for layer in plan.found.rest if layer is not plan.head.norm for key in layer.weights}
    data = {key: data for key, data in weights.data.items() if (weights.binding(key).owner or key) not in left_out}
    return replace(weights, data=data, bundle_files=())
