"""Seeded data for each kind of joint model, with the model, the naive analysis and the truth."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit

import hlikmodels as hm

GRID = np.linspace(0, 6, 601)[:, None]  # the times of follow-up
MIDDLES = (GRID[1:] + GRID[:-1]) / 2


def event_times(rng, log_risks, shape=1.3):
    """Draw from the hazard of a Weibull times exp(`log_risks`), given at the MIDDLES."""
    totals = np.cumsum(np.diff(GRID**shape, axis=0) * np.exp(log_risks), axis=0)
    totals = np.vstack([np.zeros(totals.shape[1]), totals])
    levels = rng.exponential(size=totals.shape[1])
    pairs = zip(levels, totals.T, strict=True)
    return np.array([np.interp(level, own, GRID[:, 0], right=np.inf) for level, own in pairs])


def lines(rng, n):
    """Draw each subject's intercept and slope."""
    return rng.multivariate_normal([0, 0.3], [[1, 0.1], [0.1, 0.16]], n).T


def visits_until(ends):
    visits = pd.DataFrame({"id": np.arange(len(ends)).repeat(6), "t": np.tile(range(6), len(ends))})
    return visits[visits["t"] < ends[visits["id"]]].astype({"t": float}).reset_index(drop=True)


def cohort(rng, n, value=0.8, slope=0.0, effect=0.0, rival=None, second=0.0, tails=np.inf):
    """Return the visits and the patients. `rival` is the association of a competing cause."""
    rng = np.random.default_rng(rng)
    (a, b), x, other = lines(rng, n), rng.integers(2, size=n), rng.normal(size=n)
    other = 0.5 * a + other
    risks = -3 - 0.5 * x + value * (a + b * MIDDLES) + slope * b + effect * a + second * other
    times = [rng.uniform(3, 9, n).clip(max=6), event_times(rng, risks)]
    if rival is not None:
        times.append(event_times(rng, -3 + rival * (a + b * MIDDLES)))
    ends, cause = np.min(times, axis=0), np.argmin(times, axis=0)
    patients = pd.DataFrame({"id": range(n), "x": x, "time": ends, "cause": cause})
    visits = visits_until(ends)
    who, size = visits["id"], len(visits)
    mean = a[who] + b[who] * visits["t"]
    noise = rng.normal(size=size) if np.isinf(tails) else rng.standard_t(tails, size)
    visits = visits.assign(y=mean + 0.7 * noise, count=rng.poisson(np.exp(mean.clip(upper=9))))
    visits["sign"] = rng.binomial(1, expit(other[who]))
    return visits, patients.assign(dead=cause == 1)


def carried_forward(visits, patients, marker="y"):
    """Make start-stop rows that hold the last measurement."""
    rows = visits.merge(patients)
    following = rows.groupby("id")["t"].shift(-1)
    rows = rows.assign(stop=following.fillna(rows["time"]), cause=rows["cause"] * following.isna())
    return rows.assign(last=rows[marker], change=rows.groupby("id")[marker].diff().fillna(0))


def dropout(rng, n, tails=np.inf):
    """Return visits, and the rows at risk of leaving after each; those who fare worse leave."""
    rng = np.random.default_rng(rng)
    a, b = lines(rng, n)
    leaves = rng.random((n, 5)) < expit(-2.5 + a[:, None] + b[:, None] * np.arange(1, 6))
    last = np.where(leaves.any(axis=1), leaves.argmax(axis=1), 5)
    visits = visits_until(last + 0.5)
    who, size = visits["id"], len(visits)
    noise = rng.normal(size=size) if np.isinf(tails) else rng.standard_t(tails, size)
    visits["y"] = a[who] + b[who] * visits["t"] + 0.7 * noise
    at_risk = visits.assign(left=visits["t"] == last[who], t=visits["t"] + 1).query("t <= 5")
    return visits, at_risk[["id", "t", "left"]]


def recurrences(rng, n):
    """Return start-stop rows of recurrences, and the patients; the frail also die sooner."""
    rng = np.random.default_rng(rng)
    frailty, x = rng.normal(size=n), rng.integers(2, size=n)
    death = rng.exponential(np.exp(2 + 0.7 * x - frailty))
    ends = np.minimum(death, 5)
    counts = rng.poisson(ends * np.exp(-0.7 - 0.5 * x + frailty))
    who = np.append(np.arange(n).repeat(counts), np.arange(n))
    shares = np.append(rng.random(counts.sum()), np.ones(n))
    rows = pd.DataFrame({"id": who, "x": x[who], "stop": shares * ends[who], "event": shares < 1})
    rows = rows.sort_values(["id", "stop"])
    rows["start"] = rows.groupby("id")["stop"].shift(fill_value=0.0)
    return rows, pd.DataFrame({"id": range(n), "x": x, "time": ends, "dead": death < 5})


def exposures(rng, n):
    """Return two noisy readings of an exposure, and the subjects; the ill often lack `exact`."""
    rng = np.random.default_rng(rng)
    z = rng.normal(size=n)
    exposure = 0.5 * z + rng.normal(size=n)
    ill = rng.binomial(1, expit(exposure + 0.5 * z))
    y = exposure + 0.5 * z + rng.normal(size=n)
    exact = np.where(rng.random(n) < expit(1.5 * y - 0.5), np.nan, exposure)
    subjects = pd.DataFrame({"id": range(n), "z": z, "ill": ill, "y": y, "exact": exact})
    readings = subjects.loc[subjects.index.repeat(2), ["id", "z"]]
    readings["w"] = exposure.repeat(2) + rng.normal(size=2 * n)
    return readings, subjects.assign(mean=readings.groupby("id")["w"].mean())


def weibull(patients, status="dead"):
    return hm.SurvReg(f"Surv(time, {status}) ~ x", patients, metric="hazard")


def marker(visits, **options):
    return hm.HGLM("y ~ t + (t|id)", visits, **options)


def with_marker(hazard=weibull, **options):
    def build(visits, patients):
        models = {"y": marker(visits), "death": hazard(patients)}
        return hm.Joint(models, id="id", time="t", **options)

    return build


def last_value(term="last", cause=1, column="y", more=""):
    def build(visits, patients):
        rows = carried_forward(visits, patients, column)
        fit = hm.CoxPH(f"Surv(t, stop, cause == {cause}) ~ x + last{more}", rows).fit()
        return fit.params[term]

    return build


def with_dropout(**options):
    def build(visits, at_risk):
        left = hm.GLM("left ~ 1", at_risk, family="binomial")
        return hm.Joint({"y": marker(visits, **options), "left": left}, id="id", time="t")

    return build


def two_markers(visits, patients):
    sign = hm.HGLM("sign ~ 1 + (1|id)", visits, family="binomial")
    return hm.Joint(
        {"y": marker(visits), "sign": sign, "death": weibull(patients)}, id="id", time="t"
    )


def count_marker(visits, patients):
    counts = hm.HGLM("count ~ t + (t|id)", visits, family="poisson")
    return hm.Joint({"count": counts, "death": weibull(patients)}, id="id", time="t")


def joint_frailty(rows, patients):
    again = hm.SurvReg("Surv(start, stop, event) ~ x + (1|id)", rows, metric="hazard")
    return hm.Joint({"again": again, "death": weibull(patients)}, id="id")


def with_error(readings, subjects):
    ill = hm.GLM("ill ~ z", subjects, family="binomial")
    return hm.Joint({"w": hm.HGLM("w ~ z + (1|id)", readings), "ill": ill}, id="id")


def with_missing(readings, subjects):
    return hm.Joint(
        {"exact": hm.GLM("exact ~ z", subjects), "y": hm.GLM("y ~ z", subjects)}, id="id"
    )


@dataclass(frozen=True)
class Kind:
    """Data as a function of a seed and a size, their joint model, and the parameter of interest."""

    draw: Callable
    build: Callable
    name: tuple[str, str]
    truth: float
    naive: Callable


VALUE = "death", "value(y)"
KINDS = {
    "Current value, Weibull": Kind(cohort, with_marker(), VALUE, 0.8, last_value()),
    "Current value, spline": Kind(
        cohort,
        with_marker(lambda data: hm.SurvReg("Surv(time, dead) ~ x", data, dist="spline")),
        VALUE,
        0.8,
        last_value(),
    ),
    "Current value, Cox": Kind(
        cohort,
        with_marker(lambda data: hm.CoxPH("Surv(time, dead) ~ x", data)),
        VALUE,
        0.8,
        last_value(),
    ),
    "Value and slope": Kind(
        lambda rng, n: cohort(rng, n, value=0.5, slope=1.0),
        with_marker(association=["value", "slope"]),
        ("death", "slope(y)"),
        1.0,
        last_value("change", more=" + change"),
    ),
    "Effects": Kind(
        lambda rng, n: cohort(rng, n, value=0, effect=0.8),
        with_marker(association="effects"),
        ("death", "effect(y, Intercept)"),
        0.8,
        last_value(),
    ),
    "Competing risks, Cox": Kind(
        lambda rng, n: cohort(rng, n, rival=-0.5),
        with_marker(lambda data: hm.CompetingRisks("Surv(time, cause) ~ x", data)),
        ("death", "value(y)@2"),
        -0.5,
        last_value(cause=2),
    ),
    "A count as the marker": Kind(
        cohort,
        count_marker,
        ("death", "value(count)"),
        0.8,
        lambda visits, rest: last_value()(visits.assign(y=np.log(visits["count"] + 0.5)), rest),
    ),
    "A normal and a binary marker": Kind(
        lambda rng, n: cohort(rng, n, second=0.5),
        two_markers,
        ("death", "value(sign)"),
        0.5,
        last_value("sign", more=" + sign"),
    ),
    "Recurrences and death": Kind(
        recurrences,
        joint_frailty,
        ("death", "x"),
        -0.7,
        lambda rows, patients: weibull(patients).fit().params["x"],
    ),
    "Dropout": Kind(
        dropout, with_dropout(), ("y", "t"), 0.3, lambda visits, _: marker(visits).fit().params["t"]
    ),
    "Dropout, t errors": Kind(
        lambda rng, n: dropout(rng, n, tails=3),
        with_dropout(family="t"),
        ("y", "t"),
        0.3,
        lambda visits, _: marker(visits).fit().params["t"],
    ),
    "Measurement error": Kind(
        exposures,
        with_error,
        ("ill", "value(w)"),
        1.0,
        lambda _, data: hm.GLM("ill ~ z + mean", data, family="binomial").fit().params["mean"],
    ),
    "Missing covariate": Kind(
        exposures,
        with_missing,
        ("y", "value(exact)"),
        1.0,
        lambda _, data: hm.GLM("y ~ z + exact", data).fit().params["exact"],
    ),
}
