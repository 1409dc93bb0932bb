"""Tests and intervals for parameters that have bounds, as those of a user's likelihood may."""

from functools import cached_property

import numpy as np

from hlikmodels._threads import numerics
from hlikmodels._typing import Bools
from hlikmodels.engine.fit import Fit
from hlikmodels.inference.hypotheses import Hypothesis, wald_limits
from hlikmodels.inference.profile import hauck_donner
from hlikmodels.inference.reported import Inference

FAR = 5  # standard errors


class BoundedInference(Inference):
    """Profiles a parameter whose Wald interval would cross a bound."""

    def __init__(self, fit: Fit, choice: str) -> None:
        super().__init__(fit, ~_can_be_zero(fit), choice)

    @property
    def testable(self) -> Bools:
        return ~self.exempt

    def is_possible(self, hypothesis: Hypothesis) -> bool:
        return not self.fit.likelihood.forbids(hypothesis.L, hypothesis.values)

    @cached_property
    def flagged(self) -> Bools:
        if not (self.fit.has_likelihood and (far := far_from_zero(self)).any()):
            return super().flagged
        return hauck_donner(self.fit, self.exempt | far, np.inf)

    @property
    def wald_misleads(self) -> Bools:
        return self.flagged | self._crosses_bound(0.05)

    def profiled(self, alpha: float) -> Bools:
        return self.needs_likelihood | (self._crosses_bound(alpha) & (self.choice == "auto"))

    def _crosses_bound(self, alpha: float) -> Bools:
        errors, df = self.corrected_errors()
        lower, upper = wald_limits(self.estimates, errors, alpha, df).T
        parameters, p = self.fit.parameters, len(errors)
        least, most = parameters.bounds[:p].T
        return parameters.boundary[:p] | (lower < least) | (upper > most)


def far_from_zero(inference: Inference) -> Bools:
    """Mark the parameters of a model with random effects whose refits at 0 would tell little.

    Nor need 0 mean anything for a parameter of the user's, such as the logarithm of a rate.
    """
    return inference.fit.is_mixed & (np.abs(inference.z) > FAR)


@numerics
def _can_be_zero(fit: Fit) -> Bools:
    lower, upper = fit.parameters.bounds[: len(fit.coefficients)].T
    possible = (lower <= 0) & (upper >= 0)
    for j in np.flatnonzero(possible & fit.has_likelihood).tolist():
        possible[j] = not fit.likelihood.forbids(np.eye(1, len(possible), j), np.zeros(1))
    return possible
