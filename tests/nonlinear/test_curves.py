"""The derivatives of a nonlinear mean, and its likelihoods by their definitions."""

import numpy as np
import pytest
from differences import jacobian
from nonlinear_designs import STUDIES
from pytest import approx
from scipy.optimize import minimize
from scipy.special import expit, logsumexp, ndtr
from scipy.stats import norm

import hlikmodels as hm
from hlikmodels.engine.estimate import estimate
from hlikmodels.formula.expression import Expression
from hlikmodels.formula.named_curves import NAMED_CURVES
from hlikmodels.formula.syntax import parse

X = np.array([0.0, 0.4, 1.3, 2.9])
OWN = {
    "a * x^b / (c^b + x^b)": lambda a, b, c: a * X**b / (c**b + X**b),
    "(x / a)^b - c / -b": lambda a, b, c: (X / a) ** b + c / b,
    "sqrt(a * x) + log10(b) * log1p(c * x)": lambda a, b, c: (
        np.sqrt(a * X) + np.log10(b) * np.log1p(c * X)
    ),
    "sin(a * x + pi) * cos(b) - tanh(c * x)": lambda a, b, c: (
        -np.sin(a * X) * np.cos(b) - np.tanh(c * X)
    ),
    "pnorm(a - x) * plogis(b * x) + np.arctan(c)^2": lambda a, b, c: (
        ndtr(a - X) * expit(b * X) + np.arctan(c) ** 2
    ),
    "ifelse(x, a * b, expm1(c)) / log(a + 2)": lambda a, b, c: (
        np.where(X, a * b, np.expm1(c)) / np.log(a + 2)
    ),
}
CALLS = [
    f"{name}({', '.join(['x'] * len(curve.inputs) + [*'abcd'][: len(curve.parameters)])})"
    for name, curve in NAMED_CURVES.items()
]


@pytest.mark.parametrize("text", [*OWN, *CALLS])
def test_derivatives_of_an_expression(text):
    function = Expression(parse(f"~ {text}")[1], ["x"], (), {}).function
    size = function.size
    point = np.array([1.3, 0.7, 0.4, 0.9])[:size]
    if text in OWN:
        assert function.at(point, [X]).value == approx(OWN[text](*point))
    slopes = jacobian(lambda x: function.at(x, [X]).value, point)
    assert function.at(point, [X]).slopes == approx(slopes.T, abs=1e-7)
    bends = jacobian(lambda x: function.at(x, [X]).slopes, point)
    for j, k in np.ndindex(size, size):
        found = function.at(point, [X]).derivatives(((j, k),))[0]
        assert found == approx(bends[j, :, k], rel=1e-6, abs=1e-6)


STUDY = STUDIES["one compartment"]
DATA = STUDY.draw(8, np.random.default_rng(3), 6).assign(
    site=lambda d: d.id // 2, w=lambda d: 1 + d.time % 3
)


@pytest.mark.parametrize(
    ("parameters", "options", "nodes"),
    [
        ({"lKa": "~ (1|id)", "lCl": "~ arm + (1|id)"}, {"dispersion": "~ arm"}, None),
        ({"lKe + lCl": "~ (1|id)"}, {"weights": "w"}, 3),
        ({"lKa": "~ (1|id)", "lCl": "~ (1|site) + (1|time)"}, {}, None),
    ],
)
def test_gradient_of_the_marginal_likelihood(parameters, options, nodes):
    model = hm.Nonlinear(STUDY.formula, DATA, parameters=parameters, **options)
    found = estimate(model.spec("ML", nodes)).mixed
    x = found.x + 0.02
    for span, limits in zip(found.model.theta_spans, found.ranges, strict=True):
        x[span] = limits.start + 0.01 * (limits.start > 0)

    def at(x):
        return found.method.at(found.model, x, found.method.at(found.model, x, None))

    assert at(x).gradient == approx(jacobian(lambda x: at(x).value, x, 1e-6), rel=1e-4, abs=1e-4)


def _subjects(fit):
    """Yield each one's h and its curve, as functions of its effects on lKa and lCl."""
    beta, (ka, cl, both) = fit.params, fit.variance_components["estimate"]
    root = np.linalg.cholesky([[ka, both], [both, cl]])
    for _, own in DATA.groupby("id"):

        def mean(u, time=own.time.to_numpy(), arm=own.arm.iloc[0]):  # noqa: B008
            a, b = (root @ u)[..., None]
            lCl = beta["lCl"] + arm * beta["lCl.arm"] + b
            return STUDY.curve(time, lKe=beta["lKe"], lKa=beta["lKa"] + a, lCl=lCl)

        def h(u, y=own.y.to_numpy(), mean=mean):  # noqa: B008
            return norm.logpdf(y, mean(u), fit.scale**0.5).sum(axis=-1) + norm.logpdf(u).sum(axis=0)

        yield h, mean


def test_laplace_by_its_definition():
    fit, total = STUDY.model(DATA, correlated=True).fit(), 0.0
    for h, mean in _subjects(fit):
        mode = minimize(lambda u, h=h: -h(u), np.zeros(2), jac="3-point", tol=1e-8)
        J = jacobian(mean, mode.x)
        total += -mode.fun - np.linalg.slogdet((J.T @ J / fit.scale + np.eye(2)) / 2 / np.pi)[1] / 2
    assert fit.llf == approx(total, abs=1e-5)


def test_quadrature_by_a_plain_grid():
    fit, axis = STUDY.model(DATA, correlated=True).fit("ML", quadrature=25), np.arange(-6, 6, 0.06)
    grid = np.reshape(np.meshgrid(axis, axis + 0.01), (2, -1))
    total = sum(logsumexp(h(grid)) + 2 * np.log(0.06) for h, _ in _subjects(fit))
    assert fit.llf == approx(total, abs=2e-3)


def test_a_straight_line_is_a_linear_mixed_model():
    data = hm.datasets.load("sleepstudy")
    linear = hm.HGLM("Reaction ~ Days + (Days|Subject)", data)
    curve = hm.Nonlinear("Reaction ~ a + b * Days", data, parameters={"a + b": "~ (1|Subject)"})
    for method in ("ML", "REML"):
        ours, other = (each.fit(method, inference="wald") for each in (curve, linear))
        assert ours.bse.to_numpy() == approx(other.bse.to_numpy(), rel=1e-5)
        assert ours.variance_components["estimate"].to_numpy() == approx(
            other.variance_components["estimate"].to_numpy(), rel=1e-4
        )
    new = data.iloc[[3, 40]].assign(Subject=[308, 1])
    for options in ({"se": True}, {"interval": "prediction"}):
        expected = other.predict(new, **options).to_numpy()[:, :2]
        assert ours.predict(new, **options).to_numpy()[:, :2] == approx(expected, rel=1e-3)


def test_a_straight_line_with_a_dispersion_is_a_glm():
    data = hm.datasets.load("orthodont").head(80)
    ours = hm.Nonlinear("distance ~ a + b * age", data, dispersion="~ Sex").fit()
    other = hm.GLM("distance ~ age", data, dispersion="~ Sex").fit()
    assert ours.llf == approx(other.llf)
    assert ours.conf_int().to_numpy() == approx(other.conf_int().to_numpy(), rel=1e-5)


def test_many_sparse_subjects_recover_the_truth():
    study = STUDIES["logistic"]
    model = study.model(study.draw(1500, np.random.default_rng(22), 5))
    fit, exact = model.fit(), model.fit("ML", quadrature=9)
    gaps = [((x.params - exact.params) / exact.bse).abs().max() for x in (fit, model.fit("ML"))]
    assert fit.converged and gaps[0] < 0.2 and gaps[1] > 1  # which is Laplace's bias
    assert max(abs(fit.params[x] - y) / fit.bse[x] for x, y in study.coefficients.items()) < 3.5
    sds = fit.variance_components["estimate"] ** 0.5
    assert sds.to_numpy() == approx([*study.sds.values()], rel=0.07)
