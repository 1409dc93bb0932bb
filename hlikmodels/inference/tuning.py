"""A path of penalised fits, and the choice along it: by cross-validation, or by BIC."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.special import betaln

from hlikmodels._parallel import try_tasks
from hlikmodels._progress import progress
from hlikmodels._threads import numerics
from hlikmodels._typing import Floats, Ints
from hlikmodels.engine.penalised.mixed_shrinkage import MixedShrinker
from hlikmodels.engine.penalised.penalty import PenalisedEstimate, PenalisedSample
from hlikmodels.engine.penalised.shrinkage import FixedShrinker, Trail
from hlikmodels.engine.penalised.standardised import Standardised, on_columns

Shrinker = FixedShrinker | MixedShrinker

_FOLD_TOLERANCE = 1e-10


@dataclass(frozen=True)
class Tuning:
    """A criterion along a path, least at position `best`; NaN where some fit failed.

    Cross-validation also has the criterion's `errors`, the number of `folds`, and the reasons for
    which any of them failed altogether.
    """

    name: str
    values: Floats
    errors: Floats | None = None
    folds: int = 0
    failures: tuple[str, ...] = ()

    @property
    def best(self) -> int:
        # Of values that differ by rounding alone, the first has the stronger penalty.
        least = np.nanmin(self.values)
        return int(np.argmax(self.values <= least + 1e-10 * abs(least)))

    @property
    def cautious(self) -> int:
        """The first position whose criterion is within one standard error of the least."""
        assert self.errors is not None
        return int(np.argmax(self.values <= self.values[self.best] + self.errors[self.best]))

    @property
    def is_still_falling(self) -> bool:
        """Whether the criterion is least at the smallest alpha."""
        return bool(np.isnan(self.values[self.best + 1 :]).all())


@dataclass(frozen=True)
class Trace:
    """The fits along a path, and any that `failed` and so ended it."""

    estimates: list[PenalisedEstimate]
    failed: PenalisedEstimate | None = None

    @property
    def alphas(self) -> Floats:
        return np.array([each.alpha for each in self.estimates])

    def coefficients(self, problem: Standardised) -> Floats:
        """Return the user's coefficients, with a row for each alpha."""
        return problem.coefficients(np.array([each.beta for each in self.estimates]))

    @property
    def early_end(self) -> str:
        """Why the path stopped."""
        assert self.failed is not None
        alpha, reason = self.failed.alpha, self.failed.convergence.message
        return f"The path ends above alpha = {alpha:.3g}, where {reason}."


def follow(shrinker: Shrinker, alphas: Floats, most: float = np.inf) -> Trace:
    """Solve at each alpha, up to the first that fails or uses over `most` degrees of freedom."""
    estimates: list[PenalisedEstimate] = []
    for alpha in progress(alphas, "Path"):
        estimate = shrinker.solve(float(alpha))
        if not estimate.convergence.converged:
            return Trace(estimates, estimate)
        estimates.append(estimate)
        if estimate.df > most:
            break
    return Trace(estimates)


def climb(shrinker: Shrinker, alphas: Floats, start: PenalisedEstimate) -> Trace:
    """Solve from the least of the falling `alphas` up, for a penalty that only drops columns.

    One that fails is left out; the next begins from the last that did not, or from the `start`.
    """
    estimates: list[PenalisedEstimate] = []
    failed, free = None, shrinker.problem.free
    for alpha in progress(alphas[::-1], "Path"):
        shrinker.trail = Trail(estimates[-1] if estimates else start, free)
        estimate = shrinker.solve(float(alpha))
        if estimate.convergence.converged:
            estimates.append(estimate)
        elif not estimates:
            failed = estimate
    return Trace(estimates[::-1], failed)


def information_criterion(
    estimates: list[PenalisedEstimate], free: float, others: int, size: float, candidates: int
) -> Tuning:
    """Return BIC for a sample of this `size`, with so many `free` coefficients and `others`.

    Among as many `candidates` as observations some large model always fits by chance, so the
    criterion then also charges for the number of models of each size, as the extended BIC does.
    """
    df = np.array([each.df for each in estimates])
    loglikes = np.array([each.loglike for each in estimates])
    values = -2 * loglikes + (free + others) * np.log(size)
    name = "BIC" if candidates < size else "extended BIC"
    return Tuning(name, values + charge(df - free, size, candidates))


def charge(chosen: Floats, size: float, candidates: int) -> Floats:
    """Return what that criterion adds for so many `chosen` coefficients."""
    if candidates < size:
        return chosen * np.log(size)
    fewer = np.clip(chosen, 0, candidates / 2)
    models = -betaln(fewer + 1, candidates - fewer + 1) - np.log(candidates + 1)
    return chosen * np.log(size) + 2 * models


def deal_folds(units: Ints, balance: Floats, count: int, rng: Any) -> Ints:
    """Give whole `units` of rows to folds at random, spreading their totals of `balance` evenly."""
    totals = np.bincount(units, balance)
    order = np.lexsort([np.random.default_rng(rng).permutation(len(totals)), totals])
    return (np.argsort(order) % count)[units]


def cross_validate(
    sample: PenalisedSample, alphas: Floats, folds: Ints, n_jobs: int | None
) -> Tuning:
    """Return the held-out deviance at each alpha: per event for risk sets, else per row."""
    response, sizes, name = sample.regression.response, sample.weights, "deviance per row"
    if response.events is not None:
        sizes = np.bincount(sample.origins.rows, response.events, len(sample.weights))
        name = "partial-likelihood deviance per event"
    sizes = np.bincount(folds, sizes)
    task = partial(_fold_losses, sample, alphas, folds)
    found = try_tasks(task, range(len(sizes)), n_jobs=n_jobs, label="Cross-validation")
    failures, losses = tuple(found.failures.values()), np.array(list(found.values.values()))
    if len(losses) < max(2, len(failures)):
        raise ValueError(
            f"Cross-validation failed in {len(failures)} of {len(sizes)} folds. {failures[0]}"
        )
    sizes = sizes[list(found.values)]
    values = losses.sum(axis=0) / sizes.sum()
    # The standard error of a ratio allows for folds of any size, even without events.
    residuals = (losses - np.outer(sizes, values)) / sizes.mean()
    errors = residuals.std(axis=0, ddof=1) / np.sqrt(len(sizes))
    return Tuning(name, values, errors, len(losses) + len(failures), failures)


@numerics
def _fold_losses(sample: PenalisedSample, alphas: Floats, folds: Ints, fold: int, _: Any) -> Floats:
    problem = Standardised(sample.part(folds != fold))
    shrinker = FixedShrinker(problem, _FOLD_TOLERANCE)
    if not (shrinker.null.convergence.converged and (trace := follow(shrinker, alphas)).estimates):
        raise ValueError("Without one fold, the unpenalised part has no finite estimate.")
    # A risk set needs the training rows too: the fold's share is what it adds to their likelihood.
    # Thresholds need them as well, since the fold alone may lack a level.
    response, losses = sample.regression.response, np.full(len(alphas), np.nan)
    apart = response.independent_rows and not response.cuts
    coefficients = trace.coefficients(problem)
    used = np.flatnonzero(coefficients.any(axis=0) | problem.free)
    scored = on_columns((sample.part(folds == fold) if apart else sample).regression, used)
    for k, (beta, estimate) in enumerate(zip(coefficients[:, used], trace.estimates, strict=True)):
        derivatives = scored.derivatives(scored.predictor(beta), estimate.rest)
        losses[k] = derivatives.deviance + (0 if apart else 2 * estimate.loglike)
    return np.where(np.isfinite(losses), losses, np.nan)
