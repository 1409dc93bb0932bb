"""A Cox model's risks at one time: after a refit, and for very many rows under competing causes.

A row's exact cumulative incidence is a sum over all the event times. Here neighbouring times are
merged while no hazard grows by more than a few percent, so that the terms are as many as their
logarithm. The error is about 1e-6, and 0 for a small job, in which nothing is merged.
"""

from dataclasses import replace

import numpy as np
from scipy.special import exprel

from hlikmodels._arrays import blocks, dense_rank, group_sums
from hlikmodels._typing import Floats, Ints
from hlikmodels.engine.fit import Fit
from hlikmodels.inference.quantities.base import Quantity
from hlikmodels.inference.quantities.cox import CoxPredictionModel, CoxPredictor
from hlikmodels.inference.quantities.linearised import Linearised
from hlikmodels.inference.quantities.predictor import Cases
from hlikmodels.inference.resampling import FittedTerm
from hlikmodels.inference.survival.hazard import Baseline

_GROWTH = 0.05  # of the logarithm of a cumulative hazard, within a bin
_FEW_TERMS = 100_000  # rows × event times


def cox_refitted(
    whole: Cases, copies: Ints, breslow: bool, fit: Fit, rows: Ints
) -> CoxPredictionModel:
    """Predict from a `fit` to some `rows`, each of which has its `copies` among the `whole`."""
    every = copies[:, rows].ravel()
    offset = np.zeros(len(every)) if whole.offset is None else whole.offset[every]
    offset = sum((term.shifts()[: len(every)] for term in FittedTerm.each(fit)), offset)
    sample = Cases(whole.X[every], offset, whole.strata[every])
    sample = replace(sample, timed=whole.timed and whole.timed.take(every))
    return CoxPredictionModel(fit, sample=lambda: sample, breslow=breslow)


def incidence_at(copies: Ints, cause: int, time: float) -> Quantity:
    """The chance of failing from a `cause` by a `time`; row i is ``copies[k, i]`` for cause k."""

    def linearise(eta: CoxPredictor) -> Linearised:
        (run, horizon), baseline = eta.model.place(eta.cases), eta.model.baseline
        risks = np.exp(eta.finite.value - baseline.origins[run]) * (run >= 0)
        found = _incidence(baseline, run[copies], risks[copies], cause, time)
        return Linearised(np.where(time < horizon[copies].min(axis=0), found, np.nan))

    return Quantity(linearise)


def _incidence(baseline: Baseline, runs: Ints, risks: Floats, cause: int, time: float) -> Floats:
    """Take together the rows that have the same `runs` of the baseline, a line for each cause."""
    group = np.zeros(runs.shape[1], np.intp)
    for line in runs:
        group = dense_rank(group * (len(baseline.origins) + 1) + line + 1)[1]
    found, jumps = np.zeros(len(group)), baseline.runs.differences(baseline.hazards)
    for rows in np.split(np.argsort(group, kind="stable"), np.cumsum(np.bincount(group))[:-1]):
        steps = [_steps(baseline, run, time) for run in runs[:, rows[0]]]
        if len(steps[cause]):
            places, causes = np.concatenate(steps), np.arange(len(steps))
            times, rank = dense_rank(baseline.times[places])
            by_time = np.zeros((len(times), len(steps)))
            by_time[rank, causes.repeat(list(map(len, steps)))] = jumps[places]
            found[rows] = _integral(by_time, risks[:, rows].T, cause)
    return found.clip(max=1)


def _steps(baseline: Baseline, run: int, until: float) -> Ints:
    steps = np.arange(baseline.runs.first[run], baseline.runs.last[run] + 1)
    return steps[(baseline.times[steps] <= until) & (run >= 0)]


def _integral(jumps: Floats, risks: Floats, cause: int) -> Floats:
    """Within a time the hazards act together, as in the curves of single rows."""
    totals, bins = np.cumsum(jumps, axis=0), np.arange(len(jumps))
    if len(jumps) * len(risks) > _FEW_TERMS:
        growth = np.log1p(totals * risks.max(axis=0)) / _GROWTH
        crosses = np.diff(np.floor(growth), axis=0, prepend=0).any(axis=1)
        alone = (np.diff(growth, axis=0, prepend=0) > 0.5).any(axis=1)
        bins = np.cumsum(crosses | alone | np.roll(alone, 1))
    own = np.bincount(bins, jumps[:, cause])
    widths = group_sums(bins, jumps, len(own))[own > 0]
    # A bin is one step, centred on the mean of the hazards where the cause strikes within it.
    middles = group_sums(bins, totals - jumps / 2, len(own), jumps[:, cause])[own > 0]
    own = own[own > 0]
    before, found = middles / own[:, None] - widths / 2, np.empty(len(risks))
    for rows in blocks(len(risks), len(own)):
        some = -risks[rows]
        found[rows] = (np.exp(some @ before.T) * exprel(some @ widths.T)) @ own
    return risks[:, cause] * found
