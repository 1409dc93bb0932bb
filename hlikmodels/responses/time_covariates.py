"""Covariates that are functions of time, and their separation into rows and times."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from hlikmodels._typing import Bools, Floats, Ints
from hlikmodels.responses.low_rank import cross_factors, scattered

MOST_FEATURES = 24
_SAMPLE = 64
_CHECKED_PAIRS = 2_000_000  # of distinct values and times, but see the next
_LEAST_CHECKS = 32
_DEPENDENT = 1e-13  # the part of a feature that the others leave, if it is only rounding


@dataclass(frozen=True)
class TimeFunction:
    """The function of time that some of the covariates share.

    Attributes
    ----------
    function : callable
        Takes the times, after the rows' x if it has `values`, and returns a column for each of its
        outputs. If it `needs_risk_sets` it then takes a label of the risk set and the weights.
    columns, outputs : ndarray
        The covariates that it serves, and the output that each one takes.
    values, codes : ndarray, optional
        The distinct values of x, and which one each row has.
    """

    name: str
    function: Callable[..., Floats]
    columns: Ints
    outputs: Ints
    values: NDArray[Any] | None = None
    codes: Ints | None = None
    needs_risk_sets: bool = False

    def table(self, codes: Ints, times: Floats) -> Floats:
        """Return the outputs for these values of x, shaped (outputs, times, values)."""
        assert self.values is not None
        x = np.tile(self.values[codes], (len(times),) + (1,) * (self.values.ndim - 1))
        return self.function(x, times.repeat(len(codes))).T.reshape(-1, len(times), len(codes))

    def at(self, rows: Ints, times: Floats) -> Floats:
        """Do so for some rows; the last axis has length 1 if they do not differ."""
        if self.codes is None or self.values is None:
            return self.function(times).T[:, :, None]
        if 2 * len(self.values) < len(rows):
            return self.table(np.arange(len(self.values)), times).take(self.codes[rows], axis=2)
        return self.table(self.codes[rows], times)

    def within(self, rows: Ints, times: Floats, inside: Bools, weights: Floats) -> Floats:
        """Do so where each time has a whole risk set, whose rows are `inside`."""
        if not self.needs_risk_sets:
            return self.at(rows, times)
        assert self.values is not None and self.codes is not None
        sets, members = np.nonzero(inside)
        x = self.values[self.codes[rows[members]]]
        found = self.function(x, times[sets], sets, weights[sets, members])
        table = np.zeros((found.shape[1], *inside.shape))
        table[:, sets, members] = found.T
        return table

    def products(self, times: Floats) -> list[tuple[Floats, Floats]] | None:
        """Write each output as ``by_row @ by_time``, if it is a short sum of such products."""
        if self.codes is None or self.values is None:
            return [(np.ones((1, 1)), each[None]) for each in self.function(times).T]
        if self.needs_risk_sets:
            return None
        shape, found = (len(self.values), len(times)), []
        sample = tuple(np.union1d(scattered(size, _SAMPLE), [0, size - 1]) for size in shape)
        checks = max(_LEAST_CHECKS, _CHECKED_PAIRS // max(shape))
        checks = checks if checks >= min(shape) else max(_LEAST_CHECKS, checks // 4)
        for k in range(self.outputs.max() + 1):

            def entries(codes: Ints, places: Ints, k: int = k) -> Floats:
                return self.table(codes, times[places])[k].T

            factors = cross_factors(entries, shape, (sample[0], sample[1]), MOST_FEATURES, checks)
            if factors is None:
                return None
            found.append((factors[0][self.codes], factors[1]))
        return found


@dataclass(frozen=True)
class TimeCovariates:
    """Covariate a of row i at time t is ``multipliers[i, a]`` times an output of a function.

    Its coefficient is at ``places[a]`` among the model's.
    """

    multipliers: Floats
    functions: tuple[TimeFunction, ...]
    places: Ints

    @property
    def size(self) -> int:
        return self.multipliers.shape[1]

    def take(self, rows: Ints) -> Self:
        functions = (
            x if x.codes is None else replace(x, codes=x.codes[rows]) for x in self.functions
        )
        return replace(self, multipliers=self.multipliers[rows], functions=tuple(functions))

    def table(
        self, rows: Ints, times: Floats, inside: Bools | None = None, weights: Any = None
    ) -> Floats:
        """Return the covariates, shaped (covariates, times, rows); 0 where they are not `inside`.

        With `weights`, each time's rows inside are a whole risk set.
        """
        z, multipliers = np.empty((self.size, len(times), len(rows))), self.multipliers[rows].T
        for each in self.functions:
            if each.needs_risk_sets and weights is None:
                raise ValueError(
                    f"{each.name} depends on who else is at risk, so it has no value for a row "
                    "outside the fit's risk sets, and the model gives no curves or draws."
                )
            found = (
                each.at(rows, times)
                if inside is None
                else each.within(rows, times, inside, weights)
            )
            if not np.isfinite(found).all():
                found = _only_inside(each, found, rows, times, inside)
            for a, k in zip(each.columns, each.outputs, strict=True):
                np.multiply(found[k], multipliers[a], out=z[a])
        return z

    def separated(self, times: Floats) -> "Separated | None":
        """Separate the rows from these distinct `times`, if a few features of the rows allow it."""
        features, pieces = _Features(len(self.multipliers)), []
        for each in self.functions:
            if (products := each.products(times)) is None:
                return None
            for a, k in zip(each.columns, each.outputs, strict=True):
                for by_row, by_time in zip(products[k][0].T, products[k][1], strict=True):
                    pieces.append((a, by_time, *features.add(self.multipliers[:, a] * by_row)))
                    if len(features.found) > MOST_FEATURES:
                        return None
        if not len(features.found):
            return None
        columns, by_time, means, shares = zip(*pieces, strict=True)
        loadings = np.array([np.pad(x, (0, len(features.found) - len(x))) for x in shares]).T
        parts = np.array(by_time).T, np.eye(self.size)[list(columns)], np.array(means)
        return Separated(np.ascontiguousarray(features.found.T), loadings, *parts)


def _only_inside(
    function: TimeFunction, found: Floats, rows: Ints, times: Floats, inside: Bools | None
) -> Floats:
    """Put 0 for what is not finite, which it need not be while a row is not at risk."""
    finite = np.isfinite(found)
    if (wrong := ~finite.all(axis=0) & (True if inside is None else inside)).any():
        time, row = np.argwhere(wrong)[0]
        where = f"t = {times[time]:g}"
        if function.values is not None and function.codes is not None:
            where = f"x = {function.values[function.codes[rows[row]]]} and {where}"
        raise ValueError(
            f"{function.name} is not finite at {where}. Change the function, as from log(t) to "
            "log(t + 1)."
        )
    return np.where(finite, found, 0)


class _Features:
    """Centred columns with orthogonal rows `found`, whose mean squares are 1."""

    def __init__(self, n: int) -> None:
        self.found = np.empty((0, n))

    def add(self, column: Floats) -> tuple[float, Floats]:
        """Return the mean of a `column`, and its share of each feature, which may be a new one."""
        mean, shares = float(column.mean()), np.zeros(len(self.found))
        rest = column - mean
        for _ in range(2):
            more = self.found @ rest / len(rest)
            shares, rest = shares + more, rest - more @ self.found
        if np.abs(rest).max() <= _DEPENDENT * np.abs(column).max():
            return mean, shares
        size = np.sqrt(np.mean(rest**2))
        self.found = np.vstack([self.found, rest / size])
        return mean, np.append(shares, size)


@dataclass(frozen=True)
class Separated:
    """Covariates that are sums of *pieces*, each a function of the row times one of time.

    Those of row i at time j are ``((features[i] @ loadings + means) * by_time[j]) @ owners``. The
    `means` are common to all rows, so the partial likelihood leaves them out.
    """

    features: Floats
    loadings: Floats
    by_time: Floats
    owners: Floats
    means: Floats

    def slopes(self, coefficients: Floats) -> Floats:
        """Return the effect of each feature at each time."""
        return self.by_time @ (self.loadings * (self.owners @ coefficients)).T

    def each_feature(self, times: Ints) -> Iterator[Floats]:
        """Yield what one unit of each feature adds to the covariates at some `times`."""
        by_time = self.by_time[times]
        return (by_time @ (shares[:, None] * self.owners) for shares in self.loadings)

    def paired(self, times: Ints) -> Floats:
        """Return the centred covariates of each row at its own one of the `times`."""
        return (self.features @ self.loadings * self.by_time[times]) @ self.owners

    @cached_property
    def landmarks(self) -> Ints:
        """Rows that outline the cloud of features: each is the furthest from those before it."""
        points = np.ascontiguousarray(self.features.T)
        gaps, chosen = np.einsum("ij,ij->j", points, points) + 1, list[int]()
        while len(chosen) < _SAMPLE * min(len(points), 3) and gaps.max() > _DEPENDENT**2:
            chosen.append(int(gaps.argmax()))
            steps = points - points[:, chosen[-1], None]
            own = np.einsum("ij,ij->j", steps, steps)
            gaps = own if len(chosen) == 1 else np.minimum(gaps, own)
        return np.sort(chosen)
