"""Mean numbers of recurrent events, Fine-Gray with late entry or groups, and RMST regression."""

import numpy as np
import pandas as pd
from calibrate_fine_gray import sample
from calibrate_restricted_mean import sample as trial_data
from harness import R, Workload
from recurrent_designs import recurrent_events

import hlikmodels as hm


def events(n, death=0.0):
    return lambda: recurrent_events(np.random.default_rng(0), [n // 2] * 2, death=death)


def means(**options):
    formula = "Surv(start, stop, status) ~ arm + cluster(id)"
    return lambda data: hm.MeanCumulative(formula, data, **options).fit().mean_function()


def fine_gray(formula, **options):
    options["hazard"] = "subdistribution"
    return lambda data: hm.CompetingRisks(formula, data, **options).fit().bse


def restricted_mean(data):
    return hm.RestrictedMean("Surv(time, status) ~ arm + z", data, horizon=1.5).fit().bse


WORKLOADS = [
    Workload(
        "Regression of the restricted mean, 20,000 rows",
        lambda: pd.DataFrame(trial_data(np.random.default_rng(0), 20_000)),
        restricted_mean,
        {
            "survival": R(
                "survival",
                "y <- pseudo(survfit(Surv(time, status) ~ 1, d), times = 1.5, type = 'rmst');"
                "lm(y ~ arm + z, d)",
            )
        },
    ),
    Workload(
        "Mean number of events and its test, 5,000 subjects",
        events(5000),
        means(),
        {"survival": R("survival", "survfit(Surv(start, stop, status) ~ arm, d, cluster = id)")},
    ),
    Workload(
        "The same with deaths, 50,000 subjects",
        events(50_000, 0.3),
        means(death=2),
        {
            "mets": R(
                "mets",
                "recurrentMarginal(Event(start, stop, status) ~ strata(arm) + cluster(id), d)",
            )
        },
    ),
    Workload(
        "Fine-Gray with delayed entry, 3,000 rows",
        lambda: sample(np.random.default_rng(0), 3000),
        fine_gray("Surv(entry, time, cause) ~ x + arm"),
        {
            "survival": R(
                "survival",
                "rows <- finegray(Surv(entry, time, factor(cause)) ~ x + arm + id, d, id = id);"
                "coxph(Surv(fgstart, fgstop, fgstatus) ~ x + arm, rows, weights = fgwt,"
                " cluster = id)",
                "d$id <- seq_len(nrow(d))",
            )
        },
    ),
    Workload(
        "Fine-Gray with censoring by arm, 3,000 rows",
        lambda: sample(np.random.default_rng(0), 3000, 0, (0.1, 1)),
        fine_gray("Surv(time, cause) ~ x + arm", censoring_by="~ arm"),
        {"cmprsk": R("cmprsk", "crr(d$time, d$cause, cbind(d$x, d$arm), cengroup = d$arm)")},
    ),
]
