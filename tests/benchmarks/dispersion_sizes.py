"""How often the default tests reject a true hypothesis at 5%, under dispersion= alone.

Two groups have standard deviations of 3 and 1, and the smaller group has the larger. Nothing
depends on x or z.
"""

import warnings

import numpy as np
import pandas as pd

import hlikmodels as hm

SAMPLES = 1000


def pvalues(sizes, rng):
    g = np.repeat([0, 1], sizes)
    x, z, noise = rng.normal(size=(3, len(g)))
    data = pd.DataFrame({"g": g, "x": x, "z": z, "y": np.where(g, 1, 3) * noise})
    found = {}
    for method, kind in (("REML", hm.HGLM), ("ML", hm.GLM)):
        fit = kind("y ~ g + x", data, dispersion="~ g + z").fit()
        found[method, "g"], found[method, "x"] = fit.pvalues[["g", "x"]]
        found[method, "dispersion: z"] = fit.t_test("log(dispersion, z) = 0").pvalue.item()
    return found


if __name__ == "__main__":
    warnings.simplefilter("ignore", hm.HlikWarning)
    for sizes in ((8, 24), (40, 120)):
        rng = np.random.default_rng(1)
        table = pd.DataFrame([pvalues(sizes, rng) for _ in range(SAMPLES)])
        print(sizes, (100 * (table < 0.05).mean()).round(1), sep="\n", flush=True)
