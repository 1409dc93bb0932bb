"""Coverage and size, in %, of `RestrictedMean`."""

import sys
import warnings

import numpy as np

import hlikmodels as hm

HORIZON, RATES = 1.5, np.array([1.0, 0.5])  # the rates of events without and with `z`
DESIGNS = {  # subjects, the share treated, each arm's rate of censoring, and options
    "30": (30, 0.5, (0.3, 0.3), {}),
    "30, log link": (30, 0.5, (0.3, 0.3), {"link": "log"}),
    "60, a fifth treated": (60, 0.2, (0.3, 0.3), {}),
    "200": (200, 0.5, (0.3, 0.3), {}),
    "200, censoring rates 0.1 and 1": (200, 0.5, (0.1, 1), {}),
    "The same with `censoring_by`": (200, 0.5, (0.1, 1), {"censoring_by": "~ arm"}),
}


def sample(rng, n, share=0.5, rates=(0.3, 0.3)):
    arm, z = 1 * (np.arange(n) < share * n), np.arange(n) % 2
    time, end = rng.exponential(1 / RATES[z]), rng.exponential(1 / np.take(rates, arm))
    return {"time": np.minimum(time, end), "status": 1 * (time < end), "arm": arm, "z": z}


def trial(rng, n, share, rates, options):
    means = -np.expm1(-RATES * HORIZON) / RATES
    truth = np.diff(np.log(means) if "link" in options else means).item()
    data = sample(rng, n, share, rates)
    try:
        model = hm.RestrictedMean("Surv(time, status) ~ arm + z", data, horizon=HORIZON, **options)
    except ValueError:  # follow-up ends before the horizon
        return np.nan, np.nan
    fit = model.fit()
    lower, upper = fit.conf_int().loc["z"]
    return lower < truth < upper, fit.pvalues["arm"] < 0.05


def main(replicates=2000):
    warnings.simplefilter("ignore")
    print("| Subjects | Coverage | Size |")
    for name, design in DESIGNS.items():
        rng = np.random.default_rng(0)
        found = 100 * np.nanmean([trial(rng, *design) for _ in range(replicates)], axis=0)
        print(f"| {name} | {found[0]:.1f} | {found[1]:.1f} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
