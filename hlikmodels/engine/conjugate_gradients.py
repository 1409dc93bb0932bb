"""Solving with symmetric positive definite matrices that are known only by their products."""

from collections.abc import Callable

import numpy as np

from hlikmodels._typing import Floats, Ints

Columns = Ints | slice


def solve_columns(
    times: Callable[[Floats, Columns], Floats],
    R: Floats,
    tolerance: float,
    most_steps: int,
    smooth: Callable[[Floats], Floats] = lambda R: R,
) -> Floats:
    """Solve for all the columns of R at once; one that fails is NaN.

    ``times(D, which)`` multiplies D, the directions of the columns `which`, so each may have its
    own matrix. `smooth` is the preconditioner. A column ends when its squared error has fallen by
    the factor `tolerance`.
    """
    solutions, residuals, directions = np.zeros(R.shape), R.copy(), smooth(R).copy()
    sizes = _dots(residuals, directions)
    goals = tolerance * sizes
    for _ in range(most_steps):
        going = sizes > goals
        if not going.any():
            break
        which = slice(None) if going.all() else np.flatnonzero(going)
        moving = np.ascontiguousarray(directions[:, which])
        products = times(moving, which)
        bends = _dots(moving, products)
        lengths = sizes[which] / np.where(bends > 0, bends, np.nan)
        solutions[:, which] += lengths * moving
        residuals[:, which] -= lengths * products
        smoothed = smooth(residuals[:, which])
        growth = _dots(residuals[:, which], smoothed) / sizes[which]
        directions[:, which] = smoothed + growth * moving
        sizes[which] *= growth
    solutions[:, ~(sizes <= goals)] = np.nan
    return solutions


def solve_fully(
    times: Callable[[Floats], Floats], R: Floats, smooth: Callable[[Floats], Floats] = lambda R: R
) -> Floats:
    """Solve with one matrix, to ten digits; raise `numpy.linalg.LinAlgError` if that fails."""
    solutions = solve_columns(lambda D, _: times(D), R, 1e-20, 2 * len(R) + 20, smooth)
    if np.isnan(solutions[:1]).any():
        raise np.linalg.LinAlgError("Conjugate gradients did not converge.")
    return solutions


def _dots(left: Floats, right: Floats) -> Floats:
    return np.einsum("ij,ij->j", left, right)
