"""Series and maps in a Cox model, at sizes that double, so that the times show their growth."""

from functools import partial

from harness import Workload
from structured_survival import mapped_survival

import hlikmodels as hm


def fit(terms, both):
    formula = f"Surv(time, status) ~ x + {terms}"
    return hm.CoxPH(formula, both[0], context={"W": both[1]}).fit().bse


WORKLOADS = [
    *(
        Workload(
            f"Cox, {terms}, {levels:,} levels, {5 * levels:,} rows",
            partial(mapped_survival, 5 * levels, levels, 2 * levels),
            partial(fit, terms),
            goal=None,
        )
        for terms in ("rw2(t)", "ar1(t)", "icar(region, W) + (1|ward)")
        for levels in (1000, 2000, 4000)
    ),
    *(
        Workload(
            f"Cox, {term} of 100 times beside {clusters:,} frailties, {4 * clusters:,} rows",
            partial(mapped_survival, 4 * clusters, 100, clusters),
            partial(fit, f"{term} + (1|id)"),
            goal=None,
        )
        for term in ("rw2(t)", "s(t)")
        for clusters in (5000, 10_000, 20_000)
    ),
]
