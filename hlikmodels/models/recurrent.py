"""The mean number of events that recur, without a model."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from hlikmodels._arguments import choice
from hlikmodels._arrays import dense_rank, group_sums
from hlikmodels._typing import Bools, Ints
from hlikmodels.exceptions import DataWarning, warn
from hlikmodels.formula import Design, build_design
from hlikmodels.formula.rows import Grouping
from hlikmodels.formula.subjects import SubjectRows
from hlikmodels.formula.survival import SeveralCauses
from hlikmodels.formula.values import first_few, match
from hlikmodels.inference.nonparametric.sample import SurvivalSample
from hlikmodels.inference.survival.mean_function import MeanCurves
from hlikmodels.inference.survival.mean_test import MeanComparison
from hlikmodels.models.base import FromFormula
from hlikmodels.reporting.curves import MOST_LISTED
from hlikmodels.reporting.recurrent import MeanDescription
from hlikmodels.results.recurrent import MeanCumulativeResults, MeanTest
from hlikmodels.results.survfit.grouped import number_curves
from hlikmodels.saving.descriptions import anonymous


class MeanCumulative(FromFormula):
    """The mean number of recurrent events for a subject by each time, and a test between groups.

    The estimate is Lawless and Nadeau's, or with `death` Ghosh and Lin's.

    Parameters
    ----------
    formula : str
        Such as ``"Surv(start, stop, status) ~ arm + cluster(id)"``, where ``cluster()`` names the
        subjects. With ``Surv(time, status)``, a subject has a row for each event and one for the
        end of follow-up, all timed from the origin. ``strata(s)`` divides the curves further, and
        stratifies the test.
    data : DataFrame
        Rows with a missing value are dropped.
    death : optional
        The value of the status, or a list of values, after which no event can happen.
    event : optional
        The value or values to count, which may include a death. By default the one that is left.
    censored : optional
        The value that means no event. By default 0, or a label such as "censored".
    weights : str or array_like, optional
        Sampling weights, whose scale does not matter.
    timefix, context
        As for `SurvFit`.

    Examples
    --------
    >>> import hlikmodels as hm
    >>> formula = "Surv(tstart, tstop, status) ~ treat + cluster(id)"
    >>> fit = hm.MeanCumulative(formula, hm.datasets.load("cgd")).fit()
    >>> fit.mean_function(300)["mean"].round(3).tolist()
    [0.893, 0.279]
    """

    def __init__(
        self,
        formula: str,
        data: Any,
        *,
        death: Any = None,
        event: Any = None,
        censored: Any = None,
        weights: Any = None,
        timefix: bool = True,
        context: Mapping[str, Any] | None = None,
    ) -> None:
        options: dict[str, Any] = {"weights": weights, "timefix": timefix, "context": context}
        build = partial(
            build_design, formula, data, allow=("strata", "cluster"), grouped=True, **options
        )
        if any(each is not None for each in (death, event, censored)):
            design = build(outcome="competing", censored=censored)
        else:
            try:
                design = build(outcome="survival")
            except SeveralCauses:
                design = build(outcome="competing")
        if design.cluster is None:
            raise ValueError("Name the subjects in the formula, as in '~ arm + cluster(id)'.")
        self.design, self._subjects, self._has_deaths = design, design.cluster, death is not None
        self._counted, self._fatal = _kinds(design, event, death)
        _refuse_changes(design, design.cluster)
        self._read_rows()

    def __repr__(self) -> str:
        return f"MeanCumulative({self.design.formula!r})"

    def _read_rows(self) -> None:
        """Find each subject's intervals, with their events and deaths."""
        design, ends, subjects = self.design, self.design.survival, self._subjects
        marks = np.column_stack([self._counted[ends.status], self._fatal[ends.status]]) * 1.0
        rows, start = np.arange(len(marks)), ends.start
        if start is None:
            rows, merged, start = _intervals(subjects, ends.stop, ends.status == 0)
            marks = group_sums(merged, marks, len(rows))
        subjects, died = replace(subjects, codes=subjects.codes[rows]), marks[:, 1] > 0
        history = SubjectRows(subjects, start, ends.stop[rows])
        history.refuse_overlaps()
        history.refuse_rows_after(died, "death")
        weights = np.ones(len(rows)) if design.weights is None else design.weights[rows]
        self._deaths = SurvivalSample(ends.stop[rows], 1 * died, weights, start, subjects.codes)
        self._rows, self._counts, self._history = rows, marks[:, 0], history
        closed = np.bincount(self._subjects.codes, ends.status == 0) > 0
        cut = ~history.marking(history.before) & (self._counts > 0) & ~died
        cut &= (ends.start is not None) | ~closed[subjects.codes]
        if 2 * cut.sum() > (affected := len(np.unique(subjects.codes[self._counts > 0]))):
            self.design = design.doubted(
                f"Follow-up ends with an event for {cut.sum():,} of the {affected:,} subjects who "
                "have any. The mean needs follow-up whose end does not depend on the events: add a "
                "row for the time after the last."
            )

    def fit(self, *, inference: str = "auto") -> MeanCumulativeResults:
        """Estimate the curves, and compare the groups.

        Parameters
        ----------
        inference : {"auto", "wald"}
            "auto" allows for few subjects at risk, in the limits and the p-values. "wald" always
            gives the large-sample ones.
        """
        inference, design = choice("inference", inference, ("auto", "wald")), self.design
        groupings = {"group": design.groups, "stratum": design.strata}
        curve, labels = number_curves(groupings, len(design.kept))
        history, curve = self._history, curve[self._rows]
        continued = history.marking(history.before[history.gaps == 0])
        curves, doubts = MeanCurves(self._deaths, self._counts, curve, continued), []
        if (time := curves.first_dead_end()) is not None:
            doubts.append(
                DataWarning(
                    f"Everyone at risk in a group died at time {time:g}, before others entered, so "
                    "its mean counts none of their events. Start follow-up later."
                )
            )
        warn(*doubts)
        tallies = {"Subjects": ~history.marking(history.after), "Events": self._counts}
        tallies |= {"Deaths": self._deaths.status} if self._has_deaths else {}
        groups = design.groups if design.groups and len(design.groups.levels) > 1 else None
        about = MeanDescription(
            formula=design.formula,
            labels=labels,
            totals=pd.DataFrame({k: np.bincount(curve, x).astype(int) for k, x in tallies.items()}),
            sizes=np.bincount(curve, self._deaths.weights * tallies["Subjects"]),
            subject=self._subjects.name,
            nobs=len(design.kept),
            n_dropped=len(design.index) - len(design.kept),
            why_dropped=design.why_dropped,
            event=self._coding(self._counted) if self._is_coded else design.survival.coding,
            death=self._coding(self._fatal),
            n_interrupted=len(np.unique(history.subjects.codes[history.before[history.gaps > 0]])),
            weighted=design.weights is not None,
            compared=groups.name if groups else "",
            stratified=design.strata.name if design.strata else "",
            inference=inference,
            warnings=anonymous([*design.warnings, *doubts], design.source.mentions),
        )
        is_tested = groups and len(groups.levels) <= MOST_LISTED
        test = self._test(groups, inference) if groups and is_tested else None
        return MeanCumulativeResults(about, curves.steps(), test)

    def _test(self, groups: Grouping, inference: str) -> MeanTest:
        strata, rows = self.design.strata, self._rows
        blocks = np.zeros(len(rows), np.intp) if strata is None else strata.codes[rows]
        comparison = MeanComparison(self._deaths, self._counts, groups.codes[rows], blocks)
        plain, small = comparison.plain(), inference == "auto" and comparison.is_small()
        name = "Ghosh-Lin" if self._has_deaths else "Lawless-Nadeau"
        figures = {"observed": plain.observed, "expected": plain.expected}
        return MeanTest(
            name=f"{name} test of equal means" + " within strata" * (strata is not None),
            statistic=plain.statistic,
            df=plain.df,
            p=comparison.safe_p() if small else plain.p,
            plain_p=plain.p,
            small=small,
            table=pd.DataFrame(figures, groups.levels.rename("group")),
        )

    @property
    def _is_coded(self) -> bool:
        return self.design.reader.states is not None

    def _coding(self, chosen: Bools) -> str:
        if not chosen.any():
            return ""
        values = [self.design.survival.causes[k - 1] for k in np.flatnonzero(chosen)]
        return f"{self.design.reader.status_name} = {first_few(values)}"


def _kinds(design: Design, event: Any, death: Any) -> tuple[Bools, Bools]:
    """Mark the codes of the status, from 0 for none, that are counted and that are deaths."""
    causes = pd.Index(design.survival.causes, dtype=object)

    def marked(name: str, given: Any) -> Bools:
        values = [] if given is None else list(given) if np.ndim(given) else [given]
        if ((codes := match(pd.Index(values, dtype=object), causes)) < 0).any():
            raise ValueError(
                f"{name}={given!r} is not among the values of {design.reader.status_name} that "
                f"are not censoring: {first_few(causes, 12)}."
            )
        return np.isin(np.arange(-1, len(causes)), codes)

    counted, fatal = marked("event", event), marked("death", death)
    if event is None:
        counted[1:] = ~fatal[1:]
    if not counted.any() or (event is None and counted.sum() > 1):
        raise ValueError(
            f"Besides censoring, {design.reader.status_name} holds {first_few(causes, 12)}. Say "
            "which value ends a subject's events with death=, and which to count with event=."
        )
    return counted, fatal


def _refuse_changes(design: Design, subjects: Grouping) -> None:
    for grouping in filter(None, [design.groups, design.strata]):
        own = np.empty(len(subjects.levels), np.intp)
        own[subjects.codes] = grouping.codes
        if len(moved := np.unique(subjects.codes[own[subjects.codes] != grouping.codes])):
            raise ValueError(
                f"{grouping.name} changes between the rows of {subjects.name} = "
                f"{first_few(subjects.levels[moved])}. A mean is that of a fixed set of subjects, "
                "whom cluster() must name. For a covariate that changes, use CoxPH."
            )


def _intervals(subjects: Grouping, time: Any, is_end: Bools) -> tuple[Ints, Ints, Any]:
    """Turn a list of events and ends of follow-up into intervals, one for a subject's time.

    Returns a row of each interval, the interval of each row, and the starts.
    """
    times, rank = dense_rank(time)
    keys = subjects.codes.astype(np.int64) * len(times) + rank
    rows, merged = np.unique(keys, return_index=True, return_inverse=True)[1:]
    follows = np.diff(subjects.codes[rows], prepend=-1) == 0
    if (early := is_end & np.append(follows[1:], False)[merged]).any():
        row = np.flatnonzero(early)[0]
        subject = f"{subjects.name} = {first_few(subjects.levels[subjects.codes[[row]]])}"
        raise ValueError(
            f"The follow-up of {subject} ends at {time[row]:.10g}, but it has later rows. Times "
            "must count from the origin: add up any gap times, or write Surv(start, stop, status)."
        )
    origin = np.nextafter(times[0], -np.inf) if times[0] <= 0 else 0.0
    return rows, merged, np.where(follows, np.roll(time[rows], 1), origin)
