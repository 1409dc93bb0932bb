"""Variances and dispersions whose likelihood has no maximum, because it rises towards a limit.

A fit that passes these bounds stops and says so. A refit is held just inside them, where its
likelihood is near that limit.
"""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from hlikmodels._typing import Floats
from hlikmodels.engine.domain import Domain
from hlikmodels.engine.linalg import split_space
from hlikmodels.engine.problem import Regression
from hlikmodels.responses.censored import Censored
from hlikmodels.responses.glm import GLMResponse
from hlikmodels.responses.links import Probability

if TYPE_CHECKING:
    from hlikmodels.engine.mixed.mode import MixedModel

SCALE_GROWS = "the scale was growing without bound, as late entry leaves only a tail to be seen"
_LARGEST_VARIANCE = 1000.0  # of log odds or log rates, which no data can support
_DEEPEST_FALL = 5.0  # of the log of a residual standard deviation
_LEAST_SHARE = 1e-7  # of the variance, that stands for no residual
_MOST_RANKED = 500  # columns


def largest_log_scale(regression: Regression) -> float:
    """Bound the scale of a law whose far tail alone is seen, because its rows entered late.

    That tail tends to an exponential one, which may fit better than any finite scale does.
    """
    response = regression.response
    if not (
        isinstance(response, Censored) and response.ancillary_size and response.entry is not None
    ):
        return np.inf
    return float(regression.start()[regression.p :].max()) + _DEEPEST_FALL


def with_residual_floor(model: "MixedModel", ancillary: Floats) -> "MixedModel":
    """Hold a linear model's residual variance near 0, if its effects can do without one.

    The maximum is then on that boundary. `ancillary` is the log variance without random effects.
    """
    effects, X, response = model.effects, model.regression.X, model.regression.response
    linear = isinstance(response, GLMResponse) and response.quadratic and len(ancillary) == 1
    plain = linear and not any(law.is_structured for law in effects.laws)
    if not (plain and len(X) <= model.p + effects.size <= _MOST_RANKED):
        return model
    columns = np.hstack([X, effects.Z.toarray()])
    if split_space(columns.T)[1].size:
        return model
    return replace(model, ancillary_floor=ancillary[0] + np.log(_LEAST_SHARE))


class Degeneracy:
    """The bounds of one model."""

    def __init__(self, model: "MixedModel") -> None:
        self.model, self.response = model, model.regression.response
        unitless = np.isfinite(self.response.curvature_growth)
        if isinstance(self.response, GLMResponse) and not self.response.family.has_dispersion:
            unitless = isinstance(self.response.family.link, Probability)
        # For each term, the most variance that it may give η.
        self._largest = [
            _LARGEST_VARIANCE / min(law.typical, 1) if unitless or not law.is_normal else np.inf
            for law in model.effects.laws
        ]
        self._least, self._most = None, largest_log_scale(model.regression)
        if self._can_interpolate():
            ancillary = model.regression.start()[model.p :]
            self._least = self._log_deviations(ancillary).min() - _DEEPEST_FALL

    def _can_interpolate(self) -> bool:
        """Whether the effects could leave no residual in some rows, and the fit cannot follow."""
        model, response = self.model, self.response
        if not model.ancillary_size or np.isfinite(model.ancillary_floor):
            return False
        if isinstance(response, Censored):
            rows = np.isfinite(response.lower) & np.isfinite(response.upper)
        elif isinstance(response, GLMResponse) and response.is_dispersed:
            if model.ancillary_size > 1 or response.quadratic:
                return model.ancillary_size > 1 and response.n <= 2 * (model.p + model.effects.size)
            escapes = response.family.escapes
            rows = np.ones(response.n, bool) if escapes is None else escapes == 0
        else:
            return False
        terms = model.effects.terms
        effects = sum(np.count_nonzero(np.bincount(t.codes[rows])) * t.law.width for t in terms)
        return bool(rows.sum() <= model.p + effects)

    def _log_deviations(self, ancillary: Floats) -> Floats:
        if isinstance(self.response, GLMResponse):
            return self.response.log_dispersions(ancillary) / 2
        return ancillary

    def reason(self, x: Floats) -> str:
        """Say which bound the parameters `x` have passed, if any."""
        model = self.model
        for term, theta, largest in zip(
            model.effects.terms, model.thetas(x), self._largest, strict=True
        ):
            loading = term.law.loading(theta) if term.law.is_normal else np.sqrt(theta)[None]
            if np.sum(term.mean_squares @ loading**2) > largest:
                return f"the variance of {term.name} was growing without bound"
        ancillary = x[model.p : model.theta_start]
        if self._least is not None and self._log_deviations(ancillary).min() < self._least:
            return "the residual variation was shrinking to 0, as when the effects fit exactly"
        return SCALE_GROWS if (ancillary > self._most).any() else ""

    def is_at_cap(self, x: Floats, maximum: Floats) -> bool:
        """Whether a refit has raised a variance from the `maximum` to the bound of its `domain`."""
        caps = self.domain(maximum).upper
        return bool(
            ((caps < self.model.domain.upper) & (x > 0.99 * caps) & (x > 2 * maximum)).any()
        )

    def domain(self, x: Floats) -> Domain:
        """Return the part of the model's domain within the bounds, widened to hold `x`."""
        model, whole = self.model, self.model.domain
        caps = np.full(len(x), np.inf)
        parts = zip(model.thetas(caps), model.thetas(x), self._largest, strict=True)
        for term, (cap, theta, largest) in zip(model.effects.terms, parts, strict=True):
            law, squares = term.law, term.mean_squares
            if not law.is_normal:  # far out, its λ is the standard deviation of the effects
                cap[0] = min(0.9 * largest, max(largest**0.5, 4 * theta[0]))
            elif law.is_structured:  # whose columns share one variance
                cap[0] = 0.9 * largest / squares.sum()
            else:
                cap[: law.width] = 0.9 * largest / squares / law.width
        upper = np.minimum(whole.upper, np.maximum(caps, x))
        lower = whole.lower.copy()
        if self._least is not None and model.ancillary_size == 1:
            origin, unit = (
                self._log_deviations(np.full(1, ancillary)).min() for ancillary in (0.0, 1.0)
            )
            lower[model.p] = min(x[model.p], (self._least + 0.5 - origin) / (unit - origin))
        return replace(whole, lower=lower, upper=upper)
