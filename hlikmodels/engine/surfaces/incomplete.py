"""The likelihood of a multivariate normal or t, in its means, scatter and degrees of freedom."""

import numpy as np

from hlikmodels._typing import Floats, lazy
from hlikmodels.engine.incomplete.em import Expectation
from hlikmodels.engine.incomplete.fit import IncompleteFit
from hlikmodels.engine.incomplete.information import Information
from hlikmodels.engine.incomplete.sample import MultivariateT
from hlikmodels.engine.incomplete.tails import LEAST_DF, MOST_DF
from hlikmodels.engine.linalg import ascent_root
from hlikmodels.engine.surfaces.base import Surface

MOST_COLUMNS = 12


class IncompleteSurface(Surface):
    """Its points are laws, whose parameters are the means, the scatter's triangle and the df."""

    fit: IncompleteFit

    def __init__(self, fit: IncompleteFit) -> None:
        self.fit, self.p = fit, fit.sample.p
        if self.p > MOST_COLUMNS:
            raise ValueError(
                f"Adjusted profiles are limited to {MOST_COLUMNS} columns, not {self.p}."
            )
        self.maximum, self._upper = fit.law, np.triu_indices(self.p)
        self._free_df = fit.free_df and LEAST_DF < fit.law.df < MOST_DF

    @lazy
    def basis(self) -> Floats:
        sizes = np.diag(1 / np.linalg.norm(self.scores(self.maximum), axis=0))
        return sizes @ ascent_root(self.information(self.maximum, sizes))

    def at(self, state: MultivariateT) -> MultivariateT:
        return state

    def row(self, j: int) -> Floats:
        return np.eye(1, len(self.basis), j)[0] * self.fit.scale[j]

    def scores(self, point: MultivariateT) -> Floats:
        sample, precision, (a, b), found = self.fit.sample, point.inverse[0], self._upper, []
        for given in sample.conditionals(point):
            block, weights, pulls = given.block, given.weights[:, None], given.residuals @ precision
            # The precision of each pattern's observed values is K − KCK.
            lacking = precision[block.columns.T]
            lost = lacking.mT @ given.spread.T @ lacking
            observed = (precision - lost)[:, a, b].repeat(block.counts, axis=0)
            parts = [
                weights * pulls,
                (weights * pulls[:, a] * pulls[:, b] - observed) / (1 + (a == b)),
            ]
            if self._free_df:
                parts.append(given.mahalanobis.scores(point.df))
            found.append(np.column_stack(parts))
        return np.vstack(found)

    def information(self, point: MultivariateT, directions: Floats) -> Floats:
        """`point` is the top in the scatter, as that of any refit is."""
        state, (a, b) = Expectation(self.fit.sample, point), self._upper
        shifts, changes = directions[: self.p].T, np.empty((directions.shape[1], self.p, self.p))
        changes[:, a, b] = changes[:, b, a] = directions[self.p : self.p + len(a)].T
        information = Information(self.fit.sample, state, self._free_df)
        natural = information.along(shifts, changes, directions[-1] * information.free_df)
        # The mean bends in the natural parameters, which counts where it has a gradient.
        precision = point.inverse[0]
        bends = changes @ (precision @ state.first) @ precision @ shifts.T
        return natural + bends + bends.T
