"""The covariance of a model's rows as a function of its parameters θ, and where θ may lie."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import cast

import numpy as np
from scipy.linalg import block_diag

from hlikmodels._typing import Bools, Floats, Ints
from hlikmodels.engine.conditioning import column_coordinates
from hlikmodels.engine.domain import Cone, Domain
from hlikmodels.engine.mixed.effects import EffectTerm
from hlikmodels.engine.repeated.batch import Batch
from hlikmodels.engine.repeated.patterns import Layout
from hlikmodels.engine.spec import Spec
from hlikmodels.latent.base import Range
from hlikmodels.responses.repeated import Matrices, Repeated

MOST_ENTRIES = 30_000_000  # of one matrix's derivatives in all the parameters
_EXACT = 1e-24  # of the outcome's sum of squares


class RepeatedModel:
    """The condensed data of a `spec`. θ holds the residuals' parameters, then each term's.

    The outcome is taken as its residual from least squares, whose coefficients are `origin`.
    """

    def __init__(self, spec: Spec) -> None:
        regression, response = spec.regression, cast(Repeated, spec.response)
        self.response, self.terms = response, spec.effects.terms if spec.effects else ()
        self.layout, self.coordinates = (
            Layout(response, self.terms),
            column_coordinates(regression.X, regression.prior),
        )
        ends = np.cumsum([response.size, *(term.law.size for term in self.terms)])
        self.spans, self.size = list(map(slice, ends, ends[1:])), int(ends[-1])
        self.p, self.effects = self.coordinates.to_user.shape[1], self.layout.effects.size
        self.mean = slice(self.effects, self.effects + self.p)  # X among the columns [Z X y]
        self.width = self.effects + self.p + 1
        self._refuse_if_large()
        y = response.y - regression.offset
        self.batches = list(self.layout.batches(regression.X, y, self.coordinates.to_user))
        self.prior = regression.prior and regression.prior.through(self.coordinates.to_user)
        self.origin, self.variance = self._take_residuals()

    @cached_property
    def prior_gram(self) -> Floats:
        """What the prior adds to A'KA, as rows of known variance whose outcome is 0."""
        if self.prior is None:
            return np.zeros((self.width,) * 2)
        rows = np.column_stack([self.prior.root, -self.prior.root @ self.origin])
        return np.pad(rows.T @ rows, (self.effects, 0))

    def _refuse_if_large(self) -> None:
        rows, structure = int(self.layout.sizes.max()), self.response.structure
        visits = max(rows, structure.visits or 0)
        if self.size * max(visits, self.width) ** 2 > MOST_ENTRIES:
            what = f"{self.width - 1:,} coefficients and effects that subjects share"
            raise ValueError(
                f"The covariance has {self.size:,} parameters, and the model has "
                f"{f'{visits:,} correlated rows' if visits > self.width else what}. The limit is "
                f"{MOST_ENTRIES:,} for the first number times the square of the second."
            )

    def _take_residuals(self) -> tuple[Floats, float]:
        columns = [batch.data[..., -self.p - 1 :] for batch in self.batches]
        gram = np.sum([np.tensordot(each, each, ((0, 1), (0, 1))) for each in columns], axis=0)
        if self.prior:  # in units of the outcome's variance, which is near enough for a start
            gram[:-1, :-1] += self.prior.precision * np.var(self.response.y)
        origin = np.linalg.solve(gram[:-1, :-1], gram[:-1, -1])
        for each in columns:
            each[..., -1] -= each[..., :-1] @ origin
        squares = sum(float(np.sum(each[..., -1] ** 2)) for each in columns)
        free = self.p - (len(self.prior.root) if self.prior else 0)
        if self.response.n <= free or squares <= _EXACT * gram[-1, -1]:
            raise ValueError("The fixed terms fit the outcome exactly, so it has no covariance.")
        return origin, squares / (self.response.n - free)

    @cached_property
    def constant(self) -> float:
        """What the weights and the normal density add to the log-likelihood."""
        return float(np.log(self.response.root_weights / np.sqrt(2 * np.pi)).sum())

    @cached_property
    def log_volume(self) -> float:
        """That of the user's coefficients, for a unit of the working ones."""
        return np.linalg.slogdet(self.coordinates.to_user[~self.coordinates.aliased])[1]

    @cached_property
    def sampling_variances(self) -> list[Floats]:
        """For each term, about the error variance of a level's effects."""
        weights = self.response.root_weights**2 / self.variance
        return [term.law.levels / (weights @ term.values**2) for term in self.terms]

    @cached_property
    def ranges(self) -> list[Range]:
        """Each term starts with an equal share of half the variance."""
        share, found = self.response.n / max(2 * len(self.terms), 1), []
        for term, sampling in zip(self.terms, self.sampling_variances, strict=True):
            law = term.law
            found.append(law.range(share * sampling / (law.levels * law.width), sampling))
        return found

    @cached_property
    def distances(self) -> tuple[float, float]:
        """The least and the typical distance between a subject's neighbouring coordinates."""
        response, gaps = self.response, [np.empty(0)]
        for batch in self.batches if response.structure.visits is None else ():
            steps = np.linalg.norm(np.diff(response.visit[batch.rows], axis=1), axis=2)
            gaps.append(steps[self._neighbours(batch.rows) & (steps > 0)])
        every = np.concatenate(gaps)
        return (float(every.min()), float(np.median(every))) if len(every) else (1.0, 1.0)

    def _neighbours(self, rows: Ints) -> Bools:
        return (np.diff(self.response.subject[rows], axis=1) == 0) & (rows[:, 1:] >= 0)

    @cached_property
    def residual_moments(self) -> tuple[Floats, Floats]:
        """Each arm's mean products of the residuals, and their counts.

        They are by visit or, without a list of visits, for two neighbouring rows.
        """
        response, size = self.response, self.response.structure.visits or 2
        sums, counts = np.zeros((2, response.arms * size * size))
        for batch in self.batches:
            rows, residuals = batch.rows, batch.data[..., -1:]
            subjects, places = response.subject[rows], np.arange(rows.shape[1])
            pairs = (subjects[:, :, None] == subjects[:, None]) & (rows >= 0)[:, :, None]
            pairs &= (rows >= 0)[:, None]
            if response.structure.visits:
                cells = response.visit[rows][:, :, None] * size + response.visit[rows][:, None]
            else:
                cells = np.abs(places[:, None] - places)
                pairs &= cells < 2
            cells = (response.arm[rows][:, :, None] * size * size + cells)[pairs]
            sums += np.bincount(cells, batch.outer_sums(residuals, residuals)[pairs], len(sums))
            counts += np.bincount(cells, (batch.counts[:, None, None] * pairs)[pairs], len(sums))
        moments, counts = np.reshape([sums / counts.clip(1), counts], (2, -1, size, size))
        if not response.structure.visits:
            moments[:, 1], counts[:, 1] = moments[:, 0, ::-1], counts[:, 0, ::-1]
        variances = np.einsum("ajj->aj", moments)  # a view
        variances[variances < _EXACT * self.variance] = self.variance
        return moments, counts

    def least_eigenvalues(self, theta: Floats) -> Floats:
        """Return that of each arm's Σ, in units of the residuals' moments; 1 without visits."""
        found = np.ones(self.response.arms)
        for arm, (_, whole) in enumerate(self.whole_matrices(theta, 0)):
            sd = np.sqrt(self.residual_moments[0][arm].diagonal())
            found[arm] = np.linalg.eigvalsh(whole.values / np.outer(sd, sd))[0]
        return found

    @cached_property
    def domain(self) -> Domain:
        """Bounds on θ. The residuals' covariance must be positive definite besides."""
        structure, arms, ranges = self.response.structure, self.response.arms, self.ranges
        lower = np.concatenate([np.tile(structure.lower, arms), *(each.lower for each in ranges)])
        upper = np.concatenate([np.tile(structure.upper, arms), *(each.upper for each in ranges)])
        if structure.visits is not None:  # whose matrix is singular on its bounds
            lower[: self.response.size], upper[: self.response.size] = -np.inf, np.inf
        else:  # a range stops where the likelihood has all but ceased to change
            lower[: self.response.size][np.tile(structure.powers, arms) == 0] = (
                self.distances[0] / 15
            )
        cones = (
            Cone(span.start + each.matrix, each.floor)
            for span, each in zip(self.spans, ranges, strict=True)
            if each.matrix is not None and each.floor is not None
        )
        return Domain(lower, upper, tuple(cones))

    def whole_matrices(self, theta: Floats, order: int) -> Iterator[tuple[slice, Matrices]]:
        """Yield each arm's parameters and its covariance of all the visits, if they are listed."""
        response = self.response
        for span in map(response.span, range(response.arms if response.structure.visits else 0)):
            yield span, Matrices(*response.structure.derivatives(theta[span], None, order))

    def positions(self, batch: Batch) -> Ints:
        """List the parameters in which `matrices` differentiates."""
        every = np.arange(self.size)
        if batch.arm is not None:
            return every[self.response.span(batch.arm)]
        spans = [slice(self.response.size), *(self.spans[k] for k in self.layout.inner)]
        return np.concatenate([every[span] for span in spans])

    def matrices(self, rows: Ints, arm: int | None, theta: Floats, order: int) -> Matrices:
        """Differentiate the covariance of a batch's patterns, which has zeros for absent rows.

        Second derivatives are those in the leading parameters; the others enter linearly.
        """
        response = self.response
        if arm is not None:
            whole, *rest = response.structure.derivatives(theta[response.span(arm)], None, order)
            shared = (None if each is None else each[None] for each in rest)
            return Matrices(whole * ((rows >= 0)[:, :, None] & (rows >= 0)[:, None]), *shared)
        values, first, second = response.matrices(theta, rows, order)
        for k in self.layout.inner:
            slopes = self._term_slopes(self.terms[k], rows)
            values += np.tensordot(theta[self.spans[k]], slopes, (0, 1))
            first = None if first is None else np.concatenate([first, slopes], axis=1)
        return Matrices(values, first, second)

    def _term_slopes(self, term: EffectTerm, rows: Ints) -> Floats:
        z, codes = self.layout.weighted(term.values, rows)[:, None], term.codes[rows]
        together = codes[:, None, :, None] == codes[:, None, None]
        return z @ _units(term) @ z.swapaxes(2, 3) * together

    @cached_property
    def outer_slopes(self) -> list["OuterSlope"]:
        """The derivatives of the covariance of the effects that reach across blocks."""
        terms = zip(self.layout.outer, self.layout.effects.spans, strict=True)
        return [
            OuterSlope(self.spans[k].start + j, columns, unit)
            for k, columns in terms
            for j, unit in enumerate(_units(self.terms[k]))
        ]

    def outer_loading(self, theta: Floats) -> Floats:
        """Return Λ, for which ΛΛ' is that covariance, and which leaves X and y as they are."""
        laws = ((self.terms[k].law, theta[self.spans[k]]) for k in self.layout.outer)
        parts = (np.kron(law.loading(own), np.eye(law.levels)) for law, own in laws)
        return block_diag(*parts, np.eye(self.p + 1))


@dataclass(frozen=True)
class OuterSlope:
    """The derivative in θ[`position`] of the covariance of some `columns` of [Z X y]."""

    position: int
    columns: slice
    unit: Floats  # that within each level

    def times(self, matrix: Floats) -> Floats:
        """Multiply a `matrix` that has a row for each column of [Z X y]."""
        product, part = np.zeros_like(matrix), matrix[self.columns]
        product[self.columns] = (self.unit @ part.reshape(len(self.unit), -1)).reshape(part.shape)
        return product


def _units(term: EffectTerm) -> Floats:
    """Differentiate the covariance of a level's effects, which is linear in its parameters."""
    return np.equal.outer(np.arange(term.law.size), term.law.positions).astype(float)
