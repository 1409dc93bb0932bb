"""Baseline hazards and survival curves of a Cox model."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hlikmodels._arrays import dense_rank
from hlikmodels._typing import Floats, Ints
from hlikmodels.inference.nonparametric.curves import Curves
from hlikmodels.inference.nonparametric.sample import SurvivalSample
from hlikmodels.inference.survival.hazard import Subjects
from hlikmodels.reporting.plots.curves import plot_curves
from hlikmodels.responses.timeline import Timeline
from hlikmodels.results.cox.prediction import CoxPrediction
from hlikmodels.results.curve_frames import check_size, long_frame, name_curves, numbers

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class CoxCurves(CoxPrediction):
    """What a Cox model predicts over time."""

    def baseline_hazard(self, times: Any = None, *, centred: bool = True) -> pd.DataFrame:
        """Return the cumulative hazard of a reference row in each stratum, as R's ``basehaz``.

        Parameters
        ----------
        times : float or sequence of float, optional
            By default, the stratum's own event and censoring times.
        centred : bool
            Whether the reference is that of `predict`, or has every covariate at 0. Either way its
            offset and frailties are 0.

        Returns
        -------
        DataFrame
            Columns ``stratum`` (if there are any), ``time`` and ``cumulative_hazard``.
        """
        subjects, labels = self._reference_rows(self._centre * centred)
        curve, time, hazard, _ = self._read(subjects, times, extend=False, variance=False)
        return long_frame(labels, curve, {"time": time, "cumulative_hazard": hazard})

    def survival_function(
        self,
        newdata: Any = None,
        times: Any = None,
        *,
        alpha: float = 0.05,
        conf_type: str | None = None,
        extend: bool = False,
        random: bool = True,
    ) -> pd.DataFrame:
        """Return the survival curve of each row of `newdata`, with pointwise limits.

        Parameters
        ----------
        newdata : DataFrame, optional
            Covariates, held fixed over time, and strata. By default, the reference row of
            `predict` in each stratum.
        times : float or sequence of float, optional
            By default, the event and censoring times of the row's stratum.
        alpha : float
            0.05 gives 95% intervals.
        conf_type : {"log", "log-log", "plain"}, optional
            The scale on which the error is taken to be normal: by default "log", as in R, but
            "log-log" with frailties.
        extend : bool
            Carry a curve on past its stratum's last follow-up, where otherwise it is NaN.
        random : bool
            Whether to include the frailties of the rows' clusters; if not, they are 0.

        Returns
        -------
        DataFrame
            Columns ``row`` (the label in `newdata`), ``stratum`` (if there are any), ``time,
            survival, se, lower, upper, cumulative_hazard``. An incomplete row gives NaN.
        """
        return self._curves(newdata, times, alpha, conf_type, extend, random)

    def plot_survival(
        self,
        newdata: Any = None,
        *,
        labels: Sequence[str] | None = None,
        band: bool = True,
        at_risk: bool = True,
        times: Sequence[float] | None = None,
        alpha: float = 0.05,
        random: bool = True,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """Draw the curves of `survival_function`, and return the matplotlib axes.

        Parameters
        ----------
        newdata, alpha, random
            As for `survival_function`.
        labels : sequence of str, optional
            A name for each curve; by default, from the index of `newdata` and the strata.
        band, at_risk : bool
            Whether to shade the limits, and to print underneath the numbers at risk in the data of
            the fit, for each stratum drawn.
        times : sequence of float, optional
            Where to put the ticks and the numbers at risk.
        ax : matplotlib axes, optional
        """
        subjects, names = self._subjects(newdata, random)
        given = name_curves(list(map(tuple, names.to_numpy())), labels)
        frame, by = self._curves(newdata, None, alpha, None, False, random), list(names)
        if frame.empty:
            raise ValueError("newdata has no complete row to draw.")
        if labels is not None:
            frame["curve"], by = given.repeat(self._time_counts(subjects)), ["curve"]
        drawn = np.unique(subjects.strata[~np.isnan(subjects.eta)])
        return plot_curves(
            frame,
            by=by,
            band=band,
            at_risk=partial(self._numbers_at_risk, drawn) if at_risk else None,
            at_risk_by=["stratum"],
            times=times,
            ax=ax,
        )

    def _numbers_at_risk(self, drawn: Ints, ticks: Floats) -> pd.DataFrame:
        """Count the rows at risk at the `ticks`, in each of the strata `drawn`."""
        strata = self.model.design.strata
        rows = pd.DataFrame({"stratum": [""] if strata is None else strata.levels[drawn]})
        counts = self._kaplan_meier.at_risk_at(ticks)[drawn].ravel()
        columns = {"time": np.tile(ticks, len(drawn)), "at_risk": counts}
        return long_frame(rows, np.arange(len(drawn)).repeat(len(ticks)), columns)

    @cached_property
    def _timeline(self) -> Timeline:
        return Timeline.of(dense_rank(self._outcome.stop), None, self._strata_of(self._design))

    @property
    def _kaplan_meier(self) -> Curves:
        outcome = self._outcome
        sample = SurvivalSample(
            outcome.stop, outcome.status, np.ones(len(outcome.stop)), outcome.start
        )
        return Curves(sample, self._strata_of(self._design), "greenwood", True)

    def _reference_rows(self, x: Floats) -> tuple[Subjects, pd.DataFrame]:
        strata = self._design.strata
        labels = pd.DataFrame({"stratum": strata.levels}) if strata else pd.DataFrame(index=[0])
        X = np.tile(x, (len(labels), 1))
        return Subjects(X @ self._fit.coefficients, np.arange(len(labels)), self._padded(X)), labels

    def _subjects(self, newdata: Any, random: bool) -> tuple[Subjects, pd.DataFrame]:
        """Describe every row of `newdata`; an incomplete one has NaN for its predictor."""
        if newdata is None:
            return self._reference_rows(self._centre)
        rows = self._rows(newdata, random=random)
        count, kept = len(rows.index), rows.kept
        eta, strata = np.full(count, np.nan), np.full(count, -1)
        X, own = np.zeros((count, len(self._root))), np.zeros(count)
        if len(kept):
            eta[kept], strata[kept] = self._finite_predictor(rows), self._known_strata(rows)
            X[kept], own[kept] = self._columns(rows), self._own_variance(rows)
        labels = pd.DataFrame({"row": rows.index.to_flat_index()})
        if self._design.strata is not None:
            labels["stratum"] = pd.Series(self._design.strata.levels[strata]).where(strata >= 0)
        return Subjects(eta, np.maximum(strata, 0), X, own), labels

    def _time_counts(self, subjects: Subjects) -> Ints:
        """Count the event and censoring times of each complete subject's stratum."""
        runs = self._timeline.runs
        return (runs.last - runs.first + 1)[subjects.strata] * ~np.isnan(subjects.eta)

    def _read(
        self, subjects: Subjects, times: Any, *, extend: bool, variance: bool = True
    ) -> tuple[Ints, Floats, Floats, Floats]:
        """Return subject, time, cumulative hazard and the variance of its log, point by point."""
        line, complete = self._timeline, ~np.isnan(subjects.eta)
        last = line.runs.last[subjects.strata]
        if times is None:
            counts = self._time_counts(subjects)
        else:
            times = numbers(times, "times")
            counts = np.full(len(last), len(times))
        check_size(len(counts), counts.sum())
        curve = np.arange(len(counts)).repeat(counts)
        if times is None:
            time = line.time[np.arange(len(curve)) + (last + 1 - np.cumsum(counts))[curve]]
        else:
            time = np.tile(times, len(counts))
        if not len(time):
            return curve, time, time, time
        with np.errstate(over="ignore", invalid="ignore"):
            hazard, spread = self._baseline.cumulative(subjects, curve, time, variance=variance)
        known = complete[curve] & (extend | (time <= line.time[last][curve]))
        return curve, time, np.where(known, hazard, np.nan), spread

    def _curves(
        self,
        newdata: Any,
        times: Any,
        alpha: float,
        conf_type: str | None,
        extend: bool,
        random: bool,
        column: str = "survival",
    ) -> pd.DataFrame:
        """Tabulate survival, or in the `column` "incidence" its complement, with limits."""

        def curves(fit: CoxCurves) -> pd.DataFrame:
            subjects, labels = fit._subjects(newdata, random)
            curve, time, hazard, spread = fit._read(subjects, times, extend=extend)
            survival = np.exp(-hazard)
            # Where separation puts a curve at exactly 0 or 1, the delta method says nothing.
            limiting = np.isinf(hazard)
            if fit._fit.directions:
                opening = fit._outcome.stop[fit._outcome.status > 0].min()
                limiting |= (hazard == 0) & (time >= opening)
            columns = {
                "time": time,
                column: survival if column == "survival" else -np.expm1(-hazard),
                "se": survival * np.where(limiting, np.nan, hazard) * np.sqrt(spread),
                "cumulative_hazard": hazard,
                "widening": fit._curve_widening(subjects.X, self._centre, alpha, random)[curve],
            }
            return long_frame(labels, curve, columns)

        return self._with_curve_limits(curves, column, alpha, self._survival_scale(conf_type))

    def _curve_widening(self, X: Floats, centres: Floats, alpha: float, random: bool) -> Floats:
        """A curve follows the t law of its contrast with the reference row, but for a frailty's."""
        if random and self._design.random:
            return np.ones(len(X))
        return self._widening(X[:, : centres.shape[-1]] - centres, alpha)

    def _survival_scale(self, conf_type: str | None) -> str:
        """A frailty's error multiplies the hazard, and is too large for R's scale of log S."""
        usual = "log-log" if self._design.random and self._inference != "wald" else "log"
        return usual if conf_type is None else conf_type
