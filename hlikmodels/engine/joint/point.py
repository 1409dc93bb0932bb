"""The joint likelihood at one point, by adaptive Gauss-Hermite quadrature over each subject's u.

The gradient is the posterior mean of the score given u. The information is Louis's: the mean of
the information given u, less the variance of that score.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import combinations_with_replacement, pairwise, product

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy.sparse import csr_array

from hlikmodels._arrays import row_dots
from hlikmodels._typing import Floats, Ints
from hlikmodels.engine.joint.parts import Partials, Slopes, Tied

MOST_POINTS = 20_000  # of a subject's grid
_NODES = (3, 5, 7, 11, 15, 21, 31, 45)
_BATCH = 150_000  # rows times nodes
_MOST_STEPS = 40
_MOST_HALVINGS = 30
_SETTLED = 1e-9  # a squared step to a mode, in posterior standard deviations
_NEGLIGIBLE = 1e-7  # of the central node's weight, in the corners of a grid


def ladder(size: int) -> list[int]:
    """List the numbers of nodes that are worth trying for each of `size` effects."""
    return [nodes for nodes in _NODES[max(3 - size, 0) :] if nodes**size <= MOST_POINTS]


def finer(nodes: int, size: int) -> int:
    """Return the next number of nodes, if there is one."""
    return min((each for each in ladder(size) if each > nodes), default=nodes)


@cache
def grid(nodes: int, size: int) -> tuple[Floats, Floats]:
    """Return a column (1, z) for each node, and the logarithm of its weight over exp(−z²/2)."""
    points, weights = hermegauss(nodes)
    picks = np.array(list(product(range(nodes), repeat=size))).T
    z, logs = points[picks], np.log(weights / weights.sum())[picks].sum(axis=0)
    # Along an axis the far nodes stay, since a posterior's tail may be far heavier than a normal's.
    kept = logs >= logs.max() + np.log(min(_NEGLIGIBLE, weights.min() / weights.max() / 2))
    return np.vstack([np.ones(len(logs)), z])[:, kept], (logs + (z * z).sum(axis=0) / 2)[kept]


def _adder(starts: Ints, X: Floats | None = None) -> csr_array:
    """Return what sums over each subject's rows, times each column of X in turn."""
    count = starts[-1] - starts[0]
    X = np.ones((count, 1)) if X is None else X
    ends = (starts[1:] - starts[0] + count * np.arange(X.shape[1])[:, None]).ravel()
    entries = X.T.ravel(), np.tile(np.arange(count), X.shape[1]), np.append(0, ends)
    return csr_array(entries, (len(ends), count))


@dataclass(frozen=True)
class Placement:
    """Each subject's nodes are ``modes + roots @ z``."""

    modes: Floats
    roots: Floats


class JointPoint:
    """The log-likelihood at `x`, with its derivatives up to some `order`.

    Attributes
    ----------
    terms, scores
        Each subject's log-likelihood, and its gradient.
    means, spreads
        The posterior mean and covariance of each subject's u.
    """

    @np.errstate(all="ignore")
    def __init__(
        self,
        tied: Tied,
        x: Floats,
        nodes: int,
        near: Placement | None = None,
        *,
        order: int = 2,
        adapt: bool = True,
    ) -> None:
        self.tied, self.x, self.nodes = tied, x, nodes
        n, q, factor = tied.count, tied.factor.size, tied.factor.at(x)
        self._loadings = [part.loadings(x, factor) for part in tied.parts]
        self._further = [[y.values(x[y.places]) for y in part.further] for part in tied.parts]
        self.placement = near if near and not adapt else self._placed(near)
        self.terms, self.scores = np.zeros(n), np.zeros((n, len(x)))
        self.means, self.spreads = np.zeros((n, q)), np.zeros((n, q, q))
        self.information = np.zeros((len(x), len(x)))
        pulls = [np.zeros((len(y.subjects), q + 1 + len(y.further))) for y in tied.parts]
        for subjects in self._batches():
            self._integrate(subjects, order, pulls)
        if order > 1:
            for part, own in zip(tied.parts, pulls, strict=True):
                self.information -= part.bend(x, tied.factor, own)
        self.value, self.gradient = float(self.terms.sum()), self.scores.sum(axis=0)
        del self._loadings, self._further

    def _batches(self) -> Iterator[slice]:
        tied, width = self.tied, grid(self.nodes, self.tied.factor.size)[0].shape[1]
        # Each subject also has a score in each parameter at each node.
        sizes = tied.starts.sum(axis=0) + np.arange(tied.count + 1) * len(self.x) // 8
        cuts = np.flatnonzero(np.diff(sizes[:-1] * width // _BATCH)) + 1
        return (slice(*ends) for ends in pairwise([0, *cuts.tolist(), tied.count]))

    def _given(self, u: Floats, adders: list[csr_array]) -> tuple[Floats, Floats, Floats]:
        """Return each subject's h-likelihood at u, with its gradient and its curvature."""
        n, q = u.shape
        value, gradient, curvature = -row_dots(u, u) / 2, -u, np.tile(np.eye(q), (n, 1, 1))
        pieces = zip(self.tied.parts, self._loadings, self._further, adders, strict=True)
        for part, C, further, adder in pieces:
            if len(Z := C[:, 1:]):
                eta = C[:, 0] + row_dots(Z, u[part.subjects])
                at = part.outcome.at(slice(0, len(eta)), eta[:, None], further)
                value += (adder @ at())[:, 0]
                gradient += adder @ (at(0) * Z)
                squares = (at(0, 0) * Z)[:, :, None] * Z[:, None]
                curvature -= (adder @ squares.reshape(len(Z), -1)).reshape(n, q, q)
        usable = np.isfinite(value + gradient.sum(axis=1) + curvature.sum(axis=(1, 2)))
        value[~usable], gradient[~usable], curvature[~usable] = -np.inf, 0, np.eye(q)
        return value, gradient, curvature

    def _placed(self, near: Placement | None) -> Placement:
        """Find all the subjects' modes at once, by Newton's steps that each may halve."""
        adders = [_adder(starts) for starts in self.tied.starts]
        u = np.zeros((self.tied.count, self.tied.factor.size)) if near is None else near.modes
        value, gradient, curvature = self._given(u, adders)
        if near is not None and np.isinf(value).any():
            return self._placed(None)
        for _ in range(_MOST_STEPS):
            roots = _inverse_roots(curvature)
            whitened = gradient[:, None] @ roots
            step, lengths = (whitened @ roots.mT)[:, 0], (whitened**2).sum(axis=(1, 2))
            if lengths.max() < _SETTLED:
                return Placement(u + step, roots)
            for _ in range(_MOST_HALVINGS):
                ahead = self._given(u + step, adders)
                if not (worse := ahead[0] < value - 1e-9 * (1 + np.abs(value))).any():
                    break
                step[worse] /= 2
            else:
                break
            u, (value, gradient, curvature) = u + step, ahead
        return Placement(u, roots)

    def _integrate(self, subjects: slice, order: int, pulls: list[Floats]) -> None:
        tied, placed = self.tied, self.placement
        z, log_weights = grid(self.nodes, tied.factor.size)
        # Each subject's matrix that takes (1, z) to (1, u).
        carry = np.zeros((subjects.stop - subjects.start, len(z), len(z)))
        carry[:, 0, 0], carry[:, 1:, 0] = 1, placed.modes[subjects]
        carry[:, 1:, 1:] = placed.roots[subjects]
        u = carry @ z
        logs, present = log_weights - (u[:, 1:] ** 2).sum(axis=1) / 2, []
        for k, part in enumerate(tied.parts):
            starts = tied.starts[k, subjects.start : subjects.stop + 1]
            if (rows := slice(starts[0], starts[-1])).stop > rows.start:
                owners = part.subjects[rows] - subjects.start
                eta = (self._loadings[k][rows, None] @ carry[owners])[:, 0] @ z
                at = part.outcome.at(rows, eta, self._further[k])
                logs += _adder(starts) @ at()
                present.append((k, starts, rows, owners, at))
        logs[np.isnan(logs)] = -np.inf
        peaks = logs.max(axis=1)
        weights = np.exp(logs - peaks[:, None])
        weights /= (totals := weights.sum(axis=1))[:, None]
        volumes = np.log(carry.diagonal(axis1=1, axis2=2)).sum(axis=1)
        self.terms[subjects] = peaks + np.log(totals) + volumes
        moments = (u * weights[:, None]) @ u.mT
        self.means[subjects] = means = moments[:, 1:, 0]
        self.spreads[subjects] = moments[:, 1:, 1:] - means[:, :, None] * means[:, None]
        if not (order and np.isfinite(peaks).all()):
            return
        scores = np.zeros((len(self.x), *weights.shape))
        for k, starts, rows, owners, at in present:
            slopes = tied.parts[k].slopes(self.x, tied.factor, rows)
            posterior = _Posterior(at, weights[owners], carry[owners], z)
            for each in slopes:
                sums = _adder(starts, each.X) @ posterior.partial(each.predictor)
                sums = sums.reshape(-1, *weights.shape)
                if each.axis:
                    sums *= u[:, each.axis]
                for place, own in zip(each.places, sums, strict=True):
                    scores[place] += own
            if order > 1:
                posterior.add_information(slopes, self.information)
                predictors = range(1 + len(tied.parts[k].further))
                pulls[k][rows] = np.hstack([posterior.moments(j)[:, :, 0] for j in predictors])
        self.scores[subjects] = (mean := np.einsum("pnk,nk->pn", scores, weights)).T
        if order > 1:
            scores -= mean[:, :, None]
            scores *= np.sqrt(weights)
            flat = scores.reshape(len(scores), -1)
            self.information -= flat @ flat.T


class _Posterior:
    """Averages the derivatives of some rows over the nodes of their subjects."""

    def __init__(self, at: Partials, weights: Floats, carry: Floats, z: Floats) -> None:
        self.at, self.weights, self.carry, self.z = at, weights, carry, z
        self._partials: dict[tuple[int, ...], Floats | None] = {}
        self._moments: dict[tuple[int, ...], Floats] = {}

    def partial(self, *order: int) -> Floats | None:
        if order not in self._partials:
            found = self.at(*order)
            if found is not None and not np.isfinite(found.sum()):
                found = np.where(self.weights > 0, found, 0.0)  # at nodes that the data rule out
            self._partials[order] = found
        return self._partials[order]

    def moments(self, *order: int) -> Floats:
        """Return each row's mean of a derivative, times (1, u) for each time it is in η."""
        if order not in self._moments:
            z, carry, weighted = self.z, self.carry, self.partial(*order) * self.weights
            if order == (0, 0):
                products = (z[:, None] * z).reshape(-1, z.shape[1])
                found = carry @ (weighted @ products.T).reshape(carry.shape) @ carry.mT
            elif order[0] == 0:
                found = carry @ (weighted @ z.T)[:, :, None]
            else:
                found = weighted.sum(axis=1)[:, None, None]
            self._moments[order] = found
        return self._moments[order]

    def add_information(self, slopes: list[Slopes], information: Floats) -> None:
        for a, b in combinations_with_replacement(slopes, 2):
            if self.partial(a.predictor, b.predictor) is not None:
                means = self.moments(a.predictor, b.predictor)[:, a.axis, b.axis]
                block = (a.X.T * means) @ b.X
                np.subtract.at(information, np.ix_(a.places, b.places), block)
                if a is not b:
                    np.subtract.at(information, np.ix_(b.places, a.places), block.T)


def _inverse_roots(curvatures: Floats) -> Floats:
    """Return triangular roots of the inverses, none of which is let be wider than the prior's.

    Heavy tails can make an h-likelihood flatter than that, or convex.
    """
    identity = np.eye(curvatures.shape[1])
    try:
        np.linalg.cholesky(curvatures - 0.999 * identity)
        lower = np.linalg.cholesky(curvatures)  # at a wild step, rounding can fail this one alone
    except np.linalg.LinAlgError:
        values, vectors = np.linalg.eigh(curvatures)
        values = np.maximum(values, np.maximum(0.999, 1e-10 * values[:, -1:]))
        lower = np.linalg.cholesky(vectors * values[:, None] @ vectors.mT)
    return np.linalg.inv(lower).mT
