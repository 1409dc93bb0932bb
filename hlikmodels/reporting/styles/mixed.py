"""Linear mixed models as SAS's PROC MIXED prints them."""

import numpy as np
import pandas as pd
from scipy.special import fdtrc, stdtrit

from hlikmodels._typing import Floats
from hlikmodels.reporting.departures import verdicts
from hlikmodels.reporting.document import Block, Facts, Summary, Table
from hlikmodels.reporting.styles import sas
from hlikmodels.reporting.styles.figures import Figures


def mixed(
    fit: Figures,
    restricted: bool,
    scale: float | None,
    criteria: dict[str, float],
    df: Floats,
    terms: pd.DataFrame,
) -> Summary:
    """Lay out MIXED's sections, in its order; `df` are the coefficients', by containment."""
    facts = {
        "Model": fit.design.formula,
        "Estimation Method": "REML" if restricted else fit.method,
        "Degrees of Freedom Method": "Containment",
    }
    statistics = {f"-2 {'Res ' * restricted}Log Likelihood": -2 * fit.llf}
    statistics |= sas.smaller_is_better(criteria)
    variances = {part.name: part.estimate for part in fit.components}
    variances |= {} if scale is None else {"Residual": scale}
    estimates = {"Estimate": sas.fixed(variances.values(), 4)}
    blocks: list[Block] = [
        Facts(list(facts.items()), "Model Information"),
        *sas.class_levels(fit),
        sas.observations(fit),
        sas.convergence(fit, "Convergence Status"),
        sas.table("Covariance Parameter Estimates", "Cov Parm", list(variances), estimates),
        sas.values("Fit Statistics", statistics, 1),
    ]
    df = np.where(fit.coefficients.aliased, np.nan, df)
    if len(df):
        blocks += _fixed_effects(fit, df, terms)
    return Summary(sas.title(fit, "Mixed"), blocks + fit.notes(*_overstated(fit, df)))


def _overstated(fit: Figures, df: Floats) -> list[str]:
    """Give our p-values where containment would narrow an interval by more than a fiftieth."""
    ours = fit.coefficients
    rows = (stdtrit(ours.df, 0.975) > 1.02 * stdtrit(df, 0.975)) & ~ours.corrected
    if not rows.any():
        return []
    return [
        "Containment gives more degrees of freedom than the groups supply. With Satterthwaite's, "
        f"the p-values to report are {verdicts(ours, fit.pvalues, rows)}."
    ]


def _fixed_effects(fit: Figures, df: Floats, terms: pd.DataFrame) -> list[Block]:
    cells = sas.estimates(fit, 4, "Estimate", "")[["Estimate", "Standard Error"]].copy()
    cells["DF"], cells["t Value"] = sas.fixed(df, 0), sas.fixed(fit.z, 2)
    cells["Pr > |t|"] = sas.probabilities(fit.plain_pvalues(df))
    blocks: list[Block] = [Table(cells, "Solution for Fixed Effects")]
    if len(terms):
        counts = terms["df"].to_numpy()
        f = terms["wald"].to_numpy() / np.maximum(counts, 1)
        denominators = np.array([df[js[0]] if js else np.nan for js in terms["columns"]])
        tests = {
            "Num DF": sas.fixed(counts, 0),
            "Den DF": sas.fixed(denominators, 0),
            "F Value": sas.fixed(f, 2),
            "Pr > F": sas.probabilities(fdtrc(counts, denominators, f)),
        }
        blocks.append(
            sas.table("Type 3 Tests of Fixed Effects", "Effect", list(terms.index), tests)
        )
    return blocks
