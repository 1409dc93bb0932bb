"""Fine and Gray's model with delayed entry, and with censoring weights by group."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pytest import approx

import hlikmodels as hm

pytestmark = pytest.mark.filterwarnings("ignore::hlikmodels.FewEventsWarning")
R = json.loads((Path(__file__).parents[1] / "reference" / "fine_gray.json").read_text())
MGUS = hm.datasets.load("mgus2").dropna().head(500).assign(id=range(1, 501))
MGUS = MGUS.assign(band=MGUS.id % 3, years=np.ceil(MGUS.time / 12))
LATE = MGUS.assign(entry=np.minimum(MGUS.id % 5, MGUS.years - 1))
CUT = MGUS.assign(
    cause=MGUS.cause * (MGUS.time <= 100 + 80 * MGUS.band),
    time=np.minimum(MGUS.time, 100 + 80 * MGUS.band + MGUS.id % 7),
).assign(years=lambda d: np.ceil(d.time / 12))
ENTERED = "Surv(entry, years, cause) ~ age + mspike"


def fine_gray(formula, data, **options):
    return hm.CompetingRisks(formula, data, hazard="subdistribution", **options).fit()


@pytest.mark.parametrize("case", R["entry"], ids=lambda x: x["ties"] + x["by"])
def test_delayed_entry_against_finegray(case):
    fit = fine_gray(ENTERED + case["by"], LATE, ties=case["ties"])
    assert_allclose([*fit.params, fit.llf], [*case["params"], case["llf"]], rtol=1e-8)
    assert_allclose(fit.cov_params(), case["cov"], rtol=1e-8)
    if not case["by"]:
        curve = fit.cumulative_incidence({"age": 70, "mspike": 1.5}, times=[3, 10, 20])
        assert_allclose(curve["incidence"], case["incidence"], rtol=1e-8)


def test_without_covariates_the_weights_give_the_hazard_of_aalen_and_johansen():
    times = np.arange(1, 25)
    curves = hm.SurvFit("Surv(entry, years, cause) ~ 1", LATE).fit()
    incidence = curves.cumulative_incidence(times, cause=1)["incidence"].to_numpy()
    steps = np.diff(incidence, prepend=0) / (1 - np.r_[0, incidence[:-1]])
    fit = fine_gray("Surv(entry, years, cause) ~ 1", LATE)
    found = fit.cumulative_incidence(LATE.head(1), times=times)["incidence"]
    assert_allclose(found, -np.expm1(-steps.cumsum()))


def test_split_rows_and_their_order_change_nothing():
    fit = fine_gray(ENTERED + " + cluster(id)", LATE, censoring_by="~ sex")
    cut = LATE[(LATE.entry < 6) & (LATE.years > 6)]
    pieces = [LATE.drop(cut.index), cut.assign(years=6, cause=0), cut.assign(entry=6)]
    split = pd.concat(pieces).sample(frac=1, random_state=0)
    other = fine_gray(ENTERED + " + cluster(id)", split, censoring_by="sex")
    assert_allclose([other.params, other.bse], [fit.params, fit.bse])


def sandwich(time, status, X, group, beta, own_events_only):
    """Fine and Gray's, with a row for each subject and a column for each event."""
    grid, at = np.unique(time), time[status == 1]
    psi, late, G = np.zeros(X.shape), time[:, None] < at, np.zeros((len(time), len(at)))
    parts = []
    for own in (group == g for g in np.unique(group)):
        risk = own[:, None] & (time[:, None] >= grid)
        lost = risk & (time[:, None] == grid) & (status == 0)[:, None]
        hazard = lost.sum(0) / np.maximum(risk.sum(0), 1)
        before = np.cumprod(np.r_[1, 1 - hazard[:-1]]) * risk.any(0)
        G[own] = before[grid.searchsorted(at)] / before[grid.searchsorted(time[own])][:, None]
        parts.append((own, (lost - risk * hazard) / np.maximum(risk.sum(0), 1)))
    shares = np.where(late, G * (status == 2)[:, None], 1) * np.exp(X @ beta)[:, None]
    shares /= shares.sum(0)
    centred = X[:, None] - shares.T @ X
    taken = shares[..., None] * centred
    for own, martingales in parts:
        events = own[status == 1] if own_events_only else True
        rows, columns = own[:, None] & (time[:, None] < grid), (at >= grid[:, None]) & events
        psi += martingales @ np.einsum("iu,ue,iea->ua", rows, columns, taken, optimize=True)
    scores = psi - taken.sum(1)
    scores[status == 1] += centred[status == 1, np.arange(len(at))]
    bread = np.linalg.inv(np.einsum("iea,ieb->ab", taken, centred))
    return bread @ scores.T @ scores @ bread


@pytest.mark.parametrize("case", R["groups"], ids=lambda x: f"{x['clock']}-{x['cause']}")
def test_groups_against_cmprsk_and_the_definition(case):
    formula, cause = f"Surv({case['clock']}, cause) ~ age + band", case["cause"]
    fit = fine_gray(formula, CUT, cause=cause, censoring_by="~ band")
    assert_allclose([*fit.params, fit.llf], [*case["params"], case["llf"]], rtol=1e-8)
    status = np.select([CUT.cause == cause, CUT.cause > 0], [1, 2])
    rows = (
        CUT[case["clock"]].to_numpy(),
        status,
        CUT[["age", "band"]].to_numpy(),
        CUT.band.to_numpy(),
    )
    assert_allclose(fit.cov_params(), sandwich(*rows, fit.params, False), rtol=1e-7)
    # A group's weights enter the risk sets of every event, but cmprsk counts only the group's own.
    assert_allclose(case["cov"], sandwich(*rows, fit.params, True), rtol=1e-7)
    assert_allclose(fit.bse, np.sqrt(np.diag(case["cov"])), rtol=5e-4)


def test_groups_that_are_strata_change_nothing():
    formula = "Surv(time, cause) ~ age + strata(band)"
    plain, grouped = (fine_gray(formula, CUT, censoring_by=by) for by in (None, "~ factor(band)"))
    assert_allclose([grouped.params, grouped.bse], [plain.params, plain.bse])


def test_a_resample_estimates_each_groups_weights_again():
    options = {"hazard": "subdistribution", "censoring_by": "~ sex"}
    rows, eta = np.random.default_rng(0).integers(0, 500, 500), LATE.age.to_numpy() / 50
    taken = hm.CompetingRisks(ENTERED, LATE, **options).response.take(rows)
    afresh = hm.CompetingRisks(ENTERED, LATE.iloc[rows], **options).response
    assert taken.derivatives([eta]).loglike == approx(afresh.derivatives([eta]).loglike)


@pytest.mark.parametrize("data", [True, False])
def test_saving_keeps_the_weights(data, tmp_path):
    fit = fine_gray(ENTERED, LATE, censoring_by="~ sex")
    fit.save(tmp_path / "fit.hlik", data)
    loaded = hm.load(tmp_path / "fit.hlik")
    assert str(loaded.summary()) == str(fit.summary())
    assert "for delayed entry" in fit.report() and "estimated by sex" in str(fit.summary())


def test_refusals():
    with pytest.raises(ValueError, match="makes 55 groups; the limit is 50"):
        fine_gray(ENTERED, LATE, censoring_by="~ age")
    with pytest.raises(ValueError, match="for the weights of hazard='subdistribution'"):
        hm.CompetingRisks(ENTERED, LATE, censoring_by="~ sex")
    with pytest.raises(ValueError, match="no delayed entry"):
        fine_gray(ENTERED, LATE, convention="sas")
    alone = LATE.assign(
        entry=LATE.entry + 40 * (LATE.id > 1), years=LATE.years + 40 * (LATE.id > 1)
    )
    with pytest.raises(ValueError, match="Everyone at risk failed at time 3, before others"):
        fine_gray(ENTERED, alone)
