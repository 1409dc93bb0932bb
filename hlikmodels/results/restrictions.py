"""The restrictions on its coefficients that make one fit's model that of another."""

import numpy as np

from hlikmodels._arrays import as_dense
from hlikmodels._typing import Floats
from hlikmodels.engine.linalg import split_space
from hlikmodels.inference.hypotheses import Hypothesis
from hlikmodels.results.labelled import LabelledFit
from hlikmodels.results.time_terms import comparable_columns


def estimated_count(labelled: LabelledFit) -> float:
    """Count a fit's parameters, with a smooth's in full: that of a special case is smaller."""
    fit = labelled.fit
    if not fit.smoothing.terms:
        return fit.parameter_count
    return len(fit.parameters.estimates) - fit.aliased.sum() + np.isfinite(fit.residual_df)


def restriction_to(small: LabelledFit, large: LabelledFit) -> Hypothesis | None:
    """Return the hypothesis on its coefficients that makes the `large` fit the `small` one."""
    if not len(L := restrictions(small, large)):
        return None
    kept, X = ~large.fit.aliased, large.model.design.X
    if not (shift := offset_gap(small, large)).any():
        return Hypothesis(L, np.zeros(len(L)))
    return Hypothesis(L, L[:, kept] @ np.linalg.lstsq(X[:, kept], shift)[0])


def offset_gap(small: LabelledFit, large: LabelledFit) -> Floats:
    """Return the smaller model's offset less the larger one's."""
    a, b = small.design, large.design
    assert a and b
    first, second = (np.zeros(len(d.X)) if d.offset is None else d.offset for d in (a, b))
    return first - second


def restrictions(small: LabelledFit, large: LabelledFit) -> Floats:
    """Return the L for which the smaller model's coefficients are those with Lβ = 0."""
    kept = ~large.fit.aliased
    X, columns = _model_matrix(large)[:, kept], _model_matrix(small)[:, ~small.fit.aliased]
    if large.model.response.shift_invariant:
        X, columns = X - X.mean(axis=0), columns - columns.mean(axis=0)
    sizes = np.linalg.norm(X, axis=0)
    rows = split_space(np.linalg.lstsq(X / sizes, columns)[0].T)[1].T
    return np.where(np.abs(rows) > 1e-9, rows, 0) * sizes @ np.eye(len(kept))[kept]


def _model_matrix(labelled: LabelledFit) -> Floats:
    """Return that of all the mean predictors."""
    assert labelled.design
    if labelled.model.response.mean_predictors == 1:
        return comparable_columns(labelled.model, labelled.design)
    design = as_dense(labelled.model.regression.mean_design)
    if cuts := labelled.model.response.cuts:  # only its distances from the thresholds matter
        eta, *thresholds = np.split(design, 3)
        return np.vstack([each - cuts.sign * eta for each in thresholds])
    return design
