"""Expectation propagation: a normal law for the effects that matches each row's moments.

Laplace's method reads each row's likelihood at the mode alone, which fails where rows say little
about their effects. Here each row is replaced by a parabola that is right on average over its η.
The result is a linear mixed model, so the solvers and Laplace's formulas serve as they are.
"""

from collections import deque
from functools import cached_property

import numpy as np

from hlikmodels._typing import Floats, lazy
from hlikmodels.engine.mixed.effects import ScaledZ
from hlikmodels.engine.mixed.mode import Joint, MixedModel, find_mode
from hlikmodels.engine.mixed.tilted import Moments, Sites, TiltedRule
from hlikmodels.responses.base import Parabolas, RowDerivatives

_MOST_SWEEPS = 40
_MEMORY = 2  # earlier sweeps that an extrapolation draws on


def obstacle(model: MixedModel) -> str:
    """Say why the model has no expectation propagation, if it has none."""
    response = model.regression.response
    if not response.independent_rows or response.rows_are_groups:
        return "needs rows that are independent given the effects, and risk sets tie them together"
    if not all(law.is_normal for law in model.effects.laws):
        return "needs normal effects"
    if any(model.effects.predictors):
        return f"needs every random effect to enter the {response.predictors[0]}"
    return ""


class MatchedDerivatives(Parabolas):
    """Sites at their fixed point. What they do not hold is averaged over the tilted laws.

    Derivatives that the gradient does not depend on are those at the mean of η.
    """

    def __init__(self, joint: "SiteJoint", moments: Moments, rule: TiltedRule) -> None:
        super().__init__(joint.sites.weights, joint.sites.gradient)
        self.rule, self._tilt = rule, (joint.sites, joint.sd, joint.others)
        self.row_loglikes, self.loglike = moments.loglikes, float(moments.loglikes.sum())
        self._scores: dict[int, tuple[Floats, Floats]] = {}

    @cached_property
    def _at_mean(self) -> RowDerivatives:
        sites, _, others = self._tilt
        return self.rule.response.derivatives([sites.eta, *others]).rows

    def partial(self, *order: int) -> Floats:
        match order:
            case (k,) | (0, k) if k:
                if k not in self._scores:
                    self._scores[k] = self.rule.regress(*self._tilt, lambda rows: rows.partial(k))
                return self._scores[k][len(order) - 1]
        return self._at_mean.partial(*order) if any(order) else super().partial(*order)

    @lazy
    def d_weights(self) -> Floats:
        return self.rule.regress(*self._tilt, lambda rows: rows.weights)[1]


class SiteJoint(Joint):
    """The linear mixed model of some `sites`, at the mean of its effects."""

    def __init__(
        self, model: MixedModel, x: Floats, scaled_Z: ScaledZ, fixed: Floats, sites: Sites
    ) -> None:
        self.model, self.x, self.scaled_Z, self.fixed = model, x, scaled_Z, fixed
        self.ancillary = x[model.p : model.theta_start]
        self.others = model.regression.values(fixed, self.ancillary)[1:]  # the later predictors
        self._place(np.zeros(model.effects.size), fixed, sites)
        u = self.factor.solve(self.scaled_Z.Zt_times(self.derivatives.gradient))
        self._place(u, fixed + scaled_Z.predictor(u), sites)
        self._typical = np.abs(sites.weights).mean() + 1e-100
        variances = self.inverse.by_row.reshape(-1, len(sites.eta))[0]
        # The standard deviations of η stay above 0, so that the nodes differ.
        self.sd = np.sqrt(np.maximum(variances, 1e-10 / self._typical))

    def gaps(self, other: Sites) -> Floats:
        """Return how far `other` sites about the same η are, in standard deviations of a score."""
        slopes, bends = other.gradient - self.sites.gradient, other.weights - self.sites.weights
        spreads = np.sqrt(np.abs(self.sites.weights) + self._typical / 10)
        return (np.array([slopes, bends * self.sd]) / spreads).ravel()

    def _place(self, u: Floats, eta: Floats, sites: Sites) -> None:
        self.u, self.eta, self.sites = u, eta, sites.around(eta[: len(sites.eta)])
        parabolas = Parabolas(sites.weights, self.sites.gradient)
        self.derivatives = self.model.regression.in_eta(parabolas)
        self._weigh_effects()

    def settle(self, moments: Moments, rule: TiltedRule) -> "SiteJoint":
        """Take the sites for final, and so give them their heights."""
        self.propagated = rule, moments.matched
        self.derivatives = self.model.regression.in_eta(MatchedDerivatives(self, moments, rule))
        self.h = self.derivatives.loglike + self.log_prior
        return self


def propagate(model: MixedModel, x: Floats, v: Floats | None, near: Joint | None = None) -> Joint:
    """Find the sites at `x`, from those that are `near`; raise `LinAlgError` if that fails."""
    response, ranks = model.regression.response, np.zeros(model.regression.response.n, np.intp)
    if near is not None and near.propagated is not None:
        rule, sites = near.propagated
        rule = rule if rule.response is response else TiltedRule(response, ranks)
        try:
            return _sweep(model, x, sites, rule, warm=True)
        except np.linalg.LinAlgError:  # parabolas from afar can overshoot, where the mode cannot
            pass
    mode = find_mode(model, x, v)
    rows = mode.derivatives.rows
    sites = Sites(mode.eta[: response.n], rows.gradient, rows.weights)
    return _sweep(model, x, sites, TiltedRule(response, ranks), warm=False)


def _sweep(model: MixedModel, x: Floats, sites: Sites, rule: TiltedRule, warm: bool) -> Joint:
    """Update all sites at once, until they move by a hundredth of what they first did."""
    scaled_Z, fixed, mixer = model.scaled_Z(x), model.regression.predictor(x), _Mixer()
    first = least = np.inf
    for count in range(_MOST_SWEEPS):
        joint = SiteJoint(model, x, scaled_Z, fixed, sites)
        moments = rule.match(joint.sites, joint.sd, joint.others)
        gaps = joint.gaps(moments.matched)
        length = float(gaps @ gaps)  # about the squared error of the gradient, in standard errors
        if not np.isfinite(length) or (warm and length > max(4 * first, 1)):
            break
        # A short move ends a search or differences a gradient: it needs more digits, and no jump.
        first = first if count else length
        goal = max(min(1e-3, 1e-4 * first, 100 * first**2), 1e-20 * len(fixed))
        finer = rule.refined(moments, 5 if first > 1e-4 else 25)
        if finer is not rule:
            rule, sites, mixer, least = finer, moments.matched, _Mixer(), np.inf
            continue
        if length <= goal or least / 2 < length < 1e-12:
            return joint.settle(moments, rule)
        if length > least:
            if mixer.share < 0.2:
                break
            mixer, least = _Mixer(0.7 * mixer.share), length
        least = min(least, length)
        origin = fixed[: len(sites.eta)]
        sites = mixer.advance(joint.sites.around(origin), moments.matched.around(origin), gaps)
    raise np.linalg.LinAlgError("Expectation propagation did not converge.")


class _Mixer:
    """Anderson's acceleration of updates that go a `share` of the way."""

    def __init__(self, share: float = 1.0) -> None:
        self.share = share
        self._history: deque[tuple[Floats, Floats]] = deque(maxlen=_MEMORY)

    def advance(self, sites: Sites, matched: Sites, gaps: Floats) -> Sites:
        """Mix this update with the last ones, so that their `gaps` would cancel best."""
        now, target = (np.array([each.gradient, each.weights]) for each in (sites, matched))
        ahead = update = now + self.share * (target - now)
        if self._history:
            changes = np.array([gaps - earlier for earlier, _ in self._history])
            mixture = np.linalg.lstsq(changes @ changes.T, changes @ gaps, rcond=1e-10)[0]
            for weight, (_, earlier) in zip(mixture, self._history, strict=True):
                ahead = ahead - weight * (update - earlier)
        self._history.append((gaps, update))
        overshoots = (ahead[1] < np.minimum(matched.weights, 0)).any()
        return Sites(sites.eta, *(update if overshoots else ahead))
