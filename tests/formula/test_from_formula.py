"""``Class.from_formula(...)`` is ``Class(...)``, for every class that takes a formula."""

import inspect

import pytest

import hlikmodels as hm

pytestmark = pytest.mark.filterwarnings("ignore::hlikmodels.HlikWarning")

KIDNEY = hm.datasets.load("kidney").assign(visit=lambda d: d.index % 2, row=lambda d: d.index)
# Each option changes the fit, so one that is not passed on would show.
CALLS = {
    hm.CoxPH: ("Surv(time, status) ~ age + sex", {"ties": "breslow"}),
    hm.CompetingRisks: ("Surv(time, status * sex) ~ age", {"hazard": "subdistribution"}),
    hm.SurvReg: ("Surv(time, status) ~ age", {"dist": "lognormal"}),
    hm.SurvFit: ("Surv(time, status) ~ sex", {"conf_type": "plain"}),
    hm.RestrictedMean: ("Surv(time, status) ~ sex", {"link": "log"}),
    hm.MeanCumulative: ("Surv(time, status) ~ sex + cluster(row)", {"weights": "age"}),
    hm.MultiState: ("Surv(time, status * sex) ~ age", {"ties": "breslow"}),
    hm.GLM: ("status ~ age", {"family": "binomial"}),
    hm.HGLM: ("time ~ age + (1|id)", {"family": "poisson"}),
    hm.Nonlinear: ("time ~ a + b * age", {"weights": "sex"}),
    hm.GEE: ("time ~ age + cluster(id)", {"correlation": "exchangeable"}),
    hm.MMRM: ("time ~ sex + cs(visit|id)", {"robust": True}),
    hm.MultivariateNormal: ("~ time + age", {"dist": "t"}),
}
NEEDED = {hm.RestrictedMean: {"horizon": 200}, hm.MultiState: {"id": "row"}}


def test_every_class_that_takes_a_formula_is_listed():
    public = (getattr(hm, name) for name in hm.__all__)
    classes = [x for x in public if inspect.isclass(x) and not issubclass(x, Warning)]
    assert {x for x in classes if "formula" in inspect.signature(x).parameters} == set(CALLS)


@pytest.mark.parametrize("kind", CALLS)
def test_from_formula_is_the_constructor(kind):
    (formula, options), data, needed = CALLS[kind], KIDNEY, NEEDED.get(kind, {})
    model = kind.from_formula(formula, data=data, **options, **needed)
    assert type(model) is kind
    printed = str(model.fit().summary())
    assert printed == str(kind(formula, data, **options, **needed).fit().summary())
    assert printed != str(kind.from_formula(formula, data, **needed).fit().summary())


@pytest.mark.parametrize("kind", CALLS)
def test_an_unknown_option_is_refused(kind):
    with pytest.raises(TypeError, match="subset"):
        kind.from_formula(CALLS[kind][0], KIDNEY, subset=[0, 1])
