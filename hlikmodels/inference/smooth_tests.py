"""The distribution of a test of smooth terms, which allows for the choice of their smoothing.

A statistic is a likelihood ratio, or Wald's or the score form of it, in which the penalised
coefficients are integrated out and their variance is the best for the data. Under the hypothesis it
is a function of independent normal variables, one for each of the smooth's axes (Crainiceanu and
Ruppert, 2004).
"""

from dataclasses import dataclass, field
from functools import cached_property, lru_cache

import numpy as np
from scipy.special import ndtri

from hlikmodels._typing import Floats
from hlikmodels.engine.fit import Fit
from hlikmodels.engine.linalg import split_space
from hlikmodels.engine.smoothing.record import FittedSmooth
from hlikmodels.inference.hypotheses import tail

_POINTS = 4096  # directions, which fix a p-value of 0.05 to about 0.002
_MOST_AXES = 12  # of a smooth whose variance is estimated; under the hypothesis no others matter
_NONE = 1e-3  # a statistic that only the floor of a variance keeps from 0
_SWEEPS = 2
_RANKS = np.unique(np.geomspace(1, _POINTS, 200).round().astype(int)) - 1


@dataclass(frozen=True, eq=False)
class SmoothHypothesis:
    """One that sets some smooth `terms` to 0 or to straight lines, and has other, `plain` rows."""

    terms: list[FittedSmooth]
    plain: Floats
    _pvalues: dict[tuple[float, float], float] = field(default_factory=dict)

    @classmethod
    def of(cls, fit: Fit, L: Floats) -> "SmoothHypothesis | None":
        """Sort the rows of L; None unless they hold all the penalised part of some curve."""
        curves = (
            x for x in fit.smoothing.curves if len(x.penalised) and x.columns[-1] < L.shape[1]
        )
        if not (touched := [x for x in curves if L[:, x.penalised].any()]):
            return None
        spanned = np.sum(split_space(L)[0] ** 2, axis=1) > 1 - 1e-6
        if not (terms := [x for x in touched if spanned[x.penalised].all()]):
            return None
        rest = L.copy()
        rest[:, np.concatenate([x.penalised for x in terms])] = 0
        rest[np.abs(rest) < 1e-7 * np.abs(L).max(axis=1, keepdims=True)] = 0
        rest = rest[rest.any(axis=1)]
        count = len(L) - sum(len(x.penalised) for x in terms)
        return cls(terms, rest if len(rest) == count else split_space(rest)[0].T[:count])

    @property
    def edf(self) -> float:
        return len(self.plain) + sum(float(x.shares.sum()) for x in self.terms)

    def leading(self, robust: bool) -> Floats:
        """Return rows whose allowance for a small sample serves for the whole hypothesis.

        A line stands in for its curve, since a penalised coefficient's variance is partly the
        prior's, and so seems well known. A sandwich is noisier with each degree of freedom.
        """
        columns = []
        for term in self.terms:
            line = term.unpenalised if len(term.unpenalised) else term.penalised[:1]
            rough = term.penalised[: robust * round(term.shares.sum())]
            columns += [j for j in np.union1d(line, rough) if not self.plain[:, j].any()]
        return np.vstack([self.plain, np.eye(self.plain.shape[1])[columns]])

    def statistic(self, penalised: float) -> float:
        """Integrate out of a statistic of the `penalised` likelihood."""
        found = penalised + sum(x.log_shrinkage for x in self.terms if x.is_estimated)
        return 0.0 if found < _NONE and not len(self.plain) else float(np.maximum(found, 0))

    @cached_property
    def _paths(self) -> tuple[int, Floats, list[tuple[Floats, Floats]]]:
        """The dimension; each direction's plain part; each term's gains and costs along its τ."""
        grids = [_along_variance(x) for x in self.terms if len(x.shares)]
        ends = np.cumsum([len(self.plain), *(shares.shape[1] for shares, _ in grids)])
        plain, *own = np.split(_squared_directions(int(ends[-1])), ends[:-1])
        pairs = zip(own, grids, strict=True)
        return ends[-1], plain.sum(axis=0), [(shares @ z, costs) for z, (shares, costs) in pairs]

    def pvalue(self, penalised: float, denominator: float = np.inf) -> float:
        """Refer such a statistic, whose dispersion has `denominator` degrees of freedom.

        Along each direction of the normal variables the statistic rises with their length, whose
        tail is known. So only the directions are sampled, and small p-values stay smooth.
        """
        if not (statistic := self.statistic(penalised)) > 0:
            return 1.0 if statistic == 0 and denominator > 0 else np.nan
        size, plain, paths = self._paths
        if not size:
            return np.nan
        if (statistic, denominator) not in self._pvalues:
            lengths = np.sort(_least_lengths(statistic, plain, paths))
            # The tail is dear, and smooth in the quantiles of the lengths.
            tails = np.interp(np.arange(_POINTS), _RANKS, tail(lengths[_RANKS], size, denominator))
            self._pvalues[statistic, denominator] = float(tails.mean())
        return self._pvalues[statistic, denominator]


def _least_lengths(statistic: float, plain: Floats, paths: list[tuple[Floats, Floats]]) -> Floats:
    """Return the squared length at which each direction reaches the `statistic`.

    Each term in turn takes the variance that makes it least, given those of the others.
    """
    own = [(gains[len(gains) // 3], costs[len(gains) // 3]) for gains, costs in paths]
    gained, spent = plain + sum(x for x, _ in own) + 1e-300, statistic + sum(x for _, x in own)
    for k in list(range(len(paths))) * (1 if len(paths) < 2 else _SWEEPS):
        (gains, costs), gained, spent = paths[k], gained - own[k][0], spent - own[k][1]
        ratios = (spent + costs[:, None]) / (np.maximum(gained, 1e-300) + gains)
        if len(paths) == 1:
            return ratios.min(axis=0)
        best = ratios.argmin(axis=0)
        own[k] = gains[best, np.arange(_POINTS)], costs[best]
        gained, spent = gained + own[k][0], spent + own[k][1]
    return spent / gained


def smoothing_term(fit: Fit) -> float:
    """Return what turns the maximum of a fit's likelihood into one that is free of its smooths.

    Their penalised coefficients are then integrated out, so fits that share the terms compare.
    """
    found = sum(term.log_shrinkage for term in fit.smoothing.terms) / 2
    if found and np.isfinite(fit.residual_df):  # whose maximum is that of the deviance alone
        fixed = fit.fixed
        assert fixed.regression.prior
        found += fixed.regression.prior.log_density(fixed.x) / fixed.dispersion_ratio
    return found


def _along_variance(term: FittedSmooth) -> tuple[Floats, Floats]:
    """Return the share of each axis, and their cost, at each variance that the fit could choose."""
    shares = np.sort(term.shares)[::-1]
    if not term.is_estimated:
        return shares[None], np.zeros(1)
    ratios = shares[:_MOST_AXES] / np.maximum(1 - shares[:_MOST_AXES], 1e-15)
    top = min(np.log(30 * ratios[0] / ratios[-1]), 16)
    signals = np.append(0, np.exp(np.arange(-2.5, top, 0.5)))[:, None] * ratios / ratios[0]
    return signals / (1 + signals), np.log1p(signals).sum(axis=1)


@lru_cache(32)
def _squared_directions(size: int) -> Floats:
    """Spread unit vectors over a sphere, by Latin squares of fixed draws, and square them."""
    strata = np.tile((np.arange(_POINTS) + 0.5) / _POINTS, (size, 1))
    squares = ndtri(np.random.default_rng(0).permuted(strata, axis=1) / 2) ** 2
    return squares / squares.sum(axis=0)
