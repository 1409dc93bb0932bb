"""Nonlinear mixed models, from a data frame to standard errors.

nlme is given good starting values, and we find our own.
"""

import sys
from functools import partial
from pathlib import Path

import numpy as np
from harness import R, Workload

import hlikmodels as hm

sys.path.append(str(Path(__file__).parents[1]))
from nonlinear_designs import STUDIES

ORAL = "conc ~ SSfol(Dose, Time, lKe, lKa, lCl)"
GROWTH = "circumference ~ SSlogis(age, Asym, xmid, scal)"
THEOPH = partial(hm.Nonlinear, ORAL, parameters={"lKa + lCl": "~ (1|Subject)"}, correlated=False)
ORANGE = partial(hm.Nonlinear, GROWTH, parameters={"Asym": "~ (1|Tree)"})
KINETICS, LOGISTIC = STUDIES["one compartment"], STUDIES["logistic"]


def ours(model, read=lambda fit: fit.bse):
    def call(data):
        fit = model(data).fit()
        assert fit.converged
        return read(fit)

    return call


def nlme(formula, fixed, random, start, read="vcov"):
    return {"nlme": R("nlme", f"{read}(nlme({formula}, d, {fixed}, {random}, start = c({start})))")}


def simulated(study, subjects):
    return lambda: study.draw(subjects, np.random.default_rng(22))


BY_NLME = ORAL, "lKe + lKa + lCl ~ 1", "list(Subject = pdDiag(lKa + lCl ~ 1))", "-2.5, 0.4, -3.2"
WORKLOADS = [
    Workload(
        "Nonlinear mixed model, theophylline",
        partial(hm.datasets.load, "theoph"),
        ours(THEOPH),
        nlme(*BY_NLME),
    ),
    Workload(
        "The same with its summary",
        partial(hm.datasets.load, "theoph"),
        ours(THEOPH, lambda fit: str(fit.summary())),
        nlme(*BY_NLME, read="summary"),
        goal=None,
    ),
    Workload(
        "Nonlinear mixed model, orange trees",
        partial(hm.datasets.load, "orange"),
        ours(ORANGE),
        nlme(GROWTH, "Asym + xmid + scal ~ 1", "Asym ~ 1 | Tree", "190, 730, 350"),
    ),
    Workload(
        "One compartment, two effects, 10,000 subjects × 10",
        simulated(KINETICS, 10_000),
        ours(KINETICS.model),
        nlme(
            KINETICS.formula,
            "list(lKe + lKa ~ 1, lCl ~ arm)",
            "list(id = pdDiag(lKa + lCl ~ 1))",
            "-2.5, 0.4, -3.2, 0",
        ),
    ),
    Workload(
        "Logistic growth, two correlated effects, 10,000 subjects × 10",
        simulated(LOGISTIC, 10_000),
        ours(partial(LOGISTIC.model, correlated=True)),
        nlme(
            LOGISTIC.formula,
            "list(Asym ~ 1, xmid ~ arm, scal ~ 1)",
            "Asym + xmid ~ 1 | id",
            "200, 8, 0, 1.5",
        ),
    ),
]
