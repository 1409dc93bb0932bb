"""Models whose log-likelihood the user writes."""

from collections.abc import Callable, Collection, Mapping, Sequence
from copy import deepcopy
from inspect import signature
from typing import Any

import numpy as np
import pandas as pd

from hlikmodels._arguments import choice
from hlikmodels._threads import numerics
from hlikmodels.engine.domain import Domain
from hlikmodels.engine.fit import Fit
from hlikmodels.engine.spec import Options
from hlikmodels.engine.user.fit import estimate_user
from hlikmodels.engine.user.function import UserFunction
from hlikmodels.engine.user.mixed_fit import estimate_user_mixed
from hlikmodels.exceptions import with_warnings
from hlikmodels.formula import Term
from hlikmodels.formula.columns import read_column
from hlikmodels.formula.term_options import held_variance
from hlikmodels.formula.values import as_factor
from hlikmodels.inference.bounded import BoundedInference
from hlikmodels.models.bayes import is_bayesian
from hlikmodels.models.descriptions.described import Described
from hlikmodels.models.descriptions.user import UserDescriber
from hlikmodels.results.effects.layout import Layout
from hlikmodels.results.labelled import LabelledFit
from hlikmodels.results.likelihood import HLikelihoodResults, LikelihoodResults
from hlikmodels.results.simulation.schemes import no_scheme, user_scheme

MOST_PARAMETERS = 2_000
MOST_SLOTS = 60  # parameters and effects of an HLikelihood, whose cost grows with their square

Bounds = Mapping[str, tuple[float | None, float | None]]


class Likelihood(Described):
    """A log-likelihood of your own, with the inference of every other model.

    Parameters
    ----------
    loglike : callable
        Takes the parameters by name, and returns the log-likelihood of each independent row.
    start : dict
        Each parameter's starting value: a number, or a one-dimensional array or Series.
    bounds : dict, optional
        ``(lower, upper)`` for some parameters; None for an open end.
    gradient : callable, optional
        Takes the same arguments and returns the derivatives, in the order of `start` or as a dict,
        for each row or summed.
    hessian : callable, optional
        Returns the matrix of second derivatives of the sum. Both are checked against differences.
    convention : {"r", "sas"}
        Both give the same figures, since the function fixes every choice.

    Examples
    --------
    >>> y = np.array([3, 1, 4, 1, 5])
    >>> model = hm.Likelihood(lambda mu: y * np.log(mu) - mu, {"mu": 1}, bounds={"mu": (0, None)})
    >>> model.fit().params.round(6).tolist()
    [2.8]
    """

    describer = UserDescriber
    resampling = staticmethod(user_scheme)

    @numerics
    def __init__(
        self,
        loglike: Callable[..., Any],
        start: Mapping[str, Any],
        *,
        bounds: Bounds | None = None,
        gradient: Callable[..., Any] | None = None,
        hessian: Callable[..., Any] | None = None,
        convention: str = "r",
    ) -> None:
        self.convention = choice("convention", convention, ("r", "sas"))
        self.function = UserFunction(loglike, gradient, hessian, *_parameters(start, bounds))
        _check_arguments("loglike", loglike, start)
        for name, derivative in (("gradient", gradient), ("hessian", hessian)):
            if derivative is not None:
                _check_arguments(name, derivative, start)
        self.function.check_start()
        self.options = _options(start, bounds, convention=self.convention)

    def __repr__(self) -> str:
        return f"Likelihood({', '.join(self.function.places)})"

    @property
    def sample_size(self) -> int:
        """The n of BIC."""
        return self.function.n

    def fit(self, *, inference: str = "auto") -> LikelihoodResults:
        """Maximise the likelihood; `inference` is as for `GLM.fit`.

        A parameter that is not identified, or a wrong derivative, raises a ``ValueError``.
        """
        return with_warnings(self.label(estimate_user(self.function), inference))

    def label(self, fit: Fit, inference: str = "auto") -> LikelihoodResults:
        """Wrap a fit in results, without raising its warnings."""
        return LikelihoodResults(_labelled(self, fit, inference))


class HLikelihood(Described):
    """A log-likelihood of your own, given normal random effects for each group.

    Parameters
    ----------
    loglike : callable
        Takes the parameters and the effects by name, each effect as an array with its group's value
        in every row. It returns each row's log-likelihood given the effects.
    start, bounds : dict
        As for `Likelihood`. The effects have mean 0, and their covariance needs no start.
    groups : array_like
        Each row's group.
    effects : list of str
    covariance : {"unstructured", "independent"}
        Whether a group's effects are correlated.
    variance : float or dict, optional
        Holds the variance of every effect, or of those named, at a positive number, as 1 fixes the
        scale of a factor that has loadings. Such an effect is independent of the others.
    dispersion : list of str, optional
        The parameters, such as scales and loadings, that HL(m,d) estimates with the variances from
        the restricted likelihood. By default, those that have bounds.
    convention : {"r", "sas"}
        With "sas", the sample size of `bic` is the number of groups, as in PROC NLMIXED.
    """

    describer = UserDescriber
    resampling = staticmethod(no_scheme)

    @numerics
    def __init__(
        self,
        loglike: Callable[..., Any],
        start: Mapping[str, Any],
        *,
        groups: Any,
        effects: Sequence[str],
        bounds: Bounds | None = None,
        covariance: str = "unstructured",
        variance: float | Mapping[str, float] | None = None,
        dispersion: Collection[str] | None = None,
        convention: str = "r",
    ) -> None:
        self.convention = choice("convention", convention, ("r", "sas"))
        self.function = function = UserFunction(loglike, None, None, *_parameters(start, bounds))
        names = [effects] if isinstance(effects, str) else list(effects)
        if not names or len({*names, *start}) < len(names) + len(start):
            raise ValueError(
                f"effects={effects!r} must name one or more effects, each once and none in start."
            )
        if len(names) + len(function.names) > MOST_SLOTS:
            raise ValueError(f"HLikelihood is limited to {MOST_SLOTS} parameters and effects.")
        _check_arguments("loglike", loglike, [*start, *names])
        covariance = choice("covariance", covariance, ("unstructured", "independent"))
        self._held = _held_variances(variance, names)
        linked = [x for x in names if x not in self._held and covariance == "unstructured"]
        self._blocks = [linked] * bool(linked) + [[name] for name in names if name not in linked]

        self._dispersion = np.isfinite(function.domain.lower) | np.isfinite(function.domain.upper)
        if dispersion is not None:
            dispersion = [dispersion] if isinstance(dispersion, str) else list(dispersion)
            self._dispersion[:] = False
            for name in _known("dispersion", dispersion, start):
                self._dispersion[function.places[name]] = True

        if np.ndim(groups) != 1:
            raise ValueError("groups must hold one label for each row, such as data['id'].")
        label = str(getattr(groups, "name", None) or "group")  # pandas and polars have one
        factor = as_factor(read_column(groups, label)).take(slice(None))
        if (factor.codes < 0).any():
            raise ValueError(f"groups is missing in {(factor.codes < 0).sum():,} rows.")
        if len(factor.levels) < 2:
            raise ValueError("groups needs two or more groups, for a variance to be estimated.")
        self._codes = factor.codes
        self.layouts = [Layout(label, factor.levels, tuple(block)) for block in self._blocks]
        function.check_start(len(groups), **{name: np.zeros(len(groups)) for name in names})
        chosen: dict[str, Any] = {"covariance": covariance, "dispersion": dispersion}
        chosen |= {"variance": self._held} if self._held else {}
        given = {"convention": self.convention, "groups": groups, "effects": names}
        self.options = _options(start, bounds, **given, **chosen)

    def __repr__(self) -> str:
        effects = ", ".join(name for block in self._blocks for name in block)
        return f"HLikelihood({', '.join(self.function.places)}; effects {effects})"

    @property
    def sample_size(self) -> int:
        """The n of BIC; PROC NLMIXED counts the groups."""
        return len(self.layouts[0].levels) if self.convention == "sas" else self.function.n

    def fit(
        self,
        method: str | None = None,
        *,
        inference: str = "auto",
        quadrature: int | str | None = None,
    ) -> HLikelihoodResults:
        """Estimate the model.

        Parameters
        ----------
        method : {"ML", "HL(1,1)", "REML", "HL(0,1)", "HL(0,2)", "HL(1,2)"}, optional
            By default maximum likelihood with as many nodes as it needs, which is safe whatever
            the response. An explicit "ML" without `quadrature` is Laplace's approximation.
        inference : {"auto", "wald", "likelihood"}
            As for `GLM.fit`.
        quadrature : int or "auto", optional
            The nodes of adaptive quadrature for each effect.
        """
        if is_bayesian(method):
            raise ValueError("An HLikelihood has no priors, so its variances cannot be averaged.")
        if method is None and quadrature is None:
            quadrature = "auto"
        given = self.function, self._blocks, self._codes, self._dispersion
        fit = estimate_user_mixed(*given, Options(method, quadrature), self._held)
        return with_warnings(self.label(fit, inference))

    def label(self, fit: Fit, inference: str = "auto") -> HLikelihoodResults:
        """Wrap a fit in results, without raising its warnings."""
        return HLikelihoodResults(_labelled(self, fit, inference))


def _labelled(model: Likelihood | HLikelihood, fit: Fit, inference: str) -> LabelledFit:
    function = model.function
    terms = tuple(
        Term(name, range(np.min(place), np.max(place) + 1), frozenset([name]), {})
        for name, place in function.places.items()
    )
    chosen = BoundedInference(fit, inference)
    return LabelledFit(model, chosen, pd.Index(function.names), terms, function.n)


def _options(start: Mapping[str, Any], bounds: Bounds | None, **others: Any) -> dict[str, Any]:
    return deepcopy({"start": dict(start), "bounds": dict(bounds or {}), **others})


def _parameters(
    start: Mapping[str, Any], bounds: Bounds | None
) -> tuple[dict[str, Any], list[str], np.ndarray, Domain]:
    """Lay the parameters out in one vector: their places, labels, starting values and bounds."""
    if not isinstance(start, Mapping) or not start:
        raise ValueError("start must be a dict of starting values, such as {'mu': 0, 'sd': 1}.")
    places: dict[str, Any] = {}
    names: list[str] = []
    for name, value in start.items():
        numbers = np.asarray(value)
        if numbers.dtype.kind not in "fiu" or numbers.ndim > 1 or not numbers.size:
            raise ValueError(f"The start of {name} must be a number or a one-dimensional array.")
        labels = value.index if isinstance(value, pd.Series) else range(numbers.size)
        places[name] = len(names) + np.arange(numbers.size) if numbers.ndim else len(names)
        names += [f"{name}[{label}]" for label in labels] if numbers.ndim else [name]
    if len(names) > MOST_PARAMETERS:
        raise ValueError(f"start has {len(names):,} parameters; the limit is {MOST_PARAMETERS:,}.")
    x, bounds = np.hstack(list(start.values())).astype(float), bounds or {}
    if not isinstance(bounds, Mapping):
        raise ValueError("bounds must be a dict of pairs, such as {'sd': (0, None)}.")
    limits = np.tile([-np.inf, np.inf], (len(names), 1))
    for name in _known("bounds", bounds, start):
        try:
            lower, upper = bounds[name]
            limits[places[name]] = (
                -np.inf if lower is None else lower,
                np.inf if upper is None else upper,
            )
        except (TypeError, ValueError):
            raise ValueError(f"The bounds of {name} must be a pair, such as (0, None).") from None
    for name, value, (low, high) in zip(names, x, limits, strict=True):
        if not low < high:
            raise ValueError(
                f"The lower bound of {name}, {low:g}, is not below its upper, {high:g}."
            )
        if not (np.isfinite(value) and low <= value <= high):
            raise ValueError(f"The start of {name}, {value:g}, is not within ({low:g}, {high:g}).")
    return places, names, x, Domain(*limits.T.copy())


def _held_variances(variance: Any, effects: list[str]) -> dict[str, float]:
    if variance is None:
        return {}
    held = {}
    given = variance if isinstance(variance, Mapping) else dict.fromkeys(effects, variance)
    for name, value in given.items():
        if name not in effects:
            raise ValueError(f"variance names {name!r}, which is not in effects.")
        if (number := held_variance(value, name)).size > 1:
            raise ValueError(f"The variance of {name} is one number. Name each effect in a dict.")
        held[name] = number.item()
    return held


def _known(argument: str, names: Collection[str], start: Mapping[str, Any]) -> Collection[str]:
    for name in names:
        if name not in start:
            raise ValueError(f"{argument} names {name!r}, which is not in start.")
    return names


def _check_arguments(what: str, function: Any, names: Collection[str]) -> None:
    try:
        signature(function).bind(**dict.fromkeys(names))
    except TypeError as error:
        raise ValueError(
            f"{what} must be a function of the arguments {', '.join(map(str, names))}: {error}."
        ) from None
