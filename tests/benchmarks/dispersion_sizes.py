"""How often the default tests reject a true hypothesis at 5%, under dispersion= alone.

Run ``python tests/benchmarks/dispersion_sizes.py [SAMPLES [lr]]``; "lr" measures the likelihood
ratio instead. The smaller of two groups has three times the standard deviation of the larger.
Nothing depends on x or z.
"""

import sys
import warnings

import numpy as np
import pandas as pd

import hlikmodels as hm

HYPOTHESES = {"g": "g", "x": "x", "z": "log(dispersion, z)"}


def pvalues(family, sizes, rng, by_lr):
    g = np.repeat([0, 1], sizes)
    x, z, noise = rng.normal(size=(3, len(g)))
    sd = np.where(g, 0.2, 0.6)
    y, link = (sd * noise, None) if family == "gaussian" else (rng.gamma(sd**-2, sd**2), "log")
    data, found = pd.DataFrame({"g": g, "x": x, "z": z, "y": y}), {}
    for method, kind in (("REML", hm.HGLM), ("ML", hm.GLM)):
        fit = kind("y ~ g + x", data, family=family, link=link, dispersion="~ g + z").fit()
        for name, tested in HYPOTHESES.items():
            p = fit.tests(tested)["lr_p"] if by_lr else fit.t_test(tested).pvalue
            found[method, name] = p.item()
    return found


if __name__ == "__main__":
    warnings.simplefilter("ignore", hm.HlikWarning)
    samples = int(sys.argv[1]) if sys.argv[1:] else 1000
    for family, sizes in (("gaussian", (8, 24)), ("gamma", (8, 24)), ("gaussian", (40, 120))):
        rng = np.random.default_rng(1)
        table = pd.DataFrame(
            [pvalues(family, sizes, rng, "lr" in sys.argv) for _ in range(samples)]
        )
        print(family, sizes, (100 * (table < 0.05).mean()).round(1).to_dict(), flush=True)
