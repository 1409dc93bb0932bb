"""From a model and a user's arguments to a path of penalised fits, and the choice among them."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hlikmodels._typing import Floats, Ints
from hlikmodels.engine.conditioning import condition
from hlikmodels.engine.linalg import numerics
from hlikmodels.engine.penalised import path
from hlikmodels.engine.penalised.held_fit import HeldFit, HeldMixedFit
from hlikmodels.engine.penalised.mixed_shrinkage import MixedShrinker
from hlikmodels.engine.penalised.penalty import Estimate, Penalty, Sample, Standardised
from hlikmodels.engine.penalised.shrinkage import FixedShrinker
from hlikmodels.engine.problem import Regression
from hlikmodels.engine.variants.extended_fit import as_extended
from hlikmodels.exceptions import ConvergenceWarning, warn
from hlikmodels.formula import Survival, Values
from hlikmodels.inference import tuning
from hlikmodels.responses.censored import Censored
from hlikmodels.responses.glm import GLMResponse
from hlikmodels.results.base import Results
from hlikmodels.results.regularized import RegularizedResults, Trace, early_end
from hlikmodels.results.reporting.formatting import flat_names, listing

if TYPE_CHECKING:
    from hlikmodels.models.base import Model

MOST_ALPHAS = 10_000
_ALPHAS = 100
_FOLDS = 10


class _NoEstimate(ValueError):
    """The columns without a penalty have no unique, finite estimate."""


@dataclass(frozen=True)
class Search:
    """A model with a penalty. `blank` is its results without a fit, which know its labels."""

    model: "Model"
    blank: Results
    sample: Sample
    penalty: Penalty
    standardize: bool
    method: str | None
    screened: int | None = None  # for the adaptive lasso, the columns that its pilot fit had

    @classmethod
    def of(
        cls, model: "Model", l1: float, scad: bool, standardize: bool, given: Any, method: Any
    ) -> "Search":
        design, blank = model.design, model._label(None)  # type: ignore[arg-type]
        weights = np.ones(len(design.kept)) if design.weights is None else design.weights
        if isinstance(design.outcome, Values) and design.outcome.trials is not None:
            weights = weights * design.outcome.trials
        sample = Sample(_regression(model, method), weights, blank._intercepts)
        penalty = Penalty(_penalty_weights(given, blank), l1, scad)
        if not penalty.weights.any():
            raise ValueError("No coefficient has a penalty, so there is none to shrink; use fit().")
        return cls(model, blank, sample, penalty, standardize, method)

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
    def by_bic_unless(self, alpha: float | None, alphas: Any) -> RegularizedResults:
        """Fit at `alpha`, or if that is None where BIC is least."""
        if alpha is None:
            shrinker, trace = self._select(alphas)
            assert trace.tuning is not None
            return self._results(shrinker, trace, trace.estimates[trace.tuning.best])
        if alphas is not None:
            raise ValueError("Give either alpha, or the alphas to choose it from, not both.")
        alpha = checked_number("alpha", alpha)
        if not alpha:
            shrinker = self._unpenalised()
            return self._results(shrinker, Trace([shrinker.null]), shrinker.null)
        shrinker = self._shrinker()
        # SCAD may have several solutions: take the same steps as the search for alpha would.
        steps = self._grid(shrinker, None if self.penalty.scad else 12)
        if self.penalty.scad or self._candidates > 32:
            path.follow(shrinker, steps[steps > alpha])
        estimate = shrinker.solve(alpha)
        return self._results(shrinker, Trace([estimate]), estimate)

    @numerics
    def cross_validate(
        self, alphas: Any, folds: Any, rule: str, rng: Any, n_jobs: int | None
    ) -> RegularizedResults:
        assigned, shrinker = self._folds(folds, rng), self._shrinker()
        trace = self._trace(shrinker, alphas)
        prepare = partial(Standardised, penalty=self.penalty, standardize=self.standardize)
        found = tuning.cross_validate(self.sample, prepare, trace.alphas, assigned, n_jobs)
        chosen = trace.estimates[found.best if rule == "min" else found.cautious]
        return self._results(shrinker, replace(trace, tuning=found), chosen)

    @numerics
    def coefficient_path(self, alphas: Any) -> pd.DataFrame:
        trace = self._trace(self._shrinker(), alphas)
        if trace.failed is not None:
            warn(ConvergenceWarning(early_end(trace.failed)))
        return trace.coefficients(self.problem, self.blank._names)

    @numerics
    def adapted(self) -> "Search":
        """Divide each penalty by the size of an unpenalised estimate, or failing that a lasso's."""
        pilot = None
        if self._candidates < self.blank._sample_size / 2:
            with suppress(_NoEstimate):
                pilot = self._unpenalised().null
        if pilot is None:
            trace = self._select(None)[1]
            assert trace.tuning is not None
            pilot = trace.estimates[trace.tuning.best]
        weights = self.penalty.weights / np.abs(self.problem.penalty.units * pilot.beta)
        penalty = replace(self.penalty, weights=np.where(self.penalty.weights > 0, weights, 0.0))
        return replace(self, penalty=penalty, screened=self._candidates)

    def _unpenalised(self) -> path.Shrinker:
        weights = np.where(np.isinf(self.penalty.weights), np.inf, 0.0)
        return replace(self, penalty=replace(self.penalty, weights=weights))._shrinker()

    def _shrinker(self) -> path.Shrinker:
        problem, effects = self.problem, self.model.effects
        free = problem.on(np.flatnonzero(problem.free))
        names = np.array(flat_names(self.blank._names[problem.free]))
        if free.p > len(free.X):
            raise _NoEstimate(
                f"{free.p:,} columns for {len(free.X):,} rows need a penalty above 0."
            )
        if free.p > self.sample.intercepts.sum() and (aliased := condition(free)[1].aliased).any():
            raise _NoEstimate(
                f"Without a penalty there is no estimate for {listing(names[aliased])}: constant "
                "where it matters, or a combination of other unpenalised columns."
            )
        method, nodes = (self.method, None) if self.method else self.model._default_method()
        shrinker = (
            MixedShrinker(problem, effects, method, nodes) if effects else FixedShrinker(problem)
        )
        if not shrinker.null.convergence.converged:
            raise _NoEstimate(
                f"The unpenalised part of the model ({listing(names) or 'no coefficient'}) has "
                f"no estimate: {shrinker.null.convergence.message}. Use fit() on it to see why."
            )
        return shrinker

    def _grid(self, shrinker: path.Shrinker, alphas: Any) -> Floats:
        if alphas is None or isinstance(alphas, Integral):
            count = _ALPHAS if alphas is None else int(alphas)
            if not 2 <= count <= MOST_ALPHAS:
                raise ValueError(f"alphas={alphas} must be from 2 to {MOST_ALPHAS:,}.")
            wide = self._candidates >= self.blank.nobs
            return path.alpha_grid(shrinker, count, 1e-2 if wide else 1e-4)
        values = [checked_number("each of alphas", x) for x in np.ravel(alphas)[: MOST_ALPHAS + 1]]
        if not 0 < len(values) <= MOST_ALPHAS or not all(values):
            raise ValueError(f"alphas must hold from 1 to {MOST_ALPHAS:,} numbers, all above 0.")
        return np.unique(values)[::-1]

    def _trace(self, shrinker: path.Shrinker, alphas: Any, most: float = np.inf) -> Trace:
        *estimates, last = path.follow(shrinker, self._grid(shrinker, alphas), most)
        if last.convergence.converged:
            return Trace([*estimates, last])
        if not estimates:
            raise ValueError(
                f"There is no fit at alpha = {last.alpha:g}: {last.convergence.message}."
            )
        return Trace(estimates, last)

    def _select(self, alphas: Any) -> tuple[path.Shrinker, Trace]:
        shrinker, size = self._shrinker(), self.blank._sample_size
        # Near saturation the likelihood rises faster than any criterion charges for.
        trace = self._trace(shrinker, alphas, shrinker.null.df + size / 2)
        found = tuning.information_criterion(
            trace.estimates, size, self.screened or self._candidates
        )
        return shrinker, replace(trace, tuning=found)

    def _results(
        self, shrinker: path.Shrinker, trace: Trace, chosen: Estimate
    ) -> RegularizedResults:
        problem = shrinker.problem
        if isinstance(shrinker, FixedShrinker):
            fit = HeldFit(problem, chosen, len(chosen.rest))
        elif np.isfinite(chosen.loglike):
            fit = HeldMixedFit(shrinker, chosen)
        else:
            raise ValueError(
                f"There is no fit at alpha = {chosen.alpha:g}: the effects have no mode."
            )
        held = self.model._label(fit)
        return RegularizedResults(
            held, problem, self._name, self.standardize, trace, chosen
        )._announce()

    def _folds(self, folds: Any, rng: Any) -> Ints:
        design = self.model.design
        units = np.arange(len(design.kept)) if design.cluster is None else design.cluster.codes
        most = int(units.max()) + 1
        if folds is None or isinstance(folds, Integral):
            count = min(_FOLDS, most) if folds is None else int(folds)
            if not 2 <= count <= most:
                noun = "rows" if design.cluster is None else "clusters"
                raise ValueError(f"folds={count} must be from 2 to the number of {noun}, {most:,}.")
            outcome = design.outcome
            assert outcome is not None
            events = outcome.status if isinstance(outcome, Survival) else outcome.values != 0
            return tuning.deal_folds(units, events, count, rng)
        if isinstance(folds, pd.Series) and not folds.index.equals(design.index):
            raise ValueError("folds must have the index of the data.")
        if np.shape(folds) != (len(design.index),):
            raise ValueError(
                f"folds must be an integer, or label each of the {len(design.index):,} rows."
            )
        codes = pd.factorize(np.asarray(folds)[design.kept])[0]
        if codes.min() < 0 or not codes.any():
            raise ValueError("folds must have at least two labels, and none missing.")
        if design.cluster is not None and len(np.unique(codes * most + units)) > most:
            raise ValueError(f"folds must keep together the rows of each {design.cluster.name}.")
        return codes


def _regression(model: "Model", method: str | None) -> Regression:
    """Return the likelihood that `method` works with, or say why the model cannot use it."""
    response, name = model.response, str(method or model._default_method()[0]).upper()
    if model.effects is None:
        if method is not None and name != "ML":
            raise ValueError(
                f"method={method!r} is for random effects, such as (1|id); the formula has none."
            )
    elif isinstance(response, GLMResponse):
        if name == "EQL":
            return as_extended(model.regression)
        if not response.has_likelihood:
            raise ValueError("A quasi family has no likelihood, so its only method is 'EQL'.")
    elif isinstance(response, Censored) and response.hazard and name != "ML":
        raise ValueError("With metric='hazard', a penalised fit needs method='ML'.")
    return model.regression


def checked_number(name: str, value: Any, most: float = np.inf) -> float:
    """Return `value` if it is a finite number from 0 to `most`."""
    if isinstance(value, Real) and 0 <= float(value) <= most and np.isfinite(float(value)):
        return float(value)
    limits = f"from 0 to {most}" if np.isfinite(most) else "of 0 or more"
    hint = " For a path use alphas=, and for unequal penalties penalty_weights=."
    raise ValueError(
        f"{name} must be a finite number {limits}, not {value!r:.40}.{hint * bool(np.ndim(value))}"
    )


def _penalty_weights(given: Any, blank: Results) -> Floats:
    weights = 1.0 - blank._intercepts
    if given is None:
        return weights
    if isinstance(given, Mapping | pd.Series):
        columns: dict[Any, list[int]] = {}
        for j, (label, flat) in enumerate(zip(blank._names, flat_names(blank._names), strict=True)):
            for key in {label, flat, label[-1] if isinstance(label, tuple) else label}:
                columns.setdefault(key, []).append(j)
        columns = {term.name: list(term.columns) for term in blank._terms} | columns
        given, named = list(weights), given
        for key, value in named.items():
            if key not in columns:
                raise ValueError(
                    f"penalty_weights names {key!r}, which is no coefficient or term. They are "
                    f"{listing(flat_names(blank._names))}."
                )
            for j in columns[key]:
                given[j] = value
    values = np.asarray(given)
    if values.shape != weights.shape or values.dtype.kind not in "biuf" or not (values >= 0).all():
        raise ValueError(
            f"penalty_weights must give numbers of 0 or more, by name or for each of the "
            f"{len(weights):,} coefficients."
        )
    if values[blank._intercepts].any():
        raise ValueError("An intercept has no penalty, so its entry in penalty_weights must be 0.")
    return values.astype(float)
