"""Coverage of a multi-state model's limits, and the size of its tests, by simulation.

python tests/benchmarks/calibrate_multistate.py [STUDIES] [NAME ...]
"""

import sys
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import hlikmodels as hm

sys.path.append(str(Path(__file__).parents[1]))
from state_histories import ILLNESS_DEATH, WITH_RETURNS, courses, states_of

TIMES, HORIZON, PATIENT = [1.0, 3.0, 6.0], 6.0, {"x": [0.5], "z": [1]}
RETURNS = {pair: x for pair, x in WITH_RETURNS.items() if not {"severe", "hospice"} & set(pair)}
COVARIANCE = np.array([[0.4, -0.1, 0.2], [-0.1, 0.3, 0.1], [0.2, 0.1, 0.4]])
# The graph, the subjects, the terms, the shape of the stays, and whether centres differ.
DESIGNS = {
    "Aalen-Johansen, illness-death, 50": (ILLNESS_DEATH, 50, "1", 1, False),
    "Aalen-Johansen, illness-death, 200": (ILLNESS_DEATH, 200, "1", 1, False),
    "Aalen-Johansen, returns, not Markov, 100": (RETURNS, 100, "1", 1.5, False),
    "Cox, illness-death, 100": (ILLNESS_DEATH, 100, "x + z", 1, False),
    "Cox, five states, 400": (WITH_RETURNS, 400, "x + z", 1, False),
    "Cox, reset clock, returns, 150": (RETURNS, 150, "x + z", 1.5, False),
    "Cox, correlated frailties, 30 centres of 15": (ILLNESS_DEATH, 450, "x + z", 1, True),
}


def truth(graph, shape, x=None, z=None, covariance=None):
    """Follow very many subjects without censoring; return the shares and times in the states."""
    rng, size, states = np.random.default_rng(0), 400_000, states_of(graph)
    sources, targets = np.array([[states.index(s) for s in pair] for pair in graph]).T
    rates, of_x, of_z = np.array([*graph.values()]).T
    x = rng.normal(size=(size, 1)) if x is None else np.full((size, 1), x)
    eta = x * of_x + (rng.integers(2, size=(size, 1)) if z is None else z) * of_z
    if covariance is not None:
        eta = eta + rng.multivariate_normal(np.zeros(len(graph)), covariance, size)
    now, state = np.zeros(size), np.zeros(size, int)
    shares, spent = np.zeros((len(states), len(TIMES))), np.zeros(len(states))
    while len(now):
        stays = (rng.exponential(size=eta.shape) / (rates * np.exp(eta))) ** (1 / shape)
        stays[sources != state[:, None]] = np.inf
        end = now + stays.min(axis=1)
        for k, time in enumerate(TIMES):
            shares[:, k] += np.bincount(state, (now <= time) & (time < end), len(states))
        spent += np.bincount(state, np.minimum(end, HORIZON) - now, len(states))
        now, state, eta = (
            each[end < HORIZON] for each in (end, targets[stays.argmin(axis=1)], eta)
        )
    index = pd.MultiIndex.from_product([states, TIMES])
    return pd.Series(shares.ravel() / size, index), pd.Series(spent / size, states)


def covers(table, true, *keys):
    table = table.set_index(list(keys)).reindex(true.index)
    inside = (table["lower"] <= true) & (true <= table["upper"])
    return inside.astype(float).where(table["lower"].notna())


def study(design, truths, seed):
    graph, subjects, terms, shape, centres = design
    rng = np.random.default_rng(seed)
    frailties = rng.multivariate_normal([0] * 3, COVARIANCE, 30) if centres else None
    data = courses(graph, subjects, rng, shape=shape, frailties=frailties)
    clock = "entry" if shape != 1 and terms != "1" else "origin"
    formula = f"Surv(start, stop, to) ~ {terms}" + " + (1|centre)" * centres
    fit = hm.MultiState(formula, data, id="id", state="state", clock=clock).fit()
    (shares, spent), options = truths[0], {"random": False}
    found = {
        "probability": covers(
            fit.state_probabilities(PATIENT, TIMES, **options), shares, "state", "time"
        ),
        "time in state": covers(fit.time_in_state(PATIENT, HORIZON, **options), spent, "state"),
    }
    if terms != "1":
        true = pd.Series(
            {
                (" -> ".join(pair), name): x[k]
                for pair, x in graph.items()
                for k, name in enumerate("xz", 1)
            }
        )
        found["coefficient"] = covers(fit.conf_int().reset_index(), true, "transition", "name")
    if terms != "1" and not centres:
        table = fit.standardize("z", values=[1], times=TIMES).table.reset_index()
        found["standardised"] = covers(table, truths[1][0], "state", "time")
    return found


def main(studies=1000, *names):
    warnings.simplefilter("ignore", hm.HlikWarning)
    for name, design in DESIGNS.items():
        if names and not any(each in name for each in names):
            continue
        true = partial(truth, design[0], design[3])
        truths = (true(),) if design[2] == "1" else (true(0.5, 1), true(z=1))
        found, failed = [], 0
        for seed in range(int(studies)):
            try:
                found.append(study(design, truths, seed))
            except ValueError:  # separation, which leaves a new row's hazard undetermined
                failed += 1
        print(f"{name}: {failed} refused")
        for kind in found[0]:
            each = 100 * pd.concat([x[kind] for x in found], axis=1).mean(axis=1)
            rare = (
                truths[0][0].reindex(each.index) * design[1] < 5
                if kind in ("probability", "standardised")
                else np.zeros(len(each), bool)
            )
            usual = each[~rare]
            print(
                f"  {kind}: mean {usual.mean():.1f}, least {usual.min():.1f} {usual.idxmin()}",
                each[rare].round(1).to_dict() or "",
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
