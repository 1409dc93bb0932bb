"""The restricted likelihood of the smooths' variances, where the likelihood is a parabola.

That is exact for a linear model. In any other it has the right slope at the variances of the fit,
so alternating between the two finds the maximum. None of this reads a row.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np

from hlikmodels._typing import Floats
from hlikmodels.latent.smooth import SmoothLaw, Spectrum

_MOST_SWEEPS = 200
_LEAST_EFFECT = 0.5
_SETTLED = 1e-7  # a gain in the log-likelihood


@dataclass(frozen=True, eq=False)
class Quadratic:
    """The posterior of the penalised coefficients of the `laws`, at some `logs` of their τ."""

    laws: Sequence[SmoothLaw]
    logs: Floats
    covariance: Floats  # over the dispersion
    moves: Floats  # the columns of `Spectrum.of`
    dispersions: Floats  # for each law
    # If Pearson's statistic estimates the dispersion: that, with the penalty, and its df.
    residual: tuple[float, float] | None = None

    @cached_property
    def spans(self) -> list[slice]:
        ends = accumulate((len(law.penalised) for law in self.laws), initial=0)
        return [slice(*pair) for pair in pairwise(ends)]

    @property
    def coefficients(self) -> Floats:
        return self.moves[:, 0]

    def tilted(self, moves: Floats) -> "Quadratic":
        return replace(self, moves=np.column_stack([self.coefficients, moves]))

    def spectrum(self, j: int) -> Spectrum:
        """Return that of law j, with the others' variances held."""
        span, precision = self.spans[j], np.exp(-self.logs[j])
        return Spectrum.of(
            self.covariance[span, span], precision, self.moves[span], self.dispersions[j]
        )

    def at(self, j: int, log: float) -> "Quadratic":
        """Give law j another variance, by Woodbury's identity."""
        span, change = self.spans[j], np.exp(-log) - np.exp(-self.logs[j])
        cross, own = self.covariance[:, span], self.covariance[span, span]
        inverse = np.linalg.inv(np.eye(len(own)) + change * own)
        # Its own block is found apart, since a difference would lose what a large penalty leaves.
        covariance = self.covariance - change * cross @ inverse @ cross.T
        covariance[:, span] = cross @ inverse
        covariance[span] = covariance[:, span].T.copy()
        moves = self.moves - change * cross @ inverse @ self.moves[span]
        moves[span] = inverse @ self.moves[span]
        logs, dispersions, residual = self.logs.copy(), self.dispersions, self.residual
        logs[j] = log
        if residual is not None:
            squares = residual[0] + change * self.coefficients[span] @ moves[span, 0]
            residual = max(squares, 1e-8 * residual[0]), residual[1]
            dispersions = np.full(len(logs), residual[0] / residual[1])
        changes = {"covariance": covariance, "moves": moves, "dispersions": dispersions}
        return replace(self, logs=logs, residual=residual, **changes)

    def at_all(self, logs: Floats) -> "Quadratic":
        moved = self
        for j in np.flatnonzero(logs != self.logs).tolist():
            moved = moved.at(j, logs[j])
        return moved

    def best(self, reach: Floats) -> tuple[Floats, float]:
        """Return the best `logs` within `reach` of these, and how much better they are."""
        moved, total = self, 0.0
        for _ in range(_MOST_SWEEPS):
            gained = 0.0
            for j, law in enumerate(self.laws):
                ends = self.logs[j] - reach[j], self.logs[j] + reach[j]
                log, gain = moved.spectrum(j).best(law, moved.logs[j], ends)
                moved, gained = moved.at(j, log), gained + gain
            total += gained
            # The fit that follows will change the parabola by more than is left.
            if gained < max(_SETTLED, 1e-6 * min(total, 100)):
                break
        return moved.logs, total

    def smoothing_error(self) -> Floats:
        """Return a root of what the error of the variances adds, as weights on the coefficients.

        A parameter's share is its covariance with the coefficients, times this.
        """
        columns = [np.empty((len(self.moves), 0))]
        for j, span in enumerate(self.spans):
            if self.laws[j].is_estimated:
                own = self.spectrum(j).smoothing_error(self.logs[j])
                columns.append(np.zeros((len(self.moves), own.shape[1])))
                columns[-1][span] = own
        return np.hstack(columns)

    def with_design_effects(self, sandwich: Floats, usual: float) -> "Quadratic":
        """Estimate each dispersion from the `sandwich` covariance, which used the present ones.

        A smooth is then as flexible as the clusters allow, whatever the scale of the weights.
        None falls far below the `usual` one: a rough fit would shrink the sandwich without end.
        """
        precisions = np.repeat(np.exp(-self.logs), [len(law.penalised) for law in self.laws])
        by_prior = np.repeat(self.dispersions, [len(law.penalised) for law in self.laws])
        dispersions = self.dispersions.copy()
        for j, span in enumerate(self.spans):
            cross = self.covariance[span]
            through = (cross**2 * precisions).sum(axis=0)
            seen = np.trace(sandwich[span, span]) - through @ by_prior
            expected = np.trace(cross[:, span]) - through.sum()
            if expected > 1e-9 * through.sum():
                dispersions[j] = np.fmax(seen / expected, _LEAST_EFFECT * usual)
        return replace(self, dispersions=dispersions, residual=None)
