"""The results of `SurvFit`: its curves, with tests, a summary and a plot."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from hlikmodels._arguments import check_level, choice
from hlikmodels._typing import Axes
from hlikmodels.exceptions import HlikWarning
from hlikmodels.inference.nonparametric.steps import Steps, confidence_limits
from hlikmodels.reporting import curves as wording
from hlikmodels.reporting.curve_plots import plot_curves
from hlikmodels.reporting.document import Summary
from hlikmodels.reporting.labels import GivenLabels, Labels
from hlikmodels.results.curve_frames import check_size, long_frame, numbers, relabelled
from hlikmodels.results.estimates.estimates import Estimates
from hlikmodels.results.prediction.quantiles import shares_of
from hlikmodels.results.survfit.comparison import Comparison, horizon_of
from hlikmodels.results.survfit.estimator import CurveEstimator, CurveRecord, LogRankResults
from hlikmodels.saving.fits import saved_curves
from hlikmodels.saving.saveable import Saveable
from hlikmodels.saving.values import Tagged


@dataclass(frozen=True, eq=False, repr=False)
class SurvFitResults(Saveable):
    """Nonparametric curves, one for each group and stratum.

    Curves come as long frames. Their first columns are ``group`` and ``stratum``, where the formula
    has them, with labels such as "sex=1".

    Attributes
    ----------
    model : SurvFit
    """

    model: Any
    _curves: CurveEstimator | CurveRecord

    def __repr__(self) -> str:
        return f"<{self._about.title}: {self.nobs:,} rows; see .summary()>"

    @property
    def _about(self) -> wording.CurveDescription:
        return self._curves.description

    @property
    def formula(self) -> str:
        """The formula."""
        return self._about.formula

    @property
    def causes(self) -> tuple[Any, ...]:
        """The causes of failure."""
        return self._about.causes

    @property
    def nobs(self) -> int:
        """The rows used."""
        return self._about.nobs

    @property
    def n_dropped(self) -> int:
        """The rows left out for a missing value or a weight of 0."""
        return self._about.n_dropped

    @property
    def converged(self) -> bool:
        """Always True: these curves need no iterations."""
        return True

    @property
    def labels(self) -> pd.DataFrame:
        """The group and stratum of each curve."""
        return self._about.labels.copy()

    @property
    def warnings(self) -> tuple[HlikWarning, ...]:
        """The doubts about the data that the summary repeats."""
        return self._about.warnings

    @property
    def n_events(self) -> int:
        """The number of rows that end in an event of any cause."""
        return self._about.n_events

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
        return self._frame("survival", {None: self._survival()}, times, alpha, extend)

    def cumulative_hazard(
        self, times: Any = None, *, cause: Any = None, alpha: float = 0.05, extend: bool = False
    ) -> pd.DataFrame:
        """The Nelson-Aalen estimate, with limits that are symmetric on the log scale.

        Arguments and columns are those of `survival_function`, with ``cumulative_hazard`` for
        ``survival``. With several causes there is a curve for each, or for `cause` alone. Where
        events recur, it counts them all, and is the mean number for a subject.
        """
        each = self._by_cause("cumulative_hazard", cause)
        return self._frame("cumulative_hazard", each, times, alpha, extend)

    def cumulative_incidence(
        self, times: Any = None, *, cause: Any = None, alpha: float = 0.05, extend: bool = False
    ) -> pd.DataFrame:
        """The probability of having failed from each cause, or from `cause`, by Aalen-Johansen.

        Arguments and columns are those of `survival_function`, with ``incidence`` for ``survival``.
        With a single cause it is one minus survival, and so are its limits.
        """
        if self._about.competing:
            each = self._by_cause("incidence", cause)
            return self._frame("incidence", each, times, alpha, extend)
        self._about.codes(cause)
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
        shares, steps, sas = shares_of(q), self._survival(), self._about.sas
        lower, upper = confidence_limits(steps.value, steps.se, alpha, self._about.conf_type)
        bands = {"time": steps.value, "lower": lower, "upper": upper}
        columns = {
            name: np.column_stack([steps.crossing(band, 1 - x, sas) for x in shares]).ravel()
            for name, band in bands.items()
        }
        labels = self._about.labels
        curve = np.arange(len(labels)).repeat(len(shares))
        return long_frame(labels, curve, {"quantile": np.tile(shares, len(labels)), **columns})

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
        known, inflation = self._survival().known_until, np.ones(1)
        curves = self._curves.with_rows().first_events
        ends = np.array([horizon_of(curves, horizon)])
        if horizon is None and self._about.sas:
            event_times = np.where(curves.events > 0, curves.line.time, np.nan)
            ends = np.fmax.reduceat(event_times, curves.runs.first)
            events = np.add.reduceat(curves.events, curves.runs.first)
            inflation = np.sqrt(events / np.where(events > 1, events - 1, np.nan))
        horizon = np.broadcast_to(ends, known.shape)
        mean, se = np.where(extend | (horizon <= known), curves.restricted_mean(horizon), np.nan)
        se *= inflation
        lower, upper = confidence_limits(mean, se, alpha, "plain", horizon)
        columns = {"horizon": horizon, "mean": mean, "se": se, "lower": lower, "upper": upper}
        return long_frame(self._about.labels, np.arange(len(mean)), columns)

    def compare(
        self,
        kind: str = "rmst",
        *,
        horizon: Any = None,
        times: Any = None,
        cause: Any = None,
        scale: str | None = "difference",
        reference: Any = None,
        alternative: str | None = None,
        margin: Any = None,
        adjust: str = "none",
        by_stratum: bool = False,
        inference: str | None = None,
        alpha: float = 0.05,
    ) -> Estimates:
        """Compare each group with the first, in restricted mean or at some times.

        Parameters
        ----------
        kind : {"rmst", "rmtl", "survival", "incidence"}
            The mean event-free time, or the mean time lost, up to a `horizon`; or the probability
            of no event, or of one, by each of the `times`. Past a group's follow-up it is NaN.
        horizon : float, optional
            By default, the latest time at which every curve is known.
        times : float or sequence of float, optional
        cause : optional
            For "rmtl" and "incidence"; by default each in turn.
        scale : {"difference", "ratio", "odds ratio"} or None
            None gives each group's own estimate, to stand beside the comparisons in `hm.table`.
        reference, alternative, margin, adjust
            As for `Estimates.contrasts`. A `margin`, such as −0.1, tests non-inferiority.
        by_stratum : bool
            Compare within each stratum. Otherwise each group's curves are first averaged over the
            strata, with weights that are the strata's sizes in the whole sample.
        inference : {"auto", "wald"}, optional
            "auto" allows for few subjects, clusters or events, and otherwise changes nothing.
            "wald" always gives the plain normal limits, and is the default for SAS.
        alpha : float
            0.05 gives 95% intervals.

        Examples
        --------
        >>> import hlikmodels as hm
        >>> fit = hm.SurvFit("Surv(time, status) ~ sex", hm.datasets.load("lung")).fit()
        >>> fit.compare("rmst", horizon=365).table["estimate"].round(1).to_dict()
        {'2 vs 1': 56.0}
        """
        self._survival()  # which refuses rows whose first events are not known
        usual = "wald" if self._about.sas else "auto"
        inference = choice("inference", inference or usual, ("auto", "wald"))
        groups = Comparison(self._curves.with_rows().first_events, self._about, by_stratum)
        tested = {"reference": reference, "alternative": alternative, "margin": margin}
        return groups.estimates(
            kind, times, horizon, cause, inference, alpha, scale=scale, adjust=adjust, **tested
        )

    def logrank(self, rho: float = 0.0, *, cause: Any = None) -> LogRankResults:
        """Test that the groups have the same hazard within each stratum, as R's ``survdiff``.

        With ``cluster()`` or fractional weights, the variance is the robust one.

        Parameters
        ----------
        rho : float, default 0
            Each time is weighted by S(t-)**rho. 1 gives the Peto-Peto test, which stresses early
            differences.
        cause : optional
            Compare the hazards of this cause alone. By default, an event is any of the causes.
        """
        code = None if cause is None else self._about.codes(cause)[0]
        return self._curves.with_rows().logrank(rho, code)

    def gray_test(self, rho: float = 0.0, *, cause: Any = None) -> pd.DataFrame:
        """Gray's test that the groups have the same cumulative incidence, as cmprsk's ``cuminc``.

        Each time is weighted by (1 - F(t-))**rho, and the groups are compared within strata.

        Returns
        -------
        DataFrame
            A row for each cause, or for `cause`, with columns ``statistic, df, p``.
        """
        estimator, codes = self._curves.with_rows(), self._about.codes(cause)
        rows = [(test.statistic, test.df, test.p) for test in estimator.gray_tests(rho, codes)]
        index = pd.Index([self.causes[code - 1] for code in codes], name="cause")
        return pd.DataFrame(rows, index, ["statistic", "df", "p"])

    def summary(
        self, times: Any = None, *, labels: GivenLabels | None = None, alpha: float = 0.05
    ) -> Summary:
        """Counts, medians and tests, and the curves at `times` (by default, a few round ones).

        `labels` names the groups and strata, as for `hm.table`.
        """
        named = partial(relabelled, Labels(labels), ["group", "stratum"])
        about, kind = self._about, self._about.usual_curve
        each = {None: self._survival()} if kind == "survival" else self._by_cause(kind, None)
        first = next(iter(each.values()))
        counts = [first.exits.weight, *(steps.events for steps in each.values()), first.censored]
        totals = np.add.reduceat(counts, first.runs.first, axis=1)
        medians, values = None if about.recurrent else self.median(alpha=alpha), None
        if times is not None or len(about.labels) <= wording.MOST_TABULATED:
            times = wording.round_times(first.exits.time) if times is None else times
            values = named(self._frame(kind, each, times, alpha, extend=False))
        about = replace(about, labels=named(about.labels))
        return wording.summary(about, totals, medians, values, self._curves.tests, alpha)

    def report(self, alpha: float = 0.05) -> str:
        """A paragraph for the methods section of a paper, on the curves and tests of `summary`."""
        check_level(alpha)
        return wording.paragraph(self._about, alpha)

    def plot(
        self,
        kind: str | None = None,
        *,
        cause: Any = None,
        band: bool = True,
        at_risk: bool = True,
        times: Sequence[float] | None = None,
        labels: GivenLabels | None = None,
        alpha: float = 0.05,
        ax: Axes | None = None,
    ) -> Axes:
        """Draw the curves, and return the matplotlib axes.

        Parameters
        ----------
        kind : {"survival", "incidence", "cumulative_hazard"}, optional
            By default survival; incidence if there are several causes, and the cumulative hazard
            if events recur.
        cause : optional
            Draw this cause alone.
        band, at_risk : bool, default True
            Whether to shade the pointwise limits, and to print the numbers at risk underneath.
        times : sequence of float, optional
            Where to put the ticks and the numbers at risk.
        labels : dict, optional
            Names for the groups' variables and levels, and for the causes, as for `hm.table`.
        alpha : float, default 0.05
            The bands have coverage 1 - alpha at each time.
        ax : matplotlib axes, optional
            Where to draw; by default, a new figure.
        """
        kind = kind or self._about.usual_curve
        if kind == "survival" and cause is None:
            frame = self.survival_function(alpha=alpha)
        elif kind == "incidence":
            frame = self.cumulative_incidence(cause=cause, alpha=alpha)
        elif kind == "cumulative_hazard":
            frame = self.cumulative_hazard(cause=cause, alpha=alpha)
        else:
            raise ValueError(
                "kind must be 'incidence', 'cumulative_hazard' or, without a cause, 'survival', "
                f"not {kind!r}."
            )
        if self._about.intervals:
            frame = frame.merge(self._entries(), how="left" if self._about.labels.size else "cross")
        all_events = self._about.recurrent and kind == "cumulative_hazard"
        counts = self.cumulative_hazard if all_events else self.survival_function
        named = partial(relabelled, Labels(labels), ["group", "stratum", "cause"])
        return plot_curves(
            named(frame),
            kind,
            by=list(self._about.labels),
            dashed_by="cause" if "cause" in frame else None,
            band=band,
            at_risk=(lambda ticks: named(counts(ticks))) if at_risk else None,
            times=times,
            ylabel="Cumulative incidence" if kind == "incidence" else None,
            ax=ax,
        )

    def _entries(self) -> pd.DataFrame:
        """Return each curve's labels, with the time of its first ``entry``."""
        entries = self._curves.steps("cumulative_hazard", 1).entries
        assert entries is not None
        return self.labels.assign(entry=pd.Series(entries.time).groupby(entries.curve).min())

    def _saved(self, data: bool) -> Tagged:
        return saved_curves(self.model, self._curves, data)

    def _survival(self) -> Steps:
        if not self._about.knows_first_events:
            raise ValueError(
                "Rows go on after events, so these are recurrent events or multi-state data. The "
                "time to a first event needs the subject of each row: add cluster(id) to the "
                "formula. cumulative_hazard() gives the mean number of events."
            )
        return self._curves.steps("survival")

    def _by_cause(self, kind: str, cause: Any) -> dict[Any, Steps]:
        return {self.causes[k - 1]: self._curves.steps(kind, k) for k in self._about.codes(cause)}

    def _frame(
        self, kind: str, by_cause: dict[Any, Steps], times: Any, alpha: float, extend: bool
    ) -> pd.DataFrame:
        about, frames = self._about, []
        if times is not None:
            times = numbers(times, "times")
            check_size(len(about.labels), len(times) * len(about.labels))
        scale = ("log", np.inf) if kind == "cumulative_hazard" else (about.conf_type, 1.0)
        for cause, steps in by_cause.items():
            curve, columns = steps.read(times, extend)
            value, se = columns.pop("value"), columns.pop("se")
            lower, upper = confidence_limits(value, se, alpha, *scale)
            if about.whole_weights:
                columns |= {x: columns[x].astype(int) for x in ("at_risk", "events", "censored")}
            columns |= {kind: value, "se": se, "lower": lower, "upper": upper}
            frames.append(long_frame(about.labels, curve, columns))
            if about.competing and kind != "survival":
                frames[-1].insert(0, "cause", cause)
        return pd.concat(frames, ignore_index=True) if len(frames) > 1 else frames[0]
