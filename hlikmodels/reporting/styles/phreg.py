"""Cox models as SAS's PROC PHREG prints them."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from hlikmodels._typing import Floats
from hlikmodels.reporting import formatting as fmt
from hlikmodels.reporting.document import Block, Facts, Summary, Table
from hlikmodels.reporting.styles import sas
from hlikmodels.reporting.styles.figures import CoxTests, Figures, FrailtyTests

_TIES = {"efron": "EFRON", "breslow": "BRESLOW", "exact": "DISCRETE", "marginal": "EXACT"}
_MOST_STRATA_LISTED = 50


class Frailties(NamedTuple):
    """Wald's statistic of the coefficients and effects together, and that of the effects."""

    distribution: str
    wald: float
    effects_wald: float
    effects_df: float


def phreg(
    fit: Figures,
    alpha: float,
    ties: str,
    terms: pd.DataFrame,
    tests: CoxTests | None,
    profile: pd.DataFrame | None,
) -> Summary:
    """Lay out PHREG's sections, in its order; `profile` has the limits of a Firth fit."""
    blocks, fitted = _opening(fit, ties), sas.fixed([-2 * fit.llf, fit.aic, fit.bic], 3)
    cells = {"Value": fitted}
    if tests is not None:
        null = sas.fixed([tests.overall["lr"] - 2 * fit.llf] * 3, 3)
        cells = {"Without Covariates": null, "With Covariates": fitted}
    blocks.append(sas.table("Model Fit Statistics", "Criterion", ["-2 LOG L", "AIC", "SBC"], cells))
    robust = tests if fit.coefficients.robust else None
    if tests is not None:
        blocks.append(sas.global_tests(tests.overall, robust.model_based if robust else None))
        blocks += sas.type_3(fit, terms, "Type 3 Tests")
    blocks += _estimates(fit, alpha, robust.model_errors if robust else None, profile)
    return Summary(sas.title(fit, "PHREG"), blocks + fit.notes())


def _opening(fit: Figures, ties: str, frailty: str = "") -> list[Block]:
    design = fit.design
    facts = {"Model": design.formula, "Event": design.survival.coding, "Ties Handling": _TIES[ties]}
    if design.weights is not None:
        facts["Sum of Weights"] = f"{design.weights.sum():g}"
    if frailty:
        facts["Frailty"] = f"{frailty.upper()} (method {fit.method})"
    if fit.coefficients.firth:
        facts["Likelihood Penalty"] = "Firth's bias correction"
    return [
        Facts(list(facts.items()), "Model Information"),
        sas.observations(fit),
        *sas.class_levels(fit),
        _counts(fit),
        sas.convergence(fit, "Convergence Status"),
    ]


def _counts(fit: Figures) -> Table:
    strata = fit.design.strata
    codes = np.zeros(fit.nobs, int) if strata is None else strata.codes
    total, events = np.bincount(codes), np.bincount(codes, fit.design.survival.status > 0)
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


def with_frailties(
    fit: Figures,
    alpha: float,
    ties: str,
    terms: pd.DataFrame,
    found: FrailtyTests,
    frailties: Frailties,
) -> Summary:
    """Lay out the sections of PHREG with a RANDOM statement."""
    distribution, wald, effects_wald, effects_df = frailties
    statistics, df = [2 * (found.conditional - found.null), wald], found.effective_parameters
    overall = {
        "Chi-Square": sas.fixed(statistics, 4),
        "Adjusted DF": sas.fixed([df, df], 2),
        "Pr > ChiSq": sas.p_values(statistics, df),
    }
    parts = fit.components
    kind = "ML" if fit.method in ("ML", "PPL") else "REML"
    variances = {
        f"{kind} Estimate": sas.fixed((part.estimate for part in parts), 4),
        "Standard Error": sas.fixed((part.error for part in parts), 4),
    }
    groups = [part.group for part in parts]
    simple = all((part.kind, part.column) == ("var", "Intercept") for part in parts)
    parameters, adjusted = groups if simple else [part.name for part in parts], terms["adjusted_df"]
    by_term = [*terms["wald"], effects_wald if any(part.estimate for part in parts) else np.nan]
    cells = sas.chi_squares(by_term, [*terms["df"], np.nan], "Wald Chi-Square")
    cells["Adjusted DF"] = sas.fixed([*adjusted, max(effects_df, 0)], 4)
    cells["Adjusted Pr > ChiSq"] = sas.p_values(by_term, [*adjusted, effects_df])
    blocks = [
        *_opening(fit, ties, distribution),
        Facts([("Marginal Loglikelihood", f"{found.marginal:.5f}")]),
        sas.table(sas.GLOBAL_TITLE, "Test", ["Likelihood Ratio", "Wald"], overall),
        sas.table("Covariance Parameter Estimates", "Cov Parm", parameters, variances),
        sas.table(
            "Type 3 Tests", "Effect", [*terms.index, ", ".join(dict.fromkeys(groups))], cells
        ),
        *_estimates(fit, alpha, None, None),
    ]
    return Summary(sas.title(fit, "PHREG"), blocks + fit.notes())


@np.errstate(over="ignore", invalid="ignore")
def _estimates(
    fit: Figures, alpha: float, model_errors: Floats | None, profile: pd.DataFrame | None
) -> list[Block]:
    estimates, errors = fit.coefficients.estimates, fit.coefficients.errors
    if not len(estimates):
        return []
    cells = sas.estimates(fit, 5, "Parameter Estimate", "Chi-Square")
    if model_errors is not None:
        cells.insert(3, "StdErr Ratio", sas.fixed(errors / model_errors, 3))
    shown, level = np.where(sas.has_ratio(fit), 1, np.nan), fmt.level(alpha)
    cells["Hazard Ratio"] = sas.fixed(shown * np.exp(estimates), 3)
    limits = sas.wald_limits(estimates, errors, alpha) if profile is None else profile.T.to_numpy()
    lower, upper = (sas.fixed(shown * np.exp(limit), 3) for limit in limits)
    ends, title = {"Lower": lower, "Upper": upper}, "Analysis of Maximum Likelihood Estimates"
    if profile is None:
        return [Table(cells.assign(**{f"{level} {end} Limit": ends[end] for end in ends}), title)]
    heading = f"{level} Hazard Ratio Profile Likelihood Confidence Limits"
    return [Table(cells, title), Table(pd.DataFrame(ends, cells.index), heading)]
