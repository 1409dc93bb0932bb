"""Cox's partial likelihood, with Breslow's or Efron's treatment of ties."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from hlikmodels._arrays import dense_rank
from hlikmodels._typing import Bools, Floats, Ints, lazy
from hlikmodels.responses.base import (
    DIRECTION_TOLERANCE,
    WEIGHTED_ROWS,
    Derivatives,
    Predictors,
    Response,
    take_rows,
    worst_first,
)
from hlikmodels.responses.censoring import Censoring
from hlikmodels.responses.event_draws import HazardDraws
from hlikmodels.responses.partial import Denominators, PartialDerivatives
from hlikmodels.responses.relative_risks import expose
from hlikmodels.responses.risk_sets import CensoringWeights, RiskSets


@dataclass(frozen=True)
class FollowUp:
    """Rows at risk over (start, stop], some of which end in an event.

    With several `causes`, each array holds the data's rows once for each.
    """

    stop: Floats
    event: Bools
    start: Floats | None = None
    strata: Ints | None = None
    weights: Floats | None = None
    censoring_weights: CensoringWeights | None = None
    causes: int = 1

    def with_censoring(self, competing: Bools, right_continuous: bool) -> Self:
        """Keep the `competing` rows at risk, by the censoring curve of these rows."""
        curve = Censoring(self.stop, ~(self.event | competing), self.strata, self.weights)
        return replace(self, censoring_weights=curve.censoring_weights(competing, right_continuous))


def levels_within(strata: Ints, moves: Floats) -> Ints:
    """Rank the rows by stratum, then by their `moves` along a direction, but for rounding."""
    values, rank = dense_rank(moves)
    steps = np.diff(values, prepend=values[0]) > DIRECTION_TOLERANCE
    return dense_rank(strata * len(values) + np.cumsum(steps)[rank])[1]


class RiskSetResponse(Response):
    """What the partial likelihoods of all tie methods have in common."""

    events: Floats

    predictors = ("log hazard ratio",)
    shift_invariant = unitless = True
    splits_ties = True
    # Whether tied events also compete with one another, not only with the survivors.
    ties_compete = True

    def __init__(self, follow_up: FollowUp) -> None:
        self.follow_up = follow_up
        self.n, self.causes = len(follow_up.stop), follow_up.causes
        weights = follow_up.weights
        self.events = follow_up.event * (1.0 if weights is None else weights)
        self.sets = RiskSets(
            follow_up.stop,
            self.events > 0,
            follow_up.start,
            follow_up.strata,
            split_ties=self.splits_ties,
        )
        self.layers = self.sets.layers(weights, follow_up.censoring_weights)
        self.is_censoring_weighted = follow_up.censoring_weights is not None

    @lazy
    def baseline_strata(self) -> Ints:
        return np.zeros(self.n, np.intp) if self.follow_up.strata is None else self.follow_up.strata

    def take(self, rows: Ints) -> Self:
        return self._of(replace(take_rows(self.follow_up, rows), causes=1), rows)

    def take_clusters(self, rows: Ints, copies: Ints) -> Self:
        if (strata := self.follow_up.strata) is None:
            return self.take(rows)
        # A stratum that lies within a cluster belongs to it, so each copy brings its own.
        sizes, codes = np.bincount(strata), strata[rows]
        pairs = dense_rank(copies * len(sizes) + codes)[1]
        within = np.bincount(pairs)[pairs] == sizes[codes]
        codes = dense_rank(np.where(within, len(sizes) + pairs, codes))[1]
        return self._of(replace(take_rows(self.follow_up, rows), strata=codes, causes=1), rows)

    def reweighted(self, factors: Floats) -> Self:
        weights = self.follow_up.weights
        return self._of(
            replace(self.follow_up, weights=factors * (1 if weights is None else weights))
        )

    def with_outcome(self, outcome: tuple[Floats, Ints]) -> Self:
        stop, cause = outcome
        event = (cause == 1 + np.arange(self.causes)[:, None]).ravel()
        return self._of(replace(self.follow_up, stop=np.tile(stop, self.causes), event=event))

    def _of(self, follow_up: FollowUp, rows: Ints | slice = slice(None)) -> Self:
        """Return the likelihood of other data, which stem from these `rows`."""
        weights = follow_up.weights
        if not (follow_up.event if weights is None else follow_up.event * weights).any():
            raise ValueError("The sample has no events.")
        if (old := self.follow_up.censoring_weights) is not None:
            follow_up = follow_up.with_censoring(old.weight[rows] > 0, old.right_continuous)
        return type(self)(follow_up)

    def sampler(self, fitted: Predictors) -> HazardDraws:
        data = self.follow_up
        return HazardDraws(data.stop, data.event, data.start, data.strata, fitted[0], self.causes)

    @property
    def why_no_sample(self) -> str:
        if self.follow_up.censoring_weights is not None:
            return (
                "Fine and Gray's model describes one cause and says nothing of the others. Use "
                "cause-specific hazards, or bootstrap(kind='cases') or kind='cluster'"
            )
        weights = self.follow_up.weights
        return "" if weights is None or (weights == 1).all() else WEIGHTED_ROWS

    def columns(self, outcome: tuple[Floats, Ints]) -> dict[str, NDArray]:
        return {"time": outcome[0], "status": outcome[1]}

    @lazy
    def survives_sampling(self) -> bool:
        return self.n >= 100 * len(self.sets.segments.starts)

    def higher_weights(self, at: Derivatives, predictors: Predictors) -> tuple[Floats, Floats]:
        """The baseline hazard is held fixed."""
        return at.weights, at.weights

    def violated_constraints(self, direction: Floats, most: int) -> csr_array:
        # The likelihood never falls if each event has the highest value in its risk set.
        sets = self.sets
        order = np.argsort(direction)
        rank = np.empty(self.n, np.intp)
        rank[order] = np.arange(self.n)
        highest = np.max([sets.largest(layer, rank) for layer in self.layers], axis=0)
        if not self.ties_compete:
            highest[sets.event_cells] = highest[sets.survivor_cells]
        events = np.flatnonzero(sets.event & (highest[sets.join] >= 0))
        rivals = order[highest[sets.join[events]]]
        worst = worst_first(direction[rivals] - direction[events], most)
        rows = np.column_stack([events[worst], rivals[worst]]).ravel()
        signs = np.tile([1.0, -1.0], len(worst))
        return csr_array((signs, rows, np.arange(0, len(rows) + 1, 2)), (len(worst), self.n))

    def limit(self, direction: Floats) -> Self:
        # Rows with a lower value drop out of an event's risk set: each value is a stratum.
        levels = levels_within(self.baseline_strata, direction)
        return type(self)(replace(self.follow_up, strata=levels))


class Efron(RiskSetResponse):
    """Tied events leave the risk set gradually, each by an equal share."""

    curvature_growth = 1.0

    def __init__(self, follow_up: FollowUp) -> None:
        super().__init__(follow_up)
        sets = self.risk_sets = self.sets
        self.event_counts = self.events
        count = np.bincount(sets.join, self.events, sets.size)[sets.event_cells]
        repeats = sets.deaths if self.splits_ties else None
        self.denominators = Denominators(sets.event_cells, sets.size, count, repeats)

    def derivatives(self, predictors: Predictors) -> Derivatives:
        [eta] = predictors
        exposure, totals, shift = expose(self.sets, self.layers, eta)
        log_numerator = self.events @ eta - np.sum(self.denominators.totals * shift)
        return PartialDerivatives(exposure, totals, self.denominators, self.events, log_numerator)


class Breslow(Efron):
    """Each tied event faces the whole risk set."""

    splits_ties = False
