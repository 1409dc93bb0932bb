"""Coverage and size, in %, of Fine and Gray's model with delayed entry or censoring by group."""

import sys
import warnings

import numpy as np
import pandas as pd

import hlikmodels as hm

SHARE, BETA = 0.4, 0.5  # the final incidence at x = 0, and the log ratio of x
DESIGNS = {  # subjects, the latest entry, the rate of censoring in each arm, and the option
    "80, entry up to 1": (80, 1, (0.2, 0.2), None),
    "300, entry up to 1": (300, 1, (0.2, 0.2), None),
    "300, entry up to 3": (300, 3, (0.2, 0.2), None),
    "80, censoring by arm": (80, 0, (0.1, 1), "~ arm"),
    "300, censoring by arm": (300, 0, (0.1, 1), "~ arm"),
    "The same without `censoring_by`": (300, 0, (0.1, 1), None),
}


def sample(rng, n, latest=1.0, rates=(0.2, 0.2)):
    """Fine and Gray's design, in which `arm` has no effect; 30% of all subjects enter at 0."""
    x, arm = rng.normal(size=8 * n), rng.integers(0, 2, 8 * n)
    left = 1 - (1 - rng.random(8 * n)) ** np.exp(-BETA * x)
    first = left < SHARE
    time = np.where(first, -np.log1p(-left * first / SHARE), rng.exponential(size=8 * n))
    entry = latest * rng.random(8 * n) * (rng.random(8 * n) > 0.3)
    end = entry + rng.exponential(1 / np.take(rates, arm))
    columns = {"x": x, "arm": arm, "entry": entry, "time": np.minimum(time, end)}
    return pd.DataFrame(columns).assign(cause=(2 - first) * (time < end))[time > entry].head(n)


def trial(rng, n, latest, rates, by):
    formula = f"Surv({'entry, ' * bool(latest)}time, cause) ~ x + arm"
    data = sample(rng, n, latest, rates)
    fit = hm.CompetingRisks(formula, data, hazard="subdistribution", censoring_by=by).fit()
    lower, upper = fit.conf_int().loc["x"]
    curve = fit.cumulative_incidence({"x": 0, "arm": 0}, times=1).iloc[0]
    covered = curve["lower"] < SHARE * -np.expm1(-1) < curve["upper"]
    return lower < BETA < upper, fit.pvalues["arm"] < 0.05, covered


def main(replicates=1000):
    warnings.simplefilter("ignore")
    print("| Subjects | Coverage of a coefficient | Size | Coverage of an incidence |")
    for name, design in DESIGNS.items():
        rng = np.random.default_rng(0)
        found = 100 * np.mean([trial(rng, *design) for _ in range(replicates)], axis=0)
        print(f"| {name} | {' | '.join(f'{x:.1f}' for x in found)} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
