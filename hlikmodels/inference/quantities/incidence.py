"""Event-free survival and cumulative incidence from cause-specific hazards."""

import numpy as np

from hlikmodels._typing import Floats, Ints
from hlikmodels.inference.quantities.base import Quantity, Transform
from hlikmodels.inference.quantities.cox import CoxPredictor, Points, log_cumulative_hazard
from hlikmodels.inference.quantities.linearised import Linearised
from hlikmodels.inference.quantities.occupancy import Course, occupancy
from hlikmodels.inference.states.steps import Graph, leaving


def event_free(copies: Ints, points: Points) -> Quantity:
    """The probability of no failure, where row i is the case ``copies[k, i]`` for cause k."""
    rows = copies[:, points.rows]

    def total_hazard(eta: CoxPredictor) -> Linearised:
        logs = [log_cumulative_hazard(eta, each, points.at, points.since) for each in rows]
        hazards = [np.exp(each.value) for each in logs]
        total = np.sum(hazards, axis=0)
        total[~points.followed | np.isinf(total)] = np.nan
        return Linearised.function(total, logs, hazards)

    return Quantity(total_hazard, Transform(lambda x: np.exp(-x), lambda x: -np.exp(-x)), rows)


def incidence(copies: Ints, causes: Ints, points: Points) -> Quantity:
    """The probability of having failed, where each row has a curve for each of `causes` in turn."""
    graph, since = Graph.of_causes(len(copies)), -np.inf if points.start is None else points.start
    course = Course(graph, np.eye(graph.size, 1), since)
    return occupancy(course, copies, causes + 1, points.rows, points.at, points.followed)


def failures(
    total: Floats, own: Floats, more: Floats | float = 0.0, risk: Floats | float = 1.0
) -> tuple[Floats, Floats, Floats]:
    """Accumulate a cause's incidence along steps, in which it has ``risk * own`` of the `total`.

    This closed form serves averages over many rows. `more` adds to the cause's share. Also returns
    the slopes in each step's hazards: that in any cause's is a gain less the incidence, and that in
    its own has a direct part too.
    """
    before, (share, slope) = np.exp(total - np.cumsum(total, axis=-1)), leaving(total)
    at_risk = before * risk
    sums = np.cumsum(at_risk * (share * own + more), axis=-1)
    # A jump acts on its own step, and lowers all the incidence that comes after it.
    return sums, at_risk * slope * own + sums, before * share
