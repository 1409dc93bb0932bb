"""Sizes of rank tests, and coverage of bands and of Turnbull's limits, for `calibration.py`."""

import warnings
from functools import partial

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import hlikmodels as hm

RIGHT, BOUNDED = "Surv(time, status)", "Surv(lower, upper, type='interval2')"
NONE, SOME, MOST = 1e9, 2.2, 0.45  # the longest follow-up: 0, 40 and 80% are censored


def sample(rng, sizes, longest, late=False):
    """Groups that share a hazard of 1, each with uniform censoring up to its `longest` time."""
    arm = np.arange(len(sizes)).repeat(sizes)
    failure = rng.exponential(size=len(arm))
    censoring = rng.random(len(arm)) * np.broadcast_to(longest, len(sizes))[arm]
    start = late * rng.random(len(arm)) * (1 + arm) / 2 * (rng.random(len(arm)) < 0.7)
    time = start + np.minimum(failure, censoring)
    return pd.DataFrame({"arm": arm, "start": start, "time": time, "status": failure < censoring})


def rows(designs, analyse, names, jobs, count):
    """A line for each design; where `analyse` gives pairs, the second goes in brackets."""
    for name, design in designs.items():
        found = Parallel(jobs)(delayed(_quietly)(analyse, design, seed) for seed in range(count))
        rates = 100 * np.nanmean(np.array(found, float), axis=0)
        cells = [f"{x:.1f}" if np.ndim(x) == 0 else f"{x[0]:.1f} ({x[1]:.1f})" for x in rates]
        yield {"Design": name} | dict(zip(names, cells, strict=True))


def _quietly(analyse, design, seed):
    with warnings.catch_warnings(action="ignore"):
        return analyse(np.random.default_rng(seed), *design)


def rejects(test):
    """By default, and then plainly. Permutations are spared where the plain p-value is large."""
    plain = np.min(test(inference="wald").p)
    return [plain < 0.15 and np.min(test().p) < 0.05, plain < 0.05]


PAIRS = {
    "5 and 5": ((5, 5), NONE),
    "10 and 10, 40% censored": ((10, 10), SOME),
    "3 and 60": ((3, 60), NONE),
    "5 and 50, 80% censored": ((5, 50), MOST),
    "10 and 100, 63% and 10% censored": ((10, 100), (1, 10)),
    "10 and 100, 10% and 63% censored": ((10, 100), (10, 1)),
    "8 and 40, entry later in the larger": ((8, 40), 4, True),
    "20 and 200": ((20, 200), NONE),
    "50 and 50": ((50, 50), NONE),
}


def two_groups(rng, *design):
    outcome = "Surv(start, time, status)" if len(design) > 2 else RIGHT
    return _five_tests(hm.SurvFit(f"{outcome} ~ arm", sample(rng, *design)).fit())


def _five_tests(fit):
    tests = [partial(fit.logrank, weights=x) for x in (None, "gehan", "peto", (0, 1))]
    return list(map(rejects, [*tests, fit.maxcombo]))


# The rows of each arm and of a cluster. Rows that stand alone have sampling weights.
ROBUST = {
    "10 and 10, weighted": ((10, 10), 1),
    "10 and 100, weighted": ((10, 100), 1),
    "30 and 300, weighted": ((30, 300), 1),
    "4 and 4 clusters of 10": ((40, 40), 10),
    "8 and 40 clusters of 4": ((32, 160), 4),
}


def robust_groups(rng, sizes, together):
    data = sample(rng, sizes, 4).assign(g=lambda rows: rows.index // together)
    data["time"] /= rng.gamma(3, 1 / 3, len(data))[data["g"]]
    weights = rng.uniform(0.3, 3, len(data)) if together == 1 else None
    return _five_tests(hm.SurvFit(f"{RIGHT} ~ arm + cluster(g)", data, weights=weights).fit())


SEVERAL = {
    "4 groups of 6": ((6,) * 4, NONE),
    "40, 15 and 5, 40% censored": ((40, 15, 5), SOME),
    "4 groups of 40, 40% censored": ((40,) * 4, SOME),
}


def several_groups(rng, *design):
    data = sample(rng, *design)
    fit = hm.SurvFit(f"{RIGHT} ~ arm", data).fit()
    last = data[data["arm"] == data["arm"].max()]
    found = list(map(rejects, [fit.logrank, fit.trend_test, fit.pairwise_logrank]))
    if not last["status"].any():
        return [*found, [np.nan, np.nan]]
    return [*found, rejects(hm.SurvFit(f"{RIGHT} ~ offset(exp(-time))", last).fit().logrank)]


CURVES = {
    "10": ((10,), NONE),
    "25, 40% censored": ((25,), SOME),
    "50, 80% censored": ((50,), MOST),
    "100": ((100,), NONE),
    "100, 40% censored, delayed entry": ((100,), SOME, True),
    "1,000, 40% censored": ((1000,), SOME),
}


def covered(rng, *design):
    """Whether each band holds the curve at both ends of every step; in brackets, on SAS's scale."""
    outcome, data = "Surv(start, time, status)" if len(design) > 2 else RIGHT, sample(rng, *design)
    fit = hm.SurvFit(f"{outcome} ~ 1", data).fit()
    times = np.r_[data["time"], data["time"] - 1e-9]

    def holds(method, kind, scale):
        band = fit.confidence_band(method, times, kind=kind, conf_type=scale).dropna(subset="lower")
        truth = np.exp(-band["time"]) if kind == "survival" else band["time"]
        return truth.between(band["lower"], band["upper"]).all() if len(band) else np.nan

    return [
        [holds(method, kind, scale) for scale in (None, "log-log")]
        for kind in ("survival", "cumulative_hazard")
        for method in ("equal-precision", "hall-wellner")
    ]


def visited(rng, size, scheme):
    """Weibull times of shape 1.5, which are seen only at visits."""
    time = rng.weibull(1.5, size)
    visits = {
        "one visit": lambda: rng.uniform(0, 2, (size, 1)),
        "random visits": lambda: rng.exponential(0.3, (size, 8)).cumsum(axis=1),
        "fixed visits": lambda: np.tile(0.25 * np.arange(1, 9), (size, 1)),
    }[scheme.removesuffix(", 40% exact")]()
    visits = np.where(rng.random(visits.shape) < 0.2 * (visits.shape[1] > 1), np.nan, visits)
    lower = np.where(visits < time[:, None], visits, 0).max(axis=1)
    upper = np.where(visits >= time[:, None], visits, np.inf).min(axis=1)
    exact = rng.random(size) < 0.4 * scheme.endswith("exact")
    return pd.DataFrame(
        {"lower": np.where(exact, time, lower), "upper": np.where(exact, time, upper)}
    )


SCHEMES = "one visit", "random visits", "fixed visits", "random visits, 40% exact"
VISITS = {f"{n:,}, {scheme}": (n, scheme) for scheme in SCHEMES for n in (20, 200, 5000)}
TIMES = np.array([0.25, 0.6, 1, 1.75])


def turnbull_covers(rng, *design):
    fit = hm.SurvFit(f"{BOUNDED} ~ 1", visited(rng, *design)).fit()
    curve, median, truth = fit.survival_function(TIMES), fit.median(), np.exp(-(TIMES**1.5))
    holds = np.where(
        curve["survival"].isna(), np.nan, (curve["lower"] <= truth) & (truth <= curve["upper"])
    )
    middle = np.log(2) ** (1 / 1.5)
    return [*holds, not (median["lower"].item() > middle or median["upper"].item() < middle)]


ARMS = {
    "10 and 10, random visits": ((10, "random visits"), (10, "random visits")),
    "5 and 50, random visits": ((5, "random visits"), (50, "random visits")),
    "15 and 150, one visit": ((15, "one visit"), (150, "one visit")),
    "100 and 100, one visit": ((100, "one visit"), (100, "one visit")),
    "100 and 100, fixed visits": ((100, "fixed visits"), (100, "fixed visits")),
    "20 with random visits, 200 with one": ((20, "random visits"), (200, "one visit")),
    "20 with one visit, 200 with fixed ones": ((20, "one visit"), (200, "fixed visits")),
}


def turnbull_rejects(rng, *arms):
    data = pd.concat([visited(rng, *design).assign(arm=k) for k, design in enumerate(arms)])
    fit = hm.SurvFit(f"{BOUNDED} ~ arm", data).fit()
    calls = fit.logrank, fit.maxcombo
    compared = partial(fit.compare, horizon=1.25), partial(fit.compare, "survival", times=0.75)
    both = [[call(inference=x).p for x in ("auto", "wald")] for call in calls]
    both += [[call(inference=x).table["p"].item() for x in ("auto", "wald")] for call in compared]
    return np.where(np.isnan(both), np.nan, np.less(both, 0.05))


BANDS = [f"{x}, {y}" for y in ("survival", "hazard") for x in ("Equal precision", "Hall-Wellner")]
FIVE = ["Log-rank", "Gehan", "Peto", "FH(0, 1)", "MaxCombo"]
TABLES = {
    "rank-tests": partial(rows, PAIRS, two_groups, FIVE),
    "robust-rank-tests": partial(rows, ROBUST, robust_groups, FIVE),
    "several-groups": partial(
        rows, SEVERAL, several_groups, ["Log-rank", "Trend", "Any pair", "One sample"]
    ),
    "bands": partial(rows, CURVES, covered, BANDS),
    "turnbull": partial(
        rows, VISITS, turnbull_covers, [*(f"S = {x:.2f}" for x in np.exp(-(TIMES**1.5))), "Median"]
    ),
    "interval-tests": partial(
        rows, ARMS, turnbull_rejects, ["Log-rank", "MaxCombo", "RMST", "Survival"]
    ),
}
