"""Generalised linear models as SAS's PROC GENMOD prints them."""

import numpy as np

from hlikmodels.reporting.document import Block, Facts, Summary, Table
from hlikmodels.reporting.styles import sas
from hlikmodels.reporting.styles.figures import Figures


def genmod(
    fit: Figures,
    alpha: float,
    facts: dict[str, str],
    goodness: Table,
    scale: tuple[str, float, float],
    source: str,
) -> Summary:
    """Lay out GENMOD's sections, in its order; `scale` is a name, a value and its error."""
    facts = {"Model": fit.design.formula} | facts
    if fit.coefficients.firth:
        facts["Likelihood Penalty"] = "Firth's bias correction"
    blocks: list[Block] = [
        Facts(list(facts.items()), "Model Information"),
        sas.observations(fit),
        *sas.class_levels(fit),
        goodness,
        sas.convergence(fit, "Convergence Status", by_gradient=False),
        sas.estimates_with_scales(fit, alpha, {scale[0]: scale[1:]}),
    ]
    remarks = [f"The {scale[0].lower()} parameter was {source}."]
    if fit.coefficients.robust:
        remarks.append("Standard errors are robust.")
    return Summary(sas.title(fit, "GENMOD"), blocks + fit.notes(*remarks))


def goodness_of_fit(
    fit: Figures, deviance: float, pearson: float, dispersion: float, df: int, loglike: float | None
) -> Table:
    """Tabulate the criteria; `loglike` lacks its factorials, and a quasi family has none."""
    sums = {"Deviance": deviance, "Scaled Deviance": deviance / dispersion}
    sums |= {"Pearson Chi-Square": pearson, "Scaled Pearson X2": pearson / dispersion}
    others, rows = {}, df + fit.rank
    if loglike is not None:
        others = {"Log Likelihood": loglike, "Full Log Likelihood": fit.llf}
        others |= sas.smaller_is_better(sas.criteria(fit.llf, fit.parameter_count, rows, rows))
    blank = [""] * len(others)
    cells = {
        "DF": [str(df)] * len(sums) + blank,
        "Value": sas.fixed((sums | others).values(), 4),
        "Value/DF": sas.fixed([x / (df or np.nan) for x in sums.values()], 4) + blank,
    }
    return sas.table("Criteria For Assessing Goodness Of Fit", "Criterion", [*sums, *others], cells)
