"""Split follow-up into periods, for effects that change with time."""

from typing import Any

import numpy as np
import pandas as pd

from hlikmodels._typing import Bools, Floats, Ints
from hlikmodels.formula.columns import Frame
from hlikmodels.formula.survival import TIME_TOLERANCE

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
        The status of a censored piece. By default it is False for booleans, 1 for a status coded
        1/2, and 0 for other numbers. Labels need it.

    Returns
    -------
    DataFrame
        A row for each piece, with the index label of the row that it came from. A row with a
        missing time is kept whole, and a missing status is missing in every piece.

    Examples
    --------
    >>> data = pd.DataFrame({"time": [5, 12], "status": [0, 1]})
    >>> split_follow_up(data, at=10)
       start  time  status  period
    0    0.0   5.0       0       1
    1    0.0  10.0       0       1
    1   10.0  12.0       1       2
    """
    source = Frame(data)
    frame = source.data
    if not isinstance(frame, pd.DataFrame):
        frame = pd.DataFrame(frame.to_dict(as_series=False))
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
    if len(empty := np.flatnonzero(stop <= entry)):
        raise ValueError(f"{time} is not later than {start or 0} in {source.rows(empty)}.")

    # A cut within rounding of either end would leave a piece that a model finds empty.
    known = ~np.isnan(stop - entry)
    slack = 2 * TIME_TOLERANCE * max(1, np.abs(stop[known]).sum() / max(known.sum(), 1))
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

    result = frame.iloc[row].copy()
    if start is None:
        result.insert(frame.columns.get_loc(time), "start", 0.0)
    result[start or "start"] = np.where(step > 0, bounds[number - 1], entry[row])
    result[time] = np.where(cut_short, bounds[number], stop[row])
    result[status] = _censor(frame[status], censored, row, cut_short)
    result[period] = number + 1
    return result


def _times(column: pd.Series, name: str) -> Floats:
    column = column.infer_objects()
    if column.dtype.kind == "m":
        column = column / pd.Timedelta(days=1)
    if column.dtype.kind not in "iuf" and len(column):
        raise ValueError(f"{name} must hold numbers or durations, not {column.dtype}.")
    values = column.to_numpy(float, na_value=np.nan)
    if np.isinf(values).any():
        raise ValueError(f"{name} must not hold infinite values.")
    return values


def _censor(status: pd.Series, censored: Any, row: Ints, cut_short: Bools) -> Any:
    values = status.dropna().unique().tolist()
    if censored is None:
        if any(isinstance(value, str) for value in values):
            raise ValueError(f"Say which value of {status.name} means censored, with censored=.")
        censored = int(set(values) in ({1, 2}, {2}))
    elif isinstance(censored, str) and censored not in values:
        raise ValueError(f"censored={censored!r} is not among the values of {status.name}.")
    if values and isinstance(values[0], bool | np.bool_):
        censored = bool(censored)
    if isinstance(status.dtype, pd.CategoricalDtype) and censored not in status.cat.categories:
        status = status.cat.set_categories([censored, *status.cat.categories])
    pieces = status.iloc[row]
    return pieces.mask(cut_short & pieces.notna().to_numpy(), censored).array
