import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
from joblib import wrap_non_picklable_objects
from pytest import approx
from scipy import stats

import hlikmodels as hm
from hlikmodels._parallel import try_tasks
from hlikmodels.results.simulation import resampling

pytestmark = pytest.mark.filterwarnings("ignore::hlikmodels.HlikWarning")
load = cache(hm.datasets.load)
FRAILTY = "Surv(time, status) ~ sex + (1|id)"
COMPETING = "Surv(time, cause) ~ age"


def draws(size, count):
    """The units that a bootstrap with rng=1 draws."""
    return try_tasks(lambda _, rng: rng.integers(size, size=size), range(count), rng=1).all()


def estimates(fit):
    components = getattr(fit, "variance_components", {"estimate": []})["estimate"]
    return np.concatenate([fit.params, components])


def assert_agree(boot, refits):
    expected = np.array([estimates(fit) for fit in refits])
    assert boot.replicates.iloc[:, : expected.shape[1]].to_numpy() == approx(
        expected, rel=1e-3, abs=1e-5
    )


@pytest.mark.parametrize(
    ("name", "fit"),
    [
        ("veteran", lambda d: hm.CoxPH("Surv(time, status) ~ I(age + 1e6) + strata(trt)", d).fit()),
        ("veteran", lambda d: hm.CoxPH("Surv(time, status) ~ age", d).fit(firth=True)),
        ("heart", lambda d: hm.CoxPH("Surv(start, stop, event) ~ age + offset(year)", d).fit()),
        ("veteran", lambda d: hm.SurvReg("Surv(time, status) ~ age + strata(trt)", d).fit()),
        ("birthwt", lambda d: hm.GLM("low ~ age + smoke", d, family="binomial").fit()),
        ("epil", lambda d: hm.GLM("y ~ lbase", d, family="quasipoisson", weights="age").fit()),
        ("epil", lambda d: hm.GLM("y ~ lbase", d, family="negativebinomial").fit()),
        ("mgus2", lambda d: hm.CompetingRisks(COMPETING, d).fit()),
        ("mgus2", lambda d: hm.CompetingRisks(COMPETING, d, hazard="subdistribution").fit()),
        ("airquality", lambda d: hm.MultivariateNormal("~ Ozone + Wind", d).fit()),
        (
            "epil",
            lambda d: hm.Likelihood(lambda a: d["y"].to_numpy() * a - np.exp(a), {"a": 0}).fit(),
        ),
    ],
)
def test_a_replicate_of_cases_is_the_fit_of_those_rows(name, fit):
    data = load(name)
    refits = [fit(data.iloc[rows]) for rows in draws(len(data), 3)]
    assert_agree(fit(data).bootstrap("cases", 3, rng=1), refits)


@pytest.mark.parametrize(
    ("name", "group", "fit"),
    [
        ("kidney", "id", lambda d: hm.CoxPH(FRAILTY, d).fit()),
        ("kidney", "id", lambda d: hm.CoxPH(FRAILTY, d, frailty="gamma").fit()),
        ("diabetic", "id", lambda d: hm.CoxPH("Surv(time, status) ~ trt + strata(id)", d).fit()),
        (
            "cgd",
            "id",
            lambda d: hm.CoxPH("Surv(tstart, tstop, status) ~ age + cluster(id)", d).fit(),
        ),
        ("kidney", "id", lambda d: hm.SurvReg(FRAILTY, d).fit()),
        ("sleepstudy", "Subject", lambda d: hm.HGLM("Reaction ~ Days + (Days|Subject)", d).fit()),
        ("sleepstudy", "Subject", lambda d: hm.HGLM("Reaction ~ 1 + ar1(Days|Subject)", d).fit()),
        ("diabetic", "id", lambda d: hm.CoxPH("Surv(time, status) ~ age + ar1(trt|id)", d).fit()),
        ("pastes", "batch", lambda d: hm.HGLM("strength ~ 1 + (1|batch/cask)", d).fit()),
        ("kidney", "id", lambda d: hm.HGLM("status ~ age + (1|id)", d, family="binomial").fit()),
    ],
)
def test_a_cluster_drawn_twice_is_two_clusters(name, group, fit):
    data = load(name)
    clusters = [rows for _, rows in data.groupby(group, sort=False)]
    refits = [
        fit(pd.concat(clusters[c].assign(**{group: k}) for k, c in enumerate(drawn)))
        for drawn in draws(len(clusters), 2)
    ]
    assert_agree(fit(data).bootstrap("cluster", 2, rng=1), refits)


def test_only_a_stratum_within_a_cluster_is_copied_with_it():
    data = load("lung").dropna(subset="inst")
    data = data.assign(s=np.where(data["inst"] < 6, data["inst"], 0))
    clusters = [rows for _, rows in data.groupby("inst", sort=False)]

    def fit(rows):
        return hm.CoxPH("Surv(time, status) ~ age + strata(s)", rows).fit()

    refits = [
        fit(
            pd.concat(
                clusters[c].assign(s=(k + 1) * (clusters[c]["s"] > 0)) for k, c in enumerate(drawn)
            )
        )
        for drawn in draws(len(clusters), 4)
    ]
    assert_agree(fit(data).bootstrap("cluster", 4, cluster=data["inst"], rng=1), refits)


@pytest.mark.parametrize("frailty_cov", ["shared", "unstructured"])
def test_clusters_of_competing_risks_bring_the_frailties_of_every_cause(frailty_cov):
    data = load("mgus2")[:300].assign(g=lambda d: d["age"] // 5)
    clusters = [rows for _, rows in data.groupby("g", sort=False)]

    def fit(rows):
        return hm.CompetingRisks(
            "Surv(time, cause) ~ sex + (1|g)", rows, frailty_cov=frailty_cov
        ).fit()

    refits = [
        fit(pd.concat(clusters[c].assign(g=k) for k, c in enumerate(drawn)))
        for drawn in draws(len(clusters), 2)
    ]
    assert_agree(fit(data).bootstrap("cluster", 2, rng=1), refits)


@pytest.mark.parametrize(
    "options",
    [{}, {"hazard": "subdistribution"}, {"hazard": "subdistribution", "convention": "sas"}],
)
def test_a_replicate_of_counted_subjects_is_the_fit_with_their_counts(options):
    data = load("mgus2")[:300].assign(n=lambda d: 1 + d.index % 3)
    total, shares = data["n"].sum(), data["n"] / data["n"].sum()
    counts = try_tasks(lambda _, rng: rng.multinomial(total, shares), range(3), rng=1).all()

    def fit(rows):
        return hm.CompetingRisks(COMPETING, rows, weights="n", **options).fit()

    refits = [fit(data.assign(n=n)[n > 0]) for n in counts]
    assert_agree(fit(data).bootstrap("cases", 3, rng=1), refits)


@pytest.mark.parametrize(
    ("fit", "names", "values"),
    [
        (
            lambda d: hm.GLM("y ~ lbase", d, family="negativebinomial").fit(),
            ["dispersion"],
            lambda fit: [1 / fit.theta],
        ),
        (
            lambda d: hm.GLM(
                "I(y + 1) ~ lbase", d, family="gamma", link="log", convention="sas"
            ).fit(),
            ["dispersion"],
            lambda fit: [fit.scale],
        ),
        (
            lambda d: hm.SurvReg("Surv(y + 1, y > 1) ~ lbase + strata(V4)", d).fit(),
            ["scale, V4=0", "scale, V4=1"],
            lambda fit: fit.scale,
        ),
        (
            lambda d: hm.HGLM("log(y + 1) ~ lbase + (1|subject)", d, dispersion="~ age").fit(),
            ["log dispersion: Intercept", "log dispersion: age"],
            lambda fit: fit.dispersion_params["estimate"],
        ),
        (
            lambda d: hm.GLM("log(y + 1) ~ lbase", d, dispersion="~ age").fit(),
            ["log dispersion: Intercept", "log dispersion: age"],
            lambda fit: fit.dispersion_params["estimate"],
        ),
    ],
)
def test_scales_and_dispersions_are_replicated_as_the_fit_reports_them(fit, names, values):
    data = load("epil")
    clusters = [rows for _, rows in data.groupby("subject", sort=False)]
    boot = fit(data).bootstrap("cluster", 2, cluster=data["subject"], rng=1)
    for k, drawn in enumerate(draws(len(clusters), 2)):
        refit = fit(pd.concat(clusters[c].assign(subject=j) for j, c in enumerate(drawn)))
        assert boot.replicates.loc[k, names].tolist() == approx(
            list(values(refit)), rel=1e-3, abs=1e-5
        )


def test_random_effects_in_the_dispersion_alone_link_the_rows():
    fit = hm.HGLM("Reaction ~ Days", load("sleepstudy"), dispersion="~ (1|Subject)").fit()
    boot = fit.bootstrap(n_boot=2, rng=1)
    assert boot.kind == "parametric" and boot.params.index[-1] == "log dispersion: var(1|Subject)"
    ratio = fit.simulate(300, conditional=True, rng=1).var(axis=1) / fit.fitted_dispersion
    assert ratio.mean() == approx(1, abs=0.02) and ratio.std() < 0.1
    with pytest.raises(ValueError, match="Single rows"):
        fit.bootstrap("cases")


def test_a_hypothesis_about_a_scale_is_refused():
    with pytest.raises(ValueError, match="coefficients of the mean alone"):
        hm.SurvReg("Surv(time, status) ~ sex", load("lung")).fit().bootstrap_test("log(scale) = 0")


def test_a_parametric_replicate_is_the_fit_of_a_simulated_sample():
    data = load("kidney")
    for method in ("HL(1,1)", "PPL", "EQL"):
        fit = hm.CoxPH(FRAILTY, data).fit(method)
        drawn = fit.simulate(3, rng=1)
        refits = [hm.CoxPH(FRAILTY, data.assign(**drawn[k])).fit(method) for k in range(3)]
        assert_agree(fit.bootstrap(n_boot=3, rng=1), refits)


def test_errors_and_intervals_of_a_linear_model():
    fit = hm.GLM("bwt ~ age + smoke", load("birthwt")).fit()
    boot = fit.bootstrap("parametric", 999, rng=1)
    assert boot.bse[:3].to_numpy() == approx(fit.bse.to_numpy(), rel=0.08)
    assert boot.bse["dispersion"] == approx(fit.scale * np.sqrt(2 / fit.df_resid), rel=0.08)
    limits = np.sort(boot.replicates["smoke"])[[24, 974]]
    assert boot.conf_int().loc["smoke"].tolist() == limits.tolist()
    basic, normal = (boot.conf_int(method=m).loc["smoke"].to_numpy() for m in ("basic", "normal"))
    assert basic == approx(2 * fit.params["smoke"] - limits[::-1])
    assert normal == approx(fit.conf_int().loc["smoke"].to_numpy(), abs=25)
    assert "999 ok" in pickle.loads(pickle.dumps(boot)).summary().as_text()


def test_clusters_from_outside_the_formula_give_the_sandwich():
    data = load("epil")
    robust = hm.GLM("log(y + 1) ~ lbase + cluster(subject)", data).fit()
    boot = (
        hm.GLM("log(y + 1) ~ lbase", data)
        .fit()
        .bootstrap(None, 400, cluster=data["subject"], rng=1)
    )
    assert boot.kind == "cluster"
    assert boot.bse[:2].to_numpy() == approx(robust.bse.to_numpy(), rel=0.12)


def test_whole_weights_are_resampled_as_the_subjects_that_they_count():
    table = pd.DataFrame({"x": [0, 0, 1, 1], "y": [0, 1, 0, 1], "n": [300, 100, 150, 250]})
    woolf = np.sqrt((1 / table["n"]).sum())
    boot = hm.GLM("y ~ x", table, family="binomial", weights="n").fit().bootstrap(None, 400, rng=1)
    assert boot.bse["x"] == approx(woolf, rel=0.1) and "800 subjects" in repr(boot)
    for model in (hm.CoxPH, hm.SurvReg):
        data = load("veteran").assign(n=25)
        fit = model("Surv(time, status) ~ trt", data, weights="n").fit()
        assert fit.bootstrap(None, 60, rng=1).bse["trt"] == approx(fit.bse["trt"], rel=0.35)


def test_separated_and_failed_replicates_are_counted():
    x = np.repeat([0, 1], 8)
    data = pd.DataFrame({"x": x, "time": np.tile(np.arange(1, 9), 2), "status": [1, *[0] * 7] * 2})
    with pytest.warns(hm.HlikWarning) as raised:
        boot = hm.CoxPH("Surv(time, status) ~ x", data).fit().bootstrap(n_boot=60, rng=1)
    events = np.array([[0 in rows, 8 in rows] for rows in draws(16, 60)]).sum(axis=1)
    assert boot.status.tolist() == np.array(["failed", "separated", "ok"])[events].tolist()
    assert {hm.SeparationWarning, hm.ConvergenceWarning} <= {w.category for w in raised}
    assert boot.conf_int().loc["x"].tolist() == [-np.inf, np.inf]
    assert np.isfinite(boot.bse["x"]) and "no events" in boot.failures.iloc[0]
    assert f"{(events == 0).sum()} failed" in repr(boot)


def test_a_level_that_is_not_drawn():
    data = pd.DataFrame({"g": [*"abbbbbbbbc"], "y": np.arange(10.0) ** 2})
    boot = hm.GLM("y ~ g", data).fit().bootstrap(n_boot=30, rng=1)
    expected = [
        "failed" if 0 not in rows else "ok" if 9 in rows else "incomplete" for rows in draws(10, 30)
    ]
    assert boot.status.tolist() == expected


def test_unconverged_replicates_are_counted():
    # Only the first pair disagrees, and without it the variance has no finite estimate.
    g = np.arange(24) // 2
    data = pd.DataFrame({"g": g, "y": np.r_[0, 1, g[2:] % 2]})
    boot = hm.HGLM("y ~ 1 + (1|g)", data, family="binomial").fit().bootstrap("cluster", 12, rng=1)
    lost = boot.status == "unconverged"
    assert lost.any() and boot.replicates[lost].isna().all(axis=None)
    assert boot.counts.sum() == 12 and boot.failures.index.equals(boot.status.index[lost])


def test_the_bootstrap_test_of_a_small_linear_model_is_the_f_test():
    data = load("birthwt").iloc[::20]
    fit = hm.GLM("bwt ~ age + lwt", data).fit()
    for null in ("age = 0, lwt = 0", hm.GLM("bwt ~ 1", data).fit()):
        test = fit.bootstrap_test(null, 500, rng=1)
        assert test.df == 2 and test.pvalue == approx(test.asymptotic_pvalue, abs=3 * test.mcse)
        f = test.replicates / 2 if isinstance(null, str) else np.expm1(test.replicates / 10) * 3.5
        assert stats.kstest(f, stats.f(2, 7).cdf).pvalue > 0.001


@pytest.mark.parametrize(
    ("model", "null"),
    [
        (lambda: hm.CoxPH("Surv(time, status) ~ sex + age", load("lung")), "sex = 0.3"),
        (lambda: hm.SurvReg("Surv(time, status) ~ sex", load("lung")), "sex = 0"),
        (lambda: hm.CompetingRisks(COMPETING, load("mgus2")[:400]), "age@1 = age@2"),
        (lambda: hm.MultivariateNormal("~ Ozone + Wind", load("airquality")), "Ozone = 50"),
    ],
)
def test_in_large_samples_the_null_distribution_is_chi_squared(model, null):
    fit = model().fit()
    test = fit.bootstrap_test(null, 150, rng=1)
    assert test.statistic == approx(fit.tests(null)["lr"].iloc[0], rel=1e-5)
    assert stats.kstest(test.replicates, stats.chi2(1).cdf).pvalue > 0.001


def test_a_variance_of_zero_has_its_mass_at_zero():
    data = load("sleepstudy")
    small, large = hm.GLM("Reaction ~ Days", data), hm.HGLM("Reaction ~ Days + (1|Subject)", data)
    test = large.fit().bootstrap_test(small.fit(), 99, rng=1)
    assert test.statistic == approx(2 * (large.fit("ML").llf - small.fit().llf))
    assert test.pvalue == 0.01 and 0.45 < (test.replicates < 1e-5).mean() < 0.75
    assert "99 ok" in repr(test)
    with pytest.raises(ValueError, match="fewer parameters"):
        small.fit().bootstrap_test(large.fit())
    with pytest.raises(ValueError, match="or a smaller fit"):
        large.fit().bootstrap_test(small)


def test_an_infinite_estimate_can_be_tested():
    data = pd.DataFrame({"x": np.repeat([0, 1], 15), "y": [1] * 6 + [0] * 24})
    test = hm.GLM("y ~ x", data, family="binomial").fit().bootstrap_test("x = 0", 199, rng=1)
    assert test.pvalue < 0.04 and test.counts["separated"] > 0 and test.failures.empty


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": "wild"}, "unknown"),
        ({"n_boot": 1}, "n_boot"),
        ({"kind": "cases"}, "Single rows"),
        ({"kind": "parametric", "cluster": "id"}, "goes with"),
        ({"kind": "cluster", "conditional": True}, "goes with"),
        ({"cluster": "nurse"}, "a label for each"),
        ({"cluster": np.arange(76)}, "links rows"),
        ({"cluster": np.zeros(76)}, "only one level"),
        ({"cluster": np.full(76, np.nan)}, "missing"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        hm.CoxPH(FRAILTY, load("kidney")).fit().bootstrap(**options)


def test_what_travels_to_the_workers_holds_no_other_columns(monkeypatch):
    sizes = []

    def measured(task, *arguments, **options):
        sent = pickle.dumps(wrap_non_picklable_objects(task, keep_wrapper=False))
        sizes.append(len(sent))
        return try_tasks(pickle.loads(sent), *arguments, **options)

    monkeypatch.setattr(resampling, "try_tasks", measured)
    data = load("mgus2").assign(notes=[f"{k:01000}" for k in range(len(load("mgus2")))])
    for model, null in (
        (hm.CompetingRisks(COMPETING, data), "age@1 = 0"),
        (hm.MultivariateNormal("~ age + time", data), "age = 70"),
        (hm.HGLM("time ~ sex + (1|age)", data), "Intercept = 90"),
    ):
        fit = model.fit()
        assert fit.bootstrap("parametric", 2).counts["ok"] == 2
        assert fit.bootstrap_test(null, 2).counts["ok"] == 2
    assert max(sizes) < 600 * len(data)
