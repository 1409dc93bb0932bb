"""From a Cox model's ``tt()`` and ``tv()`` terms to the likelihood that has them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from hlikmodels.engine.mixed.effects import Effects
from hlikmodels.engine.spec import Spec
from hlikmodels.formula import Design
from hlikmodels.formula.varying import TRANSFORMS
from hlikmodels.responses.varying import VaryingHazards
from hlikmodels.results.time_terms import time_covariates


def with_transforms(context: Any, tt: Any) -> Any:
    """Put ``tt=`` where the formula finds it. A loaded fit has its functions in the `context`."""
    if context is not None and not isinstance(context, Mapping):
        return context  # which the formula refuses
    context = dict(context or {})
    common = context.pop("tt") if callable(context.get("tt")) else None
    by_term = {name: x for name, x in context.items() if str(name).startswith("tt(")}
    return context | {TRANSFORMS: (by_term or common) if tt is None else tt}


def noting_transforms(design: Design, tt: Any) -> Design:
    """List the functions among those that a saved fit must be given again."""
    terms, source = design.right.varying.transforms, design.source
    if not terms:
        if tt is not None:
            raise ValueError("tt= needs a term such as tt(age) in the formula.")
        return design
    design.right.memory.functions |= {term.node.text: term.function for term in terms}  # to refit
    is_common = all(term.function is terms[0].function for term in terms)
    names = ["tt"] if is_common else [term.node.text for term in terms]
    return replace(design, source=replace(source, functions=(*source.functions, *names)))


def changing_spec(model: Any, spec: Spec) -> Spec:
    """Multiply by their functions of time the columns that the `spec` of a `model` holds fixed."""
    regression, effects = spec.regression, spec.effects
    if (plain := model.response.with_hazard()) is not model.response:
        raise ValueError(
            f"Effects that change with time need ties='efron' or 'breslow', not {model.ties!r}."
        )
    if effects is not None and spec.sandwich is not None:
        raise ValueError(
            "A sandwich covariance cannot go with both frailties and effects that change with "
            "time. Use either cluster() or the random term."
        )
    covariates = time_covariates(model, regression.X, model.engine_rows)
    response = VaryingHazards(plain, covariates)
    X, offset = response.packing.design(regression.X, covariates.places), regression.offset
    offset = np.pad(offset, (0, response.tail)) if np.ndim(offset) else offset
    if effects is not None:  # the entries after the rows may have any level, if all have the same
        rows = np.pad(np.arange(response.n), (0, response.tail))
        effects = Effects([term.take(rows, None) for term in effects.terms])
    changed = replace(regression, response=response, X=X, offset=offset)
    return spec.but(regression=changed, effects=effects)
