"""The mean number of recurrent events by each time.

It is Nelson and Aalen's sum, with Lawless and Nadeau's variance. Where subjects die, Ghosh and Lin
multiply each step by the chance of being alive just before it.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hlikmodels._typing import Bools, Floats, Ints
from hlikmodels.inference.nonparametric.curves import Curves, ErrorTerm, Jackknife
from hlikmodels.inference.nonparametric.sample import SurvivalSample
from hlikmodels.inference.nonparametric.steps import Steps
from hlikmodels.responses.timeline import ratio

_RECURRENCE = 2  # as a cause; the sample's own status is death


@dataclass(frozen=True)
class MeanSteps:
    """Estimated means and their robust errors, with more figures at each of their times.

    The variance at a time rests on about so many `subjects`. `wider` is the error if each
    subject's residual is taken from the others at risk, as the jackknife's is.
    """

    means: Steps
    deaths: Floats
    wider: Floats
    subjects: Floats

    def read(self, times: Floats | None, extend: bool) -> tuple[Ints, dict[str, Floats]]:
        """Do as `Steps.read`, with the further columns."""
        curve, columns = self.means.read(times, extend)
        further = replace(self.means, events=self.deaths, value=self.subjects, se=self.wider)
        more = further.read(times, extend)[1]
        return curve, columns | {
            "deaths": more["events"],
            "wider": more["se"],
            "subjects": more["value"],
        }


class MeanCurves(Curves):
    """Subjects whose rows each end in so many `counts` of the event, and perhaps in death."""

    def __init__(
        self, deaths: SurvivalSample, counts: Floats, curve: Ints, continued: Bools | None = None
    ) -> None:
        super().__init__(deaths, curve, "robust", continued=continued)
        self.counts, self.recurrences = counts, self.line.total(deaths.weights * counts)
        self.increments = self.survival_before * ratio(self.recurrences, self.at_risk)
        self.carried = ratio(1.0, 1 - self.hazard)  # turns an error of the hazard into log S's

    def failed(self, cause: int | None) -> Floats:
        return self.counts if cause == _RECURRENCE else super().failed(cause)

    @cached_property
    def subjects(self) -> Floats:
        """Kish's effective number at risk, which no scaling of the weights changes."""
        weights = self.sample.weights
        if weights.min() == weights.max() == 1:
            return self.at_risk
        return ratio(self.at_risk**2, self.line.at_risk(weights**2))

    def steps(self) -> MeanSteps:
        jackknife, value = Jackknife(self), self.runs.accumulate(self.increments)

        def se(factors: Floats | float) -> Floats:
            # The error at t sums S(s-) δh_events − (μ(t) − μ(s)) δh_death / (1 − h) over s ≤ t.
            terms = [ErrorTerm(factors * self.survival_before, _RECURRENCE)]
            if self.events.any():
                carried = factors * self.carried
                terms += [ErrorTerm(value * carried), ErrorTerm(carried, scale=-value)]
            return np.sqrt(jackknife.variance(terms))

        counts = self.at_risk, self.recurrences, self.censored
        exits, entries = self.flows
        flows = exits, entries and entries.merged()
        means = Steps(*flows, *counts, value, se(1.0), 0.0, self.known_until)
        subjects = ratio(value, self.runs.accumulate(ratio(self.increments, self.subjects)))
        return MeanSteps(means, self.events, se(left_out(self.subjects)), subjects)

    @property
    def known_until(self) -> Floats:
        """The mean stays as it is once all have died."""
        last = self.runs.last
        return np.where(self.survival[last] > 0, self.line.time[last], np.inf)

    def influences(self, emphasis: Floats, increments: Floats) -> Floats:
        """Return each row's part in the error of Σ emphasis × δμ, if δμ is near `increments`."""
        line, per_subject = self.line, ratio(1.0, self.at_risk)
        found = self.counts * (emphasis * per_subject * self.survival_before)[line.exit]
        expected = emphasis * per_subject * increments
        if self.events.any():
            loss = self.runs.later(emphasis * increments) * self.carried * per_subject
            found -= self.failed(None) * loss[line.exit]
            expected -= loss * self.hazard
        return self.sample.weights * (found - line.exposure(expected))


def left_out(subjects: Floats) -> Floats:
    """Return how much larger a residual is from the mean of the others, at most twice."""
    return subjects / np.maximum(subjects - 1, np.maximum(subjects / 2, 1e-300))
