"""Effects that change with time: against split data, their definitions, and bad input."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import hlikmodels as hm
from hlikmodels.inference.standardized import changing
from hlikmodels.responses import timed_sets

DATA = pd.read_csv(Path(__file__).parents[1] / "data/follow_up.csv")
DATA["time"] = DATA["stop"].clip(upper=20)
LONG = hm.split_follow_up(DATA.drop(columns="start"), np.arange(1, 20), status="cause")
LONG = LONG.assign(z=LONG["x"] * np.log(LONG["start"] + 1), status=1 * (LONG["cause"] > 0))
NEW = pd.DataFrame({"x": [0.7, -1], "arm": ["b", "a"], "site": 2, "family": [3, 999]})
VETERAN = hm.datasets.load("veteran")
S, C = "Surv(time, status) ~ ", "Surv(time, cause) ~ "


def log_time(x, t):
    return x * np.log(t)


def close(got, want, rtol=1e-6):
    assert_allclose(np.ravel(got), np.ravel(want), rtol=rtol, atol=1e-8)


def paths_of(new):
    rows = new.reset_index(names="who").merge(pd.DataFrame({"start": np.arange(20)}), "cross")
    return rows.assign(time=rows["start"] + 1, z=rows["x"] * np.log(rows["start"] + 1))


@pytest.fixture(scope="module")
def smooth():
    return hm.CoxPH(S + "trt + tv(karno) + tv(celltype, k=5)", VETERAN).fit()


def test_three_rows_by_hand():
    # z = x·t, so with r = exp(β) the likelihood is r/(2r + 1) × 1/(r² + 1). Its score is 0 where
    # 1/(2r + 1) = 2r²/(r² + 1), that is where 4r³ + r² = 1.
    data = pd.DataFrame({"t": [1, 2, 3], "d": [1, 1, 0], "x": [1, 0, 1]})
    with pytest.warns(hm.HlikWarning):
        fit = hm.CoxPH("Surv(t, d) ~ tt(x)", data, tt=np.multiply).fit()
    r = np.exp(fit.params["tt(x)"])
    assert 4 * r**3 + r**2 == pytest.approx(1)
    assert fit.llf == pytest.approx(np.log(r / (2 * r + 1) / (r**2 + 1)))


@pytest.mark.parametrize(
    ("random", "method"),
    [("(1|family)", None), ("frailty(family)", None), ("(1|site) + (1|family)", "ML")],
)
def test_frailties_are_those_of_the_split_data(random, method, monkeypatch):
    monkeypatch.setattr(timed_sets, "SEPARATE_FROM", 0 if method is None else np.inf)
    options = {"method": method, "inference": "wald"}
    ours = hm.CoxPH(f"{S} arm + x + tt(x) + {random}", DATA, tt=log_time).fit(**options)
    split = hm.CoxPH(f"Surv(start, time, status) ~ arm + x + z + {random}", LONG).fit(**options)
    for name in ("params", "bse", "llf", "variance_components"):
        close(getattr(ours, name), getattr(split, name), 2e-4)
    times, columns = [2, 9], ["survival", "se"]
    curves = split.survival_function(paths_of(NEW), times, id="who")
    close(ours.survival_function(NEW, times)[columns], curves[columns], 2e-4)


def test_causes_interactions_and_firth_are_those_of_the_split_data():
    ours = hm.CompetingRisks(C + "x + tt(x):arm", DATA, tt=log_time).fit(firth=True)
    split = hm.CompetingRisks("Surv(start, time, cause) ~ x + z:arm", LONG).fit(firth=True)
    close(ours.params, split.params)
    close(ours.profile("x@2").conf_int(), split.profile("x@2").conf_int(), 1e-4)
    close(ours.tests(by="term"), split.tests(by="term"), 1e-5)
    curves = split.survival_function(paths_of(NEW), [2, 9], id="who", start_time=2)
    close(ours.survival_function(NEW, [2, 9], start_time=2).iloc[:, 1:], curves.iloc[:, 1:])


@pytest.mark.parametrize(
    ("model", "left", "more", "options"),
    [
        (hm.CoxPH, S, "+ strata(site)", {"weights": "copies"}),
        (hm.CoxPH, S, "+ (1|family)", {}),
        (hm.CompetingRisks, C, "+ cluster(family)", {}),
        (hm.CompetingRisks, C, "", {"hazard": "subdistribution"}),
    ],
)
def test_a_function_of_x_alone_gives_the_plain_answers(model, left, more, options, monkeypatch):
    monkeypatch.setattr(timed_sets, "SEPARATE_FROM", 0)
    ours = model(f"{left} arm + tt(x) {more}", DATA, tt=lambda x, t: x, **options).fit()
    plain = model(f"{left} arm + x {more}", DATA, **options).fit()
    calls = [
        lambda r: r.baseline_hazard([3, 9]),
        lambda r: r.baseline_hazard([3, 9], centred=False),
        lambda r: r.standardize("arm", times=[0, 3, 9], kind="incidence").table,
        lambda r: r.test_ph(),
    ]
    if model is hm.CompetingRisks:
        calls.append(lambda r: r.cumulative_incidence(NEW, [3, 9]))
        calls.append(lambda r: r.validate(DATA, times=[5]))
    if "hazard" not in options:
        calls.append(lambda r: r.standardize("x", values=[0, 1], horizon=7.5).table)
        calls.append(lambda r: r.predict(DATA.head(9), "expected", se=True))
    for call in calls:
        close(*(call(r).select_dtypes("number") for r in (ours, plain)), 2e-4)


@pytest.mark.filterwarnings("ignore::hlikmodels.FewEventsWarning")
def test_standardised_curves_are_means_with_the_errors_of_the_jackknife():
    data = DATA.head(40).assign(w=1.0 + np.arange(40) % 2 / 2)

    def answers(weights, **options):
        model = hm.CompetingRisks(
            C + "tt(x) + site", data.assign(w=weights), weights="w", tt=log_time
        )
        fit = model.fit(inference="wald")
        curves = fit.cumulative_incidence(data.assign(site=3), [6], cause=1)["incidence"]
        return fit, np.average(curves, weights=weights)

    fit, mean = answers(data["w"])
    table = fit.standardize("site", values=[3], times=[6], kind="incidence", cause=1).table
    close(table["estimate"], mean)
    pulls = [answers(data["w"] * (1 + 1e-5 * (data.index == i)))[1] - mean for i in data.index]
    close(table["se"], np.linalg.norm(pulls) / 1e-5, 0.02)  # Efron's ties are not weighted exactly


def test_merged_event_times_hardly_move_a_standardised_curve(monkeypatch):
    rng = np.random.default_rng(0)
    x, times = rng.normal(size=1000), rng.exponential(size=1000)
    data = pd.DataFrame({"x": x, "arm": x > rng.normal(size=1000), "time": times, "status": 1})
    data["time"] *= np.exp(-x / 2 - data["arm"] * (times < 0.5))
    fit, found = hm.CoxPH(S + "x + tt(x) + tv(arm, at=0.3)", data, tt=log_time).fit(), []
    for budget in (1 << 30, 0):
        monkeypatch.setattr(changing, "_EXACT_UP_TO", budget)
        found.append(fit.standardize("arm", horizon=1.5).table[["estimate", "se"]])
    close(*found, 2e-4)


def test_a_smooth_maximises_the_restricted_likelihood_of_the_split_data():
    fit = hm.CoxPH(S + "tv(karno, k=5)", VETERAN, ties="breslow").fit()
    record, term = fit._labelled.fit, fit.model.design.right.coding.placed[1].parts[0].penalised
    time, failed = VETERAN["time"].to_numpy(float), VETERAN["status"].to_numpy() == 1
    x, at_risk = VETERAN["karno"].to_numpy(float), time >= time[failed, None]
    B = np.column_stack([np.ones(failed.sum()), term(time[failed]) * term.loadings])

    def restricted(variance):
        beta, penalty = np.zeros(5), np.diag([0, 0, 1, 1, 1]) / variance
        for _ in range(12):
            risks = at_risk * np.exp(np.outer(B @ beta, x))
            means, squares = (risks @ x**k / risks.sum(axis=1) for k in (1, 2))
            information = B.T * (squares - means**2) @ B + penalty
            beta += np.linalg.solve(information, (x[failed] - means) @ B - penalty @ beta)
        value = x[failed] @ B @ beta - np.log(risks.sum(axis=1)).sum() - beta @ penalty @ beta / 2
        edf = 5 - np.trace(np.linalg.solve(information, penalty))
        return value - (np.linalg.slogdet(information)[1] + 3 * np.log(variance)) / 2, beta, edf

    variance = record.smoothing.terms[0].variance
    (best, beta, edf), *others = (restricted(variance * k) for k in (1, 0.97, 1.03))
    assert all(best > other[0] for other in others)
    close(fit.smooths["edf"], edf, 1e-5)
    close(np.log(fit.hazard_ratios_over_time(times=time[failed])["HR"]), B @ beta, 1e-4)
    distinct = fit.hazard_ratios_over_time(times=np.unique(time[failed]))
    close(np.log(distinct["HR"]).mean(), fit.params["karno"])


def test_a_smooth_is_free_of_row_order_units_and_reference_level(smooth):
    data = VETERAN.sample(frac=1, random_state=0)
    data = data.assign(time=data["time"] / 365, karno=data["karno"] / 10 + 2000)
    other = hm.CoxPH(S + "trt + tv(karno) + tv(relevel(celltype, 'large'), k=5)", data).fit()
    close(other.smooths, smooth.smooths, 5e-3)
    new = VETERAN.head(2)
    theirs = other.survival_function(new.assign(karno=new["karno"] / 10 + 2000), [50.5 / 365])
    close(
        theirs[["survival", "se"]], smooth.survival_function(new, [50.5])[["survival", "se"]], 1e-3
    )


def test_a_smooth_is_one_row_and_its_ratio_is_that_of_the_curves(smooth):
    text = smooth.summary().as_text()
    assert text.count("\ntv(karno) ") == 1 and "tv(karno)[" not in text and "Changing" in text
    assert list(smooth.test_ph().index) == ["trt", "GLOBAL"]
    assert list(smooth.residuals("dfbeta").columns) == list(smooth.params.index)
    new = pd.DataFrame({"trt": 1, "karno": 60, "celltype": ["adeno", "large"]})
    jumps = smooth.survival_function(new, [51.5, 52])["cumulative_hazard"].diff()[[1, 3]]
    ratio = smooth.hazard_ratios_over_time("celltype[T.large]", [52])
    close(ratio["HR"], jumps[3] / jumps[1])
    plain = smooth.model.fit(inference="wald").hazard_ratios_over_time("karno")
    assert (smooth.hazard_ratios_over_time("karno")["se"] > plain["se"]).all()
    ax = smooth.plot_hazard_ratios("celltype")
    assert ax.get_yscale() == "log" and len(ax.collections) == 3


def test_the_ratio_of_a_transform_joins_the_main_effect():
    tt = {"x": log_time, "tt(arm)": lambda x, t: (x == "c") * t}
    fit = hm.CoxPH(S + "x + arm + tt(x) + tt(arm)", DATA, tt=tt).fit()
    table = fit.hazard_ratios_over_time(times=[5]).set_index("coefficient")
    wanted = fit.t_test([f"x + {np.log(5)} * tt(x)", "arm[T.b]", "arm[T.c] + 5 * tt(arm)"])
    close(np.log(table["HR"]), wanted.effect)
    close(table["se"], wanted.sd)
    other = hm.CoxPH(S + "I(x^2) + tt(x)", DATA, tt=log_time).fit()
    with pytest.raises(ValueError, match=r"also has I\(x\^2\)"):
        other.hazard_ratios_over_time()


def test_anova_knows_which_models_are_nested(smooth):
    plain = hm.CoxPH(S + "x + site", DATA).fit()
    one, two, other = (
        hm.CoxPH(S + "x + site + " + terms, DATA, tt=log_time).fit()
        for terms in ("tt(x)", "tt(site) + tt(x)", "tt(site) + arm")
    )
    close(hm.anova(plain, one, two)["lr"][1:], 2 * np.diff([plain.llf, one.llf, two.llf]))
    with pytest.raises(ValueError, match="not a special case"):
        hm.anova(one, other)
    constant = hm.CoxPH(S + "trt + karno + tv(celltype, k=5)", VETERAN).fit()
    change = smooth.smooths.loc["tv(karno)", "p_nonlinear"]
    close(hm.anova(constant, smooth)["lr_p"].iloc[-1], change, 0.2)  # by LR, and by Wald


def test_test_ph_points_to_the_remedies():
    table = hm.CoxPH(S + "trt + karno", VETERAN).fit().test_ph()
    advice = " ".join(repr(table).split())
    assert (
        "effect of karno seems" in advice and "tv(x)" in advice and "tt(x)" in table._repr_html_()
    )
    assert "tv(" not in repr(hm.CoxPH(S + "age", VETERAN).fit().test_ph())


def test_a_period_without_events_in_one_arm_is_infinite():
    data = DATA.assign(status=DATA["status"] * ~((DATA["arm"] == "b") & (DATA["time"] > 10)))
    with pytest.warns(hm.SeparationWarning):
        fit = hm.CoxPH(S + "x + tv(I(arm == 'b'), at=10)", data).fit()
    long = hm.split_follow_up(data.drop(columns="start"), 10)
    with pytest.warns(hm.SeparationWarning):
        split = hm.CoxPH(
            "Surv(start, time, status) ~ x + I(1 * (arm == 'b')):factor(period)", long
        ).fit()
    assert fit.converged and fit.params.iloc[-1] == -np.inf
    close(fit.hazard_ratios(), split.hazard_ratios(), 1e-4)
    with pytest.raises(ValueError, match="infinite estimate"):
        fit.survival_function(NEW)


def test_draws_and_resamples_follow_the_changing_effect():
    fit = hm.CoxPH(
        "Surv(start, stop, status) ~ x + tt(x) + strata(site)",
        DATA.assign(x=DATA["x"] + 1.0 * (DATA["stop"] < 4)),
        tt=log_time,
    ).fit()
    assert fit.tvalues["tt(x)"] < -3
    for kind in ("parametric", "cases"):
        draws = fit.bootstrap(kind, n_boot=40, rng=0).replicates[fit.params.index]
        assert (abs(draws.mean() - fit.params) < 0.6 * fit.bse).all()


@pytest.mark.parametrize("data", [True, False])
def test_a_saved_fit_needs_its_functions_again(tmp_path, data):
    tt = [log_time, lambda x, t: (x == "c") * t]
    fit = hm.CoxPH(S + "tt(x) + tt(arm) + tv(factor(site), at=5) + tv(id)", DATA, tt=tt).fit()
    fit.save(path := tmp_path / "fit.hlik", data=data)
    with pytest.raises(ValueError, match=r"'tt\(x\)': \.\.\."):
        hm.load(path)
    back = hm.load(path, context={"tt(x)": tt[0], "tt(arm)": tt[1]})
    close(
        back.survival_function(DATA.head(3), [4])["survival"],
        fit.survival_function(DATA.head(3), [4])["survival"],
    )
    close(
        back.hazard_ratios_over_time(times=[4, 8]).iloc[:, 1:],
        fit.hazard_ratios_over_time(times=[4, 8]).iloc[:, 1:],
    )


def test_a_fit_is_pickled(smooth):
    close(
        pickle.loads(pickle.dumps(smooth)).hazard_ratios_over_time()["se"],
        smooth.hazard_ratios_over_time()["se"],
    )


def test_a_function_need_be_finite_only_while_a_row_is_at_risk(monkeypatch):
    monkeypatch.setattr(timed_sets, "SEPARATE_FROM", 0)
    formula = "Surv(start, stop, status) ~ x + tt(start)"
    fit = hm.CoxPH(formula, DATA, tt=lambda x, t: np.log(t - x)).fit()
    safe = hm.CoxPH(formula, DATA, tt=lambda x, t: np.log(np.maximum(t - x, 0.1))).fit()
    close(fit.params, safe.params)
    close(fit.predict(DATA, "expected"), safe.predict(DATA, "expected"))


@pytest.mark.parametrize(
    ("terms", "options", "message"),
    [
        ("tt(x)", {}, r"tt\(x\) needs a function"),
        ("x", {"tt": log_time}, "needs a term such as"),
        ("tt(x)", {"tt": [log_time] * 2}, "has 2 functions"),
        ("tt(x)", {"tt": {"z": log_time}}, "names 'z'"),
        (
            "tt(x)",
            {"tt": lambda x, t: x * np.log(t - 1)},
            r"tt\(x\) is not finite at x = .* t = 1\.",
        ),
        ("tt(x)", {"tt": lambda x, t: x * (t - t.mean())}, "third argument"),
        ("tt(x)", {"tt": lambda x, t: pd.Series(x).groupby(t).rank()}, "third argument"),
        ("tt(x)", {"tt": lambda x, t: x if t > 3 else 0}, "given two arrays"),
        ("tt(x)", {"tt": lambda x, t: 1.0}, "for each pair"),
        ("tt(x)", {"tt": log_time, "ties": "exact"}, "need ties='efron'"),
        ("tv(x) + (1|family)", {"robust": True}, "both frailties and"),
        ("I(2 * tv(x))", {}, "part of an expression"),
        ("tv(x):arm", {}, "cannot be part of this interaction"),
        ("tv(x, at=5) + x:arm", {}, "cannot be in an interaction"),
        ("tv(x) + tv(x, k=4)", {}, "only one tv"),
        ("tv(x, 5)", {}, "need their names"),
        ("tv(x, k=30)", {}, r"tv\(x, k=30\): There are only 19 distinct"),
        ("tv(x, at=c(5, 25))", {}, "no event at t>25"),
        ("tv(x, at=5, k=4)", {}, "no option k="),
        ("tv(x, df=1)", {}, "df counts"),
    ],
)
def test_faults_are_named(terms, options, message):
    with pytest.raises(ValueError, match=message):
        hm.CoxPH(S + terms, DATA, **options).fit()


def test_what_has_no_meaning_is_refused(smooth):
    for call in (smooth.predict, smooth.concordance, lambda: smooth.effect("karno")):
        with pytest.raises(ValueError, match=r"With tv\(karno\), .* changes with time"):
            call()
    close(smooth.effect("trt").table["estimate"].iloc[-1], np.exp(smooth.params["trt"]))
    ranks = hm.CoxPH(
        S + "tt(x)", DATA, tt=lambda x, t, riskset: pd.Series(x).groupby(riskset).rank()
    )
    with pytest.raises(ValueError, match="who else is at risk"):
        ranks.fit().survival_function(NEW)
    with pytest.raises(ValueError, match="does not support effects that change"):
        hm.GLM("time ~ tv(x)", DATA)


def test_the_forms_of_a_function_and_of_its_value():
    def params(terms, tt):
        return hm.CoxPH(S + terms, DATA, tt=tt, weights="copies").fit().params

    product = params("tt(I(x * site))", log_time)
    close(params("tt(cbind(x, site))", lambda x, t: x[:, 0] * x[:, 1] * np.log(t)), product)
    grades = params("tt(x)", lambda x, t: pd.cut(x + t / 10, [-9, 0, 1, 9], labels=list("lmh")))
    assert list(grades.index) == ["tt(x)[m]", "tt(x)[h]"]
    close(
        grades, params("tt(x)", lambda x, t: ((x + t / 10 > 0) & (x + t / 10 <= 1), x + t / 10 > 1))
    )

    def centred(x, t, riskset, weights):  # which changes no partial likelihood
        means = np.bincount(riskset, x * weights) / np.bincount(riskset, weights)
        return (x - means[riskset]) * np.log(t)

    close(params("tt(x)", centred), params("tt(x)", log_time))


def test_the_options_of_a_smooth():
    fit = hm.CoxPH(S + "tv(karno, df=4) + tv(celltype, df=2.5, scale='rank')", VETERAN).fit()
    close(fit.smooths["edf"], [4, 7.5], 1e-3)
    straight = hm.CoxPH(S + "tv(x, scale='log')", DATA).fit()
    assert straight.smooths["edf"].iloc[0] < 2.001  # and so it is x + x·log(t)
    known = hm.CoxPH(S + "x + tt(x)", DATA, tt=log_time).fit()
    close(*(each.hazard_ratios_over_time()["HR"] for each in (straight, known)), 1e-3)


def test_each_cause_has_its_own_changes():
    formulas = {1: "~ arm + tv(x, at=5)", 2: "~ arm + tt(x)"}
    both = hm.CompetingRisks(C + "arm", DATA, formulas=formulas, tt=log_time).fit()
    alone = [
        hm.CoxPH(f"Surv(time, cause == {k}) {formulas[k]}", DATA, tt=tt).fit()
        for k, tt in ((1, None), (2, log_time))
    ]
    close(both.params, np.concatenate([each.params for each in alone]), 1e-3)
    table = both.hazard_ratios_over_time(times=[4])
    assert table["cause"].tolist() == [1, 2]
    close(table["HR"], [each.hazard_ratios_over_time(times=[4])["HR"] for each in alone], 1e-3)
    smooth = hm.CompetingRisks(C + "x", DATA, formulas={1: "~ tv(x)"}).fit()
    assert list(smooth.smooths.index) == ["tv(x)@1"] and len(smooth.params) == 2
    with pytest.raises(ValueError, match=r"Share both x and tv\(x\)"):
        hm.CompetingRisks(C + "tv(x)", DATA, shared=["x"])
