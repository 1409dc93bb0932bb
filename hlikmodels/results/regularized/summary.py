"""The summary of a penalised fit."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from hlikmodels._version import __version__
from hlikmodels.reporting import formatting as fmt
from hlikmodels.reporting.document import Block, Facts, Note, Summary, Table
from hlikmodels.reporting.formatting import flat_names, listing
from hlikmodels.responses.negative_binomial import NegativeBinomialResponse
from hlikmodels.results.regularized.estimates import WHY_NO_TESTS

if TYPE_CHECKING:
    from hlikmodels.results.regularized.model import RegularizedResults

_MOST_SHOWN = 50


def summarise(fit: "RegularizedResults") -> Summary:
    """Gather the facts, tables and notes."""
    blocks: list[Block] = [Facts(_facts(fit))]
    if fit.params.any():
        blocks.append(Table(_coefficients(fit), "Coefficients"))
    if fit.model.effects is not None:
        blocks.append(Table(fit.variance_components.apply(fmt.column), "Variance components"))
    blocks += [Note(text) for text in _remarks(fit)]
    blocks += [Note(str(warning), warning=True) for warning in fit.warnings]
    return Summary(fit._heading, blocks)


def _facts(fit: "RegularizedResults") -> list[tuple[str, str]]:
    held, found = fit._held, fit._trace.tuning
    facts = held._describer.data_facts
    if fit.model.effects is not None:
        facts.append(("Method", f"penalised {held.method}"))
    mixture = f", L1_wt = {fit.L1_wt:g}" if 0 < fit.L1_wt < 1 else ""
    facts.append(("Penalty", f"alpha = {fmt.number(fit.alpha)}{mixture}"))
    facts.append(("Standardised", "no" if fit._spread is None else "yes"))
    if found is not None:
        rule = "minimum" if fit.alpha == fit.alpha_min else "one-SE rule"
        how = f"{found.folds}-fold cross-validation, {rule}" if found.folds else found.name
        facts.append(("Chosen by", how))
    response, ancillary = fit.model.response, held._fit.ancillary
    if isinstance(response, NegativeBinomialResponse):
        if response.is_common:
            facts.append(("Shape theta", fmt.number(1 / response.alphas(ancillary)[0])))
    elif len(ancillary):
        facts.append(("Scale", listing(map(fmt.number, np.ravel(fit.scale)))))
    return [
        *facts,
        ("Non-zero", f"{len(fit.selected):,} of {np.count_nonzero(~held._intercepts):,}"),
        ("Log-likelihood", f"{fit.llf:.3f}"),
        ("Version", f"hlikmodels {__version__}"),
    ]


def _coefficients(fit: "RegularizedResults") -> pd.DataFrame:
    """Tabulate those that are not 0; of very many, the unpenalised and then the largest."""
    values = fit.params.to_numpy()
    sizes = np.abs(values if fit._spread is None else values * fit._spread)
    ranked = np.lexsort([-sizes, ~fit._free])
    rows = np.sort(ranked[values[ranked] != 0][:_MOST_SHOWN])
    shown = fit.params.iloc[rows]
    cells = pd.DataFrame({"coef": fmt.column(shown)}, shown.index)
    if fit._held._describer.ratio:
        with np.errstate(over="ignore"):
            cells[fit._held._describer.ratio] = [fmt.number(x) for x in np.exp(shown)]
    if (fit._free & ~fit._held._intercepts).any():
        cells["penalised"] = np.where(fit._free[rows], "no", "yes")
    return cells


def _remarks(fit: "RegularizedResults") -> list[str]:
    remarks, zero = [], (fit.params == 0).to_numpy()
    if zero.any():
        remarks.append(f"Exactly 0: {listing(flat_names(fit.params.index[zero]))}.")
    if np.count_nonzero(~zero) > _MOST_SHOWN:
        remarks.append(f"The table has the {_MOST_SHOWN} largest effects; params has them all.")
    if fit._trace.is_still_falling:
        remarks.append("The criterion is least at the smallest alpha; alphas= can go further.")
    return [*remarks, WHY_NO_TESTS]
