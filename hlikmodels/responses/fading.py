"""The chance that a subject who has not failed is under observation, at each time of a line.

Fine and Gray's weights are ratios of these. Each function takes the `weights` of one group's rows,
which are 0 for the others.
"""

import numpy as np

from hlikmodels._typing import Bools, Floats
from hlikmodels.responses.timeline import Timeline, ratio


def censoring_hazard(line: Timeline, weights: Floats, censored: Bools) -> tuple[Floats, Floats]:
    """Return the weight at risk, and the share of it that is censored."""
    at_risk = line.at_risk(weights)
    return at_risk, ratio(line.total(censored * weights), at_risk)


def uncensored(line: Timeline, weights: Floats, censored: Bools, right_continuous: bool) -> Floats:
    """Return the Kaplan-Meier curve G of censoring, at each time or else just before it.

    It is 0 once the group's last row has left.
    """
    at_risk, hazard = censoring_hazard(line, weights, censored)
    curve = line.runs.accumulate(np.maximum(1 - hazard, 0), np.multiply)
    return (curve if right_continuous else line.runs.previous(curve, 1.0)) * (at_risk > 0)


def observed(line: Timeline, weights: Floats, censored: Bools, competing: Bools) -> Floats:
    """Return a multiple of Geskus's G(t−)H(t−), where H is the distribution of the entry times.

    The number at risk is proportional to that times the chance of being free of every failure,
    so neither curve needs to be found, nor the rows of a subject to be joined.
    """
    runs, own = line.runs, 1.0 * (weights > 0)
    rows, failures = line.at_risk(own), line.total(own * ~censored)
    at_risk = np.where(rows > 0, line.at_risk(weights), 0)
    emptied = (failures > 0) & (failures == rows)
    lingering = runs.accumulate(line.total(own * competing)) > 0
    if (lost := emptied & lingering & (runs.later(rows) > 0)).any():
        raise ValueError(
            f"Everyone at risk failed at time {line.time[lost].min():g}, before others entered, so "
            "the weights of the competing failures until then would be infinite. Start follow-up "
            "later, when more are at risk, or use cause-specific hazards."
        )
    surviving = np.where(emptied, 1, 1 - ratio(line.total(weights * ~censored), at_risk))
    return ratio(at_risk, runs.previous(runs.accumulate(surviving, np.multiply), 1.0))
