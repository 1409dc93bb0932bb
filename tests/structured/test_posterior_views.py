"""Ratios, curves and plots of a posterior, against the plug-in fit and their definitions."""

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats
from scipy.special import softmax

import hlikmodels as hm
from hlikmodels.engine.bayes import averaging
from hlikmodels.engine.bayes.posterior import Posterior
from hlikmodels.inference.mixtures import Mixture, ProbabilityScale

matplotlib.use("Agg")
ROWS = pd.DataFrame({"x": [0.0, 1.0, np.nan], "g": [0, 999, 1]}, index=["seen", "new", "blank"])
TIMES = [0, 0.3, 1]


def clustered(n=600, groups=40, seed=1):
    rng = np.random.default_rng(seed)
    g, x = np.arange(n) % groups, rng.normal(size=n)
    eta = 0.5 * x + 0.6 * rng.normal(size=groups)[g]
    time, limit = rng.exponential(np.exp(-eta)), rng.exponential(3, n)
    status = 1 * (time < limit)
    columns = {"time": np.minimum(time, limit), "status": status, "y": eta + rng.normal(size=n)}
    return pd.DataFrame(columns | {"g": g, "x": x, "cause": status * rng.integers(1, 3, n)})


MODELS = {
    "cox": lambda d: hm.CoxPH("Surv(time, status) ~ x + (1|g)", d),
    "weibull": lambda d: hm.SurvReg("Surv(time, status) ~ x + (1|g)", d),
    "causes": lambda d: hm.CompetingRisks("Surv(time, cause) ~ x + (1|g)", d, frailty_cov="shared"),
    "fine-gray": lambda d: hm.CompetingRisks(
        "Surv(time, cause) ~ x + (1|g)", d, hazard="subdistribution", cause=1
    ),
}


@pytest.fixture(scope="module", params=MODELS)
def posterior(request):
    return MODELS[request.param](clustered()).fit("average")


def test_with_many_clusters_curves_are_near_the_plug_in_ones(posterior):
    found = posterior.survival_function(ROWS, TIMES)
    plain = posterior.plug_in.survival_function(ROWS, TIMES)
    assert list(found) == list(plain)
    assert found["survival"].to_numpy() == approx(plain["survival"], abs=0.01, nan_ok=True)
    assert found["se"].to_numpy() == approx(plain["se"], rel=0.12, nan_ok=True)
    start, later = found[:1], found[found["time"] > 0].dropna()
    assert (start[["survival", "lower", "upper"]] == 1).all(axis=None)
    assert ((later.lower < later.survival) & (later.survival < later.upper)).all()
    assert len(later) == 4


def test_predictions_have_errors(posterior):
    found, plain = (fit.predict(ROWS, se=True) for fit in (posterior, posterior.plug_in))
    assert found.columns.equals(plain.columns)
    assert found.to_numpy() == approx(plain.to_numpy(), rel=0.12, abs=0.02, nan_ok=True)
    means = posterior.predict(ROWS).to_numpy().reshape(3, -1)
    assert found.to_numpy()[:, ::4] == approx(means, nan_ok=True)


def test_plots_draw_a_line_for_each_curve(posterior):
    ax = posterior.plot_survival(ROWS[:2], labels=["a", "b"])
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["a", "b"]
    assert any("90% CrI" in text.get_text() for text in posterior.plot_forest(alpha=0.1).texts)
    plt.close("all")


def test_incidences_and_survival_sum_to_one():
    fit = MODELS["causes"](clustered(200, 8)).fit("average")
    incidence = fit.cumulative_incidence(ROWS[:2], TIMES)
    total = incidence.groupby(["row", "time"], sort=False)["incidence"].sum()
    assert 1 - total.to_numpy() == approx(fit.survival_function(ROWS[:2], TIMES)["survival"])
    assert fit.plot_incidence(ROWS[:2]).get_ylabel() == "Cumulative incidence"
    plt.close("all")


def test_a_weibull_curve_has_the_error_of_draws_from_the_posterior():
    fit, rng = MODELS["weibull"](clustered(300, 10)).fit("average"), np.random.default_rng(0)
    nodes, draws = fit._nodes, []
    for k in rng.choice(len(nodes.weights), 4000, p=nodes.weights):
        beta = nodes.means[k] + nodes.roots[k] @ rng.normal(size=2)
        draws.append(np.exp(-np.exp(-beta.sum() / np.exp(nodes.values[k, 0]))))
    found = fit.survival_function(ROWS[1:2], 1, random=False).iloc[0]
    assert found["se"] == approx(np.std(draws), rel=0.05)
    limits = np.quantile(draws, [0.025, 0.975])
    assert [found["lower"], found["upper"]] == approx(limits, abs=0.1 * found["se"])


@pytest.mark.parametrize("of_failure", [False, True])
def test_limits_of_probabilities_are_quantiles_of_the_mixture(of_failure):
    weights, logs, sds = softmax([0, 1, 0.5]), np.array([-1, 0, 0.4]), np.array([0.2, 0.5, 0.3])
    survival = np.exp(-np.exp(logs))
    means, errors = 1 - survival if of_failure else survival, survival * np.exp(logs) * sds
    scale = ProbabilityScale(of_failure=of_failure)
    mixture = Mixture(weights, *scale.transform(means[:, None], errors[:, None]))
    [limits] = scale.probabilities(mixture.interval(0.1))
    ends = np.log(-np.log(1 - limits if of_failure else limits[::-1]))
    assert [weights @ stats.norm.cdf(end, logs, sds) for end in ends] == approx([0.05, 0.95])


@pytest.mark.parametrize(
    ("family", "name"),
    [("cox", "hazard_ratios"), ("binomial", "odds_ratios"), ("poisson", "rate_ratios")],
)
def test_each_model_has_its_own_ratios(family, name):
    data = clustered(200, 8)
    model = (
        MODELS["cox"](data)
        if family == "cox"
        else hm.HGLM("status ~ x + (1|g)", data, family=family)
    )
    fit = model.fit("average")
    table = getattr(fit, name)(0.1)
    assert list(table) == [f"{name[0].upper()}R", "lower", "upper"]
    assert np.log(table.to_numpy()) == approx(np.column_stack([fit.params, fit.conf_int(0.1)]))
    for other in {"hazard_ratios", "odds_ratios", "rate_ratios", "cumulative_incidence"} - {name}:
        with pytest.raises(ValueError, match="need"):
            getattr(fit, other)()


def test_what_a_posterior_lacks_is_explained():
    fit = hm.HGLM("y ~ x + (1|g)", clustered(200, 8)).fit("average")
    reasons = {
        "tests": "credible",
        "pvalues": "credible",
        "llf": "maximised",
        "simulate": "one value",
    }
    for name, reason in reasons.items():
        with pytest.raises(AttributeError, match=rf"{reason}.*\.plug_in\.{name}"):
            getattr(fit, name)
    assert not hasattr(fit, "nonsense")
    with pytest.raises(ValueError, match="event times"):
        fit.survival_function()


def test_a_sharp_posterior_takes_few_nodes_and_loses_nothing(monkeypatch):
    model, visits, at = MODELS["weibull"](clustered(10_000, 500)), [], Posterior.at
    monkeypatch.setattr(Posterior, "at", lambda *given: visits.append(1) or at(*given))
    coarse = model.fit("average")
    assert len(visits) < 80
    monkeypatch.setattr(averaging, "_SHARP", 0)
    fine = model.fit("average")
    assert coarse.conf_int().to_numpy() == approx(fine.conf_int().to_numpy(), rel=1e-4, abs=1e-5)
    found, expected = coarse.variance_intervals(), fine.variance_intervals()
    assert ((found - expected).abs().max(axis=1) < 0.002 * (found.upper - found.lower)).all()


def test_a_study_takes_posteriors_and_counts_unconverged_ones():
    def generate(rng):
        return clustered(60, 10, rng)

    def averaged(data):
        return hm.HGLM("y ~ x + (1|g)", data).fit("average")

    def sampled(data):
        return hm.HGLM("y ~ x + (1|g)", data).fit("Gibbs", rng=0, chains=2, draws=10)

    analyses = {"averaged": averaged, "sampled": sampled}
    with pytest.warns(hm.ConvergenceWarning, match="3 of 3 replicates of sampled failed: NotConv"):
        found = hm.study(generate, analyses, 3, truth={"x": 0.5, "var(1|g)": 0.36}, rng=1)
    assert found.estimates[["bias", "coverage"]].notna().all(axis=None)
    assert list(found.estimates.index) == [("averaged", "x"), ("averaged", "var(1|g)")]
    assert found.tests.empty and "left out" in found.summary().as_text()
