"""The multivariate normal and t: against R's norm, closed forms and the definitions."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import optimize, stats

import hlikmodels as hm
from hlikmodels.engine.incomplete import sample as sample_module

AIR = hm.datasets.load("airquality")
FORMULA = "~ Ozone + Solar.R + Wind + Temp"
EXACT = ["EM", "ECM", "ECME", "PX-EM"]


def simulate(n, p, df=np.inf, share=0.25, seed=0):
    """The first column is complete, and the others go missing more often where it is high."""
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(n, p)) + rng.normal(size=(n, 1))
    if df < np.inf:
        values /= np.sqrt(rng.chisquare(df, (n, 1)) / df)
    values[:, 1:][rng.random((n, p - 1)) < share * (1 + 0.8 * np.sign(values[:, :1]))] = np.nan
    return pd.DataFrame(values + np.arange(p)).add_prefix("x")


def fit(data, method="EM", **options):
    return hm.MultivariateNormal("~ .", data, **options).fit(method, rng=1)


def loglike(data, mean, scatter, df=np.inf):
    values, total = data.to_numpy(), 0
    seen = ~np.isnan(values)
    for pattern in np.unique(seen, axis=0):
        rows = values[(seen == pattern).all(axis=1)][:, pattern]
        law = stats.multivariate_t(mean[pattern], scatter[np.ix_(pattern, pattern)], df)
        total += np.sum(law.logpdf(rows))
    return total


def unpack(x, p):
    """Read the means, the upper triangle of the covariance, and perhaps the df."""
    upper, covariance = np.triu_indices(p), np.zeros((p, p))
    covariance[upper] = covariance.T[upper] = x[p : p + len(upper[0])]
    df = x[-1] if len(x) > p + len(upper[0]) else np.inf
    return x[:p], covariance * (1 - 2 / df), df


def test_airquality_agrees_with_norm():
    # em.norm of R's norm 1.0.11.1
    result = hm.MultivariateNormal(FORMULA, AIR).fit()
    assert result.mean.to_numpy() == approx([41.87117302, 184.8468062, 9.95751634, 77.88235294])
    row = [1044.018643, 942.5298418, -64.63592769, 209.5635028]
    assert result.covariance.loc["Ozone"].to_numpy() == approx(row)


def test_monotone_pattern_has_a_closed_form():
    # The likelihood factors into x's, and the regression of y on x in the complete rows.
    data = simulate(80, 2)
    both, x = data.dropna(), data["x0"]
    slope, intercept = np.polyfit(both["x0"], both["x1"], 1)
    noise = np.var(both["x1"] - slope * both["x0"])
    leverage = (1 + (x.mean() - both["x0"].mean()) ** 2 / np.var(both["x0"])) / len(both)
    variance = noise * leverage + slope**2 * np.var(x) / len(x)
    result = fit(data)
    assert result.mean["x1"] == approx(intercept + slope * x.mean())
    assert result.bse["x1"] ** 2 == approx(variance)
    complete = (noise + slope**2 * np.var(x)) / len(x)
    assert result.fmi.to_numpy() == approx([0, 1 - complete / variance], abs=1e-6)


def test_complete_data_give_the_three_classical_tests():
    data = simulate(40, 3, share=0)
    gap = (data.mean() - [0.2, 1, 2.3]).to_numpy()
    wald = 40 * gap @ np.linalg.solve(data.cov(ddof=0), gap)
    tests = fit(data).tests("x0 = 0.2, x1 = 1, x2 = 2.3").iloc[0]
    expected = [wald, 40 * np.log1p(wald / 40), wald / (1 + wald / 40)]
    assert list(tests[["wald", "lr", "score"]]) == approx(expected)


@pytest.mark.parametrize("dist", ["normal", "t"])
def test_the_top_and_its_curvature_by_finite_differences(dist):
    data = simulate(120, 3, df=4, share=0.3)
    result, upper = fit(data, dist=dist), np.triu_indices(3)
    x = np.r_[result.mean, result.covariance.to_numpy()[upper], [result.df][: dist == "t"]]

    def f(x):
        return loglike(data, *unpack(x, 3))

    steps = np.eye(len(x)) * 5e-4
    assert result.llf == approx(f(x), abs=1e-8)
    assert [(f(x + a) - f(x - a)) / 1e-3 for a in steps] == approx(np.zeros(len(x)), abs=1e-4)
    hessian = [
        [(f(x + a + b) - f(x + a - b) - f(x - a + b) + f(x - a - b)) / 1e-6 for a in steps]
        for b in steps
    ]
    inverse = -np.linalg.inv(hessian)
    errors = np.r_[result.bse, result.covariance_se.to_numpy()[upper], result.df_se]
    assert result.cov_params().to_numpy() == approx(inverse[:3, :3], rel=1e-4)
    assert errors[: len(x)] == approx(np.sqrt(inverse.diagonal()), rel=1e-3)


@pytest.mark.parametrize("dist", ["normal", "t"])
def test_likelihood_ratio_by_a_general_optimiser(dist):
    data = simulate(100, 2, df=4)
    result = fit(data, dist=dist)

    def fall(x):
        root = np.array([[x[1], 0], [x[2], x[3]]])
        df = np.exp(x[4]) if dist == "t" else np.inf
        return 2 * (result.llf - loglike(data, np.array([x[0], x[0] + 1.4]), root @ root.T, df))

    tests = result.tests("x1 = x0 + 1.4").iloc[0]
    assert tests["lr"] == approx(optimize.minimize(fall, [0, 1, 0.5, 1, 1.5]).fun, abs=1e-6)
    assert tests["score"] == approx(tests["lr"], rel=0.15)
    upper = result.conf_int(method="profile").loc["x1", "upper"]
    assert result.tests(f"x1 = {upper}")["lr_p"].item() == approx(0.05, rel=1e-4)


def test_the_algorithms_climb_by_different_paths_to_one_top():
    data = simulate(200, 3, df=4)
    fits = {method: fit(data, method, dist="t") for method in EXACT}
    for result in fits.values():
        assert result.converged
        assert result.trace["loglike"].diff().min() > -1e-10
        assert result.trace["loglike"].iloc[-1] == approx(result.llf)
        assert result.df == approx(fits["EM"].df, rel=1e-5)
        assert result.scatter.to_numpy() == approx(fits["EM"].scatter.to_numpy(), rel=1e-5)
    assert len({round(result.trace["df"][1], 6) for result in fits.values()}) == 4
    assert len(fits["ECME"].trace) < len(fits["EM"].trace) > len(fits["PX-EM"].trace)


@pytest.mark.parametrize("method", EXACT)
def test_light_tails_give_the_normal(method):
    rng = np.random.default_rng(1)
    data = pd.DataFrame(rng.random((100, 2)), columns=["a", "b"]).mask(rng.random((100, 2)) < 0.1)
    result = fit(data, method, dist="t")
    assert result.converged and result.df == np.inf
    assert result.llf == approx(fit(data).llf, abs=1e-9)
    assert result.trace["loglike"].diff().min() > -1e-10
    assert "no heavier" in result.summary().as_text()


@pytest.mark.parametrize("options", [{}, {"dist": "t"}, {"dist": "t", "df": 5}])
def test_mcem_ends_within_its_error_of_em(options):
    data = simulate(150, 3, df=5)
    exact, drawn = fit(data, **options), fit(data, "MCEM", **options)
    assert drawn.converged and drawn.trace["draws"].is_monotonic_increasing
    assert drawn.trace["draws"].iloc[-1] > 10 * drawn.trace["draws"].iloc[1]
    assert ((drawn.mean - exact.mean).abs() <= 5 * drawn.mc_error + 1e-6).all()
    assert ((drawn.scatter - exact.scatter).abs() <= 5 * drawn.scatter_mc_error + 1e-6).all(
        axis=None
    )
    assert drawn.tests()["lr"].to_numpy() == approx(exact.tests()["lr"].to_numpy(), abs=1e-6)


def test_mcem_is_seeded_and_its_error_is_the_spread_over_seeds():
    model = hm.MultivariateNormal("~ .", simulate(60, 2, share=0.4))
    fits = [model.fit("MCEM", rng=seed, tolerance=0.01) for seed in range(30)]
    misses = np.array([result.mean["x1"] for result in fits]) - model.fit().mean["x1"]
    errors = np.array([result.mc_error["x1"] for result in fits])
    assert np.linalg.norm(misses) == approx(np.linalg.norm(errors), rel=0.35)
    assert model.fit("MCEM", rng=0, tolerance=0.01).mean.equals(fits[0].mean)


def test_littles_test_by_its_definition():
    data = simulate(90, 3)
    result, statistic, df = fit(data), 0, -3
    for _, rows in data.groupby([data[name].isna() for name in data]):
        gap = (rows.mean() - result.mean).dropna()
        statistic += (
            len(rows) * gap @ np.linalg.solve(result.covariance.loc[gap.index, gap.index], gap)
        )
        df += len(gap)
    for test in result.little_test(), fit(data, dist="t", df=4).little_test():
        assert (test.statistic, test.df) == (approx(statistic), df)
        assert test.pvalue == approx(stats.chi2.sf(statistic, df), rel=1e-4)


def test_row_order_units_empty_rows_and_block_size_change_nothing(monkeypatch):
    data = simulate(300, 4)
    plain, factors = fit(data), np.array([1e9, 1e-9, 1, -3])
    monkeypatch.setattr(sample_module, "_BLOCK_CELLS", 1)
    monkeypatch.setattr(sample_module, "_MOST_STACKED", 1)
    changed = fit(data.reindex(range(307)).sample(frac=1, random_state=0) * factors)
    assert (changed.nobs, changed.n_empty) == (300, 7)
    assert (changed.mean / factors).to_numpy() == approx(plain.mean.to_numpy())
    assert (changed.bse / abs(factors)).to_numpy() == approx(plain.bse.to_numpy())
    assert "7 empty" in pickle.loads(pickle.dumps(changed)).summary().as_text()


def test_a_hundred_columns_fit_in_memory_like_that_of_the_data():
    data = simulate(3000, 100, share=0.1)
    tracemalloc.start()
    result = fit(data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.converged and len(result.patterns()) > 2400
    assert peak < 10 * data.to_numpy().nbytes
    assert (result.mean - np.arange(100)).abs().max() < 0.12


def test_patterns_and_their_plot():
    from matplotlib.figure import Figure

    model = hm.MultivariateNormal(FORMULA, AIR)
    table = model.patterns()
    assert list(table.index) == [111, 35, 5, 2]
    assert list(table["Ozone"]) == [False, True, False, True]
    ax = model.fit().plot_patterns(3, ax=Figure().subplots())
    assert ax.get_xticklabels()[0].get_text() == "Ozone (37)"
    assert "2 more" in ax.get_ylabel()


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (lambda d: np.nan, "no values in new"),
        (lambda d: None, "new"),
        (lambda d: "text", "new holds .text."),
        (lambda d: d["x1"] * 0, "one distinct value in new"),
        (lambda d: d["x0"].where(d["x1"].isna()) ** 2, r"never observed together.*\(x1, new\)"),
        (lambda d: d["x0"] - 2 * d["x1"], "singular in x0, x1 and new"),
    ],
)
@pytest.mark.parametrize("method", ["EM", "MCEM"])
def test_errors_name_the_columns(column, message, method):
    with pytest.raises(ValueError, match=message):
        fit(simulate(60, 3).assign(new=column), method)


@pytest.mark.parametrize("method", ["EM", "MCEM"])
def test_an_unfinished_fit_says_so(method):
    with pytest.warns(hm.ConvergenceWarning):
        result = hm.MultivariateNormal(FORMULA, AIR).fit(method, maxiter=2)
    assert not result.converged and "NOT CONVERGED" in result.summary().as_text()


def test_em_arrives_when_nearly_all_the_information_is_missing():
    data = simulate(2000, 2, share=0)
    data["x1"] = data["x1"].where(data["x0"] < -2.5)
    both, result = data.dropna(), fit(data)
    line = np.polyfit(both["x0"], both["x1"], 1)
    assert result.converged and result.fmi["x1"] > 0.99
    assert result.mean["x1"] == approx(np.polyval(line, data["x0"].mean()), abs=1e-5)
    assert result.trace["loglike"].diff().min() > -1e-9


@pytest.mark.parametrize("dist", ["normal", "t"])
def test_a_column_that_is_almost_a_sum_of_others(dist):
    rng, data = np.random.default_rng(2), simulate(300, 2, df=5, share=0)
    data["total"] = data["x0"] + data["x1"] + 1e-3 * rng.standard_t(5, 300)
    data = data.mask(rng.random((300, 3)) < 0.15).dropna(how="all")
    result = fit(data, dist=dist)
    assert result.converged and result.trace["loglike"].diff().min() > -1e-5
    assert result.mean["total"] == approx(result.mean["x0"] + result.mean["x1"], abs=1e-3)
    assert result.t_test("total = x0 + x1").sd.item() == approx(1e-4, rel=0.3)
    assert fit(data, "MCEM", dist=dist).llf == approx(result.llf, abs=0.02)
    [filled] = result.impute(m=1, rng=1)
    assert (filled["total"] - filled["x0"] - filled["x1"]).abs().max() < 0.1


@pytest.mark.parametrize("gap", [1e3, 1e6, 1e10])
@pytest.mark.parametrize("seed", range(4))
def test_a_mean_far_from_its_hypothesis(gap, seed):
    data = pd.DataFrame(np.random.default_rng(seed).normal(size=(50, 2)), columns=["a", "b"])
    data["a"] += gap
    data.loc[:9, "b"] = np.nan
    # The likelihood of b given a is the same under the hypothesis, which leaves that of a.
    squared = data["a"].mean() ** 2 / data["a"].var(ddof=0)
    test = hm.MultivariateNormal("~ a + b", data).fit().tests().loc["a"]
    assert (test["lr"], test["score"]) == approx((50 * np.log1p(squared), 50), rel=1e-5)


def test_a_large_sample_is_extrapolated_to_the_same_maximum():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(200, 5)) + rng.normal(size=(200, 1))
    values[:, 1:][rng.random((200, 4)) < 0.4] = np.nan
    data = pd.DataFrame(values).add_prefix("x")
    plain = hm.MultivariateNormal("~ .", data).fit()
    large = hm.MultivariateNormal("~ .", pd.concat([data] * 2000)).fit()
    assert large.covariance.to_numpy() == approx(plain.covariance.to_numpy(), abs=1e-6)
    assert len(large.trace) < len(plain.trace) / 2
    assert np.diff(large.trace["loglike"]).min() >= 1e-14 * large.llf


@pytest.mark.parametrize("dist", ["normal", "t"])
def test_the_adjusted_profiles_information_is_the_slope_of_its_scores(dist):
    rng = np.random.default_rng(0)
    values = (rng.normal(size=(120, 2)) + rng.normal(size=(120, 1))) / rng.gamma(4, 0.25, (120, 1))
    values[:30, 0] = values[30:50, 1] = np.nan
    fit = hm.MultivariateNormal("~ .", pd.DataFrame(values, columns=["a", "b"]), dist=dist).fit()
    likelihood = fit._labelled.fit.likelihood
    law = likelihood.maximise(np.eye(1, 2), np.array([0.6])).state

    def gradient(move):
        scatter = law.scatter + move[[[2, 3], [3, 4]]]
        moved = type(law)(law.mean + move[:2], scatter, law.df + move[5:].sum())
        return likelihood.scores(moved).sum(axis=0) @ likelihood.basis

    slopes = [(gradient(-move) - gradient(move)) / 2e-4 for move in 1e-4 * likelihood.basis.T]
    assert likelihood.information(law, likelihood.basis) == pytest.approx(
        np.array(slopes), abs=1e-5
    )
