"""Seeded courses through a graph of states, and their probabilities by dense matrices."""

import numpy as np
import pandas as pd
from scipy.linalg import expm

# Each transition has its rate, and the coefficients of x and z.
ILLNESS_DEATH = {
    ("entry", "ill"): (0.20, 0.5, -0.3),
    ("entry", "dead"): (0.10, 0.3, 0.4),
    ("ill", "dead"): (0.35, -0.4, 0.2),
}
WITH_RETURNS = {
    ("well", "ill"): (0.30, 0.5, -0.3),
    ("well", "dead"): (0.05, 0.3, 0.4),
    ("ill", "well"): (0.40, -0.3, 0.3),
    ("ill", "severe"): (0.20, 0.2, 0.0),
    ("ill", "dead"): (0.10, 0.0, 0.5),
    ("severe", "ill"): (0.15, 0.1, -0.2),
    ("severe", "dead"): (0.30, 0.4, 0.1),
    ("severe", "hospice"): (0.20, -0.2, 0.3),
}


def states_of(graph):
    return list(dict.fromkeys(state for ends in zip(*graph, strict=True) for state in ends))


def courses(graph, subjects, rng, *, unit=None, shape=1.0, frailties=None, longest=10.0):
    """Follow each subject from the first state until death, or censoring by the `longest` time.

    Stays are Weibull of this `shape`, and rounded up to any `unit`. `frailties` has a row for each
    centre and a column for each transition.
    """
    rng, states = np.random.default_rng(rng), states_of(graph)
    sources, targets = np.array([[states.index(x) for x in pair] for pair in graph]).T
    rates, *slopes = np.array([*graph.values()]).T
    frailties = np.zeros((10, len(graph))) if frailties is None else frailties
    x, z = rng.normal(size=subjects).round(3), rng.integers(2, size=subjects)
    who, centre = np.arange(subjects), np.arange(subjects) % len(frailties)
    hazards = rates * np.exp(np.column_stack([x, z]) @ slopes + frailties[centre])
    end = np.minimum(rng.uniform(0, 1.5 * longest, subjects), longest)
    end = end if unit is None else np.ceil(end / unit) * unit
    now, state, rows = np.zeros(subjects), np.zeros(subjects, int), []
    while len(who):
        stays = (rng.exponential(size=(len(who), len(graph))) / hazards[who]) ** (1 / shape)
        stays[sources != state[:, None]] = np.inf
        stay = stays.min(axis=1) if unit is None else np.ceil(stays.min(axis=1) / unit) * unit
        moves, stop = now + stay <= end[who], np.minimum(now + stay, end[who])
        to = targets[stays.argmin(axis=1)]
        rows.append((who, now, stop, state, np.where(moves, to, -1)))
        goes_on = moves & np.isin(to, sources) & (stop < end[who])
        who, now, state = who[goes_on], stop[goes_on], to[goes_on]
    who, start, stop, state, to = map(np.concatenate, zip(*rows, strict=True))
    names = np.array([*states, "censored"], object)
    columns = {"id": who, "start": start, "stop": stop, "state": names[state], "to": names[to]}
    data = pd.DataFrame(columns | {"x": x[who], "z": z[who], "centre": centre[who]})
    return data.sort_values("id", kind="stable", ignore_index=True)


def generator(graph, hazards):
    """Return the matrix of some `hazards`, whose rows add up to 0."""
    states = states_of(graph)
    matrix = np.zeros((len(states),) * 2)
    for (source, target), hazard in zip(graph, hazards, strict=True):
        matrix[states.index(source), states.index(target)] = hazard
    return matrix - np.diag(matrix.sum(axis=1))


def true_probabilities(graph, x, z, time):
    """Return the matrix of the Markov process that `courses` draws from by default."""
    rates, *slopes = np.array([*graph.values()]).T
    return expm(time * generator(graph, rates * np.exp(np.array([x, z]) @ slopes)))
