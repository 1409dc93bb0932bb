"""Effects that change with time, from a data frame to estimates with standard errors."""

from functools import partial

import numpy as np
from harness import R, Workload
from simulated import right_side, survival_data

import hlikmodels as hm

FIXED = f"Surv(time, status) ~ {right_side(5)}"
FUNCTIONS = {
    "x * log(t)": lambda x, t: x * np.log(t),
    "1 * (t > 200 * x)": lambda x, t: t > 200 * x,
}


def ours(terms, **options):
    def fit(data):
        result = hm.CoxPH(f"{FIXED} + {terms}", data, **options).fit()
        assert result.converged
        return result.bse

    return fit


def transform(rows, function="x * log(t)", goal=None):
    coxph = R("survival", f"coxph({FIXED} + tt(x0), d, tt = function(x, t, ...) {function})")
    return Workload(
        f"tt(x) = {function}, {rows:,} rows without ties",
        partial(survival_data, rows, 5, unit=0),
        ours("tt(x0)", tt=FUNCTIONS[function]),
        {"coxph": coxph} if rows <= 5_000 else {},  # which would need rows × times
        goal,
    )


def alone(terms, rows, **options):
    data = partial(survival_data, rows, 5, unit=0, clusters=200, variance=0.3 * ("|" in terms))
    return Workload(f"{terms}, {rows:,} rows without ties", data, ours(terms, **options), {}, None)


WORKLOADS = [
    transform(5_000, goal=50),
    transform(100_000),
    transform(5_000, "1 * (t > 200 * x)"),
    alone("tv(x0)", 5_000),
    alone("tv(x0)", 100_000),
    alone("tt(x0) + (1|g)", 5_000, tt=FUNCTIONS["x * log(t)"]),
]
