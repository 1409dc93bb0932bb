"""What a quantity is, and those that every regression has."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

import numpy as np

from hlikmodels._typing import Floats, Ints
from hlikmodels.inference.mixtures import ProbabilityScale
from hlikmodels.inference.quantities.linearised import Linearised
from hlikmodels.inference.quantities.predictor import (
    FurtherRows,
    LinearPredictor,
    PredictionModel,
    independent_noise,
)
from hlikmodels.responses.base import Predictors

Model = TypeVar("Model", bound=PredictionModel)
AnyPredictor = LinearPredictor[PredictionModel]


class Quantity(ABC, Generic[Model]):
    """Something to predict at some points: a monotone `transform` of what is linearised.

    Attributes
    ----------
    scale : ProbabilityScale or None
        Where the error of a probability is normal. If None, that of what is linearised is.
    follows_variances : bool
        Whether it moves with the variances even where the rows' random effects are left out.
    averages_link : bool
        Whether a posterior reports the transform of the mean, and not the mean of the transform.
    """

    scale: ProbabilityScale | None = None
    follows_variances = False
    averages_link = False

    @abstractmethod
    def linearise(self, eta: LinearPredictor[Model]) -> Linearised:
        """Return the quantity at each point, before its `transform`."""

    def transform(self, values: Floats) -> Floats:
        return values

    def slopes(self, values: Floats) -> Floats | None:
        """Differentiate `transform`; None if it changes nothing."""
        return None

    @np.errstate(all="ignore")
    def evaluate(self, eta: LinearPredictor[Model]) -> Linearised:
        """Return the quantity itself, ready to be averaged or compared."""
        found = self.linearise(eta)
        return found.chain(self.transform(found.value), self.slopes(found.value))

    def ends(self, limits: Floats) -> Floats:
        """Transform the end of an interval, which unlike an estimate may lie out of range."""
        return self.transform(limits)

    def beside(self, eta: LinearPredictor[Model], values: Floats) -> dict[str, Floats]:
        """Return other estimates at the same points, given the `values` that were linearised."""
        return {}

    def contrasts(self, eta: LinearPredictor[Model]) -> Floats | None:
        """Return for each row the contrast of coefficients whose t distribution it follows."""
        return None if eta.cases.terms else eta.cases.contrasts

    def by_point(self, by_row: Floats) -> Floats:
        """Give each point the value of its row, or the largest of its rows."""
        return by_row


class Link(Quantity[PredictionModel]):
    """The linear predictor."""

    averages_link = True

    def linearise(self, eta: AnyPredictor) -> Linearised:
        return eta.relative


class Logged(Quantity[Model]):
    """A quantity whose logarithm is linearised."""

    def transform(self, values: Floats) -> Floats:
        return np.exp(values)

    slopes = transform


class Risk(Logged[PredictionModel]):
    """The exponential of the linear predictor, such as a hazard ratio."""

    def linearise(self, eta: AnyPredictor) -> Linearised:
        return eta.relative


@dataclass(frozen=True)
class Mean(Link):
    """The `mean` of the response, a function of η that also returns its slope.

    The ends of an interval stop at the edges of the `range` of η; so do estimates if `bounded`.
    """

    mean: Callable[[Floats], tuple[Floats, Floats]]
    range: tuple[float, float] = -np.inf, np.inf
    bounded: bool = False

    def transform(self, values: Floats) -> Floats:
        return self.ends(values) if self.bounded else self.mean(values)[0]

    def slopes(self, values: Floats) -> Floats:
        return self.mean(values)[1]

    def ends(self, limits: Floats) -> Floats:
        return self.mean(np.clip(limits, *self.range))[0]


@dataclass(frozen=True)
class JointMean(Quantity[PredictionModel]):
    """A `mean` that depends on `further` predictors too, and has no link."""

    mean: Callable[[Predictors], tuple[Floats, Predictors]]
    further: Sequence[FurtherRows]

    follows_variances = True

    def linearise(self, eta: AnyPredictor) -> Linearised:
        if not eta.model.scaled:  # the errors of all the predictors must be found together
            eta = replace(eta.model, scaled=True).at(eta.cases, eta.errors)
        predictors = [eta.relative, *map(eta.further, self.further)]
        mean, slopes = self.mean([each.value for each in predictors])
        return Linearised.function(mean, predictors, slopes)


@dataclass(frozen=True)
class NewObservation(Link):
    """A normal observation around the linear predictor, with this log `dispersion`."""

    dispersion: FurtherRows

    def linearise(self, eta: AnyPredictor) -> Linearised:
        variances = np.exp(self.dispersion.values(eta.model.fit))
        return eta.relative + independent_noise(variances, "observation")

    def contrasts(self, eta: AnyPredictor) -> None:
        """Its error is mostly its own, whatever the clusters."""


@dataclass(frozen=True)
class OverPoints(Quantity[Model]):
    """A quantity with several points for each row: point i is at ``at[i]`` for ``rows[i]``."""

    rows: Ints
    at: Floats

    follows_variances = True

    def by_point(self, by_row: Floats) -> Floats:
        return by_row[self.rows]
