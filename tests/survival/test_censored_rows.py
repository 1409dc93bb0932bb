"""Every kind of censored row, against its definition and numerical derivatives."""

import numpy as np
import pytest
from differences import check_partials
from pytest import approx
from scipy import stats

import hlikmodels as hm
from hlikmodels.responses.censored import Censored
from hlikmodels.responses.tails import Logistic, MinimumExtreme, StandardNormal

ERRORS = [
    (MinimumExtreme(), stats.gumbel_l),
    (StandardNormal(), stats.norm),
    (Logistic(), stats.logistic),
]


def every_kind(law, **options):
    """Exact, right, left and interval rows, each with and without an entry."""
    rng = np.random.default_rng(1)
    y, kind = rng.normal(size=32), np.arange(32) % 4
    lower = np.where(kind == 2, -np.inf, y)
    upper = np.choose(kind, [y, y + np.inf, y, y + rng.uniform(0.1, 2, 32)])
    entry = np.where(np.arange(32) % 8 < 4, -np.inf, y - rng.uniform(0.1, 1, 32))
    response = Censored(law, lower, upper, entry, rng.uniform(0.5, 2, 32), logged=True, **options)
    return response, rng.normal(size=32) / 2


@pytest.mark.parametrize(("law", "peer"), ERRORS)
def test_likelihood_is_the_definition(law, peer):
    response, eta = every_kind(law)
    lower, upper, entry, y = response.lower, response.upper, response.entry, peer(eta, 1.3)
    chance = y.cdf(upper) - y.cdf(np.maximum(lower, entry))
    exact = lower == upper
    chance[exact] = (y.pdf(np.where(exact, lower, 0)) / np.exp(np.where(exact, lower, 0)))[exact]
    found = response.derivatives([eta, np.log([1.3])]).row_loglikes
    assert found == approx(response.weights * np.log(chance / y.sf(entry)))


@pytest.mark.parametrize("law", [law for law, _ in ERRORS])
@pytest.mark.parametrize("hazard", [False, True])
@pytest.mark.parametrize("scales", [1, 32])
def test_derivatives_in_location_and_scale(law, hazard, scales):
    response, eta = every_kind(law, hazard=hazard)
    check_partials(response, [eta, np.linspace(0.2, 0.4, scales)], 1e-5)


def test_rows_that_separation_fits_perfectly_leave_a_recentred_likelihood_as_it_is():
    kidney = hm.datasets.load("kidney")
    kidney["x"] = 1 * ((kidney.status == 0) & (kidney.index % 2 == 0))
    formula = "Surv(time, status) ~ sex + (1|id)"
    rest = hm.SurvReg(formula, kidney[kidney.x == 0], metric="hazard").fit("HL(1,1)")
    with pytest.warns(hm.SeparationWarning):
        whole = hm.SurvReg(f"{formula} + x", kidney, metric="hazard").fit("HL(1,1)")
    assert whole.llf == approx(rest.llf, abs=1e-3)
