"""What the data say nothing of, where some coefficients are aliased."""

import numpy as np

from hlikmodels._arrays import group_sums
from hlikmodels._typing import Bools, Floats
from hlikmodels.inference.quantities.predictor import Cases
from hlikmodels.results.labelled import LabelledFit
from hlikmodels.results.prediction.requests import requests_of
from hlikmodels.results.type_three import aliases, in_kept_columns


def null_space(labelled: LabelledFit) -> Floats:
    """Span the changes of the coefficients that no row of the data would see."""
    aliased, model = labelled.fit.aliased, labelled.model
    basis = np.eye(len(aliased))[:, aliased] if aliased.any() else np.empty((len(aliased), 0))
    if model.response.mean_predictors > 1 and aliased.any():
        X = requests_of(labelled).cases(labelled.rows(random=False)).X
        basis[~aliased] = -in_kept_columns(np.asarray(X), aliased)
        return basis
    if aliased.any():
        has_baseline = model.response.shift_invariant
        design = model.design if labelled.causes is None else model.stacked
        failed = model.response.events > 0 if has_baseline else None
        basis[~aliased] = -aliases(design, aliased, has_baseline, failed)
    return basis


def not_estimable(labelled: LabelledFit, sample: Cases, cases: Cases) -> Bools:
    """Mark the `cases` that differ from the fit's `sample` along some direction of that space."""
    null = null_space(labelled)
    levels = np.zeros((max(sample.strata.max(), cases.strata.max()) + 1, null.shape[1]))
    if labelled.model.response.shift_invariant:  # each baseline takes up a constant
        sizes = np.maximum(np.bincount(sample.strata, minlength=len(levels)), 1)[:, None]
        levels = group_sums(sample.strata, sample.X @ null, len(levels)) / sizes
    gaps, sizes = cases.X @ null - levels[cases.strata], np.abs(sample.X).max(axis=0) @ np.abs(null)
    return np.count_nonzero(np.abs(gaps) > 1e-7 * sizes, axis=1) > 0
