"""Royston-Parmar models: against flexsurv, their definition, and the straight special cases."""

import json
import pickle
from functools import cache
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from differences import check_partials, jacobian
from pytest import approx
from scipy import integrate, optimize, stats
from scipy.interpolate import CubicSpline

import hlikmodels as hm
from hlikmodels.responses.censored_basis import TimeFunctions
from hlikmodels.responses.censored_spline import SplineCensored
from hlikmodels.responses.tails import Logistic, MinimumExtreme, StandardNormal

matplotlib.use("Agg")
R = json.loads((Path(__file__).parents[1] / "reference" / "spline.json").read_text())
LUNG, ROW = hm.datasets.load("lung"), np.arange(1, 229)
SEEN = (LUNG.status == 1) | (ROW % 4 == 0)
LUNG = LUNG.assign(
    dead=LUNG.status - 1,
    w=1 + ROW % 3,
    entry=np.where(ROW % 3 == 0, 0, np.floor(LUNG.time * (ROW % 7) / 8)),
    lo=np.where(SEEN, LUNG.time, 90 * (LUNG.time // 90)),
    old=LUNG.age - 60,
    arm=LUNG.sex.map({1: "man", 2: "woman"}),
)
LUNG["hi"] = np.where(LUNG.dead == 0, np.nan, LUNG.lo + 90 * ~SEEN)
LUNG["lo"] = LUNG.lo.replace(0, np.nan)
NEW, KIDNEY = LUNG.iloc[[0, 6]], hm.datasets.load("kidney")
LIMITS = ["se", "lower", "upper"]


def fit(terms="old + sex", data=LUNG, left="time, dead", method=None, **options):
    return hm.SurvReg(f"Surv({left}) ~ {terms}", data, dist="spline", **options).fit(method)


@cache
def changing(metric="hazard"):
    return fit("old + tv(sex)", metric=metric)


def same(found, wanted, rel=1e-6, abs=1e-9):
    assert np.ravel(found).astype(float) == approx(np.ravel(wanted), rel=rel, abs=abs)


@pytest.mark.parametrize("name", R["tidy"])
def test_against_flexsurv(name):
    case = R["tidy"][name]
    knots, options = case["knots"], {"metric": case["metric"], "weights": case["weights"]}
    if name == "given_knots":
        options["knots"] = knots[1:-1]
    if name.startswith("given"):  # flexsurv takes these from the exact times alone
        options["boundary_knots"] = knots[0], knots[-1]
    found = hm.SurvReg(case["formula"], LUNG, dist="spline", df=len(knots) - 1, **options).fit()
    # Without its analytic gradient, flexsurv stops short of the maximum.
    rough = 1e3 if "normal" in name or "intervals" in name else 1
    names = (
        ["old", "sex"]
        if np.size(case["coef"]) > 1
        else ["old" if "old +" in case["formula"] else "sex"]
    )
    same(found.knots, knots, 1e-9)
    assert -1e-8 < found.llf - case["llf"] < 1e-6 * rough
    same(found.params[names], case["coef"], 1e-5 * rough**0.5)
    same(found.bse[names], case["se"], 1e-6 * rough)
    times, rel = case["times"], 2e-5 * rough
    same(found.survival_function(NEW, times)["survival"], case["survival"], rel)
    same(found.hazard_function(NEW, times)["hazard"], case["hazard"], rel)
    same(found.quantiles(NEW, [0.1, 0.5, 0.9])["time"], case["quantiles"], rel)
    same(found.mean_survival(NEW, times)["mean"], case["rmst"], rel)
    same(found.mean_survival(NEW)["mean"], case["mean"], rel)


@pytest.mark.parametrize("k", range(len(R["ugly"])))
def test_small_and_tied_samples_against_flexsurv(k):
    case = R["ugly"][k]
    data = pd.DataFrame(case["data"])
    found = fit("x", data, "entry, time, dead", df=3 - k % 2, metric=case.get("metric"))
    assert found.converged and np.isfinite(found.conf_int()).all(axis=None)
    if "knots" not in case:  # flexsurv finds no start
        return
    same(found.knots, case["knots"], 1e-9)
    same(
        [found.llf, found.params["x"], found.bse["x"]],
        [case[x] for x in ("llf", "coef", "se")],
        1e-5,
    )
    same(found.survival_function(data[:1], case["times"])["survival"], case["survival"], 1e-5)


@pytest.mark.parametrize("law", [MinimumExtreme(), Logistic(), StandardNormal()], ids=type)
def test_derivatives(law):
    rng = np.random.default_rng(3)
    y, kind = rng.normal(size=24), np.arange(24) % 4
    lower = np.where(kind == 2, -np.inf, y)
    upper = np.choose(kind, [y, np.inf, y, y + rng.uniform(0.2, 1, 24)])
    entry = np.where(np.arange(24) % 3, y - rng.uniform(0.3, 1, 24), -np.inf)
    functions = TimeFunctions.of_slopes(np.array([-1.0, 0.2, 1.1]), 0.1)
    rows = law, lower, upper, entry, rng.uniform(0.5, 2, 24)
    response = SplineCensored(*rows, functions=functions, names=("a", "b"))
    predictors = [rng.normal(size=24) / 2, rng.uniform(0.8, 1.3, 24), np.array([1.1])]
    check_partials(response, predictors)
    moves = list(rng.normal(size=(3, 24)))

    def bend(t):
        at = response.derivatives([x + t * d for x, d in zip(predictors, moves, strict=True)])
        return -sum(
            moves[j] * moves[k] @ at.partial(*sorted((j, k))) for j in range(3) for k in range(3)
        )

    third = response.derivatives(predictors).thirds(3)(moves, slice(None))
    assert third == approx(jacobian(lambda t: bend(t[0]), np.zeros(1))[0], rel=1e-6)


def test_a_wavy_spline_is_inverted_at_its_first_crossing():
    rng, grid = np.random.default_rng(5), np.linspace(-2, 30, 16_001)
    functions = TimeFunctions.of_slopes(np.array([-2.0, -0.5, 0.3, 2.0]), 0.0)
    slopes, levels = rng.normal(0.7, 1.2, (3, 200)), rng.normal(0.5, 1, 200)
    curves = slopes.T @ functions(grid)
    reached = curves >= levels[:, None]
    wanted = np.where(reached.any(axis=1), grid[reached.argmax(axis=1)], 30)
    assert functions.first_reach(list(slopes), levels).clip(-2, 30) == approx(wanted, abs=0.0021)
    least = (slopes.T @ functions.slopes(grid)).min(axis=1)
    assert functions.least_slopes(list(slopes))[0] == approx(least, abs=1e-4)
    assert 20 < (least < 0).sum() < 180


def errors_by_definition(found, theta, old, sex, times):
    """Return the error z, and its slope in log time, from scipy's natural spline."""
    knots, y = np.log(found.knots), np.log(times)
    slopes = theta[3:6] + (theta[6:9] * sex if len(theta) > 8 else 0)
    spline = CubicSpline(knots, np.r_[0, np.cumsum(slopes * np.diff(knots))], bc_type="natural")
    inside = np.clip(y, knots[0], knots[-1])
    z = spline(inside) + (y - inside) * spline(inside, 1) - spline(np.log(found.reference_time))
    return z + theta[:3] @ [1, old, sex], spline(inside, 1)


def all_estimates(found):
    return np.r_[found.params, found.spline_params["estimate"]]


@pytest.mark.parametrize("metric", ["hazard", "odds", "normal"])
def test_predictions_and_their_errors_by_definition(metric):
    found, row = changing(metric), pd.DataFrame({"old": [5], "sex": [2]})
    law = {"hazard": stats.gumbel_l, "odds": stats.logistic, "normal": stats.norm}[metric]
    y = np.linspace(-12, 22, 6801)

    def figures(theta):
        def hazard(t, sex=2, old=5):
            z, rate = errors_by_definition(found, theta, old, sex, t)
            return law.pdf(z) / law.sf(z) * rate / t

        def survival(t):
            return law.sf(errors_by_definition(found, theta, 5, 2, t)[0])

        def area(y):
            return integrate.simpson(survival(np.exp(y)) * np.exp(y), x=y)

        median = optimize.brentq(lambda t: survival(t) - 0.5, 1, 1e4, xtol=1e-11)
        logs = np.log([hazard(300, 2, old) / hazard(300, 1, old) for old in (5, LUNG.old.mean())])
        curves = [survival(300), survival(1200) / survival(300), hazard(300), median]
        return np.array([*curves, area(y - 22 + np.log(500)), area(y), *logs])

    theta = all_estimates(found)
    slopes = jacobian(figures, theta)
    errors = np.sqrt(np.diag(slopes @ found.cov_params(full=True).to_numpy() @ slopes.T))
    tables = [
        found.survival_function(row, 300)[["survival", "se"]],
        found.survival_function(row, 1200, start_time=300)[["survival", "se"]],
        found.hazard_function(row, 300)[["hazard", "se"]],
        found.quantiles(row, 0.5)[["time", "se"]],
        found.mean_survival(row, 500)[["mean", "se"]],
        found.mean_survival(row)[["mean", "se"]],
        found.hazard_function(row, 300, reference={"old": 5, "sex": 1})[["HR", "se"]],
        found.hazard_ratios_over_time(times=300)[["HR", "se"]],
    ]
    estimates, se = np.vstack(tables).T
    same([*estimates[:6], *np.log(estimates[6:])], figures(theta), 1e-5)
    same(se, errors, 1e-4)


def test_standardised_curves_average_each_rows_own_spline():
    found = changing()

    def average(theta):
        rows = [errors_by_definition(found, theta, 0, sex, 300)[0] for sex in (1, 2)]
        return np.exp(-np.exp(np.add.outer(rows, theta[1] * LUNG.old.to_numpy()))).mean(axis=1)

    theta, table = (
        all_estimates(found),
        found.standardize("sex", times=300, variance="conditional", values=[1, 2]).table,
    )
    slopes = jacobian(average, theta)
    same(table["estimate"], average(theta))
    same(
        table["se"] ** 2, np.diag(slopes @ found.cov_params(full=True).to_numpy() @ slopes.T), 1e-5
    )
    means = [found.mean_survival(LUNG.assign(sex=sex), 500)["mean"].mean() for sex in (1, 2)]
    same(found.standardize("sex", horizon=500, values=[1, 2]).table["estimate"], means, 1e-5)


def row_loglikes(found, theta, data, shifts=0.0):
    z, rate = errors_by_definition(found, theta * [1, 0, 0, 1, 1, 1], 0, 0, data.time.to_numpy())
    z = z + data[["old", "sex"]].to_numpy() @ theta[1:3] + shifts
    return data.dead.to_numpy() * (z + np.log(rate / data.time.to_numpy())) - np.exp(z)


def test_the_sandwich_by_definition():
    data = LUNG.dropna(subset="inst")
    found, plain = fit("old + sex + cluster(inst)", data), fit(data=data)
    scores = jacobian(lambda theta: row_loglikes(plain, theta, data), all_estimates(plain))
    influence = (
        pd.DataFrame(scores).groupby(data.inst.to_numpy()).sum()
        @ plain.cov_params(full=True).to_numpy()
    )
    same(found.cov_params(full=True), influence.T @ influence, 1e-5)


def test_a_frailty_by_direct_integration():
    data = KIDNEY.assign(old=KIDNEY.age, dead=KIDNEY.status)
    model = hm.SurvReg("Surv(time, dead) ~ old + sex + (1|id)", data, dist="spline")
    found, u = model.fit("ML", quadrature=25), np.linspace(-7, 7, 141)

    def loglike(x):
        rows = row_loglikes(found, x[:6], data, np.sqrt(x[6]) * u[:, None])
        levels = pd.DataFrame(rows.T).groupby(data.id.to_numpy()).sum()
        return np.log(np.exp(levels) @ stats.norm.pdf(u) * 0.1).sum()

    x = np.append(all_estimates(found), found.variance_components["estimate"])
    assert x[6] > 0.1 and found.llf == approx(loglike(x), abs=1e-6)
    assert jacobian(loglike, x) * np.sqrt(np.diag(found.cov_params(full=True))) == approx(
        0, abs=1e-3
    )


@pytest.mark.parametrize(
    "more", ["", "+ (1|id)", "+ frailty(id)", "+ (1|id) + cluster(id)", "+ s(age)"]
)
def test_one_degree_of_freedom_is_the_weibull(more):
    formula, new = f"Surv(time, status) ~ sex {more}", KIDNEY[:2]
    weibull = hm.SurvReg(formula, KIDNEY, metric="hazard").fit()
    straight = hm.SurvReg(formula, KIDNEY, dist="spline", df=1, reference_time=1).fit()
    assert straight.method == weibull.method
    same(
        [straight.llf, *straight.params, *straight.bse],
        [weibull.llf, *weibull.params, *weibull.bse],
        2e-4,
    )
    same(straight.spline_params["estimate"], 1 / weibull.scale, 1e-4)
    same(straight.predict(new), weibull.predict(new), 1e-3)
    if "|" in more:  # the one averages over its shape, and the other takes it to be normal
        curves = (
            each.survival_function(new, [1, 50], random=False) for each in (straight, weibull)
        )
        same(*(np.log(-np.log(each[["lower", "upper"]])) for each in curves), abs=0.25)


@pytest.mark.parametrize(("metric", "dist"), [("odds", "loglogistic"), ("normal", "lognormal")])
def test_straight_splines_predict_as_location_scale_models(metric, dist):
    left = "lo, hi, type='interval2'"
    pair = (
        fit(left=left, df=1, metric=metric),
        hm.SurvReg(f"Surv({left}) ~ old + sex", LUNG, dist=dist).fit(),
    )
    calls = [
        lambda x: x.mean_survival(NEW, 400),
        lambda x: x.mean_survival(NEW)[["mean", *LIMITS]],
        lambda x: x.hazard_function(NEW, 200),
        lambda x: x.quantiles(NEW, 0.3, start_time=100),
        *(lambda x, k=k: x.residuals(k) for k in ("response", "martingale", "standardized")),
        lambda x: x.residuals("deviance").abs(),  # whose sign is that of the predictor's score
        lambda x: x.residuals("quantile", rng=1),
    ]
    for call in calls:
        same(*map(call, pair), 1e-5, 1e-6)
    same(*(each.predict(NEW, interval="prediction") for each in pair), 0.05)


def test_smooths_in_the_scale_and_beside_a_spline_against_mgcv():
    formula = "Surv(log(time), time > 0) ~ s(old, k=5)"
    found = hm.SurvReg(formula, LUNG, dist="gaussian", scale="~ s(age, k=5)").fit()
    same(np.c_[found.predict(), np.log(found.fitted_scale)][:6], R["smooths"]["scale"], abs=1e-3)
    found = fit("s(karno, k=5)", hm.datasets.load("veteran"), "time, status", df=5)
    # The Cox model's baseline is a step function, so the two agree only roughly.
    same(np.diff(found.predict(kind="linear")[:7]), R["smooths"]["hazard"], abs=0.04)


def test_means_of_location_scale_models():
    weibull = hm.SurvReg("Surv(time, status) ~ 1", LUNG).fit()
    law = stats.weibull_min(1 / weibull.scale, scale=np.exp(weibull.params["Intercept"]))
    same(weibull.mean_survival(NEW[:1])["mean"], law.mean())
    same(weibull.mean_survival(NEW[:1], 300)["mean"], integrate.quad(law.sf, 0, 300)[0])
    normal = hm.SurvReg("Surv(time, status) ~ sex", LUNG, dist="gaussian", scale="~ sex").fit()
    same(normal.mean_survival(NEW)[["mean", *LIMITS]], normal.predict(NEW, se=True))
    heavy = hm.SurvReg("Surv(time^2, status) ~ 1", LUNG, dist="loglogistic").fit()
    assert heavy.scale > 1 and heavy.mean_survival(NEW[:1])["mean"][0] == np.inf


@pytest.mark.parametrize("terms", ["tv(old, df=2) + tv(arm)", "old + tv(arm) + (1|inst)"])
def test_units_origins_and_row_order_change_nothing(terms):
    data = LUNG.dropna(subset="inst").assign(time=lambda d: d.time * np.exp(d.inst % 3))
    other = data.sample(frac=1, random_state=1).assign(
        time=lambda d: d.time * 1e6,
        old=lambda d: (d.old + 2000) * 1e3,
        arm=lambda d: d.arm.replace("man", "x"),
    )
    one, two = fit(terms, data), fit(terms, other, reference_time=3e7)
    assert one.llf - two.llf == approx(one.n_events * np.log(1e6), abs=1e-5)
    curves = (
        one.survival_function(data[:3], 300),
        two.survival_function(other.loc[data.index[:3]], 3e8),
    )
    same(*(each[["survival", "se"]] for each in curves), 1e-4)
    same(one.test_varying()["lr"], two.test_varying()["lr"], 1e-3)


def test_weights_count_rows_and_their_scale_does_not_move_the_knots():
    weighted, repeated = fit(weights="w"), fit(data=LUNG.loc[LUNG.index.repeat(LUNG.w)])
    same([*weighted.knots, *weighted.bse], [*repeated.knots, *repeated.bse])
    same(*(fit(weights=LUNG.w * by, robust=True).params for by in (0.37, 411.1)))


def test_knots_that_ties_would_join_follow_the_distinct_times():
    data = pd.DataFrame({"time": [1] * 20 + [2, 3, 4, 5, 6, 7], "dead": 1})
    same(hm.SurvReg("Surv(time, dead) ~ 1", data, dist="spline").knots, [3, 5])


def test_tests_of_a_changing_effect_are_those_of_nested_fits():
    table = changing().test_varying()
    same(table["lr"], [2 * (changing().llf - fit(x).llf) for x in ("old + sex", "old")])
    assert table["df"].tolist() == [3, 4] and "tv(sex): constant" in str(changing().summary())
    weibull = hm.SurvReg("Surv(time, dead) ~ old + sex", LUNG).fit()
    nested = [weibull, fit(df=2), fit(df=4), fit("old + tv(sex, df=2)", df=4)]
    same(hm.anova(*nested)["lr"][1:], 2 * np.diff([each.llf for each in nested]))
    for other, words in [
        (fit(df=2), "knots that the larger lacks"),
        (fit(df=1, metric="odds"), "log odds of failure"),
        (fit("tv(old, df=1) + sex"), r"tv\(old, df=1\) is not a special case"),
    ]:
        with pytest.raises(ValueError, match=words):
            hm.anova(other, changing())


def test_simulated_times_follow_each_rows_curve_from_its_entry():
    data = LUNG[LUNG.dead == 1]
    found = fit("tv(sex)", data, "entry, time, dead")
    times = found.simulate(30, rng=1).xs("time", axis=1, level=1).to_numpy().T
    theta = np.insert(all_estimates(found), 1, 0)
    hazards = []
    for sex in (1, 2):
        own = (data.sex == sex).to_numpy()
        ends = times[:, own], data.entry[own].to_numpy().clip(1e-30)
        later, earlier = (np.exp(errors_by_definition(found, theta, 0, sex, t)[0]) for t in ends)
        hazards += [*(later - earlier).ravel()]
    assert stats.kstest(hazards, "expon").pvalue > 0.01


def test_pooling_saving_and_pickling(tmp_path):
    noise = np.random.default_rng(2).normal(size=(3, len(LUNG)))
    fits = [fit("old + tv(sex)", LUNG.assign(old=LUNG.old + each)) for each in noise]
    pooled = hm.pool(fits)
    same(pooled.spline_params["estimate"], np.mean([x.spline_params["estimate"] for x in fits], 0))
    means = np.array([x.mean_survival(NEW, 500)[["mean", "se"]] for x in fits])
    total = np.mean(means[:, :, 1] ** 2, 0) + 4 / 3 * means[:, :, 0].var(0, ddof=1)
    same(pooled.mean_survival(NEW, 500)["se"] ** 2, total)
    with pytest.raises(ValueError, match="with knots at"):
        hm.pool([fits[0], fit("old + tv(sex)", knots=[100, 300])])
    found = fit("tv(old, df=1) + strata(arm)", metric="odds")
    copies = [pickle.loads(pickle.dumps(found))]
    for data in (True, False):
        found.save(tmp_path / "fit.hlik", data=data)
        copies.append(hm.load(tmp_path / "fit.hlik"))
    for each in copies:
        same(each.hazard_function(NEW, 200), found.hazard_function(NEW, 200))
        same(*(x.hazard_ratios_over_time(times=200).iloc[:, 1:] for x in (each, found)))
        same(each.test_varying(), found.test_varying())


def test_plots_draw_the_tables():
    found, new = changing(), pd.DataFrame({"old": 0, "sex": [1, 2]})
    drawn = [
        (found.plot_hazard(new, until=2000), found.hazard_function, {}, "hazard"),
        (
            found.plot_hazard(new[:1], reference=new[1:]),
            found.hazard_function,
            {"reference": new[1:]},
            "HR",
        ),
        (found.plot_mean_survival(new), found.mean_survival, {}, "mean"),
        (found.plot_survival(new, until=2000), found.survival_function, {}, "survival"),
    ]
    for ax, call, options, column in drawn:
        x, y = ax.lines[0].get_data()
        same(y, call(new[:1], x, **options)[column])
    assert x[-1] == 2000 and ax.lines[-1].get_xdata()[0] == approx(LUNG.time.max())
    same(found.plot_hazard_ratios().lines[0].get_ydata(), found.hazard_ratios_over_time()["HR"])
    plt.close("all")


def test_a_negative_hazard_names_its_term():
    time = np.r_[1 + np.arange(15) / 30, 100 + np.arange(15)]
    with pytest.warns(hm.HlikWarning, match=r"negative for every row.*baseline spline \(df=4\)"):
        found = fit("1", pd.DataFrame({"time": time, "dead": 1}), df=4)
    assert found.hazard_function(NEW[:1], [1.2, 10, 105])["hazard"].isna().tolist() == [0, 1, 0]
    found = fit("tv(old, df=1) + tv(sex, df=1)")
    with pytest.warns(hm.HlikWarning, match=r"negative for 1 of the 2 rows.*tv\(old, df=1\)"):
        found.survival_function(pd.DataFrame({"old": [0, 200], "sex": 1}), 100)


def test_a_baseline_without_a_maximum_is_not_converged():
    data = pd.DataFrame({"x": np.arange(12.0), "lo": 1 + np.arange(12) // 3})
    with pytest.warns(hm.ConvergenceWarning, match="baseline was still undetermined"):
        found = fit("x", data.assign(hi=data.lo + 1), "lo, hi, type='interval2'", df=1)
    assert not found.converged


FEW = LUNG.assign(time=1 + LUNG.time // 400, late=LUNG.time > 750)
MISTAKES = [
    ("old", {"data": FEW}, "too few distinct event times for a spline with df=3: it needs 4"),
    ("old", {"data": FEW, "knots": [1.5, 2.5]}, "3 distinct event times cannot fix"),
    ("strata(time > 750)", {}, r"in the stratum time > 750=True of strata\(time > 750\)"),
    ("tv(ph.ecog == 3)", {}, r"tv\(ph.ecog == 3\) cannot be estimated"),
    ("sex + strata(arm)", {}, r"sex is constant within strata\(arm\)"),
    ("old + I(old + sex) + strata(arm)", {}, r"constant within strata\(arm\)"),
    ("tv(sex, df=4)", {}, "from 1 to the baseline's df, 3"),
    ("tv(sex, k=4)", {}, "only the option df="),
    ("old", {"knots": [np.log(100)]}, "between the boundary knots 5 and 883"),
    ("old", {"knots": [100], "df": 3}, "df=2, not df=3"),
    ("old", {"df": 2.5}, "whole number"),
    ("old", {"boundary_knots": [5]}, "two times"),
    ("old", {"reference_time": 0}, "positive number"),
    ("old", {"scale": "odds"}, "write metric='odds'"),
    ("old", {"metric": "time"}, "choose from 'hazard'"),
    ("old + frailty(inst)", {"metric": "odds"}, "needs metric='hazard'"),
]


@pytest.mark.filterwarnings("ignore::hlikmodels.DataWarning")
@pytest.mark.parametrize(("terms", "options", "words"), MISTAKES)
def test_mistakes(terms, options, words):
    with pytest.raises(ValueError, match=words):
        fit(terms, **options)


def test_other_distributions_refuse_what_needs_a_spline():
    with pytest.raises(ValueError, match="knots= is for dist='spline'"):
        hm.SurvReg("Surv(time, dead) ~ old", LUNG, knots=[100])
    with pytest.raises(ValueError, match=r"SurvReg\(dist='spline'\) does"):
        hm.SurvReg("Surv(time, dead) ~ tv(old)", LUNG)
