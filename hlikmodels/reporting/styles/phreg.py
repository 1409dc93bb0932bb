"""Cox models as SAS's PROC PHREG prints them."""

from typing import TYPE_CHECKING, cast

import numpy as np
import pandas as pd

from hlikmodels.inference.survival.penalised_tests import adjusted_df, joint_wald
from hlikmodels.reporting.document import Block, Facts, Summary, Table
from hlikmodels.reporting.styles import sas
from hlikmodels.reporting.styles.notes import notes

if TYPE_CHECKING:
    from hlikmodels.results.cox.model import CoxResults, FrailtyResults

_TIES = {"efron": "EFRON", "breslow": "BRESLOW", "exact": "DISCRETE", "marginal": "EXACT"}
_MOST_STRATA_LISTED = 50


def phreg(results: "CoxResults", alpha: float) -> Summary:
    """Lay out PHREG's sections, in its order."""
    blocks: list[Block] = [
        _information(results),
        sas.observations(results),
        *sas.class_levels(results),
        _counts(results),
        sas.convergence(results, "Convergence Status"),
    ]
    if results._design.random:
        blocks += _random_tests(cast("FrailtyResults", results))
    else:
        blocks += _tests(results)
    if len(results._names):
        blocks += _estimates(results, alpha)
    return Summary(sas.title(results, "PHREG"), blocks + notes(results))


def _information(results: "CoxResults") -> Facts:
    design = results._design
    facts = {
        "Model": design.formula,
        "Event": results._outcome.coding,
        "Ties Handling": _TIES[results.model.ties],
    }
    if design.weights is not None:
        facts["Sum of Weights"] = f"{design.weights.sum():g}"
    if design.random:
        facts["Frailty"] = f"{results.model.frailty.upper()} (method {results.method})"
    if results._fit.firth:
        facts["Likelihood Penalty"] = "Firth's bias correction"
    return Facts(list(facts.items()), "Model Information")


def _counts(results: "CoxResults") -> Table:
    strata, codes = results._design.strata, results._strata_of(results._design)
    total, events = np.bincount(codes), np.bincount(codes, results._outcome.status > 0)
    index = None
    if strata is not None and len(total) <= _MOST_STRATA_LISTED:
        total, events = np.append(total, total.sum()), np.append(events, events.sum())
        index = pd.Index([*map(str, strata.levels), "Total"], name="Stratum")
    else:
        total, events = total.sum(keepdims=True), events.sum(keepdims=True)
    cells = {
        "Total": sas.fixed(total, 0),
        "Event": sas.fixed(events, 0),
        "Censored": sas.fixed(total - events, 0),
        "Percent Censored": sas.fixed(100 * (1 - events / total), 2),
    }
    return Table(pd.DataFrame(cells, index), "Summary of the Number of Event and Censored Values")


def _tests(results: "CoxResults") -> list[Block]:
    criteria = ["-2 LOG L", "AIC", "SBC"]
    fitted = sas.fixed([-2 * results.llf, results.aic, results.bic], 3)
    if not results._fit.regression.p:
        return [sas.table("Model Fit Statistics", "Criterion", criteria, {"Value": fitted})]
    tests = results._plain.tests(by="model").iloc[0]
    null = sas.fixed([tests["lr"] - 2 * results.llf] * 3, 3)
    cells = {"Without Covariates": null, "With Covariates": fitted}
    overall = sas.global_tests(results)
    if results._fit.robust:
        plain = results._model_based._plain.tests(by="model").iloc[0]
        rows = {"Likelihood Ratio": tests["lr"]}
        for name in ("Score", "Wald"):
            rows[f"{name} (Model-Based)"] = plain[name.lower()]
            rows[f"{name} (Sandwich)"] = tests[name.lower()]
        columns = sas.chi_squares(list(rows.values()), tests["df"])
        overall = sas.table(sas.GLOBAL_TITLE, "Test", list(rows), columns)
    statistics = sas.table("Model Fit Statistics", "Criterion", criteria, cells)
    return [statistics, overall, *sas.type_3(results, "Type 3 Tests")]


def _random_tests(results: "FrailtyResults") -> list[Block]:
    fit = results._fit
    found, (wald, effects_wald) = fit.likelihoods, joint_wald(fit)
    statistics = [2 * (found.conditional - results._null_loglike), wald]
    df = found.effective_parameters
    overall = {
        "Chi-Square": sas.fixed(statistics, 4),
        "Adjusted DF": sas.fixed([df, df], 2),
        "Pr > ChiSq": sas.p_values(statistics, df),
    }
    components = results.variance_components
    kind = "ML" if results.method in ("ML", "PPL") else "REML"
    variances = {
        f"{kind} Estimate": sas.fixed(components["estimate"], 4),
        "Standard Error": sas.fixed(components["se"], 4),
    }
    groups = [layout.group for layout in results._layouts]
    simple = all(layout.columns == ("Intercept",) for layout in results._layouts)
    parameters = groups if simple and len(groups) == len(components) else list(components.index)

    names, columns, by_term = sas.term_tests(results)
    counts = [len(js) for js in columns]
    finite = [bool(js) and not (fit.separation[js] != 0).any() for js in columns]
    adjusted = [
        adjusted_df(fit, js) if ok else np.nan for js, ok in zip(columns, finite, strict=True)
    ]
    effects_df = sum(fit.laplace.effective_sizes(fit.laplace.joint_inverse.entries))
    by_term = [*by_term, effects_wald if components["estimate"].any() else np.nan]
    cells = sas.chi_squares(by_term, [*counts, np.nan], "Wald Chi-Square")
    cells["Adjusted DF"] = sas.fixed([*adjusted, max(effects_df, 0)], 4)
    cells["Adjusted Pr > ChiSq"] = sas.p_values(by_term, [*adjusted, effects_df])
    return [
        Facts([("Marginal Loglikelihood", f"{found.marginal:.5f}")]),
        sas.table(sas.GLOBAL_TITLE, "Test", ["Likelihood Ratio", "Wald"], overall),
        sas.table("Covariance Parameter Estimates", "Cov Parm", parameters, variances),
        sas.table("Type 3 Tests", "Effect", [*names, ", ".join(dict.fromkeys(groups))], cells),
    ]


@np.errstate(over="ignore")
def _estimates(results: "CoxResults", alpha: float) -> list[Block]:
    cells = sas.estimates(results, 5, "Parameter Estimate", "Chi-Square")
    if results._fit.robust:
        cells.insert(3, "StdErr Ratio", sas.fixed(results.bse / results._model_based.bse, 3))
    shown = np.where(sas.has_ratio(results), 1, np.nan)
    cells["Hazard Ratio"] = sas.fixed(shown * np.exp(results.params), 3)
    firth, level = results._fit.firth, f"{100 * (1 - alpha):g}%"
    limits = results.conf_int(alpha, "profile") if firth else sas.wald_intervals(results, alpha)
    ends = {end.capitalize(): sas.fixed(shown * np.exp(limits[end]), 3) for end in limits}
    title = "Analysis of Maximum Likelihood Estimates"
    if not firth:
        return [Table(cells.assign(**{f"{level} {end} Limit": ends[end] for end in ends}), title)]
    profile = f"{level} Hazard Ratio Profile Likelihood Confidence Limits"
    return [Table(cells, title), Table(pd.DataFrame(ends, cells.index), profile)]
