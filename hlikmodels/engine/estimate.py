# mypy: ignore-errors
"""Estimation, as a function of a specification."""

from functools import partial

import numpy as np

from hlikmodels.engine.fit import Fit
from hlikmodels.engine.fixed_fit import FixedFit
from hlikmodels.engine.mixed.fit import MixedFit
from hlikmodels.engine.mixed.unit_roots import fit_with_limits
from hlikmodels.engine.spec import Spec
from hlikmodels.engine.variants.count_fit import CountFit, MixedCountFit
from hlikmodels.engine.variants.dispersed_fit import DispersedFit
from hlikmodels.engine.variants.double_fit import DoubleFit
from hlikmodels.engine.variants.extended_fit import ExtendedFit
from hlikmodels.engine.variants.observed_fit import ObservedCountFit, ObservedFit
from hlikmodels.engine.variants.scale_fit import RecentredFit, ScaleFit
from hlikmodels.engine.variants.separate_fits import SeparateFits
from hlikmodels.responses.censored import Censored
from hlikmodels.responses.glm import GLMResponse
from hlikmodels.responses.negative_binomial import NegativeBinomialResponse


def estimate(spec: Spec, start: Fit | None = None) -> Fit:
    """Fit a model."""
    if spec.effects is None:
        fit = _fixed(spec)
    else:
        fit = fit_with_limits(lambda effects: _mixed(spec.but(effects=effects)), spec.effects)
    fit.spec = spec
    return fit


def _fixed(spec: Spec, guess: None = None) -> Fit:
    given, sandwich = spec.options, spec.sandwich
    options = {"cluster": sandwich, "firth": given.firth, "criterion": given.criterion}
    if spec.parts:
        alone = sandwich and type(sandwich)(sandwich.cluster[: len(spec.parts[0].X)])
        parts = [estimate(spec.but(regression=part, sandwich=alone)) for part in spec.parts]
        jointly = partial(_fixed, spec.but(parts=()))
        return jointly() if any(part.directions for part in parts) else SeparateFits(parts, jointly)
    regression = spec.regression
    counts = isinstance(regression.response, NegativeBinomialResponse)
    if given.pearson:
        fit = DispersedFit(regression, sandwich)
    elif given.observed:
        fit = (ObservedCountFit if counts else ObservedFit)(regression, **options)
    elif isinstance(regression.response, Censored):
        fit = ScaleFit(regression, **options)
    else:
        fit = (CountFit if counts else FixedFit)(regression, **options, guess=guess)
    fit.spec = spec
    return fit


def _mixed(spec: Spec) -> Fit:
    fit = _mixed_kind(spec)
    fit.spec = spec
    return fit


def _mixed_kind(spec: Spec) -> Fit:
    regression, effects = spec.regression, spec.effects
    method, quadrature = spec.options.method, spec.options.quadrature
    response, X = regression.response, regression.X
    if spec.dispersion_effects is not None:
        return DoubleFit(regression, effects, spec.dispersion_effects, method, quadrature)
    if isinstance(response, GLMResponse) and str(method).upper() == "EQL" and quadrature is None:
        return ExtendedFit(regression, effects)
    if isinstance(response, NegativeBinomialResponse):
        return MixedCountFit(regression, effects, method, quadrature)
    if isinstance(response, Censored):
        exact = effects.laws[0].name == "gamma" and response.event_counts is not None
        default = "ML" if exact and len(effects.terms) == 1 else "HL(1,1)"
        by_ml = quadrature is not None or str(method or default).upper() in ("ML", "EP")
        if response.hazard and response.ancillary_size and X.size and not by_ml:
            constant = np.eye(X.shape[1])[0]
            if (X[:, 0] != 1).any():
                constant = np.linalg.lstsq(X, np.ones(len(X)))[0]
            if np.allclose(X @ constant, 1):
                return RecentredFit(regression, effects, method, constant)
    return MixedFit(regression, effects, method, quadrature)
