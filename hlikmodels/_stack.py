"""The rows of a response that holds several hazards, one after another."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, starmap

import numpy as np
from numpy.typing import NDArray

from hlikmodels._typing import Ints


def spans_of(sizes: Sequence[int]) -> list[slice]:
    """Place stretches of these `sizes` end to end."""
    return list(starmap(slice, pairwise([0, *np.cumsum(sizes, dtype=int).tolist()])))


@dataclass(frozen=True, eq=False)
class Stack:
    """Each hazard has as its `members` those of the data's `size` rows that are at risk of it."""

    size: int
    members: tuple[Ints, ...]
    leaders: Ints | None = None  # if some rows are one subject's, the first of each row's subject

    @classmethod
    def full(cls, size: int, count: int) -> "Stack":
        """Give every row to each of `count` hazards."""
        return cls(size, (np.arange(size),) * count)

    @cached_property
    def spans(self) -> list[slice]:
        return spans_of([*map(len, self.members)])

    @cached_property
    def rows(self) -> Ints:
        """The row of the data behind each of the stack's."""
        return np.concatenate(self.members)

    @property
    def units(self) -> Ints:
        """The row of the data that stands for the independent unit of each."""
        return self.rows if self.leaders is None else self.leaders[self.rows]

    @property
    def owners(self) -> Ints:
        """The hazard of each of the stack's rows."""
        return np.arange(len(self.members)).repeat([*map(len, self.members)])

    def of_data(self, values: NDArray) -> NDArray:
        """Undo ``values[rows]``; 0 for a row that is at risk of nothing."""
        found = np.zeros(self.size, values.dtype)
        found[self.rows] = values
        return found

    def take(self, rows: Ints) -> tuple["Stack", list[Ints]]:
        """Return the stack of some `rows`, which may repeat, and their places in each hazard."""
        members, places = [], []
        for own in self.members:
            position = np.full(self.size, -1)
            position[own] = np.arange(len(own))
            members.append(np.flatnonzero(position[rows] >= 0))
            places.append(position[rows[members[-1]]])
        return Stack(len(rows), tuple(members)), places
