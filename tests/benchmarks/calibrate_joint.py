"""The bias and coverage of each kind of joint model, and the size of the tests of association.

python tests/benchmarks/calibrate_joint.py [RUNS] [WORDS IN THE NAMES OF THE ROWS ...]
"""

import sys
import warnings
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))
from joint_designs import GRID, KINDS, MIDDLES, cohort, lines, with_marker

SUBJECTS = 200


def recovery(kind, runs):
    """An unconverged fit counts as a miss."""
    found = []
    for seed in range(runs):
        data = kind.draw(seed, SUBJECTS)
        fit = kind.build(*data).fit()
        lower, upper = fit.conf_int().loc[kind.name]
        covers = fit.converged and lower <= kind.truth <= upper
        found.append([kind.naive(*data), fit.params[kind.name], covers, not fit.converged])
    naive, joint, coverage, failed = np.transpose(found)
    medians = f"{np.median(naive):.2f} | {np.median(joint):.2f}"
    return f"{kind.truth:g} | {medians} | {100 * coverage.mean():.1f}% | {failed.sum():.0f}"


def sizes(runs, subjects):
    fits = (with_marker()(*cohort(seed, subjects, value=0)).fit() for seed in range(runs))
    p = np.array([fit.test_association().filter(like="_p").iloc[0] for fit in fits])
    return " | ".join(f"{100 * size:.1f}%" for size in (p < 0.05).mean(axis=0))


def predicted(runs):
    """Cover a new subject's true chance of living from time 1 to 4, found from many draws."""
    new = {"id": [0, 0], "t": [0.0, 1.0], "y": [0.5, 1.2], "x": [0, 0]}
    a, b = lines(np.random.default_rng(0), 100_000)
    logs = -((0.5 - a) ** 2 + (1.2 - a - b) ** 2) / (2 * 0.7**2)
    alive = []
    for width, t in zip(np.diff(GRID[:401, 0] ** 1.3), MIDDLES, strict=False):
        logs -= width * np.exp(-3 + 0.8 * (a + b * t))
        alive.append(np.exp(logs).sum())
    truth, covered = alive[399] / alive[99], 0
    for seed in range(runs):
        found = with_marker()(*cohort(seed, 100)).fit().survival_function(new, 4).iloc[0]
        covered += found["lower"] <= truth <= found["upper"]
    return f"{100 * covered / runs:.1f}% of {truth:.3f}"


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    runs, words = int(sys.argv[1]) if sys.argv[1:] else 200, sys.argv[2:] or [""]
    for name, kind in KINDS.items():
        if any(word in name for word in words):
            print(f"| {name} | {recovery(kind, runs)} |", flush=True)
    if any(word in "Sizes" for word in words):
        print(f"Sizes of Wald, LR and score, 150 subjects: {sizes(2 * runs, 150)}")
    if any(word in "Predicted" for word in words):
        print(f"Predicted survival, 100 subjects: {predicted(runs)}")
