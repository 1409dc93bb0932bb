"""What the long frames of every model's curves share: times, limits and names."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from hlikmodels._typing import Bools, Floats, Ints
from hlikmodels.formula import Rows
from hlikmodels.formula.times import as_times
from hlikmodels.formula.values import first_few, label
from hlikmodels.reporting.labels import Labels

MOST_ROWS = 50_000_000


def numbers(values: Any, name: str) -> Floats:
    """Read the argument `name` as one or more finite numbers; durations count in days."""
    numbers = as_times(values, name)
    if not numbers.size:
        raise ValueError(f"{name} must be a number or a list of numbers, not {values!r:.60}.")
    if not np.isfinite(numbers).all():
        raise ValueError(f"{name} must be finite.")
    return numbers


def check_size(curves: int, rows: float) -> None:
    """Refuse a frame that is too long."""
    if rows > MOST_ROWS:
        raise ValueError(
            f"{curves:,} curves would take {rows:,.0f} rows; the limit is {MOST_ROWS:,}. Ask for "
            "fewer curves, or fewer times."
        )


def long_frame(labels: pd.DataFrame, curve: Ints, columns: Any, copy: bool = True) -> pd.DataFrame:
    """Put before the `columns` the `labels` of each row's `curve`."""
    return pd.DataFrame({key: x.array[curve] for key, x in labels.items()} | columns, copy=copy)


def relabelled(labels: Labels, names: list[str], frame: pd.DataFrame) -> pd.DataFrame:
    """Put the user's words for the groups, strata or causes of some curves, as `names` says."""
    found = {}
    for name in frame.columns.intersection(names):
        codes, levels = frame[name].factorize()
        words = [
            labels.levels(name).get(label(x), x) if name == "cause" else labels.group(x)
            for x in levels
        ]
        if len(set(words)) < len(words):
            raise ValueError(f"labels= gives two curves the same name, among {first_few(words)}.")
        found[name] = pd.Categorical.from_codes(codes, words)
    return frame.assign(**found)


def row_labels(rows: Rows) -> pd.DataFrame:
    """Start the labels of a curve for each row that was given, complete or not."""
    return pd.DataFrame({"row": rows.index.to_flat_index()})


@dataclass(frozen=True)
class LongFrame:
    """The lines of a frame of curves, each of which has a row of `labels`.

    A line has its `curve`, and a place in the `grid` along the `axis`. It is a point to work out if
    it is `known`; `rows` gives each point's position among the complete curves.
    """

    labels: pd.DataFrame
    curve: Ints
    grid: Floats
    known: Bools
    rows: Ints
    name: str
    axis: str = "time"

    @classmethod
    def common(
        cls, labels: pd.DataFrame, kept: Ints, grid: Floats, name: str, axis: str = "time"
    ) -> Self:
        """Give every curve the same `grid`; those that are not `kept` are NaN."""
        count, size = len(labels), len(grid)
        check_size(count, count * size)
        curve, rows = np.arange(count).repeat(size), np.arange(len(kept)).repeat(size)
        known = np.isin(np.arange(count), kept).repeat(size)
        return cls(labels, curve, np.tile(grid, count), known, rows, name, axis)

    @cached_property
    def at(self) -> Floats:
        """Where each point lies along the axis."""
        return self.grid[self.known]

    @property
    def points(self) -> tuple[np.ndarray, ...]:
        return self.curve[self.known], self.at

    def label(self, columns: Mapping[str, Floats]) -> pd.DataFrame:
        """Spread the points' `columns`, of which the first is the estimate, over the lines."""
        values = np.full((len(columns), len(self.grid)), np.nan)
        for line, column in zip(values, columns.values(), strict=True):
            line[self.known] = column
        named = dict(zip([self.name, *list(columns)[1:]], values, strict=True))
        return long_frame(self.labels, self.curve, {self.axis: self.grid} | named, copy=False)
