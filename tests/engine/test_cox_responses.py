"""The partial likelihoods against their definitions, and their derivatives by differences."""

from dataclasses import replace
from itertools import combinations, permutations

import numpy as np
import pytest
from differences import jacobian
from numpy.testing import assert_allclose
from scipy.integrate import quad
from scipy.special import gammaln, logsumexp
from simulated import survival_data

from hlikmodels import _kernel
from hlikmodels.models.cox import TIES
from hlikmodels.responses.follow_up import CensoringWeights, FollowUp
from hlikmodels.responses.group_pairs import GroupPairs

DATA = survival_data(24, unit=120, strata=2, seed=3)
RNG = np.random.default_rng(1)
ETA = RNG.normal(size=24)
PLAIN = FollowUp(DATA.time.to_numpy(), DATA.status.to_numpy() > 0)
SAMPLES = {
    "plain": PLAIN,
    "strata": replace(PLAIN, strata=DATA.s.to_numpy()),
    "entry": replace(PLAIN, start=DATA.start.to_numpy(), strata=DATA.s.to_numpy()),
}
WEIGHTED = {
    "weights": replace(SAMPLES["entry"], weights=RNG.uniform(0.5, 2, 24)),
    "lingering": replace(
        SAMPLES["strata"],
        censoring_weights=CensoringWeights(
            RNG.uniform(1, 2, 24) * ~PLAIN.event, np.exp(-PLAIN.stop / 900)
        ),
    ),
}
CASES = [(ties, name) for ties in TIES for name in SAMPLES]
CASES += [(ties, name) for ties in ("efron", "breslow") for name in WEIGHTED]


def by_definition(ties, sample, eta):
    n, total = len(eta), 0.0
    strata = np.zeros(n) if sample.strata is None else sample.strata
    start = np.full(n, -np.inf) if sample.start is None else sample.start
    weights = np.ones(n) if sample.weights is None else sample.weights
    for stratum, time in {*zip(strata[sample.event], sample.stop[sample.event], strict=True)}:
        here = strata == stratum
        dead = here & sample.event & (sample.stop == time)
        share = weights * (here & (start < time) & (time <= sample.stop))
        if sample.censoring_weights:
            late = sample.censoring_weights.weight * sample.censoring_weights.G[dead][0]
            share = share + late * (here & (sample.stop < time))
        d = dead.sum()
        total += weights[dead] @ eta[dead]
        if ties == "exact":
            total -= logsumexp([sum(subset) for subset in combinations(eta[share > 0], d)])
        elif ties == "marginal":
            others = list(eta[(share > 0) & ~dead])
            total += logsumexp(
                [
                    -sum(np.logaddexp.reduce([*order[k:], *others]) for k in range(d))
                    for order in permutations(eta[dead])
                ]
            )
        else:
            for k in range(d):
                left = share * (1 - dead * k / d * (ties == "efron"))
                total -= weights[dead].mean() * logsumexp(eta[left > 0], b=left[left > 0])
    return total


@pytest.mark.parametrize(("ties", "name"), CASES)
@pytest.mark.parametrize("spread", [1, 30])
def test_value_is_the_definition(ties, name, spread):
    sample = (SAMPLES | WEIGHTED)[name]
    found = TIES[ties](sample).derivatives([spread * ETA]).loglike
    assert found == pytest.approx(by_definition(ties, sample, spread * ETA), rel=1e-8)


@pytest.mark.parametrize("name", SAMPLES)
def test_linear_predictors_may_span_thousands(name):
    eta = -2.5 * PLAIN.stop + ETA
    derivatives = TIES["efron"](SAMPLES[name]).derivatives([eta])
    assert derivatives.loglike == pytest.approx(
        by_definition("efron", SAMPLES[name], eta), rel=1e-9
    )
    slopes = jacobian(lambda e: by_definition("efron", SAMPLES[name], e), eta, 1e-4)
    assert_allclose(derivatives.gradient, slopes, atol=1e-6)


@pytest.mark.parametrize(("ties", "name"), CASES)
def test_derivatives(ties, name):
    response = TIES[ties]((SAMPLES | WEIGHTED)[name])

    def at(eta):
        return response.derivatives([eta])

    derivatives, F = at(ETA), np.random.default_rng(2).normal(size=(24, 3))
    assert_allclose(derivatives.gradient, jacobian(lambda e: at(e).loglike, ETA), atol=1e-7)
    W = -jacobian(lambda e: at(e).gradient, ETA)
    assert_allclose(derivatives.curvature(np.eye(24)), W, atol=1e-7)
    assert_allclose(derivatives.information(F), F.T @ W @ F, atol=1e-6)
    slopes = jacobian(lambda e: at(e).information(F).diagonal(), ETA)
    assert_allclose(derivatives.trace_gradient(F), slopes.sum(axis=0), atol=1e-6)
    assert derivatives.third(F[:, 0]) == pytest.approx(slopes[0] @ F[:, 0], abs=1e-5)
    if ties != "exact":
        assert_allclose(
            derivatives.score_residuals(F).sum(axis=0), derivatives.gradient @ F, atol=1e-10
        )
        assert_allclose(
            derivatives.score_residuals(F + 5), derivatives.score_residuals(F), atol=1e-10
        )


@pytest.mark.parametrize(("ties", "name"), [c for c in CASES if c[0] in ("efron", "breslow")])
def test_sums_within_groups_equal_dense_columns(ties, name):
    derivatives = TIES[ties]((SAMPLES | WEIGHTED)[name]).derivatives([ETA])
    groups, values = np.arange(24) % 4, np.linspace(-1, 2, 24)
    F = np.eye(4)[groups] * values[:, None]
    within = GroupPairs(derivatives.exposure, groups).summarise(derivatives, values)
    found = derivatives.contract(values**2, values * within.coupled, within.squares, within.jumps)
    assert_allclose(found, derivatives.trace_gradient(F), atol=1e-11)


def test_hundreds_of_exact_ties_do_not_overflow():
    # With equal risks every subset is as likely as any other.
    response = TIES["exact"](FollowUp(np.ones(1100), np.arange(1100) < 500))
    derivatives = response.derivatives([np.full(1100, 3.0)])
    assert derivatives.loglike == pytest.approx(gammaln(501) + gammaln(601) - gammaln(1101))
    assert_allclose(derivatives.weights, 500 / 1100)


def test_the_compiled_loops_of_exact_ties_equal_the_interpreted_ones(monkeypatch):
    def evaluate_all():
        derivatives, F = (
            TIES["exact"](SAMPLES["entry"]).derivatives([ETA]),
            np.cos(np.outer(ETA, [1, 5])),
        )
        return (
            derivatives.loglike,
            derivatives.gradient,
            derivatives.curvature(F),
            derivatives.trace_gradient(F),
        )

    interpreted = evaluate_all()
    monkeypatch.setattr(_kernel, "_WORTH_COMPILING", 0)
    for compiled, expected in zip(evaluate_all(), interpreted, strict=True):
        assert_allclose(compiled, expected, atol=1e-12)


@pytest.mark.parametrize(("deaths", "survivors"), [(2, 1), (800, 1), (800, 3000), (5, 3000)])
def test_large_marginal_ties_against_adaptive_integration(deaths, survivors):
    n = deaths + survivors
    eta = np.random.default_rng(0).normal(size=n)
    found = TIES["marginal"](FollowUp(np.ones(n), np.arange(n) < deaths)).derivatives([eta]).loglike
    rates = np.exp(eta[:deaths] - logsumexp(eta[deaths:]))

    def integrand(s):
        return np.exp(np.log(-np.expm1(-rates * np.exp(s))).sum() + s - np.exp(s) - found)

    assert quad(integrand, -15, 9, points=range(-3, 9), limit=400)[0] == pytest.approx(1, abs=1e-7)
