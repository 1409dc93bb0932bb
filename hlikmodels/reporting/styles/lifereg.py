"""Parametric survival models as SAS's PROC LIFEREG prints them."""

import pandas as pd

from hlikmodels.reporting.document import Block, Facts, Summary
from hlikmodels.reporting.styles import sas
from hlikmodels.reporting.styles.figures import Figures


def lifereg(
    fit: Figures,
    alpha: float,
    distribution: str,
    censored: dict[str, int],
    loglikes: list[float],
    terms: pd.DataFrame,
    scales: pd.DataFrame,
) -> Summary:
    """Lay out LIFEREG's sections; `loglikes` are of the log time, if it is logged, and the time."""
    facts = {"Model": fit.design.formula, "Event": fit.design.survival.coding}
    facts["Noncensored Values"] = str(fit.nobs - sum(censored.values()))
    facts |= {f"{kind.title()} Censored Values": str(n) for kind, n in censored.items()}
    facts |= {"Name of Distribution": distribution, "Log Likelihood": f"{loglikes[0]:.10g}"}
    blocks: list[Block] = [Facts(list(facts.items()), "Model Information"), sas.observations(fit)]
    blocks += sas.class_levels(fit)
    titles = "Fit Statistics", "Fit Statistics (Unlogged Response)"
    for title, loglike in zip(titles, loglikes, strict=False):
        criteria = sas.criteria(loglike, fit.parameter_count, fit.nobs, fit.nobs)
        statistics = {"-2 Log Likelihood": -2 * loglike} | sas.smaller_is_better(criteria)
        blocks.append(sas.values(title, statistics, 3))
    blocks.append(sas.convergence(fit, "Convergence Status", by_gradient=False))
    blocks += sas.type_3(fit, terms, "Type III Analysis of Effects", averaged=True)
    named = {
        name.replace("shape", "Weibull Shape").replace("scale", "Scale"): (value, error)
        for name, value, error in scales[["estimate", "se"]].itertuples()
    }
    blocks.append(sas.estimates_with_scales(fit, alpha, named))
    remarks = ["Standard errors are robust."] if fit.coefficients.robust else []
    return Summary(sas.title(fit, "LIFEREG"), blocks + fit.notes(*remarks))
