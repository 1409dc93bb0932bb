"""How a random term's effects are labelled, and found again for rows at any level or time."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy.sparse import block_diag, csr_array, diags_array, eye_array

from hlikmodels._arrays import sparse_rows
from hlikmodels._typing import Floats, Ints
from hlikmodels.formula import Grouping, RandomTerm
from hlikmodels.formula.rows import Pattern
from hlikmodels.formula.values import first_few, match
from hlikmodels.inference.quantities.predictor import NewEffects
from hlikmodels.latent.base import Law
from hlikmodels.latent.unit_root import EDGE
from hlikmodels.results.effects.time_axis import TimeAxis

MOST_STEPS_AHEAD = 100_000


@dataclass(frozen=True)
class Layout:
    """An effect for each of `columns` at each of the `levels` of `group`."""

    group: str
    levels: pd.Index
    columns: tuple[str, ...]
    note: str = field(default="", kw_only=True)  # for the summary

    def label(self, kind: str, columns: tuple[int, ...]) -> str:
        """Name a variance component as a formula would: ``var(1|id)``, ``cov(1, x|id)``."""
        names = ("1" if self.columns[j] == "Intercept" else self.columns[j] for j in columns)
        return f"{kind}({', '.join(names)}|{self.group})"

    def owner(self, kind: str) -> "Layout":
        """Return the layout of the effects that a `kind` of component describes."""
        return self

    @property
    def is_series(self) -> bool:
        """Whether the levels are the times of a single series."""
        return False

    @property
    def factors(self) -> int:
        """How many factors the effects are sums of; 0 if they are not."""
        return 0

    @property
    def title(self) -> str:
        """What messages call the term."""
        return self.group

    def listed(self, places: Ints) -> Ints:
        """Put the `places` of the term's effects in the order of `table`."""
        return places

    def table(self) -> pd.DataFrame:
        """Label the effects."""
        levels, width = self.levels.to_flat_index(), len(self.columns)
        terms = np.repeat(self.columns, len(levels))
        levels = levels.take(np.tile(np.arange(len(levels)), width))
        return pd.DataFrame({"group": self.group, "term": terms, "level": levels})

    def _codes(self, term: RandomTerm) -> Ints:
        """Return each row's level, or -1 if it has none."""
        return term.group.codes

    def reach(self, term: RandomTerm, shape: tuple[int, ...], theta: Floats) -> csr_array:
        """Return Z, where the rows are predicted by ``Z @ effects.ravel()`` for that `shape`."""
        codes, (width, levels) = self._codes(term), shape
        places = np.maximum(codes, 0)[:, None] + levels * np.arange(width)
        return sparse_rows(places, term.values * (codes >= 0)[:, None], levels * width)

    def new_effects(self, term: RandomTerm, law: Law, theta: Floats) -> NewEffects | None:
        """Return the effects of the levels that the fit has not seen, if there are any."""
        if not (unseen := self._codes(term) < 0).any():
            return None
        levels = np.zeros(len(unseen), np.intp)
        levels[unseen] = own_labels(term.group)[unseen].factorize()[0]
        root = self.roots(term, law, theta) * unseen[:, None]
        size = law.width * (levels.max() + 1)
        Z = sparse_rows(law.width * levels[:, None] + np.arange(law.width), root, size)
        return NewEffects(Z, np.full(size, self._unseen_variance(law, theta)))

    def roots(self, term: RandomTerm, law: Law, theta: Floats) -> Floats:
        """Return what multiplies the standardised effects of a new level, in each row."""
        return term.values @ law.basis @ law.loading(theta)

    def _unseen_variance(self, law: Law, theta: Floats) -> float:
        if law.has_units:
            return 1.0 if law.is_normal else float(theta[0])
        # The inverse curvature at 0 stands in for the variance.
        return 1 / law.density(theta, np.zeros((1, law.levels))).precision[0]


@dataclass(frozen=True)
class ModelledLayout(Layout):
    """The effects of a `term` whose log variance has these `coefficients`, and `inner` effects."""

    term: str
    coefficients: tuple[str, ...]
    inner: Layout | None

    def label(self, kind: str, columns: tuple[int, ...]) -> str:
        own = super().label("var", (0,))
        if self.inner is not None and kind == "var":
            return f"{self.inner.label(kind, (0,))} of log({own})"
        return f"log({own}, {self.coefficients[columns[0]]})" if kind == "log" else own

    def owner(self, kind: str) -> Layout:
        return self.inner if self.inner is not None and kind == "var" else self

    def roots(self, term: RandomTerm, law: Law, theta: Floats) -> Floats:
        rows = term.variance
        assert rows is not None
        groups = rows.random[0].group.codes if rows.random else np.empty(0, np.intp)
        variances = law.variances_at(
            theta, rows.X, 0 if rows.offset is None else rows.offset, groups
        )
        return term.values * np.sqrt(variances)[:, None]

    def _unseen_variance(self, law: Law, theta: Floats) -> float:
        return 1.0


def own_labels(grouping: Grouping) -> pd.Index:
    """Return each row's level, whether or not the fit has seen it."""
    return grouping.levels.take(grouping.codes) if grouping.labels is None else grouping.labels


@dataclass(frozen=True)
class PatternLayout(Layout):
    """Effects whose covariance has a `pattern`; what they share is named after the `term`."""

    term: str
    pattern: Pattern

    def label(self, kind: str, columns: tuple[int, ...]) -> str:
        if kind == "var" and not self.pattern.common:
            return super().label(kind, columns)
        if kind == "var" or self.pattern.name == "cs":
            return f"{kind}({self.term})"
        return f"{'partial ' * (columns[1] > 1)}rho({self.term}, lag {columns[1]})"


@dataclass(frozen=True)
class FactorLayout(Layout):
    """Effects of a `term` that are sums of `count` factors, times their loadings."""

    term: str
    count: int

    @property
    def factors(self) -> int:
        return self.count

    @property
    def title(self) -> str:
        return self.term

    def label(self, kind: str, columns: tuple[int, ...]) -> str:
        if kind != "loading":
            return super().label(kind, columns)
        return super().label(f"loading{columns[0] + 1}", columns[1:])


@dataclass(frozen=True)
class StructuredLayout(Layout):
    """One effect for each of `levels`; its one column has the term's name."""

    def label(self, kind: str, columns: tuple[int, ...]) -> str:
        return f"{kind}({self.columns[0]})"


@dataclass(frozen=True)
class MatrixLayout(StructuredLayout):
    """The levels of a matrix of neighbours or kinship, with data or not."""

    def _codes(self, term: RandomTerm) -> Ints:
        codes, labels = pd.factorize(own_labels(term.group))
        return match(labels, self.levels)[codes]

    def _unseen_variance(self, law: Law, theta: Floats) -> float:
        return law.typical


@dataclass(frozen=True)
class TimeLayout(StructuredLayout):
    """Effects at times along an `axis`."""

    axis: TimeAxis

    @property
    def is_series(self) -> bool:
        return self.levels.nlevels == 1


@dataclass(frozen=True)
class SeriesLayout(TimeLayout):
    """Every time of a grid; sums of consecutive effects, with these `weights`, are N(0, λ)."""

    weights: Floats

    def reach(self, term: RandomTerm, shape: tuple[int, ...], theta: Floats) -> csr_array:
        times, last, order = self._positions(term), len(self.levels) - 1, len(self.weights) - 1
        Z = sparse_rows(np.clip(times, 0, last)[:, None], term.values, last + 1)
        beyond = np.maximum(times - last, -times)
        if not (outside := np.flatnonzero(beyond > 0)).size:
            return Z
        inwards = np.arange(order)[::-1]
        places = np.where(times[outside, None] > 0, last - inwards, inwards)
        values = self._ahead(beyond.max())[beyond[outside]].ravel()
        far = csr_array((values, (outside.repeat(order), places.ravel())), shape=Z.shape)
        return csr_array(Z.multiply((beyond <= 0)[:, None]) + far)

    def new_effects(self, term: RandomTerm, law: Law, theta: Floats) -> NewEffects | None:
        times = self._positions(term)
        beyond = np.maximum(times - len(self.levels) + 1, -times).clip(0)
        if not (steps := beyond.max()):
            return None
        # The steps past the end, then those before the start.
        places = (beyond - 1).clip(0) + steps * (times < 0)
        Z = sparse_rows(places[:, None], 1.0 * (beyond > 0), 2 * steps)
        variances = theta[0] * np.cumsum(self._ahead(steps)[:-1, -1] ** 2)
        bands = self.weights[::-1][:steps] / self.weights[-1]
        R = diags_array(bands, offsets=-np.arange(len(bands)), shape=(steps, steps))
        recursion = csr_array(block_diag([R, R])), np.full(2 * steps, theta[0])
        return NewEffects(Z, np.tile(variances, 2), recursion)

    def _ahead(self, steps: int) -> Floats:
        """Return the weights of the last effects in those 0 to `steps` ahead.

        The distribution reads the same backwards, so one recursion leads on from either end.
        """
        recursion, order = -self.weights[:-1] / self.weights[-1], len(self.weights) - 1
        ahead = np.eye(order + steps, order)
        for k in range(order, len(ahead)):
            ahead[k] = recursion @ ahead[k - order : k]
        return ahead[order - 1 :]

    def _positions(self, term: RandomTerm) -> Ints:
        labels = own_labels(term.group)
        times = self.axis.positions(labels)
        wrong = (times % 1 != 0) | (np.maximum(times - len(self.levels), -times) > MOST_STEPS_AHEAD)
        if wrong.any():
            raise ValueError(
                f"{term.name} moves in steps of {self.axis} from {self.levels[0]}, and reaches "
                f"{MOST_STEPS_AHEAD:,} steps beyond the data. {self.group} = "
                f"{first_few(labels[wrong], 3)} is not among those times."
            )
        return times.astype(np.intp)


@dataclass(frozen=True)
class AutoregressionLayout(TimeLayout):
    """The observed `times` of each `series`, in order, and their `places` among the effects."""

    series: Ints
    times: Floats
    places: Ints

    def listed(self, places: Ints) -> Ints:
        return places[self.places]

    def reach(self, term: RandomTerm, shape: tuple[int, ...], theta: Floats) -> csr_array:
        _, before, gaps = self._neighbours(term)
        if theta[1] < 0 and (gaps[np.isfinite(gaps)] % 1).any():
            raise ValueError(
                f"{term.name} has a negative ρ, so its times are whole steps of {self.axis}."
            )
        # An effect depends on the others through its neighbour on either side.
        places = self.places[np.clip(before[:, None] + [0, 1], 0, len(self.places) - 1)]
        weights = _between(gaps, theta[1], abs(theta[1]) >= 1 - EDGE)[0]
        return sparse_rows(places, weights, shape[0] * shape[1])

    def new_effects(self, term: RandomTerm, law: Law, theta: Floats) -> NewEffects | None:
        times, before, gaps = self._neighbours(term)
        if not (unseen := np.flatnonzero(gaps.all(axis=1))).size:
            return None
        series = own_labels(term.group)[unseen].factorize()[0]
        keys, first, places = np.unique(series + 1j * times[unseen], True, True)
        rows, size, walks = unseen[first], len(keys), bool(law.unit_root)
        Z = csr_array((np.ones(len(unseen)), (unseen, places)), shape=(len(times), size))
        variances = theta[0] * _between(gaps[rows], theta[1], walks)[1]
        # Between two seen times, each new effect follows from the one before it and the next seen.
        follows = (np.diff(keys.real) == 0) & (np.diff(before[rows]) == 0)
        gaps = gaps[rows]
        gaps[1:, 0] = np.where(follows, np.diff(keys.imag), gaps[1:, 0])
        weights, innovations = _between(gaps, theta[1], walks)
        R = eye_array(size) - diags_array(weights[1:, 0] * follows, offsets=-1, shape=(size, size))
        innovations = theta[0] * np.where(np.isfinite(innovations), innovations, 0)
        return NewEffects(Z, variances, (csr_array(R), innovations))

    def _neighbours(self, term: RandomTerm) -> tuple[Floats, Ints, Floats]:
        """Return each row's time, the last effect up to it, and the gaps to that and the next."""
        assert term.within is not None
        codes, times = term.group.codes, self.axis.positions(own_labels(term.within))
        # Complex numbers sort by their real parts, then by their imaginary ones.
        before = np.searchsorted(self.series + 1j * self.times, codes + 1j * times, "right") - 1
        sides: Ints = np.add.outer(before, [0, 1])  # -1 and the end both find the padding
        same = np.append(self.series, -2)[sides] == codes[:, None]
        gaps = np.abs(np.append(self.times, 0)[sides] - times[:, None])
        return times, before, np.where(same, gaps, np.inf)


def _between(gaps: Floats, rho: float, walks: bool) -> tuple[Floats, Floats]:
    """Return the weights of an effect's two neighbours, and the share of λ that they leave.

    A gap is infinite where there is no neighbour. If the series `walks`, λ is a step's variance.
    """
    linked = np.isfinite(gaps)
    gaps = np.where(linked, gaps, 0)
    if walks:
        precisions = linked / np.maximum(gaps, 1e-100)
        total = np.maximum(precisions.sum(axis=1), 1e-100)
        weights = np.sign(rho) ** gaps * precisions / total[:, None]
        return weights, np.where(linked.any(axis=1), 1 / total, np.inf)
    r = linked * rho**gaps
    left, joint = 1 - r * r, 1 - r.prod(axis=1, keepdims=True) ** 2
    return r * left[:, ::-1] / joint, left.prod(axis=1) / joint[:, 0]
