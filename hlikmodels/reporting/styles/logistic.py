"""Binomial models as SAS's PROC LOGISTIC prints them."""

import numpy as np
import pandas as pd

from hlikmodels._typing import Floats
from hlikmodels.reporting import formatting as fmt
from hlikmodels.reporting.document import Block, Facts, Summary, Table
from hlikmodels.reporting.styles import sas
from hlikmodels.reporting.styles.figures import Figures

_CODING = (
    "Factors have 0/1 coding. In PROC LOGISTIC, ask for param=ref and name the event, as in "
    "event='1': its defaults are effect coding and the first sorted outcome."
)


def logistic(
    fit: Figures,
    alpha: float,
    link: str,
    counts: Floats,
    loglike: float,
    tests: tuple[pd.Series, pd.DataFrame] | None,
    pairs: Floats | None,
) -> Summary:
    """Lay out LOGISTIC's sections, in its order.

    `counts` has each row's events and non-events; `tests` those of the model and of its terms; and
    `pairs` the numbers that are concordant, discordant and tied.
    """
    design, outcome = fit.design, fit.design.values
    values = [str(level) for level in outcome.levels or (0, 1)]
    if outcome.trials is not None or len(values) != 2:
        values = ["Nonevent", "Event"]
    profile = {outcome.name: values[::-1], "Total Frequency": sas.fixed(counts.sum(axis=1), 0)}
    if design.weights is not None:
        profile["Total Weight"] = sas.fixed(counts @ design.weights, 3)
    facts = [("Formula", design.formula), ("Model", f"binary {link}")]
    if fit.coefficients.firth:
        facts.append(("Likelihood Penalty", "Firth's bias correction"))
    blocks: list[Block] = [
        Facts(facts, "Model Information"),
        sas.observations(fit),
        sas.table("Response Profile", "Ordered Value", ["1", "2"], profile),
        Facts([("Probability modeled is", f"{outcome.name}={values[1]}")]),
        *sas.class_levels(fit),
        sas.convergence(fit, "Model Convergence Status"),
        *_tests(fit, -2 * loglike, counts.sum(), tests),
    ]
    cells = sas.estimates(fit, 4, "Estimate", "Wald Chi-Square")
    blocks.append(Table(cells, "Analysis of Maximum Likelihood Estimates"))
    if link == "logit" and sas.has_ratio(fit).any():
        blocks.append(_odds_ratios(fit, alpha))
    if pairs is not None:
        blocks.append(_association(pairs, counts.sum()))
    remarks = [_CODING]
    if fit.coefficients.robust:
        remarks.append("Standard errors and the Wald and score tests are robust.")
    return Summary(sas.title(fit, "LOGISTIC"), blocks + fit.notes(*remarks))


def _tests(
    fit: Figures, deviance: float, size: float, tests: tuple[pd.Series, pd.DataFrame] | None
) -> list[Block]:
    def criteria(deviance: float, count: int) -> list[str]:
        return sas.fixed(deviance + count * np.array([2, np.log(size), 0]), 3)

    intercepts, rows = fit.intercepts, ["AIC", "SC", "-2 Log L"]
    fitted = criteria(deviance, fit.rank)
    if tests is None:
        return [sas.table("Model Fit Statistics", "Criterion", rows, {"Intercept Only": fitted})]
    null = criteria(deviance + tests[0]["lr"], intercepts)
    cells = {"Intercept Only": null, "Intercept and Covariates": fitted}
    if not intercepts:
        cells = {"Without Covariates": null, "With Covariates": fitted}
    return [
        sas.table("Model Fit Statistics", "Criterion", rows, cells),
        sas.global_tests(tests[0]),
        *sas.type_3(fit, tests[1], "Type 3 Analysis of Effects"),
    ]


def _odds_ratios(fit: Figures, alpha: float) -> Table:
    labels = list(fit.coefficients.names)
    for term in fit.design.terms:
        if len(term.factors) == len(term.levels) == 1:
            [(reference, *others)] = term.levels.values()
            if len(others) == len(term.columns):
                for j, level in zip(term.columns, others, strict=True):
                    labels[j] = f"{term.name} {level} vs {reference}"
    estimates, heading = fit.coefficients.estimates, f"{fmt.level(alpha)} Wald Confidence Limits"
    lower, upper = sas.wald_limits(estimates, fit.coefficients.errors, alpha)
    columns = {
        ("", "Point Estimate"): estimates,
        (heading, "Lower"): lower,
        (heading, "Upper"): upper,
    }
    with np.errstate(over="ignore"):
        cells = {key: [_ratio(x) for x in np.exp(values)] for key, values in columns.items()}
    frame = pd.DataFrame(cells, pd.Index(labels, name="Effect"))
    return Table(frame[sas.has_ratio(fit)], "Odds Ratio Estimates")


def _ratio(x: float) -> str:
    return "<0.001" if x < 0.001 else ">999.999" if x > 999.999 else sas.fixed([x], 3)[0]


def _association(kinds: Floats, n: float) -> Table:
    pairs, excess = kinds.sum(), kinds[0] - kinds[1]
    with np.errstate(invalid="ignore", divide="ignore"):
        shares = [*sas.fixed(100 * kinds / pairs, 1), f"{pairs:.0f}"]
        indices = list(excess / np.array([pairs, kinds[:2].sum(), n * (n - 1) / 2]))
    indices.append((1 + indices[0]) / 2)
    rows = ["Percent Concordant", "Percent Discordant", "Percent Tied", "Pairs"]
    names = ["Somers' D", "Gamma", "Tau-a", "c"]
    cells = {"Value": shares, "Index": names, "Estimate": sas.fixed(indices, 3)}
    return sas.table(
        "Association of Predicted Probabilities and Observed Responses", "", rows, cells
    )
