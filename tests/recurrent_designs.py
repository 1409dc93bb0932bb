"""Seeded recurrent events with gamma frailties, for the tests and the benchmarks."""

import numpy as np
import pandas as pd


def recurrent_events(rng, sizes, variances=1.0, *, rate=1.0, death=0.0):
    """Arms of these `sizes`, followed for 1 to 5 years; the frailty acts on `death` too.

    The status is 1 for an event, 2 for death and 0 for the end of follow-up.
    """
    arm = np.repeat(np.arange(len(sizes)), sizes)
    variance, n = np.broadcast_to(variances, len(sizes))[arm] + 1e-12, len(arm)
    frailty, closing = rng.gamma(1 / variance, variance), rng.uniform(1, 5, n)
    end = np.minimum(closing, rng.exponential(1 / (death * frailty + 1e-300)))
    counts = rng.poisson(rate * frailty * end)
    id_ = np.r_[np.arange(n).repeat(counts), np.arange(n)]
    stop = np.r_[rng.uniform(0, end.repeat(counts)), end]
    status = np.r_[np.ones(counts.sum(), int), 2 * (end < closing)]
    order = np.lexsort((stop, id_))
    id_, stop, status = id_[order], stop[order], status[order]
    start = np.where(np.diff(id_, prepend=-1) == 0, np.roll(stop, 1), 0)
    return pd.DataFrame(
        {"id": id_, "arm": arm[id_], "start": start, "stop": stop, "status": status}
    )


def true_mean(time, variance, rate=1.0, death=0.0):
    if not death:
        return rate * time
    alive = (1 + variance * death * time) ** (-1 / variance) if variance else np.exp(-death * time)
    return rate * (1 - alive) / death
