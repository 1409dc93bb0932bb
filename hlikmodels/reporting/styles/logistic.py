"""Binomial models as SAS's PROC LOGISTIC prints them."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.special import gammaln

from hlikmodels._typing import Floats
from hlikmodels.inference.survival.concordance import concordance
from hlikmodels.reporting.document import Block, Facts, Summary, Table
from hlikmodels.reporting.styles import sas
from hlikmodels.reporting.styles.notes import notes

if TYPE_CHECKING:
    from hlikmodels.results.glm.model import GLMResults

_CODING = (
    "Factors have 0/1 coding. In PROC LOGISTIC, ask for param=ref and name the event, as in "
    "event='1': its defaults are effect coding and the first sorted outcome."
)


def logistic(results: "GLMResults", alpha: float) -> Summary:
    """Lay out LOGISTIC's sections, in its order."""
    design, outcome = results._design, results._design.values
    trials = np.ones(results.nobs) if outcome.trials is None else outcome.trials
    events = results.model.response.family.y * trials
    counts = np.array([events, trials - events])
    values = [str(level) for level in outcome.levels or (0, 1)]
    if outcome.trials is not None or len(values) != 2:
        values = ["Nonevent", "Event"]
    profile = {outcome.name: values[::-1], "Total Frequency": sas.fixed(counts.sum(axis=1), 0)}
    if design.weights is not None:
        profile["Total Weight"] = sas.fixed(counts @ design.weights, 3)
    facts = [("Formula", design.formula), ("Model", f"binary {results.model.link}")]
    if results._fit.firth:
        facts.append(("Likelihood Penalty", "Firth's bias correction"))
    blocks: list[Block] = [
        Facts(facts, "Model Information"),
        sas.observations(results),
        sas.table("Response Profile", "Ordered Value", ["1", "2"], profile),
        Facts([("Probability modeled is", f"{outcome.name}={values[1]}")]),
        *sas.class_levels(results),
        sas.convergence(results, "Model Convergence Status"),
        *_tests(results, counts),
    ]
    cells = sas.estimates(results, 4, "Estimate", "Wald Chi-Square")
    blocks.append(Table(cells, "Analysis of Maximum Likelihood Estimates"))
    if results.model.link == "logit" and sas.has_ratio(results).any():
        blocks.append(_odds_ratios(results, alpha))
    fitted = results.fittedvalues.to_numpy()[design.kept]
    if not results._intercepts.all() and np.isfinite(fitted).all():
        blocks.append(_association(fitted, counts))
    remarks = [_CODING]
    if results._fit.robust:
        remarks.append("Standard errors and the Wald and score tests are robust.")
    return Summary(sas.title(results, "LOGISTIC"), blocks + notes(results, *remarks))


def log_orderings(results: "GLMResults") -> float:
    """Return the part of the log-likelihood that is due to binomial coefficients."""
    design, trials = results._design, results._design.values.trials
    if trials is None:
        return 0.0
    events = results._response.family.y * trials
    logs = gammaln(trials + 1) - gammaln(events + 1) - gammaln(trials - events + 1)
    return float(np.sum(logs * (1 if design.weights is None else design.weights)))


def _tests(results: "GLMResults", counts: Floats) -> list[Block]:
    # SAS counts each trial as a row, so its likelihood has no binomial coefficient.
    deviance, size = 2 * (log_orderings(results) - results.llf), counts.sum()

    def criteria(deviance: float, count: int) -> list[str]:
        return sas.fixed(deviance + count * np.array([2, np.log(size), 0]), 3)

    intercepts, rows = results._intercepts.sum(), ["AIC", "SC", "-2 Log L"]
    fitted = criteria(deviance, results._fit.regression.p)
    if results._intercepts.all():
        return [sas.table("Model Fit Statistics", "Criterion", rows, {"Intercept Only": fitted})]
    null = criteria(deviance + results._plain.tests(by="model")["lr"].iloc[0], intercepts)
    cells = {"Intercept Only": null, "Intercept and Covariates": fitted}
    if not intercepts:
        cells = {"Without Covariates": null, "With Covariates": fitted}
    return [
        sas.table("Model Fit Statistics", "Criterion", rows, cells),
        sas.global_tests(results),
        *sas.type_3(results, "Type 3 Analysis of Effects"),
    ]


def _odds_ratios(results: "GLMResults", alpha: float) -> Table:
    labels = list(results._names)
    for term in results._terms:
        if len(term.factors) == len(term.levels) == 1:
            [(reference, *others)] = term.levels.values()
            if len(others) == len(term.columns):
                for j, level in zip(term.columns, others, strict=True):
                    labels[j] = f"{term.name} {level} vs {reference}"
    limits = sas.wald_intervals(results, alpha)
    heading = f"{100 * (1 - alpha):g}% Wald Confidence Limits"
    columns = {("", "Point Estimate"): results.params}
    columns |= {(heading, end.capitalize()): limits[end] for end in limits}
    with np.errstate(over="ignore"):
        cells = {key: [_ratio(x) for x in np.exp(values)] for key, values in columns.items()}
    frame = pd.DataFrame(cells, pd.Index(labels, name="Effect"))
    return Table(frame[sas.has_ratio(results)], "Odds Ratio Estimates")


def _ratio(x: float) -> str:
    return "<0.001" if x < 0.001 else ">999.999" if x > 999.999 else sas.fixed([x], 3)[0]


def _association(fitted: Floats, counts: Floats) -> Table:
    """Compare every event with every non-event: concordance, with all the times equal."""
    status, used = np.repeat([1, 0], len(fitted)), counts.ravel() > 0
    score, weights = np.tile(fitted, 2)[used], counts.ravel()[used]
    found = concordance(score, np.zeros(len(score)), status[used], weights=weights)
    kinds = np.array([found.concordant, found.discordant, found.tied_score])
    pairs, excess, n = kinds.sum(), kinds[0] - kinds[1], counts.sum()
    with np.errstate(invalid="ignore", divide="ignore"):
        shares = [*sas.fixed(100 * kinds / pairs, 1), f"{pairs:.0f}"]
        indices = [*(excess / np.array([pairs, kinds[:2].sum(), n * (n - 1) / 2])), found.estimate]
    rows = ["Percent Concordant", "Percent Discordant", "Percent Tied", "Pairs"]
    names = ["Somers' D", "Gamma", "Tau-a", "c"]
    cells = {"Value": shares, "Index": names, "Estimate": sas.fixed(indices, 3)}
    return sas.table(
        "Association of Predicted Probabilities and Observed Responses", "", rows, cells
    )
