"""Tests between nested fits with penalised terms, each of which has its own smoothing."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pandas as pd

from hlikmodels.engine.mixed.fit import comparable_maxima
from hlikmodels.inference.hypotheses import Hypothesis, tail
from hlikmodels.inference.smooth_tests import SmoothHypothesis, smoothing_term
from hlikmodels.results.labelled import LabelledFit
from hlikmodels.results.restrictions import estimated_count, restriction_to


def tests_with_smooths(ordered: Sequence[LabelledFit]) -> pd.DataFrame:
    """Test each fit against the one before, which is a special case of it."""
    tests = pd.DataFrame([{}, *(_test(*pair) for pair in pairwise(ordered))])
    return pd.DataFrame(list(map(_integrated, ordered)), columns=["parameters", "llf"]).join(tests)


def _integrated(labelled: LabelledFit) -> tuple[float, float]:
    """Count the parameters, and give the maximum, once each smooth stands for its variance."""
    fit = labelled.fit
    saved = sum(len(term.penalised) - term.is_estimated for term in fit.smoothing.terms)
    maximum = fit.likelihood.maximum[1] if labelled.model.response.has_likelihood else np.nan
    return estimated_count(labelled) - saved, maximum + smoothing_term(fit)


def _test(small: LabelledFit, large: LabelledFit) -> dict[str, float]:
    hypothesis, df = restriction_to(small, large), _others(large) - _others(small)
    if hypothesis and not df:
        _refuse_parts_of_curves(large, hypothesis)
        return large.test_table([hypothesis], [""]).iloc[0][["df", "lr", "lr_p"]].to_dict()
    few, many = ([term.name for term in each.fit.smoothing.terms] for each in (small, large))
    if hypothesis or not df or sorted(few) != sorted(many):
        raise ValueError(
            "Fits with penalised terms are compared in one respect at a time: the terms of the "
            "mean, or else the random effects. Otherwise use tests(), or compare their AIC."
        )
    lower, higher = comparable_maxima([small.fit, large.fit])
    lr = np.maximum(2 * (higher + smoothing_term(large.fit) - lower - smoothing_term(small.fit)), 0)
    return {"df": df, "lr": lr, "lr_p": float(tail(lr, df, np.inf))}


def _others(labelled: LabelledFit) -> int:
    """Count the scales and variances, with Pearson's dispersion."""
    fit = labelled.fit
    return len(fit.parameters.estimates) - len(fit.coefficients) + int(fit.residual_df < np.inf)


def _refuse_parts_of_curves(large: LabelledFit, hypothesis: Hypothesis) -> None:
    smooth = SmoothHypothesis.of(large.fit, hypothesis.L)
    rows = np.abs(smooth.plain if smooth else hypothesis.L)
    touched = np.flatnonzero((rows > 1e-6 * rows.max(axis=1, keepdims=True)).any(axis=0))
    for term in large.fit.smoothing.curves:
        if np.isin(term.penalised, touched).any():
            raise ValueError(
                f"The smaller fit has only a part of {term.name}, and that has no test. To compare "
                "the curves of groups, fit g + s(x) + s(x, by=ordered(g)) and read its smooths."
            )
