"""The spline of a Royston-Parmar model: its knots, and how strata and ``tv()`` terms change it."""

from dataclasses import dataclass
from functools import cached_property
from itertools import product
from numbers import Real
from typing import Any, Self

import numpy as np

from hlikmodels._arguments import whole_number
from hlikmodels._arrays import group_sums
from hlikmodels._typing import Floats
from hlikmodels.engine.conditioning import column_coordinates
from hlikmodels.engine.linalg import in_span
from hlikmodels.engine.predictor import Predictor
from hlikmodels.formula import Design, Rows
from hlikmodels.formula.varying import VaryingTerm
from hlikmodels.reporting.formatting import count, listing
from hlikmodels.responses.censored_basis import TimeFunctions
from hlikmodels.responses.censored_rows import CensoredRows
from hlikmodels.results.curve_frames import numbers

USUAL_DF, MOST_DF = 3, 20
MOST_COEFFICIENTS = 1_000
_TIED = 1e-8  # a difference of log times


@dataclass(frozen=True)
class Change:
    """A ``tv()`` term. Its spline has some of the baseline's `knots`, given by their places.

    So the model is the same wherever the term's variable has its zero, or its reference level.
    """

    term: VaryingTerm
    knots: tuple[int, ...]

    @classmethod
    def of(cls, term: VaryingTerm, most: int) -> Self:
        df = term.options.get("df", most)
        if set(term.options) - {"df"}:
            raise term.node.error(f"In a spline model, {term.name} can have only the option df=.")
        if df not in range(1, most + 1) or isinstance(df, bool):
            raise term.node.error(
                f"In {term.name}, df must be a whole number from 1 to the baseline's df, {most}."
            )
        return cls(term, tuple(int(k * most / df + 0.5) for k in range(int(df) + 1)))

    @property
    def predictors(self) -> list[str]:
        return [f"{self.term.name} slope {k}" for k in range(1, len(self.knots))]


@dataclass(frozen=True, eq=False)
class SplineBaseline:
    """The `knots`, of which two are the ends, and the time at which the spline is 0."""

    design: Design
    knots: tuple[float, ...]
    reference_time: float

    @classmethod
    def placed(
        cls,
        design: Design,
        ends: tuple[Floats, Floats],
        df: Any,
        knots: Any,
        boundary_knots: Any,
        reference_time: Any,
    ) -> Self:
        """Fill in what the user left out, from the `ends` of each row's log time."""
        boundary, at = boundary_knots, reference_time
        inner = None if knots is None else _times(knots, "knots")
        df = _checked_df(df, inner)
        outer = None if boundary is None else _times(boundary, "boundary_knots")
        if outer is not None and len(outer) != 2:
            raise ValueError(f"boundary_knots={boundary!r} must be two times.")
        if at is not None and not (isinstance(at, Real) and 0 < float(at) < np.inf):
            raise ValueError(f"reference_time={at!r} must be a positive number.")
        if inner is None or outer is None or at is None:
            events = _EventTimes(design, *ends)
            outer = events.span(df) if outer is None else outer
            inner = events.knots(df, outer) if inner is None else inner
            at = float(events.quantiles(np.array([0.5]))[0]) if at is None else at
        found = np.array([outer[0], *inner, outer[1]])
        if (np.diff(np.log(found)) < _TIED).any():
            raise ValueError(
                f"The knots must differ, and lie between the boundary knots {outer[0]:g} and "
                f"{outer[1]:g}. They are times, not their logarithms."
            )
        return cls(design, tuple(found.tolist()), float(at))

    @property
    def df(self) -> int:
        return len(self.knots) - 1

    @cached_property
    def changes(self) -> list[Change]:
        return [Change.of(term, self.df) for term in self.design.varying]

    @cached_property
    def functions(self) -> TimeFunctions:
        """The function of log time that each predictor multiplies."""
        knots, origin = np.log(self.knots), np.log(self.reference_time)
        heights = [TimeFunctions.of_slopes(knots, origin).heights]
        heights += [np.ones((1, len(knots)))] * (len(self._strata) > 1)
        heights += [TimeFunctions.of_slopes(knots[[*x.knots]], origin)(knots) for x in self.changes]
        return TimeFunctions(knots, np.vstack(heights))

    @cached_property
    def names(self) -> dict[str, list[str]]:
        """Name the predictors, and the coefficients of each."""
        strata, slopes = self._strata, range(1, self.df + 1)
        found = {f"slope {k}": [f"slope({k}{s and ', '}{s})" for s in strata] for k in slopes}
        if len(strata) > 1:
            found["level"] = [f"level({s})" for s in strata[1:]]
        for change in self.changes:
            columns = [self.design.names[j] for j in change.term.columns]
            for k, name in enumerate(change.predictors, 1):
                found[name] = [f"slope({k}, {column})" for column in columns]
        return found

    @property
    def _strata(self) -> list[str]:
        return [""] if self.design.strata is None else list(map(str, self.design.strata.levels))

    def designs(self, rows: Rows, members: Floats | None = None) -> list[Floats]:
        """Return that of each predictor at some `rows`; one row stands for all, if all are alike.

        `members` may give shares of the strata in place of the rows' own.
        """
        if members is None:
            members = np.eye(len(self._strata))[[0] if rows.strata is None else rows.strata.codes]
        found = [members] * self.df + [members[:, 1:]] * (len(self._strata) > 1)
        for change in self.changes:
            found += [rows.X[:, change.term.columns]] * len(change.predictors)
        return found

    def predictors(self) -> dict[str, Predictor]:
        """Return them in units in which each coefficient moves the error by about 1."""
        unit, found, bases = 4 / np.log(self.knots[-1] / self.knots[0]), {}, {}
        for name, X in zip(self.names, self.designs(self.design), strict=True):
            if id(X) not in bases:
                spreads = np.sqrt(np.mean(X * X, axis=0)) if len(X) else np.ones(X.shape[1])
                basis = np.diag((1 if name == "level" else unit) / spreads)
                bases[id(X)] = Predictor(X * basis.diagonal(), basis=basis)
            found[name] = bases[id(X)]
        return found

    def check(self, response: CensoredRows) -> None:
        """Refuse a spline that the events cannot fix: its likelihood would have no maximum."""
        if (size := sum(map(len, self.names.values()))) > MOST_COEFFICIENTS:
            raise ValueError(
                f"The spline has {size:,} coefficients in all, and the limit is "
                f"{MOST_COEFFICIENTS:,}. Use fewer strata, fewer tv() terms or a lower df."
            )
        rows, y = _event_bounds(response)
        values, design = np.vstack([np.ones(len(y)), self.functions(y)]), self.design
        baseline, strata = values[: self.df + 1], design.strata
        for k, level in enumerate(self._strata):
            own = slice(None) if strata is None else strata.codes[rows] == k
            if not _independent(baseline[:, own]):
                where = strata and f" in the stratum {level} of strata({strata.name})"
                raise ValueError(self._too_few(f"{where or ''} for df={self.df}", y[own]))
        first = len(values) - sum(len(change.predictors) for change in self.changes)
        for change in self.changes:
            term, own = change.term, values[[0, *range(first, first + len(change.predictors))]]
            X = design.X[rows][:, term.columns]
            first, X = first + len(change.predictors), (X - X.mean(axis=0)).T
            baseline = np.vstack([baseline, *(x * f for x, f in product(X, own))])
            if not _independent(baseline):
                raise ValueError(
                    f"{term.name} cannot be estimated: some of its levels or values have too few "
                    f"distinct event times for {count(len(own) - 1, 'degree')} of freedom, or it "
                    "is a combination of other terms. Lower its df, merge levels, or drop tv()."
                )
        if strata is not None and len(strata.levels) > 1:
            self._check_levels(strata.codes, strata.name)

    def _check_levels(self, codes: np.ndarray, name: str) -> None:
        """Each stratum has its own level, so the columns must vary within the strata."""
        X, size = self.design.X, len(self._strata)
        plain = [j for term in self.design.terms if not term.smooths for j in term.columns]
        means = group_sums(codes, X := X[:, plain], size) / np.bincount(codes)[:, None]
        ones = np.ones((len(X), 1))
        within, overall = (
            column_coordinates(np.hstack([ones, each])).aliased[1:]
            for each in (X - means[codes], X)
        )
        within |= np.abs(X - means[codes]).max(axis=0) <= 1e-9 * np.ptp(X, axis=0)
        for j in np.flatnonzero(within & ~overall):
            raise ValueError(
                f"{self.design.names[plain[j]]} is constant within strata({name}), alone or with "
                "earlier columns, and each stratum has its own baseline. Drop it."
            )

    def _too_few(self, where: str, y: Floats) -> str:
        times = count(len(np.unique(y)), "distinct event time")
        return (
            f"There are too few distinct event times{where}: {times} cannot fix a spline with "
            f"knots at {self.listed_knots}. Lower df, or move the knots to where events are."
        )

    @property
    def listed_knots(self) -> str:
        return listing([f"{knot:.5g}" for knot in self.knots], len(self.knots))

    def why_not_within(self, wider: "SplineBaseline") -> str:
        """Say why the `wider` spline cannot take every shape that this one can; empty if it can."""

        def within(few: Any, many: Any) -> bool:
            return len(few) == 2 or bool(
                np.isclose(np.array(few)[:, None], many, 1e-9, 0).any(axis=1).all()
            )

        if not within(self.knots, wider.knots):
            return "the smaller has knots that the larger lacks; compare their AIC"
        for change in self.changes:
            own, X = np.take(self.knots, change.knots), self.design.X[:, change.term.columns]
            flexible = [x for x in wider.changes if within(own, np.take(wider.knots, x.knots))]
            columns = [wider.design.X[:, x.term.columns] for x in flexible]
            if not in_span(np.hstack([np.ones((len(X), 1)), *columns]), X, 1e-6):
                return f"the smaller one's {change.term.name} is not a special case of the larger"
        return ""


class _EventTimes:
    """The times of the events, in order; an interval stands at its middle.

    Nothing is known of the curve before a left-censored time, so those count only if they are most
    of the events, and then at their bounds.
    """

    def __init__(self, design: Design, lower: Floats, upper: Floats) -> None:
        failed, left = np.isfinite(upper), np.isinf(lower)
        if not failed.any():
            raise ValueError("There are no events, so the spline has nowhere to put its knots.")
        failed &= ~left | (left.sum() > failed.sum() / 2)
        y, between = upper[failed], (~left & (lower < upper))[failed]
        y[between] = np.logaddexp(lower[failed][between], y[between]) - np.log(2)
        if design.weights is None:
            self._y, self._ranks = np.sort(y), np.arange(1, len(y) + 1)
        else:  # whole weights repeat their rows, and the scale of others means nothing
            order, weights = y.argsort(), design.weights[failed]
            unit = weights.mean() if design.has_fractional_weights else 1
            self._y, self._ranks = y[order], weights[order].cumsum() / unit
        self._distinct = self._y[np.append(True, np.diff(self._y) > _TIED)]

    def quantiles(self, shares: Floats) -> Floats:
        """Interpolate in the logarithm, as R does by default."""
        whole, part = np.divmod(shares * (self._ranks[-1] - 1) + 1e-9, 1)
        places = (self._ranks.searchsorted(whole + k - 1e-9) for k in (1, 2))
        low, high = (self._y.take(each, mode="clip") for each in places)
        return _tidy(low + (part - 1e-9) * (high - low))

    def span(self, df: int) -> Floats:
        if len(self._distinct) < 2:
            raise ValueError(self._too_few(df, 1))
        return _tidy(self._y[[0, -1]])

    def knots(self, df: int, outer: Floats) -> Floats:
        """Return the quantiles; if ties make two knots meet, those of the distinct times."""
        shares, (first, last) = np.arange(1, df) / df, np.log(outer)
        found = self.quantiles(shares)
        if (np.diff([first, *np.log(found), last]) > _TIED).all():
            return found
        inside = self._distinct[(self._distinct > first - _TIED) & (self._distinct < last + _TIED)]
        if len(inside) <= df:
            raise ValueError(self._too_few(df, len(inside)))
        return _tidy(np.quantile(inside, shares))

    def _too_few(self, df: int, found: int) -> str:
        advice = f"Use df={found - 1} or less." if found > 1 else "Use dist='exponential'."
        return (
            f"There are too few distinct event times for a spline with df={df}: it needs {df + 1}, "
            f"and the data have {found}. {advice}"
        )


def _tidy(logs: Floats) -> Floats:
    """Return the times, without the rounding error of their logarithms."""
    return np.array([float(f"{time:.14g}") for time in np.exp(logs)])


def _times(given: Any, name: str) -> Floats:
    found = np.sort(numbers(given, name)) if np.size(given) else np.empty(0)
    if (found <= 0).any():
        raise ValueError(f"{name} must be above 0. They are times, not their logarithms.")
    return found


def _checked_df(df: Any, inner: Floats | None) -> int:
    implied = USUAL_DF if inner is None else len(inner) + 1
    df = whole_number("df", implied if df is None else df, 1, MOST_DF)
    if inner is not None and df != implied:
        raise ValueError(
            f"{count(len(inner), 'inner knot')} make df={implied}, not df={df}. Give knots= or df=."
        )
    return df


def _event_bounds(response: CensoredRows) -> tuple[np.ndarray, Floats]:
    """List the rows that failed, once for each finite end of their log times, and those ends."""
    failed = np.isfinite(response.upper)
    later = np.flatnonzero(failed)
    earlier = np.flatnonzero(failed & np.isfinite(response.lower) & ~response.exact)
    return np.append(later, earlier), np.append(response.upper[later], response.lower[earlier])


def _independent(rows: Floats) -> bool:
    gram = rows @ rows.T
    sizes = np.sqrt(gram.diagonal())
    return bool(sizes.all() and np.linalg.eigvalsh(gram / sizes / sizes[:, None])[0] > 1e-12)
