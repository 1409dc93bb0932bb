"""The results of `MeanCumulative`: mean numbers of events, their comparison, and a plot."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.special import ndtri, stdtrit

from hlikmodels._arguments import check_level
from hlikmodels._typing import Axes, Floats
from hlikmodels.exceptions import DataWarning, HlikWarning, with_warnings
from hlikmodels.inference.estimates.rules import PluggedIn
from hlikmodels.inference.nonparametric.small_groups import GroupEstimates
from hlikmodels.inference.nonparametric.steps import confidence_limits
from hlikmodels.inference.small_sample.base import NOTICEABLE_SIZE, is_liberal
from hlikmodels.inference.survival.mean_function import MeanSteps
from hlikmodels.reporting import recurrent as wording
from hlikmodels.reporting.curve_plots import plot_curves
from hlikmodels.reporting.curves import MOST_LISTED, MOST_TABULATED, round_times
from hlikmodels.reporting.document import Block, Note, Printable, Summary, Table
from hlikmodels.reporting.estimates import EstimatesDescription
from hlikmodels.reporting.formatting import column, number
from hlikmodels.reporting.labels import GivenLabels, Labels
from hlikmodels.responses.timeline import ratio
from hlikmodels.results.curve_frames import check_size, long_frame, numbers, relabelled
from hlikmodels.results.estimates.estimates import Computation, Estimates
from hlikmodels.results.estimates.row_labels import RowLabels
from hlikmodels.results.survfit.verdicts import stated
from hlikmodels.saving.saveable import RECORDS, Saveable

RECORDS.update({"mean description": wording.MeanDescription, "mean steps": MeanSteps})


@dataclass(frozen=True, repr=False, eq=False)
class MeanTest(Printable, Saveable, saved_as="test of means"):
    """A test that groups have the same mean number of events at every time.

    Attributes
    ----------
    name : str
        Which test it is.
    statistic, df, plain_p
        The published chi-squared statistic, its degrees of freedom and its large-sample p-value.
    p : float
        The p-value to report: `plain_p`, unless the sample is `small`.
    small : bool
        Whether `p` allows for few subjects.
    table : DataFrame
        The ``observed`` and ``expected`` events of each group. With deaths, each event counts as
        the share of its group that is then alive.
    """

    name: str
    statistic: float
    df: int
    p: float
    plain_p: float
    small: bool
    table: pd.DataFrame

    @property
    def verdict(self) -> str:
        """The test in one line."""
        if np.isnan(self.p):
            return "There is no test: too few subjects or events are in groups that share a time."
        p = stated(self.p)
        plain = f"chi2 = {number(self.statistic)} on {self.df} df"
        if not self.small:
            return f"{plain}, {p}"
        return f"{p}, allowing for few subjects" + f" (large-sample {plain})" * bool(self.df)

    def summary(self) -> Summary:
        """Return observed and expected events and the test, as text, HTML or LaTeX."""
        cells = self.table.apply(column).rename(columns=str.capitalize)
        return Summary(self.name, [Table(cells), Note(self.verdict)])


@dataclass(frozen=True, repr=False, eq=False)
class MeanCumulativeResults(Saveable, saved_as="mean cumulative"):
    """The mean number of events for a subject by each time, in each group and stratum.

    It holds the curves and the test, and no row of the data.
    """

    about: wording.MeanDescription
    steps: MeanSteps
    tested: MeanTest | None

    def __repr__(self) -> str:
        return f"<{self.about.title}: {self.n_subjects:,} subjects; see .summary()>"

    @property
    def nobs(self) -> int:
        """The rows used."""
        return self.about.nobs

    @property
    def n_subjects(self) -> int:
        """The subjects whom they belong to."""
        return int(self.about.totals["Subjects"].sum())

    @property
    def n_events(self) -> int:
        """The events counted."""
        return int(self.about.totals["Events"].sum())

    @property
    def warnings(self) -> tuple[HlikWarning, ...]:
        """The doubts about the data that the summary repeats."""
        return self.about.warnings

    def mean_function(
        self, times: Any = None, *, alpha: float = 0.05, extend: bool = False
    ) -> pd.DataFrame:
        """The mean number of events up to each time, with pointwise limits on the log scale.

        Parameters
        ----------
        times : float or sequence of float, optional
            Where to read each curve. By default, at each time when one of its rows ends.
        alpha : float, default 0.05
            The limits have coverage 1 - alpha.
        extend : bool, default False
            Carry a curve on past its last follow-up. Otherwise it is NaN there, unless all died.

        Returns
        -------
        DataFrame
            Any ``group`` and ``stratum``, then ``time, at_risk, events``, any ``deaths``, and
            ``censored, mean, se, df, lower, upper``. Counts are those since the previous time.
            Where ``df`` is finite, the limits allow for few subjects; they are NaN if those show
            no spread.
        """
        about, size = self.about, len(self.about.labels)
        check_level(alpha)
        if times is not None:
            check_size(size, size * len(times := numbers(times, "times")))
        curve, found = self.steps.read(times, extend)
        mean, (errors, df) = found["value"], self._errors(found)
        few = np.isfinite(df)
        with np.errstate(invalid="ignore"):
            errors[few] *= stdtrit(df[few], alpha / 2) / ndtri(alpha / 2)
        errors[few & (found["se"] < 1e-6 * mean)] = np.nan  # a few equal counts show no spread
        lower, upper = confidence_limits(mean, errors, alpha, "log", np.inf)
        tallied = ["at_risk", "events", *["deaths"] * bool(about.death), "censored"]
        columns = {x: found[x] if about.weighted else found[x].astype(int) for x in tallied}
        columns |= {"mean": mean, "se": found["se"], "df": df, "lower": lower, "upper": upper}
        return long_frame(about.labels, curve, {"time": found["time"]} | columns)

    def _errors(self, found: dict[str, Floats]) -> tuple[Floats, Floats]:
        """Return the errors that limits use, and their degrees of freedom."""
        se, df = found["se"], np.maximum(found["subjects"] - 1, 0)
        few = (found["value"] > 0) & (self.about.inference == "auto")
        inflation = np.maximum(ratio(found["wider"], se), 1) ** 2
        few &= (df < 1000) | (inflation > 1.01)  # the rest are spared a slow function
        few[few] = is_liberal(1, inflation[few], df[few], tolerated=NOTICEABLE_SIZE)
        return np.where(few, found["wider"], se), np.where(few, df, np.inf)

    def test(self) -> MeanTest:
        """Test that the groups have the same mean function, within each stratum.

        It is most powerful where the means are proportional. With deaths, a group can have fewer
        events because more of it die, so compare survival too.
        """
        if self.tested is None:
            raise ValueError(
                f"A test needs from 2 to {MOST_LISTED} groups, which {self.about.formula!r} does "
                "not give."
            )
        return self.tested

    def compare(
        self, time: Any, *, scale: str = "ratio", reference: Any = None, alpha: float = 0.05
    ) -> Estimates:
        """Compare each group's mean at one `time` with the first group's.

        Parameters
        ----------
        time : float
            Past a group's follow-up the comparison is NaN. Strata are first averaged, with weights
            that are their sizes in the whole sample.
        scale : {"ratio", "difference"}
        reference : optional
            Another group to compare with, by its label, such as "arm=B".
        alpha : float
            0.05 gives 95% intervals.
        """
        about, at = self.about, numbers(time, "time")
        if not about.compared or len(at) > 1:
            raise ValueError("compare() needs one time, and a formula with two or more groups.")
        found = self.steps.read(at, False)[1]
        (errors, df), plain, groups = self._errors(found), found["se"], about.labels["group"].array
        spare = np.where(found["value"] > 0, df, np.inf)
        units = spare * np.maximum(ratio(errors, plain), 1) ** 2
        own = GroupEstimates(
            found["value"],
            np.diag(np.nan_to_num(plain)),
            slopes=np.eye(len(plain)),
            variances=np.nan_to_num(plain) ** 2,
            units=units,
            spare=spare,
        )
        strata = about.labels["stratum"].cat.codes if about.stratified else 0 * groups.codes
        shares = np.bincount(strata, about.sizes)[strata] / about.sizes.sum()
        if (np.bincount(groups.codes, shares) < 1 - 1e-9).any():
            raise ValueError(f"Some stratum of {about.stratified} lacks a group. Merge strata.")
        means = own.combine(csr_array((shares, (groups.codes, np.arange(len(shares))))))
        if len(idle := groups.categories[means.values == 0]):
            raise ValueError(
                f"{idle[0]} has no event by time {at[0]:g}, so its mean has no error. Choose a "
                "later time, or use test()."
            )
        short = DataWarning("Some group's follow-up ends before that time, so its mean is NaN.")
        doubts = (short,) * bool(np.isnan(means.values).any())
        labels = RowLabels.of({"group": pd.Series(groups.categories)})
        computation = Computation(PluggedIn([means]), labels, ratio="Ratio of means", alpha=alpha)
        title = f"Mean number of events by time {at[0]:g}"
        description = EstimatesDescription(
            title=title, quantity="Mean", compared=("group",), warnings=doubts
        )
        estimates = Estimates.of(computation, description)
        return with_warnings(
            estimates.contrasts("control", scale=scale, reference=reference, adjust="none")
        )

    def summary(
        self, times: Any = None, *, labels: GivenLabels | None = None, alpha: float = 0.05
    ) -> Summary:
        """Subjects, events and the test, and the means at `times` (by default, a few round ones).

        `labels` names the groups and strata, as for `hm.table`.
        """
        named, values = partial(relabelled, Labels(labels), ["group", "stratum"]), None
        if times is not None or len(self.about.labels) <= MOST_TABULATED:
            times = round_times(self.steps.means.exits.time) if times is None else times
            values = named(self.mean_function(times, alpha=alpha))
            values = values.head(MOST_LISTED * len(values) // len(self.about.labels))
        tests: list[Block] = [Note(f"{x.name}: {x.verdict}") for x in [self.tested] if x]
        about = replace(self.about, labels=named(self.about.labels))
        return wording.summary(about, values, tests, alpha)

    def report(self, alpha: float = 0.05) -> str:
        """A paragraph for the methods section of a paper."""
        check_level(alpha)
        return wording.paragraph(self.about, alpha)

    def plot(
        self,
        *,
        band: bool = True,
        at_risk: bool = True,
        times: Sequence[float] | None = None,
        labels: GivenLabels | None = None,
        alpha: float = 0.05,
        ax: Axes | None = None,
    ) -> Axes:
        """Draw the mean functions, and return the axes. The options are `SurvFitResults.plot`'s."""
        named = partial(relabelled, Labels(labels), ["group", "stratum"])
        entries, frame = self.steps.means.entries, named(self.mean_function(alpha=alpha))
        assert entries is not None
        first = pd.Series(entries.time).groupby(entries.curve).min().to_numpy()
        return plot_curves(
            frame.assign(entry=first[self.steps.means.exits.curve]),
            "mean",
            by=list(self.about.labels),
            band=band,
            at_risk=(lambda ticks: named(self.mean_function(ticks))) if at_risk else None,
            times=times,
            ylabel="Mean number of events",
            ax=ax,
        )
