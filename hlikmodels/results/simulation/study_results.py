"""What a simulation study found: size, power, bias and coverage, with their Monte Carlo errors."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from hlikmodels.exceptions import ConvergenceWarning, HlikWarning
from hlikmodels.reporting import formatting as fmt
from hlikmodels.reporting.document import Block, Facts, Printable, Summary, Table, notes
from hlikmodels.results.simulation.bootstrap import commonest
from hlikmodels.saving.saveable import Saveable

ESTIMATES = ["estimate", "se", "lower", "upper"]


def is_test(column: object) -> bool:
    """Whether a column of this name holds p-values."""
    return column == "p" or str(column).endswith("_p")


def rate_of(hits: pd.Series) -> tuple[float, float]:
    """Return a proportion and its Monte Carlo error."""
    rate = float(hits.mean())
    return rate, (rate * (1 - rate) / max(len(hits), 1)) ** 0.5


@dataclass(frozen=True, eq=False, repr=False)
class StudyResults(Printable, Saveable, saved_as="study"):
    """What a simulation study found. Each ``_mcse`` column is a Monte Carlo standard error.

    Attributes
    ----------
    replicates : DataFrame
        The figures, by analysis, parameter and replicate.
    failures : DataFrame
        The analysis, replicate and reason of each error or unconverged fit.
    warning_rates : DataFrame
        How often each kind of warning was raised, among the fits that did not fail.
    """

    n_sim: int
    analyses: tuple[str, ...]
    truth: pd.Series
    alpha: float
    replicates: pd.DataFrame
    failures: pd.DataFrame
    warning_rates: pd.DataFrame

    def _groups(self) -> list[tuple[tuple[str, str], pd.DataFrame]]:
        groups = self.replicates.groupby(level=["analysis", "parameter"], sort=False)
        return sorted(groups, key=lambda group: self.analyses.index(group[0][0]))

    @cached_property
    def estimates(self) -> pd.DataFrame:
        """Bias, spread and coverage, by analysis and parameter.

        ``n`` counts the estimates and ``infinite`` those that separation made infinite, which
        enter the median and the coverage but no mean. ``model_se`` is the root mean square of the
        standard errors. An analysis with none of its own intervals has no coverage.
        """
        table = {}
        for key, group in self._groups():
            figures = group.reindex(columns=ESTIMATES)
            if figures.isna().all(axis=None):
                continue
            truth, every = self.truth.get(key[1], np.nan), figures["estimate"].dropna()
            finite, errors = every[np.isfinite(every)], figures["se"][np.isfinite(figures["se"])]
            limits = figures[["lower", "upper"]].dropna()
            covers = (limits["lower"] <= truth) & (truth <= limits["upper"])
            coverage = rate_of(covers) if np.isfinite(truth) else (np.nan, np.nan)
            table[key] = {
                "truth": truth,
                "n": len(every),
                "infinite": len(every) - len(finite),
                "mean": finite.mean(),
                "median": every.median(),
                "bias": finite.mean() - truth,
                "bias_mcse": finite.sem(),
                "empirical_se": finite.std(),
                "model_se": (errors**2).mean() ** 0.5,
                "rmse": ((finite - truth) ** 2).mean() ** 0.5,
                "coverage": coverage[0],
                "coverage_mcse": coverage[1],
            }
        return _frame(table, ["analysis", "parameter"])

    @cached_property
    def tests(self) -> pd.DataFrame:
        """How often each test rejects 0: its size if that is the truth, and otherwise its power.

        The test named "default" is that of `pvalues`; ``n`` counts the p-values that exist.
        """
        table = {}
        for key, group in self._groups():
            truth = self.truth.get(key[1], np.nan)
            measure = "size" if truth == 0 else "power" if np.isfinite(truth) else "rejection"
            for column in filter(is_test, group):
                if len(pvalues := group[column].dropna()):
                    rate, error = rate_of(pvalues <= self.alpha)
                    row = {"measure": measure, "n": len(pvalues), "rate": rate, "rate_mcse": error}
                    table[*key, column[:-2] or "default"] = row
        return _frame(table, ["analysis", "parameter", "test"])

    @property
    def warnings(self) -> tuple[HlikWarning, ...]:
        """The warning about failed replicates, if there are any; the summary repeats it."""
        parts = [
            f"{len(lost):,} of {self.n_sim:,} replicates of {name} failed: {commonest(lost)}."
            for name, lost in self.failures.groupby("analysis", sort=False)["reason"]
        ]
        if not parts:
            return ()
        return (ConvergenceWarning(f"{' '.join(parts)} They are left out of the figures."),)

    def summary(self) -> Summary:
        """Return the tables, ready to print."""
        facts = [("Data sets", f"{self.n_sim:,}"), ("Failed fits", f"{len(self.failures):,}")]
        blocks: list[Block] = [Facts(facts)]
        if len(found := self.estimates):
            cells = found[["n", "infinite", "truth", "median"]].apply(fmt.column)
            cells["bias"] = _with_error(found, "bias")
            cells["SD"], cells["SE"] = map(fmt.column, (found["empirical_se"], found["model_se"]))
            cells["coverage"] = _with_error(found, "coverage")
            cells = cells if found["infinite"].any() else cells.drop(columns="infinite")
            title = f"Estimates and {100 * (1 - self.alpha):g}% intervals"
            blocks.append(self._table(cells, title))
        if len(found := self.tests):
            cells = found[["measure"]].assign(n=fmt.column(found["n"]))
            cells["rate"] = _with_error(found, "rate")
            blocks.append(self._table(cells, f"Tests at the {100 * self.alpha:g}% level"))
        if len(found := self.warning_rates):
            cells = pd.DataFrame({"rate": _with_error(found, "rate")}, found.index)
            blocks.append(self._table(cells, "Warnings"))
        blocks += notes(["Monte Carlo standard errors are in brackets."], self.warnings)
        return Summary("Simulation study", blocks)

    def _table(self, cells: pd.DataFrame, title: str) -> Table:
        return Table(cells.droplevel("analysis") if len(self.analyses) == 1 else cells, title)


def _frame(rows: Mapping[Any, Mapping[str, object]], levels: list[str]) -> pd.DataFrame:
    return pd.DataFrame(list(rows.values()), pd.MultiIndex.from_tuples(list(rows), names=levels))


def _with_error(table: pd.DataFrame, name: str) -> list[str]:
    def write(x: float) -> str:
        return fmt.number(x, 2) if name == "bias" else f"{x:.3f}"

    pairs = zip(table[name], table[f"{name}_mcse"], strict=True)
    return ["" if np.isnan(x) else f"{write(x)} ({write(error)})" for x, error in pairs]
