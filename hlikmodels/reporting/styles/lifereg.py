"""Parametric survival models as SAS's PROC LIFEREG prints them."""

from typing import TYPE_CHECKING

import numpy as np

from hlikmodels.reporting.document import Block, Facts, Summary
from hlikmodels.reporting.styles import sas
from hlikmodels.reporting.styles.notes import notes

if TYPE_CHECKING:
    from hlikmodels.results.survreg.model import SurvRegResults


def logged_loglike(results: "SurvRegResults") -> float:
    """Return the log-likelihood of the log time, which lacks the Jacobian of the exact times."""
    response = results._response
    jacobians = response.weighted(response.jacobians * np.ones(response.n))
    return float(results._fit.loglike - jacobians.sum())


def lifereg(results: "SurvRegResults", alpha: float) -> Summary:
    """Lay out LIFEREG's sections, in its order."""
    response, loglikes = results._response, {"Fit Statistics": logged_loglike(results)}
    if response.logged:
        loglikes["Fit Statistics (Unlogged Response)"] = results._fit.loglike
    blocks: list[Block] = [_information(results), sas.observations(results)]
    blocks += sas.class_levels(results)
    for title, loglike in loglikes.items():
        criteria = sas.criteria(loglike, results._fit.parameter_count, results.nobs, results.nobs)
        statistics = {"-2 Log Likelihood": -2 * loglike} | sas.smaller_is_better(criteria)
        blocks.append(sas.values(title, statistics, 3))
    blocks.append(sas.convergence(results, "Convergence Status", by_gradient=False))
    blocks += sas.type_3(results, "Type III Analysis of Effects", averaged=True)
    table = results.scale_table()
    names = [x.replace("shape", "Weibull Shape").replace("scale", "Scale") for x in table.index]
    scales = dict(zip(names, zip(table["estimate"], table["se"], strict=True), strict=True))
    blocks.append(
        sas.estimates_with_scales(results, alpha, scales or {"Scale": (results.scale, 0.0)})
    )
    remarks = ["Standard errors are robust."] if results._fit.robust else []
    return Summary(sas.title(results, "LIFEREG"), blocks + notes(results, *remarks))


def _information(results: "SurvRegResults") -> Facts:
    response = results._response
    right, left = np.isinf(response.upper), np.isinf(response.lower)
    kinds = {"Noncensored": response.exact, "Right Censored": right, "Left Censored": left}
    kinds["Interval Censored"] = ~(right | left | response.exact)
    facts = {"Model": results._design.formula, "Event": results._design.survival.coding}
    facts |= {f"{kind} Values": str(rows.sum()) for kind, rows in kinds.items()}
    facts["Name of Distribution"] = results.model.family.title
    facts["Log Likelihood"] = f"{logged_loglike(results):.10g}"
    return Facts(list(facts.items()), "Model Information")
