"""The record of a fitted model."""
# ruff: noqa: RUF009 (a `Deferred` is a descriptor, not a shared default)

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from operator import attrgetter

import numpy as np

from hlikmodels._typing import Bools, Floats
from hlikmodels.engine.deferred import Deferred, holds
from hlikmodels.engine.fixed_solution import FixedSolution
from hlikmodels.engine.incomplete.solution import IncompleteSolution
from hlikmodels.engine.likelihood import Likelihood
from hlikmodels.engine.linalg import covariance_root
from hlikmodels.engine.mixed.likelihoods import Likelihoods
from hlikmodels.engine.mixed.solution import MixedSolution
from hlikmodels.engine.optimise import Convergence
from hlikmodels.engine.spec import Spec
from hlikmodels.engine.start import Start
from hlikmodels.engine.user.search import UserSearch
from hlikmodels.engine.working import Working
from hlikmodels.latent.base import Components

_NO_ROWS = "This needs the fitted rows. A pooled fit has none, nor has one saved without its data."
_NO_LIKELIHOOD = (
    "This needs refits of the likelihood. A penalised or pooled fit has none to maximise, and nor "
    "has one that was saved without its data."
)


def _leading_root(parameters: "Parameters") -> Floats:
    variances = parameters.blocks.get("variances")
    size = None if variances is None else variances.start
    return covariance_root(parameters.covariance[:size, :size])


@dataclass(frozen=True, eq=False, repr=False)
class Parameters:
    """All the estimates in one vector, in the user's coordinates.

    Attributes
    ----------
    blocks : mapping of str to slice
        "coefficients", then each further predictor of the response under its name, then
        "variances". An empty block other than the first is left out.
    covariance : ndarray
        Zero for an estimate on a `boundary`, which the others take as known.
    root : ndarray
        A square root of the part of `covariance` before the variances, as `Fit.root` is.
    bounds : ndarray of shape (k, 2)
        The ends of each parameter's range.
    strides : ndarray
        A distance over which the likelihood changes noticeably, for where no error is at hand.
    """

    estimates: Floats
    blocks: Mapping[str, slice]
    covariance: Deferred[Floats] = Deferred()
    root: Deferred[Floats] = Deferred(default=_leading_root)
    boundary: Deferred[Bools] = Deferred(default=lambda p: np.zeros(len(p.estimates), bool))
    bounds: Deferred[Floats] = Deferred(
        default=lambda p: np.tile([-np.inf, np.inf], (len(p.estimates), 1))
    )
    strides: Deferred[Floats] = Deferred(default=lambda p: np.zeros(len(p.estimates)))


@dataclass(frozen=True, eq=False, repr=False)
class RandomEstimates:
    """What a fit says of its random effects; each list has an entry for each term.

    Attributes
    ----------
    thetas : list of ndarray
        The laws' parameters, in the laws' own coordinates.
    components, component_errors : list
        Those parameters as they are reported, and their standard errors; NaN on a boundary.
    effect_estimates, effect_errors : list of ndarray
        The predicted effects, and their prediction errors.
    """

    thetas: list[Floats]
    components: Deferred[list[Components]] = Deferred()
    component_errors: Deferred[list[Floats]] = Deferred()
    effect_estimates: Deferred[list[Floats]] = Deferred()
    effect_errors: Deferred[list[Floats]] = Deferred()
    likelihoods: Deferred[Likelihoods] = Deferred()


def _only_coefficients(fit: "Fit") -> Parameters:
    blocks = {"coefficients": slice(0, len(fit.coefficients))}
    return Parameters(fit.coefficients, blocks, fit.covariance)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Fit:
    """The estimates of a model, first of all of the user's p coefficients.

    A `Deferred` field may be given as a function, which is called on first use.

    Attributes
    ----------
    coefficients, covariance : ndarray
        Their finite parts; zero for a coefficient that is `aliased`.
    root : ndarray
        ``root @ root.T`` is `covariance`, with the digits that ill-conditioned columns cost it.
    plain_covariance : ndarray
        The covariance that the model implies, where `covariance` is a sandwich.
    separation : ndarray of shape (p,)
        −1 or +1 for an infinite estimate, NaN for an undetermined one, else 0.
    flat : ndarray of shape (p, k)
        Columns that span the directions in which the estimate is infinite or undetermined.
    directions : tuple of ndarray
        The estimate is `coefficients` plus an infinite multiple of each, the first overwhelming
        the second.
    ancillary : ndarray
        The response's further parameters, as the response itself takes them.
    loglike, loglike_error : float
        The log-likelihood to report, and what criteria add to it for its approximation.
    parameter_count : int
        The estimated parameters, for information criteria.
    method_name, approximation : str
        Such as "ML" and "Laplace".
    is_restricted_gaussian : bool
        Whether this is REML, whose `loglike` is the restricted one.
    robust : bool
        Whether `covariance` and score statistics are a sandwich's.
    firth : float
        The weight of Firth's penalty.
    residual_df, dispersion : float
        The first is finite if the likelihood is scaled by Pearson's `dispersion`, so that tests
        are F tests. That dispersion is NaN if no degree of freedom is left.
    is_exact : bool
        Whether the residuals are mere rounding error, so that nothing can be tested.
    edge_rows : int
        How many rows have their fixed part on the edge of the range of η.
    spread : Fit or None
        The model of the log dispersion, if that has random effects.
    likelihood : Likelihood
        What tests and profiles maximise: whatever the method, the marginal likelihood.
    dispersion_likelihood : Likelihood
        What the method itself estimates scales and dispersions by, such as the restricted one.
    ml_fit : Fit
        The fit whose `likelihood` serves higher-order inference and comparisons of models. It is
        another if this one stopped early, has Pearson's dispersion, or is to a recast model.
    before_limit : Fit or None
        If an autoregression is at its limiting model, the fit in which ρ was free.
    parts, joint : tuple of Fit, Fit
        The blocks that were fitted apart, if any, and the fit of them all together.
    fixed, mixed, user, incomplete
        The solution with its rows, in the form that this kind of model has.
    """

    coefficients: Floats
    covariance: Deferred[Floats] = Deferred()
    loglike: Deferred[float] = Deferred()
    parameter_count: int
    convergence: Convergence
    root: Deferred[Floats] = Deferred(default=lambda fit: covariance_root(fit.covariance))
    plain_covariance: Deferred[Floats] = Deferred(default=attrgetter("covariance"))
    aliased: Deferred[Bools] = Deferred(default=lambda fit: np.zeros(len(fit.coefficients), bool))
    separation: Deferred[Floats] = Deferred(default=lambda fit: np.zeros(len(fit.coefficients)))
    flat: Deferred[Floats] = Deferred(default=lambda fit: np.empty((len(fit.coefficients), 0)))
    directions: tuple[Floats, ...] = ()
    ancillary: Floats = field(default_factory=lambda: np.empty(0))
    parameters: Deferred[Parameters] = Deferred(default=_only_coefficients)
    loglike_error: Deferred[float] = Deferred(default=lambda fit: 0.0)
    method_name: str = "ML"
    approximation: str = ""
    is_restricted_gaussian: bool = False
    robust: bool = False
    firth: float = 0.0
    residual_df: float = np.inf
    dispersion: float = 1.0
    is_exact: bool = False
    edge_rows: Deferred[int] = Deferred(default=lambda fit: 0)
    random: Deferred[RandomEstimates] = Deferred("This needs a model with random effects.")
    spread: "Fit | None" = None
    spec: Deferred[Spec] = Deferred(_NO_ROWS)
    likelihood: Deferred[Likelihood] = Deferred(_NO_LIKELIHOOD)
    dispersion_likelihood: Deferred[Likelihood] = Deferred(default=attrgetter("likelihood"))
    ml_fit: Deferred["Fit"] = Deferred(default=lambda fit: fit)
    before_limit: "Fit | None" = None
    parts: tuple["Fit", ...] = ()
    joint: Deferred["Fit"] = Deferred(default=lambda fit: fit)
    fixed: Deferred[FixedSolution] = Deferred(_NO_ROWS)
    mixed: Deferred[MixedSolution] = Deferred(_NO_ROWS)
    user: Deferred[UserSearch] = Deferred(_NO_ROWS)
    incomplete: Deferred[IncompleteSolution] = Deferred(_NO_ROWS)

    @property
    def is_mixed(self) -> bool:
        """Whether the fit has `random` estimates."""
        return holds(self, "random")

    @property
    def has_spec(self) -> bool:
        """Whether this is a regression that has its rows."""
        return holds(self, "spec")

    @property
    def has_likelihood(self) -> bool:
        """Whether the fit can be refitted under constraints."""
        return holds(self, "likelihood")

    def stride(self, j: int) -> float:
        """Return a distance over which parameter j's profile changes noticeably."""
        if j < len(self.coefficients):
            usual = np.linalg.norm(self.flat[j]) or np.sqrt(self.covariance[j, j])
        else:
            usual = np.sqrt(self.parameters.covariance[j, j])
        return float(usual or self.parameters.strides[j])

    @property
    def working(self) -> Working:
        """A regression's solution, with random effects or without."""
        return self.mixed if self.is_mixed else self.fixed

    @property
    def start(self) -> Start | None:
        """Where a fit to similar data may begin; None unless the estimates are regular."""
        irregular = self.directions or self.aliased.any() or self.parameters.boundary.any()
        if irregular or self.parts or not self.convergence.converged:
            return None
        if not self.has_spec:
            return Start(self.parameters.estimates)
        to_user = self.working.to_user
        is_plain = np.array_equal(to_user, np.eye(len(to_user)))
        start = Start(self.parameters.estimates, None if is_plain else to_user, self.working.x)
        if not self.is_mixed:
            return start
        plain, metric = self.mixed.fixed_maximum.solution.x, self.mixed.solution.metric
        return replace(start, plain=plain, ranges=self.mixed.ranges, metric=metric)
