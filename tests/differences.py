"""Numerical derivatives, against which analytic ones are checked."""

from itertools import combinations_with_replacement, product

import numpy as np
from pytest import approx


def jacobian(function, x, step=1e-5):
    """Differentiate by central differences; the last axis is that of `x`."""
    columns = [
        (np.asarray(function(x + step * unit)) - function(x - step * unit)) / (2 * step)
        for unit in np.eye(len(x))
    ]
    return np.stack(columns, axis=-1)


def check_partials(response, predictors, step=1e-6):
    """Hold each derivative of a response's rows, up to the third, to the slope of the one below."""
    numbers = range(len(predictors))

    def rows(k=0, move=0.0):
        return response.derivatives([eta + move * (j == k) for j, eta in enumerate(predictors)])

    assert rows().loglike == approx(rows().partial().sum())
    for k, count in product(numbers, range(3)):
        above, below = rows(k, step), rows(k, -step)
        for order in combinations_with_replacement(numbers, count):
            slopes = (above.partial(*order) - below.partial(*order)) / (2 * step)
            found = rows().partial(*sorted((*order, k)))
            assert found == approx(slopes, rel=1e-5, abs=1e-6), (order, k)
