"""Generalised linear models as SAS's PROC GENMOD prints them."""

from typing import TYPE_CHECKING

import numpy as np
from scipy.special import gammaln

from hlikmodels.reporting.document import Block, Facts, Summary, Table
from hlikmodels.reporting.styles import sas
from hlikmodels.reporting.styles.logistic import log_orderings
from hlikmodels.reporting.styles.notes import notes
from hlikmodels.responses.families import Binomial, Poisson

if TYPE_CHECKING:
    from hlikmodels.results.glm.model import GLMResults


def genmod(results: "GLMResults", alpha: float) -> Summary:
    """Lay out GENMOD's sections, in its order."""
    normal = results.model.family == "gaussian"
    facts = {
        "Model": results._design.formula,
        "Distribution": "Normal" if normal else results._family_name.title(),
        "Link Function": results.model.link.capitalize(),
        "Modeled": results._modelled,
    }
    if results._fit.firth:
        facts["Likelihood Penalty"] = "Firth's bias correction"
    name, scale, error, how = _scale(results)
    blocks: list[Block] = [
        Facts(list(facts.items()), "Model Information"),
        sas.observations(results),
        *sas.class_levels(results),
        _goodness_of_fit(results),
        sas.convergence(results, "Convergence Status", by_gradient=False),
        sas.estimates_with_scales(results, alpha, {name: (scale, error)}),
    ]
    remarks = [f"The {name.lower()} parameter was {how}."]
    if results._fit.robust:
        remarks.append("Standard errors are robust.")
    return Summary(sas.title(results, "GENMOD"), blocks + notes(results, *remarks))


def _scale(results: "GLMResults") -> tuple[str, float, float, str]:
    """Return GENMOD's function of the dispersion: its name, value and error, and its source."""
    by_ml = "estimated by maximum likelihood"
    if results._has_theta:
        return "Dispersion", 1 / results.theta, results.theta_se / results.theta**2, by_ml
    power = -1 if results.model.family == "gamma" else 0.5
    scale = results.scale**power
    if len(results._fit.ancillary):
        return (
            "Scale",
            scale,
            scale * abs(power) * results._ancillary_covariance[0, 0] ** 0.5,
            by_ml,
        )
    dispersed = results._response.is_dispersed
    return "Scale", scale, 0.0, "estimated from Pearson's chi-square" if dispersed else "held fixed"


def _goodness_of_fit(results: "GLMResults") -> Table:
    response, df = results._response, results.df_resid
    deviance, pearson = results.deviance, float(np.sum(results._residuals("pearson") ** 2))
    sums = {"Deviance": deviance, "Scaled Deviance": deviance / results.scale}
    sums |= {"Pearson Chi-Square": pearson, "Scaled Pearson X2": pearson / results.scale}
    others = {}
    if response.has_likelihood:
        constant = log_orderings(results) if isinstance(response.family, Binomial) else 0.0
        if isinstance(response.family, Poisson):
            constant = -response.weighted(gammaln(response.family.y + 1)).sum()
        others = {"Log Likelihood": results.llf - constant, "Full Log Likelihood": results.llf}
        count, rows = results._fit.parameter_count, response.used_rows
        others |= sas.smaller_is_better(sas.criteria(results.llf, count, rows, rows))
    blank = [""] * len(others)
    cells = {
        "DF": [str(df)] * len(sums) + blank,
        "Value": sas.fixed((sums | others).values(), 4),
        "Value/DF": sas.fixed([x / (df or np.nan) for x in sums.values()], 4) + blank,
    }
    return sas.table("Criteria For Assessing Goodness Of Fit", "Criterion", [*sums, *others], cells)
