"""Pseudo-values of the restricted mean: each row's part in the area under a Kaplan-Meier curve."""

import numpy as np

from hlikmodels._typing import Floats, Ints
from hlikmodels.inference.nonparametric.sample import RiskTable, SurvivalSample
from hlikmodels.responses.timeline import ratio


def pseudo_values(sample: SurvivalSample, group: Ints, horizon: float) -> Floats:
    """Return the group's restricted mean, plus its size times the row's influence on that.

    This is the infinitesimal jackknife. Without censoring it gives min(time, `horizon`).
    """
    table = RiskTable(sample, group)
    line, runs = table.line, table.runs
    time = np.minimum(line.time, horizon)
    following = np.roll(time, -1)
    following[runs.last] = horizon
    area = runs.remaining(table.survival * (following - time))
    loss = ratio(area, table.at_risk - table.events)  # what an event takes from the area
    influence = line.exposure(loss * table.hazard) - table.failed(None) * loss[line.exit]
    sizes = np.bincount(group, sample.weights)
    return (time + area)[runs.first][group] + sizes[group] * influence


def known_until(sample: SurvivalSample, group: Ints) -> float:
    """Return the latest time at which every group's curve is known."""
    last = np.full(group.max() + 1, -np.inf)
    np.maximum.at(last, group, sample.stop)
    return float(
        sample.stop[(sample.stop == last[group]) & (sample.status == 0)].min(initial=np.inf)
    )
