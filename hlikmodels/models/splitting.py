"""Split follow-up into periods, for effects that change with time."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from hlikmodels._typing import Floats
from hlikmodels.formula.columns import Frame, read_column
from hlikmodels.formula.spelling import refuse_twins
from hlikmodels.formula.survival import censoring_labels, names_censoring
from hlikmodels.formula.times import as_times, tie_tolerance
from hlikmodels.formula.values import (
    Factor,
    as_factor,
    first_few,
    is_dates,
    label,
    match,
    parse_levels,
)

MOST_ROWS = 100_000_000


def split_follow_up(
    data: Any,
    at: Any,
    *,
    time: str = "time",
    status: str = "status",
    start: str | None = None,
    period: str = "period",
    censored: Any = None,
) -> pd.DataFrame:
    """Cut each row's follow-up at given times, as R's ``survSplit``.

    Every piece but a row's last is censored, so any model of ``Surv(start, time, status)`` is
    unchanged until a term uses the period.

    Parameters
    ----------
    data : DataFrame
        It is not changed.
    at : float or sequence of float
        The times at which to cut. An event at such a time belongs to the period that ends there.
    time, status : str
        The columns that hold the end of follow-up and how it ended. Durations count in days.
    start : str, optional
        The column that holds the time of entry. Without it follow-up starts at 0, and the result
        gains a column ``start``.
    period : str, default "period"
        The name of a new column that numbers the periods from 1.
    censored : optional
        The status of a censored piece. By default it is 0 or False, 1 for a status coded 1/2, or
        a label such as "censored" or "alive". Other codes need it, as does a column whose name,
        like CNSR, suggests that it flags censoring.

    Returns
    -------
    DataFrame
        A row for each piece, with the index label of the row that it came from. A row with a
        missing time or no time at risk is kept whole, and a missing status is missing in every
        piece.

    Examples
    --------
    >>> data = pd.DataFrame({"time": [5, 12], "status": [0, 1]})
    >>> hm.split_follow_up(data, at=10)
       start  time  status  period
    0    0.0   5.0       0       1
    1    0.0  10.0       0       1
    1   10.0  12.0       1       2
    """
    source = Frame(data)
    frame = source.to_pandas()
    for name in (time, status, start):
        if name is not None and list(frame.columns).count(name) != 1:
            raise ValueError(f"The data need exactly one column named {name!r}.")
    if period in frame:
        raise ValueError(f"The data already have a column {period!r}. Name another with period=.")
    if start is None and "start" in frame:
        raise ValueError(
            "The data already have a column 'start'. If it is the time of entry, pass "
            "start='start'; if not, rename it."
        )
    cuts = np.unique(_times(pd.Series(np.atleast_1d(at)), "at"))
    if np.isnan(cuts).any():
        raise ValueError("at must not hold missing values.")
    stop = _times(frame[time], time)
    entry = np.zeros(len(stop)) if start is None else _times(frame[start], start)
    states = replace(as_factor(source.read(status)), name=status).keeping_blank((censored,))
    code = _censoring_code(states, censored)
    given = states.codes >= 0
    event = given & (states.codes != match([code], states.levels)[0])
    if len(empty := np.flatnonzero((stop < entry) | ((stop == entry) & event))):
        raise ValueError(f"{time} is not later than {start or 0} in {source.rows(empty)}.")

    # A cut within rounding of either end would leave a piece that a model finds empty.
    known = ~np.isnan(stop - entry)
    slack = 2 * tie_tolerance(np.unique(np.r_[entry[known], stop[known]]))
    first = np.searchsorted(cuts, entry + slack, "right")
    pieces = 1 + known * np.maximum(np.searchsorted(cuts, stop - slack) - first, 0)
    if pieces.sum() > MOST_ROWS:
        raise ValueError(
            f"Cutting at {len(cuts):,} times gives {pieces.sum():,} rows, above the limit of "
            f"{MOST_ROWS:,}."
        )
    row = np.repeat(np.arange(len(stop)), pieces)
    step = np.arange(len(row)) - (np.cumsum(pieces) - pieces)[row]
    number, cut_short = first[row] + step, step < pieces[row] - 1
    bounds = np.r_[cuts, np.nan]

    # The pieces that are cut short are censored in the column's own spelling and dtype.
    column = frame[status]
    if len(examples := np.flatnonzero(given & ~event)):
        code = column.iloc[examples[0]]
    elif isinstance(column.dtype, pd.CategoricalDtype) and code not in column.cat.categories:
        column = column.cat.set_categories([code, *column.cat.categories])

    result = frame.iloc[row].copy()
    if start is None:
        result.insert(frame.columns.get_loc(time), "start", 0.0)
    result[start or "start"] = np.where(step > 0, bounds[number - 1], entry[row])
    result[time] = np.where(cut_short, bounds[number], stop[row])
    result[status] = column.iloc[row].mask(cut_short & given[row], code).array
    result[period] = number + 1
    return result


def _times(column: pd.Series, name: str) -> Floats:
    if is_dates(read_column(column, name)):
        raise ValueError(f"{name} must hold numbers or durations, not dates.")
    values = as_times(column, name)
    if np.isinf(values).any():
        raise ValueError(f"{name} must not hold infinite values.")
    return values


def _censoring_code(status: Factor, censored: Any) -> Any:
    """Return the value of the status for a censored piece, unless that is in doubt."""
    levels, name = status.levels, status.name
    codes = parse_levels(status)
    is_text = levels.dtype.kind == "O"
    if censored is None:
        if np.isnan(codes).any():
            found = censoring_labels(levels)
        elif names_censoring(name):
            found = []
        elif 0 in codes or set(codes) <= {1}:
            found = [0]
        else:
            found = [1] if set(codes) <= {1, 2} else []
        if len(found) != 1:
            raise ValueError(
                f"Say which value of {name} ({first_few(levels)}) means censored, with censored=."
            )
        (censored,) = found
    refuse_twins(status, [censored])
    (at,) = match([censored], levels)
    if at >= 0:
        return levels[at]
    if isinstance(censored, str) or np.isnan(codes).any():
        raise ValueError(f"censored={censored!r} is not among the values of {name}.")
    return label(censored) if is_text else bool(censored) if levels.dtype == bool else censored
