"""Follow-up data, and the table of numbers at risk and events that every estimator starts from."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hlikmodels._arrays import dense_rank
from hlikmodels._typing import Floats, Ints
from hlikmodels.responses.timeline import Timeline, ratio


@dataclass(frozen=True)
class SurvivalSample:
    """Rows at risk over (start, stop], with positive weights; `status` is 0 or a cause, from 1."""

    stop: Floats
    status: Ints
    weights: Floats
    start: Floats | None = None
    cluster: Ints | None = None

    @cached_property
    def stops(self) -> tuple[Floats, Ints]:
        return dense_rank(self.stop)

    @cached_property
    def has_whole_weights(self) -> bool:
        return np.array_equal(self.weights, np.round(self.weights))


class RiskTable:
    """Weighted numbers at risk and of events in each cell of a timeline."""

    def __init__(self, sample: SurvivalSample, block: Ints | None) -> None:
        self.sample = sample
        self.line = Timeline.of(sample.stops, sample.start, block)
        self.runs = self.line.runs
        self.events = self.line.total(sample.weights * (sample.status > 0))
        self.at_risk = self.line.at_risk(sample.weights)
        if not sample.has_whole_weights:
            # Rounding must not leave survivors where there are none.
            rows = self.line.at_risk(np.ones(len(sample.stop)))
            emptied = rows == self.line.total(sample.status > 0)
            self.at_risk = np.where(emptied, self.events, np.maximum(self.at_risk, self.events))
        self.hazard = ratio(self.events, self.at_risk)

    @cached_property
    def survival(self) -> Floats:
        """The Kaplan-Meier estimate of being free of every cause."""
        return self.runs.accumulate(1 - self.hazard, np.multiply)

    @cached_property
    def survival_before(self) -> Floats:
        return self.runs.previous(self.survival, 1.0)

    def events_of(self, cause: int | None) -> Floats:
        """The events of one cause, or of all."""
        return self.line.total(self.sample.weights * self.failed(cause)) if cause else self.events

    def failed(self, cause: int | None) -> Floats:
        """Whether each row ends in an event of one cause, or of any."""
        return self.sample.status > 0 if cause is None else self.sample.status == cause


def tie_factor(events: Floats, at_risk: Floats) -> Floats | float:
    """The hypergeometric correction to the variance of tied events."""
    if events.max(initial=0) <= 1:
        return 1.0
    return 1 - ratio(np.maximum(events - 1, 0), at_risk - 1)
