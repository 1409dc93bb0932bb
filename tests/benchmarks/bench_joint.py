"""A marker with survival: PBC should take under 2 s, and 10,000 patients under 60 s and 1 GB."""

import sys
from functools import partial
from pathlib import Path

from harness import Workload

import hlikmodels as hm

sys.path.insert(0, str(Path(__file__).parents[1]))
from joint_designs import KINDS, cohort


def bilirubin():
    return hm.datasets.load("pbc_visits"), hm.datasets.load("pbc_patients")


def fit_bilirubin(data):
    marker = hm.HGLM("log(bili) ~ year + (year|id)", data[0])
    death = hm.SurvReg("Surv(years, dead) ~ trt + age", data[1], metric="hazard")
    return hm.Joint({"marker": marker, "death": death}, id="id", time="year").fit().bse


def fit_cohort(baseline, data):
    return KINDS[f"Current value, {baseline}"].build(*data).fit().bse


WORKLOADS = [
    Workload("Joint, PBC, 312 patients", bilirubin, fit_bilirubin, goal=None),
    *(
        Workload(
            f"Joint, {baseline} baseline, 10,000 patients",
            partial(cohort, 1, 10_000),
            partial(fit_cohort, baseline),
            goal=None,
        )
        for baseline in ("Weibull", "Cox")
    ),
]
