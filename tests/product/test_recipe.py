"""The architecture page's recipe for a new response gets everything that our own models have.

A geometric count is a negative binomial with θ = 1. Its likelihood is also, but for a constant, the
binomial one of y successes in y + 1 trials with the logit link, which R's figures vouch for.
"""

import re
import sys
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path
from types import ModuleType

import numpy as np
import pandas as pd
import pytest
from differences import check_partials
from pytest import approx
from scipy import optimize, stats

import hlikmodels as hm

PAGE = (Path(__file__).parents[2] / "docs" / "architecture.md").read_text(encoding="utf-8")
RECIPE = re.search(r"^## Adding a response\n.*?^```python\n(.*?)^```", PAGE, re.S | re.M)[1]
EPIL = hm.datasets.load("epil")
FIXED, MIXED = "trt + lbase", "trt + lbase + (1|subject)"
both = pytest.mark.parametrize("terms", [FIXED, MIXED])


@pytest.fixture(scope="module")
def model():
    """The recipe's model class, in a module of its own."""
    module = sys.modules["recipe"] = ModuleType("recipe")
    with redirect_stdout(StringIO()):
        exec(RECIPE, vars(module))
    yield module.GeometricModel
    del sys.modules["recipe"]


def binomial(terms, data=EPIL):
    kind = hm.HGLM if "|" in terms else hm.GLM
    return kind(f"cbind(y, one) ~ {terms}", data.assign(one=1), family="binomial")


def test_the_recipe_is_short():
    assert RECIPE.count("\n") <= 60


def test_derivatives(model):
    check_partials(model("y ~ 1", EPIL).response, [np.linspace(-3, 3, len(EPIL))])


def test_sparse_counts_default_to_quadrature(model):
    fit = model("y ~ 1 + (1|subject)", EPIL.assign(y=EPIL.y // 8)).fit()
    assert fit.method.startswith("ML") and "quadrature" in str(fit.summary())


def test_fixed_fit_is_the_negative_binomial_of_theta_one(model):
    X = np.column_stack([np.ones(len(EPIL)), EPIL.trt == "progabide", EPIL.lbase])
    found = optimize.minimize(
        lambda beta: -stats.nbinom.logpmf(EPIL.y, 1, 1 / (1 + np.exp(X @ beta))).sum(), np.zeros(3)
    )
    fit = model(f"y ~ {FIXED}", EPIL).fit()
    assert fit.params.to_numpy() == approx(found.x, abs=1e-5)
    assert fit.llf == approx(-found.fun)
    assert fit.aic == approx(2 * found.fun + 6)


@pytest.mark.parametrize(
    ("terms", "options"),
    [
        (FIXED, {}),
        (FIXED, {"firth": True}),
        (f"{FIXED} + cluster(subject)", {}),
        ("trt + (1|subject)", {}),
        ("trt + (1|subject)", {"method": "ML", "quadrature": 9}),
        ("trt + (1|subject) + (1|period)", {"method": "EP"}),
    ],
)
def test_estimates_tests_and_profiles(model, terms, options):
    ours, theirs = model(f"y ~ {terms}", EPIL).fit(**options), binomial(terms).fit(**options)
    for ask in (
        lambda fit: fit.params,
        lambda fit: fit.bse,
        lambda fit: fit.tests()[["wald", "score"]],
        lambda fit: fit.tests()["lr"],
        lambda fit: fit.conf_int(method="profile"),
    ):
        assert ask(ours).to_numpy() == approx(ask(theirs).to_numpy(), rel=1e-4, nan_ok=True)


def test_weights_count_rows(model):
    weighted = model(f"y ~ {FIXED}", EPIL, weights="period").fit()
    repeated = model(f"y ~ {FIXED}", EPIL.loc[EPIL.index.repeat(EPIL.period)]).fit()
    assert weighted.llf == approx(repeated.llf)
    assert weighted.bse.to_numpy() == approx(repeated.bse.to_numpy())


@pytest.mark.parametrize("terms", ["x", "x + (1|subject)"])
def test_separation(model, terms):
    data = EPIL.assign(x=1 * ((EPIL.y == 0) & (EPIL.period == 1)))
    with pytest.warns(hm.SeparationWarning, match="x"):
        fit = model(f"y ~ {terms}", data).fit()
    with pytest.warns(hm.SeparationWarning):
        expected = binomial(terms, data).fit().conf_int().loc["x"]
    assert fit.params["x"] == -np.inf
    assert fit.conf_int().loc["x"].to_numpy() == approx(expected.to_numpy(), rel=1e-4)
    assert (fit.predict()[data.x == 1] == 0).all()


def test_hauck_donner(model):
    data = pd.DataFrame({"x": np.repeat([0, 1], 60), "y": [*[5, 20, 9] * 20, 1, *[0] * 59]})
    with pytest.warns(hm.HauckDonnerWarning, match="x"):
        fit = model("y ~ x", data).fit()
    assert fit.pvalues["x"] == approx(fit.tests().loc["x", "lr_p"], rel=1e-6, abs=0)


@both
def test_predictions_and_residuals(model, terms):
    fit, new = model(f"y ~ {terms}", EPIL).fit(), EPIL.iloc[[0, 50, 200]]
    link = binomial(terms).fit().predict(new, "link", se=True)
    found = fit.predict(new, se=True)
    ends = ["estimate", "lower", "upper"]
    assert found[ends].to_numpy() == approx(np.exp(link[ends].to_numpy()), rel=1e-3)
    assert found.se.to_numpy() == approx(found.estimate * link.se, rel=1e-4)
    mean = fit.fittedvalues
    assert fit.residuals("response").to_numpy() == approx(EPIL.y - mean)
    assert fit.residuals().to_numpy() == approx((EPIL.y - mean) / (mean + mean**2) ** 0.5)


@pytest.mark.parametrize("terms", ["trt", "trt + (1|subject)"])
def test_anova(model, terms):
    less, more = (model(f"y ~ {each}", EPIL).fit("ML") for each in (terms, f"{terms} + lage"))
    assert hm.anova(less, more)["lr"].iloc[-1] == approx(2 * (more.llf - less.llf), abs=1e-5)


@both
def test_pool_follows_rubin(model, terms):
    noise = np.random.default_rng(0).normal(0, 0.3, (3, len(EPIL)))
    fits = [model(f"y ~ {terms}", EPIL.assign(lbase=EPIL.lbase + e)).fit() for e in noise]
    params, bse = (np.array([getattr(fit, name) for fit in fits]) for name in ("params", "bse"))
    pooled = hm.pool(fits)
    assert pooled.params.to_numpy() == approx(params.mean(axis=0))
    assert pooled.bse.to_numpy() ** 2 == approx((bse**2).mean(0) + 4 / 3 * params.var(0, ddof=1))


def test_simulated_counts_are_geometric(model):
    fit = model(f"y ~ {FIXED}", EPIL).fit()
    drawn, mean = fit.simulate(200, rng=0).to_numpy(), fit.fittedvalues.to_numpy()[:, None]
    assert (drawn / mean).mean() == approx(1, abs=0.02)
    assert (drawn == 0).mean() == approx((1 / (1 + mean)).mean(), abs=0.006)


@both
@pytest.mark.parametrize("kind", ["parametric", "cases"])
def test_bootstrap(model, terms, kind):
    fit = model(f"y ~ {terms}", EPIL).fit()
    kind = "cluster" if (terms, kind) == (MIXED, "cases") else kind
    ratio = fit.bootstrap(kind, 40, rng=0).bse["lbase"] / fit.bse["lbase"]
    assert 0.6 < ratio < 1.6


def test_penalised_and_bayesian_fits(model):
    ours = model(f"y ~ {FIXED}", EPIL)
    assert ours.fit_regularized().params["lbase"] == approx(ours.fit().params["lbase"], rel=0.1)
    terms = "trt + (1|subject)"
    expected = binomial(terms).fit("average").bse.to_numpy()
    assert model(f"y ~ {terms}", EPIL).fit("average").bse.to_numpy() == approx(expected, rel=1e-3)


@both
@pytest.mark.parametrize("data", [True, False])
def test_saving(model, terms, data, tmp_path):
    fit, path = model(f"y ~ {terms}", EPIL).fit(), tmp_path / "fit.zip"
    fit.save(path, data=data)
    with pytest.raises(ValueError, match="GeometricModel"):
        hm.load(path)
    loaded = hm.load(path, context={"GeometricModel": model})
    assert str(loaded.summary()) == str(fit.summary())
    assert loaded.predict(EPIL).to_numpy() == approx(fit.predict(EPIL).to_numpy())


@both
def test_summary(model, terms):
    fit = model(f"y ~ {terms}", EPIL).fit()
    text = str(fit.summary())
    assert "Geometric" in text and f"y ~ {terms}" in text
    assert f"{fit.params['lbase']:.3f}"[:-1] in text
    assert ("var(1|subject)" in text) == (terms == MIXED)
    assert "geometric model" in str(fit.report())
