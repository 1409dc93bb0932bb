"""Seeded answers to items that measure a few factors. As a script, writes them out for R."""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

# Bock and Lieberman (1970), section 6 of the LSAT: how many gave each pattern, 00000 to 11111.
LSAT_COUNTS = [3, 6, 2, 11, 1, 1, 3, 4, 1, 8, 0, 16, 0, 3, 2, 15]
LSAT_COUNTS += [10, 29, 14, 81, 3, 28, 15, 80, 16, 56, 21, 173, 11, 61, 28, 298]


def lsat():
    patterns = np.arange(32)[:, None] >> np.arange(5)[::-1] & 1
    person, item = np.divmod(np.arange(5000), 5)
    y = patterns.repeat(LSAT_COUNTS, axis=0).ravel()
    return pd.DataFrame({"y": y, "person": person, "item": [f"q{k}" for k in item]})


def true_loadings(family, items, factors):
    """Return them with the zeros and signs that a fit reports, shape (items, factors)."""
    first = np.linspace(0.8, 1.6, items)
    second = np.r_[0, np.resize([1.2, -0.6, 1.0], items - 1)]
    third = np.r_[0, 0, np.resize([1.2, 1.0, -0.8, 0.2], items - 2)]
    size = 0.5 if family in ("poisson", "negativebinomial") else 1
    return size * np.column_stack([first, second, third])[:, :factors]


def answers(family, people, items=6, factors=1, seed=0):
    """Draw a row for each person and item; the columns f1, f2, ... are the true factors."""
    rng, n = np.random.default_rng(seed), people * items
    person, item = np.divmod(np.arange(n), items)
    traits = rng.normal(size=(people, factors))[person]
    eta = np.linspace(-0.7, 0.7, items)[item]
    eta += np.sum(true_loadings(family, items, factors)[item] * traits, axis=1)
    draws = {
        "binomial": lambda: 1 * (rng.random(n) < expit(eta)),
        "ordinal": lambda: np.digitize(eta + rng.logistic(size=n), [-1, 0, 1.2]),
        "poisson": lambda: rng.poisson(np.exp(eta)),
        "negativebinomial": lambda: rng.poisson(np.exp(eta + 1) * rng.gamma(3, 1 / 3, n)),
        "gaussian": lambda: (eta + rng.normal(size=n) * (0.8 + item / items)).round(6),
    }
    columns = {"y": draws[family](), "person": person, "item": [f"q{k:02}" for k in item]}
    columns |= {"school": person // 15, "rater": rng.integers(8, size=n)}
    columns |= {"x": rng.normal(size=n).round(6)}
    return pd.DataFrame(columns | {f"f{k + 1}": each for k, each in enumerate(traits.T)})


def formula(factors=1, more=""):
    return f"y ~ item{more} + rr(0 + item|person, d={factors})"


# The family, the people, the factors, further terms and the formula for the dispersion.
AGAINST_R = {
    "binary": ("binomial", 200, 1, " + x", "~ 1"),
    "counts": ("poisson", 150, 2, "", "~ 1"),
    "overdispersed": ("negativebinomial", 150, 1, "", "~ 1"),
    "crossed": ("poisson", 120, 1, " + (1|rater) + (1|school)", "~ 1"),
    "normal": ("gaussian", 200, 2, "", "~ 1"),
    "uniquenesses": ("gaussian", 200, 1, "", "~ 0 + item"),
}


def case_data(name):
    family, people, factors, *_ = AGAINST_R[name]
    data = answers(family, people, factors=factors, seed=3)
    if name == "crossed":  # whose raters and schools then differ
        data["y"] += (data.rater % 3 == 0) * 1 + data.school % 2
    return data


if __name__ == "__main__":
    folder, cases = Path(sys.argv[1]), {}
    for name, (family, _, factors, more, dispersion) in AGAINST_R.items():
        case_data(name).to_csv(folder / f"{name}.csv", index=False)
        cases[name] = {"family": family, "formula": formula(factors, more), "spread": dispersion}
    (folder / "cases.json").write_text(json.dumps(cases))
