"""Results of models that share random effects."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from hlikmodels._typing import Axes, Floats
from hlikmodels.exceptions import ConvergenceWarning, warn
from hlikmodels.inference.hypotheses import Hypothesis, wald_limits
from hlikmodels.reporting.joint_plots import plot_subject
from hlikmodels.results.curve_frames import numbers
from hlikmodels.results.likelihood import UserResults
from hlikmodels.saving.values import Tagged

_TIMES = 41  # of a curve


class JointResults(UserResults):
    """A fitted `Joint`. `params`, by model and coefficient, includes the associations."""

    @property
    def association(self) -> pd.DataFrame:
        """The associations, with ``estimate``, ``se``, ``lower``, ``upper`` and ``p``.

        In a hazard, each is the log hazard ratio for one unit of the value, slope or effect.
        """
        table = pd.DataFrame({"estimate": self.params, "se": self.bse})
        table = table.join(self.conf_int()).assign(p=self.pvalues)
        return table.iloc[self.model.assembly.associated]

    def test_association(self) -> pd.DataFrame:
        """Return the Wald, likelihood-ratio and score tests that the models are unrelated.

        There is a row for each association and, if there are several, one for all together.
        """
        labelled, places = self._labelled, self.model.assembly.associated
        if not places:
            raise ValueError(
                "These models are tied only by the correlation of their effects. Test their "
                "covariances with wald_test()."
            )
        tested = [[j] for j in places] + [places] * (len(places) > 1)
        labels = [labelled.parameter_names[j] for j in places] + ["all"] * (len(places) > 1)
        return labelled.test_table([Hypothesis.zero(labelled.fit, x) for x in tested], labels)

    def tests(
        self,
        hypothesis: Any = None,
        *,
        by: str = "coefficient",
        type: int = 2,
        predictor: str | None = None,
    ) -> pd.DataFrame:
        """Return the three tests, as `Results.tests` does; those of terms are of type 2."""
        if type == 3:
            raise ValueError("A joint model has tests of type 2 alone.")
        _refuse_predictor(predictor)
        return super().tests(hypothesis, by=by, type=type)

    def conf_int(
        self, alpha: float = 0.05, method: str | None = None, *, predictor: str | None = None
    ) -> pd.DataFrame:
        """Return intervals for `params`, as `Results.conf_int` does."""
        _refuse_predictor(predictor)
        return super().conf_int(alpha, method)

    @property
    def further_params(self) -> pd.DataFrame:
        """The ``estimate`` and ``se`` of the dispersions, thresholds and smooth baselines."""
        table = self._block("further")
        first = len(self._labelled.names)
        return table.drop(table.index[[j - first for j in self.model.assembly.jumps]])

    @property
    def variance_components(self) -> pd.DataFrame:
        """The ``estimate`` and ``se`` of the variances and covariances of the random effects."""
        return self._block("covariance")

    def random_effects(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the mean of each effect, given all of its subject's data.

        Returns
        -------
        DataFrame
            A row per effect, with columns ``model, term, level, estimate, se, lower, upper``.
            ``se`` is the posterior standard deviation, and takes the parameters as known.
        """
        peak, model = self._labelled.fit.likelihood.point(), self.model
        factor, tables = model.assembly.factor.at(peak.x), []
        for (name, term), row in zip(model.assembly.effect_names, factor, strict=True):
            if not model.members[name].is_latent:
                means, errors = peak.means @ row, np.sqrt(peak.spreads @ row @ row)
                lower, upper = wald_limits(means, errors, alpha).T
                labels = {"model": name, "term": term, "level": model.subjects}
                figures = {"estimate": means, "se": errors, "lower": lower, "upper": upper}
                tables.append(pd.DataFrame(labels | figures))
        if not tables:
            raise ValueError("None of these models has random terms.")
        return pd.concat(tables, ignore_index=True)

    def survival_function(
        self, newdata: Any, times: Any = None, *, start: Any = None, alpha: float = 0.05
    ) -> pd.DataFrame:
        """Predict survival, given the markers so far and that the subjects are alive at `start`.

        The random effects are integrated out. With competing risks, it is the chance of no event.

        Parameters
        ----------
        newdata : DataFrame, or dict of them
            The subjects' visits, with their id, their markers and the covariates of the hazard; or
            a table for each model, by name.
        times : float or sequence of float, optional
            By default, from `start` to the end of the fit's follow-up. Earlier than `start`,
            survival is 1.
        start : float, optional
            By default, the time of each subject's last measurement. It cannot be earlier.
        alpha : float
            The limits allow for the error of all the parameters, on the log-log scale.

        Returns
        -------
        DataFrame
            A row for each subject and time: the id, ``start``, ``time``, ``survival``, ``se``,
            ``lower`` and ``upper``.
        """
        return _survival(self._forecast(newdata), times, start, alpha)

    def cumulative_incidence(
        self, newdata: Any, times: Any = None, *, start: Any = None, alpha: float = 0.05
    ) -> pd.DataFrame:
        """Predict the chance of each competing event, with the arguments of `survival_function`.

        Returns
        -------
        DataFrame
            A row for each cause, subject and time: the id, ``start``, ``time``, ``cause``,
            ``incidence``, ``se``, ``lower`` and ``upper``.
        """
        forecast, tables = self._forecast(newdata), []
        table, grid = _times(forecast, times, start)
        for cause, *own in zip(forecast.causes, *forecast.incidences(*grid), strict=True):
            risks, errors, lower, upper = _with_limits(own, alpha)
            figures = {"incidence": risks, "se": errors, "lower": lower, "upper": upper}
            tables.append(table.assign(cause=cause, **figures))
        return pd.concat(tables, ignore_index=True)

    def plot_survival(
        self,
        newdata: Any,
        times: Any = None,
        *,
        start: Any = None,
        alpha: float = 0.05,
        ax: Axes | None = None,
    ) -> Axes:
        """Draw one subject's markers so far, and then the curve of `survival_function`."""
        forecast = self._forecast(newdata)
        if len(forecast.subjects) > 1:
            raise ValueError(f"This draws one subject, and newdata has {len(forecast.subjects):,}.")
        curve = _survival(forecast, times, start, alpha)
        level = f"{100 * (1 - alpha):g}%"
        return plot_subject(forecast.observed(), curve, self.model.time or "Time", level, ax)

    def _forecast(self, newdata: Any) -> Any:
        if not self.converged:
            warn(ConvergenceWarning("These predictions rest on a fit that did not converge."))
        return self.model.forecast(self._labelled.fit, newdata)

    def _block(self, name: str) -> pd.DataFrame:
        labelled = self._labelled
        parameters = labelled.fit.parameters
        span = parameters.blocks.get(name, slice(0))
        errors = np.where(parameters.boundary, np.nan, np.sqrt(parameters.covariance.diagonal()))
        columns = {"estimate": parameters.estimates[span], "se": errors[span]}
        return pd.DataFrame(columns, labelled.parameter_names[span], copy=True)

    @cached_property
    def _predictions(self) -> NoReturn:
        raise ValueError(
            "A joint model has several outcomes, and so no single prediction or residual. Use "
            "survival_function() or random_effects()."
        )

    def _saved(self, data: bool) -> Tagged:
        if not data:
            raise ValueError(
                "A joint fit can be saved only with its data, so leave out data=False."
            )
        return self.model.saved_fit(self._labelled)


def _refuse_predictor(predictor: str | None) -> None:
    if predictor is not None:
        raise ValueError(
            "A joint model takes no predictor=. Give the name of one of further_params to "
            "profile(), or in a hypothesis."
        )


def _times(forecast: Any, times: Any, start: Any) -> tuple[pd.DataFrame, tuple[Floats, Floats]]:
    """Label the rows of a prediction, and give each subject's start and row of later times."""
    starts, subjects = forecast.last, forecast.subjects
    if start is not None:
        if len(given := numbers(start, "start")) != 1 or given[0] < starts.max():
            raise ValueError(
                "start must be one time, no earlier than the last row of newdata, at "
                f"{starts.max():g}. Drop the rows that were not yet known."
            )
        starts = np.full(len(starts), given[0])
    if times is None:
        grid = np.linspace(starts, np.maximum(starts, forecast.end), _TIMES).T
    else:
        grid = np.tile(numbers(times, "times"), (len(starts), 1))
    table = pd.DataFrame({"start": starts.repeat(grid.shape[1]), "time": grid.ravel()})
    table.insert(0, subjects.name, subjects.repeat(grid.shape[1]), allow_duplicates=True)
    return table, (starts, np.maximum(grid, starts[:, None]))


def _with_limits(found: Sequence[Floats], alpha: float) -> tuple[Floats, ...]:
    """Add limits on the complementary log-log scale, but for a risk of 0 or 1."""
    risks, errors = found[0].ravel().round(12), found[1].ravel()
    inside = (risks > 0) & (risks < 1)
    safe = np.where(inside, risks, 0.5)
    hazards = -np.log1p(-safe)
    logs = wald_limits(np.log(hazards), errors / (1 - safe) / hazards, alpha)
    return risks, errors * inside, *np.where(inside, -np.expm1(-np.exp(logs.T.clip(max=9))), risks)


def _survival(forecast: Any, times: Any, start: Any, alpha: float) -> pd.DataFrame:
    table, grid = _times(forecast, times, start)
    risks, errors, least, most = _with_limits(forecast.risks(*grid), alpha)
    return table.assign(survival=1 - risks, se=errors, lower=1 - most, upper=1 - least)
