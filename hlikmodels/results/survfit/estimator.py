"""Where nonparametric curves and their tests come from: a design, or a record without its rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NoReturn, Self

import numpy as np
import pandas as pd

from hlikmodels._arrays import dense_rank
from hlikmodels._typing import Ints
from hlikmodels.exceptions import DataWarning
from hlikmodels.formula.design import Design, Grouping
from hlikmodels.inference.nonparametric.curves import Curves
from hlikmodels.inference.nonparametric.gray import Gray
from hlikmodels.inference.nonparametric.histories import Histories, restarts_at_events
from hlikmodels.inference.nonparametric.rank_tests import RankTest, logrank
from hlikmodels.inference.nonparametric.sample import SurvivalSample
from hlikmodels.inference.nonparametric.steps import Steps
from hlikmodels.reporting.curves import MOST_LISTED, CurveDescription
from hlikmodels.reporting.document import Block, Note, Printable, Summary, Table
from hlikmodels.reporting.formatting import column, count, number, p_value
from hlikmodels.responses.base import take_rows
from hlikmodels.responses.timeline import ratio
from hlikmodels.saving.saveable import Saveable


@dataclass(frozen=True, repr=False, eq=False)
class LogRankResults(Printable, Saveable, saved_as="log-rank test"):
    """A log-rank test. ``test["p"]`` is the same as ``test.p``.

    Attributes
    ----------
    name : str
        Which test it is.
    statistic, df, p
        The chi-squared statistic, its degrees of freedom and its p-value.
    table : DataFrame
        The ``observed`` and ``expected`` events of each group, weighted by S(t-)**rho.
    variance : DataFrame
        The covariance matrix of observed less expected events.
    """

    name: str
    statistic: float
    df: int
    p: float
    table: pd.DataFrame
    variance: pd.DataFrame

    def __getitem__(self, key: Any) -> Any:
        return pd.Series({"statistic": self.statistic, "df": self.df, "p": self.p})[key]

    @property
    def verdict(self) -> str:
        """The test in one line."""
        if not self.df:
            return "There is no test: no event occurs while two groups are both at risk."
        p = p_value(self.p)
        relation = f"< {p[1:]}" if p.startswith("<") else f"= {p}"
        return f"chi2 = {number(self.statistic)} on {self.df} df, p {relation}"

    def summary(self) -> Summary:
        """Return observed and expected events and the test, as text, HTML or LaTeX."""
        observed, expected = self.table.to_numpy().T
        cells = {
            "Observed": column(observed),
            "Expected": column(expected),
            "Observed / expected": column(ratio(observed, expected), 3),
        }
        table = Table(pd.DataFrame(cells, self.table.index))
        return Summary(self.name, [table, Note(self.verdict)])


@dataclass(frozen=True)
class CurveRecord:
    """What a `CurveEstimator` finds, as plain data that hold no subject's row."""

    description: CurveDescription
    tables: dict[str, Steps]
    tests: tuple[Block, ...]

    def steps(self, kind: str, cause: int | None = None) -> Steps:
        return self.tables[f"{kind} {cause or 'any'}"]

    def with_rows(self) -> NoReturn:
        raise ValueError("This needs the rows, and the fit was saved without its data.")

    def without_rows(self) -> Self:
        return self


class CurveEstimator:
    """The curves of a design's groups and strata, found on first use; options are `SurvFit`'s."""

    def __init__(
        self,
        design: Design,
        convention: str,
        estimator: str = "kaplan-meier",
        conf_type: str | None = None,
        variance: str | None = None,
    ) -> None:
        outcome, n = design.survival, len(design.kept)
        weights = np.ones(n) if design.weights is None else design.weights
        cluster = None if design.cluster is None else design.cluster.codes
        sample = SurvivalSample(outcome.stop, outcome.status, weights, outcome.start, cluster)
        self._sample, self._groups, self._strata = sample, design.groups, design.strata
        self._curve, labels = number_curves({"group": design.groups, "stratum": design.strata}, n)
        self._histories = histories = Histories.of(sample, self._curve)
        competing, sas = len(outcome.causes) > 1, convention == "sas"
        robust = cluster is not None or not sample.has_whole_weights
        usual = "robust" if robust else "aalen" if sas and competing else "greenwood"
        self._method = variance or usual, estimator == "kaplan-meier"
        recurrent = goes_on_after_events(sample, self._curve, histories, may_recur=not competing)
        self.description = CurveDescription(
            formula=design.formula,
            labels=labels,
            causes=outcome.causes,
            coding=outcome.coding,
            nobs=n,
            n_events=int(np.count_nonzero(sample.status)),
            n_dropped=len(design.index) - n,
            why_dropped=design.why_dropped,
            n_subjects=len(design.cluster.levels) if histories and design.cluster else None,
            subjects=np.bincount(self._curve, weights * histories.first) if histories else None,
            intervals=sample.start is not None,
            clustered=cluster is not None,
            whole_weights=sample.has_whole_weights,
            recurrent=recurrent,
            compared=design.groups.name if design.groups and len(design.groups.levels) > 1 else "",
            stratified=design.strata.name if design.strata else "",
            estimator=estimator,
            variance=variance or usual,
            conf_type=conf_type or ("log-log" if sas else "log"),
            sas=sas,
            warnings=design.warnings,
        )
        knowable = sample.start is not None and self.description.knows_first_events
        if knowable and (time := self.first_events.first_dead_end()) is not None:
            dead_end = DataWarning(
                f"Everyone at risk in a group failed at time {time:g}, before others entered, so "
                "its curve says nothing of them. Start follow-up later, when more are at risk."
            )
            self.description = replace(self.description, warnings=(*design.warnings, dead_end))

    @cached_property
    def all_events(self) -> Curves:
        """The arrays behind the frames; a test alone does not need them."""
        continued = self._histories.continued if self._histories else None
        return Curves(self._sample, self._curve, *self._method, continued)

    @cached_property
    def first_events(self) -> Curves:
        """The same, of each subject's follow-up until a first event."""
        if self._histories is None or not self.description.recurrent:
            return self.all_events
        rows = ~self._histories.after_event
        continued = self._histories.continued[rows]
        return Curves(take_rows(self._sample, rows), self._curve[rows], *self._method, continued)

    def steps(self, kind: str, cause: int | None = None) -> Steps:
        """Estimate "survival", or the "incidence" or "cumulative_hazard" of a cause, from 1."""
        if kind == "survival":
            return self.first_events.event_free
        curves = self.all_events
        steps = curves.incidence(cause) if kind == "incidence" else curves.cumulative_hazard(cause)
        if self.description.recurrent:  # it may go on rising after all at risk have had an event
            return replace(steps, known_until=curves.line.time[curves.runs.last])
        return steps

    def logrank(self, rho: float = 0.0, cause: int | None = None) -> LogRankResults:
        """Compare the groups' hazards of one cause, or of any."""
        groups, strata = self._compared(rho)
        sample, robust = self._sample, self.description.variance == "robust"
        name = "stratified " * (strata is not None) + "robust " * robust + "log-rank test"
        if rho:
            name += f" (rho = {rho:g})"
        if cause is not None:
            sample = replace(sample, status=sample.status * (sample.status == cause))
            name += f" for cause {self.description.causes[cause - 1]}"
        test = logrank(sample, groups.codes, strata, rho, robust)
        name, index = name[0].upper() + name[1:], groups.levels.rename("group")
        table = pd.DataFrame({"observed": test.observed, "expected": test.expected}, index)
        variance = pd.DataFrame(test.variance, index, index)
        return LogRankResults(name, test.statistic, test.df, test.p, table, variance)

    def gray_tests(self, rho: float, causes: list[int]) -> list[RankTest]:
        """Compare the groups' incidences of each of the `causes`."""
        groups, strata = self._compared(rho)
        if not self.description.is_simple:
            raise ValueError(
                "Gray's test needs independent rows followed from time 0: no start times, "
                "cluster() or fractional weights. logrank(cause=...) compares a cause's hazards."
            )
        gray = Gray(self._sample, groups.codes, strata)
        return [gray.test(cause, rho) for cause in causes]

    @property
    def tests(self) -> tuple[Block, ...]:
        """The comparison of the groups that the summary prints."""
        about = self.description
        if self._groups is None or not 1 < len(self._groups.levels) <= MOST_LISTED:
            return ()
        if not about.competing:
            test = self.logrank()
            return (Note(f"{test.name}: {test.verdict}"),)
        causes, cells = about.codes(None), {}
        found: dict[str, Sequence[LogRankResults | RankTest]] = {}
        found["Hazard (log-rank)"] = [self.logrank(0, cause) for cause in causes]
        if about.is_simple:
            found["Incidence (Gray)"] = self.gray_tests(0, causes)
        for name, tests in found.items():
            cells[name, "chi2"] = column(test.statistic for test in tests)
            cells[name, "df"] = [str(test.df) for test in tests]
            cells[name, "p"] = [p_value(test.p) for test in tests]
        title = "Tests that the groups are alike" + " within strata" * bool(about.stratified)
        return (Table(pd.DataFrame(cells, pd.Index(about.causes, name="cause")), title),)

    def with_rows(self) -> Self:
        return self

    def without_rows(self) -> CurveRecord:
        """Estimate every curve."""
        about, tables = self.description, {}
        kinds = ["cumulative_hazard", "incidence"] if about.competing else ["cumulative_hazard"]
        wanted: list[tuple[str, int | None]] = [("survival", None)] * about.knows_first_events
        for kind, cause in [*wanted, *((kind, k) for kind in kinds for k in about.codes(None))]:
            steps = self.steps(kind, cause)
            entries = steps.entries and steps.entries.merged()
            tables[f"{kind} {cause or 'any'}"] = replace(steps, entries=entries)
        return CurveRecord(about, tables, self.tests)

    def _compared(self, rho: float) -> tuple[Grouping, Ints | None]:
        if self._groups is None or len(self._groups.levels) < 2:
            formula = self.description.formula
            raise ValueError(f"A test needs two or more groups, but {formula!r} gives one.")
        if not 0 <= rho < np.inf:
            raise ValueError(f"rho must be 0 or more, not {rho!r}.")
        return self._groups, None if self._strata is None else self._strata.codes


def number_curves(groupings: dict[str, Grouping | None], size: int) -> tuple[Ints, pd.DataFrame]:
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


def goes_on_after_events(
    sample: SurvivalSample, block: Ints, histories: Histories | None, may_recur: bool
) -> bool:
    """Whether events recur within a block; raise if rows follow events that do not, or may not."""
    if histories is None:
        if not restarts_at_events(sample, block):
            return False
        recurs = True
        found = "Rows start where others end in an event"
        otherwise = " If each row is a subject of its own, say so with cluster(id)."
    else:
        if not histories.after_event.any():
            return False
        recurs = bool(np.any(sample.status[histories.after_event]))
        rows = count(histories.after_event.sum(), "row")
        found = f"Follow-up goes on after a subject's event in {rows}"
        otherwise = ""
    if recurs and may_recur:
        return True
    raise ValueError(
        f"{found}, so these are multi-state data, in which the risks depend on the state that a "
        "subject is in. For the first event, drop the rows after it. For the risks from each "
        f"state, add strata() of that state. For one kind of event, use CoxPH.{otherwise}"
    )
