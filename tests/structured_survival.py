"""Seeded survival data with a series, a map and frailties, for the tests and the benchmarks."""

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.spatial import Delaunay


def mapped_survival(n, levels, clusters, *, unit=0.0, seed=0):
    """Return data and the neighbours W of `levels` regions.

    The series `t` has as many levels. Clusters `id` cross both; each `ward` lies in one `region`.
    """
    rng = np.random.default_rng(seed)
    sites = rng.random((levels, 2))
    corners = Delaunay(sites).simplices
    W = coo_array((np.ones(corners.size), (corners.ravel(), np.roll(corners, 1, 1).ravel())))
    region, t = (rng.permutation(np.arange(n) % levels) for _ in range(2))
    id_, x = rng.integers(0, clusters, n), rng.normal(size=n)
    ward = region * (each := max(clusters // levels, 1)) + rng.integers(0, each, n)
    eta = 0.5 * x + 0.5 * np.sin(8 * sites[region, 0]) * np.cos(6 * sites[region, 1])
    eta += 0.5 * np.sin(12 * t / levels) + rng.normal(0, 0.5, clusters)[id_]
    eta += rng.normal(0, 0.4, levels * each)[ward]
    failure, censoring = rng.exponential(500 * np.exp(-eta)), rng.uniform(0, 2000, n)
    time = np.minimum(failure, censoring)
    start = time * rng.uniform(0, 0.9, n) * rng.binomial(1, 0.5, n)
    if unit:
        time, start = np.ceil(time / unit) * unit, np.floor(start / unit) * unit
    columns = {"x": x, "t": t, "region": region, "id": id_, "ward": ward, "s": region % 3}
    data = pd.DataFrame(columns).assign(start=start, time=time, status=1 * (failure <= censoring))
    return data, 1.0 * (W + W.T > 0)
