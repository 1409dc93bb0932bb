"""Nonparametric curves and their tests, laid out as by SAS's PROC LIFETEST."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from hlikmodels._typing import Floats
from hlikmodels.reporting.curves import CurveDescription, reminders
from hlikmodels.reporting.document import Block, Note, Summary, Table, notes
from hlikmodels.reporting.formatting import level
from hlikmodels.reporting.sas_format import chi_squares, fixed, table

MOST_LINES = 1_000  # subjects that are listed one by one
_TITLES = {
    "kaplan-meier": "Product-Limit",
    "nelson-aalen": "Breslow",
    "fleming-harrington": "Fleming-Harrington",
}
_TRANSFORMS = {"log-log": "LOGLOG", "log": "LOG", "plain": "LINEAR"}


def printout(fit: CurveDescription, blocks: Sequence[Block], remarks: Sequence[str]) -> Summary:
    closing = notes(filter(None, [*remarks, *reminders(fit)]), fit.warnings)
    return Summary("The LIFETEST Procedure", [*blocks, *closing])


def survival_tables(
    fit: CurveDescription,
    curves: Sequence[pd.DataFrame],
    listed: bool,
    totals: Floats,
    quartiles: pd.DataFrame,
    means: pd.DataFrame,
    alpha: float,
) -> Iterator[Block]:
    """Give each curve's estimates, quartiles and mean, and then the counts of all.

    The `curves` are at their own times, if subjects are to be `listed`, and else at chosen ones.
    `totals` has the subjects, events and censorings of each.
    """
    for k, (name, curve) in enumerate(zip(_names(fit), curves, strict=True)):
        if name:
            yield Note(f"Stratum {k + 1}: {name}")
        cells = _listing(curve, totals[0, k]) if listed else _at_times(curve, totals[0, k])
        yield Table(pd.DataFrame(cells), f"{_TITLES[fit.estimator]} Survival Estimates")
        own, interval = quartiles[3 * k : 3 * k + 3], f"{level(alpha)} Confidence Interval"
        columns: dict[Any, Any] = {
            ("", "Point Estimate"): fixed(own["time"], 3),
            (interval, "Transform"): _TRANSFORMS[fit.conf_type],
            (interval, "[Lower"): fixed(own["lower"], 3),
            (interval, "Upper)"): fixed(own["upper"], 3),
        }
        yield table("Quartile Estimates", "Percent", fixed(100 * own["quantile"], 0), columns)
        mean = {"Mean": "mean", "Standard Error": "se", "Time Limit": "horizon"}
        yield Table(pd.DataFrame({x: fixed(means[y][k : k + 1], 3) for x, y in mean.items()}))
    names, (total, failed, censored) = _with_total(fit, totals)
    counts = {"Total": total, "Failed": failed, "Censored": censored}
    columns = {name: fixed(values, 0) for name, values in counts.items()}
    columns["Percent Censored"] = fixed(100 * censored / total, 2)
    yield table(
        "Summary of the Number of Censored and Uncensored Values", "Stratum", names, columns
    )


def incidence_tables(
    fit: CurveDescription, cause: int, curves: Sequence[pd.DataFrame], totals: Floats, alpha: float
) -> Iterator[Block]:
    """Give the counts and each curve's incidence of one `cause`, from 1."""
    yield Note(f"Failed Event: {fit.causes[cause - 1]}")
    names, (total, *events, censored) = _with_total(fit, totals)
    own = events[cause - 1]
    counts = {"Failed Events": own, "Competing Events": total - censored - own}
    counts |= {"Censored Values": censored, "Total": total}
    columns: dict[Any, Any] = {name: fixed(values, 0) for name, values in counts.items()}
    yield table("Summary of Failure Outcomes", "Stratum", names, columns)
    for name, curve in zip(_names(fit), curves, strict=True):
        interval = f"{level(alpha)} Confidence Interval"
        columns = {
            ("", "Time"): fixed(curve["time"], 3),
            ("", "Cumulative Incidence"): fixed(curve["incidence"], 4),
            ("", "Standard Error"): fixed(curve["se"], 4),
            (interval, "Lower"): fixed(curve["lower"], 4),
            (interval, "Upper"): fixed(curve["upper"], 4),
        }
        title = ": ".join(filter(None, ["Cumulative Incidence Function Estimates", name]))
        yield Table(pd.DataFrame(columns), title)


def gray_table(statistic: float, df: int) -> Table:
    title = "Gray's Test for Equality of Cumulative Incidence Functions"
    return Table(pd.DataFrame(chi_squares([statistic], df)), title)


def rank_tables(
    fit: CurveDescription, tests: Mapping[str, Any], exponential: float | None
) -> Iterator[Block]:
    """Give the scores and covariances of some rank tests, and their statistics beside any other."""
    groups = list(map(str, next(iter(tests.values())).table.index))
    scores = {
        x: _digits(test.table["observed"] - test.table["expected"], 5) for x, test in tests.items()
    }
    yield table("Rank Statistics", fit.compared, groups, scores)
    for name, test in tests.items():
        columns = {
            x: _digits(values, 6)
            for x, values in zip(groups, test.variance.to_numpy(), strict=True)
        }
        yield table(f"Covariance Matrix for the {name} Statistics", fit.compared, groups, columns)
    rows = {name: (test.statistic, test.df) for name, test in tests.items()}
    if exponential is not None:
        rows["-2Log(LR)"] = exponential, len(groups) - 1
    title = (
        "Stratified Test of Equality over Group"
        if fit.stratified
        else "Test of Equality over Strata"
    )
    statistics, df = zip(*rows.values(), strict=True)
    yield table(title, "Test", rows, chi_squares(statistics, df))


def _listing(curve: pd.DataFrame, size: float) -> dict[str, list[str]]:
    """Give a line to the start and to each subject. The last event at a time has the estimate."""
    counts = curve[["events", "censored"]].to_numpy().ravel()
    place, censored = np.divmod(np.arange(len(counts)).repeat(counts), 2)
    shown = (censored == 0) & (np.diff(2 * place + censored, append=-1) != 0)
    survival, se = (np.where(shown, curve[x].to_numpy()[place], np.nan) for x in ("survival", "se"))
    time = curve["time"].to_numpy()[place]
    times = fixed(np.r_[min(0, time[0]), time], 3)
    marked = [text + "*" * mark for text, mark in zip(times, [0, *censored], strict=True)]
    failed, left = np.r_[0, np.cumsum(1 - censored)], size - np.arange(len(place) + 1)
    return {"Time": marked} | _estimates(np.r_[1, survival], np.r_[0, se], failed, left)


def _at_times(curve: pd.DataFrame, size: float) -> dict[str, list[str]]:
    failed, censored = curve[["events", "censored"]].to_numpy().cumsum(axis=0).T
    found = _estimates(curve["survival"], curve["se"], failed, size - failed - censored)
    return {"Timelist": fixed(curve["time"], 3)} | found


def _estimates(survival: Floats, se: Floats, failed: Floats, left: Floats) -> dict[str, list[str]]:
    return {
        "Survival": fixed(survival, 4),
        "Failure": fixed(1 - survival, 4),
        "Survival Standard Error": fixed(se, 4),
        "Number Failed": fixed(failed, 0),
        "Number Left": fixed(left, 0),
    }


def _names(fit: CurveDescription) -> list[str]:
    return [", ".join(map(str, row)) for row in fit.labels.to_numpy()]


def _with_total(fit: CurveDescription, totals: Floats) -> tuple[list[str], Floats]:
    if len(fit.labels) == 1:
        return ["Total"], totals
    return [*_names(fit), "Total"], np.column_stack([totals, totals.sum(axis=1)])


def _digits(values: Floats, digits: int) -> list[str]:
    """Write a column whose largest value has so many significant digits."""
    whole = np.floor(np.log10(max(np.abs(values).max(), 1))) + 1
    return fixed(values, int(max(digits - whole, 0)))
