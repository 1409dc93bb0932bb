"""Comparing the causes of a competing-risks fit, and its curves without a model."""

from dataclasses import replace

import numpy as np
import pandas as pd

from hlikmodels._arguments import check_level, choice
from hlikmodels._typing import Floats
from hlikmodels.formula import Design, Grouping
from hlikmodels.formula.values import first_few, label
from hlikmodels.inference.hypotheses import Hypothesis
from hlikmodels.reporting.plots.curves import MOST_CURVES
from hlikmodels.results.cox.base import concordance_of
from hlikmodels.results.labelled import LabelledFit
from hlikmodels.results.survfit.estimator import CurveEstimator
from hlikmodels.results.survfit.model import SurvFitResults
from hlikmodels.results.variances import component_profiles


def aalen_johansen(labelled: LabelledFit, by: str | None) -> SurvFitResults:
    labelled.rows()  # which a fit that was saved without them refuses
    design = labelled.model.design
    if labelled.model.n_unknown:
        raise ValueError(
            "Some causes are imputed, which these curves would take as known. Use "
            "cumulative_incidence(), or SurvFit, where the unknown cause has its own curve."
        )
    groups = None if by is None else _grouping(design, by)
    if groups is not None:
        names = [f"{by}={label(x).removeprefix(f'{by}=')}" for x in groups.levels]
        groups = replace(groups, levels=pd.Index(names))
    formula = f"{design.recipe.reader.node.text} ~ {by or 1}"
    plain = replace(design, formula=formula, groups=groups, strata=None, warnings=())
    return SurvFitResults(labelled.model, CurveEstimator(plain, labelled.model.convention))


def _grouping(design: Design, by: str) -> Grouping:
    """Recover a variable's groups from the columns that it gave."""
    named = {g.name: g for g in (design.strata, *(term.group for term in design.random)) if g}
    terms = {term.name: term for term in design.terms if len(term.factors) == 1}
    if by in terms:
        term = terms[by]
        X = design.X[:, term.columns]
        if not term.levels and X.shape[1] == 1:
            values, codes = np.unique(X[:, 0], return_inverse=True)
            if len(values) <= MOST_CURVES:
                return Grouping(by, codes, pd.Index(values))
        elif term.levels and all(design.conditions[j] for j in term.columns):
            [levels] = term.levels.values()
            return Grouping(by, (X @ np.arange(1, len(levels))).astype(np.intp), pd.Index(levels))
        raise ValueError(f"{by} is not coded as a few groups. Make them, and use SurvFit.")
    if by not in named:
        raise ValueError(
            f"by={by!r} is not among the model's variables ({first_few([*terms, *named], 12)}). "
            "SurvFit takes any column."
        )
    return named[by]


def test_equal_effects(labelled: LabelledFit, by: str) -> pd.DataFrame:
    by = choice("by", by, ("term", "coefficient"))
    design, count = labelled.model.design, len(labelled.model.causes)
    if count < 2 or not design.names:
        raise ValueError("The test needs covariates and the hazards of two or more causes.")
    groups = [(term.name, list(term.columns)) for term in design.terms]
    if by == "coefficient":
        groups = [(name, [j]) for j, name in enumerate(design.names)]
    p, identity = len(design.names), np.eye(len(labelled.names))
    estimable, hypotheses = ~labelled.fit.aliased.reshape(count, p), {}
    for name, columns in [*groups, ("GLOBAL", list(range(p)))]:
        places = [j + p * np.flatnonzero(estimable[:, j]) for j in columns]
        L = np.vstack([np.diff(identity[each], axis=0) for each in places])
        hypotheses[name] = Hypothesis(L, np.zeros(len(L)))
    return labelled.test_table(list(hypotheses.values()), list(hypotheses))


def frailty_correlation(labelled: LabelledFit, alpha: float) -> pd.DataFrame:
    check_level(alpha)
    if labelled.model.frailty_cov != "unstructured":
        raise ValueError(
            "Only frailty_cov='unstructured' with two or more causes estimates a correlation."
        )
    rows = {}
    for name, profile in component_profiles(labelled):
        if not profile.is_variance:
            test = profile.test()
            rows[name] = profile.estimate, *profile.interval(alpha), test.statistic, test.pvalue
    columns = ["estimate", "lower", "upper", "lr", "lr_p"]
    return pd.DataFrame.from_dict(rows, orient="index", columns=columns)


def concordance(labelled: LabelledFit, ranking: Floats) -> pd.Series | pd.DataFrame:
    """Return Harrell's C for each cause or, for a subdistribution, Wolbers's."""
    design, ends = labelled.model.design, labelled.model.stacked.survival
    if labelled.causes is None:  # whoever failed of another cause outlives every event
        competing = design.survival.status * (ends.status == 0) > 0
        stop = np.where(competing, ends.stop.max() + 1, ends.stop)
        return concordance_of(design, ranking, stop, ends.status)
    columns = map(labelled.unstack, (ranking, ends.stop, ends.status))
    rows = [concordance_of(design, *cause) for cause in zip(*columns, strict=True)]
    return pd.DataFrame(rows, labelled.causes.copy(), dtype=float)
