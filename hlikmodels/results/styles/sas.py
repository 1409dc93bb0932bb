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
from hlikmodels.results.reporting.document import Block, Facts, Table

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
    tails = chdtrc(df, np.array(list(statistics), float))
    return ["<.0001" if p < 1e-4 else fixed([p], 4)[0] for p in tails]


def table(title: str, corner: str, rows: Sequence[str], columns: Mapping[str, Any]) -> Table:
    """Make a table whose row labels are headed `corner`."""
    return Table(pd.DataFrame(columns, pd.Index(list(rows), name=corner)), title)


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


def convergence(results: "RegressionResults", title: str) -> Facts:
    """Say how the iterations ended."""
    by_sas_rule = results.model.convention == "sas" and results.method == "ML"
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
    tests = results.tests(by="model").iloc[0]
    rows = {"Likelihood Ratio": tests["lr"], "Score": tests["score"], "Wald": tests["wald"]}
    return table(GLOBAL_TITLE, "Test", list(rows), chi_squares(list(rows.values()), tests["df"]))


def term_tests(results: "RegressionResults") -> tuple[list[str], list[list[int]], list[float]]:
    """Return each term's name, its estimated columns and its Wald statistic, of type 3."""
    fit, terms = results._fit, [term for term in results._terms if term.factors]
    columns = [[j for j in term.columns if not fit.aliased[j]] for term in terms]
    wald = [wald_statistic(fit, Hypothesis.zero(fit, js)) if js else np.nan for js in columns]
    return [term.name.replace(":", "*") for term in terms], columns, wald


def type_3(results: "RegressionResults", title: str) -> list[Block]:
    """Test each term, as SAS does when the model has a factor."""
    if not any(term.levels for term in results._terms):
        return []
    names, columns, wald = term_tests(results)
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


def has_ratio(results: "RegressionResults") -> Bools:
    """Mark the coefficients outside any interaction; SAS gives ratios for those alone."""
    crossed = {f for term in results._terms if len(term.factors) > 1 for f in term.factors}
    alone = [j for t in results._terms if t.factors and not t.factors & crossed for j in t.columns]
    return np.isin(np.arange(len(results._names)), alone)
