"""A path of penalised fits, and the choice among them."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from hlikmodels._threads import numerics
from hlikmodels._typing import Floats, Ints
from hlikmodels.engine.conditioning import condition
from hlikmodels.engine.fit import Fit
from hlikmodels.engine.penalised import path
from hlikmodels.engine.penalised.mixed_shrinkage import MixedShrinker
from hlikmodels.engine.penalised.penalty import (
    FEW_COLUMNS,
    PenalisedEstimate,
    PenalisedSample,
    Penalty,
    Standardised,
)
from hlikmodels.engine.penalised.shrinkage import FixedShrinker
from hlikmodels.engine.spec import Spec
from hlikmodels.exceptions import ConvergenceWarning, warn, with_warnings
from hlikmodels.inference import tuning
from hlikmodels.inference.tuning import Trace
from hlikmodels.models.penalised_arguments import (
    Alphas,
    checked_alphas,
    checked_number,
)
from hlikmodels.reporting.formatting import flat_names, listing
from hlikmodels.results.regularized.model import RegularizedResults, path_table, regularized_results

_APPROACH = 12  # values of alpha on the way down to one that is given


class _NoEstimate(ValueError):
    """The columns without a penalty have no unique, finite estimate."""


@dataclass(frozen=True)
class PenaltySearch:
    """A model with a penalty on its coefficients, which have these `names`."""

    spec: Spec
    label: Callable[[Fit], Any]
    names: pd.Index
    sample: PenalisedSample
    penalty: Penalty
    standardize: bool
    screened: int | None = None  # for the adaptive lasso, the columns that its pilot fit had

    @cached_property
    def problem(self) -> Standardised:
        return Standardised(self.sample, self.penalty, self.standardize)

    @property
    def _candidates(self) -> int:
        return int(np.count_nonzero(self.problem.usable & ~self.problem.free))

    @property
    def _name(self) -> str:
        if self.penalty.scad or self.screened is not None:
            return "SCAD" if self.penalty.scad else "adaptive lasso"
        return {0.0: "ridge", 1.0: "lasso"}.get(self.penalty.l1, "elastic net")

    @numerics
    def by_bic_unless(self, alpha: float | None, alphas: Alphas) -> RegularizedResults:
        """Fit at `alpha`, or if that is None where BIC is least."""
        if alpha is None:
            shrinker, trace = self._select(alphas)
            return self._results(shrinker, trace, trace.best)
        if alphas is not None:
            raise ValueError("Give either alpha, or the alphas to choose it from, not both.")
        alpha = checked_number("alpha", alpha)
        if not alpha:
            shrinker = self._unpenalised()
            return self._results(shrinker, Trace([shrinker.null]), shrinker.null)
        shrinker = self._shrinker()
        # SCAD may have several solutions: take the same steps as the search for alpha would.
        steps = self._grid(shrinker, None if self.penalty.scad else _APPROACH)
        if self.penalty.scad or self._candidates > FEW_COLUMNS:
            path.follow(shrinker, steps[steps > alpha])
        estimate = shrinker.solve(alpha)
        return self._results(shrinker, Trace([estimate]), estimate)

    @numerics
    def cross_validate(
        self, alphas: Alphas, folds: Ints, rule: str, n_jobs: int | None
    ) -> RegularizedResults:
        shrinker = self._shrinker()
        trace = self._trace(shrinker, alphas)
        prepare = partial(Standardised, penalty=self.penalty, standardize=self.standardize)
        found = tuning.cross_validate(self.sample, prepare, trace.alphas, folds, n_jobs)
        chosen = trace.estimates[found.best if rule == "min" else found.cautious]
        return self._results(shrinker, replace(trace, tuning=found), chosen)

    @numerics
    def coefficient_path(self, alphas: Alphas) -> pd.DataFrame:
        trace = self._trace(self._shrinker(), alphas)
        if trace.failed is not None:
            warn(ConvergenceWarning(trace.early_end))
        return path_table(trace, self.problem, self.names)

    @numerics
    def adapted(self) -> "PenaltySearch":
        """Divide each penalty by the size of an unpenalised estimate, or failing that a lasso's."""
        pilot = None
        if self._candidates < self.sample.size / 2:
            with suppress(_NoEstimate):
                pilot = self._unpenalised().null
        if pilot is None:
            pilot = self._select(None)[1].best
        weights = self.penalty.weights / np.abs(self.problem.penalty.units * pilot.beta)
        penalty = replace(self.penalty, weights=np.where(self.penalty.weights > 0, weights, 0.0))
        return replace(self, penalty=penalty, screened=self._candidates)

    def _unpenalised(self) -> path.Shrinker:
        weights = np.where(np.isinf(self.penalty.weights), np.inf, 0.0)
        return replace(self, penalty=replace(self.penalty, weights=weights))._shrinker()

    def _shrinker(self) -> path.Shrinker:
        problem, effects = self.problem, self.spec.effects
        free = problem.on(np.flatnonzero(problem.free))
        names = np.array(flat_names(self.names[problem.free]))
        if free.p > len(free.X):
            raise _NoEstimate(
                f"{free.p:,} columns for {len(free.X):,} rows need a penalty above 0."
            )
        if free.p > self.sample.intercepts.sum() and (aliased := condition(free)[1].aliased).any():
            raise _NoEstimate(
                f"Without a penalty there is no estimate for {listing(names[aliased])}: constant "
                "where it matters, or a combination of other unpenalised columns."
            )
        shrinker = (
            FixedShrinker(problem)
            if effects is None
            else MixedShrinker(problem, effects, self.spec.options)
        )
        if not shrinker.null.convergence.converged:
            raise _NoEstimate(
                f"The unpenalised part of the model ({listing(names) or 'no coefficient'}) has "
                f"no estimate: {shrinker.null.convergence.message}. Use fit() on it to see why."
            )
        return shrinker

    def _grid(self, shrinker: path.Shrinker, alphas: Alphas) -> Floats:
        wanted = checked_alphas(alphas)
        if not isinstance(wanted, int):
            return wanted
        wide = self._candidates >= len(self.sample.weights)
        return path.alpha_grid(shrinker, wanted, 1e-2 if wide else 1e-4)

    def _trace(self, shrinker: path.Shrinker, alphas: Alphas, most: float = np.inf) -> Trace:
        *estimates, last = path.follow(shrinker, self._grid(shrinker, alphas), most)
        if last.convergence.converged:
            return Trace([*estimates, last])
        if not estimates:
            raise ValueError(
                f"There is no fit at alpha = {last.alpha:g}: {last.convergence.message}."
            )
        return Trace(estimates, last)

    def _select(self, alphas: Alphas) -> tuple[path.Shrinker, Trace]:
        shrinker, size = self._shrinker(), self.sample.size
        # Near saturation the likelihood rises faster than any criterion charges for.
        trace = self._trace(shrinker, alphas, shrinker.null.df + size / 2)
        candidates = self.screened or self._candidates
        found = tuning.information_criterion(trace.estimates, size, candidates)
        return shrinker, replace(trace, tuning=found)

    def _results(
        self, shrinker: path.Shrinker, trace: Trace, chosen: PenalisedEstimate
    ) -> RegularizedResults:
        held, problem = self.label(shrinker.fit(chosen)), shrinker.problem
        results = regularized_results(held, problem, self._name, self.standardize, trace, chosen)
        return with_warnings(results)
