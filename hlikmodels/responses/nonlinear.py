"""Normal errors around a curve, each of whose parameters is a linear predictor.

W is Gauss and Newton's JJ′/σ², for the curve's slopes J, as in nls, nlme and nlmer. Unlike the
exact curvature it is never negative, so Laplace's likelihood has no poles.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import combinations_with_replacement
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from hlikmodels._arrays import as_dense, scale_rows, sparse_rows
from hlikmodels._calculus import Function, Order
from hlikmodels._special import LOG_2PI
from hlikmodels._typing import Floats, Ints, Matrix, lazy
from hlikmodels.responses.base import Derivatives, Predictors, Response
from hlikmodels.responses.blocks import BlockDerivatives
from hlikmodels.responses.outcome_laws import NormalLaw
from hlikmodels.responses.rows import ByPartials


@dataclass(frozen=True)
class Curve(Response):
    """y = f(parameters, inputs) + σε. The last predictor is log σ², and weights are precisions."""

    y: Floats
    function: Function
    inputs: Floats  # a line for each, with an entry for each row
    names: tuple[str, ...]  # of the parameters' predictors
    weights: Floats | None = None
    levels: tuple[float, ...] = ()  # from which the predictors start

    independent_rows = is_curve = is_dispersed = True
    is_log_concave = survives_sampling = False
    scale_power = 0.5

    def __post_init__(self) -> None:
        names = (*self.names, "dispersion")
        vars(self).update(n=len(self.y), predictors=names, mean_predictors=len(self.names))

    @lazy
    def log_weights(self) -> Floats | float:
        return 0.0 if self.weights is None else np.log(self.weights)

    def derivatives(self, predictors: Predictors) -> Derivatives:
        rows = CurveRows(self, predictors)
        return rows if self.mean_predictors == 1 else Tangents(rows)

    def start(self, X: Floats, offset: Floats | float) -> tuple[Floats, Sequence[float]]:
        first, *others = self.levels
        return np.linalg.lstsq(X.T @ X, np.broadcast_to(first - offset, len(X)) @ X)[0], others

    def take(self, rows: Ints, copies: Ints | None = None) -> Self:
        weights = None if self.weights is None else self.weights[rows]
        return replace(self, y=self.y[rows], inputs=self.inputs[:, rows], weights=weights)

    @np.errstate(all="ignore")
    def mean(self, predictors: Predictors) -> tuple[Floats, Predictors]:
        """This needs the `inputs` of the rows to which the `predictors` belong."""
        at = self.function.at(predictors[: self.mean_predictors], self.inputs)
        return at.value, [*at.slopes, *map(np.zeros_like, predictors[self.mean_predictors :])]

    def variance(self, predictors: Predictors) -> Floats:
        return np.ones(self.n)

    def row_deviances(self, predictors: Predictors) -> Floats:
        return self.weighted((self.y - self.mean(predictors)[0]) ** 2)

    def profiled_loglike(self, deviance: float) -> float:
        with np.errstate(divide="ignore"):
            each = LOG_2PI + np.log(deviance / self.n) + 1 - np.mean(self.log_weights)
        return float(-self.n * each / 2)

    def distribution(self, predictors: Predictors, sizes: Floats) -> NormalLaw:
        return NormalLaw(self.mean(predictors)[0], np.sqrt(np.exp(predictors[-1]) / sizes))

    def sample(self, predictors: Predictors, rng: np.random.Generator) -> Floats:
        law = self.distribution(predictors, self.weighted(np.ones(self.n)))
        return law.mean + law.sd * rng.standard_normal(self.n)

    @property
    def why_no_sample(self) -> str:
        return ""


@cache
def _orders(parameters: Order) -> tuple[tuple[Order, ...], Ints]:
    """List the first and second derivatives, and find each entry of the Hessian among them."""
    orders = (*zip(parameters), *combinations_with_replacement(parameters, 2))
    places = [[orders.index((min(j, k), max(j, k))) for k in parameters] for j in parameters]
    return orders, np.array(places)


class CurveRows(ByPartials):
    """The rows of a `curve`. As derivatives in η, they are those of its first parameter."""

    def __init__(self, curve: Curve, predictors: Predictors) -> None:
        self.size, self._at = (
            curve.mean_predictors,
            curve.function.at(predictors[:-1], curve.inputs),
        )
        log_precisions = curve.log_weights - predictors[-1]
        self.precisions, residuals = np.exp(log_precisions), curve.y - self._at.value
        self.pulls = self.precisions * residuals  # the slope in the mean
        self.squares = self.pulls * residuals
        self.row_loglikes = (log_precisions - LOG_2PI - self.squares) / 2
        super().__init__()

    @lazy
    def slopes(self) -> Floats:
        return self._at.slopes

    @lazy
    def bends(self) -> Floats:
        """The curve's second derivatives, shape (size, size, n)."""
        return self.expansion_in(tuple(range(self.size)))[1]

    def expansion_in(self, parameters: Order) -> tuple[Floats, Floats]:
        """Return the `slopes` and the `bends` in some parameters alone."""
        orders, places = _orders(parameters)
        found = self._at.derivatives(orders)
        return found[: len(parameters)], found[places]

    @property
    def deviance(self) -> float:
        return float(self.squares.sum())

    def partial(self, *order: int) -> Floats:
        if not order:
            return self.row_loglikes
        means = [k for k in order if k < self.size]
        sign = (-1) ** (in_scale := len(order) - len(means))
        if not means:
            return -sign * self.squares / 2 - (in_scale == 1) / 2
        J = self.slopes
        if len(means) == 1:
            return sign * self.pulls * J[means[0]]
        if len(means) == 2:
            return -sign * self.precisions * J[means[0]] * J[means[1]]
        # The slopes of W are not symmetric. Their average is right along any one direction.
        (j, k, m), H = means, self.bends
        return -2 / 3 * self.precisions * (J[j] * H[k, m] + J[k] * H[j, m] + J[m] * H[j, k])

    @lazy
    def _exact_blocks(self) -> Floats:
        return (self.precisions * self.slopes)[:, None] * self.slopes - self.pulls * self.bends

    @property
    def exact(self) -> Derivatives:
        # Kept here, it would make a cycle, and every step's arrays would wait for the collector.
        exact = BlockDerivatives(self, self.size)
        exact.blocks = self._exact_blocks
        return exact


class Tangents(BlockDerivatives):
    """The same in all the parameters, where each row's block of W has rank 1."""

    def __init__(self, rows: CurveRows) -> None:
        super().__init__(rows, rows.size)
        self._curve = rows

    @lazy
    def _roots(self) -> Floats:
        return self._curve.slopes * np.sqrt(self._curve.precisions)

    @lazy
    def gradient(self) -> Floats:
        return (self._curve.slopes * self._curve.pulls).ravel()

    @lazy
    def weights(self) -> Floats:
        return (self._roots**2).ravel()

    def _moves(self, U: Floats) -> Floats:
        """Return how each row's mean moves, in residual standard deviations, with a shift of η."""
        return np.einsum("ji,ji...->i...", self._roots, self._split(U))

    def curvature(self, U: Floats) -> Floats:
        roots = self._roots if U.ndim == 1 else self._roots[..., None]
        return (roots * self._moves(U)).reshape(U.shape)

    def apart(self, X: Matrix) -> tuple[Matrix, Floats]:
        places = np.arange(self._roots.size).reshape(self.depth, -1).T
        return sparse_rows(places, self._roots.T, places.size) @ X, np.ones(len(places))

    @property
    def within_rows(self) -> Derivatives:
        return self

    def blocks_of_information(self, X: Matrix, Zt: csr_array) -> tuple[Floats, Floats]:
        moves = self._moves(as_dense(X))
        curved = scale_rows(self._roots.ravel(), np.tile(moves, (self.depth, 1)))
        return moves.T @ moves, Zt @ curved

    def trace_slopes(self, summary: Floats) -> Floats:
        curve = self._curve
        along = np.einsum("jki,ki->ji", summary, 2 * curve.precisions * curve.slopes)
        return np.einsum("jki,ki->ji", curve.bends, along).ravel()

    @property
    def deviance(self) -> float:
        return self._curve.deviance

    @property
    def exact(self) -> Derivatives:
        return self._curve.exact

    @property
    def definite(self) -> Derivatives:
        return self
