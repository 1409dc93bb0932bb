import pickle

import numpy as np
import pandas as pd
import pytest

import hlikmodels as hm
from hlikmodels.inference.hypotheses import Tester as Refitter
from hlikmodels.reporting import report, summary


def counts(n):
    rng = np.random.default_rng(n)
    data = pd.DataFrame({"x": rng.normal(size=n), "f": rng.choice(list("abc"), n)})
    return data.assign(g=np.arange(n) % 6, y=rng.poisson(np.exp(1 + data["x"] / 2)))


def described(n):
    fit = hm.GLM("y ~ x + f + cluster(g)", counts(n), family="poisson").fit()
    return fit, pickle.dumps(fit._describer.description)


def test_a_description_alone_prints_the_summary_and_the_report():
    fit, stored = described(120)
    about = pickle.loads(stored)
    assert str(summary.standard(about, fit.conf_int, 0.1)) == str(fit.summary(0.1))
    assert report.paragraph(about.methods, about.coefficients, 0.1) == fit.report(0.1)


def test_a_description_does_not_grow_with_the_rows():
    assert len(described(6000)[1]) < len(described(120)[1]) + 200


def test_only_a_summary_pays_for_refits(monkeypatch):
    tested, test = [], Refitter.test
    monkeypatch.setattr(Refitter, "test", lambda *given: tested.append(1) or test(*given))
    fit = hm.GLM("y ~ x + f", counts(120), family="poisson").fit(inference="likelihood")
    assert "likelihood-ratio tests" in fit.report()
    assert "Generalised linear model" in repr(fit)
    assert not tested
    fit.summary()
    assert tested


@pytest.mark.parametrize(
    ("family", "present", "absent"),
    [("gaussian", "Deviance", "Dispersion"), ("negativebinomial", "Theta", "(SE")],
)
def test_a_penalised_summary_claims_no_dispersion_or_error_that_it_lacks(family, present, absent):
    data = counts(120).assign(y=lambda d: d["y"] * (1 + d["g"]))
    text = str(hm.GLM("y ~ x + f", data, family=family).fit_regularized(alpha=0.01).summary())
    assert text.lower().count(present.lower()) == 1
    assert absent not in text


def test_the_summary_tests_a_dispersion_effect_as_two_variances_are_compared():
    rng = np.random.default_rng(3)
    arm = np.repeat([0, 1], 40)
    data = pd.DataFrame({"arm": arm, "y": rng.normal(size=80) * (1 + arm)})
    fit = hm.GLM("y ~ arm", data, dispersion="~ arm").fit(inference="wald")
    [table] = [x for x in fit.summary(0.1).blocks if getattr(x, "title", "") == "Log dispersion"]
    row, variances = table.cells.loc["arm"], data.groupby("arm")["y"].var(ddof=0).to_numpy()
    # Each log variance has the error sqrt(2/n), and the null's variance is their mean.
    effect, reach = np.log(variances[1] / variances[0]), 1.644854 * np.sqrt(4 / 40)
    lr = 80 * np.log(variances.mean()) - 40 * np.log(variances).sum()
    limits = map(float, row["", "90% CI"].strip("()").split(","))
    assert list(limits) == pytest.approx([effect - reach, effect + reach], abs=1e-3)
    assert float(row["Wald", "chi2"]) == pytest.approx(10 * effect**2, abs=0.006)
    assert float(row["LR", "chi2"]) == pytest.approx(lr, abs=0.006)


@pytest.mark.parametrize("inference", ["auto", "likelihood"])
def test_a_double_hglm_shows_the_three_tests_of_its_dispersion_effects(inference):
    rng = np.random.default_rng(5)
    data = counts(120).assign(y=lambda d: d["g"] + rng.normal(size=120) * np.exp(d["g"] / 3))
    fit = hm.HGLM("y ~ 1 + (1|g)", data, dispersion="~ x + (1|g)").fit(inference=inference)
    [table] = [x for x in fit.summary().blocks if getattr(x, "title", "") == "Log dispersion"]
    estimate, error = fit.dispersion_params.loc["x", ["estimate", "se"]]
    assert float(table.cells.loc["x", ("Wald", "chi2")]) == pytest.approx(
        (estimate / error) ** 2, abs=0.006
    )
    tests = fit.tests(predictor="dispersion").loc["x", ["lr", "score"]]
    shown = [float(table.cells.loc["x", (name, "chi2")]) for name in ("LR", "Score")]
    assert shown == pytest.approx(list(tests), abs=0.006)


def test_a_dispersion_formula_alone_has_no_variance_components_and_no_layout_of_r():
    fit = hm.HGLM("y ~ x", counts(120), dispersion="~ f").fit()
    text = str(fit.summary())
    assert "REML" in text
    assert "Variance components" not in text
    with pytest.raises(ValueError, match="style='r'"):
        fit.summary(style="r")


def test_fits_saved_without_data_pool_and_report_but_give_no_summary(tmp_path):
    fits = [hm.GLM("y ~ x", counts(n), family="poisson").fit() for n in (120, 121)]
    for k, fit in enumerate(fits):
        fit.save(tmp_path / str(k), data=False)
    pooled = hm.pool(hm.load(tmp_path / name) for name in "01")
    assert pooled.report() == hm.pool(fits).report()
    with pytest.raises(ValueError, match="without its data"):
        pooled.summary()


def test_an_infinite_theta_has_no_error_and_is_explained():
    text = str(hm.GLM("y ~ 1", {"y": [2, 3] * 20}, family="negativebinomial").fit().summary())
    assert "(SE" not in text
    assert "this is the Poisson fit" in " ".join(text.split())
