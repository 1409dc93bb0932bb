"""`HLikelihood` against the built-in mixed models, and four models against their marginals."""

import pickle

import numpy as np
import pytest
from pytest import approx
from scipy import special, stats

import hlikmodels as hm

pytestmark = pytest.mark.filterwarnings("ignore::hlikmodels.HauckDonnerWarning")

SIGMA = {"sigma": (0, None)}
NODES, WEIGHTS = special.roots_hermitenorm(61)


def normal(y, mean, sigma):
    return -np.log(sigma * np.sqrt(2 * np.pi)) - ((y - mean) / sigma) ** 2 / 2


def bernoulli(y, eta):
    return y * eta - np.log1p(np.exp(eta))


def assert_maximises(fit, marginal, tolerance):
    """Compare with a marginal log-likelihood of the parameters, then the variances."""
    x = np.r_[fit.params, fit.variance_components["estimate"]]
    errors = np.r_[fit.bse, fit.variance_components["se"]]
    assert fit.converged
    assert fit.llf == approx(marginal(x), abs=tolerance)
    moves = np.diag(errors) / 1000
    slopes = [(marginal(x + a) - marginal(x - a)) * 500 for a in moves]
    bends = [
        [
            marginal(x + a + b) - marginal(x + a - b) - marginal(x - a + b) + marginal(x - a - b)
            for a in moves
        ]
        for b in moves
    ]
    covariance = np.linalg.inv(np.array(bends) * -250_000)
    assert covariance @ slopes == approx(0 * x, abs=tolerance)  # in standard errors
    assert covariance.diagonal() == approx(np.ones(len(x)), rel=10 * tolerance)


@pytest.fixture(scope="module")
def herds():
    data = hm.datasets.load("cbpp")
    y, size, x = data[["incidence", "size", "period"]].to_numpy(float).T

    def loglike(a, b, u):
        eta = a + b * x + u
        return y * eta - size * np.logaddexp(0, eta) + np.log(special.binom(size, y))

    own = hm.HLikelihood(loglike, {"a": 0, "b": 0}, groups=data["herd"], effects=["u"])
    formula = "cbind(incidence, size - incidence) ~ period + (1|herd)"
    return own, hm.HGLM(formula, data, family="binomial")


@pytest.mark.parametrize(
    ("method", "nodes"),
    [("ML", None), ("ML", 9), ("HL(0,1)", None), ("HL(1,1)", None), ("HL(1,2)", None)],
)
def test_every_method_matches_hglm(herds, method, nodes):
    found, expected = (model.fit(method, quadrature=nodes) for model in herds)
    for name in ("params", "bse", "variance_components", "likelihoods", "information_criteria"):
        assert np.array(getattr(found, name)) == approx(np.array(getattr(expected, name)), rel=2e-4)
    effects = [fit.random_effects()[["estimate", "se"]].to_numpy() for fit in (found, expected)]
    assert effects[0] == approx(effects[1], abs=1e-4)


def test_tests_and_profiles_match_hglm(herds):
    found, expected = (model.fit("HL(1,1)") for model in herds)
    assert found.tests().to_numpy() == approx(expected.tests().to_numpy(), rel=5e-3)
    assert found.conf_int(method="profile").to_numpy() == approx(
        expected.conf_int(method="profile").to_numpy(), abs=1e-4
    )
    estimate = expected.profile("period", adjust="modified").estimate
    assert found.profile("b", adjust="modified").estimate == approx(estimate, abs=1e-4)
    assert "var(u|herd)" in str(pickle.loads(pickle.dumps(found)).summary())


@pytest.mark.parametrize(("covariance", "bar"), [("unstructured", "|"), ("independent", "||")])
def test_reml_with_two_effects(covariance, bar):
    data = hm.datasets.load("sleepstudy")
    y, t = data["Reaction"].to_numpy(), data["Days"].to_numpy()
    found = hm.HLikelihood(
        lambda sigma, a, b, u, w: normal(y, a + u + (b + w) * t, sigma),
        {"sigma": 1, "a": 0, "b": 0},
        bounds=SIGMA,
        groups=data["Subject"],
        effects=["u", "w"],
        covariance=covariance,
    ).fit("REML")
    expected = hm.HGLM(f"Reaction ~ Days + (Days {bar} Subject)", data).fit()
    assert found.params.tolist() == approx([expected.scale**0.5, *expected.params], rel=1e-5)
    assert found.bse.tolist()[1:] == approx(expected.bse.tolist(), rel=1e-4)
    components = expected.variance_components.to_numpy()
    assert found.variance_components.to_numpy() == approx(components, rel=1e-3)
    assert found.likelihoods["restricted"] == approx(expected.llf)


def test_nonlinear_growth():
    data = hm.datasets.load("orange")
    y, age = data["circumference"].to_numpy(), data["age"].to_numpy()
    fit = hm.HLikelihood(
        lambda b, asym, xmid, scal, sigma: normal(
            y, (asym + b) / (1 + np.exp((xmid - age) / scal)), sigma
        ),
        {"asym": 200, "xmid": 725, "scal": 350, "sigma": 10},
        bounds=SIGMA,
        groups=data["Tree"],
        effects=["b"],
    ).fit("ML")
    # lme4 2.0.6, nlmer
    assert fit.params.tolist()[:3] == approx([192.053, 727.905, 348.072], abs=0.01)

    def marginal(x):
        shape = special.expit((age[:7] - x[1]) / x[2])
        covariance = x[4] * np.outer(shape, shape) + x[3] ** 2 * np.eye(7)
        return stats.multivariate_normal.logpdf(y.reshape(5, 7), x[0] * shape, covariance).sum()

    assert_maximises(fit, marginal, 1e-4)


def test_factor_analysis_of_binary_items():
    rng, (person, item) = np.random.default_rng(1), np.divmod(np.arange(800), 4)
    y = rng.random(800) < special.expit(item / 2 - 0.75 + rng.normal(0, 1.5, 200)[person])
    fit = hm.HLikelihood(
        lambda ease, loading, f: bernoulli(y, ease[item] + np.append(1, loading)[item] * f),
        {"ease": np.zeros(4), "loading": np.ones(3)},
        groups=person,
        effects=["f"],
    ).fit()

    def marginal(x):
        eta = x[:4, None] + np.outer(np.append(1, x[4:7]), np.sqrt(x[7]) * NODES)
        heights = y.reshape(-1, 4) @ eta - np.logaddexp(0, eta).sum(axis=0)
        return np.log(np.exp(heights) @ WEIGHTS / WEIGHTS.sum()).sum()

    assert_maximises(fit, marginal, 2e-3)
    assert fit.random_effects()["se"].between(0.5, 2).all()


def test_the_default_avoids_a_false_maximum_of_laplaces_method():
    rng, (person, item) = np.random.default_rng(1), np.divmod(np.arange(1500), 5)
    for _ in range(2):  # on the second sample, Laplace's method finds a loading of 13
        pull = np.array([1, 0.8, 1.3, 0.6, 1.1])[item] * rng.normal(0, 1.3, 300)[person]
        y = rng.random(1500) < special.expit(item / 2 - 1 + pull)
    fit = hm.HLikelihood(
        lambda ease, loading, f: bernoulli(y, ease[item] + np.append(1, loading)[item] * f),
        {"ease": np.zeros(5), "loading": np.ones(4)},
        groups=person,
        effects=["f"],
    ).fit()
    assert fit.converged
    assert fit.params.filter(like="loading").max() < 1


def test_informative_dropout():
    rng, t = np.random.default_rng(2), np.arange(5)
    slopes = rng.normal(0, 0.7, (150, 1))
    y = 10 + (slopes - 1) * t + rng.normal(size=(150, 5))
    leaves = (rng.random((150, 5)) < special.expit(-1.5 - 1.5 * slopes)) & (t < 4)
    seen = leaves.cumsum(axis=1) - leaves == 0
    person, time = np.nonzero(seen)

    def loglike(level, trend, sigma, odds, link, b):
        dropout = (time < 4) * bernoulli(leaves[seen], odds + link * b)
        return normal(y[seen], level + (trend + b) * time, sigma) + dropout

    start = {"level": 10, "trend": 0, "sigma": 1, "odds": 0, "link": 0}
    fit = hm.HLikelihood(loglike, start, bounds=SIGMA, groups=person, effects=["b"]).fit()

    def marginal(x):
        b = np.linspace(-4, 4, 101)[:, None, None]
        rows = normal(y, x[0] + (x[1] + b) * t, x[2]) + (t < 4) * bernoulli(leaves, x[3] + x[4] * b)
        heights = (rows * seen).sum(axis=2) + normal(b[:, 0], 0, np.sqrt(x[5]))
        return np.log(0.08 * np.exp(heights).sum(axis=0)).sum()

    assert_maximises(fit, marginal, 2e-3)
    assert abs(fit.params["trend"] + 1) < 2 * fit.bse["trend"]


def test_a_covariate_measured_with_error():
    rng = np.random.default_rng(3)
    truth = rng.normal(1, 1, (300, 1))
    w, y = truth + rng.normal(0, 0.7, (300, 2)), rng.random(300) < special.expit(truth[:, 0] - 1)

    def loglike(a, b, mean, sigma, u):
        x = mean + u
        return bernoulli(y, a + b * x) + normal(w[:, 0], x, sigma) + normal(w[:, 1], x, sigma)

    start = {"a": 0, "b": 0, "mean": 0, "sigma": 1}
    fit = hm.HLikelihood(loglike, start, bounds=SIGMA, groups=np.arange(300), effects=["u"]).fit()

    def marginal(x):
        a, b, mean, sigma, variance = x
        share = variance / (variance + sigma**2 / 2)  # the covariate is normal given w
        given = (
            mean
            + share * (w.mean(axis=1) - mean)
            + np.sqrt(variance * (1 - share)) * NODES[:, None]
        )
        outcome = np.log(WEIGHTS @ np.exp(bernoulli(y, a + b * given)) / WEIGHTS.sum())
        measures = stats.multivariate_normal.logpdf(w, [mean] * 2, variance + sigma**2 * np.eye(2))
        return (outcome + measures).sum()

    assert_maximises(fit, marginal, 2e-3)


GROUP = np.repeat(np.arange(10), 4)
Z = np.sin(np.arange(40.0) ** 2) + np.cos(GROUP**2)


def model(loglike, start, **options):
    return hm.HLikelihood(loglike, start, **{"groups": GROUP, "effects": ["u"]} | options)


def test_a_variance_of_zero():
    y = Z - 0.9 * Z.reshape(10, 4).mean(axis=1)[GROUP]
    own = model(lambda a, sigma, u: normal(y, a + u, sigma), {"a": 0, "sigma": 1}, bounds=SIGMA)
    for method, ddof in (("ML", 0), ("REML", 1)):
        fit = own.fit(method)
        assert fit.variance_components["estimate"].item() == 0
        assert fit.params["sigma"] == approx(y.std(ddof=ddof), rel=1e-5)


@pytest.mark.parametrize("method", ["ML", "HL(1,1)"])
def test_a_parameter_on_its_bound(method):
    options = {"bounds": {"a": (3, None)} | SIGMA}
    fit = model(lambda a, sigma, u: normal(Z, a + u, sigma), {"a": 4, "sigma": 1}, **options).fit(
        method
    )
    held = model(lambda sigma, u: normal(Z, 3 + u, sigma), {"sigma": 1}, bounds=SIGMA).fit(method)
    assert fit.params.tolist() == approx([3, held.params["sigma"]], rel=1e-5)
    assert fit.bse.tolist() == approx([np.nan, held.bse["sigma"]], rel=1e-3, nan_ok=True)
    assert fit.conf_int().loc["a", "lower"] == 3


def test_an_infinite_variance_is_refused():
    pair = np.repeat(np.arange(20), 2)
    own = model(lambda a, u: pair % 2 * (a + u) - np.logaddexp(0, a + u), {"a": 0}, groups=pair)
    with pytest.raises(ValueError, match="variance of u grows without bound"):
        own.fit()


def test_an_infinite_estimate_does_not_look_converged():
    x = np.arange(40) % 4 == 0
    own = model(lambda a, b, u: bernoulli((Z > 0) | x, a + b * x + u), {"a": 0, "b": 0})
    with pytest.warns(hm.ConvergenceWarning, match="b was running to infinity"):
        own.fit("ML")


@pytest.mark.parametrize(
    ("loglike", "options", "message"),
    [
        (lambda a, b, u: normal(Z, a + u, -b), {}, "NaN at the start"),
        (lambda a, b, u: normal(Z, a + u, b)[:10], {}, "wrong shape.*40, as groups has"),
        (lambda a, b, u: normal(Z, a, b), {}, "does not change with the effect u"),
        (lambda a, b, u: normal(Z, a + u, 1), {}, "parameter b is not identified"),
        (lambda a, b, u: normal(Z, a + b * u, 1), {}, r"b, var\(u\) are not identified"),
        (lambda a, b, u: normal(Z, a + u, b), {"groups": np.arange(40)}, "are not identified"),
        (lambda a, b, u: normal(Z, a + u, b), {"groups": [np.nan, *GROUP[1:]]}, "missing in 1"),
        (lambda a, b, u: normal(Z, a + u, b), {"effects": ["a"]}, "none in start"),
        (lambda a, b, u: normal(Z, a + u, b), {"dispersion": ["c"]}, "'c', which is not"),
    ],
)
def test_faults_are_named(loglike, options, message):
    with pytest.raises(ValueError, match=message):
        model(loglike, {"a": 0, "b": 1}, **options).fit("ML")


def test_a_far_null_has_a_score_test():
    rng, groups = np.random.default_rng(3), np.arange(40).repeat(4)
    y = rng.normal(size=40)[groups] * 4 + rng.normal(size=160)
    fit = hm.HLikelihood(
        lambda mu, s2, b: -(np.log(s2) + (y - mu - b) ** 2 / s2) / 2,
        {"mu": 0, "s2": 1},
        bounds={"s2": (0, None)},
        groups=groups,
        effects=["b"],
    ).fit()
    # A statistic that is scaled by the groups' own scores cannot exceed their number.
    assert 30 < fit.tests("s2 = 6")["score"].item() <= 40


def test_anova_compares_by_maximum_likelihood_and_nothing_is_bootstrapped():
    rng, groups = np.random.default_rng(0), np.arange(12).repeat(4)
    x = rng.normal(size=48)
    y = 0.3 * x + rng.normal(size=12)[groups] + rng.normal(size=48)

    def rows(mu, b, slope=0):
        return -((y - mu - slope * x - b) ** 2) / 2

    small = hm.HLikelihood(rows, {"mu": 0}, groups=groups, effects="b").fit("HL(1,1)")
    large = hm.HLikelihood(rows, {"mu": 0, "slope": 0}, groups=groups, effects="b").fit("ML")
    lr = large.tests("slope = 0")["lr"].iloc[0]
    assert hm.anova(large, small)["lr"].iloc[1] == pytest.approx(lr, rel=1e-5)
    with pytest.raises(ValueError, match="neither drawn nor resampled"):
        large.bootstrap_test("slope = 0")


def test_dispersion_names_may_come_from_an_iterator():
    rng, groups = np.random.default_rng(1), np.arange(40) // 4
    y = rng.normal(size=10)[groups] + rng.normal(size=40)
    model = hm.HLikelihood(
        lambda a, s, u: normal(y, a + u, np.exp(s)),
        {"a": 0, "s": 0},
        groups=groups,
        effects=["u"],
        dispersion=iter(["s"]),
    )
    assert model.options["dispersion"] == ["s"]
    # In a balanced layout, REML's residual variance is the mean square within the groups.
    within = y.reshape(10, 4).var(axis=1, ddof=1).mean()
    assert np.exp(2 * model.fit("REML").params["s"]) == approx(within, rel=1e-4)
