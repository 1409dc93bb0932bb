"""What a penalised fit can tell from its estimates alone."""

from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn

import pandas as pd

from hlikmodels.results.fitted import Fitted
from hlikmodels.results.prediction.answers import WHY_NO_TESTS, PenalisedPredictions
from hlikmodels.results.regression import RegressionResults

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

    def predict(
        self,
        newdata: Any = None,
        kind: str | None = None,
        *,
        se: bool = False,
        interval: str | None = None,
        alpha: float = 0.05,
        random: bool = True,
        reference: str | None = None,
    ) -> Any:
        """Predict as the model's ordinary results do, but without `se` or `interval`."""
        return self._predictions.predict(newdata, kind, se, interval, alpha, random, reference)

    def baseline_hazard(self, times: Any = None, **options: Any) -> pd.DataFrame:
        """Return the cumulative hazard of a Cox model's reference row in each stratum.

        Parameters
        ----------
        times, **options
            As for the ``baseline_hazard`` of ``model.fit()``.
        """
        return self._predictions.baseline_hazard(times, **options)

    def survival_function(
        self, newdata: Any = None, times: Any = None, **options: Any
    ) -> pd.DataFrame:
        """Return the survival curve of each row, without standard errors or limits.

        Parameters
        ----------
        newdata, times, **options
            As for the ``survival_function`` of ``model.fit()``.
        """
        return self._predictions.survival_function(newdata, times, **options)

    def cumulative_incidence(
        self, newdata: Any = None, times: Any = None, **options: Any
    ) -> pd.DataFrame:
        """Return the probability of failure from each cause, without standard errors or limits.

        Parameters
        ----------
        newdata, times, **options
            As for the ``cumulative_incidence`` of ``model.fit()``.
        """
        return self._predictions.cumulative_incidence(newdata, times, **options)

    @cached_property
    def _predictions(self) -> PenalisedPredictions:
        return PenalisedPredictions(self._held._labelled)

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
