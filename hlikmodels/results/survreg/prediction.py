"""Predicted times, quantiles and survival curves of a parametric model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hlikmodels._arguments import choice
from hlikmodels._arrays import compress, row_dots
from hlikmodels._typing import Floats
from hlikmodels.formula import Rows
from hlikmodels.inference.delta import covariance_root
from hlikmodels.inference.wald import wald_limits
from hlikmodels.reporting.plots.curves import plot_curves
from hlikmodels.responses.censored import Censored
from hlikmodels.results.curve_frames import check_size, name_curves, numbers
from hlikmodels.results.limits import PredictionLimits, limits_around

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_CURVE_POINTS, _PLOT_POINTS = 101, 1001


@dataclass(frozen=True)
class _Predictor:
    """Each row's η and σ, and the covariance of η and log σ; columns, to go against a grid."""

    eta: Floats
    scale: Floats
    eta_variance: Floats
    cross: Floats
    scale_variance: Floats

    def error(self, by_eta: Floats | float, by_log_scale: Floats | float) -> Floats:
        """Apply the delta method to a function with these derivatives."""
        variance = by_eta**2 * self.eta_variance + by_log_scale**2 * self.scale_variance
        variance = np.maximum(variance + 2 * by_eta * by_log_scale * self.cross, 0)
        return np.where(np.isfinite(self.eta), np.sqrt(variance), np.nan)


class SurvRegPrediction(PredictionLimits):
    """What a parametric survival model predicts."""

    @property
    def fittedvalues(self) -> pd.Series:
        """The predicted time of each row of the data; see `predict`."""
        return self.predict()

    def predict(
        self, newdata: Any = None, kind: str = "response", *, se: bool = False, random: bool = True
    ) -> Any:
        """Predict a time or the linear predictor for each row.

        Parameters
        ----------
        newdata : DataFrame, optional
            By default the data of the fit.
        kind : {"response", "median", "linear"}
            As in R, "response" is the time at which the error is 0. That is the median, except
            for extreme-value errors (Weibull, exponential), where 63% have failed by then.
        se : bool
            Whether to add standard errors.
        random : bool
            Whether to include the random effects. That of a level not seen in the fit is 0, and
            its variance joins the standard error.

        Returns
        -------
        Series or DataFrame
            One value per row, with the same index; NaN for an incomplete row. With `se`, columns
            ``estimate`` and ``se``.
        """
        kind = choice("kind", kind, ("response", "median", "linear"))
        rows = self._rows(newdata, random=random, strata=kind == "median")
        predictor = self._predictor(rows, se)
        with np.errstate(all="ignore"):
            if kind == "linear":
                value, error = predictor.eta, predictor.error(1.0, 0.0)
            else:
                z = self._response.law.quantile(np.array([0.5])) * (kind == "median")
                y, error = self._location(predictor, z)
                value = self._time(y)
                error = error * value if self._response.logged else error
        if not se:
            return self._by_row(rows, value[:, 0], kind)
        return self._by_row(rows, np.hstack([value, error]), ["estimate", "se"])

    def quantiles(
        self,
        newdata: Any = None,
        q: Any = (0.25, 0.5, 0.75),
        *,
        alpha: float = 0.05,
        random: bool = True,
    ) -> pd.DataFrame:
        """Return the times by which the shares `q` of rows like each of `newdata` have failed.

        Parameters
        ----------
        newdata, random
            As for `predict`.
        q : float or sequence of float
            Between 0 and 1.
        alpha : float
            0.05 gives 95% intervals. For a law of log time they are symmetric on that scale.

        Returns
        -------
        DataFrame
            Columns ``row`` (the label in `newdata`), ``quantile, time, se, lower, upper``.
        """
        q = numbers(q, "q")
        if not ((q > 0) & (q < 1)).all():
            raise ValueError("q must lie strictly between 0 and 1.")
        rows = self._rows_for(newdata, random, len(q))
        z = self._response.law.quantile(q)
        with np.errstate(all="ignore"):
            y, error, limits = self._with_limits(
                lambda fit: fit._location(fit._predictor(rows), z), rows, alpha
            )
            time, (lower, upper) = self._time(y), self._time(limits).T
            se = error * time if self._response.logged else error
        return self._long(rows, "quantile", q, time=time, se=se, lower=lower, upper=upper)

    def survival_function(
        self, newdata: Any = None, times: Any = None, *, alpha: float = 0.05, random: bool = True
    ) -> pd.DataFrame:
        """Return the survival curve of each row of `newdata`, with pointwise limits.

        Parameters
        ----------
        newdata, random
            As for `predict`.
        times : float or sequence of float, optional
            By default, 101 times that span the data.
        alpha : float
            0.05 gives 95% intervals. They are symmetric in the standardised error, which for the
            Weibull is the log-log scale.

        Returns
        -------
        DataFrame
            Columns ``row`` (the label in `newdata`), ``time, survival, se, lower, upper, hazard,
            cumulative_hazard``. An incomplete row gives NaN.
        """
        times = self._grid(_CURVE_POINTS) if times is None else numbers(times, "times")
        response, rows = self._response, self._rows_for(newdata, random, len(times))
        scale, law = self._predictor(rows, se=False).scale, response.law
        started = times > 0 if response.logged else np.ones(len(times), bool)
        y = np.log(np.where(started, times, 1)) if response.logged else times
        with np.errstate(all="ignore"):
            z, error, limits = self._with_limits(
                lambda fit: fit._standardised(fit._predictor(rows), y), rows, alpha
            )
            z = np.where(started | np.isnan(z), z, -np.inf)
            limits[~np.tile(started, len(z)) & ~np.isnan(limits[:, 0])] = -np.inf
            log_survival, slope, *_ = law.log_sf(z)
            survival = np.exp(log_survival)
            upper, lower = np.exp(law.log_sf(limits)[0]).T
            hazard = -slope / scale / (times if response.logged else 1)
            se = -slope * survival * error
        columns = {"survival": survival, "se": se, "lower": lower, "upper": upper}
        return self._long(
            rows, "time", times, **columns, hazard=hazard, cumulative_hazard=0.0 - log_survival
        )

    def plot_survival(
        self,
        newdata: Any = None,
        *,
        labels: Sequence[str] | None = None,
        band: bool = True,
        alpha: float = 0.05,
        random: bool = True,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """Draw the curves of `survival_function`, and return the matplotlib axes.

        Parameters
        ----------
        newdata, alpha, random
            As for `survival_function`. A model without predictors needs no `newdata`.
        labels : sequence of str, optional
            A name for each curve; by default, from the index of `newdata`.
        band : bool
            Whether to shade the limits.
        ax : matplotlib axes, optional
            Such as those of a Kaplan-Meier plot, to compare the two.
        """
        design = self._design
        if newdata is None:
            special = design.strata or design.offset is not None or (design.random and random)
            if special or not self._intercepts.all():
                raise ValueError("Give newdata, with a row for each curve to draw.")
            newdata = pd.DataFrame(index=[""])
        names = name_curves(self._rows(newdata, random=random).index, labels)
        times = self._grid(_PLOT_POINTS)
        frame = self.survival_function(newdata, times, alpha=alpha, random=random)
        frame["row"] = names.repeat(_PLOT_POINTS)
        return plot_curves(frame.dropna(subset="survival"), by=["row"], band=band, ax=ax)

    @property
    def _response(self) -> Censored:
        return self.model.response

    @property
    def _ancillary(self) -> Floats:
        return self._fit.ancillary

    @property
    def _joint_covariance(self) -> Floats:
        """The covariance of the working coefficients and the log scales."""
        return self._fit.working_covariance

    @cached_property
    def _working_root(self) -> Floats:
        return covariance_root(self._joint_covariance)

    def _errors(self, rows: Rows) -> tuple[Floats, Floats | float]:
        """Return η's loadings on the columns of `_working_root`, and its remaining variance."""
        return compress(rows.X) @ (
            self._fit.to_user @ self._working_root[: self._fit.regression.p]
        ), 0.0

    def _predictor(self, rows: Rows, se: bool = True) -> _Predictor:
        n, strata = len(rows.kept), rows.strata
        if strata is not None and strata.labels is not None and (strata.codes < 0).any():
            unseen = strata.labels[strata.codes < 0][0]
            raise ValueError(f"The stratum {unseen!r} was not in the fit, so it has no scale.")
        codes = np.zeros(n, np.intp) if strata is None else strata.codes
        fixed = self._response.scale
        scale = np.full(n, fixed) if fixed else np.exp(self._ancillary)[codes]
        moments = np.zeros((3, n))
        if se and n:
            loadings, rest = self._errors(rows)
            moments[0] = row_dots(loadings, loadings) + rest
            if not fixed:
                ancillary = self._working_root[self._fit.regression.p :][codes]
                moments[1:] = row_dots(loadings, ancillary), row_dots(ancillary, ancillary)
        return _Predictor(*(x[:, None] for x in (self._linear_predictor(rows), scale, *moments)))

    def _location(self, predictor: _Predictor, z: Floats) -> tuple[Floats, Floats]:
        """Return the y whose standardised error is `z`, and its standard error."""
        scale = predictor.scale
        if self._response.hazard:
            y = scale * (z - predictor.eta)
            return y, predictor.error(-scale, y)
        return predictor.eta + scale * z, predictor.error(1.0, scale * z)

    def _standardised(self, predictor: _Predictor, y: Floats) -> tuple[Floats, Floats]:
        """Return the standardised error at `y`, and its standard error."""
        z = self._response.standardise(y, predictor.eta, predictor.scale)
        if self._response.hazard:
            return z, predictor.error(1.0, -y / predictor.scale)
        return z, predictor.error(-1 / predictor.scale, -z)

    def _with_limits(
        self, given: Callable[[Any], tuple[Floats, Floats]], rows: Rows, alpha: float
    ) -> tuple[Floats, Floats, Floats]:
        """Return the estimates and errors that these results have `given`, and their limits."""

        def flat(fit: SurvRegPrediction) -> tuple[Floats, Floats]:
            values, errors = given(fit)
            return values.ravel(), errors.ravel()

        values, errors = given(self)
        if (mixture := self._mixture(flat)) is not None:
            return values, errors, limits_around(values.ravel(), mixture, alpha)
        wider = errors if rows.random else errors * self._widening(rows.X, alpha)[:, None]
        return values, errors, wald_limits(values.ravel(), wider.ravel(), alpha)

    def _time(self, y: Floats) -> Floats:
        return np.exp(y) if self._response.logged else y

    def _grid(self, points: int) -> Floats:
        times = self._time(self._response.typical)
        return np.linspace(0 if self._response.logged else times.min(), times.max(), points)

    def _rows_for(self, newdata: Any, random: bool, points: int) -> Rows:
        rows = self._rows(newdata, random=random)
        check_size(len(rows.index), len(rows.index) * points)
        return rows

    def _long(self, rows: Rows, name: str, grid: Floats, **columns: Floats) -> pd.DataFrame:
        labels = rows.index.to_flat_index()
        frame = {"row": labels.repeat(len(grid)), name: np.tile(grid, len(labels))}
        for key, values in columns.items():
            frame[key] = self._by_row(rows, values.reshape(-1, len(grid))).to_numpy().ravel()
        return pd.DataFrame(frame)
