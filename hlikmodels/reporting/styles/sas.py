"""The tables that SAS's regression procedures share."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import chdtrc, ndtri

from hlikmodels._typing import Bools, Floats
from hlikmodels.formula import Design
from hlikmodels.reporting import formatting as fmt
from hlikmodels.reporting.description import Coefficients
from hlikmodels.reporting.document import Block, Facts, Table

_MOST_CODED_LEVELS = 12  # more design variables would not fit on a line
_LEVEL = re.compile(r"\[T\.(.*?)\](?=:|$)")
GLOBAL_TITLE = "Testing Global Null Hypothesis: BETA=0"


def fixed(values: Iterable[float], decimals: int) -> list[str]:
    """Write numbers with so many decimals; a missing one is a dot."""
    return [
        "." if np.isnan(x) else f"{x:.3E}" if 1e8 <= abs(x) < np.inf else f"{x:.{decimals}f}"
        for x in values
    ]


def p_values(statistics: Iterable[float], df: ArrayLike) -> list[str]:
    """Write the upper tails of chi-squares."""
    return probabilities(chdtrc(df, np.array(list(statistics), float)))


def probabilities(tails: Iterable[float]) -> list[str]:
    """Write p-values."""
    return ["<.0001" if p < 1e-4 else fixed([p], 4)[0] for p in tails]


def table(title: str, corner: str, rows: Iterable[str], columns: Mapping[str, Any]) -> Table:
    """Make a table whose row labels are headed `corner`."""
    return Table(pd.DataFrame(columns, pd.Index(list(rows), name=corner)), title)


def values(
    title: str,
    figures: Mapping[str, float],
    decimals: int,
    corner: str = "Criterion",
    heading: str = "Value",
) -> Table:
    """Make a table of named figures."""
    return table(title, corner, figures, {heading: fixed(figures.values(), decimals)})


def criteria(loglike: float, count: int, rows: float, subjects: float) -> dict[str, float]:
    """Return AIC, AICC and BIC for `count` parameters."""
    correction = rows / (rows - count - 1) if rows > count + 1 else np.nan
    costs = {"AIC": 2, "AICC": 2 * correction, "BIC": np.log(subjects)}
    return {name: float(count * cost - 2 * loglike) for name, cost in costs.items()}


def smaller_is_better(figures: Mapping[str, float]) -> dict[str, float]:
    """Label information criteria."""
    return {f"{name} (smaller is better)": value for name, value in figures.items()}


def chi_squares(
    statistics: Sequence[float], df: ArrayLike, heading: str = "Chi-Square"
) -> dict[str, list[str]]:
    """Return the columns of some chi-squared tests."""
    df = np.broadcast_to(df, len(statistics))
    return {
        heading: fixed(statistics, 4),
        "DF": fixed(df, 0),
        "Pr > ChiSq": p_values(statistics, df),
    }


def title(fit: Coefficients, procedure: str) -> str:
    """Head the output of a procedure."""
    return fmt.heading(f"The {procedure} Procedure", fit.converged)


def information(fit: Coefficients, facts: dict[str, str]) -> Facts:
    """Describe the model."""
    penalty = [("Likelihood Penalty", "Firth's bias correction")] * fit.firth
    return Facts([*facts.items(), *penalty], "Model Information")


def observations(design: Design) -> Facts:
    """Count the rows read and used."""
    counts = {"Read": len(design.index), "Used": len(design.kept)}
    return Facts([(f"Number of Observations {word}", str(n)) for word, n in counts.items()])


def class_levels(design: Design, convention: str) -> list[Block]:
    """List each factor's levels with their reference coding."""
    factors = {name: levels for term in design.terms for name, levels in term.levels.items()}
    rows = []
    for name, (reference, *others) in factors.items():
        for level in [*others, reference] if convention == "sas" else [reference, *others]:
            coded = others if len(others) <= _MOST_CODED_LEVELS else []
            rows.append((name, str(level), "  ".join(str(int(level == x)) for x in coded)))
    if not rows:
        return []
    cells = pd.DataFrame(rows, columns=["Class", "Value", "Design Variables"])
    return [Table(cells.set_index(["Class", "Value"]), "Class Level Information")]


def convergence(
    fit: Coefficients, by_gradient: bool = False, title: str = "Convergence Status"
) -> Facts:
    """Say how the iterations ended, and whether `by_gradient`, as SAS's do."""
    if not fit.converged:
        status = "The iterations did NOT converge."
    elif fit.separated.any():
        status = "The likelihood has no finite maximum; the estimates are its limit."
    elif by_gradient:
        status = "Convergence criterion (GCONV=1E-8) satisfied."
    else:
        status = "Convergence criterion satisfied."
    return Facts([("Status", status)], title)


def global_tests(tests: pd.Series, model_based: pd.Series | None = None) -> Table:
    """Test all the covariates together; under a sandwich, beside the `model_based` tests."""
    rows = {"Likelihood Ratio": tests["lr"]}
    for name in ("Score", "Wald"):
        if model_based is not None:
            rows[f"{name} (Model-Based)"] = model_based[name.lower()]
        rows[name if model_based is None else f"{name} (Sandwich)"] = tests[name.lower()]
    return table(GLOBAL_TITLE, "Test", list(rows), chi_squares(list(rows.values()), tests["df"]))


def type_3(design: Design, terms: pd.DataFrame, title: str, averaged: bool = False) -> list[Block]:
    """Test each term, as SAS does when the model has a factor, or always if they are `averaged`."""
    if not any(term.factors if averaged else term.levels for term in design.terms):
        return []
    if not averaged and any(len(t.factors) > 1 and t.levels for t in design.terms):
        title = "Joint Tests"  # beside an interaction they depend on the reference levels
    cells = chi_squares(list(terms["wald"]), terms["df"], "Wald Chi-Square")
    return [table(title, "Effect", terms.index, {"DF": cells.pop("DF")} | cells)]


def estimates(fit: Coefficients, decimals: int, estimate: str, chi_square: str) -> pd.DataFrame:
    """Return the columns of the table of estimates that every procedure has."""
    aliased, wald = fit.aliased, fit.z**2
    cells = {
        "DF": np.where(aliased, "0", "1"),
        estimate: np.where(aliased, "0", fixed(fit.estimates, decimals)),
        "Standard Error": fixed(fit.errors, decimals),
        chi_square: fixed(wald, 4),
        "Pr > ChiSq": p_values(wald, 1),
    }
    effects = [_LEVEL.sub("", name).replace(":", "*") for name in fit.names]
    levels = [" ".join(_LEVEL.findall(name)) for name in fit.names]
    index = pd.Index(effects, name="Parameter")
    if any(levels):
        index = pd.MultiIndex.from_arrays([effects, levels], names=["Parameter", ""])
    return pd.DataFrame(cells, index)


def wald_limits(estimates: Floats, errors: Floats, alpha: float) -> Floats:
    """Return the lower and the upper limits; an infinite error leaves both open."""
    reach = np.outer([1, -1], ndtri(alpha / 2) * errors)
    return np.where(np.isinf(errors), 0, estimates) + reach


@np.errstate(all="ignore")
def estimates_with_scales(
    fit: Coefficients, alpha: float, scales: Mapping[str, tuple[float, float]]
) -> Table:
    """Tabulate the estimates with Wald's limits, then the `scales`, which are values and errors.

    A scale's limits are symmetric on the log scale. One without error is no parameter.
    """
    cells = estimates(fit, 4, "Estimate", "Chi-Square")
    cells["Chi-Square"] = fixed(fit.z**2, 2)
    scale, error = np.array(list(scales.values())).T
    more: dict[str, Any] = {"DF": fixed(error != 0, 0), "Estimate": fixed(scale, 4)}
    more |= {"Standard Error": fixed(error, 4), "Chi-Square": "", "Pr > ChiSq": ""}
    labels = [(name, "") for name in scales] if cells.index.nlevels > 1 else list(scales)
    rows = pd.DataFrame(more, pd.Index(labels).set_names(cells.index.names))
    cells = pd.concat([cells, rows])
    of_scales = np.exp(wald_limits(np.log(scale), error / scale, alpha))
    limits = np.c_[wald_limits(fit.estimates, fit.errors, alpha), of_scales]
    cells.columns = pd.MultiIndex.from_product([[""], cells.columns])
    for k, end in enumerate(("Lower", "Upper")):
        heading = f"Wald {fmt.level(alpha)} Limits"
        cells.insert(3 + k, (heading, end), fixed(limits[k], 4))
    return Table(cells, "Analysis of Maximum Likelihood Parameter Estimates")


def has_ratio(design: Design) -> Bools:
    """Mark the coefficients outside any interaction; SAS gives ratios for those alone."""
    crossed = {f for term in design.terms if len(term.factors) > 1 for f in term.factors}
    alone = [j for t in design.terms if t.factors and not t.factors & crossed for j in t.columns]
    return np.isin(np.arange(len(design.names)), alone)
