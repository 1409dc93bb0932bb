"""Numbers, dates, periods or durations as positions on an equally spaced grid."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from hlikmodels._typing import Floats, Ints
from hlikmodels.formula.values import first_few

_DAY = 86_400e6  # in microseconds
_ROUNDING = 1e-4  # of a step


@dataclass(frozen=True)
class TimeAxis:
    """Position 0 is the time `first`. A `step` counts months, periods, microseconds or units."""

    name: str
    first: Any
    kind: str
    step: float = 1.0
    month_ends: bool = False

    @classmethod
    def learn(cls, name: str, levels: pd.Index) -> "TimeAxis":
        """Take the longest step of which every gap is a multiple."""
        times = _as_times(name, levels).sort_values()
        if _kind(times) == "date" and len(set(times.time if times.tz else ())) == 1:
            times = times.tz_localize(None)  # days by the clock on the wall, through summer time
        axis = cls(name, times[0], _kind(times))
        if axis.kind == "date":
            ends = bool(times.is_month_end.all())
            same_day = ends or times.day.nunique() == 1
            if same_day and np.diff(axis.positions(times)).min() > 27 * _DAY:
                axis = replace(axis, kind="month", month_ends=ends)
        gaps = np.diff(np.unique(axis.positions(times)))
        for scale in (1 / gaps.min(), *10.0 ** np.arange(5)):
            counts = np.round(gaps * scale)
            if np.abs(gaps * scale - counts).max() < 1e-6 <= counts.min() and counts.max() < 2**62:
                common = np.gcd.reduce(counts.astype(np.int64))
                return replace(axis, step=float(gaps.sum() / (counts.sum() / common)))
        return replace(axis, step=float(gaps.min()))

    def continuous(self, times: Floats, series: Ints) -> "TimeAxis":
        """Return this axis if each series' `times` are few steps apart, else one in round units."""
        order = np.lexsort((times, series))
        gaps = np.diff(times[order])[np.diff(series[order]) == 0]
        gaps = gaps[gaps > 0]
        if not gaps.size or ((times % 1 == 0).all() and np.median(gaps) <= 10):
            return self
        unit = _DAY if self.kind in ("date", "duration") else 1.0
        power = np.clip(np.ceil(np.log10(np.median(gaps) * self.step / unit)), None, 0)
        return replace(self, step=float(unit * 10.0**power))

    def positions(self, labels: pd.Index) -> Floats:
        """Count the steps from the first time; whole numbers for times on the grid."""
        times = _as_times(self.name, labels)
        if _kind(times) != self.kind.replace("month", "date"):
            raise ValueError(
                f"{self.name} held times such as {self.first}, not {first_few(times, 3)}."
            )
        if _kind(times) == "date" and (times.tz is None or self.first.tz is None):
            times = times.tz_localize(self.first.tz)
        if self.kind == "month":
            ticks = 12 * (times.year - self.first.year) + times.month - self.first.month
        elif self.kind == "period":
            ticks = times.asfreq(self.first.freq).asi8 - self.first.ordinal
        else:
            ticks = times - self.first
            ticks = ticks if self.kind == "number" else ticks / pd.Timedelta(1, "us")
        steps = np.asarray(ticks, float) / self.step
        return np.where(np.abs(steps - steps.round()) < _ROUNDING, steps.round(), steps)

    def labels(self, positions: Floats) -> pd.Index:
        """Return the times at `positions`."""
        ticks = positions * self.step
        if self.kind == "number":
            times = self.first + ticks
            return pd.Index(times.astype(np.int64) if (times % 1 == 0).all() else times.round(10))
        whole = ticks.round().astype(np.int64)
        if self.kind == "period":
            return pd.PeriodIndex.from_ordinals(self.first.ordinal + whole, freq=self.first.freq)
        if self.kind == "month":
            move = pd.offsets.MonthEnd if self.month_ends else lambda k: pd.DateOffset(months=k)
            return pd.DatetimeIndex([self.first + move(k) for k in whole.tolist()])
        return self.first + pd.to_timedelta(whole, "us")

    def __str__(self) -> str:
        if self.kind not in ("date", "duration"):
            size, noun = self.step, "unit" if self.kind == "number" else self.kind
        elif self.step >= _DAY:
            size, noun = self.step / _DAY, "day"
        else:
            size, noun = self.step / 1e6, "second"
        return f"{size:g} {noun}" if size == 1 else f"{size:g} {noun}s"


def _kind(times: pd.Index) -> str:
    if isinstance(times, pd.PeriodIndex):
        return "period"
    return {"M": "date", "m": "duration"}.get(times.dtype.kind, "number")


def _as_times(name: str, labels: pd.Index) -> pd.Index:
    """Read numbers as they are, and dates in any of their forms."""
    if isinstance(labels, pd.PeriodIndex) or labels.dtype.kind in "iufm":
        return labels
    if labels.inferred_type in ("integer", "floating", "mixed-integer-float"):
        return pd.Index(labels.to_numpy(float))
    is_text = labels.inferred_type == "string"
    if is_text and pd.notna(numbers := pd.to_numeric(labels, "coerce")).all():
        return pd.Index(numbers, dtype=float)
    try:
        return pd.DatetimeIndex(pd.to_datetime(labels, format="ISO8601"))
    except (ValueError, TypeError):
        raise ValueError(
            f"{name} must hold numbers or dates, so that the gaps between its values are known. It "
            f"has {first_few(labels.unique(), 3)}."
        ) from None
