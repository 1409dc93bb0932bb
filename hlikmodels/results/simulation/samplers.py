"""The tasks of a bootstrap: ways to draw a sample, and the likelihood ratio of one."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from hlikmodels._typing import Floats, Ints
from hlikmodels.inference.hypotheses import Hypothesis
from hlikmodels.results.simulation.replicas import Draws, NotConverged, Replica, converged


def replicate(sample: Draws, measure: Callable, _: int, rng: np.random.Generator) -> Any:
    """Draw a sample and measure it: one task for `run_tasks`."""
    return measure(sample(rng))


@dataclass(frozen=True)
class Simulated:
    replica: Replica
    draws: Draws

    def __call__(self, rng: np.random.Generator) -> Replica:
        return self.replica.with_outcome(self.draws(rng))


@dataclass(frozen=True)
class Cases:
    replica: Replica

    def __call__(self, rng: np.random.Generator) -> Replica:
        n, counts = self.replica.n, self.replica.frequencies
        if counts is None:
            return self.replica.with_rows(rng.integers(n, size=n), None)
        drawn = rng.multinomial(int(counts.sum()), counts / counts.sum())
        return self.replica.with_frequencies(1.0 * drawn)


class Clusters:
    def __init__(self, replica: Replica, codes: Ints) -> None:
        self.replica, self.order = replica, np.argsort(codes, kind="stable")
        self.sizes = np.bincount(codes)
        self.ends = np.cumsum(self.sizes)

    def __call__(self, rng: np.random.Generator) -> Replica:
        drawn = rng.integers(len(self.sizes), size=len(self.sizes))
        copies = np.repeat(np.arange(len(drawn)), self.sizes[drawn])
        places = np.arange(len(copies)) + (self.ends[drawn] - np.cumsum(self.sizes[drawn]))[copies]
        return self.replica.with_rows(self.order[places], copies)


@dataclass(frozen=True)
class Ratio:
    """The likelihood ratio of `large` against a `small` model, or else a `hypothesis`."""

    large: Replica
    small: Replica | None
    hypothesis: Hypothesis | None

    def __call__(self, outcome: Any) -> Floats:
        """Return the statistic, and whether an estimate is infinite; None stands for the data."""
        fits = [
            converged((each if outcome is None else each.with_outcome(outcome)).fit())
            for each in (self.large, self.small)
            if each is not None
        ]
        if self.hypothesis is None:
            lower = fits[1].at_maximum[1]
        elif self.hypothesis.L[:, fits[0].aliased].any():
            raise ValueError("The sample says nothing of a coefficient in the hypothesis.")
        else:
            lower = fits[0].refit(self.hypothesis.L, self.hypothesis.values).loglike
        statistic = 2 * (fits[0].at_maximum[1] - lower)
        if not statistic > -0.01:
            raise NotConverged("the maximum of one of the two likelihoods was not reached")
        return np.array([max(statistic, 0), bool(fits[0].directions)])
