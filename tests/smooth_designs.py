"""Seeded designs for smooth terms: small, skewed, tied and sparse.

    python tests/smooth_designs.py FOLDER [COUNT]

writes them for tests/reference/smooths.R.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

import hlikmodels as hm

FAMILIES = ("gaussian", "binomial", "poisson", "cox")
TERMS = (
    "s(x)",
    "s(x, bs='cr', k=7)",
    "s(x, bs='ps') + s(z, k=5)",
    "s(z, bs='cc', k=8) + x",
    "arm + s(x, by=arm, k=6)",
    "s(x, k=6) + s(z, by=w, k=6)",
    "s(z, w, k=15)",
)
COUNT = len(FAMILIES) * len(TERMS)


def design(seed):
    """Return the data, the family and the right side of the formula."""
    rng = np.random.default_rng([20, seed])
    n = int(rng.choice([60, 150, 400]))
    x = [rng.random(n), rng.lognormal(size=n), rng.integers(12, size=n), 1e6 + rng.normal(size=n)]
    data = pd.DataFrame({"x": x[rng.integers(4)], "z": rng.random(n), "w": rng.random(n)}).round(5)
    data["arm"] = np.resize(["a", "b"], n)
    eta = rng.choice([0, 0.6, 1.2]) * np.sin(5 * data.x.rank(pct=True)) + np.cos(6 * data.z) / 2
    family = FAMILIES[seed % len(FAMILIES)]
    outcomes = {
        "gaussian": 1e3 * (eta + rng.normal(size=n)),
        "binomial": rng.binomial(1, expit(eta - 0.5)),
        "poisson": rng.poisson(np.exp(eta)),
        "cox": rng.exponential(np.exp(-eta)),
    }
    data = data.assign(y=outcomes[family], status=1 * (rng.random(n) < 0.7))
    return data, family, TERMS[seed // len(FAMILIES) % len(TERMS)]


def model(seed):
    data, family, terms = design(seed)
    if family == "cox":
        return hm.CoxPH(f"Surv(y, status) ~ {terms}", data)
    return hm.GLM(f"y ~ {terms}", data, family=family)


if __name__ == "__main__":
    folder, cases = Path(sys.argv[1]), []
    for seed in range(int(sys.argv[2]) if sys.argv[2:] else COUNT):
        data, family, terms = design(seed)
        data.to_csv(folder / f"{seed}.csv", index=False)
        cases.append({"seed": seed, "family": family, "terms": terms})
    (folder / "cases.json").write_text(json.dumps(cases))
