"""What a message about a file with no graph says of keras.applications."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tfckpt._model.checkpoint import Contents
from tfckpt.errors import Error

if TYPE_CHECKING:
    from tfckpt._model.applications.plan import BuildPlan
    from tfckpt._model.applications.recognise import Recognised

_FEWEST_KERNELS = 13  # VGG16's


def found_in(contents: Contents) -> Recognised | None:
    """Most files have too few convolutions, and nothing is imported or read for those."""
    if sum(len(data.shape) == 4 for data in contents.data.values()) < _FEWEST_KERNELS:
        return None
    from tfckpt._model.applications.recognise import recognise
    from tfckpt._model.applications.saved import listing_of

    return recognise(listing_of(contents))


def application_hint(contents: Contents) -> str:
    """Lines that name the network and the flag that builds it. Empty if the weights are of no such network."""
    try:
        found = found_in(contents)
        if found is None or not found.may_be_keras:
            return ""
        from tfckpt._model.applications.plan import BuildPlan
        from tfckpt._model.applications.request import GraphRequest

        plan = BuildPlan(contents, found, GraphRequest(found.application.name))
    except Error:  # the message that this adds to is still true
        return ""
    notices = [] if plan.findings.questions else [f"Note that {notice}." for notice in plan.findings.notices]
    return "\n".join([_introduction(found), advice(plan), *notices])


def with_hint(cause: str, contents: Contents) -> str:
    hint = application_hint(contents)
    return f"{cause}.\n{hint}" if hint else cause


def _introduction(found: Recognised) -> str:
    options = [f"{name}={value}" for name, value in found.variant.options.items() if value != 1 or value is True]
    title = f"keras.applications.{found.application.name}" + (f" ({', '.join(options)})" if options else "")
    if found.has_its_names or found.is_first_resnet:
        return f"Its weights have the names and shapes of {title}."
    return f"Its weights have the shapes of {title}, but not its names, so they may be from other code."


def advice(plan: BuildPlan) -> str:
    """The command line turns the last line into the whole command."""
    questions = [f"{question}." for question in plan.findings.questions]
    return "\n".join(
        [*questions, 'To build that graph with Keras (graph="keras:..." in Python):', f"  --graph {plan.completed}"]
    )
