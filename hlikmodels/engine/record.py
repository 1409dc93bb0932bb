"""The record of a regression's solution. Nothing dear is computed until it is read."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from hlikmodels._typing import Floats
from hlikmodels.engine.deferred import later
from hlikmodels.engine.fit import Fit, Parameters, RandomEstimates
from hlikmodels.engine.mixed.solution import Likelihoods, MixedSolution
from hlikmodels.engine.working import Working


def record(found: Working, **fields: Any) -> Fit:
    """Describe `found`; `fields` complete the record, or overrule it."""
    usual: dict[str, Any] = {
        "coefficients": found.coefficients,
        "covariance": later(found, "covariance"),
        "root": partial(found.user_root, False),
        "aliased": found.coordinates.aliased,
        "separation": found.separation,
        "flat": found.flat,
        "directions": found.directions,
        "ancillary": found.ancillary,
        "parameters": partial(parameters, found),
        "parameter_count": len(found.x),
        "edge_rows": later(found, "edge_rows"),
    }
    return Fit(**usual | fields)


def mixed_record(
    found: MixedSolution,
    likelihoods: Callable[[], Likelihoods] | None = None,
    further: Callable[[], Floats] | None = None,
    **fields: Any,
) -> Fit:
    """Do the same with random effects.

    `likelihoods`, and the covariance of the `further` parameters, may overrule the method's own.
    """
    random = RandomEstimates(
        found.model.thetas(found.x),
        later(found, "components"),
        later(found, "component_errors"),
        later(found, "effect_estimates"),
        later(found, "effect_errors"),
        likelihoods or later(found, "likelihoods"),
    )
    usual = {
        "parameters": partial(mixed_parameters, found, further),
        "loglike": partial(_loglike, found, random),
        "loglike_error": later(found, "loglike_error"),
        "convergence": found.solution.convergence,
        "method_name": found.method.name,
        "approximation": found.method.detail,
        "is_restricted_gaussian": found.is_restricted_gaussian,
    }
    return record(found, random=random, mixed=found, **usual | fields)


def _loglike(found: MixedSolution, random: RandomEstimates) -> float:
    if found.is_restricted_gaussian:
        return random.likelihoods.restricted
    return found.solution.value if found.method is found.ml_method else random.likelihoods.marginal


def parameters(found: Working) -> Parameters:
    """Collect the coefficients and the further parameters."""
    count, regression = len(found.to_user), found.regression
    blocks, shift = {"coefficients": slice(0, count)}, count - regression.p
    for k in regression.estimated_scales:
        span = regression.parts[k][1]
        blocks[regression.response.predictors[k]] = slice(span.start + shift, span.stop + shift)
    return Parameters(
        np.concatenate([found.coefficients, found.further_at(found.x)]),
        blocks,
        partial(_covariance, found),
        partial(found.user_root, True),
        np.concatenate([np.zeros(count, bool), regression.at_boundary(found.x)]),
    )


def _covariance(found: Working) -> Floats:
    return found.jacobian @ found.full_covariance @ found.jacobian.T


def mixed_parameters(found: MixedSolution, further: Callable[[], Floats] | None) -> Parameters:
    """Add the variance components."""
    leading = parameters(found)
    estimates = np.concatenate([leading.estimates, *(c.estimates for c in found.components)])
    variances = slice(len(leading.estimates), len(estimates))
    return Parameters(
        estimates,
        {**leading.blocks, **({"variances": variances} if found.components else {})},
        partial(_mixed_covariance, found, further),
        None if further else partial(found.user_root, True),
        np.concatenate([np.zeros(len(found.to_user), bool), ~found.interior]),
    )


def _mixed_covariance(found: MixedSolution, further: Callable[[], Floats] | None) -> Floats:
    covariance, span = found.full_covariance.copy(), slice(found.model.p, found.size)
    if further is not None:
        covariance[span] = covariance[:, span] = 0
        covariance[span, span] = further()
    jacobian = block_diag(found.jacobian, *(part.jacobian for part in found.components))
    covariance = jacobian @ covariance @ jacobian.T
    # EQL has errors of its own for variances, and a singular matrix has none.
    errors, factors = np.sqrt(covariance.diagonal()), np.ones(len(covariance))
    first = len(found.jacobian)
    wanted = np.concatenate([np.empty(0), *found.component_errors])
    factors[first:] = np.nan_to_num(wanted) / np.where(errors > 0, errors, 1)[first:]
    return covariance * np.outer(factors, factors)
