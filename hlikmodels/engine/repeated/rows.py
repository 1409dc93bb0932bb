"""What needs a fit's rows one by one: their independent form, and the predicted effects."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy import sparse

from hlikmodels._arrays import blocks, row_dots
from hlikmodels._threads import numerics
from hlikmodels._typing import Floats, Ints, Matrix
from hlikmodels.engine.mixed.effects import Effects
from hlikmodels.engine.predictor import Predictor
from hlikmodels.engine.problem import Regression
from hlikmodels.engine.repeated.solution import RepeatedSolution
from hlikmodels.responses.families import Gaussian
from hlikmodels.responses.glm import GLMResponse
from hlikmodels.responses.links import MEAN_LINKS


class FittedRows:
    """The rows of a `regression`, at the covariance of its `solution`."""

    def __init__(self, regression: Regression, solution: RepeatedSolution) -> None:
        self.regression, self.solution, self.model = regression, solution, solution.model

    def _roots(self) -> Iterator[tuple[Ints, Floats]]:
        """Yield blocks of rows, −1 for none, with their parts of the `whitener`."""
        model = self.model
        for arm, table in model.layout.tables():
            k = table.shape[1]
            for some in blocks(len(table), k * k * (model.size if arm is None else 1), 1 << 19):
                rows, weights = table[some], model.response.root_weights
                first, pattern = model.layout.patterns(rows)
                values = model.matrices(rows[first], arm, self.solution.point.x, 0).values
                values = values + (rows[first] < 0)[..., None] * np.eye(k)
                roots = np.tril(np.linalg.inv(np.linalg.cholesky(values)))
                yield rows, roots[pattern] * (weights[rows] * (rows >= 0))[:, None]

    @cached_property
    @numerics
    def whitener(self) -> Matrix:
        """The sparse W for which W'W is K: each row less its regression on the earlier ones."""
        parts = []
        for rows, roots in self._roots():
            (block, a, b), rows = np.nonzero(roots), rows.astype(np.int32)
            parts.append((roots[block, a, b], rows[block, a], rows[block, b]))
        entries, *places = map(np.concatenate, zip(*parts, strict=True))
        return sparse.csr_array((entries, tuple(places)), (self.model.response.n,) * 2)

    @numerics
    def whiten(self, values: Floats) -> Floats:
        """Multiply by a root of V⁻¹, which mixes only rows that are correlated."""
        whitened, first = np.empty(values.shape), self.model.effects
        for rows, roots in self._roots():  # which take less memory than the whole `whitener`
            product = roots @ values[rows].reshape(*rows.shape, -1)
            whitened[rows[rows >= 0]] = product.reshape(*rows.shape, *values.shape[1:])[rows >= 0]
        if first:
            Z = self.whitener @ self.model.layout.effects.Z
            loading = self.model.outer_loading(self.solution.point.x)[:first, :first]
            squares, vectors = np.linalg.eigh(loading.T @ (Z.T @ Z @ loading))
            roots, vectors = np.sqrt(1 + squares.clip(0)), loading @ vectors
            shifts = vectors / (roots * (1 + roots)) @ vectors.T @ (Z.T @ whitened)
            for some in blocks(len(values), values[0].size, 1 << 20):
                whitened[some] -= Z[some] @ shifts
        return whitened

    @property
    def independent(self) -> Regression:
        """The regression with the same likelihood of β, whose rows are independent."""
        y = self.whiten(self.model.response.y - self.regression.offset)
        response = GLMResponse(Gaussian(MEAN_LINKS["identity"], y))
        known = {"dispersion": Predictor.known(0.0)}
        X, prior = self.whiten(self.regression.X), self.regression.prior
        return Regression(response, X, further=known, first_prior=prior)

    @numerics
    def effects(self, k: int) -> tuple[Floats, Floats]:
        """Return term k's predicted effects and their errors, each of shape (width, levels).

        The errors allow for that of the coefficients, and take θ as known.
        """
        model, point, term = self.model, self.solution.point, self.model.terms[k]
        law, to_user, first = term.law, model.coordinates.to_user, model.effects
        covariance = law.covariance(point.x[model.spans[k]])
        covariance = covariance * self.solution.components[k].estimates.any()
        moves = sparse.kron(covariance @ law.basis.T, sparse.eye_array(law.levels))
        shared = self.whitener @ Effects([term]).Z @ moves  # the effects' covariance with the rows
        pulls, Z = shared.T @ self.whitener, model.layout.effects.Z
        residuals = model.response.y - self.regression.predictor(self.solution.coefficients)
        estimates = pulls @ (residuals + Z @ point.residual[:first])
        lost = (
            pulls @ Z @ point.root[:first]
            + pulls @ self.regression.X @ to_user @ point.root[model.mean]
        )
        prior = (law.basis @ covariance @ law.basis.T).diagonal().repeat(law.levels)
        variances = prior - shared.power(2).sum(axis=0) + row_dots(lost, lost)
        return estimates.reshape(law.width, -1), np.sqrt(variances.clip(0)).reshape(law.width, -1)
