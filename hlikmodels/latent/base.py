"""What the engine asks of a latent distribution.

A `Law` has `width` effects at each of its `levels`. They are v = Λu, held with shape (width,
levels). The engine works with u, so that a singular covariance matrix is no special case. The Λ of
a *reduced* law has more rows than columns: its `width` is that of u, and v has one for each row.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

import numpy as np
from scipy.sparse import csr_array

from hlikmodels._arrays import blocks, row_dots
from hlikmodels._typing import Bools, Floats, Ints

# A variance of 0 is held as this multiple of the sampling variance of a level's effect, because
# the slope in the variance, which must still be computed there, is a limit.
FLOOR = 1e-9

Sampler = Callable[[np.random.Generator], Floats]
# Takes shifts of each level's log variance, shape (levels, nodes), to its log-likelihood at each.
Weigh = Callable[[Floats], Floats]


@dataclass(frozen=True)
class Density:
    """A law's log-density in u, and its derivatives."""

    logpdf: Floats  # terms that sum to it: one for each level, if the levels are independent
    gradient: Floats  # shape (width, levels)
    precision: Floats  # the negative Hessian, on the `pattern`
    precision_slopes: Floats | None = None  # of a diagonal precision in u; None if it is constant


@dataclass(frozen=True)
class Range:
    """Where a law's parameters θ start and must stay.

    ``θ[matrix]``, if given, is a covariance matrix that must stay above ``diag(floor)``.
    `damping` is added to the information, for parameters that may cease to matter.
    """

    start: Floats
    lower: Floats
    upper: Floats
    matrix: Ints | None = None
    floor: Floats | None = None
    damping: Floats | float = 0.0
    held: Bools | None = None  # the parameters that the user has fixed

    def holding(self, values: Floats) -> "Range":
        """Fix the parameters whose `values` are not NaN."""
        held, ends = ~np.isnan(values), (self.start, self.lower, self.upper)
        start, lower, upper = (np.where(held, values, each) for each in ends)
        return replace(self, start=start, lower=lower, upper=upper, held=held)


@dataclass(frozen=True)
class Mixing:
    """Given one of some `shifts` of their log variance, effects are normal.

    The arrays have a column for each node, and one row, or else one for each of the `groups` of
    levels that share a shift. `slopes` are those of the shifts in the last parameter.
    """

    shifts: Floats
    log_weights: Floats
    groups: Ints | None = None
    slopes: Floats | None = None


@dataclass(frozen=True)
class Components:
    """A law's parameters as they are reported, and their derivatives in θ.

    `labels` pairs a kind, such as "var" or "cov", with the columns concerned; "log" is a
    coefficient of a log variance. Where `boundary` is true the estimate has no standard error: it
    is on the edge of its range, or else `held`.
    """

    labels: tuple[tuple[str, tuple[int, ...]], ...]
    estimates: Floats
    jacobian: Floats
    boundary: Bools
    held: Bools | bool = False

    @property
    def on_edge(self) -> Bools:
        return self.boundary & np.logical_not(self.held)


class Law(ABC):
    """The distribution of one term's random effects, with `size` parameters θ."""

    name: str
    levels: int
    width = 1
    size = 1
    variance_count = 1  # the entries that θ starts with
    coefficient_count = 0  # or else it starts with so many coefficients of a log variance
    independent_levels = True
    is_normal = True
    has_units = True  # its variance is in the units of η, squared
    is_mixture = False  # of normal laws with different variances, as `mixing` says
    has_density = True  # in closed form
    is_unstructured = False  # θ is a free covariance matrix, laid out as `pairs` says
    is_reduced = False  # u holds a few factors, and θ their loadings on the columns
    is_conjugate = False  # the effects integrate out of Poisson-like rows, by `exact_adjustment`
    # A series, a map or a kinship, whose variance no moment estimate comes near. A short series is
    # one even where its levels are independent.
    is_structured = False
    is_intrinsic = False  # the precision is R, whose weight is the last entry on the `pattern`
    has_correlation = False  # θ is a variance, and a correlation ρ that can move
    is_multimodal = False  # the likelihood can have several peaks in ρ
    unit_root = 0.0  # the ρ, −1 or 1, of the autoregression whose limit this is
    typical = 1.0  # roughly the variance of an entry of u
    nullity = 0  # the directions in which the effects have no variance of their own
    flat = 0  # those of them that have a flat prior; the others are held at zero

    @cached_property
    def null(self) -> Floats:
        """Orthonormal columns that span the null space of the precision."""
        return np.empty((self.width * self.levels, 0))

    @cached_property
    def constraints(self) -> Floats:
        """Orthonormal columns that span the directions held at zero."""
        return np.empty((self.width * self.levels, 0))

    @cached_property
    def D(self) -> csr_array:
        """The differences of u that an improper law penalises; a proper law has none."""
        return csr_array((0, self.width * self.levels))

    @cached_property
    def R(self) -> csr_array:
        """D'D, the part of the precision that is not written out on the `pattern`."""
        return csr_array(self.D.T @ self.D)

    @property
    def least_size(self) -> float:
        """The term's effective number of parameters at its floor: few, but above rounding error."""
        return FLOOR * self.levels

    @cached_property
    def pattern(self) -> tuple[Ints, Ints]:
        """The rows and columns, in ``u.ravel()``, where the precision may be non-zero.

        For independent levels, values on the pattern reshape to (width, width, levels).
        """
        position = np.arange(self.width * self.levels).reshape(self.width, 1, self.levels)
        rows, columns = np.broadcast_arrays(position, position.swapaxes(0, 1))
        return rows.ravel(), columns.ravel()

    @cached_property
    def pairs(self) -> list[tuple[int, int]]:
        """The columns of each variance within a level, and then of each covariance."""
        return [*((j, j) for j in range(self.width)), *combinations(range(self.width), 2)]

    @cached_property
    def positions(self) -> Ints:
        """Where each entry of a level's covariance matrix lies among the `pairs`."""
        positions = np.empty((self.width, self.width), np.intp)
        for position, (a, b) in enumerate(self.pairs):
            positions[a, b] = positions[b, a] = position
        return positions

    def covariance(self, theta: Floats) -> Floats:
        """Return ΛΛ', which for independent normal levels is the covariance within one."""
        return self.loading(theta) @ self.loading(theta).T

    def extent(self, theta: Floats) -> Floats:
        """Return roughly the variance of each column's effects, to tell whether it runs away."""
        return np.sum(self.loading(theta) ** 2, axis=1)

    def dispersions(self, theta: Floats) -> Floats:
        """Return the λ of scalar effects: one, or one for each level."""
        return theta[:1]

    def dispersion_slopes(self, theta: Floats) -> Floats:
        """Differentiate `dispersions`, with a row for each parameter."""
        return np.eye(self.size, 1)

    def effect_variances(self, theta: Floats) -> Floats | None:
        """Return the variance of v, one or one for each level; None if `loading` gives it."""
        return None

    def variances_at(
        self, theta: Floats, X: Floats, offset: Floats | float, groups: Ints
    ) -> Floats:
        """Return that of new levels, given their rows in the formula for it; −1 is a new group."""
        raise NotImplementedError

    @property
    def shift_moments(self) -> tuple[Floats, Floats]:
        """The posterior means and errors of a mixture's shifts, once it is matched to data."""
        raise NotImplementedError

    def mixing(self, theta: Floats, weigh: Weigh) -> Mixing:
        """Return the nodes of a mixture, which may follow the likelihoods that `weigh` gives."""
        raise NotImplementedError

    def pinned(self, strength: float) -> tuple[Floats, float] | None:
        """Make an intrinsic precision proper by holding some effects at 0 with this `strength`.

        Also returns what that adds to its log-determinant.
        """
        return None

    def matrix(self, precision: Floats) -> Floats:
        """Lay out a precision as a dense matrix."""
        matrix = np.zeros((self.width * self.levels,) * 2)
        matrix[self.pattern] = precision
        return matrix

    def read(self, covariance: Floats) -> Floats:
        """Read a dense covariance on the pattern."""
        return covariance[self.pattern]

    def moments(self, G: Floats) -> Floats:
        """Read ``G @ G.T`` on the pattern."""
        if self.independent_levels:
            by_column = G.reshape(self.width, self.levels, -1)
            return np.einsum("alr,blr->abl", by_column, by_column).ravel()
        rows, columns = self.pattern
        some = blocks(len(rows), G.shape[1], 1 << 20)
        return np.concatenate([row_dots(G[rows[k]], G[columns[k]]) for k in some])

    @cached_property
    def basis(self) -> Floats:
        """The user's effects are ``basis @ v``."""
        return np.eye(self.width)

    def range(self, variances: Floats, sampling: Floats) -> Range:
        """Set up θ, from each column's rough variance and the sampling variance of its effects."""
        return Range(variances, FLOOR * sampling, np.full(1, np.inf))

    def range_from(self, covariance: Floats, sampling: Floats) -> Range:
        """Do the same for a reduced law, from a rough covariance of the columns' effects."""
        raise NotImplementedError

    def through_loading(self, slopes: Floats) -> Floats:
        """Turn a gradient in the Λ of a reduced law into one in θ."""
        raise NotImplementedError

    def score_sensitivity(self, theta: Floats, scores: Floats) -> Floats:
        """Return what a reduced law adds to `mode_sensitivity`, given the rows' `scores` in v."""
        raise NotImplementedError

    def oriented(self, theta: Floats) -> Floats:
        """Return the θ to report, of those that give the same distribution."""
        return theta

    def components(self, theta: Floats, limits: Range) -> Components:
        """Report θ."""
        at_zero = theta < 2 * limits.lower
        return Components((("var", (0,)),), np.where(at_zero, 0.0, theta), np.eye(1), at_zero)

    def report(self, theta: Floats, limits: Range) -> Components:
        """Do as `components`, and mark those that are held."""
        if (held := limits.held) is None:
            return self.components(theta, limits)
        part = self.components(theta, replace(limits, lower=np.where(held, 0, limits.lower)))
        return replace(part, boundary=part.boundary | held, held=held)

    def informed(self, theta: Floats, limits: Range) -> Floats:
        """Span the directions of θ that are not on a boundary."""
        return np.eye(self.size)[:, ~self.report(theta, limits).boundary]

    def plain_correlations(self, part: Components) -> Floats:
        """Return the estimates, with a plain correlation in place of each partial one."""
        return part.estimates

    def other_starts(self, limits: Range) -> list[Floats]:
        """Return values of θ from which to search again, if the first search leaves doubt."""
        return []

    def is_at_limit(self, part: Components) -> bool:
        """Whether ρ is ±1, and leaves only one effect for each series or piece of a map."""
        return False

    def reported_density(self, theta: Floats, u: Floats, part: Components) -> float:
        """Return the log-density of the user's effects; a degenerate law has none, and gives 0."""
        if part.boundary[: self.width].any():
            return 0.0
        volume = np.linalg.slogdet(self.basis @ self.loading(theta))[1]
        return float(self.density(theta, u).logpdf.sum() - self.levels * volume)

    def density_given(self, theta: Floats, u: Floats, part: Components, shifts: Floats) -> float:
        """Do the same for a mixture; one without a density counts its predicted `shifts` too."""
        return self.reported_density(theta, u, part)

    @abstractmethod
    def loading(self, theta: Floats) -> Floats:
        """Return Λ, lower triangular."""

    @abstractmethod
    def density(self, theta: Floats, u: Floats) -> Density:
        """Expand the log-density at `u`."""

    @abstractmethod
    def score(self, theta: Floats, u: Floats, weights: Floats | float = 1.0) -> Floats:
        """Differentiate log f(v) in θ at fixed v; `weights` apply to independent levels."""

    @abstractmethod
    def adjustment_score(
        self, theta: Floats, u: Floats, covariance: Floats, adjoint: Floats
    ) -> Floats:
        """Differentiate ``a · ∇log f(v) − trace(V Q) / 2`` in θ at fixed v, a and V.

        Q is the precision of v. `adjoint` and `covariance` are a and V in the scale of u.
        """

    @abstractmethod
    def mode_sensitivity(self, theta: Floats, u: Floats) -> Floats:
        """Return Q⁻¹ ∂∇log f(v)/∂θ, shape (size, width, levels): how θ pulls on the effects."""

    def level_scores(self, theta: Floats, u: Floats) -> Floats:
        """Split `score` among the levels, shape (size, levels), for a sandwich."""
        raise ValueError(f"The levels of a {self.name} term belong to no independent clusters.")

    def level_adjustments(
        self, theta: Floats, u: Floats, covariance: Floats, adjoint: Floats
    ) -> Floats:
        """Split `adjustment_score` likewise."""
        raise ValueError(f"The levels of a {self.name} term belong to no independent clusters.")

    def gradient_slopes(self, theta: Floats, u: Floats) -> Floats:
        """Differentiate ∇log f(v) in θ, in the scale of u; shape (size, width, levels)."""
        none, units = np.zeros(len(self.pattern[0])), np.eye(self.width)[..., None] + 0 * u
        return np.stack([self.level_adjustments(theta, u, none, a) for a in units], axis=1)

    def whiten(self, theta: Floats, precision: Floats, U: Floats) -> Floats:
        """Return RU, where R'R is the `precision`; a row of it involves one level or series."""
        return np.sqrt(precision[np.equal(*self.pattern)])[:, None] * U

    def deviance(self, theta: Floats, u: Floats) -> float:
        """Twice the fall of the log-density from its mode."""
        return -float(np.vdot(u, self.density(theta, u).gradient))

    def leverage_score(self, theta: Floats, u: Floats, covariance: Floats) -> Floats:
        """Return the equation whose root is Lee and Nelder's fixed point for θ."""
        return self.score(theta, u) + self.adjustment_score(theta, u, covariance, np.zeros_like(u))

    def extra_information(self, theta: Floats, covariance: Floats) -> Floats | float:
        """Return what to add to the average information on θ, where that may be singular."""
        return 0.0

    def exact_adjustment(self, theta: Floats, events: Floats) -> tuple[float, Floats]:
        """Return what turns h at its mode into the marginal likelihood, and its slopes in λ.

        It holds for a Poisson-like response with so many `events` at each level, and each level
        has a slope.
        """
        raise ValueError(f"The likelihood of {self.name} effects has no closed form.")

    def higher_derivatives(self, theta: Floats, u: Floats) -> tuple[Floats | float, Floats | float]:
        """Return the third and fourth derivatives of the log-density in each entry of u."""
        return 0.0, 0.0

    def take(self, levels: Ints) -> "Law":
        """Return the distribution of these `levels`, where a repeat is an independent copy."""
        raise ValueError(f"The levels of a {self.name} term cannot be resampled.")

    def sampler(self, theta: Floats, u: Floats) -> Sampler:
        """Return what draws new effects; they keep the part of `u` that has a flat prior."""
        return lambda rng: rng.standard_normal(u.shape)
