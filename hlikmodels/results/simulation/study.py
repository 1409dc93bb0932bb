"""Running a simulation study."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from hlikmodels._arguments import check_level, whole_number
from hlikmodels._parallel import MOST_TASKS, Failure, run_tasks
from hlikmodels.exceptions import ConvergenceWarning, HlikWarning
from hlikmodels.reporting.formatting import flat_names
from hlikmodels.results.base import Results
from hlikmodels.results.bayes.posterior import PosteriorResults
from hlikmodels.results.fitted import Fitted, Warned
from hlikmodels.results.simulation.bootstrap import BootstrapResults
from hlikmodels.results.simulation.study_results import (
    ESTIMATES,
    Figures,
    Outcomes,
    Record,
    StudyResults,
    is_test,
)
from hlikmodels.results.variances import VarianceResults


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
        found = run_tasks(task, range(n_sim), n_jobs=n_jobs, rng=rng, label="Study")
    return StudyResults(found, list(analyses), values, alpha)._raise_warnings()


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

    def __call__(self, _: int, rng: np.random.Generator) -> Outcomes:
        outcomes: Outcomes = []
        with warnings.catch_warnings(action="ignore", category=HlikWarning):
            data = self.generate(rng)
            for analyse in self.analyses.values():
                try:
                    outcomes.append(self._record(analyse(data)))
                except Exception as error:
                    outcomes.append(Failure.of(error))
        return outcomes

    def _record(self, result: object) -> Record | Failure:
        raised = result.warnings if isinstance(result, Warned) else ()
        if isinstance(result, Results) and not result.converged:
            return Failure(f"NotConverged: {result.convergence.message}")
        if isinstance(result, Fitted) and not result.converged:
            reasons = (str(each) for each in raised if isinstance(each, ConvergenceWarning))
            # What follows a colon holds this replicate's own figures, and would defeat counting.
            return Failure(f"NotConverged: {next(reasons, 'no solution').partition(':')[0]}")
        figures = self._figures(result)
        if self.followed:
            figures = {name: row for name, row in figures.items() if name in self.followed}
        return Record(figures, frozenset(type(warning).__name__ for warning in raised))

    def _figures(self, result: object) -> Figures:
        if isinstance(result, Results):
            return self._of_fit(result)
        if isinstance(result, PosteriorResults):
            return self._of_posterior(result)
        if isinstance(result, BootstrapResults):
            result = result.summary_frame(self.alpha)
        if isinstance(result, pd.DataFrame) and (figures := _of_table(result)):
            return figures
        raise ValueError(
            "analyse must return a fit with standard errors, or a frame with a column such as "
            "estimate or p."
        )

    def _of_fit(self, fit: Results) -> Figures:
        columns = self._estimates(fit) | {"p": fit.pvalues}
        if self.tests:
            table = fit.tests()
            columns |= {name: table[name] for name in ("wald_p", "lr_p", "score_p")}
        figures = _by_parameter(fit._names, columns)
        if isinstance(fit, VarianceResults):
            figures |= _of_table(fit.variance_components)
        return figures

    def _of_posterior(self, posterior: PosteriorResults) -> Figures:
        limits = posterior.variance_intervals(self.alpha)[["lower", "upper"]]
        variances = _of_table(posterior.variance_components.join(limits))
        return _by_parameter(posterior.params.index, self._estimates(posterior)) | variances

    def _estimates(self, fit: Results | PosteriorResults) -> dict[str, ArrayLike]:
        lower, upper = fit.conf_int(self.alpha).to_numpy().T
        return {"estimate": fit.params, "se": fit.bse, "lower": lower, "upper": upper}


def _of_table(table: pd.DataFrame) -> Figures:
    columns = {name: table[name] for name in table if name in ESTIMATES or is_test(name)}
    return _by_parameter(table.index, columns) if columns else {}


def _by_parameter(names: pd.Index, columns: dict[str, ArrayLike]) -> Figures:
    values = np.column_stack([np.asarray(column, float) for column in columns.values()])
    rows = (dict(zip(columns, row, strict=True)) for row in values.tolist())
    return dict(zip(flat_names(names), rows, strict=True))
