"""Seeded data for nonlinear mixed models, with the truth behind them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

import hlikmodels as hm


def one_compartment(dose, time, lKe, lKa, lCl):
    ke, ka = np.exp(lKe), np.exp(lKa)
    return dose * ke * ka * (np.exp(-ke * time) - np.exp(-ka * time)) / np.exp(lCl) / (ka - ke)


@dataclass(frozen=True)
class Study:
    """Each subject is seen at `times`. Half are treated, which moves the `treated` parameter."""

    mean: str
    curve: object
    times: tuple
    truth: dict
    sds: dict  # of the independent random effects
    treated: str
    effect: float
    noise: float

    @property
    def formula(self):
        return f"y ~ {self.mean}"

    @property
    def coefficients(self):
        return {**self.truth, f"{self.treated}.arm": self.effect}

    def draw(self, subjects, rng, visits=None):
        """With fewer `visits`, each subject has that many of the times, at random."""
        who = np.arange(subjects).repeat(len(self.times))
        values = {
            name: (level + self.sds.get(name, 0) * rng.normal(size=subjects))[who]
            for name, level in self.truth.items()
        }
        values[self.treated] = values[self.treated] + self.effect * (who % 2)
        time = np.tile(self.times, subjects)
        y = self.curve(time, **values) + self.noise * rng.normal(size=len(who))
        data = pd.DataFrame({"id": who, "arm": who % 2, "dose": 4.5, "time": time, "y": y})
        ranks = rng.random((subjects, len(self.times))).argsort(axis=1).ravel()
        return data[ranks < (visits or len(self.times))].reset_index(drop=True)

    def model(self, data, random=True, **options):
        formulas = dict.fromkeys(self.sds, "~ (1|id)" if random else "~ 1")
        formulas[self.treated] += " + arm"
        options = {"correlated": False} | options
        return hm.Nonlinear(self.formula, data, parameters=formulas, **options)


STUDIES = {
    "one compartment": Study(
        "SSfol(dose, time, lKe, lKa, lCl)",
        lambda time, **x: one_compartment(4.5, time, **x),
        (0.25, 0.5, 1, 2, 3.5, 5, 7, 9, 12, 24),
        {"lKe": -2.45, "lKa": 0.45, "lCl": -3.2},
        {"lKa": 0.65, "lCl": 0.3},
        "lCl",
        0.2,
        0.7,
    ),
    "logistic": Study(
        "SSlogis(time, Asym, xmid, scal)",
        lambda time, Asym, xmid, scal: Asym / (1 + np.exp((xmid - time) / scal)),
        (0, 2, 4, 6, 8, 10, 12, 14, 16, 20),
        {"Asym": 200, "xmid": 8, "scal": 1.5},
        {"Asym": 30, "xmid": 2},
        "xmid",
        1.0,
        8.0,
    ),
    "asymptotic": Study(
        "SSasymp(time, Asym, R0, lrc)",
        lambda time, Asym, R0, lrc: Asym + (R0 - Asym) * np.exp(-np.exp(lrc) * time),
        (0, 1, 2, 4, 7, 11, 16, 24),
        {"Asym": 100, "R0": 10, "lrc": -1.5},
        {"Asym": 12, "lrc": 0.6},
        "lrc",
        0.3,
        4.0,
    ),
}
