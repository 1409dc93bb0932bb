"""Maximising a likelihood without random effects, at infinity if that is where the top is."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import block_diag

from hlikmodels._typing import Floats
from hlikmodels.engine.conditioning import Coordinates, condition, gross_information, is_comfortable
from hlikmodels.engine.linalg import covariance_within, inverse_root, split_space
from hlikmodels.engine.optimise import MOST_ITERATIONS, Convergence, Search, Solution, maximise
from hlikmodels.engine.problem import Regression, RegressionPoint
from hlikmodels.engine.recession import RecessionCone

_PATIENCE = 6  # Newton's steps shrink fast by then, unless they are heading for infinity
_SUBSAMPLE_FROM = 100_000
_SUBSAMPLE_ROWS = 25_000
_SECANT_FROM = 100_000  # entries of X, from which an information costs more than a gradient


@dataclass(frozen=True)
class Ascent:
    """The top of a likelihood: the limit along `directions`, in turn, then a finite `solution`.

    Attributes
    ----------
    free : ndarray or None
        Columns that span the parameters that were estimated; None for all.
    flat : ndarray
        Columns that span the directions of β that no longer matter in the limit.
    """

    solution: Solution[RegressionPoint]
    free: Floats | None
    flat: Floats
    directions: tuple[Floats, ...] = ()

    @property
    def regression(self) -> Regression:
        """The likelihood that remains in the limit."""
        return self.solution.point.regression

    @property
    def informed(self) -> Floats | None:
        """Columns that span the parameters on which that likelihood depends; None for all."""
        if not self.directions:
            return None
        own = len(self.solution.x) - self.regression.p
        return block_diag(split_space(self.flat.T)[1], np.eye(own))


def newton_search(regression: Regression, patience: int = MOST_ITERATIONS) -> Search:
    """Stop when the next step would move η by about 1e-7; that step is still taken."""
    large = regression.X.size > _SECANT_FROM
    return Search(1e-15 * regression.response.n, large, patience=patience + 4 * large)


def prepare(regression: Regression) -> tuple[RegressionPoint, Floats | None, Coordinates]:
    """Choose working coordinates, a first point in them, and perhaps its rough information."""
    coordinates = Coordinates.unchanged(regression.p)
    sample = _subsample(regression)
    point = None if sample is None else sample.at(sample.start())
    if point is None or not is_comfortable(point):
        whole = regression.at(regression.start())
        if is_comfortable(whole):
            return whole, None, coordinates
        del whole
        regression, coordinates = condition(regression)
        sample = _subsample(regression)
        point = None if sample is None else sample.at(sample.start())
    if point is not None:
        search = Search(0.1, patience=_PATIENCE)
        rough = maximise(point.regression.at, point, search)
        if rough.convergence.converged and is_firm(rough.point, None, 0.25):
            warm = regression.at(rough.x)
            if np.isfinite(warm.value):
                return warm, rough.metric * len(regression.X) / len(point.regression.X), coordinates
    return regression.at(regression.start()), None, coordinates


def ascend(
    point: RegressionPoint, free: Floats | None = None, metric: Floats | None = None
) -> Ascent:
    """Climb from `point` along the columns of `free`, and look for separation if steps stall."""
    regression, start = point.regression, point.x
    flat, directions = np.empty((regression.p, 0)), []
    while True:
        rising = point.gradient[: regression.p]
        search, domain = newton_search(regression, _PATIENCE), regression.domain
        solution = maximise(regression.at, point, search, free=free, metric=metric, domain=domain)
        if solution.convergence.converged and is_firm(solution.point, free, 1e6):
            break
        free = np.eye(len(start)) if free is None else free
        movable = split_space(free[: regression.p].T)[0]
        direction = RecessionCone(regression, movable).furthest(rising)
        if direction is None:
            first = solution.convergence.iterations
            search = newton_search(regression)
            solution = maximise(regression.at, solution.point, search, free=free, domain=domain)
            total = replace(
                solution.convergence, iterations=first + solution.convergence.iterations
            )
            solution = replace(solution, convergence=total)
            break
        directions.append(direction)
        scale = regression.at(regression.start())
        regression = replace(
            regression, response=regression.response.limit(regression.compact @ direction)
        )
        lost, kept = _split_by_information(regression.at(scale.x), scale, movable)
        flat, free = np.hstack([flat, lost]), block_diag(kept, np.eye(len(start) - regression.p))
        point, metric = regression.at(start), None
    return Ascent(solution, free, flat, tuple(directions))


def stop_early(regression: Regression, criterion: float) -> Solution[RegressionPoint]:
    """Stop, as SAS does, at the first iterate whose relative gradient is below `criterion`."""
    point = regression.at(regression.start())
    for iteration in range(MOST_ITERATIONS):
        information = point.expected_information
        step = covariance_within(information, None) @ point.gradient
        length = float(point.gradient @ step)
        if length < criterion * (abs(point.value) + 1e-6):
            convergence = Convergence(True, iteration, abs(length) ** 0.5)
            return Solution(point, point.x, point.value, information, convergence)
        trials = (regression.at(point.x + step / 2**halvings) for halvings in range(40))
        point = next((trial for trial in trials if trial.value >= point.value), point)
    return maximise(regression.at, point, newton_search(regression), domain=regression.domain)


def _subsample(regression: Regression) -> Regression | None:
    n, p = regression.X.shape
    size = max(_SUBSAMPLE_ROWS, 300 * p)
    if n < max(_SUBSAMPLE_FROM, 4 * size) or regression.response.quadratic:
        return None
    # Irregular strides, so that rows stored in a repeating order are still sampled evenly.
    rows = ((np.arange(size) + np.arange(size) * 0.6180339887 % 1) * (n / size)).astype(np.intp)
    response = regression.response.subset(rows)
    if response is None:
        return None
    offset = regression.offset[rows] if isinstance(regression.offset, np.ndarray) else 0.0
    return Regression(response, regression.X[rows], offset)


def is_firm(point: RegressionPoint, free: Floats | None, limit: float) -> bool:
    """Whether each column, over its usual range, adds a variance below `limit` to η."""
    X, p = point.regression.X, point.regression.p
    covariance = covariance_within(point.information, free)[:p, :p]
    if not p or point.regression.response.quadratic:
        return True
    typical = X[:: max(1, len(X) // 1000)]
    sizes = np.ptp(typical, axis=0)
    return bool((covariance.diagonal() * np.where(sizes > 0, sizes, 1) ** 2 < limit).all())


def _split_by_information(
    limit: RegressionPoint, whole: RegressionPoint, free: Floats
) -> tuple[Floats, Floats]:
    """Split the span of `free` into what has no information in the `limit`, and the rest."""
    p = whole.regression.p
    reference = whole.expected_information[:p, :p] + 1e-5 * np.diag(gross_information(whole))
    root = free @ inverse_root(free.T @ reference @ free)[0]
    values, vectors = np.linalg.eigh(root.T @ limit.expected_information[:p, :p] @ root)
    lost = values < 1e-9
    lost[0] = True
    return root @ vectors[:, lost], root @ vectors[:, ~lost]
