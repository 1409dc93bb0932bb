"""Generalised linear models as responses."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array

from hlikmodels._arrays import by_row
from hlikmodels._typing import Bools, Floats, Ints, lazy
from hlikmodels.responses.base import (
    DIRECTION_TOLERANCE,
    NO_PARAMETERS,
    Response,
    RowDerivatives,
    worst_first,
)
from hlikmodels.responses.families import Binomial, Family, Kernel, Poisson, extended_saturated
from hlikmodels.responses.glm_start import starting_coefficients, typical_mean
from hlikmodels.responses.links import compose, level_off
from hlikmodels.responses.tails import Jet

_MARGIN = 1e-9  # of a typical η: how near an edge a row may come, so that its weight stays finite
_OVERSHOOT = 0.03  # likewise: how far random effects may seem to carry a row past an edge


def escape_constraints(
    escapes: Floats, used: Floats | None, direction: Floats, most: int
) -> csr_array:
    """Implement `violated_constraints` for rows that each escape one way (±1) or not at all (0)."""
    wrong_way = np.where(escapes == 0, np.abs(direction), -escapes * direction)
    rows = worst_first(wrong_way if used is None else wrong_way * (used > 0), most)
    return csr_array(
        (-np.sign(direction[rows]), rows, np.arange(len(rows) + 1)), (len(rows), len(direction))
    )


@dataclass(frozen=True)
class GLMResponse(Response):
    """Independent rows from a family, whose dispersion is exp(G @ own + log_dispersion) / weights.

    Random effects are unbounded, so they can carry η past the end of a bounded link's range. The
    mean then stays at that end: the likelihood is 0 for an outcome that this rules out, and levels
    off for any other.

    Attributes
    ----------
    G : ndarray or None
        The columns of the dispersion model; a single row of ones for a common dispersion. If None,
        there are no own parameters.
    extended : bool
        Use extended quasi-likelihood for the dispersion.
    scoring : bool
        Use expected information throughout.
    prior_weights : ndarray or None
        The weights before a limit was taken; rows that it fits perfectly still inform φ.
    """

    family: Family
    weights: Floats | None = None
    G: Floats | None = None
    log_dispersion: Floats | float = 0.0
    extended: bool = False
    scoring: bool = False
    prior_weights: Floats | None = None

    independent_rows = True

    def __post_init__(self) -> None:
        family = self.family
        traits: dict[str, Any] = {"n": len(family.y)}
        traits["quadratic"] = family.is_canonical and family.name == "gaussian"
        traits["is_log_concave"] = family.link.name in family.concave_links
        if family.is_canonical and not self.is_dispersed:
            traits["curvature_growth"] = 1
            if type(family) is Poisson:
                traits["event_counts"] = self.weighted(family.y)
        if (finite := family.finite_ends) is not None:
            traits["edges"] = self._edges(*finite)
        vars(self).update(traits)

    def _edges(self, at_low: Bools, at_high: Bools) -> tuple[Floats, Floats]:
        (low, high), margin = self.family.predictor_range, _MARGIN * abs(self._typical_predictor)
        idle, kept = self.weighted(np.ones(len(at_low))) == 0, ~np.array(self._separated)
        lower = np.where((at_low | idle) & kept, low + margin, -np.inf)
        return lower, np.where((at_high | idle) & kept, high - margin, np.inf)

    @property
    def common_edges(self) -> tuple[Floats, Floats]:
        """Each edge that some row can reach, as a bound on every row."""
        assert self.edges is not None
        low, high = (np.full(self.n, np.isfinite(ends).any()) for ends in self.edges)
        return self._edges(low, high)

    @cached_property
    def _typical_predictor(self) -> float:
        return float(self.family.link(np.array([typical_mean(self.family, None)]))[0])

    @property
    def overshoot(self) -> float:
        """The distance past an edge over which a row's likelihood levels off."""
        return _OVERSHOOT * min(abs(self._typical_predictor), 1)

    @property
    def levels_off(self) -> bool:
        """Whether a row's likelihood is still rising at an edge; with other links it is not."""
        return self.family.link.name in ("identity", "log")

    def levelled(self, eta: Floats) -> Jet | None:
        """Expand the η that the family sees, if that is not η itself."""
        if self.edges is None or not self.levels_off:
            return None
        beyond = (eta < self.edges[0]) | (eta > self.edges[1])
        return level_off(eta, *self.edges, self.overshoot) if beyond.any() else None

    def kernel(self, eta: Floats) -> Kernel:
        if (seen := self.levelled(eta)) is None:
            return self.family.kernel(eta)
        inner = self.family.kernel(seen[0])
        return Kernel(compose((inner.value, inner.gradient, -inner.weights, -inner.slopes), seen))

    def within_edges(self, eta: Floats) -> Floats:
        return eta if self.edges is None else np.clip(eta, *self.edges)

    @property
    def _separated(self) -> Bools | bool:
        """The rows that a limit fits perfectly."""
        return self.prior_weights is not None and self.prior_weights != self.weights

    @lazy
    def is_dispersed(self) -> bool:
        return self.extended or self.family.has_dispersion

    @lazy
    def has_likelihood(self) -> bool:
        return self.family.has_dispersion or not self.extended

    @property
    def used_rows(self) -> int:
        return self.n if self.weights is None else int(np.count_nonzero(self.weights))

    def weighted(self, values: Floats) -> Floats:
        return values if self.weights is None else values * by_row(self.weights, values)

    @cached_property
    def constants(self) -> Floats:
        """The rows' saturated log-likelihoods, for a family without dispersion."""
        return self.weighted(np.broadcast_to(self.family.saturated(NO_PARAMETERS)[0], self.n))

    @cached_property
    def constant(self) -> float:
        return float(self.constants.sum())

    def at(self, eta: Floats, ancillary: Floats = NO_PARAMETERS) -> RowDerivatives:
        kind = DispersedDerivatives if self.is_dispersed else GLMDerivatives
        derivatives = kind(self, self._in_range(eta), ancillary)
        return derivatives.expected if self.scoring else derivatives

    def _in_range(self, eta: Floats) -> Floats:
        """Rows that weigh nothing must still have a possible mean."""
        if self.weights is None or np.isinf(self.family.predictor_range).all():
            return eta
        return np.where(self.weights > 0, eta, self._typical_predictor)

    def start(self, X: Floats, offset: Floats | float) -> tuple[Floats, Floats]:
        beta = starting_coefficients(self.family, self.weights, X, offset)
        if self.G is None:
            return beta, NO_PARAMETERS
        return beta, np.linalg.lstsq(self.G, np.full(len(self.G), self.starting_level()))[0]

    def starting_level(self) -> float:
        """Guess the common value of ``G @ ancillary``."""
        return float(np.log(self.rough_dispersion) - np.mean(self.log_dispersion))

    @cached_property
    def rough_dispersion(self) -> float:
        """Pearson's dispersion around a common mean."""
        mean = typical_mean(self.family, self.weights)
        squares = self.weighted((self.family.y - mean) ** 2)
        return float(squares.mean() / self.family.variance(np.array([mean]))[0]) or 1.0

    def log_dispersions(self, ancillary: Floats) -> Floats:
        """Return the logarithm of each row's dispersion, or a single value that all share."""
        return np.atleast_1d(self.log_dispersion + (0.0 if self.G is None else self.G @ ancillary))

    def holding(self, ancillary: Floats) -> Self:
        """Return the response whose dispersion is fixed where `ancillary` puts it."""
        return replace(self, G=None, log_dispersion=self.log_dispersions(ancillary))

    def deviances(self, eta: Floats, ancillary: Floats) -> Floats:
        """Return each row's weighted deviance; 0 for a row that separation fits perfectly."""
        with np.errstate(all="ignore"):
            return self.weighted(
                np.where(np.isfinite(eta), self._deviances(eta, ancillary), 0).clip(0)
            )

    def _deviances(self, eta: Floats, ancillary: Floats) -> Floats:
        return -2 * self.family.kernel(eta).value

    def variances(self, mean: Floats, ancillary: Floats) -> Floats:
        """Return the variance function."""
        return self.family.variance(mean)

    def profiled_loglike(self, deviance: float) -> float:
        """Return the log-likelihood with the dispersion at the mean deviance, as R defines it.

        R reads the weights as precisions for the Gaussian family, but as frequencies for others.
        """
        if not self.has_likelihood:
            return np.nan
        weights = np.ones(self.n) if self.weights is None else self.weights
        counts, precisions = weights, np.ones(1)
        if self.family.name == "gaussian":
            counts, precisions = 1.0 * (weights > 0), np.where(weights > 0, weights, 1)
        log_phi = np.log(deviance / counts.sum() / precisions)
        return float(np.sum(counts * (self.family.saturated(log_phi)[0] - 0.5)))

    def subset(self, rows: Ints) -> Self:
        def cut(values: Any) -> Any:  # a common value or a single row serves every subset
            return values[rows] if np.ndim(values) and len(values) == self.n else values

        family = replace(self.family, y=self.family.y[rows])
        if isinstance(family, Binomial):
            family = replace(family, trials=cut(family.trials))
        names = ("weights", "prior_weights", "G", "log_dispersion")
        parts = {name: cut(getattr(self, name)) for name in names}
        return replace(self, family=family, **parts)

    def violated_constraints(self, direction: Floats, most: int) -> csr_array | None:
        escapes = self.family.escapes
        return (
            None if escapes is None else escape_constraints(escapes, self.weights, direction, most)
        )

    def limit(self, direction: Floats) -> Response:
        # The rows that move are fitted perfectly in the limit, and say nothing more about η.
        prior = self.weighted(np.ones(self.n)) if self.prior_weights is None else self.prior_weights
        still = np.abs(direction) <= DIRECTION_TOLERANCE
        return replace(self, weights=self.weighted(1.0 * still), prior_weights=prior)


class GLMDerivatives(RowDerivatives):
    """A family's kernel, times each row's `precision`."""

    precision: Floats | float | None
    is_expected = False

    def __init__(self, response: GLMResponse, eta: Floats, ancillary: Floats) -> None:
        self.response, self.eta = response, eta
        self._expand(response.kernel(eta), response.weights)
        self.loglike += response.constant

    def _expand(self, kernel: Kernel, precision: Floats | float | None) -> None:
        self.kernel, self.precision = kernel, precision
        self.gradient, self.weights = self._scaled(kernel.gradient), self._scaled(kernel.weights)
        self.loglike = float(self._scaled(kernel.value).sum())

    def _scaled(self, values: Floats) -> Floats:
        return values if self.precision is None else values * self.precision

    @lazy
    def row_loglikes(self) -> Floats:
        return self._scaled(self.kernel.value) + self.response.constants

    @lazy
    def d_weights(self) -> Floats:
        return self._scaled(self.kernel.slopes)

    def _fisher(self) -> tuple[Floats, Floats]:
        return self.response.family.fisher(self.response.within_edges(self.eta))

    @property
    def expected(self) -> RowDerivatives:
        return self if self.response.family.is_canonical or self.is_expected else self._expected

    @cached_property
    def _expected(self) -> RowDerivatives:
        twin = object.__new__(type(self))
        weights, slopes = map(self._scaled, self._fisher())
        vars(twin).update(vars(self), weights=weights, d_weights=slopes, is_expected=True)
        for name in ("ancillary_d_weights", "ancillary_cross"):
            vars(twin).pop(name, None)
        return twin


class DispersedDerivatives(GLMDerivatives):
    """`saturated` holds c(y, φ) and its first two derivatives in log φ."""

    def __init__(self, response: GLMResponse, eta: Floats, ancillary: Floats) -> None:
        self.response, self.eta = response, eta
        log_phi = response.log_dispersions(ancillary)
        precision, used = np.exp(-log_phi), None
        if response.weights is not None:
            prior = response.weights if response.prior_weights is None else response.prior_weights
            precision, used = precision * response.weights, prior > 0
            log_phi = log_phi - np.log(np.where(used, prior, 1))
        self._expand(response.kernel(eta), precision)
        saturated = extended_saturated if response.extended else response.family.saturated
        self.saturated = [
            np.broadcast_to(c if used is None else c * used, len(eta)) for c in saturated(log_phi)
        ]
        self.loglike += float(self.saturated[0].sum())

    @lazy
    def row_loglikes(self) -> Floats:
        return self._scaled(self.kernel.value) + self.saturated[0]

    def _by_ancillary(self, values: Floats) -> Floats:
        return values[:, None] * self.response.G

    @lazy
    def ancillary_scores(self) -> Floats:
        return self._by_ancillary(self.saturated[1] - self._scaled(self.kernel.value))

    @lazy
    def ancillary_cross(self) -> Floats:
        return self._by_ancillary(-self.gradient)

    @lazy
    def ancillary_d_weights(self) -> Floats:
        return self._by_ancillary(-self.weights)

    @lazy
    def ancillary_information(self) -> Floats:
        bends = self._by_ancillary(-self.saturated[2] - self._scaled(self.kernel.value))
        return bends.T @ self._by_ancillary(np.ones(len(bends)))
