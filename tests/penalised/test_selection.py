"""Variable selection by penalised h-likelihood, beside its definition with dense matrices."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax

import hlikmodels as hm

TRUTH = np.array([0.8, 0, 0, 1, 0, 0, 0.6, 0])
NAMES = [f"x{j}" for j in range(len(TRUTH))]
TERMS = " + ".join(NAMES)
FRAILTY = f"Surv(time, event) ~ {TERMS} + (1|g)"


def clustered(seed, clusters=25, size=5):
    rng, n = np.random.default_rng(seed), clusters * size
    lags = np.abs(np.subtract.outer(range(len(TRUTH)), range(len(TRUTH))))
    X = rng.multivariate_normal(np.zeros(len(TRUTH)), 0.5**lags, n, method="cholesky")
    g = np.arange(n) // size
    eta = X @ TRUTH + rng.normal(0, 0.8, clusters)[g]
    death, end = rng.exponential(np.exp(-eta)), rng.exponential(4, n)
    return pd.DataFrame(X, columns=NAMES).assign(
        g=g,
        time=np.minimum(death, end),
        event=death < end,
        y=3 * (eta + rng.normal(size=n)),
        count=rng.poisson(np.exp(eta / 2)),
        binary=rng.logistic(size=n) < eta,
    )


def dense_frailty(data, beta, variance, touching):
    """Return h, p_v, and p_βv with `touching` added to the non-zero coefficients' information."""
    X, Z = data[NAMES].to_numpy(), np.eye(data.g.max() + 1)[data.g]
    time, event, q = data.time.to_numpy(), data.event.to_numpy(), Z.shape[1]
    at_risk, v = time >= time[event, None], np.zeros(q)
    for _ in range(12):
        eta = X @ beta + Z @ v
        shares = softmax(np.where(at_risk, eta, -np.inf), axis=1)
        W = np.diag(shares.sum(axis=0)) - shares.T @ shares
        H = Z.T @ W @ Z + np.eye(q) / variance
        v += np.linalg.solve(H, Z.T @ (event - shares.sum(axis=0)) - v / variance)
    h = np.log(shares[np.arange(event.sum()), np.flatnonzero(event)]).sum()
    h -= (v @ v / variance + q * np.log(2 * np.pi * variance)) / 2
    B = np.hstack([X[:, beta != 0], Z])
    joint = B.T @ W @ B + np.diag(np.append(touching[beta != 0], np.full(q, 1 / variance)))
    return np.array([h, *(h - np.linalg.slogdet(M / (2 * np.pi))[1] / 2 for M in (H, joint))])


def assert_balanced(scores, beta, slopes):
    assert 0 < np.count_nonzero(beta) < len(beta)
    assert_allclose(scores[beta != 0], (slopes * np.sign(beta))[beta != 0], atol=1e-5)
    assert (np.abs(scores) < slopes)[beta == 0].all()


@pytest.mark.parametrize("method", ["HL(0,1)", "HL(1,1)", "ML"])
@pytest.mark.parametrize("penalty", ["lasso", "adaptive lasso", "scad", "elastic net"])
def test_frailty_equations(penalty, method):
    data, alpha = clustered(1), 0.18 if penalty == "scad" else 0.04
    model, n = hm.CoxPH(FRAILTY, data), len(data)
    if penalty == "elastic net":
        fit = model.fit_regularized(2 * alpha, 0.5, standardize=False, method=method)
    else:
        fit = model.select_variables(penalty, alpha, standardize=False, method=method)
    beta, variance = fit.params.to_numpy(), fit.variance_components["estimate"].iloc[0]
    slopes = np.full(len(beta), alpha)
    if penalty == "scad":
        slopes = np.clip((3.7 * alpha - np.abs(beta)) / 2.7, 0, alpha)
    elif penalty == "adaptive lasso":
        slopes /= model.fit(method).params.abs().to_numpy()
    elif penalty == "elastic net":
        slopes += alpha * np.abs(beta)
    touching = n * slopes / np.where(beta, np.abs(beta), 1)

    def derivative(step, variance_step):
        above = dense_frailty(data, beta + step, variance + variance_step, touching)
        return (above - dense_frailty(data, beta - step, variance - variance_step, touching)) / 2e-5

    scores = [derivative(step, 0)[int(method != "HL(0,1)")] for step in 1e-5 * np.eye(len(beta))]
    assert_balanced(np.array(scores) / n, beta, slopes)
    assert variance > 0.05
    assert derivative(0, 1e-5)[1 if method == "ML" else 2] == pytest.approx(0, abs=1e-4)
    assert fit.llf == pytest.approx(dense_frailty(data, beta, variance, touching)[1], abs=1e-5)


def test_linear_mixed_model_minimises_a_penalised_sum_of_squares():
    data = clustered(2)
    fit = hm.HGLM(f"y ~ {TERMS} + (1|g)", data).fit_regularized(0.3, standardize=False)
    # Given the predicted effects, it is an ordinary lasso.
    residuals = data.y - fit.fittedvalues
    assert residuals.mean() == pytest.approx(0, abs=1e-6)
    scores = residuals @ data[NAMES].to_numpy() / len(data)
    assert_balanced(scores, fit.params[NAMES].to_numpy(), np.full(len(NAMES), 0.3))


@pytest.mark.filterwarnings("ignore::hlikmodels.HlikWarning")
@pytest.mark.parametrize(
    "build",
    [
        lambda data: hm.CoxPH(FRAILTY, data),
        lambda data: hm.CoxPH(FRAILTY, data, frailty="gamma"),
        lambda data: hm.CoxPH(FRAILTY, data, convention="sas"),
        lambda data: hm.HGLM(f"y ~ {TERMS} + (x0|g)", data),
        lambda data: hm.HGLM(f"count ~ {TERMS} + (1|g)", data, family="poisson"),
        lambda data: hm.HGLM(f"count ~ {TERMS} + (1|g)", data, family="quasipoisson"),
        lambda data: hm.SurvReg(FRAILTY, data),
        lambda data: hm.HGLM(f"binary ~ {TERMS} + (1|g)", data, family="binomial"),
    ],
)
def test_a_vanishing_penalty_gives_the_ordinary_fit(build):
    data = clustered(3)
    model = build(data)
    plain = model.fit()
    for fit in (model.fit_regularized(0), model.fit_regularized(1e-9)):
        assert_allclose(fit.params, plain.params, atol=1e-3)
        expected = plain.variance_components[["estimate"]]
        assert_allclose(fit.variance_components, expected, rtol=1e-3, atol=1e-5)
        assert_allclose(fit.predict(data[:9]), plain.predict(data[:9]), rtol=1e-3, atol=1e-3)


def test_recovery():
    samples = [clustered(seed, 60) for seed in range(6)]
    oracles = [hm.CoxPH("Surv(time, event) ~ x0 + x3 + x6 + (1|g)", d).fit() for d in samples]
    scad, adaptive = (
        [hm.CoxPH(FRAILTY, data).select_variables(penalty, alphas=15) for data in samples]
        for penalty in ("scad", "adaptive lasso")
    )
    for fits in (scad, adaptive):
        estimates = np.array([fit.params for fit in fits])
        assert estimates[:, TRUTH != 0].all()
        assert (estimates[:, TRUTH == 0] == 0).mean() > 0.9
    assert_allclose(np.mean([fit.params for fit in scad], axis=0), TRUTH, atol=0.1)
    # SCAD does about as well as knowing the true model; the adaptive lasso still shrinks a little.
    known, found, shrunk = (
        np.mean([fit.variance_components["estimate"] for fit in fits])
        for fits in (oracles, scad, adaptive)
    )
    assert found == pytest.approx(known, rel=0.05)
    assert shrunk < found


def test_effects_may_leave_no_residual_variance():
    model = hm.HGLM("distance ~ age + Sex + ar1(age|Subject)", hm.datasets.load("orthodont"))
    assert "age" in model.select_variables(alphas=10).selected


def test_duplicate_columns_leave_exact_zeros():
    data = clustered(6).assign(x1=lambda d: d.x0, x2=lambda d: d.x0 + d.x7 / 100)
    path = hm.CoxPH(FRAILTY, data).regularization_path(alphas=15).abs()
    assert len(path) == 15 and ((path == 0) | (path > 1e-6)).all(axis=None)


@pytest.mark.parametrize("hazard", ["cause-specific", "subdistribution"])
def test_competing_risks(hazard):
    data = clustered(7, 40).assign(cause=lambda d: np.where(d.event, 1, 2 * (d.index % 2)))
    options = {"cause": 1} if hazard == "subdistribution" else {"frailty_cov": "independent"}
    formula = "Surv(time, cause) ~ x0 + x3 + x6 + x7 + (1|g)"
    fit = hm.CompetingRisks(formula, data, hazard=hazard, **options).select_variables(alphas=10)
    first = fit.params if hazard == "subdistribution" else fit.params[1]
    assert list(first.index[first != 0]) == ["x0", "x3", "x6"]


def test_cause_specific_lasso_is_a_lasso_for_each_cause():
    data = hm.datasets.load("mgus2")
    fit = hm.CompetingRisks("Surv(time, cause) ~ age + sex + mspike", data).fit_regularized(0.01)
    for cause in (1, 2):
        alone = hm.CoxPH(f"Surv(time, cause == {cause}) ~ age + sex + mspike", data)
        assert_allclose(fit.params[cause], alone.fit_regularized(0.01).params, rtol=1e-5)


@pytest.mark.parametrize("formula", [FRAILTY, f"Surv(time, event) ~ {TERMS}"])
def test_bic_and_its_choice(formula):
    model = hm.CoxPH(formula, clustered(4))
    fit = pickle.loads(pickle.dumps(model.select_variables()))
    table, variances = fit.tuning, "|" in formula
    expected = -2 * table["llf"] + (table["nonzero"] + variances) * np.log(fit.n_events)
    assert_allclose(table["criterion"], expected)
    assert table["criterion"][fit.alpha] == pytest.approx(expected.min())
    assert fit.selected == list(fit.path.columns[fit.path.loc[fit.alpha] != 0])
    assert_allclose(model.select_variables(alpha=fit.alpha).params, fit.params, atol=1e-6)
    assert ("var(1|g)" in fit.summary().as_text()) == variances


def test_scad_by_hand():
    # With orthonormal columns, SCAD zeroes up to α, shrinks by α up to 2α, and spares from 3.7α.
    X = np.linalg.qr(np.random.default_rng(0).normal(size=(40, 4)))[0] * 40**0.5
    data = pd.DataFrame(X, columns=list("abcd")).assign(y=X @ [0.5, -1.5, 3, 5])
    fit = hm.GLM("y ~ 0 + a + b + c + d", data).select_variables("scad", 1, standardize=False)
    assert_allclose(fit.params, [0, -0.5, (2.7 * 3 - 3.7) / 1.7, 5], rtol=1e-6)


@pytest.mark.parametrize("penalty", ["lasso", "adaptive lasso", "scad"])
@pytest.mark.parametrize("random", ["", " + (1|g)"])
def test_more_columns_than_rows(penalty, random):
    noise = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 250))).add_prefix("z")
    formula = f"Surv(time, event) ~ {TERMS} + {' + '.join(noise)}{random}"
    fit = hm.CoxPH(formula, clustered(5, 40).join(noise)).select_variables(penalty, alphas=25)
    assert {"x0", "x3"} <= set(fit.selected) and len(fit.selected) <= 5
    assert "extended BIC" in fit.summary().as_text()


def test_unsupported_requests():
    model = hm.CoxPH(FRAILTY, clustered(1))
    for call, message in [
        (lambda: model.select_variables("mcp"), "penalty='mcp'"),
        (lambda: model.select_variables(method="PPL"), "no penalised form"),
        (lambda: model.fit_regularized(folds=5), "BIC chooses"),
        (lambda: model.select_variables(alphas=3).alpha_1se, "no standard error"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.parametrize("method", ["HL(1,1)", "ML"])
def test_parametric_survival_curves_with_effects(method):
    data = clustered(1)
    fit = hm.SurvReg(FRAILTY, data).fit_regularized(0.02, method=method)
    effects = fit.random_effects()["estimate"].to_numpy()
    eta = fit.model.design.X @ fit.params + effects[data.g]
    expected = np.exp(-((0.5 / np.exp(eta)) ** (1 / fit.scale)))
    assert_allclose(fit.survival_function(data, 0.5)["survival"], expected)


@pytest.mark.parametrize(
    "build",
    [
        lambda d: hm.CoxPH(f"Surv(time, event) ~ {TERMS}", d),
        lambda d: hm.CompetingRisks("Surv(time, cause) ~ x0 + x3", d),
        lambda d: hm.CompetingRisks("Surv(time, cause) ~ x0", d, hazard="subdistribution", cause=1),
        lambda d: hm.SurvReg(f"Surv(time, event) ~ {TERMS}", d),
        lambda d: hm.GLM(f"event ~ {TERMS}", d, family="binomial"),
    ],
)
def test_bic_and_names_are_those_of_the_ordinary_fit(build):
    model = build(clustered(2, clusters=50).assign(cause=lambda d: d.event * (1 + d.g % 2)))
    fit, ordinary = model.select_variables("lasso", alphas=[1e-9]), model.fit()
    assert fit.params.index.equals(ordinary.params.index)
    assert_allclose(fit.tuning["criterion"], ordinary.bic)
