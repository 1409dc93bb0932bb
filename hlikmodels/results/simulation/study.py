"""Running a simulation study."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, Protocol, runtime_checkable

import numpy as np
import pandas as pd

from hlikmodels._arguments import check_level, whole_number
from hlikmodels._parallel import MOST_TASKS, Attempts, reason_for, try_tasks
from hlikmodels.exceptions import HlikWarning, with_warnings
from hlikmodels.reporting.formatting import flat_names, listing
from hlikmodels.results.simulation.bootstrap import commonest
from hlikmodels.results.simulation.study_results import ESTIMATES, StudyResults, is_test, rate_of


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
    task = _Trial(generate, analyses, frozenset(values.index), alpha, tests)
    # The filters are global: silenced here too, they are restored whatever worker threads do.
    with warnings.catch_warnings(action="ignore", category=HlikWarning):
        found = try_tasks(task, range(n_sim), n_jobs=n_jobs, rng=rng, label="Study")
    return with_warnings(_gather(found, tuple(analyses), values, alpha))


def _true_values(truth: Mapping[str, float] | pd.Series) -> pd.Series:
    if not isinstance(truth, Mapping | pd.Series):
        raise ValueError("truth must be a dict of true values, such as {'x': 0.5}.")
    values = dict(zip(flat_names(list(truth.keys())), dict(truth).values(), strict=True))
    for name, value in values.items():
        if not isinstance(value, Real) or not np.isfinite(float(value)):
            raise ValueError(f"The true value of {name}, {value!r}, is not a finite number.")
    return pd.Series(values, dtype=float)


@dataclass(frozen=True)
class _Trial:
    """Draws one data set, and makes each analysis of it."""

    generate: Callable
    analyses: dict[str, Callable]
    followed: frozenset[str]  # empty for all parameters
    alpha: float
    tests: bool

    def __call__(self, _: int, rng: np.random.Generator) -> list[_Record]:
        with warnings.catch_warnings(action="ignore", category=HlikWarning):
            data = self.generate(rng)
            return [self._record(analyse, data) for analyse in self.analyses.values()]

    def _record(self, analyse: Callable, data: object) -> _Record:
        try:
            result = analyse(data)
            if not isinstance(result, Analysis):
                return _Record(self._figures(result))
            figures = self._figures(result.study_frame(self.alpha, self.tests))
            return _Record(figures, frozenset(type(each).__name__ for each in result.warnings))
        except Exception as error:
            return _Record([], failure=reason_for(error))

    def _figures(self, table: object) -> list[dict[str, Any]]:
        if not isinstance(table, pd.DataFrame) or not (columns := list(filter(_is_figure, table))):
            raise ValueError(
                "analyse must return a fit with standard errors, or a frame with a column such as "
                "estimate or p."
            )
        values = np.column_stack([np.asarray(table[name], float) for name in columns]).tolist()
        return [
            {"parameter": name} | dict(zip(columns, row, strict=True))
            for name, row in zip(flat_names(table.index), values, strict=True)
            if name in self.followed or not self.followed
        ]


def _is_figure(column: object) -> bool:
    return column in ESTIMATES or is_test(column)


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
        (analysis, kind, *rate_of(pd.Series([kind in kinds for kinds in lists])))
        for analysis, lists in raised.items()
        for kind in sorted(set().union(*lists))
    ]
    columns = ["analysis", "warning", "rate", "rate_mcse"]
    warning_rates = pd.DataFrame(rates, columns=columns).set_index(columns[:2])
    return StudyResults(len(found), analyses, truth, alpha, replicates, failures, warning_rates)
