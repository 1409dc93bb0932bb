"""What a penalised fit can tell from its estimates alone."""

from typing import TYPE_CHECKING, Any, NoReturn

import pandas as pd

from hlikmodels.results.fitted import Fitted
from hlikmodels.results.regression import RegressionResults

WHY_NO_TESTS = (
    "A penalised fit has no standard errors, intervals or p-values. The penalty biases the "
    "estimates towards 0, and any selection used these same data, so the usual formulas would "
    "overstate the evidence. So would a refit of the selected terms; test them on new data."
)
_INFERENCE = {"bse", "tvalues", "pvalues", "conf_int", "cov_params", "tests", "t_test", "wald_test"}


class PointEstimates(Fitted):
    """Answers from the model's ordinary results, `_held` at the penalised estimates."""

    _held: RegressionResults

    @property
    def params(self) -> pd.Series:
        """The coefficients, in the units of the data; exactly 0 if not selected."""
        return self._held.params

    @property
    def selected(self) -> list[Any]:
        """The names of the coefficients that are not 0, without intercepts."""
        return list(self._held._names[(self.params != 0) & ~self._held._intercepts])

    @property
    def fittedvalues(self) -> pd.Series | pd.DataFrame:
        """The predictions for the rows of the fit."""
        return self.predict()

    @property
    def n_events(self) -> int:
        """The number of events of a survival model, unweighted."""
        return self._member("n_events")

    @property
    def scale(self) -> float | pd.Series:
        """The scale of a `SurvReg`, or the residual dispersion of a model with random effects."""
        if not len(self._held._fit.ancillary):
            raise ValueError("The likelihood of this penalised fit has no scale to estimate.")
        return self._member("scale")

    @property
    def variance_components(self) -> pd.DataFrame:
        """The ``estimate`` of each variance and covariance of the random effects."""
        return _estimates_only(self._member("variance_components"))

    def random_effects(self) -> pd.DataFrame:
        """Return a row for each predicted effect: ``group, term, level, estimate``."""
        return self._ask("random_effects")

    def predict(self, newdata: Any = None, *arguments: Any, **options: Any) -> Any:
        """Predict as the model's ordinary results do, but without standard errors or intervals.

        Parameters
        ----------
        newdata : DataFrame, optional
            By default the data of the fit.
        *arguments, **options
            As for the ``predict`` of ``model.fit()``, such as ``kind`` and ``random``.
        """
        if options.get("se") or options.get("interval"):
            raise ValueError(WHY_NO_TESTS)
        return self._ask("predict", newdata, *arguments, **options)

    def baseline_hazard(self, times: Any = None, **options: Any) -> pd.DataFrame:
        """Return the cumulative hazard of a Cox model's reference row in each stratum.

        Parameters
        ----------
        times, **options
            As for the ``baseline_hazard`` of ``model.fit()``.
        """
        return self._ask("baseline_hazard", times, **options)

    def survival_function(
        self, newdata: Any = None, times: Any = None, **options: Any
    ) -> pd.DataFrame:
        """Return the survival curve of each row, without standard errors or limits.

        Parameters
        ----------
        newdata, times, **options
            As for the ``survival_function`` of ``model.fit()``.
        """
        return self._ask("survival_function", newdata, times, **options)

    def cumulative_incidence(
        self, newdata: Any = None, times: Any = None, **options: Any
    ) -> pd.DataFrame:
        """Return the probability of failure from each cause, without standard errors or limits.

        Parameters
        ----------
        newdata, times, **options
            As for the ``cumulative_incidence`` of ``model.fit()``.
        """
        return self._ask("cumulative_incidence", newdata, times, **options)

    def _member(self, name: str) -> Any:
        """Return a member that the results of only some models have."""
        if not hasattr(type(self._held), name):
            raise ValueError(f"{name} has no meaning for this model: {self._held._title}.")
        return getattr(self._held, name)

    def _ask(self, name: str, *arguments: Any, **options: Any) -> Any:
        return _estimates_only(self._member(name)(*arguments, **options))

    if not TYPE_CHECKING:  # a type checker would take every name to exist

        def __getattr__(self, name: str) -> NoReturn:
            missing = f"These results have no {name!r}."
            raise AttributeError(f"{missing} {WHY_NO_TESTS}" if name in _INFERENCE else missing)


def _estimates_only(found: Any) -> Any:
    if isinstance(found, pd.DataFrame):
        return found.drop(columns=["se", "lower", "upper"], errors="ignore")
    return found
