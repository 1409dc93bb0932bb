"""Which of SAS's procedures a model is, and the figures that they define in their own way."""

from typing import Any

import numpy as np
import pandas as pd

from hlikmodels.results.labelled import LabelledFit


def sas_procedure(model: Any) -> str:
    """Name the procedure that SAS's users fit a generalised linear `model` with."""
    linear = (model.family, model.link) == ("gaussian", "identity")
    if model.design.random:
        plain = all(term.law == "iid" for term in model.design.random)
        plain &= not model.design.predictors
        return "MIXED" if linear and plain and model.random == "normal" else "GLIMMIX"
    if model.family == "binomial" and model.link not in ("log", "identity"):
        return "LOGISTIC"
    return "GLM" if linear else "GENMOD"


def criteria(loglike: float, count: int, rows: float, subjects: float) -> dict[str, float]:
    """Return AIC, AICC and BIC for `count` parameters."""
    correction = rows / (rows - count - 1) if rows > count + 1 else np.nan
    costs = {"AIC": 2, "AICC": 2 * correction, "BIC": np.log(subjects)}
    return {name: float(count * cost - 2 * loglike) for name, cost in costs.items()}


def proc_mixed_criteria(labelled: LabelledFit) -> dict[str, float]:
    """Return AIC, AICC and BIC, which count no variance of 0, and under REML no coefficient."""
    fit, model = labelled.fit, labelled.model
    zeros = sum(
        kind == "var" and estimate == 0
        for part in fit.random.components
        for (kind, _), estimate in zip(part.labels, part.estimates, strict=True)
    )
    removed = int(np.sum(~fit.aliased)) if fit.is_restricted_gaussian else 0
    count, rows = fit.parameter_count - zeros - removed, model.response.used_rows - removed
    # The subjects are the groups that every random term is nested in, or else the first term's.
    groups = [term.group.codes for term in model.design.random]
    coarsest = min(groups, key=np.max)
    nested = all(pd.Series(coarsest).groupby(codes).nunique().max() == 1 for codes in groups)
    subjects = int((coarsest if nested else groups[0]).max()) + 1
    return criteria(fit.loglike, count, max(rows, count + 2), subjects)


def logged_loglike(labelled: LabelledFit) -> float:
    """Return LIFEREG's log-likelihood, of the log time: it lacks the exact times' Jacobian."""
    response = labelled.model.response
    jacobians = response.weighted(response.jacobians * np.ones(response.n))
    return float(labelled.fit.loglike - jacobians.sum())
