"""Proper multiple imputation of the cause of a failure.

Under proportional cause-specific hazards, the log odds of one cause against another are linear in
the covariates and the frailties, plus a function of time. A chain of logistic regressions, each of
one cause against the later ones, is fitted to the failures of known cause.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.special import expit, logit

from hlikmodels._arrays import dense_rank
from hlikmodels._threads import numerics
from hlikmodels._typing import Floats, Ints
from hlikmodels.engine.estimate import estimate
from hlikmodels.engine.linalg import inverse_root
from hlikmodels.engine.mixed.effects import Effects
from hlikmodels.engine.problem import Regression
from hlikmodels.engine.spec import Options, Spec
from hlikmodels.responses.families import Binomial
from hlikmodels.responses.glm import GLMResponse


class CauseOdds:
    """The approximate posterior of the log odds that `y` is 1, from the rows with a weight."""

    def __init__(self, y: Floats, weights: Floats, X: Floats, effects: Effects | None) -> None:
        # A prior worth one failure per coefficient keeps rare causes from being ruled out.
        prior = X.shape[1] / weights.sum()
        y = (y + prior * np.average(y, weights=weights)) / (1 + prior)
        response = GLMResponse(Binomial(Binomial.links["logit"], y), weights)
        regression = Regression(response, X)
        self.fit = estimate(Spec(regression, effects, Options("ML")))
        if not self.fit.convergence.converged:
            raise ValueError(
                "The model that imputes unknown causes did not converge. Use fewer covariates."
            )

    @numerics
    def draw(self, rng: np.random.Generator) -> Floats:
        """Return every row's log odds at one draw of the coefficients and the effects."""
        if not self.fit.is_mixed:
            fit = self.fit.fixed
            root = inverse_root(fit.point.information)[0]
            return fit.regression.predictor(fit.x + root @ rng.standard_normal(len(root)))
        mode, with_beta = self.fit.mixed.laplace.mode, self.fit.mixed.laplace.fixed_roots[1]
        # A force with covariance H displaces the standardised effects with covariance H⁻¹.
        noise = np.sqrt(mode.derivatives.weights) * rng.standard_normal(len(mode.eta))
        force = mode.scaled_Z.Zt_times(noise)
        force += rng.standard_normal(len(force))
        eta = mode.eta + with_beta @ rng.standard_normal(with_beta.shape[1])
        return eta + mode.scaled_Z.predictor(mode.factor.solve(force))


def impute_causes(
    status: Ints,
    stop: Floats,
    X: Floats,
    weights: Floats | None,
    effects: Effects | None,
    generators: list[np.random.Generator],
) -> Iterator[Ints]:
    """Yield `status` once for each generator, with a drawn cause in place of each −1."""
    failed = np.flatnonzero(status)
    cause = status[failed]
    # The function of time is smooth in its rank, whose logit is like log time.
    rank = dense_rank(stop[failed])[1]
    ties = np.bincount(rank)
    share = ((np.cumsum(ties) - ties / 2) / len(failed))[rank]
    X = np.column_stack([np.ones(len(failed)), logit(share), share, share**2, X[failed]])
    weights = np.ones(len(failed)) if weights is None else weights[failed]
    weights = weights * (np.count_nonzero(weights) / weights.sum())
    if effects is not None:
        terms = [replace(t, codes=t.codes[failed], values=t.values[failed]) for t in effects.terms]
        effects = Effects(terms)
    # The commonest cause comes last, as the contrast in every link of the chain.
    known, counts = np.unique(cause[cause > 0], return_counts=True)
    order = known[np.argsort(counts, kind="stable")]
    chain = [
        CauseOdds(1.0 * (cause == code), weights * np.isin(cause, order[k:]), X, effects)
        for k, code in enumerate(order[:-1])
    ]
    for rng in generators:
        drawn = cause.copy()
        for code, odds in zip(order, chain, strict=False):
            drawn[(drawn < 0) & (rng.random(len(drawn)) < expit(odds.draw(rng)))] = code
        completed = status.copy()
        completed[failed] = np.where(drawn < 0, order[-1], drawn)
        yield completed
