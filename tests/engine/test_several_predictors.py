"""Several predictors: every solver against dense matrices, and fits against glmmTMB."""

import json
from dataclasses import dataclass, replace
from itertools import combinations_with_replacement
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from differences import check_partials, jacobian
from pytest import approx
from scipy import stats
from scipy.linalg import block_diag
from scipy.special import expit, gammaln, log_expit, roots_hermitenorm
from structured import dense

import hlikmodels as hm
from hlikmodels.engine.estimate import estimate
from hlikmodels.engine.mixed import methods, quadrature
from hlikmodels.engine.mixed.effects import Effects, EffectTerm, stack_predictors
from hlikmodels.engine.mixed.mode import MixedModel
from hlikmodels.engine.mixed.null_space import NullSpaces
from hlikmodels.engine.predictor import Predictor
from hlikmodels.engine.problem import Regression
from hlikmodels.engine.solvers.banded import BandedSolver
from hlikmodels.engine.solvers.base import Submodel
from hlikmodels.engine.solvers.choice import choose_solver
from hlikmodels.engine.solvers.dense import BorderedSolver, DenseSolver
from hlikmodels.engine.spec import Options, Spec
from hlikmodels.latent.normal import Normal
from hlikmodels.responses.censored import Censored
from hlikmodels.responses.families import GammaFamily, Gaussian
from hlikmodels.responses.glm import GLMResponse
from hlikmodels.responses.links import LOG, MEAN_LINKS
from hlikmodels.responses.negative_binomial import NegativeBinomial, NegativeBinomialResponse
from hlikmodels.responses.rows import RowResponse
from hlikmodels.responses.tails import MinimumExtreme

REFERENCE = json.loads((Path(__file__).parents[1] / "reference" / "predictors.json").read_text())


@dataclass(frozen=True)
class Hurdle(RowResponse):
    """A zero with probability expit(ζ), and otherwise a Poisson count that is not 0."""

    predictors, mean_predictors = ("mean", "zero"), 2

    def log_density(self, predictors):
        (eta, zeta), y, zero = predictors, self.y, self.y == 0
        rate, p = np.exp(eta), expit(zeta)
        mean = rate / -np.expm1(-rate)
        variance = mean * (1 + rate - mean)
        count = y * eta - rate - np.log(rate / mean) - gammaln(y + 1)
        return {
            (): np.where(zero, log_expit(zeta), log_expit(-zeta) + count),
            (0,): ~zero * (y - mean),
            (0, 0): ~zero * -variance,
            (0, 0, 0): ~zero * -(variance * (1 + rate - 2 * mean) + mean * rate),
            (1,): zero - p,
            (1, 1): -p * (1 - p),
            (1, 1, 1): -p * (1 - p) * (1 - 2 * p),
        }

    @property
    def escapes(self):
        zero = self.y == 0  # whose rate has no effect at all
        return np.array([np.where(zero, np.nan, -1.0 * (self.y == 1)), np.where(zero, 1.0, -1.0)])


class Counts(RowResponse):
    """The first part of a hurdle alone."""

    def log_density(self, predictors):
        both = Hurdle(self.y).log_density([*predictors, np.zeros(self.n)])
        return {order: values for order, values in both.items() if not any(order)}


@dataclass(frozen=True)
class Trinomial(RowResponse):
    """Levels 0, 1 and 2, with the log odds of the last two against the first."""

    predictors, mean_predictors = ("first", "second"), 2

    def log_density(self, predictors):
        total = np.logaddexp(0, np.logaddexp(*predictors))
        p, found = np.exp(predictors - total), {}
        found[()] = np.choose(self.y, [0, *predictors]) - total
        for j in range(2):
            found[j,] = (self.y == j + 1) - p[j]
            for k in range(j, 2):
                found[j, k] = -p[j] * ((j == k) - p[k])
                for m in range(k, 2):
                    change = ((j == m) - p[m]) * ((j == k) - p[k]) - p[k] * ((k == m) - p[m])
                    found[j, k, m] = -p[j] * change
        return found


@dataclass(frozen=True)
class Ordinal(RowResponse):
    """Levels 0, 1 and 2, with P(Y ≤ j) = expit(θⱼ − η): each threshold is a predictor."""

    predictors = ("location", "first", "second")

    def start(self, X, offset):
        return np.zeros(X.shape[1]), [-1.0, 1.0]

    def log_density(self, predictors):
        (eta, *thresholds), y = predictors, self.y
        F = expit([threshold - eta for threshold in thresholds])
        signs = np.array([1.0 * (y == j) - (y == j + 1) for j in range(2)])
        chance = (y == 2) + (signs * F).sum(axis=0)
        slopes = F * (1 - F) * np.array([1 + 0 * F, 1 - 2 * F, 1 - 6 * F * (1 - F)])
        moves = np.array([[-1, -1], [1, 0], [0, 1]])  # of each θⱼ − η with each predictor

        def of(*order):
            return moves[list(order)].prod(axis=0) @ (signs * slopes[len(order) - 1]) / chance

        found = {(): np.log(chance)} | {(a,): of(a) for a in range(3)}
        for a, b in combinations_with_replacement(range(3), 2):
            found[a, b] = of(a, b) - of(a) * of(b)
            for c in range(b, 3):
                pairs = of(a) * of(b, c) + of(b) * of(a, c) + of(c) * of(a, b)
                found[a, b, c] = of(a, b, c) - pairs + 2 * of(a) * of(b) * of(c)
        return found


def simulate(n=240, seed=3):
    rng = np.random.default_rng(seed)
    g = np.arange(n) % 12
    data = pd.DataFrame({"x": rng.normal(size=n), "g": g, "top": g // 3})
    data = data.assign(h=rng.integers(5, size=n), t=rng.permutation(n) % 20)
    eta = 0.5 + 0.4 * data.x + 0.6 * rng.normal(size=12)[g]
    second = -0.5 + 0.3 * data.x + 0.6 * rng.normal(size=12)[g]
    return data.assign(
        y=eta + np.exp(second / 2) * rng.normal(size=n),
        count=rng.poisson(np.exp(1 + eta)) * (rng.random(n) > expit(second)),
        level=(rng.gumbel(size=(3, n)) + np.array([0 * eta, eta, second])).argmax(axis=0),
    )


DATA = simulate()
N, X = len(DATA), np.column_stack([np.ones(len(DATA)), DATA.x])
Y, COUNT, LEVEL = DATA.y.to_numpy(), 1.0 * DATA["count"].to_numpy(), DATA.level.to_numpy()
RESPONSES = {
    "location-scale": GLMResponse(Gaussian(MEAN_LINKS["identity"], Y)),
    "trinomial": Trinomial(LEVEL),
    "censored": Censored(MinimumExtreme(), np.minimum(Y, 1.5), np.where(Y < 1.5, Y, np.inf)),
    "negative binomial": NegativeBinomialResponse(NegativeBinomial(LOG, COUNT)),
    "hurdle": Hurdle(COUNT),
}


def regress(response, design=X):
    return Regression(response, design, further={response.predictors[1]: Predictor(design)})


def fit(regression, terms=None, **options):
    return estimate(Spec(regression, Effects(terms) if terms else None, Options(**options)))


def intercepts(codes, *predictors):
    """Return a term with correlated intercepts in these predictors."""
    codes, width = pd.factorize(codes, sort=True)[0], len(predictors)
    law = Normal(codes.max() + 1, width)
    return EffectTerm("term", law, codes, np.ones((len(codes), width)), predictors)


# Each gives a term, its θ, and the covariance of its effects.
def plain(name, *predictors):
    term, matrix = intercepts(DATA[name], *predictors), np.array([[0.4, 0.15], [0.15, 0.3]])
    theta = [0.4] if len(predictors) == 1 else [0.4, 0.3, 0.15]
    return (
        term,
        theta,
        np.kron(matrix[: len(predictors), : len(predictors)], np.eye(term.law.levels)),
    )


def series(text, predictor):
    term = replace(hm.HGLM(f"y ~ x + {text}", DATA).effects.terms[0], predictors=(predictor,))
    if text == "ar1(t)":
        return term, [0.3, 0.6], 0.3 * 0.6 ** np.abs(np.arange(20)[:, None] - np.arange(20))
    return term, [0.05], 0.05 * dense.intrinsic(dense.differences(20, [1, -1]), [np.ones(20)])[0]


def bordered(effects):
    core = Submodel(effects, [0])
    return BorderedSolver(core, BandedSolver(core.effects), Submodel(effects, [1]))


LAYOUTS = {
    "Nested": lambda: [plain("g", 0, 1), plain("top", 1)],
    "Nested, second only": lambda: [plain("g", 1)],
    "Crossed": lambda: [plain("g", 0, 1), plain("h", 1, 0)],
    "Banded": lambda: [series("ar1(t)", 1), plain("t", 0, 1)],
    "Constrained": lambda: [series("rw1(t)", 1), plain("g", 0, 1)],
    "Bordered": lambda: [series("ar1(t)", 1), plain("h", 0, 1)],
    "Dense": lambda: [plain("g", 0, 1), plain("h", 1)],
}
FORCED = {"Bordered": bordered, "Dense": lambda effects: DenseSolver()}
COEFFICIENTS = np.array([0.6, 0.3, -0.3, 0.2])


def build(name, parts, make_solver=None):
    """Return a mixed model, and parameters away from its estimates."""
    terms, thetas, _ = zip(*parts, strict=True)
    regression, effects = stack_predictors(regress(RESPONSES[name]), Effects(terms))
    ranges = tuple(law.range(np.ones(law.width), np.ones(law.width)) for law in effects.laws)
    solver = make_solver(effects) if make_solver else choose_solver(regression.response, effects)
    model = MixedModel(regression, effects, solver, ranges)
    return model, np.concatenate([COEFFICIENTS, *thetas])


def settled(method, model, x):
    return method.at(model, x, method.at(model, x, method.at(model, x, None)))


def by_hand(name):
    """Return the log-likelihood of both predictors, its gradient and its dense W."""

    def expand(both):
        a, b = both.reshape(2, N)
        if name == "trinomial":
            p = np.exp([a, b]) / (1 + np.exp(a) + np.exp(b))
            value = np.log(np.choose(LEVEL, [1 - p.sum(axis=0), *p])).sum()
            gradient, W = [LEVEL == 1, LEVEL == 2] - p, np.eye(2)[..., None] * p - p[:, None] * p
        else:
            pull, square = (Y - a) * np.exp(-b), (Y - a) ** 2 * np.exp(-b)
            value = stats.norm.logpdf(Y, a, np.exp(b / 2)).sum()
            gradient, W = [pull, (square - 1) / 2], [[np.exp(-b), pull], [pull, square / 2]]
        return value, np.ravel(gradient), np.block([[np.diag(w) for w in row] for row in W])

    return expand


@pytest.mark.parametrize("name", ["location-scale", "trinomial"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_solver_gives_the_likelihoods_of_dense_matrices(layout, name):
    parts = LAYOUTS[layout]()
    model, x = build(name, parts, FORCED.get(layout))
    assert type(model.solver).__name__ == layout.split(",")[0] + "Solver"
    Z = np.hstack(
        [
            np.kron(np.eye(2)[:, [k]], np.eye(term.law.levels)[term.codes])
            for term, *_ in parts
            for k in term.predictors
        ]
    )
    covariance, both = block_diag(*(part[2] for part in parts)), block_diag(X, X)
    p = model.p  # the restricted likelihood does not integrate over the scale's coefficients
    offset, expand = both[:, p:] @ x[p:4], by_hand(name)
    expected = dense.laplace(
        lambda eta: expand(eta + offset), both[:, :p], x[:p], Z, covariance, covariance[:, :0]
    )
    found = [settled(method, model, x).value for method in (methods.LAPLACE, methods.RESTRICTED)]
    assert found == approx(expected, abs=1e-7)


def check_gradient(method, model, x):
    centre = settled(method, model, x)
    slopes = jacobian(lambda y: method.at(model, y, centre).value, x)
    assert centre.gradient == approx(slopes, rel=2e-5, abs=2e-5)


@pytest.mark.parametrize("name", ["location-scale", "trinomial"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_solver_gives_the_slopes_of_its_likelihoods(layout, name):
    for method in (methods.LAPLACE, methods.RESTRICTED):
        check_gradient(method, *build(name, LAYOUTS[layout](), FORCED.get(layout)))


@pytest.mark.parametrize("name", RESPONSES)
def test_slopes_of_each_response_with_correlated_effects_in_both_predictors(name):
    model, x = build(name, [plain("g", 0, 1)])
    for method in (methods.LAPLACE, methods.RESTRICTED, quadrature.adaptive(model, 3)):
        check_gradient(method, model, x)


def test_quadrature_gives_the_integral_over_location_and_scale():
    model, x = build("location-scale", [part := plain("g", 0, 1)])
    axis = np.linspace(-4, 4, 201)
    v = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    prior = stats.multivariate_normal.pdf(v, cov=part[2][::12, ::12]) * np.diff(axis)[0] ** 2
    rows = stats.norm.logpdf(Y, X @ x[:2] + v[:, :1], np.exp((X @ x[2:4] + v[:, 1:]) / 2))
    expected = np.log(prior @ np.exp(rows @ np.eye(12)[DATA.g])).sum()
    assert settled(quadrature.adaptive(model, 15), model, x).value == approx(expected, abs=1e-6)
    assert abs(settled(methods.LAPLACE, model, x).value - expected) > 0.01


def test_propagation_is_exact_for_an_effect_of_each_row_beside_a_second_mean_predictor():
    model, x = build("trinomial", [(intercepts(np.arange(N), 0), [0.8], None)])
    z, weights = roots_hermitenorm(40)
    rows = [
        RESPONSES["trinomial"].log_density([X @ x[:2] + 0.8**0.5 * each, X @ x[2:4]])[()]
        for each in z
    ]
    expected = np.log(weights @ np.exp(rows) / weights.sum()).sum()
    assert settled(methods.EP, model, x).value == approx(expected, abs=1e-3)
    centre = settled(methods.EP, model, x)
    exact = settled(quadrature.adaptive(model, 25), model, x)
    assert centre.gradient == approx(exact.gradient, abs=2e-3)


def test_propagation_gives_the_errors_of_quadrature_in_both_mean_predictors():
    regression, terms = regress(RESPONSES["trinomial"]), [intercepts(DATA.g, 0)]
    found, exact = fit(regression, terms, method="EP"), fit(regression, terms, quadrature=25)
    assert found.coefficients == approx(exact.coefficients, abs=2e-3)
    assert found.covariance == approx(exact.covariance, abs=5e-4)


@pytest.mark.parametrize("method", ["EP", "EQL", "HL(1,2)"])
def test_methods_that_need_the_effects_in_the_mean_say_so(method):
    with pytest.raises(ValueError, match="needs every random effect to enter the first"):
        fit(regress(RESPONSES["trinomial"]), [intercepts(DATA.g, 1)], method=method)


def test_effects_in_the_root_of_a_scale_are_refused():
    response = NegativeBinomialResponse(NegativeBinomial(LOG, COUNT), root_scale=True)
    with pytest.raises(ValueError, match="effects in the dispersion need predictors that can take"):
        fit(Regression(response, X), [intercepts(DATA.g, 1)])


def against_glmmtmb(name):
    """Return a regression, its terms, and the second predictor's multiple of glmmTMB's."""
    if name in ("gaussian", "gamma"):
        data = hm.datasets.load("sleepstudy")
        y, x, groups = data.Reaction.to_numpy(), data.Days, [data.Subject] * 2
        family = Gaussian(MEAN_LINKS["identity"], y) if name == "gaussian" else GammaFamily(LOG, y)
        response = GLMResponse(family)
    else:
        data = hm.datasets.load("grouseticks")
        y, x = 1.0 * data.TICKS.to_numpy(), (data.HEIGHT - 460) / 40
        groups, response = [data.BROOD, data.LOCATION], Hurdle(y)
        if name == "nbinom2":
            groups, response = groups[::-1], NegativeBinomialResponse(NegativeBinomial(LOG, y))
    terms = [intercepts(codes, k) for k, codes in enumerate(groups)]
    unit = {"gaussian": 2, "hurdle": 1}.get(name, -1)  # it models log σ, and the log of a shape
    return regress(response, np.column_stack([np.ones(len(y)), x])), terms, unit


@pytest.mark.parametrize("name", ["gaussian", "gamma", "nbinom2", "hurdle"])
def test_random_effects_in_both_predictors_give_the_figures_of_glmmtmb(name):
    regression, terms, unit = against_glmmtmb(name)
    found, given = fit(regression, terms, method="ML"), REFERENCE[name]
    units, parameters = np.array([1, 1, unit, unit, 1, unit**2]), found.parameters
    assert found.convergence.converged
    assert found.loglike == approx(given["llf"], abs=1e-6)
    expected = [*given["mean"], *given["second"], *given["variances"]]
    assert parameters.estimates / units == approx(expected, rel=2e-4, abs=1e-5)
    errors = np.sqrt(parameters.covariance.diagonal()) / np.abs(units)
    assert errors[:4] == approx(given["se"], rel=1e-3)


@pytest.mark.parametrize("nodes", [0, 1, 10])
def test_thresholds_as_predictors_give_the_figures_of_ordinal(nodes):
    data, given = hm.datasets.load("epil"), REFERENCE[f"ordinal{nodes}"]
    regression = Regression(Ordinal(np.digitize(data.y, [3, 8])), data[["lbase"]].to_numpy())
    terms = [intercepts(data.subject, 0)] if nodes else None
    found = fit(regression, terms, quadrature=nodes or None)
    assert found.loglike == approx(given["llf"], abs=1e-4)
    assert found.parameters.estimates[:3] == approx(given["estimates"], abs=2e-4)
    assert found.parameters.covariance.diagonal()[:3] ** 0.5 == approx(given["se"], rel=1e-3)


def test_the_second_order_term_of_a_hurdle_is_that_of_its_counts():
    terms, used = [intercepts(DATA.g, 0)], np.flatnonzero(COUNT)
    both = fit(regress(RESPONSES["hurdle"]), terms, method="HL(1,2)")
    counts = Regression(Counts(COUNT), X).take(used)
    alone = fit(counts, [terms[0].take(used, None)], method="HL(1,2)")
    assert both.parameters.estimates[[0, 1, 4]] == approx(alone.parameters.estimates, rel=1e-4)


def test_directions_without_a_prior_are_judged_in_their_own_predictor():
    marked = 1.0 * ((COUNT > 1) & (np.arange(N) < 30))
    regression = Regression(RESPONSES["hurdle"], X)  # whose zero part is a constant
    counts, zeros = NullSpaces(regression), NullSpaces(regression, 1)
    assert [each.aliased(X).shape[1] for each in (counts, zeros)] == [2, 1]
    assert [each.escapes(marked) for each in (counts, zeros)] == [False, True]
    assert [each.admit(marked[:, None]) for each in (counts, zeros)] == [True, False]


def test_h_likelihood_takes_the_scale_and_the_variances_from_the_restricted_likelihood():
    parts = [plain("g", 0, 1)]
    found = fit(regress(RESPONSES["location-scale"]), [parts[0][0]], method="HL(1,1)")
    model, x = build("location-scale", parts)[0], found.parameters.estimates
    assert found.convergence.converged
    assert settled(methods.LAPLACE, model, x).gradient[:2] == approx(0, abs=1e-4)
    assert settled(methods.RESTRICTED, model, x).gradient[2:] == approx(0, abs=1e-4)
    assert np.abs(settled(methods.LAPLACE, model, x).gradient[2:]).max() > 0.1


@pytest.mark.parametrize("name", ["hurdle", "trinomial"])
def test_derivatives_of_the_families_written_here(name):
    response = replace(RESPONSES[name], weights=np.arange(N) % 3 / 2).take(np.arange(12))
    check_partials(response, [np.linspace(-1, 1, 12), np.linspace(0.5, -2, 12)])


def test_derivatives_of_the_ordinal_family():
    check_partials(Ordinal(LEVEL), [X[:, 1], np.full(1, -0.5), np.full(1, 0.7)])


def test_a_hurdle_is_a_logistic_regression_beside_a_model_of_the_counts():
    found = fit(regress(RESPONSES["hurdle"]))
    zeros = hm.GLM("I(count == 0) ~ x", DATA, family="binomial").fit()
    assert found.coefficients[2:] == approx(zeros.params.to_numpy())
    assert found.covariance[2:, 2:] == approx(zeros.cov_params().to_numpy(), rel=1e-5)


def test_each_mean_predictor_is_conditioned_and_aliased_by_itself():
    expected = fit(regress(RESPONSES["trinomial"]))
    awkward = Predictor(np.column_stack([X[:, 0], 1e6 + X[:, 1], 2 * X[:, 0]]))
    found = fit(Regression(RESPONSES["trinomial"], X, further={"second": awkward}))
    assert found.aliased.tolist() == [False] * 4 + [True]
    assert found.loglike == approx(expected.loglike)
    assert found.coefficients[[0, 1, 3]] == approx(expected.coefficients[[0, 1, 3]])


@pytest.mark.parametrize("mixed", [False, True])
def test_separation_in_the_second_predictor(mixed):
    marked = (COUNT > 0) & (np.arange(N) < 30)  # a category without zeros
    terms = [intercepts(DATA.g, 0), intercepts(DATA.g, 1)] if mixed else None

    def with_zero_part(predictor):
        return fit(Regression(RESPONSES["hurdle"], X, further={"zero": predictor}), terms)

    found = with_zero_part(Predictor(np.column_stack([X, marked])))
    limit = with_zero_part(Predictor(X, -50.0 * marked))
    assert found.convergence.converged
    assert found.separation.tolist() == [0, 0, 0, 0, -1]
    assert found.coefficients[:4] == approx(limit.coefficients, abs=1e-5)
    assert found.loglike == approx(limit.loglike)
    assert found.covariance[:4, :4] == approx(limit.covariance, abs=1e-5)


def test_firths_penalty_covers_every_mean_predictor():
    found = fit(regress(RESPONSES["hurdle"]), firth=1.0)
    zeros = hm.GLM("I(count == 0) ~ x", DATA, family="binomial").fit(firth=True)
    assert found.coefficients[2:] == approx(zeros.params.to_numpy(), abs=1e-6)


@pytest.mark.parametrize("name", RESPONSES)
@pytest.mark.parametrize("second", [Predictor(np.ones((1, 1)), X[:, 1] / 5), Predictor(X, 0.1)])
def test_the_chain_rule_through_the_designs(name, second):
    response = RESPONSES[name]
    regression = Regression(response, X, 0.2, {response.predictors[1]: second})
    point = regression.at(x := COEFFICIENTS[: 2 + second.size])
    assert point.gradient == approx(jacobian(lambda y: regression.at(y).value, x))
    assert point.information == approx(-jacobian(lambda y: regression.at(y).gradient, x), abs=1e-5)
    assert point.score_residuals(np.eye(len(x))).sum(axis=0) == approx(point.gradient)
    part = regression.take(rows := np.array([7, 7, 100]))
    assert part.at(x).value == approx(point.derivatives.rows.row_loglikes[rows].sum())


def test_a_predictor_that_the_response_lacks_is_refused():
    with pytest.raises(ValueError, match="no further predictor named 'scale'"):
        Regression(RESPONSES["hurdle"], X, further={"scale": Predictor(X)})


@pytest.mark.parametrize("method, lost", [("REML", 2), ("ML", 0)])
def test_a_model_without_random_terms_has_the_restricted_likelihood_too(method, lost):
    found = fit(
        Regression(RESPONSES["location-scale"], X, further={"dispersion": Predictor.common()}),
        [],
        method=method,
    )
    assert np.exp(found.ancillary) == approx(np.linalg.lstsq(X, Y)[1] / (N - lost))
