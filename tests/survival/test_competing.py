"""CompetingRisks against cmprsk and survival (tests/reference/competing.R), and definitions."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import hlikmodels as hm
from hlikmodels.engine.solvers import choice
from hlikmodels.engine.solvers.dense import DenseSolver

R = json.loads((Path(__file__).parents[1] / "reference/competing.json").read_text())
FORMULA = "Surv(time, cause) ~ age + sex + mspike"
PLAIN = "Surv(time, cause) ~ trt + age"
CENTRES = PLAIN + " + (1|centre)"
NEW = pd.DataFrame({"age": [60, 80], "sex": ["F", "M"], "mspike": [0.5, 2]})
FINE_GRAY = {"hazard": "subdistribution", "cause": 1}


@pytest.fixture(scope="module")
def mgus():
    data = hm.datasets.load("mgus2").dropna()
    return data.assign(years=np.ceil(data["time"] / 12), id=data.index)


@pytest.fixture(scope="module")
def trial():
    return hm.datasets.load("multicentre")


@pytest.mark.parametrize("case", R["crr"].values(), ids=R["crr"])
def test_fine_gray_is_crr(mgus, case):
    formula = FORMULA.replace("time", case["clock"])
    fit = hm.CompetingRisks(formula, mgus, hazard="subdistribution", cause=case["cause"]).fit()
    assert fit.params.to_numpy() == approx(case["params"], rel=1e-7)
    assert fit.cov_params().to_numpy() == approx(np.array(case["cov"]), rel=1e-6)
    assert fit.llf == approx(case["llf"])
    curves = fit.cumulative_incidence(NEW, case["times"])
    assert curves["incidence"].to_numpy() == approx(case["incidence"])


@pytest.mark.parametrize("ties", R["coxph"])
def test_cause_specific_hazards_are_cox_models(mgus, ties):
    case, fit = R["coxph"][ties], hm.CompetingRisks(FORMULA, mgus, ties=ties).fit()
    assert fit.params.index[1] == (1, "sex[T.M]")
    assert [*fit.params, *fit.bse, fit.llf] == approx([*case["params"], *case["bse"], case["llf"]])
    assert fit.concordance()["estimate"].tolist() == approx(case["concordance"])
    assert fit.residuals()[:5].unstack().tolist() == approx(case["martingale"])
    assert fit.predict(NEW).unstack().tolist() == approx(case["linear"])
    errors = fit.predict(NEW, se=True).xs("se", axis=1, level=1)
    assert errors.unstack().tolist() == approx(case["linear_se"])
    assert fit.test_ph("identity")["statistic"][:6].tolist() == approx(case["zph"], rel=1e-5)


def test_joint_sandwich_and_incidence_are_survivals(mgus):
    case = R["joint"]
    fit = hm.CompetingRisks(FORMULA + " + cluster(id)", mgus, ties="breslow").fit()
    assert fit.cov_params().to_numpy() == approx(np.array(case["cov"]), rel=1e-5)
    influence = fit.residuals("dfbeta").to_numpy()
    assert influence.T @ influence == approx(np.array(case["cov"]), rel=1e-5)
    assert fit.cumulative_incidence(NEW, case["times"])["incidence"].tolist() == approx(
        case["incidence"]
    )
    assert fit.survival_function(NEW, case["times"])["survival"].tolist() == approx(
        case["survival"]
    )


def test_model_free_curves_are_cuminc(mgus):
    fit = hm.CompetingRisks(FORMULA, mgus, **FINE_GRAY).fit()
    assert fit.gray_test("sex")["statistic"].tolist() == approx(R["cuminc"]["gray"])
    curves = fit.aalen_johansen("sex").cumulative_incidence(R["joint"]["times"])
    assert curves["incidence"].tolist() == approx(R["cuminc"]["incidence"])


def dense_fine_gray(data, beta, weights, sas):
    """Breslow's score, with the weight of every row in every risk set written out."""
    time, cause, X = (
        data["time"].to_numpy(),
        data["cause"].to_numpy(),
        data[["trt", "age"]].to_numpy(),
    )
    grid = np.unique(time)[:, None]
    steps = 1 - ((time == grid) & (cause == 0)) @ weights / ((time >= grid) @ weights)
    G = np.where(grid <= time if sas else grid < time, steps[:, None], 1).prod(axis=0)
    events = cause == 1
    late = np.divide(G[events, None], G, where=cause == 2, out=np.zeros((events.sum(), len(G))))
    risk = np.where(time >= time[events, None], 1, late) * weights * np.exp(X @ beta)
    return weights[events] @ (X[events] - risk @ X / risk.sum(axis=1, keepdims=True))


@pytest.mark.parametrize("convention", ["r", "sas"])
def test_fine_gray_solves_the_dense_score(trial, convention):
    data = trial.assign(time=np.ceil(trial["time"] * 5), w=0.5 + trial.index % 3)
    fit = hm.CompetingRisks(PLAIN, data, weights="w", convention=convention, **FINE_GRAY).fit()
    sas = convention == "sas"
    own, other = (
        dense_fine_gray(data, fit.params, data["w"].to_numpy(), s) for s in (sas, not sas)
    )
    assert np.abs(own).max() < (2e-2 if sas else 1e-7)  # SAS stops early
    assert np.abs(other).max() > 0.1


@pytest.mark.parametrize("ties", ["efron", "breslow"])
@pytest.mark.parametrize("random", ["", " + (1|centre)"])
def test_fine_gray_is_a_weighted_cox_model_of_expanded_data(trial, ties, random, monkeypatch):
    data = trial.assign(time=np.ceil(trial["time"] * 10), half=trial.index % 2, start=0, w=1.0)
    pieces = [data]
    for _, rows in data.groupby("half"):
        grid = np.arange(rows["time"].max() + 1)[:, None]
        time, censored = rows["time"].to_numpy(), rows["cause"].to_numpy() == 0
        G = np.cumprod(1 - ((time == grid) & censored).sum(axis=1) / (time >= grid).sum(axis=1))
        for t in range(2, len(G)):
            late = rows[(rows["cause"] == 2) & (time < t)]
            weights = G[t - 1] / G[late["time"].astype(int) - 1]
            pieces.append(late.assign(start=t - 1, time=t, w=weights))
    terms = " ~ trt + age + strata(half)" + random
    monkeypatch.setattr(choice, "_dense_for_risk_sets", lambda *model: DenseSolver())
    expanded = hm.CoxPH(
        "Surv(start, time, cause == 1)" + terms,
        pd.concat(pieces),
        weights="w",
        ties=ties,
        robust=False,
    ).fit()
    monkeypatch.setattr(choice, "_dense_for_risk_sets", lambda *model: None)
    fit = hm.CompetingRisks(
        "Surv(time, cause)" + terms, data, ties=ties, robust=False, **FINE_GRAY
    ).fit()
    assert [*fit.params, *fit.bse, fit.llf] == approx(
        [*expanded.params, *expanded.bse, expanded.llf], rel=1e-3 if random else 1e-7
    )


def test_fine_gray_sandwich_is_close_to_the_jackknife_of_the_score(trial):
    fit = hm.CompetingRisks(PLAIN, trial, **FINE_GRAY).fit()
    ones, fixed = np.ones(len(trial)), fit._labelled.fit.fixed
    scores = fixed.influence(fixed.point, np.eye(len(fixed.x)))
    rows = np.flatnonzero(trial["cause"] == 0)[:20]
    exact = [
        dense_fine_gray(trial, fit.params, ones + 1e-6 * (trial.index == i), False) for i in rows
    ]
    exact = (exact - dense_fine_gray(trial, fit.params, ones, False)) / 1e-6
    naive = fixed.point.score_residuals(np.eye(len(fixed.x)))[rows]
    assert np.abs(scores[rows] - exact).sum() < 0.1 * np.abs(naive - exact).sum()


@pytest.mark.parametrize("options", [{}, FINE_GRAY])
def test_whole_weights_repeat_rows_in_any_order(trial, options):
    data = trial.assign(w=trial.index % 3, time=trial["time"].round(1) + 1)
    formula, options = PLAIN + " + strata(centre %% 2)", {"ties": "breslow", **options}
    weighted = hm.CompetingRisks(formula, data, weights="w", **options).fit()
    copies = data.loc[data.index.repeat(data["w"])].sample(frac=1, random_state=0)
    repeated = hm.CompetingRisks(formula, copies, **options).fit()
    assert weighted.tests().to_numpy() == approx(repeated.tests().to_numpy(), rel=1e-5)
    a, b = (fit.cumulative_incidence(data[:1], 1.5) for fit in (weighted, repeated))
    assert a[["incidence", "se"]].to_numpy() == approx(b[["incidence", "se"]].to_numpy())


@pytest.mark.parametrize(
    ("options", "params", "variances"),
    [  # the definition of HL(0,1), evaluated with dense matrices
        ({"frailty_cov": "shared"}, [-0.49789, 0.30728, 0.03753, -0.29778], [0.12161]),
        ({}, [-0.65947, 0.33379, 0.14337, -0.37612], [0.63728, 0.41216, -0.30532]),
        (FINE_GRAY, [-0.68841, 0.43723], [0.65478]),
    ],
)
def test_frailties_match_the_definition(trial, options, params, variances):
    fit = hm.CompetingRisks(CENTRES, trial, ties="breslow", **options).fit("HL(0,1)")
    assert fit.params.tolist() == approx(params, abs=2e-5)
    assert fit.variance_components["estimate"].tolist() == approx(variances, abs=5e-5)


def test_independent_frailties_are_separate_fits_and_the_null_of_the_correlation(trial):
    apart = hm.CompetingRisks(CENTRES, trial, frailty_cov="independent").fit()
    alone = [hm.CoxPH(CENTRES.replace("cause", f"cause == {k}"), trial).fit() for k in (1, 2)]
    assert apart.params.tolist() == approx([x for fit in alone for x in fit.params], rel=1e-4)
    joint = hm.CompetingRisks(CENTRES, trial).fit()
    [(estimate, lower, upper, lr, _)] = joint.frailty_correlation().to_numpy()
    a, b, ab = joint.variance_components["estimate"]
    assert -1 <= lower < estimate < upper and estimate == approx(ab / np.sqrt(a * b))
    assert (upper > 0) == (lr < 3.84)
    assert lr == approx(2 * (joint.likelihoods - apart.likelihoods)["restricted"], abs=1e-3)
    assert hm.anova(apart, joint)["df"].iloc[1] == 1


@pytest.mark.parametrize("formula", [PLAIN, CENTRES])
def test_incidence_errors_are_the_dense_delta_method(trial, formula):
    """Treat each jump of each baseline as a parameter of the Poisson form of the likelihood."""
    data = trial.assign(time=np.ceil(trial["time"].clip(upper=2) * 3))[trial.index % 5 > 0]
    fit = hm.CompetingRisks(formula, data, ties="breslow").fit()
    grid, centres = np.unique(data["time"]), np.unique(data["centre"])
    beta, effects, precision = fit.params.to_numpy().reshape(2, -1), np.zeros((2, 0)), 0
    X = data[["trt", "age"]].to_numpy()
    if formula == CENTRES:
        X = np.hstack([X, data[["centre"]].to_numpy() == centres])
        effects = fit.random_effects()["estimate"].to_numpy().reshape(2, -1)
        a, b, ab = fit.variance_components["estimate"]
        random = np.diag(np.arange(X.shape[1] + len(grid)) >= 2) * 1.0
        random[-len(grid) :] = 0
        precision = np.kron(np.linalg.inv([[a, ab], [ab, b]]), random)
    rows, steps = np.nonzero(data[["time"]].to_numpy() >= grid)
    D, slopes = np.hstack([X[rows], np.eye(len(grid))[steps]]), np.hstack([beta, effects])
    at_risk = np.exp(slopes @ X.T) @ (data[["time"]].to_numpy() >= grid)
    jumps = pd.crosstab(data["cause"], data["time"]).to_numpy()[1:] / at_risk
    theta = np.hstack([slopes, np.log(jumps + 1e-12)])
    information = precision + sum(
        np.kron(np.diag(np.eye(2)[k]), D.T * np.exp(D @ theta[k]) @ D) for k in (0, 1)
    )

    def incidence(theta):
        hazards = np.exp(
            theta.reshape(2, -1) @ np.hstack([np.tile(X[0], (4, 1)), np.eye(4, len(grid))]).T
        )
        total = hazards.sum(axis=0)
        return hazards / total @ -np.diff(np.exp(-np.cumsum([0, *total])))

    shifts = 1e-6 * np.eye(theta.size)
    J = (
        np.array([incidence(theta.ravel() + h) - incidence(theta.ravel() - h) for h in shifts])
        / 2e-6
    )
    found = fit.cumulative_incidence(data[:1], grid[3])
    assert found["incidence"].to_numpy() == approx(incidence(theta), rel=1e-5)
    assert found["se"].to_numpy() ** 2 == approx(
        np.diag(J.T @ np.linalg.solve(information, J)), rel=1e-4
    )


def test_equal_effects_is_the_test_against_a_common_coefficient(trial):
    fit = hm.CompetingRisks(PLAIN, trial).fit()
    stacked = pd.concat([trial.assign(k=k, event=trial["cause"] == k) for k in (1, 2)])
    formula = "Surv(time, event) ~ trt + age + I(trt * (k == 2)) + I(age * (k == 2)) + strata(k)"
    expected, found = hm.CoxPH(formula, stacked).fit().tests()[2:], fit.test_equal_effects()
    assert found[:2].to_numpy() == approx(expected.to_numpy(), rel=1e-5)
    assert found.loc["GLOBAL"].tolist() == approx(fit.tests("trt@1 = trt@2, age@1 = age@2").iloc[0])


@pytest.mark.parametrize("extra", ["", " + cluster(centre)"])
@pytest.mark.parametrize("firth", [False, True])
def test_fitting_causes_apart_is_fitting_them_jointly(trial, extra, firth):
    model = hm.CompetingRisks("Surv(time, cause) ~ trt * age" + extra, trial)
    apart = model.fit(firth=firth)
    apart.tests(), apart.conf_int(method="profile")
    assert "X" not in vars(model.stacked)
    joint = model.label(apart._labelled.fit.joint)
    for call in (
        lambda fit: fit.cov_params(),
        lambda fit: fit.tests(),
        lambda fit: fit.tests(by="term"),
        lambda fit: fit.tests(by="model"),
        lambda fit: fit.conf_int(method="profile"),
    ):
        assert call(apart).to_numpy() == approx(call(joint).to_numpy(), rel=1e-4)


def test_labels_three_causes_and_gaps(trial):
    names = np.array(["none", "relapse", "death", "other"])
    data = trial.assign(cause=names[trial["cause"] + (trial["cause"] == 2) * (trial.index % 2)])
    fit = hm.CompetingRisks(CENTRES + " + strata(age > 0)", data, frailty_cov="shared").fit()
    fit = pickle.loads(pickle.dumps(fit))
    assert list(fit.params.index.unique("cause")) == ["death", "other", "relapse"]
    new = data[:3].assign(trt=[0, np.nan, 1], centre=[1, 1, 99])
    curves, free = fit.cumulative_incidence(new, 1), fit.survival_function(new, 1)["survival"]
    total = curves.groupby("row")["incidence"].sum(min_count=1) + free
    assert total.tolist() == approx([1, np.nan, 1], nan_ok=True)
    assert fit.predict(data).to_numpy() == approx(fit.fittedvalues.to_numpy())
    assert list(fit.baseline_hazard(1))[:2] == ["cause", "stratum"]
    assert "relapse" in fit.summary().as_text() and "relapse" in fit.report()


def test_splitting_follow_up_changes_nothing(trial):
    half = trial["time"] / 2
    pieces = pd.concat([trial.assign(start=0, time=half, cause=0), trial.assign(start=half)])
    split = hm.CompetingRisks("Surv(start, time, cause) ~ trt + age", pieces).fit()
    assert split.params.to_numpy() == approx(hm.CompetingRisks(PLAIN, trial).fit().params)


@pytest.mark.parametrize("options", [{}, FINE_GRAY])
def test_separation_in_one_cause(trial, options):
    data = trial.assign(spared=1 * ((trial["cause"] != 1) & (trial.index % 4 == 0)))
    with pytest.warns(hm.SeparationWarning, match="0 events among"):
        fit = hm.CompetingRisks(PLAIN + " + spared", data, **options).fit()
    assert fit.params.iloc[2] == -np.inf and np.isfinite(fit.bse).sum() == len(fit.bse) - 1
    assert fit.cumulative_incidence(data[data["spared"] == 1][:1], 1)["incidence"][0] == 0
    assert "Separation" in fit.summary().as_text()


def test_imputation_removes_the_bias_of_dropping_unknown_causes():
    rng = np.random.default_rng(4)
    x = rng.normal(size=4000)
    times = rng.exponential(size=(3, 4000)) * np.exp(np.outer([0, -0.5, 0.5], x))
    full = pd.DataFrame({"x": x, "time": times.min(axis=0), "cause": times.argmin(axis=0)})
    hidden = (full["cause"] > 0) & (rng.random(4000) < np.where(x > 0, 0.7, 0.1))
    formula, data = "Surv(time, cause) ~ x", full.assign(cause=full["cause"].mask(hidden, 9))
    truth, dropped = (hm.CompetingRisks(formula, d).fit() for d in (full, full[~hidden]))
    fit = hm.CompetingRisks(formula, data, unknown=9).fit(imputations=10)
    assert (abs(fit.params - truth.params) < 1.5 * fit.bse).all() and (fit.bse > truth.bse).all()
    assert (abs(dropped.params - truth.params) > 3 * fit.bse).any()
    pooled, known = (each.cumulative_incidence(times=0.5) for each in (fit, truth))
    assert pooled["incidence"].to_numpy() == approx(known["incidence"], abs=0.015)
    blank = hm.CompetingRisks(
        formula, full.assign(cause=full["cause"].mask(hidden)), unknown=np.nan
    )
    assert blank.fit(imputations=10).params.equals(fit.params)


@pytest.mark.parametrize("options", [{}, FINE_GRAY, {"auxiliary": "~ I(age^2)"}])
def test_imputation_beside_frailties(trial, options):
    data = trial.assign(cause=trial["cause"].mask((trial["cause"] > 0) & (trial.index % 6 == 0), 9))
    fit = hm.CompetingRisks(CENTRES, data, unknown=9, **options).fit(imputations=5)
    whole = hm.CompetingRisks(
        CENTRES, trial, **{k: options[k] for k in FINE_GRAY if k in options}
    ).fit()
    assert (abs(fit.params - whole.params) < fit.bse).all() and fit.nobs == len(trial)
    assert "Unknown cause" in fit.summary().as_text()


@pytest.mark.parametrize("options", [{}, FINE_GRAY])
def test_variable_selection_labels_its_coefficients(trial, options):
    model = hm.CompetingRisks(PLAIN, trial, **options)
    assert model.fit_regularized(alpha=0).params.to_dict() == approx(model.fit().params.to_dict())


def test_plots(mgus):
    import matplotlib

    matplotlib.use("Agg")
    fit = hm.CompetingRisks(FORMULA, mgus).fit()
    legend = fit.plot_incidence(NEW, labels=["young", "old"]).get_legend()
    assert [text.get_text() for text in legend.get_texts()][1] == "young, cause 2"
    assert len(fit.plot_survival(NEW).lines) == 2
    assert len(hm.CompetingRisks(FORMULA, mgus, **FINE_GRAY).fit().plot_incidence().lines) == 1


@pytest.mark.parametrize(
    ("change", "options", "words"),
    [
        ({}, {"hazard": "subdistribution", "cause": 3}, "cause 3 has no events"),
        ({"cause": lambda d: pd.Categorical(d["cause"], range(4))}, {}, "cause 3 has no events"),
        ({"age": lambda d: d["age"].mask(d["cause"] == 2)}, {}, "cause 2 has no events"),
        ({"w": lambda d: 1.0 * (d["cause"] != 2)}, {"weights": "w"}, "cause 2 has no events"),
        ({"cause": lambda d: d["cause"].mask(d.index == 7)}, {}, "missing in 1 row.*unknown="),
        ({"cause": lambda d: d["cause"].clip(upper=1)}, {}, "two or more causes"),
        ({}, {"unknown": 0}, "means censored"),
        ({}, {"unknown": 9}, "not among"),
        ({}, {"frailty_cov": "shared"}, "random term"),
        ({}, {"ties": "exact", **FINE_GRAY}, "no meaning"),
    ],
)
def test_bad_input_is_named(trial, change, options, words):
    with pytest.raises(ValueError, match=words):
        hm.CompetingRisks(PLAIN, trial.assign(**change), **options)


def test_the_event_free_plot_counts_those_at_risk_once():
    data = hm.datasets.load("mgus2")
    fit = hm.CompetingRisks("Surv(time, cause) ~ age + strata(sex)", data).fit()
    ax = fit.plot_survival(data[:1], times=[0, 100])
    same = data[data["sex"] == data["sex"][0]]
    texts = [text.get_text() for each in (ax, *ax.child_axes) for text in each.texts]
    assert {str(len(same)), str((same["time"] >= 100).sum())} <= set(texts)


def test_a_regression_passes_rho_to_grays_test():
    # cmprsk's cuminc(time, cause, sex, rho = 1)$Tests.
    fit = hm.CompetingRisks("Surv(time, cause) ~ sex", hm.datasets.load("mgus2")).fit()
    assert fit.gray_test("sex", 1)["statistic"].tolist() == approx([1.229358834, 13.930509715])


def test_rows_that_all_lack_a_covariate_have_curves_of_nan():
    fit = hm.CompetingRisks("Surv(time, cause) ~ age", hm.datasets.load("mgus2")).fit()
    found = fit.cumulative_incidence(pd.DataFrame({"age": [np.nan] * 3}), [12, 60])
    assert len(found) == 3 * 2 * 2 and found["incidence"].isna().all()


def test_the_limit_on_a_frame_of_curves_counts_every_cause(monkeypatch):
    fit = hm.CompetingRisks("Surv(time, cause) ~ age", hm.datasets.load("mgus2")).fit()
    monkeypatch.setattr("hlikmodels.results.curve_frames.MOST_ROWS", 10)
    asked = pd.DataFrame({"age": [50, 60, 70]}), [12, 60]
    assert len(fit.cumulative_incidence(*asked, cause=1)) == 6
    with pytest.raises(ValueError, match="12 rows"):
        fit.cumulative_incidence(*asked)
