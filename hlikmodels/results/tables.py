"""The tables of covariances, limits and tests, for the mean or for a further predictor."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from hlikmodels._arguments import choice, whole_number
from hlikmodels.exceptions import ConvergenceWarning, warn
from hlikmodels.formula import Term
from hlikmodels.inference.hypotheses import (
    Hypothesis,
    log_variances,
    tail,
    two_sided,
    variance_span,
)
from hlikmodels.reporting.formatting import flat_names, listing
from hlikmodels.results.contrasts import Contrasts, JointTest
from hlikmodels.results.labelled import LabelledFit
from hlikmodels.results.parameters import further_predictors, pearson_advice
from hlikmodels.results.type_three import TypeThree


def predictor_names(labelled: LabelledFit) -> list[str]:
    """Name all that have coefficients, besides those of `params`."""
    return [*labelled.parts, *further_predictors(labelled.fit), *labelled.variance_spans]


class _Predictor:
    """The coefficients of the mean or of the predictor `name`: a `span` of those of `inference`.

    Those at its `places` are shown, and have the `names`.
    """

    def __init__(self, labelled: LabelledFit, name: str | None) -> None:
        fit, self.inference = labelled.fit, labelled.inference
        if name is not None and name not in (known := predictor_names(labelled)):
            raise ValueError(
                f"predictor={name!r} is not available: besides the mean, this fit's likelihood has "
                f"{listing(map(repr, known)) or 'none'}.{pearson_advice(fit)}"
            )
        self.span = labelled.span_of(name or "coefficients") or slice(0)
        self.names, self.terms = (
            labelled.names[labelled.spans["coefficients"]],
            labelled.tested_terms,
        )
        if name and name in labelled.parts:
            part, self.design = labelled.parts[name], labelled.model.design.predictors.get(name)
            self.names, self.terms = part.labels.copy(), tuple(part.terms)
        elif name:
            self.inference, names = self.inference.whole, labelled.parameter_names[self.span]
            self.names, self.terms = pd.Index(names if len(names) > 1 else ["Intercept"]), ()
            if formula := labelled.model.design.predictors.get(name):
                self.names, self.terms = pd.Index(formula.names), formula.terms
                self.design = formula
        self.marked = np.zeros(len(self.inference.exempt), bool)
        self.places = np.arange(len(self.marked))[labelled.visible(self.span)]
        self.marked[self.places] = True
        self.names = self.names[self.marked[self.span]]

    def zero(self, columns: Iterable[int]) -> Hypothesis:
        return Hypothesis.zero(self.inference.fit, [self.span.start + j for j in columns])

    def type_three(self, term: Term) -> Hypothesis:
        """Return the Type III hypothesis of a term of a further predictor."""
        if self.design is None or len(self.design.names) != len(self.marked[self.span]):
            raise ValueError("Effects on the thresholds have tests of type 2 alone.")
        functions = TypeThree(self.design, self.inference.fit.aliased[self.span], False)
        L = functions.rows(self.terms.index(term)) @ np.eye(len(self.marked))[self.span]
        return Hypothesis(L, np.zeros(len(L)))


def cov_params(labelled: LabelledFit, full: bool = False) -> pd.DataFrame:
    """Label the covariance of the coefficients or, if `full`, of all the parameters."""
    inference = labelled.inference.whole if full else labelled.inference
    fit, names = inference.fit, pd.Index(labelled.parameter_names) if full else labelled.names
    lost = fit.aliased | (fit.separation != 0)
    covariance = np.where(lost | lost[:, None], np.nan, fit.covariance)
    np.fill_diagonal(covariance, inference.errors**2)
    shown = labelled.visible(slice(0, len(names))) if full else labelled.shown
    return pd.DataFrame(covariance[shown][:, shown], names[shown].copy(), names[shown].copy())


def conf_int(
    labelled: LabelledFit, alpha: float, method: str | None = None, predictor: str | None = None
) -> pd.DataFrame:
    """Label the limits of a predictor's coefficients, and warn of those that were not found."""
    method = choice("method", method, (None, "wald", "profile"))
    part = _Predictor(labelled, predictor)
    limits, profiled = (x[part.places] for x in part.inference.limits(alpha, method, part.marked))
    failed = profiled & np.isnan(limits).any(axis=1)
    if failed.any() and labelled.fit.convergence.converged:
        names = listing(np.array(flat_names(part.names))[failed])
        warn(ConvergenceWarning(f"A profile limit of {names} is NaN, as its refits failed."))
    return pd.DataFrame(limits, part.names, ["lower", "upper"])


def tests(
    labelled: LabelledFit,
    hypothesis: Any = None,
    by: str = "coefficient",
    type: int = 2,
    predictor: str | None = None,
    curves: bool = True,
) -> pd.DataFrame:
    """Label the three tests of a hypothesis, or of a predictor's coefficients or terms.

    The terms include the smooth ones, unless `curves` is false.
    """
    by = choice("by", by, ("coefficient", "term", "model"))
    whole_number("type", type, 2, 3)
    if hypothesis is not None:
        if by != "coefficient" or predictor is not None:
            other = "by" if predictor is None else "predictor"
            raise ValueError(f"Give either a hypothesis or {other}=, not both.")
        L, values, parts = labelled.parse(hypothesis)
        if (L * ~log_variances(labelled.fit)[: L.shape[1]])[:, variance_span(labelled.fit)].any():
            raise ValueError(
                "tests() takes no variance components. test_variances() tests each against 0, "
                "profile(name) against any value, and wald_test() takes any hypothesis."
            )
        return labelled.test_table([Hypothesis.general(L, values)], [", ".join(parts)])
    part = _Predictor(labelled, predictor)
    if by == "coefficient":
        part.inference.corrected_errors()  # which screens them all in one pass over the rows
        tested = (part.inference.testable | part.inference.fit.aliased)[part.places]
        columns = part.places[tested] - part.span.start
        table = labelled.test_table([part.zero([j]) for j in columns], part.names[tested])
        return (
            table
            if tested.all()
            else table.reindex(part.names).fillna({"df": 1}).astype({"df": int})
        )
    if predictor and not part.terms:
        raise ValueError(f"The {predictor} has no formula, and so no terms to test.")
    terms = [term for term in part.terms if term.factors and (curves or not term.has_curves)]
    if by == "model":
        return labelled.test_table([part.zero(j for t in terms for j in t.columns)], ["model"])
    labels = [term.name for term in terms]
    if type == 3:
        owner = part if predictor else labelled
        return labelled.test_table([owner.type_three(term) for term in terms], labels)
    above = ([t for t in terms if t.factors > term.factors] for term in terms)
    given = [part.zero(j for t in each for j in t.columns) for each in above]
    return labelled.test_table([part.zero(term.columns) for term in terms], labels, given)


def type_3_tests(labelled: LabelledFit) -> pd.DataFrame:
    """Label Wald's Type III tests, which need no refit, with their ``denominator`` df.

    The statistic is the plain one, and ``corrected`` marks a p-value that allows for few clusters.
    """
    rows = {}
    for term in (term for term in labelled.tested_terms if term.factors and not term.has_curves):
        tested, plain, own = labelled.type_three(term), (np.nan, np.nan), (np.nan, np.nan)
        if df := len(tested.L):
            plain, own = labelled.plain.inference.wald(tested), labelled.inference.wald(tested)
        corrected = not np.allclose(own, plain, equal_nan=True)
        rows[term.name] = df, own[1], plain[0], float(tail(own[0], df, own[1])), corrected
    columns = ["df", "denominator", "wald", "wald_p", "corrected"]
    return pd.DataFrame.from_dict(rows, "index", columns=columns).astype({"corrected": bool})


def predictor_table(labelled: LabelledFit, predictor: str, refits: bool = True) -> pd.DataFrame:
    """Label a predictor's estimates, reported 95% limits and p, and if `refits` the three tests.

    It leaves out the columns that need a refit, if none can be made.
    """
    if predictor not in predictor_names(labelled):
        return pd.DataFrame({"estimate": [], "se": []})
    part, can_refit = _Predictor(labelled, predictor), labelled.inference.first_fit.has_likelihood
    inference, span = part.inference, part.places
    columns = {"estimate": inference.estimates[span], "se": inference.errors[span]}
    table = pd.DataFrame(columns, part.names)
    if can_refit or not inference.needs_likelihood[span].any():
        table = table.join(conf_int(labelled, 0.05, None, predictor))
        table["p"] = inference.pvalues_among(part.marked)[span]
    if can_refit and refits:
        table = table.join(tests(labelled, predictor=predictor).drop(columns="df"))
    return table


def thresholds(labelled: LabelledFit) -> pd.DataFrame:
    """Label the estimates and errors of an ordinal model's thresholds."""
    if "thresholds" not in labelled.parts:
        raise ValueError("Only family='ordinal' has thresholds.")
    span, inference = labelled.spans["thresholds"], labelled.inference
    columns = {"estimate": inference.estimates[span], "se": inference.errors[span]}
    return pd.DataFrame(columns, labelled.parts["thresholds"].labels.copy())


def t_test(labelled: LabelledFit, hypothesis: Any) -> Contrasts:
    """Estimate and test each row of a hypothesis."""
    L, values, labels = labelled.parse(hypothesis)
    inference, bounded = labelled.inference.covering(L), labelled.fit.parameters.boundary
    on_bound = bounded[: L.shape[1]] & (inference.fit.separation == 0)
    for k in np.flatnonzero(L[:, on_bound].any(axis=1)):
        raise ValueError(
            f"{labels[k]} involves an estimate on a bound, which has no standard error. Use "
            "tests() for the likelihood-ratio test."
        )
    effect, sd, z, df = inference.contrasts(L, values)
    return Contrasts(df, *(pd.Series(x, labels) for x in (effect, sd, z, two_sided(z, df))))


def wald_test(labelled: LabelledFit, hypothesis: Any) -> JointTest:
    """Test the rows of a hypothesis jointly."""
    joint = Hypothesis.general(*labelled.parse(hypothesis)[:2])
    statistic, denominator = labelled.inference.covering(joint.L).wald(joint)
    return JointTest(statistic, len(joint.L), denominator)
