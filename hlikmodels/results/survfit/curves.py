"""Survival and incidence curves, labelled, with their quantiles and means."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from hlikmodels._arrays import dense_rank
from hlikmodels._typing import Ints
from hlikmodels.exceptions import DataWarning
from hlikmodels.formula import Design
from hlikmodels.formula.design import Grouping
from hlikmodels.inference.nonparametric.curves import CurveEstimate, Curves, confidence_limits
from hlikmodels.inference.nonparametric.histories import Histories
from hlikmodels.inference.nonparametric.sample import SurvivalSample
from hlikmodels.results.curve_frames import check_size, long_frame, numbers
from hlikmodels.results.fitted import Fitted
from hlikmodels.results.survfit.multi_state import goes_on_after_events


class SurvFitCurves(Fitted):
    """The curves of the groups and strata of a `design`; the options are those of `SurvFit`."""

    formula: str
    causes: tuple[Any, ...]
    n_dropped: int

    def __init__(
        self,
        model: Any,
        design: Design,
        estimator: str = "kaplan-meier",
        conf_type: str | None = None,
        variance: str | None = None,
    ) -> None:
        outcome = design.survival
        weights = np.ones(len(outcome.stop)) if design.weights is None else design.weights
        cluster = None if design.cluster is None else design.cluster.codes
        sample = SurvivalSample(outcome.stop, outcome.status, weights, outcome.start, cluster)
        n = len(sample.stop)
        super().__init__(
            model, n, formula=design.formula, causes=outcome.causes, n_dropped=len(design.index) - n
        )
        self._sample, self._coding, self._data_warnings = sample, outcome.coding, design.warnings
        self._groups, self._strata = design.groups, design.strata
        self._why_dropped = design.why_dropped
        groupings = {"group": self._groups, "stratum": self._strata}
        self._curve, self._labels = _number_curves(groupings, n)
        robust = cluster is not None or not sample.has_whole_weights
        usual = "aalen" if model.convention == "sas" and self._competing else "greenwood"
        self._variance = variance or ("robust" if robust else usual)
        self._conf_type = conf_type or ("log-log" if model.convention == "sas" else "log")
        self._estimator = estimator
        self._method = "Aalen-Johansen" if self._competing else estimator.title()
        self._quantity = "cumulative incidence" if self._competing else "survival"
        self._histories = Histories.of(sample, self._curve)
        self._recurrent = goes_on_after_events(
            sample, self._curve, self._histories, may_recur=not self._competing
        )
        if self._recurrent:
            self._method, self._quantity = "Nelson-Aalen", "mean number of events"
        self._title = f"{self._method} {self._quantity}"

    @property
    def converged(self) -> bool:
        """Always True: these curves need no iterations."""
        return True

    @property
    def labels(self) -> pd.DataFrame:
        """The group and stratum of each curve."""
        return self._labels.copy()

    @property
    def _competing(self) -> bool:
        return len(self.causes) > 1

    @cached_property
    def _curves(self) -> Curves:
        """The arrays behind the frames; a test alone does not need them."""
        continued = None if self._histories is None else self._histories.continued
        product_limit = self._estimator == "kaplan-meier"
        return Curves(self._sample, self._curve, self._variance, product_limit, continued)

    @cached_property
    def _first_events(self) -> Curves:
        """The same, of each subject's follow-up until a first event."""
        if not self._recurrent:
            return self._curves
        if self._histories is None:
            raise ValueError(
                "Rows go on after events, so these are recurrent events or multi-state data. The "
                "time to a first event needs the subject of each row: add cluster(id) to the "
                "formula. cumulative_hazard() gives the mean number of events."
            )
        rows, product_limit = ~self._histories.after_event, self._estimator == "kaplan-meier"
        sample, continued = self._sample.subset(rows), self._histories.continued[rows]
        return Curves(sample, self._curve[rows], self._variance, product_limit, continued)

    @property
    def warnings(self) -> tuple[DataWarning, ...]:
        """The doubts about the data that the summary repeats."""
        unknowable = self._sample.start is None or (self._recurrent and self._histories is None)
        if unknowable or (time := self._first_events.first_dead_end()) is None:
            return self._data_warnings
        dead_end = DataWarning(
            f"Everyone at risk in a group failed at time {time:g}, before others entered, so its "
            "curve says nothing of them. Start follow-up later, when more are at risk."
        )
        return (*self._data_warnings, dead_end)

    @property
    def n_events(self) -> int:
        """The number of rows that end in an event of any cause."""
        return int(np.count_nonzero(self._sample.status))

    def survival_function(
        self, times: Any = None, *, alpha: float = 0.05, extend: bool = False
    ) -> pd.DataFrame:
        """The probability of being free of every event, with pointwise limits.

        Where events recur, this is about the first, and so are the quantiles and the mean.

        Parameters
        ----------
        times : float or sequence of float, optional
            Where to read each curve. By default, at its own event and censoring times.
        alpha : float, default 0.05
            The limits have coverage 1 - alpha.
        extend : bool, default False
            Carry a curve on past its last follow-up. Otherwise it is NaN there, unless all failed.

        Returns
        -------
        DataFrame
            Columns ``time, at_risk, events, censored, survival, se, lower, upper``. Events and
            censorings are those since the previous time.
        """
        estimate = self._first_events.event_free
        return self._frame("survival", estimate, None, times, alpha, extend)

    def cumulative_hazard(
        self, times: Any = None, *, cause: Any = None, alpha: float = 0.05, extend: bool = False
    ) -> pd.DataFrame:
        """The Nelson-Aalen estimate, with limits that are symmetric on the log scale.

        Arguments and columns are those of `survival_function`, with ``cumulative_hazard`` for
        ``survival``. With several causes there is a curve for each, or for `cause` alone. Where
        events recur, it counts them all, and is the mean number for a subject.
        """
        estimator = self._curves.cumulative_hazard
        return self._by_cause("cumulative_hazard", estimator, cause, times, alpha, extend)

    def cumulative_incidence(
        self, times: Any = None, *, cause: Any = None, alpha: float = 0.05, extend: bool = False
    ) -> pd.DataFrame:
        """The probability of having failed from each cause, or from `cause`, by Aalen-Johansen.

        Arguments and columns are those of `survival_function`, with ``incidence`` for ``survival``.
        With a single cause it is one minus survival, and so are its limits.
        """
        if self._competing:
            return self._by_cause("incidence", self._curves.incidence, cause, times, alpha, extend)
        self._codes(cause)
        frame = self.survival_function(times, alpha=alpha, extend=extend)
        frame[["survival", "lower", "upper"]] = 1 - frame[["survival", "upper", "lower"]].to_numpy()
        return frame.rename(columns={"survival": "incidence"})

    def quantiles(self, q: Any = (0.25, 0.5, 0.75), *, alpha: float = 0.05) -> pd.DataFrame:
        """The times by which the shares `q` have had an event, with Brookmeyer-Crowley intervals.

        Returns
        -------
        DataFrame
            Columns ``quantile, time, lower, upper``. NaN means that the curve, or its limit, does
            not fall that far. A curve has no limits where it is 0.
        """
        shares = numbers(q, "q")
        if not np.all((shares > 0) & (shares < 1)):
            raise ValueError(f"q must lie between 0 and 1, not {q!r}.")
        value, se = self._first_events.event_free
        lower, upper = confidence_limits(value, se, alpha, self._conf_type)
        bands = {"time": value, "lower": lower, "upper": upper}
        crossing = partial(self._first_events.crossing, strict=self.model.convention == "sas")
        columns = {
            name: np.column_stack([crossing(band, 1 - share) for share in shares]).ravel()
            for name, band in bands.items()
        }
        curve = np.arange(len(self._labels)).repeat(len(shares))
        return long_frame(
            self._labels, curve, {"quantile": np.tile(shares, len(self._labels)), **columns}
        )

    def median(self, *, alpha: float = 0.05) -> pd.DataFrame:
        """The median time to an event: `quantiles` at 0.5."""
        return self.quantiles(0.5, alpha=alpha)

    def restricted_mean(
        self, horizon: Any = None, *, alpha: float = 0.05, extend: bool = False
    ) -> pd.DataFrame:
        """The mean event-free time between 0 and `horizon`: the area under each curve.

        Parameters
        ----------
        horizon : float, optional
            By default, the latest time at which every curve is known. Under ``convention="sas"`` it
            is each curve's last event, and the variance is multiplied by m/(m - 1) for m events.
        alpha, extend
            As for `survival_function`.

        Returns
        -------
        DataFrame
            Columns ``horizon, mean, se, lower, upper``.
        """
        curves = self._first_events
        if curves.line.time.min() < 0:
            raise ValueError("A restricted mean starts at time 0, but some times are negative.")
        known, inflation = curves.known_until(), np.ones(1)
        if horizon is not None:
            ends = numbers(horizon, "horizon")
            if len(ends) > 1 or ends[0] <= 0:
                raise ValueError(f"horizon must be one positive time, not {horizon!r:.60}.")
        elif self.model.convention == "sas":
            ends, events = curves.last_event(), np.add.reduceat(curves.events, curves.runs.first)
            inflation = np.sqrt(events / np.where(events > 1, events - 1, np.nan))
        else:
            ends = np.array([min(known.min(), curves.line.time.max())])
        horizon = np.broadcast_to(ends, known.shape)
        mean, se = np.where(extend | (horizon <= known), curves.restricted_mean(horizon), np.nan)
        se *= inflation
        lower, upper = confidence_limits(mean, se, alpha, "plain", horizon)
        columns = {"horizon": horizon, "mean": mean, "se": se, "lower": lower, "upper": upper}
        return long_frame(self._labels, np.arange(len(mean)), columns)

    def _codes(self, cause: Any) -> list[int]:
        if cause is None:
            return list(range(1, len(self.causes) + 1))
        if cause not in self.causes:
            raise ValueError(f"There is no cause {cause!r}; the causes are {list(self.causes)}.")
        return [self.causes.index(cause) + 1]

    def _by_cause(
        self,
        name: str,
        estimator: Callable[[int], CurveEstimate],
        cause: Any,
        times: Any,
        alpha: float,
        extend: bool,
    ) -> pd.DataFrame:
        frames = []
        for code in self._codes(cause):
            frames.append(self._frame(name, estimator(code), code, times, alpha, extend))
            if self._competing:
                frames[-1].insert(0, "cause", self.causes[code - 1])
        return pd.concat(frames, ignore_index=True)

    def _frame(
        self,
        name: str,
        estimate: CurveEstimate,
        cause: int | None,
        times: Any,
        alpha: float,
        extend: bool,
    ) -> pd.DataFrame:
        curves = self._first_events if name == "survival" else self._curves
        value, se = estimate
        counts = {"events": curves.events_of(cause), "censored": curves.censored}
        curve, time, at_risk = curves.line.block, curves.line.time, curves.at_risk
        if times is not None:
            times = numbers(times, "times")
            check_size(len(self._labels), len(times) * len(self._labels))
            curve = np.arange(len(self._labels)).repeat(len(times))
            time, at_risk = np.tile(times, len(self._labels)), curves.at_risk_at(times).ravel()
            counts = {key: curves.between(times, x).ravel() for key, x in counts.items()}
            cells = curves.locate(times).ravel()
            rising = self._recurrent and name != "survival"  # even if all at risk have had an event
            ends = curves.line.time[curves.runs.last] if rising else curves.known_until()
            known = extend | (time <= ends[curve])
            value = np.where(known, np.r_[value, float(name == "survival")][cells], np.nan)
            se = np.where(known, np.r_[se, 0.0][cells], np.nan)
        scale = ("log", np.inf) if name == "cumulative_hazard" else (self._conf_type, 1.0)
        lower, upper = confidence_limits(value, se, alpha, *scale)
        estimates = {name: value, "se": se, "lower": lower, "upper": upper}
        if self._sample.has_whole_weights:
            at_risk, counts = at_risk.astype(int), {k: x.astype(int) for k, x in counts.items()}
        return long_frame(
            self._labels, curve, {"time": time, "at_risk": at_risk, **counts, **estimates}
        )


def _number_curves(groupings: dict[str, Grouping | None], size: int) -> tuple[Ints, pd.DataFrame]:
    """Number the combinations of group and stratum that occur, and label them."""
    given = {key: grouping for key, grouping in groupings.items() if grouping is not None}
    if not given:
        return np.zeros(size, int), pd.DataFrame(index=range(1))
    shape = [len(grouping.levels) for grouping in given.values()]
    present, curve = dense_rank(np.ravel_multi_index([g.codes for g in given.values()], shape))
    parts = zip(given.items(), np.unravel_index(present, shape), strict=True)
    return curve, pd.DataFrame(
        {key: pd.Categorical.from_codes(c, g.levels) for (key, g), c in parts}
    )
