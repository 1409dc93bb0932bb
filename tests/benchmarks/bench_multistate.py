"""Multi-state models and their curves, beside survival."""

from functools import partial

import numpy as np
import pandas as pd
from harness import R, Workload
from state_histories import ILLNESS_DEATH, WITH_RETURNS, courses

import hlikmodels as hm

NEW = pd.DataFrame({"x": [-1, 0, 1], "z": [0, 1, 1], "u": 0, "v": 0})
OUTCOME = "Surv(start, stop, to)"
SETUP = """
    d$to <- factor(d$to, c("censored", "ill", "dead"))
    new <- data.frame(x = -1:1, z = c(0, 1, 1), u = 0, v = 0)
"""


def histories(graph, subjects, unit):
    """Ten years of follow-up, in days if the `unit` is one, with two covariates of no effect."""
    data = courses(graph, subjects, 0, unit=unit)
    noise = np.random.default_rng(1).normal(size=(subjects, 2))[data["id"]]
    days = (365 * data[["start", "stop"]]).round(0 if unit else 9)
    # Stays that rounding would empty last a moment.
    days += 1e-3 * (unit is None) * (data.groupby("id").cumcount().to_numpy()[:, None] + [0, 1])
    return data.assign(**days, u=noise[:, 0], v=noise[:, 1])


def cox_and_curves(data, initial="entry", every_time=True):
    """With errors, which survival does not give; at every time of a transition, as it does."""
    fit = hm.MultiState(f"{OUTCOME} ~ x + z + u + v", data, id="id", initial=initial).fit()
    times = np.unique(data["stop"][data["to"] != "censored"]) if every_time else None
    return fit.bse, fit.state_probabilities(NEW, times)


def aalen_johansen(data, initial="entry"):
    return (
        hm.MultiState(f"{OUTCOME} ~ 1", data, id="id", initial=initial).fit().state_probabilities()
    )


def standardized(data):
    fit = hm.MultiState(f"{OUTCOME} ~ x + z + u + v", data, id="id").fit()
    return fit.standardize("z", times=[365, 1825]).table


COX = f"survfit(coxph({OUTCOME} ~ x + z + u + v, d, id = id, robust = FALSE), new)"
FIVE_STATES = partial(histories, WITH_RETURNS, 397_000, None)
WORKLOADS = [
    *(
        Workload(
            f"Illness-death Cox and three curves, 50,000 subjects, {kind}",
            partial(histories, ILLNESS_DEATH, 50_000, unit),
            cox_and_curves,
            {"survival": R("survival", COX, SETUP)},
            goal=10,
        )
        for kind, unit in (("whole days", 1 / 365), ("no ties", None))
    ),
    Workload(
        "Aalen-Johansen with the jackknife, 50,000 subjects, whole days",
        partial(histories, ILLNESS_DEATH, 50_000, 1 / 365),
        aalen_johansen,
        {"survival": R("survival", f"survfit({OUTCOME} ~ 1, d, id = id)", SETUP)},
    ),
    Workload(
        "Five states, Cox and three curves, 1,000,000 rows",
        FIVE_STATES,
        partial(cox_and_curves, initial="well", every_time=False),
        goal=None,
    ),
    Workload(
        "Five states, Aalen-Johansen with the jackknife, 1,000,000 rows",
        FIVE_STATES,
        partial(aalen_johansen, initial="well"),
        goal=None,
    ),
    Workload(
        "Standardised illness-death probabilities, 50,000 subjects",
        partial(histories, ILLNESS_DEATH, 50_000, None),
        standardized,
        goal=None,
    ),
]
