"""The jumps of several hazards at some rows, and their errors."""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np

from hlikmodels._arrays import sparse_rows
from hlikmodels._typing import Floats, Ints
from hlikmodels.engine.problem import Regression
from hlikmodels.inference.quantities.changing import Drift
from hlikmodels.inference.quantities.cox import CoxPredictionModel, CoxPredictor
from hlikmodels.inference.quantities.linearised import Places
from hlikmodels.inference.survival.hazard import Baseline, BaselineErrors, Hazard, Steps


@dataclass(frozen=True, eq=False)
class _SeparateErrors(BaselineErrors):
    """Each estimate's `root` is in the coefficients of its `owners` alone, which have `roots`."""

    owners: Ints
    roots: Floats

    @property
    def width(self) -> int:
        return self.roots.shape[2]

    def loadings(self, places: Places) -> Floats:
        own, (count, p, width) = self.root[places], self.roots.shape
        columns = self.owners[places][:, None] * p + np.arange(p)
        return sparse_rows(columns, own, count * p) @ self.roots.reshape(count * p, width)


@dataclass(frozen=True, eq=False, kw_only=True)
class StackedPredictionModel(CoxPredictionModel):
    """A fit of several hazards. If they were fitted apart, it never puts their columns together."""

    @cached_property
    def hazard(self) -> Hazard:
        if not self.fit.parts:
            return super().hazard
        return Hazard(self.fit.spec.response, self.at(self.sample()).finite.value)

    @cached_property
    def steps(self) -> Steps:
        return self._steps_of(self.hazard, self.baseline.origins if self.fit.parts else None)

    def _parts(self) -> Iterator[tuple[Steps, Regression, Ints]]:
        """Yield the risk sets of each hazard, its regression and the strata of its rows."""
        spec, strata = self.fit.spec, self.sample().strata
        for fit, part, rows in zip(self.fit.parts, spec.parts, spec.origins.spans, strict=True):
            hazard = Hazard(part.response, part.predictor(fit.coefficients))
            yield self._steps_of(hazard), part, strata[rows]

    @cached_property
    def baseline(self) -> Baseline:
        if self.saved is not None or not self.fit.parts:
            return super().baseline
        each = [steps.baseline(x, np.empty((len(x), 0))) for steps, _, x in self._parts()]
        firsts = np.cumsum([0, *(len(own.strata) for own in each)])
        each = [replace(own, run=own.run + k) for own, k in zip(each, firsts, strict=False)]
        return Baseline(
            *(np.concatenate([getattr(x, y.name) for x in each]) for y in fields(Baseline))
        )

    @cached_property
    def baseline_errors(self) -> BaselineErrors:
        if not self.fit.parts:
            return super().baseline_errors
        parts, run = self.fit.spec.parts, np.append(-1, self.baseline.run)
        p, first, done = max(part.p for part in parts), 0, 1
        own, variances, owners = np.zeros((len(run), p)), np.zeros(len(run)), np.zeros_like(run)
        roots = np.zeros((len(parts), p, self.root.shape[1]))
        for k, (steps, part, _) in enumerate(self._parts()):
            found = steps.errors(part.compact, np.eye(part.p))
            span = slice(done, done := done + len(found.run) - 1)
            own[span, : part.p], variances[span], owners[span] = (
                found.root[1:],
                found.remainders[1:],
                k,
            )
            roots[k, : part.p] = self.root[first : (first := first + part.p)]
        return _SeparateErrors(own, variances, run, owners, roots)


class Increments:
    """The hazards of some rows, of which row i is the case ``copies[k, i]`` for hazard k.

    The methods take rows, and for each of some jumps its hazard in `kinds` and its step of the
    baseline. They return arrays that end in the axes (rows, jumps).
    """

    def __init__(self, eta: CoxPredictor, copies: Ints) -> None:
        self.eta, self.model, self.copies = eta, eta.model, copies
        run, horizon = eta.model.place(eta.cases)
        self.runs, self.horizons = run[copies], horizon[copies].min(axis=0)
        self._risks = np.exp(eta.finite.value - eta.model.baseline.origins[run])[copies].T

    def jumps_of(self, runs: Ints, since: float, until: float) -> tuple[Ints, Ints]:
        """Return the kinds and the steps of the jumps of these `runs`, in order of time."""
        baseline, each = self.model.baseline, []
        for run in runs:
            first, last = baseline.runs.first[run], baseline.runs.last[run]
            times = baseline.times[first : last + 1 if run >= 0 else first]
            ends = np.searchsorted(times, since), np.searchsorted(times, until, "right")
            each.append(first + np.arange(*ends))
        kinds, steps = np.arange(len(runs)).repeat([*map(len, each)]), np.concatenate(each)
        order = np.argsort(baseline.times[steps], kind="stable")
        return kinds[order], steps[order]

    def risks(self, rows: Ints, kinds: Ints, steps: Ints) -> Floats:
        """Return what multiplies the baseline."""
        risks = self._risks[rows].take(kinds, axis=1)
        for drift, own, table in self._changes(rows, kinds, steps):
            risks[:, own] *= np.exp(drift.logs(table, steps[own]).T)
        return risks

    def risk_loadings(self, rows: Ints, kinds: Ints, steps: Ints) -> Floats:
        """Return the loadings of its logarithm, with their axis first."""
        loadings = self._predictor_loadings[:, rows].take(kinds, axis=2)
        for drift, own, table in self._changes(rows, kinds, steps):
            slopes = drift.slopes(table, steps[own]).swapaxes(1, 2)
            loadings[:, :, own] += np.tensordot(drift.root(len(loadings)).T, slopes, 1)
        return loadings

    def _changes(
        self, rows: Ints, kinds: Ints, steps: Ints
    ) -> Iterator[tuple[Drift, Ints, Floats]]:
        """If effects change with time, yield the jumps of each hazard with the covariates then."""
        for k in () if self.eta.cases.timed is None else np.unique(kinds):
            drift, own = Drift(self.model, self.eta.cases), np.flatnonzero(kinds == k)
            yield drift, own, drift.table(self.copies[k, rows], steps[own])

    def hazards(self, rows: Ints, kinds: Ints, steps: Ints) -> Floats:
        return self.risks(rows, kinds, steps) * self.model.jumps[steps]

    def errors(self, rows: Ints, kinds: Ints, steps: Ints) -> tuple[Floats, Floats]:
        """Return the loadings of the `hazards`, and the standard deviations of their remainders.

        Those of two jumps are independent, unless they have the same step.
        """
        errors, risks = self.model.errors_of_jumps, self.risks(rows, kinds, steps)
        loadings = self.risk_loadings(rows, kinds, steps) * self.model.jumps[steps]
        loadings[: errors.width] += errors.loadings(steps + 1).T[:, None]
        loadings *= risks
        return loadings, risks * np.sqrt(np.maximum(errors.remainders[steps + 1], 0))

    @cached_property
    def _predictor_loadings(self) -> Floats:
        """For each row and hazard. What its frailties leave becomes loadings of the row's own."""
        source, (count, size) = self.eta.finite.parts["predictor"].source, self.copies.shape
        found = source.loadings(slice(None))[self.copies.T]
        found = np.pad(
            found, [(0, 0), (0, 0), (0, self.model.baseline_errors.width - source.width)]
        )
        if self.eta.cases.terms:
            first, second = np.triu_indices(count)
            pairs = np.stack([self.copies.T[:, first], self.copies.T[:, second]], axis=2)
            weights = sparse_rows(pairs.reshape(-1, 2), np.ones(pairs.size), self.copies.size)
            weights.sum_duplicates()
            sums = np.empty((size, count, count))
            sums[:, first, second] = source.variances_of_sums(weights).reshape(size, -1)
            sums[:, second, first] = sums[:, first, second]
            own = np.einsum("ikk->ik", sums) / 4
            known = np.isfinite(sums).all(axis=(1, 2), keepdims=True)
            covariances = np.where(known, sums - own[:, None] - own[..., None], 0) / 2
            values, vectors = np.linalg.eigh(covariances)
            roots = np.where(known, vectors * np.sqrt(values.clip(0))[:, None], np.nan)
            found = np.concatenate([found, roots], axis=2)
        return np.ascontiguousarray(np.moveaxis(found, 2, 0))
