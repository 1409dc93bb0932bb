"""Linear mixed models as SAS's PROC MIXED prints them."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from hlikmodels._typing import Floats
from hlikmodels.inference.hypotheses import tail
from hlikmodels.inference.wald import two_sided
from hlikmodels.reporting.cautions import brief_names
from hlikmodels.reporting.document import Block, Facts, Summary, Table
from hlikmodels.reporting.formatting import listing, p_value
from hlikmodels.reporting.styles import sas
from hlikmodels.reporting.styles.notes import notes
from hlikmodels.results.containment import Containment

if TYPE_CHECKING:
    from hlikmodels.results.glm.hierarchical import HGLMResults


def criteria(results: "HGLMResults") -> dict[str, float]:
    """Return AIC, AICC and BIC, which count no variance of 0, and under REML no coefficient."""
    fit = results._fit
    zeros = sum(
        kind == "var" and estimate == 0
        for part in fit.components
        for (kind, _), estimate in zip(part.labels, part.estimates, strict=True)
    )
    removed = fit.regression.p if fit.is_restricted_gaussian else 0
    count, rows = fit.parameter_count - zeros - removed, results._response.used_rows - removed
    return sas.criteria(results.llf, count, max(rows, count + 2), _subjects(results))


def mixed(results: "HGLMResults", alpha: float) -> Summary:
    """Lay out MIXED's sections, in its order."""
    restricted = results._fit.is_restricted_gaussian
    facts = {
        "Model": results._design.formula,
        "Estimation Method": "REML" if restricted else results.method,
        "Degrees of Freedom Method": "Containment",
    }
    statistics = {f"-2 {'Res ' * restricted}Log Likelihood": -2 * results.llf}
    statistics |= sas.smaller_is_better(criteria(results))
    blocks: list[Block] = [
        Facts(list(facts.items()), "Model Information"),
        *sas.class_levels(results),
        sas.observations(results),
        sas.convergence(results, "Convergence Status"),
        _covariances(results),
        sas.values("Fit Statistics", statistics, 1),
    ]
    if not len(results._names):
        return Summary(sas.title(results, "Mixed"), blocks + notes(results))
    aliased = results._fit.aliased
    df = np.where(aliased, np.nan, Containment(results._design, aliased).by_column)
    blocks += [*_fixed_effects(results, df), *notes(results, *_overstated(results, df))]
    return Summary(sas.title(results, "Mixed"), blocks)


def _overstated(results: "HGLMResults", df: Floats) -> list[str]:
    """Give our p-values where containment would narrow an interval by more than a fiftieth."""
    ours = results.denominator_df.to_numpy()
    rows = (stdtrit(ours, 0.975) > 1.02 * stdtrit(df, 0.975)) & ~results._corrected
    if not rows.any():
        return []
    pairs = zip(brief_names(results)[rows], results.pvalues[rows], strict=True)
    verdicts = listing(f"{p_value(p)} for {name}" for name, p in pairs)
    return [
        "Containment gives more degrees of freedom than the groups supply. With Satterthwaite's, "
        f"the p-values to report are {verdicts}."
    ]


def _subjects(results: "HGLMResults") -> int:
    """Count the groups that every random term is nested in, or else those of the first term."""
    groups = [term.group.codes for term in results._design.random]
    coarsest = min(groups, key=np.max)
    nested = all(pd.Series(coarsest).groupby(codes).nunique().max() == 1 for codes in groups)
    return int((coarsest if nested else groups[0]).max()) + 1


def _covariances(results: "HGLMResults") -> Table:
    estimates = results.variance_components["estimate"].to_dict()
    if len(results._fit.ancillary) == 1:
        estimates["Residual"] = results.scale
    cells = {"Estimate": sas.fixed(estimates.values(), 4)}
    return sas.table("Covariance Parameter Estimates", "Cov Parm", list(estimates), cells)


def _fixed_effects(results: "HGLMResults", df: Floats) -> list[Block]:
    t = results.tvalues
    cells = sas.estimates(results, 4, "Estimate", "")[["Estimate", "Standard Error"]].copy()
    cells["DF"], cells["t Value"] = sas.fixed(df, 0), sas.fixed(t, 2)
    cells["Pr > |t|"] = sas.probabilities(two_sided(t.to_numpy(), df))
    blocks: list[Block] = [Table(cells, "Solution for Fixed Effects")]
    names, columns, wald = sas.term_tests(results, averaged=True)
    if names:
        counts = np.array([len(js) for js in columns])
        denominators = np.array([df[js[0]] if js else np.nan for js in columns])
        tests = {
            "Num DF": sas.fixed(counts, 0),
            "Den DF": sas.fixed(denominators, 0),
            "F Value": sas.fixed(wald / np.maximum(counts, 1), 2),
            "Pr > F": sas.probabilities(tail(np.array(wald), counts, denominators)),
        }
        blocks.append(sas.table("Type 3 Tests of Fixed Effects", "Effect", names, tests))
    return blocks
