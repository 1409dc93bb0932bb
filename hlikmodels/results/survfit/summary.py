"""The printed summary of nonparametric curves."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hlikmodels._typing import Floats
from hlikmodels._version import __version__
from hlikmodels.reporting.document import Block, Facts, Note, Summary, Table
from hlikmodels.reporting.formatting import column, count, p_value
from hlikmodels.reporting.summary import closing_notes
from hlikmodels.results.curve_frames import numbers

if TYPE_CHECKING:
    from hlikmodels.results.survfit.model import SurvFitResults

_MOST_CURVES = 50  # listed, and compared by a test
_MOST_CURVES_AT_TIMES = 8  # tabulated at times that the user did not ask for
_VARIANCES = {"greenwood": "Greenwood", "robust": "robust (jackknife)", "aalen": "Aalen"}
_CURVES = {
    "survival": ("survival_function", "Survival"),
    "incidence": ("cumulative_incidence", "Incidence"),
    "cumulative_hazard": ("cumulative_hazard", "Mean number"),
}
_RECURRENT = {  # by whether the subjects are known
    True: "Events recur, and the curves and tests count them all. survival_function(), quantiles() "
    "and restricted_mean() give the time to the first.",
    False: "Events recur, and the curves and tests count them all. The errors take a subject's "
    "events as independent: add cluster(id) to the formula.",
}


def summarise(fit: "SurvFitResults", times: Any, alpha: float) -> Summary:
    """Describe the curves of `fit`."""
    facts = [
        ("Formula", fit.formula),
        ("Rows used", f"{fit.nobs:,}"),
        ("Rows dropped", f"{fit.n_dropped:,}"),
        ("Events", f"{fit.n_events:,} ({fit._coding})"),
        ("Variance", _VARIANCES[fit._variance]),
        ("Limits", f"{_scale(fit)}, pointwise"),
        ("Version", f"hlikmodels {__version__}"),
    ]
    overview = _overview(fit, alpha)
    blocks: list[Block] = [Facts(facts), Table(overview)]
    if times is not None or len(fit._labels) <= _MOST_CURVES_AT_TIMES:
        blocks.append(_at_times(fit, _round_times(fit) if times is None else times, alpha))
    if fit._groups is not None and 1 < len(fit._groups.levels) <= _MOST_CURVES:
        blocks += _tests(fit)
    if len(fit._labels) > _MOST_CURVES:
        shown = f"The first {_MOST_CURVES} of {count(len(fit._labels), 'curve')} are listed"
        blocks.append(Note(f"{shown}; median() and survival_function() give them all."))
    if fit._recurrent:
        blocks.append(Note(_RECURRENT[fit._histories is not None]))
    if any("NR" in cell for cell in overview.to_numpy().flat):
        blocks.append(Note("NR: not reached during follow-up."))
    return Summary(fit._title, blocks + closing_notes(fit))


def paragraph(fit: "SurvFitResults", alpha: float) -> str:
    """Describe the estimator, the data, the limits, the tests and the software."""
    data = count(fit.nobs, "observation" if fit._sample.start is None else "row")
    if fit._histories is not None and fit._sample.cluster is not None:
        data += f" of {count(len(np.unique(fit._sample.cluster)), 'subject')}"
    data += f" with {count(fit.n_events, 'event')}"
    if fit.n_dropped:
        data += f", after excluding {fit.n_dropped:,} with {fit._why_dropped}"
    quantity = f"the {fit._quantity}" if fit._recurrent else fit._quantity
    sentences = [
        f"We estimated {quantity} by the {fit._method} method from {data}.",
        f"Pointwise {100 * (1 - alpha):g}% confidence limits use the {_VARIANCES[fit._variance]} "
        f"variance on the {_scale(fit)} scale.",
    ]
    if fit._groups is not None and len(fit._groups.levels) > 1:
        tests = "the robust log-rank test" if fit._variance == "robust" else "the log-rank test"
        if fit._competing:
            tests += " for each cause"
            if fit._sample.is_simple:
                tests += " and Gray's test"
        within = "" if fit._strata is None else f", stratified by {fit._strata.name}"
        sentences.append(f"The groups of {fit._groups.name} were compared by {tests}{within}.")
    return " ".join([*sentences, f"The analysis used hlikmodels {__version__} for Python."])


def _overview(fit: "SurvFitResults", alpha: float) -> pd.DataFrame:
    curves, sample = fit._curves, fit._sample
    index = _index(fit._labels.head(_MOST_CURVES), list(fit._labels))

    def totals(values: Floats) -> list[str]:
        return _counts(np.add.reduceat(values, curves.runs.first)[:_MOST_CURVES])

    one_each = sample.start is None and sample.cluster is None
    cells = {("", "n" if one_each else "Rows"): totals(curves.line.total(sample.weights))}
    if fit._histories is not None:
        cells["", "Subjects"] = totals(curves.line.total(sample.weights * fit._histories.first))
    if fit._competing:
        for code, cause in enumerate(fit.causes, 1):
            cells["Events", str(cause)] = totals(curves.events_of(code))
    else:
        cells["", "Events"] = totals(curves.events)
    cells["", "Censored"] = totals(curves.censored)
    if fit._recurrent:
        return pd.DataFrame(cells, index)
    times = fit.median(alpha=alpha).head(_MOST_CURVES)[["time", "lower", "upper"]].to_numpy().T
    time, lower, upper = np.where(np.isnan(times), "NR", np.reshape(column(times.flat), (3, -1)))
    heading = "Time to any event" if fit._competing else ""
    cells[heading, "Median"] = time
    cells[heading, _level(alpha)] = [f"({a}, {b})" for a, b in zip(lower, upper, strict=True)]
    return pd.DataFrame(cells, index)


def _at_times(fit: "SurvFitResults", times: Any, alpha: float) -> Table:
    name, times = fit._usual_curve, numbers(times, "times")
    method, heading = _CURVES[name]
    frame = getattr(fit, method)(times, alpha=alpha)
    # Each cause has a run of rows, which holds every curve at every time.
    curve = np.arange(len(frame)) // np.size(times) % len(fit._labels)
    frame = frame[curve < _MOST_CURVES].dropna(subset=name)
    limits = zip(frame["lower"], frame["upper"], strict=True)
    cells = {
        "Time": list(map(_time, frame["time"])),
        "At risk": _counts(frame["at_risk"].to_numpy()),
        "Events": _counts(frame["events"].to_numpy()),
        heading: [f"{x:.4f}" for x in frame[name]],
        "SE": ["" if np.isnan(x) else f"{x:.4f}" for x in frame["se"]],
        _level(alpha): ["" if np.isnan(a) else f"({a:.4f}, {b:.4f})" for a, b in limits],
    }
    keys = [key for key in ("cause", "group", "stratum") if key in frame]
    table = pd.DataFrame(cells, _index(frame, keys))
    # Time is the innermost label, so that each curve is named once.
    table = table.set_index("Time", append=bool(keys))
    return Table(table, f"{heading} over time, with the events since the previous row")


def _tests(fit: "SurvFitResults") -> list[Block]:
    if not fit._competing:
        test = fit.logrank()
        return [Note(f"{test.name}: {test.verdict}")]
    tests = {"Hazard (log-rank)": [fit.logrank(cause=cause) for cause in fit.causes]}
    if fit._sample.is_simple:
        tests["Incidence (Gray)"] = list(fit.gray_test().itertuples())
    cells = {}
    for name, rows in tests.items():
        cells[name, "chi2"] = column([row.statistic for row in rows])
        cells[name, "df"] = [str(row.df) for row in rows]
        cells[name, "p"] = [p_value(row.p) for row in rows]
    title = "Tests that the groups are alike"
    if fit._strata is not None:
        title += " within strata"
    return [Table(pd.DataFrame(cells, pd.Index(fit.causes, name="cause")), title)]


def _scale(fit: "SurvFitResults") -> str:
    return "log" if fit._recurrent else fit._conf_type


def _round_times(fit: "SurvFitResults") -> Floats:
    """About five round times within follow-up."""
    first, last = min(0.0, fit._curves.line.time.min()), fit._curves.line.time.max()
    if last == first:
        return np.array([last])
    steps = 10 ** np.floor(np.log10((last - first) / 7)) * np.array([1, 2, 5, 10])
    step = steps[np.argmax((last - first) / steps < 7.01)]
    return np.round(step * np.arange(np.floor(first / step) + 1, np.floor(last / step) + 1), 12)


def _index(frame: pd.DataFrame, keys: list[str]) -> pd.Index:
    return pd.MultiIndex.from_frame(frame[keys]) if keys else pd.RangeIndex(len(frame))


def _counts(values: Floats) -> list[str]:
    decimals = 1 if np.any(values % 1) else 0
    return [f"{x:,.{decimals}f}" for x in values]


def _time(time: float) -> str:
    return np.format_float_positional(time, 6, fractional=False, trim="-")


def _level(alpha: float) -> str:
    return f"{100 * (1 - alpha):g}% CI"
