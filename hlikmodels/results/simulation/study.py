"""Simulation studies: size, power, bias and coverage, with their Monte Carlo errors."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any, Protocol, runtime_checkable

import numpy as np
import pandas as pd

from hlikmodels._arguments import check_level, whole_number
from hlikmodels._parallel import MOST_TASKS, Attempts, reason_for, try_tasks
from hlikmodels.exceptions import ConvergenceWarning, HlikWarning, with_warnings
from hlikmodels.reporting import formatting as fmt
from hlikmodels.reporting.document import Block, Facts, Printable, Summary, Table, notes
from hlikmodels.reporting.formatting import flat_names, listing
from hlikmodels.results.simulation.bootstrap import commonest
from hlikmodels.saving.saveable import Saveable

_ESTIMATES = ["estimate", "se", "lower", "upper"]


def _is_test(column: object) -> bool:
    """Whether a column of this name holds p-values."""
    return column == "p" or str(column).endswith("_p")


def _rate(hits: pd.Series) -> tuple[float, float]:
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
            figures = group.reindex(columns=_ESTIMATES)
            if figures.isna().all(axis=None):
                continue
            truth, every = self.truth.get(key[1], np.nan), figures["estimate"].dropna()
            finite, errors = every[np.isfinite(every)], figures["se"][np.isfinite(figures["se"])]
            limits = figures[["lower", "upper"]].dropna()
            covers = (limits["lower"] <= truth) & (truth <= limits["upper"])
            coverage = _rate(covers) if np.isfinite(truth) else (np.nan, np.nan)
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
            for column in filter(_is_test, group):
                if len(pvalues := group[column].dropna()):
                    rate, error = _rate(pvalues <= self.alpha)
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
            blocks.append(self._table(cells, f"Estimates and {fmt.level(self.alpha)} intervals"))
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


@runtime_checkable
class Analysis(Protocol):
    """A result that a study can record: a fit, a posterior or a bootstrap."""

    @property
    def warnings(self) -> tuple[HlikWarning, ...]: ...

    def study_frame(self, alpha: float, tests: bool) -> pd.DataFrame: ...


@dataclass(frozen=True)
class _Record:
    """One analysis of one data set: its figures and its kinds of warning, or why it failed."""

    figures: list[dict[str, Any]]
    warnings: frozenset[str] = frozenset()
    failure: str = ""


def study(
    generate: Callable[[np.random.Generator], Any],
    analyse: Callable[[Any], Any] | Mapping[str, Callable[[Any], Any]],
    n_sim: int = 1000,
    *,
    truth: Mapping[str, float] | pd.Series | None = None,
    alpha: float = 0.05,
    tests: bool = True,
    rng: Any = None,
    n_jobs: int | None = None,
) -> StudyResults:
    """Analyse many simulated data sets, and measure how the analyses behave.

    Parameters
    ----------
    generate : callable
        Takes a numpy Generator, its only source of randomness, and returns a data set.
    analyse : callable, or dict of them
        Takes the data set and returns a fit, a posterior or a bootstrap. It may instead return a
        frame with a row per parameter and any of the columns ``estimate, se, lower, upper, p`` and
        ``NAME_p``. A dict names several analyses of the same data sets.
    n_sim : int
        The number of data sets.
    truth : dict, optional
        The true values of the parameters to follow, which may be variance components. Without it
        all are followed, but there is no bias or coverage.
    alpha : float
        The level of the tests; 0.05 goes with 95% intervals.
    tests : bool
        Whether a fit's likelihood-ratio and score tests are wanted, at one refit per coefficient.
    rng : int or numpy.random.Generator, optional
    n_jobs : int, optional
        Workers; -1 for all cores. The result does not depend on it.

    Returns
    -------
    StudyResults

    Examples
    --------
    >>> def generate(rng):
    ...     return pd.DataFrame({"x": [0, 1] * 10, "y": rng.poisson(2, 20)})
    >>> def analyse(data):
    ...     return hm.GLM("y ~ x", data, family="poisson").fit()
    >>> found = hm.study(generate, analyse, 200, truth={"x": 0}, rng=1)
    >>> found.tests["rate"].droplevel([0, 1]).to_dict()
    {'default': 0.035, 'wald': 0.035, 'lr': 0.045, 'score': 0.045}
    """
    whole_number("n_sim", n_sim, 2, MOST_TASKS)
    check_level(alpha)
    analyses = dict(analyse) if isinstance(analyse, Mapping) else {"fit": analyse}
    if not analyses or not all(map(callable, [generate, *analyses.values()])):
        raise ValueError("generate must be a function, and analyse a function or a dict of them.")
    values = _true_values({} if truth is None else truth)
    followed = frozenset(values.index)

    def trial(_: int, rng: np.random.Generator) -> list[_Record]:
        with warnings.catch_warnings(action="ignore", category=HlikWarning):
            data = generate(rng)
            return [_record(each, data, followed, alpha, tests) for each in analyses.values()]

    # The filters are global: silenced here too, they are restored whatever worker threads do.
    with warnings.catch_warnings(action="ignore", category=HlikWarning):
        found = try_tasks(trial, range(n_sim), n_jobs=n_jobs, rng=rng, label="Study")
    return with_warnings(_gather(found, tuple(analyses), values, alpha))


def _true_values(truth: Mapping[str, float] | pd.Series) -> pd.Series:
    if not isinstance(truth, Mapping | pd.Series):
        raise ValueError("truth must be a dict of true values, such as {'x': 0.5}.")
    values = dict(zip(flat_names(list(truth.keys())), dict(truth).values(), strict=True))
    for name, value in values.items():
        if not isinstance(value, Real) or not np.isfinite(float(value)):
            raise ValueError(f"The true value of {name}, {value!r}, is not a finite number.")
    return pd.Series(values, dtype=float)


def _record(
    analyse: Callable, data: object, followed: frozenset[str], alpha: float, tests: bool
) -> _Record:
    try:
        result = analyse(data)
        if not isinstance(result, Analysis):
            return _Record(_figures(result, followed))
        figures = _figures(result.study_frame(alpha, tests), followed)
        return _Record(figures, frozenset(type(each).__name__ for each in result.warnings))
    except Exception as error:
        return _Record([], failure=reason_for(error))


def _figures(table: object, followed: frozenset[str]) -> list[dict[str, Any]]:
    """List the figures of the parameters that are `followed`; if none is named, of them all."""
    if not isinstance(table, pd.DataFrame) or not (columns := list(filter(_is_figure, table))):
        raise ValueError(
            "analyse must return a fit with standard errors, or a frame with a column such as "
            "estimate or p."
        )
    # Selecting columns is slow beside a small fit.
    values = (table if len(columns) == table.shape[1] else table[columns]).to_numpy(float)
    return [
        {"parameter": name} | dict(zip(columns, row, strict=True))
        for name, row in zip(flat_names(table.index), values.tolist(), strict=True)
        if name in followed or not followed
    ]


def _is_figure(column: object) -> bool:
    return column in _ESTIMATES or _is_test(column)


def _gather(
    found: Attempts[list[_Record]], analyses: tuple[str, ...], truth: pd.Series, alpha: float
) -> StudyResults:
    rows, lost, raised = [], [], defaultdict(list)
    for k in range(len(found)):
        records = found.values.get(k) or [_Record([], failure=found.failures[k])] * len(analyses)
        for analysis, record in zip(analyses, records, strict=True):
            rows += [{"analysis": analysis, "replicate": k} | row for row in record.figures]
            if record.failure:
                lost.append((analysis, k, record.failure))
            else:
                raised[analysis].append(record.warnings)
    failures = pd.DataFrame(lost, columns=["analysis", "replicate", "reason"])
    if not raised:
        raise ValueError(f"Every replicate failed: {commonest(failures['reason'])}.")
    if unknown := set(truth.index) - {row["parameter"] for row in rows}:
        raise ValueError(f"truth names {listing(sorted(unknown))}, which no analysis reports.")
    replicates = pd.DataFrame(rows).set_index(["analysis", "parameter", "replicate"])
    rates = [
        (analysis, kind, *_rate(pd.Series([kind in kinds for kinds in lists])))
        for analysis, lists in raised.items()
        for kind in sorted(set().union(*lists))
    ]
    columns = ["analysis", "warning", "rate", "rate_mcse"]
    warning_rates = pd.DataFrame(rates, columns=columns).set_index(columns[:2])
    return StudyResults(len(found), analyses, truth, alpha, replicates, failures, warning_rates)
