"""The likelihood with covariates that change, against the same data split at every event."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.sparse import csr_array

from hlikmodels.responses import timed_exposure, timed_sets
from hlikmodels.responses.cox import Breslow, Efron
from hlikmodels.responses.follow_up import Censoring, FollowUp
from hlikmodels.responses.low_rank import cross_factors
from hlikmodels.responses.time_covariates import TimeCovariates, TimeFunction
from hlikmodels.responses.varying import VaryingHazards

N = 90


def follow_up(kind, rng):
    stop, event = np.ceil(rng.exponential(20, N)), rng.random(N) < 0.6
    if kind == "plain":
        return FollowUp(stop + rng.random(N), event)
    strata, weights = rng.integers(3, size=N), rng.uniform(0.5, 2, N)
    if kind == "fine-gray":
        data = FollowUp(stop, event, None, strata, weights)
        return Censoring(data, ~event & (rng.random(N) < 0.5)).weighted(False)
    return FollowUp(stop, event, np.floor(stop * rng.random(N) ** 3), strata, weights)


def two_outputs(x, t):
    return np.column_stack([x * np.log(t), (x + t / 40) ** 2])


def steps(t):
    return np.column_stack([t > 10, np.sqrt(t) / 5])


def covariates(rng):
    x, multipliers = rng.normal(size=N), np.ones((N, 4))
    multipliers[:, 2:] = rng.integers(2, size=(N, 1))
    both = np.arange(2)
    first = TimeFunction("tt(x)", two_outputs, both, both, x, np.arange(N))
    return TimeCovariates(
        multipliers, (first, TimeFunction("tv(z)", steps, both + 2, both)), np.arange(4)
    )


def split(response):
    """Return the plain likelihood of a row for each pair, its rows, and what takes η to it."""
    data, n, pieces = response.follow_up, response.n, []
    strata = np.zeros(n, int) if data.strata is None else data.strata
    start = np.zeros(n) if data.start is None else data.start
    weights = np.ones(n) if data.weights is None else data.weights
    moments = zip(
        strata[data.event], data.stop[data.event], np.flatnonzero(data.event), strict=True
    )
    for k, ((stratum, time), e) in enumerate({(s, t): e for s, t, e in moments}.items()):
        own = weights * (strata == stratum) * (start < time) * (time <= data.stop)
        if fading := data.censoring_weights:
            own += weights * (strata == stratum) * (data.stop < time) * fading.weight * fading.G[e]
        rows = np.flatnonzero(own)
        pieces.append((rows, np.full(len(rows), k), np.full(len(rows), time), own[rows]))
    rows, sets, times, own = map(np.concatenate, zip(*pieces, strict=True))
    x, multipliers = response.covariates.functions[0].values, response.covariates.multipliers
    z = np.hstack([two_outputs(x[rows], times), steps(times)]) * multipliers[rows]
    pairs = FollowUp(times, data.event[rows] & (data.stop[rows] == times), None, sets, own)
    U, G = response.packing.unpack(np.eye(n + response.tail))
    return type(response.plain)(pairs), rows, U[rows] + z @ G


@pytest.fixture(params=["blocks", "many blocks", "low rank"])
def sums(request, monkeypatch):
    if request.param == "low rank":
        monkeypatch.setattr(timed_sets, "SEPARATE_FROM", 0)
        monkeypatch.setattr(timed_exposure, "_BlockExposure", None)
    elif request.param == "many blocks":
        monkeypatch.setattr(timed_sets, "_BLOCK", 256)
        monkeypatch.setattr(timed_sets, "_KEPT", 0)


@pytest.mark.parametrize("ties", [Efron, Breslow])
@pytest.mark.parametrize("kind", ["plain", "start-stop", "fine-gray"])
def test_every_derivative_is_that_of_the_split_data(sums, kind, ties):
    rng = np.random.default_rng(3)
    response = VaryingHazards(ties(follow_up(kind, rng)), covariates(rng))
    long, rows, M = split(response)
    eta, F = rng.normal(size=N + 5), rng.normal(size=(N + 5, 3))
    ours, theirs = response.derivatives([eta]), long.derivatives([M @ eta])
    by_row = csr_array((np.ones(len(rows)), (rows, np.arange(len(rows)))), (N, len(rows)))

    def agree(found, wanted):
        np.testing.assert_allclose(found, wanted, rtol=0, atol=1e-9 * np.abs(wanted).max())

    assert ours.loglike == pytest.approx(theirs.loglike, rel=1e-11)
    agree(ours.gradient, theirs.gradient @ M)
    agree(ours.weights[:N], by_row @ theirs.weights)
    agree(ours.curvature(F), M.T @ theirs.curvature(M @ F))
    agree(ours.information(F), theirs.information(M @ F))
    agree(ours.trace_gradient(F), theirs.trace_gradient(M @ F) @ M)
    agree(ours.score_residuals(F), by_row @ theirs.score_residuals(M @ F))
    events = np.flatnonzero(long.follow_up.event)
    agree(ours.schoenfeld_residuals(F, rows[events]), theirs.schoenfeld_residuals(M @ F, events))
    assert response.derivatives([eta + 7]).loglike == pytest.approx(ours.loglike, rel=1e-11)


def test_many_features_have_their_third_derivative_by_differences(monkeypatch):
    monkeypatch.setattr(timed_sets, "SEPARATE_FROM", 0)
    rng = np.random.default_rng(6)
    z = replace(covariates(rng), multipliers=rng.normal(size=(N, 4)))
    response = VaryingHazards(Efron(follow_up("plain", rng)), z)
    assert response.timed.separated.features.shape[1] > 4
    eta, move = (
        response.packing.design(np.zeros((N, 4)), np.arange(4)) @ rng.normal(size=(4, 2))
    ).T
    at = response.derivatives([eta / 9])
    assert at.third(move) == pytest.approx(move @ at.trace_gradient(move[:, None]), rel=1e-3)


def test_a_steep_effect_is_cut_into_panels_and_stays_exact(monkeypatch):
    rng = np.random.default_rng(4)
    x, one = rng.standard_t(4, size=1500), np.arange(1)
    function = TimeFunction(
        "tt(x)", lambda x, t: (x * np.log(t))[:, None], one, one, x, np.arange(1500)
    )
    data = FollowUp(rng.exponential(size=1500), rng.random(1500) < 0.5)
    z, found = TimeCovariates(np.ones((1500, 1)), (function,), one + 1), []
    for least in (0, np.inf):
        monkeypatch.setattr(timed_sets, "SEPARATE_FROM", least)
        response = VaryingHazards(Efron(data), z)
        X = response.packing.design(np.column_stack([x, x]), one + 1)
        at = response.derivatives([X @ [0.5, 1.2]])
        found.append([at.loglike, *at.gradient @ X, *at.information(X).ravel()])
        assert least or len(at.exposure._panels) > 4
    np.testing.assert_allclose(*found, rtol=1e-10)


def test_a_limit_keeps_only_the_highest_rows_of_each_risk_set():
    rng = np.random.default_rng(5)
    data, z = follow_up("plain", rng), covariates(rng)
    late = (data.stop > 10) & (z.multipliers[:, 2] == 1)
    response = VaryingHazards(Efron(replace(data, event=data.event & ~late)), z)
    X = response.packing.design(np.zeros((N, 4)), np.arange(4))
    assert not response.violated_constraints(-X[:, 2], 5).shape[0]
    wrong = response.violated_constraints(X[:, 2], 5)
    assert (wrong @ X[:, 2] < 0).all() and wrong.shape[0] == 5
    eta = X @ [0.1, -0.1, 0, 0.3]
    far = response.derivatives([eta - 40 * X[:, 2]]).loglike
    assert response.limit(-X[:, 2]).derivatives([eta]).loglike == pytest.approx(far, rel=1e-12)


@pytest.mark.parametrize("hidden", [(777, slice(None)), (slice(None), 333), (slice(700, 740),) * 2])
def test_the_checks_find_what_the_sample_misses(hidden):
    matrix = np.outer(np.arange(1000.0), np.linspace(1, 2, 900))
    matrix[hidden] += 1e-4
    sample = np.arange(0, 700, 50), np.arange(0, 700, 50)
    left, right = cross_factors(lambda i, j: matrix[np.ix_(i, j)], matrix.shape, sample, 5, 32)
    np.testing.assert_allclose(left @ right, matrix, rtol=0, atol=1e-9)
