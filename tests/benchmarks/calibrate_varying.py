"""Coverage of the bands, and size of the tests, of effects that change with time.

    python tests/benchmarks/calibrate_varying.py [bands|tests|curves] [replicates]

The baseline hazard is 1, and follow-up ends at random or at time 3. x is 0 or 1, or normal.
"""

import sys
import warnings

import numpy as np
import pandas as pd

import hlikmodels as hm

EFFECTS = {
    "constant": lambda t: 0.5 + 0 * t,
    "linear": lambda t: 0.8 - 0.6 * t,
    "logarithmic": lambda t: -0.4 * np.log(t + 0.05),
    "waning": lambda t: 1.2 * np.exp(-2 * t),
    "wave": lambda t: 0.8 * np.sin(2.5 * t),
}
GRID = np.linspace(0, 3, 601)
MIDDLES = (GRID[1:] + GRID[:-1]) / 2


def cumulative(effect, x):
    """Return the cumulative hazard on the grid, for each x."""
    steps = np.exp(np.outer(x, effect(MIDDLES))) * GRID[1]
    return np.pad(np.cumsum(steps, axis=1), [(0, 0), (1, 0)])


def trial(rng, n, effect, binary=True, variance=0.0, competing=0.0):
    """Draw n subjects in 25 centres; z has a constant effect, and any other cause a flat hazard."""
    x = 1.0 * rng.integers(2, size=n) if binary else rng.normal(size=n) / 2
    z, centre = rng.normal(size=n), rng.integers(25, size=n)
    risks = np.exp(0.3 * z + rng.normal(size=25)[centre] * variance**0.5)
    targets = rng.exponential(size=n) / risks
    hazards = cumulative(effect, x)
    first = np.array(
        [np.interp(e, h, GRID, right=9) for e, h in zip(targets, hazards, strict=True)]
    )
    other = rng.exponential(size=n) / (competing + 1e-12)
    times = np.array([np.minimum(rng.exponential(4, n), 3), first, other])
    columns = {"x": x, "z": z, "centre": centre}
    return pd.DataFrame(columns | {"time": times.min(axis=0), "status": times.argmin(axis=0)})


def fit_of(data, kind, terms="z + tv(x)", **options):
    formula = f"Surv(time, status) ~ {terms}"
    if kind == "cause-specific":
        return hm.CompetingRisks(formula, data, cause=1, **options).fit()
    if kind == "Fine-Gray":
        return hm.CompetingRisks(formula, data, hazard="subdistribution", **options).fit()
    more = {"frailty": " + (1|centre)", "25 clusters": " + cluster(centre)"}.get(kind, "")
    return hm.CoxPH(formula + more, data, **options).fit()


def setting(kind):
    return {
        "variance": 0.3 * (kind == "frailty"),
        "competing": 0.5 * (kind in ("cause-specific", "Fine-Gray")),
        "binary": kind != "normal x",
    }


def bands(count, terms="z + tv(x)"):
    """Average the coverage over the default times, and over evenly spaced ones."""
    cases = [("Cox", n, name) for n in (150, 600) for name in EFFECTS]
    cases += [(x, 400, "waning") for x in ("normal x", "frailty", "25 clusters", "cause-specific")]
    for kind, n, name in cases:
        rng, found = np.random.default_rng(n), []
        for _ in range(count // (3 if kind == "frailty" else 1)):
            data = trial(rng, n, EFFECTS[name], **setting(kind))
            fit, events = fit_of(data, kind, terms), data["time"][data["status"] == 1]
            even = np.linspace(*events.quantile([0.01, 0.99]), 50)
            tables = (fit.hazard_ratios_over_time("x", times) for times in (None, even))
            covered = (
                np.exp(EFFECTS[name](x["time"])).between(x["lower"], x["upper"]) for x in tables
            )
            found.append([*map(np.mean, covered), fit.smooths["edf"].iloc[0]])
        usual, even, edf = np.mean(found, axis=0)
        print(
            f"{kind:15}{n:5} {name:12} coverage {usual:.1%}, {even:.1%}; edf {edf:.1f}", flush=True
        )


def tests(count):
    """Count the rejections at 5% where x has no effect, and where it has a constant one."""
    kinds = [("Cox", 80), ("Cox", 300), ("25 clusters", 300), ("Fine-Gray", 300), ("frailty", 200)]
    for kind, n in kinds:
        rng, found = np.random.default_rng(n), []
        for _ in range(count // (3 if kind == "frailty" else 1)):
            none = trial(rng, n, np.zeros_like, **setting(kind))
            # A constant cause-specific effect is not a constant one on the subdistribution.
            level = (
                none if kind == "Fine-Gray" else trial(rng, n, EFFECTS["constant"], **setting(kind))
            )
            first = fit_of(none, kind).smooths
            second = first if level is none else fit_of(level, kind).smooths
            known = fit_of(level, kind, "z + x + tt(x)", tt=lambda x, t: x * np.log(t))
            found.append(
                [first["p"].iloc[0], second["p_nonlinear"].iloc[0], known.pvalues["tt(x)"]]
            )
        term, change, known = np.mean(np.array(found) < 0.05, axis=0)
        print(
            f"{kind:12}{n:5} tv(x) {term:.1%}, its change {change:.1%}; tt(x) {known:.1%}",
            flush=True,
        )


def curves(count):
    """Cover the survival of x = 1 and z = 0, and the standardised difference, at four times."""
    times, zs = np.array([0.1, 0.4, 1, 2]), np.random.default_rng(0).normal(size=(100_000, 1))
    for name in ("waning", "wave"):
        hazards = [np.interp(times, GRID, h) for h in cumulative(EFFECTS[name], [0, 1])]
        means = [np.exp(-np.exp(0.3 * zs) * h).mean(axis=0) for h in hazards]
        rng, found = np.random.default_rng(1), []
        for _ in range(count):
            fit = fit_of(trial(rng, 300, EFFECTS[name]), "Cox")
            tables = [fit.survival_function({"x": 1, "z": 0}, times)]
            tables.append(fit.standardize("x", times=times).contrasts().table)
            pairs = zip(tables, [np.exp(-hazards[1]), means[1] - means[0]], strict=True)
            found.append([(x["lower"] <= y) & (y <= x["upper"]) for x, y in pairs])
        own, average = (100 * np.mean(found, axis=0)).round(1)
        print(f"{name:8} survival {own}, standardised difference {average}", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore", hm.HlikWarning)
    for part in [globals()[sys.argv[1]]] if sys.argv[1:] else (bands, tests, curves):
        part(int(sys.argv[2]) if sys.argv[2:] else 500)
