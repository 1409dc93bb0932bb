"""What a posterior predicts. With many clusters it is nearly what the plain fit does."""

import numpy as np
import pytest
from pytest import approx
from simulated import grouped_data, survival_data

import hlikmodels as hm
from hlikmodels.engine.bayes.hyperprior import Hyperprior
from hlikmodels.inference.mixtures import spread_lattice


@pytest.fixture(scope="module")
def weibull():
    data = survival_data(600, clusters=60, variance=0.5)
    data["time"] = np.sqrt(data["time"])
    model = hm.SurvReg("Surv(time, status) ~ x0 + (1|g)", data)
    return data.head(2), model.fit("average"), model.fit("ML")


def test_hazards_are_averaged(weibull):
    rows, *fits = weibull
    found, plain = (fit.survival_function(rows, [5, 15]) for fit in fits)
    for column in ("hazard", "cumulative_hazard"):
        assert found[column].to_numpy() == approx(plain[column].to_numpy(), rel=0.05)


def test_the_scale_is_averaged(weibull):
    _, posterior, plain = weibull
    assert posterior.scale == approx(plain.scale, rel=0.02)


def test_the_error_of_a_mean_count_is_that_of_its_logarithm_times_the_count():
    data = grouped_data(200)
    fit = hm.HGLM("k ~ x0 + (1|g)", data, family="poisson").fit("average")
    link, mean = (fit.predict(data.head(3), kind, se=True) for kind in ("link", "response"))
    assert mean["se"].to_numpy() == approx((link["se"] * np.exp(link["estimate"])).to_numpy())


def test_the_log_scale_has_a_normal_prior_around_its_plain_estimate(weibull):
    prior = Hyperprior(weibull[1]._labelled.fit.mixed, None)
    others = prior.start[1:]
    centre, *sides = (prior.log_density(np.r_[prior.scales[0] + x, others]) for x in (0, -5, 10))
    assert np.array(sides) - centre == approx([-1 / 2, -2])  # one and two standard deviations


def test_a_spread_lattice_has_the_quantiles_of_a_sum():
    points = np.reshape(np.meshgrid(*[1.4 * np.arange(-4, 5)] * 2), (2, -1)).T
    weights = np.exp(-(points**2).sum(axis=1) / 2)
    sums = spread_lattice(points, weights / weights.sum()).sum(axis=1)
    assert np.quantile(sums, [0.025, 0.84]) == approx(2**0.5 * np.array([-1.96, 0.994]), rel=0.05)
