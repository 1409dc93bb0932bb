"""Loops over the chains of `exact_ties`: chances and moments of sums over random subsets."""

import numpy as np

from hlikmodels._typing import Floats, Ints

Layout = tuple[Ints, Ints, Ints]  # the chains' `deaths`, `bounds` and `states`

# The loops write through a ufunc's output, which numba compiles far better than an assignment.


def add_rows(risk: Floats, chances: Floats, layout: Layout) -> float:
    """Fill `chances`, and return the sum of the log denominators."""
    deaths, bounds, states = layout
    total = 0.0
    for chain in range(len(bounds) - 1):
        ratios = np.zeros(states[bounds[chain] + 1] - states[bounds[chain]])
        for i in range(bounds[chain], bounds[chain + 1]):
            grown = ratios + risk[i]
            np.divide(risk[i], grown, chances[states[i] : states[i + 1]])
            np.multiply(grown[1:], ratios[:-1] / grown[:-1], grown[1:])
            ratios = grown
            if deaths[i]:
                total += np.log(ratios[: deaths[i]]).sum()
    return total


def draw_rows(emphasis: Floats, chances: Floats, flows: Floats, layout: Layout) -> Floats:
    """Walk back, filling `flows` with the chance that a link is drawn when j are still to draw."""
    deaths, bounds, states = layout
    included = np.zeros(len(deaths))
    for chain in range(len(bounds) - 1):
        waiting = np.zeros(states[bounds[chain] + 1] - states[bounds[chain]])
        for i in range(bounds[chain + 1] - 1, bounds[chain] - 1, -1):
            if deaths[i]:
                waiting[deaths[i] - 1] += emphasis[i]
            flow = flows[states[i] : states[i + 1]]
            np.multiply(waiting, chances[states[i] : states[i + 1]], flow)
            included[i] = flow.sum()
            np.subtract(waiting, flow, waiting)
            np.add(waiting[:-1], flow[1:], waiting[:-1])
    return included


def sum_earlier(U: Floats, chances: Floats, flows: Floats, layout: Layout) -> tuple[Floats, Floats]:
    """Return E[drawn · sum of U over earlier drawn links], and each tied set's expected sum."""
    deaths, bounds, states = layout
    earlier, means = np.zeros(U.shape), np.zeros(U.shape)
    for chain in range(len(bounds) - 1):
        sums = np.zeros((states[bounds[chain] + 1] - states[bounds[chain]] + 1, U.shape[1]))
        for i in range(bounds[chain], bounds[chain + 1]):
            earlier[i] = flows[states[i] : states[i + 1]] @ sums[:-1]
            moves = chances[states[i] : states[i + 1], None] * (sums[:-1] + U[i] - sums[1:])
            np.add(sums[1:], moves, sums[1:])
            means[i] = sums[deaths[i]]
    return earlier, means


def sum_later(U: Floats, means: Floats, chances: Floats, flows: Floats, layout: Layout) -> Floats:
    """Return E[drawn · (sum of U over later drawn links − the set's expected sum)]."""
    deaths, bounds, states = layout
    later = np.zeros(U.shape)
    for chain in range(len(bounds) - 1):
        carried = np.zeros((states[bounds[chain] + 1] - states[bounds[chain]], U.shape[1]))
        for i in range(bounds[chain + 1] - 1, bounds[chain] - 1, -1):
            if deaths[i]:
                carried[deaths[i] - 1] -= means[i]
            moved = chances[states[i] : states[i + 1], None] * carried
            later[i] = moved.sum(axis=0)
            carried -= moved
            carried[:-1] += moved[1:] + flows[states[i] + 1 : states[i + 1], None] * U[i]
    return later


def skew_rows(U: Floats, chances: Floats, flows: Floats, layout: Layout) -> Floats:
    """Differentiate, in each link's η, the variances of the tied sets' sums of U's columns.

    That is E[drawn · (squared distance of the sum from its mean − its variance)]. Given that a link
    is drawn with j still to draw, the earlier and the later links are independent.
    """
    deaths, bounds, states = layout
    width, slopes = U.shape[1], np.zeros(len(U))
    sums, spreads = np.empty((len(chances), width)), np.empty(len(chances))
    for chain in range(len(bounds) - 1):
        first, last = bounds[chain], bounds[chain + 1]
        depth = states[first + 1] - states[first]
        means, variances = np.zeros((depth + 1, width)), np.zeros(depth + 1)
        set_means, set_variances = np.zeros((last - first, width)), np.zeros(last - first)
        for i in range(first, last):
            here = slice(states[i], states[i + 1])
            chance, with_link = chances[here], sums[here]
            np.add(means[:-1], U[i], with_link)
            np.add(variances[:-1], 0.0, spreads[here])
            gaps = with_link - means[1:]
            mixing = (1 - chance) * (gaps * gaps).sum(axis=1)
            np.add(variances[1:], chance * (spreads[here] - variances[1:] + mixing), variances[1:])
            np.add(means[1:], chance[:, None] * gaps, means[1:])
            set_means[i - first], set_variances[i - first] = means[deaths[i]], variances[deaths[i]]
        # Moments of (the later links' sum − the set's mean), over the sets that still wait.
        later, squares = np.zeros((depth, width)), np.zeros(depth)
        for i in range(last - 1, first - 1, -1):
            here, mean = slice(states[i], states[i + 1]), set_means[i - first]
            if deaths[i]:
                later[deaths[i] - 1] -= mean
                squares[deaths[i] - 1] += (mean * mean).sum() - set_variances[i - first]
            flow, with_link = flows[here], sums[here]
            moved, moved_squares = chances[here][:, None] * later, chances[here] * squares
            slopes[i] = (flow * spreads[here] + moved_squares).sum()
            slopes[i] += (with_link * (flow[:, None] * with_link + 2 * moved)).sum()
            gained = moved_squares + 2 * (moved * U[i]).sum(axis=1) + flow * (U[i] * U[i]).sum()
            np.subtract(later, moved, later)
            np.subtract(squares, moved_squares, squares)
            np.add(later[:-1], moved[1:] + flow[1:, None] * U[i], later[:-1])
            np.add(squares[:-1], gained[1:], squares[:-1])
    return slopes
