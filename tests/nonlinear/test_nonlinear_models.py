"""What users do with nonlinear models, and what they are told when it cannot be done."""

import pickle
import re

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from differences import jacobian
from nonlinear_designs import one_compartment
from public_calls import call, public_names
from pytest import approx

import hlikmodels as hm
from hlikmodels.inference import hypotheses

ORANGE = hm.datasets.load("orange").assign(name=lambda d: "t" + d.Tree.astype(str), row=range(35))
THEOPH = hm.datasets.load("theoph").assign(build=lambda d: np.where(d.Wt > 70, "heavy", "light"))
GROWTH = "circumference ~ SSlogis(age, Asym, xmid, scal)"
ORAL = "conc ~ SSfol(Dose, Time, lKe, lKa, lCl)"
EFFECTS = {"lKa": "~ (1|Subject)", "lCl": "~ build + (1|Subject)"}
TREES = {"Asym": "~ (1|Tree)"}
LIGHT = "lCl.build[T.light]"
REFUSALS = r"nonlinear|of a curve|formula has no|has none|No random term|(is|are) for|need an HGLM"


def kinetics(data=THEOPH, parameters=EFFECTS, correlated=False):
    return hm.Nonlinear(ORAL, data, parameters=parameters, correlated=correlated)


@pytest.fixture(scope="module")
def fit():
    return kinetics().fit(inference="wald")


def test_a_summary_refits_only_for_covariates(monkeypatch):
    held, refit = [], hypotheses.Tester._refit
    monkeypatch.setattr(
        hypotheses.Tester, "_refit", lambda self, x: held.append(x.L) or refit(self, x)
    )
    fit = kinetics().fit()
    text = str(fit.summary())
    assert set(np.vstack(held).nonzero()[1]) == {3}
    assert "NaN" not in text and "no test of 0 for lKe, lKa and lCl" in text
    assert fit.pvalues.notna().tolist() == fit.tests()["lr"].notna().tolist() == [0, 0, 0, 1]
    assert fit.tests("lKa = 0")["lr"].item() > 3


def test_a_level_for_each_group_is_not_tested_against_zero():
    fit = hm.Nonlinear(GROWTH, ORANGE, parameters={"Asym": "~ 0 + name"}).fit()
    assert fit.pvalues.isna().all() and "Wald" not in str(fit.summary())


def test_anova_and_the_three_tests_agree(fit):
    smaller = kinetics(parameters={"lKa + lCl": "~ (1|Subject)"}).fit(inference="wald")
    ratio = 2 * (fit.llf - smaller.llf)
    assert hm.anova(smaller, fit)["lr"].iloc[1] == approx(ratio)
    assert fit.tests(by="term", type=3).loc["lCl.build", "lr"] == approx(ratio, abs=1e-4)
    assert fit.tests().loc[LIGHT, ["wald", "score"]].tolist() == approx([ratio] * 2, rel=0.1)
    lower = fit.profile("lKa").conf_int()["lower"]
    assert fit.tests(f"lKa = {lower:.8f}")["lr_p"].item() == approx(0.05, abs=1e-3)
    assert hm.anova(fit, kinetics(correlated=True).fit())["df"].iloc[1] == 1
    with pytest.raises(ValueError, match="formula for lKa is no special case"):
        hm.anova(kinetics(parameters={"lKa": "~ Wt"}).fit(), fit)


def test_predictions_by_hand(fit):
    new = THEOPH.iloc[[3, 30]].assign(Time=[1.5, 8.0])
    effects = fit.random_effects().set_index(["term", "level"])["estimate"]
    a, b = (effects[name][new.Subject].to_numpy() for name in ("lKa", "lCl"))

    def curve(beta, a=0, b=0):
        lCl = beta[2] + beta[3] * (new.build == "light") + b
        return one_compartment(new.Dose, new.Time, beta[0], beta[1] + a, lCl).to_numpy()

    beta = fit.params.to_numpy()
    assert fit.predict(new).to_numpy() == approx(curve(beta, a, b))
    assert fit.predict(new, "lKa").to_numpy() == approx(beta[1] + a)
    typical, J = (
        fit.predict(new.drop(columns="Subject"), se=True, random=False),
        jacobian(curve, beta),
    )
    assert typical["estimate"].to_numpy() == approx(curve(beta))
    variances = np.diag(J @ fit.cov_params().to_numpy() @ J.T)
    assert typical["se"].to_numpy() ** 2 == approx(variances)
    between = jacobian(lambda x: curve(beta, *x), np.zeros(2)) ** 2
    variances = variances + between @ fit.variance_components["estimate"].to_numpy() + fit.scale
    unseen = fit.predict(new.assign(Subject=[98, 99]), interval="prediction")
    assert unseen["se"].to_numpy() ** 2 == approx(variances)
    assert fit.residuals().to_numpy() == approx(THEOPH.conc - fit.predict(THEOPH))


def test_the_population_mean_integrates_the_effects_out(fit):
    row, (z, weights) = THEOPH.iloc[[0]], np.polynomial.hermite_e.hermegauss(30)
    (lKe, lKa, lCl, _), sds = fit.params, fit.variance_components["estimate"].to_numpy() ** 0.5
    means = one_compartment(row.Dose.item(), 1, lKe, lKa + sds[0] * z[:, None], lCl + sds[1] * z)
    found = fit.standardize("Time", values=[1], data=row).table["estimate"].item()
    assert found == approx(weights @ means @ weights / weights.sum() ** 2, rel=1e-4)


def test_plot_has_each_subjects_data_and_curves(fit):
    [ax], own = fit.plot_curves(levels=[3]), THEOPH[THEOPH.Subject == 3]
    points, curve, typical = ax.lines
    assert (ax.get_title(), ax.get_xlabel(), ax.get_ylabel()) == ("Subject 3", "Time", "conc")
    assert points.get_ydata() == approx(own.conc)
    last = own.tail(1).assign(Time=THEOPH.Time.max())
    assert curve.get_ydata()[-1] == approx(fit.predict(last).item())
    assert typical.get_ydata()[-1] == approx(fit.predict(last, random=False).item())
    assert len(hm.Nonlinear(GROWTH, ORANGE).fit().plot_curves()) == 1
    with pytest.raises(ValueError, match="no curve for 77"):
        fit.plot_curves(levels=77)


def test_resampling_pooling_and_tables(fit):
    draws = fit.simulate(200, rng=1)[THEOPH.Time == 0]
    assert np.var(draws.to_numpy()) == approx(fit.scale, rel=0.1)
    for kind in ("parametric", "cluster"):
        limits = fit.bootstrap(kind, 12, rng=1).conf_int().loc["lKa"]
        assert 0.2 < limits["upper"] - limits["lower"] < 1.5
    other = kinetics(THEOPH.assign(conc=THEOPH.conc * 1.1)).fit(inference="wald")
    pooled = hm.pool([fit, other])
    assert pooled.params["lCl"] == approx(fit.params["lCl"] - np.log(1.1) / 2)
    assert "NaN" not in str(pooled.summary())
    assert pooled.predict(THEOPH).to_numpy() == approx(1.05 * fit.predict(), abs=1e-4)
    table = str(hm.table(fit))
    assert "lCl: build" in table and "Residual variance" in table and "not shown" not in table


@pytest.mark.parametrize("data", [True, False])
def test_saving(tmp_path, data):
    formula = "conc ~ SSfol(Dose, Time / k, lKe, lKa, lCl + more * (scale(Dose) > 0))"
    parameters = {"lKa": "~ scale(Wt) + (1|Subject)", "lCl": "~ (1|Subject)"}
    fit = hm.Nonlinear(formula, THEOPH, parameters=parameters, context={"k": 24}).fit(
        "LB", inference="wald"
    )
    fit.save(tmp_path / "fit.hlik", data=data)
    for found in (hm.load(tmp_path / "fit.hlik"), pickle.loads(pickle.dumps(fit))):
        assert str(found.summary()) == str(fit.summary())
        assert found.predict(THEOPH.tail(9)).to_numpy() == approx(fit.predict().tail(9))


def test_row_order_units_and_missing_values():
    plain = hm.Nonlinear(GROWTH, ORANGE, parameters=TREES).fit()
    data = ORANGE.assign(age=ORANGE.age * 1e-6 + 1, circumference=ORANGE.circumference * 1e6)
    data = pd.concat([data, data.head(1).assign(age=np.nan)]).sample(frac=1, random_state=1)
    fit, units = hm.Nonlinear(GROWTH, data, parameters=TREES).fit(), np.array([1e6, 1e-6, 1e-6])
    assert ((fit.params - [0, 1, 0]) / units).to_numpy() == approx(plain.params, rel=1e-5)
    assert (fit.bse / units).to_numpy() == approx(plain.bse, rel=1e-4)
    assert fit.predict().isna().tolist() == data.age.isna().tolist()


def test_a_written_mean_is_the_named_one():
    named = hm.Nonlinear(GROWTH, ORANGE, parameters=TREES).fit()
    formula = "circumference ~ A / (1 + exp((a - age) / scale))"
    model = hm.Nonlinear(
        formula, ORANGE, parameters={"A": "~ (1|Tree)"}, start={"a": 300, "scale": 99}
    )
    assert (own := model.fit()).params.to_numpy() == approx(named.params, rel=1e-6)
    assert own.predict(kind="a").iloc[0] == own.params["a"]
    logged = hm.Nonlinear("circumference ~ SSlogis(age, exp(a), xmid, scal)", ORANGE).fit()
    assert np.exp(logged.params["a"]) == approx(hm.Nonlinear(GROWTH, ORANGE).fit().params["Asym"])


def test_blocks_of_correlated_effects():
    model = kinetics(parameters={"lKe + lKa + lCl": "~ (1|Subject)"}, correlated=["lKe", "lCl"])
    assert [term.name for term in model.design.random] == ["(lKe + lCl|Subject)", "(lKa|Subject)"]
    assert model.fit().variance_components.loc["cov(lKe, lCl|Subject)", "estimate"] > 0.02


@pytest.mark.parametrize(
    ("mean", "options", "message"),
    [
        ("a / (1 + exp((m - age) / s))", {}, "No starting value can be found for m and s"),
        ("Age * b + a", {}, "Age is meant to be the column age"),
        ("SSlogis(ages, a, b, c)", {}, "no column 'ages'"),
        ("SSlogis(age, a, b)", {}, r"SSlogis\(input, Asym, xmid, scal\)"),
        ("SSlogis(age, a, b, row)", {}, "row is a column"),
        ("SSlogis(age, a, b, c) + (1|Tree)", {}, "go in a parameter's formula"),
        ("a * exp(b + c * age)", {"start": {"b": 1, "c": 0}}, "do not determine a and b:"),
        ("SSasymp(age^0.3, a, b, c)", {}, "do not determine a"),
        ("a * log(age - b)", {"start": {"b": 200}}, "not finite in 5 rows"),
        ("a * pmax(age - b, 0)", {}, "cannot be differentiated"),
        ("a * name", {}, "one number for each row"),
        ("2 * age", {}, "from 1 to 20 parameters"),
        ("a * age", {"start": {"a": np.nan}}, "start of a"),
        ("Asym * age", {"parameters": {"asym": "~ 1"}}, "Did you mean Asym"),
        ("a * age", {"parameters": {"a": "~ 0 + (1|Tree)"}}, "formula of a has no coefficient"),
        ("a * age", {"parameters": {"a": "~ ar1(age|Tree)"}}, "formula of a"),
        ("a * age", {"parameters": {"a": "~ name + (1|Tree)"}}, r"level of \(a\|Tree\)"),
        ("a + b * age", {"parameters": {"a": "~ (1|row)"}}, r"\(a\|row\) cannot be told apart"),
        ("a + b * age", {"parameters": {"a": "~ (1|Tree)"}, "correlated": ["a", "b"]}, "names b"),
        ("a + b * age", {"dispersion": "~ (1|Tree)"}, "takes no random"),
    ],
)
def test_errors_name_the_fault(mean, options, message):
    with pytest.raises(ValueError, match=message):
        hm.Nonlinear(f"circumference ~ {mean}", ORANGE, **options).fit()


def test_a_curve_that_never_levels_off():
    data = ORANGE.assign(y=np.exp(ORANGE.age / 400) + np.sin(ORANGE.row) / 50)
    with pytest.raises(ValueError, match="do not determine Asym, xmid and scal"):
        hm.Nonlinear("y ~ SSlogis(age, Asym, xmid, scal)", data).fit()


@pytest.mark.parametrize(
    "ask",
    [
        lambda fit: fit.marginal_means("build"),
        lambda fit: fit.effect("Time"),
        lambda fit: fit.subgroups("build", ["Dose"]),
        lambda fit: fit.r_squared,
        lambda fit: fit.model.fit("EP"),
        lambda fit: fit.model.fit("average"),
        lambda fit: fit.model.fit(firth=True),
        lambda fit: fit.model.fit_regularized(),
    ],
)
def test_refusals(fit, ask):
    with pytest.raises(ValueError, match=r"nonlinear|curve"):
        ask(fit)


@pytest.mark.filterwarnings("ignore:.*refits failed")  # on a fold of two trees
def test_every_other_public_call_answers():
    data = ORANGE.assign(late=ORANGE.Tree > 3)
    fit = hm.Nonlinear(GROWTH, data, parameters={"Asym": "~ late + (1|Tree)"}).fit(inference="wald")
    for name in sorted({*public_names(fit)} - {"plot_curves", "bootstrap", "simulate"}):
        try:
            assert call(fit, name, data.head(3), [1.0], "late") is not None
        except ValueError as error:
            assert re.search(REFUSALS, str(error)), f"{name}: {error}"
        plt.close("all")
