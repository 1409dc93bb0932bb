"""The tables that SAS's regression procedures share."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import chdtrc

from hlikmodels._typing import Bools
from hlikmodels.inference.hypotheses import Hypothesis, wald_statistic
from hlikmodels.inference.wald import wald_limits
from hlikmodels.reporting.document import Block, Facts, Table

if TYPE_CHECKING:
    from hlikmodels.results.regression import RegressionResults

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


def table(title: str, corner: str, rows: Sequence[str], columns: Mapping[str, Any]) -> Table:
    """Make a table whose row labels are headed `corner`."""
    return Table(pd.DataFrame(columns, pd.Index(list(rows), name=corner)), title)


def values(title: str, figures: Mapping[str, float], decimals: int) -> Table:
    """Make a table of named figures."""
    return table(title, "Criterion", list(figures), {"Value": fixed(figures.values(), decimals)})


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


def title(results: "RegressionResults", procedure: str) -> str:
    """Head the output of a procedure."""
    heading = f"The {procedure} Procedure"
    return heading if results.converged else f"{heading} (NOT CONVERGED)"


def observations(results: "RegressionResults") -> Facts:
    """Count the rows read and used."""
    counts = {"Read": len(results._design.index), "Used": results.nobs}
    return Facts([(f"Number of Observations {word}", str(n)) for word, n in counts.items()])


def class_levels(results: "RegressionResults") -> list[Block]:
    """List each factor's levels with their reference coding."""
    factors = {name: levels for term in results._terms for name, levels in term.levels.items()}
    rows = []
    for name, (reference, *others) in factors.items():
        last = results.model.convention == "sas"
        for level in [*others, reference] if last else [reference, *others]:
            coded = others if len(others) <= _MOST_CODED_LEVELS else []
            rows.append((name, str(level), "  ".join(str(int(level == x)) for x in coded)))
    if not rows:
        return []
    cells = pd.DataFrame(rows, columns=["Class", "Value", "Design Variables"])
    return [Table(cells.set_index(["Class", "Value"]), "Class Level Information")]


def convergence(results: "RegressionResults", title: str, by_gradient: bool = True) -> Facts:
    """Say how the iterations ended, for a procedure that stops `by_gradient` or not."""
    by_sas_rule = by_gradient and results.model.convention == "sas" and results.method == "ML"
    if not results.converged:
        status = "The iterations did NOT converge."
    elif results._fit.directions:
        status = "The likelihood has no finite maximum; the estimates are its limit."
    elif by_sas_rule and not results._design.random:
        status = "Convergence criterion (GCONV=1E-8) satisfied."
    else:
        status = "Convergence criterion satisfied."
    return Facts([("Status", status)], title)


def global_tests(results: "RegressionResults") -> Table:
    """Test all the covariates together."""
    tests = results._plain.tests(by="model").iloc[0]
    rows = {"Likelihood Ratio": tests["lr"], "Score": tests["score"], "Wald": tests["wald"]}
    return table(GLOBAL_TITLE, "Test", list(rows), chi_squares(list(rows.values()), tests["df"]))


def term_tests(
    results: "RegressionResults", averaged: bool = False
) -> tuple[list[str], list[list[int]], list[float]]:
    """Return each term's name, its estimated columns and its Wald statistic.

    That tests the columns as they are coded or, if `averaged`, the Type III hypothesis.
    """
    fit, terms = results._fit, [term for term in results._terms if term.factors]
    columns = [[j for j in term.columns if not fit.aliased[j]] for term in terms]
    tested = [
        results._type_three(term) if averaged else Hypothesis.zero(fit, js)
        for term, js in zip(terms, columns, strict=True)
    ]
    wald = [wald_statistic(fit, each) if len(each.L) else np.nan for each in tested]
    columns = [js[: len(each.L)] for js, each in zip(columns, tested, strict=True)]
    return [term.name.replace(":", "*") for term in terms], columns, wald


def type_3(results: "RegressionResults", title: str, averaged: bool = False) -> list[Block]:
    """Test each term, as SAS does when the model has a factor, or always if they are `averaged`."""
    if not any(term.factors if averaged else term.levels for term in results._terms):
        return []
    if not averaged and any(len(t.factors) > 1 and t.levels for t in results._terms):
        title = "Joint Tests"  # beside an interaction they depend on the reference levels
    names, columns, wald = term_tests(results, averaged)
    cells = chi_squares(wald, [len(js) for js in columns], "Wald Chi-Square")
    return [table(title, "Effect", names, {"DF": cells.pop("DF")} | cells)]


def estimates(
    results: "RegressionResults", decimals: int, estimate: str, chi_square: str
) -> pd.DataFrame:
    """Return the columns of the table of estimates that every procedure has."""
    aliased, wald = results._fit.aliased, results.tvalues.to_numpy() ** 2
    cells = {
        "DF": np.where(aliased, "0", "1"),
        estimate: np.where(aliased, "0", fixed(results.params, decimals)),
        "Standard Error": fixed(results.bse, decimals),
        chi_square: fixed(wald, 4),
        "Pr > ChiSq": p_values(wald, 1),
    }
    effects = [_LEVEL.sub("", name).replace(":", "*") for name in results._names]
    levels = [" ".join(_LEVEL.findall(name)) for name in results._names]
    index = pd.Index(effects, name="Parameter")
    if any(levels):
        index = pd.MultiIndex.from_arrays([effects, levels], names=["Parameter", ""])
    return pd.DataFrame(cells, index)


def wald_intervals(results: "RegressionResults", alpha: float) -> pd.DataFrame:
    """Return the estimates plus and minus a normal quantile of their errors."""
    limits = wald_limits(results.params.to_numpy(), results.bse.to_numpy(), alpha)
    return pd.DataFrame(limits, results._names, ["lower", "upper"])


@np.errstate(all="ignore")
def estimates_with_scales(
    results: "RegressionResults", alpha: float, scales: Mapping[str, tuple[float, float]]
) -> Table:
    """Tabulate the estimates with Wald's limits, then the `scales`, which are values and errors.

    A scale's limits are symmetric on the log scale. One without error is no parameter.
    """
    cells = estimates(results, 4, "Estimate", "Chi-Square")
    cells["Chi-Square"] = fixed(results.tvalues**2, 2)
    scale, error = np.array(list(scales.values())).T
    more: dict[str, Any] = {"DF": fixed(error != 0, 0), "Estimate": fixed(scale, 4)}
    more |= {"Standard Error": fixed(error, 4), "Chi-Square": "", "Pr > ChiSq": ""}
    labels = [(name, "") for name in scales] if cells.index.nlevels > 1 else list(scales)
    rows = pd.DataFrame(more, pd.Index(labels).set_names(cells.index.names))
    cells = pd.concat([cells, rows])
    of_scales = np.exp(wald_limits(np.log(scale), error / scale, alpha))
    limits = np.vstack([wald_intervals(results, alpha), of_scales])
    cells.columns = pd.MultiIndex.from_product([[""], cells.columns])
    for k, end in enumerate(("Lower", "Upper")):
        heading = f"Wald {100 * (1 - alpha):g}% Limits"
        cells.insert(3 + k, (heading, end), fixed(limits[:, k], 4))
    return Table(cells, "Analysis of Maximum Likelihood Parameter Estimates")


def has_ratio(results: "RegressionResults") -> Bools:
    """Mark the coefficients outside any interaction; SAS gives ratios for those alone."""
    crossed = {f for term in results._terms if len(term.factors) > 1 for f in term.factors}
    alone = [j for t in results._terms if t.factors and not t.factors & crossed for j in t.columns]
    return np.isin(np.arange(len(results._names)), alone)
