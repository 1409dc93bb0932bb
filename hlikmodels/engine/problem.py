"""A response with its fixed effects, as a likelihood in the coefficients."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hlikmodels._arrays import compress, weighted_gram
from hlikmodels._threads import all_threads
from hlikmodels._typing import Floats, Matrix
from hlikmodels.engine.domain import Domain
from hlikmodels.engine.edges import Edges
from hlikmodels.engine.linalg import inverse_root, split_space
from hlikmodels.responses.base import Derivatives, Response, RowDerivatives
from hlikmodels.responses.glm import GLMResponse

_SHARED_FROM = 10_000_000  # entries of X, from which a pass over it is worth several threads


@dataclass(frozen=True)
class Regression:
    """The likelihood of η = Xβ + offset. Its parameters are β, then the response's own."""

    response: Response
    X: Floats
    offset: Floats | float = 0.0

    @property
    def p(self) -> int:
        return self.X.shape[1]

    @cached_property
    def compact(self) -> Matrix:
        """X, in the form that multiplies most quickly."""
        return compress(self.X)

    @cached_property
    def lightness(self) -> float:
        """The mean weight of a row, if below 1; tolerances in the log-likelihood shrink with it."""
        weights = getattr(self.response, "weights", None)
        return (
            1.0 if weights is None or not weights.any() else min(weights[weights > 0].mean(), 1.0)
        )

    def start(self) -> Floats:
        return np.concatenate(self.response.start(self.X, self.offset))

    @cached_property
    def edges(self) -> Edges | None:
        """The range of Xβ, if the maximum may lie on its edge."""
        ends = self.response.edges
        return None if ends is None else Edges(ends[0] - self.offset, ends[1] - self.offset, self.X)

    @property
    def domain(self) -> Domain | None:
        """The parameters that stay within the `edges`."""
        unbounded = np.full(1, np.inf)
        return None if self.edges is None else Domain(-unbounded, unbounded, edges=self.edges)

    def edge_damping(self, derivatives: Derivatives) -> Floats:
        """Return a curvature in β for the rows that can reach an edge, which may have none."""
        assert self.edges is not None and isinstance(self.response, GLMResponse)
        reach = np.isfinite(self.edges.lower) | np.isfinite(self.edges.upper)
        return weighted_gram(self.X, self.response.levels_off * reach * derivatives.gradient**2)

    def inside(self, x: Floats, held: Floats) -> Floats | None:
        """Move `x` to where every η is in range, with ``held @ x`` as it is; None if none is."""
        free = split_space(held[:, : self.p], 0)[1]
        try:
            move = free @ self.response.start(self.X @ free, self.predictor(x))[0]
        except ValueError:
            return None
        return x + np.pad(move, (0, len(x) - self.p))

    def forbids(self, x: Floats, held: Floats) -> bool:
        """Whether that value of ``held @ x`` leaves no room for every η in its range."""
        if not np.isfinite(x).all() or np.isfinite(self.at(x).value):
            return False
        inside = self.inside(x, held)
        return inside is None or not np.isfinite(self.at(inside).value)

    def limit(self, direction: Floats) -> "Regression":
        """Return what remains after β has gone to infinity along `direction`."""
        remaining = replace(self, response=self.response.limit(self.compact @ direction))
        vars(remaining)["compact"] = self.compact  # which takes a pass over X to find
        return remaining

    def predictor(self, x: Floats) -> Floats:
        with all_threads(self.compact.size >= _SHARED_FROM):
            eta = self.compact @ x[: self.p]
        eta += self.offset
        return eta

    def at(self, x: Floats, near: object = None) -> "RegressionPoint":
        return RegressionPoint(self, x)

    def at_each(self, xs: Floats, near: object = None) -> list["RegressionPoint"]:
        """Evaluate at each row of `xs`, gradients included, in two passes over X."""
        etas = self.shifts(xs)
        etas += self.offset
        points = [RegressionPoint(self, x, eta) for x, eta in zip(xs, etas, strict=True)]
        by_beta = np.array([point.derivatives.gradient for point in points]) @ self.compact
        for point, gradient in zip(points, by_beta, strict=True):
            point.gradient = point.with_ancillary_scores(gradient)
        return points

    def shifts(self, steps: Floats) -> Floats:
        """Return how η moves with each row of `steps`."""
        return np.ascontiguousarray(steps[:, : self.p] @ self.compact.T)


class RegressionPoint:
    """A regression's log-likelihood and derivatives, each computed on first use."""

    def __init__(self, regression: Regression, x: Floats, eta: Floats | None = None) -> None:
        self.regression, self.x = regression, x
        eta = regression.predictor(x) if eta is None else eta
        self.derivatives = regression.response.at(eta, x[regression.p :])
        inside = regression.edges is None or regression.edges.contain(x)
        self.value = self.derivatives.loglike if inside else np.nan

    @cached_property
    def gradient(self) -> Floats:
        return self.with_ancillary_scores(self.derivatives.gradient @ self.regression.compact)

    def with_ancillary_scores(self, gradient: Floats) -> Floats:
        """Extend the `gradient` in β to all the parameters."""
        if len(self.x) == len(gradient):
            return gradient
        assert isinstance(self.derivatives, RowDerivatives)
        return np.concatenate([gradient, self.derivatives.ancillary_scores.sum(axis=0)])

    @cached_property
    def information(self) -> Floats:
        information, p = self._information(self.derivatives), self.regression.p
        if self.regression.edges is not None:
            information[:p, :p] += 1e-5 * self.regression.edge_damping(self.derivatives)
        return information

    @cached_property
    def expected_information(self) -> Floats:
        expected = self.derivatives.expected
        return self.information if expected is self.derivatives else self._information(expected)

    def hessian_product(self, shift: Floats, ancillary: Floats) -> tuple[Floats, Floats]:
        """Apply the expected information to a `shift` of η and an `ancillary` step."""
        derivatives = self.derivatives.expected
        if not len(ancillary):
            return derivatives.curvature(shift), ancillary
        assert isinstance(derivatives, RowDerivatives)
        cross = derivatives.ancillary_cross
        return derivatives.curvature(
            shift
        ) - cross @ ancillary, derivatives.ancillary_information @ ancillary - shift @ cross

    def score_residuals(self, along: Floats) -> Floats:
        """Return each row's contribution to the gradient, along each column of `along`."""
        p = self.regression.p
        residuals = self.derivatives.score_residuals(self.regression.compact @ along[:p])
        if len(self.x) > p:
            assert isinstance(self.derivatives, RowDerivatives)
            residuals += self.derivatives.ancillary_scores @ along[p:]
        return residuals

    def _information(self, derivatives: Derivatives) -> Floats:
        X = self.regression.compact
        information = derivatives.information(X)
        if len(self.x) == self.regression.p:
            return information
        assert isinstance(derivatives, RowDerivatives)
        cross = -(X.T @ derivatives.ancillary_cross)
        return np.block([[information, cross], [cross.T, derivatives.ancillary_information]])


class FirthPoint(RegressionPoint):
    """The same, penalised by half the log-determinant of the information in β."""

    def __init__(self, regression: Regression, x: Floats) -> None:
        super().__init__(regression, x)
        p = regression.p
        try:
            self.root, logdet = inverse_root(self.expected_information[:p, :p])
        except np.linalg.LinAlgError:
            logdet = np.nan
        self.value += logdet / 2

    @cached_property
    def gradient(self) -> Floats:
        X = self.regression.compact
        slopes = self.derivatives.expected.trace_gradient(X @ self.root)
        return (self.derivatives.gradient + slopes / 2) @ X
