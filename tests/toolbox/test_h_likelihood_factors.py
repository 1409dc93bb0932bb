"""`HLikelihood` with loadings: held variances, and the calls that it takes."""

import numpy as np
import pytest
from factor_designs import answers, formula
from pytest import approx

import hlikmodels as hm

DATA = answers("binomial", 200, items=5, seed=1)
Y, ITEM = DATA.y.to_numpy(), np.arange(len(DATA)) % 5
START = {"ease": np.zeros(5), "loading": np.ones(5)}


def counted(function):
    def loglike(**arguments):
        loglike.calls += 1
        return function(**arguments)

    loglike.calls = 0
    return loglike


def one_factor(ease, loading, trait):
    eta = ease[ITEM] + np.append(np.ones(5 - len(loading)), loading)[ITEM] * trait
    return Y * eta - np.logaddexp(0, eta)


def model(function, start=START, **options):
    return hm.HLikelihood(function, start, groups=DATA.person, effects=["trait"], **options)


@pytest.fixture(scope="module")
def by_formula():
    return hm.HGLM(formula(), DATA, family="binomial").fit()


@pytest.mark.filterwarnings("ignore::hlikmodels.HauckDonnerWarning")
def test_a_held_variance_gives_the_formulas_factor_model(by_formula):
    fit = model(loglike := counted(one_factor), variance=4).fit()
    assert fit.llf == approx(by_formula.llf, abs=1e-6)
    assert fit.aic == approx(by_formula.aic)
    assert 2 * fit.params.to_numpy()[5:] == approx(by_formula.loadings["estimate"].values, 1e-4)
    assert 2 * fit.bse.to_numpy()[5:] == approx(by_formula.loadings["se"].values, 1e-3)
    assert fit.variance_components["estimate"].tolist() == [4]
    assert loglike.calls < 10_000


@pytest.mark.filterwarnings("ignore::hlikmodels.HauckDonnerWarning")
def test_a_first_loading_of_one_leaves_no_ridge_to_crawl_along(by_formula):
    fit = model(loglike := counted(one_factor), START | {"loading": np.ones(4)}).fit()
    assert fit.llf == approx(by_formula.llf, abs=1e-6)
    assert loglike.calls < 10_000


@pytest.mark.parametrize("unfit", ["raises", "mixes the sets"])
def test_a_function_that_needs_vectors_gets_them(unfit):
    def plain(ease, trait):
        return one_factor(ease + np.zeros(5), [], trait)

    def for_vectors(ease, trait):
        if unfit == "raises":
            return plain(ease, np.array([float(x) for x in trait[::5]]).repeat(5))
        return plain(ease, trait * np.ndim(trait))

    wanted, found = (
        model(each, {"ease": 0}).fit("ML", quadrature=3) for each in (plain, for_vectors)
    )
    assert found.llf == approx(wanted.llf, abs=1e-8)


@pytest.mark.parametrize(
    ("variance", "words"),
    [(0, "positive number"), ({"u": 1}, "not in effects"), ([1, 2], "one number")],
)
def test_bad_variances(variance, words):
    with pytest.raises(ValueError, match=words):
        model(one_factor, variance=variance)


def test_a_summary_does_not_refit_far_from_the_estimates(tmp_path):
    def normal(level, slope, u):
        return -((DATA.x.to_numpy() + DATA.f1.to_numpy() + 50 - level - slope * ITEM - u) ** 2) / 2

    start, held = {"level": 50, "slope": 0}, {"u": 1}
    fit = hm.HLikelihood(normal, start, groups=DATA.person, effects="u", variance=held).fit("ML")
    lines = str(fit.summary()).splitlines()
    level, slope = (next(x.split() for x in lines if x.startswith(name)) for name in start)
    assert len(slope) == len(level) + 4
    assert "0 is over 5 standard errors from level" in " ".join(lines)
    assert "NaN" not in " ".join(lines)
    assert fit.tests()["lr"].to_numpy() == approx(fit.tvalues.to_numpy() ** 2, 1e-4)
    fit.save(tmp_path / "fit.hlik")
    loaded = hm.load(tmp_path / "fit.hlik", {"loglike": normal})
    assert str(loaded.summary()).splitlines() == lines
