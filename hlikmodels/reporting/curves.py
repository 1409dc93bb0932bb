"""The summary and the methods paragraph of nonparametric curves."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from hlikmodels._arguments import choice
from hlikmodels._typing import Floats
from hlikmodels.exceptions import HlikWarning
from hlikmodels.reporting.document import Block, Facts, Summary, Table, notes
from hlikmodels.reporting.formatting import SOFTWARE, VERSION, column, count, heading, level

MOST_LISTED = 50  # curves in a summary, and groups that it tests
MOST_TABULATED = 8  # curves at times that the user did not ask for
_VARIANCES = {
    "greenwood": "Greenwood",
    "robust": "robust (jackknife)",
    "aalen": "Aalen",
    "information": "observed information",
}
_TURNBULL = (
    "Events are known only to lie in intervals. Each step is put at the middle of its interval, "
    "and the limits allow it to be anywhere in it. Counts at a time are expected ones."
)
_HEADINGS = {"survival": "Survival", "incidence": "Incidence", "cumulative_hazard": "Mean number"}
_RECURRENT = {  # by whether the subjects are known
    True: "Events recur, and the curves and tests count them all. survival_function(), quantiles() "
    "and restricted_mean() give the time to the first.",
    False: "Events recur, and the curves and tests count them all. The errors take a subject's "
    "events as independent: add cluster(id) to the formula.",
}


@dataclass(frozen=True)
class CurveDescription:
    """The data and the options behind a set of curves."""

    formula: str
    labels: pd.DataFrame  # a row for each curve
    causes: tuple[Any, ...]
    coding: str
    nobs: int
    n_events: int
    n_dropped: int
    why_dropped: str
    n_subjects: int | None  # where cluster() joins rows into subjects
    subjects: Floats | None  # their weight on each curve
    intervals: bool  # whether rows have start times
    clustered: bool
    whole_weights: bool
    recurrent: bool
    compared: str  # the variable that makes two or more groups, if any
    stratified: str
    estimator: str
    variance: str
    conf_type: str
    sas: bool
    warnings: tuple[HlikWarning, ...]
    start_time: float | None = None
    pooled: bool = False  # whether the strata are for the tests alone
    expected: str = ""  # the offset, which holds the survival that a one-sample test expects
    interval_censored: bool = False
    converged: bool = True
    test_note: str = ""

    @property
    def has_strata(self) -> bool:
        """Whether each stratum has its own curves."""
        return bool(self.stratified) and not self.pooled

    @property
    def since(self) -> str:
        return "" if self.start_time is None else f"from {self.start_time:g} "

    @property
    def kind_of_test(self) -> str:
        """The words that qualify the name of a rank test."""
        words = {
            "robust ": self.variance == "robust",
            "one-sample ": self.expected,
            "generalised ": self.interval_censored,
        }
        return "".join(filter(words.get, words))

    @property
    def curves(self) -> list[tuple[str, int | None]]:
        """Each kind of curve that there is, with its cause."""
        kinds = ["cumulative_hazard"] * (not self.interval_censored) + [
            "incidence"
        ] * self.competing
        found: list[tuple[str, int | None]] = [("survival", None)] * self.knows_first_events
        return found + [(kind, cause) for kind in kinds for cause in self.codes(None)]

    def inference(self, asked: str | None) -> str:
        """Whether small samples get allowances; by default they do, but not for SAS."""
        return choice("inference", asked or ("wald" if self.sas else "auto"), ("auto", "wald"))

    @property
    def competing(self) -> bool:
        return len(self.causes) > 1

    @property
    def is_simple(self) -> bool:
        """Whether the rows count independent subjects, all followed from the origin."""
        return self.whole_weights and not (self.intervals or self.clustered)

    @property
    def knows_first_events(self) -> bool:
        return not self.recurrent or self.subjects is not None

    @property
    def usual_curve(self) -> str:
        if self.recurrent:
            return "cumulative_hazard"
        return "incidence" if self.competing else "survival"

    @property
    def words(self) -> tuple[str, str, str]:
        """Name the method, what it estimates, and the scale of its limits."""
        if self.recurrent:
            splits_ties = self.estimator == "fleming-harrington"
            return (
                "Fleming-Harrington" if splits_ties else "Nelson-Aalen",
                "mean number of events",
                "log",
            )
        if self.competing:
            return "Aalen-Johansen", "cumulative incidence", self.conf_type
        return self.estimator.title(), "survival", self.conf_type

    @property
    def title(self) -> str:
        return heading(" ".join([*self.words[:2], self.since]).strip(), self.converged)

    def codes(self, cause: Any) -> list[int]:
        """Number a cause, from 1; None stands for each of them."""
        if cause is None:
            return list(range(1, len(self.causes) + 1))
        if cause not in self.causes:
            raise ValueError(f"There is no cause {cause!r}; the causes are {list(self.causes)}.")
        return [self.causes.index(cause) + 1]


def summary(
    fit: CurveDescription,
    totals: Floats,
    medians: pd.DataFrame | None,
    values: pd.DataFrame | None,
    tests: Sequence[Block],
    alpha: float,
    band: str = "",
) -> Summary:
    """Lay out each curve's `totals` (rows, events of each cause, censored), median and `values`.

    `band` describes the limits of those, if they are not pointwise.
    """
    facts = [
        ("Formula", fit.formula),
        ("Rows used", f"{fit.nobs:,}"),
        ("Rows dropped", f"{fit.n_dropped:,}"),
        ("Events", f"{fit.n_events:,} ({fit.coding})"),
        ("Variance", _VARIANCES[fit.variance]),
        ("Limits", f"{fit.words[2]}, pointwise"),
        VERSION,
    ]
    overview, remarks = _overview(fit, totals[:, :MOST_LISTED], medians, alpha), []
    blocks: list[Block] = [Facts(facts), Table(overview)]
    if values is not None:
        blocks.append(_at_times(fit, values, f"{level(alpha)} {'band' if band else 'CI'}"))
    if len(fit.labels) > MOST_LISTED:
        shown = f"The first {MOST_LISTED} of {count(len(fit.labels), 'curve')} are listed"
        remarks.append(f"{shown}; median() and survival_function() give them all.")
    remarks += [band] * bool(band) + reminders(fit)
    if any("NR" in cell for cell in overview.to_numpy().flat):
        remarks.append("NR: not reached during follow-up.")
    return Summary(fit.title, [*blocks, *tests, *notes(remarks, fit.warnings)])


def reminders(fit: CurveDescription) -> list[str]:
    """Say what a reader could not tell from the tables."""
    said = {
        _RECURRENT[fit.knows_first_events]: fit.recurrent,
        _TURNBULL: fit.interval_censored,
        f"The curves pool the strata of {fit.stratified}.": fit.pooled,
        f"The curves and tests are of those who reach time {fit.start_time or 0:g}. Times still "
        "count from 0.": fit.start_time is not None,
    }
    return list(filter(said.get, said))


def paragraph(fit: CurveDescription, alpha: float) -> str:
    """Describe the estimator, the data, the limits, the tests and the software."""
    method, quantity, scale = fit.words
    data = count(fit.nobs, "row" if fit.intervals else "observation")
    if fit.n_subjects is not None:
        data += f" of {count(fit.n_subjects, 'subject')}"
    data += f" with {count(fit.n_events, 'event')}"
    if fit.n_dropped:
        data += f", after excluding {fit.n_dropped:,} with {fit.why_dropped}"
    if fit.start_time is not None:
        quantity += f" among those who reached time {fit.start_time:g}"
    limits = f"use the {_VARIANCES[fit.variance]} variance on the {scale} scale"
    if fit.interval_censored:
        limits = (
            "are Clopper and Pearson's, for the sample size that the observed information implies"
        )
    sentences = [
        f"We estimated {'the ' * fit.recurrent}{quantity} by the {method} method from {data}.",
        *["The estimate did not converge."] * (not fit.converged),
        *[f"The curves pool the strata of {fit.stratified}."] * fit.pooled,
        f"Pointwise {level(alpha)} confidence limits {limits}.",
    ]
    tests = f"the {fit.kind_of_test}log-rank test"
    if fit.expected:
        sentences.append(
            f"Events were compared with those expected from {fit.expected} by {tests}."
        )
    elif fit.compared:
        if fit.competing:
            tests += " for each cause" + " and Gray's test" * fit.is_simple
        within = fit.stratified and f", stratified by {fit.stratified}"
        sentences.append(f"The groups of {fit.compared} were compared by {tests}{within}.")
    return " ".join(filter(None, [*sentences, fit.test_note, SOFTWARE]))


def _overview(
    fit: CurveDescription, totals: Floats, medians: pd.DataFrame | None, alpha: float
) -> pd.DataFrame:
    rows, *events, censored = map(_counts, totals)
    cells = {("", "Rows" if fit.intervals or fit.clustered else "n"): rows}
    if fit.subjects is not None:
        cells["", "Subjects"] = _counts(fit.subjects[:MOST_LISTED])
    for cause, counts in zip(fit.causes, events, strict=True):
        cells[("Events", str(cause)) if fit.competing else ("", "Events")] = counts
    cells["", "Censored"] = censored
    if medians is not None:
        times = medians.head(MOST_LISTED)[["time", "lower", "upper"]].to_numpy().T
        time, *ends = np.where(np.isnan(times), "NR", np.reshape(column(times.flat), (3, -1)))
        above = "Time to any event" if fit.competing else ""
        cells[above, "Median"] = time
        cells[above, f"{level(alpha)} CI"] = list(map("({}, {})".format, *ends))
    return pd.DataFrame(cells, _index(fit.labels.head(MOST_LISTED), list(fit.labels)))


def _at_times(fit: CurveDescription, frame: pd.DataFrame, interval: str) -> Table:
    name, quantity, curves = fit.usual_curve, _HEADINGS[fit.usual_curve], len(fit.labels)
    # Each cause has a run of rows, which holds every curve at every time.
    curve = np.arange(len(frame)) // (len(frame) // (curves * len(fit.causes))) % curves
    frame = frame[curve < MOST_LISTED].dropna(subset=name)
    times, limits = frame["time"], zip(frame["lower"], frame["upper"], strict=True)
    cells = {
        "Time": [np.format_float_positional(t, 6, fractional=False, trim="-") for t in times],
        "At risk": _counts(frame["at_risk"].to_numpy()),
        "Events": _counts(frame["events"].to_numpy()),
        quantity: [f"{x:.4f}" for x in frame[name]],
        "SE": ["" if np.isnan(x) else f"{x:.4f}" for x in frame["se"]],
        interval: ["" if np.isnan(a) else f"({a:.4f}, {b:.4f})" for a, b in limits],
    }
    keys = [key for key in ("cause", "group", "stratum") if key in frame]
    table = pd.DataFrame(cells, _index(frame, keys))
    # Time is the innermost label, so that each curve is named once.
    table = table.set_index("Time", append=bool(keys))
    return Table(table, f"{quantity} over time, with the events since the previous row")


def round_times(times: Floats, origin: float = 0.0) -> Floats:
    """Choose about five round times within follow-up."""
    first, last = min(origin, times[np.isfinite(times)].min()), times.max()
    if last == first:
        return np.array([last])
    steps = 10 ** np.floor(np.log10((last - first) / 7)) * np.array([1, 2, 5, 10])
    step = steps[np.argmax((last - first) / steps < 7.01)]
    return np.round(step * np.arange(np.floor(first / step) + 1, np.floor(last / step) + 1), 12)


def _index(frame: pd.DataFrame, keys: list[str]) -> pd.Index:
    return pd.MultiIndex.from_frame(frame[keys]) if keys else pd.RangeIndex(len(frame))


def _counts(values: Floats) -> list[str]:
    decimals = 1 if np.any(values.round(6) % 1) else 0
    return [f"{x:,.{decimals}f}" for x in values]
