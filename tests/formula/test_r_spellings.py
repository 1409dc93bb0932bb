"""Terms that R users paste in, with R's figures; and the hints for those that do not work."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pytest import approx

import hlikmodels as hm
from hlikmodels.formula import build_design
from hlikmodels.models.identifiability import _confounded

LUNG, SLEEP, TEETH = map(hm.datasets.load, ("lung", "sleepstudy", "orthodont"))
SLEEP = SLEEP.assign(
    f=np.array(list("abc"))[1 * (SLEEP.Days > 3) + (SLEEP.Days > 6)],
    late=SLEEP.Days > 4,
    odd=SLEEP.Subject % 2,
    score=SLEEP.Subject % 5,
)


def build(formula, data=SLEEP):
    return build_design(formula, data, outcome=None, allow=["random"])


@pytest.mark.parametrize(
    ("right", "llf"),
    [
        ("1|Subject", -952.1632585361),
        ("Days + us(Days|Subject)", -871.81413598),
        ("Days + diag(Days|Subject)", -871.8346467907),
    ],
)
def test_random_terms_agree_with_lmer(right, llf):
    assert hm.HGLM(f"Reaction ~ {right}", SLEEP).fit().llf == approx(llf, abs=1e-5)


@pytest.mark.parametrize(
    ("term", "columns"),
    [
        ("(f||Subject)", [("Intercept",), ("f[T.b]",), ("f[T.c]",)]),
        ("diag(0 + f|Subject)", [("f[a]",), ("f[b]",), ("f[c]",)]),
        ("(1|Subject) + (late||Subject)", [("Intercept",), ("late",)]),
        ("(0 + poly(Days, 2)||Subject)", [("poly(Days, 2)[1]", "poly(Days, 2)[2]")]),
        ("diag(0 + poly(Days, 2)|Subject)", [("poly(Days, 2)[1]",), ("poly(Days, 2)[2]",)]),
    ],
)
def test_independent_effects_have_a_variance_for_each_column(term, columns):
    design = build(f"~ {term}")
    assert [each.columns for each in design.random] == columns
    for old, new in zip(design.random, design.replay(SLEEP.head(2)).random, strict=True):
        assert_allclose(new.values, old.values[:2])


def test_independent_effects_of_a_factor_agree_with_glmmtmb():
    fit = hm.HGLM("Reaction ~ f + (f||Subject)", SLEEP).fit()
    assert fit.llf == approx(-886.672544, abs=1e-5)
    assert fit.variance_components.estimate.tolist() == approx(
        [828.875158, 787.929976, 1262.011959], rel=1e-4
    )


@pytest.mark.parametrize(
    "terms",
    [
        "(1|Subject) + (0 + f|Subject)",
        "(0 + f|Subject) + (1|Subject:f)",
        "(odd|Subject)",
        "(0 + factor(odd)|Subject)",
        "(Days|Subject) + (0 + I(2 * Days)|Subject)",
    ],
)
@pytest.mark.parametrize(
    ("model", "outcome"), [(hm.HGLM, "Reaction"), (hm.CoxPH, "Surv(Reaction)")]
)
@pytest.mark.parametrize("copies", [1, 15])
def test_covariances_that_are_not_identified_are_refused(terms, model, outcome, copies):
    with pytest.raises(
        ValueError, match=r"Subject.*(cannot all be estimated|cannot be told apart)"
    ):
        model(f"{outcome} ~ Days + {terms}", SLEEP.loc[SLEEP.index.repeat(copies)])


@pytest.mark.parametrize(
    "terms",
    [
        "(f|Subject)",
        "(score|Subject)",
        "(odd||Subject)",
        "(I(Days + 2000)||Subject)",
        "diag(0 + factor(odd)|Subject)",
        "(1|Subject) + (1|Subject:f) + (1|Days)",
    ],
)
def test_covariances_that_are_identified_are_kept(terms):
    assert hm.HGLM(f"Reaction ~ Days + {terms}", SLEEP).effects.terms


def test_several_terms_can_together_repeat_the_residual():
    pairs = SLEEP[SLEEP.Days < 2]
    with pytest.raises(ValueError, match="told apart from the residual variance"):
        hm.HGLM("Reaction ~ Days + diag(0 + factor(Days)|Subject)", pairs)


@pytest.mark.parametrize(
    ("term", "law"),
    [
        ("frailty(Subject)", "gamma"),
        ("frailty.gamma(Subject, sparse=FALSE)", "gamma"),
        ("frailty(Subject, dist='gauss')", "normal"),
        ("frailty.t(Subject)", "t(5)"),
        ("frailty(Subject, 't', tdf=3.5)", "t(3.5)"),
        ("frailty.gaussian(Subject)", "normal"),
    ],
)
def test_frailty_is_a_random_intercept_with_its_own_distribution(term, law):
    [built] = build(f"~ {term}").random
    assert (built.name, built.distribution) == ("(1|Subject)", law)


@pytest.mark.parametrize(
    ("terms", "sex"),
    [("frailty(id)", -1.5874886), ("disease + frailty(id, 'gaussian')", -1.702061)],
)
def test_frailty_agrees_with_coxph(terms, sex):
    fit = hm.CoxPH(f"Surv(time, status) ~ age + sex + {terms}", hm.datasets.load("kidney")).fit()
    # coxph ends its search for a gamma variance early; the Gaussian one was run to convergence.
    assert fit.params["sex"] == approx(sex, rel=1e-5 if "gaussian" in terms else 0.005)


def test_a_frailty_is_never_given_another_distribution():
    with pytest.raises(ValueError, match="gamma"):
        hm.CoxPH("Surv(Reaction) ~ Days + frailty(Subject)", SLEEP, frailty="lognormal")


def test_dummy():
    formula = "distance ~ age + (1|Subject) + (0 + dummy(f, 'late')|Subject)"
    data = TEETH.assign(f=np.where(TEETH.age > 10, "late", "early"))
    assert hm.HGLM(formula, data).fit().llf == approx(-221.6897406966)
    design = build("~ dummy(f)")
    assert_array_equal(design.X, build("~ f").X)
    assert design.replay({"f": ["c"]}).X.tolist() == [[1, 0, 1]]


@pytest.mark.parametrize("intercept", [False, True])
def test_nsk_gives_the_heights_of_a_natural_spline_at_its_knots(intercept):
    design = build(f"~ 0 + nsk(age, knots=c(60, 70), intercept={intercept})", LUNG)
    low, high = LUNG.age.quantile([0.05, 0.95])
    heights = design.replay({"age": [low, 60, 70, high]}).X
    assert_allclose(heights, np.eye(4)[:, 1 - intercept :], atol=1e-12)
    natural = build(f"~ ns(age, knots=c(60, 70), Boundary.knots=c({low}, {high}))", LUNG).X
    assert np.linalg.matrix_rank(np.c_[natural, design.X]) == 4


def test_matrices_from_the_context_and_lme4s_usual_hom():
    counts = SLEEP[["Days", "score"]]
    options = {"outcome": "values", "context": {"m": counts[::-1]}}
    design = build_design("m ~ 0 + sqrt(Days) + m:odd", SLEEP, **options)
    assert_array_equal(design.outcome.trials, counts.sum(axis=1))
    assert_array_equal(design.X[:, 1:], counts.mul(SLEEP.odd, axis=0))
    terms = build("~ ar1(Days|Subject, hom=TRUE) + diag(Days|odd, hom=FALSE)").random
    assert [term.law for term in terms] == ["ar1", "iid", "iid"]


def test_scale_of_a_basis():
    fit = hm.HGLM("Reaction ~ scale(poly(Days, 2)) + (1|Subject)", SLEEP).fit()
    assert fit.params.tolist() == approx([298.5078916667, 30.1488534214, 2.4557568933])
    assert_allclose(fit.predict(SLEEP.head(3)), fit.fittedvalues[:3])


@pytest.mark.parametrize(
    ("call", "values"),
    [
        ("rep(7, length(x))", [7, 7, 7, 7]),
        ("rep(1:2, 2)", [1, 2, 1, 2]),
        ("rep(1:2, each=2)", [1, 1, 2, 2]),
        ("rep(c(5, 6), c(3, 1))", [5, 5, 5, 6]),
        ("rep(1:3, length.out=4)", [1, 2, 3, 1]),
        ("as.numeric(rep(c('a', 'b'), 2) == 'b')", [0, 1, 0, 1]),
    ],
)
def test_rep(call, values):
    assert build(f"~ 0 + {call}", {"x": [1, 2, 3, 4]}).X[:, 0].tolist() == values


def test_only_a_constant_is_repeated_for_new_data():
    assert build("~ 0 + rep(2, 228)", LUNG).replay(LUNG.head(2)).X.tolist() == [[2], [2]]
    with pytest.raises(ValueError, match="no place in this pattern"):
        build("~ rep(1:2, 114)", LUNG).replay(LUNG.head(2))


@pytest.mark.parametrize(
    "name", ["उम्र", "வயது", "อายุ", "年齢", "возраст", "سن\u200cبیمار", "col·legi"]
)
def test_names_in_any_script(name):
    design = build(f"~ {name} + log({name})", LUNG.rename(columns={"age": name}))
    assert_array_equal(design.X, build("~ age + log(age)", LUNG).X)


@pytest.mark.parametrize(
    ("term", "hint"),
    [
        ("lgo(age)", r"Did you mean log\(\)"),
        ("facter(sex)", r"Did you mean factor\(\)"),
        ("Strata(sex)", r"Did you mean strata\(\)"),
        ("numpy.sqr(age)", r"Did you mean np.sqrt\(\)"),
        ("cbrt(age)", r"Did you mean np.cbrt\(\)"),
        ("ln(age)", r"Write log\(x\)"),
        *((f"{name}(age)", r"call\. Pass") for name in ("dnorm", "mad", "nchar", "np.cumsum")),
        ("stage", r"data\. The columns are"),
        ("frailty(inst, df=2)", "cannot take df="),
        ("frailty(inst, theta=0)", "leave the term out"),
        ("frailty(inst, tdf=4)", "distribution='t'"),
        ("frailty(inst, 'stable')", "distribution='gaussian'"),
        ("us(age|inst, hom=TRUE)", "cannot have one variance"),
        ("csh(age|inst)", "residuals, which MMRM fits"),
        ("diag(age)", r"diag\(x\|g\)"),
        ("I(sex == “m”)", "straight"),
    ],
)
def test_a_hint_helps_or_is_not_given(term, hint):
    with pytest.raises(ValueError, match=hint):
        build(f"~ {term}", LUNG)


def test_the_check_of_identifiability_agrees_with_dense_matrices():
    rng, verdicts = np.random.default_rng(0), []
    for _ in range(150):
        blocks, derivatives = [], []
        for _ in range(rng.integers(1, 4)):
            codes = np.arange(12) // rng.choice([1, 2, 4])
            z = np.c_[np.ones(12), np.arange(12) % 2, codes % 2, rng.normal(size=12)]
            z = z[:, rng.choice(4, rng.integers(1, 3), replace=False)]
            if np.linalg.matrix_rank(z) == z.shape[1]:
                blocks.append((codes, z, None))
                for a, b in zip(*np.triu_indices(z.shape[1]), strict=True):
                    product = np.outer(z[:, a], z[:, b]) * (codes[:, None] == codes)
                    derivatives.append((product + product.T).ravel())
        if blocks:
            verdicts.append(np.linalg.matrix_rank(derivatives) < len(derivatives))
            assert bool(len(_confounded(blocks))) == verdicts[-1]
    assert 20 < sum(verdicts) < 120
