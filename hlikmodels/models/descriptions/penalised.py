"""The summary of a penalised fit, which has no tests or intervals to lay out."""

import numpy as np
import pandas as pd

from hlikmodels._typing import Bools, Floats
from hlikmodels.inference.tuning import Trace
from hlikmodels.models.descriptions.base import Describer
from hlikmodels.reporting import formatting as fmt
from hlikmodels.reporting.description import Fact
from hlikmodels.reporting.document import Block, Facts, Summary, Table, notes
from hlikmodels.reporting.formatting import flat_names, listing
from hlikmodels.results.base import Results
from hlikmodels.results.prediction.answers import WHY_NO_TESTS
from hlikmodels.results.regularized.model import RegularizedResults

_MOST_SHOWN = 50


def summarise(
    fit: RegularizedResults,
    held: Describer[Results],
    trace: Trace,
    free: Bools,
    spread: Floats | None,
) -> Summary:
    """Add to the description of the fit that is `held` at the estimates.

    The `free` coefficients have no penalty, and `spread` standardised the columns.
    """
    blocks: list[Block] = [Facts(_facts(fit, held, trace, spread is not None))]
    zero, remarks = (fit.params == 0).to_numpy(), []
    if not zero.all():
        blocks.append(Table(_coefficients(fit.params, held, free, spread), "Coefficients"))
    if fit.model.effects is not None:
        blocks.append(Table(fit.variance_components.apply(fmt.column), "Variance components"))
    if zero.any():
        remarks.append(f"Exactly 0: {listing(flat_names(fit.params.index[zero]))}.")
    if np.count_nonzero(~zero) > _MOST_SHOWN:
        remarks.append(f"The table has the {_MOST_SHOWN} largest effects; params has them all.")
    if trace.is_still_falling:
        remarks.append("The criterion is least at the smallest alpha; alphas= can go further.")
    title = fmt.heading(f"{held.title}, {fit.penalty} penalty", fit.converged)
    return Summary(title, blocks + notes([*remarks, WHY_NO_TESTS], fit.warnings))


def _facts(
    fit: RegularizedResults, held: Describer[Results], trace: Trace, standardised: bool
) -> list[Fact]:
    facts = held.data_facts()
    if fit.model.effects is not None:
        facts.append(("Method", f"penalised {held.results.method}"))
    mixture = f", L1_wt = {fit.L1_wt:g}" if 0 < fit.L1_wt < 1 else ""
    facts.append(("Penalty", f"alpha = {fmt.number(fit.alpha)}{mixture}"))
    facts.append(("Standardised", "yes" if standardised else "no"))
    if (found := trace.tuning) is not None:
        rule = "minimum" if fit.alpha == fit.alpha_min else "one-SE rule"
        how = f"{found.folds}-fold cross-validation, {rule}" if found.folds else found.name
        facts.append(("Chosen by", how))
    if len(held.fit.ancillary) and not {"Theta", "Log dispersion"} & set(dict(facts)):
        facts.append(("Scale", listing(map(fmt.number, np.ravel(fit.scale)))))
    facts.append(("Non-zero", f"{len(fit.selected):,} of {np.sum(~held.labelled.intercepts):,}"))
    return [*facts, ("Log-likelihood", f"{fit.llf:.3f}"), fmt.VERSION]


def _coefficients(
    params: pd.Series, held: Describer[Results], free: Bools, spread: Floats | None
) -> pd.DataFrame:
    """Tabulate those that are not 0; of very many, the unpenalised and then the largest."""
    values = params.to_numpy()
    ranked = np.lexsort([-np.abs(values if spread is None else values * spread), ~free])
    rows = np.sort(ranked[values[ranked] != 0][:_MOST_SHOWN])
    cells = pd.DataFrame({"coef": fmt.column(values[rows])}, params.index[rows])
    if held.ratio:
        with np.errstate(over="ignore"):
            cells[held.ratio] = list(map(fmt.number, np.exp(values[rows])))
    if (free & ~held.labelled.intercepts).any():
        cells["penalised"] = np.where(free[rows], "no", "yes")
    return cells
