"""Starting values for the parameters of a nonlinear mean, and whether the data determine them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from hlikmodels._calculus import Function
from hlikmodels._typing import Floats
from hlikmodels.engine.conditioning import column_coordinates
from hlikmodels.formula.expression import Expression, UsedCurve, function_of

_MOST_ROWS = 2_000  # that a search reads
_MOST_TRIED = 300  # rows on which every candidate is tried
_MOST_STEPS = 100
_SINGULAR = 1e-12  # an eigenvalue of the correlations of the mean's slopes


@dataclass(frozen=True)
class Sample:
    """Some rows, to which one value of each parameter is fitted by weighted least squares."""

    y: Floats
    inputs: Floats
    roots: Floats  # of the weights

    def thinned(self, most: int) -> "Sample":
        if len(self.y) <= most:
            return self
        rows = np.random.default_rng(0).choice(len(self.y), most, replace=False)
        return Sample(self.y[rows], self.inputs[:, rows], self.roots[rows])

    def values(self, function: Function, levels: Floats) -> Floats:
        return np.broadcast_to(function.at(levels, self.inputs).value, self.y.shape)

    def improved(self, function: Function, levels: Floats, free: Sequence[int]) -> Floats:
        """Move the `free` parameters by Levenberg and Marquardt's steps, while those gain."""

        def gaps(x: Floats) -> Floats:
            return self.roots * (self.y - self.values(function, x))

        left, damping = gaps(levels), 1e-6
        for _ in range(_MOST_STEPS if free else 0):
            slopes = function.at(levels, self.inputs).slopes[free]
            slopes = slopes.reshape(len(free), -1) * self.roots
            gram, pull, squares = slopes @ slopes.T, slopes @ left, left @ left
            if not np.isfinite(gram).all() or not np.isfinite(squares):
                break
            sizes = np.sqrt(gram.diagonal()) + 1e-150
            gram, trial = gram / np.outer(sizes, sizes), levels.copy()
            while damping < 1e8:
                step = np.linalg.solve(gram + damping * np.eye(len(free)), pull / sizes) / sizes
                trial[free] = levels[free] + step
                if (found := gaps(trial)) @ found < squares:
                    break
                damping = max(10 * damping, 1e-3)
            else:
                break
            levels, left, damping = trial, found, max(damping / 10, 1e-10)
            if damping < 1e-3 and step @ pull < 1e-2 * squares / len(left):
                break
        return levels


@np.errstate(all="ignore")
def starting_levels(mean: Expression, sample: Sample, given: Mapping[str, float]) -> Floats:
    """Return a value for each parameter: near those `given`, or else found from the data.

    NaN marks one that is not given, nor in a named curve, nor among those that act linearly.
    """
    sample, function = sample.thinned(_MOST_ROWS), mean.function
    levels = np.array([given.get(name, np.nan) for name in mean.parameters])
    for used in mean.curves:
        levels = _from_curve(used, sample.thinned(_MOST_TRIED), levels)
    linear = function.linear_among(np.flatnonzero(np.isnan(levels)).tolist())
    levels[linear] = 0
    if np.isnan(levels).any():
        return levels
    levels = sample.improved(function, levels, linear)
    return sample.improved(function, levels, list(range(len(levels))))


def _from_curve(used: UsedCurve, sample: Sample, levels: Floats) -> Floats:
    """Fill in the unknown `levels` on which the arguments of a named curve depend."""
    inputs = np.array([sample.values(each, levels) for each in used.inputs])
    y = np.exp(sample.y) if used.is_logged else sample.y
    if not (np.isnan(levels).any() and np.isfinite(inputs).all()):
        return levels
    known = [sample.values(each, levels).mean() for each in used.parameters]
    best = _best_candidate(used, Sample(y, inputs, sample.roots), np.array(known))
    for argument, value in zip(used.parameters, best, strict=True):
        free = [k for k in np.flatnonzero(np.isnan(levels)).tolist() if argument.depends_on(k)]
        if free and np.isfinite(value):  # an argument may be an expression, such as exp(a)
            trial = levels.copy()
            trial[free] = value
            if not (sample.values(argument, trial) == value).all():
                trial[free] = 1
                wanted = replace(sample, y=np.full(len(y), value))
                trial = wanted.improved(argument, trial, free)
            levels = trial
    return levels


def _best_candidate(used: UsedCurve, sample: Sample, known: Floats) -> Floats:
    """Try a grid of the parameters that act nonlinearly; least squares give the others."""
    curve, y = used.curve, sample.y * sample.roots
    searched = [curve.parameters.index(name) for name in curve.searched]
    solved = [k for k in range(len(known)) if k not in searched]
    grid = np.array(curve.candidates(sample.inputs[-1]))
    points = np.zeros((len(known), len(grid)))
    points[searched] = np.where(np.isnan(known[searched]), grid, known[searched]).T
    at = function_of(curve).at(points[..., None], sample.inputs)
    basis = at.derivatives(((),) if curve.divisor else tuple(zip(solved))) * sample.roots
    basis = np.where(np.isfinite(basis).all(axis=(0, 2))[:, None], basis, 0).swapaxes(0, 1)
    gram, pulls = basis @ basis.swapaxes(1, 2), basis @ y
    gram += (1e-10 * gram + 1e-150) * np.eye(len(solved))
    weights = np.linalg.solve(gram, pulls[..., None])[..., 0]
    points[solved] = -np.log(weights.T) if curve.divisor else weights.T
    explained = (weights * pulls).sum(axis=1)
    usable = np.isfinite(points).all(axis=0) & (explained > 0)
    return points[:, np.where(usable, explained, 0).argmax()] if usable.any() else known


def undetermined(
    slopes: Sequence[Floats], designs: Sequence[Floats], least: float = _SINGULAR
) -> list[int]:
    """Number the parameters that can move together without moving the mean, which has `slopes`.

    Columns that repeat others within one parameter's design are only aliased, as in any model.
    """
    columns = [by[:, None] * _orthonormal(X) for by, X in zip(slopes, designs, strict=True)]
    owners = np.repeat(range(len(columns)), [each.shape[1] for each in columns])
    gram = (whole := np.hstack(columns)).T @ whole
    sizes = np.sqrt(gram.diagonal()) + 1e-150
    values, vectors = np.linalg.eigh(gram / np.outer(sizes, sizes))
    shares = (vectors[:, values < least] ** 2).sum(axis=1)
    return np.unique(owners[shares > 1e-3 * shares.max()]).tolist()


def _orthonormal(X: Floats) -> Floats:
    if X.shape[1] == 1:
        return X[:, : int(X.any())]
    return X @ column_coordinates(X).to_user
