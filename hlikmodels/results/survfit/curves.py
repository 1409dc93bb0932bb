"""Survival and incidence curves, labelled, with their quantiles and means."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from hlikmodels._arrays import dense_rank
from hlikmodels._typing import Bools, Floats, Ints
from hlikmodels.exceptions import DataWarning
from hlikmodels.formula import Design
from hlikmodels.formula.design import Grouping
from hlikmodels.inference.nonparametric.curves import Curves, Estimate, confidence_limits
from hlikmodels.inference.nonparametric.sample import Sample
from hlikmodels.results.curve_frames import check_size, long_frame, numbers
from hlikmodels.results.fitted import Fitted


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
        used: Bools | slice = slice(None) if weights.all() else weights > 0
        start = None if outcome.start is None else outcome.start[used]
        cluster = None if design.cluster is None else design.cluster.codes[used]
        sample = Sample(outcome.stop[used], outcome.status[used], weights[used], start, cluster)
        n = len(sample.stop)
        super().__init__(
            model, n, formula=design.formula, causes=outcome.causes, n_dropped=len(design.index) - n
        )
        self._sample, self._coding, self._data_warnings = sample, outcome.coding, design.warnings
        self._groups, self._strata = _among(design.groups, used), _among(design.strata, used)
        groupings = {"group": self._groups, "stratum": self._strata}
        self._curve, self._labels = _number_curves(groupings, n)
        robust = cluster is not None or not sample.has_whole_weights
        self._variance = variance or ("robust" if robust else "greenwood")
        self._conf_type = conf_type or ("log-log" if model.convention == "sas" else "log")
        self._estimator = estimator
        self._method = "Aalen-Johansen" if self._competing else estimator.title()
        self._quantity = "cumulative incidence" if self._competing else "survival"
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
        return Curves(self._sample, self._curve, self._variance, self._estimator == "kaplan-meier")

    @property
    def warnings(self) -> tuple[DataWarning, ...]:
        """The doubts about the data that the summary repeats."""
        if self._sample.start is None or (time := self._curves.first_dead_end()) is None:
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
        return self._frame("survival", self._curves.event_free, None, times, alpha, extend)

    def cumulative_hazard(
        self, times: Any = None, *, cause: Any = None, alpha: float = 0.05, extend: bool = False
    ) -> pd.DataFrame:
        """The Nelson-Aalen estimate, with limits that are symmetric on the log scale.

        Arguments and columns are those of `survival_function`, with ``cumulative_hazard`` for
        ``survival``. With several causes there is a curve for each, or for `cause` alone.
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
            not fall that far.
        """
        shares = numbers(q, "q")
        if not np.all((shares > 0) & (shares < 1)):
            raise ValueError(f"q must lie between 0 and 1, not {q!r}.")
        value, se = self._curves.event_free
        lower, upper = confidence_limits(value, se, alpha, self._conf_type)
        # A curve that has reached 0 has no limits there, but its lower one cannot lie above it.
        bands = {"time": value, "lower": np.where(value == 0, 0, lower), "upper": upper}
        crossing = partial(self._curves.crossing, strict=self.model.convention == "sas")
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
        self, horizon: float | None = None, *, alpha: float = 0.05, extend: bool = False
    ) -> pd.DataFrame:
        """The mean event-free time between 0 and `horizon`: the area under each curve.

        Parameters
        ----------
        horizon : float, optional
            By default, the latest time at which every curve is known.
        alpha, extend
            As for `survival_function`.

        Returns
        -------
        DataFrame
            Columns ``horizon, mean, se, lower, upper``.
        """
        if self._curves.line.time.min() < 0:
            raise ValueError("A restricted mean starts at time 0, but some times are negative.")
        known = self._known_until()
        if horizon is None:
            horizon = min(known.min(), self._curves.line.time.max())
        elif not 0 < horizon < np.inf:
            raise ValueError(f"horizon must be positive and finite, not {horizon!r}.")
        mean, se = np.where(
            extend | (horizon <= known), self._curves.restricted_mean(horizon), np.nan
        )
        lower, upper = confidence_limits(mean, se, alpha, "plain", horizon)
        columns = {"horizon": horizon, "mean": mean, "se": se, "lower": lower, "upper": upper}
        return long_frame(self._labels, np.arange(len(mean)), columns)

    def _codes(self, cause: Any) -> list[int]:
        if cause is None:
            return list(range(1, len(self.causes) + 1))
        if cause not in self.causes:
            raise ValueError(f"There is no cause {cause!r}; the causes are {list(self.causes)}.")
        return [self.causes.index(cause) + 1]

    def _known_until(self) -> Floats:
        last = self._curves.runs.last
        return np.where(
            self._curves.event_free.value[last] > 0, self._curves.line.time[last], np.inf
        )

    def _by_cause(
        self,
        name: str,
        estimator: Callable[[int], Estimate],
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
        estimate: Estimate,
        cause: int | None,
        times: Any,
        alpha: float,
        extend: bool,
    ) -> pd.DataFrame:
        curves, (value, se) = self._curves, estimate
        counts = {"events": curves.events_of(cause), "censored": curves.censored}
        curve, time, at_risk = curves.line.block, curves.line.time, curves.at_risk
        if times is not None:
            times = numbers(times, "times")
            check_size(len(self._labels), len(times) * len(self._labels))
            curve = np.arange(len(self._labels)).repeat(len(times))
            time, at_risk = np.tile(times, len(self._labels)), curves.at_risk_at(times).ravel()
            counts = {key: curves.between(times, x).ravel() for key, x in counts.items()}
            cells = curves.locate(times).ravel()
            known = extend | (time <= self._known_until()[curve])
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


def _among(grouping: Grouping | None, used: Bools | slice) -> Grouping | None:
    """The same grouping of the `used` rows alone."""
    if grouping is None or isinstance(used, slice):
        return grouping
    present, codes = dense_rank(grouping.codes[used])
    return Grouping(grouping.name, codes, grouping.levels[present])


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
