"""Survival and its quantiles under a parametric model, given survival to some time."""

import numpy as np

from hlikmodels._typing import Floats, Ints
from hlikmodels.inference.estimates.scales import LOG_LOG
from hlikmodels.inference.quantities import parametric
from hlikmodels.inference.quantities.base import Predictor, Quantity, Transform
from hlikmodels.inference.quantities.linearised import Linearised
from hlikmodels.responses.censored_rows import CensoredRows

_FAR = 500.0  # a cumulative hazard beyond which survival nears underflow
_NEWTON_STEPS = 30


def _cumulative_hazard(
    response: CensoredRows, rows: Ints, at: Floats, eta: Predictor
) -> Linearised:
    z = parametric.survival(response, rows, at).linearise(eta)
    log_survival, slopes, *_ = response.law.log_sf(z.value)
    started = z.value != -np.inf
    return z.chain(np.where(started, -log_survival, 0), np.where(started, -slopes, 0))


def _hazard(response: CensoredRows, rows: Ints, at: Floats, eta: Predictor) -> Floats:
    curve = parametric.survival(response, rows, at)
    assert curve.beside is not None
    return curve.beside(eta, curve.linearise(eta).value)["hazard"]


def survival(response: CensoredRows, rows: Ints, at: Floats, start: float) -> Quantity:
    """S(at) / S(start), linearised in the logarithm of the hazard that accrues between them."""

    def linearise(eta: Predictor) -> Linearised:
        whole, spent = (
            _cumulative_hazard(response, rows, x, eta) for x in (at, at.clip(max=start))
        )
        gained = whole - spent
        return gained.chain(
            np.log(gained.value), 1 / np.where(gained.value > 0, gained.value, np.inf)
        )

    def hazards(eta: Predictor, logs: Floats) -> dict[str, Floats]:
        hazard = np.where(at < start, 0, _hazard(response, rows, at, eta))
        return {"hazard": hazard, "cumulative_hazard": np.exp(logs)}

    return Quantity(linearise, Transform(LOG_LOG.inverse, LOG_LOG.slope), rows, hazards)


def time(response: CensoredRows, rows: Ints, shares: Floats, start: float) -> Quantity:
    """When these `shares` of those who reach `start` have failed, linearised in log(t − start)."""

    def linearise(eta: Predictor) -> Linearised:
        spent = _cumulative_hazard(response, rows, np.full(len(rows), start), eta)
        z = _at_hazard(response, spent.value - np.log1p(-shares))
        times = parametric.time(response, rows, z).evaluate(eta).value
        # The time makes up for any error in the hazard that accrues until then.
        gained, left = _cumulative_hazard(response, rows, times, eta) - spent, times - start
        return gained.chain(np.log(left), -1 / (_hazard(response, rows, times, eta) * left))

    return Quantity(linearise, Transform(lambda x: start + np.exp(x), np.exp), rows)


def _at_hazard(response: CensoredRows, hazards: Floats) -> Floats:
    """Invert the cumulative hazard of the standardised error, even far in its tail."""
    law = response.law
    z = law.at_hazard(hazards)
    if (far := (hazards > _FAR) & ~np.isfinite(z) & np.isfinite(hazards)).any():
        z[far] = law.at_hazard(np.array([_FAR]))
        for _ in range(_NEWTON_STEPS):
            log_survival, slopes, *_ = law.log_sf(z[far])
            z[far] -= (log_survival + hazards[far]) / slopes
    return z
