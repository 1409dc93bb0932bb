"""Every family and link, against scipy's densities and numerical derivatives."""

from dataclasses import replace

import numpy as np
import pytest
from differences import jacobian
from pytest import approx
from scipy import stats

from hlikmodels.models.glm_base import FAMILIES
from hlikmodels.responses.families import Binomial
from hlikmodels.responses.glm import GLMResponse
from hlikmodels.responses.negative_binomial import NegativeBinomialResponse

MEAN = np.array([0.2, 0.35, 0.5, 0.7, 0.85])
WEIGHTS = np.array([1, 2.5, 0, 0.5, 3])
TRIALS = np.array([1.0, 4, 2, 5, 3])
OUTCOMES = {"binomial": np.array([0, 3, 1, 5, 1]) / TRIALS, "poisson": np.array([0.0, 1, 4, 2, 70])}
COLUMNS = {"common": np.ones((1, 1)), "modelled": np.column_stack([np.ones(5), MEAN])}
CASES = [
    (name, link, form)
    for name, kind in FAMILIES.items()
    for link in kind.links
    for form in (["none"] if name in OUTCOMES else COLUMNS)
]
every_case = pytest.mark.parametrize("name, link, form", CASES)


def build(name, link, form):
    """Return a response, η and its own parameters."""
    kind, G = FAMILIES[name], COLUMNS.get(form)
    link = kind.links[link]
    ancillary = np.array([-0.6, 0.4])[: 0 if G is None else G.shape[1]]
    if kind is Binomial:
        family, weights = Binomial(link, OUTCOMES["binomial"], TRIALS), WEIGHTS * TRIALS
    else:
        y = np.array([0.1, 0.5, 2, 0.6, 1.4]) if kind.has_dispersion else OUTCOMES["poisson"]
        family, weights = kind(link, y), WEIGHTS
    if name == "negativebinomial":
        return NegativeBinomialResponse(family, weights, G), link(MEAN), ancillary
    return GLMResponse(family, weights, G, extended=name.startswith("quasi")), link(MEAN), ancillary


def close(analytic, numerical):
    assert analytic == approx(numerical, rel=1e-5, abs=1e-6)


@every_case
def test_derivatives_in_the_predictor(name, link, form):
    response, eta, ancillary = build(name, link, form)
    derivatives = response.at(eta, ancillary)

    def slopes(read):
        return jacobian(lambda eta: read(response.at(eta, ancillary)), eta, 1e-6).diagonal()

    assert derivatives.loglike == approx(derivatives.row_loglikes.sum())
    close(derivatives.gradient, slopes(lambda at: at.row_loglikes))
    close(derivatives.weights, -slopes(lambda at: at.gradient))
    close(derivatives.d_weights, slopes(lambda at: at.weights))
    close(derivatives.expected.d_weights, slopes(lambda at: at.expected.weights))


@pytest.mark.parametrize("name, link, form", [case for case in CASES if case[2] != "none"])
def test_derivatives_in_the_dispersion(name, link, form):
    response, eta, ancillary = build(name, link, form)
    derivatives = response.at(eta, ancillary)

    def slopes(read):
        return jacobian(lambda ancillary: read(response.at(eta, ancillary)), ancillary)

    close(derivatives.ancillary_scores, slopes(lambda at: at.row_loglikes))
    close(derivatives.ancillary_cross, slopes(lambda at: at.gradient))
    close(derivatives.ancillary_d_weights, slopes(lambda at: at.weights))
    close(derivatives.ancillary_information, -slopes(lambda at: at.ancillary_scores.sum(axis=0)))
    close(derivatives.expected.ancillary_d_weights, slopes(lambda at: at.expected.weights))


@every_case
def test_expected_weights_are_the_observed_ones_where_y_is_its_mean(name, link, form):
    response, eta, ancillary = build(name, link, form)
    exact = replace(response, family=replace(response.family, y=MEAN))
    assert response.at(eta, ancillary).expected.weights == approx(exact.at(eta, ancillary).weights)


@pytest.mark.parametrize("name, link, form", [c for c in CASES if not c[0].startswith("quasi")])
def test_the_log_likelihood_is_the_log_density(name, link, form):
    response, eta, ancillary = build(name, link, form)
    y, dispersion = response.family.y, np.exp(response.log_dispersions(ancillary))
    phi, used = dispersion / np.where(WEIGHTS > 0, WEIGHTS, 1), WEIGHTS > 0
    expected = {
        "gaussian": lambda: used * stats.norm.logpdf(y, MEAN, np.sqrt(phi)),
        "gamma": lambda: used * stats.gamma.logpdf(y, 1 / phi, scale=MEAN * phi),
        "inversegaussian": lambda: used * stats.invgauss.logpdf(y, MEAN * phi, scale=1 / phi),
        "binomial": lambda: WEIGHTS * stats.binom.logpmf(np.rint(y * TRIALS), TRIALS, MEAN),
        "poisson": lambda: WEIGHTS * stats.poisson.logpmf(y, MEAN),
        "negativebinomial": lambda: (
            WEIGHTS * stats.nbinom.logpmf(y, 1 / dispersion, 1 / (1 + dispersion * MEAN))
        ),
    }[name]()
    assert response.at(eta, ancillary).row_loglikes == approx(expected)


@every_case
def test_a_subset_keeps_the_likelihood_of_its_rows(name, link, form):
    response, eta, ancillary = build(name, link, form)
    rows = np.array([4, 1, 3])
    part = response.subset(rows).at(eta[rows], ancillary)
    assert part.loglike == approx(response.at(eta, ancillary).row_loglikes[rows].sum())
