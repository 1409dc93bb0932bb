"""All that estimation needs to know of a model and its data."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from hlikmodels._arrays import group_sums
from hlikmodels._typing import Floats, Ints
from hlikmodels.engine.deferred import Deferred, amended
from hlikmodels.engine.mixed.effects import Effects
from hlikmodels.engine.problem import Regression, RegressionPoint
from hlikmodels.responses.base import Response


@dataclass(frozen=True)
class Options:
    """How to estimate.

    Attributes
    ----------
    method : str, optional
        With random effects, by default ML where the marginal has a closed form, else HL(1,1).
        Without them, by default ML.
    quadrature : int or "auto", optional
        Nodes for ML. "auto" takes as many as it needs; where the model allows none, it is the
        best approximation that it does allow.
    firth : float
        The weight of Firth's penalty.
    criterion : float, optional
        Stop early, by SAS's relative gradient criterion.
    observed : bool
        Whether errors come from the observed information, in all the parameters together.
    pearson : bool
        Whether to scale the likelihood by Pearson's statistic over its degrees of freedom.
    """

    method: str | None = None
    quadrature: int | str | None = None
    firth: float = 0.0
    criterion: float | None = None
    observed: bool = False
    pearson: bool = False


@dataclass(frozen=True)
class Sandwich:
    """The independent units of a sandwich covariance.

    Attributes
    ----------
    cluster : ndarray of int
        Each row's unit.
    unit_counts : ndarray or None
        How many independent units each stands for; None for one.
    """

    cluster: Ints
    unit_counts: Floats | None = None

    def scores(self, point: RegressionPoint, along: Floats) -> Floats:
        """Return each unit's score along each column of `along`."""
        return group_sums(self.cluster, point.score_residuals(along), int(self.cluster.max()) + 1)


@dataclass(frozen=True, eq=False, repr=False)
class Spec:
    """A model and its data, as arrays.

    Attributes
    ----------
    effects, dispersion_effects : Effects or None
        The random terms of the mean, and those of the log dispersion.
    counts : ndarray or None
        How many identical rows each row stands for.
    parts : tuple of Regression
        The blocks of a block-diagonal `regression`, which are then fitted apart.
    """

    regression: Deferred[Regression] = Deferred()  # noqa: RUF009
    effects: Effects | None = None
    options: Options = Options()
    sandwich: Sandwich | None = None
    dispersion_effects: Effects | None = None
    counts: Floats | None = None
    parts: tuple[Regression, ...] = ()

    @classmethod
    def stacked(
        cls, response: Response, X: Floats, offset: Floats | float, **rest: object
    ) -> "Spec":
        """Give each run of ``len(X)`` rows of `response` its own coefficients for X."""
        runs = np.arange(response.n).reshape(-1, len(X))
        parts = tuple(Regression(response.take(rows), X, offset) for rows in runs)
        return cls(partial(_block_diagonal, response, X, offset), parts=parts).but(**rest)

    def but(self, **changes: object) -> "Spec":
        """Change some fields. Another regression has no `parts`."""
        return amended(self, **({"parts": ()} if "regression" in changes else {}) | changes)

    def with_options(self, **changes: object) -> "Spec":
        """Change some of the `options`."""
        return self.but(options=replace(self.options, **changes))  # type: ignore[arg-type]


def _block_diagonal(response: Response, X: Floats, offset: Floats | float) -> Regression:
    count = response.n // len(X)
    offsets = np.tile(offset, count) if np.ndim(offset) else offset
    return Regression(response, np.kron(np.eye(count), X), offsets)
