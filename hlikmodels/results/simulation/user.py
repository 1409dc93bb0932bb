"""Replicas of a likelihood that the user wrote."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np

from hlikmodels._typing import Floats, Ints
from hlikmodels.engine.user.fit import UserFit
from hlikmodels.results.simulation.replicas import Replica


class UserReplica(Replica[UserFit]):
    obstacle = (
        "a log-likelihood of your own does not say how to draw data. Give hm.study() a function "
        "that does, or for a Likelihood use bootstrap(kind='cases')"
    )

    def __init__(self, fit: UserFit) -> None:
        self.n = fit.function.n
        start = np.where(fit.separation == 0, fit.coefficients, fit.function.start)
        start = np.where(fit.boundary, fit.function.start, start)
        self.function = replace(fit.function, start=start, gradient=None, hessian=None)

    def with_rows(self, rows: Ints, copies: Ints | None) -> Self:
        loglike = partial(_some_rows, self.function.loglike, rows)
        return self._but(function=replace(self.function, loglike=loglike, n=len(rows)))

    def fit(self) -> UserFit:
        return UserFit(self.function)


def _some_rows(loglike: Callable[..., Any], rows: Ints, /, **parameters: Any) -> Floats:
    return np.asarray(loglike(**parameters))[rows]
