"""Simulation studies: size, power, bias and coverage, with their Monte Carlo errors."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from hlikmodels._arguments import check_level, whole_number
from hlikmodels._parallel import MOST_TASKS, Failure, run_tasks
from hlikmodels.exceptions import ConvergenceWarning, HlikWarning, warn
from hlikmodels.results.base import Results
from hlikmodels.results.reporting import formatting as fmt
from hlikmodels.results.reporting.document import Block, Facts, Note, Printable, Summary, Table
from hlikmodels.results.reporting.formatting import flat_names, listing
from hlikmodels.results.simulation.bootstrap import BootstrapResults, commonest
from hlikmodels.results.variances import VarianceResults

_ESTIMATES = ["estimate", "se", "lower", "upper"]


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
) -> "StudyResults":
    """Analyse many simulated data sets, and measure how the analyses behave.

    Parameters
    ----------
    generate : callable
        Takes a numpy Generator, its only source of randomness, and returns a data set.
    analyse : callable, or dict of them
        Takes the data set and returns a fit or its bootstrap. It may instead return a frame with a
        row per parameter and any of the columns ``estimate, se, lower, upper, p`` and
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
    >>> hm.study(generate, analyse, 200, truth={"x": 0}, rng=1).tests
    """
    whole_number("n_sim", n_sim, 2, MOST_TASKS)
    check_level(alpha)
    analyses = dict(analyse) if isinstance(analyse, Mapping) else {"fit": analyse}
    if not analyses or not all(map(callable, [generate, *analyses.values()])):
        raise ValueError("generate must be a function, and analyse a function or a dict of them.")
    values = {}
    if truth is not None:
        if not isinstance(truth, Mapping | pd.Series):
            raise ValueError("truth must be a dict of true values, such as {'x': 0.5}.")
        values = dict(zip(flat_names(list(truth.keys())), dict(truth).values(), strict=True))
        for name, value in values.items():
            if not isinstance(value, Real) or not np.isfinite(float(value)):
                raise ValueError(f"The true value of {name}, {value!r}, is not a finite number.")
    task = _Trial(generate, analyses, frozenset(values), alpha, tests)
    # The filters are global: silenced here too, they are restored whatever worker threads do.
    with warnings.catch_warnings(action="ignore", category=HlikWarning):
        found = run_tasks(task, range(n_sim), n_jobs=n_jobs, rng=rng, label="Study")
    results = StudyResults(found, list(analyses), pd.Series(values, dtype=float), alpha)
    if results._caution:
        warn(ConvergenceWarning(results._caution))
    return results


@dataclass(frozen=True)
class _Trial:
    """Draws one data set. For each analysis it returns a failure, or figures and warnings."""

    generate: Callable
    analyses: dict[str, Callable]
    followed: frozenset[str]
    alpha: float
    tests: bool

    def __call__(self, _: int, rng: np.random.Generator) -> list[Any]:
        found: list[Any] = []
        with warnings.catch_warnings(action="ignore", category=HlikWarning):
            data = self.generate(rng)
            for analyse in self.analyses.values():
                try:
                    found.append(self._record(analyse(data)))
                except Exception as error:
                    found.append(Failure.of(error))
        return found

    def _record(self, result: Any) -> Any:
        if isinstance(result, Results) and not result.converged:
            return Failure(f"NotConverged: {result.convergence.message}")
        if isinstance(result, Results):
            rows = self._of_fit(result)
        else:
            table = (
                result.summary_frame(self.alpha) if isinstance(result, BootstrapResults) else result
            )
            if not isinstance(table, pd.DataFrame) or not (
                columns := [c for c in table if c in _ESTIMATES or _is_test(c)]
            ):
                raise ValueError(
                    "analyse must return a fit, or a frame with a column such as estimate or p."
                )
            rows = _rows(flat_names(table.index), {c: table[c] for c in columns})
        kept = {name: row for name, row in rows.items() if name in (self.followed or rows)}
        raised = result.warnings if isinstance(result, Results | BootstrapResults) else ()
        return kept, sorted({type(warning).__name__ for warning in raised})

    def _of_fit(self, fit: Results) -> dict[str, dict[str, float]]:
        lower, upper = fit.conf_int(self.alpha).to_numpy().T
        columns = dict(zip(_ESTIMATES, (fit.params, fit.bse, lower, upper), strict=True))
        columns["p"] = fit.pvalues
        if self.tests:
            table = fit.tests()
            columns |= {name: table[name] for name in ("wald_p", "lr_p", "score_p")}
        rows = _rows(flat_names(fit._names), columns)
        if isinstance(fit, VarianceResults):
            table = fit.variance_components
            rows |= _rows(table.index, dict(table.items()))
        return rows


def _rows(names: Any, columns: dict[str, Any]) -> dict[str, dict[str, float]]:
    values = np.column_stack([np.asarray(column, float) for column in columns.values()]).tolist()
    return {
        name: dict(zip(columns, row, strict=True)) for name, row in zip(names, values, strict=True)
    }


def _is_test(column: Any) -> bool:
    return column == "p" or str(column).endswith("_p")


def _rate(hits: pd.Series) -> tuple[float, float]:
    """Return a proportion and its Monte Carlo error."""
    rate = float(hits.mean())
    return rate, (rate * (1 - rate) / max(len(hits), 1)) ** 0.5


class StudyResults(Printable):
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

    def __init__(self, found: list[Any], names: list[str], truth: pd.Series, alpha: float) -> None:
        self.n_sim, self.truth, self.alpha, self._names = len(found), truth, alpha, names
        rows, failures, raised = [], [], defaultdict(list)
        for k, trial in enumerate(found):
            records = [trial] * len(names) if isinstance(trial, Failure) else trial
            for analysis, record in zip(names, records, strict=True):
                if isinstance(record, Failure):
                    failures.append((analysis, k, record.reason))
                    continue
                raised[analysis].append(record[1])
                for name, row in record[0].items():
                    rows.append({"analysis": analysis, "parameter": name, "replicate": k} | row)
        self.failures = pd.DataFrame(failures, columns=["analysis", "replicate", "reason"])
        if not raised:
            raise ValueError(f"Every replicate failed: {commonest(self.failures['reason'])}.")
        if unknown := set(truth.index) - {row["parameter"] for row in rows}:
            raise ValueError(f"truth names {listing(sorted(unknown))}, which no analysis reports.")
        self.replicates = pd.DataFrame(rows).set_index(["analysis", "parameter", "replicate"])
        rates = [
            (analysis, kind, *_rate(pd.Series([kind in kinds for kinds in lists])))
            for analysis, lists in raised.items()
            for kind in sorted(set().union(*lists))
        ]
        columns = ["analysis", "warning", "rate", "rate_mcse"]
        self.warning_rates = pd.DataFrame(rates, columns=columns).set_index(columns[:2])

    def _groups(self) -> list[tuple[Any, pd.DataFrame]]:
        groups = self.replicates.groupby(level=["analysis", "parameter"], sort=False)
        return sorted(groups, key=lambda group: self._names.index(group[0][0]))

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
    def _caution(self) -> str:
        parts = [
            f"{len(lost):,} of {self.n_sim:,} replicates of {name} failed: {commonest(lost)}."
            for name, lost in self.failures.groupby("analysis", sort=False)["reason"]
        ]
        return " ".join([*parts, "They are left out of the figures."]) if parts else ""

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
            blocks.append(
                self._table(cells, f"Estimates and {100 * (1 - self.alpha):g}% intervals")
            )
        if len(found := self.tests):
            cells = found[["measure"]].assign(
                n=fmt.column(found["n"]), rate=_with_error(found, "rate")
            )
            blocks.append(self._table(cells, f"Tests at the {100 * self.alpha:g}% level"))
        if len(found := self.warning_rates):
            blocks.append(
                self._table(found[[]].assign(rate=_with_error(found, "rate")), "Warnings")
            )
        blocks.append(Note("Monte Carlo standard errors are in brackets."))
        return Summary(
            "Simulation study", blocks + [Note(self._caution, True)] * bool(self._caution)
        )

    def _table(self, cells: pd.DataFrame, title: str) -> Table:
        return Table(cells.droplevel("analysis") if len(self._names) == 1 else cells, title)


def _frame(rows: dict[Any, dict[str, Any]], levels: list[str]) -> pd.DataFrame:
    return pd.DataFrame(list(rows.values()), pd.MultiIndex.from_tuples(list(rows), names=levels))


def _with_error(table: pd.DataFrame, name: str) -> list[str]:
    write: Any = partial(fmt.number, digits=2) if name == "bias" else "{:.3f}".format
    pairs = zip(table[name], table[f"{name}_mcse"], strict=True)
    return ["" if np.isnan(x) else f"{write(x)} ({write(error)})" for x, error in pairs]
