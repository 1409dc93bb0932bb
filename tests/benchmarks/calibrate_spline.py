"""Size and coverage of the defaults of SurvReg(dist="spline").

Give the number of samples, and words that the designs' names must hold. The hazard falls and then
rises, in a way that no spline follows exactly. x has no effect, and the arm a constant one.
"""

import sys
import warnings

import numpy as np
import pandas as pd
from scipy.integrate import quad
from scipy.optimize import brentq

import hlikmodels as hm

EFFECT, TIME, HORIZON = 0.5, 1.0, 1.5
NEW = pd.DataFrame({"x": [0.0], "arm": [0]})
GRID = np.geomspace(1e-9, 50, 4000)


def cumulative(t):
    return 0.3 * t**0.7 + 0.2 * t**2


def survival(t, metric):
    return np.exp(-cumulative(t)) if metric == "hazard" else 1 / (1 + cumulative(t))


def sample(rng, n, metric, size, end, late, visits):
    x, arm, g = rng.normal(size=n), np.arange(n) % 2, np.arange(n) // (size or 1)
    risk = np.exp(EFFECT * arm + bool(size) * 0.6 * rng.normal(size=n)[g])
    entry, draws = late * rng.random(n) * (rng.random(n) < 0.7), rng.exponential(size=n)
    reached = cumulative(entry) + (draws if metric == "hazard" else np.expm1(draws)) / risk
    time = np.exp(np.interp(np.log(reached), np.log(cumulative(GRID)), np.log(GRID)))
    limit = entry + end * rng.uniform(0.4, 1, n)
    low, high = np.minimum(time, limit), np.where(time < limit, time, np.nan)
    if visits:
        phase = rng.random(n) * visits
        low = (low - phase) // visits * visits + phase
        high = np.where(low + visits < limit, np.where(time < limit, low + visits, np.nan), np.nan)
    columns = {"entry": entry, "low": np.where(low > 0, low, np.nan), "high": high}
    return pd.DataFrame(columns | {"x": x, "arm": arm, "g": g}).dropna(
        subset=["low", "high"], how="all"
    )


def covers(table, truth):
    return bool(table["lower"].iloc[0] < truth < table["upper"].iloc[0])


def design(n, metric="hazard", size=0, end=3.0, late=0.0, visits=0.0, varying=None):
    alive = survival(TIME, metric)
    hazard = (0.21 * TIME**-0.3 + 0.4 * TIME) * (1 if metric == "hazard" else alive)
    area = quad(survival, 0, HORIZON, args=(metric,))[0]
    quartile = brentq(lambda t: survival(t, metric) - 0.75, 1e-6, 50)

    def figures(rng):
        terms = "x + arm" + f" + tv({varying})" * bool(varying) + " + (1|g)" * bool(size)
        data = sample(rng, n, metric, size, end, late, visits)
        left = "entry, low, high > 0 & !is.na(high)" if late else "low, high, type='interval2'"
        fit = hm.SurvReg(f"Surv({left}) ~ {terms}", data, dist="spline", metric=metric).fit()
        found = {
            "converged": fit.converged,
            "negative": any("is negative" in str(each) for each in fit.warnings),
            "size": fit.pvalues["x"] < 0.05,
            "coefficient": covers(fit.conf_int().loc[["arm"]], EFFECT),
            "survival": covers(fit.survival_function(NEW, TIME, random=False), alive),
            "hazard": covers(fit.hazard_function(NEW, TIME, random=False), hazard),
            "quartile": covers(fit.quantiles(NEW, 0.25, random=False), quartile),
            "RMST": covers(fit.mean_survival(NEW, HORIZON, random=False), area),
        }
        if varying:
            tests = fit.test_varying().iloc[0]
            found |= {name: tests[f"{name}_p"] < 0.05 for name in ("wald", "lr", "score")}
            ratios = fit.hazard_ratios_over_time(times=np.linspace(0.1, 2, 20))
            truth = np.exp(EFFECT * (varying == "arm"))
            found["HR(t)"] = ((ratios["lower"] < truth) & (truth < ratios["upper"])).mean()
        if not (size or late):
            limits = fit.predict(NEW, interval="prediction", alpha=0.1).iloc[0]
            found["90% of times"] = np.subtract(*survival(limits[["lower", "upper"]], metric))
        return found

    return figures


DESIGNS = {
    "50 rows": design(50),
    "200 rows": design(200),
    "60 rows with about 15 events": design(60, end=0.8),
    "Odds, 100 rows": design(100, "odds"),
    "Delayed entry, 100 rows": design(100, late=1.0),
    "Intervals, 100 rows": design(100, visits=0.4),
    "tv(arm), 80 rows": design(80, varying="arm"),
    "tv(arm), 300 rows": design(300, varying="arm"),
    "tv(x), 150 rows": design(150, varying="x"),
    "40 groups of 4": design(160, size=4),
}

if __name__ == "__main__":
    warnings.simplefilter("ignore", hm.HlikWarning)
    count, *words = sys.argv[1:]
    for name, figures in DESIGNS.items():
        if not words or any(word in name for word in words):
            found = pd.DataFrame(figures(np.random.default_rng(k)) for k in range(int(count)))
            print(name, (100 * found.mean()).round(1).to_dict(), flush=True)
